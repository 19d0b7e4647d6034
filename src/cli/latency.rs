//! `profile latency`.

use std::process::ExitCode;

use anyhow::Result;

use super::args::{LatencyFlags, SessionFlags};
use super::console::Console;
use super::plan::{USUAL_RATE, basic_plan, capture_plan, events};
use super::subject::Subject;
use super::{bad_usage, print};
use crate::capture;
use crate::probe::ProbePlan;
use crate::probe::field::ColumnId;
use crate::probe::spec::{Probe, Watch};
use crate::record::{HitUse, Mode, RecordPlan, Recording, Session};
use crate::report::{slow_spans, summary};
use crate::symbolize::NameOptions;
use crate::units::Hertz;

pub fn run(flags: &LatencyFlags, console: &Console) -> Result<ExitCode> {
    let add_fields = |plan: &mut ProbePlan| fields("--print", &flags.print, plan).map(drop);
    let mut probes = events(vec![flags.span.clone()], &flags.session.selection, add_fields)?;
    let shown = fields("--print", &flags.print, &mut probes)?;
    for mark in &flags.mark {
        let (probe, key) =
            mark.split_once('@').map_or((&**mark, None), |(probe, key)| (probe, Some(key.to_owned())));
        if !matches!(flags.span, Watch::Between(..)) || key.is_some() && probes.key.is_none() {
            return Err(bad_usage(
                "--mark goes with a span of the form START..END, and its @FIELD with --key",
            ));
        }
        let key = fields("--mark", key.as_slice(), &mut probes)?.pop();
        probes
            .marks
            .push((Probe::parse(probe).map_err(|error| bad_usage(format!("bad --mark: {error}")))?, key));
    }
    let (mut subject, mut session) = start(&flags.session, flags.rate, console, |plan| RecordPlan {
        mode: if flags.slower_than.is_some() { Mode::During } else { Mode::Events },
        subject: flags.span.to_string(),
        probes: Some(probes),
        hit_use: HitUse::Lengths,
        slower_than: flags.slower_than,
        ..plan
    })?;
    subject.begin(true)?;
    while let Some(left) = subject.time_left(session.elapsed()) {
        session.advance(subject.user.signals.alarm(), left);
        console.show_progress(session.elapsed(), || "timing spans".into());
    }
    let period = session.stop();
    let status = subject.end();
    let mut recording = period.finish();
    console.end_progress();
    subject.user.signals.let_signals_kill_soon();
    conclude(&mut recording, console)?;
    let report = if flags.session.json { slow_spans::json } else { slow_spans::text };
    print(report(&recording, &shown, flags.session.lines).as_bytes()).map(|_| status.into())
}

pub fn fields(flag: &str, lists: &[String], plan: &mut ProbePlan) -> Result<Vec<ColumnId>> {
    let ids = lists
        .iter()
        .map(|list| plan.columns.parse_list(list).map_err(|error| bad_usage(format!("bad {flag}: {error}"))));
    Ok(ids.collect::<Result<Vec<_>>>()?.concat())
}

/// Attaches the probes of the plan that `complete` gives.
pub fn start(
    flags: &SessionFlags,
    rate: Option<Hertz>,
    console: &Console,
    complete: impl FnOnce(RecordPlan) -> RecordPlan,
) -> Result<(Subject, Session)> {
    flags.target.check()?;
    let mut subject = Subject::prepare(&flags.target, flags.time, true, console)?;
    let options = NameOptions { inlined: true, lines: flags.lines };
    let basic = basic_plan(&flags.target, options, &flags.debug_dir, subject.user.clone());
    let plan = complete(RecordPlan { level: flags.level, ..basic });
    let target = &mut subject.target;
    let source = capture::open(
        &target.scope,
        &capture_plan(&plan, rate.unwrap_or(Hertz::new(USUAL_RATE))),
        &mut target.notes,
    )?;
    let mut session = Session::start(source, &target.scope, &plan)?;
    target.notes.extend(session.take_notes());
    Ok((subject, session))
}

/// Says what limits the result, and fails if a probe never turned up.
pub fn conclude(recording: &mut Recording, console: &Console) -> Result<()> {
    recording.notes.iter().chain(&summary::on_hits(recording)).for_each(|note| console.note(note));
    recording.findings.error.take().map_or(Ok(()), Err)
}
