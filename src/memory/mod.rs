//! Reading a process's memory and its source files, from outside and without stopping it.

mod page_cache;

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustc_hash::FxHashSet;

pub use self::page_cache::{PAGE_BYTES, PageCache};
use crate::arch::native;
use crate::host::{FileKind, Links, host};
use crate::procfs::{self, Stat};
use crate::text::until_nul;
use crate::units::{Address, Bytes, Pid, Tid};

pub trait ProcessMemory: Send + Sync {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()>;

    /// Lines count from one. Returns fewer where the file ends, and none if it may not be what the process runs.
    fn source_lines(&self, path: &str, numbers: RangeInclusive<u32>) -> Vec<String>;

    /// Tells whether the process has ended or begun another program since it was first read. No read succeeds then.
    fn is_gone(&self) -> bool {
        false
    }
}

impl dyn ProcessMemory + '_ {
    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        const MAX_BYTES: Bytes = Bytes::mib(4);
        let mut bytes = vec![0; Some(length).filter(|&length| Bytes(length) <= MAX_BYTES)? as usize];
        self.read(Address(address), &mut bytes).map(|()| bytes)
    }

    pub fn source_line(&self, path: &str, number: u32) -> Option<String> {
        self.source_lines(path, number..=number).pop()
    }

    pub fn words<const COUNT: usize>(&self, address: u64) -> Option<[u64; COUNT]> {
        let mut words = [0; COUNT];
        self.read(Address(address), bytemuck::cast_slice_mut(&mut words)).map(|()| words)
    }

    pub fn array<const LENGTH: usize>(&self, address: u64) -> Option<[u8; LENGTH]> {
        let mut bytes = [0; LENGTH];
        self.read(Address(address), &mut bytes).map(|()| bytes)
    }

    /// Gives the nodes of a circular list in order, without its head. Each starts with its next and its previous one.
    /// A node that has just left the list no longer leads on, so the walk then takes a step back.
    pub fn ring(&self, head: u64) -> Option<Vec<u64>> {
        const MAX_NODES: usize = 1 << 22;
        const MAX_STEPS_BACK: usize = 1 << 14;
        let (mut path, mut steps_back) = (Vec::new(), 0);
        while path.len() < MAX_NODES && steps_back < MAX_STEPS_BACK {
            let last = path.last().copied().unwrap_or(head);
            let next = self.word(last, 0u8);
            if next == head {
                // A node that has moved meanwhile may have been met twice.
                let mut seen = FxHashSet::default();
                path.retain(|&node| seen.insert(node));
                return Some(path);
            }
            if self.word(next, 8u8) == last {
                path.push(next);
            } else {
                path.pop();
                steps_back += 1;
            }
        }
        None
    }

    /// Reads up to a NUL, or to `most` bytes. It goes by pages, since the one after the text may not be mapped.
    pub fn c_string(&self, address: u64, most: usize) -> Option<Vec<u8>> {
        const PIECE: u64 = 256;
        let mut text = Vec::new();
        while text.len() < most {
            let next = address.checked_add(text.len() as u64)?;
            let piece = self.bytes(next, (PIECE - next % PIECE).min((most - text.len()) as u64))?;
            text.extend(until_nul(&piece));
            if piece.contains(&0) {
                break;
            }
        }
        Some(text)
    }

    /// Returns zero if it cannot be read.
    pub fn word(&self, base: u64, offset: impl Into<u64>) -> u64 {
        self.words(base.wrapping_add(offset.into())).map_or(0, |[word]| word)
    }
}

impl<Memory: ProcessMemory + ?Sized> ProcessMemory for Arc<Memory> {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()> {
        (**self).read(address, buffer)
    }

    fn source_lines(&self, path: &str, numbers: RangeInclusive<u32>) -> Vec<String> {
        (**self).source_lines(path, numbers)
    }

    fn is_gone(&self) -> bool {
        (**self).is_gone()
    }
}

pub struct LiveMemory {
    pid: Pid,
    file: OnceLock<Option<File>>,
}

impl LiveMemory {
    pub fn of(pid: Pid) -> Self {
        Self { pid, file: OnceLock::new() }
    }

    fn file(&self) -> Option<&File> {
        // Once the main thread has gone, only the others reach the memory.
        let open = || {
            let tids = [Tid(self.pid.0)]
                .into_iter()
                .chain(std::iter::once(self.pid).flat_map(procfs::threads).map(|task| task.tid));
            tids.flat_map(|tid| host().open_memory(&procfs::path(tid, "mem"))).find(has_memory)
        };
        self.file.get_or_init(open).as_ref()
    }

    /// A file that has changed since the process started may not be what it runs.
    fn source(&self, path: &str) -> Option<File> {
        /// The clocks that are compared are coarse.
        const SLACK: Duration = Duration::from_secs(1);
        let tid = Tid(self.pid.0);
        let path: PathBuf = if path.starts_with('/') {
            path.into()
        } else {
            host().read_link(&procfs::path(tid, "cwd")).ok()?.join(path)
        };
        let root = host().root(&procfs::path(tid, "root")).ok()?;
        let file = host().open_in(&root, &path, Links::Followed).ok()?;
        let age = host().uptime().saturating_sub(Stat::of_process(self.pid)?.started);
        // Copying tools keep the time of the last write, and a release may be switched by a link.
        let within_root =
            |part: &Path| procfs::path(tid, "root").join(part.strip_prefix("/").unwrap_or(part));
        let parts = path.ancestors().flat_map(|part| host().status(&within_root(part), Links::NotFollowed));
        let all = parts.filter(|part| part.kind == FileKind::Link).chain([host().file_status(&file).ok()?]);
        let file_age = host().date().duration_since(all.map(|part| part.changed).max()?).unwrap_or_default();
        (file_age + SLACK >= age).then_some(file)
    }
}

/// The file stays with the address space that it was opened on. It is empty once that is gone, whereas an address that
/// is only not mapped gives an error.
fn has_memory(file: &File) -> bool {
    !matches!(host().read_at(file, &mut [0], 0), Ok(0))
}

impl ProcessMemory for LiveMemory {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()> {
        host().read_exact_at(self.file()?, buffer, native::untagged(address).0).ok()
    }

    fn is_gone(&self) -> bool {
        !self.file().is_some_and(has_memory)
    }

    fn source_lines(&self, path: &str, numbers: RangeInclusive<u32>) -> Vec<String> {
        const MAX_FILE_BYTES: Bytes = Bytes::mib(8);
        let Some(file) = self.source(path) else { return Vec::new() };
        let lines =
            BufReader::new(host().reader(file).take(MAX_FILE_BYTES.0)).split(b'\n').map_while(Result::ok);
        let wanted = (1..=*numbers.end()).zip(lines).filter(|(number, _)| numbers.contains(number));
        wanted.map(|(_, line)| String::from_utf8_lossy(&line).into()).collect()
    }
}
