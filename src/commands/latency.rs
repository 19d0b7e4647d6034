//! `profile latency`.

use std::process::ExitCode;

use anyhow::Result;

use super::print;
use crate::analysis::spans::{SpanOptions, Spans};
use crate::probe::field::ColumnId;
use crate::report::cost::Cost;
use crate::report::{Console, slow_spans};
use crate::session::{Session, SessionOptions};

pub struct Options {
    pub session: SessionOptions,
    pub spans: SpanOptions,
    /// These fields are shown of each slow span.
    pub shown: Vec<ColumnId>,
    pub as_json: bool,
}

pub fn run(Options { session, spans, shown, as_json }: Options, console: &Console) -> Result<ExitCode> {
    let with_lines = session.names.lines;
    let (mut session, recorder) = Session::start(session, Box::new(Spans::latency(spans)), true, console)?;
    let period = session.record(recorder, true, |recorder, left| {
        console.show_progress(recorder.elapsed(), || "timing spans".into());
        Ok(Some(left))
    })?;
    let mut recording = period.finish();
    console.end_progress();
    session.user.signals.writing_has_begun();
    recording.warnings.iter().for_each(|warning| console.note(warning));
    recording
        .findings
        .counts
        .remarks(&recording.measurement.capture)
        .iter()
        .for_each(|remark| console.note(remark));
    recording.error.take().map_or(Ok(()), Err)?;
    console.say(&Cost::of(&recording.measurement).line());
    let report = if as_json { slow_spans::json } else { slow_spans::text };
    print(report(&recording, &shown, with_lines).as_bytes()).map(|_| session.status().into())
}
