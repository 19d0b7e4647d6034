//! Weights for the samples in spans that are about as short as the time between two samples.
//!
//! Most such spans have no sample. If those that have one gave it only their own length, their code would be drawn too
//! narrow beside that of long spans. So each sample gets a whole interval, out of the time of the spans that had none.

use std::ops::Range;
use std::time::Duration;

use super::log::{Account, Activity};
use crate::units::{Task, Timestamp};

/// A span that runs for this many intervals is sure to have a sample.
const LONG: u32 = 2;

/// The time in one process's short spans that no sample has yet been given.
pub struct ShortSpans {
    pub unclaimed: Duration,
    pub task: Task,
    pub during: Range<Timestamp>,
}

impl ShortSpans {
    pub fn new(task: Task, start: Timestamp) -> Self {
        Self { unclaimed: Duration::ZERO, task, during: start..start }
    }

    pub fn share_out<Stack>(&mut self, account: &mut Account<'_, Stack>, end: Timestamp, interval: Duration) {
        let samples = account.parts.iter_mut().filter(|(_, activity, ..)| *activity == Activity::Sampled);
        let times = Vec::from_iter(samples.map(|(.., time)| time));
        let running = account.unsampled + times.iter().map(|time| **time).sum::<Duration>();
        if running >= interval * LONG {
            return;
        }
        (self.unclaimed, account.unsampled, self.during.end) =
            (self.unclaimed + running, Duration::ZERO, end);
        for time in times {
            *time = interval.min(self.unclaimed);
            self.unclaimed -= *time;
        }
    }
}
