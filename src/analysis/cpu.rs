//! Where the CPU time goes.

use super::shortfall::{SampleCount, missed_beside};
use super::{
    Advice, Analysis, Context, Event, Input, Measurement, Metric, Missing, Needs, PeriodEnd, Summary,
};
use crate::capture::counter::Counter;
use crate::capture::{Backend, CaptureReport, Pace};
use crate::probe::field::Columns;
use crate::probe::filter::Filter;
use crate::probe::row::Row;
use crate::profile::Unit;
use crate::stacks::PendingStack;
use crate::text::duration;
use crate::units::Weight;
use crate::warning::Warning;

pub(super) const TOO_FAST: &str = "samples came faster than they could be read; lower the rate with -F";
pub(super) const SHARED_COUNTER: &str =
    "the event had to share a counter; stop other users of the PMU, or use -e cpu-clock";

#[derive(Default)]
pub struct OnCpu {
    /// This is a clock that the user chose, perhaps with a period.
    clock: Option<(Counter, Option<u64>)>,
    filter: SampleFilter,
    samples: SampleCount,
}

/// A sample has only the fields that every event has.
#[derive(Default)]
pub struct SampleFilter(pub Option<(Filter, Columns)>);

impl SampleFilter {
    pub(super) fn admits(&self, stack: &PendingStack, context: &mut Context<'_>) -> bool {
        // Without user frames, a sample in user mode has nothing to show.
        (!context.stacks.options.without_user_frames || stack.has_kernel_frames())
            && self.0.as_ref().is_none_or(|(filter, columns)| {
                let (time, task) = (stack.time, stack.task.id);
                let comm = context.processes.thread_name(task);
                filter.admits(
                    &Row { time, task, comm, probe: "".into(), duration: None, cells: Vec::new() },
                    columns,
                )
            })
    }
}

impl OnCpu {
    pub fn by(clock: Counter, period: Option<u64>, filter: SampleFilter) -> Self {
        Self { clock: Some((clock, period)), filter, samples: SampleCount::default() }
    }
}

impl Analysis for OnCpu {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        &Metric { title: "On-CPU flame graph", unit: Unit::Samples, quantity: "", words: "" }
    }

    fn needs(&self) -> Needs {
        Needs { samples: true, counter: self.clock.clone(), ..Needs::default() }
    }

    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>) {
        if let Input::Sample { stack, weight } = event.input {
            self.samples.add(weight);
            if self.filter.admits(&stack, context) {
                context.count(stack, weight);
            }
        }
    }

    fn end_period(&mut self, _: PeriodEnd, context: &mut Context<'_>) -> Self::Findings {
        let has_user_frames = !context.stacks.options.without_user_frames;
        Box::new(CpuSummary { samples: std::mem::take(&mut self.samples), has_user_frames })
    }
}

struct CpuSummary {
    samples: SampleCount,
    has_user_frames: bool,
}

impl Summary for CpuSummary {
    fn events(&self, capture: &CaptureReport) -> String {
        capture.event.clone()
    }

    fn missing(&self, Measurement { capture, used, total, .. }: &Measurement) -> Missing {
        // With kernel frames alone, how much of a shortfall would have been shown is unknown.
        let pace = capture.pace.filter(|_| self.has_user_frames);
        let unsampled = match used.zip(pace) {
            Some((used, pace)) => self.samples.shortfall(capture.lost, capture.missed_ticks, used, pace),
            None => missed_beside(*total + capture.lost, capture.counting.missed_share()),
        };
        Missing { lost: capture.lost, unsampled, pace }
    }

    fn advice(&self, measurement: &Measurement) -> Vec<Advice> {
        let capture = &measurement.capture;
        let unsampled = match capture.backend {
            _ if capture.counting.missed_share() > 0.0 => SHARED_COUNTER,
            _ if capture.throttles > 0 => "the kernel throttled sampling; lower the rate with -F",
            Backend::Perf { .. } => &format!(
                "tasks that live less than one sampling period are missed; raise -F, or {}",
                measurement.remedies.to_use_bpf
            ),
            Backend::Bpf => {
                "the timer fired less often than it should, as in a busy virtual machine; lower -F"
            }
        };
        let missing = [measurement.on_lost(TOO_FAST), measurement.on_unsampled(unsampled)];
        missing
            .into_iter()
            .chain(on_kernel_time(measurement))
            .chain(on_few_samples(measurement.quality.measured()))
            .collect()
    }

    fn why_empty(&self, Measurement { capture, used, length, remedies, .. }: &Measurement) -> String {
        let was_in_kernel = used.is_some_and(|used| used.total > 10 * capture.rate.interval());
        let cause = match (was_in_kernel, capture.sees_kernel) {
            (true, false) => {
                &format!("ran only in the kernel, which is not seen\n{}.", remedies.after_refusal)
            }
            (true, true) => "did not run in the kernel\nLeave out -k.",
            (false, _) => {
                "hardly ran\nTo see where it waits, use --off-cpu. For a brief command, raise the rate with -F."
            }
        };
        format!("no samples in {}: the target {cause}", duration(*length))
    }
}

fn on_kernel_time(measurement: &Measurement) -> Option<Advice> {
    let used = measurement.used.filter(|_| matches!(measurement.capture.pace, Some(Pace::OfUserTime(_))))?;
    let unseen = used.total.saturating_sub(used.user);
    let share = unseen.div_duration_f64(used.total);
    let problem = format!("about {:.0}% of the CPU time was in the kernel, and is not shown", share * 100.0);
    let advice = Warning {
        remedy: measurement.remedies.to_see_kernel.clone(),
        ..Warning::with_figures("kernel time", problem)
    };
    // The split is only known to within a few ticks.
    (unseen.as_millis() > 50).then_some((share, advice))
}

fn on_few_samples(Weight(samples): Weight) -> Option<Advice> {
    let advice =
        "so few samples give rough shares; record for longer, raise -F, or see the waiting with --off-cpu";
    (1..100).contains(&samples).then(|| (0.5 / (samples as f64).sqrt(), advice.into()))
}
