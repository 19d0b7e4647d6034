//! The rows of a period, and what else is kept by row.

use std::sync::{Arc, LazyLock};

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::tag::Tag;
use super::tags::{Tags, find_tag};
use super::wait_log::LoggedWait;
use crate::profile::histogram::Histogram;
use crate::profile::role::Role;
use crate::profile::{Frame, Marker, NodeId, Timeline, Tree};
use crate::stacks::{Outcome, Quality};
use crate::units::{Task, Weight};

/// All that the samples of one row have in common.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Row {
    pub tags: Tags,
    /// This is the root if the row has no stack.
    pub stack: NodeId,
    pub waker: Option<Waker<NodeId>>,
    pub is_waiting: bool,
    /// Weight that is missing has none.
    pub outcome: Option<Outcome>,
}

/// Whoever has ended a wait. An interrupt has no tags, and one that was not seen has only the tag that says so.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Waker<Stack> {
    pub tags: Tags,
    pub stack: Stack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(usize);

/// A row, and the part of its weight that each waker is to get.
pub type Division = (RowId, Vec<(Waker<NodeId>, Weight)>);

#[derive(Default)]
pub struct Rows {
    /// It has only code, and the markers among that. Its own weights mean nothing.
    pub stacks: Arc<Tree<Frame>>,
    weights: IndexMap<Row, Weight, FxBuildHasher>,
    /// These tell which threads have waited in which rows.
    pub waits: Vec<(Task, RowId)>,
    /// These are in microseconds. They and the log are only there if the analysis needs them.
    pub wait_lengths: FxHashMap<RowId, Histogram>,
    pub wait_log: Vec<LoggedWait<RowId>>,
    pub timeline: Option<Timeline<RowId>>,
}

impl Row {
    pub fn with(&self, tag: Tag) -> Self {
        Self { tags: self.tags.with(tag), ..self.clone() }
    }

    pub fn process(&self) -> Option<&Arc<str>> {
        find_tag!(self.tags, Process)
    }

    /// A wait for a CPU is no sleep.
    pub fn is_asleep(&self) -> bool {
        self.is_waiting && !self.tags.has(&Tag::Runnable)
    }

    /// Tells whether a thread, and not an interrupt, was seen to end the wait.
    pub fn was_woken(&self) -> bool {
        self.waker.as_ref().is_some_and(|waker| find_tag!(waker.tags, Process).is_some())
    }
}

impl<Stack: Default> Waker<Stack> {
    pub fn unseen() -> Self {
        Self { tags: Tags::from_iter([Tag::Missing(Marker::NoWaker)]), stack: Stack::default() }
    }
}

impl Waker<NodeId> {
    pub fn outside_kernel(&self, rows: &Rows) -> Self {
        Self { tags: self.tags.clone(), stack: rows.outside_kernel(self.stack) }
    }

    /// Without a stack, the waker counts as not seen.
    pub fn named(tags: &Tags, stack: Option<NodeId>, stacks: &Tree<Frame>) -> Self {
        let Some(stack) = stack else { return Self::unseen() };
        let is_an_interrupt =
            stacks.ancestry(stack).last().is_some_and(|root| stacks.frame(root).is(Marker::Interrupt));
        Self { tags: tags.only(|tag| !is_an_interrupt && !matches!(tag, Tag::Cgroup(_))), stack }
    }
}

impl Rows {
    pub fn over(stacks: Arc<Tree<Frame>>) -> Self {
        Self { stacks, ..Self::default() }
    }

    pub fn add(&mut self, row: Row, weight: Weight) -> RowId {
        let entry = self.weights.entry(row);
        let id = RowId(entry.index());
        *entry.or_default() += weight;
        id
    }

    /// Gives those that have weight, in the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = (RowId, &Row, Weight)> {
        let all = self.weights.iter().enumerate().map(|(index, (row, &weight))| (RowId(index), row, weight));
        all.filter(|&(.., weight)| weight > Weight::ZERO)
    }

    pub fn row(&self, id: RowId) -> &Row {
        static NO_ROW: LazyLock<Row> = LazyLock::new(Row::default);
        self.weights.get_index(id.0).map_or(&NO_ROW, |(row, _)| row)
    }

    pub fn weight(&self, id: RowId) -> Weight {
        self.weights[id.0]
    }

    pub fn total(&self) -> Weight {
        self.weights.values().copied().sum()
    }

    pub fn quality(&self) -> Quality {
        let mut quality = Quality::default();
        for (_, row, weight) in self.iter() {
            match row.outcome {
                Some(outcome) => quality.add(outcome, weight),
                None if row.tags.has(&Tag::Missing(Marker::Lost)) => quality.lost += weight,
                None => quality.unsampled += weight,
            }
        }
        quality
    }

    /// Returns them leaf first.
    pub fn frames(&self, stack: NodeId) -> Vec<&Frame> {
        self.stacks.ancestry(stack).map(|node| self.stacks.frame(node)).collect()
    }

    /// Gives the roles in the rows' own stacks. `stacks` also has those of wakers, which may be any process's.
    pub fn roles(&self) -> impl Iterator<Item = &'static Role> {
        let mut nodes = FxHashSet::default();
        for (_, row, _) in self.iter() {
            _ = self.stacks.ancestry(row.stack).all(|node| nodes.insert(node));
        }
        nodes.into_iter().map(|node| self.stacks.frame(node).role)
    }

    /// Returns them leaf first.
    pub fn user_frames(&self, stack: NodeId) -> Vec<&Frame> {
        self.frames(self.outside_kernel(stack))
    }

    pub fn outside_kernel(&self, stack: NodeId) -> NodeId {
        self.stacks
            .ancestry(stack)
            .find(|&node| !self.stacks.frame(node).is_in_kernel())
            .unwrap_or(NodeId::ROOT)
    }

    /// Changes each row, or takes it out. Those that become equal are merged. Returns what tells where each has gone.
    pub fn map(
        &mut self,
        mut change: impl FnMut(&Self, RowId, &Row) -> Option<Row>,
    ) -> FxHashMap<RowId, RowId> {
        let mut after = Self::over(self.stacks.clone());
        let kept =
            self.iter().filter_map(|(id, row, weight)| Some((id, after.add(change(self, id, row)?, weight))));
        let moved = FxHashMap::from_iter(kept);
        let to = |id| moved.get(&id).copied();
        self.weights = after.weights;
        self.timeline.iter_mut().for_each(|timeline| timeline.move_stacks(|id, _| to(id)));
        self.waits.retain_mut(|(_, id)| to(*id).map(|new| *id = new).is_some());
        self.wait_log.retain_mut(|wait| to(wait.stack).map(|new| wait.stack = new).is_some());
        for (id, lengths) in std::mem::take(&mut self.wait_lengths) {
            to(id).into_iter().for_each(|new| self.wait_lengths.entry(new).or_default().merge(&lengths));
        }
        moved
    }

    /// Shares out some rows among other wakers. Each row's parts have to add up to its weight. Single waits cannot be
    /// divided, so all that is known of those is dropped.
    pub fn divide_among_wakers(&mut self, divisions: Vec<Division>) {
        divisions.iter().for_each(|(whole, _)| self.weights[whole.0] = Weight::ZERO);
        let divide = |(whole, parts): (RowId, Vec<_>)| {
            let add = |(waker, weight)| {
                (self.add(Row { waker: Some(waker), ..self.row(whole).clone() }, weight), weight)
            };
            (whole, Vec::from_iter(parts.into_iter().map(add)))
        };
        let divisions = divisions.into_iter().map(divide).collect();
        self.timeline.iter_mut().for_each(|timeline| timeline.divide_waits(&divisions));
        (self.waits, self.wait_lengths, self.wait_log) = Default::default();
    }
}
