//! What the BPF program does at a probe, and what a hit there means.

use std::sync::Arc;

use super::field::ColumnId;
use super::row::Notation;
use crate::arch::{Condition, Convention, Operand, SavedRegister, native};
use crate::capture::bpf::hits;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Handler {
    pub name: Arc<str>,
    pub role: Role,
    pub action: Action,
    pub stack: StackPart,
    /// The function runs on a task's stack, so its calls are told apart by task and not by thread.
    pub is_in_task: bool,
    /// Also in tasks that are not the target's, as an interrupt may be.
    pub is_anywhere: bool,
    /// The probe is on the instruction after a call, in place of the callee's return.
    pub is_past_return: bool,
    /// To be put at each return address that turns up, which is then the last value fetched.
    pub for_callers: Option<Box<Handler>>,
    pub fetches: Vec<Fetch>,
}

impl Handler {
    pub const MAX_FETCHES: usize = hits::SLOTS;

    pub fn new(name: &str, role: Role, action: Action, fetches: Vec<Fetch>) -> Self {
        Self {
            name: name.into(),
            role,
            action,
            stack: StackPart::None,
            is_in_task: false,
            is_anywhere: false,
            is_past_return: false,
            for_callers: None,
            fetches,
        }
    }
}

/// What a hit means. The numbers tell the watches apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Event,
    /// A user function's two ends, which have the same stack pointer.
    Entry(usize),
    Return(usize),
    Start(usize),
    End(usize),
    /// The end of one span, and the start of the next.
    Lap(usize),
    /// A point on the way of a span.
    Mark(usize),
    /// A jump back to a function's entry, which is no new call. Its value is the condition's operand.
    Rejoin(Condition),
    /// The value of this and the next tells what the call waits on.
    Poll {
        is_epoll: bool,
    },
    Polled {
        is_epoll: bool,
    },
    /// A thread that has polled begins to wait on a futex, and ends that.
    Park,
    Parked,
    /// The `ProbeSet` that planned it gives the number its meaning.
    BuiltIn(u8),
}

/// `enum action` in `c/hit.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Report,
    Count,
    ThinStacks,
    BeginCall,
    EndCall,
    Allocate,
    Allocated,
    MapMemory,
    BeginIo,
    EndIo,
    Ask,
    BeginPoll,
    EndPoll,
    BeginPark,
}

/// `enum stack_part` in `c/hit.h`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum StackPart {
    #[default]
    None,
    /// Enough to find the caller.
    Top,
    User,
    Whole,
}

/// How to read one value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fetch {
    pub start: Start,
    pub steps: Vec<Step>,
    pub text: Option<(TextSource, u16)>,
    /// The hit is dropped unless the value passes.
    pub test: Option<(Test, i64)>,
    pub notation: Notation,
    pub column: Option<ColumnId>,
}

/// `enum start` in `c/hit.h`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Start {
    Constant(i64),
    /// This is the address of the registers, or of the tracepoint's fields.
    #[default]
    Source,
    CurrentTask,
}

/// Adds, then loads, then narrows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Step {
    pub offset: i32,
    /// A register to add too, and its scale.
    pub index: Option<(SavedRegister, u8)>,
    /// This is zero for no load.
    pub loaded_bytes: u8,
    /// This is zero for all.
    pub kept_bytes: u8,
    pub is_signed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TextSource {
    AtValue,
    /// The length is in an earlier slot.
    WithLength(u8),
    /// The value is a length and an offset, which counts from this place among the fields.
    AmongFields(u16),
}

/// `enum test` in `c/hit.h`. Values are compared as signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    Equal = 1,
    Unequal,
    AtLeast,
    AtMost,
    AnyBits,
    NoBits,
}

impl Fetch {
    pub const MAX_STEPS: usize = hits::STEPS;
    pub const MAX_TEXT_BYTES: u16 = 1023;

    pub fn constant(value: i64) -> Self {
        Self { start: Start::Constant(value), ..Self::default() }
    }

    pub fn current_task() -> Self {
        Self { start: Start::CurrentTask, ..Self::default() }
    }

    /// A register, or a field of a tracepoint.
    pub fn at(offset: u16, bytes: u8, is_signed: bool) -> Self {
        let step =
            Step { offset: offset.into(), index: None, loaded_bytes: bytes, kept_bytes: bytes, is_signed };
        Self { steps: vec![step], ..Self::default() }
    }

    pub fn register(register: SavedRegister) -> Self {
        Self::at(register.0, 8, true)
    }

    pub fn operand(operand: Operand) -> Self {
        match operand {
            Operand::Constant(value) => Self::constant(value),
            Operand::Register(register) => Self::register(register),
            Operand::Memory { base, offset, index } => {
                Self::register(base).then(Step { offset, index, loaded_bytes: 8, ..Step::default() })
            }
        }
    }

    pub fn argument(convention: Convention, index: usize) -> Self {
        Self::register(native::arguments(convention)[index.min(5)])
    }

    pub fn result() -> Self {
        Self::register(native::RESULT)
    }

    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Takes off a last step that only adds, so that the next one can do that too.
    pub fn take_final_offset(&mut self) -> i32 {
        self.steps
            .pop_if(|step| *step == Step { offset: step.offset, ..Step::default() })
            .map_or(0, |step| step.offset)
    }

    /// A load becomes a shorter one, which cannot run off the end of a mapping.
    pub fn narrowed(mut self, bytes: u8, is_signed: bool) -> Self {
        self.notation = if is_signed { Notation::Signed } else { Notation::Unsigned };
        match self.steps.last_mut() {
            Some(last) if last.loaded_bytes >= bytes => {
                *last = Step { loaded_bytes: bytes, kept_bytes: bytes, is_signed, ..*last };
                self
            }
            _ => self.then(Step { kept_bytes: bytes, is_signed, ..Step::default() }),
        }
    }

    pub fn only_if(self, test: Test, operand: i64) -> Self {
        Self { test: Some((test, operand)), ..self }
    }
}
