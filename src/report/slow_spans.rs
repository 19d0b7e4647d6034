//! `profile latency`: the histogram, and what each slow span was doing.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::histogram;
use super::rows::{Clock, indented, stack_names};
use crate::analysis::spans::{ListedSpan, Timings};
use crate::format::blocking::blocking_call;
use crate::format::json::json_line;
use crate::probe::field::ColumnId;
use crate::profile::{Frame, NodeId, Tree};
use crate::rows::Drawing;
use crate::sink::Recording;
use crate::text::{counted, duration, escaped, grouped, percent};
use crate::units::{Timestamp, Weight};

/// A span's time in each frame, with and without its callees.
#[derive(Default)]
struct Times {
    totals: FxHashMap<NodeId, Duration>,
    own: FxHashMap<NodeId, Duration>,
}

/// The stacks of the listed spans as they are shown, and each span's time in them.
struct DrawnSpans<'a> {
    stacks: Tree<Frame>,
    spans: Vec<(&'a ListedSpan, Times)>,
}

impl<'a> DrawnSpans<'a> {
    fn of(Recording { findings, named, level, .. }: &'a Recording<Timings>) -> Self {
        let mut drawing = Drawing::new(&named.tree, *level);
        let draw = |span: &'a ListedSpan| {
            let mut times = Times::default();
            for (row, time) in
                span.stacks.iter().filter_map(|(origin, time)| Some((origin.row(named)?, *time)))
            {
                let leaf = drawing.add(&row, Weight::ZERO);
                *times.own.entry(leaf).or_default() += time;
                drawing.boxes.ancestry(leaf).for_each(|node| *times.totals.entry(node).or_default() += time);
            }
            (span, times)
        };
        Self { spans: findings.slow.iter().map(draw).collect(), stacks: drawing.boxes }
    }

    fn heaviest_names(&self, times: &Times, with_lines: bool) -> Option<Vec<String>> {
        Some(stack_names(&self.stacks, heaviest_stack(&self.stacks, times)?, with_lines))
    }
}

impl Times {
    /// Returns each frame's callee with the most time, and that time.
    fn heaviest_callees(&self, stacks: &Tree<Frame>) -> FxHashMap<NodeId, (Duration, NodeId)> {
        let mut best = FxHashMap::default();
        for (&node, &total) in &self.totals {
            let known = best.entry(stacks.caller(node)).or_insert((total, node));
            *known = (total, node).max(*known);
        }
        best
    }
}

/// From the root, always to the callee with the most time, for as long as that has more than its
/// caller's own. Samples spread over many leaves, so the heaviest of those alone would mislead.
fn heaviest_stack(stacks: &Tree<Frame>, times: &Times) -> Option<NodeId> {
    let best = times.heaviest_callees(stacks);
    let callee = |node: &NodeId| {
        best.get(node)
            .filter(|(total, _)| times.own.get(node).is_none_or(|own| total > own))
            .map(|&(_, callee)| callee)
    };
    std::iter::successors(callee(&NodeId::ROOT), callee).last()
}

/// Where the span spent most of its time, outside the kernel. Chance would divide like spans between two causes, so the
/// first `known` place wins that is at least a close second at each step from the root.
fn place(stacks: &Tree<Frame>, times: &Times, known: &[NodeId]) -> Option<NodeId> {
    const CLOSE: f64 = 2.0 / 3.0;

    let first = blocking_call(stacks, heaviest_stack(stacks, times)?);
    let (best, callers) = (times.heaviest_callees(stacks), Vec::from_iter(stacks.ancestry(first).skip(1)));
    let is_close = |node: NodeId| {
        let caller = stacks.caller(node);
        let most = best.get(&caller).map(|(total, _)| total).max(times.own.get(&caller));
        times.totals.get(&node).zip(most).is_some_and(|(&time, most)| time >= most.mul_f64(CLOSE))
    };
    let fits = |&place: &NodeId| stacks.ancestry(place).all(is_close) && !callers.contains(&place);
    known.iter().copied().find(fits).or(Some(first))
}

/// The slow spans whose places have the same functions.
struct Cause {
    /// These start at the innermost.
    functions: Vec<String>,
    count: u64,
    total: Duration,
    longest: Duration,
    waiting: Duration,
}

/// The heaviest comes first.
fn causes(DrawnSpans { stacks, spans }: &DrawnSpans<'_>) -> Vec<Cause> {
    let mut causes = BTreeMap::new();
    let (mut spans, mut places) = (Vec::from_iter(spans), Vec::new());
    spans.sort_by_key(|(span, _)| Reverse(span.row.duration));
    for (span, times) in spans {
        let place = place(stacks, times, &places);
        places.extend(place.filter(|place| !places.contains(place)));
        let frames = place.into_iter().flat_map(|place| stacks.ancestry(place));
        let functions = Vec::from_iter(frames.map(|node| stacks.frame(node).name.to_string()));
        let (length, nothing) = (span.row.duration.unwrap_or_default(), Duration::ZERO);
        let empty = Cause {
            functions: functions.clone(),
            count: 0,
            total: nothing,
            longest: nothing,
            waiting: nothing,
        };
        let cause = causes.entry(functions).or_insert(empty);
        (cause.count, cause.total) = (cause.count + 1, cause.total + length);
        (cause.longest, cause.waiting) = (cause.longest.max(length), cause.waiting + span.waiting);
    }
    let mut causes = Vec::from_iter(causes.into_values());
    causes.sort_by_key(|cause| Reverse(cause.total));
    causes
}

fn causes_text(drawn: &DrawnSpans<'_>) -> String {
    const MAX_CAUSES: usize = 20;
    const MAX_FUNCTIONS: usize = 4;
    let describe = |Cause { functions, count, total, longest, waiting }: Cause| {
        let innermost = functions[..functions.len().min(MAX_FUNCTIONS)].join(" < ");
        format!(
            "{:>10} in {}, longest {}, {} waiting: {}\n",
            duration(total),
            counted(count, "span", "spans"),
            duration(longest),
            percent(waiting.div_duration_f64(total.max(Duration::from_nanos(1)))),
            if innermost.is_empty() { "no sample fell in them" } else { &innermost },
        )
    };
    let lines = String::from_iter(causes(drawn).into_iter().take(MAX_CAUSES).map(describe));
    if lines.is_empty() { lines } else { format!("\nBy cause:\n{lines}") }
}

fn waiting_share(span: &ListedSpan) -> f64 {
    span.waiting.div_duration_f64(span.row.duration.unwrap_or_default().max(Duration::from_nanos(1)))
}

pub fn text(recording: &Recording<Timings>, shown: &[ColumnId], with_lines: bool) -> String {
    let (findings, clock) = (&recording.findings, Clock::default());
    let label = |nanos| duration(Duration::from_nanos(nanos as u64));
    let mut text =
        histogram::text(&format!("Latency of {}", findings.subject), &findings.counts.lengths, label);
    let (Some(limit), spans) = (findings.slower_than, &findings.slow) else { return text };
    let part = if (spans.len() as u64) < findings.slow_count {
        format!("; the slowest {} follow", spans.len())
    } else {
        String::new()
    };
    text += &format!("\n{} slower than {}{part}\n", grouped(findings.slow_count), duration(limit));
    let drawn = DrawnSpans::of(recording);
    text += &causes_text(&drawn);
    for (span, times) in &drawn.spans {
        let (row, waiting) = (&span.row, waiting_share(span));
        text += &format!(
            "\n{} {} {}/{} {}{}, on-CPU {}, off-CPU {}{}\n",
            clock.time_of_day(row.time),
            escaped(&row.comm),
            row.task.pid,
            row.task.tid,
            duration(row.duration.unwrap_or_default()),
            if span.is_unfinished { " and still running" } else { "" },
            percent(1.0 - waiting),
            percent(waiting),
            clock.named_fields(row.cells.iter().filter(|(id, _)| shown.contains(id)), &findings.columns),
        );
        let ends = span
            .marks
            .iter()
            .skip(1)
            .map(|&(_, time)| time)
            .chain([row.time + row.duration.unwrap_or_default()]);
        for ((probe, time), next) in span.marks.iter().zip(ends) {
            text += &format!(
                "    at {:>8}, for {:>8}: {probe}\n",
                duration(time.since(row.time)),
                duration(next.since(*time))
            );
        }
        text.extend(drawn.heaviest_names(times, with_lines).map(|names| indented(&names)));
    }
    text
}

pub fn json(recording: &Recording<Timings>, shown: &[ColumnId], with_lines: bool) -> String {
    let (findings, clock) = (&recording.findings, Clock::default());
    let drawn = DrawnSpans::of(recording);
    let describe = |(span, times): &(&ListedSpan, Times)| {
        let mut object = Value::Object(clock.object(&span.row, shown, &findings.columns));
        let mark = |(probe, time): &(Arc<str>, Timestamp)| json!({ "probe": &**probe, "at": time.since(span.row.time).as_nanos() as u64 });
        object["marks"] = span.marks.iter().map(mark).collect();
        object["finished"] = (!span.is_unfinished).into();
        object["on_cpu"] = (1.0 - waiting_share(span)).into();
        object["off_cpu"] = waiting_share(span).into();
        object["stack"] = drawn.heaviest_names(times, with_lines).unwrap_or_default().into();
        object
    };
    let mut object = histogram::json(&findings.counts.lengths);
    (object["span"], object["unit"]) = (findings.subject.clone().into(), "ns".into());
    (object["unfinished"], object["lost"]) = (
        findings.counts.unfinished.into(),
        (recording.measurement.capture.lost_hits + recording.measurement.capture.skipped.hits).into(),
    );
    if findings.slower_than.is_some() {
        object["slow_count"] = findings.slow_count.into();
        let describe_cause = |Cause { mut functions, count, total, longest, waiting }: Cause| {
            functions.reverse();
            let [total, longest, waiting] = [total, longest, waiting].map(|time| time.as_nanos() as u64);
            json!({ "count": count, "total": total, "longest": longest, "waiting": waiting, "functions": functions })
        };
        object["causes"] = causes(&drawn).into_iter().map(describe_cause).collect();
        object["slow"] = json!(Vec::from_iter(drawn.spans.iter().map(describe)));
    }
    json_line(&object)
}
