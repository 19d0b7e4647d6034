//! The summary of a window, which is made of several periods or of parts of them.

use rustc_hash::FxHashSet;

use super::leaves::Leaves;
use super::line::{Figures, Line, Tone};
use super::summary::{Extent, Summary, Weights};
use crate::analysis::heap::IN_USE;
use crate::profile::{Frame, FrameKind, Marker, Profile, Tree};
use crate::units::Weight;

/// Tells whether a quantity is what is held at one moment, so that its periods cannot be added up.
pub fn is_a_level(quantity: Option<&str>) -> bool {
    quantity == Some(IN_USE)
}

/// Each period comes with its weight in the window.
pub fn summarise(window: &Profile, mut periods: Vec<(&Summary, Weight)>) -> Option<Summary> {
    periods.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
    let main = periods.first()?.0;
    let summaries = periods.iter().map(|&(period, _)| period);
    let total = window.stacks.total();
    let [lost, unsampled, truncated] = [Marker::Lost, Marker::Unsampled, Marker::Truncated]
        .map(|marker| weight_under(&window.stacks, marker));
    let measured = total.saturating_sub(lost + unsampled);
    let losses = summaries
        .clone()
        .flat_map(|period| period.undrawn_losses.iter().map(|loss| loss.of_one_period(period.length)));
    let warnings = periods.iter().flat_map(|(summary, weight)| {
        warnings_for_window(&summary.lines, weight.share_of(total))
            .map(|line| line.of_one_period(summary.length))
    });
    Some(Summary {
        metric: main.metric,
        extent: Extent::Window { amount: window.unit.amount(measured) },
        length: window.timing.length.unwrap_or_default(),
        // What is added to the events of one period, such as that they were sampled, holds for the whole.
        events: summaries.map(|period| &period.events).max_by_key(|events| events.len())?.clone(),
        weights: Weights { total, lost, unsampled, measured, whole: measured.saturating_sub(truncated) },
        named_share: Leaves::of_drawn(&window.stacks, &main.metric.unit).named_share(),
        misses_kernel: main.misses_kernel,
        undrawn_losses: first_of_each_kind(losses),
        left_out: main.left_out.as_ref().map(|amounts| amounts.of_one_period(main.length)),
        lines: first_of_each_kind(warnings),
        details: Vec::new(),
        firing: None,
    })
}

/// Chooses among the lines of a period that has this share of the window.
fn warnings_for_window(lines: &[Line], share: f64) -> impl Iterator<Item = &Line> {
    /// The shares within a period that has less of the window than this would mislead.
    const LEAST_SHARE: f64 = 0.1;
    let warnings = lines.iter().filter(|line| line.tone != Tone::Fact);
    warnings.filter(move |line| line.figures != Figures::Shares || share >= LEAST_SHARE)
}

fn first_of_each_kind(lines: impl Iterator<Item = Line>) -> Vec<Line> {
    let mut kinds = FxHashSet::default();
    lines.filter(|line| kinds.insert((line.tone, line.kind.clone()))).collect()
}

/// Adds up the stacks that have the marker before any code.
fn weight_under(stacks: &Tree<Frame>, marker: Marker) -> Weight {
    let totals = stacks.totals();
    let is_no_code = |node| matches!(stacks.frame(node).kind(), FrameKind::Task | FrameKind::Marker);
    let marked = stacks.nodes().filter(|&node| {
        stacks.frame(node).is(marker)
            && stacks
                .ancestry(node)
                .skip(1)
                .all(|caller| is_no_code(caller) && !stacks.frame(caller).is(marker))
    });
    marked.map(|node| totals[node.index()]).sum()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::report::line::Kind;
    use crate::warning::Warning;

    /// Each period lasts a second, and comes with its share of the window.
    fn merged(periods: &[(Vec<Line>, f64)]) -> Vec<String> {
        let lines = periods.iter().flat_map(|(lines, share)| warnings_for_window(lines, *share));
        let lines = first_of_each_kind(lines.map(|line| line.of_one_period(Duration::from_secs(1))));
        lines.iter().map(Line::to_string).collect()
    }

    fn stripped(path: &str, share: u32) -> Line {
        Line::hint(Kind::StrippedFile(path.into()), format!("{path} lacks {share}%"))
    }

    #[test]
    fn a_window_has_each_kind_once_and_files_that_differ_by_a_digit_are_two_kinds() {
        let lines = merged(&[
            (
                vec![
                    Line::remark(&Warning::with_figures("lost hits", "30 hits were lost".into())),
                    stripped("libssl1.so", 20),
                ],
                0.6,
            ),
            (
                vec![
                    Line::remark(&Warning::with_figures("lost hits", "4 hits were lost".into())),
                    stripped("libssl1.so", 9),
                    stripped("libssl3.so", 5),
                ],
                0.4,
            ),
        ]);
        let expected = ["30 hits were lost", "hint: libssl1.so lacks 20%", "hint: libssl3.so lacks 5%"];
        assert_eq!(lines, expected.map(|line| format!("{line} (in one period of 1 s)")));
    }

    #[test]
    fn a_sliver_of_a_period_keeps_its_warnings_but_not_its_shares() {
        let lines = vec![
            Line::note(&"a CPU came online".into()),
            Line::remark(&"32-bit code is not unwound".into()),
            Line::warning(Kind::DeepStacks, Figures::Amounts, "7 deep stacks".into()),
            Line::new(Tone::Fact, Kind::HeaviestProcesses, Figures::Amounts, "heaviest".into()),
            stripped("libc.so", 90),
        ];
        assert_eq!(
            merged(&[(lines, 0.05)]),
            ["a CPU came online", "32-bit code is not unwound", "7 deep stacks (in one period of 1 s)"]
        );
    }
}
