//! `profile top`: the hottest functions, live.

mod keys;
mod screen;
mod terminal;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::{Arc, Weak};
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, Sender, bounded};

use super::record;
use crate::analysis::Mode;
use crate::format::Document;
use crate::machine::priority::yield_to_target;
use crate::periods::window::{Excerpt, Window};
use crate::periods::{self, Ending, Policy, Sink, Turn};
use crate::presenter::Presenter;
use crate::profile::Profile;
use crate::recorder::Recorder;
use crate::report::Console;
use crate::report::hottest::{Query, Table};
use crate::session::Session;
use crate::sink::{GraphRecording, Output};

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
    let (sender, excerpts) = bounded(1);
    let (user, is_viewing) = (session.user.clone(), Arc::new(()));
    let policy = Refresh { interval, due: interval, viewer: Arc::downgrade(&is_viewing) };
    thread::scope(|scope| {
        let viewer = thread::Builder::new().name("viewer".into()).spawn_scoped(scope, || {
            let _is_viewing = is_viewing;
            yield_to_target();
            match has_screen {
                true => screen::show(excerpts, query, &presenter, &outputs, output.format, &user.signals),
                false => print_tables(excerpts, query, by_thread),
            }
        })?;
        let view = LiveView {
            window: Window::new(last, session.about()),
            last,
            presenter: &presenter,
            outputs: &outputs,
            excerpts: sender,
            viewer,
            latest: Ok(None),
        };
        periods::run(&mut session, recorder, policy, view)
    })
}

/// Cuts once for each refresh of the table, until the user quits.
struct Refresh {
    interval: Duration,
    due: Duration,
    /// The viewer's thread has the only strong reference.
    viewer: Weak<()>,
}

impl Policy<Mode> for Refresh {
    type Label = ();

    fn turn(&mut self, recorder: &mut Recorder<Mode>, left: Duration) -> Turn<Mode, ()> {
        let elapsed = recorder.elapsed();
        if self.viewer.strong_count() == 0 {
            return Turn::Stop;
        }
        if elapsed < self.due {
            return Turn::Continue;
        }
        self.due = (self.due + self.interval).max(elapsed + self.interval / 2);
        // Just before the end, the last period takes the place of this one.
        if left > self.interval / 10 { Turn::Cut(()) } else { Turn::Continue }
    }

    fn next_cut(&self) -> Option<Duration> {
        Some(self.due)
    }

    fn shows_progress(&self) -> bool {
        false
    }

    fn end(self) {}
}

/// Hands the viewer the window after each period, and writes the last one to the outputs.
struct LiveView<'a> {
    window: Window,
    last: Duration,
    presenter: &'a Presenter,
    outputs: &'a [Output],
    excerpts: Sender<Excerpt>,
    viewer: ScopedJoinHandle<'a, Result<()>>,
    /// An error waits here until the viewer has given the terminal back.
    latest: Result<Option<Profile>>,
}

impl Sink<Mode> for LiveView<'_> {
    type Label = ();

    fn take(&mut self, mut recording: GraphRecording, (): ()) -> Result<()> {
        self.latest = recording.error.take().map_or_else(|| Ok(self.show(recording)), Err);
        Ok(())
    }

    fn end(self) -> Ending {
        drop(self.excerpts);
        let shown =
            self.viewer.join().unwrap_or_else(|_| Err(anyhow!("a fault in the profiler ended the view")));
        let written = shown.and(self.latest).and_then(|latest| {
            latest.map_or(Ok(()), |profile| self.presenter.write(Document::Profile(&profile), self.outputs))
        });
        Ending { error: written.err(), ..Ending::default() }
    }
}

impl LiveView<'_> {
    fn show(&mut self, recording: GraphRecording) -> Option<Profile> {
        self.window.add(recording, self.presenter);
        let excerpt = self.window.before(self.window.end(), self.last)?;
        let quiet = Presenter { console: Console::new(true, false), ..self.presenter.clone() };
        let profile = quiet.profile(excerpt.profile);
        let _ = self.excerpts.send(Excerpt { profile: profile.clone(), ..excerpt });
        Some(profile)
    }
}

fn print_tables(excerpts: Receiver<Excerpt>, query: Query, by_thread: bool) -> Result<()> {
    const MAX_ROWS: usize = 20;
    let print = |Excerpt { profile, .. }| {
        let threads = by_thread.then(|| Query { lists_threads: true, ..query.clone() });
        let tables = threads.iter().chain([&query]).map(|query| Table::new(&profile, query).text(MAX_ROWS));
        io::stdout().write_all(String::from_iter(tables).as_bytes())
    };
    match excerpts.into_iter().try_for_each(print) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
