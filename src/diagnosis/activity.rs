//! What a thread was doing in one stack.

use std::sync::Arc;

use crate::locks::Lock;
use crate::profile::Frame;
use crate::profile::role::{Call, Meaning, RuntimeWork, Trait};
use crate::rows::{File, Purpose, Row, Rows, Tag, Tags, find_tag};
use crate::vocabulary::{self, own_code};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Cause {
    Running(KernelWork),
    Runnable,
    Idle,
    Lock,
    /// A wait for a resource, such as a pooled connection.
    Queue,
    /// Several threads wait in one place, and nothing tells whether for a resource or for work.
    QueueOrIdle,
    Disk,
    Network,
    Paging,
    /// This may be a timer, a pipe, a child or a condition.
    OtherWait,
    #[default]
    Unknown,
}

/// What the kernel does for a running thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum KernelWork {
    Nothing,
    /// This is any call that moves little, and does not use the network.
    SmallCall,
    Network,
    Paging,
    Other,
}

#[derive(Clone, Debug, Default)]
pub struct Activity {
    pub cause: Cause,
    pub runtime_work: Option<RuntimeWork>,
    /// It is in the call in which an event loop waits.
    pub polls: bool,
    /// It is under the function that runs a well-known event loop.
    pub is_dispatched: bool,
    /// These are the user's own frames, root first, or all of the user frames if none is.
    pub stack: Vec<Arc<str>>,
    pub is_own: bool,
    pub lock: Option<Lock>,
    /// This describes the heaviest holder of that lock.
    pub holder: Option<Arc<str>>,
    pub file: Option<File>,
    /// Another thread has ended this wait for a lock.
    pub was_woken: bool,
    pub call: Option<Arc<str>>,
}

impl Activity {
    pub fn of_row(rows: &Rows, row: &Row) -> Self {
        Self { was_woken: row.was_woken(), ..Self::of(&rows.frames(row.stack), &row.tags, row.is_waiting) }
    }

    /// `frames` are leaf first.
    pub fn of_wait(frames: &[&Frame]) -> Self {
        Self::of(frames, &Tags::default(), true)
    }

    fn of(frames: &[&Frame], tags: &Tags, is_waiting: bool) -> Self {
        let user = Vec::from_iter(frames.iter().copied().filter(|frame| frame.is_user_code()));
        let kernel = Vec::from_iter(frames.iter().copied().filter(|frame| frame.is_in_kernel()));
        let does = |work| user.iter().any(|frame| frame.role.work == Some(work));
        let means = |meaning| user.iter().any(|frame| frame.role.meaning == Some(meaning));
        let (lock, file) =
            (find_tag!(tags, Lock).filter(|_| !does(RuntimeWork::Collecting)), find_tag!(tags, File));
        let cause = match find_tag!(tags, Purpose) {
            _ if tags.has(&Tag::Runnable) => Cause::Runnable,
            _ if user.is_empty() && kernel.is_empty() => Cause::Unknown,
            _ if !is_waiting => Cause::Running(work(&kernel)),
            _ if lock.is_some() => Cause::Lock,
            Some(Purpose::Idle(_)) => Cause::Idle,
            Some(Purpose::Queued) => Cause::Queue,
            Some(Purpose::InDoubt) => Cause::QueueOrIdle,
            None => wait(&kernel, file),
        };
        let own = own_code::stack(&user);
        // A lock's own function says more than the system call under it.
        let others =
            &user[user.iter().position(|frame| is_waiting && frame.role.lock.is_some()).unwrap_or(0)..];
        let innermost_work =
            || user.iter().find_map(|frame| frame.role.work.filter(|&work| work != RuntimeWork::Dispatching));
        Self {
            cause,
            runtime_work: does(RuntimeWork::Collecting)
                .then_some(RuntimeWork::Collecting)
                .or_else(innermost_work),
            polls: !means(Meaning::Busy)
                && (means(Meaning::Calls(Call::EventQueue)) || has(&kernel, Trait::EventQueue)),
            is_dispatched: does(RuntimeWork::Dispatching),
            is_own: !own.is_empty(),
            stack: if own.is_empty() { others } else { &own }
                .iter()
                .rev()
                .map(|frame| frame.name.clone())
                .collect(),
            lock: lock.cloned(),
            holder: find_tag!(tags, Holder).cloned(),
            file: file.cloned(),
            was_woken: false,
            call: kernel.iter().rev().find_map(|frame| vocabulary::system_call_of(frame)).map(Arc::from),
        }
    }

    pub fn function(&self) -> Option<&Arc<str>> {
        self.stack.last()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.cause, Cause::Running(_))
    }
}

fn has(kernel: &[&Frame], wanted: Trait) -> bool {
    kernel.iter().any(|frame| frame.role.has(wanted))
}

fn work(kernel: &[&Frame]) -> KernelWork {
    let is_large = || [Trait::Bulk, Trait::PageFault, Trait::Flush].into_iter().any(|one| has(kernel, one));
    match () {
        () if kernel.is_empty() => KernelWork::Nothing,
        () if has(kernel, Trait::Paging) => KernelWork::Paging,
        () if has(kernel, Trait::Network) => KernelWork::Network,
        () if has(kernel, Trait::SystemCallEntry) && !is_large() => KernelWork::SmallCall,
        () => KernelWork::Other,
    }
}

fn wait(kernel: &[&Frame], file: Option<&File>) -> Cause {
    let is_stored = |path: &str| !["/dev/", "/proc/", "/sys/"].iter().any(|start| path.starts_with(start));
    match () {
        () if has(kernel, Trait::Paging) || has(kernel, Trait::PageFault) => Cause::Paging,
        () if has(kernel, Trait::Pipe) => Cause::OtherWait,
        () if has(kernel, Trait::Storage)
            || kernel.is_empty() && file.and_then(File::path).is_some_and(is_stored) =>
        {
            Cause::Disk
        }
        () if matches!(file, Some(File::Socket(_))) || has(kernel, Trait::AwaitsPeer) => Cause::Network,
        () => Cause::OtherWait,
    }
}
