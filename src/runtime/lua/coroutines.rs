//! The frames of coroutines that are not running, which have all that is needed on their own stacks.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::holders::{CodeId, Holders};
use super::naming::{Caller, Scope};
use super::prototype::{Prototype, string};
use super::state::{FUNCTION, State, THREAD, listed, object_in};
use crate::host::host;
use crate::inferior::Inferior;
use crate::memory::{PageCache, ProcessMemory};
use crate::profile::{Frame, Marker};
use crate::runtime::{SuspendedTask, TaskList, TaskStack};

pub struct Call {
    pub base: u64,
    pub code: CodeId,
    /// A C function has none.
    pub prototype: Option<Rc<Prototype>>,
    pub position: Option<u64>,
}

pub struct Prototypes<'a> {
    memory: &'a dyn ProcessMemory,
    known: FxHashMap<u64, Option<Rc<Prototype>>>,
}

impl<'a> Prototypes<'a> {
    pub fn new(memory: &'a dyn ProcessMemory) -> Self {
        Self { memory, known: FxHashMap::default() }
    }

    pub fn at(&mut self, bytecode: u64) -> Option<Rc<Prototype>> {
        const MAX_KNOWN: usize = 1 << 14;
        if self.known.len() == MAX_KNOWN {
            self.known.clear();
        }
        self.known
            .entry(bytecode)
            .or_insert_with(|| Prototype::read(self.memory, bytecode).map(Rc::new))
            .clone()
    }

    /// The innermost comes first. Returns `None` if the links do not lead to the bottom of the stack.
    pub fn calls(&mut self, thread: u64) -> Option<Vec<Call>> {
        const CONTINUATION: u64 = 2;
        const VARIABLE_ARGUMENTS: u64 = 3;
        const MAX_STACK_BYTES: u64 = 8 << 17;
        let [_, _, _, _, mut base, _, _, stack] = self.memory.words(thread)?;
        let (mut calls, mut position, mut is_repeated) = (Vec::new(), None, false);
        while base.checked_sub(stack).filter(|&height| height < MAX_STACK_BYTES)? > 16 {
            let [continues_at, function, link] = self.memory.words(base.wrapping_sub(24))?;
            let (function, _) = object_in(function).filter(|&(_, kind)| kind == FUNCTION)?;
            let code = CodeId::of(self.memory, function)?;
            // A function with variable arguments has a second frame, above those.
            if !std::mem::replace(&mut is_repeated, link & 7 == VARIABLE_ARGUMENTS) {
                calls.push(Call {
                    base,
                    code,
                    prototype: if code.native.is_none() { Some(self.at(code.bytecode)?) } else { None },
                    position,
                });
            }
            let distance = match link & 3 {
                0 => 8 * (2 + u64::from(self.memory.array::<4>(link.wrapping_sub(4))?[1])),
                _ => link & !7,
            };
            position = if link & 3 == 0 {
                Some(link)
            } else {
                Some(continues_at).filter(|_| link & 7 == CONTINUATION)
            };
            base = base.checked_sub(distance).filter(|_| distance > 0)?;
        }
        Some(calls)
    }
}

pub fn suspended(inferior: &Inferior, states: &[State]) -> TaskList {
    const YIELDED: u8 = 1;
    let memory: &dyn ProcessMemory = &PageCache::new(&*inferior.memory);
    let (mut prototypes, holders, time) = (Prototypes::new(memory), &Holders::default(), host().now());
    let mut list = TaskList::new("Lua coroutine", Vec::new());
    for &state in states {
        for (coroutine, kind) in listed(memory, state.newest_object(memory)) {
            if kind != THREAD || memory.word(coroutine, 11u8) as u8 != YIELDED {
                continue;
            }
            let scope = Scope { memory, holders, state, coroutine, time };
            let frames = prototypes.calls(coroutine).map(|calls| frames(&calls, &scope));
            list.partial += u64::from(frames.is_none());
            list.found.push(SuspendedTask {
                kind: "coroutine",
                id: format!("{coroutine:#x}"),
                state: "suspended".into(),
                stack: TaskStack::Named(frames.unwrap_or_else(|| vec![Marker::Truncated.into()])),
            });
        }
    }
    list
}

fn frames(calls: &[Call], scope: &Scope<'_>) -> Vec<Frame> {
    let memory = scope.memory;
    let string_at = &|address| string(memory, address);
    let frame = |(depth, call): (usize, &Call)| {
        let caller = calls.get(depth + 1).and_then(|caller| {
            let holds_it = |&slot: &u8| {
                let value = object_in(memory.word(caller.base, 8 * u64::from(slot)));
                value.is_some_and(|(function, kind)| {
                    kind == FUNCTION && CodeId::of(memory, function) == Some(call.code)
                })
            };
            let slots =
                (call.base.saturating_sub(caller.base) / 8).saturating_sub(2).try_into().unwrap_or(u8::MAX);
            let (prototype, position) = (caller.prototype.as_deref()?, caller.position?);
            Some(Caller { prototype, position, slot: (0..slots).find(holds_it), string_at })
        });
        let frame = |caller| scope.frame((call.code, call.prototype.as_deref()), call.position, caller);
        frame(caller.as_ref()).or_else(|_| frame(None)).ok()?
    };
    calls.iter().enumerate().filter_map(frame).collect()
}
