//! What a conditional jump tests.

use super::convention::{FLAGS, saved};
use crate::arch::{Register, SavedRegister};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    /// This is the instruction's own code for its condition.
    Flags(u8),
    Bits {
        register: u8,
        mask: u64,
        if_any: bool,
    },
}

impl Test {
    pub fn operand(self) -> SavedRegister {
        match self {
            Self::Flags(_) => FLAGS,
            Self::Bits { register, .. } => saved(Register(register)),
        }
    }

    pub fn holds(self, operand: u64) -> bool {
        let code = match self {
            Self::Flags(code) => code,
            Self::Bits { mask, if_any, .. } => return (operand & mask != 0) == if_any,
        };
        let [negative, zero, carry, overflow] = [31, 30, 29, 28].map(|bit| operand >> bit & 1 == 1);
        let tests = [
            zero,
            carry,
            negative,
            overflow,
            carry && !zero,
            negative == overflow,
            negative == overflow && !zero,
        ];
        // The lowest bit inverts each test.
        tests.get(usize::from(code >> 1)).is_none_or(|&holds| holds != (code & 1 == 1))
    }
}
