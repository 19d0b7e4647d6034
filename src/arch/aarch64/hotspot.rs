//! How HotSpot's generated code uses the registers and the stack. Its tables do not say.

pub use crate::arch::layout::DynamicLayout;
use crate::arch::{CallFrameLayout, MachineCode, Register, Saved, Slot};
use crate::units::LinkAddress;

/// The interpreter has its caller's stack pointer in one of these on entry. JDK 20 changed to the second.
pub const CALLERS_SP: &[Register] = &[Register(13), Register(19)];
pub const BYTECODE_POINTER: Register = Register(22);
/// The return address waits here while the interpreter makes room for local variables.
pub const RETURN_ADDRESS: Register = Register::LINK;

/// The slots of an interpreted frame, from its frame pointer.
pub const SENDER_SP: i64 = -8;
/// This is zero unless the method is making a call.
pub const LAST_SP: i64 = -16;
pub const METHOD: i64 = -24;
pub const BYTECODE: i64 = -72;

/// Compiled code pushes up to this many words for a few instructions.
pub const MAX_PUSHED_WORDS: u64 = 4;

/// The stub that unwinds for an exception has this frame while it looks for the handler.
pub const UNWINDER: CallFrameLayout =
    CallFrameLayout { return_address: Saved::At(Slot::on_stack(0)), ..CallFrameLayout::in_link_register(16) };

/// Follows generated code from `address` to its return. Many stubs make no frame, or one without the return address.
pub fn layout_at(code: &impl MachineCode, address: LinkAddress) -> Option<DynamicLayout> {
    super::inspect(code, address, false).map(DynamicLayout::from)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::Processor;

    struct Stub([u32; 4]);

    impl MachineCode for Stub {
        fn processor(&self) -> Processor {
            Processor::Aarch64
        }

        fn read_code<'b>(&self, address: LinkAddress, buffer: &'b mut [u8]) -> &'b [u8] {
            let rest = &bytemuck::bytes_of(&self.0)[address.0 as usize..];
            buffer[..rest.len()].copy_from_slice(rest);
            &buffer[..rest.len()]
        }
    }

    #[test]
    fn a_stub_that_saves_only_vector_registers_has_its_caller_in_the_link_register() {
        // ldp d10, d11, [sp, #16]; ldp d8, d9, [sp], #32; ld1 {v8.1d-v11.1d}, [sp], #32; ret
        let stub = Stub([0x6d41_2fea, 0x6cc2_27e8, 0x0cdf_2fe8, 0xd65f_03c0]);
        let CallFrameLayout { return_address, end, .. } = layout_at(&stub, LinkAddress(0)).unwrap().layout;
        assert_eq!((return_address, end), (Saved::InRegister, Slot::on_stack(64)));
    }
}
