//! Where a walk has got to, and the checks on each move that it makes.

use super::step::Arrival;
use super::{CallGraph, Code, CodeMap, Failure, InterpreterFrames, Parked, UserStack, simple};
use crate::arch::{CallFrameLayout, Register, Registers};
use crate::units::Address;

/// Signal handlers and runtimes move between stacks, but not without end.
const MAX_STACK_SWITCHES: u32 = 64;

/// Where a walk has got to.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub registers: Registers,
    pub arrival: Arrival,
    /// The last step was by frame pointer. Such code may pop its own arguments, or have its frame record far from the
    /// end of its frame, and so leave the stack pointer in doubt.
    pub by_frame_pointer: bool,
    /// A table gave this address.
    pub is_certain: bool,
    pub stack_switches: u32,
    pub parked: Parked,
    /// The frames of C between this and the last are on a stack that was not copied.
    pub follows_gap: bool,
}

pub(super) type Caller<'m, Map> = (Position, Code<'m, <Map as CodeMap>::File>);

/// What stays the same during a walk.
pub(super) struct Walk<'a, Map> {
    pub stack: &'a UserStack,
    pub map: &'a Map,
    pub interpreter: Option<&'a dyn InterpreterFrames>,
    pub call_graph: CallGraph,
    /// Slower, but a caller's rule may need any register that its callees saved.
    pub tracks_all_registers: bool,
    /// This takes the signature off a return address.
    pub code_mask: u64,
}

impl Position {
    /// A frame pointer may lead anywhere, so a mark that was found by one means nothing.
    pub fn may_end_in_null(&self) -> bool {
        self.arrival == Arrival::Returning && !self.by_frame_pointer
    }

    /// A call may be the last instruction of its function, or of its mapping.
    pub fn place(&self) -> Address {
        self.registers.ip().offset(-i64::from(self.arrival == Arrival::Returning))
    }
}

impl<'m, Map: CodeMap> Walk<'m, Map> {
    pub fn locate(&self, position: &Position) -> Option<Code<'m, Map::File>> {
        self.map.locate(position.place())
    }

    pub fn has_link_register(&self) -> bool {
        self.stack.processor.has_link_register()
    }

    /// Tells whether the stack pointer is only the least that it can be.
    pub fn doubts_sp(&self, position: &Position) -> bool {
        position.by_frame_pointer && self.has_link_register()
    }

    /// Checks that `to` can be the caller of `from`.
    pub fn arrive(
        &self,
        from: &Position,
        mut to: Position,
        may_switch_stacks: bool,
    ) -> Result<Caller<'m, Map>, Failure> {
        to.registers.set(Register::IP, Some(to.registers.ip().0 & self.code_mask));
        let code = self.locate(&to).ok_or(Failure::BadReturnAddress)?;
        let may_be_frameless =
            from.registers.get(Register::LINK).is_some() && to.arrival == Arrival::Returning;
        let rise = to
            .registers
            .sp()
            .0
            .checked_sub(from.registers.sp().0)
            .filter(|&rise| rise > 0 || may_be_frameless);
        // A rule that reads nothing could climb for ever, so leaving the copy counts as a switch.
        if rise.is_none()
            || may_switch_stacks && self.stack.memory.word(to.registers.sp().offset(-8)).is_none()
        {
            to.stack_switches += 1;
            if !may_switch_stacks || to.stack_switches > MAX_STACK_SWITCHES {
                return Err(Failure::NoProgress);
            }
        }
        Ok((to, code))
    }

    pub fn by_frame_pointer(&self, from: &Position) -> Result<Caller<'m, Map>, Failure> {
        let frame = from.registers.get(Register::FP).ok_or(Failure::UnknownRegister)?;
        if frame < from.registers.sp().0 || frame % 8 != 0 {
            return Err(Failure::BrokenFramePointer);
        }
        let mut to =
            Position { arrival: Arrival::Returning, by_frame_pointer: true, is_certain: false, ..*from };
        let outcome = simple::step(CallFrameLayout::FRAME_POINTER, &mut to.registers, &self.stack.memory);
        match outcome.and_then(|()| self.arrive(from, to, false)) {
            outcome @ (Ok(_) | Err(Failure::StackCut | Failure::PageMissing)) => outcome,
            Err(_) => Err(Failure::BrokenFramePointer),
        }
    }
}
