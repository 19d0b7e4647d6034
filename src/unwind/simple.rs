//! Stepping out of a frame that has no unwind table, and whose layout is known all the same.
//!
//! framehop would guess here that the code keeps a frame pointer.

use super::{Failure, StackMemory};
use crate::arch::{CallFrameLayout, Register, Registers, Saved, Slot};
use crate::units::Address;

pub fn step(layout: CallFrameLayout, registers: &mut Registers, memory: &StackMemory) -> Result<(), Failure> {
    let value = |register| registers.get(register).ok_or(Failure::UnknownRegister);
    let address = |slot: Slot| Ok(Address(value(slot.base)?).offset(slot.offset.into()));
    let caller = match layout.return_address {
        Saved::InRegister => value(Register::LINK)?,
        Saved::At(slot) => Failure::read(memory, address(slot)?)?,
        Saved::Lost => return Err(Failure::UnknownRegister),
    };
    let frame_pointer = match layout.frame_pointer {
        Saved::InRegister => registers.get(Register::FP),
        Saved::At(slot) => memory.word(address(slot)?),
        Saved::Lost => None,
    };
    registers.return_to(Address(caller), address(layout.end)?, frame_pointer, layout.kept);
    Ok(())
}

/// Returns the caller's registers.
pub fn step_out(
    layout: CallFrameLayout,
    registers: &Registers,
    memory: &StackMemory,
) -> Result<Registers, Failure> {
    let mut caller = *registers;
    step(layout, &mut caller, memory).map(|()| caller)
}

/// `registers` are those of the function that Go has interrupted with a faked call. That call took the link register,
/// which waits in a small frame of its own.
pub fn undo_injected_call(registers: &mut Registers, memory: &StackMemory) {
    registers.set(Register::LINK, memory.word(registers.sp()));
    registers.set(Register::SP, Some(registers.sp().offset(16).0));
}
