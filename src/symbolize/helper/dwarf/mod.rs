//! Inlined functions and source lines.

mod definitions;
mod units;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use self::units::Units;
use super::Context;
use crate::demangle::{cpp_symbol, function_name, rust_in_module};
use crate::elf::Version;
use crate::elf::debug_file::{DebugFile, DebugSearch};
use crate::elf::debuginfod::Debuginfod;
use crate::profile::Origin;
use crate::symbolize::protocol::{NameOptions, Place};
use crate::text::printable_path;
use crate::units::LinkAddress;

pub struct Dwarf {
    units: Units,
    file: Arc<File>,
    version: Option<Version>,
}

/// A helper keeps its files until it ends.
type Reader = gimli::EndianSlice<'static, gimli::LittleEndian>;

/// A function as DWARF has it. The symbol is empty if it has none.
struct Found {
    symbol: Vec<u8>,
    source: Option<(PathBuf, Option<u32>)>,
    definition: Option<(String, u32)>,
}

impl Dwarf {
    pub fn open(
        debug: DebugFile,
        binary: &Path,
        search: &DebugSearch<'_>,
        debuginfod: &mut Debuginfod,
        context: &mut Context,
    ) -> Result<Self> {
        let version = Version::of(&debug.elf.file);
        let units = Units::open(&debug, binary, search, debuginfod, context)?;
        Ok(Self { units, version, file: debug.elf.file })
    }

    /// Tells whether the file has been overwritten, and so describes other code now.
    pub fn has_changed(&self) -> bool {
        Version::of(&self.file) != self.version
    }

    /// A function, whose name is empty if DWARF gives it none, then those inlined in it.
    pub fn places(&mut self, address: LinkAddress, options: NameOptions) -> Vec<Place> {
        let found = self.units.find(address);
        let place = |(depth, Found { symbol, source, definition })| {
            let (name, source) =
                (function_name(&symbol), source.map(|(file, line)| (printable_path(&file), line)));
            let is_bare = name.as_bytes() == symbol && !name.is_empty() || symbol.contains(&b'<');
            let in_module =
                source.as_ref().filter(|_| is_bare).and_then(|(file, _)| rust_in_module(&name, file));
            Place {
                function: if symbol.is_empty() && depth > 0 {
                    "[inlined]".into()
                } else {
                    in_module.unwrap_or(name)
                },
                source: source.filter(|_| options.lines).and_then(|(file, line)| Some((file, line?))),
                origin: Origin {
                    mangled: cpp_symbol(&symbol),
                    definition: definition.filter(|_| !symbol.is_empty()),
                    ..Origin::default()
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
