//! Event sources: they drain the kernel's rings and decode what they find.

pub mod bpf;
pub mod counter;
mod event;
pub mod kernel;
mod order;
mod outside;
mod overflows;
mod overhead;
pub mod perf_event;
pub mod plain;
mod probing;
pub mod snapshot;
mod sources;
pub mod tracefs;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::capture::counter::Counter;
use crate::runtime::threads::ThreadLocal;
use crate::sys::walker::{Walker, WalkerPlan};
use crate::units::{Address, Bytes, CountingTimes, Hertz, Pid, Timestamp, Weight};
use crate::warning::Warning;
pub use event::{Event, EventKind, HandlerId, Hit, Reason, Scheduling, Value, Wait};
pub use order::TimeOrder;
pub use outside::registers_if_blocked;
pub use overflows::Overflows;
pub use overhead::Overhead;
pub use probing::{Attachment, Pacing, Point, ProbeSettings, Site};
pub use sources::{LiveSources, Sources, replace_sources, sources, steps_to_bpf, to_use_bpf};

#[derive(Clone, Debug)]
pub struct CapturePlan {
    pub samples_cpu: bool,
    pub rate: Hertz,
    /// What to sample by, if not the best clock; with a period, or else at the rate.
    pub counter: Option<(Counter, Option<u64>)>,
    pub probes: Option<ProbeSettings>,
    pub times_waits: bool,
    /// Timing waits does this too.
    pub lists_threads: bool,
    pub finds_wakers: bool,
    pub can_lack_wakers: bool,
    /// This tells whether waits for storage have to be told from other sleeps.
    pub needs_disk_state: bool,
    pub copy_user_stacks: bool,
    /// The perf back end chooses one from the size of its rings if this is absent.
    pub stack_size: Option<Bytes>,
    pub allow_bpf: bool,
}

impl CapturePlan {
    pub fn on_cpu(rate: Hertz) -> Self {
        Self {
            samples_cpu: true,
            rate,
            counter: None,
            probes: None,
            times_waits: false,
            lists_threads: false,
            finds_wakers: false,
            can_lack_wakers: false,
            needs_disk_state: false,
            copy_user_stacks: true,
            stack_size: None,
            allow_bpf: true,
        }
    }

    /// Samples then come as fast as the counter's events do.
    fn has_fixed_period(&self) -> bool {
        matches!(self.counter, Some((_, Some(_))))
    }
}

pub trait Source {
    /// Returns the time from which nothing is missed.
    fn start(&mut self) -> Result<Timestamp>;

    /// Descriptors that become readable when the source should be drained soon.
    fn alarms(&self) -> Vec<BorrowedFd<'_>>;

    /// For a source that has to be drained at times of its own choosing.
    fn time_to_next_drain(&self) -> Option<Duration> {
        None
    }

    /// Delivers all that happened before this call, and perhaps more, in any order.
    fn drain(&mut self, events: &mut Vec<Event>);

    /// Returns the time up to which nothing was missed. One more drain delivers the rest.
    fn stop(&mut self) -> Timestamp;

    /// Makes the next drain tell of the waits that are under way, which then go on.
    fn checkpoint(&mut self) {}

    fn feedback(&mut self, _: Feedback) {}

    /// What the user should know of the time since the last call.
    fn take_warnings(&mut self) -> Vec<Warning> {
        Vec::new()
    }

    /// This works only on a source that was opened with probes. Those in user code are all in one file, and go in
    /// `process` alone, if that is given. Otherwise they take the place of that file's probes in single processes.
    fn attach(&mut self, _process: Option<Pid>, _: &[Attachment<'_>]) -> Result<()> {
        Ok(())
    }

    fn detach(&mut self, _: Pid) {}

    /// This works only on a source whose report says that it names the kernel.
    fn kernel_function(&mut self, _: Address) -> Option<String> {
        None
    }

    /// Returns a number that grows with what is lost. Unlike a report, it is cheap.
    fn losses(&self) -> u64;

    fn report(&self) -> CaptureReport;
}

/// What later stages have learnt that changes how to capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "few are sent, and none is kept")]
pub enum Feedback {
    /// A stack of this process went on beyond the guess at its top.
    CopyMoreStack(Pid),
    /// It has loaded an interpreter, or has none any more.
    CopyScripts(Pid, Option<WalkerPlan>),
    /// Some process is likely to need this soon.
    ExpectWalker(Walker),
    /// The threads of the process keep their running task here, which leads to their second stack, or no longer do.
    TaskSlot(Pid, Option<ThreadLocal>),
    /// This says whether its stacks have names that can only be read while it lives.
    Preview(Pid, bool),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaptureReport {
    pub backend: Backend,
    /// The user has not refused assisted capture.
    pub allows_bpf: bool,
    /// This is the event's name, with its rate or its period.
    pub event: String,
    pub rate: Hertz,
    pub sees_kernel: bool,
    pub names_kernel: bool,
    /// This is absent if the number of samples cannot be told from CPU time.
    pub pace: Option<Pace>,
    pub lost: Weight,
    pub lost_waiting: Duration,
    pub lost_hits: u64,
    pub lost_hit_weight: Weight,
    /// These hits were passed over, and others stand for them.
    pub unsampled_hits: u64,
    /// These samples and waits had deep stacks, which were not copied. Others stand for them.
    pub passed_over: u64,
    /// Ticks of the timer that are known to have given no sample, and that may have been the target's.
    pub missed_ticks: Weight,
    pub skipped: Skipped,
    pub overhead: Overhead,
    /// This is zero unless the event is a hardware one.
    pub counting: CountingTimes,
    /// This is zero unless the user chose a hardware event and its period.
    pub overflows: Overflows,
    pub wait_timing: WaitTiming,
    /// How often the kernel paused sampling because it cost too much.
    pub throttles: u64,
}

impl CaptureReport {
    /// The CPU time that one sample stands for. Under cycles, it is what the recording measured.
    pub fn sample_interval(&self) -> Duration {
        match self.pace {
            Some(Pace::OfAllTime(interval) | Pace::OfUserTime(interval)) => interval,
            None => self.rate.interval(),
        }
    }

    /// Returns the report with the counts of the time after `earlier` alone.
    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            lost: self.lost.saturating_sub(earlier.lost),
            lost_waiting: self.lost_waiting.saturating_sub(earlier.lost_waiting),
            lost_hits: self.lost_hits.saturating_sub(earlier.lost_hits),
            lost_hit_weight: self.lost_hit_weight.saturating_sub(earlier.lost_hit_weight),
            unsampled_hits: self.unsampled_hits.saturating_sub(earlier.unsampled_hits),
            passed_over: self.passed_over.saturating_sub(earlier.passed_over),
            throttles: self.throttles.saturating_sub(earlier.throttles),
            missed_ticks: self.missed_ticks.saturating_sub(earlier.missed_ticks),
            skipped: Skipped {
                hits: self.skipped.hits.saturating_sub(earlier.skipped.hits),
                switches: self.skipped.switches.saturating_sub(earlier.skipped.switches),
                forks: self.skipped.forks.saturating_sub(earlier.skipped.forks),
            },
            overhead: self.overhead.since(earlier.overhead),
            counting: self.counting.since(earlier.counting),
            overflows: self.overflows.since(earlier.overflows),
            ..self.clone()
        }
    }
}

/// Events at which the kernel did not run our program. Some may have been other processes'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    pub hits: u64,
    pub switches: u64,
    pub forks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backend {
    /// The manual calls this assisted capture, and the other plain capture.
    Bpf,
    Perf {
        stack_size: Bytes,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WaitTiming {
    Exact,
    /// There were too many. At the worst, those shorter than this were sampled by their length.
    SampledBelow(Duration),
    /// By looking at the threads from outside: from the start, or once there were too many switches.
    Polled {
        interval: Duration,
        after_too_many: bool,
    },
}

/// How much CPU time one sample stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pace {
    OfAllTime(Duration),
    OfUserTime(Duration),
}
