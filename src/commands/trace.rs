//! `profile trace`.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, bounded};
use serde_json::Value;

use crate::analysis::trace::{Rows, Trace, Traced};
use crate::capture::CaptureReport;
use crate::format::json::json_line;
use crate::machine::priority::yield_to_target;
use crate::probe::field::{ColumnId, Columns};
use crate::probe::{ProbePlan, StackPart};
use crate::recorder::Period;
use crate::report::Console;
use crate::report::cost::Cost;
use crate::report::rows::{Clock, indented, stack_names};
use crate::report::totals::Totals;
use crate::session::{Session, SessionOptions};
use crate::stacks::NamedStacks;
use crate::text::counted;
use crate::units::Weight;

/// Events wait for their stacks' names this long, so that those are looked up together.
const STACK_PERIOD: Duration = Duration::from_millis(250);
/// When the reader is slow and these are full, the ring overflows, and the loss is reported.
const MAX_WAITING: usize = 64;

enum Batch {
    Rows(Rows),
    WithStacks(Box<Period<Traced>>),
}

pub struct Options {
    pub session: SessionOptions,
    pub probes: ProbePlan,
    /// Without any, an event shows all of its fields.
    pub chosen: Vec<ColumnId>,
    pub totals: Option<Totals>,
    pub as_json: bool,
}

pub fn run(
    Options { session, probes, chosen, totals, as_json }: Options,
    console: &Console,
) -> Result<ExitCode> {
    let (shows_progress, has_stacks) = (totals.is_some(), probes.stack != StackPart::None);
    let printer = Printer {
        columns: probes.columns.clone(),
        chosen,
        totals,
        as_json,
        with_lines: session.names.lines,
        clock: Clock::default(),
        count: 0,
        passed_over: 0,
        console: console.clone(),
    };
    let (mut session, recorder) = Session::start(session, Box::new(Trace::new(probes)), true, console)?;
    let (batches, queue) = bounded(MAX_WAITING);
    let printing = std::thread::Builder::new().name("printer".into()).spawn(move || printer.run(&queue))?;

    let mut last_cut = Duration::ZERO;
    let period = session.record(recorder, shows_progress, |recorder, left| {
        console.show_progress(recorder.elapsed(), || "counting events".into());
        let has_rows = !recorder.analysis().rows.rows.is_empty();
        if has_rows && !has_stacks {
            let _ = batches.send(Batch::Rows(std::mem::take(&mut recorder.analysis().rows)));
        } else if has_rows && recorder.elapsed() > last_cut + STACK_PERIOD {
            last_cut = recorder.elapsed();
            let _ = batches.send(Batch::WithStacks(recorder.cut()?.into()));
        }
        Ok(Some(left).filter(|_| !printing.is_finished()))
    })?;
    console.end_progress();
    session.user.signals.writing_has_begun();
    let _ = batches.send(Batch::WithStacks(period.into()));
    drop(batches);
    match printing.join().map_err(|_| anyhow!("the events could not be printed"))? {
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) =>
        {
            Err(error)
        }
        _ => Ok(session.status().into()),
    }
}

struct Printer {
    columns: Columns,
    chosen: Vec<ColumnId>,
    totals: Option<Totals>,
    as_json: bool,
    with_lines: bool,
    clock: Clock,
    count: u64,
    /// The stacks of this many events were not copied.
    passed_over: u64,
    console: Console,
}

impl Printer {
    fn run(mut self, batches: &Receiver<Batch>) -> Result<()> {
        const CANNOT_WRITE: &str = "cannot write to standard output";
        yield_to_target();
        let (mut out, mut verdict, mut cost) = (BufWriter::new(io::stdout()), Ok(()), Cost::default());
        for batch in batches {
            match batch {
                Batch::Rows(rows) => self.print(&rows, None, &mut out).context(CANNOT_WRITE)?,
                Batch::WithStacks(period) => {
                    let recording = period.finish();
                    let Traced { rows, counts } = &recording.findings;
                    self.print(rows, Some(&recording.named), &mut out).context(CANNOT_WRITE)?;
                    recording.warnings.iter().for_each(|warning| self.console.note(warning));
                    counts
                        .remarks(&CaptureReport {
                            unsampled_hits: 0,
                            ..recording.measurement.capture.clone()
                        })
                        .iter()
                        .for_each(|remark| self.console.note(remark));
                    cost.add(&recording.measurement);
                    verdict = recording.error.map_or(Ok(()), Err);
                }
            }
        }
        if self.passed_over > 0 {
            let outcome = if self.totals.is_some() {
                "the others stand for them, without bias"
            } else {
                "those have [unsampled]"
            };
            let events = counted(self.passed_over, "event", "events");
            self.console
                .note(format!("to spare the target, the stacks of {events} were not copied; {outcome}"));
        }
        if let Some(totals) = self.totals.filter(|_| verdict.is_ok() || self.count > 0) {
            out.write_all(totals.text(&self.columns, self.as_json).as_bytes())
                .and_then(|()| out.flush())
                .context(CANNOT_WRITE)?;
        }
        verdict?;
        self.console.say(&counted(self.count, "event", "events"));
        self.console.say(&cost.line());
        Ok(())
    }

    fn print(
        &mut self,
        Rows { rows, columns }: &Rows,
        named: Option<&NamedStacks>,
        out: &mut impl Write,
    ) -> io::Result<()> {
        for (row, weight, stack) in rows {
            self.count += if self.totals.is_some() { weight.0 } else { 1 };
            // An event has no weight if its stack was too deep for the budget. In totals, others stand for it.
            let is_passed_over = named.is_some() && stack.is_none() && *weight == Weight::ZERO;
            self.passed_over += u64::from(is_passed_over);
            let stack = named
                .zip(stack.as_ref())
                .and_then(|(named, id)| Some(stack_names(named, named.node(id)?, self.with_lines)))
                .or_else(|| is_passed_over.then(|| vec!["[unsampled]".into()]));
            if let Some(totals) = &mut self.totals {
                if !is_passed_over {
                    totals.add(row, *weight, stack.unwrap_or_default(), columns);
                }
            } else if self.as_json {
                let mut object = self.clock.object(row, &self.chosen, columns);
                object.extend(stack.map(|stack| ("stack".into(), stack.into())));
                out.write_all(json_line(&Value::Object(object)).as_bytes())?;
            } else {
                write!(
                    out,
                    "{}\n{}",
                    self.clock.line(row, &self.chosen, columns),
                    indented(&stack.unwrap_or_default())
                )?;
            }
        }
        out.flush()
    }
}
