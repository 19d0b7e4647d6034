//! Adding samples up as they come, so that memory grows with distinct stacks, and not with time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::timeline::TimelineSink;
use crate::analysis::{Needs, Sample, SampleCount, State};
use crate::profile::histogram::Histogram;
use crate::profile::timeline::Bin;
use crate::profile::{Marker, NodeId};
use crate::rows::wait_log::{LoggedWait, WaitLog};
use crate::rows::{Row, Rows, Tag, Tags, Waker, find_tag};
use crate::stacks::{NamedStacks, Stack, StackId, UnnamedStacks};
use crate::units::{Task, Weight};

/// This keeps memory flat in a server that starts a thread for each request.
const MAX_WAITS_BY_THREAD: usize = 1 << 18;

#[derive(Default)]
pub struct Aggregate {
    /// No worker has got to the first one's stacks yet. The others wait too, so that the result does not depend on which is quicker.
    pending: VecDeque<Sample>,
    bins: IndexMap<Key, Weight, FxBuildHasher>,
    waits: IndexSet<(Task, BinId), FxBuildHasher>,
    wait_lengths: Option<FxHashMap<BinId, Histogram>>,
    wait_log: Option<WaitLog<BinId>>,
    pub timeline: Option<TimelineSink>,
    pub total: Weight,
    /// These are the samples with stacks that weigh more than one.
    pub heavy: SampleCount,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BinId(usize);

/// A row whose stacks have no names yet.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    tags: Tags,
    stack: Option<Stack>,
    waker: Option<Waker<Option<Stack>>>,
    is_waiting: bool,
}

fn is_settled(sample: &Sample) -> bool {
    sample.stack.iter().chain(sample.waker.iter().flat_map(|waker| &waker.stack)).all(StackId::is_settled)
}

impl Key {
    fn of(sample: &Sample) -> Self {
        let unwound = |stack: &Option<StackId>| stack.as_ref()?.unwound().cloned();
        let (stack, is_waiting) = (unwound(&sample.stack), matches!(sample.state, State::Waiting { .. }));
        if stack.is_none() && sample.stack.is_some() {
            let tags = sample.tags.only(Tag::is_of_the_task).with(Tag::Missing(Marker::Lost));
            return Self { tags, stack, waker: None, is_waiting };
        }
        let waker = sample
            .waker
            .as_ref()
            .map(|waker| Waker { tags: waker.tags.clone(), stack: unwound(&waker.stack) });
        Self { tags: sample.tags.clone(), stack, waker, is_waiting }
    }
}

impl Aggregate {
    pub fn new(needs: &Needs) -> Self {
        Self {
            wait_lengths: needs.wait_lengths.then(FxHashMap::default),
            wait_log: needs.wait_log.then(WaitLog::default),
            ..Self::default()
        }
    }

    pub fn add(&mut self, samples: &mut Vec<Sample>) {
        self.total += samples.iter().map(|sample| sample.weight).sum();
        self.pending.extend(samples.drain(..));
        while let Some(sample) = self.pending.pop_front_if(|sample| is_settled(sample)) {
            self.count(&sample);
        }
        self.timeline.iter_mut().for_each(TimelineSink::stay_within_bounds);
    }

    /// The workers must have finished. A stack that none of them got to is lost. Gives the others their weights.
    pub fn settle(&mut self, stacks: &mut UnnamedStacks) {
        std::mem::take(&mut self.pending).iter().for_each(|sample| self.count(sample));
        for (key, &weight) in &self.bins {
            key.stack.iter().for_each(|stack| stacks.weigh(stack, weight));
            key.waker
                .iter()
                .flat_map(|waker| &waker.stack)
                .for_each(|stack| stacks.weigh_waker(stack, weight));
        }
    }

    fn count(&mut self, sample @ Sample { task, weight, state, duration, .. }: &Sample) {
        let key = Key::of(sample);
        if *weight > Weight::ONE && find_tag!(key.tags, Missing).is_none() {
            self.heavy.add(*weight);
        }
        let (is_waiting, entry) = (key.is_waiting, self.bins.entry(key));
        let (bin, total) = (BinId(entry.index()), entry.or_default());
        let is_first = *total == Weight::ZERO;
        *total += *weight;
        if let Some(timeline) = &mut self.timeline {
            timeline.add(sample, Bin::new(bin.0, is_waiting));
        }
        let State::Waiting { length, waking } = *state else { return };
        if is_first || self.waits.len() < MAX_WAITS_BY_THREAD {
            self.waits.insert((task.id, bin));
        }
        if let Some(log) = &mut self.wait_log {
            let during = sample.time - length..sample.time;
            log.push(LoggedWait { task: task.id, stack: bin, during, weight: *weight, waking });
        }
        if let Some(lengths) = &mut self.wait_lengths {
            let count = duration.div_duration_f64(length.max(Duration::from_nanos(1)));
            lengths.entry(bin).or_default().add_many(
                length.as_micros() as i128,
                count,
                duration.as_secs_f64() * 1e6,
            );
        }
    }

    /// `relabelled` has the processes whose labels have turned out to be others.
    pub fn rows(
        self,
        named: &NamedStacks,
        length: Duration,
        relabelled: &FxHashMap<Arc<str>, Arc<str>>,
    ) -> Rows {
        let relabel = |tags: &Tags| match find_tag!(tags, Process).and_then(|label| relabelled.get(label)) {
            Some(label) => {
                tags.iter()
                    .map(|tag| {
                        if matches!(tag, Tag::Process(_)) { Tag::Process(label.clone()) } else { tag.clone() }
                    })
                    .collect()
            }
            None => tags.clone(),
        };
        let leaf = |stack: &Option<Stack>| named.leaf(stack.as_ref()?);
        let mut rows = Rows::over(named.tree.clone());
        let ids =
            Vec::from_iter(self.bins.iter().map(|(Key { tags, stack, waker, is_waiting }, &weight)| {
                let waker = waker
                    .as_ref()
                    .map(|waker| Waker::named(&relabel(&waker.tags), leaf(&waker.stack), &named.tree));
                let outcome = find_tag!(tags, Missing)
                    .is_none()
                    .then(|| stack.as_ref().map_or(Ok(()).into(), Stack::outcome));
                rows.add(
                    Row {
                        tags: relabel(tags),
                        stack: leaf(stack).unwrap_or(NodeId::ROOT),
                        waker,
                        is_waiting: *is_waiting,
                        outcome,
                    },
                    weight,
                )
            }));
        rows.timeline = self.timeline.map(|timeline| timeline.finish(length, &ids));
        rows.wait_log = self.wait_log.unwrap_or_default().finish(|bin| ids[bin.0]);
        rows.waits = self.waits.iter().map(|&(task, bin)| (task, ids[bin.0])).collect();
        for (bin, lengths) in self.wait_lengths.iter().flatten() {
            rows.wait_lengths.entry(ids[bin.0]).or_default().merge(lengths);
        }
        rows
    }
}
