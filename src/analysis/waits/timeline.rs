//! Sharing out each thread's time among its waits and, for wall-clock time, its samples.
//!
//! No instant is given out twice and none outside the recording, whatever records are missing,
//! doubled or out of order. For wall-clock time, what nothing accounts for is given out too.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::backlog::Backlog;
use crate::capture::{Reason, Scheduling, Wait};
use crate::units::{Task, Timestamp, Weight};

/// A thread still switches a few times after it is said to have exited.
const EXIT_GRACE: Duration = Duration::from_secs(1);
/// A thread cannot come back and leave again this soon, so a second such record is a copy.
const SAME_SWITCH: Duration = Duration::from_micros(1);

#[derive(Debug, PartialEq, Eq)]
pub struct Slice<Stack> {
    pub task: Task,
    pub time: Duration,
    pub state: SliceState<Stack>,
    /// The time is spread over this stretch. Without one, it has just ended.
    pub during: Option<Range<Timestamp>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SliceState<Stack> {
    /// One sample fell here. Its time is that since the thread's last, which may be none.
    Sampled(Stack),
    /// This deep stack has the time of those that were passed over too.
    Drawn(Stack),
    /// `length` is that of one wait, and the slice's time that of all that it stands for.
    Waiting {
        reason: Reason,
        length: Duration,
        stack: Option<Stack>,
        waker: Option<Stack>,
    },
    Lost,
    Unsampled,
}

pub struct Timeline<Stack> {
    start: Timestamp,
    end: Timestamp,
    /// The most time that one sample may stand for. Absent unless time on the CPU counts.
    max_per_sample: Option<Duration>,
    threads: FxHashMap<Task, Thread<Stack>>,
    exited: VecDeque<(Timestamp, Task)>,
    slices: Vec<Slice<Stack>>,
}

struct Thread<Stack> {
    start: Timestamp,
    /// No wait can begin before this.
    settled: Timestamp,
    given_out: Duration,
    /// Waiting that sampled waits stood for, and that samples on the CPU had taken already.
    owed_to_waits: Duration,
    backlog: Backlog,
    deep_running: Held<Stack>,
    deep_waiting: Held<Stack>,
    /// A wait that ends at this time has been drawn from the deep ones.
    last_wait_in_draw: Option<Timestamp>,
    history: History,
    open: Option<Wait<Stack>>,
    leaving_from: Option<Stack>,
    waker: Option<(Timestamp, Stack)>,
}

/// The time of deep stacks that were passed over, which only the next that is drawn may get.
struct Held<Stack> {
    time: Duration,
    /// It gets what is still held at the end.
    last_drawn: Option<SliceState<Stack>>,
}

impl<Stack> Held<Stack> {
    const NOTHING: Self = Self { time: Duration::ZERO, last_drawn: None };

    fn release_to(&mut self, drawn: SliceState<Stack>) -> Duration {
        self.last_drawn = Some(drawn);
        std::mem::take(&mut self.time)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum History {
    /// Born during the recording, and not yet seen to run.
    Newborn,
    Unknown,
    HasSwitched,
    Exited,
}

impl<Stack> Thread<Stack> {
    fn new(start: Timestamp, history: History) -> Self {
        Self {
            start,
            settled: start,
            given_out: Duration::ZERO,
            owed_to_waits: Duration::ZERO,
            backlog: Backlog::starting(start, Duration::ZERO),
            deep_running: Held::NOTHING,
            deep_waiting: Held::NOTHING,
            last_wait_in_draw: None,
            history,
            open: None,
            leaving_from: None,
            waker: None,
        }
    }
}

/// One thread's books, at one moment.
struct Entry<'a, Stack> {
    task: Task,
    thread: &'a mut Thread<Stack>,
    /// This time is within the recording.
    now: Timestamp,
    is_wall_clock: bool,
    slices: &'a mut Vec<Slice<Stack>>,
}

impl<Stack: Clone> Timeline<Stack> {
    pub fn new(start: Timestamp, max_per_sample: Option<Duration>) -> Self {
        Self {
            start,
            end: Timestamp::END_OF_TIME,
            max_per_sample,
            threads: FxHashMap::default(),
            exited: VecDeque::new(),
            slices: Vec::new(),
        }
    }

    /// Must come before any event from after that time.
    pub fn ends_at(&mut self, end: Timestamp) {
        self.end = end.max(self.start);
    }

    pub fn take_slices(&mut self) -> Vec<Slice<Stack>> {
        std::mem::take(&mut self.slices)
    }

    /// A thread that is new to us is taken to have existed from `first_known`.
    fn entry(&mut self, task: Task, time: Timestamp, first_known: Timestamp) -> Option<Entry<'_, Stack>> {
        let start = first_known.clamp(self.start, self.end);
        let thread = self.threads.entry(task).or_insert_with(|| Thread::new(start, History::Unknown));
        let now = time.clamp(self.start, self.end).max(thread.start);
        let (is_wall_clock, slices) = (self.max_per_sample.is_some(), &mut self.slices);
        (thread.history != History::Exited).then_some(Entry { task, thread, now, is_wall_clock, slices })
    }

    pub fn forked(&mut self, task: Task, time: Timestamp) {
        // One that is born as the recording starts may be listed as present too.
        if self.threads.get(&task).is_none_or(|known| known.history == History::Exited) {
            self.threads.insert(task, Thread::new(time.clamp(self.start, self.end), History::Newborn));
        }
    }

    /// If it was not the main thread that called exec, the caller takes that thread's id.
    pub fn executed(&mut self, task: Task, time: Timestamp) {
        if self.threads.get(&task).is_none_or(|known| known.history == History::Exited) {
            let others = Vec::from_iter(self.threads.keys().copied().filter(|other| other.pid == task.pid));
            others.into_iter().for_each(|other| self.exited(other, time));
            self.threads.insert(task, Thread::new(time.clamp(self.start, self.end), History::HasSwitched));
        }
    }

    pub fn exited(&mut self, task: Task, time: Timestamp) {
        if let Some(mut entry) = self.entry(task, time, time) {
            entry.close_books();
            self.exited.push_back((time, task));
        }
        while let Some((_, task)) = self.exited.pop_front_if(|(exit, _)| time.since(*exit) > EXIT_GRACE) {
            if self.threads.get(&task).is_some_and(|thread| thread.history == History::Exited) {
                self.threads.remove(&task);
            }
        }
    }

    /// The sample stands for the thread's time on the CPU since its last one.
    pub fn sampled(&mut self, task: Task, time: Timestamp, stack: Stack, weight: Weight) {
        let most =
            self.max_per_sample.unwrap_or_default().saturating_mul(weight.0.try_into().unwrap_or(u32::MAX));
        let Some(mut entry) = self.entry(task, time, time) else { return };
        let time = most.min(entry.unclaimed());
        if weight > Weight::ONE && entry.is_wall_clock {
            let held = entry.thread.deep_running.release_to(SliceState::Drawn(stack.clone()));
            entry.give(time + held, SliceState::Drawn(stack));
        } else {
            entry.give(time, SliceState::Sampled(stack));
        }
        entry.note_backlog(entry.now);
    }

    pub fn apply(&mut self, task: Task, time: Timestamp, change: Scheduling<Stack>) {
        if let Scheduling::BlindUntil(until) = change {
            return self.go_blind(time, until);
        }
        let first_known = if let Scheduling::Waited(wait) = &change { wait.since } else { time };
        let (is_too_late, max_per_sample) =
            (first_known >= self.end, self.max_per_sample.unwrap_or_default());
        let Some(mut entry) = self.entry(task, time, first_known) else { return };
        let (now, thread) = (entry.now, &mut *entry.thread);
        match change {
            Scheduling::Present | Scheduling::BlindUntil(_) => {}
            Scheduling::WaitInDraw(weight) if entry.is_wall_clock => {
                thread.deep_waiting.time = thread.deep_waiting.time.saturating_add(weight);
                thread.last_wait_in_draw = Some(now);
            }
            Scheduling::WaitInDraw(_) => {}
            Scheduling::Leaving(stack) => thread.leaving_from = Some(stack),
            Scheduling::WokenBy(_, stack) => thread.waker = Some((time, stack)),
            Scheduling::PassedOver => entry.thread.deep_running.time += max_per_sample.min(entry.unclaimed()),
            Scheduling::Lost(lost) => entry.give(lost, SliceState::Lost),
            Scheduling::SeenWaiting { from, reason, stack } => match &mut thread.open {
                Some(open) if open.since <= from && open.stack.is_none() => open.stack = stack,
                None if thread.history != History::HasSwitched => {
                    thread.open = Some(Wait { since: thread.start, reason, stack, stands_for: None });
                }
                _ => {}
            },
            Scheduling::Left(_)
                if thread.open.as_ref().is_some_and(|open| {
                    now.since(open.since) < SAME_SWITCH && thread.history == History::HasSwitched
                }) =>
            {
                thread.leaving_from = None;
            }
            Scheduling::Left(reason) => {
                let wait = Wait { since: now, reason, stack: thread.leaving_from.take(), stands_for: None };
                entry.abandon_open_wait(now);
                (entry.thread.open, entry.thread.history) = (Some(wait), History::HasSwitched);
            }
            Scheduling::Resumed => match (thread.open.take(), thread.history) {
                (Some(open), _) => entry.finish_wait(open),
                // It was running as far as anyone could see, so it was in a queue.
                (None, History::Newborn | History::Unknown) => entry.finish_first_wait(None),
                (None, _) => entry.lose_until(now),
            },
            Scheduling::FirstResumed(stack) => match (thread.open.take(), thread.history) {
                (Some(open), _) => entry.finish_wait(Wait { stack: Some(stack), ..open }),
                (None, History::Newborn) => entry.finish_first_wait(Some(stack)),
                (None, _) => {}
            },
            Scheduling::Waited(_) if is_too_late => {}
            Scheduling::Waited(wait) => {
                entry.abandon_open_wait(wait.since.min(now));
                entry.finish_wait(wait);
            }
        }
    }

    fn go_blind(&mut self, from: Timestamp, until: Timestamp) {
        let until = until.clamp(self.start, self.end);
        self.for_each_thread(from, |entry| {
            entry.thread.open.take().into_iter().for_each(|open| entry.finish_wait(open));
            entry.thread.settled = entry.thread.settled.max(entry.now);
            entry.now = until.max(entry.now);
            entry.lose_until(entry.now);
            entry.thread.history = History::HasSwitched;
        });
    }

    /// Gives out the time up to `time`, for one period of a recording that goes on.
    pub fn cut(&mut self, time: Timestamp) {
        /// A sample that is yet to come may stand for this much of the past.
        const UNDECIDED: Duration = Duration::from_millis(50);
        let undecided = self.max_per_sample.unwrap_or_default().max(UNDECIDED);
        self.for_each_thread(time, |entry| {
            if let Some(open) = entry.thread.open.clone() {
                if open.stack.is_none() {
                    return;
                }
                entry.finish_wait(open);
            }
            if entry.is_wall_clock {
                entry.give_what_is_held();
                entry.give_unsampled(entry.unclaimed().saturating_sub(undecided));
            }
        });
    }

    /// After the last event.
    pub fn finish(&mut self) {
        self.for_each_thread(self.end, |entry| entry.close_books());
    }

    fn for_each_thread(&mut self, time: Timestamp, mut change: impl FnMut(&mut Entry<'_, Stack>)) {
        for task in Vec::from_iter(self.threads.keys().copied()) {
            self.entry(task, time, time).iter_mut().for_each(&mut change);
        }
    }
}

impl<Stack: Clone> Entry<'_, Stack> {
    fn unspent(&self) -> Duration {
        self.now.max(self.thread.settled).since(self.thread.start).saturating_sub(self.thread.given_out)
    }

    fn unclaimed(&self) -> Duration {
        let Thread { owed_to_waits, deep_running, deep_waiting, .. } = &*self.thread;
        [*owed_to_waits, deep_running.time, deep_waiting.time]
            .into_iter()
            .fold(self.unspent(), Duration::saturating_sub)
    }

    /// Without a deep stack to give it to, it is left for whatever comes.
    fn give_what_is_held(&mut self) {
        let Thread { deep_running, deep_waiting, .. } = &mut *self.thread;
        for held in [deep_running, deep_waiting].map(|held| std::mem::replace(held, Held::NOTHING)) {
            if let Some(state) = held.last_drawn {
                self.give(held.time, state);
            }
        }
    }

    /// For wall-clock time, a thread's total has to be right even where its parts are estimates.
    fn give(&mut self, time: Duration, state: SliceState<Stack>) {
        let time = if self.is_wall_clock { time.min(self.unspent()) } else { time };
        if !time.is_zero() || self.is_wall_clock && matches!(state, SliceState::Sampled(_)) {
            self.thread.given_out = self.thread.given_out.saturating_add(time);
            self.slices.push(Slice { task: self.task, time, state, during: None });
        }
    }

    fn note_backlog(&mut self, time: Timestamp) {
        if self.is_wall_clock {
            self.thread.backlog.note(time, self.unclaimed());
        }
    }

    fn give_unsampled(&mut self, amount: Duration) {
        self.note_backlog(self.now);
        for (during, time) in self.thread.backlog.spread(amount) {
            self.slices.push(Slice {
                task: self.task,
                time,
                state: SliceState::Unsampled,
                during: Some(during),
            });
        }
        self.thread.given_out = self.thread.given_out.saturating_add(amount);
        self.thread.backlog = Backlog::starting(self.now, self.unclaimed());
    }

    fn finish_wait(&mut self, Wait { since, reason, stack, stands_for }: Wait<Stack>) {
        let length =
            self.now.since(if stands_for.is_some() { since } else { since.max(self.thread.settled) });
        let waker =
            self.thread.waker.take().filter(|(woken, _)| *woken >= since && reason != Reason::Runnable);
        let state = SliceState::Waiting { reason, length, stack, waker: waker.map(|(_, stack)| stack) };
        let mut time = stands_for.unwrap_or(length);
        if self.thread.last_wait_in_draw.take() == Some(self.now) {
            time = self.thread.deep_waiting.release_to(state.clone());
        }
        if stands_for.is_some() && self.is_wall_clock {
            time = time.saturating_add(self.thread.owed_to_waits);
            self.thread.owed_to_waits = time.saturating_sub(self.unspent());
        }
        self.give(time, state);
        // The thread did not run while it waited.
        self.note_backlog(since.min(self.now));
        self.note_backlog(self.now);
        (self.thread.settled, self.thread.history) =
            (self.thread.settled.max(self.now), History::HasSwitched);
    }

    fn finish_first_wait(&mut self, stack: Option<Stack>) {
        self.finish_wait(Wait {
            since: self.thread.start,
            reason: Reason::Runnable,
            stack,
            stands_for: None,
        });
    }

    /// The end of the open wait was missed, so it could have been at any time.
    fn abandon_open_wait(&mut self, until: Timestamp) {
        if let Some(open) = self.thread.open.take() {
            self.thread.settled = self.thread.settled.max(open.since);
            self.lose_until(until);
        }
    }

    fn lose_until(&mut self, until: Timestamp) {
        self.give(until.since(self.thread.settled), SliceState::Lost);
        self.thread.settled = self.thread.settled.max(until);
    }

    fn close_books(&mut self) {
        self.thread.open.take().into_iter().for_each(|open| self.finish_wait(open));
        if self.is_wall_clock {
            self.give_what_is_held();
            self.give_unsampled(self.unspent());
        }
        *self.thread = Thread::new(self.now, History::Exited);
    }
}
