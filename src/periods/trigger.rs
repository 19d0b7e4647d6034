//! `--trigger`: the conditions that a flight recorder waits for.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::analysis::Mode;
use crate::host::{CpuStopwatch, host};
use crate::meters::load::{CpuLoad, resident};
use crate::probe::spec::Watch;
use crate::recorder::Recorder;
use crate::scope::Scope;
use crate::session::signals::Signals;
use crate::text::{bytes, duration, percent};
use crate::units::{Bytes, Timestamp};

#[derive(Clone, Debug)]
pub enum Trigger {
    /// The limit is a share of one CPU.
    Cpu(f64),
    Resident(Bytes),
    Span(Watch, Duration),
    Signal,
}

/// A condition has come to hold.
#[derive(Clone)]
pub struct Firing {
    pub time: Timestamp,
    pub cause: String,
    /// It had been going on for this long.
    pub length: Duration,
}

pub struct Triggers {
    all: Vec<Trigger>,
    cpu: Option<CpuLoad>,
    /// SIGUSR1 sets this, if it is a trigger.
    is_signalled: Arc<AtomicBool>,
    next_reading: Timestamp,
    /// A level that is still above its limit does not fire again.
    is_high: bool,
}

impl Triggers {
    pub fn new(all: Vec<Trigger>, scope: &Scope, signals: &Signals) -> Self {
        let awaits_signal = all.iter().any(|trigger| matches!(trigger, Trigger::Signal));
        let is_signalled = if awaits_signal { signals.claim_usr1() } else { Arc::default() };
        let cpu = all.iter().any(|trigger| matches!(trigger, Trigger::Cpu(_))).then(|| CpuLoad::new(scope));
        Self { all, cpu, is_signalled, next_reading: host().now(), is_high: false }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// It has to be asked in each round. What happens while it is not armed is passed over, but for a signal, which
    /// waits its turn, and a level, which fires if it is still high by then.
    pub fn check(&mut self, recorder: &mut Recorder<Mode>, scope: &Scope, is_armed: bool) -> Option<Firing> {
        let now = |cause| Firing { time: host().now(), cause, length: Duration::ZERO };
        let span = recorder
            .take_slowest_span()
            .filter(|_| self.all.iter().any(|one| matches!(one, Trigger::Span(..))));
        let span = span.map(|span| Firing {
            time: span.start + span.length,
            cause: format!("{} took {}", span.name, duration(span.length)),
            length: span.length,
        });
        let level = self.level(recorder, scope, is_armed).map(now);
        let signal = || self.is_signalled.swap(false, Ordering::Relaxed).then(|| now("SIGUSR1 came".into()));
        is_armed.then(|| span.or(level).or_else(signal))?
    }

    fn level(&mut self, recorder: &Recorder<Mode>, scope: &Scope, is_armed: bool) -> Option<String> {
        /// With thousands of processes, readings are dear, and so fewer.
        const REST: u32 = 100;
        let start = Some(host().now()).filter(|&now| now >= self.next_reading)?;
        let cost = CpuStopwatch::start();
        let cpu = self.cpu.as_mut().and_then(|cpu| cpu.read(recorder.living()));
        let high = self.all.iter().find_map(|trigger| match *trigger {
            Trigger::Cpu(limit) => {
                cpu.filter(|&share| share > limit).map(|share| format!("CPU use was {}", percent(share)))
            }
            Trigger::Resident(limit) => {
                let size = Some(resident(scope, recorder.living())).filter(|&size| size > limit);
                size.map(|size| format!("resident memory was {}", bytes(size)))
            }
            Trigger::Span(..) | Trigger::Signal => None,
        });
        self.next_reading = start + cost.elapsed() * REST;
        let is_new = is_armed && !self.is_high;
        self.is_high = high.is_some() && (self.is_high || is_armed);
        high.filter(|_| is_new)
    }
}
