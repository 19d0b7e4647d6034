//! The main command: a graph of one recording, or of each of its periods.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use crate::analysis::Mode;
use crate::format::{Document, Format};
use crate::periods::flight::{Destination, Flight, FlightOptions};
use crate::periods::push::Push;
use crate::periods::rotation::{Rotation, Schedule};
use crate::presenter::{Presenter, check_something_is_left};
use crate::profile::About;
use crate::profile::histogram::Histogram;
use crate::report::cost::Cost;
use crate::report::{histogram, summary};
use crate::scope::Selection;
use crate::session::{Session, SessionOptions};
use crate::sink::push::PushOptions;
use crate::sink::{GraphRecording, Output, OutputOptions};
use crate::units::{Hertz, Weight};
use crate::warning::bad_usage;

pub struct Options {
    pub session: SessionOptions,
    pub mode: Box<Mode>,
    pub presenter: Presenter,
    pub output: OutputOptions,
    pub every: Option<Duration>,
    pub push: Option<PushOptions>,
    pub flight: Option<FlightOptions>,
}

pub fn run(
    Options { mut session, mode, presenter, output, every, push, flight }: Options,
) -> Result<ExitCode> {
    let (console, metric, sifts) = (&presenter.console, mode.metric(), mode.needs().sifts);
    let has_histogram = mode.needs().wait_lengths && !sifts;
    let has_pattern = output.paths.iter().any(|path| path.as_os_str().as_encoded_bytes().contains(&b'%'));
    let rearming = flight.as_ref().filter(|flight| has_pattern && !flight.triggers.is_empty());
    let every = every.or(rearming.map(|flight| flight.rest + flight.aftermath()));
    let schedule = every.map(|every| Schedule::new(&output, every)).transpose()?;
    let outputs = match &schedule {
        Some(_) if output.paths.is_empty() && output.format.is_some() => {
            return Err(bad_usage("--push has its own format; to write files too, add -o"));
        }
        Some(_) if output.paths.is_empty() => Vec::new(),
        Some(schedule) => schedule.outputs_now()?,
        None if has_histogram && output.paths.is_empty() && output.format.is_none() => Vec::new(),
        None => Output::prepare(&output)?,
    };
    let takes_stdout = outputs.iter().any(Output::is_stdout);
    // pprof has a place for each frame's file, address and line.
    session.record.stacks.locates_code = outputs.iter().any(|output| output.format == Format::Pprof);
    session.record.keeps_time = flight.is_some() || outputs.iter().any(|output| output.format.keeps_time());
    session.record.naming.cgroups =
        push.is_some() && matches!(session.selection, Some(Selection::Cgroup(_) | Selection::Machine));
    // At a low rate, waking up costs more than the samples do, and an agent does it all day.
    session.record.is_frugal = push.is_some() && session.record.rate < Hertz::new(200);
    let command = session.command.first().filter(|_| session.selection.is_none()).map(PathBuf::from);
    let (mut session, recorder) = Session::start(session, mode, takes_stdout || has_histogram, console)?;
    let about = session.about();
    if let Some(options) = flight {
        let to = schedule.map_or(Destination::Once(outputs), Destination::EachTime);
        let mut flight = Flight::start(options, to, presenter.clone(), about, &session)?;
        let period = session.record(recorder, true, |recorder, left| {
            console.show_progress(recorder.elapsed(), || "keeping the most recent samples".into());
            Ok(flight.turn(recorder)?.then_some(left))
        })?;
        console.end_progress();
        return Ok(if flight.finish(period) { session.status().into() } else { ExitCode::FAILURE });
    }
    let push = push.map(|options| Push::start(options, &session, command.as_deref())).transpose()?;
    let mut rotation = schedule
        .map(|schedule| Rotation::start(schedule, push, presenter.clone(), about.clone()))
        .transpose()?;

    let period = session.record(recorder, true, |recorder, left| {
        console.show_progress(recorder.elapsed(), || {
            if sifts { "recording".into() } else { metric.total(recorder.weight_so_far()) }
        });
        rotation.as_mut().map_or(Ok(left), |rotation| rotation.turn_if_due(recorder, left)).map(Some)
    })?;
    if let Some(rotation) = rotation {
        console.end_progress();
        return Ok(if rotation.finish(period) { session.status().into() } else { ExitCode::FAILURE });
    }
    let recording = period.finish();
    console.end_progress();
    let histogram = has_histogram.then(|| {
        let mut lengths = Histogram::default();
        recording.graph.wait_lengths.values().for_each(|more| lengths.merge(more));
        histogram::text("Off-CPU time distribution (in us)", &lengths, |micros| micros.to_string())
    });
    session.user.signals.writing_has_begun();
    let (is_empty, is_written) =
        (recording.measurement.total == Weight::ZERO, deliver(recording, &about, &presenter, &outputs));
    match histogram {
        Some(text) if takes_stdout => console.tell(text.trim_end()),
        Some(text) => io::stdout().write_all(text.as_bytes()).context("cannot write the histogram")?,
        None => {}
    }
    // A command that failed may be why there are no samples.
    Ok(if is_written || is_empty { session.status().max(is_empty.into()).into() } else { ExitCode::FAILURE })
}

/// Returns whether all went well.
fn deliver(mut recording: GraphRecording, about: &About, presenter: &Presenter, outputs: &[Output]) -> bool {
    let console = &presenter.console;
    recording.warnings.iter().for_each(|warning| console.note(warning));
    let (missing, measurement) = (recording.error.take(), &recording.measurement);
    if measurement.total == Weight::ZERO {
        recording.findings.remarks(&measurement.capture).iter().for_each(|remark| console.note(remark));
        console.error(&missing.unwrap_or_else(|| anyhow!(recording.findings.why_empty(measurement))));
        return false;
    }
    summary::lines(&recording, Some(&Cost::of(measurement)), console.verbose)
        .iter()
        .for_each(|line| console.say(line));
    let profile = presenter.profile(presenter.recording(recording, about));
    let written = check_something_is_left(profile.stacks.total())
        .and_then(|()| presenter.write(Document::Profile(&profile), outputs))
        .and_then(|()| missing.map_or(Ok(()), Err));
    written.inspect_err(|error| console.error(error)).is_ok()
}
