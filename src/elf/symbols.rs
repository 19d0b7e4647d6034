//! A file's functions, under every name that they have.

use std::ops::Range;
use std::path::PathBuf;

use object::LittleEndian as Le;
use object::elf::{self, Sym64};

use super::debug_file::DebugSearch;
use super::go::GoTable;
use super::headers::entries;
use super::{Binary, SymbolTable};
use crate::arch::Convention;
use crate::demangle::{function_name, is_fragment};
use crate::text::printable;
use crate::units::LinkAddress;
use crate::unwind::CodeFile;

pub struct Symbol {
    /// As the linker has it, without a version.
    pub name: String,
    pub addresses: Range<LinkAddress>,
    pub kind: SymbolKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    GoFunction,
    /// It only chooses, as the file is loaded, which function will be called.
    Ifunc,
    /// Code that the compiler has moved out of a function.
    Fragment,
    Data,
    Import,
}

impl Symbol {
    pub fn convention(&self) -> Convention {
        if self.kind == SymbolKind::GoFunction { Convention::Go } else { Convention::C }
    }

    /// As it is shown in stacks.
    pub fn plain_name(&self) -> String {
        if self.kind == SymbolKind::GoFunction {
            self.name.clone()
        } else {
            function_name(self.name.as_bytes())
        }
    }
}

pub struct Symbols<'a> {
    binary: &'a Binary,
    pub all: Vec<Symbol>,
}

impl<'a> Symbols<'a> {
    pub fn read(binary: &'a Binary, debug_dirs: &[PathBuf]) -> Self {
        let mut all = Vec::new();
        let Some(elf) = binary.elf() else { return Self { binary, all } };
        let search = DebugSearch { root: &binary.root, extra_dirs: debug_dirs };
        let full = SymbolTable::of_kind(elf, elf::SHT_SYMTAB).or_else(|| {
            SymbolTable::of_kind(&search.debug_file(elf, &binary.path, &mut Vec::new())?.elf, elf::SHT_SYMTAB)
        });
        let exported =
            SymbolTable::of_kind(elf, elf::SHT_DYNSYM).or_else(|| SymbolTable::of_dynamic_segment(elf));
        let go = GoTable::read(elf);
        for table in exported.iter().chain(&full) {
            all.extend(entries::<Sym64<Le>>(&table.symbols).iter().filter_map(|symbol| parse(symbol, table)));
        }
        if let Some(go) = go {
            let functions: Vec<_> =
                go.functions().filter(|(_, addresses)| go.rule(addresses.start).is_some()).collect();
            let is_go = |symbol: &Symbol| {
                functions
                    .binary_search_by_key(&symbol.addresses.start, |(_, addresses)| addresses.start)
                    .is_ok()
            };
            all.retain(|symbol| !is_go(symbol));
            all.extend(functions.into_iter().map(|(name, addresses)| Symbol {
                name: printable(name),
                addresses,
                kind: SymbolKind::GoFunction,
            }));
        }
        Self { binary, all }
    }

    pub fn functions(&self) -> impl Iterator<Item = &Symbol> {
        self.all.iter().filter(|symbol| matches!(symbol.kind, SymbolKind::Function | SymbolKind::GoFunction))
    }

    pub fn address_of(&self, name: &str) -> Option<LinkAddress> {
        self.all
            .iter()
            .find(|symbol| symbol.name == name && symbol.kind != SymbolKind::Import)
            .map(|symbol| symbol.addresses.start)
    }

    /// Gives the symbol that holds `place`, with an offset unless it starts there.
    pub fn name_of(&self, place: LinkAddress) -> Option<String> {
        let holders = self
            .all
            .iter()
            .filter(|symbol| symbol.kind != SymbolKind::Import && symbol.addresses.contains(&place));
        let symbol = holders.min_by_key(|symbol| (symbol.name.starts_with('_'), symbol.name.len()))?;
        Some(match place.0 - symbol.addresses.start.0 {
            0 => symbol.plain_name(),
            offset => format!("{}+{offset:#x}", symbol.plain_name()),
        })
    }

    /// The function that holds `address`. Nothing for the stubs through which other files are called.
    pub fn extent(&self, address: LinkAddress) -> Option<Range<LinkAddress>> {
        let elf = self.binary.elf()?;
        let is_a_stub = |name| elf.section(name).is_some_and(|stubs| stubs.addresses().contains(&address));
        if [".plt", ".plt.got", ".plt.sec", ".iplt"].into_iter().any(is_a_stub) {
            return None;
        }
        let by_symbol = || {
            self.functions()
                .map(|symbol| symbol.addresses.clone())
                .find(|addresses| addresses.contains(&address))
        };
        self.binary.eh_frame().and_then(|table| table.function(address)).or_else(by_symbol)
    }
}

fn parse(symbol: &Sym64<Le>, table: &SymbolTable) -> Option<Symbol> {
    let name =
        SymbolTable::name_at(&table.strings, symbol.st_name.get(Le)).split(|&byte| byte == b'@').next()?;
    let name = Some(printable(name)).filter(|name| !name.is_empty())?;
    let kind = match symbol.st_type() {
        _ if symbol.st_shndx.get(Le) == elf::SHN_UNDEF => SymbolKind::Import,
        elf::STT_FUNC if is_fragment(&name) => SymbolKind::Fragment,
        elf::STT_FUNC => SymbolKind::Function,
        elf::STT_GNU_IFUNC => SymbolKind::Ifunc,
        elf::STT_OBJECT => SymbolKind::Data,
        _ => return None,
    };
    let start = symbol.st_value.get(Le);
    Some(Symbol {
        name,
        addresses: LinkAddress(start)..LinkAddress(start.checked_add(symbol.st_size.get(Le))?),
        kind,
    })
}
