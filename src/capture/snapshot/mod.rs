//! Every thread of one process as it is now: from outside, paused, or from a core.

mod descriptors;
mod live;
mod pause;
mod running;
mod stack;
mod stopped;

use std::path::PathBuf;

pub use self::live::is_still_blocked;
pub use self::pause::Pause;
use self::stack::StackCopier;
use crate::arch::SystemCall;
use crate::host::host;
use crate::inferior::Inferior;
use crate::procfs;
use crate::runtime::{Loaded, RuntimeLock, TaskReader};
use crate::units::{Address, Task, Tid};
use crate::unwind::{RawStack, StackMemory};
use crate::warning::Warning;

pub struct ThreadSnapshot {
    pub task: Task,
    /// This is its id in its own PID namespace, which is what locks record.
    pub own_tid: Tid,
    pub name: String,
    pub state: RunState,
    pub thread_pointer: Option<Address>,
    pub call: Option<Call>,
    /// This is absent if the thread could not be caught.
    pub stack: Option<Box<RawStack>>,
    pub is_in_kernel: bool,
    /// It had left a CPU this often. This is absent if all threads were held still together.
    pub switches: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RunState {
    /// It has a CPU, or waits for one.
    Running,
    Disk,
    Stopped,
    Sleeping,
}

impl RunState {
    fn of_letter(letter: char) -> Option<Self> {
        match letter {
            'R' => Some(Self::Running),
            'D' => Some(Self::Disk),
            'T' | 't' => Some(Self::Stopped),
            'Z' | 'X' => None,
            _ => Some(Self::Sleeping),
        }
    }
}

/// A system call that a thread is blocked in, with what its arguments stood for at that time.
pub struct Call {
    pub name: &'static str,
    pub arguments: [Option<u64>; 6],
    /// This is what the first argument names, if it is a descriptor.
    pub file: Option<PathBuf>,
    pub futex: Option<Futex>,
}

pub struct Futex {
    pub address: Address,
    /// This is the memory around it, which holds the lock that it is part of.
    pub surroundings: StackMemory,
    pub runtime_lock: Option<RuntimeLock>,
}

/// All that is needed to read a thread.
pub struct ThreadReader<'a> {
    inferior: &'a Inferior,
    runtimes: &'a Loaded,
    stacks: StackCopier<'a>,
}

impl<'a> ThreadReader<'a> {
    /// `tasks` lead to the second stacks of threads.
    pub fn new(inferior: &'a Inferior, runtimes: &'a Loaded, tasks: Vec<&'a dyn TaskReader>) -> Self {
        Self { inferior, runtimes, stacks: StackCopier::new(inferior, runtimes, tasks) }
    }

    pub fn all_threads(
        &mut self,
        pause: Option<&Pause>,
        allows_bpf: bool,
        warnings: &mut Vec<Warning>,
    ) -> Vec<ThreadSnapshot> {
        match (&self.inferior.core, pause) {
            (Some(core), _) => self.dumped_threads(core),
            (None, Some(pause)) => self.paused_threads(pause),
            (None, None) => self.live_threads(allows_bpf, warnings),
        }
    }

    fn call(&self, task: Task, SystemCall { name, arguments }: SystemCall) -> Call {
        const ON_A_DESCRIPTOR: [&str; 20] = [
            "read",
            "readv",
            "pread64",
            "write",
            "writev",
            "pwrite64",
            "recvfrom",
            "recvmsg",
            "sendto",
            "sendmsg",
            "accept",
            "accept4",
            "connect",
            "fsync",
            "fdatasync",
            "flock",
            "fcntl",
            "ioctl",
            "sendfile",
            "getdents64",
        ];
        let descriptor =
            arguments[0].filter(|_| ON_A_DESCRIPTOR.contains(&name) && self.inferior.core.is_none());
        let file = descriptor.and_then(|number| {
            host().read_link(&procfs::thread_path(task, &format!("fd/{}", number as i32))).ok()
        });
        let futex = arguments[0].filter(|_| name == "futex").map(|address| self.futex(Address(address)));
        Call { name, arguments, file, futex }
    }

    fn futex(&self, address: Address) -> Futex {
        let (memory, mut surroundings) = (&*self.inferior.memory, StackMemory::default());
        // A lock may lie at the edge of a mapping.
        for start in [-16, 0, 16, 32].map(|offset| Address(address.0 & !15).offset(offset)) {
            memory.array::<16>(start.0).into_iter().for_each(|bytes| surroundings.push(start, &bytes));
        }
        Futex { address, surroundings, runtime_lock: self.runtimes.lock_at(address) }
    }
}

/// Returns `None` for a thread that has ended.
fn describe(task: Task) -> Option<ThreadSnapshot> {
    let status = procfs::Status::of_thread(task).ok()?;
    Some(ThreadSnapshot {
        task,
        own_tid: status.last("NSpid").map_or(task.tid, Tid),
        name: procfs::thread_name(task)?,
        state: RunState::of_letter(*status.all("State").first()?)?,
        thread_pointer: None,
        call: None,
        stack: None,
        is_in_kernel: false,
        switches: Some(
            status
                .all::<u64>("voluntary_ctxt_switches")
                .into_iter()
                .chain(status.all("nonvoluntary_ctxt_switches"))
                .sum(),
        ),
    })
}
