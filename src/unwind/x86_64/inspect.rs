//! Finding the caller of code that has no unwind table, by following it to a return.
//!
//! The frame pointer alone would skip a caller in a prologue, in a function without a frame, and in
//! code that does not keep one.

use iced_x86::{
    Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register as Operand,
};
use rustc_hash::FxHashSet;

use super::layout::{CallersBp, Layout, Slot};
use crate::stack::Register;
use crate::units::LinkAddress;
use crate::unwind::CodeFile;

const MAX_INSTRUCTIONS: usize = 2000;
const LONGEST_INSTRUCTION: usize = 15;

/// What is known partway along a path, in terms of the registers at its start.
#[derive(Clone, Copy)]
struct Path {
    sp: Option<Slot>,
    /// Where rbp points.
    bp: Option<Slot>,
    /// What rbp would be to the caller, if the function returned now.
    callers_bp: CallersBp,
    /// Where the path itself saved rbp, and what that was.
    pushed_bp: Option<(Slot, CallersBp)>,
    sp_at_call: Option<Slot>,
    just_called: bool,
}

pub fn inspect(file: &impl CodeFile, start: LinkAddress, after_call: bool) -> Option<Layout> {
    let sp = Some(Slot { base: Register::SP, offset: 0 });
    let bp = Some(Slot { base: Register::BP, offset: 0 });
    let sp_at_call = sp.filter(|_| after_call);
    let first = Path {
        sp,
        bp,
        callers_bp: CallersBp::Unchanged,
        pushed_bp: None,
        sp_at_call,
        just_called: after_call,
    };
    let (mut pending, mut visited) = (vec![(start, first)], FxHashSet::default());
    let (mut buffer, mut factory) = ([0; 256], InstructionInfoFactory::new());
    while let Some((address, mut path)) = pending.pop() {
        let code = file.read_code(address, &mut buffer);
        let mut decoder = Decoder::with_ip(64, code, address.0, 0);
        while visited.len() < MAX_INSTRUCTIONS {
            if decoder.position() > 0 && code.len() - decoder.position() < LONGEST_INSTRUCTION {
                pending.push((LinkAddress(decoder.ip()), path));
                break;
            }
            let instruction = decoder.decode();
            if !visited.insert(instruction.ip()) || path.ran_off_the_end(&instruction) {
                break;
            }
            let target = LinkAddress(instruction.near_branch_target());
            match instruction.flow_control() {
                FlowControl::Next => path.execute(&instruction, &mut factory),
                FlowControl::Call if instruction.mnemonic() == Mnemonic::Syscall => {}
                FlowControl::Call | FlowControl::IndirectCall => {
                    (path.sp_at_call, path.just_called) = (path.sp, true)
                }
                FlowControl::ConditionalBranch => pending.push((target, path)),
                FlowControl::UnconditionalBranch => {
                    pending.push((target, path));
                    break;
                }
                // A jump through the GOT is a tail call; any other may be a switch.
                FlowControl::IndirectBranch if !instruction.is_ip_rel_memory_operand() => break,
                FlowControl::Return | FlowControl::IndirectBranch => match path.layout_at_return() {
                    Some(layout) => return Some(layout),
                    None => break,
                },
                _ => break,
            }
        }
    }
    None
}

impl Path {
    /// After a call that never returns comes padding, or the next function.
    fn ran_off_the_end(&mut self, next: &Instruction) -> bool {
        let is_padding = next.mnemonic() == Mnemonic::Nop && next.len() > 1;
        std::mem::take(&mut self.just_called) && (is_padding || next.mnemonic() == Mnemonic::Endbr64)
            || next.mnemonic() == Mnemonic::Hlt
    }

    fn layout_at_return(&self) -> Option<Layout> {
        let slot = self.sp?;
        // A function that calls has moved the stack pointer, to align it. So this return would be
        // that of the next function.
        let is_credible = Some(slot) != self.sp_at_call && slot.offset >= 0;
        is_credible.then_some(Layout { return_address: slot, bp: self.callers_bp })
    }

    fn execute(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
        let register = |operand| {
            (instruction.op_kind(operand) == OpKind::Register).then(|| instruction.op_register(operand))
        };
        let constant = || instruction.try_immediate(1).ok().map(|value| value as i64);
        let (to, from) = (
            register(0).filter(|_| instruction.op_count() > 0),
            register(1).filter(|_| instruction.op_count() > 1),
        );
        match (instruction.mnemonic(), to, from) {
            (Mnemonic::Leave, ..) => {
                self.sp = self.bp.and_then(|frame| frame.plus(8));
                self.load_bp(self.bp);
            }
            (Mnemonic::Push, Some(Operand::RBP), _) => {
                self.move_sp(Some(-8));
                self.store_bp(self.sp);
            }
            (Mnemonic::Pop, Some(Operand::RBP), _) => {
                self.load_bp(self.sp);
                self.move_sp(Some(8));
            }
            (Mnemonic::Add, Some(Operand::RSP), _) => self.move_sp(constant()),
            (Mnemonic::Sub, Some(Operand::RSP), _) => self.move_sp(constant().and_then(i64::checked_neg)),
            (Mnemonic::Mov, Some(Operand::RSP), Some(Operand::RBP)) => self.sp = self.bp,
            (Mnemonic::Lea, Some(Operand::RSP), _) => self.sp = self.operand_slot(instruction),
            (Mnemonic::Mov, Some(Operand::RBP), Some(Operand::RSP)) => self.set_bp(self.sp),
            (Mnemonic::Lea, Some(Operand::RBP), _) => self.set_bp(self.operand_slot(instruction)),
            (Mnemonic::Mov, Some(Operand::RBP), None) => self.load_bp(self.operand_slot(instruction)),
            (Mnemonic::Mov, None, Some(Operand::RBP)) => self.store_bp(self.operand_slot(instruction)),
            _ => {
                let used = factory.info(instruction).used_registers();
                let writes = |wanted| {
                    let is_read = |access| matches!(access, OpAccess::Read | OpAccess::CondRead);
                    used.iter()
                        .any(|used| used.register().full_register() == wanted && !is_read(used.access()))
                };
                if writes(Operand::RBP) {
                    self.set_bp(None);
                }
                if writes(Operand::RSP) {
                    self.move_sp(
                        Some(instruction.stack_pointer_increment().into()).filter(|&bytes| bytes != 0),
                    );
                }
            }
        }
    }

    fn operand_slot(&self, instruction: &Instruction) -> Option<Slot> {
        let base = match (instruction.memory_base(), instruction.memory_index()) {
            (Operand::RSP, Operand::None) => self.sp,
            (Operand::RBP, Operand::None) => self.bp,
            _ => None,
        };
        base?.plus(instruction.memory_displacement64() as i64)
    }

    fn move_sp(&mut self, bytes: Option<i64>) {
        self.sp = self.sp.zip(bytes).and_then(|(sp, bytes)| sp.plus(bytes));
    }

    fn set_bp(&mut self, to: Option<Slot>) {
        (self.bp, self.callers_bp) = (to, CallersBp::Lost);
    }

    fn store_bp(&mut self, slot: Option<Slot>) {
        self.pushed_bp = self.pushed_bp.or(slot.map(|slot| (slot, self.callers_bp)));
    }

    fn load_bp(&mut self, slot: Option<Slot>) {
        self.set_bp(None);
        match (slot, self.pushed_bp) {
            (Some(slot), Some((pushed, value))) if slot == pushed => {
                (self.callers_bp, self.pushed_bp) = (value, None);
                self.bp = (value == CallersBp::Unchanged).then_some(Slot { base: Register::BP, offset: 0 });
            }
            (Some(slot), _) => self.callers_bp = CallersBp::SavedAt(slot),
            (None, _) => {}
        }
    }
}
