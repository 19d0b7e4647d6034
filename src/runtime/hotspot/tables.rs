//! The tables in which HotSpot describes its own structures for debuggers.

use rustc_hash::FxHashMap;

use crate::elf::{Elf, SymbolTable};
use crate::memory::ProcessMemory;
use crate::text::until_nul;
use crate::units::{Address, LinkAddress, LoadBias};

const MAX_ENTRIES: u64 = 8192;

/// The variables that say where the tables are, and how their entries are laid out.
#[derive(Clone, Copy)]
pub struct Exports<At> {
    /// These are the table, its stride, and the offsets of an entry's type, field, offset and address.
    fields: [At; 6],
    /// These are the table, its stride, and the offsets of an entry's name and size.
    types: [At; 4],
}

impl Exports<LinkAddress> {
    pub fn of(elf: &Elf) -> Option<Self> {
        let find = |table: &str, parts: &[&str]| {
            let names = parts.iter().map(|part| format!("gHotSpotVM{table}{part}"));
            names.map(|name| SymbolTable::address_of(elf, name.as_bytes())).collect::<Option<Vec<_>>>()
        };
        let of_fields = [
            "s",
            "EntryArrayStride",
            "EntryTypeNameOffset",
            "EntryFieldNameOffset",
            "EntryOffsetOffset",
            "EntryAddressOffset",
        ];
        let of_types = ["s", "EntryArrayStride", "EntryTypeNameOffset", "EntrySizeOffset"];
        Some(Self {
            fields: find("Struct", &of_fields)?.try_into().ok()?,
            types: find("Type", &of_types)?.try_into().ok()?,
        })
    }

    pub fn placed(&self, bias: LoadBias) -> Exports<Address> {
        let place = |address| bias.apply(address);
        Exports { fields: self.fields.map(place), types: self.types.map(place) }
    }
}

pub struct Tables<'a> {
    pages: Pages<'a>,
    /// `Type::field` has its offset here, or its address if it is static.
    fields: FxHashMap<String, u64>,
    sizes: FxHashMap<String, u64>,
}

impl<'a> Tables<'a> {
    /// Some entries are filled in as the library is loaded, so the file would not do.
    pub fn read(exports: &Exports<Address>, memory: &'a dyn ProcessMemory) -> Option<Self> {
        let mut pages = Pages { memory, known: FxHashMap::default() };
        pages.word(exports.fields[0].0)?;
        let (mut fields, mut sizes) = (FxHashMap::default(), FxHashMap::default());
        let mut value = |variable: Address| pages.word(variable.0).unwrap_or(0);
        let [table, stride, owner, name, offset, address] = exports.fields.map(&mut value);
        let [types, type_stride, type_name, size] = exports.types.map(&mut value);
        for entry in entries(table, stride, MAX_ENTRIES) {
            let Some(owner) = pages.string_at(entry.wrapping_add(owner)) else { break };
            let name = pages.string_at(entry.wrapping_add(name))?;
            let [offset, address] = [offset, address].map(|part| pages.word(entry.wrapping_add(part)));
            fields.insert(format!("{owner}::{name}"), address.filter(|&address| address != 0).or(offset)?);
        }
        for entry in entries(types, type_stride, MAX_ENTRIES) {
            let Some(name) = pages.string_at(entry.wrapping_add(type_name)) else { break };
            sizes.insert(name, pages.word(entry.wrapping_add(size))?);
        }
        Some(Self { pages, fields, sizes })
    }

    /// A field that has moved between versions has several names, parted by spaces.
    pub fn field(&self, names: &str) -> Option<u64> {
        names.split(' ').find_map(|name| self.fields.get(name).copied())
    }

    pub fn size(&self, name: &str) -> Option<u64> {
        self.sizes.get(name).copied()
    }

    pub fn variable(&mut self, name: &str) -> Option<u64> {
        self.pages.word(self.field(name)?)
    }

    /// Returns a boolean option of the kind that `-XX:+` sets.
    pub fn flag(&mut self, wanted: &str) -> Option<bool> {
        let (name, address) = (self.field("JVMFlag::_name")?, self.field("JVMFlag::_addr")?);
        let count = self.variable("JVMFlag::numFlags")?.min(MAX_ENTRIES);
        let flag = entries(self.variable("JVMFlag::flags")?, self.size("JVMFlag")?, count)
            .find(|flag| self.pages.string_at(flag.wrapping_add(name)).is_some_and(|name| name == wanted))?;
        let value = self.pages.word(flag.wrapping_add(address))?;
        self.pages.bytes(value).map(|[value]| value != 0)
    }
}

fn entries(table: u64, stride: u64, count: u64) -> impl Iterator<Item = u64> {
    (0..count).map(move |index| table.wrapping_add(index.wrapping_mul(stride)))
}

/// The tables take thousands of small reads, on a few dozen pages.
struct Pages<'a> {
    memory: &'a dyn ProcessMemory,
    known: FxHashMap<u64, Option<Vec<u8>>>,
}

impl Pages<'_> {
    fn bytes<const COUNT: usize>(&mut self, address: u64) -> Option<[u8; COUNT]> {
        const PAGE: u64 = 4096;
        let (mut bytes, mut filled) = ([0; COUNT], 0);
        while filled < COUNT {
            let at = address.checked_add(filled as u64)?;
            let page =
                self.known.entry(at / PAGE).or_insert_with(|| self.memory.bytes(at / PAGE * PAGE, PAGE));
            let rest = &page.as_ref()?[(at % PAGE) as usize..];
            let length = rest.len().min(COUNT - filled);
            bytes[filled..][..length].copy_from_slice(&rest[..length]);
            filled += length;
        }
        Some(bytes)
    }

    fn word(&mut self, address: u64) -> Option<u64> {
        self.bytes(address).map(u64::from_le_bytes)
    }

    /// `pointer` is the address of the string's address.
    fn string_at(&mut self, pointer: u64) -> Option<String> {
        let start = self.word(pointer).filter(|&start| start != 0)?;
        Some(String::from_utf8_lossy(until_nul(&self.bytes::<64>(start)?)).into())
    }
}
