//! Finding the caller of code that has no unwind table, from its instructions.
//!
//! The frame pointer alone would skip a caller wherever the return address is still in the link register.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::decode::{Op, op_at, ops, ops_of, step};
use super::flow::is_through_slot;
use super::path::{Path, Tracked};
use crate::arch::{CallFrameLayout, Condition, MachineCode, Register, Saved, Slot};
use crate::units::LinkAddress;

pub fn inspect(file: &impl MachineCode, start: LinkAddress, after_call: bool) -> Option<CallFrameLayout> {
    const MAX_INSTRUCTIONS: usize = 2000;
    let (mut pending, mut visited, mut buffer) =
        (vec![(start, Path::new(after_call))], FxHashSet::default(), [0; 256]);
    'paths: while let Some((from, mut path)) = pending.pop().filter(|_| visited.len() < MAX_INSTRUCTIONS) {
        let mut next = None;
        for (at, op) in ops(file.read_code(from, &mut buffer), from) {
            let leaves = match op {
                _ if !visited.insert(at) => continue 'paths,
                Op::Return(Register::LINK) => true,
                Op::JumpTo(_)
                    if is_through_slot(op, (1..).map_while(|back| op_at(file, step(at, -back)))) =>
                {
                    true
                }
                Op::Return(_) | Op::JumpTo(_) | Op::Trap => continue 'paths,
                _ => false,
            };
            if leaves {
                match layout_at_return(&path) {
                    // The frame pointer is as good a guide then, and holds for code that pops its own arguments.
                    Some(layout)
                        if layout.return_address == CallFrameLayout::FRAME_POINTER.return_address =>
                    {
                        return None;
                    }
                    Some(layout) => return Some(layout),
                    None => continue 'paths,
                }
            }
            if let Op::Jump(target, condition) = op {
                pending.push((target, path));
                if condition == Condition::Always {
                    continue 'paths;
                }
            }
            path.execute(op);
            next = Some(step(at, 1));
        }
        pending.extend(next.map(|next| (next, path)));
    }
    None
}

/// A path that has run past a call that never returns, and through the next function, has lost the link register.
fn layout_at_return(path: &Path) -> Option<CallFrameLayout> {
    let end = path.sp.filter(|sp| sp.offset >= 0 && path.link.value != Saved::Lost)?;
    Some(CallFrameLayout {
        return_address: path.link.value,
        frame_pointer: path.frame_pointer.value,
        end,
        kept: path.kept,
    })
}

/// A function that calls has saved the link register among its first instructions.
pub fn layout_from_start(file: &impl MachineCode, place: LinkAddress) -> Option<CallFrameLayout> {
    const REACH: i64 = 128;
    let before = Vec::from_iter((1..=REACH).map_while(|back| op_at(file, step(place, -back))));
    let saves_link = |op: &Op| matches!(op, Op::Store(access) if access.base == Register::SP && access.registers.contains(&Some(Register::LINK)));
    let (later, earlier) = before.split_at(before.iter().position(saves_link)?);
    let prologue = Vec::from_iter(earlier.iter().take_while(|op| op.goes_on()));
    let mut path = Path::new(false);
    prologue
        .into_iter()
        .rev()
        .chain(later.iter().rev().take_while(|op| op.goes_on()))
        .for_each(|&op| path.execute(op));
    // A frame pointer is the better guide, since it holds after `alloca`.
    layout_of(&path).filter(|_| path.fp.is_none_or(|fp| fp.base != Register::SP))
}

pub fn layout_after(code: &[u8]) -> Option<CallFrameLayout> {
    let mut path = Path::new(false);
    ops(code, LinkAddress(0)).filter(|(_, op)| op.goes_on()).for_each(|(_, op)| path.execute(op));
    layout_of(&path)
}

pub fn layout_on_entry(code: &[u8]) -> Option<CallFrameLayout> {
    match ops(code, LinkAddress(0)).next()?.1 {
        Op::Store(access)
            if access.named == [Some(Register::FP), Some(Register::LINK)] && access.base_change < 0 =>
        {
            Some(CallFrameLayout::in_link_register(0))
        }
        Op::Add { to: Register::FP, from: Register::SP, amount: 0 } => {
            Some(CallFrameLayout::in_link_register(16))
        }
        _ => None,
    }
}

/// `path` began at the start of its function.
fn layout_of(path: &Path) -> Option<CallFrameLayout> {
    let size = path.sp.filter(|sp| sp.base == Register::SP && sp.offset <= 0)?.offset.checked_neg()?;
    let place = |tracked: Tracked| match (tracked.stored, tracked.value) {
        (Some((slot, Saved::InRegister)), _) => slot.plus(size.into()).map_or(Saved::Lost, Saved::At),
        (_, Saved::InRegister) => Saved::InRegister,
        _ => Saved::Lost,
    };
    let layout = CallFrameLayout {
        return_address: place(path.link),
        frame_pointer: place(path.frame_pointer),
        end: Slot::on_stack(size),
        kept: path.kept,
    };
    (layout.return_address != Saved::Lost).then_some(layout)
}

/// Follows every path from the start of the function.
pub fn frame_size(file: &impl MachineCode, function: Range<LinkAddress>, place: LinkAddress) -> Option<i32> {
    let code = ops_of(file, &function);
    let (mut pending, mut visited, mut size) =
        (vec![(function.start, Path::new(false))], FxHashSet::default(), None);
    while let Some((start, mut path)) = pending.pop() {
        let first = code.binary_search_by_key(&start, |&(at, _)| at).unwrap_or(code.len());
        for &(at, op) in code[first..].iter().take_while(|(at, _)| visited.insert(*at)) {
            let sp = path.sp?;
            if (at..step(at, 1)).contains(&place) {
                size = path.fp.filter(|fp| fp.base == Register::SP)?.offset.checked_sub(sp.offset);
            }
            if let Op::Jump(target, _) = op {
                pending.push((target, path));
            }
            if matches!(op, Op::Jump(_, Condition::Always) | Op::JumpTo(_) | Op::Return(_) | Op::Trap) {
                break;
            }
            path.execute(op);
        }
    }
    size
}
