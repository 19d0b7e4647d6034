//! Finding a binary's debug information on disk.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Elf;
use super::headers::{BuildId, credible_size};
use crate::host::{Links, Root, host};
use crate::text::printable_path;
use crate::units::Bytes;

const SYSTEM_DIR: &str = "/usr/lib/debug";

pub struct DebugSearch<'a> {
    /// That of the process. A path that comes from one of its files is only followed inside it.
    pub root: &'a Root,
    /// The user's own, which come first.
    pub extra_dirs: &'a [PathBuf],
}

pub struct DebugFile {
    pub elf: Elf,
    pub path: PathBuf,
}

impl DebugSearch<'_> {
    /// The places for `relative` under a debug directory: the user's, the target's, and this system's.
    fn in_debug_dirs(&self, relative: PathBuf) -> impl Iterator<Item = (File, PathBuf)> {
        let system = Path::new(SYSTEM_DIR).join(&relative);
        let stays_inside = !relative.components().any(|part| part == std::path::Component::ParentDir);
        let ours = move |path: PathBuf| Some((host().open(stays_inside.then_some(&path)?).ok()?, path));
        let extra = self.extra_dirs.iter().filter_map(move |directory| ours(directory.join(&relative)));
        extra.chain(self.in_root(system.clone())).chain(std::iter::once(system).filter_map(ours))
    }

    fn in_root(&self, path: PathBuf) -> impl Iterator<Item = (File, PathBuf)> {
        std::iter::once(path)
            .filter_map(|path| Some((host().open_in(self.root, &path, Links::Followed).ok()?, path)))
    }

    fn by_build_id(&self, id: Option<&BuildId>) -> impl Iterator<Item = (File, PathBuf)> {
        let paths = id.map(BuildId::hex).into_iter().filter_map(|hex| {
            let (first, rest) = hex.split_at_checked(2)?;
            Some(PathBuf::from(format!(".build-id/{first}/{rest}.debug")))
        });
        paths.flat_map(|path| self.in_debug_dirs(path))
    }

    /// A file called `name` that belongs with the binary at `binary`.
    pub fn by_name(&self, binary: &Path, name: &OsStr) -> impl Iterator<Item = (File, PathBuf)> + use<'_> {
        let name = Path::new(name).file_name().unwrap_or_default();
        let directory = binary.parent().unwrap_or(Path::new("/"));
        let mirrored = directory.strip_prefix("/").unwrap_or(directory).join(name);
        let beside =
            self.in_root(directory.join(name)).chain(self.in_root(directory.join(".debug").join(name)));
        self.in_debug_dirs(name.into()).chain(beside).chain(self.in_debug_dirs(mirrored))
    }

    /// The separate debug file of `binary`, which is at `path`. Says in `notes` which were stale.
    pub fn debug_file(&self, binary: &Elf, path: &Path, notes: &mut Vec<String>) -> Option<DebugFile> {
        let (id, link) = (binary.build_id(), binary.debug_link());
        let is_match = |candidate: &Elf| match (&id, candidate.build_id(), &link) {
            (Some(id), Some(theirs), _) => *id == theirs,
            (_, _, Some((_, checksum))) => checksum_of(&candidate.file) == Some(*checksum),
            _ => false,
        };
        let linked = link.iter().flat_map(|(name, _)| self.by_name(path, OsStr::from_bytes(name)));
        // A user may also give the directory of a build, with the binary as it was before stripping.
        let name = path.file_name().unwrap_or_default();
        let unlinked = self
            .extra_dirs
            .iter()
            .flat_map(|dir| [dir.join(name), dir.join(name).with_added_extension("debug")]);
        let unlinked = unlinked.filter_map(|path| Some((host().open(&path).ok()?, path)));
        let (mut stale, mut symbols_only) = (None, None);
        for (file, found_at) in self.by_build_id(id.as_ref()).chain(linked).chain(unlinked) {
            match Elf::open(Arc::new(file)) {
                Some(elf) if !is_match(&elf) => stale = stale.or(Some(found_at)),
                Some(elf) if elf.has_dwarf() => return Some(DebugFile { elf, path: found_at }),
                // This may be the binary itself.
                Some(elf) if elf.section(".symtab").is_some() => {
                    symbols_only = symbols_only.or(Some(DebugFile { elf, path: found_at }))
                }
                _ => {}
            }
        }
        notes.extend(stale.map(|stale| {
            format!(
                "skipped the stale debug file {}: it is from another build of {}",
                printable_path(&stale),
                printable_path(path)
            )
        }));
        symbols_only
    }

    /// The file that dwz moved shared information to. `link` is the path that `debug` gives for it.
    pub fn shared_file(&self, debug: &Path, link: &Path, id: Option<&BuildId>) -> Option<Elf> {
        let linked = debug.parent().unwrap_or(Path::new("/")).join(link);
        let under_debug_dir = linked.strip_prefix(SYSTEM_DIR).map(Path::to_owned).into_iter();
        let candidates = self
            .in_root(linked.clone())
            .chain(under_debug_dir.flat_map(|relative| self.in_debug_dirs(relative)))
            .chain(self.by_build_id(id))
            .chain(self.by_name(debug, link.as_os_str()));
        candidates
            .filter_map(|(file, _)| Elf::open(Arc::new(file)))
            .find(|elf| id.is_none() || elf.build_id().as_ref() == id)
    }
}

fn checksum_of(file: &File) -> Option<u32> {
    let length =
        Some(host().file_status(file).ok()?.size.0).filter(|&length| Bytes(length) <= credible_size(file))?;
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; 1 << 16]);
    for offset in (0..length).step_by(buffer.len()) {
        let part = &mut buffer[..(length - offset).min(1 << 16) as usize];
        host().read_exact_at(file, part, offset).ok()?;
        hasher.update(part);
    }
    Some(hasher.finalize())
}
