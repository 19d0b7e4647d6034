//! Generated code is walked by frame pointer. Code that has not set that register still has the pointer of some outer
//! function in it, so the walk goes on from there, and the stack looks whole without the callers in between.

use super::RawFrame;
use crate::units::Address;
use crate::unwind::{CodeMap, UserStack, WalkedFrames};

/// Gives the generated frames that may hide callers, each with its mark. A caller can hide only where the frame's part of
/// the stack has another address of code than its return address.
pub fn find(
    (stack, walked): (&UserStack, &WalkedFrames),
    leaf_first: &[RawFrame],
    map: &impl CodeMap,
) -> Vec<(RawFrame, RawFrame)> {
    /// The frame pointer and the return address end a frame.
    const RECORD: u64 = 16;
    let is_code = |word: u64| map.locate(Address(word & stack.processor.code_mask(map.highest()))).is_some();
    let doubt = |&depth: &usize| {
        let frame @ (RawFrame::Jit { jit, .. } | RawFrame::UnloggedJit { jit, .. }) =
            *leaf_first.get(depth)?
        else {
            return None;
        };
        let &[Address(low), Address(high)] = walked.stack_pointers.get(depth..)?.first_chunk()?;
        let slots = (low..high.saturating_sub(RECORD)).step_by(8);
        let found = slots.map_while(|slot| stack.memory.word(Address(slot))).position(is_code)?;
        let may_be_entering = depth == 0 && found < 2;
        Some((frame, RawFrame::HiddenCallers { jit, may_be_entering }))
    };
    walked.without_table.iter().filter_map(doubt).collect()
}

/// Marks those of the frames that no script's frames have replaced.
pub fn mark(leaf_first: &mut Vec<RawFrame>, found: &[(RawFrame, RawFrame)]) {
    if !found.is_empty() {
        for frame in std::mem::take(leaf_first) {
            leaf_first.push(frame);
            leaf_first.extend(found.iter().find(|(doubtful, _)| *doubtful == frame).map(|&(_, mark)| mark));
        }
    }
}
