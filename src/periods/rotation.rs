//! `--every`: each period is written or pushed while the next is being recorded.

use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use crossbeam_channel::{Sender, bounded};
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use rustc_hash::FxHashSet;

use super::push::Push;
use crate::analysis::{Mode, Summary};
use crate::format::Document;
use crate::host::host;
use crate::machine::priority::yield_to_target;
use crate::presenter::Presenter;
use crate::profile::About;
use crate::recorder::{self, Recorder};
use crate::report::cost::Cost;
use crate::report::{Console, summary};
use crate::sink::{Output, OutputOptions, rescue};
use crate::text::printable_path;
use crate::warning::{Warning, bad_usage};

pub type Period = recorder::Period<Box<dyn Summary>>;

/// When more periods than this wait for their names, the rings overflow, and the loss is reported.
pub const MAX_WAITING: usize = 4;

/// Shows each warning once, however many periods have it.
#[derive(Default)]
pub struct OnceEach(FxHashSet<String>);

impl OnceEach {
    pub fn note(&mut self, warnings: &[Warning], console: &Console) {
        const MAX_NOTES: usize = 1000;
        for warning in warnings {
            if self.0.len() < MAX_NOTES && self.0.insert(warning.to_string()) {
                console.note(warning);
            }
        }
    }

    pub fn has(&self, warning: &str) -> bool {
        self.0.contains(warning)
    }
}

pub struct Schedule {
    patterns: OutputOptions,
    every: Duration,
    /// The zone stays as it was at the start. Clocks that go back would give two periods one name.
    zone: TimeZone,
}

impl Schedule {
    pub fn new(patterns: &OutputOptions, every: Duration) -> Result<Self> {
        /// Enough to see any field of a time come round.
        const PERIODS_CHECKED: u32 = 100;
        let zone = TimeZone::fixed(ZonedDateTime::now().offset());
        let (schedule, now) = (Self { patterns: patterns.clone(), every, zone }, host().date());
        let starts = (0..PERIODS_CHECKED).map_while(|number| now.checked_add(every.checked_mul(number)?));
        let names: Vec<_> = starts
            .take_while(|&start| ZonedDateTime::try_from(start).is_ok())
            .map(|start| schedule.paths(start))
            .collect::<Result<_>>()?;
        let mut neighbours = names.windows(2).flat_map(|pair| pair[0].iter().zip(&pair[1]));
        match neighbours.find(|(one, next)| one == next) {
            Some((path, _)) => Err(bad_usage(format!(
                "two periods in a row would be written to {}; put a time pattern in -o that tells them apart, such as {}",
                printable_path(path),
                if every < Duration::from_secs(1) {
                    "cpu-%H%M%S.%3f.pb.gz"
                } else {
                    "cpu-%Y%m%d-%H%M%S.pb.gz"
                }
            ))),
            None => Ok(schedule),
        }
    }

    fn paths(&self, start: SystemTime) -> Result<Vec<PathBuf>> {
        let start = ZonedDateTime::try_from(start)?.with_time_zone(self.zone.clone());
        let fill = |pattern: &PathBuf| {
            let name = jiff::fmt::strtime::format(pattern.as_os_str().as_encoded_bytes(), &start);
            name.map(PathBuf::from).map_err(|error| {
                bad_usage(format!("bad time pattern in {}: {error}", printable_path(pattern)))
            })
        };
        self.patterns.paths.iter().map(fill).collect()
    }

    pub fn outputs_now(&self) -> Result<Vec<Output>> {
        Output::prepare(&self.files_at(host().date())?)
    }

    /// Returns a period's files, and makes the directories whose names hold a part of the time.
    pub fn files_at(&self, start: SystemTime) -> Result<OutputOptions> {
        let paths = self.paths(start)?;
        for (path, pattern) in paths.iter().zip(&self.patterns.paths) {
            // If this fails, so does writing, with a better message.
            let _ = path
                .parent()
                .filter(|&directory| Some(directory) != pattern.parent())
                .map(std::fs::create_dir_all);
        }
        Ok(OutputOptions { paths, format: self.patterns.format })
    }
}

pub struct Rotation {
    every: Duration,
    start: SystemTime,
    /// When the period in hand was due to begin, since the start.
    begun: Duration,
    periods: Sender<(Period, SystemTime)>,
    /// Returns whether all was written and pushed.
    writer: JoinHandle<bool>,
}

impl Rotation {
    pub fn start(schedule: Schedule, push: Option<Push>, presenter: Presenter, about: About) -> Result<Self> {
        let ((periods, queue), every) = (bounded(MAX_WAITING), schedule.every);
        let write_all = move || {
            yield_to_target();
            let mut writer =
                Writer { schedule, push, presenter, about, said: OnceEach::default(), cost: Cost::default() };
            let outcomes = queue.iter().map(|(period, start)| {
                writer.write(period, start).map_err(|error| writer.presenter.console.warn(&error))
            });
            let is_all_written = outcomes.filter(Result::is_err).count() == 0;
            let is_all_pushed = writer.push.is_none_or(Push::finish);
            writer.presenter.console.say(&writer.cost.line());
            if let Some(summary) = rescue::summary() {
                writer.presenter.console.tell(&summary);
            }
            is_all_written && is_all_pushed
        };
        let writer =
            thread::Builder::new().name("writer".into()).spawn(write_all).context("cannot start a thread")?;
        Ok(Self { every, start: host().date(), begun: Duration::ZERO, periods, writer })
    }

    /// Returns how long the recorder may now be left alone, which is at most `left`.
    pub fn turn_if_due(&mut self, recorder: &mut Recorder<Mode>, left: Duration) -> Result<Duration> {
        let elapsed = recorder.elapsed();
        if elapsed >= self.begun + self.every {
            let _ = self.periods.send((recorder.cut()?, self.start + self.begun));
            // After a pause, the periods that were missed are part of the one that has just ended.
            self.begun += self.every.mul_f64((elapsed - self.begun).div_duration_f64(self.every).floor());
        }
        Ok((self.begun + self.every).saturating_sub(elapsed).min(left))
    }

    /// Returns whether every period was written and pushed.
    pub fn finish(self, last: Period) -> bool {
        let _ = self.periods.send((last, self.start + self.begun));
        drop(self.periods);
        self.writer.join().unwrap_or(false)
    }
}

struct Writer {
    schedule: Schedule,
    push: Option<Push>,
    presenter: Presenter,
    about: About,
    said: OnceEach,
    cost: Cost,
}

impl Writer {
    fn write(&mut self, period: Period, start: SystemTime) -> Result<()> {
        let (mut recording, console) = (period.finish(), &self.presenter.console);
        let missing = recording.error.take();
        self.cost.add(&recording.measurement);
        self.said.note(&recording.warnings, console);
        let lines = summary::lines(&recording, None, console.verbose);
        let lines = lines[..if console.verbose { lines.len() } else { 2 }].join("; ");
        let (unit, placed) = (recording.metric.unit.clone(), std::mem::take(&mut recording.placed));
        let whole = self.presenter.recording(recording, &self.about);
        if let Some(push) = &mut self.push {
            push.send(&whole, unit, placed, &self.presenter)?;
            self.said.note(push.warning().as_slice(), console);
        }
        let files = self.schedule.files_at(start)?;
        if files.paths.is_empty() {
            console.say(&format!("pushing {lines}"));
        } else {
            let profile = self.presenter.profile(whole);
            self.presenter.write(Document::Profile(&profile), &Output::unchecked(&files)?)?;
            let names = Vec::from_iter(files.paths.iter().map(|path| printable_path(path)));
            console.say(&format!("wrote {}: {lines}", names.join(", ")));
        }
        missing.map_or(Ok(()), Err)
    }
}
