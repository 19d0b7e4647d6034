//! Events in order of time go in. They change the table of processes, or go to the analysis, whose samples go to
//! the sink.

use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::RecordOptions;
use super::period::{Gathered, Lookups};
use super::prober::Prober;
use crate::analysis::{self, Analysis, Change, Context, Input, Output, PeriodEnd, SlowSpan};
use crate::capture::{CaptureReport, Event, EventKind, Feedback, Hit, Scheduling, Source};
use crate::host::host;
use crate::lookups::{Descriptors, UnseenHeaps};
use crate::machine::priority::run_ahead_of_target;
use crate::probe::Resolver;
use crate::probe::linked;
use crate::procfs;
use crate::rows::TagTable;
use crate::runtime;
use crate::runtime::Loaded;
use crate::runtime::threads::ThreadLocal;
use crate::scope::Scope;
use crate::sink::{Aggregate, TaskNames, TimelineSink};
use crate::stacks::{Level, PendingStack, Processes, StackPool};
use crate::symbolize::{NamePlan, NamePool};
use crate::text::shortened;
use crate::units::{Pid, Task, Tid, Timestamp};

pub struct Pipeline<A: ?Sized> {
    pub processes: Processes,
    pub stacks: StackPool,
    pub prober: Prober,
    pub aggregate: Aggregate,
    pub analysis: Box<A>,
    pub slowest_span: Option<SlowSpan>,
    keeps_time: bool,
    output: Output,
    descriptors: Descriptors,
    unseen_heaps: UnseenHeaps,
    /// Capture may be running walkers in these processes.
    walked: FxHashSet<Pid>,
    /// The source has been told of these.
    task_slots: FxHashMap<Pid, ThreadLocal>,
    last_exec: Timestamp,
    /// A launched target was still our own program at this time. Repeats of its hits come only at the end.
    last_refused_hit: Timestamp,
}

/// Has the walkers that a launched command is likely to need loaded before it starts, since a short script could be over
/// before that was done.
fn expect_walkers(options: &RecordOptions, source: &mut dyn Source) {
    let program = options.program().and_then(linked::on_path).as_deref().and_then(linked::open);
    let first_line = program.and_then(|script| linked::interpreter_line(&script)).unwrap_or_default();
    let command = options.command.join(" ".as_ref());
    let text = format!("{} {}", command.display(), String::from_utf8_lossy(&first_line));
    for walker in runtime::walkers_named_in(&text, options.stacks.level != Level::Native) {
        source.feedback(Feedback::ExpectWalker(walker));
    }
}

impl<A: Analysis + ?Sized> Pipeline<A> {
    /// Also attaches the probes, and tells the source of interpreters, which it has to know before the first sample.
    pub fn new(
        scope: &Scope,
        analysis: Box<A>,
        options: &RecordOptions,
        names: NamePlan,
        source: &mut dyn Source,
    ) -> Result<Self> {
        const NO_WORKERS: &str = "cannot start the workers";
        let needs = analysis.needs();
        let name_pool =
            NamePool::start(&names, (options.stacks.cpus / 8).clamp(1, 4), !source.report().names_kernel)
                .context(NO_WORKERS)?;
        run_ahead_of_target();
        let has_probes = needs.probes.is_some();
        let mut pipeline = Self {
            stacks: StackPool::start(options.stacks, name_pool).context(NO_WORKERS)?,
            processes: Processes::new(scope, options.naming, names.debug_dirs.clone()).context(NO_WORKERS)?,
            aggregate: Aggregate::new(&needs),
            prober: Prober::new(
                Resolver::new(needs.probes.unwrap_or_default(), names.debug_dirs.clone()),
                scope,
            ),
            analysis,
            slowest_span: None,
            keeps_time: options.keeps_time,
            output: Output::default(),
            descriptors: Descriptors::default(),
            unseen_heaps: UnseenHeaps::in_files(needs.unseen_heaps),
            walked: FxHashSet::default(),
            task_slots: FxHashMap::default(),
            last_exec: Timestamp::default(),
            last_refused_hit: Timestamp::default(),
        };
        if has_probes {
            pipeline.prober.start(
                source,
                scope,
                options.program(),
                options.account.as_ref(),
                &mut pipeline.processes,
            )?;
        }
        expect_walkers(options, source);
        // Of the whole machine, a process is read when it first shows up.
        let members = if matches!(scope, Scope::Machine) { Vec::new() } else { scope.processes_now() };
        members.into_iter().for_each(|pid| _ = pipeline.processes.files_of(pid));
        pipeline.steer_walkers(source);
        // Until capture is on, what was read of a process can go out of date unnoticed.
        pipeline.processes.forget_all();
        pipeline.last_exec = host().now();
        Ok(pipeline)
    }

    /// Capture must be on already, so that any change after this reading of the target is an event.
    pub fn start(&mut self, scope: &Scope, start: Timestamp, capture: &CaptureReport) {
        self.processes.read_members(scope);
        self.aggregate.timeline = self.keeps_time.then(|| TimelineSink::new(start));
        self.analysis.start(start, capture);
        self.prober.changed.extend(self.processes.living());
    }

    /// A new program's probes and interpreters go unseen until the next round, so that should be soon.
    pub fn expects_new_code(&self) -> bool {
        const START_UP: Duration = Duration::from_millis(100);
        self.prober.has_user_probes || host().now().since(self.last_exec) < START_UP
    }

    /// Tells the source what the later stages have learnt.
    pub fn steer(&mut self, source: &mut dyn Source) {
        self.stacks.feedback.try_iter().for_each(|feedback| source.feedback(feedback));
        self.steer_walkers(source);
        self.prober.follow(source, &mut self.processes);
    }

    fn steer_walkers(&mut self, source: &mut dyn Source) {
        let shows_scripts = self.stacks.options.level != Level::Native;
        for pid in take(&mut self.processes.reloaded) {
            let loaded = self.processes.runtimes(pid);
            let slot = loaded.and_then(Loaded::task_slot);
            if slot != self.task_slots.get(&pid).copied() {
                self.task_slots.remove(&pid);
                self.task_slots.extend(slot.map(|slot| (pid, slot)));
                source.feedback(Feedback::TaskSlot(pid, slot));
            }
            let plan = loaded.and_then(|loaded| loaded.plan(shows_scripts));
            source.feedback(Feedback::Preview(
                pid,
                plan.is_some() || loaded.is_some_and(Loaded::needs_no_walker),
            ));
            // A child may have inherited its plan, and then left it behind by exec.
            let may_have_one = self.walked.remove(&pid) || !self.walked.is_empty();
            self.walked.extend(plan.map(|_| pid));
            if plan.is_some() || may_have_one {
                source.feedback(Feedback::CopyScripts(pid, plan));
            }
        }
    }

    pub fn process(&mut self, events: impl Iterator<Item = Event>) {
        self.processes.jits.refresh();
        for Event { time, task, kind } in events {
            let is_of_all = matches!(kind, EventKind::Scheduling(Scheduling::BlindUntil(_)));
            let processes = &mut self.processes;
            match kind {
                EventKind::Sample { .. } | EventKind::Scheduling(_)
                    if !is_of_all && !processes.admit(task.pid) => {}
                EventKind::Sample { stack, weight } => {
                    let stack = PendingStack::new(processes, task, time, Some(stack));
                    self.analyse(time, task, Input::Sample { stack, weight });
                }
                EventKind::Scheduling(change) => {
                    let change = change.map_stack(|other, stack| {
                        PendingStack::new(processes, other.unwrap_or(task), time, Some(stack))
                    });
                    // This one is unwound only when the wait ends, which may be with its process.
                    if let Scheduling::Leaving(stack) = &change
                        && stack.code.runtimes.needs_no_walker()
                    {
                        self.stacks.submit(stack.clone());
                    }
                    self.analyse(time, task, Input::Scheduling(change));
                }
                EventKind::Preview(stack) => {
                    let stack = PendingStack::new(processes, task, time, Some(stack));
                    self.stacks.submit(PendingStack { is_waiting: true, ..stack });
                }
                EventKind::Hit(hit) => self.hit(time, task, hit),
                EventKind::Gap => {
                    processes.mark_all_stale();
                    self.prober.changed.extend(processes.living());
                }
                kind => self.change(time, task, kind),
            }
        }
        self.stacks.flush();
        self.deliver();
    }

    fn deliver(&mut self) {
        let Output { samples, slow_spans, .. } = &mut self.output;
        if let Some(timeline) = &mut self.aggregate.timeline {
            timeline.expect(samples, &mut self.processes);
            slow_spans.iter().for_each(|span| timeline.mark(span));
        }
        self.slowest_span =
            slow_spans.drain(..).chain(self.slowest_span.take()).max_by_key(|span| span.length);
        self.descriptors.look_at(samples);
        self.aggregate.add(samples);
    }

    fn analyse(&mut self, time: Timestamp, task: Task, input: Input<'_>) {
        let (analysis, mut context) = self.context();
        analysis.event(analysis::Event { time, task, input }, &mut context);
    }

    fn context(&mut self) -> (&mut A, Context<'_>) {
        let Self { processes, stacks, prober, output, analysis, unseen_heaps, .. } = self;
        (
            analysis,
            Context {
                processes,
                stacks,
                probes: &prober.resolver,
                unseen_heaps: &unseen_heaps.firsts,
                output,
            },
        )
    }

    fn hit(&mut self, time: Timestamp, task: Task, mut hit: Box<Hit>) {
        let Some(handler) = self.prober.resolver.handler(hit.handler) else { return };
        if !handler.is_anywhere && (time <= self.last_refused_hit || !self.processes.admit(task.pid)) {
            self.last_refused_hit = self.last_refused_hit.max(time);
            return;
        }
        let stack =
            hit.stack.take().map(|stack| PendingStack::new(&mut self.processes, task, time, Some(stack)));
        if stack.is_some() {
            self.unseen_heaps.look_at(task.pid, &self.processes);
        }
        self.prober.learn_caller(&hit, self.processes.space(task.pid));
        let (analysis, mut context) = self.context();
        if let Some(handler) = context.probes.handler(hit.handler) {
            analysis.event(
                analysis::Event { time, task, input: Input::Hit { hit, handler, stack } },
                &mut context,
            );
        }
    }

    fn change(&mut self, time: Timestamp, task: Task, kind: EventKind) {
        let change = match kind {
            EventKind::Fork { .. } => Some(Change::Fork),
            EventKind::Exec { .. } => Some(Change::Exec),
            EventKind::Exit => Some(Change::Exit),
            _ => None,
        };
        self.prober.note(task, change);
        if matches!(change, Some(Change::Exec | Change::Exit)) && self.processes.is_target(task.pid) {
            self.unseen_heaps.look_at(task.pid, &self.processes);
        }
        change.into_iter().for_each(|change| self.analyse(time, task, Input::Changing(change)));
        if change == Some(Change::Exec) && self.processes.is_target(task.pid) {
            self.last_exec = time;
        }
        let parent = if let EventKind::Fork { parent } = kind { Some(parent.pid) } else { None };
        if let (EventKind::Comm(name), Some(timeline)) = (&kind, &mut self.aggregate.timeline) {
            timeline.renamed(task, time, name);
        }
        match kind {
            EventKind::Fork { parent } => self.processes.fork(task, parent),
            EventKind::Exec { name } => self.processes.exec(task.pid, name),
            EventKind::Exit => self.processes.exit(task, time),
            EventKind::Mmap(entry) => self.processes.mmap(task, &entry),
            EventKind::Comm(name) => self.processes.rename(task, &name),
            _ => {}
        }
        self.processes.reap(time);
        if let Some(change) = change.filter(|_| self.processes.is_target(task.pid)) {
            self.analyse(time, task, Input::Changed(change));
            match (change, &mut self.aggregate.timeline) {
                (Change::Exit, Some(timeline)) if !self.processes.is_alive(task.pid) => {
                    timeline.ended(task.pid, time)
                }
                (Change::Fork | Change::Exec, Some(timeline)) if parent != Some(task.pid) => {
                    timeline.began(task.pid, parent, time, &mut self.processes)
                }
                _ => {}
            }
        }
    }

    /// All events before the end must have been processed.
    pub fn end_period(&mut self, end: PeriodEnd) -> Gathered<A::Findings> {
        let (analysis, mut context) = self.context();
        let (findings, needs) = (analysis.end_period(end, &mut context), analysis.needs());
        self.deliver();
        let mut next = Aggregate::new(&needs);
        next.timeline = self.keeps_time.then(|| TimelineSink::new(end.time));
        if end.is_last {
            self.processes.read_jit_logs_to_end();
        }
        let script_threads = take(&mut self.output.script_threads).by_process();
        let lookups = Lookups {
            descriptors: take(&mut self.descriptors),
            queued: script_threads
                .flat_map(|(runtimes, threads)| runtimes.queued_threads(&threads))
                .collect(),
            unseen_heaps: self.unseen_heaps.end_period(&self.processes),
            debug_dirs: self.processes.debug_dirs(),
        };
        self.output.tags = TagTable::default();
        let mut processes = self.processes.end_period();
        if !self.analysis.has_running_total() {
            processes.heaviest = Default::default();
        }
        Gathered {
            lookups,
            metric: self.analysis.metric(),
            findings,
            aggregate: replace(&mut self.aggregate, next),
            needs,
            processes,
            warnings: [self.prober.take_warnings(), take(&mut self.output.warnings)].concat(),
            error: end.is_last.then(|| self.prober.verdict().err()).flatten(),
        }
    }
}

impl TaskNames for Processes {
    fn thread_name(&mut self, task: Task) -> Option<Arc<str>> {
        self.space(task.pid).is_some().then(|| Self::thread_name(self, task))
    }

    fn arguments(&self, pid: Pid) -> String {
        const MAX_LENGTH: usize = 2000;
        shortened(
            procfs::command_line(Tid(pid.0)).get(1..).unwrap_or_default().join(" ").trim_end(),
            MAX_LENGTH,
        )
    }
}
