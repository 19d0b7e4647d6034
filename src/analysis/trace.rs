//! `profile trace`: each event as a row.

use super::events::EVENTS;
use super::matcher::{Consumer, Matcher, Occurrence};
use super::{Analysis, Context, Counts, Event, Findings, Metric, Needs, PeriodEnd};
use crate::probe::ProbePlan;
use crate::probe::field::Columns;
use crate::probe::row::Row;
use crate::stacks::StackId;
use crate::units::Weight;

pub struct Trace {
    probes: ProbePlan,
    matcher: Matcher,
    pub rows: TracedRows,
}

#[derive(Default)]
pub struct TracedRows {
    /// Each has the number of events that it stands for. Their stacks, if they have any, are only known at the end of the period.
    pub rows: Vec<(Row, Weight, Option<StackId>)>,
    pub columns: Columns,
}

pub struct Traced {
    pub rows: TracedRows,
    pub counts: Counts,
}

impl Findings for Traced {}

impl Trace {
    pub fn new(probes: ProbePlan) -> Self {
        Self { matcher: Matcher::new(&probes), probes, rows: TracedRows::default() }
    }
}

impl Consumer for TracedRows {
    fn occurred(&mut self, Occurrence { row, stack, weight, .. }: Occurrence, context: &mut Context<'_>) {
        // A probe that is attached late may add columns.
        let columns = &context.probes.plan.columns;
        if columns.iter().count() > self.columns.iter().count() {
            self.columns = columns.clone();
        }
        self.rows.push((row, weight, stack.map(|stack| context.stacks.submit(stack))));
    }
}

impl Analysis for Trace {
    type Findings = Traced;

    fn metric(&self) -> &'static Metric {
        &EVENTS
    }

    fn needs(&self) -> Needs {
        Needs { probes: Some(self.probes.clone()), ..Needs::default() }
    }

    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>) {
        self.matcher.event(event, context, &mut self.rows);
    }

    fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) -> Traced {
        Traced {
            counts: self.matcher.end_period(end, context, &mut self.rows),
            rows: std::mem::take(&mut self.rows),
        }
    }
}
