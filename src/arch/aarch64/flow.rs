//! Calls, jumps and returns.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::condition::Test;
use super::decode::{INSTRUCTION_BYTES, Op, op_at, ops, step};
use crate::arch::flow::{Flow, Transfer, Transfers};
use crate::arch::{Condition, MachineCode, Register};
use crate::units::LinkAddress;

/// A linker's stubs may use only these two.
const STUB_PAGE: Register = Register(16);
const STUB_TARGET: Register = Register(17);

/// `before` has the instructions before the jump, nearest first.
pub(super) fn is_through_slot(jump: Op, before: impl Iterator<Item = Op>) -> bool {
    let mut straight = before.take(4).take_while(|op| op.goes_on());
    matches!(jump, Op::JumpTo(STUB_PAGE | STUB_TARGET))
        && straight.any(|op| matches!(op, Op::Address { to: STUB_PAGE, .. }))
}

pub fn transfers(code: &[u8], start: LinkAddress) -> Transfers {
    let all = Vec::from_iter(ops(code, start));
    let literal =
        |&(_, op): &(_, Op)| if let Op::Literal { address, .. } = op { Some(address) } else { None };
    let data = FxHashSet::from_iter(all.iter().filter_map(literal).flat_map(|at| [at, step(at, 1)]));
    let transfer = |(index, &(at, op)): (usize, &(LinkAddress, Op))| {
        let before = || all[..index].iter().rev().map(|&(_, op)| op);
        let setting = |register| before().take(8).find(|op| op.written().contains(&Some(register)));
        let flow = match op {
            _ if data.contains(&at) => return None,
            Op::Return(_) => Flow::Return,
            Op::Call(target) => Flow::Call(target?),
            Op::Jump(target, condition) => Flow::Jump(target, condition),
            Op::JumpTo(_) if is_through_slot(op, before()) => Flow::ThroughSlot,
            Op::JumpTo(register) if matches!(setting(register), Some(Op::Sum { .. })) => Flow::Switch,
            Op::JumpTo(_) => Flow::Computed,
            _ => return None,
        };
        Some(Transfer { at, next: step(at, 1), flow })
    };
    Transfers {
        all: all.iter().enumerate().filter_map(transfer).collect(),
        is_certain: !all.is_empty() && start.0.is_multiple_of(INSTRUCTION_BYTES),
    }
}

/// This looks at all of a file's code, which would take long to decode.
pub fn possible_calls(code: &[u8], start: LinkAddress, function: LinkAddress) -> Vec<LinkAddress> {
    const CALL: u32 = 0b100101;
    let call = |(&word, index): (&[u8; 4], i64)| {
        let (word, at) = (u32::from_le_bytes(word), step(start, index));
        (word >> 26 == CALL && step(at, ((word << 6) as i32 >> 6).into()) == function).then_some(at)
    };
    code.as_chunks().0.iter().zip(0..).filter_map(call).collect()
}

/// The check starts by loading the stack's limit from the goroutine, and ends with a jump if that is not lower.
pub fn after_stack_check(file: &impl MachineCode, function: &Range<LinkAddress>) -> LinkAddress {
    const GOROUTINE: Register = Register(28);
    const LOWER_OR_SAME: Condition = Condition::Aarch64(Test::Flags(9));
    let is_checked =
        matches!(op_at(file, function.start), Some(Op::Load(access)) if access.base == GOROUTINE);
    let mut first =
        (1..8).map(|index| step(function.start, index)).take_while(|at| is_checked && function.contains(at));
    let jump = first.find(|&at| matches!(op_at(file, at), Some(Op::Jump(_, LOWER_OR_SAME))));
    jump.map_or(function.start, |jump| step(jump, 1))
}

/// Before Linux 6.12, the kernel does a probed load of a literal itself, and faults on the user's memory (CVE-2024-50099).
pub fn is_safe_to_probe(file: &impl MachineCode, address: LinkAddress) -> bool {
    op_at(file, address).is_some_and(|op| !matches!(op, Op::Literal { .. }))
}

/// Each stub takes the address of a page, loads from it, and jumps. It may start with a landing pad.
pub fn stubs(code: &[u8], start: LinkAddress) -> Vec<(LinkAddress, Range<LinkAddress>)> {
    let all = Vec::from_iter(ops(code, start));
    let stub = |stub: &[(LinkAddress, Op)]| {
        let slot = stub.windows(2).find_map(|pair| match [pair[0].1, pair[1].1] {
            [Op::Address { to: STUB_PAGE, address }, Op::Load(access)] if access.base == STUB_PAGE => {
                Some(LinkAddress(address.0.wrapping_add_signed(access.offset)))
            }
            _ => None,
        })?;
        Some((slot, stub.first()?.0..step(stub.last()?.0, 1)))
    };
    all.split_inclusive(|(_, op)| matches!(op, Op::JumpTo(_))).filter_map(stub).collect()
}

pub fn forwards_to(code: &[u8], start: LinkAddress) -> Option<LinkAddress> {
    match ops(code, start).find(|&(_, op)| op != Op::Hint)? {
        (_, Op::Jump(target, Condition::Always)) => Some(target),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_condition_agrees_with_the_comparison_that_set_the_flags() {
        for (left, right) in [(1i32, 1i32), (1, 2), (2, 1), (-1, 1), (1, -1), (i32::MIN, 1), (i32::MAX, -1)] {
            let ((difference, overflow), (high, low)) =
                (left.overflowing_sub(right), (left as u32, right as u32));
            let flags = [difference < 0, difference == 0, high >= low, overflow];
            let state = flags.into_iter().fold(0, |state, flag| state << 1 | u64::from(flag)) << 28;
            let truths = [
                (0, left == right),
                (3, high < low),
                (8, high > low),
                (11, left < right),
                (12, left > right),
                (14, true),
            ];
            for (code, truth) in truths {
                assert_eq!(Test::Flags(code).holds(state), truth, "{left} and {right}, by {code}");
            }
        }
    }
}
