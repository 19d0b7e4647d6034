//! `--kernel-locks`: the time from `lock:contention_begin` to `lock:contention_end`, asleep or spinning.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use rustc_hash::FxHashMap;

use super::{Parts, lock_frame, table};
use crate::analysis::{
    Advice, Analysis, Change, Context, Event, Graph, Input, Measurement, Metric, Missing, Needs, Origin,
    PeriodEnd, State, Summary, probing,
};
use crate::capture::{CaptureReport, ProbeSettings, Value};
use crate::probe::{Action, Handler, Planned, ProbePlan, ProbeSet, Role, StackPart, tracepoint};
use crate::profile::{FrameKind, Unit};
use crate::stacks::{PendingStack, Quality, Top};
use crate::symbolize::kernel_globals;
use crate::text::duration;
use crate::units::{Address, Task, Timestamp, Weight};

static METRIC: Metric = Metric {
    title: "Kernel lock contention flame graph",
    unit: Unit::Microseconds,
    quantity: "delay",
    words: "of waiting for the kernel's locks",
};

const BEGIN: Role = Role::BuiltIn(0);
const END: Role = Role::BuiltIn(1);

struct Tracepoints(Planned);

pub struct KernelLocks {
    tracepoints: Arc<Tracepoints>,
    /// A wait may take another lock, and so may an interrupt.
    open: FxHashMap<Task, Vec<Wait>>,
    losses: u32,
    end: Timestamp,
    labels: FxHashMap<(&'static str, Address), Arc<str>>,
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

pub(super) fn only_waits(function: &str) -> bool {
    const STARTS: [&str; 13] = [
        "raw_",
        "do_raw_",
        "queued_",
        "native_queued_",
        "pv_queued_",
        "mutex_",
        "rt_",
        "rwsem_",
        "down",
        "percpu_",
        "osq_",
        "ww_mutex",
        "resilient_",
    ];
    STARTS.iter().any(|start| function.trim_start_matches('_').starts_with(start))
}

impl KernelLocks {
    pub fn new() -> Result<Self> {
        let plan = |name, role, fields: &[&str], stack| -> Result<_> {
            let (point, fetches) = tracepoint(name, fields)
                .context("--kernel-locks needs Linux 5.19 or later, and its tracepoints")?;
            let action = if role == BEGIN { Action::Count } else { Action::Report };
            Ok((point, Handler { stack, ..Handler::new(name, role, action, fetches) }))
        };
        // The end comes with the lock held, so nothing slow is done there.
        let planned = vec![
            plan("lock:contention_begin", BEGIN, &["lock_addr", "flags"], StackPart::Whole)?,
            plan("lock:contention_end", END, &["lock_addr"], StackPart::None)?,
        ];
        Ok(Self {
            tracepoints: Tracepoints(planned).into(),
            open: FxHashMap::default(),
            losses: 0,
            end: Timestamp::END_OF_TIME,
            labels: FxHashMap::default(),
        })
    }

    fn spend(&mut self, wait: &Wait, until: Timestamp, context: &mut Context<'_>) {
        const MAX_LOCKS: usize = 1 << 15;
        let is_told_apart =
            self.labels.len() < MAX_LOCKS || self.labels.contains_key(&(wait.kind, wait.lock));
        let label = match is_told_apart {
            true => self
                .labels
                .entry((wait.kind, wait.lock))
                .or_insert_with(|| format!("{} {}", wait.kind, wait.lock).into())
                .clone(),
            false => wait.kind.into(),
        };
        let (until, stack) =
            (until.min(self.end), PendingStack { top: Top::Label(label), ..wait.stack.clone() });
        let (origin, length) = (Origin { time: until, ..context.unwind(stack) }, until.since(wait.since));
        let time = length.saturating_mul(wait.weight.0.try_into().unwrap_or(u32::MAX));
        context.time(origin, time, State::Waiting { length, waking: None });
    }
}

impl ProbeSet for Tracepoints {
    fn settings(&self) -> ProbeSettings {
        ProbeSettings::default()
    }

    fn in_kernel(&self) -> Planned {
        self.0.clone()
    }
}

impl Analysis for KernelLocks {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        &METRIC
    }

    fn needs(&self) -> Needs {
        let probes = ProbePlan { built_in: Some(self.tracepoints.clone()), ..ProbePlan::default() };
        Needs { probes: Some(probes), wait_lengths: true, sifts: true, ..Needs::default() }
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
        Box::new(KernelLockSummary {
            locks: self.labels.drain().map(|(lock, label)| (label, lock)).collect(),
        })
    }
}

struct KernelLockSummary {
    /// These are by label.
    locks: FxHashMap<Arc<str>, (&'static str, Address)>,
}

impl Summary for KernelLockSummary {
    fn events(&self, capture: &CaptureReport) -> String {
        probing::subject("lock:contention_begin to its end", capture)
    }

    /// A lost hit has no length.
    fn missing(&self, _: &Measurement) -> Missing {
        Missing::default()
    }

    fn refine(&mut self, graph: &mut Graph, quality: &mut Quality) {
        let symbols = kernel_globals(&BTreeSet::from_iter(self.locks.values().map(|&(_, address)| address)));
        graph.rewrite(quality, |stacks, leaf| {
            let mut frames = Vec::from_iter(Parts::of(stacks, leaf).sleeper.into_iter().rev().cloned());
            let label = frames.last_mut()?;
            let by_symbol = self
                .locks
                .get(&label.name)
                .and_then(|(kind, address)| Some(format!("{kind} {}", symbols.get(address)?)));
            if label.kind == FrameKind::Task {
                *label = lock_frame(by_symbol.as_deref().unwrap_or(&label.name));
            }
            Some(frames)
        });
        graph.locks = table::rows(graph, &FxHashMap::default());
    }

    fn remarks(&self, capture: &CaptureReport) -> Vec<String> {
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
