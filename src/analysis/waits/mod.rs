//! `--off-cpu` and `--wall`: where threads wait.

mod backlog;
mod batches;
pub mod idle;
mod selection;
pub mod timeline;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use self::batches::Batches;
use self::selection::Exclusion;
pub use self::selection::WaitSelection;
use self::timeline::{Slice, SliceState, Timeline};
use super::{
    Advice, Analysis, Captured, Change, Context, Event, Input, LeftOut, Measurement, Metric, Missing, Needs,
    Origin, PeriodEnd, State, Summary, cpu,
};
use crate::capture::{Backend, CaptureReport, Reason, WaitTiming};
use crate::profile::Unit;
use crate::rows::subject::Subject;
use crate::rows::wait_log::Waking;
use crate::rows::{Purpose, Rows, Tag};
use crate::stacks::PendingStack;
use crate::text::{duration, percent, shortened};
use crate::units::{Timestamp, Weight};
use crate::warning::Warning;

pub(super) const TOO_FAST: &str =
    "waits came faster than they could be read; narrow the target, or leave out user frames with -k";

static OFF_CPU: Metric = Metric {
    title: "Off-CPU flame graph",
    unit: Unit::Microseconds,
    quantity: "off_cpu",
    words: "of waiting",
};
static WALL: Metric = Metric {
    title: "Wall-clock flame graph (warm: on the CPU, blue: waiting)",
    unit: Unit::Microseconds,
    quantity: "wall",
    words: "of thread time",
};

#[derive(Clone, Default)]
pub struct WaitOptions {
    /// Time on the CPU counts too.
    pub is_wall_clock: bool,
    pub selection: WaitSelection,
    pub hides_idle: bool,
    pub wakers: bool,
    pub keeps_lengths: bool,
    /// Each sleep is tagged with what its system call is about.
    pub has_subjects: bool,
    /// Tells by a sleep, and its waker if that was seen, whether the waker is worth unwinding. Otherwise all are.
    pub keeps_waker: Option<fn(&PendingStack, Option<&PendingStack>) -> bool>,
}

pub struct Waits {
    options: WaitOptions,
    timeline: Timeline<PendingStack>,
    batches: Batches<Origin>,
    left_out: BTreeMap<Exclusion, Duration>,
    period_start: Timestamp,
    subjects: FxHashSet<Subject>,
}

impl Waits {
    pub fn new(options: WaitOptions) -> Self {
        Self {
            options,
            timeline: Timeline::new(Timestamp(0), None),
            batches: Batches::default(),
            left_out: BTreeMap::new(),
            period_start: Timestamp(0),
            subjects: FxHashSet::default(),
        }
    }

    fn prepare(&mut self, Captured { stack, tag, waker }: &mut Captured) {
        const MAX_SUBJECTS: usize = 1 << 15;
        if let Some(is_kept) = self.options.keeps_waker {
            waker.take_if(|waker| !is_kept(stack, waker.as_deref()));
        }
        let is_wanted = self.options.has_subjects && stack.is_waiting && tag.is_none();
        if let Some(subject) = is_wanted.then(|| Subject::of(stack)).flatten() {
            if self.subjects.len() < MAX_SUBJECTS {
                self.subjects.insert(subject.clone());
            }
            *tag = self.subjects.contains(&subject).then_some(Tag::WaitsOn(subject));
        }
    }

    fn spend_slices(&mut self, now: Timestamp, context: &mut Context<'_>) {
        for slice in self.timeline.take_slices() {
            let (task, time, during) = (slice.task, slice.time, slice.during.clone());
            if let SliceState::Waiting { reason, length, .. } = slice.state
                && let Some(why) = self.options.selection.leaves_out(reason, length)
            {
                *self.left_out.entry(why).or_default() += time;
                continue;
            }
            let is_one_sample = matches!(slice.state, SliceState::Sampled(_));
            match stack_of(slice, now, self.options.wakers, context) {
                (Some(mut stack), state) => {
                    context.output.script_threads.add(&stack.stack);
                    self.prepare(&mut stack);
                    let origin = Origin { time: now, ..context.unwind(stack) };
                    match is_one_sample {
                        true => spend_samples(self.batches.add(task, origin, time), context),
                        false => context.time(origin, time, state),
                    }
                }
                (None, state) => match during {
                    Some(during) => context.missing_during(task, during, time, state),
                    None => context.missing(task, now, time, state),
                },
            }
        }
    }
}

fn spend_samples(samples: Vec<(Origin, Duration)>, context: &mut Context<'_>) {
    samples.into_iter().for_each(|(origin, time)| context.time(origin, time, State::Running));
}

pub(super) fn follow(timeline: &mut Timeline<PendingStack>, Event { time, task, input }: Event<'_>) {
    match input {
        Input::Sample { stack, weight } => timeline.sampled(task, time, stack, weight),
        Input::Scheduling(change) => timeline.apply(task, time, change),
        Input::Changed(Change::Fork) => timeline.forked(task, time),
        Input::Changed(Change::Exec) => timeline.executed(task, time),
        Input::Changed(Change::Exit) => timeline.exited(task, time),
        Input::Changing(_) | Input::Hit { .. } => {}
    }
}

pub(super) fn end_period(timeline: &mut Timeline<PendingStack>, end: PeriodEnd) {
    if end.is_last { timeline.finish() } else { timeline.cut(end.time) }
}

/// Time that is missing has no stack.
pub(super) fn stack_of(
    slice: Slice<PendingStack>,
    now: Timestamp,
    shows_wakers: bool,
    context: &mut Context<'_>,
) -> (Option<Captured>, State) {
    match slice.state {
        SliceState::Sampled(stack) | SliceState::Drawn(stack) => (Some(stack.into()), State::Running),
        SliceState::Lost => (None, State::Lost),
        SliceState::Unsampled => (None, State::Unsampled),
        SliceState::Waiting { reason, length, stack, waker } => {
            let waking = waker.as_ref().map(Waking::of);
            let (tag, waker) = match reason {
                Reason::Runnable => (Some(Tag::Runnable), None),
                _ => (None, shows_wakers.then(|| waker.map(Box::new))),
            };
            let stack = stack.unwrap_or_else(|| PendingStack::new(context.processes, slice.task, now, None));
            (
                Some(Captured { stack: PendingStack { is_waiting: true, ..stack }, tag, waker }),
                State::Waiting { length, waking },
            )
        }
    }
}

impl Analysis for Waits {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        if self.options.is_wall_clock { &WALL } else { &OFF_CPU }
    }

    fn needs(&self) -> Needs {
        let WaitOptions { is_wall_clock, wakers, keeps_lengths, ref selection, .. } = self.options;
        let disk_state =
            selection.reasons.contains(&Reason::Disk) && !selection.reasons.contains(&Reason::Sleep);
        Needs {
            samples: is_wall_clock,
            waits: true,
            wakers,
            disk_state,
            wait_lengths: keeps_lengths,
            wait_subjects: self.options.has_subjects,
            ..Needs::default()
        }
    }

    fn shows_histogram(&self) -> bool {
        self.options.keeps_lengths
    }

    fn start(&mut self, time: Timestamp, capture: &CaptureReport) {
        self.period_start = time;
        // A thread's own timer fires after exactly one interval of its time. A CPU's finds it by chance.
        let intervals = if capture.backend == Backend::Bpf { 4 } else { 1 };
        self.timeline =
            Timeline::new(time, self.options.is_wall_clock.then(|| capture.sample_interval() * intervals));
    }

    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>) {
        let (time, task, has_exited) =
            (event.time, event.task, matches!(event.input, Input::Changed(Change::Exit)));
        follow(&mut self.timeline, event);
        self.spend_slices(time, context);
        if has_exited {
            spend_samples(self.batches.close(task), context);
        }
    }

    fn stop_at(&mut self, time: Timestamp) {
        self.timeline.ends_at(time);
    }

    fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) -> Self::Findings {
        end_period(&mut self.timeline, end);
        self.spend_slices(end.time, context);
        spend_samples(self.batches.close_all(), context);
        self.subjects.clear();
        Box::new(WaitSummary {
            options: self.options.clone(),
            left_out: std::mem::take(&mut self.left_out),
            length: end.time.since(std::mem::replace(&mut self.period_start, end.time)),
            idle: Weight::ZERO,
            hidden: Vec::new(),
            unseen: BTreeSet::new(),
        })
    }
}

/// Returns the remarks on runtimes whose tasks wait without their threads.
pub(super) fn unseen_waits(rows: &Rows) -> BTreeSet<&'static str> {
    rows.roles().filter_map(|role| role.unseen_waits).collect()
}

fn how_seen(capture: &CaptureReport) -> String {
    match capture.wait_timing {
        WaitTiming::Exact => "every switch".into(),
        WaitTiming::SampledBelow(length) => format!("switches, sampled under {}", duration(length)),
        WaitTiming::Polled { interval, .. } => format!("waits sampled every {}", duration(interval)),
    }
}

struct WaitSummary {
    options: WaitOptions,
    left_out: BTreeMap<Exclusion, Duration>,
    length: Duration,
    /// This much waiting for work is in the graph.
    idle: Weight,
    /// These functions' waits were left out as idle, heaviest first.
    hidden: Vec<(Weight, Arc<str>)>,
    /// These remarks are on runtimes whose tasks wait without their threads.
    unseen: BTreeSet<&'static str>,
}

impl Summary for WaitSummary {
    fn events(&self, capture: &CaptureReport) -> String {
        let waits = how_seen(capture);
        if self.options.is_wall_clock { format!("{} and {waits}", capture.event) } else { waits }
    }

    /// For wall-clock time, the timeline has given out every instant already.
    fn missing(&self, Measurement { capture, quality, .. }: &Measurement) -> Missing {
        let lost = Weight(capture.lost_waiting.as_micros() as u64).saturating_sub(quality.lost);
        if self.options.is_wall_clock { Missing::default() } else { Missing { lost, ..Missing::default() } }
    }

    fn refine(&mut self, rows: &mut Rows, measurement: &mut Measurement) {
        self.unseen = unseen_waits(rows);
        let undrawn = self.left_out.values().sum::<Duration>() + measurement.capture.lost_waiting;
        let rowless = measurement.used.map(|used| used.total + undrawn);
        let mut purposes = idle::purposes(rows, &measurement.queued, self.length, rowless);
        let mut idle = BTreeMap::<Arc<str>, Weight>::new();
        rows.map(|rows, id, row| {
            let Some(purpose) = purposes.remove(&id) else { return Some(row.clone()) };
            if let Purpose::Idle(asker) = &purpose {
                *idle.entry(asker.clone()).or_default() += rows.weight(id);
                (!self.options.hides_idle).then_some(())?;
            }
            Some(row.with(Tag::Purpose(purpose)))
        });
        let total: Weight = idle.values().copied().sum();
        if self.options.hides_idle {
            self.left_out.insert(Exclusion::Idle, Duration::from_micros(total.0));
            self.hidden = idle.into_iter().map(|(asker, weight)| (weight, asker)).collect();
            self.hidden.sort_by(|one, other| other.cmp(one));
        } else {
            self.idle = total;
        }
    }

    fn remarks(&self, _: &CaptureReport) -> Vec<Warning> {
        const MAX_NAMED: usize = 3;
        let named = self.hidden.iter().take(MAX_NAMED);
        let named = Vec::from_iter(
            named.map(|(weight, asker)| format!("{} in {}", OFF_CPU.amount(*weight), shortened(asker, 70))),
        );
        let hidden = (!named.is_empty())
            .then(|| Warning::with_figures("hidden waits", format!("hidden as idle: {}", named.join(", "))));
        self.unseen.iter().map(|&remark| remark.into()).chain(hidden).collect()
    }

    fn left_out(&self) -> Option<LeftOut> {
        let parts = Vec::from_iter(
            self.left_out.iter().map(|(why, time)| format!("{} by {}", duration(*time), why.flag())),
        );
        let caveat =
            self.options.hides_idle.then_some("idle time includes asynchronous waits, as for upstreams");
        (!parts.is_empty()).then(|| LeftOut { amounts: format!("left out {}", parts.join(", ")), caveat })
    }

    fn advice(&self, measurement: &Measurement) -> Vec<Advice> {
        let unsampled = match &measurement.capture {
            capture if capture.lost > Weight::ZERO => cpu::TOO_FAST,
            capture if capture.sees_kernel => "some time on the CPU fell between samples; raise -F",
            _ => &format!(
                "time in the kernel shows as [unsampled]; {}",
                measurement.remedies.to_see_kernel.as_deref().unwrap_or("the kernel refuses it")
            ),
        };
        let share = self.idle.share_of(measurement.total);
        let on_idle = (share > 0.5).then(|| {
            (
                share,
                Warning::with_figures(
                    "idle waits",
                    format!(
                        "{} of this is threads waiting for work; --hide-idle leaves that out",
                        percent(share)
                    ),
                ),
            )
        });
        [measurement.on_lost(TOO_FAST), measurement.on_unsampled(unsampled)]
            .into_iter()
            .chain(on_idle)
            .collect()
    }

    fn why_empty(&self, measurement: &Measurement) -> String {
        let length = duration(measurement.length);
        match self.left_out() {
            Some(LeftOut { amounts, .. }) => {
                format!("no waits remain of {length}: {amounts}\nLoosen that, or record for longer.")
            }
            None => format!(
                "no waits in {length}: the target never left the CPU\nLeave out --off-cpu to see where it runs."
            ),
        }
    }
}
