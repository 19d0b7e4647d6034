//! How much of a graph ends in a function that has a name.

use rustc_hash::FxHashMap;

use crate::profile::{Frame, Marker, NameGap, NodeId, Tree, Unit, is_shown_with_scripts};
use crate::sink::GraphRecording;
use crate::stacks::Level;
use crate::units::Weight;

pub struct Leaves<'a> {
    /// This is the weight of the stacks that have any code.
    total: Weight,
    unnamed: FxHashMap<&'a NameGap, Weight>,
}

impl<'a> Leaves<'a> {
    pub fn of(recording: &'a GraphRecording) -> Self {
        let weights = recording.rows.iter().map(|(_, row, weight)| (row.stack, weight));
        Self::among(&recording.rows.stacks, weights, &recording.metric.unit, recording.level)
    }

    pub fn of_drawn(stacks: &'a Tree<Frame>, unit: &Unit) -> Self {
        Self::among(stacks, stacks.leaves().map(|leaf| (leaf, stacks.own(leaf).weight)), unit, Level::Both)
    }

    fn among(
        stacks: &'a Tree<Frame>,
        weights: impl Iterator<Item = (NodeId, Weight)>,
        unit: &Unit,
        level: Level,
    ) -> Self {
        // Waits and system calls all end in the same few functions of the kernel, which always have names.
        let counts_kernel = *unit == Unit::Samples;
        // These are by node: its innermost function, and whether a waker's frames have begun.
        let mut innermost = vec![(None::<&Frame>, false)];
        for node in stacks.nodes() {
            let (frame, (outer, in_waker)) = (stacks.frame(node), innermost[stacks.caller(node).index()]);
            let is_function = frame.is_user_code()
                || frame.is_in_kernel() && (counts_kernel || outer.is_none_or(Frame::is_in_kernel));
            let is_shown = !in_waker && (level != Level::Script || is_shown_with_scripts(frame));
            innermost.push((
                if is_function && is_shown { Some(frame) } else { outer },
                in_waker || frame.is(Marker::WakerFollows),
            ));
        }
        let mut leaves = Self { total: Weight::ZERO, unnamed: FxHashMap::default() };
        for (leaf, weight) in
            weights.filter_map(|(stack, weight)| Some((innermost[stack.index()].0?, weight)))
        {
            leaves.total += weight;
            leaf.gap().into_iter().for_each(|gap| *leaves.unnamed.entry(gap).or_default() += weight);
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
