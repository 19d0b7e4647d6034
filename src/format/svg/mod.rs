//! The interactive flame graph, by inferno.

mod boxes;
mod drawing;
mod palette;

use std::io::{self, Write};

use self::boxes::{Boxes, Look};
pub use self::drawing::{Drawing, NarrowestBox};
use self::palette::{change_colour, colour};
use super::Style;
use super::folded::one_frame;
use crate::profile::{Comparison, FrameKind, NodeId, Pair, Profile, Tally, Tree, Visit};
use crate::text::{grouped, percent};
use crate::units::Weight;

/// Browsers slow down beyond this, so the narrowest boxes give way. Their weight stays in their callers.
const MOST_BOXES: usize = 30_000;

type Named = (String, FrameKind);

pub fn write(profile: &Profile, style: &Style, out: &mut impl Write) -> io::Result<()> {
    let (stacks, nodes) = profile.stacks.map_with_nodes(|frame| (one_frame(frame, style.lines), frame.kind));
    let (totals, mut boxes) = (stacks.totals(), Boxes::new(&style.drawing));
    let look = |node: NodeId| {
        let ((name, kind), total) = (stacks.frame(node), totals[node.index()]);
        Look { colour: colour(name, *kind, total.waiting.share_of(total.weight) > 0.5), tooltip: None }
    };
    match &profile.sequence {
        Some(sequence) => {
            let sequence = sequence.iter().map(|&(node, weight)| (nodes[node.index()], weight));
            add_sequence(&mut boxes, &stacks, sequence, look);
        }
        None => add_tree(&mut boxes, &stacks, style.drawing.least_share(), look),
    }
    boxes.draw(&profile.title, &profile.subtitle, profile.unit.name(), out)
}

/// A box is as wide as its two weights together, so what has gone is as wide as what has come.
pub fn write_comparison(both: &Comparison, style: &Style, out: &mut impl Write) -> io::Result<()> {
    /// The widths' total. A power of two that JavaScript counts exactly.
    const WHOLE: f64 = (1u64 << 40) as f64;
    let named = both.stacks.as_ref().map(|stacks| stacks.map(|frame| (one_frame(frame, true), frame.kind)));
    let totals = named.as_ref().map(Tree::totals);
    let mut widths = named.after.without_weights();
    let width = |node: NodeId| {
        let shares = both.change(named.as_ref().map(|stacks| stacks.own(node).weight)).shares;
        shares.before + shares.after
    };
    let scale = WHOLE / named.after.nodes().map(width).sum::<f64>().max(f64::MIN_POSITIVE);
    named.after.nodes().for_each(|node| widths.add_at(node, Weight((width(node) * scale) as u64).into()));
    let look = |node: NodeId| {
        let weights: Pair<Weight> = totals.as_ref().map(|totals| totals[node.index()].weight);
        let (change, counts) = (both.change(weights), weights.map(|weight| grouped(weight.0)));
        let shares = change.shares.map(percent);
        let tooltip = format!(
            "{} to {}, {:+.2} points{}; {} to {} {}",
            shares.before,
            shares.after,
            100.0 * change.growth(),
            if change.is_noise && change.growth() != 0.0 { ", within noise" } else { "" },
            counts.before,
            counts.after,
            drawing::count_name(both.unit.name()),
        );
        Look { colour: change_colour(change, style.drawing.negate), tooltip: Some(tooltip) }
    };
    let drawing = Drawing { palette: None, ..style.drawing.clone() };
    let mut boxes = Boxes::new(&drawing);
    boxes.root_tooltip = look(NodeId::ROOT).tooltip;
    add_tree(&mut boxes, &widths, drawing.least_share(), look);
    boxes.draw(&both.title, &both.subtitle, both.unit.name(), out)
}

fn add_tree(boxes: &mut Boxes<'_>, stacks: &Tree<Named>, least_share: f64, look: impl Fn(NodeId) -> Look) {
    let totals = stacks.totals();
    let least = least_drawn_weight(&totals, least_share);
    let mut path = String::new();
    // For each open box: where its name starts in the path, and the weight that no callee has taken.
    let mut open = vec![(0, totals[NodeId::ROOT.index()].weight)];
    stacks.walk(
        |node| totals[node.index()].weight >= least,
        |node| stacks.frame(node),
        |visit| match visit {
            Visit::Enter(node) => {
                let ((name, kind), total) = (stacks.frame(node), totals[node.index()].weight);
                if let Some((_, rest)) = open.last_mut() {
                    *rest = rest.saturating_sub(total);
                }
                open.push((path.len(), total));
                path.extend([&boxes.key(name, *kind, look(node)), ";"]);
            }
            Visit::Leave(_) => {
                let Some((start, rest)) = open.pop() else { return };
                boxes.add(&path, rest);
                path.truncate(start);
            }
        },
    );
    let name = "[too narrow to draw]";
    let key = boxes.key(
        name,
        FrameKind::Marker,
        Look { colour: colour(name, FrameKind::Marker, false), tooltip: None },
    );
    boxes.add(&key, open.pop().map_or(Weight::ZERO, |(_, rest)| rest));
}

fn add_sequence(
    boxes: &mut Boxes<'_>,
    stacks: &Tree<Named>,
    sequence: impl Iterator<Item = (NodeId, Weight)>,
    look: impl Fn(NodeId) -> Look,
) {
    let mut keys = vec![String::new()];
    keys.extend(stacks.nodes().map(|node| {
        let (name, kind) = stacks.frame(node);
        boxes.key(name, *kind, look(node)) + ";"
    }));
    boxes.is_pruned = false;
    for (leaf, weight) in sequence {
        let path: Vec<_> = stacks.ancestry(leaf).map(|node| keys[node.index()].as_str()).collect();
        boxes.add(&String::from_iter(path.into_iter().rev()), weight);
    }
}

fn least_drawn_weight(totals: &[Tally], least_share: f64) -> Weight {
    let mut weights: Vec<_> = totals.iter().map(|total| total.weight).collect();
    let whole = weights[NodeId::ROOT.index()];
    let by_width = Weight((whole.0 as f64 * least_share).ceil() as u64).max(Weight::ONE);
    if weights.len() <= MOST_BOXES {
        return by_width;
    }
    let first_left_out = *weights.select_nth_unstable_by(MOST_BOXES, |one, other| other.cmp(one)).1;
    // One very deep stack has many boxes of one wide weight, and is what there is to see.
    by_width.max((first_left_out + Weight::ONE).min(Weight(whole.0 / 100)))
}
