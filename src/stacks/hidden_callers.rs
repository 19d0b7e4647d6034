//! Generated code is walked by frame pointer. Code that has not set that register still has the pointer of some outer
//! function in it, so the walk goes on from there, and the stack looks whole without the callers in between.

use super::RawFrame;
use crate::arch::Register;
use crate::units::Address;
use crate::unwind::{CodeMap, UserStack, WalkedFrames};

/// Gives the generated frames that may hide callers, each with its mark. A caller can hide only where the frame's part of
/// the stack has another address of code than its return address, or where a leaf's link register has. `is_in_leaf` tells
/// whether an address is known to be in the leaf's own function.
pub fn find(
    (stack, walked): (&UserStack, &WalkedFrames),
    leaf_first: &[RawFrame],
    map: &impl CodeMap,
    is_in_leaf: impl Fn(Address) -> bool,
) -> Vec<(RawFrame, RawFrame)> {
    /// The frame pointer and the return address end a frame.
    const RECORD: u64 = 16;
    let code_at = |word: u64| Address(word & stack.processor.code_mask(map.highest()));
    let is_code = |word: u64| map.locate(code_at(word)).is_some();
    // After a call has returned, the link register points into the function that made it.
    let link = || {
        let link = stack.registers.get(Register::LINK).filter(|_| stack.processor.has_link_register());
        link.filter(|&link| is_code(link)).map(code_at).filter(|link| !is_in_leaf(link.offset(-1)))
    };
    let doubt = |&depth: &usize| {
        let frame @ (RawFrame::Jit { jit, .. } | RawFrame::UnloggedJit { jit, .. }) =
            *leaf_first.get(depth)?
        else {
            return None;
        };
        let &[Address(low), Address(high)] = walked.stack_pointers.get(depth..)?.first_chunk()?;
        let saved = stack.memory.word(Address(high).offset(-8)).map(code_at);
        if depth == 0 && link().is_some_and(|link| Some(link) != saved) {
            return Some((frame, RawFrame::HiddenCallers { jit, may_be_entering: true }));
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::{Processor, Registers};
    use crate::process::{AddressSpace, Contents};
    use crate::unwind::StackMemory;

    #[test]
    fn a_leaf_whose_return_address_is_only_in_the_link_register_is_marked() {
        let (leaf, caller, outer) = (0x1000..0x1100, 0x1180, 0x1280);
        let mut space = AddressSpace::default();
        space.map(Address(0x1000)..Address(0x2000), Contents::Jit);
        let walked = WalkedFrames {
            stack_pointers: vec![Address(0x8000), Address(0x8010)],
            without_table: vec![0],
            ..WalkedFrames::default()
        };
        let frames = [RawFrame::UnloggedJit {
            jit: Default::default(),
            address: Address(leaf.start),
            is_leaf: true,
            period: Default::default(),
        }];
        let is_marked = |link| {
            let mut registers = Registers::new(Address(leaf.start), Address(0x8000), Some(0x8000));
            registers.set(Register::LINK, Some(link));
            let memory = StackMemory::new(Address(0x8000), bytemuck::bytes_of(&[0, outer]));
            let stack =
                UserStack { processor: Processor::Aarch64, registers, memory, ..UserStack::default() };
            !find((&stack, &walked), &frames, &space, |address| leaf.contains(&address.0)).is_empty()
        };
        assert_eq!([caller, outer, leaf.start + 8, 7].map(is_marked), [true, false, false, false]);
    }
}
