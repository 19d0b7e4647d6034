//! Holding the samples against the CPU time that they should add up to.

use std::time::Duration;

use crate::capture::Pace;
use crate::meters::cpu_time::CpuTime;
use crate::profile::Grain;
use crate::units::Weight;

#[derive(Clone, Copy, Debug, Default)]
pub struct SampleCount {
    pub weight: Weight,
    /// The variance of the weight, if samples fall at random.
    sum_of_squares: f64,
}

impl SampleCount {
    pub fn add(&mut self, weight: Weight) {
        self.weight += weight;
        self.sum_of_squares += (weight.0 as f64).powi(2);
    }

    pub fn grain(&self) -> Grain {
        let typical = self.sum_of_squares / self.weight.0.max(1) as f64;
        Grain { total: self.weight, typical: Weight(typical.round() as u64) }
    }

    /// The samples that `used` should have given and did not. If chance can explain them, only as many count
    /// as the timer is known to have `missed`.
    pub fn shortfall(&self, lost: Weight, missed: Weight, used: CpuTime, pace: Pace) -> Weight {
        const DEVIATIONS: f64 = 4.0;
        /// Time is also charged for interrupts and switches that no sample can fall in.
        const BIAS: f64 = 0.02;
        const TRACE: f64 = 0.005;
        /// The kernel counts the time of reaped children, and splits user from system time, in these.
        const TICK: Duration = Duration::from_millis(10);
        let (interval, split_error) = match pace {
            Pace::OfAllTime(interval) => (interval, 0.0),
            Pace::OfUserTime(interval) => {
                let lesser_part = used.user.min(used.total.saturating_sub(used.user));
                (interval, (lesser_part.as_secs_f64() * TICK.as_secs_f64()).sqrt())
            }
        };
        let in_samples = |seconds: f64| seconds / interval.as_secs_f64().max(1e-9);
        let due = samples_due(used, pace);
        let chance = self.sum_of_squares.sqrt() + in_samples(split_error);
        let noise = DEVIATIONS * chance + BIAS * due + in_samples(2.0 * TICK.as_secs_f64()).max(3.0);
        let missing = due - (self.weight + lost).0 as f64;
        let known = missing.min(missed.0 as f64);
        let is_worth_drawing = known > (TRACE * due).max(3.0);
        Weight(
            if missing > noise {
                missing
            } else if is_worth_drawing {
                known
            } else {
                0.0
            }
            .round() as u64,
        )
    }
}

pub fn samples_due(used: CpuTime, pace: Pace) -> f64 {
    let (time, interval) = match pace {
        Pace::OfAllTime(interval) => (used.total, interval),
        Pace::OfUserTime(interval) => (used.user, interval),
    };
    time.div_duration_f64(interval.max(Duration::from_nanos(1)))
}

/// The events that are missing if a share of all was missed, at the pace of those that were seen.
pub fn missed_beside(seen: Weight, share: f64) -> Weight {
    if share < 1.0 { Weight((seen.0 as f64 * share / (1.0 - share)).round() as u64) } else { Weight::ZERO }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::CountingTimes;

    const MS: Duration = Duration::from_millis(1);

    fn shortfall(samples: u64, lost: u64, user_ms: u32, pace: Pace) -> u64 {
        let mut count = SampleCount::default();
        (0..samples).for_each(|_| count.add(Weight::ONE));
        count.shortfall(Weight(lost), Weight::ZERO, CpuTime { total: MS * 800, user: MS * user_ms }, pace).0
    }

    #[test]
    fn a_counter_that_ran_a_quarter_of_the_time_missed_three_times_what_it_saw() {
        let missed = |running| {
            missed_beside(Weight(50), CountingTimes { enabled: MS * 400, running }.missed_share()).0
        };
        assert_eq!([MS * 100, MS * 400, Duration::ZERO].map(missed), [150, 0, 0]);
    }

    #[test]
    fn the_grain_is_that_of_the_samples_with_most_of_the_weight() {
        let mut count = SampleCount::default();
        assert_eq!(count.grain(), Grain::default());
        [2, 2, 2, 2, 2, 30].into_iter().for_each(|weight| count.add(Weight(weight)));
        assert_eq!(count.grain(), Grain { total: Weight(40), typical: Weight(23) });
    }

    #[test]
    fn only_a_shortfall_beyond_noise_is_shown() {
        assert_eq!(shortfall(11, 0, 800, Pace::OfAllTime(MS)), 789);
        assert_eq!(shortfall(770, 0, 800, Pace::OfAllTime(MS)), 0);
        assert_eq!(shortfall(900, 0, 800, Pace::OfAllTime(MS)), 0);
    }

    #[test]
    fn ticks_that_are_known_to_be_missed_are_shown_within_noise_but_never_beyond_the_time_used() {
        let mut count = SampleCount::default();
        (0..770).for_each(|_| count.add(Weight::ONE));
        let used = CpuTime { total: MS * 800, user: MS * 800 };
        let shown = |missed| count.shortfall(Weight::ZERO, Weight(missed), used, Pace::OfAllTime(MS)).0;
        assert_eq!([2, 20, 90].map(shown), [0, 20, 30]);
    }

    #[test]
    fn what_is_known_to_be_lost_or_hidden_is_not_counted_again() {
        assert_eq!(shortfall(11, 789, 800, Pace::OfAllTime(MS)), 0);
        assert_eq!(shortfall(200, 0, 200, Pace::OfUserTime(MS)), 0);
        assert_eq!(shortfall(10, 0, 700, Pace::OfUserTime(MS)), 690);
    }
}
