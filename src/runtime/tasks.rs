//! Work that is on no thread, and how much of it could be read.

use rustc_hash::FxHashMap;

use super::vocabulary::Call;
use crate::profile::Frame;
use crate::units::Address;
use crate::unwind::UserStack;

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
