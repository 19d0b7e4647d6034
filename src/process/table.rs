//! The target's processes as they were at the time of the event in hand.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::jit::{FramePointerFlag, Jit, JitId, JitLogs, JitSymbols, Jits};
use super::state::{Process, Thread};
use super::{AddressSpace, Binaries, Contents, Heaviest, Runtimes, TaskName, TaskNaming};
use crate::elf::Binary;
use crate::procfs::maps::MapEntry;
use crate::scope::Scope;
use crate::units::{Pid, Task, Timestamp, Weight};

/// A thread is still sampled for a while after it is said to have exited, as it frees its memory.
const EXIT_GRACE: Duration = Duration::from_secs(1);

pub struct ProcessTable<R> {
    known: FxHashMap<Pid, Process<R>>,
    binaries: Binaries,
    exited: VecDeque<(Timestamp, Task)>,
    /// Any process that an event speaks of may be sampled, and not just the known ones.
    is_open: bool,
    launched: Option<Pid>,
    follows_children: bool,
    naming: TaskNaming,
    /// How many processes have been part of the target.
    count: u64,
    /// These processes may have gained or lost code.
    pub reloaded: FxHashSet<Pid>,
    pub jits: Jits,
    heaviest: Heaviest,
    relabelled: FxHashMap<Arc<str>, Arc<str>>,
}

/// A process's code at one moment.
#[derive(Clone, Default)]
pub struct Snapshot<R> {
    pub space: Arc<AddressSpace>,
    pub jit: Option<(JitId, Arc<RwLock<JitSymbols>>)>,
    pub runtimes: R,
}

/// What one period's result has to know of its processes.
pub struct PeriodOfProcesses {
    pub jits: FxHashMap<JitId, Jit>,
    /// This is the target's label, if it has only ever been one process.
    pub only_process: Option<Arc<str>>,
    pub heaviest: Heaviest,
    /// These processes have written titles that are truer than the labels of their samples.
    pub relabelled: FxHashMap<Arc<str>, Arc<str>>,
    pub missing_flag: Option<&'static FramePointerFlag>,
}

impl<R: Runtimes> ProcessTable<R> {
    pub fn new(scope: &Scope, naming: TaskNaming, debug_dirs: Arc<[PathBuf]>) -> std::io::Result<Self> {
        let set = scope.processes();
        Ok(Self {
            known: FxHashMap::default(),
            binaries: Binaries::new(debug_dirs)?,
            exited: VecDeque::new(),
            is_open: set.is_none(),
            launched: set.filter(|set| set.from_exec).and_then(|set| set.roots.first().copied()),
            follows_children: set.is_none_or(|set| set.follow_children),
            naming,
            count: 0,
            reloaded: FxHashSet::default(),
            jits: Jits::default(),
            heaviest: Heaviest::default(),
            relabelled: FxHashMap::default(),
        })
    }

    pub fn read_members(&mut self, scope: &Scope) {
        let Some(set) = scope.processes() else { return };
        for pid in set.members_now() {
            self.admit(pid);
            self.adopt(pid).awaits_exec = set.from_exec;
        }
    }

    /// Notes that capture takes this process for part of the target. Returns whether it counts yet:
    /// a launched command does not while it is still a copy of the profiler.
    pub fn admit(&mut self, pid: Pid) -> bool {
        let process = self.adopt(pid);
        let (is_new, counts) = (!std::mem::replace(&mut process.is_target, true), !process.awaits_exec);
        self.count += u64::from(is_new);
        counts
    }

    pub fn is_target(&self, pid: Pid) -> bool {
        self.is_open || self.known.get(&pid).is_some_and(|process| process.is_target && !process.awaits_exec)
    }

    pub fn living(&self) -> impl Iterator<Item = Pid> {
        self.known.iter().filter(|(_, process)| process.is_target && process.is_alive()).map(|(&pid, _)| pid)
    }

    /// A process that we were not told of is read from `/proc`.
    fn adopt(&mut self, pid: Pid) -> &mut Process<R> {
        self.known.entry(pid).or_insert_with(|| {
            self.reloaded.insert(pid);
            Process::read(pid, &mut self.binaries, self.naming.threads)
        })
    }

    /// After a loss of events, a process is read again.
    fn up_to_date(&mut self, pid: Pid) -> &mut Process<R> {
        if let Some(process) = self.known.get_mut(&pid).filter(|process| process.is_stale) {
            process.is_stale = false;
            process.read_again(&mut self.binaries);
            self.reloaded.insert(pid);
        }
        self.adopt(pid)
    }

    pub fn fork(&mut self, task: Task, parent: Task) {
        self.reloaded.insert(task.pid);
        let is_thread = task.pid == parent.pid;
        if !is_thread {
            // If its PID is known, that was another process.
            self.forget(task.pid);
            if self.is_open {
                self.adopt(parent.pid);
            }
        }
        let Some(process) = self.known.get_mut(&parent.pid) else { return };
        let name = process
            .threads
            .get(&parent.tid)
            .and_then(|thread| thread.name.clone())
            .unwrap_or_else(|| process.name.clone());
        if is_thread {
            process.threads.insert(task.tid, Thread::named(name));
        } else if self.follows_children {
            // The child may be gone before its own can be read.
            if self.naming.cgroups {
                process.read_cgroup_if_stale();
            }
            let child = process.fork(task.pid, name);
            self.count += u64::from(child.is_target);
            self.known.insert(task.pid, child);
        }
    }

    pub fn exec(&mut self, pid: Pid, name: String) {
        self.reloaded.insert(pid);
        if self.is_open || self.known.contains_key(&pid) {
            let process =
                self.known.entry(pid).or_insert_with(|| Process::empty(pid, self.binaries.own_root()));
            self.jits.close(process.jit.take());
            process.execute(name, &mut self.binaries, self.naming.pids);
        }
    }

    pub fn mmap(&mut self, task: Task, entry: &MapEntry) {
        self.reloaded.insert(task.pid);
        if let Some(process) = self.known.get_mut(&task.pid)
            && let Some(Contents::File(binary, _)) = process.map(task, entry, None, &mut self.binaries)
            && JitLogs::is_dump(&binary.path)
            && let Some(id) = process.jit
        {
            self.jits.follow_dump(id, &binary);
        }
    }

    pub fn rename(&mut self, task: Task, name: &str) {
        self.known.entry(task.pid).and_modify(|process| process.rename(task, name));
    }

    pub fn exit(&mut self, task: Task, time: Timestamp) {
        if let Some(thread) =
            self.known.get_mut(&task.pid).and_then(|process| process.threads.get_mut(&task.tid))
        {
            thread.has_exited = true;
            self.exited.push_back((time, task));
        }
    }

    pub fn mark_all_stale(&mut self) {
        self.known.values_mut().for_each(|process| process.is_stale = true);
    }

    /// Forgets the threads that can be sampled no more.
    pub fn reap(&mut self, now: Timestamp) {
        while let Some((_, task)) = self.exited.pop_front_if(|(exit, _)| now.since(*exit) > EXIT_GRACE) {
            let Some(process) = self.known.get_mut(&task.pid) else { continue };
            if process.threads.get(&task.tid).is_some_and(|thread| thread.has_exited) {
                process.threads.remove(&task.tid);
            }
            if process.threads.is_empty() {
                self.forget(task.pid);
            }
        }
    }

    fn forget(&mut self, pid: Pid) {
        if let Some(mut process) = self.known.remove(&pid) {
            self.relabelled.extend(process.settle_label());
            self.jits.close(process.jit);
            self.reloaded.insert(pid);
            self.heaviest.add(pid, &process.name, process.weight);
        }
    }

    pub fn snapshot(&mut self, pid: Pid) -> Snapshot<R> {
        let process = self.up_to_date(pid);
        let (space, runtimes, mut jit) = (process.space.clone(), process.runtimes.for_samples(), process.jit);
        if process.has_generated_code && jit.is_none() {
            let (root, runtime) =
                (process.root.clone(), space.binaries().find_map(|binary| R::jit_runtime(binary)));
            jit = Some(self.jits.open(pid, &root, &space, runtime));
            self.adopt(pid).jit = jit;
        }
        Snapshot { space, runtimes, jit: jit.and_then(|id| Some((id, self.jits.symbols(id)?))) }
    }

    pub fn task_name(&mut self, task: Task) -> Arc<TaskName> {
        let naming = self.naming;
        self.adopt(task.pid).task_name(task, naming)
    }

    pub fn thread_name(&mut self, task: Task) -> Arc<str> {
        self.adopt(task.pid).thread_name(task)
    }

    /// Tells whether `text` is in its command line or its environment, as far as those can be read.
    pub fn was_started_with(&self, pid: Pid, text: &str) -> bool {
        crate::procfs::was_started_with(pid, text) == Some(true)
    }

    pub fn is_alive(&self, pid: Pid) -> bool {
        self.known.get(&pid).is_some_and(Process::is_alive)
    }

    /// A launched command has no files while it is still a copy of the profiler.
    pub fn files_of(&mut self, pid: Pid) -> Vec<Arc<Binary>> {
        let awaits_exec =
            self.launched == Some(pid) && self.known.get(&pid).is_none_or(|process| process.awaits_exec);
        if awaits_exec { Vec::new() } else { self.up_to_date(pid).space.binaries().cloned().collect() }
    }

    pub fn space(&self, pid: Pid) -> Option<&AddressSpace> {
        Some(&self.known.get(&pid)?.space)
    }

    pub fn debug_dirs(&self) -> Arc<[PathBuf]> {
        self.binaries.debug_dirs.clone()
    }

    pub fn runtimes(&self, pid: Pid) -> Option<&R> {
        Some(&self.known.get(&pid)?.runtimes)
    }

    pub fn charge(&mut self, pid: Pid, weight: Weight) {
        self.known.entry(pid).and_modify(|process| process.weight += weight);
    }

    pub fn read_jit_logs_to_end(&mut self) {
        self.known.values().for_each(|process| self.jits.close(process.jit));
    }

    pub fn forget_all(&mut self) {
        self.known.clear();
    }

    /// Also forgets what nothing needs any more, so that memory stays flat.
    pub fn end_period(&mut self) -> PeriodOfProcesses {
        let only = self
            .known
            .values()
            .find(|process| process.is_target)
            .filter(|_| self.count == 1 && !self.is_open);
        let only_process = only.map(|process| process.label(self.naming.pids));
        for (&pid, process) in &mut self.known {
            self.heaviest.add(pid, &process.name, std::mem::take(&mut process.weight));
            process.mark_cgroup_stale();
            self.relabelled.extend(process.settle_label());
        }
        self.binaries.forget_unmapped();
        PeriodOfProcesses {
            jits: self.jits.end_period(),
            only_process,
            heaviest: std::mem::take(&mut self.heaviest),
            relabelled: std::mem::take(&mut self.relabelled),
            missing_flag: self.jits.missing_flag,
        }
    }
}
