//! Split DWARF: a `.dwp` package, or loose `.dwo` files, which are packaged here because blazesym
//! reads only packages.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use thorin::{DwarfPackage, MissingReferencedObjectBehaviour, Session};
use typed_arena::Arena;

use super::Context;
use crate::binary::debug_file::DebugSearch;
use crate::binary::elf::Elf;
use crate::binary::{memory_file, own_path};

pub fn package(debug: &Elf, binary: &Path, search: &DebugSearch<'_>, context: &mut Context) -> Option<File> {
    if !names_split_units(debug) {
        return None;
    }
    let name = binary.with_added_extension("dwp");
    if let Some((package, _)) = search.by_name(binary, name.as_os_str()).next() {
        return Some(package);
    }
    let skeleton = own_path(&debug.file);
    let (bytes, relocations, found_any) = Default::default();
    let files =
        Files { skeleton: &skeleton, binary, search, context: context.into(), bytes, relocations, found_any };
    let mut package = DwarfPackage::new(&files);
    package.add_executable(&skeleton, MissingReferencedObjectBehaviour::Skip).ok()?;
    let mut file = memory_file().ok().filter(|_| files.found_any.get())?;
    file.write_all(&package.finish().ok()?.write().ok()?).ok().map(|()| file)
}

/// A quick test, since most files have none: the attribute for the name of a `.dwo` file is in use.
fn names_split_units(debug: &Elf) -> bool {
    use gimli::{DW_AT_GNU_dwo_name, DW_AT_dwo_name, Reader, leb128::read::unsigned};
    // Split units keep their addresses here.
    if debug.section(".debug_addr").is_none() {
        return false;
    }
    let abbreviations = debug.contents_of(".debug_abbrev").unwrap_or_default();
    let mut rest = gimli::EndianSlice::new(&abbreviations, gimli::LittleEndian);
    let mut search = || -> gimli::Result<bool> {
        loop {
            // A zero ends one unit's list.
            while unsigned(&mut rest)? == 0 {}
            let (_tag, _has_children) = (unsigned(&mut rest)?, rest.read_u8()?);
            while let (attribute @ 1.., form) = (unsigned(&mut rest)?, unsigned(&mut rest)?) {
                if [DW_AT_dwo_name, DW_AT_GNU_dwo_name].iter().any(|name| u64::from(name.0) == attribute) {
                    return Ok(true);
                }
                if form == u64::from(gimli::DW_FORM_implicit_const.0) {
                    rest.read_sleb128()?;
                }
            }
        }
    };
    search().unwrap_or(false)
}

/// `Relocations` is a type that thorin does not export.
struct Files<'a, Relocations> {
    skeleton: &'a Path,
    binary: &'a Path,
    search: &'a DebugSearch<'a>,
    context: std::cell::RefCell<&'a mut Context>,
    bytes: Arena<Vec<u8>>,
    relocations: Arena<Relocations>,
    found_any: Cell<bool>,
}

impl<Relocations> Session<Relocations> for Files<'_, Relocations> {
    fn alloc_data(&self, data: Vec<u8>) -> &[u8] {
        self.bytes.alloc(data)
    }

    fn alloc_relocation(&self, data: Relocations) -> &Relocations {
        self.relocations.alloc(data)
    }

    fn read_input(&self, path: &Path) -> io::Result<&[u8]> {
        let mut file = if path == self.skeleton {
            File::open(path)?
        } else {
            let moved = || self.search.by_name(self.binary, path.as_os_str()).next().map(|(file, _)| file);
            let file = self.search.root.open(path).or_else(|error| moved().ok_or(error))?;
            self.found_any.set(true);
            file
        };
        self.context.borrow_mut().allow_memory_for(&file);
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        Ok(self.bytes.alloc(bytes))
    }
}
