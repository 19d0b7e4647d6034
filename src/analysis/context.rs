//! What an analysis works with, and what it gives.

use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::script_threads::ScriptThreads;
use crate::probe::allocators::heaps::UnseenHeap;
use crate::probe::{self, Resolver};
use crate::process::TaskName;
use crate::profile::Marker;
use crate::rows::wait_log::Waking;
use crate::rows::{Row, Tag, TagTable, Tags, Waker};
use crate::stacks::{NamedStacks, PendingStack, Processes, StackId, StackPool};
use crate::units::{Pid, Task, Timestamp, Weight};
use crate::warning::Warning;

/// The one value that goes from an analysis to a sink.
pub struct Sample {
    /// For a stretch of time, this is its end.
    pub time: Timestamp,
    /// This is zero for an instant, such as a tick or an allocation.
    pub duration: Duration,
    pub task: Arc<TaskName>,
    pub tags: Tags,
    pub stack: Option<StackId>,
    pub waker: Option<Arc<Waker<Option<StackId>>>>,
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
    pub tags: Tags,
    pub stack: Option<StackId>,
    pub waker: Option<Arc<Waker<Option<StackId>>>>,
}

/// A stack that has yet to be unwound, with what an analysis has added to it.
pub struct Captured {
    pub stack: PendingStack,
    pub tag: Option<Tag>,
    /// This is there if the waker is to be shown, and has the stack of one that was seen.
    pub waker: Option<Option<Box<PendingStack>>>,
}

impl From<PendingStack> for Captured {
    fn from(stack: PendingStack) -> Self {
        Self { stack, tag: None, waker: None }
    }
}

impl Captured {
    pub fn tagged(stack: PendingStack, tag: Option<Tag>) -> Self {
        Self { stack, tag, waker: None }
    }
}

impl Origin {
    /// Returns what it is drawn as, without its task.
    pub fn row(&self, named: &NamedStacks) -> Option<Row> {
        let node = |stack: &Option<StackId>| named.node(stack.as_ref()?);
        let waker =
            self.waker.as_ref().map(|waker| Waker::named(&waker.tags, node(&waker.stack), &named.tree));
        Some(Row {
            tags: self.tags.only(|tag| !tag.is_of_the_task()),
            stack: node(&self.stack)?,
            waker,
            ..Row::default()
        })
    }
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
    pub fn of(name: &Arc<str>, row: &probe::row::Row) -> Self {
        Self { name: name.clone(), task: row.task, start: row.time, length: row.duration.unwrap_or_default() }
    }
}

#[derive(Default)]
pub struct Output {
    pub samples: Vec<Sample>,
    pub slow_spans: Vec<SlowSpan>,
    pub warnings: Vec<Warning>,
    pub script_threads: ScriptThreads,
    pub tags: TagTable,
    /// This is left over from rounding times to microseconds, so that the total stays right.
    fraction: Duration,
}

pub struct Context<'a> {
    pub processes: &'a mut Processes,
    pub stacks: &'a mut StackPool,
    pub probes: &'a Resolver,
    /// The process of a hit is here if it has such a heap, and the analysis needs to know.
    pub unseen_heaps: &'a FxHashMap<Pid, &'static UnseenHeap>,
    pub output: &'a mut Output,
}

impl Context<'_> {
    /// Sends the stacks to a worker.
    pub fn unwind(&mut self, captured: impl Into<Captured>) -> Origin {
        static UNSEEN: LazyLock<Arc<Waker<Option<StackId>>>> = LazyLock::new(|| Waker::unseen().into());
        let Captured { stack, tag, waker } = captured.into();
        let origin = self.without_stack(stack.task.clone(), stack.time, tag);
        let stack = Some(self.stacks.submit(stack));
        let waker = waker.map(|seen| match seen {
            Some(waker) => {
                let tags = self.output.tags.of_task(&waker.task);
                Waker { tags, stack: Some(self.stacks.submit(PendingStack { is_waker: true, ..*waker })) }
                    .into()
            }
            None => UNSEEN.clone(),
        });
        Origin { stack, waker, ..origin }
    }

    pub fn without_stack(&mut self, task: Arc<TaskName>, time: Timestamp, tag: Option<Tag>) -> Origin {
        let own = self.output.tags.of_task(&task);
        let tags = tag.into_iter().fold(own, |tags, tag| self.output.tags.with(tags, tag));
        Origin { time, task, tags, stack: None, waker: None }
    }

    pub fn count(&mut self, stack: impl Into<Captured>, weight: Weight) {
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
            let marker = if state == State::Lost { Marker::Lost } else { Marker::Unsampled };
            let task = self.processes.task_name(task);
            let origin = self.without_stack(task, during.end, Some(Tag::Missing(marker)));
            let weight = self.microseconds(amount);
            self.emit(origin, weight, during.end.since(during.start), state);
        }
    }

    pub fn emit(
        &mut self,
        Origin { time, task, tags, stack, waker }: Origin,
        weight: Weight,
        duration: Duration,
        state: State,
    ) {
        self.processes.charge(task.id.pid, weight);
        self.output.samples.push(Sample { time, duration, task, tags, stack, waker, weight, state });
    }

    pub fn warn(&mut self, warning: Warning) {
        if !self.output.warnings.contains(&warning) {
            self.output.warnings.push(warning);
        }
    }
}
