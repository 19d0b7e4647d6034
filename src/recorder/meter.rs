//! The counts that run on through a recording, read off period by period.

use std::mem::replace;
use std::time::Duration;

use crate::analysis::Stretch;
use crate::capture::{CaptureReport, Source};
use crate::host::{CpuStopwatch, host};
use crate::machine::Machine;
use crate::meters::cpu_time::{CpuMeter, CpuTime};
use crate::scope::Scope;
use crate::stacks::Processes;
use crate::units::{Hertz, Timestamp};
use crate::warning::Warning;

pub struct Meter {
    cpu: CpuMeter,
    /// This is the highest reading so far, since a process that is reaped takes its time with it.
    used: Option<CpuTime>,
    next_reading: Timestamp,
    /// The period's readings are only kept if its samples' times are.
    history: Option<Vec<Reading>>,
    /// The rest are as they were at the start of the period.
    start: Timestamp,
    used_before: CpuTime,
    losses_before: u64,
    reported: CaptureReport,
    rate_limit: Option<Hertz>,
}

struct Reading {
    time: Timestamp,
    used: Option<CpuTime>,
    losses: u64,
}

pub struct Readings {
    pub start: Timestamp,
    pub length: Duration,
    pub used: Option<CpuTime>,
    pub stretches: Vec<Stretch>,
    pub capture: CaptureReport,
    pub warnings: Vec<Warning>,
}

impl Meter {
    pub fn start(scope: &Scope, start: Timestamp, capture: &CaptureReport, keeps_time: bool) -> Self {
        Self {
            cpu: CpuMeter::start(scope),
            used: None,
            next_reading: host().now(),
            history: keeps_time.then(Vec::new),
            start,
            used_before: CpuTime::default(),
            losses_before: 0,
            reported: capture.since(capture),
            rate_limit: Machine::this().max_sample_rate(),
        }
    }

    pub fn read_if_due(&mut self, processes: &Processes, source: &dyn Source) {
        if host().now() >= self.next_reading {
            self.read(processes, source);
        }
    }

    pub fn read(&mut self, processes: &Processes, source: &dyn Source) {
        const USUAL_PAUSE: Duration = Duration::from_millis(250);
        let start = host().now();
        let cost = CpuStopwatch::start();
        self.used =
            self.used.into_iter().chain(self.cpu.read(processes.living())).max_by_key(|used| used.total);
        self.history.iter_mut().for_each(|history| {
            history.push(Reading { time: host().now(), used: self.used, losses: source.losses() })
        });
        // With thousands of processes, readings are dear, and so fewer.
        self.next_reading = start + USUAL_PAUSE.max(cost.elapsed() * 200);
    }

    pub fn end_period(&mut self, end: Timestamp, source: &mut dyn Source) -> Readings {
        let (start, report) = (replace(&mut self.start, end), source.report());
        Readings {
            start,
            length: end.since(start),
            stretches: self.take_stretches(start, end),
            used: self.used.map(|used| used.since(replace(&mut self.used_before, used))),
            capture: report.since(&replace(&mut self.reported, report.clone())),
            warnings: self.on_rate_limit().into_iter().chain(source.take_warnings()).collect(),
        }
    }

    fn take_stretches(&mut self, start: Timestamp, end: Timestamp) -> Vec<Stretch> {
        let (mut time_before, mut used_before) = (Duration::ZERO, self.used_before);
        let stretch = |Reading { time, used, losses }| {
            let time = time.min(end).since(start);
            let used = used.map(|used| used.since(replace(&mut used_before, used)));
            Stretch {
                during: replace(&mut time_before, time)..time,
                used,
                losses: losses.saturating_sub(replace(&mut self.losses_before, losses)),
            }
        };
        let readings = self.history.iter_mut().flat_map(|history| history.drain(..));
        readings.map(stretch).filter(|stretch| !stretch.during.is_empty()).collect()
    }

    fn on_rate_limit(&mut self) -> Option<Warning> {
        let now = Machine::this().max_sample_rate()?;
        let before = self.rate_limit.replace(now).filter(|&before| now < before)?.get();
        Some(
            Warning::new(format!("the kernel lowered its limit on the sample rate to {now}"))
                .because("interrupts took long")
                .remedy(format!("to put it back: sudo sysctl kernel.perf_event_max_sample_rate={before}")),
        )
    }
}
