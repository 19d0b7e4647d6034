//! Sampling waits by time: looking at every thread from outside, every millisecond or so. It needs no
//! privileges, and costs the target nothing however often it switches.

use std::cell::OnceCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::capture::outside::{StackParts, StackReader};
use crate::capture::{Event, EventKind, Reason, Scheduling, Wait};
use crate::host::host;
use crate::procfs::{self, Status};
use crate::units::{Task, Timestamp};
use crate::unwind::RawStack;

const MIN_PAUSE: Duration = Duration::from_millis(1);
/// The pause is this many times the work of a look, if that is longer.
const PAUSE_PER_WORK: u32 = 8;
/// A look that is this late says nothing of the time before it.
const FAR_TOO_LATE: Duration = Duration::from_millis(200);

/// With this many turns on a CPU between looks, most waits are too short to be caught. But the
/// scheduler's statistics are then fresh, and give their total.
const RESTLESS: u64 = 8;
const SHORT_WAIT_STANDS_FOR: Duration = Duration::from_millis(50);

/// In a crowd, a thread that has slept this long, or since it was first seen, gets only one look in `TURNS`, so
/// that the others get more.
const LONG_SLEEP: Duration = Duration::from_millis(200);
const CROWD: usize = 64;
const TURNS: u32 = 8;

pub struct Poller {
    threads: FxHashMap<Task, Thread>,
    reader: StackReader,
    parts: StackParts,
    pub next_look: Timestamp,
    last_work: Duration,
    /// The usual time between looks.
    interval: Duration,
    looks: u32,
    /// The time that the looks have covered, and the sum of the resolutions, each times the seconds that it held.
    covered: Duration,
    weighted_resolution: Duration,
}

#[derive(Default)]
struct Thread {
    statistics: OnceCell<Option<File>>,
    activity: Option<Activity>,
    last_look: Timestamp,
    has_run: bool,
    /// The wait that it was in at the last look: when that was first seen, and its stack.
    blocked: Option<(Timestamp, Option<Box<RawStack>>)>,
    /// The last wait that was over by the next look. It stands for those that no look can catch.
    last_short_wait: Option<(Timestamp, Box<RawStack>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Activity {
    /// Changes whenever the thread gets a CPU.
    turns: u64,
    time_running: Duration,
    time_runnable: Duration,
}

impl Poller {
    pub fn new(parts: StackParts) -> Self {
        Self {
            threads: Default::default(),
            reader: Default::default(),
            parts,
            next_look: Default::default(),
            last_work: Default::default(),
            interval: MIN_PAUSE,
            looks: 0,
            covered: Duration::ZERO,
            weighted_resolution: Duration::ZERO,
        }
    }

    pub fn add(&mut self, task: Task, since: Timestamp) {
        self.threads.insert(task, Thread { last_look: since, ..Thread::default() });
    }

    pub fn take_over_at(&mut self, time: Timestamp) {
        self.threads.values_mut().for_each(|thread| thread.last_look = time);
    }

    /// Keeps up with the threads that come and go.
    pub fn note(&mut self, event: &Event, follows_children: bool) {
        match event.kind {
            EventKind::Fork { parent } if follows_children || parent.pid == event.task.pid => {
                self.add(event.task, event.time);
            }
            EventKind::Exit => _ = self.threads.remove(&event.task),
            EventKind::Exec { .. } => {
                self.reader.forget(event.task.pid);
                // A wait must not seem to begin before the exec, from which a launched command counts.
                let thread = self.threads.entry(event.task).or_default();
                thread.last_look = thread.last_look.max(event.time);
            }
            _ => {}
        }
    }

    /// The longest that a thread usually goes without a look.
    fn resolution(&self) -> Duration {
        self.interval * if self.threads.len() > CROWD { TURNS } else { 1 }
    }

    /// The last resolution would not do, since the threads may have ended by then.
    pub fn mean_resolution(&self) -> Duration {
        Duration::try_from_secs_f64(self.weighted_resolution.div_duration_f64(self.covered))
            .unwrap_or(MIN_PAUSE)
    }

    pub fn look(&mut self, is_last: bool, events: &mut Vec<Event>) {
        let (start, too_late) = (host().now(), FAR_TOO_LATE + 4 * self.resolution());
        let takes_turns = self.threads.len() > CROWD && !is_last;
        self.looks = self.looks.wrapping_add(1);
        for (&task, thread) in &mut self.threads {
            let is_dormant = thread
                .blocked
                .as_ref()
                .is_some_and(|(seen, _)| !thread.has_run || thread.last_look.since(*seen) > LONG_SLEEP);
            if takes_turns && is_dormant && task.tid.0 % TURNS != self.looks % TURNS {
                continue;
            }
            let read_stack = || self.reader.read_blocked(task, self.parts);
            let push = |time, change: Scheduling<_>| events.push(Event { time, task, kind: change.into() });
            thread.look(task, too_late, read_stack, push);
        }
        let end = host().now();
        // One long look, such as the first, says little about the next.
        let work = end.since(start).min(std::mem::replace(&mut self.last_work, end.since(start)));
        self.interval = (self.interval * 7 + MIN_PAUSE.max(work * PAUSE_PER_WORK)) / 8;
        self.covered += self.interval;
        self.weighted_resolution += self.resolution().mul_f64(self.interval.as_secs_f64());
        // The pause is random, so as not to keep step with the target's own timers.
        self.next_look = end + self.interval.mul_f64(0.5 + fastrand::f64());
    }
}

impl Thread {
    fn look(
        &mut self,
        task: Task,
        too_late: Duration,
        read_stack: impl FnOnce() -> Option<Option<Box<RawStack>>>,
        mut push: impl FnMut(Timestamp, Scheduling<Box<RawStack>>),
    ) {
        let (now, Some(activity)) = (host().now(), self.activity(task)) else { return };
        let last_look = std::mem::replace(&mut self.last_look, now);
        let is_first = self.activity.is_none();
        let before = self.activity.replace(activity).unwrap_or(activity);
        let (elapsed, turns) = (now.since(last_look), activity.turns.saturating_sub(before.turns));
        if let Some((first_seen, stack)) = self.blocked.as_ref().filter(|_| turns == 0) {
            // It may have been settling down at the last look.
            if stack.is_none() && *first_seen == last_look {
                let stack = read_stack().flatten().filter(|_| self.activity(task) == Some(activity));
                push(now, Scheduling::SeenWaiting { from: now, reason: Reason::Sleep, stack });
            }
            return;
        }
        self.has_run |= turns > 0;
        let running = activity.time_running.saturating_sub(before.time_running);
        let mut runnable = activity.time_runnable.saturating_sub(before.time_runnable);
        let is_restless = turns >= RESTLESS && !running.is_zero();
        // A change came somewhere between the two looks. The middle is never far off.
        let changed =
            if is_first || is_restless || elapsed > too_late { last_look } else { last_look + elapsed / 2 };
        if let Some((first_seen, stack)) = self.blocked.take() {
            push(changed, Scheduling::Resumed);
            // While it had been woken and had not yet run, it was taken to be still asleep.
            runnable = runnable.saturating_sub(last_look.since(first_seen));
            if let Some(stack) = stack.filter(|_| first_seen == last_look) {
                self.last_short_wait = Some((first_seen, stack));
            }
        }
        if elapsed > too_late {
            return push(now, Scheduling::Lost(elapsed));
        }
        let mut push_waits = |reason, total: Duration, stack| {
            let since = Timestamp(changed.0.saturating_sub(total.as_nanos() as u64 / turns.max(1)));
            if !total.is_zero() {
                push(changed, Scheduling::Waited(Wait { since, reason, stack, stands_for: Some(total) }));
            }
        };
        push_waits(Reason::Runnable, runnable, None);
        if is_restless {
            let recent =
                self.last_short_wait.as_ref().filter(|(seen, _)| now.since(*seen) < SHORT_WAIT_STANDS_FOR);
            push_waits(
                Reason::Sleep,
                elapsed.saturating_sub(running + runnable),
                recent.map(|(_, stack)| stack.clone()),
            );
        }
        let Some(stack) = read_stack() else { return };
        let stack = stack.filter(|_| self.activity(task) == Some(activity));
        push(if is_restless { now } else { changed }, Scheduling::Left(Reason::Sleep));
        push(now, Scheduling::SeenWaiting { from: now, reason: Reason::Sleep, stack: stack.clone() });
        self.blocked = Some((now, stack));
    }

    fn activity(&self, task: Task) -> Option<Activity> {
        let from_statistics = || {
            let mut line = [0; 80];
            let file =
                self.statistics.get_or_init(|| File::open(procfs::thread_path(task, "schedstat")).ok());
            let length = file.as_ref()?.read_at(&mut line, 0).ok()?;
            let mut numbers = str::from_utf8(&line[..length]).ok()?.split_whitespace().flat_map(str::parse);
            Some(Activity {
                time_running: Duration::from_nanos(numbers.next()?),
                time_runnable: Duration::from_nanos(numbers.next()?),
                turns: numbers.next().filter(|&turns| turns > 0)?,
            })
        };
        // Not every kernel keeps those.
        from_statistics().or_else(|| {
            let status = Status::read(task.tid).ok()?;
            let turns = status.last::<u64>("voluntary_ctxt_switches")?
                + status.last::<u64>("nonvoluntary_ctxt_switches")?;
            Some(Activity { turns, time_running: Duration::ZERO, time_runnable: Duration::ZERO })
        })
    }
}
