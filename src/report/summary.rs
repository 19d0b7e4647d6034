//! What was measured, and how well: a value, and its prose for the terminal and for the outputs.

use std::time::Duration;

use super::cost::{self, Cost};
use super::leaves::Leaves;
use super::line::{Figures, Kind, Line, Loss, Tone};
use super::{advice, scripts};
use crate::analysis::{LeftOut, Measurement, Metric};
use crate::capture::{Backend, WaitTiming};
use crate::profile::{About, NameGap};
use crate::sink::GraphRecording;
use crate::text::{counted, duration, grouped, percent, shortened};
use crate::units::Weight;

#[derive(Clone)]
pub struct Summary {
    pub(super) metric: &'static Metric,
    pub(super) extent: Extent,
    pub(super) length: Duration,
    pub(super) events: String,
    pub(super) weights: Weights,
    pub(super) named_share: f64,
    pub(super) misses_kernel: bool,
    pub(super) undrawn_losses: Vec<Line>,
    pub(super) left_out: Option<Line>,
    /// The notes come first, and the hints last.
    pub(super) lines: Vec<Line>,
    /// What `--verbose` adds.
    pub(super) details: Vec<String>,
    /// When a trigger fired, since the start, and why.
    pub firing: Option<(Duration, String)>,
}

#[derive(Clone)]
pub(super) enum Extent {
    Period(Backend),
    /// The amount is in the unit that the user chose.
    Window {
        amount: String,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Weights {
    pub total: Weight,
    pub lost: Weight,
    pub unsampled: Weight,
    pub measured: Weight,
    /// The part of `measured` whose stacks are whole.
    pub whole: Weight,
}

impl Summary {
    pub fn of(recording: &GraphRecording) -> Self {
        let Measurement { capture, length, quality, total, .. } = &recording.measurement;
        let (leaves, left_out) = (Leaves::of(recording), recording.findings.left_out());
        let mut lines = Vec::from_iter(recording.warnings.iter().map(Line::note));
        lines.extend(on_estimates(capture.wait_timing));
        lines.extend(recording.findings.remarks(capture).iter().map(Line::remark));
        lines.extend(on_deep_stacks(capture.passed_over));
        lines.extend(scripts::lines(recording));
        lines.extend(left_out.as_ref().map(|LeftOut { amounts, caveat }| {
            on_left_out(caveat.map_or(amounts.clone(), |caveat| format!("{amounts}; {caveat}")))
        }));
        lines.extend(heaviest_processes(recording));
        lines.extend(advice::all(recording, &leaves));
        Self {
            metric: recording.metric,
            extent: Extent::Period(capture.backend),
            length: *length,
            events: recording.findings.events(capture),
            weights: Weights {
                total: *total,
                lost: quality.lost,
                unsampled: quality.unsampled,
                measured: quality.measured(),
                whole: quality.whole,
            },
            named_share: leaves.named_share(),
            misses_kernel: !capture.sees_kernel && recording.needs.samples,
            undrawn_losses: undrawn_losses(recording),
            left_out: left_out.map(|left_out| on_left_out(left_out.amounts)),
            lines,
            details: details(recording),
            firing: None,
        }
    }

    fn headline(&self) -> String {
        let (span, events) = (self.span(), &self.events);
        let mut headline = match &self.extent {
            Extent::Period(backend) => {
                let method = if *backend == Backend::Bpf { "assisted" } else { "plain" };
                format!("{} in {span} ({events}, {method} capture)", self.metric.total(self.weights.measured))
            }
            Extent::Window { amount } => format!("{amount} in {span} ({events})"),
        };
        if let Some((at, cause)) = &self.firing {
            headline += &format!("; at {:.2} s, {cause}", at.as_secs_f64());
        }
        headline
    }

    fn span(&self) -> String {
        match self.extent {
            Extent::Period(_) => duration(self.length),
            Extent::Window { .. } => format!("the last {}", duration(self.length)),
        }
    }

    pub fn quality(&self) -> String {
        let (Weights { whole, measured, .. }, losses) = (self.weights, self.losses());
        let losses = if losses.is_empty() { "nothing lost".into() } else { losses.join(", ") };
        if measured == Weight::ZERO {
            return format!("no stacks, {losses}");
        }
        format!(
            "{} whole stacks, {} named leaves, {losses}",
            percent(whole.share_of(measured)),
            percent(self.named_share)
        )
    }

    fn losses(&self) -> Vec<String> {
        let Weights { total, lost, unsampled, .. } = self.weights;
        let drawn = [(lost, "lost"), (unsampled, "unsampled")].into_iter();
        let drawn = drawn.filter(|(weight, _)| *weight > Weight::ZERO).map(|(weight, how)| {
            format!("{} {how} ({})", self.metric.amount(weight), percent(weight.share_of(total)))
        });
        drawn.chain(self.undrawn_losses.iter().map(Line::to_string)).collect()
    }

    /// Says what a reader of the graph alone has to know.
    pub fn subtitle(&self, target: &str) -> String {
        let mut parts = vec![shortened(target, 70), self.events.clone(), self.span()];
        parts.extend(self.misses_kernel.then(|| "kernel time not seen".into()));
        parts.extend(self.losses());
        parts.extend(self.left_out.as_ref().map(Line::to_string));
        parts.join(", ")
    }

    fn lines_in(&self, tones: &[Tone]) -> impl Iterator<Item = String> {
        self.lines.iter().filter(|line| tones.contains(&line.tone)).map(Line::to_string)
    }

    pub fn facts(&self) -> Vec<String> {
        [self.headline(), self.quality()].into_iter().chain(self.lines_in(&[Tone::Fact])).collect()
    }

    /// Returns the warnings and hints, without the notes, which the user has seen.
    pub fn caveats(&self) -> impl Iterator<Item = String> {
        self.lines_in(&[Tone::Warning, Tone::Hint])
    }

    /// Returns what an output keeps. `about` has what holds for all periods.
    pub fn added_to(&self, about: &About) -> About {
        let mut about = About { events: self.events.clone(), summary: self.facts(), ..about.clone() };
        about.warnings.extend(self.lines_in(&[Tone::Note, Tone::Warning, Tone::Hint]));
        about
    }

    /// Returns the lines for the terminal.
    pub fn in_full(&self, cost: Option<&Cost>, is_verbose: bool) -> Vec<String> {
        let mut lines = vec![self.headline(), self.quality()];
        lines.extend(self.lines_in(&[Tone::Fact, Tone::Warning]));
        lines.extend(cost.map(Cost::line));
        if is_verbose {
            lines.extend_from_slice(&self.details);
        }
        lines.extend(self.lines_in(&[Tone::Hint]));
        lines
    }

    /// Returns one line, for one period among many.
    pub fn in_brief(&self, is_verbose: bool) -> String {
        let parts = if is_verbose { self.in_full(None, true) } else { vec![self.headline(), self.quality()] };
        parts.join("; ")
    }
}

fn on_estimates(timing: WaitTiming) -> Option<Line> {
    let (kind, text) = match timing {
        WaitTiming::Exact => return None,
        WaitTiming::SampledBelow(length) => (
            Kind::SampledWaits,
            format!(
                "keeping every wait would have cost the target too much: those under {} were sampled in proportion to their length",
                duration(length)
            ),
        ),
        WaitTiming::Polled { interval, after_too_many } => (
            Kind::PolledWaits { after_too_many },
            format!(
                "{}waits were sampled by time, from outside; lengths are known to within {}",
                if after_too_many { "once there were too many switches to record, " } else { "" },
                duration(interval)
            ),
        ),
    };
    Some(Line::warning(kind, Figures::None, text))
}

fn on_deep_stacks(passed_over: u64) -> Option<Line> {
    (passed_over > 0).then(|| {
        let stacks = counted(passed_over, "deep stack was", "deep stacks were");
        let text =
            format!("{stacks} passed over to spare the target; the others stand for them, without bias");
        Line::warning(Kind::DeepStacks, Figures::Amounts, text)
    })
}

fn on_left_out(text: String) -> Line {
    Line::warning(Kind::LeftOut, Figures::Amounts, text)
}

fn undrawn_losses(recording: &GraphRecording) -> Vec<Line> {
    let (capture, mut losses) = (&recording.measurement.capture, Vec::new());
    let mut add = |loss, figures, text| losses.push(Line::warning(Kind::Loss(loss), figures, text));
    if recording.needs.waits && capture.lost > Weight::ZERO {
        add(
            Loss::Samples,
            Figures::Amounts,
            format!("{} lost", counted(capture.lost.0, "sample", "samples")),
        );
    }
    if capture.lost_hits > 0 {
        add(Loss::Hits, Figures::Amounts, format!("{} lost", counted(capture.lost_hits, "hit", "hits")));
    }
    for (loss, count, one, several) in [
        (Loss::SkippedHits, capture.skipped.hits, "hit", "hits"),
        (Loss::SkippedSwitches, capture.skipped.switches, "switch", "switches"),
        (Loss::SkippedForks, capture.skipped.forks, "fork", "forks"),
    ] {
        if count > 0 {
            add(
                loss,
                Figures::Amounts,
                format!("up to {} skipped by the kernel", counted(count, one, several)),
            );
        }
    }
    let shared = capture.counting.missed_share();
    if shared > 0.0 {
        add(Loss::Multiplexing, Figures::Shares, format!("multiplexed out {} of the time", percent(shared)));
    }
    let silent = capture.overflows.missed_share();
    if silent > 0.0 {
        let text = format!("no interrupt for {} of the periods", percent(silent));
        add(Loss::MissedInterrupts, Figures::Shares, text);
    }
    if capture.throttles > 0 {
        let text = format!("throttled {}", counted(capture.throttles, "time", "times"));
        add(Loss::Throttling, Figures::Amounts, text);
    }
    losses
}

fn heaviest_processes(recording: &GraphRecording) -> Option<Line> {
    let heaviest = Some(&recording.processes.heaviest).filter(|heaviest| heaviest.count > 1)?;
    let share = |weight: &Weight| percent(weight.share_of(recording.measurement.quality.measured()));
    let listed: Vec<_> = heaviest
        .processes
        .iter()
        .map(|(name, pid, weight)| format!("{name}-{pid} {}", share(weight)))
        .collect();
    let text = format!("heaviest of {} processes: {}", grouped(heaviest.count), listed.join(", "));
    Some(Line::new(Tone::Fact, Kind::HeaviestProcesses, Figures::Shares, text))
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
