//! `--last` and `--trigger`: a flight recorder, which keeps only the recent past and writes it when there is cause.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};

use super::run::{Ending, Policy, Sink, Turn};
use super::schedule::Schedule;
use super::trigger::{Firing, Trigger, Triggers};
use super::window::{Excerpt, Window};
use crate::analysis::Mode;
use crate::format::Document;
use crate::host::host;
use crate::presenter::{Presenter, check_something_is_left};
use crate::profile::About;
use crate::profile::timeline::Marker;
use crate::recorder::Recorder;
use crate::scope::Scope;
use crate::session::Session;
use crate::sink::{GraphRecording, Output};
use crate::text::duration;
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

pub enum FlightOutputs {
    Once(Vec<Output>),
    EachTime(Schedule),
}

/// Why a window is written.
pub enum Cause {
    Fired(Firing),
    Ended,
}

/// Cuts short periods, and one more when a trigger has fired.
pub struct FlightPolicy {
    options: FlightOptions,
    scope: Scope,
    triggers: Triggers,
    last_cut: Timestamp,
    armed_from: Timestamp,
    /// The firing whose aftermath is being recorded.
    firing: Option<Firing>,
    firings_left: u32,
}

impl FlightPolicy {
    pub fn new(options: &FlightOptions, outputs: &FlightOutputs, session: &Session) -> Self {
        let scope = &session.target.scope;
        Self {
            options: options.clone(),
            scope: scope.clone(),
            triggers: Triggers::new(options.triggers.clone(), scope, &session.user.signals),
            last_cut: host().now(),
            armed_from: Timestamp(0),
            firing: None,
            firings_left: if matches!(outputs, FlightOutputs::Once(_)) { 1 } else { options.max_firings },
        }
    }
}

impl Policy<Mode> for FlightPolicy {
    /// A period comes with a cause if it ends a window that is to be written.
    type Label = Option<Cause>;

    fn turn(&mut self, recorder: &mut Recorder<Mode>, _: Duration) -> Turn<Mode, Option<Cause>> {
        let now = host().now();
        let fired =
            self.triggers.check(recorder, &self.scope, self.firing.is_none() && now >= self.armed_from);
        self.firing = self.firing.take().or(fired);
        let is_due =
            self.firing.as_ref().is_some_and(|firing| now.since(firing.time) >= self.options.aftermath());
        if is_due && self.firings_left == 1 {
            return Turn::Stop;
        }
        if is_due {
            (self.firings_left, self.armed_from) = (self.firings_left - 1, now + self.options.rest);
        }
        // The newest period has the moment of a firing, since that is all that is written of a level.
        if is_due || self.firing.is_none() && now.since(self.last_cut) >= self.options.period() {
            self.last_cut = now;
            return Turn::Cut(self.firing.take_if(|_| is_due).map(Cause::Fired));
        }
        Turn::Continue
    }

    fn progress(&self, _: &mut Recorder<Mode>) -> String {
        "keeping the most recent samples".into()
    }

    fn end(self) -> Option<Cause> {
        self.firing.map(Cause::Fired).or(self.triggers.is_empty().then_some(Cause::Ended))
    }
}

/// Keeps the window, and writes it when a period comes with a cause.
pub struct FlightWindow {
    options: FlightOptions,
    outputs: FlightOutputs,
    presenter: Presenter,
    window: Window,
    /// Counts the windows that were written, and the errors that came in their place.
    results: u32,
}

impl Sink<Mode> for FlightWindow {
    type Label = Option<Cause>;

    fn take(&mut self, mut recording: GraphRecording, cause: Option<Cause>) -> Result<()> {
        let missing = recording.error.take();
        self.results += u32::from(cause.is_some() || missing.is_some());
        self.window.add(recording, &self.presenter);
        if let Some(cause) = cause {
            self.write(cause)?;
        }
        missing.map_or(Ok(()), Err)
    }

    fn end(self) -> Ending {
        let error = (self.results == 0).then(|| {
            anyhow!("the trigger never fired, so nothing is written\nRecord for longer, or lower its limit.")
        });
        Ending { says_cost: true, lists_rescues: self.results > 1, error, ..Ending::default() }
    }
}

impl FlightWindow {
    pub fn new(options: FlightOptions, outputs: FlightOutputs, presenter: Presenter, about: About) -> Self {
        // A slow span may have begun before the window.
        let window = Window::new(2 * options.last + options.aftermath(), about);
        Self { options, outputs, presenter, window, results: 0 }
    }

    fn write(&self, cause: Cause) -> Result<()> {
        let firing = if let Cause::Fired(firing) = cause { Some(firing) } else { None };
        let (console, last) = (&self.presenter.console, self.options.last);
        let (end, length) = match &firing {
            Some(firing) => {
                let end = (firing.time + self.options.aftermath()).min(self.window.end());
                (end, last.max(firing.length + last / 10) + end.since(firing.time))
            }
            None => (self.window.end(), last),
        };
        let Excerpt { start, mut profile, mut summary } =
            self.window.before(end, length).context("nothing was recorded")?;
        let (total, length) = (profile.stacks.total(), duration(end.since(start)));
        ensure!(
            total > Weight::ZERO,
            "nothing was recorded in the last {length}\nTo see where it waits, use --off-cpu."
        );
        if let (Some(Firing { time, cause, .. }), Some(timeline)) = (&firing, &mut profile.timeline) {
            let (at, name) = (time.since(start), format!("trigger: {cause}"));
            summary.firing = Some((at, cause.clone()));
            profile.about.summary = summary.facts();
            timeline.markers.push(Marker { name, task: None, during: at..at });
        }
        let profile = self.presenter.profile(profile);
        check_something_is_left(profile.stacks.total())?;
        match &self.outputs {
            FlightOutputs::Once(outputs) => {
                summary.facts().into_iter().chain(summary.caveats()).for_each(|line| console.say(&line));
                self.presenter.write(Document::Profile(&profile), outputs)
            }
            FlightOutputs::EachTime(schedule) => {
                let time = firing.map_or(host().date(), |firing| host().date_of(firing.time));
                schedule.write(&profile, time, &summary.facts().join("; "), &self.presenter)
            }
        }
    }
}
