//! Stacks that share their outer frames. Nothing here recurses, since a stack may be very deep.

use std::hash::Hash;
use std::ops::AddAssign;

use rustc_hash::FxHashMap;

use crate::units::Weight;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(u32);

/// A stack. A caller always has a lower id than its callees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(u32);

impl FrameId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl NodeId {
    /// The empty stack.
    pub const ROOT: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub weight: Weight,
    /// The part of it that is time off the CPU.
    pub waiting: Weight,
}

impl From<Weight> for Tally {
    fn from(weight: Weight) -> Self {
        Self { weight, waiting: Weight::ZERO }
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.waiting += other.waiting;
    }
}

#[derive(Clone, Debug)]
pub struct Tree<F> {
    frames: Vec<F>,
    frame_ids: FxHashMap<F, FrameId>,
    nodes: Vec<Node>,
    callees: FxHashMap<(NodeId, FrameId), NodeId>,
    /// The last stack added. The next one usually starts the same way.
    recent: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    caller: NodeId,
    frame: FrameId,
    own: Tally,
}

impl<F> Default for Tree<F> {
    fn default() -> Self {
        let (frames, frame_ids, callees, recent) = Default::default();
        Self { frames, frame_ids, nodes: vec![Node::default()], callees, recent }
    }
}

impl<F: Clone + Eq + Hash> Tree<F> {
    pub fn intern(&mut self, frame: &F) -> FrameId {
        if let Some(&id) = self.frame_ids.get(frame) {
            return id;
        }
        let id = FrameId(self.frames.len() as u32);
        self.frames.push(frame.clone());
        self.frame_ids.insert(frame.clone(), id);
        id
    }

    pub fn callee(&mut self, caller: NodeId, frame: FrameId) -> NodeId {
        *self.callees.entry((caller, frame)).or_insert_with(|| {
            self.nodes.push(Node { caller, frame, own: Tally::default() });
            NodeId(self.nodes.len() as u32 - 1)
        })
    }

    /// `stack` starts at its root. Returns its leaf.
    pub fn add(&mut self, stack: &[F], tally: impl Into<Tally>) -> NodeId {
        let shared =
            self.recent.iter().zip(stack).take_while(|&(&node, frame)| self.frame(node) == frame).count();
        self.recent.truncate(shared);
        let mut node = self.recent.last().copied().unwrap_or(NodeId::ROOT);
        for frame in &stack[shared..] {
            let frame = self.intern(frame);
            node = self.callee(node, frame);
            self.recent.push(node);
        }
        self.add_at(node, tally.into());
        node
    }

    pub fn add_at(&mut self, node: NodeId, tally: Tally) {
        self.nodes[node.index()].own += tally;
    }

    pub fn set(&mut self, node: NodeId, tally: Tally) {
        self.nodes[node.index()].own = tally;
    }

    pub fn without_weights(&self) -> Self {
        let mut empty = self.clone();
        empty.nodes.iter_mut().for_each(|node| node.own = Tally::default());
        empty
    }

    pub fn remove_waiting(&mut self, node: NodeId) {
        let own = &mut self.nodes[node.index()].own;
        *own = own.weight.saturating_sub(own.waiting).into();
    }

    /// Adds the stacks of `other`. `extend` gives the stack here for each of its nodes, from the
    /// stack here of that node's caller. Returns those stacks, by [`NodeId::index`].
    pub fn graft<G>(
        &mut self,
        other: &Tree<G>,
        mut extend: impl FnMut(&mut Self, NodeId, FrameId) -> NodeId,
    ) -> Vec<NodeId> {
        let mut ours = vec![NodeId::ROOT];
        self.add_at(NodeId::ROOT, other.own(NodeId::ROOT));
        for node in &other.nodes[1..] {
            let here = extend(self, ours[node.caller.index()], node.frame);
            self.add_at(here, node.own);
            ours.push(here);
        }
        ours
    }

    /// The same stacks under other frames; those that become equal are merged.
    pub fn map<G: Clone + Eq + Hash>(&self, change: impl Fn(&F) -> G) -> Tree<G> {
        self.map_with_nodes(change).0
    }

    /// Also returns the new stack for each of these, by [`NodeId::index`].
    pub fn map_with_nodes<G: Clone + Eq + Hash>(&self, change: impl Fn(&F) -> G) -> (Tree<G>, Vec<NodeId>) {
        let mut mapped = Tree::default();
        let frames: Vec<_> = self.frames.iter().map(|frame| mapped.intern(&change(frame))).collect();
        let nodes = mapped.graft(self, |mapped, caller, frame| mapped.callee(caller, frames[frame.index()]));
        (mapped, nodes)
    }
}

impl<F> Tree<F> {
    /// In the order in which they were first seen.
    pub fn frames(&self) -> &[F] {
        &self.frames
    }

    /// All but the root, callers before callees.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = NodeId> + use<F> {
        (1..self.nodes.len() as u32).map(NodeId)
    }

    /// The stacks that have weight of their own.
    pub fn leaves(&self) -> impl Iterator<Item = NodeId> {
        self.nodes().filter(|&node| self.own(node).weight > Weight::ZERO)
    }

    /// The same, with those that share callers next to each other.
    pub fn leaves_in_order<R: Ord>(&self, rank: impl Fn(&F) -> R) -> Vec<NodeId> {
        let mut leaves = Vec::new();
        self.walk(
            |_| true,
            |node| rank(self.frame(node)),
            |visit| match visit {
                Visit::Enter(node) if self.own(node).weight > Weight::ZERO => leaves.push(node),
                _ => {}
            },
        );
        leaves
    }

    /// Not for the root, which has none.
    pub fn frame(&self, node: NodeId) -> &F {
        &self.frames[self.frame_id(node).index()]
    }

    pub fn frame_id(&self, node: NodeId) -> FrameId {
        self.nodes[node.index()].frame
    }

    pub fn caller(&self, node: NodeId) -> NodeId {
        self.nodes[node.index()].caller
    }

    pub fn own(&self, node: NodeId) -> Tally {
        self.nodes[node.index()].own
    }

    /// The nodes of a stack, leaf first.
    pub fn ancestry(&self, leaf: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(leaf), |&node| Some(self.caller(node)))
            .take_while(|&node| node != NodeId::ROOT)
    }

    pub fn total(&self) -> Weight {
        self.nodes.iter().map(|node| node.own.weight).sum()
    }

    /// Each node's tally with those of its callees, by [`NodeId::index`].
    pub fn totals(&self) -> Vec<Tally> {
        let mut totals: Vec<_> = self.nodes.iter().map(|node| node.own).collect();
        for node in self.nodes().rev() {
            let total = totals[node.index()];
            totals[self.caller(node).index()] += total;
        }
        totals
    }

    /// Goes through the nodes that `keep` allows, depth first, with callees in the order of `rank`.
    pub fn walk<R: Ord>(
        &self,
        keep: impl Fn(NodeId) -> bool,
        rank: impl Fn(NodeId) -> R,
        mut visit: impl FnMut(Visit),
    ) {
        let mut kept: Vec<_> = self.nodes().filter(|&node| keep(node)).collect();
        kept.sort_unstable_by_key(|&node| (self.caller(node), rank(node)));
        let callees_of = |caller| {
            let first = kept.partition_point(|&node| self.caller(node) < caller);
            kept[first..].iter().take_while(move |&&node| self.caller(node) == caller)
        };
        let mut open = vec![(NodeId::ROOT, callees_of(NodeId::ROOT))];
        while let Some((node, callees)) = open.last_mut() {
            if let Some(&callee) = callees.next() {
                visit(Visit::Enter(callee));
                open.push((callee, callees_of(callee)));
            } else {
                if *node != NodeId::ROOT {
                    visit(Visit::Leave(*node));
                }
                open.pop();
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visit {
    Enter(NodeId),
    Leave(NodeId),
}
