//! How much of a graph ends in a function that has a name.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::profile::{Frame, FrameKind, NodeId, Tree, Unit};
use crate::sink::GraphRecording;
use crate::stacks::NameGap;
use crate::units::Weight;

pub struct Leaves<'a> {
    /// This is the weight of the stacks that have any code.
    total: Weight,
    unnamed: FxHashMap<&'a NameGap, Weight>,
}

impl<'a> Leaves<'a> {
    pub fn of(recording: &'a GraphRecording) -> Self {
        Self::among(&recording.graph.stacks, &recording.metric.unit, &recording.named.stand_ins)
    }

    pub fn among(stacks: &Tree<Frame>, unit: &Unit, stand_ins: &'a FxHashMap<Arc<str>, NameGap>) -> Self {
        let mut leaves = Self { total: Weight::ZERO, unnamed: FxHashMap::default() };
        // Waits and system calls all end in the same few functions of the kernel, which always have names.
        let counts_kernel = *unit == Unit::Samples;
        // These are by node: its innermost function, and whether a waker's frames have begun.
        let mut innermost = vec![(None::<NodeId>, false)];
        for node in stacks.nodes() {
            let (frame, (outer, in_waker)) = (stacks.frame(node), innermost[stacks.caller(node).index()]);
            let is_function = match frame.kind {
                FrameKind::Native | FrameKind::Inlined | FrameKind::Jit => true,
                FrameKind::Kernel => {
                    counts_kernel || outer.is_none_or(|outer| stacks.frame(outer).kind == frame.kind)
                }
                FrameKind::Task | FrameKind::Marker | FrameKind::Runnable => false,
            };
            let leaf = if is_function && !in_waker { Some(node) } else { outer };
            innermost.push((leaf, in_waker || &*frame.name == Frame::WAKER_FOLLOWS));
            if let Some(leaf) = leaf.filter(|_| stacks.own(node).weight > Weight::ZERO) {
                leaves.total += stacks.own(node).weight;
                if let Some(gap) = stand_ins.get(&stacks.frame(leaf).name) {
                    *leaves.unnamed.entry(gap).or_default() += stacks.own(node).weight;
                }
            }
        }
        leaves
    }

    pub fn named_share(&self) -> f64 {
        1.0 - self.unnamed.values().copied().sum::<Weight>().share_of(self.total)
    }

    pub fn share_in(&self, gap: &NameGap) -> f64 {
        self.unnamed.get(gap).map_or(0.0, |weight| weight.share_of(self.total))
    }
}
