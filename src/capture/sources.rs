//! Choosing the best source that this user may have.

use std::sync::OnceLock;

use anyhow::{Result, bail};

use super::bpf::listing::ThreadLister;
use super::kernel::Kernel;
use super::perf_event::clock::Clock;
use super::perf_event::nmi::Hazard;
use super::{CapturePlan, Source, bpf, perf_event, plain};
use crate::machine::{Machine, rights};
use crate::scope::Scope;
use crate::units::Pid;
use crate::warning::Warning;

/// Where events come from. The replay tests put a saved capture in the kernel's place, as they do for the host.
pub trait Sources: Send + Sync {
    /// Adds to `warnings` what the user should know of the source.
    fn open(&self, scope: &Scope, plan: &CapturePlan, warnings: &mut Vec<Warning>)
    -> Result<Box<dyn Source>>;

    /// Without a lister, threads are read through the host alone.
    fn thread_lister(&self, _: Pid) -> Result<ThreadLister> {
        bail!("these sources cannot list threads")
    }
}

pub struct LiveSources;

static SOURCES: OnceLock<&'static dyn Sources> = OnceLock::new();

pub fn sources() -> &'static dyn Sources {
    *SOURCES.get_or_init(|| &LiveSources)
}

/// Has an effect only before the first source is opened.
pub fn replace_sources(sources: &'static dyn Sources) {
    let _ = SOURCES.set(sources);
}

impl Sources for LiveSources {
    fn open(
        &self,
        scope: &Scope,
        plan: &CapturePlan,
        warnings: &mut Vec<Warning>,
    ) -> Result<Box<dyn Source>> {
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
        if plan
            .counter
            .as_ref()
            .is_some_and(|(counter, _)| counter.is_hardware() && counter.asks_for_precision)
        {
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

    fn thread_lister(&self, pid: Pid) -> Result<ThreadLister> {
        ThreadLister::open(pid, &Machine::this())
    }
}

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
