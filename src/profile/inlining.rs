//! Time in compiled code whose JIT has not recorded which of the inlined functions was running.

use super::{Frame, Marker, NodeId, Pair, Tree};
use crate::units::Weight;

pub fn is_unrecorded_inlining(frame: &Frame) -> bool {
    frame.is(Marker::UnrecordedInlining)
}

/// Names each mark after its caller, since one row for them all would tell nothing in a table of functions. Every node
/// keeps its number.
pub fn with_marks_named(stacks: &Tree<Frame>) -> Option<Tree<Frame>> {
    stacks.frames().iter().any(is_unrecorded_inlining).then_some(())?;
    let mut named = Tree::default();
    let frames = Vec::from_iter(stacks.frames().iter().map(|frame| named.intern(frame)));
    named.graft(stacks, |named, caller, frame| {
        let (mut id, mark) = (frames[frame.index()], &stacks.frames()[frame.index()]);
        if caller != NodeId::ROOT && is_unrecorded_inlining(mark) {
            id = named.intern(&mark.renamed(|name| format!("{name} in {}", named.frame(caller).name)));
        }
        named.callee(caller, id)
    });
    Some(named)
}

/// A JIT inlines differently in each run, so a function that seems to have grown may only have come out from under a mark.
/// Returns the stacks from before, with what each mark has lost moved to the stacks that have grown under its caller.
/// `scale` turns a weight after into one before.
pub fn with_marks_resolved(Pair { before, after }: Pair<&Tree<Frame>>, scale: f64) -> Tree<Frame> {
    let growth = |node| after.own(node).weight.0 as f64 * scale - before.own(node).weight.0 as f64;
    let mut flows = vec![Flow::default(); before.nodes().len() + 1];
    for node in before.nodes().rev() {
        let flow = &mut flows[node.index()];
        flow.grown += growth(node).max(0.0);
        flow.shrunk += (-growth(node)).max(0.0);
        let flow = *flow;
        let caller = &mut flows[before.caller(node).index()];
        caller.grown += flow.grown - flow.moved();
        if is_unrecorded_inlining(before.frame(node)) {
            caller.lost_by_mark += flow.shrunk;
        } else {
            caller.shrunk += flow.shrunk;
        }
    }
    // These are by node: the share of its growth that stays, and the share of its loss that has been moved.
    let (mut resolved, mut shares) = (before.clone(), vec![(1.0, 0.0)]);
    for node in before.nodes() {
        let (flow, caller) = (flows[node.index()], before.caller(node).index());
        let (stays, mut moved) = shares[caller];
        if is_unrecorded_inlining(before.frame(node)) {
            moved = flows[caller].moved_share_of(flows[caller].lost_by_mark);
        }
        let stays = stays * (1.0 - flow.moved_share_of(flow.grown));
        shares.push((stays, moved));
        let change = growth(node) * if growth(node) > 0.0 { 1.0 - stays } else { moved };
        resolved.set(node, Weight((before.own(node).weight.0 as f64 + change).round() as u64).into());
    }
    resolved
}

/// How the stacks that go through one node have changed.
#[derive(Clone, Copy, Default)]
struct Flow {
    grown: f64,
    shrunk: f64,
    /// The mark on this node has lost this much, with its callees.
    lost_by_mark: f64,
}

impl Flow {
    fn moved(self) -> f64 {
        self.grown.min(self.lost_by_mark)
    }

    fn moved_share_of(self, whole: f64) -> f64 {
        if whole > 0.0 { self.moved() / whole } else { 0.0 }
    }
}
