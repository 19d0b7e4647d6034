//! The one recording loop. It knows neither which mode runs, nor any language.

mod meter;
mod period;
mod pipeline;
mod prober;
mod reach;

use std::ffi::{OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;

use self::meter::Meter;
pub use self::period::Period;
use self::pipeline::Pipeline;
use crate::analysis::{Analysis, Needs, PeriodEnd, SlowSpan};
use crate::capture::{CapturePlan, Source, TimeOrder};
use crate::host::host;
use crate::launch::account::Account;
use crate::process::TaskNaming;
use crate::runtime::Loaded;
use crate::scope::Scope;
use crate::stacks::StackOptions;
use crate::symbolize::NamePlan;
use crate::units::{Bytes, Hertz, Pid, Timestamp, Weight};
use crate::warning::Warning;

/// How to record, whatever the mode.
#[derive(Clone)]
pub struct RecordOptions {
    pub rate: Hertz,
    /// The perf back end chooses one from the size of its rings if this is absent.
    pub stack_size: Option<Bytes>,
    pub allows_bpf: bool,
    pub stacks: StackOptions,
    pub naming: TaskNaming,
    /// Each sample's time and thread are kept.
    pub keeps_time: bool,
    /// Long rounds save CPU time. More processes then end before their scripts have been named.
    pub has_long_rounds: bool,
    /// A launched target is about to run this. It is empty for any other target.
    pub command: Vec<OsString>,
    /// The command runs as this user, and not as ours.
    pub account: Option<Account>,
}

impl Default for RecordOptions {
    fn default() -> Self {
        Self {
            rate: Hertz::new(999),
            stack_size: None,
            allows_bpf: true,
            stacks: StackOptions::default(),
            naming: TaskNaming::default(),
            keeps_time: false,
            has_long_rounds: false,
            command: Vec::new(),
            account: None,
        }
    }
}

impl RecordOptions {
    pub fn program(&self) -> Option<&OsStr> {
        self.command.first().map(OsString::as_os_str)
    }

    pub fn capture_plan(&self, needs: Needs) -> CapturePlan {
        CapturePlan {
            samples_cpu: needs.samples,
            rate: self.rate,
            counter: needs.counter,
            probes: needs.probes.map(|probes| probes.settings()),
            times_waits: needs.waits,
            lists_threads: false,
            finds_wakers: needs.wakers,
            can_lack_wakers: needs.can_lack_wakers,
            needs_disk_state: needs.disk_state,
            copy_user_stacks: !self.stacks.without_user_frames,
            stack_size: self.stack_size,
            allow_bpf: self.allows_bpf,
        }
    }
}

pub struct Recorder<A: Analysis + ?Sized> {
    source: Box<dyn Source>,
    order: TimeOrder,
    pipeline: Pipeline<A>,
    meter: Meter,
    started: Timestamp,
    has_long_rounds: bool,
}

impl<A: Analysis + ?Sized> Recorder<A> {
    /// This is often enough to reach a short-lived process's files, and seldom enough to cost little.
    const ROUND: Duration = Duration::from_millis(25);

    pub fn start(
        mut source: Box<dyn Source>,
        scope: &Scope,
        analysis: Box<A>,
        options: &RecordOptions,
        names: NamePlan,
    ) -> Result<Self> {
        let before = source.report();
        log::info!("the back end is {:?}", before.backend);
        let has_long_rounds = options.has_long_rounds && analysis.needs().probes.is_none();
        let mut pipeline = Pipeline::new(scope, analysis, options, names, &mut *source)?;
        let started = source.start()?;
        let meter = Meter::start(scope, started, &before, options.keeps_time);
        pipeline.start(scope, started, &before);
        Ok(Self { source, order: TimeOrder::default(), pipeline, meter, started, has_long_rounds })
    }

    pub fn elapsed(&self) -> Duration {
        host().now().since(self.started)
    }

    pub fn weight_so_far(&self) -> Weight {
        self.pipeline.aggregate.total
    }

    pub fn living(&self) -> impl Iterator<Item = Pid> {
        self.pipeline.processes.living()
    }

    pub fn runtimes(&self, pid: Pid) -> Option<&Loaded> {
        self.pipeline.processes.runtimes(pid)
    }

    /// Returns the slowest of the slow spans that have ended since it was last asked.
    pub fn take_slowest_span(&mut self) -> Option<SlowSpan> {
        self.pipeline.slowest_span.take()
    }

    pub fn analysis(&mut self) -> &mut A {
        &mut self.pipeline.analysis
    }

    /// Returns what the user should know of the probes before they start.
    pub fn opening_warnings(&mut self) -> Vec<Warning> {
        self.pipeline.prober.opening_warnings()
    }

    /// Records until `time_left` gives nothing, and then takes away all that was attached. That is asked before
    /// each round, and at once when `alarm` is readable.
    pub fn run(
        mut self,
        alarm: BorrowedFd<'_>,
        mut time_left: impl FnMut(&mut Self) -> Result<Option<Duration>>,
    ) -> Result<Period<A::Findings>> {
        while let Some(left) = time_left(&mut self)? {
            self.round(alarm, left);
        }
        self.meter.read(&self.pipeline.processes, &*self.source);
        let end = PeriodEnd { time: self.source.stop(), is_last: true };
        self.source.drain(self.order.inbox());
        self.pipeline.analysis.stop_at(end.time);
        self.pipeline.process(self.order.release_before(Timestamp::END_OF_TIME));
        let readings = self.meter.end_period(end.time, &mut *self.source);
        let findings = self.pipeline.end_period(end);
        let level = self.pipeline.stacks.options.level;
        Ok(Period::new(findings, self.pipeline.stacks.finish(), level, readings, &mut *self.source))
    }

    fn round(&mut self, alarm: BorrowedFd<'_>, at_most: Duration) {
        let length = match (self.has_long_rounds, self.pipeline.expects_new_code()) {
            (true, _) => Self::ROUND * 2,
            (false, true) => Self::ROUND / 5,
            (false, false) => Self::ROUND,
        };
        let round_end = host().now() + at_most.min(length);
        let drained_to = loop {
            let left = round_end.since(host().now());
            let is_urgent = host().wait(
                &[self.source.alarms(), vec![alarm]].concat(),
                self.source.time_to_next_drain().unwrap_or(left).min(left),
            );
            let now = host().now();
            self.source.drain(self.order.inbox());
            if is_urgent || now >= round_end {
                break now;
            }
        };
        log::trace!("{} events await their turn", self.order.inbox().len());
        self.pipeline.process(self.order.release_before(drained_to));
        self.pipeline.steer(&mut *self.source);
        self.meter.read_if_due(&self.pipeline.processes, &*self.source);
    }

    /// Ends one period, and starts the next at the same instant.
    pub fn cut(&mut self) -> Result<Period<A::Findings>> {
        self.source.checkpoint();
        let end = PeriodEnd { time: host().now(), is_last: false };
        self.meter.read(&self.pipeline.processes, &*self.source);
        self.source.drain(self.order.inbox());
        self.pipeline.process(self.order.release_before(end.time));
        let readings = self.meter.end_period(end.time, &mut *self.source);
        let findings = self.pipeline.end_period(end);
        let (stacks, level) = (self.pipeline.stacks.end_period(), self.pipeline.stacks.options.level);
        Ok(Period::new(findings, stacks, level, readings, &mut *self.source))
    }
}
