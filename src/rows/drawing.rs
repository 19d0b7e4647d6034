//! Making the tree that is shown. Only here do tags and wakers become boxes.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::table::{Row, RowId, Rows};
use super::tag::{Side, Tag};
use super::tags::{Tags, find_tag};
use crate::process::Placement;
use crate::profile::{
    Frame, FrameId, FrameKind, Marker, NodeId, Tally, Timeline, Tree, is_shown_with_scripts,
};
use crate::stacks::Level;
use crate::units::Weight;

pub struct Drawing<'a> {
    stacks: &'a Tree<Frame>,
    level: Level,
    pub boxes: Tree<Frame>,
    frames: FxHashMap<FrameId, Option<FrameId>>,
    tags: FxHashMap<Tags, Arc<[(Side, FrameId)]>>,
    /// Stacks share their callers, so each node is copied only once onto each base.
    copies: FxHashMap<(NodeId, NodeId), NodeId>,
}

pub struct PlacedStacks {
    /// Weight that is of no process has none.
    pub placement: Option<Arc<Placement>>,
    pub stacks: Tree<Frame>,
}

impl<'a> Drawing<'a> {
    pub fn new(stacks: &'a Tree<Frame>, level: Level) -> Self {
        let (frames, tags, copies) = Default::default();
        Self { stacks, level, boxes: Tree::default(), frames, tags, copies }
    }

    /// Returns the row's topmost box.
    pub fn add(&mut self, row: &Row, weight: Weight) -> NodeId {
        let tags = self.boxes_of(&row.tags);
        let on = |side| tags.iter().filter(move |(own, _)| *own == side).map(|&(_, frame)| frame);
        let base = self.pile(NodeId::ROOT, on(Side::Beneath));
        let mut top = self.copy(base, row.stack);
        let says_nothing =
            || tags.iter().all(|(_, frame)| self.boxes.frames()[frame.index()].kind() == FrameKind::Task);
        if self.level == Level::Script && top == base && row.waker.is_none() && says_nothing() {
            top = self.mark(top, Marker::NativeCode);
        }
        top = self.pile(top, on(Side::OnTop));
        // A waker is upside down, so that it goes on from the sleeper's leaf.
        if let Some(waker) = &row.waker {
            let (stacks, tags) = (self.stacks, self.boxes_of(&waker.tags));
            let frames = Vec::from_iter(stacks.ancestry(waker.stack).filter_map(|node| self.frame_at(node)));
            top = self.mark(top, Marker::WakerFollows);
            top = self.pile(top, frames.into_iter().chain(tags.iter().rev().map(|&(_, frame)| frame)));
        }
        self.boxes.add_at(top, Tally { weight, waiting: if row.is_waiting { weight } else { Weight::ZERO } });
        top
    }

    fn boxes_of(&mut self, tags: &Tags) -> Arc<[(Side, FrameId)]> {
        let new = || {
            tags.iter()
                .filter_map(Tag::as_box)
                .map(|(side, frame)| (side, self.boxes.intern(&frame)))
                .collect()
        };
        self.tags.entry(tags.clone()).or_insert_with(new).clone()
    }

    fn pile(&mut self, base: NodeId, frames: impl Iterator<Item = FrameId>) -> NodeId {
        frames.fold(base, |caller, frame| self.boxes.callee(caller, frame))
    }

    fn mark(&mut self, base: NodeId, marker: Marker) -> NodeId {
        let frame = self.boxes.intern(&marker.into());
        self.boxes.callee(base, frame)
    }

    /// Returns nothing for a frame that is not shown.
    fn frame_at(&mut self, node: NodeId) -> Option<FrameId> {
        let frame = self.stacks.frame(node);
        let new = || {
            (self.level != Level::Script || is_shown_with_scripts(frame)).then(|| self.boxes.intern(frame))
        };
        *self.frames.entry(self.stacks.frame_id(node)).or_insert_with(new)
    }

    fn copy(&mut self, base: NodeId, leaf: NodeId) -> NodeId {
        let new = Vec::from_iter(
            self.stacks.ancestry(leaf).take_while(|&node| !self.copies.contains_key(&(base, node))),
        );
        let copied = new.last().map_or(leaf, |&outermost| self.stacks.caller(outermost));
        new.into_iter().rfold(self.copies.get(&(base, copied)).copied().unwrap_or(base), |caller, node| {
            let copy = self.frame_at(node).map_or(caller, |frame| self.boxes.callee(caller, frame));
            self.copies.insert((base, node), copy);
            copy
        })
    }
}

impl Rows {
    pub fn draw(mut self, level: Level) -> (Tree<Frame>, Option<Timeline>) {
        let timeline = self.timeline.take();
        let mut drawing = Drawing::new(&self.stacks, level);
        let tops = FxHashMap::<RowId, _>::from_iter(
            self.iter().map(|(id, row, weight)| (id, drawing.add(row, weight))),
        );
        (drawing.boxes, timeline.map(|timeline| timeline.map(|id| tops.get(&id).copied())))
    }

    /// Returns nothing unless cgroups are told apart.
    pub fn draw_by_cgroup(&self, level: Level) -> Vec<PlacedStacks> {
        if self.iter().all(|(_, row, _)| find_tag!(row.tags, Cgroup).is_none()) {
            return Vec::new();
        }
        let mut drawings = IndexMap::<_, _, FxBuildHasher>::default();
        for (_, row, weight) in self.iter() {
            let placement = find_tag!(row.tags, Cgroup).cloned();
            drawings.entry(placement).or_insert_with(|| Drawing::new(&self.stacks, level)).add(row, weight);
        }
        drawings
            .into_iter()
            .map(|(placement, drawing)| PlacedStacks { placement, stacks: drawing.boxes })
            .collect()
    }
}
