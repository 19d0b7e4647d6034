//! Instructions of either processor, reduced to how they move pointers and control.

use super::Register;
use crate::units::LinkAddress;

/// Each instruction has at least one effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Nothing,
    Set(Register, Source),
    /// Writes the word at an offset from the stack pointer, with a register's value or with something else.
    Spill(i64, Option<Register>),
    Call(Option<LinkAddress>),
    Jump(LinkAddress),
    /// A jump that need not be taken.
    Branch(LinkAddress),
    /// A return, a trap, or a jump to a computed place.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Unknown,
    Address(LinkAddress),
    WordAt(LinkAddress),
    Sum(Register, i64),
    WordAtSum(Register, i64),
}

impl Register {
    /// Go's own calling convention passes a method's receiver in this register.
    pub const GO_RECEIVER: Self = Self(0);

    pub fn index(self) -> u8 {
        self.0
    }
}
