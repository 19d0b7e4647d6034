//! The logs of generated code, for every sampled process that has some.

use std::sync::{Arc, RwLock};

use rustc_hash::FxHashMap;

use super::{FramePointerFlag, FramePointers, JitLogs, JitRuntime, JitSymbols};
use crate::elf::Binary;
use crate::host::Root;
use crate::process::AddressSpace;
use crate::procfs;
use crate::units::Pid;

/// The generated code of one run of one program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct JitId(usize);

#[derive(Default)]
pub struct Jits {
    all: FxHashMap<JitId, Jit>,
    next: JitId,
    open: FxHashMap<JitId, JitLogs>,
    /// A process was started without this.
    pub missing_flag: Option<&'static FramePointerFlag>,
}

#[derive(Clone)]
pub struct Jit {
    pub pid: Pid,
    pub runtime: Option<&'static JitRuntime>,
    pub keeps_frame_pointers: bool,
    pub symbols: Arc<RwLock<JitSymbols>>,
}

impl Jits {
    pub fn open(
        &mut self,
        pid: Pid,
        root: &Arc<Root>,
        space: &AddressSpace,
        runtime: Option<&'static JitRuntime>,
    ) -> JitId {
        let (id, logs) = (self.next, JitLogs::new(pid, root.clone(), runtime));
        self.next.0 += 1;
        let keeps_frame_pointers = match runtime.map(|runtime| &runtime.frame_pointers) {
            Some(FramePointers::Kept) => true,
            Some(FramePointers::KeptWith(needed)) => {
                let is_given = procfs::was_started_with(pid, needed.flag);
                self.missing_flag = self.missing_flag.or(Some(needed).filter(|_| is_given == Some(false)));
                is_given == Some(true)
            }
            Some(FramePointers::Unknown) | None => false,
        };
        self.all.insert(id, Jit { pid, runtime, keeps_frame_pointers, symbols: logs.symbols.clone() });
        self.open.entry(id).or_insert(logs).refresh();
        space
            .binaries()
            .filter(|binary| JitLogs::is_dump(&binary.path))
            .for_each(|dump| self.follow_dump(id, dump));
        id
    }

    pub fn follow_dump(&mut self, id: JitId, dump: &Binary) {
        if let Some((logs, file)) = self.open.get_mut(&id).zip(dump.file.clone()) {
            logs.follow_dump(file);
            logs.refresh();
        }
    }

    pub fn refresh(&mut self) {
        self.open.values_mut().for_each(|logs| _ = logs.refresh());
    }

    /// Reads the logs to their end; some runtimes write them only as they exit.
    pub fn close(&mut self, id: Option<JitId>) {
        if let Some(mut logs) = id.and_then(|id| self.open.remove(&id)) {
            while logs.refresh() {}
        }
    }

    pub fn symbols(&self, id: JitId) -> Option<Arc<RwLock<JitSymbols>>> {
        self.all.get(&id).map(|jit| jit.symbols.clone())
    }

    /// Returns all, and keeps those that can still be sampled.
    pub fn end_period(&mut self) -> FxHashMap<JitId, Jit> {
        let all = self.all.clone();
        self.all.retain(|id, _| self.open.contains_key(id));
        all
    }
}
