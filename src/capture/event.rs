//! What every source delivers.

use crate::stack::RawStack;
use crate::target::maps::MapEntry;
use crate::units::{Task, Timestamp, Weight};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub time: Timestamp,
    pub task: Task,
    pub kind: EventKind,
}

/// Samples come from the target alone. The other events may be about any process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventKind {
    /// `weight` is above one when this sample stands for others that were not taken.
    Sample {
        stack: Box<RawStack>,
        weight: Weight,
    },
    MappedCode(Box<MapEntry>),
    Renamed(String),
    Executed {
        name: String,
    },
    Born {
        parent: Task,
    },
    Exited,
    /// Events of any kind were lost, so what is known of processes may be out of date.
    Gap,
}
