//! What was measured, and how well.

use super::advice;
use crate::capture::Method;
use crate::record::{NameGap, Recording};
use crate::text::{duration, grouped, percent, shortened};
use crate::units::Weight;

pub fn title(_: &Recording) -> String {
    "On-CPU flame graph".into()
}

/// What a reader of the graph alone has to know.
pub fn subtitle(recording: &Recording, target: &str) -> String {
    let capture = &recording.capture;
    let mut parts = vec![
        shortened(target, 70),
        format!("{} at {}", capture.event, capture.rate),
        duration(recording.length),
    ];
    if !capture.sees_kernel {
        parts.push("kernel time not seen".into());
    }
    parts.extend(losses(recording));
    parts.join(", ")
}

fn losses(recording: &Recording) -> Vec<String> {
    let total = recording.stacks.total();
    let missing = [(recording.lost, "lost"), (recording.unsampled, "unsampled")]
        .into_iter()
        .filter(|(weight, _)| *weight > Weight::ZERO);
    let mut losses: Vec<_> = missing
        .map(|(weight, how)| format!("{} {how} ({})", grouped(weight.0), percent(weight.share_of(total))))
        .collect();
    if recording.capture.throttles > 0 {
        losses.push(format!("throttled {} times", grouped(recording.capture.throttles)));
    }
    losses
}

pub fn lines(recording: &Recording, verbose: bool) -> Vec<String> {
    let capture = &recording.capture;
    let method = match capture.method {
        Method::Assisted => "assisted capture",
        Method::Plain { .. } => "plain capture",
    };
    let unnamed: Weight = recording.name_gaps.iter().map(|(_, weight)| *weight).sum();
    let losses = losses(recording);
    let mut lines = vec![
        format!(
            "{} {} in {} ({} at {}, {method})",
            grouped(recording.measured.0),
            recording.unit.name(),
            duration(recording.length),
            capture.event,
            capture.rate
        ),
        format!(
            "{} whole stacks, {} named frames, {}",
            percent(recording.whole.share_of(recording.measured)),
            percent(1.0 - unnamed.share_of(recording.frames)),
            if losses.is_empty() { "nothing lost".into() } else { losses.join(", ") }
        ),
    ];
    lines.extend(heaviest_processes(recording));
    if verbose {
        lines.extend(details(recording));
    }
    lines.extend(advice::best(recording).map(|advice| format!("hint: {advice}")));
    lines
}

fn heaviest_processes(recording: &Recording) -> Option<String> {
    let heaviest = Some(&recording.heaviest).filter(|heaviest| heaviest.count > 1)?;
    let share = |weight: &Weight| percent(weight.share_of(recording.measured));
    let listed: Vec<_> = heaviest
        .processes
        .iter()
        .map(|(name, pid, weight)| format!("{name}-{pid} {}", share(weight)))
        .collect();
    Some(format!("heaviest of {} processes: {}", grouped(heaviest.count), listed.join(", ")))
}

fn details(recording: &Recording) -> Vec<String> {
    const MOST_GAPS: usize = 10;
    let mut lines = Vec::new();
    if let Method::Plain { stack_size } = recording.capture.method {
        lines.push(format!("  stack copies: {} bytes", grouped(stack_size.0)));
    }
    if let Some(used) = recording.used {
        lines.push(format!(
            "  CPU time of the target: {}, of which {} in user mode",
            duration(used.total),
            duration(used.user.min(used.total))
        ));
    }
    lines.extend(recording.failures.iter().map(|(failure, weight)| {
        let (name, meaning) = failure.describe();
        format!("  truncated by {name}: {} ({meaning})", grouped(weight.0))
    }));
    lines.extend(recording.name_gaps.iter().take(MOST_GAPS).map(|(gap, weight)| {
        let place = match gap {
            NameGap::File { path, .. } => path.clone(),
            NameGap::Jit { pid, .. } => format!("the generated code of process {pid}"),
            NameGap::Kernel { .. } => "the kernel".into(),
            NameGap::Unmapped => "no known mapping".into(),
        };
        format!("  unnamed in {place}: {} of frames", percent(weight.share_of(recording.frames)))
    }));
    lines
}

/// Why a recording is empty, and what to try.
pub fn why_empty(recording: &Recording) -> String {
    let length = duration(recording.length);
    let was_in_kernel =
        recording.used.is_some_and(|used| used.total > 10 * recording.capture.rate.interval());
    match (was_in_kernel, recording.capture.sees_kernel) {
        (true, false) => {
            format!("no samples in {length}: the target ran only in the kernel\nRun with sudo to see that.")
        }
        (true, true) => {
            format!("no samples in {length}: the target did not run in the kernel\nLeave out -k.")
        }
        (false, _) => format!(
            "no samples in {length}: the target hardly ran\n\
             To see where it waits, use --off-cpu. For a brief command, raise the rate with -F."
        ),
    }
}
