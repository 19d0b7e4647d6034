//! Adding samples up as they come, so that memory grows with distinct stacks, and not with time.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::TimelineSink;
use crate::analysis::wait_log::{LoggedWait, WaitLog};
use crate::analysis::{Graph, Needs, Sample, SampleCount, State};
use crate::process::{Placement, TaskName};
use crate::profile::histogram::Histogram;
use crate::profile::timeline::Bin;
use crate::profile::{Frame, FrameKind, NodeId, Tally};
use crate::stacks::{Marker, NamedStacks, Quality, Stack};
use crate::units::{Task, Weight};

/// This keeps memory flat in a server that starts a thread for each request.
const MAX_WAITS_BY_THREAD: usize = 1 << 18;

#[derive(Default)]
pub struct Aggregate {
    /// No worker has got to these samples' stacks yet.
    pending: Vec<Sample>,
    bins: FxHashMap<Key, (BinId, Tally)>,
    roots: Vec<Root>,
    root_ids: FxHashMap<Root, RootId>,
    /// Most samples are of the same thread as the one before.
    last_root: Option<(Arc<TaskName>, RootId)>,
    waits: FxHashSet<(Task, BinId)>,
    wait_lengths: Option<FxHashMap<BinId, Histogram>>,
    wait_log: Option<WaitLog<BinId>>,
    pub timeline: Option<TimelineSink>,
    pub quality: Quality,
    pub total: Weight,
    /// These are the samples with stacks that weigh more than one.
    pub heavy: SampleCount,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BinId(usize);

#[derive(PartialEq, Eq, Hash)]
struct Key {
    root: RootId,
    stack: Result<Stack, Marker>,
}

/// These are the names of a process and its thread, and its placement, as far as those are told apart.
type Root = (Arc<str>, Option<Arc<str>>, Option<Arc<Placement>>);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct RootId(u32);

impl Aggregate {
    pub fn new(needs: &Needs) -> Self {
        Self {
            wait_lengths: needs.wait_lengths.then(FxHashMap::default),
            wait_log: (needs.sifts && needs.wakers).then(WaitLog::default),
            ..Self::default()
        }
    }

    pub fn add(&mut self, samples: &mut Vec<Sample>) {
        self.total += samples.iter().map(|sample| sample.weight).sum();
        let mut pending = std::mem::take(&mut self.pending);
        pending.append(samples);
        pending.retain(|sample| {
            let stack = match sample.state {
                State::Lost => Some(Err(Marker::Lost)),
                State::Unsampled => Some(Err(Marker::Unsampled)),
                State::Running | State::Waiting { .. } => sample.stack.unwound().cloned().map(Ok),
            };
            stack.map(|stack| self.count(sample, stack)).is_none()
        });
        self.pending = pending;
        self.timeline.iter_mut().for_each(TimelineSink::stay_within_bounds);
    }

    /// The workers must have finished. A stack that none of them got to is lost.
    pub fn settle(&mut self) {
        for sample in std::mem::take(&mut self.pending) {
            self.count(&sample, sample.stack.unwound().cloned().ok_or(Marker::Lost));
        }
    }

    fn count(
        &mut self,
        sample @ Sample { task, weight, state, duration, .. }: &Sample,
        stack: Result<Stack, Marker>,
    ) {
        match &stack {
            Ok(stack) => {
                self.quality.add(stack.outcome(), *weight);
                if *weight > Weight::ONE {
                    self.heavy.add(*weight);
                }
            }
            Err(Marker::Lost) => self.quality.lost += *weight,
            Err(_) => self.quality.unsampled += *weight,
        }
        let (key, next) = (Key { root: self.root_of(task), stack }, BinId(self.bins.len()));
        let (bin, tally) = self.bins.entry(key).or_insert((next, Tally::default()));
        tally.weight += *weight;
        if let Some(timeline) = &mut self.timeline {
            timeline.add(sample, Bin::new(bin.0, matches!(state, State::Waiting { .. })));
        }
        let State::Waiting { length, waking } = *state else { return };
        if tally.waiting == Weight::ZERO || self.waits.len() < MAX_WAITS_BY_THREAD {
            self.waits.insert((task.id, *bin));
        }
        tally.waiting += *weight;
        if let Some(log) = &mut self.wait_log {
            let during = sample.time - length..sample.time;
            log.push(LoggedWait { task: task.id, stack: *bin, during, weight: *weight, waking });
        }
        if let Some(lengths) = &mut self.wait_lengths {
            let count = duration.div_duration_f64(length.max(Duration::from_nanos(1)));
            lengths.entry(*bin).or_default().add_many(
                length.as_micros() as i128,
                count,
                duration.as_secs_f64() * 1e6,
            );
        }
    }

    fn root_of(&mut self, task: &Arc<TaskName>) -> RootId {
        if let Some((_, id)) = self.last_root.as_ref().filter(|(last, _)| Arc::ptr_eq(last, task)) {
            return *id;
        }
        let id = *self
            .root_ids
            .entry((task.process.clone(), task.thread.clone(), task.placement.clone()))
            .or_insert_with_key(|root| {
                self.roots.push(root.clone());
                RootId(self.roots.len() as u32 - 1)
            });
        self.last_root.insert((task.clone(), id)).1
    }

    pub fn weights(&self) -> impl Iterator<Item = (&Stack, Weight)> {
        self.bins.iter().filter_map(|(key, (_, tally))| Some((key.stack.as_ref().ok()?, tally.weight)))
    }

    /// Roots each stack at its process, and at its thread if those are told apart.
    pub fn graph(
        &mut self,
        named: &NamedStacks,
        length: Duration,
        keeps_outcomes: bool,
        relabel: impl Fn(&Arc<str>) -> Arc<str>,
    ) -> Graph {
        let mut graph = Graph::default();
        let stacks = &mut graph.stacks;
        let frames = Vec::from_iter(named.tree.frames().iter().map(|frame| stacks.intern(frame)));
        // Stacks share their callers, so each node is copied only once under each root.
        let mut copies = FxHashMap::<(NodeId, NodeId), NodeId>::default();
        let mut leaves = vec![NodeId::ROOT; self.bins.len()];
        for (Key { root, stack }, &(BinId(bin), tally)) in &self.bins {
            let (process, thread, placement) = &self.roots[root.0 as usize];
            let tasks = (placement.iter().map(|placement| graph.placements.root_name(placement)))
                .chain([relabel(process)])
                .chain(thread.clone())
                .map(|name| Frame::new(name, FrameKind::Task));
            let outcome = stack.as_ref().ok().filter(|_| keeps_outcomes).map(Stack::outcome);
            let stack = stack.clone().and_then(|stack| named.leaf(&stack).ok_or(Marker::Lost));
            let root = stacks.add(&Vec::from_iter(tasks.chain(stack.err().map(Marker::frame))), Weight::ZERO);
            let leaf = stack.unwrap_or(NodeId::ROOT);
            let new = Vec::from_iter(
                named.tree.ancestry(leaf).take_while(|&node| !copies.contains_key(&(root, node))),
            );
            let copied = new.last().map_or(leaf, |&outermost| named.tree.caller(outermost));
            leaves[bin] = new.into_iter().rfold(
                copies.get(&(root, copied)).copied().unwrap_or(root),
                |caller, node| {
                    *copies
                        .entry((root, node))
                        .or_insert(stacks.callee(caller, frames[named.tree.frame_id(node).index()]))
                },
            );
            stacks.add_at(leaves[bin], tally);
            graph.outcomes.extend(outcome.map(|outcome| (leaves[bin], outcome, tally.weight)));
        }
        graph.timeline = self.timeline.take().map(|timeline| timeline.finish(length, &leaves));
        graph.wait_log = self.wait_log.take().unwrap_or_default().finish(|&BinId(bin)| leaves[bin]);
        graph.waits = self.waits.iter().map(|&(task, BinId(bin))| (task, leaves[bin])).collect();
        for (&BinId(bin), lengths) in self.wait_lengths.iter().flatten() {
            graph.wait_lengths.entry(leaves[bin]).or_default().merge(lengths);
        }
        graph
    }
}
