//! The size of each Lua object, and what it refers to. The words are those of the structs in `lj_obj.h`.

use anyhow::{Result, ensure};

use super::coroutines::Prototypes;
use super::prototype::{HEADER_BYTES, string, type_of};
use super::state::*;
use crate::inferior::Inferior;
use crate::memory::{PageCache, ProcessMemory};
use crate::runtime::heap::{Heap, HeapWalk, ITEMS, MANY_KEYS, MAX_NAMED_KEYS, PathId};
use crate::units::Bytes;

/// These are offsets in `global_State`, and then from its field for the running coroutine.
const STRINGS: u64 = 152;
const C_TYPES: u8 = 16;

const ENVIRONMENT_OF_THREAD: u8 = 72;
/// This kind of userdata keeps its bytes in a block of their own.
const STRING_BUFFER: u8 = 3;

pub fn walk(inferior: &Inferior, states: &[State]) -> Result<Heap> {
    let (cached, fresh): (&dyn ProcessMemory, _) = (&PageCache::new(&*inferior.memory), &*inferior.memory);
    let mut walk = HeapWalk::new(inferior, cached);
    let (mut garbage, mut not_reached, mut has_changed) = (Bytes(0), Bytes(0), false);
    for &state in states {
        let (total, newest, before) = (state.total(fresh), state.newest_object(fresh), walk.charged);
        ensure!(
            total <= walk.room,
            "the heap is damaged: its total is larger than the process\nTry another core."
        );
        let mut objects = Objects { memory: cached, state, total, prototypes: Prototypes::new(cached) };
        objects.reach_from_roots(&mut walk);
        let left = |walk: &HeapWalk<'_>| total.0.saturating_sub(walk.charged.0 - before.0);
        garbage.0 += objects.charge_the_rest(&mut walk, newest, left).0;
        not_reached.0 += left(&walk);
        has_changed |= (total, newest) != (state.total(fresh), state.newest_object(fresh));
    }
    walk.finish(garbage, Some(not_reached), has_changed)
}

struct Objects<'a> {
    memory: &'a dyn ProcessMemory,
    state: State,
    /// What LuaJIT counted when the walk began.
    total: Bytes,
    prototypes: Prototypes<'a>,
}

fn reach_value(walk: &mut HeapWalk<'_>, value: u64, path: PathId) {
    object_in(value).into_iter().for_each(|(object, kind)| walk.reach(object, kind, path));
}

fn reach_value_as(walk: &mut HeapWalk<'_>, value: u64, parent: PathId, label: &str) {
    object_in(value).into_iter().for_each(|(object, kind)| walk.reach_as(object, kind, parent, label));
}

impl Objects<'_> {
    /// Each kind of root is followed to its end before the next, so that the paths with the best names win.
    fn reach_from_roots(&mut self, walk: &mut HeapWalk<'_>) {
        let (memory, State { shared, main_thread, current_thread }) = (self.memory, self.state);
        walk.reach_as(memory.word(main_thread, ENVIRONMENT_OF_THREAD), TABLE, PathId::ROOT, "_G");
        self.drain(walk);
        walk.reach_as(self.state.registry(memory), TABLE, PathId::ROOT, "registry");
        self.drain(walk);
        walk.reach_as(main_thread, THREAD, PathId::ROOT, "main thread");
        walk.reach_as(memory.word(current_thread, 0u8), THREAD, PathId::ROOT, "running coroutine");
        self.drain(walk);
        let (own, types) = (walk.remark("[VM]"), memory.word(current_thread, C_TYPES));
        let fixed = (0..FIXED_ROOT_COUNT).map(|index| self.state.fixed_root(memory, index));
        let of_ffi = [32u8, 40]
            .map(|offset| memory.word(types, offset))
            .into_iter()
            .filter(|&table| self.kind_of(table) == TABLE);
        // Newer builds have one more root, the table of finalizers, which is its own metatable.
        let finalizers = Some(self.state.fixed_root(memory, FIXED_ROOT_COUNT))
            .filter(|&table| self.kind_of(table) == TABLE && memory.word(table, 32u8) == table);
        fixed
            .chain(of_ffi)
            .chain(finalizers)
            .for_each(|object| walk.reach(object, self.kind_of(object), own));
        self.drain(walk);
        let buckets = walk.block(memory.word(shared, STRINGS), 8 * self.string_buckets());
        let definitions = walk.block(memory.word(types, 0u8), 24 * (memory.word(types, 8u8) >> 32));
        for (label, size) in [("[string table]", buckets), ("[C types]", definitions)] {
            let path = walk.under(own, label);
            walk.charge(path, size.unwrap_or_default());
        }
    }

    fn kind_of(&self, object: u64) -> u8 {
        type_of(self.memory.word(object, 8u8))
    }

    fn string_buckets(&self) -> u64 {
        u64::from(self.memory.word(self.state.shared, STRINGS + 8) as u32) + 1
    }

    fn drain(&mut self, walk: &mut HeapWalk<'_>) {
        while let Some(level) = walk.next_level() {
            for reference in level {
                let (object, kind, path) = (reference.object(), reference.kind(), reference.path);
                let size = self.size(walk, object, kind);
                let size = size.and_then(|size| self.follow(walk, object, kind, path).map(|()| size));
                walk.count(path, size);
            }
        }
    }

    /// Goes through the collector's own lists, until `left` has nothing more to explain. Returns what is garbage.
    fn charge_the_rest(
        &self,
        walk: &mut HeapWalk<'_>,
        newest: u64,
        left: impl Fn(&HeapWalk<'_>) -> u64,
    ) -> Bytes {
        /// The chains of this many buckets are followed together, in order of address.
        const BUCKETS_AT_ONCE: u64 = 1 << 22;
        const NAMES: [&str; 9] = [
            "strings",
            "upvalues",
            "coroutines",
            "prototypes",
            "functions",
            "traces",
            "cdata",
            "tables",
            "userdata",
        ];
        let (memory, mut garbage) = (self.memory, Bytes(0));
        let (own, unreachable) = (walk.remark("[VM]"), walk.remark("[garbage]"));
        let mut charge = |walk: &mut HeapWalk<'_>, object, kind: u8| {
            if walk.claim(object) {
                // A string that was made since the total was read is in no list by its age.
                let size = self.size(walk, object, kind).map(|size| size.min(Bytes(left(walk))));
                let path = walk
                    .under(if kind == TRACE { own } else { unreachable }, NAMES[usize::from(kind - STRING)]);
                garbage.0 += size.filter(|_| kind != TRACE).unwrap_or_default().0;
                walk.count(path, size);
            }
        };
        listed(memory, newest).for_each(|(object, kind)| charge(walk, object, kind));
        let (table, count) = (memory.word(self.state.shared, STRINGS), self.string_buckets());
        for first in (0..count).step_by(BUCKETS_AT_ONCE as usize) {
            const MAX_CHAIN: usize = 256;
            let mut strings = Vec::new();
            // The lowest bit of a bucket tells which hash it uses.
            let add = |_: &mut HeapWalk<'_>, _, [head]: [u64; 1]| {
                strings.extend(Some(head & !1).filter(|&head| head != 0))
            };
            if walk.each(table.wrapping_add(8 * first), (count - first).min(BUCKETS_AT_ONCE), add).is_none() {
                break;
            }
            for _ in 0..MAX_CHAIN {
                strings.sort_unstable();
                strings.dedup();
                strings.retain_mut(|string| match memory.words(*string) {
                    Some([next, header]) if type_of(header) == STRING => {
                        charge(walk, std::mem::replace(string, next), STRING);
                        next != 0
                    }
                    _ => false,
                });
            }
        }
        garbage
    }

    /// Returns `None` unless there is an object of that kind.
    fn size(&self, walk: &HeapWalk<'_>, object: u64, kind: u8) -> Option<Bytes> {
        const HAS_VARIABLE_LENGTH: u64 = 0x80;
        let [_, header] = self.memory.words(object).filter(|&[_, header]| type_of(header) == kind)?;
        let number = |offset: u64| {
            self.memory.array(object.wrapping_add(offset)).map(|bytes| u64::from(u32::from_le_bytes(bytes)))
        };
        let apart = |pointer: u8, size| Some(walk.block(self.memory.word(object, pointer), size)?.0);
        let whole = |size| walk.block(object, size);
        let [_, _, third, fourth, ..] = header.to_le_bytes();
        let size = match kind {
            STRING => {
                let length = number(20)?;
                (self.memory.array(object.wrapping_add(24 + length))? == [0]).then_some(())?;
                whole(24 + ((length + 4) & !3))
            }
            UPVALUE => Some(Bytes(48)),
            THREAD if self.memory.word(object, 16u8) == self.state.shared => {
                Some(Bytes(self.state.thread_bytes() + apart(56, 8 * number(88)?)?))
            }
            PROTOTYPE => whole(number(56)?),
            FUNCTION => whole(if third == 0 { 40 } else { 48 } + 8 * u64::from(fourth)),
            TRACE => whole(
                120 + 8 * number(12)?.checked_sub(number(40)?)?
                    + 12 * (header >> 16 & 0xffff)
                    + 4 * number(44)?,
            ),
            CDATA if header & HAS_VARIABLE_LENGTH != 0 => {
                let [before] = self.memory.words(object.wrapping_sub(8))?;
                whole(before >> 32).map(|length| Bytes(length.0 + (before >> 16 & 0xffff)))
            }
            CDATA => whole(16 + self.size_of_c_type(header >> 16 & 0xffff)?),
            TABLE => {
                // A table without entries points to one that the shared state has for them all.
                let (entries, hash) = (nodes(number(52)?), self.memory.word(object, 40u8));
                (entries.is_power_of_two() || (self.state.shared..self.state.current_thread).contains(&hash))
                    .then_some(())?;
                let outgrown = if fourth >= 0x80 { 8 * u64::from(fourth & 0x7f) } else { 0 };
                Some(Bytes(64 + outgrown + apart(16, 8 * number(48)?)? + apart(40, 24 * entries)?))
            }
            USERDATA if third == STRING_BUFFER => {
                const IS_NOT_ITS_OWN: u64 = 2 | 4;
                let [_, end, start, flags] = self.memory.words(object.wrapping_add(48))?;
                let own = if flags & IS_NOT_ITS_OWN == 0 {
                    walk.block(start, end.checked_sub(start)?)?.0
                } else {
                    0
                };
                Some(Bytes(whole(48 + number(24)?)?.0 + own))
            }
            USERDATA => whole(48 + number(24)?),
            _ => None,
        };
        size.filter(|&size| size <= self.total)
    }

    fn size_of_c_type(&self, mut id: u64) -> Option<u64> {
        const LAST_WITH_SIZE: u32 = 5;
        const ATTRIBUTE: u32 = 8;
        let table = self.memory.word(self.memory.word(self.state.current_thread, C_TYPES), 0u8);
        for _ in 0..16 {
            let [info_and_size] = self.memory.words(table.wrapping_add(24 * id))?;
            match info_and_size as u32 >> 28 {
                ATTRIBUTE => id = info_and_size & 0xffff,
                ..=LAST_WITH_SIZE => return Some(info_and_size >> 32),
                _ => return Some(8),
            }
        }
        None
    }

    fn follow(&mut self, walk: &mut HeapWalk<'_>, object: u64, kind: u8, path: PathId) -> Option<()> {
        let memory = self.memory;
        match kind {
            UPVALUE => reach_value(walk, memory.word(memory.word(object, 32u8), 0u8), path),
            THREAD => self.follow_thread(walk, object, path)?,
            PROTOTYPE => {
                let [_, _, _, _, constants, _, counts, _, chunk_name] = memory.words(object)?;
                let count = counts & 0xffff_ffff;
                walk.reach(chunk_name, STRING, path);
                walk.each(constants.wrapping_sub(8 * count), count, |walk, _, [constant]| {
                    walk.reach(constant, self.kind_of(constant), path)
                })?;
            }
            FUNCTION => {
                let [_, header, environment, _, bytecode] = memory.words(object)?;
                let [_, _, built_in, count, ..] = header.to_le_bytes();
                walk.reach_as(environment, TABLE, path, "[environment]");
                if built_in != 0 {
                    return walk.each(object.wrapping_add(48), count.into(), |walk, _, [value]| {
                        reach_value_as(walk, value, path, "upvalue")
                    });
                }
                walk.reach(bytecode.wrapping_sub(HEADER_BYTES), PROTOTYPE, path);
                walk.each(object.wrapping_add(40), count.into(), |walk, index, [upvalue]| {
                    if walk.is_new(upvalue) {
                        let name =
                            self.prototypes.at(bytecode).and_then(|prototype| prototype.upvalue(index));
                        walk.reach_as(
                            upvalue,
                            UPVALUE,
                            path,
                            &format!("upvalue {}", name.unwrap_or_else(|| (index + 1).to_string())),
                        );
                    }
                })?;
            }
            TABLE => self.follow_table(walk, object, path)?,
            USERDATA => {
                const IS_COPIED_ON_WRITE: u64 = 2;
                let [_, header, environment, _, metatable] = memory.words(object)?;
                if header.to_le_bytes()[2] == STRING_BUFFER
                    && memory.word(object, 72u8) & IS_COPIED_ON_WRITE != 0
                {
                    let original = memory.word(object, 80u8);
                    walk.reach(original, self.kind_of(original), path);
                }
                walk.reach_as(environment, TABLE, path, "[environment]");
                walk.reach_as(metatable, TABLE, path, "[metatable]");
            }
            _ => {}
        }
        Some(())
    }

    fn follow_thread(&mut self, walk: &mut HeapWalk<'_>, thread: u64, path: PathId) -> Option<()> {
        const MAX_FRAME_BYTES: u64 = 8 * 250;
        let [_, _, _, _, base, top, last_slot, stack, open_upvalues, environment, c_frame] =
            self.memory.words(thread)?;
        walk.reach_as(environment, TABLE, path, "[environment]");
        let calls = self.prototypes.calls(thread).unwrap_or_default();
        // While Lua code runs, the top is not kept up to date.
        let is_in_lua = c_frame != 0 && calls.first().is_none_or(|call| call.prototype.is_some());
        let in_trace = Some(self.memory.word(self.state.current_thread, 8u8))
            .filter(|base| (stack..last_slot).contains(base));
        let end = if is_in_lua || in_trace.is_some() {
            in_trace.unwrap_or(base).saturating_add(MAX_FRAME_BYTES).min(last_slot)
        } else {
            top
        };
        listed(self.memory, open_upvalues)
            .for_each(|(upvalue, _)| _ = walk.claim(upvalue).then(|| walk.count(path, Some(Bytes(48)))));
        walk.each(stack, end.checked_sub(stack)? / 8, |walk, index, [value]| {
            let slot = stack.wrapping_add(8 * index);
            // Slots above the true top may still name objects that have been freed.
            if object_in(value)
                .is_some_and(|(object, kind)| walk.is_new(object) && self.kind_of(object) == kind)
            {
                let name = calls.get(calls.partition_point(|call| call.base > slot)).and_then(|call| {
                    call.prototype
                        .as_ref()?
                        .variable_before(call.position?, ((slot - call.base) / 8).try_into().ok()?)
                });
                reach_value_as(
                    walk,
                    value,
                    path,
                    &name.map_or("[stack]".into(), |name| format!("local {name}")),
                );
            }
        })
    }

    fn follow_table(&self, walk: &mut HeapWalk<'_>, table: u64, path: PathId) -> Option<()> {
        const NIL: u64 = u64::MAX;
        let [_, _, array, _, metatable, hash, counts] = self.memory.words(table)?;
        let (items, entries) = (counts & 0xffff_ffff, nodes(counts >> 32));
        walk.reach_as(metatable, TABLE, path, "[metatable]");
        let mode = self.mode(metatable).unwrap_or_default();
        let (has_weak_keys, has_weak_values) = (mode.contains('k'), mode.contains('v'));
        let is_named = entries <= MAX_NAMED_KEYS
            || table == self.memory.word(self.state.main_thread, ENVIRONMENT_OF_THREAD);
        if !has_weak_values {
            walk.each(array, items, |walk, _, [value]| reach_value_as(walk, value, path, ITEMS))?;
        }
        walk.each(hash, entries, |walk, _, [value, key, _]| {
            let key_string = object_in(key).filter(|&(_, kind)| kind == STRING).map(|(string, _)| string);
            // A string is never taken out of a weak table.
            let is_held = |value, is_weak: bool| {
                object_in(value)
                    .is_some_and(|(object, kind)| (!is_weak || kind == STRING) && walk.is_new(object))
            };
            let (holds_key, holds_value) =
                (value != NIL && is_held(key, has_weak_keys), is_held(value, has_weak_values));
            if holds_key {
                if key_string.is_some() {
                    reach_value(walk, key, path)
                } else {
                    reach_value_as(walk, key, path, "[keys]")
                }
            }
            if holds_value {
                let name = key_string.filter(|_| is_named).and_then(|key| string(self.memory, key));
                reach_value_as(
                    walk,
                    value,
                    path,
                    name.as_deref().unwrap_or(if key_string.is_some() { MANY_KEYS } else { ITEMS }),
                );
            }
        })
    }

    /// Returns a table's `__mode`.
    fn mode(&self, metatable: u64) -> Option<String> {
        /// A metatable notes in this bit that a search for the field has failed.
        const HAS_NO_MODE: u64 = 1 << (16 + 3);
        const MAX_CHAIN: usize = 64;
        let words = self.memory.words(Some(metatable).filter(|&table| table != 0)?);
        let [_, _, _, _, _, hash, counts] = words.filter(|words| words[1] & HAS_NO_MODE == 0)?;
        let name = self.state.fixed_root(self.memory, 3);
        let first = hash.wrapping_add(24 * (self.memory.word(name, 12u8) & counts >> 32));
        let chain = std::iter::successors(self.memory.words::<3>(first), |&[_, _, next]| {
            self.memory.words(Some(next).filter(|&next| next != 0)?)
        });
        let [value, ..] =
            chain.take(MAX_CHAIN).find(|&[_, key, _]| object_in(key) == Some((name, STRING)))?;
        string(self.memory, object_in(value)?.0)
    }
}
