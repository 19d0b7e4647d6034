//! Which fields and upvalues hold which functions.
//!
//! A tail call leaves no trace, so the name that a caller has called may be that of a function that has since given
//! way to another. The name counts only if something by that name holds the function that is running.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::prototype::type_of;
use super::state::*;
use crate::host::host;
use crate::memory::{PageCache, ProcessMemory};
use crate::runtime::Freed;
use crate::units::Timestamp;

/// What a call's instructions load the function from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Holder {
    /// A field or a global, by the address of its name. Equal strings have one address.
    Field(u64),
    Upvalue {
        bytecode: u64,
        index: u64,
    },
}

/// What all closures of one function have in common.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CodeId {
    pub bytecode: u64,
    /// Functions in C may share their one instruction, and differ in this low half of their address.
    pub native: Option<u32>,
}

impl CodeId {
    pub fn of(memory: &dyn ProcessMemory, function: u64) -> Option<Self> {
        let [_, header, _, _, bytecode] =
            memory.words(function).filter(|words: &[u64; 5]| type_of(words[1]) == FUNCTION)?;
        let is_in_c = header.to_le_bytes()[2] != 0;
        Some(Self { bytecode, native: is_in_c.then(|| memory.word(function, 40u8) as u32) })
    }
}

/// One call whose name is in question.
pub struct Call {
    pub state: State,
    pub coroutine: u64,
    pub time: Timestamp,
    pub holder: Holder,
    pub callee: CodeId,
}

pub struct Holders(Mutex<Known>);

struct Known {
    functions: FxHashSet<(Holder, CodeId)>,
    /// The FFI calls each of its functions through one built-in, which is the `__call` of their metatable.
    foreign: FxHashSet<Holder>,
    foreign_callers: FxHashSet<CodeId>,
    /// A function in Lua by one of these names may have made a tail call to a foreign one.
    of_lua_functions: FxHashSet<Holder>,
    /// When the last search began, and in which memory and state. A fork has the same addresses, and other contents.
    searched: Option<(Timestamp, (usize, u64))>,
    created: Instant,
    spent: Duration,
}

impl Default for Holders {
    fn default() -> Self {
        Self(Mutex::new(Known::new()))
    }
}

impl Holders {
    /// Fails if only another search could tell, and those have used up their share of time.
    pub fn confirm(&self, memory: &dyn ProcessMemory, call: &Call) -> Result<bool, Freed> {
        const FREE_TIME: Duration = Duration::from_millis(500);
        const ONE_PART_IN: u32 = 20;
        /// A program may make new functions for ever.
        const MAX_KNOWN: usize = 1 << 19;
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let place = (std::ptr::from_ref(memory).addr(), call.state.shared);
        let is_current = |(time, searched)| time >= call.time && searched == place;
        if !known.has(call) && !known.searched.is_some_and(is_current) {
            if known.spent > FREE_TIME + known.created.elapsed() / ONE_PART_IN {
                return Err(Freed);
            }
            if known.functions.len() + known.foreign.len() > MAX_KNOWN {
                *known = Known::new();
            }
            let start = Instant::now();
            known.searched = Some((host().now(), place));
            known.search(&PageCache::new(memory), call);
            known.spent += start.elapsed();
        }
        Ok(known.has(call))
    }
}

impl Known {
    fn new() -> Self {
        Self {
            functions: FxHashSet::default(),
            foreign: FxHashSet::default(),
            foreign_callers: FxHashSet::default(),
            of_lua_functions: FxHashSet::default(),
            searched: None,
            created: Instant::now(),
            spent: Duration::ZERO,
        }
    }

    fn has(&self, &Call { holder, callee, .. }: &Call) -> bool {
        self.functions.contains(&(holder, callee))
            || self.foreign_callers.contains(&callee)
                && self.foreign.contains(&holder)
                && !self.of_lua_functions.contains(&holder)
    }

    /// Goes breadth first, but through functions before tables, since most of a large heap's tables are data.
    fn search(&mut self, memory: &dyn ProcessMemory, &Call { state, coroutine, .. }: &Call) {
        const MAX_OBJECTS: usize = 50_000;
        const CALL_METAMETHOD: u64 = 9;
        let call_name = Holder::Field(state.fixed_root(memory, CALL_METAMETHOD));
        let roots = [coroutine, state.main_thread, state.registry(memory)];
        let roots =
            roots.into_iter().chain((0..FIXED_ROOT_COUNT).map(|index| state.fixed_root(memory, index)));
        let mut queue = std::collections::VecDeque::from_iter(roots);
        let mut seen = FxHashSet::from_iter(queue.iter().copied());
        for _ in 0..MAX_OBJECTS {
            let Some(object) = queue.pop_front() else { break };
            for (holder, (held, kind)) in held_by(memory, object).unwrap_or_default() {
                let code = (kind == FUNCTION).then(|| CodeId::of(memory, held)).flatten();
                if let Some((holder, code)) = holder.zip(code) {
                    self.functions.insert((holder, code));
                    self.of_lua_functions.extend(code.native.is_none().then_some(holder));
                    self.foreign_callers
                        .extend((holder == call_name && code.native.is_some()).then_some(code));
                }
                self.foreign.extend(holder.filter(|_| kind == CDATA));
                match kind {
                    FUNCTION | USERDATA if seen.insert(held) => queue.push_front(held),
                    TABLE if seen.len() < 4 * MAX_OBJECTS && seen.insert(held) => queue.push_back(held),
                    _ => {}
                }
            }
        }
    }
}

/// An object with its type, and its holder unless no call could name that.
type Held = (Option<Holder>, (u64, u8));

/// Gives the objects that one refers to. Arrays and large tables are data, and are left out.
fn held_by(memory: &dyn ProcessMemory, object: u64) -> Option<Vec<Held>> {
    const MAX_ENTRIES: u64 = 4096;
    const MAX_STACK_BYTES: u64 = 8 * 4096;
    let words = |start, count: u64| {
        let bytes = memory.bytes(start, 8 * count).unwrap_or_default();
        Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes))
    };
    let table = |table: u64| (table != 0).then_some((None, (table, TABLE)));
    let [_, header, third, _, fifth] = memory.words(object)?;
    let mut held = Vec::new();
    match type_of(header) {
        TABLE => {
            let [hash, counts] = memory.words(object.wrapping_add(40))?;
            let entries = Some(nodes(counts >> 32)).filter(|&entries| entries <= MAX_ENTRIES)?;
            held.extend(table(fifth));
            held.extend(words(hash, 3 * entries).as_chunks().0.iter().filter_map(|&[value, key, _]| {
                let name = object_in(key).filter(|&(_, kind)| kind == STRING);
                Some((name.map(|(name, _)| Holder::Field(name)), object_in(value)?))
            }));
        }
        // A library of the FFI keeps the functions that have been used in its environment.
        USERDATA => held.extend([third, fifth].into_iter().filter_map(table)),
        FUNCTION => {
            held.extend(table(third));
            let [_, _, 0, count, ..] = header.to_le_bytes() else { return Some(held) };
            for (upvalue, index) in words(object.wrapping_add(40), count.into()).into_iter().zip(0..) {
                let value = object_in(memory.word(memory.word(upvalue, 32u8), 0u8));
                held.extend(value.map(|value| (Some(Holder::Upvalue { bytecode: fifth, index }), value)));
            }
        }
        THREAD => {
            let [last_slot, stack, _, environment] = memory.words(object.wrapping_add(48))?;
            let slots = words(stack, last_slot.wrapping_sub(stack).min(MAX_STACK_BYTES) / 8);
            held.extend(table(environment));
            held.extend(slots.into_iter().filter_map(|value| Some((None, object_in(value)?))));
        }
        _ => {}
    }
    Some(held)
}
