//! From the slots that hold functions to the chain of calls.
//!
//! Under each frame's base are its function and a link: the caller's place in its bytecode, or else a
//! kind and a distance. Slots above the top are stale, so each step is checked against the caller's code.

use std::ops::Range;

use super::c_frames::saved_position;
use super::holders::CodeId;
use crate::arch::native::luajit::{BASE, BASE_IN_CALL, POSITION};
use crate::runtime::{Activity, Gap, ScriptSample};
use crate::sys::walker::ScriptEntry;
use crate::units::Address;

/// This is the coroutine `code` with its C frame at `place`, its base in `link`, and its stack in `more`.
const LUA_STATE: u32 = (b'L' as u32) << 8;
/// This is the shared state at `place`, with a trace's base in `link` and what it is doing in `more`. `size` is
/// one if it is laid out as we expect.
const LUA_MACHINE: u32 = LUA_STATE + 1;
/// This is a function in the slot under the base `place`, with `size` instructions at `code`, and the words
/// after and before that slot in `link` and `more`.
pub const LUA_FUNCTION: u32 = LUA_STATE + 2;
/// This has the same fields, but `size` is the low half of its address.
const LUA_C_FUNCTION: u32 = LUA_STATE + 3;

const FROM_C: u64 = 1;
const CONTINUATION: u64 = 2;
const VARIABLE_ARGUMENTS: u64 = 3;
const FROM_PROTECTED_C: u64 = 5;

const INTERPRETING: i32 = -1;
const IN_C: i32 = -2;
const COLLECTING: i32 = -3;
const LEAVING_TRACE: i32 = -4;

/// The state that all coroutines share.
#[derive(Clone, Copy)]
pub struct Machine {
    pub address: Address,
    /// From zero up, this is a trace's number.
    state: i32,
    trace_base: u64,
}

/// Where a walk starts.
#[derive(Clone, Copy)]
pub enum Top {
    Frame {
        base: u64,
        position: Option<u64>,
    },
    /// The frame is being made or left, and its link is in a register.
    Link {
        base: u64,
        link: u64,
    },
    Unknown,
}

impl Machine {
    pub fn among(entries: &[ScriptEntry]) -> Option<Result<Self, Gap>> {
        let entry = entries.iter().find(|entry| entry.kind == LUA_MACHINE)?;
        let machine =
            Self { address: Address(entry.place), state: entry.more as i32, trace_base: entry.link };
        Some(if entry.size == 1 { Ok(machine) } else { Err(Gap::UnknownVersion) })
    }

    pub fn has_a_traces_frame(self) -> bool {
        self.trace_base != 0 || self.state >= 0 || self.state == LEAVING_TRACE
    }

    pub fn is_in_a_trace(self) -> bool {
        self.trace_base != 0
    }

    /// A trace has no number while it collects garbage or is being left.
    pub fn trace(self) -> Option<u16> {
        self.state.try_into().ok()
    }

    pub fn activity(self, sample: &ScriptSample<'_>, interpreter: &Range<Address>) -> Activity {
        let is_own_code = sample.walked.first_in_interpreter.is_some_and(|(depth, _)| depth == 0)
            || interpreter.contains(&sample.stack.registers.ip());
        match self.state {
            INTERPRETING => Activity::Interpreted,
            COLLECTING => Activity::GarbageCollector,
            0.. if is_own_code => Activity::Compiled,
            IN_C | 0.. => Activity::Native,
            _ => Activity::Compiler,
        }
    }

    /// The interpreter keeps the base in a register. Around a call it may move that to another, or store it.
    pub fn top(
        self,
        coroutine: &Coroutine<'_>,
        sample: &ScriptSample<'_>,
        interpreter: &Range<Address>,
    ) -> Top {
        if self.trace_base != 0 {
            return Top::Frame { base: self.trace_base, position: None };
        }
        let registers =
            sample.walked.first_in_interpreter.filter(|(_, registers)| interpreter.contains(&registers.ip()));
        let register = |register| registers.and_then(|(_, registers)| registers.get(register));
        let (is_leaf, position) = (registers.is_some_and(|(depth, _)| depth == 0), register(POSITION));
        let in_registers = [register(BASE).filter(|_| is_leaf), register(BASE_IN_CALL)].into_iter().flatten();
        let mut bases =
            in_registers.filter(|&base| self.state == INTERPRETING && coroutine.may_have_base(base));
        let by_registers = bases.clone().find_map(|base| coroutine.running_at(base, position?));
        let stored = coroutine.state.link;
        let is_stored = self.state != INTERPRETING || register(BASE_IN_CALL) == Some(coroutine.state.code);
        let by_link = || Some(Top::Link { base: bases.next()?, link: position? });
        let saved = [position, saved_position(sample.stack, coroutine.c_frame())].into_iter().flatten();
        let by_store = || {
            let function = coroutine.function_at(stored)?;
            let position = saved.into_iter().find(|&position| is_within(function, position));
            Some(Top::Frame { base: stored, position })
                .filter(|_| is_stored || position.is_some() && !is_leaf)
        };
        let stored_first = if is_leaf { None } else { by_store() };
        by_registers.or(stored_first).or_else(by_link).unwrap_or(match () {
            () if is_stored => Top::Frame { base: stored, position: None },
            () => Top::Unknown,
        })
    }
}

pub fn code_of(function: &ScriptEntry) -> CodeId {
    CodeId { bytecode: function.code, native: (function.kind == LUA_C_FUNCTION).then_some(function.size) }
}

/// A position is that of the next instruction.
fn is_within(function: &ScriptEntry, position: u64) -> bool {
    function.kind == LUA_FUNCTION && position.wrapping_sub(function.code) <= 4 * u64::from(function.size)
}

pub struct Coroutine<'a> {
    state: &'a ScriptEntry,
    /// These are in order of address.
    slots: &'a [ScriptEntry],
}

pub struct Frame<'a> {
    pub function: &'a ScriptEntry,
    /// Its variables start here.
    pub base: u64,
    pub position: Option<u64>,
    pub is_called_from_c: bool,
    pub is_called_by_name: bool,
}

impl<'a> Coroutine<'a> {
    /// The innermost comes first.
    pub fn all(entries: &'a [ScriptEntry]) -> impl Iterator<Item = Self> {
        let groups =
            entries.chunk_by(|_, next| next.kind != LUA_STATE).filter(|group| group[0].kind == LUA_STATE);
        groups.map(|group| {
            let first = group.iter().position(|entry| matches!(entry.kind, LUA_FUNCTION | LUA_C_FUNCTION));
            Self { state: &group[0], slots: &group[first.unwrap_or(group.len())..] }
        })
    }

    pub fn address(&self) -> u64 {
        self.state.code
    }

    /// Returns the first of a caller's slots that holds the same function as its callee's frame.
    pub fn slot_with(&self, caller: &Frame<'_>, callee: &ScriptEntry) -> Option<u8> {
        let above = &self.slots[self.slots.partition_point(|slot| slot.place <= caller.base)..];
        let mut own = above.iter().take_while(|slot| slot.place < callee.place);
        let slot = own.find(|slot| code_of(slot) == code_of(callee))?;
        ((slot.place - caller.base).checked_sub(16)? / 8).try_into().ok()
    }

    pub fn c_frame(&self) -> Address {
        Address(self.state.place)
    }

    /// The base of a frame that holds nothing, under all the others.
    fn bottom(&self) -> u64 {
        self.state.more.wrapping_add(16)
    }

    fn may_have_base(&self, base: u64) -> bool {
        /// A frame has at most 250 slots.
        const MAX_FRAME_BYTES: u64 = 8 * 256;
        base.is_multiple_of(8)
            && base > self.bottom()
            && self.slots.last().is_some_and(|last| base <= last.place.saturating_add(MAX_FRAME_BYTES))
    }

    fn function_at(&self, base: u64) -> Option<&'a ScriptEntry> {
        self.slots.binary_search_by_key(&base, |slot| slot.place).ok().map(|index| &self.slots[index])
    }

    /// A built-in function's position is in its own one instruction, or it has loaded its link already.
    fn running_at(&self, base: u64, position: u64) -> Option<Top> {
        let function = self.function_at(base)?;
        let is_running = match function.kind {
            LUA_FUNCTION => is_within(function, position),
            _ => position.wrapping_sub(function.code) <= 4 || position == function.link,
        };
        is_running.then_some(Top::Frame {
            base,
            position: Some(position).filter(|_| function.kind == LUA_FUNCTION && position > function.code),
        })
    }

    /// For one that is waiting for the coroutine that it has resumed.
    pub fn suspended_top(&self) -> Top {
        Top::Frame { base: self.state.link, position: None }
    }

    /// The innermost comes first. `operand` gives that of the call before a position in a function.
    pub fn walk(
        &self,
        top: Top,
        operand: impl Fn(&ScriptEntry, u64) -> Result<Option<u8>, Gap>,
    ) -> Result<Vec<Frame<'a>>, Gap> {
        let caller = |base: u64, link: u64| {
            if link & 3 != 0 {
                return base
                    .checked_sub(link & !7)
                    .filter(|&outer| outer < base)
                    .map(|outer| (outer, None))
                    .ok_or(Gap::Inconsistent);
            }
            let below = &self.slots[..self.slots.partition_point(|slot| slot.place < base)];
            for slot in below
                .iter()
                .rev()
                .take_while(|slot| base - slot.place <= 8 * 258)
                .filter(|slot| is_within(slot, link))
            {
                if operand(slot, link)?
                    .is_some_and(|operand| base - slot.place == 8 * (u64::from(operand) + 2))
                {
                    return Ok((slot.place, Some(link)));
                }
            }
            Err(Gap::Inconsistent)
        };
        let (mut base, mut position) = match top {
            Top::Frame { base, position } => (base, position),
            Top::Link { base, link } if link & 3 <= FROM_C => caller(base, link)?,
            Top::Link { .. } | Top::Unknown => return Err(Gap::Inconsistent),
        };
        let (mut frames, mut above_arguments) = (Vec::new(), None);
        while base != self.bottom() {
            let function = self.function_at(base).ok_or(Gap::Inconsistent)?;
            let own_base = *above_arguments.get_or_insert(base);
            let (kind, (outer, outer_position)) = (function.link & 7, caller(base, function.link)?);
            // Such a function has a second frame, above its arguments.
            if kind == VARIABLE_ARGUMENTS {
                base = outer;
                continue;
            }
            // A continuation without a place to go on at is that of a callback from the FFI.
            let continues_at = Some(function.more).filter(|&at| {
                kind == CONTINUATION && self.function_at(outer).is_some_and(|outer| is_within(outer, at))
            });
            let is_called_from_c =
                matches!(kind, FROM_C | FROM_PROTECTED_C) || kind == CONTINUATION && continues_at.is_none();
            // A trace leaves a call that it cannot compile to the interpreter, with a continuation.
            let is_called_by_name = kind & 3 == 0 || continues_at.is_some();
            above_arguments = None;
            frames.push(Frame { function, base: own_base, position, is_called_from_c, is_called_by_name });
            (base, position) = (outer, outer_position.or(continues_at));
        }
        Ok(frames)
    }
}
