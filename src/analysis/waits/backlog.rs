//! When a thread ran without being sampled, so that its `[unsampled]` time is drawn where it was spent.

use std::ops::Range;
use std::time::Duration;

use crate::units::Timestamp;

/// The time that nothing has claimed, as it grew. Neither the times nor the amounts ever go down along it.
pub struct Backlog(Vec<(Timestamp, Duration)>);

impl Backlog {
    pub fn starting(time: Timestamp, unclaimed: Duration) -> Self {
        Self(vec![(time, unclaimed)])
    }

    /// A sample claims the latest of the time, so a smaller amount takes back what was noted last.
    pub fn note(&mut self, time: Timestamp, unclaimed: Duration) {
        const FINEST: Duration = Duration::from_millis(10);
        /// Points are further apart as the backlog gets older, so that their number grows only with its logarithm.
        const POINTS_A_DOUBLING: u32 = 32;
        let points = &mut self.0;
        let time = points.last().map_or(time, |&(last, _)| time.max(last));
        let below = points.partition_point(|&(_, amount)| amount < unclaimed);
        points.truncate(below + 1);
        if let Some((_, reached)) = points.get_mut(below) {
            *reached = unclaimed;
        }
        if let [(first, _), .., (before_last, _), _] = points[..]
            && time.since(before_last) < FINEST.max(time.since(first) / POINTS_A_DOUBLING)
        {
            points.pop();
        }
        points.push((time, unclaimed));
    }

    /// Divides `amount` among the stretches in which the backlog grew, or gives it to the whole if it did not.
    pub fn spread(&self, amount: Duration) -> Vec<(Range<Timestamp>, Duration)> {
        let (Some(&(start, least)), Some(&(end, most))) = (self.0.first(), self.0.last()) else {
            return Vec::new();
        };
        if most == least {
            return Vec::from_iter((!amount.is_zero()).then_some((start..end, amount)));
        }
        let up_to = |level: Duration| {
            let nanos = amount.as_nanos() * (level - least).as_nanos() / (most - least).as_nanos();
            Duration::from_nanos(nanos as u64)
        };
        let stretches = self
            .0
            .array_windows()
            .map(|&[(from, before), (to, after)]| (from..to, up_to(after) - up_to(before)));
        stretches.filter(|(_, time)| !time.is_zero()).collect()
    }
}
