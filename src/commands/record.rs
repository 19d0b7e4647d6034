//! The main command: a graph of one recording, or of each of its periods.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use crate::analysis::Mode;
use crate::format::Format;
use crate::periods;
use crate::periods::every::{Destination, Destinations, Every};
use crate::periods::files::Files;
use crate::periods::flight::{FlightOptions, FlightOutputs, FlightPolicy, FlightWindow};
use crate::periods::push::Push;
use crate::periods::schedule::Schedule;
use crate::periods::single::{SingleResult, Uncut};
use crate::presenter::Presenter;
use crate::scope::Selection;
use crate::session::{Session, SessionOptions};
use crate::sink::push::PushOptions;
use crate::sink::{Output, OutputOptions};
use crate::units::Hertz;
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
    let has_histogram = mode.shows_histogram();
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
    session.record.has_long_rounds = push.is_some() && session.record.rate < Hertz::new(200);
    let command = session.command.first().filter(|_| session.selection.is_none()).map(PathBuf::from);
    let (mut session, recorder) =
        Session::start(session, mode, takes_stdout || has_histogram, &presenter.console)?;
    let about = session.about();
    if let Some(options) = flight {
        let outputs = schedule.map_or(FlightOutputs::Once(outputs), FlightOutputs::EachTime);
        let policy = FlightPolicy::new(&options, &outputs, &session);
        let window = FlightWindow::new(options, outputs, presenter, about);
        return periods::run(&mut session, recorder, policy, window);
    }
    let Some(length) = every else {
        let result = SingleResult::new(outputs, has_histogram, presenter, &session);
        return periods::run(&mut session, recorder, Uncut, result);
    };
    let files = schedule.filter(|_| !output.paths.is_empty()).map(Files);
    let push = push
        .map(|options| Push::start(options, &session, command.as_deref(), files.is_none()))
        .transpose()?;
    let all = [push.map(boxed), files.map(boxed)].into_iter().flatten().collect();
    periods::run(&mut session, recorder, Every::new(length), Destinations { all, presenter, about })
}

fn boxed(destination: impl Destination + 'static) -> Box<dyn Destination> {
    Box::new(destination)
}
