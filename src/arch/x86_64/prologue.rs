//! Finding the caller of a function that has no unwind table, by following it from its start.

use iced_x86::{Decoder, FlowControl, InstructionInfoFactory, Mnemonic, Register as Operand};
use rustc_hash::FxHashSet;

use super::path::Path;
use crate::arch::{CallFrameLayout, MachineCode, Register, Saved, Slot};
use crate::units::{Bytes, LinkAddress};

/// The function has to start within this many bytes before the call, and its branches stay within as many after.
const REACH: usize = 512;
const MAX_PROLOGUE: usize = 24;

pub fn layout_from_start(file: &impl MachineCode, place: LinkAddress) -> Option<CallFrameLayout> {
    let mut buffer = [0; 2 * REACH];
    // The segment may start within reach.
    let mut distances = (1..=REACH as u64).rev().filter(|&distance| distance <= place.0);
    let before =
        distances.find(|distance| !file.read_code(LinkAddress(place.0 - distance), &mut [0]).is_empty())?;
    let code = file.read_code(LinkAddress(place.0 - before), &mut buffer);
    let end = Some(before as usize).filter(|&end| end <= code.len())?;
    let from = |start| may_start_at(code, start).then(|| follow(code, start, end))?;
    let nearest = (0..end).rev().find(|&start| from(start).is_some())?;
    // The middle of a prologue can pass for a start too.
    let path = (nearest.saturating_sub(MAX_PROLOGUE)..=nearest).find_map(from)?;
    // A frame pointer is the better guide, since it holds after `alloca`.
    let keeps_frame_pointer = path.bp.is_some_and(|bp| bp.base == Register::SP && bp.offset == -8);
    // The calling convention aligns the stack at each call.
    layout_of(&path).filter(|layout| layout.end.offset % 16 == 0 && !keeps_frame_pointer)
}

pub fn layout_after(code: &[u8]) -> Option<CallFrameLayout> {
    let (mut path, mut factory) = (Path::new(false), InstructionInfoFactory::new());
    let straight =
        Decoder::new(64, code, 0).into_iter().filter(|next| next.flow_control() == FlowControl::Next);
    straight.for_each(|instruction| path.execute(&instruction, &mut factory));
    layout_of(&path)
}

pub fn layout_on_entry(code: &[u8]) -> Option<CallFrameLayout> {
    let next = Decoder::new(64, code, 0).decode();
    match (next.mnemonic(), next.op0_register(), next.op1_register()) {
        (Mnemonic::Push, Operand::RBP, _) => Some(CallFrameLayout::of_size(Bytes(0))),
        (Mnemonic::Mov, Operand::RBP, Operand::RSP) => Some(CallFrameLayout::of_size(Bytes(8))),
        _ => None,
    }
}

/// `path` began at the start of its function.
fn layout_of(path: &Path) -> Option<CallFrameLayout> {
    let size = path.sp.filter(|sp| sp.base == Register::SP && sp.offset <= 0)?.offset.checked_neg()?;
    let bp = match path.pushed_bp {
        Some((slot, Saved::InRegister)) => Saved::At(slot.plus(size.into())?),
        _ => path.callers_bp,
    };
    Some(CallFrameLayout::pushed(Slot::on_stack(size), bp))
}

/// A function starts after padding or the end of another, and soon makes room on the stack.
fn may_start_at(code: &[u8], start: usize) -> bool {
    let ends_other_code = |length: usize| {
        let last = Decoder::new(64, &code[start - length..start], 0).decode();
        use Mnemonic::{Call, Hlt, Int3, Jmp, Nop, Ret, Ud2};
        last.len() == length && matches!(last.mnemonic(), Nop | Int3 | Ret | Jmp | Call | Hlt | Ud2)
    };
    let straight = Decoder::new(64, &code[start..], 0).into_iter().take(4);
    let mut straight = straight
        .take_while(|first| first.flow_control() == FlowControl::Next && first.mnemonic() != Mnemonic::Nop);
    let makes_room = straight.any(|first| {
        first.mnemonic() == Mnemonic::Push
            || first.mnemonic() == Mnemonic::Sub && first.op0_register() == Operand::RSP
    });
    makes_room && (start == 0 || (1..=start.min(15)).any(ends_other_code))
}

/// Returns the state on a way from `start` to the call that returns to `end`.
fn follow(code: &[u8], start: usize, end: usize) -> Option<Path> {
    let (mut pending, mut visited) = (vec![(start as u64, Path::new(false))], FxHashSet::default());
    let mut factory = InstructionInfoFactory::new();
    while let Some((at, mut path)) = pending.pop() {
        let rest = code.get(at as usize..).filter(|_| at >= start as u64).unwrap_or_default();
        for instruction in
            Decoder::with_ip(64, rest, at, 0).into_iter().take_while(|next| visited.insert(next.ip()))
        {
            match instruction.flow_control() {
                FlowControl::Next => path.execute(&instruction, &mut factory),
                FlowControl::Call | FlowControl::IndirectCall if instruction.next_ip() == end as u64 => {
                    return Some(path).filter(|path| path.sp.is_some_and(|sp| sp.offset % 16 == -8));
                }
                FlowControl::Call if instruction.mnemonic() == Mnemonic::Syscall => {}
                // A call from a frame that is not aligned shows that this was no function's start.
                FlowControl::Call | FlowControl::IndirectCall
                    if path.sp.is_some_and(|sp| sp.offset % 16 == -8) => {}
                FlowControl::ConditionalBranch => pending.push((instruction.near_branch_target(), path)),
                FlowControl::UnconditionalBranch => {
                    pending.push((instruction.near_branch_target(), path));
                    break;
                }
                _ => break,
            }
        }
    }
    None
}
