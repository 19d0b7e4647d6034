//! Calls, jumps and returns.

use std::ops::Range;

use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::condition::Test;
use super::instructions;
use crate::arch::flow::{Flow, Transfer, Transfers};
use crate::arch::{Condition, MachineCode};
use crate::units::LinkAddress;

pub fn transfers(code: &[u8], start: LinkAddress) -> Transfers {
    let instructions = Vec::from_iter(Decoder::with_ip(64, code, start.0, 0));
    let is_sound = |instruction: &Instruction| {
        let target = instruction.near_branch_target();
        // A jump over a lock prefix lands just inside an instruction.
        let is_a_start = |address: u64| instructions.binary_search_by_key(&address, Instruction::ip).is_ok();
        !instruction.is_invalid()
            && (instruction.op0_kind() != OpKind::NearBranch64
                || target.wrapping_sub(start.0) >= code.len() as u64
                || is_a_start(target)
                || is_a_start(target.wrapping_sub(1)))
    };
    let transfer = |(index, one): (usize, &Instruction)| {
        let target = LinkAddress(one.near_branch_target());
        let flow = match one.flow_control() {
            FlowControl::Return => Flow::Return,
            FlowControl::Call if one.is_call_near() => Flow::Call(target),
            FlowControl::UnconditionalBranch => Flow::Jump(target, Condition::Always),
            FlowControl::ConditionalBranch => {
                Flow::Jump(target, Condition::X86_64(Test(one.condition_code())))
            }
            FlowControl::IndirectBranch if one.is_ip_rel_memory_operand() => Flow::ThroughSlot,
            FlowControl::IndirectBranch if is_switch(one, &instructions[..index]) => Flow::Switch,
            FlowControl::IndirectBranch => Flow::Computed,
            _ => return None,
        };
        Some(Transfer { at: LinkAddress(one.ip()), next: LinkAddress(one.next_ip()), flow })
    };
    Transfers {
        all: instructions.iter().enumerate().filter_map(transfer).collect(),
        is_certain: !code.is_empty() && instructions.iter().all(is_sound),
    }
}

pub fn possible_calls(code: &[u8], start: LinkAddress, function: LinkAddress) -> Vec<LinkAddress> {
    const CALL: u8 = 0xe8;
    let call = |(index, bytes): (usize, &[u8])| {
        let [CALL, distance @ ..] = *<&[u8; 5]>::try_from(bytes).ok()? else { return None };
        let call = start.0.wrapping_add(index as u64);
        let target = call.wrapping_add(5).wrapping_add_signed(i32::from_le_bytes(distance).into());
        (target == function.0).then_some(LinkAddress(call))
    };
    code.windows(5).enumerate().filter_map(call).collect()
}

/// A jump through a table: `jmp *TABLE(,%rax,8)`, or one to a register that was just added up.
fn is_switch(jump: &Instruction, before: &[Instruction]) -> bool {
    if jump.op0_kind() != OpKind::Register {
        return jump.memory_base() == Register::None && jump.memory_index() != Register::None;
    }
    let sets_it = |other: &&Instruction| {
        other.op0_kind() == OpKind::Register && other.op0_register() == jump.op0_register()
    };
    before.iter().rev().take(8).find(sets_it).is_some_and(|last| {
        last.mnemonic() == Mnemonic::Add
            || last.memory_base() == Register::None && last.memory_index() != Register::None
    })
}

pub fn after_stack_check(file: &impl MachineCode, function: &Range<LinkAddress>) -> LinkAddress {
    let checks = |pair: &&[Instruction]| {
        pair[0].mnemonic() == Mnemonic::Cmp
            && pair[0].memory_base() == Register::R14
            && pair[1].mnemonic() == Mnemonic::Jbe
    };
    let instructions = instructions(file, function);
    instructions.windows(2).take(4).find(checks).map_or(function.start, |pair| LinkAddress(pair[1].next_ip()))
}

pub fn is_safe_to_probe(_: &impl MachineCode, _: LinkAddress) -> bool {
    true
}
