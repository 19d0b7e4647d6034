//! Sharing out each stack's waiting among the holders of its lock, and naming the heaviest.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::tenures::{Contention, Ending, Holder, LockWait, Tenures};
use crate::locks::Lock;
use crate::profile::role::Trait;
use crate::profile::{Marker, NodeId};
use crate::rows::subject::Subject;
use crate::rows::wait_log::sampler;
use crate::rows::{Row, RowId, Rows, Waker, find_tag};
use crate::units::{Pid, Task, Timestamp, Weight};
use crate::vocabulary::{self, lock_users};

/// A stack's shares come from about this many of its waits, since one wait may span thousands of releases.
const MAX_WAITS_DIVIDED: u64 = 2048;
/// One stack's lighter holders are drawn as not seen, so that the graph does not grow with the square of the stacks.
const MAX_HOLDERS_DRAWN: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Blame {
    /// The holder is the waker of `row`. It has a process if that is not the waiter's.
    Holder {
        row: RowId,
        process: Option<Pid>,
    },
    Nobody,
    Unseen,
}

pub struct Holders {
    contentions: FxHashMap<RowId, Contention>,
    /// These are the parts of each stack's weight.
    shares: FxHashMap<RowId, FxHashMap<Blame, f64>>,
    /// This is the longest time for which each holder kept a thread waiting.
    longest: FxHashMap<Blame, (Task, Range<Timestamp>)>,
}

fn contention(rows: &Rows, row: &Row) -> Option<Contention> {
    let lock = find_tag!(row.tags, Lock)?.clone();
    let word = find_tag!(row.tags, WaitsOn).and_then(Subject::futex).map(|futex| futex.address);
    let waker = row.waker.as_ref().map_or(Vec::new(), |waker| rows.frames(waker.stack));
    let mut in_kernel = waker.iter().filter(|frame| frame.is_in_kernel()).peekable();
    // A signal wakes a thread too, and so does the end of its process.
    let is_a_signal = word.is_some()
        && in_kernel.peek().is_some()
        && !in_kernel.any(|frame| frame.role.has(Trait::Futex) || frame.role.has(Trait::Nameless));
    let ending = match () {
        () if waker.last().is_some_and(|root| root.is(Marker::Interrupt)) => Ending::Interruption,
        () if !row.was_woken() => Ending::Unseen,
        () if is_a_signal => Ending::Interruption,
        () if vocabulary::relays(lock.kind, &waker) => Ending::Relayed,
        () => Ending::Release(lock_users::innermost(&waker)),
    };
    let may_lack_releaser = waker.iter().any(|frame| frame.role.has(Trait::HidesInlinedCaller));
    Some(Contention {
        lock,
        word,
        takers: lock_users::outward(&rows.frames(row.stack)),
        ending,
        may_lack_releaser,
    })
}

fn length(during: &Range<Timestamp>) -> Duration {
    during.end.since(during.start)
}

/// Adds up the weights by key, and returns the key that has the most.
fn heaviest<Key: Ord>(weights: impl Iterator<Item = (Key, f64)>) -> Option<(Key, f64)> {
    let mut totals = BTreeMap::<Key, f64>::new();
    weights.for_each(|(key, weight)| *totals.entry(key).or_default() += weight);
    totals.into_iter().max_by(|(_, one), (_, other)| one.total_cmp(other))
}

impl Holders {
    pub fn find(rows: &Rows) -> Self {
        let contentions =
            FxHashMap::from_iter(rows.iter().filter_map(|(id, row, _)| Some((id, contention(rows, row)?))));
        let for_locks = rows.wait_log.iter().filter_map(|wait| {
            let contention = contentions.get(&wait.stack)?;
            Some((wait.stack, wait.with_stack(contention)))
        });
        let (ids, waits): (Vec<RowId>, Vec<LockWait<'_>>) = for_locks.unzip();
        let ends = FxHashSet::from_iter(rows.wait_log.iter().map(|wait| (wait.task, wait.during.end)));
        let tenures = Tenures::new(&waits, |task, end| ends.contains(&(task, end)));
        let mut samplers = FxHashMap::default();
        let mut shares = FxHashMap::<RowId, FxHashMap<Blame, f64>>::default();
        let mut longest = FxHashMap::<Blame, (Task, Range<Timestamp>)>::default();
        for (index, (wait, &id)) in waits.iter().zip(&ids).enumerate() {
            let unit = Weight(rows.weight(id).0 / MAX_WAITS_DIVIDED);
            let Some(weight) = samplers.entry(id).or_insert_with(|| sampler(unit))(wait.weight) else {
                continue;
            };
            for (holder, during) in tenures.holders_during(index) {
                let share = weight.0 as f64 * length(&during).div_duration_f64(length(&wait.during));
                let blame = match holder {
                    Holder::Releaser(task, ended) => {
                        let process = Some(task.pid).filter(|&pid| pid != wait.task.pid);
                        let blame = Blame::Holder { row: ids[ended], process };
                        if longest.get(&blame).is_none_or(|(_, known)| length(known) < length(&during)) {
                            longest.insert(blame, (task, during));
                        }
                        blame
                    }
                    Holder::Nobody => Blame::Nobody,
                    Holder::Unseen => Blame::Unseen,
                };
                *shares.entry(id).or_default().entry(blame).or_default() += share;
            }
        }
        for (&id, parts) in &mut shares {
            let scale = rows.weight(id).0 as f64 / parts.values().sum::<f64>();
            parts.values_mut().for_each(|share| *share *= scale);
        }
        Self { contentions, shares, longest }
    }

    /// Returns the weight of the waits that a runtime has ended on a holder's behalf.
    pub fn relayed(&self, rows: &Rows) -> Weight {
        let relayed = self.contentions.iter().filter(|(_, one)| matches!(one.ending, Ending::Relayed));
        relayed.map(|(&id, _)| rows.weight(id)).sum()
    }

    /// Describes the heaviest holder for each group of stacks. A group has none if more of its waiting is for one that was not seen.
    pub fn heaviest_by<Group: Eq + Hash>(
        &self,
        rows: &Rows,
        group: impl Fn(&Row, &Lock) -> Group,
    ) -> FxHashMap<Group, Arc<str>> {
        let mut groups = FxHashMap::<Group, Vec<(Blame, f64)>>::default();
        for (id, parts) in &self.shares {
            let parts = parts
                .iter()
                .map(|(&blame, &share)| (blame, share))
                .filter(|&(blame, _)| blame != Blame::Nobody);
            groups.entry(group(rows.row(*id), &self.contentions[id].lock)).or_default().extend(parts);
        }
        groups
            .into_iter()
            .filter_map(|(group, parts)| Some((group, self.describe(rows, &parts)?.into())))
            .collect()
    }

    fn function(&self, blame: Blame) -> Option<&Arc<str>> {
        let Blame::Holder { row, .. } = blame else { return None };
        let Ending::Release(function) = &self.contentions[&row].ending else { return None };
        function.as_ref()
    }

    fn describe(&self, rows: &Rows, parts: &[(Blame, f64)]) -> Option<String> {
        let (function, total) = heaviest(parts.iter().map(|&(blame, share)| (self.function(blame), share)))?;
        let function = function?;
        let own = parts.iter().filter(|&&(blame, _)| self.function(blame) == Some(function));
        let process_of = |blame| if let Blame::Holder { process, .. } = blame { process } else { None };
        let process = heaviest(own.clone().map(|&(blame, share)| (process_of(blame), share)))
            .and_then(|(process, share)| process.filter(|_| share > total / 2.0));
        // A database lets its locks go when a transaction ends, and a decorator when its function has returned. So the
        // release may say little about what the holder did.
        let tenures = own
            .filter(|&&(blame, _)| process_of(blame) == process)
            .filter_map(|(blame, _)| self.longest.get(blame));
        let meanwhile = tenures
            .max_by_key(|(_, during)| length(during))
            .and_then(|(task, during)| main_sleep(rows, *task, during));
        let place = process.map(|pid| format!(" in process {pid}")).unwrap_or_default();
        Some(match meanwhile.filter(|sleeper| sleeper != function) {
            Some(sleeper) => format!("{function}{place}, which had been waiting in {sleeper}"),
            None => format!("{function}{place}"),
        })
    }

    /// Makes each holder the waker of its part of each row. `moved` tells where the rows have gone since they were found.
    pub fn blame(&self, rows: &mut Rows, moved: &FxHashMap<RowId, RowId>) {
        let mut by_waiter = BTreeMap::<RowId, IndexMap<Waker<NodeId>, f64>>::new();
        for (row, &waiter) in self.contentions.keys().filter_map(|row| Some((row, moved.get(row)?))) {
            let holders = by_waiter.entry(waiter).or_default();
            for (blame, share) in self.shares.get(row).into_iter().flatten() {
                let Blame::Holder { row, .. } = blame else { continue };
                if let Some(holder) = moved.get(row).and_then(|&row| rows.row(row).waker.clone()) {
                    *holders.entry(holder).or_default() += share;
                }
            }
        }
        let divide = |(waiter, mut holders): (RowId, IndexMap<_, f64>)| {
            holders.sort_by(|_, one, _, other| other.total_cmp(one));
            let mut rest = rows.weight(waiter);
            let take = |(holder, share)| {
                let weight = Weight(share as u64).min(rest);
                rest = rest.saturating_sub(weight);
                (holder, weight)
            };
            let mut parts = Vec::from_iter(holders.into_iter().take(MAX_HOLDERS_DRAWN).map(take));
            parts.push((Waker::unseen(), rest));
            (waiter, parts)
        };
        let divisions = by_waiter.into_iter().map(divide).collect();
        rows.divide_among_wakers(divisions);
    }
}

/// Returns the function in which a thread slept for most of that time, if there is one.
fn main_sleep(rows: &Rows, task: Task, during: &Range<Timestamp>) -> Option<Arc<str>> {
    let own = rows.wait_log.iter().filter(|wait| wait.task == task && wait.waking.is_some());
    let overlaps =
        own.map(|wait| (wait, wait.during.end.min(during.end).since(wait.during.start.max(during.start))));
    let by_function = overlaps.filter(|(_, overlap)| !overlap.is_zero()).filter_map(|(wait, overlap)| {
        Some((
            lock_users::innermost(&rows.frames(rows.row(wait.stack).stack))?,
            overlap.div_duration_f64(length(during)),
        ))
    });
    heaviest(by_function).filter(|&(_, share)| share > 0.5).map(|(function, _)| function)
}
