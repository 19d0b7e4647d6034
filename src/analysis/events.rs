//! `-e` with tracepoints and probes.

use super::cpu::SHARED_COUNTER;
use super::matcher::{Consumer, Matcher, Occurrence};
use super::shortfall::missed_beside;
use super::{
    Advice, Analysis, Captured, Context, Counts, Event, Measurement, Metric, Missing, Needs, PeriodEnd,
    Summary, probing,
};
use crate::capture::{CaptureReport, Pacing};
use crate::probe::ProbePlan;
use crate::profile::Unit;
use crate::rows::Tag;
use crate::text::duration;
use crate::units::Weight;
use crate::warning::Warning;

pub(super) static EVENTS: Metric =
    Metric { title: "Event flame graph", unit: Unit::Events, quantity: "", words: "" };

pub struct Events {
    probes: ProbePlan,
    subject: String,
    matcher: Matcher,
    /// These events have passed the filter, and no stack stands for them yet.
    undrawn: Undrawn,
}

/// Counts to one in N here, where the kernel cannot.
struct Undrawn {
    period: Option<u64>,
    count: u64,
}

impl Events {
    pub fn new(probes: ProbePlan, subject: String) -> Self {
        let period =
            if let Pacing::StacksForOneIn(period) = probes.pacing_in_kernel() { Some(period) } else { None };
        Self { matcher: Matcher::new(&probes), probes, subject, undrawn: Undrawn { period, count: 0 } }
    }
}

impl Undrawn {
    fn take_whole_periods(&mut self) -> Option<Weight> {
        let whole = self.count - self.count % self.period?;
        self.count -= whole;
        Some(Weight(whole))
    }
}

impl Consumer for Undrawn {
    fn occurred(&mut self, Occurrence { row, stack, weight, .. }: Occurrence, context: &mut Context<'_>) {
        self.count += 1;
        let Some(stack) = stack else { return };
        let weight = self.take_whole_periods().unwrap_or(weight);
        let event = context.probes.has_several_events().then_some(Tag::Event(row.probe));
        if weight > Weight::ZERO {
            context.count(Captured::tagged(stack, event), weight);
        }
    }
}

impl Analysis for Events {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        &EVENTS
    }

    fn needs(&self) -> Needs {
        Needs { probes: Some(self.probes.clone()), ..Needs::default() }
    }

    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>) {
        self.matcher.event(event, context, &mut self.undrawn);
    }

    fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) -> Self::Findings {
        let counts = self.matcher.end_period(end, context, &mut self.undrawn);
        let stackless = end.is_last.then(|| self.undrawn.take_whole_periods()).flatten().unwrap_or_default();
        Box::new(EventSummary { subject: Some(self.subject.clone()), counts, stackless })
    }
}

#[derive(Default)]
pub(super) struct EventSummary {
    /// A counter has none, since capture describes it.
    subject: Option<String>,
    counts: Counts,
    /// These events were counted, and got no stack.
    stackless: Weight,
}

impl Summary for EventSummary {
    fn events(&self, capture: &CaptureReport) -> String {
        self.subject.as_ref().map_or(capture.event.clone(), |subject| probing::subject(subject, capture))
    }

    fn missing(&self, Measurement { capture, total, .. }: &Measurement) -> Missing {
        let lost = capture.lost + capture.lost_hit_weight + self.counts.abandoned;
        let seen_share = (1.0 - capture.counting.missed_share()) * (1.0 - capture.overflows.missed_share());
        Missing {
            lost,
            unsampled: self.stackless + missed_beside(*total + lost, 1.0 - seen_share),
            pace: None,
        }
    }

    fn remarks(&self, capture: &CaptureReport) -> Vec<Warning> {
        self.counts.remarks(capture)
    }

    fn advice(&self, measurement: &Measurement) -> Vec<Advice> {
        let unsampled = match &measurement.capture {
            capture if capture.counting.missed_share() > 0.0 => SHARED_COUNTER,
            capture if capture.overflows.missed_share() > 0.0 => {
                "the counter ran on without interrupting, as a virtual PMU may, or threads ended within a period; \
                 give -F in place of -c"
            }
            _ => "the last events that passed got no stack; lower -c",
        };
        // The kernel stops a throttled counter, so nothing tells how much was missed.
        let on_throttling = (measurement.capture.throttles > 0).then(|| {
            (1.0, "the kernel throttled sampling, so the busiest code may have too few events; raise -c, or lower -F".into())
        });
        let usual = [measurement.on_lost(probing::TOO_FAST), measurement.on_unsampled(unsampled)];
        usual.into_iter().chain(on_throttling).collect()
    }

    fn why_empty(&self, Measurement { capture, length, .. }: &Measurement) -> String {
        format!(
            "no events of {} in {}\nRecord for longer, or loosen any --filter.",
            self.events(capture),
            duration(*length)
        )
    }
}
