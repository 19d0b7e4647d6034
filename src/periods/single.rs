//! A recording that is never cut, and is written at its end.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use super::run::{Ending, Outcome, Policy, Sink, Turn};
use crate::analysis::Mode;
use crate::presenter::Presenter;
use crate::profile::About;
use crate::profile::histogram::Histogram;
use crate::recorder::Recorder;
use crate::report::cost::Cost;
use crate::report::histogram;
use crate::report::summary::Summary;
use crate::session::{Session, User};
use crate::sink::{GraphRecording, Output};
use crate::units::Weight;

pub struct Uncut;

impl Policy<Mode> for Uncut {
    type Label = ();

    fn turn(&mut self, _: &mut Recorder<Mode>, _: Duration) -> Turn<Mode, ()> {
        Turn::Continue
    }

    fn progress(&self, recorder: &mut Recorder<Mode>) -> String {
        amount_so_far(recorder)
    }

    fn end(self) {}
}

pub fn amount_so_far(recorder: &mut Recorder<Mode>) -> String {
    let (weight, mode) = (recorder.weight_so_far(), recorder.analysis());
    if mode.has_running_total() { mode.metric().total(weight) } else { "recording".into() }
}

pub struct SingleResult {
    outputs: Vec<Output>,
    /// The lengths of the waits, if they are to be shown.
    wait_lengths: Option<Histogram>,
    presenter: Presenter,
    about: About,
    user: Arc<User>,
    outcome: Outcome,
}

impl SingleResult {
    pub fn new(outputs: Vec<Output>, has_histogram: bool, presenter: Presenter, session: &Session) -> Self {
        Self {
            outputs,
            wait_lengths: has_histogram.then(Histogram::default),
            presenter,
            about: session.about(),
            user: session.user.clone(),
            outcome: Outcome::Delivered,
        }
    }

    fn show_histogram(&self) -> Result<()> {
        let Some(lengths) = &self.wait_lengths else { return Ok(()) };
        let text = histogram::text("Off-CPU time distribution (in us)", lengths, |micros| micros.to_string());
        if self.outputs.iter().any(Output::is_stdout) {
            self.presenter.console.tell(text.trim_end());
            return Ok(());
        }
        io::stdout().write_all(text.as_bytes()).context("cannot write the histogram")
    }
}

impl Sink<Mode> for SingleResult {
    type Label = ();

    fn take(&mut self, mut recording: GraphRecording, (): ()) -> Result<()> {
        if let Some(lengths) = &mut self.wait_lengths {
            recording.rows.wait_lengths.values().for_each(|more| lengths.merge(more));
        }
        self.user.signals.writing_has_begun();
        let (presenter, console) = (&self.presenter, &self.presenter.console);
        let (missing, measurement) = (recording.error.take(), &recording.measurement);
        if measurement.total == Weight::ZERO {
            self.outcome = Outcome::Empty;
            recording.findings.remarks(&measurement.capture).iter().for_each(|remark| console.note(remark));
            return Err(missing.unwrap_or_else(|| anyhow!(recording.findings.why_empty(measurement))));
        }
        for line in Summary::of(&recording).in_full(Some(&Cost::of(measurement)), console.verbose) {
            console.say(&line);
        }
        presenter.show(presenter.recording(recording, &self.about), &self.outputs)?;
        missing.map_or(Ok(()), Err)
    }

    fn end(self) -> Ending {
        Ending { error: self.show_histogram().err(), outcome: self.outcome, ..Ending::default() }
    }
}
