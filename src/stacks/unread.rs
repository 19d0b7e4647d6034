//! Marking the stacks that are in a runtime whose frames we do not read.

use rustc_hash::FxHashMap;

use super::RawFrame;
use crate::process::jit::{Jit, JitId};
use crate::profile::{Frame, FrameId, NodeId, Tree};
use crate::runtime::unread::{self, Unread};
use crate::symbolize::Names;
use crate::units::{BinaryId, Weight};
use crate::vocabulary::with_role;

#[derive(Default)]
pub struct UnreadMarks {
    /// Says whether each file's interpreter is one that we read after all.
    is_read: FxHashMap<(BinaryId, &'static str), bool>,
    /// What each mark in the named stacks stands for.
    marks: FxHashMap<FrameId, Unread>,
}

impl UnreadMarks {
    /// Returns the mark to put under a frame, which has been `named` so. `has_name` is false for a stand-in.
    pub fn under(
        &mut self,
        (raw, named, has_name): (&RawFrame, &[Frame], bool),
        (names, jits): (&Names, &FxHashMap<JitId, Jit>),
        stacks: &mut Tree<Frame>,
    ) -> Option<FrameId> {
        let unread = match *raw {
            RawFrame::File(id, _) => {
                let name = named.iter().find_map(|frame| frame.role.interprets)?;
                let binary = &names.files.get(&id)?.binary;
                let is_read = self.is_read.entry((id, name)).or_insert_with(|| unread::is_read(name, binary));
                (!*is_read).then_some(Unread::Interpreter(name))?
            }
            RawFrame::Jit { jit, .. } | RawFrame::UnloggedJit { jit, .. } if !has_name => {
                Unread::Generated(jits.get(&jit)?.runtime.filter(|runtime| !runtime.has_reader)?.name)
            }
            RawFrame::HiddenCallers { jit, may_be_entering }
                if may_be_entering || !jits.get(&jit)?.keeps_frame_pointers =>
            {
                Unread::Callers
            }
            _ => return None,
        };
        let mark = stacks.intern(&with_role(unread.frame(), None));
        self.marks.entry(mark).or_insert(unread);
        Some(mark)
    }

    /// A runtime is marked once in a stack, and missing callers wherever they may be.
    pub fn add(&self, stacks: &mut Tree<Frame>, caller: NodeId, mark: FrameId) -> NodeId {
        let is_there = || stacks.ancestry(caller).any(|node| stacks.frame_id(node) == mark);
        if self.marks[&mark] != Unread::Callers && is_there() { caller } else { stacks.callee(caller, mark) }
    }

    /// Returns the weight of the stacks that have each mark.
    pub fn weights(&self, stacks: &Tree<Frame>, leaves: &[(NodeId, Weight)]) -> Vec<(Unread, Weight)> {
        let weigh = |(&mark, &unread): (&FrameId, &Unread)| {
            let mut is_marked = vec![false];
            for node in stacks.nodes() {
                is_marked.push(stacks.frame_id(node) == mark || is_marked[stacks.caller(node).index()]);
            }
            (
                unread,
                leaves.iter().filter(|(leaf, _)| is_marked[leaf.index()]).map(|&(_, weight)| weight).sum(),
            )
        };
        let mut weights =
            Vec::from_iter(self.marks.iter().map(weigh).filter(|&(_, weight)| weight > Weight::ZERO));
        weights.sort();
        weights
    }
}
