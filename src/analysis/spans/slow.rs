//! The samples and waits that fall in slow spans.

use std::cmp::Reverse;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::log::{Activity, Draw, Log};
use super::short::ShortSpans;
use super::stand_ins::StandIns;
use crate::analysis::matcher::{Consumer, Occurrence, OpenSpan};
use crate::analysis::{Captured, Context, Origin, SlowSpan, State};
use crate::probe::row::Row;
use crate::units::{Pid, Task, Timestamp};

#[derive(Default)]
pub struct SlowSpans {
    subject: Arc<str>,
    slower_than: Option<Duration>,
    is_drawn: bool,
    logs: FxHashMap<Task, Log<Deferred>>,
    /// The threads of these slow spans may be in a wait, which has to end before it is known.
    undecided: FxHashMap<Task, Vec<Occurrence>>,
    /// The spans that are drawn are one population, so a deep stack may stand in for those of the thread's next.
    stand_ins: FxHashMap<Task, StandIns<Origin>>,
    short: FxHashMap<Pid, ShortSpans>,
    /// This is the mean CPU time between two samples.
    pub interval: Duration,
    count: u64,
    listed: Vec<ListedSpan>,
}

pub struct ListedSpan {
    pub row: Row,
    /// The recording ended first.
    pub is_unfinished: bool,
    pub marks: Vec<(Arc<str>, Timestamp)>,
    pub waiting: Duration,
    pub stacks: Vec<(Origin, Duration)>,
}

/// Most spans are quick, and their stacks are never unwound.
enum Deferred {
    Raw(Box<Captured>),
    Unwound(Origin),
    /// Its stack was lost.
    Gone,
}

impl Deferred {
    fn unwind(&mut self, context: &mut Context<'_>) -> Option<Origin> {
        let origin = match std::mem::replace(self, Self::Gone) {
            Self::Raw(stack) => context.unwind(*stack),
            Self::Unwound(origin) => origin,
            Self::Gone => return None,
        };
        *self = Self::Unwound(origin.clone());
        Some(origin)
    }
}

impl SlowSpans {
    const MAX_LISTED: usize = 1000;

    pub fn new(subject: &str, slower_than: Option<Duration>, is_drawn: bool) -> Self {
        Self { subject: subject.into(), slower_than, is_drawn, ..Self::default() }
    }

    /// Keeps a sample or a wait if its thread is in a span.
    pub fn log(
        &mut self,
        task: Task,
        time: Timestamp,
        (activity, draw): (Activity, Draw),
        stack: Option<Captured>,
        context: &mut Context<'_>,
    ) {
        /// The rest of a long span's stacks are unwound as they come, which takes less memory.
        const MAX_RAW: usize = 512;
        let Some(log) = self.logs.get_mut(&task).filter(|log| log.is_open()) else { return };
        let mut stack = stack.map_or(Deferred::Gone, |stack| Deferred::Raw(stack.into()));
        if log.length() > MAX_RAW {
            stack.unwind(context);
        }
        log.add(time, activity, draw, stack);
        // Its stack may be about to follow.
        if draw != Draw::Lost {
            self.decide(task, context);
        }
    }

    /// The thread is known to be in no wait that began earlier.
    pub fn decide(&mut self, task: Task, context: &mut Context<'_>) {
        self.undecided
            .remove(&task)
            .into_iter()
            .flatten()
            .for_each(|span| self.account(span, false, context));
    }

    pub fn decide_all(&mut self, context: &mut Context<'_>) {
        take(&mut self.undecided).into_values().flatten().for_each(|span| self.account(span, false, context));
    }

    pub fn forget(&mut self, task: Task, time: Timestamp, context: &mut Context<'_>) {
        self.logs.remove(&task);
        if task == task.pid.main_thread() {
            self.short.remove(&task.pid).into_iter().for_each(|short| give_up(short, context));
        }
        if let Some(stand_ins) = self.stand_ins.remove(&task) {
            context.missing(task, time, stand_ins.held(), State::Unsampled);
        }
    }

    /// Returns how many spans were slow, and the slowest of them in order of time.
    pub fn end_period(&mut self, end: Timestamp, context: &mut Context<'_>) -> (u64, Vec<ListedSpan>) {
        for (task, stand_ins) in self.stand_ins.drain() {
            context.missing(task, end, stand_ins.held(), State::Unsampled);
        }
        self.short.drain().for_each(|(_, short)| give_up(short, context));
        self.logs.retain(|_, log| log.is_open());
        self.keep_slowest();
        self.listed.sort_by_key(|span| span.row.time);
        (take(&mut self.count), take(&mut self.listed))
    }

    fn keep_slowest(&mut self) {
        self.listed.sort_by_key(|span| Reverse(span.row.duration));
        self.listed.truncate(Self::MAX_LISTED);
    }

    fn account(&mut self, span: Occurrence, is_unfinished: bool, context: &mut Context<'_>) {
        self.count += 1;
        let (row, marks) = (span.row, span.marks);
        context.output.slow_spans.extend(self.slower_than.map(|_| SlowSpan::of(&self.subject, &row)));
        let Some(log) = self.logs.get_mut(&row.task) else { return };
        let end = row.time + row.duration.unwrap_or_default();
        let mut account = log.account(row.time, end, self.is_drawn);
        if self.is_drawn {
            let short = self.short.entry(row.task.pid).or_insert_with(|| ShortSpans::new(row.task, row.time));
            short.share_out(&mut account, end, self.interval);
        }
        let mut span = ListedSpan { row, is_unfinished, marks, waiting: Duration::ZERO, stacks: Vec::new() };
        let mut lost = account.forgotten;
        let mut own = StandIns::default();
        let stand_ins =
            if self.is_drawn { self.stand_ins.entry(span.row.task).or_default() } else { &mut own };
        for (stack, activity, draw, time) in account.parts {
            let state = if let Activity::Waited(length) = activity {
                State::Waiting { length, waking: None }
            } else {
                State::Running
            };
            span.waiting += if state == State::Running { Duration::ZERO } else { time };
            let share = match (draw, stack.unwind(context)) {
                (Draw::Lost, _) => stand_ins.of(activity).lend(time),
                (Draw::Won, Some(origin)) => Some(stand_ins.of(activity).replace(origin, time)),
                (Draw::NotHeld, Some(origin)) => Some((origin, time)),
                (_, None) => {
                    lost += time;
                    None
                }
            };
            match share {
                Some((origin, time)) if self.is_drawn && draw == Draw::Lost => {
                    context.time(Origin { time: end, ..origin }, time, state)
                }
                Some((origin, time)) if self.is_drawn => context.time(origin, time, state),
                Some((origin, time)) => span.stacks.push((origin, time)),
                None => {}
            }
        }
        if self.is_drawn {
            context.missing(span.row.task, end, account.unsampled, State::Unsampled);
            return context.missing(span.row.task, end, lost, State::Lost);
        }
        self.listed.push(span);
        if self.listed.len() > 2 * Self::MAX_LISTED {
            self.keep_slowest();
        }
    }
}

fn give_up(ShortSpans { unclaimed, task, during }: ShortSpans, context: &mut Context<'_>) {
    context.missing_during(task, during, unclaimed, State::Unsampled);
}

impl Consumer for SlowSpans {
    fn occurred(&mut self, span: Occurrence, context: &mut Context<'_>) {
        let is_slow = self.slower_than.map_or(self.is_drawn, |limit| span.row.duration > Some(limit));
        if is_slow && span.has_ended_elsewhere {
            self.undecided.entry(span.row.task).or_default().push(span);
        } else if is_slow {
            self.account(span, false, context);
        }
    }

    fn span_started(&mut self, task: Task) -> Option<OpenSpan> {
        (self.is_drawn || self.slower_than.is_some()).then(|| self.logs.entry(task).or_default().open_span())
    }

    /// A loop that has hung is what the user came for.
    fn still_running(&mut self, turn: Occurrence, context: &mut Context<'_>) {
        if self.slower_than.is_some_and(|limit| turn.row.duration > Some(limit)) {
            self.account(turn, true, context);
        }
    }
}
