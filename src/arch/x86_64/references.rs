//! What a function's instructions refer to. That finds the parts of an interpreter that it does not export.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::instructions;
use crate::arch::{MachineCode, ThreadLocalAccess};
use crate::units::LinkAddress;

pub fn data_references(file: &impl MachineCode, function: &Range<LinkAddress>) -> Vec<LinkAddress> {
    let all = instructions(file, function).into_iter().filter(Instruction::is_ip_rel_memory_operand);
    all.map(|instruction| LinkAddress(instruction.ip_rel_memory_address())).collect()
}

pub fn code_digest(file: &impl MachineCode, function: &Range<LinkAddress>) -> u32 {
    // In a program at a fixed address, larger constants and displacements may be addresses.
    const LOWEST_ADDRESS: u64 = 0x40_0000;
    let is_fixed = function.start.0 >= LOWEST_ADDRESS;
    let mut kept = Vec::new();
    // Padding depends on where the code lies, and so does the length of a jump.
    for one in instructions(file, function).iter().filter(|one| one.mnemonic() != Mnemonic::Nop) {
        kept.extend((one.mnemonic() as u16).to_le_bytes());
        let constants = (0..one.op_count()).filter_map(|operand| one.try_immediate(operand).ok());
        let displacement = (one.memory_base() != Register::RIP && one.segment_prefix() == Register::None)
            .then(|| one.memory_displacement64())
            .filter(|_| one.op_kinds().any(|kind| kind == OpKind::Memory));
        for number in constants.chain(displacement).filter(|&number| !is_fixed || number < LOWEST_ADDRESS) {
            kept.extend(number.to_le_bytes());
        }
    }
    crc32fast::hash(&kept)
}

pub fn direct_calls(
    file: &impl MachineCode,
    function: &Range<LinkAddress>,
) -> Vec<(LinkAddress, LinkAddress)> {
    let calls = instructions(file, function).into_iter().filter(Instruction::is_call_near);
    calls.map(|call| (LinkAddress(call.ip()), LinkAddress(call.near_branch_target()))).collect()
}

pub fn constant_returned(file: &impl MachineCode, function: &Range<LinkAddress>) -> Option<u32> {
    let sets = |one: &Instruction| {
        one.mnemonic() == Mnemonic::Mov
            && one.op0_register() == Register::EAX
            && one.op1_kind() == OpKind::Immediate32
    };
    instructions(file, function).into_iter().find(sets).map(|set| set.immediate32())
}

pub fn first_thread_local(
    file: &impl MachineCode,
    function: &Range<LinkAddress>,
) -> Option<ThreadLocalAccess> {
    const STACK_GUARD: i32 = 0x28;
    // This is the last address that was taken or loaded from, and whether a function has been called with it.
    let (mut slot, mut is_called) = (None, false);
    // A linker that knows the offset puts it in the place of the load from a slot.
    let mut constant = None;
    for one in instructions(file, function) {
        let offset = one.memory_displacement32() as i32;
        let is_load = one.mnemonic() == Mnemonic::Mov && one.op1_kind() == OpKind::Memory;
        if let Some((register, fixed)) = constant.take()
            && is_load
            && (one.segment_prefix(), one.memory_base()) == (Register::FS, register)
        {
            return Some(ThreadLocalAccess::Fixed(offset.checked_add(fixed)?));
        }
        if one.mnemonic() == Mnemonic::Mov && one.op1_kind() == OpKind::Immediate32to64 {
            constant = Some((one.op0_register(), one.immediate32() as i32));
        }
        match (slot, one.memory_base()) {
            (_, Register::None) if is_load && one.segment_prefix() == Register::FS => {
                if offset < 0 {
                    return Some(ThreadLocalAccess::Fixed(offset));
                } else if offset != STACK_GUARD {
                    return None;
                }
            }
            // A descriptor has a function, and then the offset.
            (Some(LinkAddress(slot)), _) if is_load && one.segment_prefix() == Register::FS => {
                return Some(ThreadLocalAccess::OffsetIn(
                    LinkAddress(slot.checked_add(8 * u64::from(is_called))?),
                    offset,
                ));
            }
            (Some(slot), Register::RAX) if is_load && is_called => {
                return Some(ThreadLocalAccess::ModuleIn(slot, offset));
            }
            _ if one.mnemonic() == Mnemonic::Call => is_called = slot.is_some(),
            (_, Register::RIP) if !is_called => slot = Some(LinkAddress(one.ip_rel_memory_address())),
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Code(&'static [u8]);

    impl MachineCode for Code {
        fn read_code<'b>(&self, _: LinkAddress, buffer: &'b mut [u8]) -> &'b [u8] {
            buffer.copy_from_slice(self.0);
            buffer
        }
    }

    #[test]
    fn each_model_of_thread_local_storage_is_found() {
        use ThreadLocalAccess::{Fixed, ModuleIn, OffsetIn};
        let models: [(&[u8], _); 5] = [
            (b"\x48\xc7\xc1\xb0\xff\xff\xff\x64\x48\x8b\x39", Fixed(-80)),
            (b"\x64\x48\x8b\x04\x25\x28\0\0\0\x64\x48\x8b\x04\x25\xf0\xff\xff\xff", Fixed(-16)),
            (b"\x48\x8b\x05\x09\0\0\0\x64\x48\x8b\x00", OffsetIn(LinkAddress(16), 0)),
            (b"\x48\x8d\x05\x09\0\0\0\xff\x10\x64\x48\x8b\x00", OffsetIn(LinkAddress(24), 0)),
            (b"\x48\x8d\x3d\x09\0\0\0\xe8\0\0\0\0\x48\x8b\x40\x30", ModuleIn(LinkAddress(16), 0x30)),
        ];
        for (code, access) in models {
            let function = LinkAddress(0)..LinkAddress(code.len() as u64);
            assert_eq!(first_thread_local(&Code(code), &function), Some(access));
        }
    }
}
