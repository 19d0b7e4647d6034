//! Which processes have a heap that no probe sees.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::probe::allocators::heaps::{FilesWithHeaps, HeapId, UnseenHeap};
use crate::stacks::Processes;
use crate::units::Pid;
use crate::unwind::{CodeMap, MapVersion};

#[derive(Default)]
pub struct UnseenHeaps {
    /// Without these, nothing is looked for.
    files: Option<Arc<FilesWithHeaps>>,
    met: BTreeSet<HeapId>,
    is_bypassed: FxHashMap<(Pid, HeapId), bool>,
    /// Each has the state of its mappings and of the files when it was last looked at.
    looked_at: FxHashMap<Pid, (MapVersion, u64)>,
    /// Of the heaps in one process, this one gives its marker.
    pub firsts: FxHashMap<Pid, &'static UnseenHeap>,
}

impl UnseenHeaps {
    pub fn in_files(files: Option<Arc<FilesWithHeaps>>) -> Self {
        Self { files, ..Self::default() }
    }

    pub fn look_at(&mut self, pid: Pid, processes: &Processes) {
        let Some((files, space)) = self.files.as_ref().and_then(|files| Some((files, processes.space(pid)?)))
        else {
            return;
        };
        let state = (space.version(), files.version());
        if self.looked_at.insert(pid, state) == Some(state) {
            return;
        }
        let mut found = files.among(space.binaries());
        found.retain(|&id| {
            let is_set = |setting| {
                *self.is_bypassed.entry((pid, id)).or_insert_with(|| processes.was_started_with(pid, setting))
            };
            !id.heap().bypass.is_some_and(is_set)
        });
        self.firsts.remove(&pid);
        self.firsts.extend(found.iter().min().map(|first| (pid, first.heap())));
        self.met.extend(found);
    }

    /// Returns the period's heaps. A process may have one, and have asked for nothing that we see.
    pub fn end_period(&mut self, processes: &Processes) -> Vec<&'static UnseenHeap> {
        processes.living().for_each(|pid| self.look_at(pid, processes));
        self.looked_at.clear();
        self.firsts.clear();
        self.is_bypassed.retain(|&(pid, _), _| processes.is_alive(pid));
        std::mem::take(&mut self.met).into_iter().map(HeapId::heap).collect()
    }
}
