//! What an analysis works with, and what it gives.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::wait_log::Waking;
use crate::probe::Resolver;
use crate::probe::row::Row;
use crate::process::TaskName;
use crate::stacks::{PendingStack, Processes, StackId, StackPool};
use crate::units::{Task, Timestamp, Weight};
use crate::warning::Warning;

/// The one value that goes from an analysis to a sink.
pub struct Sample {
    /// For a stretch of time, this is its end.
    pub time: Timestamp,
    /// This is zero for an instant, such as a tick or an allocation.
    pub duration: Duration,
    pub task: Arc<TaskName>,
    pub stack: StackId,
    pub weight: Weight,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    Running,
    /// `length` is that of one wait, and the sample's duration that of all the waits that it stands for.
    Waiting {
        length: Duration,
        /// This is there only if wakers are captured, and this one was seen.
        waking: Option<Waking>,
    },
    /// This and the next have no stack.
    Lost,
    Unsampled,
}

/// A sample that has yet to be given its weight.
#[derive(Clone)]
pub struct Origin {
    pub time: Timestamp,
    pub task: Arc<TaskName>,
    pub stack: StackId,
}

/// A span that took longer than the user's limit.
#[derive(Clone)]
pub struct SlowSpan {
    pub name: Arc<str>,
    pub task: Task,
    pub start: Timestamp,
    pub length: Duration,
}

impl SlowSpan {
    pub fn of(name: &Arc<str>, row: &Row) -> Self {
        Self { name: name.clone(), task: row.task, start: row.time, length: row.duration.unwrap_or_default() }
    }
}

#[derive(Default)]
pub struct Output {
    pub samples: Vec<Sample>,
    pub slow_spans: Vec<SlowSpan>,
    pub warnings: Vec<Warning>,
    /// This is left over from rounding times to microseconds, so that the total stays right.
    fraction: Duration,
}

pub struct Context<'a> {
    pub processes: &'a mut Processes,
    pub stacks: &'a mut StackPool,
    pub probes: &'a Resolver,
    pub output: &'a mut Output,
}

impl Context<'_> {
    /// Sends the stack to a worker.
    pub fn unwind(&mut self, stack: PendingStack) -> Origin {
        Origin { time: stack.time, task: stack.task.clone(), stack: self.stacks.submit(stack) }
    }

    pub fn count(&mut self, stack: PendingStack, weight: Weight) {
        let origin = self.unwind(stack);
        self.emit(origin, weight, Duration::ZERO, State::Running);
    }

    /// Emits a sample whose weight is its duration in microseconds.
    pub fn time(&mut self, origin: Origin, duration: Duration, state: State) {
        let weight = self.microseconds(duration);
        self.emit(origin, weight, duration, state);
    }

    fn microseconds(&mut self, duration: Duration) -> Weight {
        let time = self.output.fraction.saturating_add(duration);
        self.output.fraction = Duration::from_nanos((time.subsec_nanos() % 1000).into());
        Weight(time.as_micros().try_into().unwrap_or(u64::MAX))
    }

    /// Emits time of a thread that no stack is known for.
    pub fn missing(&mut self, task: Task, time: Timestamp, duration: Duration, state: State) {
        self.missing_during(task, time - duration..time, duration, state);
    }

    /// Emits such time that was spread over a longer stretch.
    pub fn missing_during(&mut self, task: Task, during: Range<Timestamp>, amount: Duration, state: State) {
        if !amount.is_zero() {
            let origin =
                Origin { time: during.end, task: self.processes.task_name(task), stack: StackId::default() };
            let weight = self.microseconds(amount);
            self.emit(origin, weight, during.end.since(during.start), state);
        }
    }

    pub fn emit(
        &mut self,
        Origin { time, task, stack }: Origin,
        weight: Weight,
        duration: Duration,
        state: State,
    ) {
        self.processes.charge(task.id.pid, weight);
        self.output.samples.push(Sample { time, duration, task, stack, weight, state });
    }

    pub fn warn(&mut self, warning: Warning) {
        if !self.output.warnings.contains(&warning) {
            self.output.warnings.push(warning);
        }
    }
}
