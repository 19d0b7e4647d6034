//! Which file the descriptor of a wait stands for.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::analysis::Sample;
use crate::arch::Registers;
use crate::arch::native::SYSTEM_CALL_ARGUMENTS;
use crate::capture::registers_if_blocked;
use crate::procfs;
use crate::rows::subject::{Argument, Subject, may_lock_a_file};
use crate::rows::{File, find_tag};
use crate::text::printable_path;
use crate::units::{Inode, Pid, Task, Timestamp};

#[derive(Default)]
pub struct Descriptors {
    files: FxHashMap<(Pid, u32), OpenFile>,
    /// Only looks that found the descriptor locked, or still waiting for its lock, count here.
    locked: FxHashMap<(Pid, u32), OpenFile>,
}

/// A descriptor is looked at only after the wait, when it may have been closed and used again.
#[derive(Default)]
struct OpenFile {
    file: Option<File>,
    has_varied: bool,
    next_look: Timestamp,
}

impl OpenFile {
    /// A look that finds nothing is repeated sooner.
    fn look_if_due(&mut self, now: Timestamp, look: impl FnOnce() -> Option<File>) {
        if now >= self.next_look {
            let file = look();
            self.next_look = now + Duration::from_millis(if file.is_some() { 200 } else { 20 });
            self.has_varied |= file.is_some() && self.file.is_some() && file != self.file;
            self.file = file.or(self.file.take());
        }
    }

    /// Returns nothing unless every look found the same.
    fn sole_file(&self) -> Option<&File> {
        self.file.as_ref().filter(|_| !self.has_varied)
    }
}

impl Descriptors {
    pub fn look_at(&mut self, samples: &[Sample]) {
        for Sample { task, time, tags, .. } in samples {
            let Some(&Subject { pid, argument: Argument::Descriptor { number, may_be_locking }, .. }) =
                find_tag!(tags, WaitsOn)
            else {
                continue;
            };
            let file = || open_file(task.id, number);
            self.files.entry((pid, number)).or_default().look_if_due(*time, file);
            if may_be_locking {
                let if_locked = || holds_or_awaits_lock(task.id, number).then(file)?;
                self.locked.entry((pid, number)).or_default().look_if_due(*time, if_locked);
            }
        }
    }

    pub(super) fn file(&self, pid: Pid, number: u32) -> Option<&File> {
        self.files.get(&(pid, number))?.sole_file()
    }

    pub(super) fn locked_file(&self, pid: Pid, number: u32) -> Option<&File> {
        self.locked.get(&(pid, number))?.sole_file()
    }
}

pub fn open_file(task: Task, descriptor: u32) -> Option<File> {
    let name = printable_path(&procfs::open_file(task, descriptor)?);
    let inode = name.strip_prefix("socket:[").and_then(|rest| rest.strip_suffix(']')?.parse().ok());
    Some(inode.map_or_else(|| File::Named(name.into()), |inode| File::Socket(Inode(inode))))
}

fn holds_or_awaits_lock(task: Task, descriptor: u32) -> bool {
    let is_asking = |registers: Registers| {
        registers.get(SYSTEM_CALL_ARGUMENTS[0]) == Some(descriptor.into()) && may_lock_a_file(&registers)
    };
    procfs::holds_lock(task, descriptor) || registers_if_blocked(task).is_some_and(is_asking)
}
