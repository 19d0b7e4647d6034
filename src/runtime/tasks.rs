//! Work that is on no thread, and how much of it could be read.

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::profile::Frame;
use crate::profile::role::Call;
use crate::units::{Address, Tid};
use crate::unwind::{StackMemory, UserStack};

/// Reads the tasks of one runtime in one process, as often as it is asked.
pub trait TaskReader {
    fn suspended(&self) -> Result<Tasks>;

    /// A thread that runs a task with a native stack has two stacks. Adds the one that the thread is not on.
    /// `own_tid` is in the thread's PID namespace, and `copy_from` copies the thread's own stack from an address in it.
    fn add_second_stack(
        &self,
        _own_tid: Tid,
        _: &mut UserStack,
        _copy_from: &mut dyn FnMut(Address) -> StackMemory,
    ) {
    }

    /// Returns the suspended tasks whose reasons for waiting make their stacks worth naming for `awaited`.
    fn possibly_queued(&self) -> Vec<SuspendedTask> {
        Vec::new()
    }

    /// Tells what a task in this state queues for. Its frames are leaf first.
    fn awaited(&self, _state: &str, _: &[&Frame]) -> Option<Awaited> {
        None
    }

    /// Returns the ids of the tasks that wait for each other's mutexes in a cycle.
    fn deadlocked(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A runtime that only lists its tasks needs no type for that.
impl<List: Fn() -> Result<Tasks>> TaskReader for List {
    fn suspended(&self) -> Result<Tasks> {
        self()
    }
}

/// How a runtime shows that a task queues for a resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueEvidence {
    /// `TaskList::awaited` has the object that each task waits on.
    Primitives,
    /// The scheduler notes why each task waits, for `TaskReader::awaited`. `unjudged` names the waits that stay unclear.
    WaitReasons { unjudged: &'static str },
}

/// What a task queues for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Mutex,
    /// A pooled connection, or a permit of a semaphore.
    Pool,
    /// Room in a channel, as when one limits how many may go on, or a value in the middle of a request.
    Channel,
}

/// Work that is on no thread, such as a coroutine.
pub struct SuspendedTask {
    pub kind: &'static str,
    pub id: String,
    pub state: String,
    pub stack: TaskStack,
}

pub enum TaskStack {
    /// These are leaf first.
    Named(Vec<Frame>),
    Native(Box<UserStack>),
}

/// A queue, a semaphore or the like, on which tasks wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Primitive {
    pub kind: Call,
    pub object: Address,
    pub errand: Errand,
}

/// What a waiter's own code shows it to be in the middle of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Errand {
    Unknown,
    /// It is in no loop, or in an inner one, so it is no worker that waits for its next job.
    OneJob,
    /// It has taken something from another queue, or from a socket, in this turn of its loop.
    HasTakenAJob,
}

impl Primitive {
    /// Counts the waiters on each object.
    pub fn sharers<'a>(waits: impl Iterator<Item = &'a Self>) -> FxHashMap<Address, usize> {
        let mut counts = FxHashMap::default();
        waits.for_each(|primitive| *counts.entry(primitive.object).or_default() += 1);
        counts
    }
}

impl Errand {
    /// A lone waiter that has one job may be waiting for an answer.
    pub fn is_queueing(self, sharers: usize) -> bool {
        self == Self::HasTakenAJob || self == Self::OneJob && sharers > 1
    }
}

/// What one look at a runtime's tasks of one kind has found.
pub struct TaskList {
    /// The kind, as in "no asyncio task is suspended".
    pub noun: &'static str,
    pub found: Vec<SuspendedTask>,
    /// What each of `found` waits on, in the same order, if the runtime tells that.
    pub awaited: Vec<Option<Primitive>>,
    /// How many more there were, which moved or ended while they were read.
    pub missed: u64,
    /// How many of those that were found lack some frames, which a marker stands for.
    pub partial: u64,
}

impl TaskList {
    pub fn new(noun: &'static str, found: Vec<SuspendedTask>) -> Self {
        Self { noun, found, awaited: Vec::new(), missed: 0, partial: 0 }
    }
}

#[derive(Default)]
pub struct Tasks {
    pub lists: Vec<TaskList>,
    /// The names of loaded libraries that have tasks of their own, which were not looked at.
    pub unread: Vec<&'static str>,
}

impl From<TaskList> for Tasks {
    fn from(list: TaskList) -> Self {
        Self { lists: vec![list], unread: Vec::new() }
    }
}
