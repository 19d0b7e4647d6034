//! The names that runtimes log for the code that they generate.

pub mod jitdump;
mod log;
pub mod perf_map;
mod symbols;
mod table;

use std::ops::Range;

pub use log::JitLogs;
pub use symbols::{JitEntry, JitSymbols};
pub use table::{Jit, JitId, Jits};

use crate::units::{Address, Pid, Timestamp};

/// One record of a log.
#[derive(Debug, PartialEq, Eq)]
pub struct Announcement<'a> {
    pub range: Range<Address>,
    pub code: JitCode<'a>,
    /// This is absent if the log does not say.
    pub time: Option<Timestamp>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum JitCode<'a> {
    Named(&'a [u8]),
    MovedFrom(Address),
}

/// A runtime that generates code.
pub struct JitRuntime {
    pub name: &'static str,
    /// These are its files' names, up to the first dot.
    pub files: &'static [&'static str],
    /// A file that exports one of these has it too, whatever its name.
    pub exports: &'static [&'static str],
    /// The language of this name in `runtime/` reads most versions without any log.
    pub has_reader: bool,
    /// It writes its whole map afresh, and only when it is asked to.
    pub writes_snapshots: bool,
    /// Returns `None` if it has no log, or has been told to write one already.
    pub how_to_name: fn(Pid) -> Option<String>,
    pub frame_pointers: FramePointers,
    /// Tells from a name in its log whether that code comes from a compiler that inlines.
    pub may_inline: fn(&str) -> bool,
    /// Decodes a name from its log, and leaves out what changes between runs.
    pub decode_name: Option<DecodeName>,
}

pub type DecodeName = fn(&[u8]) -> String;

pub enum FramePointers {
    Kept,
    KeptWith(FramePointerFlag),
    Unknown,
}

/// Without this flag, a runtime's stacks can look whole, and skip callers all the same.
pub struct FramePointerFlag {
    pub flag: &'static str,
    pub advice: &'static str,
}
