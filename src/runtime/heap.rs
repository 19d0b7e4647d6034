//! A breadth-first walk of any language's heap, which charges each object to the first path that reaches it.
//!
//! Each level is visited in order of address, so that memory is read in long runs and is never held.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use crate::inferior::Inferior;
use crate::memory::{PAGE_BYTES, ProcessMemory};
use crate::profile::{Frame, FrameKind, FrameOrigin, NodeId, Tree};
use crate::text::{printable, shortened};
use crate::units::{Bytes, Weight};

/// The items of an array, and the entries whose keys are not names.
pub const ITEMS: &str = "[]";
/// The entries of a map that has too many keys to tell apart.
pub const MANY_KEYS: &str = "[*]";
pub const MAX_NAMED_KEYS: u64 = 1024;

pub struct Heap {
    pub paths: Tree<Frame>,
    pub objects: u64,
    /// This is what no root reaches.
    pub garbage: Bytes,
    /// This much is in the heap and was not found.
    pub not_reached: Bytes,
    /// The runtime keeps no total, so that is an estimate, and what seems to be garbage may be held by C code.
    pub is_estimated: bool,
    /// These references led to something else than they should, as they do when the heap changes.
    pub broken_references: u64,
    pub has_changed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PathId(u32);

impl PathId {
    pub const ROOT: Self = Self(0);
}

struct Path {
    parent: PathId,
    label: u32,
    depth: u8,
    children: u32,
    bytes: Bytes,
}

/// A level may have tens of millions of these.
#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Reference {
    /// The lowest byte is the kind of object that the reference promises.
    object_and_kind: u64,
    pub path: PathId,
}

impl Reference {
    pub fn object(self) -> u64 {
        self.object_and_kind >> 8
    }

    pub fn kind(self) -> u8 {
        self.object_and_kind as u8
    }
}

/// This has a bit for each eight bytes of the parts of memory that are in use.
#[derive(Default)]
pub struct AddressSet(FxHashMap<u64, Box<[u64; Self::WORDS]>>);

impl AddressSet {
    const WORDS: usize = 128;

    fn place(address: u64) -> (u64, usize, u64) {
        let (word, bit) = (address / 8 / 64, address / 8 % 64);
        (word / Self::WORDS as u64, word as usize % Self::WORDS, 1 << bit)
    }

    pub fn contains(&self, address: u64) -> bool {
        let (block, word, bit) = Self::place(address);
        self.0.get(&block).is_some_and(|words| words[word] & bit != 0)
    }

    /// Returns whether it is new.
    pub fn insert(&mut self, address: u64) -> bool {
        let (block, word, bit) = Self::place(address);
        let word = &mut self.0.entry(block).or_insert_with(|| Box::new([0; _]))[word];
        std::mem::replace(word, *word | bit) & bit == 0
    }

    fn remove(&mut self, address: u64) {
        let (block, word, bit) = Self::place(address);
        self.0.entry(block).and_modify(|words| words[word] &= !bit);
    }
}

pub struct HeapWalk<'a> {
    inferior: &'a Inferior,
    memory: &'a dyn ProcessMemory,
    paths: Vec<Path>,
    children: FxHashMap<(PathId, u32), PathId>,
    labels: FxHashMap<Arc<str>, u32>,
    frames: Vec<Frame>,
    seen: AddressSet,
    next: Vec<Reference>,
    /// An honest heap has no more words in its arrays than this.
    words_left: Option<u64>,
    objects: u64,
    /// An honest heap's objects have no more bytes than this.
    pub room: Bytes,
    pub charged: Bytes,
    pub broken_references: u64,
}

impl<'a> HeapWalk<'a> {
    pub fn new(inferior: &'a Inferior, memory: &'a dyn ProcessMemory) -> Self {
        const SPARE: Bytes = Bytes::mib(256);
        let used = inferior.used_anonymous_memory().into_iter().map(|range| range.end.0 - range.start.0);
        let anonymous = inferior.mappings.iter().filter(|mapping| !mapping.path.is_absolute());
        let mapped = anonymous.map(|mapping| mapping.range.end.0 - mapping.range.start.0);
        Self {
            inferior,
            memory,
            paths: vec![Path {
                parent: PathId::ROOT,
                label: u32::MAX,
                depth: 0,
                children: 0,
                bytes: Bytes(0),
            }],
            children: FxHashMap::default(),
            labels: FxHashMap::default(),
            frames: Vec::new(),
            seen: AddressSet::default(),
            next: Vec::new(),
            words_left: Some(used.fold(SPARE.0, u64::saturating_add)),
            objects: 0,
            room: Bytes(mapped.fold(SPARE.0, u64::saturating_add)),
            charged: Bytes(0),
            broken_references: 0,
        }
    }

    /// A linked list is one box. What is too deep, or one path too many, stays with its parent.
    pub fn under(&mut self, parent: PathId, label: &str) -> PathId {
        const MAX_DEPTH: u8 = 40;
        const MAX_PATHS: usize = 1 << 19;
        const MAX_LABEL_CHARS: usize = 80;
        let (known, above) = (self.labels.get(label).copied(), &self.paths[parent.0 as usize]);
        if let Some(&path) = known.and_then(|label| self.children.get(&(parent, label))) {
            return path;
        }
        let is_a_link = known == Some(above.label) && ![ITEMS, MANY_KEYS].contains(&label);
        if is_a_link || above.depth == MAX_DEPTH || self.paths.len() >= MAX_PATHS && parent != PathId::ROOT {
            return parent;
        }
        if u64::from(above.children) >= 4 * MAX_NAMED_KEYS && label != MANY_KEYS && parent != PathId::ROOT {
            return self.under(parent, MANY_KEYS);
        }
        let (path, depth) = (PathId(self.paths.len() as u32), above.depth + 1);
        let label = known.unwrap_or_else(|| {
            let shown =
                if label.is_empty() { "\"\"".into() } else { shortened(&printable(label), MAX_LABEL_CHARS) };
            self.frames.push(Frame::new(shown, FrameKind::Native));
            *self.labels.entry(label.into()).or_insert(self.frames.len() as u32 - 1)
        });
        self.paths[parent.0 as usize].children += 1;
        self.paths.push(Path { parent, label, depth, children: 0, bytes: Bytes(0) });
        *self.children.entry((parent, label)).or_insert(path)
    }

    /// Returns a root that stands for no reference, and is drawn as such.
    pub fn remark(&mut self, label: &str) -> PathId {
        let path = self.under(PathId::ROOT, label);
        self.frames[self.paths[path.0 as usize].label as usize].origin = FrameOrigin::Remark;
        path
    }

    pub fn uncached(&self) -> &'a dyn ProcessMemory {
        &*self.inferior.memory
    }

    /// Tells whether an object's header lies in two pages, of which the cache has one from before a change. Such a header
    /// may join one object's type to another's length.
    pub fn is_torn(&self, object: u64) -> bool {
        const HEADER_WORDS: usize = 6;
        let header = |memory: &dyn ProcessMemory| memory.words::<HEADER_WORDS>(object);
        object as usize % PAGE_BYTES + 8 * HEADER_WORDS > PAGE_BYTES
            && header(self.memory) != header(self.uncached())
    }

    pub fn is_new(&self, object: u64) -> bool {
        object != 0 && !self.seen.contains(object)
    }

    /// Returns whether it was new. It is then the caller's to charge.
    pub fn claim(&mut self, object: u64) -> bool {
        let mappings = &self.inferior.mappings;
        let is_mapped =
            |index: usize| mappings.get(index).is_some_and(|mapping| mapping.range.start.0 <= object);
        // Wild addresses would fill the set. A live heap may have grown since its mappings were read.
        let is_sound = || {
            is_mapped(mappings.partition_point(|mapping| mapping.range.end.0 <= object))
                || self.inferior.core.is_none() && self.memory.array::<1>(object).is_some()
        };
        if !self.is_new(object) {
            return false;
        }
        let is_sound = is_sound();
        self.broken_references += u64::from(!is_sound);
        is_sound && self.seen.insert(object)
    }

    pub fn reach(&mut self, object: u64, kind: u8, path: PathId) {
        if self.claim(object) {
            self.next.push(Reference { object_and_kind: object << 8 | u64::from(kind), path });
        }
    }

    pub fn reach_as(&mut self, object: u64, kind: u8, parent: PathId, label: &str) {
        if self.is_new(object) {
            let path = self.under(parent, label);
            self.reach(object, kind, path);
        }
    }

    pub fn next_level(&mut self) -> Option<Vec<Reference>> {
        self.next.sort_unstable_by_key(|reference| reference.object_and_kind);
        Some(std::mem::take(&mut self.next)).filter(|level| !level.is_empty())
    }

    /// Returns what has just been reached, and lets it be reached again.
    pub fn abandon_level(&mut self) -> Vec<Reference> {
        self.next.iter().for_each(|reference| self.seen.remove(reference.object()));
        std::mem::take(&mut self.next)
    }

    pub fn charge(&mut self, path: PathId, Bytes(bytes): Bytes) {
        let total = &mut self.paths[path.0 as usize].bytes.0;
        (*total, self.charged.0) = (total.saturating_add(bytes), self.charged.0.saturating_add(bytes));
    }

    /// `None` stands for something that turned out to be no object.
    pub fn count(&mut self, path: PathId, size: Option<Bytes>) {
        let size = size.filter(|size| size.0 <= self.room.0.saturating_sub(self.charged.0));
        self.objects += u64::from(size.is_some());
        self.broken_references += u64::from(size.is_none());
        self.charge(path, size.unwrap_or_default());
    }

    /// Returns the size of a block, unless it is absurd. Memory that has been freed and used again gives any size.
    pub fn block(&self, start: u64, size: u64) -> Option<Bytes> {
        const NEVER_ABSURD: u64 = 4096;
        if size <= NEVER_ABSURD {
            return Some(Bytes(size));
        }
        let end = start.checked_add(size)?;
        self.memory.array::<1>(end - 1)?;
        // A live process may have mapped more since its mappings were read.
        (self.mapped_from(start) >= size || self.inferior.core.is_none() && self.is_readable(start, size))
            .then_some(Bytes(size))
    }

    /// Returns how many bytes follow an address without a gap.
    fn mapped_from(&self, start: u64) -> u64 {
        let (mappings, mut end) = (&self.inferior.mappings, start);
        for mapping in &mappings[mappings.partition_point(|mapping| mapping.range.end.0 <= start)..] {
            if mapping.range.start.0 > end {
                break;
            }
            end = mapping.range.end.0;
        }
        end - start
    }

    fn is_readable(&self, start: u64, size: u64) -> bool {
        const PROBES: u64 = 16;
        size <= self.room.0
            && (0..PROBES).all(|probe| self.memory.array::<1>(start + size / PROBES * probe).is_some())
    }

    /// Goes through an array whose items have `WORDS` words each.
    pub fn each<const WORDS: usize>(
        &mut self,
        start: u64,
        count: u64,
        mut visit: impl FnMut(&mut Self, u64, [u64; WORDS]),
    ) -> Option<()> {
        const A_READ: u64 = 4096;
        let size = 8 * WORDS as u64;
        self.block(start, count.checked_mul(size)?)?;
        for first in (0..count).step_by(A_READ as usize) {
            let length = size * (count - first).min(A_READ);
            self.words_left = self.words_left?.checked_sub(length / 8);
            let bytes = self.memory.bytes(start.wrapping_add(size * first), length)?;
            for (item, index) in bytes.as_chunks::<8>().0.as_chunks::<WORDS>().0.iter().zip(first..) {
                visit(self, index, item.map(u64::from_le_bytes));
            }
        }
        Some(())
    }

    /// `not_reached` is absent if the runtime keeps no total. Each object that could not be read then counts as an average one.
    pub fn finish(mut self, garbage: Bytes, not_reached: Option<Bytes>, has_changed: bool) -> Result<Heap> {
        /// A path with less than this part of the whole is left in its parent.
        const FINEST: u64 = 1_000_000;
        ensure!(
            self.words_left.is_some(),
            "the heap is damaged: its arrays are larger than the process\nTry again with --pause, or with another core."
        );
        let estimate = (self.charged.0 / self.objects.max(1)).saturating_mul(self.broken_references);
        let (is_estimated, path) = (not_reached.is_none(), self.remark("[not reached]"));
        let not_reached =
            not_reached.unwrap_or(Bytes(estimate.min(self.room.0.saturating_sub(self.charged.0))));
        self.charge(path, not_reached);
        let (mut paths, mut nodes) = (Tree::default(), vec![NodeId::ROOT]);
        for path in &self.paths[1..] {
            let frame = paths.intern(&self.frames[path.label as usize]);
            let node = paths.callee(nodes[path.parent.0 as usize], frame);
            paths.add_at(node, Weight(path.bytes.0).into());
            nodes.push(node);
        }
        let Self { objects, broken_references, charged, .. } = self;
        let paths = paths.pruned(Weight((charged.0 / FINEST).max(1)));
        Ok(Heap { paths, objects, garbage, not_reached, is_estimated, broken_references, has_changed })
    }
}
