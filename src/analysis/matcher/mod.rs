//! From the hits of probes to events and spans: pairing their ends, and filtering them.

mod event_loop;
mod open_spans;
mod pairing;
mod shared_loop;

use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::event_loop::{EventLoop, PollSite};
use self::open_spans::Spans;
use self::pairing::{Pairing, Side};
use self::shared_loop::{QueueId, SharedLoops};
use super::{Change, Context, Event, Input, PeriodEnd};
use crate::capture::{Hit, Value};
use crate::probe::row::{Cell, Row};
use crate::probe::{Fetch, Handler, ProbePlan, Role, StackPart};
use crate::process::AddressSpace;
use crate::profile::histogram::Histogram;
use crate::stacks::PendingStack;
use crate::text::until_nul;
use crate::units::{Address, Bytes, Task, Timestamp, Weight};
use crate::unwind::UserFrame;
use crate::warning::Warning;

pub struct Matcher {
    spans: Spans<Pairing, Occurrence>,
    loops: FxHashMap<Task, EventLoop<CallSite, Occurrence>>,
    shared: SharedLoops,
    /// These frames are about to come back to their function's entry.
    rejoining: FxHashMap<Task, Address>,
    losses: u32,
    counts: Counts,
}

/// An event or a span.
pub struct Occurrence {
    pub row: Row,
    pub stack: Option<PendingStack>,
    /// This is how many events it stands for.
    pub weight: Weight,
    pub marks: Vec<(Arc<str>, Timestamp)>,
    /// A thread other than the one that started the span has ended it.
    pub has_ended_elsewhere: bool,
    _open: Option<OpenSpan>,
}

/// A span holds one of these for as long as it is open, however it ends.
pub type OpenSpan = Arc<()>;

pub trait Consumer {
    /// The occurrence has passed the filter.
    fn occurred(&mut self, occurrence: Occurrence, context: &mut Context<'_>);

    fn span_started(&mut self, _: Task) -> Option<OpenSpan> {
        None
    }

    /// This turn of an event loop had not ended when the recording did.
    fn still_running(&mut self, _: Occurrence, _: &mut Context<'_>) {}
}

/// What the hits of one period came to.
#[derive(Default)]
pub struct Counts {
    /// These are the spans', in nanoseconds.
    pub lengths: Histogram,
    pub unfinished: u64,
    /// This is the weight of the spans that were open when hits were lost.
    pub abandoned: Weight,
    pub unreadable: u64,
}

type CallSite = [Option<UserFrame>; 2];

impl Occurrence {
    fn new(row: Row, stack: Option<PendingStack>, weight: Weight, open: Option<OpenSpan>) -> Self {
        Self { row, stack, weight, marks: Vec::new(), has_ended_elsewhere: false, _open: open }
    }

    fn ending_at(mut self, end: Timestamp) -> Self {
        self.row.duration = Some(end.since(self.row.time));
        self
    }
}

impl Matcher {
    pub fn new(plan: &ProbePlan) -> Self {
        Self {
            spans: Spans::new(if plan.stack == StackPart::None { 200_000 } else { 20_000 }),
            loops: FxHashMap::default(),
            shared: SharedLoops::default(),
            rejoining: FxHashMap::default(),
            losses: 0,
            counts: Counts::default(),
        }
    }

    pub fn event(
        &mut self,
        Event { time, task, input }: Event<'_>,
        context: &mut Context<'_>,
        consumer: &mut impl Consumer,
    ) {
        match input {
            Input::Hit { hit, handler, stack } if self.is_new_call(task, &hit, handler.role) => {
                let row = row_of(task, time, &hit, handler, context.processes.space(task.pid));
                self.hit(row, &hit, handler.role, stack, context, consumer);
            }
            Input::Changing(Change::Exec | Change::Exit) => {
                self.shared.leaves(task);
                let (turns, _) = self.loops.remove(&task).map(EventLoop::finish).unwrap_or_default();
                turns.into_iter().for_each(|(turn, end)| self.admit(turn.ending_at(end), context, consumer));
            }
            _ => {}
        }
    }

    /// Returns false for a jump back to a function's entry, and for the hit that follows it there.
    fn is_new_call(&mut self, task: Task, hit: &Hit, role: Role) -> bool {
        if hit.losses > self.losses {
            self.losses = hit.losses;
            self.counts.abandoned += self.spans.abandon_all().into_iter().map(|span| span.weight).sum();
            self.loops.values_mut().for_each(EventLoop::abandon_turns);
        }
        if let Role::Rejoin(condition) = role {
            let is_taken = matches!(hit.values[..], [Value::Word(operand)] if condition.holds(operand));
            self.rejoining.extend(is_taken.then_some((task, hit.sp)));
            return false;
        }
        self.rejoining.is_empty() || self.rejoining.remove(&task) != Some(hit.sp)
    }

    fn hit(
        &mut self,
        row: Row,
        hit: &Hit,
        role: Role,
        stack: Option<PendingStack>,
        context: &mut Context<'_>,
        consumer: &mut impl Consumer,
    ) {
        const MAX_MARKS: usize = 200;
        let (task, probes) = (row.task, context.probes);
        let key = |side| Pairing::of(probes, role, &row, hit, side);
        let queue = |is_epoll| match hit.values[..] {
            [Value::Word(word)] if is_epoll || word != 0 => Some(QueueId(word)),
            _ => None,
        };
        let time = row.time;
        match role {
            Role::Event => self.admit(Occurrence::new(row, stack, hit.weight, None), context, consumer),
            Role::Poll { is_epoll } => {
                let place = PollSite {
                    site: call_site(stack, context),
                    sp: hit.sp,
                    is_epoll,
                    queue: queue(is_epoll),
                };
                for (turn, end) in self.loops.entry(task).or_default().called(place, row.time) {
                    self.admit(turn.ending_at(end), context, consumer);
                }
                self.attend(task, time, context, consumer);
            }
            Role::Park if self.shared.waits(task) => self.park(task, time, context, consumer),
            Role::Park => {}
            Role::Parked => {
                if let Some(thread) = self.loops.get_mut(&task).filter(|thread| thread.is_in_call()) {
                    thread.returned(None, || {
                        Occurrence::new(row, None, Weight::ONE, consumer.span_started(task))
                    });
                }
                self.attend(task, time, context, consumer);
            }
            Role::Polled { is_epoll } => {
                // Only a call that was under way at the start has a stack here.
                let place = stack.map(|stack| PollSite {
                    site: call_site(Some(stack), context),
                    sp: hit.sp,
                    is_epoll,
                    queue: queue(is_epoll),
                });
                let turn = Occurrence::new(row, None, Weight::ONE, consumer.span_started(task));
                self.loops.entry(task).or_default().returned(place, || turn);
                self.attend(task, time, context, consumer);
            }
            Role::Mark(_) => match key(Side::Start).and_then(|key| self.spans.innermost(&key)) {
                Some(span) if span.marks.last().is_some_and(|(last, _)| *last == row.probe) => {}
                Some(span) if span.marks.len() < MAX_MARKS => span.marks.push((row.probe, row.time)),
                Some(_) => {
                    context.warn(Warning::new(format!("only the first {MAX_MARKS} marks of a span are kept")))
                }
                None => {}
            },
            _ => {
                if !matches!(role, Role::Entry(_) | Role::Start(_))
                    && let Some(span) = key(Side::End).and_then(|key| key.end(&mut self.spans))
                {
                    let has_ended_elsewhere = span.row.task != task;
                    self.admit(
                        Occurrence { row: span.row.until(row.clone()), has_ended_elsewhere, ..span },
                        context,
                        consumer,
                    );
                }
                if !matches!(role, Role::Return(_) | Role::End(_))
                    && let Some(key) = key(Side::Start)
                {
                    let nests = key.nests();
                    self.spans.start(
                        key,
                        nests,
                        Occurrence::new(row, stack, hit.weight, consumer.span_started(task)),
                    );
                }
            }
        }
    }

    fn attend(
        &mut self,
        task: Task,
        time: Timestamp,
        context: &mut Context<'_>,
        consumer: &mut impl Consumer,
    ) {
        let queue = self.loops.get(&task).and_then(|thread| thread.place()?.queue);
        if let Some(relieved) = queue.and_then(|queue| self.shared.attends(task, queue)) {
            self.park(relieved, time, context, consumer);
        }
    }

    /// Parking ends a turn just as the loop's own poll does.
    fn park(&mut self, task: Task, time: Timestamp, context: &mut Context<'_>, consumer: &mut impl Consumer) {
        let turns = self.loops.get_mut(&task).and_then(|thread| Some(thread.called(thread.place()?, time)));
        turns
            .into_iter()
            .flatten()
            .for_each(|(turn, end)| self.admit(turn.ending_at(end), context, consumer));
    }

    fn admit(&mut self, occurrence: Occurrence, context: &mut Context<'_>, consumer: &mut impl Consumer) {
        let (row, plan) = (&occurrence.row, &context.probes.plan);
        self.counts.unreadable +=
            row.cells.iter().filter(|(_, cell)| *cell == Cell::Unreadable).count() as u64;
        if plan.filter.as_ref().is_none_or(|filter| filter.admits(row, &plan.columns)) {
            row.duration.into_iter().for_each(|length| self.counts.lengths.add(length.as_nanos() as i128));
            consumer.occurred(occurrence, context);
        }
    }

    pub fn end_period(
        &mut self,
        end: PeriodEnd,
        context: &mut Context<'_>,
        consumer: &mut impl Consumer,
    ) -> Counts {
        if end.is_last {
            for (turns, open) in std::mem::take(&mut self.loops).into_values().map(EventLoop::finish) {
                turns.into_iter().for_each(|(turn, end)| self.admit(turn.ending_at(end), context, consumer));
                self.counts.unfinished += u64::from(open.is_some());
                open.into_iter().for_each(|turn| consumer.still_running(turn.ending_at(end.time), context));
            }
            self.counts.unfinished += self.spans.unfinished();
        }
        std::mem::take(&mut self.counts)
    }
}

/// Returns the first frames beyond the library that made the system call.
fn call_site(stack: Option<PendingStack>, context: &mut Context<'_>) -> CallSite {
    let frames = stack.map(|stack| context.stacks.peek(&stack)).unwrap_or_default();
    let file = |frame: &UserFrame| if let UserFrame::File(file, _) = frame { Some(*file) } else { None };
    match frames.iter().take(4).find(|frame| file(frame) != frames.first().and_then(file)) {
        Some(&outside) => [Some(outside), None],
        None => [1, 2].map(|index| frames.get(index).copied()),
    }
}

fn row_of(task: Task, time: Timestamp, hit: &Hit, handler: &Handler, space: Option<&AddressSpace>) -> Row {
    let text = |bytes: &[u8]| {
        let is_cut = bytes.len() == usize::from(Fetch::MAX_TEXT_BYTES);
        Cell::Text((String::from_utf8_lossy(bytes) + if is_cut { "..." } else { "" }).into())
    };
    let cell = |(fetch, value): (&Fetch, &Value)| {
        let cell = match *value {
            Value::Word(word) => Cell::of_word(word, fetch.notation),
            Value::Text(ref bytes) => text(bytes),
            Value::UnreadText { address: Address(0), .. } => Cell::Number(0),
            // A constant that the program has yet to touch is not in memory, and is in its file.
            Value::UnreadText { address, max_bytes } => space
                .and_then(|space| space.constant(address, Bytes(max_bytes.into())))
                .map_or(Cell::Unreadable, |bytes| text(until_nul(&bytes))),
            Value::Unreadable => Cell::Unreadable,
        };
        Some((fetch.column?, cell))
    };
    Row {
        time,
        task,
        comm: String::from_utf8_lossy(until_nul(&hit.thread_name)).into(),
        probe: handler.name.clone(),
        duration: None,
        cells: handler.fetches.iter().zip(&hit.values).filter_map(cell).collect(),
    }
}
