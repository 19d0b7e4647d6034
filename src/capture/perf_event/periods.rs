//! Sampling periods that keep out of step with a periodic program.
//!
//! The kernel's events are strictly periodic, and one that shares a period with the target sees the same few points
//! of its cycle for ever. So no event runs at the rate that was asked for. Each is given a speed, which is its rate as
//! a multiple of that one, and the mean is put right by a second event or by dropping the surplus.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::capture::{Event, EventKind};
use crate::units::{Hertz, Weight};

/// The speeds of an event whose surplus is dropped. Nearer to one, too few are out of step.
pub const WITH_SURPLUS: Range<f64> = 1.08..1.25;

/// Returns the speed of an event that is too fast on purpose.
pub fn with_surplus(rate: Hertz, random: &mut Rng) -> f64 {
    let [speed] = draw(rate, || [within(WITH_SURPLUS, random)]);
    speed
}

/// Returns two speeds that add up to `total`.
pub fn pair(total: f64, rate: Hertz, random: &mut Rng) -> [f64; 2] {
    draw(rate, || {
        let faster = within(0.55..0.85, random);
        [faster, total - faster]
    })
}

fn within(range: Range<f64>, random: &mut Rng) -> f64 {
    range.start + random.f64() * (range.end - range.start)
}

/// Programs pace themselves in round times, so speeds are drawn until they are out of step with those too.
fn draw<const EVENTS: usize>(rate: Hertz, mut candidate: impl FnMut() -> [f64; EVENTS]) -> [f64; EVENTS] {
    const MAX_DRAWS: usize = 2000;
    let in_milliseconds = rate.interval().div_duration_f64(Duration::from_millis(1));
    let is_out_of_step =
        |&speed: &f64| [1.0 / speed, in_milliseconds / speed].into_iter().all(is_far_from_fractions);
    for _ in 0..MAX_DRAWS {
        let speeds = candidate();
        if speeds.iter().all(is_out_of_step) {
            return speeds;
        }
    }
    candidate()
}

/// Two periods in the ratio p/q meet at only q points of the cycle. Near it, the points move too slowly to matter.
fn is_far_from_fractions(ratio: f64) -> bool {
    /// With a third of the other's period, a cycle is met at a third as many points, which is still enough.
    const MAX_DENOMINATOR: u32 = 96;
    const MARGIN: f64 = 0.07;
    // A period far below the other passes through all of its cycle anyway.
    (1..=MAX_DENOMINATOR).map(f64::from).all(|denominator| {
        let numerator = (ratio * denominator).round();
        numerator == 0.0 || (ratio * denominator - numerator).abs() * denominator >= MARGIN
    })
}

/// Drops the surplus of an event that is too fast.
pub struct Thinning {
    /// The share of samples that is kept, from 0 to 1.
    kept: f64,
    /// Samples weigh the events since the last, so those that are kept have to make up for the rest.
    scales_weights: bool,
    /// The drops that are due so far, and the amount at which the next is made.
    due: f64,
    next_drop: f64,
}

impl Thinning {
    pub fn new(speed: f64, scales_weights: bool) -> Self {
        Self { kept: 1.0 / speed, scales_weights, due: 0.0, next_drop: fastrand::f64() }
    }

    /// Leaves the events before `first` alone.
    pub fn apply(&mut self, events: &mut Vec<Event>, first: usize) {
        let is_dropped = |event: &mut Event| match &mut event.kind {
            EventKind::Sample { weight, .. } => {
                if self.scales_weights {
                    *weight = Weight((weight.0 as f64 / self.kept + fastrand::f64()) as u64);
                }
                self.drops_next()
            }
            _ => false,
        };
        events.extract_if(first.., is_dropped).for_each(drop);
    }

    /// Each drop falls at random within its own stretch of samples. That keeps the total, and has no period.
    fn drops_next(&mut self) -> bool {
        self.due += 1.0 - self.kept;
        let is_due = self.due > self.next_drop;
        if is_due {
            self.next_drop = self.next_drop.floor() + 1.0 + fastrand::f64();
        }
        is_due
    }

    /// Returns how many would have been kept of samples that never came.
    pub fn kept_of(&self, missing: u64) -> u64 {
        (missing as f64 * self.kept).round() as u64
    }

    /// Returns the time that a kept sample stands for.
    pub fn interval(&self, period: Duration) -> Duration {
        period.div_f64(self.kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::{Task, Timestamp};

    /// Returns the share of 2,000 intervals' samples that fall in the first 60% of a cycle.
    fn share_seen(speeds: &[f64], rate: u32, cycles_a_second: f64, random: &mut Rng) -> f64 {
        let mut phases = Vec::new();
        for speed in speeds {
            let (start, step) = (random.f64(), cycles_a_second / (f64::from(rate) * speed));
            phases.extend((0..(2000.0 * speed) as u32).map(|tick| (start + step * f64::from(tick)).fract()));
        }
        phases.iter().filter(|&&phase| phase < 0.6).count() as f64 / phases.len() as f64
    }

    #[test]
    fn no_draw_keeps_step_with_the_rate_its_fractions_or_round_times() {
        let mut random = Rng::with_seed(1);
        for rate in [99, 999, 1000, 4999] {
            let related =
                [1.0, 2.0, 3.0, 0.5, 1.0 / 3.0, 2.0 / 3.0, 1.0 / 9.0].map(|ratio| ratio * f64::from(rate));
            let round = [50.0, 60.0, 100.0, 200.0, 250.0, 500.0, 1000.0, 2000.0];
            let hertz = Hertz::new(rate);
            for _ in 0..20 {
                let draws = [vec![with_surplus(hertz, &mut random)], pair(1.0, hertz, &mut random).into()];
                for (speeds, cycle) in draws
                    .iter()
                    .flat_map(|speeds| related.iter().chain(&round).map(move |cycle| (speeds, cycle)))
                {
                    let share = share_seen(speeds, rate, *cycle, &mut random);
                    assert!(
                        (share - 0.6).abs() < 0.03,
                        "{share} of a cycle of {cycle} Hz, at {speeds:?} of {rate} Hz"
                    );
                }
            }
        }
    }

    #[test]
    fn the_mean_rate_is_the_one_asked_for() {
        let (mut random, rate) = (Rng::with_seed(1), Hertz::new(999));
        assert!((pair(1.0, rate, &mut random).iter().sum::<f64>() - 1.0).abs() < 1e-12);
    }

    #[test]
    fn thinning_keeps_the_number_of_samples_that_is_due_and_the_number_of_events() {
        let thinned = |weight, scales_weights| {
            let kind = || EventKind::Sample { stack: Box::default(), weight: Weight(weight) };
            let sample = |time| Event { time: Timestamp(time), task: Task::new(1, 1), kind: kind() };
            let mut events = Vec::from_iter((0..1210).map(sample));
            Thinning::new(1.2, scales_weights).apply(&mut events, 10);
            let weights = events[10..].iter().map(|event| match event.kind {
                EventKind::Sample { weight, .. } => weight.0,
                _ => 0,
            });
            (events.len() - 10, weights.sum::<u64>())
        };
        let ((samples, weight), (_, events)) = (thinned(1, false), thinned(1000, true));
        assert!(samples.abs_diff(1000) <= 1 && weight == samples as u64, "{samples} samples weigh {weight}");
        assert!(events.abs_diff(1_200_000) <= 1300, "{events}");
    }
}
