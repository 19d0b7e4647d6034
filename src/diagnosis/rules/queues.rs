//! The rule on tasks that queue, and the waits that no rule can judge.

use super::{Blame, of_threads};
use crate::diagnosis::activity::Cause;
use crate::diagnosis::evidence::{Program, Spent};
use crate::diagnosis::tasks::Waiters;
use crate::diagnosis::{Finding, Kind, Look};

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
    let mut threads: Vec<&Spent> = program.spent_where(|one| one.cause == Cause::QueueOrIdle);
    threads.retain(|one| one.activity.is_own);
    let most = Blame::among(&threads);
    let on_threads =
        threads.first().map(|_| say(of_threads(program.in_threads(most.time), "thread"), &most, "dump"));
    let on_tasks = program.tasks.in_doubt.iter().map(|waiters| {
        say(format!("{:.1} {}s", waiters.length, waiters.noun), &blame(waiters), "dump --tasks")
    });
    on_threads.into_iter().chain(on_tasks.take(1)).collect()
}
