//! A second recording, of page faults. New pages are touched too quickly for the timer to find who does it.

use std::io::{self, PipeWriter};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::analysis::counter::Counting;
use crate::analysis::cpu::SampleFilter;
use crate::analysis::{Analysis, Summary};
use crate::capture::counter::Counter;
use crate::capture::sources;
use crate::recorder::{Period, RecordOptions, Recorder};
use crate::rows::Rows;
use crate::scope::Scope;
use crate::symbolize::NamePlan;
use crate::units::Hertz;

pub struct PageFaults {
    /// The recording ends when these are dropped.
    alive: (Arc<()>, PipeWriter),
    thread: JoinHandle<Result<Period<Box<dyn Summary>>>>,
}

impl PageFaults {
    /// Returns once it has started, or failed to.
    pub fn start(scope: Scope, options: &RecordOptions, names: NamePlan) -> io::Result<Self> {
        let options = RecordOptions { rate: Hertz::new(49), keeps_time: false, ..options.clone() };
        let ((alarm, writer), alive, (started, has_started)) =
            (io::pipe()?, Arc::new(()), crossbeam_channel::bounded::<()>(0));
        let is_alive = Arc::downgrade(&alive);
        let thread = thread::Builder::new().name("page faults".into()).spawn(move || {
            let counter = Counter::named("page-faults").context("there is no such counter")?;
            let analysis = Box::new(Counting { counter, period: None, filter: SampleFilter(None) });
            let source = sources().open(&scope, &options.capture_plan(analysis.needs()), &mut Vec::new())?;
            let recorder = Recorder::start(source, &scope, analysis, &options, names)?;
            drop(started);
            recorder.run(alarm.as_fd(), |_| Ok(is_alive.upgrade().map(|_| Duration::MAX)))
        })?;
        let _ = has_started.recv();
        Ok(Self { alive: (alive, writer), thread })
    }

    pub fn finish(self) -> Result<impl FnOnce() -> Rows> {
        drop(self.alive);
        let period = self.thread.join().ok().context("a fault in the profiler ended it")??;
        Ok(|| period.finish().rows)
    }
}
