//! Capture by an event on each CPU, whose BPF program copies the stack in use of the target's threads.

mod edges;
mod hits;
mod probes;
mod programs;
mod ring;
mod settings;
pub mod wire;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustc_hash::FxHashSet;

use self::probes::Probes;
pub use self::probes::has_links_to_many;
pub use self::programs::DEEPEST;
use self::programs::Programs;
use self::ring::StackRing;
use super::perf::attr;
use super::perf::clock::Clock;
use super::perf::rings::Rings;
use super::{CapturePlan, CaptureReport, Event, Feedback, Method, Pace, Source, WaitTiming};
use crate::probe::{Handler, Site};
use crate::sys::perf_event::{PerfEvent, Watched};
use crate::target::Scope;
use crate::target::machine::Machine;
use crate::units::{Address, Bytes, Pid, Timestamp, Weight};

pub struct Assisted {
    probes: Option<Probes>,
    programs: Programs,
    stacks: StackRing,
    decoder: wire::Decoder,
    /// Changes to processes come the plain way, in rings that samples cannot fill.
    rings: Rings,
    changes: Vec<PerfEvent>,
    clock: Clock,
    samplers: Vec<PerfEvent>,
    is_sampling: bool,
    names_kernel: bool,
    cut_short: FxHashSet<Pid>,
    plan: CapturePlan,
    /// From the start or the end, for the next drain.
    pending: Vec<Event>,
}

impl Assisted {
    pub fn open(scope: &Scope, plan: &CapturePlan, machine: &Machine, clock: Clock) -> Result<Self> {
        let cpus = machine.online_cpus();
        let rings =
            Rings::open(&cpus, Bytes::kib(512)).map_err(|error| error.explain(|error| anyhow!("{error}")))?;
        let mut programs = Programs::load(scope, plan, &clock, cpus.len()).map_err(in_one_line)?;
        let mut attr = attr::dummy();
        attr::add_process_changes(&mut attr);
        let watched = match scope {
            Scope::Cgroup(directory, _) => Watched::Cgroup(directory.as_fd()),
            Scope::Processes(_) | Scope::Machine => Watched::Everything,
        };
        let changes = rings.iter().map(|ring| ring.add(&attr, watched)).collect::<Result<_, _>>()?;
        if let Some(set) = scope.processes() {
            // Twice, for a child that is born before its parent is followed.
            for pid in std::iter::repeat_with(|| set.members_now()).take(2).flatten() {
                programs.follow(pid)?;
            }
        }
        let samplers =
            if plan.samples_cpu { open_samplers(&mut programs, &rings, &clock)? } else { Vec::new() };
        let stacks = programs.ring()?;
        let names_kernel = !machine.hides_kernel_addresses() && programs.load_namer().is_ok();
        let (decoder, cut_short, pending) = Default::default();
        let probes = plan
            .probes
            .as_ref()
            .map(|_| Probes::new(cpus.first().copied().unwrap_or_default()))
            .transpose()?;
        Ok(Self {
            probes,
            programs,
            stacks,
            decoder,
            rings,
            changes,
            clock,
            samplers,
            is_sampling: false,
            names_kernel,
            cut_short,
            plan: plan.clone(),
            pending,
        })
    }

    /// A slow handler for a hardware event makes the kernel lower the sampling limit of the whole
    /// machine for good. A timer's handler may take its time.
    fn move_to_timer(&mut self) -> Result<()> {
        let timer = Clock::timer(self.clock.rate);
        self.samplers.clear();
        self.samplers = open_samplers(&mut self.programs, &self.rings, &timer)?;
        self.clock = timer;
        Ok(self.samplers.iter().try_for_each(PerfEvent::enable)?)
    }
}

fn open_samplers(programs: &mut Programs, rings: &Rings, clock: &Clock) -> Result<Vec<PerfEvent>> {
    programs.cap_copies(clock.is_hardware)?;
    let mut samplers = Vec::new();
    for ring in rings.iter() {
        let mut attr = clock.attr(ring.cpu);
        // The kernel would tune the period to other processes' events, so the program keeps the rate.
        if clock.is_software_at_a_rate() {
            attr.set_freq(0);
            attr.sample_period = 1;
        }
        attr.set_exclude_idle(u64::from(!clock.is_hardware && !clock.counts_events()));
        // The ring gets only its notices of throttling.
        let sampler = ring.add(&attr, Watched::Everything)?;
        sampler.run_on_overflow(programs.sampler()?)?;
        samplers.push(sampler);
    }
    Ok(samplers)
}

/// The loader's errors repeat each other, and may hold a verifier's whole log, which ends in its
/// verdict and then its statistics.
fn in_one_line(error: anyhow::Error) -> anyhow::Error {
    let is_statistic = |line: &&str| {
        ["verification time", "stack depth", "processed"].iter().any(|start| line.starts_with(start))
    };
    let (text, cause) = (error.to_string(), error.root_cause().to_string());
    let line = text.lines().rfind(|line| !line.is_empty() && !is_statistic(line)).unwrap_or_default();
    if text.contains(&cause) { anyhow!("{line}") } else { anyhow!("{line}: {cause}") }
}

impl Source for Assisted {
    fn start(&mut self) -> Result<Timestamp> {
        self.is_sampling = true;
        self.changes
            .iter()
            .chain(&self.samplers)
            .try_for_each(PerfEvent::enable)
            .context("cannot start sampling")?;
        self.programs.set_timing(self.plan.times_waits)?;
        let start = Timestamp::now();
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
        self.stacks.drain(|record| _ = self.decoder.decode(record, events));
        events.append(&mut self.pending);
        self.rings.drain(events, |_, _, _, _| true);
        // A full map leaves those stacks cut, which the profile shows.
        self.cut_short.drain().for_each(|pid| _ = self.programs.widen_guess(pid));
        if self.decoder.saw_capped_copy
            && self.clock.is_hardware
            && !self.clock.counts_events()
            && self.is_sampling
        {
            // If this fails, the time that follows shows as unsampled.
            let _ = self.move_to_timer();
        }
    }

    fn stop(&mut self) -> Timestamp {
        let end = Timestamp::now();
        self.is_sampling = false;
        let _ = self.programs.set_probing(None);
        // An event that cannot be disabled ends when it is closed.
        self.samplers.iter().chain(&self.changes).for_each(|event| _ = event.disable());
        self.checkpoint();
        end
    }

    fn checkpoint(&mut self) {
        if self.plan.times_waits {
            // The same listing worked at the start.
            let _ = edges::at_end(
                &mut self.programs,
                self.plan.copy_user_stacks,
                !self.is_sampling,
                &mut self.pending,
            );
        }
    }

    fn feedback(&mut self, feedback: Feedback) {
        match feedback {
            Feedback::CopyMoreStack(pid) => _ = self.cut_short.insert(pid),
            // If the map is full, the samples are counted as lacking their script's frames.
            Feedback::CopyScripts(pid, plan) => _ = self.programs.set_script_plan(pid, plan),
        }
    }

    fn attach(&mut self, process: Option<Pid>, sites: &[(&Site, &Handler)]) -> Result<()> {
        let attached = self.probes.as_mut().context("no probes were planned")?.attach(
            &mut self.programs,
            process,
            sites,
        );
        attached.map_err(
            |error| if error.is::<aya::programs::ProgramError>() { in_one_line(error) } else { error },
        )
    }

    fn detach(&mut self, process: Pid) {
        self.probes.iter_mut().for_each(|probes| probes.detach(Some(process)));
    }

    fn kernel_function(&mut self, address: Address) -> Option<String> {
        let symbol = self.programs.kernel_symbol(address).ok().filter(|symbol| !symbol.starts_with("0x"))?;
        symbol.split(' ').next().map(String::from)
    }

    fn report(&self) -> CaptureReport {
        CaptureReport {
            method: Method::Assisted,
            event: self.clock.description(),
            rate: self.clock.rate,
            sees_kernel: true,
            names_kernel: self.names_kernel,
            // A core that slows down gives fewer cycles, which is no shortfall.
            pace: (!self.clock.is_hardware && !self.clock.counts_events())
                .then(|| Pace::OfAllTime(self.clock.rate.interval())),
            lost: Weight(self.programs.lost(wire::LOST_SAMPLES)),
            lost_waiting: Duration::from_nanos(self.programs.lost(wire::LOST_WAIT_NS)),
            lost_hits: self.programs.lost(wire::LOST_HITS),
            lost_hit_weight: Weight(self.programs.lost(wire::LOST_HIT_WEIGHT)),
            unsampled_hits: self.programs.lost(wire::UNSAMPLED_HITS),
            wait_timing: self.decoder.sampled_below.map_or(WaitTiming::Exact, WaitTiming::SampledBelow),
            throttles: self.rings.throttles,
        }
    }
}
