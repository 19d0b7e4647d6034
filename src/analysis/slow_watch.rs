//! `--trigger 'SPAN>200ms'`: timing spans beside a mode that has no probes of its own.

use std::sync::Arc;
use std::time::Duration;

use super::matcher::{Consumer, Matcher, Occurrence};
use super::{Analysis, Context, Event, Input, Metric, Mode, Needs, PeriodEnd, SlowSpan, Summary};
use crate::capture::CaptureReport;
use crate::probe::ProbePlan;
use crate::units::Timestamp;
use crate::warning::Warning;

pub struct SlowWatch {
    mode: Box<Mode>,
    probes: ProbePlan,
    matcher: Matcher,
    limit: Limit,
}

struct Limit {
    subject: Arc<str>,
    length: Duration,
}

impl SlowWatch {
    pub fn new(mode: Box<Mode>, probes: ProbePlan, subject: &str, length: Duration) -> Self {
        Self {
            mode,
            matcher: Matcher::new(&probes),
            probes,
            limit: Limit { subject: subject.into(), length },
        }
    }
}

impl Consumer for Limit {
    fn occurred(&mut self, span: Occurrence, context: &mut Context<'_>) {
        if span.row.duration > Some(self.length) {
            context.output.slow_spans.push(SlowSpan::of(&self.subject, &span.row));
        }
    }
}

impl Analysis for SlowWatch {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        self.mode.metric()
    }

    fn needs(&self) -> Needs {
        Needs { probes: Some(self.probes.clone()), ..self.mode.needs() }
    }

    fn has_running_total(&self) -> bool {
        self.mode.has_running_total()
    }

    fn shows_histogram(&self) -> bool {
        self.mode.shows_histogram()
    }

    fn start(&mut self, time: Timestamp, capture: &CaptureReport) {
        self.mode.start(time, capture);
    }

    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>) {
        let copy = match event.input {
            Input::Hit { .. } => return self.matcher.event(event, context, &mut self.limit),
            Input::Changing(change) => Some(Input::Changing(change)),
            Input::Changed(change) => Some(Input::Changed(change)),
            Input::Sample { .. } | Input::Scheduling(_) => None,
        };
        if let Some(input) = copy {
            self.matcher.event(Event { input, time: event.time, task: event.task }, context, &mut self.limit);
        }
        self.mode.event(event, context);
    }

    fn stop_at(&mut self, time: Timestamp) {
        self.mode.stop_at(time);
    }

    fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) -> Self::Findings {
        if self.matcher.end_period(end, context, &mut self.limit).unfinished > 0 && !end.is_last {
            context.warn(Warning::new("some spans were not seen to end, and cannot set off the trigger"));
        }
        self.mode.end_period(end, context)
    }
}
