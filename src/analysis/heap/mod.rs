//! `--alloc` and `--leaks`: the bytes that are asked of allocators, or that are still held.

mod arenas;
mod blocks;
mod held;
mod summary;

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use self::held::{Held, Owner};
use self::summary::{HeapSummary, Losses};
use super::{
    Analysis, Captured, Change, Context, Event, Input, Metric, Needs, Origin, PeriodEnd, State, Summary,
};
use crate::capture::{CaptureReport, Hit, Pacing, Value};
use crate::probe::allocators::{ALLOCATE, ALLOCATED, Allocators, FREE, MAP, UNMAP};
use crate::probe::{ProbePlan, Role};
use crate::profile::Unit;
use crate::rows::Tag;
use crate::runtime::Request;
use crate::stacks::PendingStack;
use crate::units::{Address, Bytes, Task, Timestamp, Weight};
use crate::warning::Warning;

const MAX_POOLS: usize = 1 << 16;
/// No process has room for this much, and an allocator may refuse it without asking the kernel.
const IMPOSSIBLE: Bytes = Bytes(1 << 47);

/// The quantity of what is held at one moment. That of several periods does not add up to anything.
pub const IN_USE: &str = "inuse_space";

static ASKED: Metric = Metric {
    title: "Allocation flame graph (bytes asked for)",
    unit: Unit::Bytes,
    quantity: "alloc_space",
    words: "bytes asked for",
};
static HELD: Metric = Metric {
    title: "Leak flame graph (bytes still held)",
    unit: Unit::Bytes,
    quantity: IN_USE,
    words: "bytes still held",
};

#[derive(Default)]
pub struct Heap {
    allocators: Allocators,
    page_size: Bytes,
    calls: FxHashMap<Task, Call>,
    held: Held,
    start: Timestamp,
    /// These are the first arguments of allocators.
    pools: FxHashSet<Address>,
    /// A free may have been of a pool that there was no room to remember.
    has_missed_pool: bool,
    /// The most that a sampled call has stood for. For `--leaks`, this and the losses last from period to period.
    grain: Weight,
    losses: Arc<Losses>,
}

/// A call to an allocator that has not been seen to return.
struct Call {
    /// For `--alloc`, a sampled call is unwound at once. Its thread may do nothing more for a long time, and by then
    /// its script functions may be gone.
    asker: Option<Origin>,
    /// For `--leaks`, a sampled call is unwound when it returns, which may be in the next period.
    stack: Option<Captured>,
    weight: Weight,
    size: Bytes,
    /// This is taken out at the entry, since another thread may be given its address before the return.
    replaced: Option<(Address, (Owner, Weight))>,
}

/// An arena's stack only happened to be there.
fn origin_of(captured: Captured, context: &mut Context<'_>) -> Origin {
    match captured {
        Captured { stack, tag: tag @ Some(Tag::Arena(_)), .. } => {
            context.without_stack(stack.task, stack.time, tag)
        }
        other => context.unwind(other),
    }
}

impl Call {
    fn count_asked(&mut self, context: &mut Context<'_>) {
        if let Some(origin) = self.asker.take() {
            context.emit(origin, self.weight, Duration::ZERO, State::Running);
        }
    }
}

impl Heap {
    pub fn new(allocators: Allocators, page_size: Bytes) -> Self {
        Self { allocators, page_size, ..Self::default() }
    }

    fn hit(
        &mut self,
        role: Role,
        task: Task,
        hit: &Hit,
        stack: Option<PendingStack>,
        context: &mut Context<'_>,
    ) {
        let word = |slot: usize| if let Some(&Value::Word(word)) = hit.values.get(slot) { word } else { 0 };
        if !self.allocators.tracks_frees {
            let is_nested = stack.as_ref().is_some_and(|stack| {
                // An allocator's entry is its own leaf.
                let frames = context.stacks.peek(stack);
                let callers = frames.get(usize::from(role == ALLOCATE)..).unwrap_or_default();
                self.allocators.unwatched.has_any(callers, &stack.code.space)
            });
            let has_failed = role == MAP && (word(3) as i64) < 0;
            if is_nested
                && has_failed
                && self.calls.get(&task).is_some_and(|call| call.size <= Bytes(word(0)))
            {
                self.calls.remove(&task);
            }
            if is_nested || has_failed {
                return;
            }
        }
        let is_private = word(6) & libc::MAP_PRIVATE as u64 != 0;
        let request = match role {
            MAP if is_private => Some(Request::Mapping(Bytes(word(0)))),
            ALLOCATE if word(2) != 0 => Some(Request::Growth(Bytes(word(0)))),
            _ => None,
        };
        let stack = stack.map(|stack| {
            let arena = request.and_then(|request| arenas::asking(&stack, request, context)).map(Tag::Arena);
            let heap = context.unseen_heaps.get(&task.pid).map(|heap| Tag::UnseenHeap(heap.marker));
            Captured::tagged(stack, arena.or(heap))
        });
        let (heap, tracks_frees) = (self.held.of(task.pid), self.allocators.tracks_frees);
        match role {
            ALLOCATE => {
                let replaced = heap.free(Address(word(2))).map(|held| (Address(word(2)), held));
                let size = Bytes(word(0).saturating_mul(word(1)));
                if hit.weight.0 > size.0 {
                    self.grain = self.grain.max(hit.weight);
                }
                let mut stack = stack.filter(|_| size < IMPOSSIBLE);
                let asker = stack.take_if(|_| !tracks_frees).map(|stack| origin_of(stack, context));
                let call = Call { asker, stack, weight: hit.weight, size, replaced };
                // One whose return was not seen has asked all the same.
                if let Some(mut earlier) = self.calls.insert(task, call) {
                    earlier.count_asked(context);
                }
                if self.pools.len() < MAX_POOLS && word(4) != word(0) {
                    self.pools.insert(Address(word(4)));
                }
            }
            ALLOCATED => match (self.calls.remove(&task), word(0)) {
                (Some(Call { replaced: Some((block, (owner, weight))), size: Bytes(1..), .. }), 0) => {
                    heap.allocate(block, owner, weight)
                }
                (None, _) | (_, 0) => {}
                (Some(Call { stack: Some(stack), weight, .. }), block) => {
                    heap.allocate(Address(block), Some(origin_of(stack, context)), weight)
                }
                (Some(mut call), _) => call.count_asked(context),
            },
            FREE => {
                let after_pool = (hit.values.len() > 1 && self.pools.contains(&Address(word(0))))
                    .then(|| heap.free(Address(word(1))));
                self.has_missed_pool |=
                    hit.values.len() > 1 && after_pool.is_none() && self.pools.len() == MAX_POOLS;
                after_pool.flatten().or_else(|| heap.free(Address(word(0))));
            }
            MAP => {
                let (start, size) = (Address(word(3)), Bytes(word(0)));
                // What mremap moves may be a file.
                if word(2) == 0 || heap.unmap(Address(word(2)), Bytes(word(4)), self.page_size) {
                    let mut owner = stack.map(|stack| origin_of(stack, context));
                    if let Some(origin) = owner.take_if(|_| !tracks_frees) {
                        context.emit(origin, hit.weight, Duration::ZERO, State::Running);
                    }
                    heap.unmap(start, size, self.page_size);
                    heap.map(start, size, owner, hit.weight);
                }
            }
            UNMAP => _ = heap.unmap(Address(word(0)), Bytes(word(1)), self.page_size),
            _ => {}
        }
    }
}

impl Analysis for Heap {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        if self.allocators.tracks_frees { &HELD } else { &ASKED }
    }

    fn needs(&self) -> Needs {
        let probes = ProbePlan {
            built_in: Some(Arc::new(self.allocators.clone())),
            pacing: Pacing::WithinBudget,
            ..ProbePlan::default()
        };
        Needs {
            probes: Some(probes),
            unseen_heaps: Some(self.allocators.files_with_heaps.clone()),
            ..Needs::default()
        }
    }

    fn start(&mut self, time: Timestamp, _: &CaptureReport) {
        self.start = time;
    }

    fn event(&mut self, Event { time, task, input }: Event<'_>, context: &mut Context<'_>) {
        match input {
            Input::Hit { hit, handler, stack } => self.hit(handler.role, task, &hit, stack, context),
            // The new process has the PID of one that has ended.
            Input::Changing(Change::Fork) if task.is_main_thread() => {
                self.held.end_process(task.pid, time, context)
            }
            Input::Changing(change @ (Change::Exec | Change::Exit)) => {
                if let Some(mut call) = self.calls.remove(&task) {
                    call.count_asked(context);
                }
                if change == Change::Exec {
                    self.held.forget(task.pid);
                }
            }
            _ => {}
        }
    }

    fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) -> Self::Findings {
        let (tracks_frees, is_first) =
            (self.allocators.tracks_frees, self.held.period_start == Timestamp::default());
        if tracks_frees {
            self.held.end_period(end, context);
        } else {
            self.held = Held::default();
        }
        for call in self.calls.values_mut() {
            call.replaced = None;
            call.count_asked(context);
        }
        if std::mem::take(&mut self.has_missed_pool) {
            let problem = "there are too many pools to tell them from blocks, so --leaks may overstate";
            context.warn(Warning::new(problem).remedy("give FREE:ARG in --allocator"));
        }
        let summary = HeapSummary {
            allocators: self.allocators.clone(),
            arenas: Vec::new(),
            unseen: Vec::new(),
            grain: self.grain.max(self.held.grain),
            losses: self.losses.clone(),
            followed_for: (tracks_frees && !is_first).then(|| end.time.since(self.start)),
            mapped_directly: Weight::ZERO,
        };
        if !tracks_frees {
            (self.grain, self.losses) = Default::default();
        }
        Box::new(summary)
    }
}
