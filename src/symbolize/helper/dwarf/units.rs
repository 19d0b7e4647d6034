//! What blazesym cannot read: definitions, and DWARF that dwz or splitting has spread over several files.
//!
//! It leaves functions from dwz's shared file without names, reads no loose `.dwo` files, and would follow a file's
//! links on this machine and not in the target's root. addr2line does no I/O.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult, SplitDwarfLoad};
use anyhow::{Context as _, Result};
use gimli::{DwarfPackage, SectionId};

use super::definitions::Definitions;
use super::{Found, StaticDwarfReader, lacks_scopes};
use crate::elf::Elf;
use crate::elf::debug_file::{DebugFile, DebugSearch};
use crate::elf::debuginfod::Debuginfod;
use crate::elf::dwarf::shared_link;
use crate::host::{Links, Root, host};
use crate::symbolize::helper::{Context, unpacked};
use crate::sys::mapping::map_for_good;
use crate::text::printable_path;
use crate::units::LinkAddress;

pub struct Units {
    units: addr2line::Context<StaticDwarfReader>,
    split: Option<SplitUnits>,
    definitions: Definitions,
}

/// Finds `.dwo` files as they are needed.
struct SplitUnits {
    package: Option<DwarfPackage<StaticDwarfReader>>,
    binary: PathBuf,
    root: Root,
    extra_dirs: Vec<PathBuf>,
}

/// Gives a file's sections. They are mapped unless they are compressed, and so take memory only where they are read.
fn sections(elf: &Elf) -> impl Fn(Option<&str>) -> gimli::Result<StaticDwarfReader> {
    let mapped = map_for_good(&elf.file).ok();
    move |name| {
        let bytes = name.and_then(|name| elf.section(name)).and_then(|section| match mapped {
            Some(all) if !section.is_packed() => {
                all.get(section.offset.0 as usize..)?.get(..section.size.0 as usize)
            }
            _ => Some(&*elf.contents(section)?.leak()),
        });
        Ok(StaticDwarfReader::new(bytes.unwrap_or_default(), gimli::LittleEndian))
    }
}

pub fn is_split(debug: &Elf) -> bool {
    [".gnu_debuglink", ".gnu_debugaltlink", ".debug_sup"]
        .iter()
        .any(|name| debug.sections.iter().any(|section| debug.has_name(section, name)))
        || names_split_units(debug)
}

fn load(elf: &Elf) -> gimli::Result<gimli::Dwarf<StaticDwarfReader>> {
    let section = sections(elf);
    gimli::Dwarf::load(|id| section(lookup_name(id)))
}

impl Units {
    pub fn in_one_file(elf: &Elf) -> gimli::Result<Self> {
        let units = addr2line::Context::from_dwarf(load(elf)?)?;
        Ok(Self { units, split: None, definitions: Definitions::default() })
    }

    pub fn open(
        debug: &DebugFile,
        binary: &Path,
        search: &DebugSearch<'_>,
        debuginfod: &mut Debuginfod,
        context: &mut Context,
    ) -> Result<Self> {
        let copy = unpacked::copy_of(&debug.elf);
        let mut dwarf = load(copy.as_ref().unwrap_or(&debug.elf))?;
        if let Some((link, id)) = shared_link(&debug.elf) {
            let shared = search.shared_file(&debug.path, &link, id.as_ref());
            let shared = shared.or_else(|| Some(debuginfod.fetch(id.as_ref()?, &link, &*context)?.elf));
            let shared =
                shared.with_context(|| format!("its shared part {} is missing", printable_path(&link)))?;
            context.allow_memory_for(&shared.file);
            dwarf.set_sup(load(&shared)?);
        }
        let name = binary.with_added_extension("dwp");
        let package = search.by_name(binary, name.as_os_str()).find_map(|(file, _)| {
            context.allow_memory_for(&file);
            let elf = Elf::open(Arc::new(file))?;
            let section = sections(&elf);
            DwarfPackage::load(|id| section(id.dwo_name()), section(None).ok()?).ok()
        });
        let (root, extra_dirs) = (search.root.try_clone()?, search.extra_dirs.to_vec());
        Ok(Self {
            units: addr2line::Context::from_dwarf(dwarf)?,
            split: Some(SplitUnits { package, binary: binary.into(), root, extra_dirs }),
            definitions: Definitions::default(),
        })
    }

    pub fn find(&mut self, address: LinkAddress) -> Option<Vec<Found>> {
        let Self { units, split, definitions } = self;
        let mut frames = complete(split.as_ref(), units.find_frames(address.0)).ok()?;
        let unit = complete(split.as_ref(), units.find_dwarf_and_unit(address.0));
        let (mut found, mut entries, mut outermost) = (Vec::new(), Vec::new(), None);
        while let Some(frame) = frames.next().ok()? {
            outermost = unit.zip(frame.dw_die_offset);
            entries.push(outermost);
            // A call that the compiler has put on no line is still in its file.
            let default_line = (!found.is_empty()).then_some(0);
            found.push(Found {
                symbol: frame.function.map(|function| function.name.to_vec()).unwrap_or_default(),
                source: frame
                    .location
                    .and_then(|place| Some((place.file?.into(), place.line.or(default_line)))),
                definition: outermost.and_then(|(unit, entry)| definitions.of(unit, entry)),
                scoped_name: None,
            });
        }
        // The linker leaves the functions that it drops at address zero, where they overlap real ones.
        let start = outermost.and_then(|(unit, entry)| {
            unit.attr_address(unit.entry(entry).ok()?.attr_value(gimli::DW_AT_low_pc)?).ok()?
        });
        found.reverse();
        if lacks_scopes(&found) {
            for (function, entry) in found.iter_mut().zip(entries.into_iter().rev()) {
                if let Some((unit, entry)) = entry.filter(|_| function.is_bare()) {
                    (function.scoped_name, function.definition) = definitions.in_scope(unit, entry);
                }
            }
        }
        (start != Some(0)).then_some(found)
    }
}

fn complete<L: LookupContinuation<Buf = StaticDwarfReader>>(
    split: Option<&SplitUnits>,
    mut lookup: LookupResult<L>,
) -> L::Output {
    loop {
        match lookup {
            LookupResult::Output(output) => return output,
            LookupResult::Load { load, continuation } => {
                lookup = continuation.resume(split.and_then(|split| split.split_unit(&load)).map(Arc::new))
            }
        }
    }
}

impl SplitUnits {
    fn split_unit(
        &self,
        wanted: &SplitDwarfLoad<StaticDwarfReader>,
    ) -> Option<gimli::Dwarf<StaticDwarfReader>> {
        if let Some(unit) =
            self.package.as_ref().and_then(|package| package.find_cu(wanted.dwo_id, &wanted.parent).ok()?)
        {
            return Some(unit);
        }
        let as_path = |bytes: &StaticDwarfReader| PathBuf::from(OsStr::from_bytes(bytes));
        let path =
            wanted.comp_dir.as_ref().map(as_path).unwrap_or_default().join(as_path(wanted.path.as_ref()?));
        let search = DebugSearch { root: &self.root, extra_dirs: &self.extra_dirs };
        let moved = search.by_name(&self.binary, path.as_os_str()).map(|(file, _)| file);
        host().open_in(&self.root, &path, Links::Followed).into_iter().chain(moved).find_map(|file| {
            let elf = Elf::open(Arc::new(file))?;
            let section = sections(&elf);
            let mut dwarf = gimli::Dwarf::load(|id| section(id.dwo_name())).ok()?;
            dwarf.make_dwo(&wanted.parent);
            let id = dwarf.unit(dwarf.units().next().ok()??).ok()?.dwo_id;
            (id == Some(wanted.dwo_id)).then_some(dwarf)
        })
    }
}

/// Returns `None` for the large sections that say nothing about functions or lines.
fn lookup_name(id: SectionId) -> Option<&'static str> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    (!matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes))
        .then(|| id.name())
}

/// A quick test, since most files have none: the attribute for the name of a `.dwo` file is in use.
fn names_split_units(debug: &Elf) -> bool {
    use gimli::{DW_AT_GNU_dwo_name, DW_AT_dwo_name, Reader as _, leb128::read::unsigned};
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
