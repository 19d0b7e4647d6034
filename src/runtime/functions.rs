//! Naming the functions that a walker has fingerprinted by their contents.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::cache::{Cache, CodeKey};
use super::{Freed, Names, ScriptSample};
use crate::memory::ProcessMemory;
use crate::profile::{Frame, LabelId, Mark, ScriptCode};
use crate::sys::walker::ScriptEntry;
use crate::units::{Address, Bytes};

pub const TOP_LEVEL: &str = "[top level]";
pub const MAX_NAME_BYTES: u64 = 4096;

#[derive(Default)]
pub struct Function {
    pub name: String,
    /// A function that is written in C has none.
    pub file: Option<String>,
    pub first_line: u32,
    pub mark: Option<Mark>,
    /// These are positions in its code, in order, each with the line that starts there.
    pub lines: Vec<(u32, u32)>,
}

/// Where in its function a frame is.
#[derive(Clone, Copy)]
pub enum CodePosition {
    Unknown,
    Line(u32),
    Position(u32),
}

impl Function {
    pub fn in_c(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn in_file(name: String, file: String, first_line: u32) -> Self {
        Self { name, file: Some(file), first_line, ..Self::default() }
    }

    pub fn frame(&self, place: CodePosition) -> Frame {
        let Some(file) = &self.file else {
            return Frame::built_in(&self.name);
        };
        let line = match place {
            CodePosition::Unknown => None,
            CodePosition::Line(line) => Some(line),
            CodePosition::Position(position) => self.lines
                [..self.lines.partition_point(|&(start, _)| start <= position)]
                .last()
                .map(|&(_, line)| line),
        };
        Frame::script(&self.name, file, line.filter(|&line| line > 0).unwrap_or(self.first_line), self.mark)
    }

    fn size(&self) -> Bytes {
        Bytes((self.name.len() + self.file.as_ref().map_or(0, String::len) + 8 * self.lines.len()) as u64)
    }
}

/// They are kept by fingerprint alone, so one that moves, or is compiled anew for each request, is read only once.
pub struct Functions {
    known: Cache<u64, Function>,
    marks: Cache<CodeKey, Mark>,
    /// Tells them from those of another process.
    serial: u64,
}

impl Default for Functions {
    fn default() -> Self {
        Self { known: Cache::default(), marks: Cache::default(), serial: fastrand::u64(..) }
    }
}

impl Functions {
    /// What `read` finds is kept only if the very bytes that it saw give the entry's fingerprint.
    pub fn get(
        &self,
        sample: &ScriptSample<'_>,
        entry: &ScriptEntry,
        read: impl FnOnce(&dyn ProcessMemory) -> Option<Function>,
    ) -> Result<Arc<Function>, Freed> {
        let read = || {
            let memory = Frozen::of(sample.memory);
            (sample.fingerprint(&memory, entry) == entry.fingerprint).then(|| read(&memory))?
        };
        self.known.get(entry.fingerprint, read, Function::size)
    }

    pub fn label(
        &self,
        sample: &ScriptSample<'_>,
        key: (u64, CodePosition),
        names: &mut Names,
        function: impl FnOnce() -> Result<Arc<Function>, Freed>,
    ) -> Result<Option<LabelId>, Freed> {
        self.remembered(sample, key, names, |place| Ok(function()?.frame(place)))
    }

    /// Labels a function whose fingerprint may be that of another on its line. Only the address of its `code` tells them
    /// apart, and `mark` reads from there.
    pub fn label_on_shared_line(
        &self,
        sample: &ScriptSample<'_>,
        (fingerprint, code, place): (u64, Address, CodePosition),
        names: &mut Names,
        function: impl FnOnce() -> Result<Arc<Function>, Freed>,
        mark: impl FnOnce() -> Option<Mark>,
    ) -> Result<Option<LabelId>, Freed> {
        self.remembered(sample, (fingerprint ^ code.0, place), names, |place| {
            let mark = self.marks.get((code, fingerprint), mark, |_| Bytes(0));
            let mark = mark.ok().as_deref().copied();
            Ok(function()?
                .frame(place)
                .with_script_code(|code| ScriptCode { mark: mark.or(code.mark), ..code.clone() }))
        })
    }

    fn remembered(
        &self,
        sample: &ScriptSample<'_>,
        (fingerprint, place): (u64, CodePosition),
        names: &mut Names,
        frame: impl FnOnce(CodePosition) -> Result<Frame, Freed>,
    ) -> Result<Option<LabelId>, Freed> {
        let place = if sample.lines { place } else { CodePosition::Unknown };
        let number = match place {
            CodePosition::Unknown => 0,
            CodePosition::Line(line) => 1 << 32 | u64::from(line),
            CodePosition::Position(position) => 2 << 32 | u64::from(position),
        };
        names.remembered([self.serial, fingerprint, number], || frame(place).map(Some))
    }
}

/// A process's memory, in which each byte stays as it was when it was first read.
pub struct Frozen<'a> {
    live: &'a dyn ProcessMemory,
    blocks: Mutex<FxHashMap<u64, Option<Vec<u8>>>>,
}

impl<'a> Frozen<'a> {
    pub fn of(live: &'a dyn ProcessMemory) -> Self {
        Self { live, blocks: Mutex::default() }
    }
}

impl ProcessMemory for Frozen<'_> {
    fn read(&self, Address(mut at): Address, mut buffer: &mut [u8]) -> Option<()> {
        const BLOCK: u64 = 256;
        /// Only text and tables are this long, and no fingerprint covers those.
        const MAX_FROZEN: usize = 2 * MAX_NAME_BYTES as usize;
        if buffer.len() > MAX_FROZEN {
            return self.live.read(Address(at), buffer);
        }
        let mut blocks = self.blocks.lock().unwrap_or_else(PoisonError::into_inner);
        while !buffer.is_empty() {
            let start = at / BLOCK * BLOCK;
            let block = blocks.entry(start).or_insert_with(|| self.live.bytes(start, BLOCK)).as_ref()?;
            let part = &block[(at - start) as usize..];
            let part = &part[..part.len().min(buffer.len())];
            buffer.split_off_mut(..part.len())?.copy_from_slice(part);
            at = start.checked_add(BLOCK)?;
        }
        Some(())
    }

    fn source_lines(&self, path: &str, numbers: RangeInclusive<u32>) -> Vec<String> {
        self.live.source_lines(path, numbers)
    }
}

pub fn text(memory: &dyn ProcessMemory, address: u64, length: u64) -> Option<String> {
    Some(decoded(&memory.bytes(address, length.min(MAX_NAME_BYTES))?))
}

/// Bytes that are not UTF-8 are written as `\xf6`, so that names that differ only in those stay apart.
pub fn decoded(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// Puts something else in the place of each address in a name, since those differ between runs.
pub fn without_addresses(name: &str, replacement: impl Fn() -> String) -> String {
    const MIN_DIGITS: usize = 8;
    let mut parts = name.split("0x");
    let mut stable = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_hexdigit());
        stable +=
            &if part.len() - rest.len() >= MIN_DIGITS { replacement() + rest } else { format!("0x{part}") };
    }
    stable
}
