//! Events in order of time go in; jobs for the workers come out.

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::time::Duration;

use anyhow::{Context, Result};

use super::collect::Gathered;
use super::frames::{Marker, Ticket};
use super::processes::Processes;
use super::workers::{Job, Purpose, Workers};
use super::{Mode, RecordPlan};
use crate::capture::{CaptureReport, Event, EventKind, Feedback, Method, Scheduling};
use crate::measure::cpu::SampleCount;
use crate::measure::selection::LeftOut;
use crate::measure::timeline::{Slice, Spent, Timeline};
use crate::profile::Tally;
use crate::stack::RawStack;
use crate::symbolize::NamePool;
use crate::target::Scope;
use crate::target::priority::run_ahead_of_target;
use crate::units::{Task, Timestamp, Weight};

pub struct Pipeline {
    plan: RecordPlan,
    pub processes: Processes,
    workers: Workers,
    names: NamePool,
    samples: SampleCount,
    pub submitted: Weight,
    left_out: BTreeMap<LeftOut, Duration>,
    timeline: Option<Timeline<Ticket>>,
    /// What is left over from rounding times to microseconds, so that the total stays right.
    fraction: Duration,
}

impl Pipeline {
    pub fn new(scope: &Scope, plan: &RecordPlan, capture: &CaptureReport) -> Result<Self> {
        let start = || {
            let names = NamePool::start(&plan.names, plan.cpus.clamp(1, 4), !capture.names_kernel)?;
            run_ahead_of_target();
            let workers = Workers::start(plan, &names.wanted)?;
            let (samples, submitted, left_out, timeline, fraction) = Default::default();
            let (processes, plan) = (Processes::new(scope, plan)?, plan.clone());
            std::io::Result::Ok(Self {
                plan,
                processes,
                workers,
                names,
                samples,
                submitted,
                left_out,
                timeline,
                fraction,
            })
        };
        start().context("cannot start the workers")
    }

    /// Capture must be on already, so that any change after this reading of the target is an event.
    pub fn start(&mut self, scope: &Scope, start: Timestamp, capture: &CaptureReport) {
        self.processes.read_members(scope);
        // A thread's own timer fires after exactly one interval of its time. A CPU's finds it by chance.
        let intervals = if capture.method == Method::Assisted { 4 } else { 1 };
        let most_per_sample = (self.plan.mode == Mode::Wall).then(|| capture.rate.interval() * intervals);
        self.timeline = (self.plan.mode != Mode::OnCpu).then(|| Timeline::new(start, most_per_sample));
    }

    pub fn feedback(&self) -> impl Iterator<Item = Feedback> {
        self.workers.feedback.try_iter()
    }

    pub fn process(&mut self, events: impl Iterator<Item = Event>) {
        self.processes.jits.refresh();
        for Event { time, task, kind } in events {
            match kind {
                EventKind::Sample { stack, weight } => self.sampled(task, time, stack, weight),
                EventKind::Scheduling(change) => self.scheduled(task, time, change),
                kind => self.changed(Event { time, task, kind }),
            }
            for slice in self.timeline.as_mut().map(Timeline::take_slices).into_iter().flatten() {
                self.spend(slice, time);
            }
        }
        self.workers.flush();
    }

    /// Ends one period at `end`, and starts the next. All events before that must have been processed.
    pub fn cut(&mut self, end: Timestamp, capture: &CaptureReport) -> std::io::Result<Gathered> {
        let names = self.names.successor(&self.plan.names, !capture.names_kernel)?;
        let workers = Workers::start(&self.plan, &names.wanted)?;
        if let Some(timeline) = &mut self.timeline {
            timeline.cut(end);
            timeline.take_slices().into_iter().for_each(|slice| self.spend(slice, end));
        }
        Ok(Gathered {
            plan: self.plan.clone(),
            parts: replace(&mut self.workers, workers).finish(),
            names: replace(&mut self.names, names),
            legend: self.processes.end_period(self.timeline.iter().flat_map(Timeline::stacks)),
            samples: take(&mut self.samples),
            submitted: take(&mut self.submitted),
            left_out: take(&mut self.left_out),
        })
    }

    pub fn finish(self) -> Gathered {
        let Self { plan, mut processes, workers, names, samples, submitted, left_out, .. } = self;
        processes.read_jit_logs_to_end();
        let (parts, legend) = (workers.finish(), processes.end_period([].into_iter()));
        Gathered { plan, parts, names, legend, samples, submitted, left_out }
    }

    /// Takes the events that remain, which may run past `end`.
    pub fn process_last(&mut self, events: impl Iterator<Item = Event>, end: Timestamp) {
        self.timeline.iter_mut().for_each(|timeline| timeline.ends_at(end));
        self.process(events);
        if let Some(mut timeline) = self.timeline.take() {
            timeline.finish();
            timeline.take_slices().into_iter().for_each(|slice| self.spend(slice, end));
        }
    }

    fn sampled(&mut self, task: Task, time: Timestamp, stack: Box<RawStack>, weight: Weight) {
        self.samples.add(weight);
        if !self.processes.admit(task.pid) {
            return;
        }
        // Without user frames, a sample in user mode has nothing to show.
        let is_empty = !self.plan.user_frames && stack.kernel.is_empty();
        let ticket = self.processes.ticket(task, time, stack);
        match &mut self.timeline {
            Some(timeline) => timeline.sampled(task, time, ticket, weight),
            None if is_empty => {}
            None => self.submit(ticket, weight.into(), Purpose::Running),
        }
    }

    fn scheduled(&mut self, task: Task, time: Timestamp, change: Scheduling<Box<RawStack>>) {
        if let Some(timeline) = &mut self.timeline
            && (matches!(change, Scheduling::BlindUntil(_)) || self.processes.admit(task.pid))
        {
            timeline.apply(
                task,
                time,
                change.map_stack(|other, stack| self.processes.ticket(other.unwrap_or(task), time, stack)),
            );
        }
    }

    fn changed(&mut self, event: Event) {
        let Event { time, task, .. } = event;
        let note: Option<fn(&mut Timeline<Ticket>, Task, Timestamp)> = match event.kind {
            EventKind::Born { .. } => Some(Timeline::born),
            EventKind::Executed { .. } => Some(Timeline::executed),
            EventKind::Exited => Some(Timeline::exited),
            _ => None,
        };
        self.processes.apply(event);
        if let Some((note, timeline)) =
            note.zip(self.timeline.as_mut()).filter(|_| self.processes.is_target(task.pid))
        {
            note(timeline, task, time);
        }
    }

    fn spend(&mut self, Slice { task, time, spent }: Slice<Ticket>, now: Timestamp) {
        let (ticket, purpose) = match spent {
            Spent::Running(ticket) => (Some(ticket), Purpose::Running),
            Spent::Lost => (None, Purpose::Missing(Marker::Lost)),
            Spent::Unsampled => (None, Purpose::Missing(Marker::Unsampled)),
            Spent::Waiting { reason, length, stack, waker } => {
                if let Some(why) = self.plan.waits.selection.leaves_out(reason, length) {
                    *self.left_out.entry(why).or_default() += time;
                    return;
                }
                let has_stack = stack.is_some();
                (stack, Purpose::Waiting { reason, length, time, has_stack, waker: waker.map(Box::new) })
            }
        };
        let time = self.fraction.saturating_add(time);
        let weight = Weight(time.as_micros().try_into().unwrap_or(u64::MAX));
        self.fraction = Duration::from_nanos((time.subsec_nanos() % 1000).into());
        let waiting = if matches!(purpose, Purpose::Waiting { .. }) { weight } else { Weight::ZERO };
        let ticket = ticket.unwrap_or_else(|| self.processes.ticket(task, now, Box::default()));
        self.submit(ticket, Tally { weight, waiting }, purpose);
    }

    fn submit(&mut self, ticket: Ticket, tally: Tally, purpose: Purpose) {
        self.processes.charge(ticket.task.pid, tally.weight);
        self.submitted += tally.weight;
        self.workers.submit(Job { ticket, tally, purpose });
    }
}
