//! Handing one period's stacks to the workers, and keeping count of their weight.

use std::time::Duration;

use super::claims::{Charges, Claim};
use super::frames::Ticket;
use super::worker::Unwound;
use super::workers::{Job, Purpose, Workers};
use crate::profile::Tally;
use crate::units::Weight;

pub struct Submitter {
    pub workers: Workers,
    pub submitted: Weight,
    charges: Charges,
    /// What is left over from rounding times to microseconds, so that the total stays right.
    fraction: Duration,
}

impl Submitter {
    pub fn new(workers: Workers) -> Self {
        Self { workers, submitted: Weight::ZERO, charges: Charges::default(), fraction: Duration::ZERO }
    }

    pub fn microseconds(&mut self, time: Duration) -> Weight {
        let time = self.fraction.saturating_add(time);
        self.fraction = Duration::from_nanos((time.subsec_nanos() % 1000).into());
        Weight(time.as_micros().try_into().unwrap_or(u64::MAX))
    }

    pub fn submit(&mut self, ticket: Ticket, tally: Tally, purpose: Purpose) {
        self.submitted += tally.weight;
        self.workers.submit(Job { ticket, tally, purpose, claim: None });
    }

    pub fn claim(&mut self, ticket: Ticket, purpose: Purpose) -> Claim {
        let claim = Claim::default();
        self.workers.submit(Job { ticket, tally: Tally::default(), purpose, claim: Some(claim.clone()) });
        claim
    }

    pub fn charge(&mut self, claim: Claim, tally: Tally) {
        self.submitted += tally.weight;
        self.charges.add(claim, tally);
    }

    /// Each worker's stacks, and the weight that they should add up to.
    pub fn finish(self) -> (Vec<Unwound>, Weight) {
        let mut parts = self.workers.finish();
        self.charges.apply(&mut parts);
        (parts, self.submitted)
    }
}
