//! Inlined functions and source lines, by blazesym.
//!
//! Left alone, it would follow the paths that a file names, on this machine and not in the target's
//! root. So we find every file, and hand it over in a form that leads nowhere else.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek};
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context as _, Result, ensure};
use blazesym::helper::ElfResolver;
use blazesym::symbolize::{CodeInfo, FindSymOpts, Symbolize};
use object::LittleEndian as Le;
use object::elf::SectionHeader64;

use super::debuginfod::Debuginfod;
use super::{Context, split};
use crate::binary::debug_file::{DebugFile, DebugSearch};
use crate::binary::elf::{BuildId, Elf, SectionHeader};
use crate::binary::{memory_file, own_path};
use crate::cursor::Cursor;
use crate::symbolize::demangle::function_name;
use crate::symbolize::protocol::{NameOptions, Place};
use crate::text::printable_path;
use crate::units::{Bytes, LinkAddress};

pub struct Dwarf {
    resolver: ElfResolver,
    file: Arc<File>,
    modified: Option<SystemTime>,
}

/// A reference to the file that holds what dwz found in several.
struct SharedLink<'a> {
    section: &'a SectionHeader,
    before: Vec<u8>,
    path: PathBuf,
    after: Vec<u8>,
    id: Option<BuildId>,
}

impl Dwarf {
    pub fn open(
        debug: DebugFile,
        binary: &Path,
        search: &DebugSearch<'_>,
        debuginfod: &mut Debuginfod,
        context: &mut Context,
    ) -> Result<Self> {
        let link = SharedLink::of(&debug.elf);
        let shared = link.as_ref().map(|link| {
            let found = search.shared_file(&debug.path, &link.path, link.id.as_ref());
            let found = found.or_else(|| Some(debuginfod.fetch(link.id.as_ref()?, &link.path, context)?.elf));
            found.with_context(|| format!("its shared part {} is missing", printable_path(&link.path)))
        });
        let shared = shared.transpose()?;
        let package = split::package(&debug.elf, binary, search, context);
        shared.iter().map(|elf| &*elf.file).chain(&package).for_each(|file| context.allow_memory_for(file));
        let redirected = redirect_links(&debug.elf, link.as_ref().zip(shared.as_ref()))?;
        let mut path = own_path(redirected.as_ref().unwrap_or(&debug.elf.file));
        // It looks for a package only beside the path that it is given.
        let directory = package.as_ref().map(|_| tempfile::tempdir()).transpose()?;
        if let Some((package, directory)) = package.as_ref().zip(directory.as_ref()) {
            symlink(
                std::mem::replace(&mut path, directory.path().join("debug")),
                directory.path().join("debug"),
            )?;
            symlink(own_path(package), path.with_extension("dwp"))?;
        }
        let resolver = ElfResolver::open_with_debug_dirs(&path, [""; 0])?;
        Ok(Self { resolver, modified: modified(&debug.elf.file), file: debug.elf.file })
    }

    /// Whether the file has been overwritten, and so describes other code now.
    pub fn has_changed(&self) -> bool {
        modified(&self.file) != self.modified
    }

    /// The first has an empty name if DWARF gives it none.
    pub fn places(&self, address: LinkAddress, options: NameOptions) -> Vec<Place> {
        let detail = if options.inlined || options.lines {
            FindSymOpts::CodeInfoAndInlined
        } else {
            FindSymOpts::Basic
        };
        let Ok(Ok(found)) = self.resolver.find_sym(address.0, &detail) else { return Vec::new() };
        let place = |name: &str, source: Option<&CodeInfo<'_>>| Place {
            function: function_name(name.as_bytes()),
            source: source
                .filter(|_| options.lines)
                .and_then(|source| Some((printable_path(&source.to_path()), source.line?))),
        };
        // Where DWARF has nothing, it falls back on the last symbol, however far back that is.
        let is_a_guess = found.size.is_none() && found.addr != 0;
        let outermost = place(if is_a_guess { "" } else { found.name }, found.code_info.as_deref());
        let inlined = found.inlined.iter().filter(|inlined| options.inlined && !inlined.name.is_empty());
        [outermost]
            .into_iter()
            .chain(inlined.map(|inlined| place(&inlined.name, inlined.code_info.as_ref())))
            .collect()
    }
}

fn modified(file: &File) -> Option<SystemTime> {
    file.metadata().and_then(|found| found.modified()).ok()
}

impl<'a> SharedLink<'a> {
    fn of(elf: &'a Elf) -> Option<Self> {
        /// The version and a flag come before the path in DWARF 5's form of the link.
        const STANDARD_HEADER: u64 = 3;
        let gnu = elf.section(".gnu_debugaltlink");
        let section = gnu.or_else(|| elf.section(".debug_sup"))?;
        let contents = elf.contents(section)?;
        let mut rest = Cursor(&contents);
        let before = rest.take(if gnu.is_some() { 0 } else { STANDARD_HEADER })?.to_vec();
        let path = OsStr::from_bytes(rest.c_string()?).into();
        Some(Self {
            section,
            before,
            path,
            after: rest.0.to_vec(),
            id: gnu.map(|_| BuildId(rest.0.to_vec())),
        })
    }
}

/// A copy of the file without its links, but for one to `shared`. `None` if it has no links.
fn redirect_links(elf: &Elf, shared: Option<(&SharedLink<'_>, &Elf)>) -> Result<Option<File>> {
    const LARGEST_COPY: Bytes = Bytes::mib(4096);
    let is_link = |section: &&SectionHeader| {
        [".gnu_debuglink", ".gnu_debugaltlink", ".debug_sup"].iter().any(|name| elf.has_name(section, name))
    };
    let links: Vec<_> = elf.sections.iter().filter(is_link).collect();
    if links.is_empty() {
        return Ok(None);
    }
    ensure!(elf.file.metadata()?.len() <= LARGEST_COPY.0, "it is larger than {} GiB", LARGEST_COPY.0 >> 30);
    let mut copy = memory_file()?;
    (&*elf.file).rewind()?;
    let end = io::copy(&mut io::Read::take(&*elf.file, LARGEST_COPY.0), &mut copy)?;
    for section in links {
        let set = |field: usize, bytes: &[u8]| copy.write_all_at(bytes, section.position.0 + field as u64);
        match shared.filter(|(link, _)| link.section.position == section.position) {
            Some((link, shared)) => {
                let contents =
                    [&link.before, own_path(&shared.file).as_os_str().as_bytes(), &[0], &link.after].concat();
                copy.write_all_at(&contents, end)?;
                set(offset_of!(SectionHeader64<Le>, sh_flags), &[0; 8])?;
                set(offset_of!(SectionHeader64<Le>, sh_offset), &end.to_le_bytes())?;
                set(offset_of!(SectionHeader64<Le>, sh_size), &(contents.len() as u64).to_le_bytes())?;
            }
            None => set(offset_of!(SectionHeader64<Le>, sh_name), &[0; 4])?,
        }
    }
    Ok(Some(copy))
}
