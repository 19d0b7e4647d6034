//! What the BPF programs are told before they are loaded.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result};

use super::wire::{self, Settings};
use crate::capture::kernel::Kernel;
use crate::capture::perf_event::clock::Clock;
use crate::capture::{CapturePlan, Pacing, ProbeSettings};
use crate::host::host;
use crate::machine::Machine;
use crate::scope::Scope;

/// `HIT_WINDOW_NS` in `c/pacing.h`.
const WINDOWS_A_SECOND: u32 = 10;
/// Up to this rate, and in bursts of up to this many, every allocation or read is kept.
const EXACT_HITS_A_SECOND: u32 = 25_000;
const EXACT_HITS_IN_A_BURST: u32 = 200_000;
const SAMPLED_HITS_A_SECOND: u32 = 10_000;
/// The same for the stacks of events that are counted after a filter.
const STACKS_A_SECOND: u32 = 1000;
const STACKS_IN_A_BURST: u32 = 2000;

/// Deep stacks may take one part in this many of the target's time; `SHARE_SHIFT` in `c/budget.h`.
const BUDGET_PARTS: u32 = 64;
/// This much of the budget can be saved up on a CPU. Hits come in bursts, which should be exact.
const CREDIT: Duration = Duration::from_millis(2);
const CREDIT_FOR_HITS: Duration = Duration::from_millis(20);

/// `enum program_kind` in `c/workspace.h`, without and with probes.
const WORKSPACES_A_CPU: [u32; 2] = [3, 7];
/// For threads that are preempted in the middle of a user-space probe. It has to be a power of two.
const SPARE_WORKSPACES: u32 = 256;

pub fn of(scope: &Scope, plan: &CapturePlan, clock: &Clock, machine: &Machine) -> Result<Settings> {
    const RING_TRIES_IN_NMI: u32 = 8;
    // The other half is for the kernel's own part of the interrupt.
    let nmi_budget = (machine.time_allowed_for_a_sample() / 2).max(Duration::from_nanos(1));
    let is_retried = clock.is_hardware && Kernel::running().gives_up_on_a_locked_ring_in_nmi();
    // A user who asks for more than the default rate has asked for more deep stacks too.
    let tick_allowance = clock.rate.interval().max(Duration::from_millis(1)) / BUDGET_PARTS;
    let max_credit = if plan.probes.is_some() { CREDIT_FOR_HITS } else { CREDIT }.max(tick_allowance);
    /// With more CPUs than this, the first ring would soon be too small.
    const FEW_CPUS: usize = 8;
    // Such a recording has one program that writes, which can be replaced as it goes on.
    let only_samples = !plan.times_waits && plan.probes.is_none();
    Ok(Settings {
        ring_can_grow: (only_samples && !plan.has_fixed_period() && machine.online_cpus().len() <= FEW_CPUS)
            .into(),
        scope: match scope {
            Scope::Processes(_) => wire::SCOPE_PROCESSES,
            Scope::Cgroup(..) => wire::SCOPE_CGROUP,
            Scope::Machine => wire::SCOPE_MACHINE,
        },
        follow_children: scope.processes().is_some_and(|set| set.follow_children).into(),
        pid_namespace: std::fs::metadata("/proc/self/ns/pid").context("cannot tell the PID namespace")?.ino()
            as u32,
        copy_user_stacks: plan.copy_user_stacks.into(),
        times_waits: plan.times_waits.into(),
        tick_allowance_ns: tick_allowance.as_nanos() as u32,
        max_credit_ns: max_credit.as_nanos() as u32,
        has_thread_table: (plan.times_waits && !Kernel::running().allocates_safely_in_tracing()).into(),
        counts_events: clock.counts_events().into(),
        own_pid: host().own_pid().0,
        first_spare: 1 + machine.cpu_numbers() * WORKSPACES_A_CPU[usize::from(plan.probes.is_some())],
        spares: if plan.probes.is_some_and(|probes| probes.has_user_probes) { SPARE_WORKSPACES } else { 1 },
        ring_tries: if is_retried { RING_TRIES_IN_NMI } else { 1 },
        nmi_budget_ns: if clock.is_hardware { nmi_budget.as_nanos() as u64 } else { 0 },
        interval_ns: clock.rate.interval().as_nanos() as u64,
        ..match &plan.probes {
            Some(probes) => for_probes(probes),
            None if clock.is_software_at_a_rate() => paced(Pacing::About(clock.rate)),
            None => Settings::default(),
        }
    })
}

fn paced(pacing: Pacing) -> Settings {
    let mut settings = Settings { max_shift: 31, ..Settings::default() };
    let mut budget = |exact: u32, burst, sampled: u32| {
        settings.hits_per_window = exact.div_ceil(WINDOWS_A_SECOND);
        (settings.hits_in_a_burst, settings.sampled_per_window) = (burst, sampled.div_ceil(WINDOWS_A_SECOND));
    };
    match pacing {
        Pacing::All => {}
        Pacing::About(rate) => budget(rate.get(), 0, rate.get()),
        Pacing::WithinBudget => budget(EXACT_HITS_A_SECOND, EXACT_HITS_IN_A_BURST, SAMPLED_HITS_A_SECOND),
        Pacing::StacksForOneIn(period) => {
            budget(STACKS_A_SECOND, STACKS_IN_A_BURST, STACKS_A_SECOND);
            settings.max_shift = settings.max_shift.min(period.ilog2());
        }
        Pacing::OneIn(period) => settings.period = period,
    }
    settings
}

fn for_probes(probes: &ProbeSettings) -> Settings {
    Settings {
        counts_repeats: probes.counts_repeats.into(),
        has_quota: (probes.pacing == Pacing::WithinBudget).into(),
        tracks_frees: probes.tracks_frees.into(),
        file_kinds: probes.file_kinds,
        times_io: probes.times_io.into(),
        names_files: probes.names_files.into(),
        ..paced(probes.pacing)
    }
}
