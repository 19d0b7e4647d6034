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
pub mod tracefs;

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::kernel::Kernel;
use self::perf_event::clock::Clock;
use self::perf_event::nmi::Hazard;
use crate::capture::counter::Counter;
use crate::machine::{Machine, rights};
use crate::runtime::threads::ThreadLocal;
use crate::scope::Scope;
use crate::sys::walker::WalkerPlan;
use crate::units::{Address, Bytes, CountingTimes, Hertz, Pid, Timestamp, Weight};
use crate::warning::Warning;
pub use event::{Event, EventKind, Hit, Reason, Scheduling, Value, Wait};
pub use order::TimeOrder;
pub use outside::registers_if_blocked;
pub use overflows::Overflows;
pub use overhead::Overhead;
pub use probing::{Attachment, HandlerId, Pacing, Point, ProbeSettings, Site};

/// Says what is left to do for assisted capture. `allows_bpf` is false after `--no-bpf`.
pub fn steps_to_bpf(allows_bpf: bool) -> String {
    match (rights::to_gain("CAP_SYS_ADMIN"), allows_bpf) {
        (Some(rights), true) => rights,
        (Some(rights), false) => format!("{rights}, and leave out --no-bpf"),
        (None, false) => "leave out --no-bpf".into(),
        (None, true) => "mend what profile doctor reports".into(),
    }
}

pub fn to_use_bpf(allows_bpf: bool) -> String {
    format!("{}, for assisted capture", steps_to_bpf(allows_bpf))
}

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
    /// It is a Go program with C code, whose threads keep their goroutine here, or is none any more.
    GoroutineSlot(Pid, Option<ThreadLocal>),
    /// This says whether its stacks have names that can only be read while it lives.
    Preview(Pid, bool),
}

#[derive(Clone, Debug, PartialEq)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skipped {
    pub hits: u64,
    pub switches: u64,
    pub forks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// The manual calls this assisted capture, and the other plain capture.
    Bpf,
    Perf {
        stack_size: Bytes,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    OfAllTime(Duration),
    OfUserTime(Duration),
}

/// Opens the best source that this user may have, and adds to `warnings` what they should know of it.
pub fn open(scope: &Scope, plan: &CapturePlan, warnings: &mut Vec<Warning>) -> Result<Box<dyn Source>> {
    let machine = Machine::this();
    let rate = perf_event::clock::permitted_rate(&machine, plan.rate, warnings);
    let hazard = Hazard::on(&machine, Kernel::running());
    // An NMI that finds the ring locked by another of our programs can spin for a quarter of a second.
    let only_samples = plan.samples_cpu && !plan.times_waits && plan.probes.is_none();
    let clock = match &plan.counter {
        Some((counter, period)) => Clock::counting(&machine, counter, rate, *period)?,
        None if only_samples && hazard.is_none() => Clock::best(&machine, rate),
        None => Clock::timer(rate),
    };
    match hazard.filter(|_| clock.is_hardware) {
        Some(Hazard::Panic) => bail!(
            "sampling by a hardware event can crash this KVM guest, whose kernel is not known to have the fix\n\
             Leave out -e, or boot with no-kvmapf, or use Linux 7.3, or 6.12 from 6.12.117 on."
        ),
        Some(Hazard::LowerRateLimit) => warnings.push(
            Warning::new("the kernel may lower kernel.perf_event_max_sample_rate for the whole machine")
                .because("it allows each interrupt of a hardware event very little time"),
        ),
        None => {}
    }
    if plan.counter.as_ref().is_some_and(|(counter, _)| counter.is_hardware() && counter.asks_for_precision) {
        warnings.push(Warning::new(
            ":p has no effect: a stack is copied at the interrupt, and a precise address from before that \
             could belong under other callers",
        ));
    }
    let permissions = machine.permissions();
    let needs_bpf = [
        (plan.probes.is_some(), "probing"),
        (plan.finds_wakers && !plan.can_lack_wakers, "--wakers"),
        (plan.needs_disk_state, "--state disk"),
    ];
    let needs_bpf = needs_bpf.into_iter().find_map(|(is_asked, flag)| is_asked.then_some(flag));
    if plan.allow_bpf && (permissions.has_perfmon || permissions.has_sys_admin) {
        match bpf::BpfSource::open(scope, plan, &machine, clock.clone()) {
            Ok(source) => return Ok(Box::new(source)),
            Err(error) if needs_bpf.is_some() => bail!(
                "{} needs assisted capture, which failed: {error:#}\nIt needs root, or CAP_BPF and CAP_PERFMON, on Linux 5.15 or later (6.0 for probes on arm64); profile doctor says more.",
                needs_bpf.unwrap_or_default()
            ),
            Err(error) => warnings.push(
                Warning::new(
                    "using plain capture, which cuts stacks deeper than 64 KiB and misses short-lived tasks",
                )
                .because(format!("assisted capture failed: {error:#}")),
            ),
        }
    }
    if let Some(flag) = needs_bpf {
        bail!("{flag} needs assisted capture\nFor that, {}.", steps_to_bpf(plan.allow_bpf));
    }
    let source = plain::PlainSource::open(scope, plan, &machine, clock)?;
    if !source.report().sees_kernel {
        let unseen = if plan.samples_cpu { "time in the kernel is" } else { "kernel frames are" };
        warnings.push(Warning {
            remedy: rights::to_gain("CAP_PERFMON"),
            ..Warning::new(format!("{unseen} not seen"))
        });
    }
    Ok(Box::new(source))
}

/// Sleeps until the source or `other` needs attention, for `at_most`. Returns whether one does.
pub fn wait(source: &dyn Source, other: BorrowedFd<'_>, at_most: Duration) -> bool {
    let alarms = source.alarms().into_iter().chain([other]);
    let mut watched: Vec<_> = alarms.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    poll(&mut watched, Timespec::try_from(at_most).ok().as_ref()) != Ok(0)
}
