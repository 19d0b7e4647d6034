//! Single waits in their order of time, for an analysis that can relate them only once their stacks have names.

use std::ops::Range;

use crate::stacks::PendingStack;
use crate::units::{Task, Timestamp, Weight};

/// This keeps the log within about 25 MB.
const MAX_WAITS: usize = 1 << 18;

/// The call that ended a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Waking {
    pub time: Timestamp,
    pub by: Task,
    /// The waker itself came back from a futex then, having been woken by another thread.
    pub handed_over_at: Option<Timestamp>,
    pub is_on_same_futex: bool,
}

impl Waking {
    pub fn of(waker: &PendingStack) -> Self {
        let user = waker.raw.as_ref().and_then(|raw| raw.user.as_ref());
        Self {
            time: waker.time,
            by: waker.task.id,
            handed_over_at: user.and_then(|user| user.handed_over_at),
            is_on_same_futex: user.is_some_and(|user| user.wakes_same_futex),
        }
    }
}

#[derive(Clone, Debug)]
pub struct LoggedWait<Stack> {
    pub task: Task,
    pub stack: Stack,
    /// It ends when the thread has a CPU again.
    pub during: Range<Timestamp>,
    /// This is more than its length if it stands for other waits too.
    pub weight: Weight,
    pub waking: Option<Waking>,
}

impl<Stack> LoggedWait<Stack> {
    pub fn with_stack<Other>(&self, stack: Other) -> LoggedWait<Other> {
        let Self { task, weight, waking, .. } = *self;
        LoggedWait { task, stack, during: self.during.clone(), weight, waking }
    }
}

/// Returns a function that keeps each weight of `unit` or more. The lighter ones are laid end to end and cut into strata of
/// `unit`, each of which has one point that stands for it. The point is random, so that it cannot keep step with a loop.
pub fn sampler(unit: Weight) -> impl FnMut(Weight) -> Option<Weight> {
    let unit = unit.0.max(1);
    let (mut passed, mut point) = (0, fastrand::u64(..unit));
    move |Weight(weight)| {
        if weight >= unit {
            return Some(Weight(weight));
        }
        let mut points = u64::from((passed..passed + weight).contains(&point));
        passed += weight;
        if passed >= unit {
            (passed, point) = (passed - unit, fastrand::u64(..unit));
            points += u64::from(point < passed);
        }
        (points > 0).then_some(Weight(points * unit))
    }
}

pub struct WaitLog<Stack>(Vec<LoggedWait<Stack>>);

impl<Stack> Default for WaitLog<Stack> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<Stack> WaitLog<Stack> {
    pub fn push(&mut self, wait: LoggedWait<Stack>) {
        if self.0.len() >= MAX_WAITS {
            self.thin();
        }
        self.0.push(wait);
    }

    /// Samples the lighter waits in proportion to their weights, which takes out at least a quarter of all.
    fn thin(&mut self) {
        let mut weights = Vec::from_iter(self.0.iter().map(|wait| wait.weight.0));
        let unit = weights.select_nth_unstable(self.0.len() / 2).1.saturating_mul(2);
        let mut sample = sampler(Weight(unit));
        self.0.retain_mut(|wait| sample(wait.weight).map(|weight| wait.weight = weight).is_some());
    }

    /// Returns the waits in the order in which they ended.
    pub fn finish<Other>(self, convert: impl Fn(&Stack) -> Other) -> Vec<LoggedWait<Other>> {
        let mut waits = Vec::from_iter(self.0.iter().map(|wait| wait.with_stack(convert(&wait.stack))));
        waits.sort_by_key(|wait| wait.during.end);
        waits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_that_alternate_are_sampled_alike() {
        let (mut sample, mut kept) = (sampler(Weight(20)), [0; 2]);
        for index in 0..20_000 {
            kept[index % 2] += sample(Weight(10)).map_or(0, |weight| weight.0);
        }
        // The standard deviation of each is 1,000.
        assert!(kept[0] + kept[1] == 200_000 && kept[0].abs_diff(100_000) < 7000, "{kept:?}");
    }

    #[test]
    fn a_full_log_keeps_its_long_waits_and_the_weight_of_the_others() {
        let mut log = WaitLog::default();
        for index in 0..1_000_000 {
            let is_long = index % 1000 == 0;
            let (during, weight) = (Timestamp(0)..Timestamp(index), Weight(if is_long { 5000 } else { 10 }));
            log.push(LoggedWait { task: Task::new(1, 1), stack: is_long, during, weight, waking: None });
        }
        let (long, short): (Vec<_>, Vec<_>) =
            log.finish(|&stack| stack).into_iter().partition(|wait| wait.stack);
        assert!(long.len() == 1000 && short.len() < MAX_WAITS);
        let Weight(of_short) = short.iter().map(|wait| wait.weight).sum();
        assert!(of_short.abs_diff(9_990_000) < 1000, "{of_short}");
    }
}
