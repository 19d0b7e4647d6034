//! Checks of a figure against its truth, within a bound that follows from the number of samples.

use std::fmt::{Debug, Write};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The chance that one check fails although the product is right.
const FALSE_FAILURE: f64 = 4e-6;
/// A run of this many checks fails by chance once in a hundred times, at most.
pub const MAX_CHECKS: usize = 2500;
/// The chance that a check passes although the product has the error that the check is meant to catch.
const MISS: f64 = 0.1;

static CHECKS_MADE: AtomicUsize = AtomicUsize::new(0);

pub fn checks_made() -> usize {
    CHECKS_MADE.load(Ordering::Relaxed)
}

/// How a figure varies from one right recording to the next.
#[derive(Clone, Copy, Debug)]
enum Noise {
    Binomial { samples: f64 },
    Poisson { weight_of_a_sample: f64 },
    None,
}

#[must_use = "`assert` makes the check"]
pub struct Check {
    found: f64,
    truth: f64,
    noise: Noise,
    allowances: Vec<(f64, &'static str)>,
    unplaced: f64,
    may_be_less: bool,
    may_be_more: bool,
}

/// Of `samples`, `hits` were of a kind whose true share is `truth`. Errors are differences of shares.
pub fn share(hits: f64, samples: f64, truth: f64) -> Check {
    Check::new(hits / samples, truth, Noise::Binomial { samples: samples.round() })
}

/// `found` samples were taken, where `due` are expected. Errors are fractions of the truth.
pub fn count(found: f64, due: f64) -> Check {
    weight(found, due, 1.0)
}

/// Checks a count of samples that is given in another unit, such as microseconds or bytes.
pub fn weight(found: f64, truth: f64, weight_of_a_sample: f64) -> Check {
    Check::new(found, truth, Noise::Poisson { weight_of_a_sample })
}

/// Checks a figure that is not sampled, so that only the allowances part it from its truth. Errors are fractions of that.
pub fn measured(found: f64, truth: f64) -> Check {
    Check::new(found, truth, Noise::None)
}

impl Check {
    fn new(found: f64, truth: f64, noise: Noise) -> Self {
        Self {
            found,
            truth,
            noise,
            allowances: Vec::new(),
            unplaced: 0.0,
            may_be_less: false,
            may_be_more: false,
        }
    }

    /// Allows for a systematic error, which more samples would not lessen.
    pub fn allowing(mut self, error: f64, cause: &'static str) -> Self {
        self.allowances.push((error, cause));
        self
    }

    /// Allows for a share that the recording itself draws as missing, since that could be of any kind. It is no fault
    /// of the check, so it does not count against its power.
    pub fn with_unplaced(self, unplaced: f64) -> Self {
        Self { unplaced, ..self }
    }

    pub fn or_less(self) -> Self {
        Self { may_be_less: true, ..self }
    }

    pub fn or_more(self) -> Self {
        Self { may_be_more: true, ..self }
    }

    /// Also fails if the bound is too wide to catch a figure that is off by `real_error`.
    #[track_caller]
    pub fn assert(self, real_error: f64, context: impl Debug) {
        if !matches!(self.noise, Noise::None) {
            CHECKS_MADE.fetch_add(1, Ordering::Relaxed);
        }
        if let Err(complaint) = self.verify(real_error) {
            panic!("{complaint}: {context:?}");
        }
    }

    pub fn verify(&self, real_error: f64) -> Result<(), String> {
        let Self { found, truth, noise, .. } = *self;
        let is_a_share = matches!(noise, Noise::Binomial { .. });
        if !(found.is_finite() && truth.is_finite() && (is_a_share || truth > 0.0)) {
            return Err(format!("nothing was measured: {found} was found, and the truth is {truth}"));
        }
        let scale = if is_a_share { 1.0 } else { truth };
        let allowance = scale * self.allowances.iter().map(|(error, _)| error).sum::<f64>();
        let [least, _] = noise.range(truth - allowance, FALSE_FAILURE / 2.0);
        let [_, most] = noise.range(truth + allowance, FALSE_FAILURE / 2.0);
        let mut bound = format!("{least:.4} to {most:.4}, for a truth of {truth:.4} and noise {noise:?}");
        for (error, cause) in &self.allowances {
            write!(bound, ", with {error} for {cause}").unwrap();
        }
        if (found + self.unplaced < least && !self.may_be_less)
            || (found - self.unplaced > most && !self.may_be_more)
        {
            return Err(format!("{found:.4} is outside {bound}"));
        }
        // An error that would take the figure out of its possible values cannot occur.
        let (too_little, too_much) = (truth - scale * real_error, truth + scale * real_error);
        let can_fall = !self.may_be_less && too_little >= 0.0;
        let can_rise = !self.may_be_more && (!is_a_share || too_much <= 1.0);
        if !(can_fall || can_rise)
            || (can_fall && noise.range(too_little, MISS)[1] >= least)
            || (can_rise && noise.range(too_much, MISS)[0] <= most)
        {
            return Err(format!("too few samples to catch an error of {real_error} within {bound}"));
        }
        Ok(())
    }
}

impl Noise {
    /// Returns the least and the most that is found, but for a chance of `tail` on each side.
    fn range(self, mean: f64, tail: f64) -> [f64; 2] {
        match self {
            Self::Binomial { .. } if mean >= 1.0 => [1.0; 2],
            _ if mean <= 0.0 => [0.0; 2],
            Self::Binomial { samples } => {
                let ratio = |hits| (samples - hits) / (hits + 1.0) * mean / (1.0 - mean);
                quantiles(samples * mean, ratio, tail).map(|hits| hits / samples)
            }
            Self::Poisson { weight_of_a_sample } => {
                let due = mean / weight_of_a_sample;
                quantiles(due, |count| due / (count + 1.0), tail).map(|count| count * weight_of_a_sample)
            }
            Self::None => [mean; 2],
        }
    }
}

/// Sums the exact tails of a distribution of counts, in which `ratio(k)` is the chance of `k + 1` over that of `k`.
fn quantiles(mean: f64, ratio: impl Fn(f64) -> f64, tail: f64) -> [f64; 2] {
    const NEGLIGIBLE: f64 = 1e-18;
    let (mut count, mut chance) = (mean.floor(), 1.0);
    while count > 0.0 && chance > NEGLIGIBLE {
        count -= 1.0;
        chance /= ratio(count);
    }
    let mut chances = Vec::new();
    while count <= mean || chance > NEGLIGIBLE {
        chances.push((count, chance));
        chance *= ratio(count);
        count += 1.0;
    }
    let limit = tail * chances.iter().map(|(_, chance)| chance).sum::<f64>();
    let first_past_the_tail = |from_one_end: &mut dyn Iterator<Item = &(f64, f64)>| {
        let mut sums = from_one_end.scan(0.0, |sum, &(count, chance)| {
            *sum += chance;
            Some((count, *sum))
        });
        sums.find(|&(_, sum)| sum > limit).unwrap().0
    };
    [first_past_the_tail(&mut chances.iter()), first_past_the_tail(&mut chances.iter().rev())]
}
