//! Instructions, reduced to what they do to the general registers and the flow of control.

use std::ops::Range;

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{InstDecoder, Instruction, Opcode, Operand, SizeCode};

use super::Test;
use crate::arch::{Condition, MachineCode, Register, code_of};
use crate::units::LinkAddress;

pub const INSTRUCTION_BYTES: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// A move between registers adds zero.
    Add {
        to: Register,
        from: Register,
        amount: i64,
    },
    /// The second term may be shifted or extended.
    Sum {
        to: Register,
        terms: [Register; 2],
    },
    Constant {
        to: Register,
        value: u64,
    },
    /// It replaces 16 bits of a constant. The value has those in their place.
    Insert {
        to: Register,
        value: u64,
    },
    Address {
        to: Register,
        address: LinkAddress,
    },
    ThreadPointer {
        to: Register,
    },
    Load(Access),
    Store(Access),
    /// It loads data that lies among the instructions.
    Literal {
        to: Option<Register>,
        address: LinkAddress,
    },
    Call(Option<LinkAddress>),
    Jump(LinkAddress, Condition),
    JumpTo(Register),
    Return(Register),
    SystemCall,
    Trap,
    /// A padding, a landing pad, or the signing or checking of a return address.
    Hint,
    Other {
        writes: Option<Register>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// These are the whole general registers that it moves, at `offset` and one word on.
    pub registers: [Option<Register>; 2],
    /// It may move part of these.
    pub named: [Option<Register>; 2],
    pub base: Register,
    pub offset: i64,
    pub index: Option<Register>,
    pub base_change: i64,
}

/// Gives each instruction with its address.
pub fn ops(code: &[u8], start: LinkAddress) -> impl DoubleEndedIterator<Item = (LinkAddress, Op)> {
    code.as_chunks().0.iter().enumerate().map(move |(index, word)| {
        let at = step(start, index as i64);
        (at, decode(word, at))
    })
}

pub fn ops_of(file: &impl MachineCode, function: &Range<LinkAddress>) -> Vec<(LinkAddress, Op)> {
    ops(&code_of(file, function), function.start).collect()
}

pub fn op_at(file: &impl MachineCode, at: LinkAddress) -> Option<Op> {
    let is_aligned = at.0.is_multiple_of(INSTRUCTION_BYTES);
    Some(decode(file.read_code(at, &mut [0; 4]).first_chunk().filter(|_| is_aligned)?, at))
}

pub fn step(from: LinkAddress, instructions: i64) -> LinkAddress {
    LinkAddress(from.0.wrapping_add_signed(INSTRUCTION_BYTES as i64 * instructions))
}

fn register(operand: Operand) -> Option<Register> {
    match operand {
        // Elsewhere the number of the stack pointer stands for zero.
        Operand::Register(_, number @ ..31) | Operand::RegisterOrSP(_, number) => {
            Some(Register(number as u8))
        }
        Operand::RegShift(_, _, _, number @ ..31) => Some(Register(number as u8)),
        _ => None,
    }
}

fn whole_register(operand: Operand) -> Option<Register> {
    use Operand::{RegShift, Register, RegisterOrSP};
    register(operand).filter(|_| {
        matches!(
            operand,
            Register(SizeCode::X, _) | RegisterOrSP(SizeCode::X, _) | RegShift(_, 0, SizeCode::X, _)
        )
    })
}

fn immediate(operand: Operand) -> Option<u64> {
    match operand {
        Operand::Immediate(value) => Some(value.into()),
        Operand::Imm16(value) => Some(value.into()),
        Operand::ImmShift(value, shift) => u64::from(value).checked_shl(shift.into()),
        _ => None,
    }
}

/// The decoder lacks the scalable vector extensions, which leave the frame's registers alone.
fn decode(word: &[u8; 4], at: LinkAddress) -> Op {
    let Ok(instruction) = InstDecoder::default().decode(&mut U8Reader::new(word)) else {
        return Op::Other { writes: None };
    };
    transfer(&instruction, at)
        .or_else(|| data(&instruction, at))
        .unwrap_or(Op::Other { writes: register(instruction.operands[0]) })
}

fn target(instruction: &Instruction, from: LinkAddress) -> Option<LinkAddress> {
    instruction.operands.iter().find_map(|operand| match *operand {
        Operand::PCOffset(offset) => Some(LinkAddress(from.0.wrapping_add_signed(offset))),
        _ => None,
    })
}

fn transfer(instruction: &Instruction, at: LinkAddress) -> Option<Op> {
    use Opcode::*;
    let [first, second, ..] = instruction.operands;
    let jump_if = |test| Some(Op::Jump(target(instruction, at)?, Condition::Aarch64(test)));
    let on_bits = |mask, if_any| jump_if(Test::Bits { register: register(first)?.0, mask, if_any });
    match instruction.opcode {
        B => Some(Op::Jump(target(instruction, at)?, Condition::Always)),
        Bcc(code) => jump_if(Test::Flags(code)),
        opcode @ (CBZ | CBNZ) => {
            on_bits(whole_register(first).map_or(u32::MAX.into(), |_| u64::MAX), opcode == CBNZ)
        }
        opcode @ (TBZ | TBNZ) => on_bits(1 << (immediate(second)? % 64), opcode == TBNZ),
        BL => Some(Op::Call(target(instruction, at))),
        BLR | BLRAA | BLRAAZ | BLRAB | BLRABZ => Some(Op::Call(None)),
        BR | BRAA | BRAAZ | BRAB | BRABZ => register(first).map(Op::JumpTo),
        RET => register(first).map(Op::Return),
        RETAA | RETAB => Some(Op::Return(Register::LINK)),
        SVC => Some(Op::SystemCall),
        BRK | HLT | UDF => Some(Op::Trap),
        _ => None,
    }
}

fn data(instruction: &Instruction, at: LinkAddress) -> Option<Op> {
    use Opcode::*;
    /// This is `tpidr_el0`.
    const THREAD_POINTER: Operand = Operand::SystemReg(0x5e82);
    let [first, second, third, _] = instruction.operands;
    let to = whole_register(first);
    Some(match instruction.opcode {
        ADD if register(third).is_some() => {
            Op::Sum { to: to?, terms: [whole_register(second)?, register(third)?] }
        }
        ADD => Op::Add { to: to?, from: whole_register(second)?, amount: immediate(third)? as i64 },
        SUB => Op::Add { to: to?, from: whole_register(second)?, amount: -(immediate(third)? as i64) },
        ORR if register(second).is_none() => Op::Add { to: to?, from: whole_register(third)?, amount: 0 },
        MOVZ => Op::Constant { to: register(first)?, value: immediate(second)? },
        MOVK => Op::Insert { to: register(first)?, value: immediate(second)? },
        ADR => Op::Address { to: to?, address: target(instruction, at)? },
        ADRP => Op::Address { to: to?, address: target(instruction, LinkAddress(at.0 & !0xfff))? },
        MRS if second == THREAD_POINTER => Op::ThreadPointer { to: to? },
        LDR | LDRSW if matches!(second, Operand::PCOffset(_)) => {
            Op::Literal { to: register(first), address: target(instruction, at)? }
        }
        LDR | LDUR | LDP | LD1 => Op::Load(access(instruction)?),
        STR | STUR | STP | STRB | STRH | STURB | STURH => Op::Store(access(instruction)?),
        HINT | PACIASP | PACIBSP | AUTIASP | AUTIBSP | PACIAZ | PACIBZ | AUTIAZ | AUTIBZ | XPACLRI => {
            Op::Hint
        }
        CCMP | CCMN => Op::Other { writes: None },
        _ => return None,
    })
}

fn access(instruction: &Instruction) -> Option<Access> {
    let (base, offset, index, base_change) =
        instruction.operands.iter().find_map(|operand| match *operand {
            Operand::RegPreIndex(base, offset, changes) => {
                Some((base, offset, None, if changes { offset } else { 0 }))
            }
            Operand::RegPostIndex(base, change) => Some((base, 0, None, change)),
            Operand::RegRegOffset(base, index, ..) => Some((base, 0, Some(Register(index as u8)), 0)),
            _ => None,
        })?;
    let [first, second, ..] = instruction.operands;
    Some(Access {
        registers: [first, second].map(whole_register),
        named: [first, second].map(register),
        base: Register(base as u8),
        offset: offset.into(),
        index,
        base_change: base_change.into(),
    })
}

impl Op {
    pub fn goes_on(self) -> bool {
        !matches!(self, Self::Call(_) | Self::Jump(..) | Self::JumpTo(_) | Self::Return(_) | Self::Trap)
    }

    /// Leaves out a base that is stepped, and what a call may change.
    pub fn written(self) -> [Option<Register>; 2] {
        match self {
            Self::Add { to, .. }
            | Self::Sum { to, .. }
            | Self::Constant { to, .. }
            | Self::Insert { to, .. }
            | Self::Address { to, .. }
            | Self::ThreadPointer { to } => [Some(to), None],
            Self::Literal { to, .. } | Self::Other { writes: to } => [to, None],
            Self::Load(access) => access.named,
            Self::Call(_) => [Some(Register::LINK), None],
            _ => [None; 2],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_word_can_be_decoded(code in proptest::collection::vec(0..=u8::MAX, 16_384), start: u64) {
            let is_known = |register: Register| usize::from(register.0) < Register::COUNT;
            let mut written = ops(&code, LinkAddress(start)).flat_map(|(_, op)| op.written()).flatten();
            proptest::prop_assert!(written.all(is_known));
        }
    }
}
