//! The return addresses that walks keep meeting. Most of a stack is these, and each is one look here.

use super::x86_64::Layout;
use super::{Edition, UserFrame};
use crate::stack::{Register, Registers, StackMemory};
use crate::units::Address;

const SLOT_BITS: u32 = 11;

pub struct KnownReturns(Vec<Option<Known>>);

/// An ordinary frame, at one return address.
#[derive(Clone, Copy)]
pub struct Known {
    pub edition: Edition,
    pub address: Address,
    pub frame: UserFrame,
    pub layout: Layout,
}

impl Default for KnownReturns {
    fn default() -> Self {
        Self(vec![None; 1 << SLOT_BITS])
    }
}

fn slot(address: Address) -> usize {
    (address.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize
}

impl KnownReturns {
    pub fn add(&mut self, known: Known) {
        self.0[slot(known.address)] = Some(known);
    }

    /// Moves to the caller, and returns the frame that it left. Anything unusual, such as a root or a
    /// failure, is left to the full walk.
    #[inline]
    pub fn step(
        &self,
        edition: Edition,
        registers: &mut Registers,
        memory: &StackMemory,
    ) -> Option<UserFrame> {
        let address = registers.ip();
        let known = self.0[slot(address)]
            .as_ref()
            .filter(|known| known.address == address && known.edition == edition)?;
        let (ip, sp, bp) = known.layout.caller(registers, memory).ok()?;
        if ip == Address(0) || sp <= registers.sp() || bp.and(registers.get(Register::BP)).is_none() {
            return None;
        }
        registers.return_to(ip, sp, bp);
        Some(known.frame)
    }
}
