//! `--alloc` and `--leaks`: the bytes that are asked of allocators, or that are still held.

mod allocators;
mod arenas;
mod blocks;
mod unwatched;

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use self::allocators::{ALLOCATE, ALLOCATED, FREE, MAP, UNMAP};
pub use self::allocators::{Allocator, Allocators};
use self::arenas::Arenas;
use self::blocks::Blocks;
use super::{
    Advice, Analysis, Change, Context, Event, Graph, Input, Measurement, Metric, Missing, Needs, Origin,
    PeriodEnd, State, Summary, probing,
};
use crate::capture::{CaptureReport, Hit, Pacing, Value};
use crate::diagnostic::Warning;
use crate::probe::{ProbePlan, Role};
use crate::profile::{NodeId, Unit};
use crate::runtime::Request;
use crate::stacks::{PendingStack, Quality};
use crate::text::{duration, grouped};
use crate::units::{Address, Bytes, Pid, Task, Weight};

const MAX_POOLS: usize = 1 << 16;
/// No process has room for this much, and an allocator may refuse it without asking the kernel.
const IMPOSSIBLE: Bytes = Bytes(1 << 47);

static ASKED: Metric = Metric {
    title: "Allocation flame graph (bytes asked for)",
    unit: Unit::Bytes,
    quantity: "alloc_space",
    words: "bytes asked for",
};
static HELD: Metric = Metric {
    title: "Leak flame graph (bytes still held)",
    unit: Unit::Bytes,
    quantity: "inuse_space",
    words: "bytes still held",
};

#[derive(Default)]
pub struct Heap {
    allocators: Allocators,
    arenas: Arenas,
    calls: FxHashMap<Task, Call>,
    heaps: FxHashMap<Pid, Blocks<Owner>>,
    /// These are the first arguments of allocators.
    pools: FxHashSet<Address>,
    /// A free may have been of a pool that there was no room to remember.
    has_missed_pool: bool,
    /// The most that a sampled call has stood for in this period.
    grain: Weight,
}

/// A mapping that is only known to be anonymous has no owner.
type Owner = Option<Origin>;

/// A call to an allocator that has not been seen to return.
struct Call {
    /// For `--alloc`, a sampled call is unwound at once. Its thread may do nothing more for a long time, and by then
    /// its script functions may be gone.
    asker: Option<Origin>,
    /// For `--leaks`, a sampled call is unwound when it returns, which may be in the next period.
    stack: Option<PendingStack>,
    weight: Weight,
    size: Bytes,
    /// This is taken out at the entry, since another thread may be given its address before the return.
    replaced: Option<(Address, (Owner, Weight))>,
}

impl Call {
    fn count_asked(&mut self, context: &mut Context<'_>) {
        if let Some(origin) = self.asker.take() {
            context.emit(origin, self.weight, Duration::ZERO, State::Running);
        }
    }
}

impl Heap {
    pub fn new(allocators: Allocators) -> Self {
        Self { allocators, ..Self::default() }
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
        let stack = match (stack, request) {
            (Some(stack), Some(request)) => Some(self.arenas.relabel(stack, request, context)),
            (stack, _) => stack,
        };
        let (heap, tracks_frees) = (self.heaps.entry(task.pid).or_default(), self.allocators.tracks_frees);
        match role {
            ALLOCATE => {
                let replaced = heap.free(Address(word(2))).map(|held| (Address(word(2)), held));
                let size = Bytes(word(0).saturating_mul(word(1)));
                if hit.weight.0 > size.0 {
                    self.grain = self.grain.max(hit.weight);
                }
                let mut stack = stack.filter(|_| size < IMPOSSIBLE);
                let asker = stack.take_if(|_| !tracks_frees).map(|stack| context.unwind(stack));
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
                    heap.allocate(Address(block), Some(context.unwind(stack)), weight)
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
                if word(2) == 0 || heap.unmap(Address(word(2)), Bytes(word(4))) {
                    let mut owner = stack.map(|stack| context.unwind(stack));
                    if let Some(origin) = owner.take_if(|_| !tracks_frees) {
                        context.emit(origin, hit.weight, Duration::ZERO, State::Running);
                    }
                    heap.map(start, size, owner, hit.weight);
                }
            }
            UNMAP => _ = heap.unmap(Address(word(0)), Bytes(word(1))),
            _ => {}
        }
    }
}

fn count_held(heap: Blocks<Owner>, context: &mut Context<'_>) {
    for (origin, weight) in heap.into_held().filter_map(|(owner, weight)| Some((owner?, weight))) {
        context.emit(origin, weight, Duration::ZERO, State::Running);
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
        Needs { probes: Some(probes), ..Needs::default() }
    }

    fn event(&mut self, Event { task, input, .. }: Event<'_>, context: &mut Context<'_>) {
        match input {
            Input::Hit { hit, handler, stack } => self.hit(handler.role, task, &hit, stack, context),
            // The new process has the PID of one that has ended.
            Input::Changing(Change::Fork) if task.is_main_thread() => {
                self.heaps.remove(&task.pid).into_iter().for_each(|heap| count_held(heap, context))
            }
            Input::Changing(change @ (Change::Exec | Change::Exit)) => {
                if let Some(mut call) = self.calls.remove(&task) {
                    call.count_asked(context);
                }
                if change == Change::Exec {
                    self.heaps.remove(&task.pid);
                }
            }
            _ => {}
        }
    }

    fn end_period(&mut self, _: PeriodEnd, context: &mut Context<'_>) -> Self::Findings {
        self.heaps.drain().for_each(|(_, heap)| count_held(heap, context));
        for call in self.calls.values_mut() {
            call.replaced = None;
            call.count_asked(context);
        }
        if std::mem::take(&mut self.has_missed_pool) {
            let problem = "there are too many pools to tell them from blocks, so --leaks may overstate";
            context.warn(Warning::new(problem).remedy("give FREE:ARG in --allocator"));
        }
        let grain = std::mem::take(&mut self.grain);
        Box::new(HeapSummary { allocators: self.allocators.clone(), arenas: self.arenas.clone(), grain })
    }
}

struct HeapSummary {
    allocators: Allocators,
    arenas: Arenas,
    grain: Weight,
}

impl Summary for HeapSummary {
    fn events(&self, capture: &CaptureReport) -> String {
        let names =
            Vec::from_iter(self.allocators.named.iter().map(|allocator| allocator.allocate.to_string()))
                .join(", ");
        probing::subject(if names.is_empty() { "malloc and mmap" } else { &names }, capture)
    }

    /// Whether a lost allocation would still have been held is unknown.
    fn missing(&self, measurement: &Measurement) -> Missing {
        let lost =
            if self.allocators.tracks_frees { Weight::ZERO } else { measurement.capture.lost_hit_weight };
        Missing { lost, ..Missing::default() }
    }

    /// Takes out what allocators map for themselves.
    fn refine(&mut self, graph: &mut Graph, quality: &mut Quality) {
        let stacks = &graph.stacks;
        let is_own = |&leaf: &NodeId| {
            let mut names = stacks.ancestry(leaf).map(|node| &*stacks.frame(node).name).take(8);
            names.next().is_some_and(|name| name.contains("mmap")) && names.any(allocators::is_internal)
        };
        let own = FxHashSet::from_iter(stacks.leaves().filter(is_own));
        quality.whole = quality.whole.saturating_sub(own.iter().map(|&leaf| stacks.own(leaf).weight).sum());
        graph.reassign(|node, _| Some(node).filter(|node| !own.contains(node)));
        if self.allocators.named.is_empty() {
            self.arenas.gather(graph);
        }
    }

    fn remarks(&self, capture: &CaptureReport) -> Vec<String> {
        let bytes = grouped(capture.lost_hit_weight.0);
        let of_leaks = format!(
            "a lost free makes --leaks overstate, and {bytes} bytes that were asked for are not followed"
        );
        let on_loss = if self.allocators.tracks_frees { &of_leaks } else { probing::NARROW };
        let mut remarks = probing::remarks(capture, on_loss, "by bytes");
        remarks.extend((self.grain > Weight::ZERO).then(|| {
            format!(
                "one call stands for up to {} bytes, so an amount under ten times that is rough",
                grouped(self.grain.0)
            )
        }));
        remarks
    }

    fn advice(&self, measurement: &Measurement) -> Vec<Advice> {
        self.arenas.advice(measurement.total).chain([measurement.on_lost(probing::TOO_FAST)]).collect()
    }

    fn why_empty(&self, measurement: &Measurement) -> String {
        let length = duration(measurement.length);
        match self.allocators.tracks_frees {
            true => format!(
                "nothing that was allocated in {length} is still held\nRecord for longer, or see all allocations with --alloc."
            ),
            false => format!(
                "nothing was allocated in {length}\nRecord for longer, or name the program's own allocator with --allocator."
            ),
        }
    }
}
