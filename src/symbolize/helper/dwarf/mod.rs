//! Inlined functions and source lines: by blazesym, unless the DWARF is spread over several files.

mod definitions;
mod units;

use std::fs::File;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};
use rustc_hash::FxBuildHasher;

use self::units::Units;
use super::{Context, unpacked};
use crate::demangle::{cpp_symbol, function_name, rust_in_module};
use crate::elf::debug_file::{DebugFile, DebugSearch};
use crate::elf::debuginfod::Debuginfod;
use crate::elf::{Elf, Version};
use crate::host::own_path;
use crate::profile::{Provenance, is_header};
use crate::symbolize::protocol::{Detail, NameOptions, SourceFunction};
use crate::text::printable_path;
use crate::units::LinkAddress;

pub struct Dwarf {
    index: Index,
    file: Arc<File>,
    version: Option<Version>,
}

enum Index {
    /// The units are opened when a definition or a scope is first asked for.
    OneFile {
        resolver: ElfResolver,
        elf: Elf,
        units: Option<Box<Units>>,
    },
    Spread(Box<Units>),
}

/// A helper keeps its files until it ends.
type StaticDwarfReader = gimli::EndianSlice<'static, gimli::LittleEndian>;

/// A function as DWARF has it. The symbol is empty if it has none.
struct Found {
    symbol: Vec<u8>,
    source: Option<(PathBuf, Option<u32>)>,
    definition: Option<(String, u32)>,
    /// Stands in for a symbol in C++ that is only the function's own name.
    scoped_name: Option<String>,
}

impl Found {
    fn is_bare(&self) -> bool {
        !self.symbol.is_empty() && !self.symbol.starts_with(b"_Z")
    }

    fn is_cpp(&self) -> bool {
        let is_cpp = |file: &Path| {
            file.extension()
                .is_some_and(|own| ["cc", "cpp", "cxx", "C", "hh", "hpp"].iter().any(|one| own == *one))
                || file.iter().any(|directory| directory == "c++")
        };
        self.source.as_ref().is_some_and(|(file, _)| is_cpp(file)) || cpp_symbol(&self.symbol).is_some()
    }
}

/// g++ gives no linkage name to a function that only its own unit can call, and an inlined one has no symbol either.
fn lacks_scopes(chain: &[Found]) -> bool {
    let is_rust =
        |one: &Found| one.source.as_ref().is_some_and(|(file, _)| file.extension() == Some("rs".as_ref()));
    chain.iter().skip(1).any(Found::is_bare) && chain.iter().any(Found::is_cpp) && !chain.iter().any(is_rust)
}

impl Dwarf {
    pub fn open(
        debug: DebugFile,
        binary: &Path,
        search: &DebugSearch<'_>,
        debuginfod: &mut Debuginfod,
        context: &mut Context,
    ) -> Result<Self> {
        let (version, file) = (Version::of(&debug.elf.file), debug.elf.file.clone());
        let index = if units::is_split(&debug.elf) {
            Index::Spread(Units::open(&debug, binary, search, debuginfod, context)?.into())
        } else {
            let elf = unpacked::copy_of(&debug.elf).unwrap_or(debug.elf);
            let resolver = ElfResolver::open_with_debug_dirs(own_path(&elf.file), [""; 0])?;
            Index::OneFile { resolver, elf, units: None }
        };
        Ok(Self { index, version, file })
    }

    /// Tells whether the file has been overwritten, and so describes other code now.
    pub fn has_changed(&self) -> bool {
        Version::of(&self.file) != self.version
    }

    /// Tells whether the function that starts here is from a header, where that is not known from its definition.
    pub fn is_in_header(&self, start: LinkAddress) -> bool {
        let Index::OneFile { resolver, .. } = &self.index else { return false };
        let source = find(resolver, start).and_then(|found| found.into_iter().next()?.source);
        source.is_some_and(|(file, _)| is_header(&file.to_string_lossy()))
    }

    /// A function, whose name is empty if DWARF gives it none, then those inlined in it.
    pub fn places(
        &mut self,
        address: LinkAddress,
        options: NameOptions,
        detail: Detail,
    ) -> Vec<SourceFunction> {
        let gives_definitions = detail == Detail::Definitions || matches!(self.index, Index::Spread(_));
        let found = match &mut self.index {
            Index::OneFile { resolver, elf, units } => {
                let mut ask_again = || {
                    *units = units.take().or_else(|| Some(Units::in_one_file(elf).ok()?.into()));
                    units.as_mut()?.find(address)
                };
                match detail {
                    Detail::Definitions => ask_again(),
                    Detail::Names => find(resolver, address).map(|mut chain| {
                        let scoped = (options.inlined && lacks_scopes(&chain)).then(ask_again).flatten();
                        for (own, scoped) in chain.iter_mut().zip(scoped.unwrap_or_default()).skip(1) {
                            if own.symbol == scoped.symbol {
                                (own.scoped_name, own.definition) = (scoped.scoped_name, scoped.definition);
                            }
                        }
                        chain
                    }),
                }
            }
            Index::Spread(units) => units.find(address),
        };
        let place = |(depth, Found { symbol, source, definition, scoped_name })| {
            // Lambdas and overloads share a name even with its scopes.
            let scoped_clue = scoped_name.is_some().then(|| FxBuildHasher.hash_one(&definition));
            let name = scoped_name.unwrap_or_else(|| function_name(&symbol));
            let source = source.map(|(file, line)| (printable_path(&file), line));
            let is_bare = name.as_bytes() == symbol && !name.is_empty() || symbol.contains(&b'<');
            let in_module =
                source.as_ref().filter(|_| is_bare).and_then(|(file, _)| rust_in_module(&name, file));
            // A function has lines from the headers of what was inlined in it, so those say nothing.
            let file = source.as_ref().map(|(file, _)| file).filter(|file| !is_header(file));
            // Within one file, only closures share a name. Other symbols that differ are a generic function's instances.
            let closure = (name.contains("{{closure}}") || name.contains("operator()")).then_some(&symbol);
            SourceFunction {
                clue: scoped_clue.or(file.map(|file| FxBuildHasher.hash_one((file, closure)))),
                function: if symbol.is_empty() && depth > 0 {
                    "[inlined]".into()
                } else {
                    in_module.unwrap_or(name)
                },
                source: source.filter(|_| options.lines).and_then(|(file, line)| Some((file, line?))),
                origin: Provenance {
                    mangled: cpp_symbol(&symbol),
                    definition: definition.filter(|_| gives_definitions && !symbol.is_empty()),
                    ..Provenance::default()
                },
            }
        };
        found
            .into_iter()
            .flatten()
            .take(if options.inlined { usize::MAX } else { 1 })
            .enumerate()
            .map(place)
            .collect()
    }
}

fn find(resolver: &ElfResolver, address: LinkAddress) -> Option<Vec<Found>> {
    let function = resolver.find_sym(address.0, &FindSymOpts::CodeInfoAndInlined).ok()?.ok()?;
    // The linker leaves the functions that it drops at address zero, where they overlap real ones.
    if function.addr == 0 && function.size.is_some() {
        return None;
    }
    let found = |symbol: &str, source: Option<&CodeInfo<'_>>| Found {
        symbol: symbol.into(),
        source: source.map(|source| (source.to_path().into_owned(), source.line)),
        definition: None,
        scoped_name: None,
    };
    // Where DWARF has nothing, it falls back on the last symbol, however far back that is.
    let is_a_guess = function.size.is_none() && function.addr != 0;
    let outermost = found(if is_a_guess { "" } else { function.name }, function.code_info.as_deref());
    let inlined = function.inlined.iter().map(|inlined| found(&inlined.name, inlined.code_info.as_ref()));
    Some([outermost].into_iter().chain(inlined).collect())
}
