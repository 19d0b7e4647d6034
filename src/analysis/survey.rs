//! What `diagnose` records: wall-clock time, with the lock or the file of each wait on top, and each lock's holder.

use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::locks::{Holders, Judge, Parts, Verdict, lock_frame};
use super::waits::subjects::{Argument, Subjects, may_be_a_lock};
use super::waits::{WaitOptions, Waits};
use super::{
    Advice, Analysis, Change, Context, Event, Graph, Input, Measurement, Metric, Missing, Needs, PeriodEnd,
    Summary,
};
use crate::capture::CaptureReport;
use crate::profile::{Frame, FrameKind, NodeId};
use crate::stacks::{PendingStack, Quality, Top};
use crate::units::Timestamp;

/// This starts the label of a descriptor that has stood for several files.
pub const DESCRIPTOR: &str = "descriptor ";

pub struct Survey {
    waits: Waits,
    subjects: Subjects,
    pub births: Births,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Births {
    pub processes: u64,
    pub threads: u64,
}

impl Default for Survey {
    fn default() -> Self {
        let options =
            WaitOptions { is_wall_clock: true, wakers: true, keeps_lengths: true, ..WaitOptions::default() };
        Self { waits: Waits::new(options), subjects: Subjects::default(), births: Births::default() }
    }
}

fn prepare(subjects: &mut Subjects, stack: &mut PendingStack, now: Timestamp) {
    if let Top::Waker(waker) = &stack.top {
        // A server's processes hand their locks over by signals and semaphores.
        let is_by_a_sibling = waker.as_ref().is_some_and(|waker| {
            waker.task.process == stack.task.process && waker.task.id.pid != stack.task.id.pid
        });
        // The wakers of other waits would be unwound for nothing.
        if !is_by_a_sibling && !may_be_a_lock(stack) {
            stack.top = Top::Nothing;
        }
        subjects.label(stack, now);
    }
}

impl Analysis for Survey {
    type Findings = Box<dyn Summary>;

    fn metric(&self) -> &'static Metric {
        self.waits.metric()
    }

    fn needs(&self) -> Needs {
        Needs { can_lack_wakers: true, sifts: true, ..self.waits.needs() }
    }

    fn start(&mut self, time: Timestamp, capture: &CaptureReport) {
        self.waits.start(time, capture);
    }

    fn event(&mut self, event: Event<'_>, context: &mut Context<'_>) {
        if matches!(event.input, Input::Changed(Change::Fork)) {
            *if event.task.is_main_thread() {
                &mut self.births.processes
            } else {
                &mut self.births.threads
            } += 1;
        }
        let time = event.time;
        self.waits.event_with(event, context, |stack| prepare(&mut self.subjects, stack, time));
    }

    fn stop_at(&mut self, time: Timestamp) {
        self.waits.stop_at(time);
    }

    fn end_period(&mut self, end: PeriodEnd, context: &mut Context<'_>) -> Self::Findings {
        let waits =
            self.waits.end_period_with(end, context, |stack| prepare(&mut self.subjects, stack, end.time));
        let (subjects, debug_dirs) = (std::mem::take(&mut self.subjects), context.processes.debug_dirs());
        Box::new(SurveySummary { waits, subjects, debug_dirs })
    }
}

struct SurveySummary {
    waits: Box<dyn Summary>,
    subjects: Subjects,
    debug_dirs: Arc<[PathBuf]>,
}

impl Summary for SurveySummary {
    fn events(&self, capture: &CaptureReport) -> String {
        self.waits.events(capture)
    }

    fn missing(&self, measurement: &Measurement) -> Missing {
        self.waits.missing(measurement)
    }

    /// A lock is drawn as a marker, and a file as a label, which is of the same kind as a task's name.
    fn refine(&mut self, graph: &mut Graph, quality: &mut Quality) {
        let mut judge = Judge::new(&self.subjects, &self.debug_dirs);
        let stacks = &graph.stacks;
        let is_asleep =
            |&leaf: &NodeId| stacks.own(leaf).waiting.0 > 0 && stacks.frame(leaf).kind != FrameKind::Runnable;
        let locks = FxHashMap::from_iter(stacks.leaves().filter(is_asleep).filter_map(|leaf| {
            let Verdict::Lock(lock) = judge.of(&Parts::of(stacks, leaf).sleeper) else { return None };
            Some((leaf, lock))
        }));
        let process_of = |leaf| stacks.frame(stacks.ancestry(leaf).last().unwrap_or(leaf)).name.clone();
        graph.holders = Holders::find(graph, &locks)
            .heaviest_by(graph, |leaf, lock| (process_of(leaf), lock.name.clone()));
        graph.rewrite(quality, |stacks, leaf| {
            let Parts { sleeper, waker } = Parts::of(stacks, leaf);
            let was_woken = waker.iter().any(|frame| frame.kind == FrameKind::Task);
            let waker = waker.into_iter().filter(|frame| frame.kind != FrameKind::Kernel).cloned();
            let subject = sleeper.first().and_then(|frame| self.subjects.labelled(frame));
            let mut frames =
                Vec::from_iter(sleeper[usize::from(subject.is_some())..].iter().rev().copied().cloned());
            match (locks.get(&leaf), subject.map(|subject| (subject, subject.argument))) {
                (Some(lock), _) => {
                    frames.push(lock_frame(&lock.name));
                    frames.extend(waker);
                }
                // Who ends a wait tells a queue for a resource from one for jobs.
                (_, Some((_, Argument::Futex(_)))) if was_woken => frames.extend(waker),
                (_, Some((subject, Argument::Descriptor(number))))
                    if sleeper.iter().any(|frame| takes_a_descriptor(frame)) =>
                {
                    let file = subject.file().unwrap_or_else(|| format!("{DESCRIPTOR}{number}"));
                    frames.push(Frame::new(file, FrameKind::Task));
                }
                _ => {}
            }
            Some(frames)
        });
        self.waits.refine(graph, quality);
    }

    fn remarks(&self, capture: &CaptureReport) -> Vec<String> {
        self.waits.remarks(capture)
    }

    fn advice(&self, _: &Measurement) -> Vec<Advice> {
        Vec::new()
    }

    fn why_empty(&self, measurement: &Measurement) -> String {
        self.waits.why_empty(measurement)
    }
}

/// The first argument of any other call may be a small number too.
fn takes_a_descriptor(frame: &Frame) -> bool {
    const CALLS: [&str; 16] = [
        "read",
        "write",
        "pread",
        "pwrite",
        "readv",
        "writev",
        "fsync",
        "fdatasync",
        "recv",
        "recvfrom",
        "recvmsg",
        "send",
        "sendto",
        "sendmsg",
        "connect",
        "poll",
    ];
    let name = frame.name.trim_end_matches("64");
    let call = ["sys_", "libc_"]
        .iter()
        .find_map(|before| Some(name.split_once(before)?.1))
        .unwrap_or(name.trim_start_matches('_'));
    CALLS.contains(&call)
        || frame.kind == FrameKind::Kernel
            && ["vfs_", "sock_", "do_fsync"].iter().any(|start| name.starts_with(start))
}
