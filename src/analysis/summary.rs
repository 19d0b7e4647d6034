//! What a mode says of its own result.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::placements::Placements;
use super::shortfall::samples_due;
use super::wait_log::LoggedWait;
use crate::capture::{CaptureReport, Pace};
use crate::meters::cpu_time::CpuTime;
use crate::profile::histogram::Histogram;
use crate::profile::{ContendedLock, Frame, FrameKind, Grain, NodeId, Tally, Timeline, Tree, Unit};
use crate::stacks::{Marker, Outcome, Quality};
use crate::text::{counted, duration, grouped};
use crate::units::{Task, Weight};

/// What a mode's weights are.
pub struct Metric {
    pub title: &'static str,
    pub unit: Unit,
    /// This is pprof's name for it. It is empty where the unit or the events say it all.
    pub quantity: &'static str,
    /// These words follow an amount of time or of bytes.
    pub words: &'static str,
}

impl Metric {
    /// Gives a time with its unit, and anything else as a bare number.
    pub fn amount(&self, weight: Weight) -> String {
        match self.unit {
            Unit::Microseconds => duration(Duration::from_micros(weight.0)),
            _ => grouped(weight.0),
        }
    }

    pub fn total(&self, weight: Weight) -> String {
        match self.unit {
            Unit::Samples => counted(weight.0, "sample", "samples"),
            Unit::Events => counted(weight.0, "event", "events"),
            _ => format!("{} {}", self.amount(weight), self.words),
        }
    }
}

/// What is known of one period, whatever the mode.
pub struct Measurement {
    pub capture: CaptureReport,
    pub length: Duration,
    pub used: Option<CpuTime>,
    /// These divide the period, and are only there if it keeps time.
    pub stretches: Vec<Stretch>,
    pub quality: Quality,
    /// This is the weight of the whole graph.
    pub total: Weight,
    pub grain: Grain,
}

/// The part of a period between two readings of the target's CPU time.
pub struct Stretch {
    pub during: Range<Duration>,
    pub used: Option<CpuTime>,
    /// This is only good for comparing one stretch with another.
    pub losses: u64,
}

/// One period's samples, added up under their processes and threads.
#[derive(Default)]
pub struct Graph {
    pub stacks: Tree<Frame>,
    /// These tell which threads waited in which stacks.
    pub waits: Vec<(Task, NodeId)>,
    /// Their runtimes have shown that these threads were queueing for a resource at the end.
    pub queued: Vec<Task>,
    /// These are in microseconds, and only there if the analysis needs them.
    pub wait_lengths: FxHashMap<NodeId, Histogram>,
    /// These are only there if the analysis sifts its samples.
    pub outcomes: Vec<(NodeId, Outcome, Weight)>,
    /// This is only there if the analysis sifts its samples and has wakers, and only until the stacks are rewritten.
    pub wait_log: Vec<LoggedWait<NodeId>>,
    pub locks: Vec<ContendedLock>,
    /// This describes the heaviest holder for the name of a process and that of a lock.
    pub holders: FxHashMap<(Arc<str>, Arc<str>), Arc<str>>,
    pub only_process: Option<Arc<str>>,
    pub timeline: Option<Timeline>,
    pub placements: Placements,
}

impl Graph {
    /// Gives each stack other frames, root first, or takes it out. `quality` is then that of what remains.
    /// Returns where each stack has gone.
    pub fn rewrite(
        &mut self,
        quality: &mut Quality,
        mut change: impl FnMut(&Tree<Frame>, NodeId) -> Option<Vec<Frame>>,
    ) -> FxHashMap<NodeId, NodeId> {
        self.wait_log = Vec::new();
        let before = std::mem::take(&mut self.stacks);
        let kept = before
            .leaves()
            .filter_map(|leaf| Some((leaf, self.stacks.add(&change(&before, leaf)?, before.own(leaf)))));
        let moved = FxHashMap::from_iter(kept);
        let to = |node| moved.get(&node).copied();
        self.timeline.iter_mut().for_each(|timeline| timeline.move_stacks(|node, _| to(node)));
        self.waits.retain_mut(|(_, node)| to(*node).map(|new| *node = new).is_some());
        for (node, lengths) in std::mem::take(&mut self.wait_lengths) {
            to(node).into_iter().for_each(|new| self.wait_lengths.entry(new).or_default().merge(&lengths));
        }
        self.outcomes.retain_mut(|(node, ..)| to(*node).map(|new| *node = new).is_some());
        *quality = Quality { lost: quality.lost, unsampled: quality.unsampled, ..Quality::default() };
        self.outcomes.iter().for_each(|&(_, outcome, weight)| quality.add(outcome, weight));
        moved
    }

    /// Moves all the waiting of some stacks to others. Each stack's parts have to add up to its weight.
    pub fn divide_waits(&mut self, divisions: &FxHashMap<NodeId, Vec<(NodeId, Weight)>>) {
        divisions.keys().for_each(|&whole| self.stacks.set(whole, Tally::default()));
        for &(part, weight) in divisions.values().flatten() {
            self.stacks.add_at(part, Tally { weight, waiting: weight });
        }
        self.timeline.iter_mut().for_each(|timeline| timeline.divide_waits(divisions));
    }

    /// Moves weight to other stacks, or takes it out. `to` is given a stack, and whether the weight is of waiting.
    pub fn reassign(&mut self, to: impl Fn(NodeId, bool) -> Option<NodeId>) {
        let before = std::mem::take(&mut self.stacks);
        self.stacks = before.without_weights();
        for leaf in before.leaves() {
            let Tally { weight, waiting } = before.own(leaf);
            for (tally, is_waiting) in
                [(weight.saturating_sub(waiting).into(), false), (Tally { weight: waiting, waiting }, true)]
            {
                to(leaf, is_waiting).into_iter().for_each(|node| self.stacks.add_at(node, tally));
            }
        }
        self.timeline
            .iter_mut()
            .for_each(|timeline| timeline.move_stacks(|node, bin| to(node, bin.is_waiting())));
    }
}

/// Weight that is missing from no thread in particular.
#[derive(Default)]
pub struct Missing {
    pub lost: Weight,
    pub unsampled: Weight,
    /// This is there if the weight is of samples, which CPU time should have given.
    pub pace: Option<Pace>,
}

/// What the user's flags have left out.
pub struct LeftOut {
    pub amounts: String,
    pub caveat: Option<&'static str>,
}

/// Advice, with the share of the profile that it would mend.
pub type Advice = (f64, String);

pub trait Findings: Send + 'static {
    /// Puts the last touches to the graph, once it has its names.
    fn complete(&mut self, _: &mut Graph, _: &mut Measurement) {}
}

pub trait Summary: Send {
    /// Says in a few words what was captured.
    fn events(&self, capture: &CaptureReport) -> String;

    fn missing(&self, measurement: &Measurement) -> Missing;

    /// Changes the graph by what only its names can tell.
    fn refine(&mut self, _: &mut Graph, _: &mut Quality) {}

    /// Says what limits the truth of the result, a line each.
    fn remarks(&self, _: &CaptureReport) -> Vec<String> {
        Vec::new()
    }

    fn left_out(&self) -> Option<LeftOut> {
        None
    }

    fn advice(&self, measurement: &Measurement) -> Vec<Advice>;

    /// Gives the cause, and on a second line what to try.
    fn why_empty(&self, measurement: &Measurement) -> String;
}

impl Findings for Box<dyn Summary> {
    fn complete(&mut self, graph: &mut Graph, measurement: &mut Measurement) {
        let Missing { lost, unsampled, pace } = self.missing(measurement);
        let process = graph.only_process.clone().map(|name| Frame::new(name, FrameKind::Task));
        for (marker, weight) in [(Marker::Lost, lost), (Marker::Unsampled, unsampled)] {
            graph.stacks.add(&Vec::from_iter(process.clone().into_iter().chain([marker.frame()])), weight);
        }
        measurement.quality.lost += lost;
        measurement.quality.unsampled += unsampled;
        self.refine(graph, &mut measurement.quality);
        measurement.total = graph.stacks.total();
        if let Some(timeline) = &mut graph.timeline {
            timeline.account_for(&graph.stacks, "[no thread]", |timeline| {
                measurement.where_missing(timeline, pace)
            });
        }
    }
}

impl Measurement {
    /// Samples are missing where CPU time was used and gave too few. Other weight is missing where records were lost, or
    /// else where much of it comes.
    fn where_missing(&self, timeline: &Timeline, pace: Option<Pace>) -> Vec<(Range<Duration>, f64)> {
        /// A stretch is long if the profiler was held up, and its samples are then all at its start.
        const LONG: Duration = Duration::from_millis(400);
        const STEP: Duration = Duration::from_millis(50);
        let mut steps = Vec::new();
        for stretch in &self.stretches {
            let Range { start, end } = stretch.during;
            let count = if end - start < LONG { 1 } else { (end - start).div_duration_f64(STEP) as u32 };
            let at = |step: u32| start + (end - start) * step / count;
            steps.extend((0..count).map(|step| (at(step)..at(step + 1), stretch, f64::from(count))));
        }
        let seen = timeline.weights_within(&Vec::from_iter(steps.iter().map(|(during, ..)| during.clone())));
        let has_losses = self.stretches.iter().any(|stretch| stretch.losses > 0);
        let weighed = steps.into_iter().zip(seen).map(|((during, stretch, count), Weight(seen))| {
            let likelihood = match stretch.used.zip(pace) {
                Some((used, pace)) => samples_due(used, pace) / count - seen as f64,
                None if has_losses => stretch.losses as f64 / count,
                None => seen as f64,
            };
            (during, likelihood)
        });
        weighed.collect()
    }

    pub fn on_lost(&self, advice: &str) -> Advice {
        (self.quality.lost.share_of(self.total), advice.into())
    }

    pub fn on_unsampled(&self, advice: &str) -> Advice {
        (self.quality.unsampled.share_of(self.total), advice.into())
    }
}
