//! A Lua state that may be running nothing, and the objects that it lists.

use anyhow::{Context, Result, ensure};

use super::prototype::{string, type_of};
use super::{Interpreter, LANGUAGE};
use crate::inferior::Inferior;
use crate::memory::ProcessMemory;
use crate::runtime::heap::AddressSet;
use crate::units::{Address, Bytes};

pub const STRING: u8 = 4;
pub const UPVALUE: u8 = 5;
pub const THREAD: u8 = 6;
pub const PROTOTYPE: u8 = 7;
pub const FUNCTION: u8 = 8;
pub const TRACE: u8 = 9;
pub const CDATA: u8 = 10;
pub const TABLE: u8 = 11;
pub const USERDATA: u8 = 12;

/// These are offsets in `global_State`.
const TOTAL: u8 = 16;
const ALL_OBJECTS: u8 = 40;
const MAIN_THREAD: u8 = 192;
const REGISTRY: u16 = 272;
/// These follow its field for the running coroutine.
const FIXED_ROOTS: u64 = 56;
pub const FIXED_ROOT_COUNT: u64 = 38;

/// Returns the object that a value refers to, with its type.
pub fn object_in(value: u64) -> Option<(u64, u8)> {
    let kind = !((value as i64) >> 47);
    (i64::from(STRING)..=USERDATA.into()).contains(&kind).then_some((value & ((1 << 47) - 1), kind as u8))
}

/// Returns the number of entries in a table that has this mask.
pub fn nodes(mask: u64) -> u64 {
    if mask == 0 { 0 } else { mask + 1 }
}

#[derive(Clone, Copy)]
pub struct State {
    pub shared: u64,
    pub main_thread: u64,
    /// This is where the shared state has the running coroutine. The fields after that move with it.
    pub current_thread: u64,
}

impl State {
    /// No symbol leads to a state. Its main thread comes just before it in one block, and the two point to each other.
    pub fn all_in(inferior: &Inferior, interpreter: Option<&Interpreter<Address>>) -> Result<Vec<Self>> {
        const A_READ: Bytes = Bytes::kib(256);
        const MAX_THREAD_BYTES: u64 = 256;
        let (memory, offset) =
            (&*inferior.memory, interpreter.context(LANGUAGE.known_versions)?.current_thread);
        let mut states = Vec::new();
        for range in inferior.used_anonymous_memory() {
            for start in (range.start.0..range.end.0).step_by(A_READ.0 as usize) {
                let Some(bytes) = memory.bytes(start, A_READ.0.min(range.end.0 - start)) else { break };
                for (&word, place) in bytes.as_chunks().0.iter().zip((start..).step_by(8)) {
                    let (shared, main_thread) = (u64::from_le_bytes(word), place.wrapping_sub(16));
                    if (64..MAX_THREAD_BYTES).contains(&shared.wrapping_sub(main_thread)) {
                        let state = Self::at(memory, shared, offset);
                        states.extend(
                            Some(state)
                                .filter(|state| state.main_thread == main_thread && state.is_sound(memory)),
                        );
                    }
                }
            }
        }
        ensure!(!states.is_empty(), "the process has LuaJIT, and no Lua state");
        Ok(states)
    }

    pub fn at(memory: &dyn ProcessMemory, shared: u64, current_thread: u16) -> Self {
        let current_thread = shared.wrapping_add(current_thread.into());
        Self { shared, main_thread: memory.word(shared, MAIN_THREAD), current_thread }
    }

    /// A table's array follows it as the shared state follows its thread, and a busy process may have made a coroutine
    /// of that table since it was seen.
    fn is_sound(self, memory: &dyn ProcessMemory) -> bool {
        let is = |object, kind| type_of(memory.word(object, 8u8)) == kind;
        is(self.main_thread, THREAD)
            && memory.word(self.main_thread, 16u8) == self.shared
            && is(self.registry(memory), TABLE)
            && string(memory, self.fixed_root(memory, 0)).is_some_and(|name| name == "__index")
    }

    pub fn registry(self, memory: &dyn ProcessMemory) -> u64 {
        object_in(memory.word(self.shared, REGISTRY)).map_or(0, |(table, _)| table)
    }

    /// The names of the metamethods come first, and then the metatables of the basic types.
    pub fn fixed_root(self, memory: &dyn ProcessMemory, index: u64) -> u64 {
        memory.word(self.current_thread, FIXED_ROOTS + 8 * index)
    }

    /// This is what `collectgarbage("count")` gives.
    pub fn total(self, memory: &dyn ProcessMemory) -> Bytes {
        Bytes(memory.word(self.shared, TOTAL))
    }

    pub fn newest_object(self, memory: &dyn ProcessMemory) -> u64 {
        memory.word(self.shared, ALL_OBJECTS)
    }

    pub fn thread_bytes(self) -> u64 {
        self.shared.wrapping_sub(self.main_thread)
    }
}

/// Gives each object of a list with its type, and ends at anything else, or where the list comes round again.
pub fn listed(memory: &dyn ProcessMemory, mut next: u64) -> impl Iterator<Item = (u64, u8)> {
    let mut seen = AddressSet::default();
    std::iter::from_fn(move || {
        let [following, header] = memory.words(Some(next).filter(|&next| next != 0)?)?;
        let is_sound = (STRING..=USERDATA).contains(&type_of(header)) && seen.insert(next);
        is_sound.then(|| (std::mem::replace(&mut next, following), type_of(header)))
    })
}
