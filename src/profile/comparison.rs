//! Two profiles of the same thing.

use std::io;

use super::inlining::{is_unrecorded_inlining, with_marks_named, with_marks_resolved};
use super::{
    Frame, FrameId, FrameKind, MemoryLimit, NodeId, Observations, Pair, Tree, Unit, function_weights,
    reversed,
};
use crate::units::Weight;

pub struct Comparison {
    pub title: String,
    pub subtitle: String,
    pub unit: Unit,
    /// Both have the same nodes and frames.
    pub stacks: Pair<Tree<Frame>>,
    /// Before any stacks were left out by a view, so that shares are of the whole profiles.
    pub wholes: Pair<Weight>,
    /// Shares are compared, and not amounts.
    pub is_normalised: bool,
    /// How many samples the wholes come from, if that is known.
    pub observations: Option<Pair<Observations>>,
}

/// How one weight differs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    /// From 0 to 1, of each one's own whole if normalised, and otherwise of the whole before.
    pub shares: Pair<f64>,
    /// Sampling alone could well have caused it.
    pub is_noise: bool,
}

impl Change {
    pub fn growth(self) -> f64 {
        self.shares.after - self.shares.before
    }
}

/// A function's change as a leaf, and with its callees.
pub struct FunctionChange {
    pub frame: Frame,
    pub own: Change,
    pub total: Change,
    /// It is only ever at the bottom of a stack, as a process's name is.
    pub is_root: bool,
}

impl Comparison {
    /// Each side may use this share of the memory for one profile. The two are merged, and the result is held
    /// several times over as it is drawn.
    pub const SHARE_OF_EACH: f64 = 0.25;

    pub fn new(unit: Unit, stacks: Pair<Tree<Frame>>, wholes: Pair<Weight>, is_normalised: bool) -> Self {
        let mut before = stacks.before;
        let frames: Vec<FrameId> = stacks.after.frames().iter().map(|frame| before.intern(frame)).collect();
        let mut nodes = vec![NodeId::ROOT];
        for node in stacks.after.nodes() {
            let (caller, frame) = (stacks.after.caller(node), stacks.after.frame_id(node));
            nodes.push(before.callee(nodes[caller.index()], frames[frame.index()]));
        }
        let mut after = before.without_weights();
        stacks.after.nodes().for_each(|node| after.add_at(nodes[node.index()], stacks.after.own(node)));
        let (title, subtitle) = ("Differential flame graph (red: grew, blue: shrank)".into(), String::new());
        Self {
            title,
            subtitle,
            unit,
            stacks: Pair { before, after },
            wholes,
            is_normalised,
            observations: None,
        }
    }

    pub fn reversed(&self, limit: MemoryLimit) -> io::Result<Self> {
        let each = limit.part(Self::SHARE_OF_EACH * 0.6);
        let stacks = self.stacks.as_ref().map(|stacks| reversed(stacks, Weight::ZERO, each));
        let stacks = Pair { before: stacks.before?, after: stacks.after? };
        Ok(Self {
            title: self.title.clone(),
            subtitle: self.subtitle.clone(),
            observations: self.observations,
            ..Self::new(self.unit.clone(), stacks, self.wholes, self.is_normalised)
        })
    }

    /// What a weight from before comes to beside those after. No stack is rounded away.
    pub fn scaled(&self, before: Weight) -> Weight {
        if !self.is_normalised || before == Weight::ZERO {
            return before;
        }
        Weight((before.share_of(self.wholes.before) * self.wholes.after.0 as f64).round() as u64)
            .max(Weight::ONE)
    }

    pub fn change(&self, weights: Pair<Weight>) -> Change {
        /// Chance goes this far for one function in several hundred.
        const DEVIATIONS: f64 = 3.0;
        let wholes =
            if self.is_normalised { self.wholes } else { Pair { after: self.wholes.before, ..self.wholes } };
        let shares = Pair {
            before: weights.before.share_of(wholes.before),
            after: weights.after.share_of(wholes.after),
        };
        let variance = self.observations.map_or(0.0, |observations| {
            let share = shares.before.midpoint(weights.after.share_of(self.wholes.after));
            let sizes = observations.map(|observations| observations.effective(share));
            if self.is_normalised {
                let pooled = (shares.before * sizes.before + shares.after * sizes.after)
                    / (sizes.before + sizes.after);
                pooled * (1.0 - pooled) * (1.0 / sizes.before + 1.0 / sizes.after)
            } else {
                shares.before / sizes.before
                    + shares.after * self.wholes.after.share_of(self.wholes.before) / sizes.after
            }
        });
        let noise = DEVIATIONS * variance.max(0.0).sqrt();
        Change { shares, is_noise: (shares.after - shares.before).abs() <= noise }
    }

    pub fn functions(&self) -> Vec<FunctionChange> {
        self.functions_of(self.stacks.as_ref())
    }

    fn functions_of(&self, stacks: Pair<&Tree<Frame>>) -> Vec<FunctionChange> {
        // A function that one build inlines is still the same function.
        let whether_inlined_or_not = |frame: &Frame| match frame.kind() {
            FrameKind::Inlined => Frame::new(frame.name.clone(), FrameKind::Native),
            _ => frame.clone(),
        };
        let both = stacks
            .map(|stacks| with_marks_named(stacks).as_ref().unwrap_or(stacks).map(whether_inlined_or_not));
        let (weights, stacks) = (both.as_ref().map(function_weights), &both.after);
        let mut is_root = vec![true; stacks.frames().len()];
        for node in stacks.nodes().filter(|&node| stacks.caller(node) != NodeId::ROOT) {
            is_root[stacks.frame_id(node).index()] = false;
        }
        let change = |(index, frame)| {
            let both = weights.as_ref().map(|weights| weights.get(index).copied().unwrap_or_default());
            FunctionChange {
                frame,
                own: self.change(both.map(|weight: super::FunctionWeight| weight.own)),
                total: self.change(both.map(|weight| weight.total)),
                is_root: is_root[index],
            }
        };
        stacks.frames().iter().cloned().enumerate().map(change).collect()
    }

    /// The function that grew most beyond noise, by itself or with its callees. A program that was
    /// only renamed has not grown, and nor has a function that a JIT only inlined differently.
    pub fn worst_growth(&self) -> Option<(Frame, Change)> {
        let Pair { before, after } = self.stacks.as_ref();
        let scale = if self.is_normalised { self.wholes.before.share_of(self.wholes.after) } else { 1.0 };
        let has_marks = before.frames().iter().any(is_unrecorded_inlining);
        let resolved = has_marks.then(|| with_marks_resolved(Pair { before, after }, scale));
        let mut functions = self.functions_of(Pair { before: resolved.as_ref().unwrap_or(before), after });
        functions.retain(|function| !is_unrecorded_inlining(&function.frame));
        let changes = functions.into_iter().flat_map(|function| {
            let total = (!function.is_root).then_some(function.total);
            total.into_iter().chain([function.own]).map(move |change| (function.frame.clone(), change))
        });
        let grown = changes.filter(|(_, change)| !change.is_noise && change.growth() > 0.0);
        grown.max_by(|one, other| one.1.growth().total_cmp(&other.1.growth()))
    }
}
