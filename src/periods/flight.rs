//! `--last` and `--trigger`: a flight recorder, which keeps only the recent past and writes it when there is cause.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam_channel::{Sender, bounded};

use super::rotation::{MAX_WAITING, OnceEach, Period, Schedule};
use super::trigger::{Firing, Trigger, Triggers};
use super::window::Window;
use crate::analysis::Mode;
use crate::format::Document;
use crate::host::host;
use crate::machine::priority::yield_to_target;
use crate::presenter::{Presenter, check_something_is_left};
use crate::profile::About;
use crate::profile::timeline::Marker;
use crate::recorder::Recorder;
use crate::report::cost::Cost;
use crate::scope::Scope;
use crate::session::Session;
use crate::sink::{Output, rescue};
use crate::text::{duration, printable_path};
use crate::units::{Timestamp, Weight};

#[derive(Clone)]
pub struct FlightOptions {
    pub last: Duration,
    pub triggers: Vec<Trigger>,
    /// These two matter only where each firing gets its own files.
    pub rest: Duration,
    pub max_firings: u32,
}

impl FlightOptions {
    /// This much of what follows a firing is written too.
    pub fn aftermath(&self) -> Duration {
        (self.last / 10).clamp(Duration::from_millis(500), Duration::from_secs(5))
    }

    fn period(&self) -> Duration {
        (self.last / 2).clamp(Duration::from_secs(1), Duration::from_secs(30))
    }
}

pub enum Destination {
    Once(Vec<Output>),
    EachTime(Schedule),
}

enum Cause {
    Fired(Firing),
    Ended,
}

pub struct Flight {
    options: FlightOptions,
    scope: Scope,
    triggers: Triggers,
    last_cut: Timestamp,
    armed_from: Timestamp,
    /// Its aftermath is being recorded.
    firing: Option<Firing>,
    firings_left: u32,
    /// A period comes with a cause if it ends a window that is to be written.
    periods: Sender<(Period, Option<Cause>)>,
    /// Returns whether all went well.
    writer: JoinHandle<bool>,
}

impl Flight {
    pub fn start(
        options: FlightOptions,
        to: Destination,
        presenter: Presenter,
        about: About,
        session: &Session,
    ) -> Result<Self> {
        let scope = &session.target.scope;
        let firings_left = if matches!(to, Destination::Once(_)) { 1 } else { options.max_firings };
        let (periods, queue) = bounded(MAX_WAITING);
        // A slow span may have begun before the window.
        let window = Window::new(2 * options.last + options.aftermath(), about.clone());
        let mut writer = Writer {
            options: options.clone(),
            to,
            presenter,
            about,
            window,
            said: OnceEach::default(),
            cost: Cost::default(),
        };
        let write_all = move || {
            yield_to_target();
            let outcomes = queue.iter().filter_map(|(period, cause): (Period, Option<Cause>)| {
                let kept = writer.keep(period);
                let outcome = if let Some(cause) = cause {
                    writer.write(cause).and(kept)
                } else {
                    kept.err().map(Err)?
                };
                Some(outcome.map_err(|error| writer.presenter.console.warn(&error)).is_ok())
            });
            let outcomes = Vec::from_iter(outcomes);
            let console = &writer.presenter.console;
            console.say(&writer.cost.line());
            if let Some(summary) = rescue::summary().filter(|_| outcomes.len() > 1) {
                console.tell(&summary);
            }
            if outcomes.is_empty() {
                console.error(&anyhow!(
                    "the trigger never fired, so nothing is written\nRecord for longer, or lower its limit."
                ));
            }
            !outcomes.is_empty() && !outcomes.contains(&false)
        };
        Ok(Self {
            triggers: Triggers::new(options.triggers.clone(), scope, &session.user.signals),
            options,
            scope: scope.clone(),
            last_cut: host().now(),
            armed_from: Timestamp(0),
            firing: None,
            firings_left,
            periods,
            writer: thread::Builder::new()
                .name("writer".into())
                .spawn(write_all)
                .context("cannot start a thread")?,
        })
    }

    /// Returns whether the recording goes on.
    pub fn turn(&mut self, recorder: &mut Recorder<Mode>) -> Result<bool> {
        let now = host().now();
        let fired =
            self.triggers.check(recorder, &self.scope, self.firing.is_none() && now >= self.armed_from);
        self.firing = self.firing.take().or(fired);
        let is_due =
            self.firing.as_ref().is_some_and(|firing| now.since(firing.time) >= self.options.aftermath());
        if is_due && self.firings_left == 1 {
            return Ok(false);
        }
        if is_due {
            (self.firings_left, self.armed_from) = (self.firings_left - 1, now + self.options.rest);
        }
        // The newest period has the moment of a firing, since that is all that is written of a level.
        if is_due || self.firing.is_none() && now.since(self.last_cut) >= self.options.period() {
            self.last_cut = now;
            let _ = self.periods.send((recorder.cut()?, self.firing.take_if(|_| is_due).map(Cause::Fired)));
        }
        Ok(true)
    }

    /// Returns whether all went well.
    pub fn finish(self, last: Period) -> bool {
        let cause = self.firing.map(Cause::Fired).or(self.triggers.is_empty().then_some(Cause::Ended));
        let _ = self.periods.send((last, cause));
        drop(self.periods);
        self.writer.join().unwrap_or(false)
    }
}

struct Writer {
    options: FlightOptions,
    to: Destination,
    presenter: Presenter,
    about: About,
    window: Window,
    said: OnceEach,
    cost: Cost,
}

impl Writer {
    fn keep(&mut self, period: Period) -> Result<()> {
        let mut recording = period.finish();
        let missing = recording.error.take();
        self.cost.add(&recording.measurement);
        self.said.note(&recording.warnings, &self.presenter.console);
        self.window.add(recording, &self.presenter);
        missing.map_or(Ok(()), Err)
    }

    fn write(&mut self, cause: Cause) -> Result<()> {
        let firing = if let Cause::Fired(firing) = cause { Some(firing) } else { None };
        let (console, last) = (&self.presenter.console, self.options.last);
        let (end, length) = match &firing {
            Some(firing) => {
                let end = (firing.time + self.options.aftermath()).min(self.window.end());
                (end, last.max(firing.length + last / 10) + end.since(firing.time))
            }
            None => (self.window.end(), last),
        };
        let (start, mut profile) = self.window.before(end, length).context("nothing was recorded")?;
        let (total, length) = (profile.stacks.total(), duration(end.since(start)));
        ensure!(
            total > Weight::ZERO,
            "nothing was recorded in the last {length}\nTo see where it waits, use --off-cpu."
        );
        if let (Some(Firing { time, cause, .. }), Some(timeline)) = (&firing, &mut profile.timeline) {
            let (at, name) = (time.since(start), format!("trigger: {cause}"));
            if let Some(first) = profile.about.summary.first_mut() {
                *first += &format!("; at {:.2} s, {cause}", at.as_secs_f64());
            }
            timeline.markers.push(Marker { name, task: None, during: at..at });
        }
        let profile = self.presenter.profile(profile);
        check_something_is_left(profile.stacks.total())?;
        let About { summary, warnings, .. } = &profile.about;
        match &self.to {
            Destination::Once(outputs) => {
                let new = warnings
                    .iter()
                    .filter(|warning| !self.about.warnings.contains(warning) && !self.said.has(warning));
                summary.iter().chain(new).for_each(|line| console.say(line));
                self.presenter.write(Document::Profile(&profile), outputs)
            }
            Destination::EachTime(schedule) => {
                let files =
                    schedule.files_at(firing.map_or(host().date(), |firing| host().date_of(firing.time)))?;
                self.presenter.write(Document::Profile(&profile), &Output::unchecked(&files)?)?;
                let names = Vec::from_iter(files.paths.iter().map(|path| printable_path(path)));
                console.say(&format!("wrote {}: {}", names.join(", "), summary.join("; ")));
                Ok(())
            }
        }
    }
}
