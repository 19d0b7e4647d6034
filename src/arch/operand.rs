//! Where a probe finds a value.

/// A register by its offset in the kernel's `struct pt_regs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SavedRegister(pub u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Constant(i64),
    Register(SavedRegister),
    /// The index comes with its scale.
    Memory {
        base: SavedRegister,
        offset: i32,
        index: Option<(SavedRegister, u8)>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    C,
    Go,
    SystemCall,
}

impl Convention {
    /// Names the tasks on whose stacks such functions run. A task's stack may grow and move, and the task may change threads.
    pub fn task(self) -> Option<&'static str> {
        (self == Self::Go).then_some("goroutine")
    }
}

/// Reads a number as an assembler writes it.
pub(super) fn number(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let magnitude =
        digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u64::from_str_radix(hex, 16));
    Some((magnitude.ok()? as i64).wrapping_mul(sign))
}
