//! Samples that stand for others which were not taken, and the noise that they add.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::units::Weight;

/// This describes a profile's heavy samples, which are those that weigh more than one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grain {
    pub total: Weight,
    /// This is the sum of their squares over their sum.
    pub typical: Weight,
}

impl Grain {
    pub fn is_fine(&self) -> bool {
        self.total == Weight::ZERO
    }
}

impl Add for Grain {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { total: self.total + other.total, typical: self.typical.max(other.typical) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Observations {
    pub count: u64,
    pub grain: Grain,
}

impl Observations {
    /// How many samples of weight one would measure this `share` as well. A file does not say which stacks
    /// the heavy samples had, so they are taken to lie where they add the most noise.
    pub fn effective(self, share: f64) -> f64 {
        let count = self.count.max(1) as f64;
        let smaller_side = (share.min(1.0 - share) * count).max(1.0);
        let heavy = (self.grain.total.0 as f64 / smaller_side).min(1.0);
        count / (1.0 + heavy * self.grain.typical.0.saturating_sub(1) as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_as_rough_as_the_heavy_samples_that_could_lie_in_it() {
        let effective = |total, typical, share| {
            let grain = Grain { total: Weight(total), typical: Weight(typical) };
            Observations { count: 6000, grain }.effective(share).round()
        };
        assert_eq!([0.0, 0.05, 0.5, 1.0].map(|share| effective(0, 0, share)), [6000.0; 4]);
        assert_eq!([0.05, 0.5, 0.95].map(|share| effective(600, 6, share)), [1000.0, 3000.0, 1000.0]);
        assert_eq!(effective(2, 2, 0.05), 5960.0);
    }
}
