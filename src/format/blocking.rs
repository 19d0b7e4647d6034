//! The call in which a stack waits. Every wait ends in the scheduler, which says nothing about it.

use crate::profile::{Frame, FrameKind, Marker, NodeId, Tally, Tree};
use crate::units::Weight;
use crate::vocabulary::{is_inside_c_library, is_scheduler, puts_to_sleep};

/// Returns the stacks with each wait cut off above the call that blocked, or `None` if there are no waits.
pub fn up_to_blocking_calls(stacks: &Tree<Frame>) -> Option<Tree<Frame>> {
    let weight_where = |is_wanted: fn(&Frame) -> bool| {
        stacks
            .leaves()
            .filter(|&leaf| is_wanted(stacks.frame(leaf)))
            .map(|leaf| stacks.own(leaf).weight)
            .sum::<Weight>()
    };
    let knows_waits = stacks.leaves().any(|leaf| stacks.own(leaf).waiting > Weight::ZERO);
    // A file does not say what is a wait, and a graph of CPU time has a little of the scheduler too.
    if !knows_waits && weight_where(puts_to_sleep).share_of(stacks.total()) < 0.5 {
        return None;
    }
    let is_asleep = |&leaf: &NodeId| match knows_waits {
        true => stacks.own(leaf).waiting > Weight::ZERO,
        false => puts_to_sleep(stacks.frame(leaf)),
    };
    let mut cut = stacks.clone();
    for leaf in stacks.leaves().filter(is_asleep) {
        let own = stacks.own(leaf);
        let waiting = if knows_waits { own.waiting } else { own.weight };
        cut.set(leaf, cut.own(leaf).weight.saturating_sub(waiting).into());
        cut.add_at(blocking_call(stacks, leaf), Tally::from(waiting));
    }
    Some(cut)
}

pub fn blocking_call(stacks: &Tree<Frame>, leaf: NodeId) -> NodeId {
    let parting = stacks.ancestry(leaf).find(|&node| stacks.frame(node).is(Marker::WakerFollows));
    let leaf = parting.map_or(leaf, |parting| stacks.caller(parting));
    let first = |is_wanted: fn(&Frame) -> bool| {
        let mut code = stacks.ancestry(leaf).take_while(|&node| stacks.frame(node).kind() != FrameKind::Task);
        code.find(|&node| stacks.caller(node) != NodeId::ROOT && is_wanted(stacks.frame(node)))
    };
    first(|frame| {
        !matches!(frame.kind(), FrameKind::Kernel | FrameKind::Marker) && !is_inside_c_library(frame)
    })
    .or_else(|| first(|frame| !is_scheduler(frame)))
    .unwrap_or(leaf)
}
