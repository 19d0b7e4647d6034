//! A Lua function has no name of its own, so it gets one from its source, its definition or its caller.

use super::holders::{Call, CodeId, Holder, Holders};
use super::prototype::{Prototype, Source};
use super::state::State;
use crate::memory::ProcessMemory;
use crate::profile::Frame;
use crate::runtime::Freed;
use crate::units::Timestamp;

const ANONYMOUS: &str = "[anonymous]";

/// What is known of the frame under a function's.
pub struct Caller<'a> {
    pub prototype: &'a Prototype,
    pub position: u64,
    /// The first of its slots that holds the function.
    pub slot: Option<u8>,
    /// Reads one of its constants.
    pub string_at: &'a dyn Fn(u64) -> Option<String>,
}

/// The coroutine that a function runs in.
pub struct Scope<'a> {
    pub memory: &'a dyn ProcessMemory,
    pub holders: &'a Holders,
    pub state: State,
    pub coroutine: u64,
    pub time: Timestamp,
}

impl Scope<'_> {
    /// `prototype` is absent for a function in C, which is shown only if it has a name.
    pub fn frame(
        &self,
        (code, prototype): (CodeId, Option<&Prototype>),
        position: Option<u64>,
        caller: Option<&Caller<'_>>,
    ) -> Result<Option<Frame>, Freed> {
        let name = match (prototype.and_then(|prototype| prototype.defined_as.clone()), caller) {
            (None, Some(caller)) => self.name_in(caller, code)?,
            (name, _) => name,
        };
        let Some(prototype) = prototype else {
            return Ok(name.map(|name| Frame::built_in(&name)));
        };
        let line = position.and_then(|position| prototype.line_at(position)).unwrap_or(prototype.first_line);
        Ok(Some(Frame::script(name.as_deref().unwrap_or(ANONYMOUS), &prototype.chunk, line, prototype.mark)))
    }

    fn name_in(&self, caller: &Caller<'_>, callee: CodeId) -> Result<Option<String>, Freed> {
        let Caller { prototype, position, slot, string_at } = caller;
        if let Some(name) = prototype.field_defined_as(callee.bytecode) {
            return prototype.constant(name, string_at).map(Some);
        }
        if let Some(name) = slot.and_then(|slot| prototype.variable_before(*position, slot)) {
            return Ok(Some(name));
        }
        let (holder, name) = match prototype.callee_at(*position) {
            Some(Source::Constant(name)) => (Holder::Field(name), Some(prototype.constant(name, string_at)?)),
            Some(Source::Upvalue(index)) => {
                (Holder::Upvalue { bytecode: prototype.bytecode(), index }, prototype.upvalue(index))
            }
            None => return Ok(None),
        };
        let call = Call { state: self.state, coroutine: self.coroutine, time: self.time, holder, callee };
        // A function in C is shown even so, or its time would seem to be its caller's.
        Ok(if name.is_none() || self.holders.confirm(self.memory, &call)? {
            name
        } else {
            Some(ANONYMOUS.into())
        })
    }
}
