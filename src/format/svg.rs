//! The interactive flame graph, by inferno.

use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{self, Options, TextTruncateDirection};

use super::folded::{not_a_comment, one_frame};
use super::palette::colour;
use crate::profile::{FrameKind, NodeId, Profile, Tally, Visit};
use crate::units::Weight;

/// Browsers slow down beyond this, so the narrowest boxes give way. Their weight stays in their callers.
const MOST_BOXES: usize = 30_000;
/// In percent of the whole.
const NARROWEST_BOX: f64 = 0.01;
const NOTICE: &str =
    "Drawn with inferno, whose script below is under the CDDL 1.0: https://github.com/jonhoo/inferno";

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let stacks = profile.stacks.map(|frame| (not_a_comment(&one_frame(frame)), frame.kind));
    let totals = stacks.totals();
    let least = least_drawn_weight(&totals);
    let mut palette = PaletteMap::default();
    let (mut lines, mut path) = (Vec::new(), String::new());
    // For each open box: where its name starts in the path, and the weight that no callee has taken.
    let mut open = vec![(0, totals[NodeId::ROOT.index()].weight)];
    let is_drawn = |node: NodeId| totals[node.index()].weight >= least;
    stacks.walk(
        is_drawn,
        |node| stacks.frame(node),
        |visit| match visit {
            Visit::Enter(node) => {
                let ((name, kind), total) = (stacks.frame(node), totals[node.index()]);
                if let Some((_, rest)) = open.last_mut() {
                    *rest = rest.saturating_sub(total.weight);
                }
                open.push((path.len(), total.weight));
                path += &key_for(name, colour(name, *kind, is_mostly_waiting(total)), &mut palette);
                path.push(';');
            }
            Visit::Leave(_) => {
                let Some((start, rest)) = open.pop() else { return };
                if rest > Weight::ZERO {
                    lines.push(format!("{} {rest}", &path[..path.len() - 1]));
                }
                path.truncate(start);
            }
        },
    );
    if let Some((_, rest)) = open.pop().filter(|&(_, rest)| rest > Weight::ZERO) {
        let name = "[too narrow to draw]";
        lines.push(format!("{} {rest}", key_for(name, colour(name, FrameKind::Marker, false), &mut palette)));
    }
    palette.insert("", colour("", FrameKind::Task, false));

    let mut options = Options::default();
    options.title.clone_from(&profile.title);
    options.subtitle = Some(profile.subtitle.clone()).filter(|subtitle| !subtitle.is_empty());
    options.count_name = profile.unit.name().into();
    options.notes = NOTICE.into();
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 250, g: 249, b: 246 }));
    options.palette_map = Some(&mut palette);
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.min_width = 0.0;
    // inferno's own sort, by bytes, splits `b` in two around `b::c`. A flame chart keeps the order
    // that it is given, reversed.
    options.flame_chart = true;
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), out)
}

fn is_mostly_waiting(total: Tally) -> bool {
    total.waiting.share_of(total.weight) > 0.5
}

fn least_drawn_weight(totals: &[Tally]) -> Weight {
    let mut weights: Vec<_> = totals.iter().map(|total| total.weight).collect();
    let by_width = Weight((weights[NodeId::ROOT.index()].0 as f64 * NARROWEST_BOX / 100.0).ceil() as u64)
        .max(Weight::ONE);
    if weights.len() <= MOST_BOXES {
        return by_width;
    }
    let first_left_out = *weights.select_nth_unstable_by(MOST_BOXES, |one, other| other.cmp(one)).1;
    // One very deep stack has many boxes of one wide weight, and is what there is to see.
    let wide = Weight(totals[NodeId::ROOT.index()].weight.0 / 100);
    by_width.max((first_left_out + Weight::ONE).min(wide))
}

/// inferno colours by name, and hides any of four suffixes, so a name can have four colours. The
/// suffix also keeps a name that ends in a number from being read as a second count.
fn key_for(name: &str, colour: Color, palette: &mut PaletteMap) -> String {
    let mut key = String::new();
    for suffix in ['w', 'k', 'i', 'j'] {
        key = format!("{name}_[{suffix}]");
        match palette.get(&key) {
            Some(taken) if taken != colour => continue,
            _ => palette.insert(&key, colour),
        };
        break;
    }
    key
}
