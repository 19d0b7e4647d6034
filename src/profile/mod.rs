//! Weighted stacks of named frames.

mod comparison;
mod frame;
mod from_text;
mod grain;
pub mod histogram;
mod inlining;
mod labels;
mod levels;
mod limit;
mod marker;
mod namesakes;
mod origin;
mod pair;
mod paths;
pub mod role;
pub mod timeline;
mod tree;
mod unit;
mod view;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub use comparison::{Change, Comparison};
pub use frame::{Frame, FrameKind, SourceLine};
pub use from_text::plain_name;
pub use grain::{Grain, Observations};
pub use inlining::with_marks_named;
pub use labels::{LabelId, LabelTable};
pub use levels::{is_shown_with_scripts, only_scripts, with_roots_as_tasks, without_scripts};
pub use limit::MemoryLimit;
pub use marker::Marker;
pub use namesakes::is_header;
pub use origin::{CodePlace, FrameOrigin, Identity, Mark, NameGap, Object, Provenance, ScriptCode};
pub use pair::Pair;
pub use paths::{endings, with_distinct_names};
pub use timeline::Timeline;
pub use tree::{FrameId, NodeId, Tally, Tree, Visit};
pub use unit::Unit;
pub use view::{View, reversed, short_name};

use crate::units::Weight;

#[derive(Clone, Debug)]
pub struct Profile {
    pub title: String,
    pub subtitle: String,
    pub unit: Unit,
    /// What is measured, as pprof names it: `alloc_space`, `wall`, an event.
    pub quantity: Option<String>,
    pub stacks: Tree<Frame>,
    pub timing: Timing,
    pub grain: Grain,
    /// The stacks in the order in which they came, for a flame chart.
    pub sequence: Option<Vec<(NodeId, Weight)>>,
    /// If this is there, it has all of the stacks' weight.
    pub timeline: Option<Timeline>,
    pub about: About,
    /// A recording of locks has these, heaviest first.
    pub locks: Vec<ContendedLock>,
}

#[derive(Clone, Debug)]
pub struct ContendedLock {
    pub name: Arc<str>,
    /// This is an estimate where waits were sampled.
    pub waits: u64,
    pub total: Duration,
    pub longest: Duration,
    /// These are the functions with the most of the total.
    pub waiter: Option<Arc<str>>,
    pub holder: Option<Arc<str>>,
}

/// What the reader of a recording has to know beside its stacks. Files from other tools have none of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct About {
    pub target: String,
    pub host: String,
    /// This says what was captured, and at which rate.
    pub events: String,
    pub summary: Vec<String>,
    pub warnings: Vec<String>,
    #[serde(default)]
    pub findings: Vec<Conclusion>,
}

/// A finding of `diagnose`, with where its evidence is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conclusion {
    pub kind: String,
    pub summary: String,
    pub next: String,
    pub function: String,
    pub during: Option<Range<Duration>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    pub start: Option<SystemTime>,
    pub length: Option<Duration>,
    /// The CPU time that one sample stands for.
    pub period: Option<Duration>,
}

impl Profile {
    pub const UNTITLED: &str = "Flame graph";

    pub fn new(unit: Unit, stacks: Tree<Frame>) -> Self {
        Self {
            title: Self::UNTITLED.into(),
            subtitle: String::new(),
            unit,
            quantity: None,
            stacks,
            timing: Timing::default(),
            grain: Grain::default(),
            sequence: None,
            timeline: None,
            about: About::default(),
            locks: Vec::new(),
        }
    }

    /// Stacks that came without any time are all in one slot of one lane.
    pub fn timeline_or_one_slot(&self) -> Cow<'_, Timeline> {
        self.timeline.as_ref().map(Cow::Borrowed).unwrap_or_else(|| {
            let mut timeline = Timeline::empty(Timeline::FINEST, Timeline::FINEST);
            timeline.account_for(&self.stacks, "all", |_| Vec::new());
            Cow::Owned(timeline)
        })
    }

    /// Takes other stacks in place of its own. `moved` has the new one for each old one.
    pub fn replace_stacks(&mut self, (stacks, moved): (Tree<Frame>, Vec<NodeId>)) {
        self.stacks = stacks;
        self.sequence.iter_mut().flatten().for_each(|(node, _)| *node = moved[node.index()]);
        self.timeline
            .iter_mut()
            .for_each(|timeline| timeline.move_stacks(|node, _| Some(moved[node.index()])));
    }
}

/// A function's weight as a leaf, and with its callees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FunctionWeight {
    pub own: Weight,
    /// Counted once, however often it recurs.
    pub total: Weight,
}

/// The result is indexed by [`FrameId::index`].
pub fn function_weights<F>(stacks: &Tree<F>) -> Vec<FunctionWeight> {
    let totals = stacks.totals();
    let mut functions = vec![FunctionWeight::default(); stacks.frames().len()];
    let mut times_open = vec![0u32; functions.len()];
    stacks.walk(
        |_| true,
        |node| node,
        |visit| match visit {
            Visit::Enter(node) => {
                let index = stacks.frame_id(node).index();
                functions[index].own += stacks.own(node).weight;
                if times_open[index] == 0 {
                    functions[index].total += totals[node.index()];
                }
                times_open[index] += 1;
            }
            Visit::Leave(node) => times_open[stacks.frame_id(node).index()] -= 1,
        },
    );
    functions
}
