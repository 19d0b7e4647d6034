//! Stepping out of the frames of Go, whose threads move between a goroutine's stack and their own.

use super::position::{Position, Walk};
use super::step::Arrival;
use super::{Code, CodeFile, CodeMap, Failure, RuntimeRule, simple};
use crate::arch::{CallFrameLayout, Register, Saved, Slot};
use crate::units::{Address, Bytes};

impl<Map: CodeMap> Walk<'_, Map> {
    /// Moves `to`, which starts as a copy of `from`, to the caller. Returns whether that may be on another stack.
    pub fn step_in_go(&self, rule: RuntimeRule, from: &Position, to: &mut Position) -> Result<bool, Failure> {
        let (memory, processor) = (&self.stack.memory, self.stack.processor);
        match rule {
            RuntimeRule::Root | RuntimeRule::SignalHandler { .. } => return Err(Failure::BadUnwindRule),
            RuntimeRule::Frame { size } => self.leave_go_frame(size, to)?,
            RuntimeRule::InjectedFrame { size } => {
                self.leave_go_frame(size, to)?;
                if self.has_link_register() {
                    simple::undo_injected_call(&mut to.registers, memory);
                }
                to.arrival = Arrival::Interrupted;
            }
            RuntimeRule::ParkedFrame { size } => {
                match to.parked.goroutine.take() {
                    Some(parked) => to.registers.set(Register::SP, Some(parked.0)),
                    None if from.arrival == Arrival::Returning => return Err(Failure::OffTheStack),
                    None => {}
                }
                self.leave_go_frame(size, to)?;
                return Ok(true);
            }
            RuntimeRule::Callback { size } => return self.leave_callback(size, to),
            RuntimeRule::EntryFromC { size: size @ Bytes(16..) } if self.has_link_register() => {
                let end = i32::try_from(size.0).map_err(|_| Failure::BadUnwindRule)?;
                let layout =
                    CallFrameLayout::pushed(Slot::on_stack(end - 8), Saved::At(Slot::on_stack(end - 16)));
                // Its first and last instructions still have the return address in its register.
                let is_saved = from.arrival == Arrival::Returning;
                simple::step(
                    if is_saved { layout } else { CallFrameLayout::in_link_register(end) },
                    &mut to.registers,
                    memory,
                )?;
            }
            RuntimeRule::EntryFromC { size } => self.leave_go_frame(size, to)?,
            RuntimeRule::Irregular { size } => {
                simple::step(processor.go_layout(size, true), &mut to.registers, memory)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn leave_go_frame(&self, size: Bytes, position: &mut Position) -> Result<(), Failure> {
        simple::step(self.stack.processor.go_layout(size, false), &mut position.registers, &self.stack.memory)
    }

    /// On the goroutine's stack, `cgocallback` fakes a return to where the goroutine called C. Its frame on the
    /// thread's stack has the true caller, and the place of the callback before it.
    fn leave_callback(&self, size: Bytes, to: &mut Position) -> Result<bool, Failure> {
        self.leave_go_frame(size, to)?;
        if self.is_entry_from_c(to) {
            return Ok(false);
        }
        let Some(system) = to.parked.system.take().filter(|&sp| self.stack.memory.word(sp).is_some()) else {
            // No call comes before the faked return address.
            (to.follows_gap, to.arrival) = (true, Arrival::Interrupted);
            return Ok(false);
        };
        let saved = system.offset(if self.has_link_register() { 16 } else { 0 });
        to.parked.system = self.stack.memory.word(saved).map(Address).filter(|&outer| outer > system);
        to.parked.goroutine = Some(to.registers.sp());
        to.registers.set(Register::SP, Some(system.0));
        self.leave_go_frame(size, to)?;
        if self.is_entry_from_c(to) { Ok(true) } else { Err(Failure::BadReturnAddress) }
    }

    fn is_entry_from_c(&self, position: &Position) -> bool {
        let Some(Code::File(file, offset)) = self.locate(position) else { return false };
        let rule = file.link_address(offset).and_then(|address| file.runtime_rule(address));
        matches!(rule, Some(RuntimeRule::EntryFromC { .. }))
    }
}
