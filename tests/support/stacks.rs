//! Folded stacks, to be weighed.

use std::fmt;

use super::bounds::{self, Check};

pub struct Stacks {
    /// Each stack has a semicolon at both ends, so that `;main;` finds a whole frame anywhere.
    pub lines: Vec<(String, u64)>,
    summary: String,
}

impl Stacks {
    pub fn parse(folded: &str, summary: &str) -> Self {
        let parse = |line: &str| {
            let (stack, weight) = line.rsplit_once(' ')?;
            Some((format!(";{stack};"), weight.parse().ok()?))
        };
        let lines = folded.lines().map(|line| parse(line).unwrap_or_else(|| panic!("not folded: {line:?}")));
        Self { lines: lines.collect(), summary: summary.into() }
    }

    pub fn weight_where(&self, is_wanted: impl Fn(&str) -> bool) -> f64 {
        self.lines.iter().filter(|(stack, _)| is_wanted(stack)).map(|(_, weight)| *weight).sum::<u64>() as f64
    }

    pub fn total(&self) -> f64 {
        self.weight_where(|_| true)
    }

    /// Of the stacks that have these frames in a row. A `*` stands for any frames.
    pub fn weight(&self, frames: &str) -> f64 {
        let runs: Vec<_> = frames.split(";*;").map(|run| format!(";{run};")).collect();
        self.weight_where(|stack| {
            runs.iter().try_fold(stack, |rest, run| Some(&rest[rest.find(run)? + run.len() - 1..])).is_some()
        })
    }

    pub fn share(&self, frames: &str) -> f64 {
        self.weight(frames) / self.total()
    }

    /// The weight that has a stack. A busy host can hold up a virtual machine's timer, which leaves time unsampled.
    pub fn taken(&self) -> f64 {
        self.weight_where(|stack| !stack.contains(";[unsampled];") && !stack.contains(";[lost];"))
    }

    /// Checks the share that these frames have of the samples that were taken.
    pub fn share_of(&self, frames: &str, truth: f64) -> Check {
        const MOST_UNPLACED: f64 = 0.05;
        let unplaced = self.share("[unsampled]").min(MOST_UNPLACED);
        bounds::share(self.weight(frames), self.taken(), truth).with_unplaced(unplaced)
    }

    /// The fixture spends all its time in these frames, but for a share of `rest` that `cause` takes.
    #[track_caller]
    pub fn assert_nearly_all(&self, frames: &str, rest: f64, cause: &'static str) {
        self.share_of(frames, 1.0).allowing(rest, cause).assert(0.25, (frames, self));
    }

    /// For frames whose true share depends on the machine, but is no less than `least`.
    #[track_caller]
    pub fn assert_at_least(&self, frames: &str, least: f64) {
        self.share_of(frames, least).or_more().assert(least.min(0.3), (frames, self));
    }

    /// A busy host can hold up a virtual machine's timer, so up to a twentieth may be unsampled without counting.
    #[track_caller]
    pub fn assert_share(&self, frames: &str, at_least: f64) {
        let share =
            self.weight(frames) / (self.total() - self.weight("[unsampled]").min(0.05 * self.total()));
        assert!(share >= at_least, "{frames} has {share:.4}, not {at_least}, in {self:?}");
    }

    #[track_caller]
    pub fn assert_none(&self, frames: &str) {
        assert!(self.total() > 0.0 && self.weight(frames) == 0.0, "{frames} is in {self:?}");
    }
}

impl fmt::Debug for Stacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<_> = self.lines.iter().collect();
        lines.sort_by_key(|(stack, weight)| (!stack.contains("[truncated]"), std::cmp::Reverse(*weight)));
        writeln!(f, "\n{}", self.summary)?;
        lines.iter().take(12).try_for_each(|(stack, weight)| writeln!(f, "{weight:8} {stack:.1000}"))
    }
}
