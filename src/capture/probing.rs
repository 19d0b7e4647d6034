//! What a source has to know of probes: where they go, and how many of their hits to keep.

use std::fs::File;
use std::sync::Arc;

use super::HandlerId;
use super::bpf::hits::WireHandler;
use crate::units::{FileOffset, Hertz};

/// These are fixed before the first probe is attached.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeSettings {
    pub pacing: Pacing,
    /// The kernel allocates room for the handlers in advance.
    pub max_handlers: u32,
    pub has_user_probes: bool,
    /// Hits that are alike may come as one, with their number as its weight, when the recording ends.
    pub counts_repeats: bool,
    /// The rest are for the BPF code of single actions. `c/shared.h` describes them.
    pub tracks_frees: bool,
    pub file_kinds: u32,
    pub times_io: bool,
    pub names_files: bool,
}

/// Which hits are kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pacing {
    #[default]
    All,
    OneIn(u64),
    /// All are sent, to be counted. Under load only some have their stack, at least one in this many.
    StacksForOneIn(u64),
    About(Hertz),
    /// All, until that costs too much.
    WithinBudget,
}

pub struct Attachment<'a> {
    pub site: &'a Site,
    /// Errors give this name.
    pub name: &'a str,
    pub handler: WireHandler,
}

#[derive(Clone, Debug)]
pub struct Site {
    pub point: Point,
    pub handler: HandlerId,
}

#[derive(Clone, Debug)]
pub enum Point {
    /// The kernel counts attached probes in the semaphore, by which a program knows to fire.
    Code {
        file: Arc<File>,
        offset: FileOffset,
        semaphore: Option<FileOffset>,
    },
    Tracepoint {
        id: u64,
    },
    SystemCall {
        number: u32,
        is_exit: bool,
    },
    KernelFunction {
        name: String,
        is_return: bool,
    },
}
