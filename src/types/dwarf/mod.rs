//! A file's types, globals and functions, from its DWARF.

mod describe;
mod index;
mod lookup;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, DwAt, SectionId, Unit, UnitHeader, UnitRef, constants as dw};

use self::index::Index;
pub use self::lookup::{Storage, Variable};
use super::{MAX_DEPTH, Type};
use crate::elf::debug_file::{DebugFile, DebugSearch};
use crate::elf::debuginfod::{Debuginfod, Downloads};
use crate::elf::dwarf::{RcDwarfReader, section, shared_link};
use crate::elf::{Binary, Elf};
use crate::text::printable;

pub struct Dwarf {
    sections: gimli::Dwarf<RcDwarfReader>,
    /// These are in order of their keys.
    units: Vec<LazyUnit>,
    index: OnceCell<Index>,
}

struct LazyUnit {
    start: Key,
    header: UnitHeader<RcDwarfReader>,
    parsed: OnceCell<Option<Unit<RcDwarfReader>>>,
}

/// This is an entry's offset, with the top bit set if it is in the file that dwz has moved shared parts to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key(u64);

impl Key {
    const SHARED: u64 = 1 << 63;

    /// Returns the key of another offset in the same file.
    fn beside(self, offset: usize) -> Self {
        Self(self.0 & Self::SHARED | offset as u64)
    }
}

#[derive(Clone)]
struct Entry<'a> {
    key: Key,
    unit_start: Key,
    unit: UnitRef<'a, RcDwarfReader>,
    raw: gimli::DebuggingInformationEntry<RcDwarfReader>,
}

impl Dwarf {
    /// Asks a debuginfod server only if there is a user to tell of it.
    pub fn of(binary: &Binary, debug_dirs: &[PathBuf], user: Option<&dyn Downloads>) -> Option<Rc<Self>> {
        let (elf, search) = (binary.elf()?, DebugSearch { root: &binary.root, extra_dirs: debug_dirs });
        let mut debuginfod = Debuginfod::from_environment();
        let own = elf
            .has_dwarf()
            .then(|| Some(DebugFile { elf: Elf::open(elf.file.clone())?, path: binary.path.clone() }))
            .flatten();
        let on_disk = own
            .or_else(|| search.debug_file(elf, &binary.path, &mut Vec::new()))
            .filter(|debug| debug.elf.has_dwarf());
        let debug = on_disk.or_else(|| debuginfod.fetch(&elf.build_id()?, &binary.path, user?))?;
        let is_needed = |id| {
            !matches!(
                id,
                SectionId::DebugMacinfo
                    | SectionId::DebugMacro
                    | SectionId::DebugNames
                    | SectionId::DebugTypes
            )
        };
        let load = |elf, id: SectionId| section(elf, is_needed(id).then(|| id.name()));
        let shared = shared_link(&debug.elf).and_then(|(link, id)| {
            search
                .shared_file(&debug.path, &link, id.as_ref())
                .or_else(|| Some(debuginfod.fetch(id.as_ref()?, &link, user?)?.elf))
        });
        let mut sections = gimli::Dwarf::load(|id| load(&debug.elf, id)).ok()?;
        shared.iter().try_for_each(|shared| sections.load_sup(|id| load(shared, id))).ok()?;
        sections.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let files = [(Key(0), Some(&sections)), (Key(Key::SHARED), sections.sup())];
        let units = files
            .into_iter()
            .filter_map(|(file, sections)| Some((file, sections?.units())))
            .flat_map(|(file, headers)| {
                headers.map_while(Result::ok).map(move |header| LazyUnit {
                    start: file.beside(header.offset().0),
                    header,
                    parsed: OnceCell::new(),
                })
            });
        Some(Rc::new(Self { units: units.collect(), sections, index: OnceCell::new() }))
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| Index::of(self))
    }

    fn parsed<'a>(&'a self, unit: &'a LazyUnit) -> Option<UnitRef<'a, RcDwarfReader>> {
        let sections = if unit.start.0 & Key::SHARED == 0 { &self.sections } else { self.sections.sup()? };
        Some(unit.parsed.get_or_init(|| sections.unit(unit.header.clone()).ok()).as_ref()?.unit_ref(sections))
    }

    fn entry(&self, key: Key) -> Option<Entry<'_>> {
        let lazy = self.units[..self.units.partition_point(|unit| unit.start <= key)].last()?;
        let unit = self.parsed(lazy)?;
        let offset = DebugInfoOffset((key.0 & !Key::SHARED) as usize).to_unit_offset(&unit.header)?;
        Some(Entry { key, unit_start: lazy.start, unit, raw: unit.entry(offset).ok()? })
    }

    /// Gives an entry, and then those that it completes, which have the rest of its attributes.
    fn with_origins<'a>(&'a self, entry: Entry<'a>) -> impl Iterator<Item = Entry<'a>> {
        let origin = |entry: &Entry<'a>| {
            self.entry(
                entry
                    .reference(dw::DW_AT_abstract_origin)
                    .or_else(|| entry.reference(dw::DW_AT_specification))?,
            )
        };
        std::iter::successors(Some(entry), origin).take(MAX_DEPTH)
    }

    fn type_of(self: &Rc<Self>, entry: &Entry<'_>) -> Type {
        let typed = self.with_origins(entry.clone()).find(|entry| entry.raw.has_attr(dw::DW_AT_type));
        // A reference that cannot be followed gives a key that nothing has.
        typed.map_or_else(Type::void, |entry| {
            Type::defined(self.clone(), entry.reference(dw::DW_AT_type).map_or(u64::MAX, |key| key.0))
        })
    }
}

impl<'a> Entry<'a> {
    fn reference(&self, name: DwAt) -> Option<Key> {
        match self.raw.attr_value(name)? {
            AttributeValue::UnitRef(offset) => self.unit_start.0.checked_add(offset.0 as u64).map(Key),
            AttributeValue::DebugInfoRef(offset) => Some(self.key.beside(offset.0)),
            AttributeValue::DebugInfoRefSup(offset) => Some(Key(Key::SHARED).beside(offset.0)),
            _ => None,
        }
    }

    fn name(&self) -> Option<String> {
        Some(printable(self.unit.attr_string(self.raw.attr_value(dw::DW_AT_name)?).ok()?.bytes()))
    }

    fn number(&self, name: DwAt) -> Option<u64> {
        self.raw.attr(name)?.udata_value()
    }

    /// Compilers write a negative constant in the form that has a sign.
    fn constant(&self) -> Option<i64> {
        match self.raw.attr_value(dw::DW_AT_const_value)? {
            AttributeValue::Sdata(value) => Some(value),
            other => other.udata_value().map(|value| value as i64),
        }
    }

    fn children(&self) -> Vec<Entry<'a>> {
        let mut found = Vec::new();
        let mut gather = || {
            let mut tree = self.unit.entries_tree(Some(self.raw.offset()))?;
            let mut children = tree.root()?.children();
            while let Some(child) = children.next()? {
                found.push(Entry {
                    key: Key(self.unit_start.0 + child.entry().offset().0 as u64),
                    raw: child.entry().clone(),
                    ..*self
                });
            }
            gimli::Result::Ok(())
        };
        // What comes before any damage is still of use.
        let _ = gather();
        found
    }
}
