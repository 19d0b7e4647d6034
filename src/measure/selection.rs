//! Choosing waits by their reason and their length.

use std::time::Duration;

use crate::capture::Reason;

#[derive(Clone, Debug, Default)]
pub struct WaitSelection {
    /// Empty for all.
    pub reasons: Vec<Reason>,
    pub shortest: Option<Duration>,
    pub longest: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeftOut {
    OtherReason,
    TooShort,
    TooLong,
    Idle,
}

impl WaitSelection {
    pub fn leaves_out(&self, reason: Reason, length: Duration) -> Option<LeftOut> {
        if !self.reasons.is_empty() && !self.reasons.contains(&reason) {
            Some(LeftOut::OtherReason)
        } else if self.shortest.is_some_and(|shortest| length < shortest) {
            Some(LeftOut::TooShort)
        } else {
            self.longest.is_some_and(|longest| length > longest).then_some(LeftOut::TooLong)
        }
    }
}
