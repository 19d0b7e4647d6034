//! The allocators whose returns are not probed. A probe on a `ret` costs several times as much as one on an entry,
//! and only `--leaks` needs the block.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use rustc_hash::FxHashMap;

use crate::elf::Binary;
use crate::process::AddressSpace;
use crate::units::{FileKey, FileOffset, LinkAddress};
use crate::unwind::UserFrame;

/// Their code. What is asked for from within it is a part of a call that has been counted.
#[derive(Default)]
pub struct Unwatched(Mutex<FxHashMap<FileKey, Bodies>>);

type Bodies = Vec<Range<FileOffset>>;

impl Unwatched {
    /// Returns where the bodies are in the file.
    pub fn set(&self, binary: &Binary, bodies: &[Range<LinkAddress>]) -> Bodies {
        let in_file = |body: &Range<LinkAddress>| {
            let (start, _) = binary.elf()?.locate(body.start)?;
            Some(start..FileOffset(start.0.checked_add(body.end.0.checked_sub(body.start.0)?)?))
        };
        let ranges = Vec::from_iter(bodies.iter().filter_map(in_file));
        let mut files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        files.extend(binary.identity.filter(|_| !ranges.is_empty()).map(|file| (file, ranges.clone())));
        ranges
    }

    pub fn has_any(&self, frames: &[UserFrame], space: &AddressSpace) -> bool {
        let files = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut allocators =
            space.binaries().filter_map(|binary| Some((binary.id, files.get(&binary.identity?)?)));
        allocators.any(|(id, bodies)| {
            frames.iter().any(|frame| {
                matches!(frame, UserFrame::File(file, offset) if *file == id && bodies.iter().any(|body| body.contains(offset)))
            })
        })
    }
}
