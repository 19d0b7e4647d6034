//! Sharing out each stack's waiting among the holders of its lock, and naming the heaviest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Parts;
use super::judge::Lock;
use super::tenures::{Contention, Ending, Holder, LockWait, Tenures};
use super::users::LockUsers;
use crate::analysis::Graph;
use crate::analysis::wait_log::sampler;
use crate::profile::{Frame, FrameKind, NodeId, Tree};
use crate::runtime::vocabulary;
use crate::stacks::Marker;
use crate::units::{Pid, Task, Timestamp, Weight};

/// A stack's shares come from about this many of its waits, since one wait may span thousands of releases.
const MAX_WAITS_DIVIDED: u64 = 2048;
/// One stack's lighter holders are drawn as not seen, so that the graph does not grow with the square of the stacks.
const MAX_HOLDERS_DRAWN: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Blame {
    /// The holder's frames are the waker's in `stack`. It has a process if that is not the waiter's.
    Holder {
        stack: NodeId,
        process: Option<Pid>,
    },
    Nobody,
    Unseen,
}

pub struct Holders {
    contentions: FxHashMap<NodeId, Contention>,
    /// These are the parts of each stack's weight.
    shares: FxHashMap<NodeId, FxHashMap<Blame, f64>>,
    /// This is the longest time for which each holder kept a thread waiting.
    longest: FxHashMap<Blame, (Task, Range<Timestamp>)>,
}

fn contention(stacks: &Tree<Frame>, leaf: NodeId, lock: Lock, users: &mut LockUsers) -> Contention {
    let Parts { sleeper, waker } = Parts::of(stacks, leaf);
    let has = |marker: Marker| waker.contains(&&marker.frame());
    let mut in_kernel = waker.iter().filter(|frame| frame.kind == FrameKind::Kernel).peekable();
    // A signal wakes a thread too, and so does the end of its process.
    let is_a_signal = lock.word.is_some()
        && in_kernel.peek().is_some()
        && !in_kernel.any(|frame| frame.name.contains("futex") || frame.name.starts_with('['));
    let ending = if waker.is_empty() || has(Marker::NoWaker) {
        Ending::Unseen
    } else if has(Marker::Interrupt) || is_a_signal {
        Ending::Interruption
    } else if vocabulary::relays(lock.kind, &Vec::from_iter(waker.iter().map(|frame| &*frame.name))) {
        Ending::Relayed
    } else {
        Ending::Release(users.innermost(&waker))
    };
    // HotSpot's compilers record nothing about the call with which their code leaves a monitor.
    let may_lack_releaser = waker.iter().any(|frame| frame.name.starts_with("SharedRuntime::"));
    Contention { lock, takers: users.outward(&sleeper), ending, may_lack_releaser }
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
    /// `locks` has the stacks that wait for one.
    pub fn find(graph: &Graph, locks: &FxHashMap<NodeId, Lock>) -> Self {
        let mut users = LockUsers::default();
        let contentions = FxHashMap::from_iter(
            locks
                .iter()
                .map(|(&leaf, lock)| (leaf, contention(&graph.stacks, leaf, lock.clone(), &mut users))),
        );
        let for_locks = graph.wait_log.iter().filter_map(|wait| {
            let contention = contentions.get(&wait.stack)?;
            Some((wait.stack, wait.with_stack(contention)))
        });
        let (leaves, waits): (Vec<NodeId>, Vec<LockWait<'_>>) = for_locks.unzip();
        let ends = FxHashSet::from_iter(graph.wait_log.iter().map(|wait| (wait.task, wait.during.end)));
        let tenures = Tenures::new(&waits, |task, end| ends.contains(&(task, end)));
        let mut samplers = FxHashMap::default();
        let mut shares = FxHashMap::<NodeId, FxHashMap<Blame, f64>>::default();
        let mut longest = FxHashMap::<Blame, (Task, Range<Timestamp>)>::default();
        for (index, (wait, &leaf)) in waits.iter().zip(&leaves).enumerate() {
            let unit = Weight(graph.stacks.own(leaf).weight.0 / MAX_WAITS_DIVIDED);
            let Some(weight) = samplers.entry(leaf).or_insert_with(|| sampler(unit))(wait.weight) else {
                continue;
            };
            for (holder, during) in tenures.holders_during(index) {
                let share = weight.0 as f64 * length(&during).div_duration_f64(length(&wait.during));
                let blame = match holder {
                    Holder::Releaser(task, ended) => {
                        let process = Some(task.pid).filter(|&pid| pid != wait.task.pid);
                        let blame = Blame::Holder { stack: leaves[ended], process };
                        if longest.get(&blame).is_none_or(|(_, known)| length(known) < length(&during)) {
                            longest.insert(blame, (task, during));
                        }
                        blame
                    }
                    Holder::Nobody => Blame::Nobody,
                    Holder::Unseen => Blame::Unseen,
                };
                *shares.entry(leaf).or_default().entry(blame).or_default() += share;
            }
        }
        for (&leaf, parts) in &mut shares {
            let scale = graph.stacks.own(leaf).weight.0 as f64 / parts.values().sum::<f64>();
            parts.values_mut().for_each(|share| *share *= scale);
        }
        Self { contentions, shares, longest }
    }

    /// Returns the weight of the waits that a runtime has ended on a holder's behalf.
    pub fn relayed(&self, graph: &Graph) -> Weight {
        let relayed = self.contentions.iter().filter(|(_, one)| matches!(one.ending, Ending::Relayed));
        relayed.map(|(&leaf, _)| graph.stacks.own(leaf).weight).sum()
    }

    /// Describes the heaviest holder for each group of stacks. A group has none if more of its waiting is for one that was not seen.
    pub fn heaviest_by<Group: Eq + Hash>(
        &self,
        graph: &Graph,
        group: impl Fn(NodeId, &Lock) -> Group,
    ) -> FxHashMap<Group, Arc<str>> {
        let mut groups = FxHashMap::<Group, Vec<(Blame, f64)>>::default();
        for (leaf, parts) in &self.shares {
            let parts = parts
                .iter()
                .map(|(&blame, &share)| (blame, share))
                .filter(|&(blame, _)| blame != Blame::Nobody);
            groups.entry(group(*leaf, &self.contentions[leaf].lock)).or_default().extend(parts);
        }
        groups
            .into_iter()
            .filter_map(|(group, parts)| Some((group, self.describe(graph, &parts)?.into())))
            .collect()
    }

    fn function(&self, blame: Blame) -> Option<&Arc<str>> {
        let Blame::Holder { stack, .. } = blame else { return None };
        let Ending::Release(function) = &self.contentions[&stack].ending else { return None };
        function.as_ref()
    }

    fn describe(&self, graph: &Graph, parts: &[(Blame, f64)]) -> Option<String> {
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
            .and_then(|(task, during)| main_sleep(graph, *task, during));
        let place = process.map(|pid| format!(" in process {pid}")).unwrap_or_default();
        Some(match meanwhile.filter(|sleeper| sleeper != function) {
            Some(sleeper) => format!("{function}{place}, which had been waiting in {sleeper}"),
            None => format!("{function}{place}"),
        })
    }

    /// Puts each holder on top of its part of each stack. `moved` tells where the stacks have gone since they were found.
    pub fn draw(&self, graph: &mut Graph, moved: &FxHashMap<NodeId, NodeId>) {
        let mut by_waiter = FxHashMap::<NodeId, FxHashMap<Option<NodeId>, f64>>::default();
        // Many stacks have the same waker, and the first of them stands for all.
        let (mut first_with, mut alike) = (FxHashMap::default(), FxHashMap::default());
        for (leaf, &waiter) in self.contentions.keys().filter_map(|leaf| Some((leaf, moved.get(leaf)?))) {
            let holders = by_waiter.entry(waiter).or_default();
            for (blame, share) in self.shares.get(leaf).into_iter().flatten() {
                let stack = if let Blame::Holder { stack, .. } = blame { moved.get(stack) } else { None };
                let holder = stack.map(|&stack| {
                    let first = || *first_with.entry(Parts::of(&graph.stacks, stack).waker).or_insert(stack);
                    *alike.entry(stack).or_insert_with(first)
                });
                *holders.entry(holder).or_default() += share;
            }
        }
        let unseen = [Marker::WakerFollows, Marker::NoWaker].map(Marker::frame);
        let mut divisions = FxHashMap::default();
        for (waiter, holders) in by_waiter {
            let mut seen = Vec::from_iter(
                holders.into_iter().filter_map(|(holder, share)| Some((holder?, Weight(share as u64)))),
            );
            seen.sort_by_key(|&(holder, weight)| (Reverse(weight), holder.index()));
            seen.truncate(MAX_HOLDERS_DRAWN);
            let sleeper = Vec::from_iter(Parts::of(&graph.stacks, waiter).sleeper.into_iter().rev().cloned());
            let (mut rest, mut parts) = (graph.stacks.own(waiter).weight, Vec::new());
            for (holder, weight) in seen {
                let waker = Parts::of(&graph.stacks, holder).waker;
                let frames = Vec::from_iter(sleeper.iter().chain(waker).cloned());
                parts.push((graph.stacks.add(&frames, Weight::ZERO), weight.min(rest)));
                rest = rest.saturating_sub(weight);
            }
            parts.push((graph.stacks.add(&[&sleeper[..], &unseen].concat(), Weight::ZERO), rest));
            divisions.insert(waiter, parts);
        }
        graph.divide_waits(&divisions);
    }
}

/// Returns the function in which a thread slept for most of that time, if there is one.
fn main_sleep(graph: &Graph, task: Task, during: &Range<Timestamp>) -> Option<Arc<str>> {
    let mut users = LockUsers::default();
    let own = graph.wait_log.iter().filter(|wait| wait.task == task && wait.waking.is_some());
    let overlaps =
        own.map(|wait| (wait, wait.during.end.min(during.end).since(wait.during.start.max(during.start))));
    let by_function = overlaps.filter(|(_, overlap)| !overlap.is_zero()).filter_map(|(wait, overlap)| {
        Some((
            users.innermost(&Parts::of(&graph.stacks, wait.stack).sleeper)?,
            overlap.div_duration_f64(length(during)),
        ))
    });
    heaviest(by_function).filter(|&(_, share)| share > 0.5).map(|(function, _)| function)
}
