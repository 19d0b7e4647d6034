//! From the threads of a snapshot to named stacks, in groups, with the interesting ones first.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::deadlocks;
use super::file_locks::FileLocks;
use super::owner::Owner;
use super::waits::{Wait, Waits};
use crate::analysis::waits::idle;
use crate::capture::snapshot::{RunState, ThreadSnapshot, is_still_blocked};
use crate::elf::core::Signal;
use crate::host::host;
use crate::inferior::Inferior;
use crate::process::jit::Jits;
use crate::process::{Runtimes, Snapshot, TaskName};
use crate::profile::{Frame, FrameKind, NameGap, NodeId, Tree};
use crate::rows::{Purpose, Row, Rows};
use crate::runtime::holders::OsThread;
use crate::runtime::unread::Unread;
use crate::runtime::{Loaded, SuspendedTask, TaskStack};
use crate::stacks::{Level, PendingStack, Quality, StackOptions, StackPool};
use crate::symbolize::{NamePlan, NamePool};
use crate::units::{Task, Tid, Weight};
use crate::unwind::RawStack;
use crate::vocabulary::with_role;
use crate::warning::Warning;

/// What has to be read while the process is as it was. Naming can wait.
pub struct Contents {
    pub threads: Vec<ThreadSnapshot>,
    pub tasks: Vec<SuspendedTask>,
    pub file_locks: FileLocks,
}

pub struct Dump {
    pub stacks: Tree<Frame>,
    /// These are in the order in which to show them, and those of a group are together.
    pub threads: Vec<Thread>,
    pub tasks: Vec<Coroutine>,
    /// Each thread of a cycle waits for the next.
    pub deadlocks: Vec<Vec<Tid>>,
    /// No thread has run since it was read.
    pub has_held_still: bool,
    pub crash: Option<(Signal, Tid)>,
    pub quality: Quality,
    pub gaps: Vec<(NameGap, Weight)>,
    pub unread: Vec<(Unread, Weight)>,
    pub warnings: Vec<Warning>,
}

pub struct Thread {
    pub tid: Tid,
    pub name: String,
    pub state: RunState,
    pub wait: Option<Wait>,
    pub stack: NodeId,
    /// These are the locks that it holds and that others wait for.
    pub holds: Vec<String>,
    pub role: ThreadRole,
}

/// The most interesting comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ThreadRole {
    Crashed,
    Deadlocked,
    HoldsALock,
    WaitsForALock,
    Other,
    Idle,
}

pub struct Coroutine {
    pub kind: &'static str,
    pub id: String,
    pub state: String,
    pub stack: NodeId,
}

impl Thread {
    /// Threads that agree in this are shown as one.
    pub fn group(&self) -> (ThreadRole, RunState, NodeId, Option<String>, &[String]) {
        let lock = self.wait.as_ref().filter(|wait| wait.owner != Owner::Unknown).map(Wait::to_string);
        (self.role, self.state, self.stack, lock, &self.holds)
    }
}

fn os_thread(thread: &ThreadSnapshot) -> OsThread {
    OsThread {
        tid: thread.task.tid,
        own_tid: thread.own_tid,
        stack_pointer: thread.stack.as_ref().and_then(|stack| Some(stack.user.as_ref()?.registers.sp())),
        thread_pointer: thread.thread_pointer,
        futex: thread.call.as_ref().and_then(|call| Some(call.futex.as_ref()?.address)),
    }
}

impl Dump {
    pub fn of(
        inferior: &Inferior,
        runtimes: &Loaded,
        contents: Contents,
        options: StackOptions,
        names: &NamePlan,
    ) -> Result<Self> {
        let Contents { threads: mut snapshots, tasks, file_locks } = contents;
        let os_threads = Vec::from_iter(snapshots.iter().map(os_thread));
        let with_stack =
            |thread: &OsThread| Some((Task { pid: inferior.pid, tid: thread.tid }, thread.stack_pointer?));
        let queued = runtimes.queued_threads(&Vec::from_iter(os_threads.iter().filter_map(with_stack)));
        let raw_threads = snapshots.iter_mut().map(|thread| (thread.stack.take(), thread.is_in_kernel));
        // Each copied stack is handed on, so that it is freed once it has been walked.
        let (mut raw_tasks, mut coroutines) = (Vec::new(), Vec::new());
        for SuspendedTask { kind, id, state, stack } in tasks {
            let named = match stack {
                TaskStack::Native(stack) => {
                    raw_tasks.push(stack);
                    None
                }
                TaskStack::Named(frames) => Some(frames),
            };
            coroutines.push((kind, id, state, named));
        }
        let raw_tasks = raw_tasks
            .into_iter()
            .map(|stack| (Some(RawStack { user: Some(*stack), ..RawStack::default() }.into()), false));
        let (mut dump, nodes) =
            Self::of_stacks(inferior, runtimes, raw_threads.chain(raw_tasks), options, names)?;
        let mut nodes = nodes.into_iter();
        let mut waits = Waits::new(inferior, runtimes, &snapshots, os_threads, &file_locks);
        for (snapshot, stack) in snapshots.iter().zip(&mut nodes) {
            let wait = waits.of(snapshot, &dump.user_frames(stack));
            let (tid, name, state) = (snapshot.task.tid, snapshot.name.clone(), snapshot.state);
            dump.threads.push(Thread {
                tid,
                name,
                state,
                wait,
                stack,
                holds: Vec::new(),
                role: ThreadRole::Other,
            });
        }
        for (kind, id, state, named) in coroutines {
            let stack = match named {
                Some(frames) => dump.stacks.add(
                    &Vec::from_iter(frames.into_iter().rev().map(|frame| with_role(frame, None))),
                    Weight::ZERO,
                ),
                None => nodes.next().unwrap_or_default(),
            };
            dump.tasks.push(Coroutine { kind, id, state, stack });
        }
        // The threads were read one after another, so a cycle is real only if none of them has moved since.
        let polling = waits.still_polling();
        let is_still = |tid: &Tid| {
            polling.contains(tid)
                || snapshots
                    .iter()
                    .any(|thread| thread.task.tid == *tid && is_still_blocked(thread, inferior, runtimes))
        };
        dump.forget_later_holders(is_still);
        dump.deadlocks = deadlocks::among(
            dump.threads.iter().filter_map(|thread| Some((thread.tid, thread.wait.as_ref()?))),
        );
        dump.deadlocks.retain(|cycle| cycle.iter().all(is_still));
        dump.has_held_still = snapshots.iter().all(|thread| is_still_blocked(thread, inferior, runtimes));
        dump.assign_roles(inferior, &queued);
        dump.put_in_order(options.level);
        Ok(dump)
    }

    /// Returns a stack's frames outside the kernel, leaf first.
    pub fn user_frames(&self, stack: NodeId) -> Vec<&Frame> {
        let all = self.stacks.ancestry(stack).map(|node| self.stacks.frame(node));
        all.filter(|frame| frame.kind() != FrameKind::Kernel).collect()
    }

    /// Each stack comes with whether its thread was in the kernel.
    fn of_stacks(
        inferior: &Inferior,
        runtimes: &Loaded,
        raw: impl Iterator<Item = (Option<Box<RawStack>>, bool)>,
        options: StackOptions,
        names: &NamePlan,
    ) -> Result<(Self, Vec<NodeId>)> {
        const NO_WORKERS: &str = "cannot start the workers";
        let mut pool = StackPool::start(options, NamePool::start(names, 2, true).context(NO_WORKERS)?)
            .context(NO_WORKERS)?;
        let (mut jits, Inferior { pid, space, root, core, .. }) = (Jits::default(), inferior);
        let jit = core.is_none().then(|| {
            jits.open(*pid, root, space, space.binaries().find_map(|binary| Loaded::jit_runtime(binary)))
        });
        jits.close(jit);
        let code = Snapshot {
            space: space.clone(),
            jit: jit.and_then(|id| Some((id, jits.symbols(id)?))),
            runtimes: runtimes.clone(),
        };
        let (task, time) = (
            Arc::new(TaskName {
                id: pid.main_thread(),
                process: inferior.name.as_str().into(),
                thread: None,
                placement: None,
            }),
            host().now(),
        );
        let submit = |(raw, is_waiting)| {
            pool.submit(PendingStack {
                raw,
                time,
                task: task.clone(),
                code: code.clone(),
                is_waiting,
                is_waker: false,
            })
        };
        let ids = Vec::from_iter(raw.map(submit));
        let (mut unnamed, mut quality) = (pool.finish(), Quality::default());
        for stack in ids.iter().filter_map(|id| id.unwound()) {
            unnamed.weigh(stack, Weight::ONE);
            quality.add(stack.outcome(), Weight::ONE);
        }
        let named = unnamed.name(&jits.end_period(), false);
        let nodes = ids.iter().map(|id| named.node(id).unwrap_or_default()).collect();
        let crash =
            core.as_ref().and_then(|core| Some((core.headers.signal?, core.headers.threads.first()?.tid)));
        let (stacks, gaps, warnings) = (named.tree.without_weights(), named.gaps, named.warnings);
        Ok((
            Self {
                stacks,
                threads: Vec::new(),
                tasks: Vec::new(),
                deadlocks: Vec::new(),
                has_held_still: false,
                crash,
                quality,
                gaps,
                unread: named.unread,
                warnings,
            },
            nodes,
        ))
    }

    /// Holders are read after the stacks. So a thread that seems to hold what it waits for, and has moved, has only taken
    /// that lock since, and another held it at the time of the stacks.
    fn forget_later_holders(&mut self, is_still: impl Fn(&Tid) -> bool) {
        let changed_hands = |thread: &Thread| {
            let wait = thread.wait.as_ref()?;
            wait.lock.clone().filter(|_| wait.owner == Owner::Thread(thread.tid) && !is_still(&thread.tid))
        };
        let locks = FxHashSet::from_iter(self.threads.iter().filter_map(changed_hands));
        for wait in self.threads.iter_mut().filter_map(|thread| thread.wait.as_mut()) {
            if wait.lock.as_ref().is_some_and(|lock| locks.contains(lock)) {
                wait.owner = Owner::Unknown;
            }
        }
    }

    fn assign_roles(&mut self, inferior: &Inferior, queued: &[Task]) {
        let mut held = FxHashMap::<Tid, Vec<String>>::default();
        for wait in self.threads.iter().filter_map(|thread| thread.wait.as_ref()) {
            if let (Owner::Thread(owner), Some(lock)) = (wait.owner, &wait.lock) {
                let locks = held.entry(owner).or_default();
                locks.extend(Some(lock.clone()).filter(|lock| !locks.contains(lock)));
            }
        }
        // Each thread counts as having waited throughout a recording.
        const LENGTH: Duration = Duration::from_secs(1);
        let mut rows = Rows::over(self.stacks.clone().into());
        for thread in &self.threads {
            let row = rows.add(
                Row { stack: thread.stack, is_waiting: true, ..Row::default() },
                Weight(LENGTH.as_micros() as u64),
            );
            rows.waits.push((Task { pid: inferior.pid, tid: thread.tid }, row));
        }
        let purposes = idle::purposes(&rows, queued, LENGTH, None).into_iter();
        let idle = FxHashSet::from_iter(
            purposes
                .filter(|(_, purpose)| matches!(purpose, Purpose::Idle(_)))
                .map(|(row, _)| rows.row(row).stack),
        );
        let deadlocked = FxHashSet::from_iter(self.deadlocks.iter().flatten());
        for thread in &mut self.threads {
            thread.holds = held.remove(&thread.tid).unwrap_or_default();
            thread.role = match () {
                () if self.crash.is_some_and(|(_, tid)| tid == thread.tid) => ThreadRole::Crashed,
                () if deadlocked.contains(&thread.tid) => ThreadRole::Deadlocked,
                () if !thread.holds.is_empty() => ThreadRole::HoldsALock,
                () if thread.wait.as_ref().is_some_and(|wait| wait.lock.is_some()) => {
                    ThreadRole::WaitsForALock
                }
                () if thread.state == RunState::Sleeping && idle.contains(&thread.stack) => ThreadRole::Idle,
                () => ThreadRole::Other,
            };
        }
    }

    /// A lone thread is more telling than a pool, and a crowd of tasks more than a few.
    fn put_in_order(&mut self, level: Level) {
        let moved = if level == Level::Script {
            let moved;
            (self.stacks, moved) = crate::profile::only_scripts(&self.stacks);
            Some(moved)
        } else {
            None
        };
        let stacks = self
            .threads
            .iter_mut()
            .map(|thread| &mut thread.stack)
            .chain(self.tasks.iter_mut().map(|task| &mut task.stack));
        stacks.for_each(|stack| *stack = moved.as_ref().map_or(*stack, |moved| moved[stack.index()]));
        let mut groups = FxHashMap::<_, (usize, Tid)>::default();
        self.threads.iter().for_each(|thread| groups.entry(thread.group()).or_insert((0, thread.tid)).0 += 1);
        let ranks =
            FxHashMap::from_iter(self.threads.iter().map(|thread| (thread.tid, groups[&thread.group()])));
        self.threads.sort_by_key(|thread| (thread.role, thread.state, ranks[&thread.tid], thread.tid));
        let mut sizes = FxHashMap::<_, usize>::default();
        self.tasks.iter().for_each(|task| *sizes.entry((task.stack, task.state.clone())).or_default() += 1);
        self.tasks.sort_by_cached_key(|task| {
            (std::cmp::Reverse(sizes[&(task.stack, task.state.clone())]), task.stack, task.state.clone())
        });
    }
}
