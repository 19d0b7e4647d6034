//! What every source delivers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::procfs::maps::MapEntry;
use crate::units::{Address, Task, Timestamp, Weight};
use crate::unwind::RawStack;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub task: Task,
    pub kind: EventKind,
}

impl Event {
    pub fn gap(time: Timestamp) -> Self {
        Self { time, task: Task::new(0, 0), kind: EventKind::Gap }
    }
}

/// Samples, hits and scheduling are of the target alone. The other events may be about any process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    /// `weight` is above one when this sample stands for others that were not taken.
    Sample {
        stack: Box<RawStack>,
        weight: Weight,
    },
    Scheduling(Scheduling<Box<RawStack>>),
    Hit(Box<Hit>),
    /// This stack has no weight, and is likely to come again with some.
    Preview(Box<RawStack>),
    Mmap(Box<MapEntry>),
    Comm(String),
    Exec {
        name: String,
    },
    Fork {
        parent: Task,
    },
    Exit,
    /// Events of any kind were lost, so what is known of processes may be out of date.
    Gap,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HandlerId(pub u32);

/// A probe has fired.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hit {
    pub handler: HandlerId,
    /// Above its own amount when it stands for others that were not kept.
    pub weight: Weight,
    /// How many have been lost so far.
    pub losses: u32,
    /// This tells a task that has a stack of its own, such as a goroutine, from the others of its process.
    pub task_stack: Option<Address>,
    /// For a goroutine, this counts from the top of its stack.
    pub sp: Address,
    pub thread_name: [u8; 16],
    /// One for each of its handler's fetches.
    pub values: Vec<Value>,
    pub stack: Option<Box<RawStack>>,
}

impl Hit {
    /// A probe cannot read a goroutine while the kernel moves its page, and `sp` then counts from zero.
    pub fn frame(&self) -> Option<Address> {
        Some(self.sp).filter(|sp| self.task_stack.is_none() || sp.0.cast_signed() < 0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Value {
    Word(u64),
    Text(Vec<u8>),
    UnreadText { address: Address, max_bytes: u16 },
    Unreadable,
}

impl From<Scheduling<Box<RawStack>>> for EventKind {
    fn from(change: Scheduling<Box<RawStack>>) -> Self {
        Self::Scheduling(change)
    }
}

/// Why a thread is off the CPU. A sleep includes the time from being woken to getting a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// Waiting for an event, a lock or a timer
    Sleep,
    /// Uninterruptible, mostly for storage
    Disk,
    /// Preempted, and waiting for a CPU
    Runnable,
}

/// News of a thread's coming and going. Each way to capture has its own share of these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scheduling<Stack> {
    /// It existed when the recording started.
    Present,
    /// It was off the CPU throughout the time since `from`.
    SeenWaiting {
        from: Timestamp,
        reason: Reason,
        stack: Option<Stack>,
    },
    /// It is about to leave the CPU, from here.
    Leaving(Stack),
    Left(Reason),
    Resumed,
    /// The end of a wait whose start was not seen.
    FirstResumed(Stack),
    /// A whole wait, which has just ended or been cut off.
    Waited(Wait<Stack>),
    WokenBy(Task, Stack),
    /// A sample fell in a deep stack, which was not copied. The samples whose weight is above one stand for it.
    PassedOver,
    /// A wait of this weight had a deep stack. If it was drawn, it follows at the same time, with a weight for others too.
    WaitInDraw(Duration),
    /// Waits of this total length could not be delivered.
    Lost(Duration),
    /// For all threads: switches are reported no more, and nothing is known until this time.
    BlindUntil(Timestamp),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait<Stack> {
    pub since: Timestamp,
    pub reason: Reason,
    pub stack: Option<Stack>,
    /// Set if it is a sample that stands for others like it too.
    pub stands_for: Option<Duration>,
}

impl<Stack> Scheduling<Stack> {
    /// `convert` is also given the thread that the stack is of, if that is another.
    pub fn map_stack<Other>(self, convert: impl FnOnce(Option<Task>, Stack) -> Other) -> Scheduling<Other> {
        match self {
            Self::Present => Scheduling::Present,
            Self::SeenWaiting { from, reason, stack } => {
                Scheduling::SeenWaiting { from, reason, stack: stack.map(|stack| convert(None, stack)) }
            }
            Self::Leaving(stack) => Scheduling::Leaving(convert(None, stack)),
            Self::Left(reason) => Scheduling::Left(reason),
            Self::Resumed => Scheduling::Resumed,
            Self::PassedOver => Scheduling::PassedOver,
            Self::WaitInDraw(weight) => Scheduling::WaitInDraw(weight),
            Self::FirstResumed(stack) => Scheduling::FirstResumed(convert(None, stack)),
            Self::Waited(Wait { since, reason, stack, stands_for }) => Scheduling::Waited(Wait {
                since,
                reason,
                stack: stack.map(|stack| convert(None, stack)),
                stands_for,
            }),
            Self::WokenBy(waker, stack) => Scheduling::WokenBy(waker, convert(Some(waker), stack)),
            Self::Lost(time) => Scheduling::Lost(time),
            Self::BlindUntil(time) => Scheduling::BlindUntil(time),
        }
    }
}
