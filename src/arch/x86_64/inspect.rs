//! Finding the caller of code that has no unwind table, by following it to a return.
//!
//! The frame pointer alone would skip a caller in a prologue, in a function without a frame, and in
//! code that does not keep one.

use iced_x86::{
    Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register as Operand,
};
use rustc_hash::FxHashSet;

use super::path::Path;
use super::registers::{AX, DX};
use crate::arch::layout::{DynamicLayout, Loads};
use crate::arch::{CallFrameLayout, MachineCode, Saved, Slot};
use crate::units::LinkAddress;

const MAX_INSTRUCTIONS: usize = 2000;
const MAX_INSTRUCTION_BYTES: usize = 15;

pub fn inspect(file: &impl MachineCode, start: LinkAddress, after_call: bool) -> Option<CallFrameLayout> {
    follow(file, start, after_call, false).map(|found| found.layout)
}

/// With `may_be_realigned`, the path may restore the stack pointer from where the function has saved it, or its frame pointer.
pub(super) fn follow(
    file: &impl MachineCode,
    start: LinkAddress,
    after_call: bool,
    may_be_realigned: bool,
) -> Option<DynamicLayout> {
    let (mut pending, mut visited) = (vec![(start, Path::new(after_call), [None; _])], FxHashSet::default());
    let (mut buffer, mut factory) = ([0; 256], InstructionInfoFactory::new());
    while let Some((address, mut path, mut loads)) = pending.pop() {
        let code = file.read_code(address, &mut buffer);
        let mut decoder = Decoder::with_ip(64, code, address.0, 0);
        while visited.len() < MAX_INSTRUCTIONS {
            if decoder.position() > 0 && code.len() - decoder.position() < MAX_INSTRUCTION_BYTES {
                pending.push((LinkAddress(decoder.ip()), path, loads));
                break;
            }
            let instruction = decoder.decode();
            if !visited.insert(instruction.ip()) || path.ran_off_the_end(&instruction) {
                break;
            }
            let target = LinkAddress(instruction.near_branch_target());
            match instruction.flow_control() {
                FlowControl::Next if may_be_realigned => {
                    path.execute_realigned(&instruction, &mut loads, &mut factory)
                }
                FlowControl::Next => path.execute(&instruction, &mut factory),
                FlowControl::Call if instruction.mnemonic() == Mnemonic::Syscall => {}
                FlowControl::Call | FlowControl::IndirectCall => {
                    (path.sp_at_call, path.just_called) = (path.sp, true)
                }
                FlowControl::ConditionalBranch => pending.push((target, path, loads)),
                FlowControl::UnconditionalBranch => {
                    pending.push((target, path, loads));
                    break;
                }
                // A jump through the GOT is a tail call; any other may be a switch.
                FlowControl::IndirectBranch if !instruction.is_ip_rel_memory_operand() => break,
                FlowControl::Return | FlowControl::IndirectBranch => match path.layout_at_return() {
                    Some(layout) => return Some(DynamicLayout { loads, layout }),
                    None => break,
                },
                _ => break,
            }
        }
    }
    None
}

impl Path {
    /// Notes in `loads` each saved word that the stack pointer is restored from.
    fn execute_realigned(
        &mut self,
        instruction: &Instruction,
        loads: &mut Loads,
        factory: &mut InstructionInfoFactory,
    ) {
        // A layout is otherwise relative only to the stack and frame pointers, so other registers can hold those words.
        let mut load = |slot: Option<Slot>| {
            let (free, base) = loads.iter_mut().zip([AX, DX]).find(|(load, _)| load.is_none())?;
            *free = Some((base, slot?));
            Some(Slot { base, offset: 0 })
        };
        match (instruction.mnemonic(), self.callers_bp) {
            (Mnemonic::Mov, _)
                if instruction.op0_register() == Operand::RSP && instruction.op1_kind() == OpKind::Memory =>
            {
                self.sp = load(self.operand_slot(instruction));
                return;
            }
            (Mnemonic::Leave, Saved::At(slot)) if self.bp.is_none() => self.bp = load(Some(slot)),
            _ => {}
        }
        self.execute(instruction, factory);
    }

    /// After a call that never returns comes padding, or the next function.
    fn ran_off_the_end(&mut self, next: &Instruction) -> bool {
        let is_padding = next.mnemonic() == Mnemonic::Nop && next.len() > 1;
        std::mem::take(&mut self.just_called) && (is_padding || next.mnemonic() == Mnemonic::Endbr64)
            || next.mnemonic() == Mnemonic::Hlt
    }

    fn layout_at_return(&self) -> Option<CallFrameLayout> {
        let slot = self.sp?;
        // A function that calls has moved the stack pointer, to align it. So this return would be
        // that of the next function.
        let is_credible = Some(slot) != self.sp_at_call && slot.offset >= 0;
        is_credible.then_some(CallFrameLayout::pushed(slot, self.callers_bp))
    }
}
