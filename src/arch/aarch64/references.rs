//! What a function's instructions refer to. That finds the parts of an interpreter that it does not export.
//!
//! An address takes several instructions to make, so the registers' values are followed in the order of the code.

use std::ops::Range;

use super::decode::{Access, Op, ops_of};
use crate::arch::{MachineCode, Register, ThreadLocalAccess, code_of};
use crate::units::LinkAddress;

const RESULT: Register = Register(0);

#[derive(Clone, Copy)]
enum Value {
    Number(i64),
    Address(LinkAddress),
    /// The word at this address.
    Word(LinkAddress),
    /// The thread pointer plus this offset, and perhaps the word at this address.
    InThread(i64, Option<LinkAddress>),
}

impl Value {
    fn plus(self, amount: i64) -> Option<Self> {
        match self {
            Self::Address(address) => Some(Self::Address(LinkAddress(address.0.checked_add_signed(amount)?))),
            Self::Number(number) => Some(Self::Number(number.checked_add(amount)?)),
            Self::Word(_) => (amount == 0).then_some(self),
            Self::InThread(offset, slot) => Some(Self::InThread(offset.checked_add(amount)?, slot)),
        }
    }

    fn sum(terms: [Option<Self>; 2]) -> Option<Self> {
        match [terms[0]?, terms[1]?] {
            [Self::InThread(offset, None), Self::Word(slot)]
            | [Self::Word(slot), Self::InThread(offset, None)] => Some(Self::InThread(offset, Some(slot))),
            [base @ Self::InThread(..), Self::Number(amount)] => base.plus(amount),
            _ => None,
        }
    }
}

/// Gives each address that the function loads from or adds up, and whether it loads from it.
fn references(file: &impl MachineCode, function: &Range<LinkAddress>) -> Vec<(Value, bool)> {
    let (mut values, mut found) = ([None::<Value>; Register::COUNT], Vec::new());
    for (_, op) in ops_of(file, function) {
        let value = |register: Register| values.get(usize::from(register.0)).copied().flatten();
        let address = |Access { base, offset, index, .. }| match index {
            Some(index) => Value::sum([base, index].map(value)),
            None => value(base)?.plus(offset),
        };
        let result = match op {
            Op::Address { address, .. } => Some(Value::Address(address)),
            Op::Constant { value, .. } => Some(Value::Number(value as i64)),
            Op::Insert { to, value: bits } => match value(to) {
                Some(Value::Number(number)) => Some(Value::Number(number | bits as i64)),
                _ => None,
            },
            Op::ThreadPointer { .. } => Some(Value::InThread(0, None)),
            Op::Sum { terms, .. } => Value::sum(terms.map(value)),
            Op::Add { from, amount, .. } => {
                value(from).and_then(|from| from.plus(amount)).inspect(|&sum| found.push((sum, false)))
            }
            Op::Load(access) => match address(access).inspect(|&address| found.push((address, true))) {
                Some(Value::Address(address)) => Some(Value::Word(address)),
                _ => None,
            },
            // A descriptor has a function, which returns the offset that follows it.
            Op::Call(None) => match value(RESULT).and_then(|descriptor| descriptor.plus(8)) {
                Some(Value::Address(offset)) => Some(Value::Word(offset)),
                _ => None,
            },
            _ => None,
        };
        let written = if let Op::Call(_) = op { [Some(RESULT), None] } else { op.written() };
        for (register, value) in written.into_iter().zip([result, None]) {
            register
                .and_then(|register| values.get_mut(usize::from(register.0)))
                .into_iter()
                .for_each(|slot| *slot = value);
        }
    }
    found
}

pub fn data_references(file: &impl MachineCode, function: &Range<LinkAddress>) -> Vec<LinkAddress> {
    let address = |(value, _)| if let Value::Address(address) = value { Some(address) } else { None };
    references(file, function).into_iter().filter_map(address).collect()
}

pub fn code_digest(file: &impl MachineCode, function: &Range<LinkAddress>) -> u32 {
    const NOP: u32 = 0xd503_201f;
    let mut digest = crc32fast::Hasher::new();
    let code = code_of(file, function);
    for word in code.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)).filter(|&word| word != NOP)
    {
        let kept = match word {
            // Branches, `adr`, `adrp` and loads of literals have a distance in them.
            _ if word >> 26 & 7 == 5 => word >> 26,
            _ if word >> 24 & 0x1f == 0x10 || word >> 24 & 0x3b == 0x18 => word & 0x9f00_001f,
            // `add`, loads and stores may have the low bits of an address.
            _ if word >> 24 == 0x91 || word >> 24 & 0x3b == 0x39 => word & !(0xfff << 10),
            _ => word,
        };
        digest.update(&kept.to_le_bytes());
    }
    digest.finalize()
}

pub fn direct_calls(
    file: &impl MachineCode,
    function: &Range<LinkAddress>,
) -> Vec<(LinkAddress, LinkAddress)> {
    let call = |(place, op)| if let Op::Call(target) = op { Some((place, target?)) } else { None };
    ops_of(file, function).into_iter().filter_map(call).collect()
}

pub fn constant_returned(file: &impl MachineCode, function: &Range<LinkAddress>) -> Option<u32> {
    ops_of(file, function).into_iter().find_map(|(_, op)| match op {
        Op::Constant { to: RESULT, value } => value.try_into().ok(),
        _ => None,
    })
}

pub fn first_thread_local(
    file: &impl MachineCode,
    function: &Range<LinkAddress>,
) -> Option<ThreadLocalAccess> {
    references(file, function).into_iter().find_map(|reference| {
        let (Value::InThread(offset, slot), true) = reference else { return None };
        let offset = offset.try_into().ok()?;
        Some(slot.map_or(ThreadLocalAccess::Fixed(offset), |slot| ThreadLocalAccess::OffsetIn(slot, offset)))
    })
}
