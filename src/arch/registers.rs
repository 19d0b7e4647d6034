//! The general registers.

use serde::{Deserialize, Serialize};

use crate::units::Address;

/// The registers that have a role have the same number on every processor. The others have their DWARF numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Register(pub(super) u8);

impl Register {
    pub const FP: Self = Self(29);
    /// Only some processors have this one.
    pub const LINK: Self = Self(30);
    pub const SP: Self = Self(31);
    pub const IP: Self = Self(32);
    pub(super) const COUNT: usize = 33;
}

/// This has a bit for each of the registers up to the stack pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterSet(pub(super) u32);

impl RegisterSet {
    pub const NONE: Self = Self(0);

    pub(super) fn remove(&mut self, register: Register) {
        self.0 &= !1u32.unbounded_shl(register.0.into());
    }
}

/// Register values, of which some may be unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registers {
    #[serde(with = "serde_big_array::BigArray")]
    values: [u64; Register::COUNT],
    known: u64,
}

impl Default for Registers {
    fn default() -> Self {
        Self { values: [0; _], known: 0 }
    }
}

impl FromIterator<(Register, u64)> for Registers {
    fn from_iter<Values: IntoIterator<Item = (Register, u64)>>(values: Values) -> Self {
        let mut registers = Self::default();
        values.into_iter().for_each(|(register, value)| registers.set(register, Some(value)));
        registers
    }
}

impl Registers {
    pub fn new(ip: Address, sp: Address, fp: Option<u64>) -> Self {
        let mut registers = Self::default();
        registers.return_to(ip, sp, fp, RegisterSet::NONE);
        registers
    }

    pub fn get(&self, register: Register) -> Option<u64> {
        let value = *self.values.get(usize::from(register.0))?;
        (self.known >> register.0 & 1 == 1).then_some(value)
    }

    pub fn set(&mut self, register: Register, value: Option<u64>) {
        if let Some(slot) = self.values.get_mut(usize::from(register.0)) {
            *slot = value.unwrap_or(0);
            self.known = self.known & !(1 << register.0) | u64::from(value.is_some()) << register.0;
        }
    }

    pub fn ip(&self) -> Address {
        Address(self.values[usize::from(Register::IP.0)])
    }

    pub fn sp(&self) -> Address {
        Address(self.values[usize::from(Register::SP.0)])
    }

    /// Moves to a caller of which only these three registers are known, and those that were kept.
    pub fn return_to(&mut self, ip: Address, sp: Address, fp: Option<u64>, kept: RegisterSet) {
        self.known &= u64::from(kept.0);
        self.set(Register::IP, Some(ip.0));
        self.set(Register::SP, Some(sp.0));
        self.set(Register::FP, fp);
    }
}
