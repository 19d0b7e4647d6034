//! From the flags that name probes and fields to a plan.

use anyhow::Result;

use super::args::{EventSelection, LatencyFlags, TraceFlags};
use crate::analysis::spans::SpanOptions;
use crate::capture::counter::Counter;
use crate::commands::{latency, trace};
use crate::probe::field::{ColumnId, Common, Field};
use crate::probe::filter::Filter;
use crate::probe::spec::{Probe, Watch};
use crate::probe::{ProbePlan, StackPart};
use crate::report::totals::Totals;
use crate::warning::bad_usage;

/// `plan` already has the fields that are to be shown.
pub fn events(mut watches: Vec<Watch>, selection: &EventSelection, mut plan: ProbePlan) -> Result<ProbePlan> {
    let filter = selection.filter.as_ref().map(|text| Filter::parse(text, &mut plan.columns));
    plan.filter = filter.transpose().map_err(|error| bad_usage(format!("bad --filter: {error}")))?;
    if plan.columns.need_a_return() {
        watches = watches.iter().map(Watch::as_whole_call).collect();
    }
    if let Some(text) = &selection.key {
        plan.key = match plan
            .columns
            .parse_list(text)
            .map_err(|error| bad_usage(format!("bad --key: {error}")))?[..]
        {
            _ if watches.is_empty() || !watches.iter().all(|watch| matches!(watch, Watch::Between(..))) => {
                return Err(bad_usage("--key goes with a span of the form START..END"));
            }
            [both] => Some([both; 2]),
            [start, end] => Some([start, end]),
            _ => return Err(bad_usage("--key takes one field, or one for the start and one for the end")),
        };
    }
    watches.dedup();
    Ok(ProbePlan { watches, ..plan })
}

fn fields(flag: &str, lists: &[String], plan: &mut ProbePlan) -> Result<Vec<ColumnId>> {
    let parse = |list: &String| {
        plan.columns.parse_list(list).map_err(|error| bad_usage(format!("bad {flag}: {error}")))
    };
    Ok(lists.iter().map(parse).collect::<Result<Vec<_>>>()?.concat())
}

impl LatencyFlags {
    pub fn options(&self) -> Result<latency::Options> {
        let mut plan = ProbePlan::default();
        let shown = fields("--print", &self.print, &mut plan)?;
        let mut probes = events(vec![self.span.clone()], &self.session.selection, plan)?;
        for mark in &self.mark {
            let (probe, key) =
                mark.split_once('@').map_or((&**mark, None), |(probe, key)| (probe, Some(key.to_owned())));
            if !matches!(self.span, Watch::Between(..)) || key.is_some() && probes.key.is_none() {
                return Err(bad_usage(
                    "--mark goes with a span of the form START..END, and its @FIELD with --key",
                ));
            }
            let key = fields("--mark", key.as_slice(), &mut probes)?.pop();
            probes
                .marks
                .push((Probe::parse(probe).map_err(|error| bad_usage(format!("bad --mark: {error}")))?, key));
        }
        let mut session = self.session.options()?;
        session.record.rate = self.rate.unwrap_or(session.record.rate);
        let spans = SpanOptions {
            probes,
            subject: self.span.to_string(),
            slower_than: self.slower_than,
            wakers: false,
        };
        Ok(latency::Options { session, spans, shown, as_json: self.session.json })
    }
}

impl TraceFlags {
    pub fn options(&self) -> Result<trace::Options> {
        let as_counter = |probe: &Watch| Counter::named(probe.to_string().trim_start_matches("uprobe:"));
        if let Some(Counter { name, .. }) = self.probes.iter().find_map(as_counter) {
            return Err(bad_usage(format!(
                "{name} is only sampled; use profile -e {name}, or give uprobe:FILE:{name}"
            )));
        }
        let mut plan = ProbePlan::default();
        let chosen = fields("--print", &self.print, &mut plan)?;
        let (by, of) = (
            fields("--count-by", &self.count_by, &mut plan)?,
            fields("--hist", self.hist.as_slice(), &mut plan)?,
        );
        let is_text = |&id: &ColumnId| {
            matches!(plan.columns[id].field, Field::Text { .. })
                || matches!(plan.columns[id].common, Some(Common::Comm | Common::Probe))
        };
        if of.len() > 1 || of.iter().any(is_text) {
            return Err(bad_usage(
                "--hist takes one field that is a number; add --count-by for a histogram of each group",
            ));
        }
        let totals = (!by.is_empty() || !of.is_empty()).then(|| Totals::new(by, of.first().copied()));
        plan.has_all_fields = chosen.is_empty() && totals.is_none();
        (plan.is_for_totals, plan.histogram_of) = (totals.is_some(), of.first().copied());
        plan.is_of_the_machine = self.session.target.all;
        plan.stack = if self.stack { StackPart::Whole } else { StackPart::None };
        let probes = events(self.probes.clone(), &self.session.selection, plan)?;
        Ok(trace::Options {
            session: self.session.options()?,
            probes,
            chosen,
            totals,
            as_json: self.session.json,
        })
    }
}
