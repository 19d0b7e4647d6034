//! How HotSpot's generated code uses the registers and the stack. Its tables do not say.

use super::registers::{AX, R13};
pub use crate::arch::layout::DynamicLayout;
use crate::arch::{CallFrameLayout, MachineCode, Register, Saved, Slot};
use crate::units::LinkAddress;

/// The interpreter has its caller's stack pointer in one of these on entry.
pub const CALLERS_SP: &[Register] = &[R13];
pub const BYTECODE_POINTER: Register = R13;
/// The return address waits here while the interpreter makes room for local variables.
pub const RETURN_ADDRESS: Register = AX;

/// The slots of an interpreted frame, from its frame pointer.
pub const SENDER_SP: i64 = -8;
/// This is zero unless the method is making a call.
pub const LAST_SP: i64 = -16;
pub const METHOD: i64 = -24;
pub const BYTECODE: i64 = -64;

/// Compiled code pushes up to this many words for a few instructions.
pub const MAX_PUSHED_WORDS: u64 = 4;

/// The stub that unwinds for an exception has this frame while it looks for the handler.
pub const UNWINDER: CallFrameLayout = CallFrameLayout::pushed(Slot::on_stack(8), Saved::InRegister);

/// Follows generated code from `address` to its return. The stubs for SHA realign the stack, and use the frame pointer as scratch.
pub fn layout_at(code: &impl MachineCode, address: LinkAddress) -> Option<DynamicLayout> {
    super::inspect::follow(code, address, false, true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::x86_64::registers::DX;

    impl MachineCode for [u8; 9] {
        fn read_code<'b>(&self, address: LinkAddress, buffer: &'b mut [u8]) -> &'b [u8] {
            let rest = &self[address.0 as usize..];
            buffer[..rest.len()].copy_from_slice(rest);
            &buffer[..rest.len()]
        }
    }

    /// SHA-256 ends like this on a processor that has no instructions for it.
    #[test]
    fn a_frame_is_found_through_a_saved_stack_pointer_and_then_a_saved_frame_pointer() {
        // mov rsp, [rsp + 0x38]; pop rbx; pop rbp; leave; ret
        let code = [0x48, 0x8b, 0x64, 0x24, 0x38, 0x5b, 0x5d, 0xc9, 0xc3];
        let loads = [(AX, Slot::on_stack(0x38)), (DX, Slot { base: AX, offset: 8 })].map(Some);
        let layout =
            CallFrameLayout::pushed(Slot { base: DX, offset: 8 }, Saved::At(Slot { base: DX, offset: 0 }));
        assert_eq!(layout_at(&code, LinkAddress(0)), Some(DynamicLayout { loads, layout }));
    }
}
