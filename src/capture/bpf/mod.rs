//! Capture by an event on each CPU, whose BPF program copies the stack in use of the target's threads.

mod edges;
mod fitness;
pub mod hits;
pub(super) mod listing;
mod members;
mod object;
mod previews;
mod probes;
mod programs;
mod ring;
mod samplers;
mod settings;
mod walkers;
pub mod wire;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use self::members::CgroupMembers;
use self::previews::Previews;
use self::probes::Probes;
pub use self::programs::MAX_STACK_BYTES;
use self::programs::Programs;
use self::ring::StackRing;
use self::samplers::Samplers;
use super::perf_event::clock::Clock;
use super::perf_event::hotplug::Hotplug;
use super::perf_event::periods::Thinning;
use super::perf_event::rings::Rings;
use super::perf_event::{attr, refusal};
use super::{
    Attachment, Backend, CapturePlan, CaptureReport, Event, Feedback, Overflows, Overhead, Pace, Skipped,
    Source, WaitTiming,
};
use crate::host::host;
use crate::machine::Machine;
use crate::scope::Scope;
use crate::sys::perf_event::{PerfEvent, Watched};
use crate::sys::walker::WalkerPlan;
use crate::units::{Address, Bytes, CountingTimes, Cpu, Pid, Timestamp, Weight};
use crate::warning::Warning;

pub struct BpfSource {
    probes: Option<Probes>,
    programs: Programs,
    stacks: StackRing,
    decoder: wire::Decoder,
    scope: Scope,
    /// Changes to processes come the plain way, in rings that samples cannot fill.
    rings: Rings,
    changes: FxHashMap<Cpu, PerfEvent>,
    members: Option<CgroupMembers>,
    hotplug: Hotplug,
    clock: Clock,
    samplers: Samplers,
    /// Timers have no surplus, since their periods can be drawn afresh.
    thinning: Option<Thinning>,
    /// Samplers that have been closed counted this many periods.
    earlier_periods: u64,
    is_sampling: bool,
    names_kernel: bool,
    has_scripts: bool,
    cut_short: FxHashSet<Pid>,
    previews: Previews,
    plan: CapturePlan,
    /// These events from the start or the end await the next drain.
    pending: Vec<Event>,
    warnings: Vec<Warning>,
}

impl BpfSource {
    pub fn open(scope: &Scope, plan: &CapturePlan, machine: &Machine, clock: Clock) -> Result<Self> {
        let (hotplug, cpus) = Hotplug::start(machine);
        let rings = Rings::of_machine(&cpus, Bytes::kib(512))
            .map_err(|error| error.explain(|error| anyhow!("{error}")))?;
        let mut programs = Programs::load(scope, plan, &clock, machine)?;
        programs.set_in_nmi(clock.is_hardware)?;
        let any_cpu = cpus.first().copied().unwrap_or_default();
        let mut source = Self {
            probes: plan.probes.as_ref().map(|_| Probes::new(any_cpu)).transpose()?,
            stacks: programs.ring()?,
            names_kernel: !machine.hides_kernel_addresses() && programs.namer().is_ok(),
            programs,
            decoder: wire::Decoder::default(),
            scope: scope.clone(),
            rings,
            changes: FxHashMap::default(),
            members: refusal::lacks_perf_event_controller(scope, any_cpu).then(CgroupMembers::default),
            hotplug,
            samplers: Samplers::default(),
            thinning: (!clock.is_timer()).then(|| clock.thinning()),
            clock,
            earlier_periods: 0,
            is_sampling: false,
            has_scripts: false,
            cut_short: FxHashSet::default(),
            previews: Previews::default(),
            plan: plan.clone(),
            pending: Vec::new(),
            warnings: Vec::new(),
        };
        cpus.into_iter().try_for_each(|cpu| source.watch(cpu))?;
        if let Some(set) = scope.processes() {
            // Twice, for a child that is born before its parent is followed.
            for pid in std::iter::repeat_with(|| set.members_now()).take(2).flatten() {
                source.programs.follow(pid)?;
            }
        }
        Ok(source)
    }

    /// Opens a CPU's events, in place of any that it had.
    fn watch(&mut self, cpu: Cpu) -> Result<()> {
        let ring = self.rings.of(cpu).map_err(|error| error.explain(|error| anyhow!("{error}")))?;
        let mut attr = attr::dummy();
        attr::add_process_changes(&mut attr);
        attr.set_disabled(u64::from(!self.is_sampling));
        let watched = match (&self.scope, &self.members) {
            (Scope::Cgroup(directory, _), None) => Watched::Cgroup(directory.as_fd()),
            _ => Watched::Everything,
        };
        self.changes.insert(cpu, ring.add(&attr, watched)?);
        if self.plan.samples_cpu {
            self.samplers.open(self.programs.sampler()?, ring, &self.clock, self.is_sampling)?;
        }
        Ok(())
    }

    /// A slow handler for a hardware event makes the kernel lower the sampling limit of the whole
    /// machine for good. A timer's handler does not.
    fn move_to_timer(&mut self) -> Result<()> {
        self.clock = Clock::timer(self.clock.rate);
        self.thinning = None;
        self.close_samplers();
        self.programs.set_in_nmi(false)?;
        self.open_samplers()
    }

    fn periods_counted(&self) -> u64 {
        let Some(period) = self.clock.chosen_hardware_period() else { return 0 };
        self.earlier_periods + self.samplers.readings().map(|reading| reading.count / period).sum::<u64>()
    }

    fn close_samplers(&mut self) {
        self.earlier_periods = self.periods_counted();
        self.samplers.close();
    }

    /// An event's program cannot be changed, so a new program needs new events.
    fn open_samplers(&mut self) -> Result<()> {
        self.close_samplers();
        for ring in self.rings.iter() {
            // A CPU that has gone offline gets its event when it comes back.
            let _ = self.samplers.open(self.programs.sampler()?, ring, &self.clock, self.is_sampling);
        }
        Ok(())
    }

    fn grow_ring(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let Some((larger, old_walkers)) = self.programs.grow_ring()? else { return Ok(()) };
        self.close_samplers();
        drop(old_walkers);
        std::mem::replace(&mut self.stacks, larger).drain(|record| _ = self.decoder.decode(record, events));
        self.open_samplers()
    }

    fn copy_scripts(&mut self, pid: Pid, plan: Option<WalkerPlan>) -> Result<()> {
        self.has_scripts |= plan.is_some();
        self.adapt_clock();
        if let Some(plan) = &plan {
            plan.walkers().try_for_each(|walker| self.programs.add_walker(walker))?;
        }
        let is_set = self.programs.set_script_plan(pid, plan).is_ok();
        ensure!(is_set || plan.is_none(), "too many have an interpreter");
        Ok(())
    }

    fn adapt_clock(&mut self) {
        let is_slow = self.decoder.saw_capped_copy || self.has_scripts;
        if is_slow && self.clock.is_hardware && !self.clock.counts_events() {
            // If this fails, the time that follows shows as unsampled.
            let _ = self.move_to_timer();
        }
    }

    /// Cores change speed, so the time that a period of cycles takes is measured as the recording goes on. A period
    /// of a counter that is shared may include another's turn, and so tells nothing.
    fn interval(&self, counting: CountingTimes) -> Duration {
        const ENOUGH_PERIODS: u64 = 20;
        let [nanos, periods] =
            [wire::TIMED_PERIOD_NS, wire::TIMED_PERIODS].map(|which| self.programs.counter(which));
        let is_measured =
            self.clock.is_hardware && periods >= ENOUGH_PERIODS && counting.missed_share() == 0.0;
        match &self.thinning {
            Some(thinning) if is_measured => thinning.interval(Duration::from_nanos(nanos / periods)),
            _ => self.clock.rate.interval(),
        }
    }
}

impl Source for BpfSource {
    fn start(&mut self) -> Result<Timestamp> {
        self.is_sampling = true;
        self.changes
            .values()
            .try_for_each(PerfEvent::enable)
            .and_then(|()| self.samplers.enable())
            .context("cannot start sampling")?;
        self.programs.set_timing(self.plan.times_waits)?;
        let start = host().now();
        self.programs.set_probing(Some(start))?;
        if self.plan.times_waits {
            edges::at_start(&mut self.programs, start, &mut self.pending)
                .context("cannot list the threads")?;
        }
        Ok(start)
    }

    fn alarms(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.alarms().chain([self.stacks.alarm()]).collect()
    }

    fn drain(&mut self, events: &mut Vec<Event>) {
        /// The programs shed samples from a half on.
        const NEARLY_SHEDDING: f64 = 0.375;
        let (first, mut changes) = (events.len(), Vec::new());
        let fullness = self.stacks.drain(|record| _ = self.decoder.decode(record, events));
        if self.is_sampling
            && (fullness > NEARLY_SHEDDING || self.decoder.needs_room)
            && let Err(error) = self.grow_ring(events)
        {
            self.warnings.push(Warning::new("deep stacks may be missing").because(format!("{error:#}")));
        }
        if let Some(thinning) = &mut self.thinning {
            thinning.apply(events, first);
        }
        events.append(&mut self.pending);
        self.rings.drain_changes(&mut changes, |_, _, _, _| true);
        self.members
            .iter_mut()
            .for_each(|members| members.filter(&self.scope, &events[first..], &mut changes));
        events.append(&mut changes);
        if !self.is_sampling {
            return;
        }
        // If this fails, those stacks stay cut, which the profile shows.
        self.cut_short.drain().for_each(|pid| _ = self.programs.widen_guess(pid));
        self.adapt_clock();
        self.samplers.redraw_if_due(&self.clock);
        if self.plan.times_waits && self.plan.copy_user_stacks {
            // If this fails, some names may be missing, which the profile shows.
            let _ = self.previews.take_if_due(&mut self.programs, events);
        }
        for cpu in self.hotplug.newly_online() {
            let outcome = self.watch(cpu);
            self.warnings.push(Hotplug::note(cpu, outcome));
            events.push(Event::gap(host().now()));
        }
    }

    fn stop(&mut self) -> Timestamp {
        let end = host().now();
        self.is_sampling = false;
        let _ = self.programs.set_probing(None);
        // An event that cannot be disabled ends when it is closed.
        self.samplers.events().chain(self.changes.values()).for_each(|event| _ = event.disable());
        self.checkpoint();
        if self.plan.probes.is_some() {
            match self.programs.repeats() {
                Ok(repeats) => self.pending.extend(repeats),
                Err(error) => {
                    self.warnings.push(Warning::new("the counts are too low").because(format!("{error:#}")))
                }
            }
        }
        end
    }

    fn checkpoint(&mut self) {
        if self.plan.times_waits {
            let (copies, is_last) = (self.plan.copy_user_stacks, !self.is_sampling);
            if let Err(error) = edges::at_end(&mut self.programs, copies, is_last, &mut self.pending) {
                self.warnings.push(Warning::new(format!(
                    "waits that had not ended are missing: cannot list the threads: {error:#}"
                )));
            }
        }
    }

    fn feedback(&mut self, feedback: Feedback) {
        match feedback {
            Feedback::CopyMoreStack(pid) => _ = self.cut_short.insert(pid),
            // If this fails, its stacks in C are truncated, which the profile shows.
            Feedback::TaskSlot(pid, slot) => _ = self.programs.set_goroutine_slot(pid, slot),
            Feedback::Preview(pid, true) => _ = self.previews.processes.insert(pid),
            Feedback::Preview(pid, false) => _ = self.previews.processes.remove(&pid),
            // A failure is reported if the walker is really needed.
            Feedback::ExpectWalker(walker) => _ = self.programs.add_walker(walker),
            Feedback::CopyScripts(pid, plan) => {
                if let Err(error) = self.copy_scripts(pid, plan) {
                    self.warnings.push(
                        Warning::new("some processes lack script frames").because(format!("{error:#}")),
                    );
                }
            }
        }
    }

    fn take_warnings(&mut self) -> Vec<Warning> {
        self.warnings.dedup();
        std::mem::take(&mut self.warnings)
    }

    fn attach(&mut self, process: Option<Pid>, sites: &[Attachment<'_>]) -> Result<()> {
        self.probes.as_mut().context("no probes were planned")?.attach(&mut self.programs, process, sites)
    }

    fn detach(&mut self, process: Pid) {
        self.probes.iter_mut().for_each(|probes| probes.detach(Some(process)));
    }

    fn kernel_function(&mut self, address: Address) -> Option<String> {
        self.programs.kernel_function(address)
    }

    fn losses(&self) -> u64 {
        let counters = [wire::LOST_SAMPLES, wire::LOST_WAIT_NS, wire::LOST_HITS];
        counters.into_iter().map(|counter| self.programs.counter(counter)).fold(0, u64::saturating_add)
    }

    fn report(&self) -> CaptureReport {
        const PROBE_PROGRAMS: [&str; 6] = [
            "on_kprobe",
            "on_tracepoint",
            "on_sys_enter",
            "on_sys_exit",
            "on_sys_enter_event",
            "on_sys_exit_event",
        ];
        let counters = self.clock.is_hardware.then(|| self.samplers.readings());
        let counting = counters.into_iter().flatten().map(|reading| reading.times).sum();
        let lost = self.programs.counter(wire::LOST_SAMPLES);
        CaptureReport {
            backend: Backend::Bpf,
            allows_bpf: true,
            event: self.clock.description(),
            rate: self.clock.rate,
            sees_kernel: true,
            names_kernel: self.names_kernel,
            pace: (!self.clock.counts_events()).then(|| Pace::OfAllTime(self.interval(counting))),
            lost: Weight(match &self.thinning {
                Some(thinning) if !self.clock.counts_events() => thinning.kept_of(lost),
                _ => lost,
            }),
            lost_waiting: Duration::from_nanos(self.programs.counter(wire::LOST_WAIT_NS)),
            lost_hits: self.programs.counter(wire::LOST_HITS),
            lost_hit_weight: Weight(self.programs.counter(wire::LOST_HIT_WEIGHT)),
            unsampled_hits: self.programs.counter(wire::UNSAMPLED_HITS),
            passed_over: self.programs.counter(wire::PASSED_OVER),
            missed_ticks: Weight(self.programs.counter(wire::MISSED_TICKS)),
            overhead: Overhead {
                in_programs: Duration::from_nanos(self.programs.counter(wire::PROGRAM_NS)),
                timed_interrupts: self.programs.counter(wire::TICKS),
                interrupt_delay: Duration::from_nanos(self.programs.counter(wire::TICK_DELAY_NS)),
                other_interrupts: self.programs.counter(wire::NMIS),
                bpf_copies: self.decoder.stacks,
                plain_copies: 0,
                switches: self.programs.counter(wire::SWITCHES),
                kernel_hits: self.programs.counter(wire::KERNEL_HITS),
                user_hits: self.programs.counter(wire::USER_HITS),
            },
            skipped: Skipped {
                hits: self.programs.recursion_misses(&PROBE_PROGRAMS),
                switches: self.programs.recursion_misses(&[
                    "on_switch_out",
                    "on_switch_in",
                    "probe_switch_in",
                ]) + self.programs.counter(wire::MISSED_SWITCHES),
                forks: self.programs.recursion_misses(&["on_fork"]),
            },
            counting,
            overflows: Overflows {
                due: self.periods_counted(),
                taken: self.programs.counter(wire::OVERFLOWS),
            },
            wait_timing: self.decoder.sampled_below.map_or(WaitTiming::Exact, WaitTiming::SampledBelow),
            throttles: self.rings.throttles,
        }
    }
}
