//! A process as a core dump has it.

mod files;
mod unpack;

use std::fs::File;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use anyhow::Result;

pub use self::files::FileSearch;
use super::Inferior;
use crate::arch::{Processor, aarch64};
use crate::elf::core::CoreFile;
use crate::memory::ProcessMemory;
use crate::process::AddressSpace;
use crate::procfs::maps::MapEntry;
use crate::text::bytes;
use crate::units::{Address, Bytes, FileKey, FileOffset};
use crate::warning::Warning;

pub struct Core {
    pub headers: CoreFile,
    file: File,
    written: SystemTime,
    /// A core leaves out the code and the constants, which are in these files.
    space: OnceLock<Arc<AddressSpace>>,
}

impl Core {
    pub fn open(path: &Path) -> Result<Self> {
        let file = unpack::seekable(path)?;
        Ok(Self {
            headers: CoreFile::read(&file)?,
            file,
            written: path.metadata()?.modified()?,
            space: OnceLock::new(),
        })
    }

    pub fn into_inferior(self, search: &FileSearch<'_>, warnings: &mut Vec<Warning>) -> Inferior {
        warnings.extend(self.what_is_missing());
        let space = Arc::new(search.address_space(&self, warnings));
        let _ = self.space.set(space.clone());
        let core = Arc::new(self);
        Inferior {
            pid: core.headers.pid,
            name: core.headers.name.clone(),
            processor: core.headers.processor,
            memory: core.clone(),
            mappings: core.mappings(),
            space,
            root: search.root.clone(),
            debug_dirs: search.debug_dirs.clone(),
            core: Some(core),
        }
    }

    fn what_is_missing(&self) -> Option<Warning> {
        let CoreFile { cut_off, has_all_notes, ref segments, .. } = self.headers;
        let length = self.file.metadata().ok()?.len();
        let first_cut = segments.iter().find(|segment| {
            segment.dumped > Bytes(0) && segment.offset.0.saturating_add(segment.dumped.0) > length
        });
        let memory = first_cut.map(|segment| {
            format!(
                "the memory from {} on",
                segment.range.start.offset(length.saturating_sub(segment.offset.0) as i64)
            )
        });
        let missing = Vec::from_iter(
            memory.into_iter().chain((!has_all_notes).then(|| "some threads or mappings".into())),
        );
        let problem = if cut_off > Bytes(0) {
            format!("is cut off by {}", bytes(cut_off))
        } else {
            "is damaged".into()
        };
        (!missing.is_empty()).then(|| {
            Warning::new(format!("the core {problem}, and lacks {}", missing.join(", and ")))
                .remedy("for the next one, check ulimit -c, coredump.conf and the space on its disk")
        })
    }

    fn mappings(&self) -> Vec<MapEntry> {
        let CoreFile { files, segments, .. } = &self.headers;
        let of_files = files.iter().map(|file| MapEntry {
            range: file.range.clone(),
            offset: file.offset,
            file: FileKey::default(),
            path: file.path.clone(),
            executable: self.headers.segment_of(file.range.start).is_some_and(|segment| segment.is_code),
        });
        let anonymous = segments.iter().filter(|segment| {
            files.binary_search_by_key(&segment.range.start, |file| file.range.start).is_err()
        });
        let anonymous = anonymous.map(|segment| MapEntry {
            range: segment.range.clone(),
            offset: FileOffset(0),
            file: FileKey::default(),
            path: Default::default(),
            executable: segment.is_code,
        });
        let mut all = Vec::from_iter(of_files.chain(anonymous));
        all.sort_by_key(|mapping| mapping.range.start);
        all
    }

    /// Returns how much the core itself has from `address` on, in one piece, and where that is.
    pub fn dumped_from(&self, address: Address) -> Option<(FileOffset, Bytes)> {
        let segment = self.headers.segment_of(address)?;
        let within = address.0 - segment.range.start.0;
        let rest = segment.dumped.0.checked_sub(within).filter(|&rest| rest > 0)?;
        Some((FileOffset(segment.offset.0.checked_add(within)?), Bytes(rest)))
    }

    /// Reads one piece, as far as a core that is cut off has it.
    pub fn dumped(&self, address: Address, most: Bytes) -> Vec<u8> {
        let Some((offset, rest)) = self.dumped_from(address) else { return Vec::new() };
        let in_file = self.file.metadata().map_or(0, |found| found.len().saturating_sub(offset.0));
        let mut bytes = vec![0; rest.min(most).0.min(in_file) as usize];
        self.file.read_exact_at(&mut bytes, offset.0).map_or(Vec::new(), |()| bytes)
    }

    pub fn untagged(&self, address: Address) -> Address {
        if self.headers.processor == Processor::Aarch64 { aarch64::untagged(address) } else { address }
    }
}

impl ProcessMemory for Core {
    fn read(&self, address: Address, mut buffer: &mut [u8]) -> Option<()> {
        let mut address = self.untagged(address);
        while !buffer.is_empty() {
            let wanted = Bytes(buffer.len() as u64);
            let length = match self.dumped_from(address) {
                Some((offset, rest)) => {
                    let length = rest.min(wanted).0 as usize;
                    self.file.read_exact_at(&mut buffer[..length], offset.0).ok().map(|()| length)?
                }
                None => {
                    let constant = self.space.get()?.constant(address, wanted)?;
                    buffer.get_mut(..constant.len())?.copy_from_slice(&constant);
                    constant.len()
                }
            };
            buffer = buffer.split_off_mut(length..).filter(|_| length > 0)?;
            address = Address(address.0.checked_add(length as u64)?);
        }
        Some(())
    }

    /// Nothing tells whether the sources are still those that the process ran.
    fn source_lines(&self, _: &str, _: RangeInclusive<u32>) -> Vec<String> {
        Vec::new()
    }
}
