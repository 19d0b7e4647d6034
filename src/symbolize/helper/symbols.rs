//! A binary's functions, by its symbol tables.

use std::cell::OnceCell;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use object::LittleEndian as Le;
use object::elf::{self, Sym64};
use rustc_hash::FxHashMap;

use super::glibc::{self, Exports};
use super::{folded, plt};
use crate::arch::code_digest;
use crate::demangle::{cpp_symbol, function_name, is_sole_copy};
use crate::elf::headers::{MAX_PART_BYTES, entries};
use crate::elf::{Elf, SymbolTable, read_eh_frame};
use crate::host::memory_file;
use crate::profile::Provenance;
use crate::text::printable;
use crate::units::{Bytes, LinkAddress};
use crate::unwind::FrameTable;

#[derive(Default)]
pub struct Symbols {
    /// There is one for each address, in order.
    functions: Vec<Function>,
    /// These are the other symbols at the same addresses, in order.
    aliases: Vec<Function>,
    strings: Vec<Vec<u8>>,
    /// The names of these come from the instructions, as for the stubs of a procedure linkage table. They are in order.
    inferred: Vec<(Range<LinkAddress>, String)>,
    /// Local functions are listed too, and not just the exported ones.
    pub is_complete: bool,
    /// Tells where a function ends when its symbol does not.
    eh_frame: OnceCell<Option<FrameTable>>,
    /// These are kept by each function's start, since many addresses are in one.
    origins: FxHashMap<LinkAddress, Provenance>,
}

#[derive(Clone, Copy)]
struct Function {
    start: LinkAddress,
    size: u32,
    /// Which of `strings`, and where in it.
    name: (u8, u32),
    /// Where the name of the file that was compiled is in the same strings, or zero.
    unit: u32,
    is_local: bool,
    is_weak: bool,
}

impl Symbols {
    pub fn read(elf: &Elf, debug: Option<&Elf>, is_vdso: bool) -> Self {
        let mut symbols = Self::default();
        let exported =
            SymbolTable::of_kind(elf, elf::SHT_DYNSYM).or_else(|| SymbolTable::of_dynamic_segment(elf));
        let stubs = plt::stubs(elf, exported.as_ref());
        let mini = OnceCell::new();
        let with_table = |elf| Some((elf, SymbolTable::of_kind(elf, elf::SHT_SYMTAB)?));
        let full = debug.and_then(with_table).or_else(|| with_table(elf));
        let full = full.or_else(|| with_table(mini.get_or_init(|| mini_debug_info(elf)).as_ref()?));
        symbols.is_complete = full.is_some();
        full.into_iter()
            .chain(exported.map(|table| (elf, table)))
            .for_each(|(elf, table)| symbols.add(elf, table));
        symbols.keep_best_aliases(is_vdso);
        if is_vdso {
            symbols.name_jump_targets(elf);
        }
        let name_stub = |(range, target)| {
            let name = match target {
                plt::Target::Symbol(name) => function_name(&name),
                plt::Target::Ifunc(resolver) => symbols.name(resolver, elf)?,
            };
            Some((range, name + "@plt"))
        };
        let mut inferred = Vec::from_iter(stubs.into_iter().filter_map(name_stub));
        if !symbols.is_complete {
            let exports = Exported { symbols: &symbols, elf };
            let inner = glibc::inner_functions(elf, &exports).into_iter();
            inferred.extend(inner.filter_map(|(start, name)| Some((exports.extent(start)?, name.into()))));
        }
        inferred.sort_by_key(|(range, _)| range.start);
        symbols.inferred = inferred;
        symbols
    }

    fn add(&mut self, elf: &Elf, table: SymbolTable) {
        let is_function = |symbol: &&Sym64<Le>| {
            let section = usize::from(symbol.st_shndx.get(Le));
            let is_in_code = || elf.sections.get(section).is_some_and(|section| section.is_code());
            match symbol.st_type() {
                elf::STT_FUNC | elf::STT_GNU_IFUNC => section != 0,
                // Assembly often leaves out the type. On arm64, `$x` and `$d` only mark code and data.
                elf::STT_NOTYPE => {
                    is_in_code() && table.strings.get(symbol.st_name.get(Le) as usize) != Some(&b'$')
                }
                _ => false,
            }
        };
        // The local symbols of each file follow one that names it.
        let mut unit = 0;
        for symbol in entries::<Sym64<Le>>(&table.symbols) {
            if symbol.st_type() == elf::STT_FILE {
                unit = symbol.st_name.get(Le);
            }
            self.functions.extend(is_function(&symbol).then(|| Function {
                unit: if symbol.st_bind() == elf::STB_LOCAL { unit } else { 0 },
                start: LinkAddress(symbol.st_value.get(Le)),
                size: symbol.st_size.get(Le).try_into().unwrap_or(0),
                name: (self.strings.len() as u8, symbol.st_name.get(Le)),
                is_local: symbol.st_bind() == elf::STB_LOCAL,
                is_weak: symbol.st_bind() == elf::STB_WEAK || symbol.st_type() != elf::STT_FUNC,
            }));
        }
        self.strings.push(table.strings);
    }

    /// Of `write`, `__write` and `__GI___libc_write`, people know the first.
    fn keep_best_aliases(&mut self, is_vdso: bool) {
        let mut functions = std::mem::take(&mut self.functions);
        functions.sort_unstable_by_key(|function| function.start);
        let rank = |function: &Function| {
            let symbol = self.symbol(function);
            let (name, version) =
                symbol.split_at(symbol.iter().position(|&byte| byte == b'@').unwrap_or(symbol.len()));
            let is_obsolete = !version.is_empty() && !version.starts_with(b"@@");
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            // The C library has the vDSO's plain names too, and would seem to call itself.
            let is_ambiguous = is_vdso && underscores == 0;
            (
                name.is_empty(),
                function.size == 0,
                is_ambiguous,
                function.is_local,
                underscores,
                is_obsolete,
                name.len(),
                name,
            )
        };
        let mut aliases = Vec::new();
        functions.dedup_by(|alias, kept| {
            if alias.start == kept.start && rank(alias) < rank(kept) {
                std::mem::swap(kept, alias);
            }
            aliases.extend(
                (alias.start == kept.start && self.symbol(alias) != self.symbol(kept)).then_some(*alias),
            );
            alias.start == kept.start
        });
        (self.functions, self.aliases) = (functions, aliases);
    }

    /// The vDSO's exported functions are often one jump to a function without a name.
    fn name_jump_targets(&mut self, elf: &Elf) {
        let targets = self.functions.iter().filter_map(|function| {
            let code = elf.loaded_contents(function.start, Bytes(function.size.min(16).into()))?;
            let start = elf.processor.forwards_to(&code, function.start)?;
            self.name(start, elf).is_none().then_some(Function { start, size: 0, ..*function })
        });
        self.functions.extend(Vec::from_iter(targets));
        self.keep_best_aliases(true);
    }

    fn symbol(&self, function: &Function) -> &[u8] {
        SymbolTable::name_at(&self.strings[usize::from(function.name.0)], function.name.1)
    }

    pub fn name(&self, address: LinkAddress, elf: &Elf) -> Option<String> {
        let before = &self.inferred[..self.inferred.partition_point(|(range, _)| range.start <= address)];
        if let Some((_, name)) = before.last().filter(|(range, _)| range.contains(&address)) {
            return Some(name.clone());
        }
        Some(function_name(self.symbol(self.function(address, elf)?))).filter(|name| !name.is_empty())
    }

    pub fn origin(
        &mut self,
        address: LinkAddress,
        elf: &Elf,
        is_in_header: impl Fn(LinkAddress) -> bool,
    ) -> Option<Provenance> {
        /// The start of a function says enough.
        const MAX_DIGESTED: u32 = 512;
        let function = *self.function(address, elf)?;
        if !self.origins.contains_key(&function.start) {
            let (symbol, strings) = (self.symbol(&function), &self.strings[usize::from(function.name.0)]);
            let (mangled, unit) =
                (cpp_symbol(symbol), printable(SymbolTable::name_at(strings, function.unit)));
            let code = function.start
                ..LinkAddress(function.start.0.saturating_add(function.size.min(MAX_DIGESTED).into()));
            // A weak function in C++ is from a header, and each library that uses it has its own copy.
            let is_sole = is_sole_copy(symbol)
                && !(function.is_weak && mangled.is_some())
                && function.size > 0
                && !(function.is_local && is_in_header(function.start));
            // The units of Rust and of link-time optimisation are no source files, and their names change with each build.
            let is_source = unit
                .rsplit_once('.')
                .is_some_and(|(_, ending)| ending.bytes().all(|byte| byte.is_ascii_alphabetic()));
            let origin = Provenance {
                mangled,
                definition: None,
                unit: is_source.then_some(unit),
                is_local: function.is_local,
                code: is_sole.then(|| code_digest(elf, &code)),
            };
            self.origins.insert(function.start, origin);
        }
        self.origins.get(&function.start).cloned()
    }

    /// Returns a name only if the code at `address` is that of several functions.
    pub fn doubtful_name(&self, address: LinkAddress, elf: &Elf) -> Option<String> {
        let function = self.function(address, elf)?;
        let after = &self.aliases[self.aliases.partition_point(|alias| alias.start < function.start)..];
        after.first().filter(|alias| alias.start == function.start)?;
        let same = after.iter().take_while(|alias| alias.start == function.start).chain([function]);
        let symbol = |one: &Function| folded::Symbol { name: self.symbol(one), is_weak: one.is_weak };
        folded::doubtful_name(same.filter(|one| one.size == function.size).map(symbol))
    }

    fn function(&self, address: LinkAddress, elf: &Elf) -> Option<&Function> {
        /// A function may have other entry points, or smaller functions, inside it.
        const MAX_NESTED: usize = 8;
        let before = &self.functions[..self.functions.partition_point(|function| function.start <= address)];
        let sized = before
            .iter()
            .rev()
            .take(MAX_NESTED)
            .find(|function| address.0 - function.start.0 < function.size.into());
        sized
            .or_else(|| before.last().filter(|last| last.size == 0 && self.reaches(last.start, address, elf)))
    }

    fn extent(&self, address: LinkAddress, elf: &Elf) -> Option<Range<LinkAddress>> {
        self.eh_frame.get_or_init(|| read_eh_frame(elf)).as_ref()?.function(address)
    }

    /// Tells whether a symbol without a size can be trusted as far as `address`. In a stripped file, the
    /// next function may have no symbol to end it.
    fn reaches(&self, start: LinkAddress, address: LinkAddress, elf: &Elf) -> bool {
        match (self.extent(start, elf), self.extent(address, elf)) {
            (Some(function), _) => function.contains(&address),
            (None, Some(_)) => false,
            (None, None) => {
                let holds_both = |range: Range<_>| range.contains(&start) && range.contains(&address);
                start == address
                    || self.is_complete
                        && elf
                            .sections
                            .iter()
                            .any(|section| section.is_code() && holds_both(section.addresses()))
            }
        }
    }
}

struct Exported<'a> {
    symbols: &'a Symbols,
    elf: &'a Elf,
}

impl Exports for Exported<'_> {
    fn starts_of(&self, name: &str) -> Vec<LinkAddress> {
        let all = self.symbols.functions.iter().chain(&self.symbols.aliases);
        all.filter(|one| self.symbols.symbol(one) == name.as_bytes()).map(|one| one.start).collect()
    }

    fn has_name(&self, address: LinkAddress) -> bool {
        self.symbols.function(address, self.elf).is_some()
    }

    fn extent(&self, address: LinkAddress) -> Option<Range<LinkAddress>> {
        // The stubs of a procedure linkage table have one entry for them all.
        self.elf.section(".text").filter(|text| text.addresses().contains(&address))?;
        self.symbols.extent(address, self.elf)
    }
}

/// The xz-packed ELF file of local symbols that Fedora and others put inside stripped files.
fn mini_debug_info(elf: &Elf) -> Option<Elf> {
    struct Limited<W>(W, usize);
    impl<W: Write> Write for Limited<W> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.1 = self.1.checked_sub(bytes.len()).ok_or(io::ErrorKind::FileTooLarge)?;
            self.0.write_all(bytes).map(|()| bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let packed = elf.contents_of(".gnu_debugdata")?;
    let file = memory_file().ok()?;
    lzma_rs::xz_decompress(&mut packed.as_slice(), &mut Limited(&file, MAX_PART_BYTES.0 as usize)).ok()?;
    Elf::open(Arc::new(file))
}
