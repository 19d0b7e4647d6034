//! All the sources of names for one binary, and which of them is believed.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Context;
use super::dwarf::Dwarf;
use super::symbols::Symbols;
use crate::elf::Elf;
use crate::elf::debug_file::{DebugFile, DebugSearch};
use crate::elf::debuginfod::Debuginfod;
use crate::elf::go::GoTable;
use crate::host::Root;
use crate::profile::Provenance;
use crate::symbolize::protocol::{Detail, Introduction, NameOptions, Reply, SourceFunction};
use crate::text::{printable, printable_path};
use crate::units::{FileOffset, LinkAddress};

pub struct Object {
    elf: Elf,
    symbols: Symbols,
    go: Option<GoTable>,
    dwarf: Option<Dwarf>,
    options: NameOptions,
}

impl Object {
    pub fn open(
        file: File,
        root: &Root,
        about: &Introduction,
        debuginfod: &mut Debuginfod,
        context: &mut Context,
    ) -> Option<Self> {
        context.allow_memory_for(&file);
        let elf = Elf::open(Arc::new(file))?;
        let path = Path::new(OsStr::from_bytes(&about.path));
        let extra_dirs: Vec<PathBuf> =
            about.debug_dirs.iter().map(|bytes| OsStr::from_bytes(bytes).into()).collect();
        let search = DebugSearch { root, extra_dirs: &extra_dirs };
        let mut notes = Vec::new();
        let separate = if elf.has_dwarf() { None } else { search.debug_file(&elf, path, &mut notes) };
        let lacks_dwarf = !separate.as_ref().map_or(&elf, |debug| &debug.elf).has_dwarf();
        let id = elf.build_id().filter(|_| about.thorough && lacks_dwarf);
        let separate = id.and_then(|id| debuginfod.fetch(&id, path, &*context)).or(separate);
        separate.iter().for_each(|debug| context.allow_memory_for(&debug.elf.file));
        let symbols =
            Symbols::read(&elf, separate.as_ref().map(|debug| &debug.elf), path == Path::new("[vdso]"));
        let debug =
            separate.or_else(|| Some(DebugFile { elf: Elf::open(elf.file.clone())?, path: path.into() }));
        let is_needed = about.options.inlined || about.options.lines || !symbols.is_complete;
        let dwarf =
            debug.filter(|debug| about.thorough && is_needed && debug.elf.has_dwarf()).and_then(|debug| {
                let note = |error| {
                    notes.push(format!(
                        "cannot use the debug information of {}: {error:#}",
                        printable_path(path)
                    ))
                };
                Dwarf::open(debug, path, &search, debuginfod, context).map_err(note).ok()
            });
        notes.into_iter().for_each(|note| context.tell(&Reply::Note(printable(note))));
        Some(Self {
            go: GoTable::read(&elf).map(|go| go.with_inlining(&elf)),
            elf,
            symbols,
            dwarf,
            options: about.options,
        })
    }

    pub fn look_up(&mut self, offsets: &[FileOffset], detail: Detail) -> Vec<Vec<SourceFunction>> {
        self.dwarf.take_if(|dwarf| dwarf.has_changed());
        offsets
            .iter()
            .map(|&offset| {
                self.elf.link_address(offset).map_or_else(Vec::new, |address| self.places(address, detail))
            })
            .collect()
    }

    /// The symbol table names the function itself: it has the public name, where DWARF may have an
    /// internal alias or a name without its scope.
    fn places(&mut self, address: LinkAddress, detail: Detail) -> Vec<SourceFunction> {
        let go = self.go.as_ref().and_then(|table| table.function(address));
        // The debug information describes only one of the functions that share the code.
        if let Some(function) = go.is_none().then(|| self.symbols.doubtful_name(address, &self.elf)).flatten()
        {
            return vec![SourceFunction::in_function(function)];
        }
        let function = go
            .as_ref()
            .and_then(|go| go.name().map(printable))
            .or_else(|| self.symbols.name(address, &self.elf));
        // Go gives each function a name of its own.
        let is_go = go.is_some();
        let mut places =
            self.dwarf.as_mut().map_or_else(Vec::new, |dwarf| dwarf.places(address, self.options, detail));
        match (function, places.first_mut()) {
            (Some(function), Some(outermost)) => outermost.function = function,
            (Some(function), None) => match go {
                Some(go) => {
                    let chain = go.inlined_at(address, &self.elf).into_iter().rev();
                    places.extend(chain.take(if self.options.inlined { usize::MAX } else { 1 }).map(|one| {
                        let source = self.options.lines.then(|| go.file_and_line(one.at)).flatten();
                        SourceFunction {
                            source: source.map(|(file, line)| (printable(file), line)),
                            ..SourceFunction::in_function(printable(one.name))
                        }
                    }));
                }
                None => places.push(SourceFunction::in_function(function)),
            },
            (None, Some(outermost)) if outermost.function.is_empty() => places.clear(),
            (None, _) => {}
        }
        let is_in_header = |start| self.dwarf.as_ref().is_some_and(|dwarf| dwarf.is_in_header(start));
        if is_go {
            places.iter_mut().for_each(|place| (place.origin, place.clue) = (Provenance::default(), None));
        } else if let Some(outermost) = places.first_mut()
            && let Some(origin) = self.symbols.origin(address, &self.elf, is_in_header)
        {
            outermost.origin = Provenance { definition: outermost.origin.definition.take(), ..origin };
        }
        places
    }
}
