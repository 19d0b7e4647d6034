//! Each rule is a pure function of one program's evidence. Its thresholds are beside it, and in `docs/reference/diagnose.md`.

mod memory;
mod queues;
mod running;
mod waiting;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

pub use self::queues::doubts;
use super::evidence::{ActivityTime, Program, total};
use super::{Finding, Kind, Look};
use crate::text::percent;

pub const ALL: [fn(&Program) -> Option<Finding>; 17] = [
    waiting::deadlock,
    waiting::lock,
    waiting::queue,
    queues::tasks,
    waiting::task_queues,
    waiting::disk,
    waiting::network,
    waiting::stall,
    running::throttled,
    running::starved,
    running::cpu,
    running::syscalls,
    running::churn,
    memory::collector,
    memory::allocator,
    memory::growth,
    memory::paging,
];

/// Returns the part with the most time, among those that `key` tells apart.
fn heaviest<'a, Key: Ord>(
    spent: &[&'a ActivityTime],
    key: impl Fn(&'a ActivityTime) -> Key,
) -> Vec<&'a ActivityTime> {
    let mut parts = BTreeMap::<Key, Vec<&ActivityTime>>::new();
    spent.iter().for_each(|one| parts.entry(key(one)).or_default().push(one));
    parts.into_values().max_by_key(|part| total(part.iter().copied())).unwrap_or_default()
}

/// The function that has the most of some time. It is one of the user's, if they have any of that.
#[derive(Default)]
struct Blame<'a> {
    spent: Vec<&'a ActivityTime>,
    time: Duration,
}

impl<'a> Blame<'a> {
    fn among(spent: &[&'a ActivityTime]) -> Self {
        let own = Vec::from_iter(spent.iter().copied().filter(|one| one.activity.is_own));
        let spent = heaviest(if own.is_empty() { spent } else { &own }, |one| one.activity.function());
        Self { time: total(spent.iter().copied()), spent }
    }

    fn function(&self) -> &str {
        self.spent.first().and_then(|one| one.activity.function()).map_or("code without a stack", |name| name)
    }

    /// Returns the value of `part` that has the most time.
    fn most<T: Ord + Clone + 'a>(&self, part: impl Fn(&'a ActivityTime) -> &'a Option<T>) -> Option<T> {
        let known = Vec::from_iter(self.spent.iter().copied().filter(|one| part(one).is_some()));
        part(heaviest(&known, &part).first()?).clone()
    }

    fn finding(
        &self,
        program: &Program,
        kind: Kind,
        importance: f64,
        look: Look,
        summary: String,
    ) -> Finding {
        let mut processes = Vec::from_iter(program.processes.keys().copied());
        processes.sort_by_key(|pid| Reverse(program.processes[pid]));
        let stack = heaviest(&self.spent, |one| &one.activity.stack)
            .first()
            .map(|one| one.activity.stack.clone())
            .unwrap_or_default();
        Finding {
            kind,
            summary: format!("{}: {summary}", program.name),
            stack,
            importance,
            look,
            processes,
            during: None,
        }
    }
}

fn share(part: Duration, whole: Duration) -> f64 {
    part.div_duration_f64(whole.max(Duration::from_micros(1)))
}

/// Says how much of one thread, or how many of them.
fn of_threads(count: f64, one: &str) -> String {
    if count < 1.05 {
        format!("{} of a {one}", percent(count.min(1.0)))
    } else {
        format!("{count:.1} {one}s")
    }
}
