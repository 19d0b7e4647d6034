//! Wiring the stages of a recording to threads.

mod assemble;
mod frames;
mod outcome;
mod pipeline;
mod processes;
mod workers;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::Result;

pub use outcome::{Heaviest, NameGap, Recording};
use pipeline::Pipeline;

use crate::capture::{self, Source, TimeOrder};
use crate::symbolize::NamePlan;
use crate::target::Scope;
use crate::target::cpu_time::{CpuMeter, CpuTime};
use crate::units::{Timestamp, Weight};
use crate::unwind::CallGraph;

#[derive(Clone)]
pub struct RecordPlan {
    pub call_graph: CallGraph,
    pub user_frames: bool,
    pub kernel_frames: bool,
    pub thread_names: bool,
    pub pids: bool,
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
}

impl Session {
    /// Often enough to reach a short-lived process's files, and seldom enough to cost little.
    const ROUND: Duration = Duration::from_millis(25);

    pub fn start(mut source: Box<dyn Source>, scope: &Scope, plan: &RecordPlan) -> Result<Self> {
        let mut pipeline = Pipeline::start(scope, plan)?;
        source.start()?;
        let started = Timestamp::now();
        let meter = CpuMeter::start(scope);
        // Only now, so that any change after this reading comes as an event.
        pipeline.read_processes(scope);
        Ok(Self {
            source,
            order: TimeOrder::default(),
            pipeline,
            started,
            meter,
            used: None,
            next_reading: Instant::now(),
        })
    }

    pub fn elapsed(&self) -> Duration {
        Timestamp::now().since(self.started)
    }

    pub fn weight_so_far(&self) -> Weight {
        self.pipeline.weight_so_far()
    }

    /// Waits a little, no longer than `at_most` or than until `alarm` is readable, and works through
    /// what has happened.
    pub fn advance(&mut self, alarm: BorrowedFd<'_>, at_most: Duration) {
        capture::wait(&*self.source, alarm, at_most.min(Self::ROUND));
        self.process_until(Timestamp::now());
        if Instant::now() >= self.next_reading {
            self.read_meter();
        }
    }

    fn process_until(&mut self, time: Timestamp) {
        self.source.drain(self.order.inbox());
        self.pipeline.process(self.order.release_before(time));
        self.pipeline.feedback().for_each(|feedback| self.source.feedback(feedback));
    }

    fn read_meter(&mut self) {
        const USUAL_PAUSE: Duration = Duration::from_millis(250);
        let start = Instant::now();
        let reading = self.meter.read(self.pipeline.living_processes());
        self.used = self.used.into_iter().chain(reading).max_by_key(|used| used.total);
        // With thousands of processes, readings are dear, and so fewer.
        self.next_reading = start + USUAL_PAUSE.max(start.elapsed() * 200);
    }

    /// Ends the capture. What is left to do needs the target no more.
    pub fn stop(mut self) -> Stopped {
        self.read_meter();
        self.source.stop();
        let length = self.elapsed();
        self.process_until(Timestamp::END_OF_TIME);
        Stopped {
            capture: self.source.report(),
            source: self.source,
            pipeline: self.pipeline,
            length,
            used: self.used,
        }
    }
}

pub struct Stopped {
    source: Box<dyn Source>,
    pipeline: Pipeline,
    capture: capture::CaptureReport,
    length: Duration,
    used: Option<CpuTime>,
}

impl Stopped {
    pub fn finish(self) -> Recording {
        drop(self.source);
        self.pipeline.finish(self.capture, self.length, self.used)
    }
}
