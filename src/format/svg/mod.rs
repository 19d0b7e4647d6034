//! The interactive flame graph, by inferno.

mod boxes;
mod drawing;
mod labels;
mod palette;
mod patch;
mod surround;

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::io::{self, Write};

use jiff::ZonedDateTime;

use self::boxes::{Boxes, Look};
pub use self::drawing::{Drawing, NarrowestBox};
use self::palette::{change_colour, change_legend, colour, legend};
use self::surround::Surround;
use super::Style;
use super::folded::one_frame;
use crate::profile::{Comparison, Frame, FrameKind, NodeId, Pair, Profile, Tree, Visit, reversed};
use crate::text::{grouped, percent};
use crate::units::Weight;

/// Browsers slow down beyond this, so the narrowest boxes give way. Their weight stays in their callers.
const MAX_BOXES: usize = 30_000;

/// Beyond this, the tops of towers give way too, however wide they are.
const MAX_BOXES_IN_TOWERS: usize = 200_000;

type Named = (String, FrameKind);

pub fn write(profile: &Profile, style: &Style, out: &mut impl Write) -> io::Result<()> {
    let narrowest = Weight((profile.stacks.total().0 as f64 * style.drawing.least_share()).ceil() as u64);
    let pruned = is_worth_pruning(profile, style).then(|| profile.stacks.pruned(narrowest));
    let (mut stacks, moved) = pruned
        .as_ref()
        .unwrap_or(&profile.stacks)
        .map_with_nodes(|frame| (one_frame(frame, style.lines), frame.kind()));
    let sequence = profile
        .sequence
        .as_ref()
        .map(|sequence| sequence.iter().map(move |&(node, weight)| (moved(node), weight)));
    if style.reverse {
        stacks = reversed(&stacks, narrowest, style.memory)?;
    }
    let (totals, waiting) = (stacks.totals(), stacks.waiting_totals());
    let kinds = RefCell::new(BTreeSet::new());
    let look = |node: NodeId| {
        let (name, kind) = stacks.frame(node);
        let is_waiting = waiting
            .as_ref()
            .is_some_and(|waiting| waiting[node.index()].share_of(totals[node.index()]) > 0.5);
        kinds.borrow_mut().insert((is_waiting, *kind));
        Look { colour: colour(name, *kind, is_waiting), tooltip: None }
    };
    let mut boxes = Boxes::new(&style.drawing, style.memory);
    boxes.surround.own = (pruned.is_none() && !style.reverse && sequence.is_none()).then(Vec::new);
    match sequence {
        Some(sequence) => add_sequence(&mut boxes, &stacks, sequence, narrowest, look),
        None => add_tree(&mut boxes, &stacks, &totals, narrowest, look),
    }
    boxes.surround.origin = origin(profile);
    boxes.surround.warnings.clone_from(&profile.about.warnings);
    if style.drawing.palette.is_none() {
        boxes.surround.legend = legend(kinds.into_inner());
    }
    boxes.draw(&profile.title, &profile.subtitle, profile.unit.name(), out)
}

fn origin(profile: &Profile) -> Option<String> {
    let date = ZonedDateTime::try_from(profile.timing.start?).ok()?.strftime("%F %T %:z").to_string();
    Some(if profile.about.host.is_empty() { date } else { format!("{date} on {}", profile.about.host) })
}

/// Most names may be those of boxes that are too narrow to draw. They can go first, unless boxes have yet to merge.
fn is_worth_pruning(profile: &Profile, style: &Style) -> bool {
    let stays_distinct = |frame @ Frame { name, source, .. }: &Frame| {
        source.is_none()
            && frame.place().is_none()
            && frame.identity().is_none()
            && frame.gap().is_none()
            && !name.is_empty()
            && name.trim().len() == name.len()
            && !name.contains(';')
    };
    let frames = profile.stacks.frames();
    frames.len() > MAX_BOXES
        && !style.reverse
        && profile.sequence.is_none()
        && frames.iter().all(stays_distinct)
}

/// A box is as wide as its two weights together, so what has gone is as wide as what has come.
pub fn write_comparison(both: &Comparison, style: &Style, out: &mut impl Write) -> io::Result<()> {
    /// The widths' total. A power of two that JavaScript counts exactly.
    const WHOLE: f64 = (1u64 << 40) as f64;
    let named = both.stacks.as_ref().map(|stacks| stacks.map(|frame| (one_frame(frame, true), frame.kind())));
    let totals = named.as_ref().map(Tree::totals);
    let mut widths = named.after.without_weights();
    let width = |node: NodeId| {
        let shares = both.change(named.as_ref().map(|stacks| stacks.own(node).weight)).shares;
        shares.before + shares.after
    };
    let scale = WHOLE / named.after.nodes().map(width).sum::<f64>().max(f64::MIN_POSITIVE);
    named.after.nodes().for_each(|node| widths.add_at(node, Weight((width(node) * scale) as u64).into()));
    let look = |node: NodeId| {
        let weights: Pair<Weight> = totals.as_ref().map(|totals| totals[node.index()]);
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
    let mut boxes = Boxes::new(&drawing, style.memory);
    boxes.root_tooltip = look(NodeId::ROOT).tooltip;
    boxes.surround.legend = change_legend(drawing.negate);
    let narrowest = Weight((widths.total().0 as f64 * drawing.least_share()).ceil() as u64);
    add_tree(&mut boxes, &widths, &widths.totals(), narrowest, look);
    boxes.draw(&both.title, &both.subtitle, both.unit.name(), out)
}

fn add_tree(
    boxes: &mut Boxes<'_>,
    stacks: &Tree<Named>,
    totals: &[Weight],
    narrowest: Weight,
    look: impl Fn(NodeId) -> Look,
) {
    let least = least_drawn_weight(totals, narrowest);
    let is_wide = |node: NodeId| totals[node.index()] >= least;
    let is_too_deep = too_deep(stacks, is_wide);
    let marker = |boxes: &mut Boxes<'_>, name| {
        let look = Look { colour: colour(name, FrameKind::Marker, false), tooltip: None };
        boxes.key(name, FrameKind::Marker, look)
    };
    let (mut path, mut passed, wide) =
        (String::new(), Weight::ZERO, totals[NodeId::ROOT.index()].0 / Surround::WIDE);
    // For each open box: where its name starts in the path, and the weight that no callee has taken.
    let mut open = vec![(0, totals[NodeId::ROOT.index()])];
    stacks.walk(
        |node| is_wide(node) && !is_too_deep(stacks.caller(node)),
        |node| stacks.frame(node),
        |visit| match visit {
            Visit::Enter(node) => {
                let ((name, kind), total) = (stacks.frame(node), totals[node.index()]);
                if let Some((_, rest)) = open.last_mut() {
                    *rest = rest.saturating_sub(total);
                }
                let (Surround { rows, wide_rows, own, .. }, row) = (&mut boxes.surround, open.len());
                (*rows, *wide_rows) =
                    (row.max(*rows), if total.0 > wide { row.max(*wide_rows) } else { *wide_rows });
                if let Some(own) = own.as_mut().filter(|_| stacks.own(node).weight > Weight::ZERO) {
                    own.push((passed, row, stacks.own(node).weight));
                }
                open.push((path.len(), total));
                boxes.reserve(name, true);
                let key = if is_too_deep(node) {
                    marker(boxes, "[too deep to draw]")
                } else {
                    boxes.key(name, *kind, look(node))
                };
                path.extend([&key, ";"]);
            }
            Visit::Leave(_) => {
                let Some((start, rest)) = open.pop() else { return };
                boxes.add(&path, rest);
                passed += rest;
                path.truncate(start);
            }
        },
    );
    let key = marker(boxes, "[too narrow to draw]");
    boxes.add(&key, open.pop().map_or(Weight::ZERO, |(_, rest)| rest));
}

/// Returns what tells whether a box is above the last row for which there is room.
fn too_deep(stacks: &Tree<Named>, is_wide: impl Fn(NodeId) -> bool) -> impl Fn(NodeId) -> bool {
    let (mut depths, mut rows) = (vec![0u32], vec![0]);
    if stacks.nodes().filter(|&node| is_wide(node)).nth(MAX_BOXES_IN_TOWERS).is_some() {
        depths.reserve_exact(stacks.nodes().len());
        for node in stacks.nodes() {
            let depth = depths[stacks.caller(node).index()] + 1;
            depths.push(depth);
            rows.resize(rows.len().max(depth as usize + 1), 0);
            rows[depth as usize] += usize::from(is_wide(node));
        }
    }
    let mut room = MAX_BOXES_IN_TOWERS;
    let first_left_out =
        rows.iter().position(|&boxes| room.checked_sub(boxes).map(|left| room = left).is_none());
    move |node| first_left_out.is_some_and(|row| depths[node.index()] as usize >= row)
}

fn add_sequence(
    boxes: &mut Boxes<'_>,
    stacks: &Tree<Named>,
    sequence: impl Iterator<Item = (NodeId, Weight)>,
    narrowest: Weight,
    look: impl Fn(NodeId) -> Look,
) {
    boxes.is_pruned = false;
    // For each open box: its stack, where its name starts in the path, and the weight to its left.
    let (mut path, mut open, mut passed) =
        (String::new(), Vec::<(NodeId, usize, Weight)>::new(), Weight::ZERO);
    for (leaf, weight) in sequence.chain([(NodeId::ROOT, Weight::ZERO)]) {
        let mut nodes = Vec::from_iter(stacks.ancestry(leaf));
        let shared = nodes.iter().rev().zip(&open).take_while(|(node, (known, ..))| *node == known).count();
        for (node, start, left) in open.drain(shared..).rev() {
            path.truncate(start);
            boxes.reserve(&stacks.frame(node).0, passed.saturating_sub(left) >= narrowest);
        }
        nodes.truncate(nodes.len() - shared);
        for node in nodes.into_iter().rev() {
            let (name, kind) = stacks.frame(node);
            open.push((node, path.len(), passed));
            path.extend([&boxes.key(name, *kind, look(node)), ";"]);
        }
        boxes.add(&path, weight);
        passed += weight;
    }
}

fn least_drawn_weight(totals: &[Weight], narrowest: Weight) -> Weight {
    let by_width = narrowest.max(Weight::ONE);
    let mut heaviest = BinaryHeap::new();
    for &weight in totals.iter().filter(|&&weight| weight >= by_width) {
        if heaviest.len() <= MAX_BOXES {
            heaviest.push(Reverse(weight));
        } else if let Some(mut lightest) = heaviest.peek_mut().filter(|lightest| lightest.0 < weight) {
            lightest.0 = weight;
        }
    }
    let Some(Reverse(first_left_out)) = heaviest.peek().filter(|_| heaviest.len() > MAX_BOXES) else {
        return by_width;
    };
    // One very deep stack has many boxes of one wide weight, and is what there is to see.
    by_width.max((*first_left_out + Weight::ONE).min(Weight(totals[NodeId::ROOT.index()].0 / 100)))
}
