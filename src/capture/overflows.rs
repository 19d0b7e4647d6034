//! Holding a hardware event's interrupts against its count. An emulator or a hypervisor can drop one, after which the
//! counter runs on and never interrupts again.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overflows {
    /// This many whole periods were counted.
    pub due: u64,
    pub taken: u64,
}

impl Overflows {
    pub fn since(self, earlier: Self) -> Self {
        Self { due: self.due.saturating_sub(earlier.due), taken: self.taken.saturating_sub(earlier.taken) }
    }

    /// The share is from 0 to 1. The two numbers are read a moment apart, so a small difference is none.
    pub fn missed_share(self) -> f64 {
        let missed = self.due.saturating_sub(self.taken);
        if missed > (self.due / 50).max(3) { missed as f64 / self.due as f64 } else { 0.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_stops_interrupting_is_noticed() {
        let missed = |(due, taken)| Overflows { due, taken }.missed_share();
        assert_eq!([(600, 360), (600, 595), (4, 2), (0, 9)].map(missed), [0.4, 0.0, 0.0, 0.0]);
    }
}
