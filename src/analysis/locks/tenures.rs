//! Who held a lock at each moment of a wait for it.
//!
//! Only a release that wakes a thread is seen. While a thread sleeps on a lock, every holder has to wake one, except between a
//! release and the moment at which the woken thread tries again. So the releaser has held the lock since the last woken thread
//! ran, and whoever had it in that gap is not seen.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::locks::Lock;
use crate::profile::role::{LockIdentity, LockKind};
use crate::rows::wait_log::LoggedWait;
use crate::units::{Address, Pid, Task, Tid, Timestamp};

/// What the names of one stack say about its waits.
pub struct Contention {
    pub lock: Lock,
    /// This is the futex, if the wait is on one.
    pub word: Option<Address>,
    /// These are the waiter's own functions, from the one that takes the lock outward.
    pub takers: Vec<Arc<str>>,
    pub ending: Ending,
    /// The function that let the lock go may have been inlined, unrecorded, in the one that is named.
    pub may_lack_releaser: bool,
}

pub enum Ending {
    /// It has the function that let the lock go, if any is the holder's own.
    Release(Option<Arc<str>>),
    /// A timer or a signal has woken the thread.
    Interruption,
    /// A runtime has woken the thread some time after the release, from other code.
    Relayed,
    Unseen,
}

pub type LockWait<'a> = LoggedWait<&'a Contention>;

/// The place of a wait among all that are given.
pub type WaitIndex = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// The release by this thread ended that wait.
    Releaser(Task, WaitIndex),
    /// The lock was being handed over, or the waits that would show its holders were sampled away.
    Nobody,
    /// It did not let go while it was watched.
    Unseen,
}

/// One holder's time with a lock, as far back as it is known.
struct Tenure {
    holder: Task,
    during: Range<Timestamp>,
    /// The release before it ended this wait.
    previous: Option<WaitIndex>,
}

pub struct Tenures<'a> {
    waits: &'a [LockWait<'a>],
    /// A wait has the tenure whose release ended it.
    tenures: Vec<Option<Tenure>>,
    /// A wait that was interrupted and taken up again has the last wait of that attempt, and any other has itself.
    last_of_attempt: Vec<WaitIndex>,
}

/// What the threads that wait for one lock have in common, unless each sleeps on a word of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Queue<'a> {
    Word(Address),
    Name(&'a str),
    /// The thread sleeps on no word that is known, as in a poll.
    Thread(Tid),
}

fn queue<'a>(wait: &LockWait<'a>) -> (Pid, Queue<'a>) {
    let Contention { lock: Lock { name, kind, .. }, word, .. } = wait.stack;
    let queue = match kind.1 {
        LockIdentity::Taker => word.map_or(Queue::Thread(wait.task.tid), Queue::Word),
        _ => Queue::Name(name),
    };
    (wait.task.pid, queue)
}

fn release_time(wait: &LockWait<'_>) -> Option<Timestamp> {
    wait.waking.filter(|_| matches!(wait.stack.ending, Ending::Release(_))).map(|waking| waking.time)
}

/// The words on which several threads slept at once. Each of these is a lock's, whatever functions take it.
struct SharedWords<'a>(FxHashSet<(Pid, Queue<'a>)>);

impl<'a> SharedWords<'a> {
    fn among(waits: &[LockWait<'a>]) -> Self {
        let mut last_ends = FxHashMap::default();
        let overlapping = waits.iter().filter(|wait| {
            last_ends.insert(queue(wait), wait.during.end).is_some_and(|end| end > wait.during.start)
        });
        Self(overlapping.map(queue).collect())
    }

    /// Tells whether the wait may be on a thread's own word, which says nothing about the lock.
    fn is_private(&self, wait: &LockWait<'a>) -> bool {
        matches!(wait.stack.lock.kind.1, LockIdentity::Taker | LockIdentity::Transaction)
            && !self.0.contains(&queue(wait))
    }

    /// Tells whether the holder that ended `wait` had got that lock through its own `earlier` wait.
    fn leads_to(&self, earlier: &LockWait<'a>, wait: &LockWait<'a>) -> bool {
        let Ending::Release(releaser) = &wait.stack.ending else { return false };
        let LockKind(kind, identity) = wait.stack.lock.kind;
        if earlier.stack.lock.kind.0 != kind || identity == LockIdentity::Transaction {
            return false;
        }
        if !self.is_private(earlier) || !self.is_private(wait) {
            return queue(earlier).1 == queue(wait).1;
        }
        // If the releaser's callee has waited, it was for another lock, inside this one.
        let depth = earlier.stack.takers.iter().position(|taker| Some(taker) == releaser.as_ref());
        depth.is_none_or(|depth| depth == 0) || wait.stack.may_lack_releaser
    }
}

impl<'a> Tenures<'a> {
    /// `waits` are in the order in which they ended. `is_logged` tells whether a thread's wait of any kind is known to end at that time.
    pub fn new(waits: &'a [LockWait<'a>], is_logged: impl Fn(Task, Timestamp) -> bool) -> Self {
        /// A holder may have waited for this many other locks since it got the one that it lets go.
        const MAX_LATER_WAITS: usize = 32;
        let shared = SharedWords::among(waits);
        let mut by_thread = FxHashMap::<Task, Vec<WaitIndex>>::default();
        waits
            .iter()
            .enumerate()
            .for_each(|(index, wait)| by_thread.entry(wait.task).or_default().push(index));
        let mut releases = Vec::from_iter(
            waits.iter().enumerate().filter_map(|(index, wait)| Some((release_time(wait)?, index))),
        );
        releases.sort_unstable();

        let mut tenures = Vec::from_iter(waits.iter().map(|_| None));
        let mut last_releases = FxHashMap::default();
        for (time, index) in releases {
            let wait @ LoggedWait { waking: Some(waking), .. } = &waits[index] else { continue };
            let name = shared.is_private(wait).then_some(&wait.stack.lock.name);
            let on_the_queue = last_releases.insert((queue(wait), name), index);
            let own = by_thread.get(&waking.by).map_or(&[][..], |own| own);
            let own = &own[..own.partition_point(|&other| waits[other].during.end <= time)];
            let mut latest = own.iter().copied().rev().take(MAX_LATER_WAITS);
            let acquisition = latest.find(|&other| shared.leads_to(&waits[other], wait));
            let earlier = [on_the_queue, acquisition].into_iter().flatten();
            // The wait through which the holder got the lock may have been sampled away.
            let unsampled = waking.handed_over_at.filter(|&end| {
                waking.is_on_same_futex || shared.is_private(wait) && !is_logged(waking.by, end)
            });
            let ends = earlier.clone().map(|other| waits[other].during.end).chain(unsampled);
            let start = ends.max().unwrap_or_default();
            let released = earlier.filter_map(|other| Some((release_time(&waits[other])?, other)));
            let previous = released.filter(|&release| release < (time, index)).max().map(|(_, other)| other);
            tenures[index] = Some(Tenure { holder: waking.by, during: start.min(time)..time, previous });
        }

        let mut last_of_attempt = Vec::from_iter(0..waits.len());
        for pair in by_thread.values().flat_map(|own| own.windows(2).rev()) {
            if is_taken_up_again(&waits[pair[0]], &waits[pair[1]]) {
                last_of_attempt[pair[0]] = last_of_attempt[pair[1]];
            }
        }
        Self { waits, tenures, last_of_attempt }
    }

    /// Divides one wait, from its end backward.
    pub fn holders_during(&self, index: WaitIndex) -> Vec<(Holder, Range<Timestamp>)> {
        let Range { start, mut end } = self.waits[index].during;
        let mut parts = Vec::new();
        let mut give_back_to = |time: Timestamp, holder| {
            let from = time.max(start);
            if from < end {
                parts.push((holder, from..end));
                end = from;
            }
            from > start
        };
        let mut next = Some(self.last_of_attempt[index]).filter(|&last| self.tenures[last].is_some());
        let rest = if next.is_some() { Holder::Nobody } else { Holder::Unseen };
        while let Some((ended, tenure)) = next.and_then(|ended| Some((ended, self.tenures[ended].as_ref()?)))
        {
            give_back_to(tenure.during.end, Holder::Nobody);
            let is_unfinished = give_back_to(tenure.during.start, Holder::Releaser(tenure.holder, ended));
            next = tenure.previous.filter(|_| is_unfinished);
        }
        give_back_to(start, rest);
        parts
    }
}

/// A thread that waits with a timeout looks at the lock, and goes back to sleep at once.
fn is_taken_up_again(wait: &LockWait<'_>, next: &LockWait<'_>) -> bool {
    const MAX_AWAKE: Duration = Duration::from_millis(1);
    matches!(wait.stack.ending, Ending::Interruption)
        && wait.stack.lock.name == next.stack.lock.name
        && next.during.start.since(wait.during.end) <= MAX_AWAKE
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows::wait_log::Waking;
    use crate::units::Weight;

    /// A wait is its thread, its word, its takers, and its start, release and end in milliseconds, with the thread and the
    /// function that ended it. Thread 0 is a timer, and word 0 is none.
    type Row = (u32, u64, &'static str, [u64; 3], u32, &'static str);

    /// Returns the holders of one of the waits, from first to last, each with its milliseconds.
    fn holders(rows: &[Row], index: WaitIndex) -> String {
        let contentions = Vec::from_iter(rows.iter().map(|&(_, word, takers, _, by, releaser)| Contention {
            lock: Lock { name: "lock".into(), kind: LockKind("lock", LockIdentity::Taker), taker: None },
            word: (word != 0).then_some(Address(word)),
            may_lack_releaser: false,
            takers: takers.split(' ').map(Arc::from).collect(),
            ending: if by == 0 { Ending::Interruption } else { Ending::Release(Some(releaser.into())) },
        }));
        let waits =
            Vec::from_iter(rows.iter().zip(&contentions).map(|(&(tid, _, _, times, by, _), stack)| {
                let [start, time, end] = times.map(|millis| Timestamp(millis * 1_000_000));
                let waking = Some(Waking {
                    time,
                    by: Task::new(1, by),
                    handed_over_at: None,
                    is_on_same_futex: false,
                });
                LoggedWait { task: Task::new(1, tid), stack, during: start..end, weight: Weight::ONE, waking }
            }));
        let parts = Tenures::new(&waits, |_, _| true).holders_during(index).into_iter().rev().map(
            |(holder, during)| {
                let name = match holder {
                    Holder::Releaser(_, ended) => rows[ended].5,
                    Holder::Nobody => "-",
                    Holder::Unseen => "?",
                };
                format!("{name} {}", during.end.since(during.start).as_millis())
            },
        );
        Vec::from_iter(parts).join(", ")
    }

    #[test]
    fn a_convoy_is_the_slow_holders_whether_or_not_its_threads_share_a_word() {
        for words in [[8, 8, 8], [8, 16, 24], [0, 16, 0]] {
            let rows = [
                (2, words[0], "read", [10, 200, 201], 1, "reload"),
                (3, words[1], "read", [20, 203, 204], 2, "read"),
                (4, words[2], "count", [30, 206, 207], 3, "read"),
            ];
            assert_eq!(holders(&rows, 2), "reload 170, - 1, read 2, - 1, read 2, - 1");
        }
    }

    #[test]
    fn a_thread_that_jumps_the_queue_has_held_the_lock_since_the_woken_one_lost() {
        let rows = [
            (2, 8, "read", [10, 100, 105], 1, "reload"),
            (3, 8, "read", [20, 150, 151], 5, "barge"),
            (2, 8, "read", [105, 160, 161], 3, "read"),
        ];
        assert_eq!(holders(&rows, 1), "reload 80, - 5, barge 45, - 1");
        assert_eq!(holders(&rows, 2), "barge 45, - 1, read 9, - 1");
    }

    #[test]
    fn a_holder_that_waits_for_another_lock_is_still_the_holder() {
        let inner = (2, 16, "log save", [10, 100, 101], 1, "flush");
        assert_eq!(holders(&[inner, (3, 24, "save", [20, 110, 111], 2, "save")], 1), "save 90, - 1");
        let shared = [
            (2, 16, "save", [10, 100, 101], 1, "flush"),
            (3, 24, "save", [20, 110, 111], 2, "save"),
            (4, 24, "save", [30, 120, 121], 3, "save"),
        ];
        assert_eq!(holders(&shared, 1), "save 90, - 1");
    }

    #[test]
    fn a_timed_wait_has_a_holder_only_if_it_goes_on_until_the_release() {
        let first = (2, 8, "read", [0, 5, 5], 0, "");
        assert_eq!(holders(&[first, (2, 8, "read", [5, 50, 51], 1, "reload")], 0), "reload 5");
        assert_eq!(holders(&[first, (2, 8, "read", [30, 50, 51], 1, "reload")], 0), "? 5");
    }
}
