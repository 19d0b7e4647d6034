//! What was measured, and how well.

use super::advice;
use super::cost::{self, Cost};
use super::leaves::Leaves;
use crate::analysis::{LeftOut, Measurement, Metric};
use crate::capture::{Backend, WaitTiming};
use crate::sink::GraphRecording;
use crate::stacks::NameGap;
use crate::text::{counted, duration, grouped, percent, shortened};
use crate::units::Weight;

/// A warning limits how far the picture can be trusted, and so goes into the picture too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Fact,
    Warning,
}

fn on_estimates(timing: WaitTiming) -> Option<String> {
    Some(match timing {
        WaitTiming::Exact => return None,
        WaitTiming::SampledBelow(length) => format!(
            "keeping every wait would have cost the target too much: those under {} were sampled in proportion to their length",
            duration(length)
        ),
        WaitTiming::Polled { interval, after_too_many } => format!(
            "{}waits were sampled by time, from outside; lengths are known to within {}",
            if after_too_many { "once there were too many switches to record, " } else { "" },
            duration(interval)
        ),
    })
}

fn on_deep_stacks(passed_over: u64) -> Option<String> {
    (passed_over > 0).then(|| {
        let stacks = counted(passed_over, "deep stack was", "deep stacks were");
        format!("{stacks} passed over to spare the target; the others stand for them, without bias")
    })
}

/// Says what a reader of the graph alone has to know.
pub fn subtitle(recording: &GraphRecording, target: &str) -> String {
    let Measurement { capture, length, .. } = &recording.measurement;
    let start = [shortened(target, 70), recording.findings.events(capture), duration(*length)];
    Vec::from_iter(
        start.into_iter().chain(unseen_kernel(recording)).chain(losses(recording)).chain(left_out(recording)),
    )
    .join(", ")
}

pub(super) fn unseen_kernel(recording: &GraphRecording) -> Option<String> {
    (!recording.measurement.capture.sees_kernel && recording.needs.samples)
        .then(|| "kernel time not seen".into())
}

pub(super) fn left_out(recording: &GraphRecording) -> Option<String> {
    recording.findings.left_out().map(|left_out| left_out.amounts)
}

fn losses(recording: &GraphRecording) -> Vec<String> {
    let Measurement { quality, total, .. } = &recording.measurement;
    [drawn_losses(recording.metric, quality.lost, quality.unsampled, *total), undrawn_losses(recording)]
        .concat()
}

pub(super) fn drawn_losses(metric: &Metric, lost: Weight, unsampled: Weight, total: Weight) -> Vec<String> {
    let missing =
        [(lost, "lost"), (unsampled, "unsampled")].into_iter().filter(|(weight, _)| *weight > Weight::ZERO);
    missing
        .map(|(weight, how)| format!("{} {how} ({})", metric.amount(weight), percent(weight.share_of(total))))
        .collect()
}

/// The second line of a summary. `whole` is a part of `measured`.
pub(super) fn quality_line(
    whole: Weight,
    measured: Weight,
    leaves: &Leaves<'_>,
    losses: &[String],
) -> String {
    let losses = if losses.is_empty() { "nothing lost".into() } else { losses.join(", ") };
    if measured == Weight::ZERO {
        return format!("no stacks, {losses}");
    }
    format!(
        "{} whole stacks, {} named leaves, {losses}",
        percent(whole.share_of(measured)),
        percent(leaves.named_share())
    )
}

pub(super) fn undrawn_losses(recording: &GraphRecording) -> Vec<String> {
    let (capture, mut losses) = (&recording.measurement.capture, Vec::new());
    if recording.needs.waits && capture.lost > Weight::ZERO {
        losses.push(format!("{} lost", counted(capture.lost.0, "sample", "samples")));
    }
    losses.extend(
        (capture.lost_hits > 0).then(|| format!("{} lost", counted(capture.lost_hits, "hit", "hits"))),
    );
    let skipped = capture.skipped;
    for (count, one, several) in [
        (skipped.hits, "hit", "hits"),
        (skipped.switches, "switch", "switches"),
        (skipped.forks, "fork", "forks"),
    ] {
        losses.extend(
            (count > 0).then(|| format!("up to {} skipped by the kernel", counted(count, one, several))),
        );
    }
    let shared = capture.counting.missed_share();
    losses.extend((shared > 0.0).then(|| format!("multiplexed out {} of the time", percent(shared))));
    let silent = capture.overflows.missed_share();
    losses.extend((silent > 0.0).then(|| format!("no interrupt for {} of the periods", percent(silent))));
    if capture.throttles > 0 {
        losses.push(format!("throttled {}", counted(capture.throttles, "time", "times")));
    }
    losses
}

pub fn lines(recording: &GraphRecording, cost: Option<&Cost>, verbose: bool) -> Vec<String> {
    tagged_lines(recording, cost, verbose).into_iter().map(|(_, line)| line).collect()
}

pub fn tagged_lines(recording: &GraphRecording, cost: Option<&Cost>, verbose: bool) -> Vec<(Tone, String)> {
    let capture = &recording.measurement.capture;
    let method = match capture.backend {
        Backend::Bpf => "assisted capture",
        Backend::Perf { .. } => "plain capture",
    };
    let (leaves, losses) = (Leaves::of(recording), losses(recording));
    let first = [
        format!(
            "{} in {} ({}, {method})",
            recording.metric.total(recording.measurement.quality.measured()),
            duration(recording.measurement.length),
            recording.findings.events(capture)
        ),
        quality_line(
            recording.measurement.quality.whole,
            recording.measurement.quality.measured(),
            &leaves,
            &losses,
        ),
    ];
    let left_out = recording.findings.left_out().map(|LeftOut { amounts, caveat }| match caveat {
        Some(caveat) => format!("{amounts}; {caveat}"),
        None => amounts,
    });
    let (facts, warnings) = (|line| (Tone::Fact, line), |line| (Tone::Warning, line));
    let mut lines = Vec::from_iter(first.map(facts));
    lines.extend(
        on_estimates(capture.wait_timing)
            .into_iter()
            .chain(recording.findings.remarks(capture))
            .map(warnings),
    );
    lines.extend(on_deep_stacks(capture.passed_over).map(warnings));
    lines.extend(super::scripts::lines(recording));
    lines.extend(left_out.map(warnings));
    lines.extend(heaviest_processes(recording).into_iter().chain(cost.map(Cost::line)).map(facts));
    if verbose {
        lines.extend(details(recording).into_iter().map(facts));
    }
    lines.extend(
        advice::all(recording, &leaves).into_iter().map(|advice| warnings(format!("hint: {advice}"))),
    );
    lines
}

fn heaviest_processes(recording: &GraphRecording) -> Option<String> {
    let heaviest = Some(&recording.processes.heaviest)
        .filter(|heaviest| heaviest.count > 1 && !recording.needs.sifts)?;
    let share = |weight: &Weight| percent(weight.share_of(recording.measurement.quality.measured()));
    let listed: Vec<_> = heaviest
        .processes
        .iter()
        .map(|(name, pid, weight)| format!("{name}-{pid} {}", share(weight)))
        .collect();
    Some(format!("heaviest of {} processes: {}", grouped(heaviest.count), listed.join(", ")))
}

fn details(recording: &GraphRecording) -> Vec<String> {
    const MAX_GAPS: usize = 10;
    let mut lines = Vec::new();
    if let Backend::Perf { stack_size } = recording.measurement.capture.backend
        && (recording.measurement.capture.sees_kernel || recording.needs.samples)
    {
        lines.push(format!("  stack copies: {} bytes", grouped(stack_size.0)));
    }
    if let Some(used) = recording.measurement.used {
        lines.push(format!(
            "  CPU time of the target: {}, of which {} in user mode",
            duration(used.total),
            duration(used.user.min(used.total))
        ));
    }
    lines.push(cost::detail(&recording.measurement.capture.overhead));
    lines.extend(recording.measurement.quality.failures.iter().map(|(failure, weight)| {
        let (name, meaning) = failure.describe();
        format!("  truncated by {name}: {} ({meaning})", recording.metric.amount(*weight))
    }));
    lines.extend(recording.named.gaps.iter().take(MAX_GAPS).map(|(gap, weight)| {
        let place = match gap {
            NameGap::File { path, .. } => path.clone(),
            NameGap::Jit { pid, .. } => format!("the generated code of process {pid}"),
            NameGap::Kernel { .. } => "the kernel".into(),
            NameGap::Unmapped => "no known mapping".into(),
        };
        format!("  unnamed in {place}: {} of frames", percent(weight.share_of(recording.named.frames)))
    }));
    lines
}
