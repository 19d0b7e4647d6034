//! The rules on what threads run, and on what keeps them from running.

use std::time::Duration;

use super::{Blame, of_threads, share};
use crate::diagnosis::activity::{Activity, Cause, KernelWork};
use crate::diagnosis::evidence::{Program, total};
use crate::diagnosis::{Finding, Kind, Look};
use crate::profile::role::RuntimeWork;
use crate::text::{counted, duration, grouped, percent, printable_path};

fn busiest(program: &Program) -> Blame<'_> {
    Blame::among(&program.times_where(Activity::is_running))
}

pub fn cpu(program: &Program) -> Option<Finding> {
    const MIN_CPUS: f64 = 0.4;
    const SATURATED: f64 = 0.9;
    const SPINNING_SHARE: f64 = 0.5;
    /// Running is what a program is for, so any other trouble of the same size comes first.
    const DISCOUNT: f64 = 0.5;
    let (running, blame) = (program.running(), busiest(program));
    let cpus = Some(program.in_threads(running)).filter(|&cpus| cpus >= MIN_CPUS)?;
    let spinning = total(
        blame.spent.iter().copied().filter(|one| one.activity.runtime_work == Some(RuntimeWork::Spinning)),
    );
    let saturated = program.threads.iter().filter(|&&time| program.in_threads(time) >= SATURATED).count();
    let summary = format!(
        "it uses {}, and {} {} {} of that{}.",
        of_threads(cpus, "CPU"),
        blame.function(),
        if share(spinning, blame.time) >= SPINNING_SHARE { "spins for" } else { "takes" },
        percent(share(blame.time, running)),
        match (saturated, program.threads.len()) {
            (1, all @ 2..) if program.processes.len() == 1 =>
                format!("; only one of its {all} threads is saturated"),
            _ => String::new(),
        }
    );
    Some(blame.finding(program, Kind::Cpu, DISCOUNT * cpus, Look::Cpu, summary))
}

pub fn throttled(program: &Program) -> Option<Finding> {
    const MIN_SHARE_OF_PERIODS: f64 = 0.1;
    const MIN_HELD_BACK: f64 = 0.05;
    const IMPORTANCE: f64 = 10.0;
    let quota = program
        .vitals
        .iter()
        .filter_map(|(_, vitals)| vitals.throttling.as_ref())
        .max_by_key(|one| one.throttled_periods)?;
    let held = program.in_threads(total(program.times_where(|one| one.cause == Cause::Runnable)));
    let (often, blame) = (quota.throttled_periods as f64 / quota.periods.max(1) as f64, busiest(program));
    let summary = format!(
        "the CPU quota of {} ran out in {} of its periods, which held back {}; {} uses the most.",
        printable_path(&quota.cgroup),
        percent(often),
        of_threads(held, "thread"),
        blame.function()
    );
    (often >= MIN_SHARE_OF_PERIODS && held >= MIN_HELD_BACK)
        .then(|| blame.finding(program, Kind::Throttled, IMPORTANCE + held, Look::Cpu, summary))
}

pub fn starved(program: &Program) -> Option<Finding> {
    const MIN_QUEUED: f64 = 0.3;
    const MIN_QUEUED_BY_RUNNING: f64 = 0.9;
    /// A shorter wait is for a peer that was just woken, and not for another's time slice.
    const TIME_SLICE: Duration = Duration::from_micros(1500);
    /// Past this share of its CPUs, the target queues behind itself.
    const MAX_OWN_SHARE: f64 = 0.7;
    let queued = program.times_where(|one| one.cause == Cause::Runnable);
    // Where a thread is preempted says less than where it runs, since that is mostly at a system call.
    let (time, blame) = (total(queued.iter().copied()), busiest(program));
    let average = time.div_f64(queued.iter().map(|one| one.waits).sum::<f64>().max(1.0));
    let cpus = program.vitals.iter().map(|(_, vitals)| vitals.allowed_cpus).max()?;
    let is_starved = program.in_threads(time) >= MIN_QUEUED
        && share(time, program.running()) >= MIN_QUEUED_BY_RUNNING
        && average >= TIME_SLICE
        && program.in_threads(program.running_in_all) < MAX_OWN_SHARE * f64::from(cpus);
    let summary = format!(
        "it waited {} for a CPU and ran for {}, since other processes have the {} that it may use; {} is held up most.",
        duration(time),
        duration(program.running()),
        counted(cpus.into(), "CPU", "CPUs"),
        blame.function()
    );
    is_starved.then(|| {
        blame.finding(program, Kind::Starved, program.in_threads(time).max(0.6), Look::Runnable, summary)
    })
}

pub fn syscalls(program: &Program) -> Option<Finding> {
    const MIN_CPUS: f64 = 0.05;
    const MIN_SHARE_OF_RUNNING: f64 = 0.15;
    const TINY_BYTES: u64 = 64;
    const MANY_A_SECOND: f64 = 10_000.0;
    let mut small = program.running_as(KernelWork::SmallCall);
    small.retain(|one| one.activity.runtime_work.is_none());
    let (blame, running) = (Blame::among(&small), program.running());
    let in_function = total(program.times_where(|one| {
        one.is_running() && one.function().is_some_and(|name| &**name == blame.function())
    }));
    // A server's calls for the network are its work.
    let is_storm = program.in_threads(blame.time) >= MIN_CPUS
        && share(blame.time, running) >= MIN_SHARE_OF_RUNNING
        && blame.time > total(program.running_as(KernelWork::Network));
    let call = blame.most(|one| &one.activity.call);
    let (calls, moved) =
        (program.increase(|reading| reading.calls), program.increase(|reading| reading.moved.0));
    let (rate, each) = (calls as f64 / program.length.as_secs_f64(), moved / calls.max(1));
    let summary = format!(
        "{} spends {} of its time in short system calls{}{}.",
        blame.function(),
        percent(share(blame.time, in_function)),
        call.as_ref().map(|call| format!(", above all {call}")).unwrap_or_default(),
        match rate >= MANY_A_SECOND && each <= TINY_BYTES {
            true => format!(
                "; there are {} reads and writes a second, of {} each",
                grouped(rate as u64),
                counted(each, "byte", "bytes")
            ),
            false => String::new(),
        }
    );
    is_storm.then(|| {
        blame.finding(
            program,
            Kind::Syscalls,
            program.in_threads(in_function),
            Look::SystemCall(call.and_then(|name| name.parse().ok())),
            summary,
        )
    })
}

pub fn churn(program: &Program) -> Option<Finding> {
    const MIN_A_SECOND: f64 = 20.0;
    const IMPORTANCE: f64 = 1.5;
    let forks = program.forks;
    let (count, what) = (forks.processes, "processes").max((forks.threads, "threads"));
    let rate = Some(count as f64 / program.length.as_secs_f64()).filter(|&rate| rate >= MIN_A_SECOND)?;
    let blame = Blame::among(&program.times_where(|one| one.runtime_work == Some(RuntimeWork::Spawning)));
    let blame = if blame.spent.is_empty() { busiest(program) } else { blame };
    let summary =
        format!("{} {what} start each second, above all from {}.", grouped(rate as u64), blame.function());
    Some(blame.finding(program, Kind::Churn, IMPORTANCE, Look::Timeline, summary))
}
