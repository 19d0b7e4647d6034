//! The rules on memory.

use std::time::Duration;

use super::{Blame, of_threads, share};
use crate::diagnosis::activity::{Activity, Cause, KernelWork};
use crate::diagnosis::evidence::{Program, total};
use crate::diagnosis::{Finding, Kind, Look};
use crate::meters::vitals::Reading;
use crate::profile::role::RuntimeWork;
use crate::text::{bytes, counted, duration, percent};
use crate::units::Bytes;

fn managing(program: &Program, chores: &[RuntimeWork], min_share: f64, what: &str) -> Option<Finding> {
    const MIN_CPUS: f64 = 0.1;
    let under = program.times_where(|one| {
        one.runtime_work.is_some_and(|runtime_work| chores.contains(&runtime_work))
            && one.cause != Cause::Idle
    });
    let (time, running) =
        (total(under.iter().copied().filter(|one| one.activity.is_running())), program.running());
    // A collector's own threads do not say who makes their work.
    let has_callers = under.iter().any(|one| one.activity.is_own);
    let blame = Blame::among(&if has_callers { under } else { program.times_where(Activity::is_running) });
    let summary = format!(
        "{what} takes {} of its CPU time, which is {}; {} gives it the most work.",
        percent(share(time, running)),
        of_threads(program.in_threads(time), "CPU"),
        blame.function()
    );
    (program.in_threads(time) >= MIN_CPUS && share(time, running) >= min_share)
        .then(|| blame.finding(program, Kind::Gc, program.in_threads(running).max(1.2), Look::Cpu, summary))
}

pub fn collector(program: &Program) -> Option<Finding> {
    const MIN_SHARE: f64 = 0.25;
    managing(program, &[RuntimeWork::Collecting], MIN_SHARE, "the garbage collector")
}

pub fn allocator(program: &Program) -> Option<Finding> {
    const MIN_SHARE: f64 = 0.4;
    managing(program, &[RuntimeWork::Allocating], MIN_SHARE, "allocating and freeing")
        .filter(|_| collector(program).is_none())
}

/// Returns the growth, if the lowest reading of each quarter never falls, and rises at least twice. A heap may grow in steps.
fn steady_growth(readings: &[Reading]) -> Option<Bytes> {
    const QUARTERS: usize = 4;
    const MIN_STEP_SHARE: f64 = 0.1;
    let quarter =
        |index: usize| &readings[index * readings.len() / QUARTERS..(index + 1) * readings.len() / QUARTERS];
    let floors = (0..QUARTERS)
        .map(|index| quarter(index).iter().map(|one| one.private_memory.0).min())
        .collect::<Option<Vec<_>>>()?;
    let least = floors[QUARTERS - 1].saturating_sub(floors[0]) as f64 * MIN_STEP_SHARE;
    let rises = floors.windows(2).filter(|pair| pair[1].saturating_sub(pair[0]) as f64 > least).count();
    let is_steady = floors.is_sorted() && rises >= 2;
    is_steady.then_some(Bytes(
        readings.last()?.private_memory.0.saturating_sub(readings.first()?.private_memory.0),
    ))
}

pub fn growth(program: &Program) -> Option<Finding> {
    const MIN_GROWTH: Bytes = Bytes::mib(2);
    const MIN_A_SECOND: Bytes = Bytes::kib(512);
    /// A longer watch finds a slower leak.
    const ENOUGH_AT_ANY_RATE: Bytes = Bytes::mib(5);
    const MIN_WATCHED: Duration = Duration::from_secs(1);
    /// A busy runtime fills the heap that it has reserved, and its compilers' memory, so it has to grow by this part of itself.
    const BUSY_CPUS: f64 = 0.25;
    const MIN_SHARE_IF_BUSY: f64 = 0.5;
    const IMPORTANCE: f64 = 1.0;
    let grown = program
        .vitals
        .iter()
        .filter_map(|(pid, vitals)| Some((steady_growth(&vitals.readings)?, *pid, &vitals.readings)));
    let (growth, pid, readings) = grown.max_by_key(|(growth, ..)| *growth)?;
    let (first, last) = readings.first().zip(readings.last())?;
    let watched = Some(last.time - first.time).filter(|&watched| watched >= MIN_WATCHED)?;
    let rate = Bytes((growth.0 as f64 / watched.as_secs_f64()) as u64);
    let is_managed =
        program.spent.iter().any(|one| one.activity.runtime_work == Some(RuntimeWork::Collecting));
    let may_be_warming_up = is_managed
        && program.in_threads(program.running()) >= BUSY_CPUS
        && (growth.0 as f64) < MIN_SHARE_IF_BUSY * first.private_memory.0 as f64;
    let blame = Blame::among(&Vec::from_iter(&program.page_faults));
    let summary = format!(
        "its memory grew steadily by {} in {}, to {}{}.",
        bytes(growth),
        duration(watched),
        bytes(last.private_memory),
        if blame.spent.is_empty() {
            String::new()
        } else {
            format!(
                "; {} touches {} of the new pages",
                blame.function(),
                percent(share(blame.time, total(&program.page_faults)))
            )
        }
    );
    (growth >= MIN_GROWTH && (rate >= MIN_A_SECOND || growth >= ENOUGH_AT_ANY_RATE) && !may_be_warming_up)
        .then(|| Finding {
            processes: vec![pid],
            ..blame.finding(program, Kind::MemoryGrowth, IMPORTANCE, Look::PageFaults, summary)
        })
}

pub fn paging(program: &Program) -> Option<Finding> {
    const MIN_THREADS: f64 = 0.1;
    const MIN_SHARE: f64 = 0.1;
    let all =
        program.times_where(|one| matches!(one.cause, Cause::Paging | Cause::Running(KernelWork::Paging)));
    let (time, blame) = (total(all.iter().copied()), Blame::among(&all));
    let faults = program.increase(|reading| reading.major_faults);
    let summary = format!(
        "bringing pages in and reclaiming others takes {}, with {}, above all in {}.",
        of_threads(program.in_threads(time), "thread"),
        counted(faults, "major fault", "major faults"),
        blame.function()
    );
    let look = if faults > 0 { Look::MajorFaults } else { Look::Timeline };
    (program.in_threads(time) >= MIN_THREADS && share(time, program.running()) >= MIN_SHARE)
        .then(|| blame.finding(program, Kind::Paging, program.in_threads(time).max(0.6), look, summary))
}
