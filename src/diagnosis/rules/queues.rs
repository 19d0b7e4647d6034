//! The rule on tasks that queue, and the waits that no rule can judge.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Blame, of_threads};
use crate::diagnosis::activity::Cause;
use crate::diagnosis::evidence::{ActivityTime, Program, Waiters};
use crate::diagnosis::{Finding, Kind, Look};
use crate::text::counted;

fn blame(waiters: &Waiters) -> Blame<'_> {
    Blame::among(&Vec::from_iter(&waiters.stacks))
}

pub fn tasks(program: &Program) -> Option<Finding> {
    const LEAST: f64 = 0.7;
    let all = &program.tasks.queued;
    let longest = all.iter().max_by(|one, other| one.length.total_cmp(&other.length))?;
    let (length, blame) = (all.iter().map(|waiters| waiters.length).sum::<f64>(), blame(longest));
    let summary = format!(
        "on average {length:.1} {}s queued for a resource, such as a pooled connection, most of them in {}.",
        longest.noun,
        blame.function()
    );
    let finding = blame.finding(program, Kind::Queue, length, Look::Tasks, summary);
    (length >= LEAST).then(|| Finding { processes: vec![longest.pid], ..finding })
}

/// Says which waits may be queues for a resource, though they give no finding.
pub fn doubts(program: &Program) -> Vec<String> {
    let say = |count: String, blame: &Blame<'_>, command: &str| {
        format!(
            "whether {count} in {} wait for work or for a resource, since both look alike: profile {command} shows where they wait",
            blame.function()
        )
    };
    let mut threads: Vec<&ActivityTime> = program.times_where(|one| one.cause == Cause::QueueOrIdle);
    threads.retain(|one| one.activity.is_own);
    let most = Blame::among(&threads);
    let on_threads =
        threads.first().map(|_| say(of_threads(program.in_threads(most.time), "thread"), &most, "dump"));
    let on_tasks = program.tasks.in_doubt.iter().map(|waiters| {
        say(format!("{:.1} {}s", waiters.length, waiters.noun), &blame(waiters), "dump --tasks")
    });
    on_threads
        .into_iter()
        .chain(on_tasks.take(1))
        .chain(open_ended(program))
        .chain(lone_tasks(program))
        .collect()
}

/// Names the functions with the most waiters.
fn places(waits: &[ActivityTime]) -> String {
    const MAX_NAMED: usize = 4;
    let mut counts = BTreeMap::<&str, usize>::new();
    waits
        .iter()
        .filter_map(|one| one.activity.function())
        .for_each(|name| *counts.entry(name).or_default() += 1);
    let mut names = Vec::from_iter(counts.keys().copied());
    names.sort_by_key(|name| Reverse(counts[name]));
    let rest = if names.len() > MAX_NAMED { " and elsewhere" } else { "" };
    names.truncate(MAX_NAMED);
    names.join(" and ") + rest
}

fn open_ended(program: &Program) -> Option<String> {
    let waits = &program.open_ended;
    (!waits.is_empty()).then(|| {
        format!(
            "whether anything will wake {} of {} that waited throughout, with no timeout, in {}: profile dump shows the waits",
            counted(waits.len() as u64, "thread", "threads"),
            program.name,
            places(waits)
        )
    })
}

fn lone_tasks(program: &Program) -> Option<String> {
    let waiters = program.tasks.alone.first()?;
    Some(format!(
        "who holds the locks or semaphores for which {:.1} {}s waited on average, in {}, and whether they will be let go: profile dump --tasks shows the waits",
        waiters.length,
        waiters.noun,
        places(&waiters.stacks)
    ))
}
