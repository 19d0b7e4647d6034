//! `--every`: periods of one length, each of which goes to all of the run's destinations.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::run::{Ending, Outcome, Policy, Sink, Turn};
use super::single::amount_so_far;
use crate::analysis::Mode;
use crate::host::host;
use crate::presenter::Presenter;
use crate::profile::{About, Profile, Unit};
use crate::recorder::Recorder;
use crate::report::summary::Summary;
use crate::rows::PlacedStacks;
use crate::sink::GraphRecording;

/// A place that takes every period, such as files or a store. `commands/record.rs` lists them.
pub trait Destination: Send {
    fn deliver(&mut self, period: FinishedPeriod, presenter: &Presenter) -> Result<()>;

    /// Returns whether all that it accepted has arrived. If not, it has told the user.
    fn end(self: Box<Self>) -> bool {
        true
    }
}

#[derive(Clone)]
pub struct FinishedPeriod {
    /// When the period was due to begin.
    pub start: SystemTime,
    /// The user's view has not been applied to the profile, nor to `placed`.
    pub profile: Profile,
    /// The same stacks by cgroup, if those are told apart.
    pub placed: Arc<[PlacedStacks]>,
    /// The recording's own unit, whatever the user calls it in files.
    pub unit: Unit,
    pub summary: Summary,
}

pub struct Every {
    length: Duration,
    start: SystemTime,
    /// When the period in hand was due to begin, since the start.
    begun: Duration,
}

impl Every {
    pub fn new(length: Duration) -> Self {
        Self { length, start: host().date(), begun: Duration::ZERO }
    }
}

impl Policy<Mode> for Every {
    type Label = SystemTime;

    fn turn(&mut self, recorder: &mut Recorder<Mode>, _: Duration) -> Turn<Mode, SystemTime> {
        let (start, lasted) = (self.start + self.begun, recorder.elapsed().saturating_sub(self.begun));
        if lasted < self.length {
            return Turn::Continue;
        }
        // After a pause, the periods that were missed are part of the one that has just ended.
        self.begun += self.length.mul_f64(lasted.div_duration_f64(self.length).floor());
        Turn::Cut(start)
    }

    fn next_cut(&self) -> Option<Duration> {
        Some(self.begun + self.length)
    }

    fn progress(&self, recorder: &mut Recorder<Mode>) -> String {
        amount_so_far(recorder)
    }

    fn end(self) -> SystemTime {
        self.start + self.begun
    }
}

pub struct Destinations {
    pub all: Vec<Box<dyn Destination>>,
    pub presenter: Presenter,
    pub about: About,
}

impl Sink<Mode> for Destinations {
    type Label = SystemTime;

    /// Tries every destination, whatever becomes of the others.
    fn take(&mut self, mut recording: GraphRecording, start: SystemTime) -> Result<()> {
        let missing = recording.error.take();
        let period = FinishedPeriod {
            start,
            summary: Summary::of(&recording),
            unit: recording.metric.unit.clone(),
            placed: recording.rows.draw_by_cgroup(recording.level).into(),
            profile: self.presenter.recording(recording, &self.about),
        };
        let mut outcome = Ok(());
        for (period, destination) in std::iter::repeat_n(period, self.all.len()).zip(&mut self.all) {
            outcome = outcome.and(destination.deliver(period, &self.presenter));
        }
        outcome.and(missing.map_or(Ok(()), Err))
    }

    fn end(self) -> Ending {
        let mut outcome = Outcome::Delivered;
        for destination in self.all {
            if !destination.end() {
                outcome = Outcome::Failed;
            }
        }
        Ending { says_cost: true, lists_rescues: true, error: None, outcome }
    }
}
