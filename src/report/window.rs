//! The summary of a window, which is made of several periods or of parts of them.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::leaves::Leaves;
use super::summary::{self, Tone};
use crate::analysis::Metric;
use crate::profile::{Frame, FrameKind, Profile, Tree};
use crate::sink::GraphRecording;
use crate::stacks::{Marker, NameGap};
use crate::text::{duration, shortened};
use crate::units::Weight;
use crate::warning::Warning;

/// What has to be said of a period that its stacks do not show.
pub struct PeriodFacts {
    metric: &'static Metric,
    length: Duration,
    events: String,
    stand_ins: FxHashMap<Arc<str>, NameGap>,
    unseen_kernel: Option<String>,
    undrawn_losses: Vec<String>,
    left_out: Option<String>,
    notes: Vec<String>,
    /// These have figures that are of this period.
    warnings: Vec<String>,
}

impl PeriodFacts {
    pub fn of(recording: &GraphRecording) -> Self {
        let lines = summary::tagged_lines(recording, None, false).into_iter();
        Self {
            metric: recording.metric,
            length: recording.measurement.length,
            events: recording.findings.events(&recording.measurement.capture),
            stand_ins: recording.named.stand_ins.clone(),
            unseen_kernel: summary::unseen_kernel(recording),
            undrawn_losses: summary::undrawn_losses(recording),
            left_out: summary::left_out(recording),
            notes: recording.warnings.iter().map(Warning::to_string).collect(),
            warnings: lines.filter(|(tone, _)| *tone == Tone::Warning).map(|(_, line)| line).collect(),
        }
    }

    fn scoped(&self, figures: &str) -> String {
        format!("{figures} (in one period of {})", duration(self.length))
    }
}

/// Gives a window its subtitle, its summary, and its periods' warnings. Each period comes with its weight in the window.
pub fn describe(window: &mut Profile, mut periods: Vec<(&PeriodFacts, Weight)>) {
    /// The shares within a period that has less of the window than this would mislead.
    const LEAST_SHARE: f64 = 0.1;
    periods.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
    let Some(&(main, _)) = periods.first() else { return };
    let (total, length) = (window.stacks.total(), duration(window.timing.length.unwrap_or_default()));
    let [lost, unsampled, truncated] = [Marker::Lost, Marker::Unsampled, Marker::Truncated]
        .map(|marker| weight_under(&window.stacks, marker));
    let measured = total.saturating_sub(lost + unsampled);
    let mut losses = summary::drawn_losses(main.metric, lost, unsampled, total);
    losses.extend(one_of_each_kind(
        periods.iter().flat_map(|(period, _)| period.undrawn_losses.iter().map(|loss| period.scoped(loss))),
    ));
    let stand_ins = periods.iter().flat_map(|(period, _)| period.stand_ins.clone()).collect();
    let leaves = Leaves::among(&window.stacks, &main.metric.unit, &stand_ins);
    // What is added to the events of one period, such as that they were sampled, holds for the whole.
    let events = periods
        .iter()
        .map(|(period, _)| &period.events)
        .max_by_key(|events| events.len())
        .unwrap_or(&main.events);
    let about = &mut window.about;
    about.summary = vec![
        format!("{} in the last {length} ({events})", window.unit.amount(measured)),
        summary::quality_line(measured.saturating_sub(truncated), measured, &leaves, &losses),
    ];
    let warnings =
        periods.iter().flat_map(|&(period, weight)| {
            // A hint follows from figures, even if it gives none.
            let is_of_shares = |line: &str| line.contains('%') || line.starts_with("hint: ");
            let matters = move |line: &&String| !is_of_shares(line) || weight.share_of(total) >= LEAST_SHARE;
            let has_figures =
                move |line: &str| is_of_shares(line) || line.starts_with(|c: char| c.is_ascii_digit());
            let lines = period.warnings.iter().filter(matters);
            period.notes.iter().cloned().chain(
                lines.map(move |line| if has_figures(line) { period.scoped(line) } else { line.clone() }),
            )
        });
    about.warnings.extend(one_of_each_kind(warnings));
    about.events.clone_from(events);
    let start = [shortened(&about.target, 70), events.clone(), format!("the last {length}")];
    let left_out = main.left_out.as_ref().map(|amounts| main.scoped(amounts));
    window.subtitle =
        Vec::from_iter(start.into_iter().chain(main.unseen_kernel.clone()).chain(losses).chain(left_out))
            .join(", ");
}

/// The same line comes in each period, with other figures.
fn one_of_each_kind(lines: impl Iterator<Item = String>) -> Vec<String> {
    let kind = |line: &str| {
        let without_scope = line.split(" (in one period of ").next().unwrap_or(line);
        String::from_iter(without_scope.chars().filter(|letter| letter.is_alphabetic()))
    };
    let mut kinds = FxHashSet::default();
    lines.filter(|line| kinds.insert(kind(line))).collect()
}

/// Adds up the stacks that have the marker before any code.
fn weight_under(stacks: &Tree<Frame>, marker: Marker) -> Weight {
    let (frame, totals) = (marker.frame(), stacks.totals());
    let is_no_code = |node| matches!(stacks.frame(node).kind, FrameKind::Task | FrameKind::Marker);
    let marked = stacks.nodes().filter(|&node| {
        *stacks.frame(node) == frame
            && stacks
                .ancestry(node)
                .skip(1)
                .all(|caller| is_no_code(caller) && *stacks.frame(caller) != frame)
    });
    marked.map(|node| totals[node.index()]).sum()
}
