//! What a thread was doing in one stack.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::analysis::locks::Parts;
use crate::analysis::own_code::OwnCode;
use crate::analysis::waits::idle::Purposes;
use crate::profile::{Frame, FrameKind, NodeId, Tree};
use crate::runtime::vocabulary::{self, Call, Chore, Meaning};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Cause {
    Running(Work),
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
pub enum Work {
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
    pub chore: Option<Chore>,
    /// It is in the call in which an event loop waits.
    pub polls: bool,
    /// It is under the function that runs a well-known event loop.
    pub is_dispatched: bool,
    /// These are the user's own frames, root first, or all of the user frames if none is.
    pub stack: Vec<Arc<str>>,
    pub is_own: bool,
    /// This is a lock, a file or a socket.
    pub subject: Option<Arc<str>>,
    /// Another thread has ended this wait for a lock.
    pub was_woken: bool,
    pub call: Option<Arc<str>>,
}

impl Activity {
    pub fn function(&self) -> Option<&Arc<str>> {
        self.stack.last()
    }

    pub fn is_running(&self) -> bool {
        matches!(self.cause, Cause::Running(_))
    }
}

/// Each of these is a part of the name of a kernel's function.
const PAGING: &[&str] = &[
    "do_swap_page",
    "try_to_free_",
    "shrink_node",
    "handle_over_high",
    "compact_zone",
    "do_sync_mmap_readahead",
];
const FAULT: &[&str] = &["handle_mm_fault", "page_fault"];
const DISK: &[&str] = &[
    "io_schedule",
    "fsync",
    "fdatasync",
    "sync_file",
    "balance_dirty_pages",
    "folio_wait",
    "wait_on_page",
    "blk_",
    "submit_bio",
    "jbd2",
    "iomap_",
    "xlog_",
    "btrfs_",
    "ext4_",
    "xfs_",
    "rpc_wait",
    "fuse_",
];
const NETWORK: &[&str] = &[
    "tcp_",
    "udp_",
    "unix_",
    "inet_",
    "sock_",
    "sk_wait",
    "sk_stream",
    "net_rx",
    "sys_connect",
    "sys_accept",
    "epoll",
    "_poll",
];
const BULK: &[&str] = &[
    "copy_",
    "rep_movs",
    "rep_stos",
    "clear_",
    "memcpy",
    "memset",
    "futex",
    "sched",
    "nanosleep",
    "clone",
    "exit_m",
    "execve",
];

#[derive(Default)]
pub struct Reader {
    own_code: OwnCode,
    words: FxHashMap<Frame, (Option<Chore>, Option<Meaning>)>,
}

impl Reader {
    pub fn read(
        &mut self,
        stacks: &Tree<Frame>,
        leaf: NodeId,
        is_waiting: bool,
        purposes: &Purposes,
    ) -> Activity {
        let Parts { sleeper, waker } = Parts::of(stacks, leaf);
        // The root is the process.
        let Some((_, frames @ [top, ..])) = sleeper.split_last() else { return Activity::default() };
        let is_code =
            |frame: &&Frame| matches!(frame.kind, FrameKind::Native | FrameKind::Inlined | FrameKind::Jit);
        let user = Vec::from_iter(frames.iter().copied().filter(is_code));
        let kernel = Vec::from_iter(
            frames.iter().filter(|frame| frame.kind == FrameKind::Kernel).map(|frame| &*frame.name),
        );
        let mut words_for = |frame: &&Frame| {
            *self
                .words
                .entry(Frame::clone(frame))
                .or_insert_with(|| (vocabulary::chore(frame), vocabulary::meaning(&frame.name)))
        };
        let words =
            Vec::from_iter(frames.iter().filter(|frame| frame.kind != FrameKind::Kernel).map(&mut words_for));
        let has_chore = |chore| words.iter().any(|&(found, _)| found == Some(chore));
        let means = |meaning| words.iter().any(|&(_, found)| found == Some(meaning));
        let is_a_lock =
            is_waiting && top.kind == FrameKind::Marker && !user.is_empty() && !has_chore(Chore::Collecting);
        let subject = match top.kind {
            FrameKind::Task => Some(top.name.clone()),
            _ => is_a_lock
                .then(|| top.name.get(1..top.name.len().saturating_sub(1)).unwrap_or_default().into()),
        };
        let cause = match () {
            () if top.kind == FrameKind::Runnable => Cause::Runnable,
            () if user.is_empty() && kernel.is_empty() => Cause::Unknown,
            () if !is_waiting => Cause::Running(work(&kernel)),
            () if is_a_lock => Cause::Lock,
            () if purposes.idle.contains_key(&leaf) => Cause::Idle,
            () if purposes.queued.contains(&leaf) => Cause::Queue,
            () if purposes.in_doubt.contains(&leaf) => Cause::QueueOrIdle,
            () => wait(&kernel, subject.as_deref()),
        };
        let own = self.own_code.stack(&user);
        // A lock's own function says more than the system call under it.
        let takes_a_lock =
            |frame: &&Frame| is_waiting && own.is_empty() && vocabulary::lock(&frame.name).is_some();
        let others = &user[user.iter().position(takes_a_lock).unwrap_or(0)..];
        let call = kernel
            .iter()
            .rev()
            .filter_map(|name| Some(name.split_once("sys_")?.1))
            .find(|&call| call != "call")
            .map(Arc::from);
        Activity {
            cause,
            chore: has_chore(Chore::Collecting)
                .then_some(Chore::Collecting)
                .or(words.iter().find_map(|&(chore, _)| chore.filter(|&chore| chore != Chore::Dispatching))),
            polls: !means(Meaning::Busy)
                && (means(Meaning::Calls(Call::EventQueue)) || has(&kernel, &["epoll_wait", "epoll_pwait"])),
            is_dispatched: has_chore(Chore::Dispatching),
            is_own: !own.is_empty(),
            stack: if own.is_empty() { others } else { &own }
                .iter()
                .rev()
                .map(|frame| frame.name.clone())
                .collect(),
            subject,
            was_woken: waker.iter().any(|frame| frame.kind == FrameKind::Task),
            call,
        }
    }
}

fn has(kernel: &[&str], parts: &[&str]) -> bool {
    kernel.iter().any(|name| parts.iter().any(|part| name.contains(part)))
}

/// `kernel` is leaf first.
fn work(kernel: &[&str]) -> Work {
    let is_in_a_call = kernel
        .iter()
        .any(|name| ["do_syscall_64", "el0_svc"].contains(name) || name.starts_with("entry_SYSCALL"));
    match () {
        () if kernel.is_empty() => Work::Nothing,
        () if has(kernel, PAGING) => Work::Paging,
        () if has(kernel, NETWORK) => Work::Network,
        () if is_in_a_call
            && !has(kernel, BULK)
            && !has(kernel, FAULT)
            && !has(kernel, &["fsync", "submit_bio"]) =>
        {
            Work::SmallCall
        }
        () => Work::Other,
    }
}

fn wait(kernel: &[&str], subject: Option<&str>) -> Cause {
    let subject = subject.unwrap_or_default();
    let is_a_file = subject.starts_with('/')
        && !["/dev/", "/proc/", "/sys/"].iter().any(|start| subject.starts_with(start));
    match () {
        () if has(kernel, PAGING) || has(kernel, FAULT) => Cause::Paging,
        () if has(kernel, &["pipe_"]) => Cause::OtherWait,
        () if has(kernel, DISK) || is_a_file && kernel.is_empty() => Cause::Disk,
        () if subject.starts_with("socket:")
            || has(kernel, &["sk_wait_data", "sk_stream_wait", "wait_for_connect", "unix_stream_"]) =>
        {
            Cause::Network
        }
        () => Cause::OtherWait,
    }
}
