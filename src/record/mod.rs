//! Wiring the stages of a recording to threads.

mod assemble;
mod collect;
mod frames;
mod outcome;
mod pipeline;
mod processes;
mod worker;
mod workers;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub use collect::Period;

pub use outcome::{Heaviest, NameGap, Recording};
use pipeline::Pipeline;

use crate::capture::{self, CaptureReport, Source, TimeOrder};
use crate::measure::selection::WaitSelection;
use crate::profile::Unit;
use crate::symbolize::NamePlan;
use crate::target::Scope;
use crate::target::cpu_time::{CpuMeter, CpuTime};
use crate::units::{Timestamp, Weight};
use crate::unwind::CallGraph;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    OnCpu,
    OffCpu,
    Wall,
}

impl Mode {
    pub fn unit(self) -> Unit {
        match self {
            Self::OnCpu => Unit::Samples,
            Self::OffCpu | Self::Wall => Unit::Microseconds,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct WaitPlan {
    pub selection: WaitSelection,
    pub hide_idle: bool,
    pub wakers: bool,
    /// Whether to keep a histogram of them.
    pub lengths: bool,
}

#[derive(Clone)]
pub struct RecordPlan {
    pub mode: Mode,
    pub waits: WaitPlan,
    pub call_graph: CallGraph,
    pub user_frames: bool,
    pub kernel_frames: bool,
    pub thread_names: bool,
    pub pids: bool,
    /// Whether each frame keeps its file and its offset there.
    pub locates_code: bool,
    pub names: NamePlan,
    /// How many CPUs the pools are sized for.
    pub cpus: usize,
}

pub struct Session {
    source: Box<dyn Source>,
    order: TimeOrder,
    pipeline: Pipeline,
    started: Timestamp,
    meter: CpuMeter,
    /// The highest reading so far, since a process that is reaped takes its time with it.
    used: Option<CpuTime>,
    next_reading: Instant,
    period_start: Timestamp,
    /// The readings at the start of the period.
    used_before: CpuTime,
    reported: CaptureReport,
}

impl Session {
    /// Often enough to reach a short-lived process's files, and seldom enough to cost little.
    const ROUND: Duration = Duration::from_millis(25);

    pub fn start(mut source: Box<dyn Source>, scope: &Scope, plan: &RecordPlan) -> Result<Self> {
        let before = source.report();
        let mut pipeline = Pipeline::new(scope, plan, &before)?;
        let started = source.start()?;
        let meter = if plan.mode == Mode::OnCpu { CpuMeter::start(scope) } else { CpuMeter::None };
        pipeline.start(scope, started, &before);
        Ok(Self {
            source,
            order: TimeOrder::default(),
            pipeline,
            started,
            meter,
            used: None,
            next_reading: Instant::now(),
            period_start: started,
            used_before: CpuTime::default(),
            reported: before,
        })
    }

    pub fn elapsed(&self) -> Duration {
        Timestamp::now().since(self.started)
    }

    pub fn weight_so_far(&self) -> Weight {
        self.pipeline.submitted
    }

    /// Waits a little, no longer than `at_most` or than until `alarm` is readable, and works through
    /// what has happened.
    pub fn advance(&mut self, alarm: BorrowedFd<'_>, at_most: Duration) {
        let round_end = Timestamp::now() + at_most.min(Self::ROUND);
        let drained_to = loop {
            let left = round_end.since(Timestamp::now());
            let is_urgent = capture::wait(
                &*self.source,
                alarm,
                self.source.time_to_next_drain().unwrap_or(left).min(left),
            );
            let now = Timestamp::now();
            self.source.drain(self.order.inbox());
            if is_urgent || now >= round_end {
                break now;
            }
        };
        self.pipeline.process(self.order.release_before(drained_to));
        self.pipeline.feedback().for_each(|feedback| self.source.feedback(feedback));
        if Instant::now() >= self.next_reading {
            self.read_meter();
        }
    }

    fn read_meter(&mut self) {
        const USUAL_PAUSE: Duration = Duration::from_millis(250);
        let start = Instant::now();
        let reading = self.meter.read(self.pipeline.processes.living());
        self.used = self.used.into_iter().chain(reading).max_by_key(|used| used.total);
        // With thousands of processes, readings are dear, and so fewer.
        self.next_reading = start + USUAL_PAUSE.max(start.elapsed() * 200);
    }

    /// Ends one period, and starts the next at the same instant.
    pub fn cut(&mut self) -> Result<Period> {
        self.source.checkpoint();
        let (start, end) = (self.period_start, Timestamp::now());
        self.read_meter();
        self.source.drain(self.order.inbox());
        self.pipeline.process(self.order.release_before(end));
        let report = self.source.report();
        let gathered = self.pipeline.cut(end, &report).context("cannot start the next period's workers")?;
        let (capture, used) = (report.since(&self.reported), self.used_in_period());
        (self.period_start, self.reported, self.used_before) = (end, report, self.used.unwrap_or_default());
        Ok(Period::new(gathered, &mut *self.source, capture, (start, end), used))
    }

    fn used_in_period(&self) -> Option<CpuTime> {
        self.used.map(|used| used.since(self.used_before))
    }

    /// Ends the capture, and takes away all that it had attached.
    pub fn stop(mut self) -> Period {
        self.read_meter();
        let end = self.source.stop();
        self.source.drain(self.order.inbox());
        self.pipeline.process_last(self.order.release_before(Timestamp::END_OF_TIME), end);
        let (capture, used) = (self.source.report().since(&self.reported), self.used_in_period());
        Period::new(self.pipeline.finish(), &mut *self.source, capture, (self.period_start, end), used)
    }
}
