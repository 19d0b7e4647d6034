//! `--kernel-locks`: the time from `lock:contention_begin` to `lock:contention_end`, asleep or spinning.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::table;
use crate::analysis::{
    Advice, Analysis, Captured, Change, Context, Event, Input, Measurement, Metric, Missing, Needs, Origin,
    PeriodEnd, State, Summary, probing,
};
use crate::capture::{CaptureReport, Value};
use crate::probe::ProbePlan;
use crate::probe::lock_contention::{BEGIN, END, LockContention};
use crate::profile::{ContendedLock, Unit};
use crate::rows::{Rows, Tag};
use crate::stacks::PendingStack;
use crate::text::duration;
use crate::units::{Address, Task, Timestamp, Weight};
use crate::warning::Warning;

static METRIC: Metric = Metric {
    title: "Kernel lock contention flame graph",
    unit: Unit::Microseconds,
    quantity: "delay",
    words: "of waiting for the kernel's locks",
};

pub struct KernelLocks {
    tracepoints: Arc<LockContention>,
    /// A wait may take another lock, and so may an interrupt.
    open: FxHashMap<Task, Vec<Wait>>,
    losses: u32,
    end: Timestamp,
    /// Only these are told from others of their kinds.
    locks: FxHashSet<Address>,
}

struct Wait {
    lock: Address,
    kind: &'static str,
    since: Timestamp,
    stack: PendingStack,
    /// It stands for this many waits, if stacks were too deep to copy all.
    weight: Weight,
}

/// The bits are those of `include/trace/events/lock.h`.
fn kind_of(flags: u64) -> &'static str {
    let [spins, reads, writes, is_real_time, is_per_cpu, is_a_mutex] =
        [0, 1, 2, 3, 4, 5].map(|bit| flags >> bit & 1 != 0);
    match () {
        () if is_a_mutex => "mutex",
        () if is_real_time => "rtmutex",
        () if is_per_cpu => "percpu-rwsem",
        () if reads || writes => {
            if spins {
                "rwlock"
            } else {
                "rwsem"
            }
        }
        () if spins => "spinlock",
        () => "semaphore",
    }
}

impl KernelLocks {
    pub fn new(tracepoints: LockContention) -> Self {
        Self {
            tracepoints: tracepoints.into(),
            open: FxHashMap::default(),
            losses: 0,
            end: Timestamp::END_OF_TIME,
            locks: FxHashSet::default(),
        }
    }

    fn spend(&mut self, wait: &Wait, until: Timestamp, context: &mut Context<'_>) {
        const MAX_LOCKS: usize = 1 << 15;
        if self.locks.len() < MAX_LOCKS {
            self.locks.insert(wait.lock);
        }
        let tag = Tag::KernelLock(wait.kind, self.locks.get(&wait.lock).copied());
        let (until, stack) = (until.min(self.end), Captured::tagged(wait.stack.clone(), Some(tag)));
        let (origin, length) = (Origin { time: until, ..context.unwind(stack) }, until.since(wait.since));
        let time = length.saturating_mul(wait.weight.0.try_into().unwrap_or(u32::MAX));
        context.time(origin, time, State::Waiting { length, waking: None });
    }
}

impl Analysis for KernelLocks {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        &METRIC
    }

    fn needs(&self) -> Needs {
        let probes = ProbePlan { built_in: Some(self.tracepoints.clone()), ..ProbePlan::default() };
        Needs { probes: Some(probes), wait_lengths: true, own_code: true, ..Needs::default() }
    }

    fn has_running_total(&self) -> bool {
        false
    }

    fn event(&mut self, Event { time, task, input }: Event<'_>, context: &mut Context<'_>) {
        const MAX_NESTED: usize = 8;
        let Input::Hit { hit, handler, stack } = input else {
            if matches!(input, Input::Changed(Change::Exit)) {
                self.open.remove(&task);
            }
            return;
        };
        // The end of any open wait may be among what was lost.
        if hit.losses > self.losses {
            self.losses = hit.losses;
            self.open.clear();
        }
        let (open, Some(&Value::Word(lock))) = (self.open.entry(task).or_default(), hit.values.first())
        else {
            return;
        };
        let same = open.iter().rposition(|wait| wait.lock.0 == lock);
        match (handler.role, stack, hit.values.get(1)) {
            // A mutex begins again each time that it goes between spinning and sleeping.
            (BEGIN, _, Some(&Value::Word(flags))) if kind_of(flags) == "mutex" && same.is_some() => {}
            (BEGIN, Some(stack), Some(&Value::Word(flags))) => {
                open.truncate(same.unwrap_or(MAX_NESTED));
                open.push(Wait {
                    lock: Address(lock),
                    kind: kind_of(flags),
                    since: time,
                    stack,
                    weight: hit.weight,
                });
            }
            (BEGIN, None, _) => open.truncate(same.unwrap_or(MAX_NESTED)),
            (END, ..) => {
                // Those that began inside it have ended unseen.
                let ended = same.and_then(|place| open.drain(place..).next());
                ended.into_iter().for_each(|wait| self.spend(&wait, time, context));
            }
            _ => {}
        }
    }

    fn stop_at(&mut self, time: Timestamp) {
        self.end = time;
    }

    /// A wait that has not been seen to end is not drawn, since its end may have been skipped.
    fn end_period(&mut self, _: PeriodEnd, _: &mut Context<'_>) -> Self::Findings {
        self.open.retain(|_, open| !open.is_empty());
        self.locks.clear();
        Box::new(KernelLockSummary(Vec::new()))
    }
}

struct KernelLockSummary(Vec<ContendedLock>);

impl Summary for KernelLockSummary {
    fn events(&self, capture: &CaptureReport) -> String {
        probing::subject("lock:contention_begin to its end", capture)
    }

    /// A lost hit has no length.
    fn missing(&self, _: &Measurement) -> Missing {
        Missing::default()
    }

    fn refine(&mut self, rows: &mut Rows, _: &mut Measurement) {
        self.0 = table::by_lock(rows, &FxHashMap::default());
    }

    fn locks(&self) -> Vec<ContendedLock> {
        self.0.clone()
    }

    fn remarks(&self, capture: &CaptureReport) -> Vec<Warning> {
        probing::remarks(
            capture,
            "the waits that were open then are left out; narrow the target, or give -k",
            "at random",
        )
    }

    fn advice(&self, _: &Measurement) -> Vec<Advice> {
        Vec::new()
    }

    fn why_empty(&self, measurement: &Measurement) -> String {
        format!(
            "no wait for a lock of the kernel's began and ended in {}\nA program's own locks show with --locks.",
            duration(measurement.length)
        )
    }
}
