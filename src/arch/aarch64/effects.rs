//! How a function's instructions move pointers and control.

use std::ops::Range;

use super::decode::{Access, Op, ops_of};
use crate::arch::{Condition, Effect, MachineCode, Register, Source};
use crate::units::LinkAddress;

pub fn effects(file: &impl MachineCode, function: &Range<LinkAddress>) -> Vec<(LinkAddress, Effect)> {
    let placed = |(at, op)| effects_of(op).into_iter().map(move |effect| (at, effect));
    ops_of(file, function).into_iter().flat_map(placed).collect()
}

fn effects_of(op: Op) -> Vec<Effect> {
    vec![match op {
        Op::Load(access) => return accessed(access, true),
        Op::Store(access) => return accessed(access, false),
        Op::Add { to, from, amount } => Effect::Set(to, Source::Sum(from, amount)),
        Op::Address { to, address } => Effect::Set(to, Source::Address(address)),
        Op::Sum { to, .. }
        | Op::Constant { to, .. }
        | Op::Insert { to, .. }
        | Op::ThreadPointer { to }
        | Op::Literal { to: Some(to), .. }
        | Op::Other { writes: Some(to) } => Effect::Set(to, Source::Unknown),
        Op::Call(target) => Effect::Call(target),
        Op::Jump(target, Condition::Always) => Effect::Jump(target),
        Op::Jump(target, _) => Effect::Branch(target),
        Op::JumpTo(_) | Op::Return(_) | Op::Trap => Effect::End,
        Op::SystemCall | Op::Hint | Op::Literal { .. } | Op::Other { .. } => Effect::Nothing,
    }]
}

fn accessed(
    Access { registers, named, base, offset, index, base_change }: Access,
    loads: bool,
) -> Vec<Effect> {
    let mut effects = vec![Effect::Nothing];
    for (word, (whole, named)) in registers.into_iter().zip(named).enumerate() {
        let (offset, whole) = (offset.wrapping_add(8 * word as i64), whole.filter(|_| index.is_none()));
        let source = whole.map_or(Source::Unknown, |_| Source::WordAtSum(base, offset));
        effects.extend(match loads {
            true => named.map(|to| Effect::Set(to, source)),
            false => (base == Register::SP && (word == 0 || named.is_some()))
                .then_some(Effect::Spill(offset & !7, whole)),
        });
    }
    // The first of a pair may overwrite the base of the second.
    effects.sort_by_key(|effect| matches!(effect, Effect::Set(to, _) if *to == base));
    effects.extend((base_change != 0).then_some(Effect::Set(base, Source::Sum(base, base_change))));
    effects
}
