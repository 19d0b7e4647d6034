//! A stack on its way to a worker.

use std::sync::{Arc, OnceLock};

use super::Processes;
use super::table::Stack;
use crate::process::{Snapshot, TaskName};
use crate::runtime::Loaded;
use crate::units::{Task, Timestamp};
use crate::unwind::RawStack;

/// A captured stack, with all that is needed to unwind it later, as it was at that moment.
#[derive(Clone)]
pub struct PendingStack {
    /// This is absent for a waiting thread that could not be read.
    pub raw: Option<Box<RawStack>>,
    pub time: Timestamp,
    pub task: Arc<TaskName>,
    pub code: Snapshot<Loaded>,
    /// The thread was in the kernel, whether or not the stack has kernel frames.
    pub is_waiting: bool,
    /// It is the stack of a thread that has ended the wait of another.
    pub is_waker: bool,
}

impl PendingStack {
    pub fn new(processes: &mut Processes, task: Task, time: Timestamp, raw: Option<Box<RawStack>>) -> Self {
        let code = processes.snapshot(task.pid);
        Self { raw, time, task: processes.task_name(task), code, is_waiting: false, is_waker: false }
    }

    pub fn has_kernel_frames(&self) -> bool {
        self.raw.as_ref().is_some_and(|raw| !raw.kernel.is_empty())
    }
}

/// Stands for a stack from the moment that it is submitted.
#[derive(Clone, Default)]
pub struct StackId(Arc<OnceLock<Option<Stack>>>);

impl StackId {
    pub(super) fn settle(&self, stack: Option<Stack>) {
        let _ = self.0.set(stack);
    }

    pub fn is_settled(&self) -> bool {
        self.0.get().is_some()
    }

    /// Returns `None` until a worker has got to the stack, and for good if that has failed on it.
    pub fn unwound(&self) -> Option<&Stack> {
        self.0.get()?.as_ref()
    }
}
