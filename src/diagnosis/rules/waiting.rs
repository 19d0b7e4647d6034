//! The rules on what threads wait for.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Blame, heaviest, of_threads, share};
use crate::diagnosis::activity::{Activity, Cause, KernelWork};
use crate::diagnosis::evidence::{ActivityTime, Hang, HangKind, Program, Queue, Turn, total};
use crate::diagnosis::{Finding, Kind, Look};
use crate::locks::Lock;
use crate::profile::role::{LockIdentity, RuntimeWork};
use crate::rows::File;
use crate::runtime::Awaited;
use crate::text::{counted, duration, percent};

const MAX_LISTED: usize = 4;
const OF_A_CYCLE: f64 = 1000.0;
const OF_A_HANG: f64 = 100.0;
/// Blocking counts from this part of one thread, if it is also this share of the program's running and blocking.
const MIN_BLOCKED: f64 = 0.2;
/// In an event loop it counts from this part, and is this much more important, since it holds up all that the loop serves.
const MIN_BLOCKED_IN_A_LOOP: f64 = 0.05;
const IN_A_LOOP: f64 = 2.0;

/// A lock that goes by its taker would only repeat the function that is blamed.
fn lock_name(lock: &Lock, blame: &Blame<'_>) -> String {
    match &lock.taker {
        Some(taker) if **taker == *blame.function() => format!("a {}", lock.kind.0),
        _ => lock.name.to_string(),
    }
}

pub fn deadlock(program: &Program) -> Option<Finding> {
    let hang = program.hang.as_ref()?;
    let waits = Vec::from_iter(hang.threads.iter().map(|(wait, _)| &**wait));
    let count = counted(waits.len() as u64, "thread", "threads");
    let (summary, importance) = match hang.kind {
        HangKind::Cycle => (format!("a deadlock of {count}: {}.", waits.join("; ")), OF_A_CYCLE),
        HangKind::Standstill => {
            let listed = waits[..waits.len().min(MAX_LISTED)].join("; ");
            (
                format!(
                    "{count} waited for locks throughout, and no thread is left to let go of them: {listed}."
                ),
                OF_A_HANG,
            )
        }
        HangKind::LongHold(_) => return None,
    };
    let blame = Blame::among(&[&hang.threads.first()?.1]);
    Some(Finding {
        processes: vec![hang.pid],
        ..blame.finding(program, Kind::Deadlock, importance, Look::Dump, summary)
    })
}

fn long_hold(program: &Program) -> Option<Finding> {
    let Some(Hang { pid, kind: HangKind::LongHold(holder), threads }) = &program.hang else { return None };
    let blame = Blame::among(&Vec::from_iter(threads.iter().map(|(_, wait)| wait)));
    const UNKNOWN_HOLDER: &str = ". Nothing shows who holds it, or whether it will be let go";
    let summary = format!(
        "{} for a lock throughout; {} has waited at least {} for {}{}.",
        counted(threads.len() as u64, "thread waited", "threads waited"),
        blame.function(),
        duration(blame.spent.iter().map(|one| one.time).max()?),
        lock_name(&blame.most(|one| &one.activity.lock)?, &blame),
        holder.as_ref().map_or(UNKNOWN_HOLDER.into(), |holder| format!(", held by {holder}"))
    );
    let finding = blame.finding(program, Kind::Lock, threads.len() as f64, Look::Dump, summary);
    Some(Finding { processes: vec![*pid], ..finding })
}

/// Returns the number of threads that are blocked on average, if that matters.
fn blocked(program: &Program, spent: &[&ActivityTime]) -> Option<f64> {
    let (time, in_loop) = (total(spent.iter().copied()), spent.iter().map(|one| one.in_loop).sum());
    let is_much =
        program.in_threads(time) >= MIN_BLOCKED && share(time, time + program.running()) >= MIN_BLOCKED;
    (is_much
        || program.in_threads(in_loop) >= MIN_BLOCKED_IN_A_LOOP
            && share(in_loop, in_loop + program.running()) >= MIN_BLOCKED_IN_A_LOOP)
        .then(|| program.in_threads(time))
}

fn average(spent: &[&ActivityTime]) -> Duration {
    total(spent.iter().copied()).div_f64(spent.iter().map(|one| one.waits).sum::<f64>().max(1.0))
}

/// A commit has to wait for the disk, and so is a finding only if that is slow.
fn without_quick_commits(mut spent: Vec<&ActivityTime>) -> Vec<&ActivityTime> {
    const SLOW_COMMIT: Duration = Duration::from_millis(20);
    spent.retain(|one| {
        one.activity.runtime_work != Some(RuntimeWork::Committing) || average(&[one]) >= SLOW_COMMIT
    });
    spent
}

/// A hold that outlasts the recording has no waker to name its holder, so a dump has to tell of it.
pub fn lock(program: &Program) -> Option<Finding> {
    const CLEARLY_MORE: f64 = 1.5;
    match (long_hold(program), contention(program)) {
        (Some(hold), Some(all)) if all.importance > CLEARLY_MORE * hold.importance => Some(all),
        (hold, all) => hold.or(all),
    }
}

fn contention(program: &Program) -> Option<Finding> {
    let all = without_quick_commits(program.times_where(|one| one.cause == Cause::Lock));
    let (count, blame) = (blocked(program, &all)?, Blame::among(&heaviest(&all, |one| &one.activity.lock)));
    let lock = blame.most(|one| &one.activity.lock)?;
    let is_of_interpreter = lock.kind.1 == LockIdentity::Interpreter;
    // Whoever runs holds an interpreter's lock.
    let running =
        is_of_interpreter.then(|| Blame::among(&program.times_where(Activity::is_running)).function().into());
    let holder = running.or_else(|| blame.most(|one| &one.activity.holder));
    let summary = format!(
        "on average {} waited for locks, most of it in {} for {}{}{}.",
        of_threads(count, "thread"),
        blame.function(),
        if is_of_interpreter { "the " } else { "" },
        lock_name(&lock, &blame),
        holder.map(|holder| format!(", held by {holder}")).unwrap_or_default()
    );
    Some(blame.finding(program, Kind::Lock, count.max(1.0), Look::Locks, summary))
}

pub fn queue(program: &Program) -> Option<Finding> {
    let all = program.times_where(|one| one.cause == Cause::Queue);
    let (count, blame) = (blocked(program, &all)?, Blame::among(&all));
    let summary = format!(
        "on average {} queued for a resource, such as a pooled connection, most of it in {}.",
        of_threads(count, "thread"),
        blame.function()
    );
    Some(blame.finding(program, Kind::Queue, count, Look::Waits, summary))
}

pub fn task_queues(program: &Program) -> Option<Finding> {
    let findings = program.queues.iter().filter_map(|queue| task_queue(program, queue));
    findings.max_by(|one, other| one.importance.total_cmp(&other.importance))
}

fn task_queue(program: &Program, queue: &Queue) -> Option<Finding> {
    let (kind, least, awaited) = match queue.awaited {
        Awaited::Mutex => (Kind::Lock, 0.7, "waited for a mutex"),
        Awaited::Pool => (Kind::Queue, 0.7, "queued for a pooled connection or a semaphore"),
        // Each stage of a pipeline waits for the next.
        Awaited::Channel => (Kind::Queue, 3.0, "queued on a channel"),
    };
    let noun = queue.noun;
    let finding = if queue.deadlocked.is_empty() {
        let blame = Blame::among(&Vec::from_iter(&queue.waiters));
        let summary = format!(
            "on average {:.1} {noun}s {awaited}, most of them in {}.{}",
            queue.length,
            blame.function(),
            if queue.is_stuck {
                " At least one waited at every look, but no cycle of holders was found."
            } else {
                ""
            }
        );
        (queue.length >= least).then(|| blame.finding(program, kind, queue.length, Look::Tasks, summary))?
    } else {
        let blame = Blame::among(&Vec::from_iter(&queue.deadlocked));
        let functions =
            BTreeSet::from_iter(queue.deadlocked.iter().filter_map(|one| one.activity.function().cloned()));
        let summary = format!(
            "{} for a mutex in a cycle of holders, in {}.",
            counted(queue.deadlocked.len() as u64, &format!("{noun} waits"), &format!("{noun}s wait")),
            Vec::from_iter(functions.into_iter().take(MAX_LISTED)).join(" and ")
        );
        blame.finding(program, Kind::Deadlock, OF_A_HANG.max(queue.length), Look::Tasks, summary)
    };
    Some(Finding { processes: vec![queue.pid], ..finding })
}

fn blocking(
    program: &Program,
    kind: Kind,
    all: &[&ActivityTime],
    object: impl Fn(&File) -> Option<String>,
) -> Option<Finding> {
    let count = blocked(program, all)?;
    let in_loops = Vec::from_iter(all.iter().copied().filter(|one| one.in_loop > one.time / 2));
    let is_in_loop = program.in_threads(total(in_loops.iter().copied())) >= MIN_BLOCKED_IN_A_LOOP;
    let blame = Blame::among(if is_in_loop { &in_loops } else { all });
    let object = blame.most(|one| &one.activity.file).and_then(|file| object(&file));
    let summary = format!(
        "{} {} on {}, {} at a time; that takes {}.",
        blame.function(),
        if is_in_loop { "blocks its event loop" } else { "blocks" },
        object.unwrap_or(if kind == Kind::Disk { "storage" } else { "a peer" }.into()),
        duration(average(&blame.spent)),
        of_threads(count, "thread")
    );
    Some(blame.finding(
        program,
        kind,
        count.max(0.6) + if is_in_loop { IN_A_LOOP } else { 0.0 },
        Look::Waits,
        summary,
    ))
}

pub fn disk(program: &Program) -> Option<Finding> {
    let all = without_quick_commits(program.times_where(|one| one.cause == Cause::Disk));
    blocking(program, Kind::Disk, &all, |file| file.path().map(String::from))
}

pub fn network(program: &Program) -> Option<Finding> {
    const SLOW_PEER: Duration = Duration::from_millis(2);
    /// One long wait may be meant to be long.
    const OF_ONE_LONG_WAIT: f64 = 0.3;
    let connection = |file: &File| program.connections.get(file);
    let is_long = |one: &ActivityTime| average(&[one]) >= program.length.mul_f64(0.9);
    let mut all = program.times_where(|one| one.cause == Cause::Network);
    all.retain(|one| match one.activity.file.as_ref().and_then(connection) {
        _ if average(&[one]) < SLOW_PEER => false,
        // A thread that waits for its own client has nothing to do.
        Some(connection) if connection.is_accepted => !one.in_loop.is_zero(),
        // One that has asked for nothing only listens for news.
        Some(connection) => connection.has_asked != Some(false),
        None => !is_long(one),
    });
    let peer = |file: &File| Some(connection(file)?.peer.to_string());
    let repeated = Vec::from_iter(all.iter().copied().filter(|one| !is_long(one)));
    blocking(program, Kind::Network, &repeated, peer).or_else(|| {
        Some(Finding { importance: OF_ONE_LONG_WAIT, ..blocking(program, Kind::Network, &all, peer)? })
    })
}

pub fn stall(program: &Program) -> Option<Finding> {
    /// A loop that is only busy polls without sleeping, and so seems to have long turns. Those are full of the network.
    const MAX_NETWORK_SHARE: f64 = 0.1;
    const MIN_SHARE_OF_ONE_FUNCTION: f64 = 0.3;
    const ENOUGH_ALONE: Duration = Duration::from_millis(500);
    let is_real = |turn: &&Turn| {
        let (all, length) = (Vec::from_iter(&turn.spent), total(&turn.spent));
        let on_network = total(
            all.iter().copied().filter(|one| one.activity.cause == Cause::Running(KernelWork::Network)),
        );
        share(on_network, length) < MAX_NETWORK_SHARE
            && share(Blame::among(&all).time, length) >= MIN_SHARE_OF_ONE_FUNCTION
    };
    let turns = Vec::from_iter(program.slow_turns.iter().filter(is_real));
    let slowest = turns
        .iter()
        .max_by_key(|turn| total(&turn.spent))
        .filter(|turn| turns.len() > 1 || total(&turn.spent) >= ENOUGH_ALONE)?;
    let all = Vec::from_iter(turns.iter().flat_map(|turn| &turn.spent));
    let (blame, count) = (Blame::among(&all), program.in_threads(total(all.iter().copied())));
    let usual = &heaviest(&blame.spent, |one| one.activity.is_running()).first()?.activity;
    let summary = format!(
        "an event loop was held up for {} of the time, in {} of up to {}, while {} {}.",
        percent(count.min(1.0)),
        counted(turns.len() as u64, "slow turn", "slow turns"),
        duration(total(&slowest.spent)),
        blame.function(),
        if usual.is_running() { "ran" } else { "waited" }
    );
    Some(Finding {
        during: Some(slowest.during.clone()),
        ..blame.finding(program, Kind::Stall, count + IN_A_LOOP / 2.0, Look::EventLoop, summary)
    })
}
