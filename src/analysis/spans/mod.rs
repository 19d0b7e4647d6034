//! `profile latency`, and the work behind `--during`: timing spans, and finding what the slow ones were doing.

mod log;
mod short;
mod slow;
mod stand_ins;

use std::time::Duration;

use self::log::{Activity, Draw};
pub use self::slow::ListedSpan;
use self::slow::SlowSpans;
use super::events::EVENTS;
use super::matcher::Matcher;
use super::waits::timeline::Timeline;
use super::{Analysis, Change, Context, Counts, Event, Findings, Input, Metric, Needs, PeriodEnd, waits};
use crate::capture::{CaptureReport, Scheduling};
use crate::probe::ProbePlan;
use crate::probe::field::Columns;
use crate::stacks::PendingStack;
use crate::units::{Timestamp, Weight};

pub struct SpanOptions {
    pub probes: ProbePlan,
    /// This is the span, for people.
    pub subject: String,
    pub slower_than: Option<Duration>,
    pub wakers: bool,
}

pub struct Spans<F> {
    options: SpanOptions,
    metric: &'static Metric,
    conclude: fn(Timings) -> F,
    matcher: Matcher,
    timeline: Timeline<PendingStack>,
    slow: SlowSpans,
}

pub struct Timings {
    pub subject: String,
    pub slower_than: Option<Duration>,
    pub columns: Columns,
    pub counts: Counts,
    pub slow_count: u64,
    /// These are the slowest, unless the spans are drawn.
    pub slow: Vec<ListedSpan>,
}

impl Findings for Timings {}

impl Spans<Timings> {
    pub fn latency(options: SpanOptions) -> Self {
        Self::new(options, false, &EVENTS, |timings| timings)
    }
}

impl<F> Spans<F> {
    /// With `is_drawn`, the slow spans become samples, and are not listed.
    pub(super) fn new(
        mut options: SpanOptions,
        is_drawn: bool,
        metric: &'static Metric,
        conclude: fn(Timings) -> F,
    ) -> Self {
        options.probes.follows_threads = is_drawn || options.slower_than.is_some();
        Self {
            matcher: Matcher::new(&options.probes),
            timeline: Timeline::new(Timestamp(0), None),
            slow: SlowSpans::new(&options.subject, options.slower_than, is_drawn),
            options,
            metric,
            conclude,
        }
    }

    fn log_waits(&mut self, now: Timestamp, context: &mut Context<'_>) {
        for slice in self.timeline.take_slices() {
            let (task, time) = (slice.task, slice.time);
            let (stack, _) = waits::stack_of(slice, now, self.options.wakers, context);
            self.slow.log(task, now, (Activity::Waited(time), Draw::NotHeld), stack, context);
        }
    }
}

impl<F: Findings> Analysis for Spans<F> {
    type Findings = F;

    fn metric(&self) -> &'static Metric {
        self.metric
    }

    fn needs(&self) -> Needs {
        let SpanOptions { probes, wakers, .. } = &self.options;
        let follows = probes.follows_threads;
        Needs {
            probes: Some(probes.clone()),
            samples: follows,
            waits: follows,
            wakers: *wakers,
            ..Needs::default()
        }
    }

    fn start(&mut self, time: Timestamp, capture: &CaptureReport) {
        self.slow.interval = capture.sample_interval();
        self.timeline = Timeline::new(time, None);
    }

    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>) {
        let Event { time, task, .. } = event;
        match event.input {
            Input::Sample { stack, weight } => {
                let draw = if weight > Weight::ONE { Draw::Won } else { Draw::NotHeld };
                self.slow.log(task, time, (Activity::Sampled, draw), Some(stack.into()), context)
            }
            Input::Scheduling(Scheduling::PassedOver) => {
                self.slow.log(task, time, (Activity::Sampled, Draw::Lost), None, context)
            }
            Input::Scheduling(Scheduling::WaitInDraw(weight)) => {
                self.slow.log(task, time, (Activity::Waited(weight), Draw::Lost), None, context)
            }
            Input::Scheduling(_) | Input::Changed(_) if self.options.probes.follows_threads => {
                waits::follow(&mut self.timeline, event);
                self.log_waits(time, context);
            }
            Input::Changing(Change::Exec | Change::Exit) => {
                self.slow.decide(task, context);
                self.matcher.event(event, context, &mut self.slow);
                self.slow.forget(task, time, context);
            }
            _ => self.matcher.event(event, context, &mut self.slow),
        }
    }

    fn stop_at(&mut self, time: Timestamp) {
        self.timeline.ends_at(time);
    }

    fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) -> F {
        waits::end_period(&mut self.timeline, end);
        self.log_waits(end.time, context);
        self.slow.decide_all(context);
        let counts = self.matcher.end_period(end, context, &mut self.slow);
        let (slow_count, slow) = self.slow.end_period(end.time, context);
        let (subject, slower_than) = (self.options.subject.clone(), self.options.slower_than);
        (self.conclude)(Timings {
            subject,
            slower_than,
            columns: context.probes.plan.columns.clone(),
            counts,
            slow_count,
            slow,
        })
    }
}
