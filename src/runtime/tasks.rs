//! Work that is on no thread, and how much of it could be read.

use crate::profile::Frame;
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

/// What one look at a runtime's tasks of one kind has found.
pub struct TaskList {
    /// The kind, as in "no asyncio task is suspended".
    pub noun: &'static str,
    pub found: Vec<SuspendedTask>,
    /// How many more there were, which moved or ended while they were read.
    pub missed: u64,
    /// How many of those that were found lack some frames, which a marker stands for.
    pub partial: u64,
}

impl TaskList {
    pub fn new(noun: &'static str, found: Vec<SuspendedTask>) -> Self {
        Self { noun, found, missed: 0, partial: 0 }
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
