//! Adding up a graph of contention by its locks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::Parts;
use super::users::LockUsers;
use crate::analysis::Graph;
use crate::profile::histogram::Histogram;
use crate::profile::{ContendedLock, Frame, FrameKind};
use crate::units::Weight;

#[derive(Default)]
struct Totals {
    weight: Weight,
    lengths: Histogram,
    waiters: BTreeMap<Arc<str>, Weight>,
}

/// Each sleeper's leaf is its lock. `holders` has the heaviest for each lock's name.
pub fn rows(graph: &Graph, holders: &FxHashMap<Arc<str>, Arc<str>>) -> Vec<ContendedLock> {
    let (mut locks, mut users) = (BTreeMap::<&str, Totals>::new(), LockUsers::default());
    for (&leaf, lengths) in &graph.wait_lengths {
        let (sleeper, weight) = (Parts::of(&graph.stacks, leaf).sleeper, graph.stacks.own(leaf).weight);
        let Some((lock, waiter)) = sleeper.split_first() else { continue };
        let totals = locks.entry(&lock.name).or_default();
        totals.weight += weight;
        totals.lengths.merge(lengths);
        if let Some(name) = function(waiter, &mut users) {
            *totals.waiters.entry(name).or_default() += weight;
        }
    }
    let mut rows =
        Vec::from_iter(locks.into_iter().filter_map(|(label, Totals { weight, lengths, waiters })| {
            let (name, lengths) = (label.strip_prefix('[')?.strip_suffix(']')?, lengths.statistics()?);
            Some(ContendedLock {
                name: name.into(),
                waits: lengths.count.round() as u64,
                total: Duration::from_micros(weight.0),
                longest: Duration::from_micros(lengths.max as u64),
                waiter: waiters.into_iter().max_by_key(|&(_, weight)| weight).map(|(name, _)| name),
                holder: holders.get(name).cloned(),
            })
        }));
    rows.sort_by_key(|row| Reverse(row.total));
    rows
}

/// A kernel's lock is taken by its own code, which follows the functions that only do the waiting.
fn function(frames: &[&Frame], users: &mut LockUsers) -> Option<Arc<str>> {
    let in_kernel = frames
        .iter()
        .find(|frame| frame.kind == FrameKind::Kernel && !super::kernel::only_waits(&frame.name));
    in_kernel.map(|frame| frame.name.clone()).or_else(|| users.innermost(frames))
}
