//! What a mode says of its own result.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::shortfall::samples_due;
use crate::capture::{CaptureReport, Pace};
use crate::meters::cpu_time::CpuTime;
use crate::probe::allocators::heaps::UnseenHeap;
use crate::profile::{ContendedLock, Grain, Marker, Timeline, Unit};
use crate::rows::{Row, Rows, Tag, Tags};
use crate::stacks::Quality;
use crate::text::{counted, duration, grouped};
use crate::units::{Task, Weight};
use crate::warning::Warning;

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
    /// This is the weight of all rows.
    pub total: Weight,
    pub grain: Grain,
    /// This is the target's label, if it has only ever been one process.
    pub only_process: Option<Arc<str>>,
    /// Their runtimes have shown that these threads were queueing for a resource at the end.
    pub queued: Vec<Task>,
    pub unseen_heaps: Vec<&'static UnseenHeap>,
    pub remedies: Remedies,
    /// This is there if the missing weight is of samples, which CPU time should have given.
    pub pace_of_missing: Option<Pace>,
}

/// What the user could do for a better capture. Each is empty if capture has that already.
#[derive(Default)]
pub struct Remedies {
    /// Root may have every capability, and still be refused.
    pub to_see_kernel: Option<String>,
    /// This is the same as a sentence, whatever the cause.
    pub after_refusal: String,
    pub to_use_bpf: String,
}

/// The part of a period between two readings of the target's CPU time.
pub struct Stretch {
    pub during: Range<Duration>,
    pub used: Option<CpuTime>,
    /// This is only good for comparing one stretch with another.
    pub losses: u64,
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
pub type Advice = (f64, Warning);

pub trait Findings: Send + 'static {
    /// Puts the last touches to the rows, once they have their names.
    fn complete(&mut self, _: &mut Rows, _: &mut Measurement) {}
}

pub trait Summary: Send {
    /// Says in a few words what was captured.
    fn events(&self, capture: &CaptureReport) -> String;

    fn missing(&self, measurement: &Measurement) -> Missing;

    /// Changes the rows by what only their names can tell.
    fn refine(&mut self, _: &mut Rows, _: &mut Measurement) {}

    /// Gives the table of locks, heaviest first.
    fn locks(&self) -> Vec<ContendedLock> {
        Vec::new()
    }

    /// Says what limits the truth of the result, a line each.
    fn remarks(&self, _: &CaptureReport) -> Vec<Warning> {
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
    fn complete(&mut self, rows: &mut Rows, measurement: &mut Measurement) {
        let Missing { lost, unsampled, pace } = self.missing(measurement);
        let process = Tags::from_iter(measurement.only_process.clone().map(Tag::Process));
        for (marker, weight) in [(Marker::Lost, lost), (Marker::Unsampled, unsampled)] {
            rows.add(Row { tags: process.with(Tag::Missing(marker)), ..Row::default() }, weight);
        }
        (measurement.quality, measurement.pace_of_missing) = (rows.quality(), pace);
        self.refine(rows, measurement);
        measurement.total = rows.total();
    }
}

impl Measurement {
    /// Samples are missing where CPU time was used and gave too few. Other weight is missing where records were lost, or
    /// else where much of it comes.
    pub fn where_missing(&self, timeline: &Timeline) -> Vec<(Range<Duration>, f64)> {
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
            let likelihood = match stretch.used.zip(self.pace_of_missing) {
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
