//! The size of each Python object, as `sys.getsizeof` counts it, and what it refers to.
//!
//! Only its own C code knows what an object of an extension holds. So the words of any object that takes part in
//! collection are followed where they lead to a living object.

use std::rc::Rc;

use anyhow::{Result, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::Code;
use super::containers::Keys;
use super::generators::Generator;
use super::layout::list;
use super::objects::{LINK_BYTES, Objects, Type, flags};
use crate::inferior::Inferior;
use crate::profile::role::Arena;
use crate::runtime::Request;
use crate::runtime::heap::{Heap, HeapWalk, ITEMS, MANY_KEYS, MAX_NAMED_KEYS, PathId};
use crate::units::Bytes;

const ANY: u8 = 0;
/// This is the dict of a module, a class or an instance, whose keys are names however many they are.
const NAMESPACE: u8 = 1;
const UNNAMED: &str = "[stack]";

pub fn walk(inferior: &Inferior, objects: &Objects<'_>) -> Result<Heap> {
    ensure!(objects.layout.frames.more_header == 0, "the objects of a free-threaded Python cannot be read");
    let mut walk = HeapWalk::new(inferior, objects.memory);
    for (name, module) in objects.modules()? {
        walk.reach_as(module, ANY, PathId::ROOT, &name);
    }
    objects.drain(&mut walk);
    objects.for_each_frame(&mut walk, |walk, frame, path| _ = objects.reach_locals_of(walk, frame, path));
    objects.drain(&mut walk);
    // Neither a running frame nor the interpreter says which of its slots are in use. One that is not keeps its last
    // address, which may be another object's by now.
    let mut values = Vec::new();
    objects.for_each_frame(&mut walk, |walk, frame, path| {
        objects.for_each_value(walk, frame, None, |_, value| values.push((value, path)));
    });
    let words = objects.interpreter_words().map(|(_, word)| word);
    let kept = Vec::from_iter(words.filter(|&word| walk.is_new(word) && objects.type_of(word).is_some()));
    let unreached = Vec::from_iter(objects.tracked().filter(|&(object, _)| walk.is_new(object)));
    let in_doubt = values.iter().map(|&(value, _)| value).chain(kept.iter().copied());
    let held = objects.held_from_outside(inferior, in_doubt, &unreached);
    for (value, path) in values.into_iter().filter(|(value, _)| held.contains(value)) {
        walk.reach_as(value, ANY, path, UNNAMED);
    }
    objects.drain(&mut walk);
    let own = walk.remark("[interpreter]");
    kept.into_iter().filter(|object| held.contains(object)).for_each(|object| walk.reach(object, ANY, own));
    objects.drain(&mut walk);
    let (reached, rest) = (walk.charged, walk.remark("[garbage, or held by C code]"));
    // One at a time, so that what an object holds is drawn above it.
    for (object, kind) in unreached {
        walk.reach_as(object, ANY, rest, &kind.name);
        objects.drain(&mut walk);
    }
    let garbage = Bytes(walk.charged.0 - reached.0);
    walk.finish(garbage, None, false)
}

impl Objects<'_> {
    fn drain(&self, walk: &mut HeapWalk<'_>) {
        while let Some(level) = walk.next_level() {
            for reference in level {
                let (object, path) = (reference.object(), reference.path);
                let visit_afresh = |walk: &mut HeapWalk<'_>| {
                    let fresh = self.through(walk.uncached());
                    fresh.visit(walk, object, &*fresh.type_of(object)?, path, reference.kind())
                };
                // A container may have moved its items since its page was read.
                let size = match walk.is_torn(object) {
                    true => visit_afresh(walk),
                    false => self.type_of(object).and_then(|kind| {
                        self.visit(walk, object, &kind, path, reference.kind()).or_else(|| visit_afresh(walk))
                    }),
                };
                if size.is_none() {
                    log::debug!(
                        "cannot read the {:?} at {object:#x}",
                        self.type_of(object).map(|kind| kind.name.clone())
                    );
                }
                walk.count(path, size);
            }
        }
    }

    fn for_each_frame(&self, walk: &mut HeapWalk<'_>, mut visit: impl FnMut(&mut HeapWalk<'_>, u64, PathId)) {
        const MAX_FRAMES: usize = 1 << 16;
        let (memory, frames) = (self.memory, self.layout.frames);
        for state in self.layout.thread_states(memory) {
            let top = memory.word(state, frames.top_frame);
            let top = if frames.has_c_frames != 0 { memory.word(top, frames.c_frame_top) } else { top };
            for frame in list(memory, top, frames.previous).take(MAX_FRAMES) {
                let Some(code) = Code::read(self.layout, memory, self.code_of(frame)) else { continue };
                let root = walk.under(PathId::ROOT, "threads");
                let path = walk.under(
                    root,
                    &crate::profile::Frame::script(&code.name, &code.file, code.first_line, None).name,
                );
                visit(walk, frame, path);
            }
        }
    }

    /// Returns those of `objects` that count more references than the `others` hold.
    fn held_from_outside(
        &self,
        inferior: &Inferior,
        objects: impl Iterator<Item = u64>,
        others: &[(u64, Rc<Type>)],
    ) -> FxHashSet<u64> {
        let count = |object| (object, self.memory.word(object, 0u8) as u32);
        let mut references = FxHashMap::from_iter(objects.map(count));
        let mut trial = HeapWalk::new(inferior, self.memory);
        let anywhere = trial.under(PathId::ROOT, "");
        // Until 3.10, a running frame is an object itself.
        for (other, kind) in others.iter().filter(|(_, kind)| kind.name != "frame") {
            self.visit(&mut trial, *other, kind, anywhere, ANY);
            for held in trial.abandon_level() {
                references.entry(held.object()).and_modify(|left| *left = left.saturating_sub(1));
            }
        }
        references.into_iter().filter(|&(_, left)| left > 0).map(|(object, _)| object).collect()
    }

    /// Goes through what has no name, such as the list that a loop goes through. Without a `top`, all the room for it is looked at.
    fn for_each_value(
        &self,
        walk: &mut HeapWalk<'_>,
        frame: u64,
        top: Option<u64>,
        mut visit: impl FnMut(&mut HeapWalk<'_>, u64),
    ) -> Option<()> {
        const MAX_SLOTS: u64 = 1 << 12;
        let start = self.first_local(frame)?.wrapping_add(self.names_of_locals(frame)?.1.wrapping_mul(8));
        let (base, size_before_line) =
            if self.layout.minor <= 10 { (self.memory.word(frame, 64u8), 8) } else { (start, 4) };
        let room =
            self.memory.word(self.code_of(frame), self.layout.first_line.checked_sub(size_before_line)?)
                as u32;
        let end = top.unwrap_or(base.wrapping_add(8 * u64::from(room)));
        walk.each(start, (end.checked_sub(start)? / 8).min(MAX_SLOTS), |walk, _, [value]| {
            if walk.is_new(value & !1) && self.type_of(value & !1).is_some() {
                visit(walk, value & !1);
            }
        })
    }

    fn reach_locals_of(&self, walk: &mut HeapWalk<'_>, frame: u64, path: PathId) -> Option<()> {
        let (names, count) = self.names_of_locals(frame)?;
        walk.each(self.first_local(frame)?, count, |walk, index, [local]| {
            // From 3.14 on, the lowest bits tell how a reference is held.
            let local = local & !1;
            if walk.is_new(local) && self.type_of(local).is_some() {
                let name = self.text(self.memory.word(names, 8 * index)).unwrap_or_default();
                walk.reach_as(local, ANY, path, &format!("local {name}"));
            }
        })
    }

    fn visit(
        &self,
        walk: &mut HeapWalk<'_>,
        object: u64,
        kind: &Type,
        path: PathId,
        role: u8,
    ) -> Option<Bytes> {
        let (memory, minor) = (self.memory, self.layout.minor);
        if kind.has(flags::TYPE) && memory.word(object, 168u8) & flags::HEAP_TYPE == 0 {
            walk.reach(self.attributes(object, kind).dict, NAMESPACE, path);
            return Some(Bytes(0));
        }
        let has_managed_parts =
            minor >= 11 && kind.has(flags::MANAGED_DICT) || minor >= 12 && kind.has(flags::MANAGED_WEAKREF);
        let before = LINK_BYTES * u64::from(kind.has(flags::COLLECTED)) + 16 * u64::from(has_managed_parts);
        let length = memory.word(object, 16u8);
        let is_suspended = ["generator", "coroutine", "async_generator"].contains(&&*kind.name);
        let own = match () {
            () if kind.has(flags::STR) => return self.size_of_text(walk, object, length),
            () if kind.has(flags::INT) => {
                kind.basic_size
                    + 4 * if minor >= 12 { length >> 3 } else { (length as i64).unsigned_abs() }
                        .clamp(1, 1 << 32)
            }
            () if is_suspended => kind.basic_size,
            () => kind.item_size.checked_mul(length)?.checked_add(kind.basic_size)?,
        };
        let mut size = before + walk.block(object, own)?.0;
        if kind.built_on == "bytearray" && memory.word(object, 24u8) != 0 {
            size += walk.block(memory.word(object, 32u8), memory.word(object, 24u8))?.0;
        }
        // The collector knows of these only through their cache.
        if kind.name == "functools._lru_list_elem" {
            memory
                .words::<2>(object.wrapping_add(40))?
                .into_iter()
                .for_each(|held| walk.reach(held, ANY, path));
            return Some(Bytes(size));
        }
        if !kind.has(flags::COLLECTED) {
            return Some(Bytes(size));
        }
        let attributes = self.attributes(object, kind);
        if let Some(keys) = self.keys(kind.shared_keys).filter(|_| attributes.values != 0) {
            size += 8 * (keys.count + 1);
            self.reach_entries(walk, &keys, attributes.values, path, NAMESPACE)?;
        }
        walk.reach(attributes.dict, NAMESPACE, path);
        // The parts of a function would add many paths, and say little.
        for (offset, name) in kind
            .members
            .iter()
            .filter(|(_, name)| !name.starts_with("__") || name == "__closure__" || name == "__self__")
        {
            let member = memory.word(object, *offset);
            self.type_of(member).into_iter().for_each(|_| walk.reach_as(member, ANY, path, name));
        }
        if kind.name == "frame" && minor <= 10 {
            self.reach_locals_of(walk, object, path);
        } else if is_suspended && let Generator::Suspended(frame) = self.generator(object) {
            self.reach_locals_of(walk, frame, path);
            self.for_each_value(walk, frame, self.top_of_values(frame), |walk, value| {
                walk.reach_as(value, ANY, path, UNNAMED)
            });
        }
        size += self.reach_items(walk, object, kind, path, role)?.0;
        let is_plain = kind.has(flags::TUPLE | flags::LIST | flags::DICT)
            || kind.built_on.contains("weak")
            || kind.built_on.ends_with("set")
            || kind.built_on == "bytearray";
        let words = if is_plain || is_suspended && minor >= 11 { 0 } else { kind.basic_size / 8 - 2 };
        walk.each(object.wrapping_add(16), words, |walk, index, [word]| {
            if 16 + 8 * index != kind.weak_list_offset && walk.is_new(word) && self.type_of(word).is_some() {
                walk.reach(word, ANY, path);
            }
        })?;
        Some(Bytes(size))
    }

    fn size_of_text(&self, walk: &HeapWalk<'_>, object: u64, length: u64) -> Option<Bytes> {
        const COMPACT: u64 = 1 << 5;
        const ASCII: u64 = 1 << 6;
        let state = self.memory.word(object, 32u8);
        let long_header = u64::from(self.layout.frames.ascii) + 16 + 8 * u64::from(self.layout.minor <= 11);
        let header = if state & ASCII != 0 { self.layout.frames.ascii.into() } else { long_header };
        let characters =
            length.checked_add(1)?.checked_mul(state >> 2 & 7).filter(|&bytes| bytes < 1 << 48)?;
        if state & COMPACT != 0 {
            walk.block(object, header + characters)
        } else {
            Some(Bytes(header + walk.block(self.memory.word(object, long_header), characters)?.0))
        }
    }

    /// Returns the size of the blocks that a container keeps its items in.
    fn reach_items(
        &self,
        walk: &mut HeapWalk<'_>,
        object: u64,
        kind: &Type,
        path: PathId,
        role: u8,
    ) -> Option<Bytes> {
        let word = |offset: u8| self.memory.word(object, offset);
        let item = |walk: &mut HeapWalk<'_>, _, [item]: [u64; 1]| walk.reach_as(item, ANY, path, ITEMS);
        match &*kind.built_on {
            _ if kind.has(flags::TUPLE) => {
                self.tuple(object).and_then(|(items, count)| walk.each(items, count, item)).map(|()| Bytes(0))
            }
            _ if kind.has(flags::LIST) => {
                walk.each(word(24), word(16), item)?;
                walk.block(word(24), word(32).checked_mul(8)?)
            }
            _ if kind.has(flags::DICT) => {
                let (keys, values) = (self.keys(word(32))?, self.values(word(40)));
                self.reach_entries(walk, &keys, values, path, role)?;
                let own_keys =
                    if walk.claim(keys.address) { walk.block(keys.address, keys.size.0)?.0 } else { 0 };
                // It has a node for each entry, and a table of those.
                let order = match kind.built_on == "collections.OrderedDict" {
                    true => walk.block(word(64), word(72).checked_mul(8)?)?.0 + 32 * word(16).min(keys.count),
                    false => 0,
                };
                Some(Bytes(own_keys + order + if values == 0 { 0 } else { 8 * keys.count }))
            }
            "set" | "frozenset" => {
                let (slots, table) = (word(32).checked_add(1)?, word(40));
                walk.each(table, slots, |walk, _, [key, hash]| {
                    item(walk, 0, [if hash == u64::MAX { 0 } else { key }])
                })?;
                Some(Bytes(if table.wrapping_sub(object) < kind.basic_size { 0 } else { 16 * slots }))
            }
            "collections.deque" => {
                const ITEMS_A_BLOCK: u64 = 64;
                const BLOCK_BYTES: u64 = 8 * (ITEMS_A_BLOCK + 2);
                let (mut left, mut first, mut blocks) = (word(16), word(40), 0);
                for block in list(self.memory, word(24), BLOCK_BYTES as u16 - 8) {
                    let count = left.min(ITEMS_A_BLOCK.checked_sub(first)?);
                    walk.each(block.wrapping_add(8 + 8 * first), count, item)?;
                    (left, first, blocks) = (left - count, 0, blocks + 1);
                    if left == 0 {
                        break;
                    }
                }
                Some(Bytes(blocks * BLOCK_BYTES))
            }
            _ => Some(Bytes(0)),
        }
    }

    /// `values` is zero if they are beside the keys.
    fn reach_entries(
        &self,
        walk: &mut HeapWalk<'_>,
        keys: &Keys,
        values: u64,
        path: PathId,
        role: u8,
    ) -> Option<()> {
        walk.block(keys.address, keys.size.0)?;
        let is_named = keys.count <= MAX_NAMED_KEYS || role == NAMESPACE;
        // Shared keys may have grown since an instance was given room for its values.
        let count = if values != 0 && self.layout.minor >= 13 {
            keys.count.min(self.memory.word(values.wrapping_sub(8), 0u8) & 0xff)
        } else {
            keys.count
        };
        for index in 0..count {
            let [key, beside] = self.memory.words(keys.key(index))?;
            let value = if values == 0 { beside } else { self.memory.word(values, 8 * index) };
            if value != 0 {
                walk.reach(key, ANY, path);
            }
            if walk.is_new(value) {
                let name = is_named.then(|| self.text(key)).flatten();
                walk.reach_as(
                    value,
                    ANY,
                    path,
                    name.as_deref().unwrap_or(if is_named { ITEMS } else { MANY_KEYS }),
                );
            }
        }
        Some(())
    }
}

/// The allocator of small objects maps arenas, and keeps a table of them that it doubles.
pub fn arena(request: Request) -> Option<&'static Arena> {
    static ARENAS: Arena = Arena {
        name: "[Python arenas]",
        advice: "profile heap shows who holds the objects, --alloc --allocator PyObject_Malloc:arg0 who asks for them, \
                 and once it is started with PYTHONMALLOC=malloc, --leaks who made those that are kept",
    };
    const TABLE_ENTRY: u64 = 48;
    let is_arena = match request {
        Request::Mapping(size) => [Bytes::mib(1), Bytes::kib(256)].contains(&size),
        Request::Growth(Bytes(size)) => {
            size % TABLE_ENTRY == 0 && (size / TABLE_ENTRY).is_power_of_two() && size >= 32 * TABLE_ENTRY
        }
    };
    is_arena.then_some(&ARENAS)
}
