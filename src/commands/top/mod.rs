//! `profile top`: the hottest functions, live.

mod keys;
mod screen;
mod terminal;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, Sender, bounded};

use super::record;
use crate::format::Document;
use crate::machine::priority::yield_to_target;
use crate::periods::rotation::{MAX_WAITING, OnceEach, Period};
use crate::periods::window::Window;
use crate::presenter::Presenter;
use crate::profile::{About, Profile};
use crate::report::Console;
use crate::report::hottest::{Query, Table};
use crate::session::Session;
use crate::sink::Output;

pub struct Options {
    pub record: record::Options,
    pub interval: Duration,
    /// The table is of this much time.
    pub last: Duration,
}

pub fn run(Options { record, interval, last }: Options) -> Result<ExitCode> {
    let record::Options { mut session, mode, presenter, output, .. } = record;
    let (console, has_screen) = (&presenter.console, io::stdout().is_terminal());
    let outputs = if output.paths.is_empty() { Vec::new() } else { Output::prepare(&output)? };
    let query = Query { shows_lines: presenter.style.lines, ..Query::default() };
    let by_thread = session.record.naming.threads;
    (session.record.keeps_time, session.silences_command) = (true, has_screen);
    let (mut session, recorder) = Session::start(session, mode, true, console)?;
    let ((periods, unnamed), (named, profiles)) = (bounded(MAX_WAITING), bounded(1));
    let (about, user) = (session.about(), session.user.clone());
    thread::scope(|scope| {
        let namer = thread::Builder::new().name("writer".into());
        let namer = namer.spawn_scoped(scope, || keep_window(unnamed, named, last, &presenter, &about))?;
        let viewer = thread::Builder::new().name("viewer".into()).spawn_scoped(scope, || {
            yield_to_target();
            match has_screen {
                true => screen::show(profiles, query, &presenter, &outputs, output.format, &user.signals),
                false => print_tables(profiles, query, by_thread),
            }
        })?;
        let mut due = interval;
        let recorded = session.record(recorder, false, |recorder, left| {
            let elapsed = recorder.elapsed();
            if elapsed >= due && left > interval / 10 {
                due = (due + interval).max(elapsed + interval / 2);
                let _ = periods.send(recorder.cut()?);
            }
            Ok(Some(left.min(due.saturating_sub(elapsed))).filter(|_| !viewer.is_finished()))
        });
        let recorded = recorded.map(|period| _ = periods.send(period));
        drop(periods);
        let failed = |_| anyhow!("a fault in the profiler ended the view");
        let (shown, latest) = (viewer.join().map_err(failed)?, namer.join().map_err(failed)?);
        let latest = recorded.and(shown).and(latest)?;
        latest.map_or(Ok(()), |profile| presenter.write(Document::Profile(&profile), &outputs))
    })?;
    Ok(session.status().into())
}

/// Returns the last window.
fn keep_window(
    periods: Receiver<Period>,
    profiles: Sender<Profile>,
    last: Duration,
    presenter: &Presenter,
    about: &About,
) -> Result<Option<Profile>> {
    yield_to_target();
    let (mut window, mut said, mut latest) = (Window::new(last, about.clone()), OnceEach::default(), None);
    let quiet = Presenter { console: Console::new(true, false), ..presenter.clone() };
    for period in periods {
        let mut recording = period.finish();
        recording.error.take().map_or(Ok(()), Err)?;
        said.note(&recording.warnings, &presenter.console);
        window.add(recording, presenter);
        latest = window.before(window.end(), last).map(|(_, profile)| quiet.profile(profile));
        latest.iter().for_each(|profile| _ = profiles.send(profile.clone()));
    }
    Ok(latest)
}

fn print_tables(profiles: Receiver<Profile>, query: Query, by_thread: bool) -> Result<()> {
    const MAX_ROWS: usize = 20;
    let print = |profile: Profile| {
        let threads = by_thread.then(|| Query { lists_threads: true, ..query.clone() });
        let tables = threads.iter().chain([&query]).map(|query| Table::new(&profile, query).text(MAX_ROWS));
        io::stdout().write_all(String::from_iter(tables).as_bytes())
    };
    match profiles.into_iter().try_for_each(print) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
