//! Native unwinding through the interpreter and its traces.
//!
//! A trace has no unwind table, and the interpreter's one rule is wrong in its helpers. But all of them
//! run on top of the C frame that the interpreter was entered with, and that frame's address is known.

use super::c_frames::chain;
use super::signature::{Interpreter, PartialFrame};
use super::walk::{Coroutine, Machine};
use crate::arch::native::luajit::{FRAME_BYTES, FRAME_RECORD, SAVED, SHARED_STATE};
use crate::arch::{Register, Registers};
use crate::units::Address;
use crate::unwind::{Failure, InterpreterFrames, UserStack};

pub struct CFrames<'a> {
    stack: &'a UserStack,
    interpreter: &'a Interpreter<Address>,
    machine: Option<Machine>,
    frames: Vec<Address>,
}

impl<'a> CFrames<'a> {
    pub fn new(stack: &'a UserStack, interpreter: &'a Interpreter<Address>) -> Self {
        let frames =
            Coroutine::all(&stack.script).flat_map(|coroutine| chain(stack, coroutine.c_frame())).collect();
        Self { stack, interpreter, machine: Machine::among(&stack.script).and_then(Result::ok), frames }
    }

    /// Takes this many registers from under the end of a frame. The first is the return address.
    fn restore(&self, mut caller: Registers, end: Address, saved: usize) -> Result<Registers, Failure> {
        caller.set(Register::SP, Some(end.0));
        caller.set(Register::IP, caller.get(Register::LINK));
        caller.set(Register::LINK, None);
        for (&register, depth) in SAVED.iter().take(saved).zip(1..) {
            caller.set(
                register,
                Some(self.stack.memory.word(end.offset(-8 * depth)).ok_or(Failure::StackCut)?),
            );
        }
        Ok(caller)
    }
}

impl InterpreterFrames for CFrames<'_> {
    fn is_needed(&self) -> bool {
        !self.frames.is_empty()
    }

    fn covers(&self, code: Address) -> bool {
        self.interpreter.code.contains(&code)
    }

    fn caller(
        &self,
        registers: &Registers,
        is_generated: bool,
        is_leaf: bool,
    ) -> Option<Result<Registers, Failure>> {
        let (sp, is_interpreter) = (registers.sp(), self.covers(registers.ip()));
        if is_leaf
            && let Some(&(_, PartialFrame { size, saved })) =
                self.interpreter.partial_frames.iter().find(|(at, _)| *at == registers.ip())
        {
            return Some(self.restore(*registers, sp.offset(size.into()), saved.into()));
        }
        let frame = self.frames.iter().copied().filter(|&frame| frame >= sp).min();
        let frame = match (frame, self.machine) {
            (Some(frame), Some(machine)) if is_interpreter => {
                // Otherwise it is being entered or left, and the frame that we know is an outer one.
                let is_on_a_trace = is_leaf && machine.has_a_traces_frame()
                    || self.interpreter.exit_handler.contains(&registers.ip());
                let is_pointed_to = |record| registers.get(Register::FP) == Some(frame.offset(record).0);
                Some(frame)
                    .filter(|_| FRAME_RECORD.map_or(frame.0 - sp.0 <= 8 || is_on_a_trace, is_pointed_to))?
            }
            (Some(frame), Some(machine))
                if is_generated
                    && registers.get(SHARED_STATE.0).is_some_and(|shared| {
                        SHARED_STATE.1.contains(&shared.wrapping_sub(machine.address.0))
                    }) =>
            {
                frame
            }
            // Neither a trace nor a compiled regular expression keeps a frame pointer.
            _ => return is_generated.then_some(Err(Failure::GeneratedCode)),
        };
        let end = frame.offset(FRAME_BYTES);
        Some(self.restore(Registers::new(Address(0), end, None), end, SAVED.len()))
    }
}
