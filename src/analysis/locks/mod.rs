//! `--locks`: the waits that are for a lock, each with that lock on top.

mod holders;
mod judge;
mod kernel;
mod table;
mod tenures;
mod users;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(super) use self::holders::Holders;
pub(super) use self::judge::{Judge, Verdict};
pub use self::kernel::KernelLocks;
use super::waits::subjects::Subjects;
use super::waits::{WaitOptions, WaitSelection, Waits};
use super::{
    Advice, Analysis, Context, Event, Graph, Measurement, Metric, Missing, Needs, PeriodEnd, Summary,
};
use crate::capture::{CaptureReport, Reason};
use crate::profile::{Frame, FrameKind, NodeId, Tree, Unit};
use crate::runtime::vocabulary;
use crate::stacks::{Marker, Quality};
use crate::text::duration;
use crate::units::{Timestamp, Weight};

static METRIC: Metric = Metric {
    title: "Lock contention flame graph",
    unit: Unit::Microseconds,
    quantity: "delay",
    words: "of waiting for locks",
};

pub struct Locks {
    waits: Waits,
    subjects: Subjects,
}

impl Locks {
    pub fn new(wakers: bool) -> Self {
        let selection = WaitSelection { reasons: vec![Reason::Sleep], ..WaitSelection::default() };
        let options = WaitOptions { selection, wakers, keeps_lengths: true, ..WaitOptions::default() };
        Self { waits: Waits::new(options), subjects: Subjects::default() }
    }
}

impl Analysis for Locks {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        &METRIC
    }

    fn needs(&self) -> Needs {
        Needs { sifts: true, ..self.waits.needs() }
    }

    fn start(&mut self, time: Timestamp, capture: &CaptureReport) {
        self.waits.start(time, capture);
    }

    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>) {
        let time = event.time;
        self.waits.event_with(event, context, |stack| self.subjects.label(stack, time));
    }

    fn stop_at(&mut self, time: Timestamp) {
        self.waits.stop_at(time);
    }

    fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) -> Self::Findings {
        Box::new(LockSummary {
            waits: self.waits.end_period_with(end, context, |stack| self.subjects.label(stack, end.time)),
            subjects: std::mem::take(&mut self.subjects),
            debug_dirs: context.processes.debug_dirs(),
            shows_holders: self.needs().wakers,
            in_doubt: Weight::ZERO,
            relayed: Weight::ZERO,
            unseen: BTreeSet::new(),
        })
    }
}

struct LockSummary {
    waits: Box<dyn Summary>,
    subjects: Subjects,
    debug_dirs: Arc<[PathBuf]>,
    shows_holders: bool,
    /// No name tells whether this much waiting is for a lock.
    in_doubt: Weight,
    /// This much waiting was not ended by the holder's own call.
    relayed: Weight,
    unseen: BTreeSet<&'static str>,
}

/// One stack's frames, leaf first.
pub struct Parts<'a> {
    pub sleeper: Vec<&'a Frame>,
    /// It is leaf first as it is drawn, and starts with the frame that parts the two.
    pub waker: Vec<&'a Frame>,
}

impl<'a> Parts<'a> {
    pub fn of(stacks: &'a Tree<Frame>, leaf: NodeId) -> Self {
        let mut waker = Vec::from_iter(stacks.ancestry(leaf).map(|node| stacks.frame(node)));
        let parting = waker.iter().rposition(|frame| &*frame.name == Frame::WAKER_FOLLOWS);
        let sleeper = waker.split_off(parting.map_or(0, |place| place + 1));
        waker.reverse();
        Self { sleeper, waker }
    }
}

pub(super) fn lock_frame(name: &str) -> Frame {
    Frame::new(format!("[{name}]"), FrameKind::Marker)
}

impl Summary for LockSummary {
    fn events(&self, capture: &CaptureReport) -> String {
        self.waits.events(capture)
    }

    fn missing(&self, measurement: &Measurement) -> Missing {
        self.waits.missing(measurement)
    }

    fn refine(&mut self, graph: &mut Graph, quality: &mut Quality) {
        self.unseen =
            graph.stacks.frames().iter().filter_map(|frame| vocabulary::unseen_waits(&frame.name)).collect();
        let (subjects, mut judge) = (&self.subjects, Judge::new(&self.subjects, &self.debug_dirs));
        let mut locks = FxHashMap::default();
        for leaf in graph.stacks.leaves() {
            match judge.of(&Parts::of(&graph.stacks, leaf).sleeper) {
                Verdict::Lock(lock) => locks.extend([(leaf, lock)]),
                Verdict::InDoubt => self.in_doubt += graph.stacks.own(leaf).weight,
                Verdict::Other => {}
            }
        }
        let holders = self.shows_holders.then(|| Holders::find(graph, &locks));
        self.relayed = holders.as_ref().map_or(Weight::ZERO, |holders| holders.relayed(graph));
        let heaviest =
            holders.as_ref().map(|holders| holders.heaviest_by(graph, |_, lock| lock.name.clone()));
        let moved = graph.rewrite(quality, |stacks, leaf| {
            let Parts { sleeper, waker } = Parts::of(stacks, leaf);
            let is_lost = sleeper.first().is_some_and(|frame| **frame == Marker::Lost.frame());
            let lock = if is_lost { None } else { Some(lock_frame(&locks.get(&leaf)?.name)) };
            // The kernel's part of these waits is always the same.
            let is_drawn =
                |frame: &&Frame| frame.kind != FrameKind::Kernel && subjects.labelled(frame).is_none();
            let [sleeper, waker] =
                [sleeper, waker].map(|frames| frames.into_iter().filter(is_drawn).cloned());
            Some(sleeper.rev().chain(lock).chain(waker).collect())
        });
        graph.locks = table::rows(graph, &heaviest.unwrap_or_default());
        if let Some(holders) = holders {
            holders.draw(graph, &moved);
        }
    }

    fn remarks(&self, _: &CaptureReport) -> Vec<String> {
        let in_doubt = (self.in_doubt > Weight::ZERO).then(|| {
            format!(
                "{} of waiting is left out, since its functions have no names to tell a lock by; --off-cpu shows it",
                METRIC.amount(self.in_doubt)
            )
        });
        let relayed = (self.relayed > Weight::ZERO).then(|| {
            format!(
                "{} of waiting has no holder, since the waiters were woken only when the interpreter's lock was next given \
                 up; --off-cpu shows who sleeps while holding a lock",
                METRIC.amount(self.relayed)
            )
        });
        self.unseen.iter().map(|&remark| remark.into()).chain(in_doubt).chain(relayed).collect()
    }

    fn advice(&self, measurement: &Measurement) -> Vec<Advice> {
        vec![measurement.on_lost("waits of any kind came faster than they could be read; narrow the target")]
    }

    fn why_empty(&self, measurement: &Measurement) -> String {
        format!(
            "no thread was seen to sleep on a lock in {}\nA lock that spins shows without --locks, and other waits with --off-cpu.",
            duration(measurement.length)
        )
    }
}
