//! Which stacks count, and how much. Each mode is one file or folder here, and makes no system calls.

mod context;
pub mod counter;
pub mod cpu;
pub mod diagnose;
pub mod during;
pub mod events;
pub mod heap;
pub mod io;
pub mod locks;
mod matcher;
mod probing;
mod script_threads;
mod shortfall;
pub mod slow_watch;
pub mod spans;
mod summary;
pub mod trace;
pub mod waits;

use std::sync::Arc;

pub use self::context::{Captured, Context, Origin, Output, Sample, SlowSpan, State};
pub use self::matcher::Counts;
pub use self::shortfall::SampleCount;
pub use self::summary::{
    Advice, Findings, LeftOut, Measurement, Metric, Missing, Remedies, Stretch, Summary,
};
use crate::capture::counter::Counter;
use crate::capture::{CaptureReport, Hit, Scheduling};
use crate::probe::allocators::heaps::FilesWithHeaps;
use crate::probe::{Handler, ProbePlan};
use crate::stacks::PendingStack;
use crate::units::{Task, Timestamp, Weight};

/// An analysis whose result is a graph.
pub type Mode = dyn Analysis<Findings = Box<dyn Summary>>;

pub trait Analysis {
    /// This is what it learns in one period, beside its samples.
    type Findings: Findings;

    fn metric(&self) -> &'static Metric;

    fn needs(&self) -> Needs;

    /// It has none if only their names tell which samples count.
    fn has_running_total(&self) -> bool {
        true
    }

    /// The lengths of its waits are a result of their own.
    fn shows_histogram(&self) -> bool {
        false
    }

    /// Nothing is missed from `_time` on.
    fn start(&mut self, _time: Timestamp, _: &CaptureReport) {}

    /// Events come in order of time.
    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>);

    /// The recording ends at `_time`, and the events that remain may run past it.
    fn stop_at(&mut self, _time: Timestamp) {}

    fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) -> Self::Findings;
}

/// What an analysis needs captured.
#[derive(Clone, Default)]
pub struct Needs {
    pub samples: bool,
    /// The samples are by this event, and not by the best clock. Without a period, it is paced to the rate.
    pub counter: Option<(Counter, Option<u64>)>,
    pub probes: Option<ProbePlan>,
    pub waits: bool,
    pub wakers: bool,
    /// The recording goes on without wakers where they cannot be had.
    pub can_lack_wakers: bool,
    /// Waits for storage have to be told from other sleeps.
    pub disk_state: bool,
    pub wait_lengths: bool,
    /// Single waits are kept in their order of time.
    pub wait_log: bool,
    /// Each wait is tagged with the lock or the file that it is for.
    pub wait_subjects: bool,
    /// The user's code is told from a library's, which takes its lines.
    pub own_code: bool,
    /// Processes that have one of these files are looked for.
    pub unseen_heaps: Option<Arc<FilesWithHeaps>>,
}

pub struct Event<'a> {
    pub time: Timestamp,
    pub task: Task,
    pub input: Input<'a>,
}

pub enum Input<'a> {
    /// `weight` is above one when this sample stands for others that were not taken.
    Sample {
        stack: PendingStack,
        weight: Weight,
    },
    Scheduling(Scheduling<PendingStack>),
    Hit {
        hit: Box<Hit>,
        handler: &'a Handler,
        stack: Option<PendingStack>,
    },
    /// The table of processes has yet to learn of this. The task may be any.
    Changing(Change),
    /// The table has learnt of this, and the task is the target's.
    Changed(Change),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Fork,
    Exec,
    Exit,
}

#[derive(Clone, Copy)]
pub struct PeriodEnd {
    pub time: Timestamp,
    pub is_last: bool,
}
