//! Finding the very files that a dumped process had mapped. The core has the first page of each, with its build id.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::elf::PT_LOAD;
use rustc_hash::FxHashMap;

use super::Core;
use crate::elf::core::MappedFile;
use crate::elf::debuginfod::{self, Debuginfod, Downloads};
use crate::elf::headers::BuildId;
use crate::elf::{Binary, Elf};
use crate::host::{Links, Root, host, memory_file};
use crate::process::{AddressSpace, Contents, without_deleted_mark};
use crate::text::printable_path;
use crate::units::{Address, BinaryId, Bytes, FileOffset};
use crate::warning::Warning;

const FIRST_PAGE: Bytes = Bytes::kib(4);

pub struct FileSearch<'a> {
    /// The paths in the core are taken to be under this.
    pub root: Arc<Root>,
    /// The user has named the root, and so vouches for files that cannot be checked.
    pub is_root_chosen: bool,
    pub debug_dirs: Arc<[PathBuf]>,
    pub user: &'a dyn Downloads,
}

/// Why a file is not used, or is used without proof.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Doubt {
    Absent,
    AnotherBuild,
    Unchecked,
    Trusted,
    NoBuildId,
}

fn file_of(bytes: &[u8]) -> Option<File> {
    memory_file().ok().filter(|file| file.write_all_at(bytes, 0).is_ok())
}

impl FileSearch<'_> {
    pub(super) fn address_space(&self, core: &Core, warnings: &mut Vec<Warning>) -> AddressSpace {
        /// Each is held open.
        const MAX_FILES: usize = 4096;
        let (mut space, mut doubts) = (AddressSpace::default(), Vec::new());
        let mut debuginfod = Debuginfod::from_environment();
        let mut ids = (0..).map(BinaryId);
        let mut binary = |path: &Path, file| {
            Arc::new(Binary::new(
                ids.next().unwrap_or_default(),
                path.into(),
                self.root.clone(),
                file,
                self.debug_dirs.clone(),
            ))
        };
        for segment in core.headers.segments.iter().filter(|segment| segment.is_code) {
            space.map(segment.range.clone(), Contents::Jit);
        }
        let mut by_path = FxHashMap::<&Path, Vec<&MappedFile>>::default();
        core.headers.files.iter().for_each(|mapped| by_path.entry(&mapped.path).or_default().push(mapped));
        let mut files = Vec::from_iter(by_path);
        files.sort_by_key(|(_, parts)| parts[0].range.start);
        for (path, parts) in files.into_iter().take(MAX_FILES) {
            let path = without_deleted_mark(path);
            let starts = Vec::from_iter(
                parts
                    .iter()
                    .filter(|part| part.offset == FileOffset(0))
                    .map(|part| part.range.start)
                    .take(16),
            );
            let page = starts
                .iter()
                .map(|&start| core.dumped(start, FIRST_PAGE))
                .find(|page| page.len() as u64 == FIRST_PAGE.0);
            let headers = page.as_deref().and_then(file_of).and_then(|file| Elf::open(file.into()));
            let is_code = |part: &&&MappedFile| {
                core.headers.segment_of(part.range.start).is_some_and(|segment| segment.is_code)
            };
            if headers.is_none() && (page.is_some() || !parts.iter().any(|part| is_code(&part))) {
                continue;
            }
            let (found, doubt) = self.find(
                core,
                path,
                page.as_deref(),
                headers.as_ref().and_then(Elf::build_id),
                &mut debuginfod,
            );
            doubts.extend(doubt.map(|doubt| (doubt, path)));
            let binary = binary(path, found.and_then(|elf| elf.file.try_clone().ok()));
            let code: Vec<_> = match headers.as_ref().or(binary.elf()) {
                // gcore says nothing of the mappings that it leaves out, so the file has to tell which are code.
                Some(elf) => parts
                    .iter()
                    .filter(|part| starts.iter().any(|&start| is_code_of(elf, start, part)))
                    .collect(),
                None => parts.iter().filter(is_code).collect(),
            };
            code.into_iter()
                .for_each(|part| space.map(part.range.clone(), Contents::File(binary.clone(), part.offset)));
        }
        if let Some(vdso) = core.headers.vdso.and_then(|start| core.headers.segment_of(start)) {
            let image = file_of(&core.dumped(vdso.range.start, Bytes::mib(1)));
            space.map(vdso.range.clone(), Contents::File(binary(Path::new("[vdso]"), image), FileOffset(0)));
        }
        warnings.extend(explain(&doubts));
        space
    }

    fn find(
        &self,
        core: &Core,
        path: &Path,
        page: Option<&[u8]>,
        id: Option<BuildId>,
        debuginfod: &mut Debuginfod,
    ) -> (Option<Elf>, Option<Doubt>) {
        let by_id = id.as_ref().map(|id| {
            let hex = id.hex();
            Path::new(".build-id").join(&hex[..2]).join(&hex[2..])
        });
        let in_root = [path.into()].into_iter().chain(
            by_id.iter().flat_map(|link| ["/usr/lib", "/usr/lib/debug"].map(|top| Path::new(top).join(link))),
        );
        let names = || path.file_name().map(Path::new).into_iter().chain(by_id.as_deref());
        let in_dirs = self
            .debug_dirs
            .iter()
            .flat_map(|directory| names().flat_map(|name| host().open(&directory.join(name))));
        let files = in_root
            .flat_map(|path: PathBuf| host().open_in(&self.root, &path, Links::Followed))
            .chain(in_dirs);
        let mut candidates = files.filter_map(|file| Elf::open(file.into())).peekable();
        let doubt = if candidates.peek().is_some() { Doubt::AnotherBuild } else { Doubt::Absent };
        // A file of debug information has the same build id, and no code.
        let has_code = |elf: &Elf| {
            elf.sections.iter().all(|section| !section.is_code() || section.kind != object::elf::SHT_NOBITS)
        };
        let (found, doubt_if_found) = match (&id, page) {
            (Some(id), _) => {
                let on_disk = candidates.find(|elf| elf.build_id().as_ref() == Some(id) && has_code(elf));
                (on_disk.or_else(|| debuginfod.fetch_binary(id, path, self.user).filter(has_code)), None)
            }
            (None, Some(page)) => {
                let mut start = vec![0; page.len()];
                // A small change to a program leaves its headers as they were.
                let is_newer = |elf: &Elf| {
                    elf.file
                        .metadata()
                        .and_then(|found| found.modified())
                        .is_ok_and(|time| time > core.written)
                };
                let found = candidates
                    .filter(|elf| self.is_root_chosen || !is_newer(elf))
                    .find(|elf| elf.file.read_at(&mut start, 0).is_ok() && start == page);
                // Go's own build id is in that page.
                let is_sure = found.as_ref().is_some_and(|elf| elf.section(".note.go.buildid").is_some());
                (found, (!is_sure).then_some(Doubt::NoBuildId))
            }
            (None, None) if self.is_root_chosen => (candidates.next(), Some(Doubt::Trusted)),
            (None, None) => return (None, Some(Doubt::Unchecked)),
        };
        let doubt = if found.is_some() { doubt_if_found } else { Some(doubt) };
        (found, doubt)
    }
}

/// Tells whether `part` is a mapping of code, if the file was loaded at `start`.
fn is_code_of(elf: &Elf, start: Address, part: &MappedFile) -> bool {
    let Some(first) = elf.segment(PT_LOAD) else { return false };
    let bias = start.0.wrapping_sub(first.address.0.wrapping_sub(first.offset.0));
    elf.segments.iter().filter(|segment| segment.kind == PT_LOAD && segment.is_code).any(|code| {
        let from = bias.wrapping_add(code.address.0);
        let is_in_step = from.wrapping_sub(code.offset.0) == part.range.start.0.wrapping_sub(part.offset.0);
        is_in_step && part.range.start.0 < from.saturating_add(code.size.0) && from < part.range.end.0
    })
}

fn explain(doubts: &[(Doubt, &Path)]) -> Vec<Warning> {
    const LISTED: usize = 3;
    let elsewhere = match debuginfod::has_servers() {
        true => "give --sysroot with the files of that machine or container, or --debug-dir",
        false => {
            "give --sysroot with the files of that machine or container, --debug-dir, or DEBUGINFOD_URLS"
        }
    };
    let sentences = [
        (Doubt::Absent, "these files were not found", elsewhere),
        (
            Doubt::AnotherBuild,
            "these files are not used, since they are other builds than the process ran",
            elsewhere,
        ),
        (
            Doubt::Unchecked,
            "these files are not used, since the core lacks their build ids",
            "--sysroot / would use them unchecked",
        ),
        (
            Doubt::Trusted,
            "these files are used unchecked, since the core lacks their build ids",
            "names are wrong if they have changed",
        ),
        (
            Doubt::NoBuildId,
            "these files have no build id, so only their headers and their age could be checked",
            "link with --build-id",
        ),
    ];
    let warning = |(kind, problem, remedy): (Doubt, &str, &str)| {
        let paths = Vec::from_iter(
            doubts.iter().filter(|(doubt, _)| *doubt == kind).map(|(_, path)| printable_path(path)),
        );
        let more =
            if paths.len() > LISTED { format!(" and {} more", paths.len() - LISTED) } else { String::new() };
        let listed = paths.chunks(LISTED).next()?.join(", ");
        Some(Warning::new(format!("{problem}: {listed}{more}")).remedy(remedy))
    };
    sentences.into_iter().filter_map(warning).collect()
}
