//! `profile trace`.

use std::io::{self, BufWriter, ErrorKind, Stdout, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use crate::analysis::Counts;
use crate::analysis::trace::{Trace, Traced, TracedRows};
use crate::capture::CaptureReport;
use crate::format::json::json_line;
use crate::periods::{self, Ending, Policy, Sink, Turn};
use crate::probe::field::{ColumnId, Columns};
use crate::probe::{ProbePlan, StackPart};
use crate::profile::Marker;
use crate::recorder::Recorder;
use crate::report::Console;
use crate::report::rows::{Clock, indented, stack_names};
use crate::report::totals::Totals;
use crate::rows::{self, Drawing};
use crate::session::{Session, SessionOptions, User};
use crate::sink::Recording;
use crate::stacks::{Level, NamedStacks};
use crate::text::counted;
use crate::units::Weight;

/// Events wait for their stacks' names this long, so that those are looked up together.
const STACK_PERIOD: Duration = Duration::from_millis(250);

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
        out: BufWriter::new(io::stdout()),
        written: Ok(()),
        missing: None,
    };
    let (mut session, recorder) = Session::start(session, Box::new(Trace::new(probes)), true, console)?;
    let policy = Batches { has_stacks, shows_progress, last_cut: Duration::ZERO, user: session.user.clone() };
    periods::run(&mut session, recorder, policy, printer)
}

/// Passes events on in each round, or cuts a period if they have stacks to be named.
struct Batches {
    has_stacks: bool,
    shows_progress: bool,
    last_cut: Duration,
    user: Arc<User>,
}

impl Policy<Trace> for Batches {
    type Label = ();

    fn turn(&mut self, recorder: &mut Recorder<Trace>, _: Duration) -> Turn<Trace, ()> {
        let (elapsed, rows) = (recorder.elapsed(), &mut recorder.analysis().rows);
        if rows.rows.is_empty() {
            Turn::Continue
        } else if !self.has_stacks {
            Turn::Pass(Traced { rows: std::mem::take(rows), counts: Counts::default() })
        } else if elapsed > self.last_cut + STACK_PERIOD {
            self.last_cut = elapsed;
            Turn::Cut(())
        } else {
            Turn::Continue
        }
    }

    fn progress(&self, _: &mut Recorder<Trace>) -> String {
        "counting events".into()
    }

    fn shows_progress(&self) -> bool {
        self.shows_progress
    }

    /// The printer may be blocked on a full pipe already, and so cannot say that itself.
    fn end(self) {
        self.user.signals.writing_has_begun();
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
    out: BufWriter<Stdout>,
    written: io::Result<()>,
    /// A probe that was expected never turned up.
    missing: Option<anyhow::Error>,
}

impl Sink<Trace> for Printer {
    type Label = ();

    /// Batches are small, and a reader may be slow for a while.
    const MAX_WAITING: usize = 64;

    fn take(&mut self, recording: Recording<Traced>, (): ()) -> Result<()> {
        let Recording { findings: Traced { rows, counts }, named, level, measurement, error, .. } = recording;
        self.written = self.print(&rows, Some((&named, level)));
        if self.written.is_ok() {
            for remark in counts.remarks(&CaptureReport { unsampled_hits: 0, ..measurement.capture }) {
                self.console.note(remark);
            }
        }
        self.missing = error;
        Ok(())
    }

    fn take_without_stacks(&mut self, findings: Traced) {
        self.written = self.print(&findings.rows, None);
    }

    fn is_closed(&self) -> bool {
        self.written.is_err()
    }

    fn end(mut self) -> Ending {
        if self.written.is_ok() {
            self.written = self.print_totals();
        }
        let error = match (self.written, self.missing) {
            (Ok(()), None) => {
                self.console.say(&counted(self.count, "event", "events"));
                return Ending { says_cost: true, ..Ending::default() };
            }
            (Ok(()), missing) => missing,
            (Err(error), _) if error.kind() == ErrorKind::BrokenPipe => None,
            (Err(error), _) => Some(anyhow::Error::new(error).context("cannot write to standard output")),
        };
        Ending { error, ..Ending::default() }
    }
}

impl Printer {
    fn print_totals(&mut self) -> io::Result<()> {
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
        if let Some(totals) = self.totals.take().filter(|_| self.missing.is_none() || self.count > 0) {
            self.out.write_all(totals.text(&self.columns, self.as_json).as_bytes())?;
        }
        self.out.flush()
    }

    fn print(
        &mut self,
        TracedRows { rows, columns }: &TracedRows,
        named: Option<(&NamedStacks, Level)>,
    ) -> io::Result<()> {
        let mut drawing = named.map(|(named, level)| (named, Drawing::new(&named.tree, level)));
        let out = &mut self.out;
        for (row, weight, stack) in rows {
            self.count += if self.totals.is_some() { weight.0 } else { 1 };
            // An event has no weight if its stack was too deep for the budget. In totals, others stand for it.
            let is_passed_over = named.is_some() && stack.is_none() && *weight == Weight::ZERO;
            self.passed_over += u64::from(is_passed_over);
            let stack = drawing
                .as_mut()
                .zip(stack.as_ref())
                .and_then(|((named, drawing), id)| {
                    let leaf = drawing
                        .add(&rows::Row { stack: named.node(id)?, ..Default::default() }, Weight::ZERO);
                    Some(stack_names(&drawing.boxes, leaf, self.with_lines))
                })
                .or_else(|| is_passed_over.then(|| vec![Marker::Unsampled.name().into()]));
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
