//! All that is known of one program, in the form that the rules read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::activity::{Activity, Cause, KernelWork};
use super::receivers::waits_for_a_turn;
use crate::analysis::diagnose::Forks;
use crate::meters::vitals::{Reading, Vitals};
use crate::procfs::sockets::Connection;
use crate::profile::role::RuntimeWork;
use crate::profile::timeline::Bin;
use crate::rows::{File, Rows};
use crate::runtime::Awaited;
use crate::units::{Pid, Task, Weight};

/// A turn of an event loop is kept if it takes this long, apart from waiting for a CPU.
pub const SLOW_TURN: Duration = Duration::from_millis(50);

/// The processes of one name are taken together, as a server's workers should be.
#[derive(Default)]
pub struct Program {
    pub name: Arc<str>,
    pub length: Duration,
    /// Each has the time for which it ran. One that has begun another program is only that one's.
    pub processes: BTreeMap<Pid, Duration>,
    pub spent: Vec<ActivityTime>,
    /// Each is the time for which one thread ran, or was ready to.
    pub threads: Vec<Duration>,
    pub slow_turns: Vec<Turn>,
    /// These waits for locks were still going on at the end.
    pub last_waits: Vec<(Task, ActivityTime)>,
    /// Each thread ended in this one wait, which is neither idle nor of a kind that a rule judges.
    pub other_waits: Vec<(Task, ActivityTime)>,
    pub vitals: Vec<(Pid, Vitals)>,
    /// This is the time for which the whole target ran.
    pub running_in_all: Duration,
    /// The rest come from other sources than the recording.
    pub forks: Forks,
    pub connections: FxHashMap<File, Connection>,
    pub hang: Option<Hang>,
    /// Those of `other_waits` that have lasted throughout, and have no timeout.
    pub open_ended: Vec<ActivityTime>,
    /// The waits that are not judged, if a runtime of the program notes why its tasks wait.
    pub unjudged_waits: Option<&'static str>,
    /// The queues that such a runtime shows.
    pub queues: Vec<Queue>,
    pub tasks: TaskQueues,
    /// Each of these has a time that only stands for its share of the page faults.
    pub page_faults: Vec<ActivityTime>,
}

#[derive(Clone, Default)]
pub struct ActivityTime {
    pub activity: Rc<Activity>,
    pub time: Duration,
    /// This part was in a thread that runs an event loop.
    pub in_loop: Duration,
    pub waits: f64,
}

pub struct Turn {
    pub during: Range<Duration>,
    pub spent: Vec<ActivityTime>,
}

/// Threads that cannot go on, or that have waited for locks throughout.
pub struct Hang {
    pub pid: Pid,
    pub kind: HangKind,
    /// Each says who waits for what, and has that thread's wait.
    pub threads: Vec<(String, ActivityTime)>,
}

pub enum HangKind {
    /// Each thread waits for the next.
    Cycle,
    /// No thread is left that could let go of the locks.
    Standstill,
    /// The holder may yet let go. It is described where it is known.
    LongHold(Option<Arc<str>>),
}

/// Tasks that wait for one kind of thing.
pub struct Queue {
    pub pid: Pid,
    pub noun: &'static str,
    pub awaited: Awaited,
    /// The mean number of them at a look.
    pub length: f64,
    pub waiters: Vec<ActivityTime>,
    /// One of them waited at every look.
    pub is_stuck: bool,
    /// Each of these waits for a mutex that one of them holds.
    pub deadlocked: Vec<ActivityTime>,
}

impl Queue {
    pub fn new(pid: Pid, noun: &'static str, awaited: Awaited) -> Self {
        Self { pid, noun, awaited, length: 0.0, waiters: Vec::new(), is_stuck: false, deadlocked: Vec::new() }
    }
}

#[derive(Default)]
pub struct TaskQueues {
    pub queued: Vec<Waiters>,
    /// These may as well be waiting for work.
    pub in_doubt: Vec<Waiters>,
    /// Each of these is the only waiter for a lock or a semaphore, whose holder is unknown.
    pub alone: Vec<Waiters>,
    /// Each says which tasks were not looked at, and why.
    pub unseen: Vec<String>,
}

/// One process's tasks of one kind.
pub struct Waiters {
    pub pid: Pid,
    pub noun: &'static str,
    /// The mean number of them at a look.
    pub length: f64,
    pub stacks: Vec<ActivityTime>,
}

impl ActivityTime {
    pub fn of(activity: Rc<Activity>, weight: Weight) -> Self {
        Self { activity, time: Duration::from_micros(weight.0), ..Self::default() }
    }
}

pub fn total<'a>(spent: impl IntoIterator<Item = &'a ActivityTime>) -> Duration {
    spent.into_iter().map(|one| one.time).sum()
}

fn rests_in_a_loop(activity: &Activity) -> bool {
    activity.cause == Cause::Idle
        && activity.polls
        && activity.runtime_work != Some(RuntimeWork::PollingAlone)
}

/// Returns the wait for a lock that a thread is in at the end. A JVM's waiter wakes by itself each second, to look again.
fn last_wait(history: &[(Range<Duration>, ActivityTime)], end: Duration) -> Option<ActivityTime> {
    const MAX_AWAKE: Duration = Duration::from_millis(20);
    const MAX_LOOKS_A_SECOND: f64 = 2.0;
    const FIRST_LOOKS: f64 = 5.0;
    let (mut waits, mut awake) = (Vec::new(), end.saturating_sub(history.last()?.0.end));
    for (_, one) in history.iter().rev() {
        match one.activity.cause {
            Cause::Lock if awake <= MAX_AWAKE && !one.activity.was_woken => waits.push(one),
            Cause::Running(_) | Cause::Runnable | Cause::Unknown => awake += one.time,
            _ => break,
        }
    }
    let (last, time) = (*waits.first()?, total(waits.iter().copied()));
    let is_one_wait = waits.len() as f64 <= FIRST_LOOKS + MAX_LOOKS_A_SECOND * time.as_secs_f64();
    Some(ActivityTime { time: if is_one_wait { time } else { last.time }, ..last.clone() })
}

impl Program {
    pub fn all_in(rows: &Rows) -> Vec<Self> {
        let Some(timeline) = &rows.timeline else { return Vec::new() };
        let (mut programs, mut places) = (BTreeMap::<Arc<str>, Self>::new(), FxHashMap::default());
        let idle_on_locks = waits_for_a_turn(rows, timeline.length);
        let mut activities = FxHashMap::default();
        let last_programs =
            FxHashMap::from_iter(timeline.processes.iter().map(|process| process.pid).zip(0..));
        for lane in &timeline.lanes {
            let mut activity_of = |bin: Bin| {
                let row = timeline.stack_of(bin)?;
                let read = || {
                    let one = Activity::of_row(rows, rows.row(row));
                    let is_idle = one.cause == Cause::Lock && idle_on_locks.contains(&row);
                    Rc::new(if is_idle { Activity { cause: Cause::Idle, ..one } } else { one })
                };
                Some((row, Rc::clone(activities.entry(row).or_insert_with(read))))
            };
            let mut entries = Vec::from_iter(
                lane.entries.iter().filter_map(|entry| Some((activity_of(entry.bin)?, entry))),
            );
            entries.sort_by_key(|(_, entry)| entry.during.end);
            let Some(name) = entries.last().and_then(|((row, _), _)| rows.row(*row).process()) else {
                continue;
            };
            let program = programs.entry(name.clone()).or_insert_with(|| Self {
                name: name.clone(),
                length: timeline.length,
                ..Self::default()
            });
            let is_a_loop = entries.iter().any(|((_, one), _)| one.is_dispatched || rests_in_a_loop(one));
            let mut history = Vec::new();
            for ((row, activity), entry) in entries {
                let one = ActivityTime::of(activity, entry.weight);
                let place = *places.entry((name.clone(), row)).or_insert_with(|| {
                    let lengths = rows.wait_lengths.get(&row).and_then(|lengths| lengths.statistics());
                    program.spent.push(ActivityTime {
                        time: Duration::ZERO,
                        waits: lengths.map_or(0.0, |found| found.count),
                        ..one.clone()
                    });
                    program.spent.len() - 1
                });
                program.spent[place].time += one.time;
                program.spent[place].in_loop += one.time * u32::from(is_a_loop);
                history.push((entry.during, one));
            }
            let Some(process) = timeline.processes.get(lane.process.0) else { continue };
            let task = Task { pid: process.pid, tid: lane.tid };
            program.add_thread(task, &history, last_programs[&task.pid] == lane.process.0);
            if is_a_loop {
                program.add_slow_turns(&history, process.end.is_some());
            }
        }
        let running = programs.values().map(Self::running).sum();
        programs.into_values().map(|program| Self { running_in_all: running, ..program }).collect()
    }

    fn add_thread(&mut self, task: Task, history: &[(Range<Duration>, ActivityTime)], is_last_program: bool) {
        let time_where = |is_wanted: fn(&Activity) -> bool| {
            total(history.iter().map(|(_, one)| one).filter(|one| is_wanted(&one.activity)))
        };
        if is_last_program {
            *self.processes.entry(task.pid).or_default() += time_where(Activity::is_running);
        }
        self.threads.push(time_where(|one| one.is_running() || one.cause == Cause::Runnable));
        self.last_waits.extend(last_wait(history, self.length).map(|wait| (task, wait)));
        let other_wait = history.last().filter(|(_, one)| one.activity.cause == Cause::OtherWait);
        self.other_waits.extend(other_wait.map(|(_, wait)| (task, wait.clone())));
    }

    fn add_slow_turns(&mut self, history: &[(Range<Duration>, ActivityTime)], has_ended: bool) {
        let last_poll = history.iter().rfind(|(_, one)| one.activity.polls).map(|(during, _)| during.end);
        let ever_rests = history.iter().any(|(_, one)| rests_in_a_loop(&one.activity));
        let turns = history.split(|(_, one)| one.activity.cause == Cause::Idle || one.activity.polls);
        for (index, turn) in turns.enumerate() {
            // What comes before the first poll may be the program's start, and what comes after the last its exit.
            let is_exit = has_ended && turn.last().map(|(during, _)| during.end) > last_poll;
            let is_known = |one: &&ActivityTime| {
                (index > 0 && !is_exit || one.activity.is_dispatched)
                    && !matches!(one.activity.cause, Cause::Runnable | Cause::Unknown)
            };
            let spent = Vec::from_iter(turn.iter().map(|(_, one)| one).filter(is_known).cloned());
            // A loop with a backlog never sleeps in its poll, so the ends of its turns are unseen. Only its waiting is sure to be a stall.
            if !ever_rests && total(spent.iter().filter(|one| one.activity.is_running())) > total(&spent) / 2
            {
                continue;
            }
            if let Some(((first, _), (last, _))) =
                turn.first().zip(turn.last()).filter(|_| total(&spent) >= SLOW_TURN)
            {
                self.slow_turns.push(Turn { during: first.start..last.end, spent });
            }
        }
    }

    pub fn times_where(&self, is_wanted: impl Fn(&Activity) -> bool) -> Vec<&ActivityTime> {
        self.spent.iter().filter(|one| is_wanted(&one.activity)).collect()
    }

    pub fn lasts_throughout(&self, wait: &ActivityTime) -> bool {
        const LEAST_SHARE: f64 = 0.75;
        const LEAST: Duration = Duration::from_secs(1);
        wait.time >= self.length.mul_f64(LEAST_SHARE).max(LEAST)
    }

    pub fn running(&self) -> Duration {
        total(self.times_where(Activity::is_running))
    }

    pub fn running_as(&self, work: KernelWork) -> Vec<&ActivityTime> {
        self.times_where(|one| one.cause == Cause::Running(work))
    }

    /// Tells how far a count rose during the recording, in all of its processes.
    pub fn increase(&self, count: fn(&Reading) -> u64) -> u64 {
        let ends =
            self.vitals.iter().filter_map(|(_, vitals)| vitals.readings.first().zip(vitals.readings.last()));
        ends.map(|(first, last)| count(last).saturating_sub(count(first))).sum()
    }

    /// Gives a time as a number of threads that spend all their time so.
    pub fn in_threads(&self, time: Duration) -> f64 {
        time.div_duration_f64(self.length.max(Duration::from_millis(1)))
    }
}
