//! Adding up the rows of contention by its locks.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::profile::histogram::Histogram;
use crate::profile::role::Trait;
use crate::profile::{ContendedLock, Frame};
use crate::rows::{Rows, find_tag};
use crate::units::Weight;
use crate::vocabulary::lock_users;

#[derive(Default)]
struct Totals {
    weight: Weight,
    lengths: Histogram,
    waiters: BTreeMap<Arc<str>, Weight>,
}

/// `holders` has the heaviest for each lock's name.
pub fn by_lock(rows: &Rows, holders: &FxHashMap<Arc<str>, Arc<str>>) -> Vec<ContendedLock> {
    let mut locks = BTreeMap::<&Arc<str>, Totals>::new();
    for (id, row, weight) in rows.iter() {
        let Some((lock, lengths)) = find_tag!(row.tags, Lock).zip(rows.wait_lengths.get(&id)) else {
            continue;
        };
        let totals = locks.entry(&lock.name).or_default();
        totals.weight += weight;
        totals.lengths.merge(lengths);
        if let Some(name) = function(&rows.frames(row.stack)) {
            *totals.waiters.entry(name).or_default() += weight;
        }
    }
    let mut table =
        Vec::from_iter(locks.into_iter().filter_map(|(name, Totals { weight, lengths, waiters })| {
            let lengths = lengths.statistics()?;
            Some(ContendedLock {
                name: name.clone(),
                waits: lengths.count.round() as u64,
                total: Duration::from_micros(weight.0),
                longest: Duration::from_micros(lengths.max as u64),
                waiter: waiters.into_iter().max_by_key(|&(_, weight)| weight).map(|(name, _)| name),
                holder: holders.get(name).cloned(),
            })
        }));
    table.sort_by_key(|lock| Reverse(lock.total));
    table
}

/// A kernel's lock is taken by its own code, which follows the functions that only do the waiting.
fn function(frames: &[&Frame]) -> Option<Arc<str>> {
    let in_kernel =
        frames.iter().find(|frame| frame.is_in_kernel() && !frame.role.has(Trait::AwaitsKernelLock));
    in_kernel.map(|frame| frame.name.clone()).or_else(|| lock_users::innermost(frames))
}
