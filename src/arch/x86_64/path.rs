//! What instructions do to the stack pointer and the frame pointer.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register as Operand};

use crate::arch::{Register, Saved, Slot};

/// What is known partway along a path, in terms of the registers at its start.
#[derive(Clone, Copy)]
pub struct Path {
    pub sp: Option<Slot>,
    /// Where rbp points.
    pub bp: Option<Slot>,
    /// What rbp would be to the caller, if the function returned now.
    pub callers_bp: Saved,
    /// Where the path itself saved rbp, and what that was.
    pub pushed_bp: Option<(Slot, Saved)>,
    pub sp_at_call: Option<Slot>,
    pub just_called: bool,
}

impl Path {
    pub fn new(after_call: bool) -> Self {
        let [sp, bp] = [Register::SP, Register::FP].map(|base| Some(Slot { base, offset: 0 }));
        let sp_at_call = sp.filter(|_| after_call);
        Self { sp, bp, callers_bp: Saved::InRegister, pushed_bp: None, sp_at_call, just_called: after_call }
    }

    /// Applies an instruction after which the next one runs.
    pub fn execute(&mut self, instruction: &Instruction, factory: &mut InstructionInfoFactory) {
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

    pub fn operand_slot(&self, instruction: &Instruction) -> Option<Slot> {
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
        (self.bp, self.callers_bp) = (to, Saved::Lost);
    }

    fn store_bp(&mut self, slot: Option<Slot>) {
        self.pushed_bp = self.pushed_bp.or(slot.map(|slot| (slot, self.callers_bp)));
    }

    fn load_bp(&mut self, slot: Option<Slot>) {
        self.set_bp(None);
        match (slot, self.pushed_bp) {
            (Some(slot), Some((pushed, value))) if slot == pushed => {
                (self.callers_bp, self.pushed_bp) = (value, None);
                self.bp = (value == Saved::InRegister).then_some(Slot { base: Register::FP, offset: 0 });
            }
            (Some(slot), _) => self.callers_bp = Saved::At(slot),
            (None, _) => {}
        }
    }
}
