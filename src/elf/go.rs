//! The table of functions that every Go program carries, stripped or not; Go 1.16 and later.

use std::ops::Range;

use super::{Elf, SymbolTable};
use crate::cursor::Cursor;
use crate::units::{Bytes, LinkAddress};
use crate::unwind::RuntimeRule;

/// What changed in the layout, by release.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Version {
    Go116,
    /// Addresses became 32-bit offsets from the start of the code.
    Go118,
    /// Functions gained a first line.
    Go120,
}

pub struct GoTable {
    bytes: Vec<u8>,
    address: LinkAddress,
    version: Version,
    /// Lengths of code count in the size of the shortest instruction.
    quantum: u8,
    functions: u64,
    text_start: u64,
    /// Where the parts of the table start.
    names: u64,
    unit_files: u64,
    file_names: u64,
    value_tables: u64,
    function_index: u64,
    /// The trees of inlined calls are in here, from Go 1.18 on.
    function_data: Option<LinkAddress>,
}

/// One function, of those that share an instruction.
pub struct Inlined<'a> {
    pub name: &'a [u8],
    /// Its line is that of this instruction.
    pub at: LinkAddress,
}

pub struct Function<'a> {
    table: &'a GoTable,
    entry: u64,
    /// The 32-bit fields that follow the entry address.
    fields: &'a [u8],
}

const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];

impl GoTable {
    /// Returns `None` for a file without Go code. It reads only the table's header, since the rest is large.
    pub fn is_readable_in(elf: &Elf) -> Option<bool> {
        let Some(section) = SECTIONS.into_iter().find_map(|name| elf.section(name)) else {
            return elf.section(".go.buildinfo").map(|_| true);
        };
        Some(elf.loaded_contents(section.address, Bytes(8)).is_some_and(|header| version(&header).is_some()))
    }

    pub fn read(elf: &Elf) -> Option<Self> {
        let named = SECTIONS.into_iter().find_map(|name| elf.section(name));
        let (address, bytes) = match named {
            Some(section) => (section.address, elf.contents(section)?),
            None => {
                // An external linker folds it into another section of a position-independent program.
                let section = elf.section(".go.buildinfo").and(elf.section(".data.rel.ro"))?;
                let mut data = elf.contents(section)?;
                let start = (0..data.len()).step_by(8).find(|&start| version(&data[start..]).is_some())?;
                (LinkAddress(section.address.0.wrapping_add(start as u64)), data.split_off(start))
            }
        };
        let text =
            if version(&bytes)? == Version::Go116 { LinkAddress(0) } else { text_start(elf, address)? };
        let table = Self::parse(bytes, text)?;
        Some(Self { address, ..table })
    }

    /// Only naming needs this, and it takes a search of the program's data.
    pub fn with_inlining(self, elf: &Elf) -> Self {
        const NAMES: u64 = 8;
        let offset = match self.version {
            Version::Go116 => return self,
            Version::Go118 => 304,
            Version::Go120 => 320,
        };
        let field = |module: LinkAddress, offset| elf.pointer_at(LinkAddress(module.0.checked_add(offset)?));
        let is_module = |&module: &LinkAddress| {
            field(module, NAMES).map(|at| at.0) == self.address.0.checked_add(self.names)
        };
        let module = elf.pointers_to(self.address, &[".go.module", ".noptrdata"]).into_iter().find(is_module);
        Self { function_data: module.and_then(|module| field(module, offset)), ..self }
    }

    /// `text` is used if the table does not itself say where the code starts.
    pub fn parse(bytes: Vec<u8>, text: LinkAddress) -> Option<Self> {
        let version = version(&bytes)?;
        let mut header = Cursor::at(&bytes, 8)?;
        let (functions, _files) = (header.u64()?, header.u64()?);
        let text_start = match version {
            Version::Go116 => 0,
            _ => Some(header.u64()?).filter(|&start| start != 0).unwrap_or(text.0),
        };
        let (names, unit_files, file_names) = (header.u64()?, header.u64()?, header.u64()?);
        let (value_tables, function_index) = (header.u64()?, header.u64()?);
        Some(Self {
            quantum: *bytes.get(6)?,
            bytes,
            address: LinkAddress(0),
            function_data: None,
            version,
            functions,
            text_start,
            names,
            unit_files,
            file_names,
            value_tables,
            function_index,
        })
    }

    fn at(&self, part: u64, offset: u64) -> Option<Cursor<'_>> {
        Cursor::at(&self.bytes, part.checked_add(offset)?)
    }

    fn word(&self, cursor: &mut Cursor<'_>) -> Option<u64> {
        if self.version == Version::Go116 { cursor.u64() } else { cursor.u32().map(u64::from) }
    }

    /// A function's entry address, and where its record is. One more entry marks the end of the code.
    fn index_entry(&self, index: u64) -> Option<(u64, Cursor<'_>)> {
        let entry_bytes = if self.version == Version::Go116 { 16 } else { 8 };
        let mut entry = self.at(self.function_index, index.checked_mul(entry_bytes)?)?;
        Some((self.text_start.checked_add(self.word(&mut entry)?)?, entry))
    }

    pub fn function(&self, address: LinkAddress) -> Option<Function<'_>> {
        let (mut low, mut high) = (0, self.functions);
        if !(self.index_entry(low)?.0..self.index_entry(high)?.0).contains(&address.0) {
            return None;
        }
        while high - low > 1 {
            let middle = low + (high - low) / 2;
            *(if self.index_entry(middle)?.0 <= address.0 { &mut low } else { &mut high }) = middle;
        }
        let (entry, mut rest) = self.index_entry(low)?;
        let mut record = self.at(self.function_index, self.word(&mut rest)?)?;
        self.word(&mut record)?;
        Some(Function { table: self, entry, fields: record.0 })
    }

    /// Gives the functions in order of address, each with its name.
    pub fn functions(&self) -> impl Iterator<Item = (&[u8], Range<LinkAddress>)> {
        (0..self.functions).map_while(|index| {
            let (start, end) =
                (LinkAddress(self.index_entry(index)?.0), LinkAddress(self.index_entry(index + 1)?.0));
            Some((self.function(start)?.name()?, start..end))
        })
    }

    pub fn rule(&self, address: LinkAddress) -> Option<RuntimeRule> {
        const OUTERMOST: u8 = 1;
        const WRITES_SP: u8 = 2;
        let function = self.function(address)?;
        // C code that is linked in has an entry, but no sizes.
        let size = Bytes(function.value_at(Function::FRAME_SIZES, address)?.try_into().ok()?);
        let flags = function.flags()?;
        let name = function.name()?;
        Some(match name.strip_prefix(b"runtime.").unwrap_or_default() {
            // The scheduler and the growing of a stack start afresh on the system stack.
            b"goexit" | b"mstart" | b"rt0_go" | b"mcall" | b"morestack" => RuntimeRule::Root,
            b"systemstack" | b"asmcgocall" => RuntimeRule::ParkedFrame { size },
            b"cgocallback" => RuntimeRule::Callback { size },
            b"sigtramp" => RuntimeRule::SignalHandler { size },
            b"asyncPreempt" | b"sigpanic" => RuntimeRule::InjectedFrame { size },
            _ if name == b"crosscall2" => RuntimeRule::EntryFromC { size },
            _ if flags & OUTERMOST != 0 => RuntimeRule::Root,
            _ if flags & WRITES_SP != 0 => RuntimeRule::Irregular { size },
            _ => RuntimeRule::Frame { size },
        })
    }
}

/// The table counts from `runtime.text`. An external linker puts C's start-up code before that.
fn text_start(elf: &Elf, table: LinkAddress) -> Option<LinkAddress> {
    /// From Go 1.26 on, the table's header leaves this field empty, and only the module's data has it.
    const IN_HEADER: u64 = 24;
    const IN_MODULE: u64 = 176;
    let field = |base: LinkAddress, offset| elf.pointer_at(LinkAddress(base.0.checked_add(offset)?));
    let module =
        || elf.section(".go.module").map(|module| module.address).filter(|&at| field(at, 0) == Some(table));
    field(table, IN_HEADER)
        .or_else(|| field(module()?, IN_MODULE))
        .or_else(|| SymbolTable::address_of(elf, b"runtime.text"))
        .or_else(|| Some(elf.section(".text").filter(|_| elf.section(".init").is_none())?.address))
}

fn version(table: &[u8]) -> Option<Version> {
    let [magic, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8, ..] = *table else { return None };
    match magic {
        0xfa => Some(Version::Go116),
        0xf0 => Some(Version::Go118),
        0xf1 => Some(Version::Go120),
        _ => None,
    }
}

impl<'a> Function<'a> {
    const NAME: u64 = 0;
    const FRAME_SIZES: u64 = 3;
    const FILES: u64 = 4;
    const LINES: u64 = 5;
    const VALUE_TABLE_COUNT: u64 = 6;
    const UNIT: u64 = 7;

    fn field(&self, index: u64) -> Option<u64> {
        Cursor::at(self.fields, 4 * index)?.u32().map(u64::from)
    }

    fn flags(&self) -> Option<u8> {
        self.fields.get(if self.table.version == Version::Go120 { 37 } else { 33 }).copied()
    }

    pub fn name(&self) -> Option<&'a [u8]> {
        self.table.at(self.table.names, self.field(Self::NAME)?)?.c_string()
    }

    pub fn file_and_line(&self, address: LinkAddress) -> Option<(&'a [u8], u32)> {
        let file = self.field(Self::UNIT)?.checked_add_signed(self.value_at(Self::FILES, address)?)?;
        let name = self.table.at(self.table.unit_files, file.checked_mul(4)?)?.u32()?;
        let line = self.value_at(Self::LINES, address)?.try_into().ok()?;
        Some((self.table.at(self.table.file_names, name.into())?.c_string()?, line))
    }

    /// Gives the functions that are inlined at `address`, innermost first, and then this one.
    pub fn inlined_at(&self, mut at: LinkAddress, elf: &Elf) -> Vec<Inlined<'a>> {
        const INDEX_TABLE: u64 = 2;
        const TREE: u64 = 3;
        const MAX_DEPTH: usize = 256;
        // The value tables follow the fixed fields, and the function's data follows those.
        let (tables, size, name, parent) =
            if self.table.version == Version::Go120 { (10, 16, 4, 8) } else { (9, 20, 12, 16) };
        let call = |at| {
            let count = self.field(Self::VALUE_TABLE_COUNT).filter(|&count| count > INDEX_TABLE)?;
            let index = u64::try_from(self.value_at(tables + INDEX_TABLE, at)?).ok()?;
            let tree = self.table.function_data?.0.checked_add(self.field(tables + count + TREE)?)?;
            let entry =
                elf.loaded_contents(LinkAddress(tree.checked_add(index.checked_mul(size)?)?), Bytes(size))?;
            let number = |offset| Cursor::at(&entry, offset)?.u32().map(u64::from);
            Some((
                self.table.at(self.table.names, number(name)?)?.c_string()?,
                self.entry.checked_add(number(parent)?)?,
            ))
        };
        let mut chain = Vec::new();
        while let Some((name, caller)) = call(at).filter(|_| chain.len() < MAX_DEPTH) {
            chain.push(Inlined { name, at: std::mem::replace(&mut at, LinkAddress(caller)) });
        }
        chain.extend(self.name().map(|name| Inlined { name, at }));
        chain
    }

    /// A value table is a list of pairs: a change of the value, and how much code has that value.
    fn value_at(&self, field: u64, address: LinkAddress) -> Option<i64> {
        let start = self.field(field).filter(|&start| start != 0)?;
        let mut pairs = self.table.at(self.table.value_tables, start)?;
        let (mut value, mut end) = (-1i64, self.entry);
        while end <= address.0 {
            let change = varint(&mut pairs).filter(|&change| change != 0 || end == self.entry)?;
            value = value.checked_add(i64::from(change >> 1) ^ -i64::from(change & 1))?;
            let length = u64::from(varint(&mut pairs).filter(|&length| length != 0)?);
            end = end.checked_add(length * u64::from(self.table.quantum))?;
        }
        Some(value)
    }
}

fn varint(bytes: &mut Cursor<'_>) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = bytes.u8()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
