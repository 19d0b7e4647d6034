//! The shared dictionaries of nginx's Lua module, read while the workers write to them.
//!
//! Each is a shared mapping that starts with a slab pool, so no symbol is needed. Its lock is looked at, and never taken.

mod entry;

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use self::entry::Node;
pub use self::entry::{Entry, Value};
use crate::inferior::Inferior;
use crate::memory::ProcessMemory;
use crate::runtime::heap::AddressSet;
use crate::units::{Address, Bytes};

pub struct Dictionary<'a> {
    memory: &'a dyn ProcessMemory,
    is_live: bool,
    zone: Range<Address>,
    pub name: String,
    pub size: Bytes,
    /// Only whole pages count, as for `free_space()`.
    pub free: Bytes,
    /// This has the tree's root and its sentinel.
    tree: u64,
}

pub struct Listing {
    pub entries: Vec<Entry>,
    /// Keys came or went while they were read.
    pub has_changed: bool,
}

impl<'a> Dictionary<'a> {
    pub fn all_in(inferior: &'a Inferior) -> Vec<Self> {
        let is_shared =
            |path: &[u8]| [&b"/dev/zero"[..], b"/SYSV"].iter().any(|start| path.starts_with(start));
        let zones =
            inferior.mappings.iter().filter(|mapping| is_shared(mapping.path.as_os_str().as_encoded_bytes()));
        let mut all =
            Vec::from_iter(zones.filter_map(|mapping| Self::in_zone(inferior, mapping.range.clone())));
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    }

    /// The words are those of `ngx_slab_pool_t`, whose mutex has another size in some builds.
    fn in_zone(inferior: &'a Inferior, zone: Range<Address>) -> Option<Self> {
        const PAGE_RECORD_BYTES: u64 = 24;
        let memory = &*inferior.memory;
        let words: [u64; 32] = memory.words(zone.start.0)?;
        let [_, _, _, _, first_page, last_page, _, _, _, _, free_pages, start, end, ref rest @ ..] = words;
        let &[context, _, tree, _] =
            rest.array_windows::<4>().skip(1).find(|&&[.., own]| own == zone.start.0)?;
        let context = String::from_utf8_lossy(&memory.c_string(context, 512)?).into_owned();
        let name = context.strip_prefix(" in lua_shared_dict zone \"")?.strip_suffix('"')?.into();
        let pages = last_page.checked_sub(first_page)? / PAGE_RECORD_BYTES;
        let page_bytes = 1u64 << end.checked_sub(start)?.checked_div(pages)?.checked_ilog2()?;
        let (size, free) = (Bytes(zone.end.0 - zone.start.0), Bytes(free_pages.min(pages) * page_bytes));
        Some(Self { memory, is_live: inferior.core.is_none(), zone, name, size, free, tree })
    }

    /// Returns the process that has the lock.
    fn writer(&self) -> Option<u64> {
        Some(self.memory.word(self.zone.start.0, 0u8)).filter(|&pid| pid != 0)
    }

    /// A rotation can hide keys from one pass, so passes are joined until one finds nothing new.
    pub fn list(&self) -> Result<Listing> {
        const MAX_PASSES: usize = 6;
        const PATIENCE: Duration = Duration::from_secs(2);
        let (start, mut entries, mut has_changed) = (Instant::now(), BTreeMap::new(), false);
        for pass in 0..MAX_PASSES {
            let (before, (found, is_whole)) = (entries.len(), self.one_pass());
            if !is_whole && !self.is_live && self.writer().is_none() {
                bail!(
                    "the dictionary's tree is damaged\nLook for the worker that wrote over it, with profile dump."
                );
            }
            has_changed |= !is_whole || pass > 0 && found.len() != before;
            entries.extend(found.into_iter().map(|entry| (entry.key.clone(), entry)));
            has_changed |= pass > 0 && entries.len() > before;
            if !self.is_live
                || is_whole && pass > 0 && entries.len() == before
                || pass > 0 && start.elapsed() > PATIENCE
            {
                break;
            }
        }
        Ok(Listing { entries: entries.into_values().collect(), has_changed })
    }

    fn one_pass(&self) -> (Vec<Entry>, bool) {
        let Some([root, sentinel]) = self.memory.words(self.tree) else { return (Vec::new(), false) };
        let (mut entries, mut pending, mut seen, mut is_whole) =
            (Vec::new(), vec![root], AddressSet::default(), true);
        while let Some(address) = pending.pop() {
            match (address != sentinel).then(|| Node::read(self, address).filter(|_| seen.insert(address))) {
                Some(Some(node)) => {
                    pending.extend(node.children);
                    entries.push(node.entry);
                }
                Some(None) => is_whole = false,
                None => {}
            }
        }
        (entries, is_whole)
    }

    /// A value counts only if it is the same before and after a moment at which nobody had the lock, since it is
    /// overwritten in place. So does the absence of a key, several times over.
    pub fn get(&self, key: &[u8]) -> Result<Option<(Entry, Value)>> {
        const PATIENCE: Duration = Duration::from_secs(2);
        const MISSES_TO_BELIEVE: usize = 32;
        let (start, mut misses) = (Instant::now(), 0);
        loop {
            let (first, writer, second) = (self.look_up(key), self.writer(), self.look_up(key));
            match first.filter(|first| Some(first) == second.as_ref() && (writer.is_none() || !self.is_live))
            {
                Some(None) if self.is_live && misses < MISSES_TO_BELIEVE => misses += 1,
                Some(found) => return Ok(found),
                None if self.is_live && start.elapsed() < PATIENCE => {}
                None => match writer {
                    Some(pid) => bail!(
                        "the dictionary stays locked, by process {pid}\nSee where that is, with profile dump -p {pid}."
                    ),
                    None => bail!(
                        "the entry is damaged, or changes faster than it can be read\nTry again, or read a core from gcore."
                    ),
                },
            }
        }
    }

    /// Returns `None` if the way to the key is broken.
    fn look_up(&self, key: &[u8]) -> Option<Option<(Entry, Value)>> {
        const MAX_DEPTH: usize = 128;
        let ([mut address, sentinel], wanted) = (self.memory.words(self.tree)?, (crc32fast::hash(key), key));
        for _ in 0..MAX_DEPTH {
            if address == sentinel {
                return Some(None);
            }
            let node = Node::read(self, address)?;
            match wanted.cmp(&(node.hash, &node.entry.key)) {
                std::cmp::Ordering::Equal => return node.value(self).map(|value| Some((node.entry, value))),
                order => address = node.children[usize::from(order.is_gt())],
            }
        }
        None
    }

    /// Reads only within the zone, whatever a length claims.
    fn bytes(&self, start: u64, length: u64) -> Option<Vec<u8>> {
        (self.zone.start.0 <= start && start.checked_add(length)? <= self.zone.end.0).then_some(())?;
        self.memory.array::<1>((start + length).saturating_sub(1))?;
        let mut bytes = vec![0; length as usize];
        self.memory.read(Address(start), &mut bytes).map(|()| bytes)
    }
}
