//! Stacks that are unwound now, and given their weight later.

use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use super::quality::Outcome;
use super::worker::Unwound;
use crate::profile::{NodeId, Tally};

/// Tells where a stack is, once a worker has got to it. It holds for one period.
#[derive(Clone, Default)]
pub struct Claim(Arc<OnceLock<Filed>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Filed {
    pub worker: usize,
    pub node: NodeId,
    pub outcome: Outcome,
}

impl Claim {
    pub(super) fn file(&self, filed: Filed) {
        let _ = self.0.set(filed);
    }

    pub(super) fn filed(&self) -> Option<Filed> {
        self.0.get().copied()
    }
}

#[derive(Default)]
pub struct Charges {
    pending: Vec<(Claim, Tally)>,
    settled: FxHashMap<Filed, Tally>,
}

impl Charges {
    pub fn add(&mut self, claim: Claim, tally: Tally) {
        const BATCH: usize = 4096;
        self.pending.push((claim, tally));
        if self.pending.len().is_multiple_of(BATCH) {
            self.settle();
        }
    }

    fn settle(&mut self) {
        self.pending.retain(|(claim, tally)| {
            claim.filed().map(|filed| *self.settled.entry(filed).or_default() += *tally).is_none()
        });
    }

    /// The workers must have finished.
    pub fn apply(mut self, parts: &mut [Unwound]) {
        self.settle();
        for (Filed { worker, node, outcome }, tally) in self.settled {
            if let Some(part) = parts.get_mut(worker) {
                part.stacks.add_at(node, tally);
                part.quality.add(outcome, tally.weight);
            }
        }
    }
}
