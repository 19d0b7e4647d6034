//! What the threads that run one routine do, taken together.

use rustc_hash::{FxHashMap, FxHashSet};

use super::stack::{Position, Site};
use crate::profile::role::Call;
use crate::units::Task;

const TOLERANCE: f64 = 0.1;

/// Each time in it is a number of threads that spend all their time so.
#[derive(Default)]
pub struct Siblings {
    threads: FxHashMap<Task, FxHashSet<Site>>,
    /// The time in which they may be waiting for work, or queueing.
    queued: f64,
    on_locks: f64,
    /// The time in which they wait for a CPU, or have no user frames.
    unplaced: f64,
    /// The most time that they can have lived outside the rows, as on a CPU.
    pub rowless: Option<f64>,
    /// The time in each other place where they sleep.
    elsewhere: FxHashMap<Site, f64>,
    known_to_queue: FxHashSet<(Task, Site)>,
    lines: FxHashMap<Site, Line>,
}

/// The time in one place where they may be waiting for work, or queueing.
#[derive(Clone, Copy, Default)]
pub struct Line {
    pub length: f64,
    ended_by_siblings: f64,
    ended_by_others: f64,
}

impl Line {
    const MOSTLY: f64 = 4.0;

    /// A resource comes back from the siblings that have used it.
    pub fn is_fed_by_siblings(self) -> bool {
        self.ended_by_siblings > Self::MOSTLY * self.ended_by_others
    }

    /// Jobs come from some other thread.
    pub fn is_fed_by_others(self) -> bool {
        self.ended_by_others > Self::MOSTLY * self.ended_by_siblings
    }
}

impl Siblings {
    pub fn add_thread(&mut self, task: Task, position: &Position, is_queued: bool) {
        let call = position.wait.and_then(|wait| wait.call);
        if is_queued && matches!(call, Some(Call::Queue | Call::Semaphore)) {
            self.known_to_queue.extend(position.place.map(|place| (task, place)));
        }
        self.threads.entry(task).or_default().extend(position.place.filter(|_| !position.is_for_a_lock));
    }

    pub fn add_time(&mut self, position: &Position, time: f64) {
        match position.place {
            Some(place) if position.wait.is_some() => {
                self.queued += time;
                let line = self.lines.entry(place).or_default();
                line.length += time;
                match position.waker {
                    None => {}
                    waker if waker == position.routine => line.ended_by_siblings += time,
                    Some(_) => line.ended_by_others += time,
                }
            }
            Some(_) if position.is_for_a_lock => self.on_locks += time,
            Some(place) => *self.elsewhere.entry(place).or_default() += time,
            None => self.unplaced += time,
        }
    }

    /// Counts the threads that have waited at `place`, and that their runtime has shown to queue.
    pub fn queued_at(&self, place: Site) -> f64 {
        self.known_to_queue.iter().filter(|&&(_, own)| own == place).count() as f64
    }

    pub fn line_at(&self, place: Site) -> Line {
        self.lines.get(&place).copied().unwrap_or_default()
    }

    /// While threads queue for a pool of N, just N others have its resources at every moment. The number of threads
    /// that a queue of jobs keeps busy varies, and so its mean is seldom whole.
    pub fn hold_a_pool(&self) -> bool {
        self.are_busy_in_a_whole_number(TOLERANCE)
    }

    /// Holders may also rest between their turns, in the same stack in which they use the resource.
    pub fn may_hold_a_pool(&self) -> bool {
        const WITH_RESTS: f64 = 0.25;
        self.are_busy_in_a_whole_number(WITH_RESTS)
    }

    fn are_busy_in_a_whole_number(&self, excess: f64) -> bool {
        const BLURRED_SHARE: f64 = 0.03;
        let is_whole =
            |busy: f64| busy.round() >= 1.0 && (-TOLERANCE..=excess).contains(&(busy - busy.round()));
        let (count, asleep) = (self.threads.len() as f64, self.elsewhere.values().sum::<f64>());
        // The ends of a recording are blurred, which adds up over many threads.
        let away = Some(count - self.queued).filter(|&away| away > BLURRED_SHARE * count);
        // Time that nothing comes near to explaining is from before the threads began or after they ended.
        let explained = self.rowless.map_or(count, |time| time + self.unplaced + self.on_locks + asleep);
        let away = away.filter(|&away| away < 2.0 * explained + 0.5);
        // Threads that lived for only a part of the recording have less time in all.
        let lifetime = (self.queued + self.on_locks + asleep) / count;
        let mut asleep = self.elsewhere.values().copied().chain([asleep]);
        away.is_some_and(is_whole) || asleep.any(|busy| is_whole(busy) || is_whole(busy / lifetime))
    }

    pub fn contend_for_a_lock(&self) -> bool {
        const CONTENDED: f64 = 0.5;
        self.on_locks >= CONTENDED
    }

    /// Tells whether any of them has slept both at `place` and in other work.
    pub fn take_turns_at(&self, place: Site) -> bool {
        let works = |places: &FxHashSet<Site>| places.iter().any(|one| self.elsewhere.contains_key(one));
        self.threads.values().any(|places| places.contains(&place) && works(places))
    }
}
