//! What is known of one process.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::jit::{JitId, JitRuntime};
use super::placement::{Membership, Placement};
use super::title::Title;
use super::{AddressSpace, Binaries, Contents, Owner, moved_code};
use crate::elf::Binary;
use crate::host::Root;
use crate::procfs;
use crate::procfs::maps::{self, MapEntry};
use crate::units::{Pid, Task, Tid, Weight};

/// What is known of the language runtimes in a process. `runtime/` has the one implementation.
pub trait Runtimes: Clone + Default {
    fn forked(&self, child: Pid) -> Self;

    /// Returns only what unwinding needs, since each sample carries a copy.
    fn for_samples(&self) -> Self {
        self.clone()
    }

    fn mapped(&mut self, pid: Pid, binary: &Binary, space: &AddressSpace);

    fn jit_runtime(binary: &Binary) -> Option<&'static JitRuntime>;
}

/// This is for a reader that looks for runtimes by itself.
impl Runtimes for () {
    fn forked(&self, _: Pid) -> Self {}

    fn mapped(&mut self, _: Pid, _: &Binary, _: &AddressSpace) {}

    fn jit_runtime(_: &Binary) -> Option<&'static JitRuntime> {
        None
    }
}

/// How finely tasks are told apart.
#[derive(Clone, Copy, Debug, Default)]
pub struct TaskNaming {
    pub threads: bool,
    pub pids: bool,
    pub cgroups: bool,
}

/// A thread, with the names that it had at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TaskName {
    pub id: Task,
    pub process: Arc<str>,
    pub thread: Option<Arc<str>>,
    pub placement: Option<Arc<Placement>>,
}

pub struct Process<R> {
    pid: Pid,
    pub name: Arc<str>,
    title: Title,
    membership: Membership,
    pub threads: FxHashMap<Tid, Thread>,
    pub root: Arc<Root>,
    pub space: Arc<AddressSpace>,
    pub has_generated_code: bool,
    pub jit: Option<JitId>,
    pub runtimes: R,
    /// The others are known only as wakers.
    pub is_target: bool,
    pub awaits_exec: bool,
    /// Events about it may have been lost.
    pub is_stale: bool,
    pub weight: Weight,
}

#[derive(Default)]
pub struct Thread {
    pub name: Option<Arc<str>>,
    label: Option<Arc<TaskName>>,
    pub has_exited: bool,
}

impl Thread {
    pub fn named(name: Arc<str>) -> Self {
        Self { name: Some(name), ..Self::default() }
    }
}

impl<R: Runtimes> Process<R> {
    pub fn empty(pid: Pid, root: Arc<Root>) -> Self {
        Self {
            pid,
            name: "[unknown]".into(),
            title: Title::default(),
            membership: Membership::default(),
            threads: FxHashMap::default(),
            root,
            space: Arc::default(),
            has_generated_code: false,
            jit: None,
            runtimes: R::default(),
            is_target: false,
            awaits_exec: false,
            is_stale: false,
            weight: Weight::ZERO,
        }
    }

    pub fn read(pid: Pid, binaries: &mut Binaries, with_thread_names: bool) -> Self {
        let mut process = Self::empty(pid, binaries.own_root());
        process.read_again(binaries);
        for task in procfs::threads(pid) {
            let name = with_thread_names.then(|| procfs::thread_name(task)).flatten();
            process.threads.insert(task.tid, name.map(|name| Thread::named(name.into())).unwrap_or_default());
        }
        process
    }

    /// What cannot be read, because the process has gone, stays as it was.
    pub fn read_again(&mut self, binaries: &mut Binaries) {
        if let Some(name) = procfs::thread_name(self.pid.main_thread()) {
            self.rename(self.pid.main_thread(), &name);
        }
        let Ok((tid, entries)) = maps::read(self.pid) else { return };
        self.read_root(tid, binaries);
        if self.title.first.is_empty() {
            self.title = Title::read(tid);
        }
        // An exec may have gone unseen.
        if !entries.is_empty() {
            (self.space, self.runtimes) = (Arc::default(), R::default());
        }
        for entry in entries.iter().filter(|entry| entry.executable) {
            self.map(Task { pid: self.pid, tid }, entry, Some(&entries), binaries);
        }
    }

    fn read_root(&mut self, tid: Tid, binaries: &mut Binaries) {
        if let Some(root) = binaries.root_of(tid) {
            self.root = root;
        }
    }

    pub fn fork(&self, pid: Pid, name: Arc<str>) -> Self {
        Self {
            threads: FxHashMap::from_iter([(Tid(pid.0), Thread::named(name.clone()))]),
            name,
            title: self.title.inherited(),
            membership: self.membership.stale(),
            space: self.space.clone(),
            has_generated_code: self.has_generated_code,
            runtimes: self.runtimes.forked(pid),
            is_stale: self.is_stale,
            is_target: self.is_target,
            ..Self::empty(pid, self.root.clone())
        }
    }

    pub fn execute(&mut self, name: String, binaries: &mut Binaries, with_arguments: bool) {
        let (name, tid) = (Arc::<str>::from(name), Tid(self.pid.0));
        let threads = FxHashMap::from_iter([(tid, Thread::named(name.clone()))]);
        *self = Self {
            name,
            threads,
            membership: self.membership.stale(),
            weight: self.weight,
            is_target: self.is_target,
            ..Self::empty(self.pid, self.root.clone())
        };
        self.read_root(tid, binaries);
        if with_arguments {
            self.title = Title::read(tid);
        }
    }

    pub fn rename(&mut self, task: Task, name: &str) {
        let thread = self.threads.entry(task.tid).or_default();
        (thread.name, thread.label) = (Some(name.into()), None);
        if task.is_main_thread() {
            self.name = name.into();
            self.threads.values_mut().for_each(|thread| thread.label = None);
        }
    }

    /// Returns what is newly mapped, unless nothing has changed. `all` are the process's mappings, if they are at hand.
    pub fn map(
        &mut self,
        task: Task,
        entry: &MapEntry,
        all: Option<&[MapEntry]>,
        binaries: &mut Binaries,
    ) -> Option<Contents> {
        let owner = Owner { task, root: &self.root };
        let mut contents = binaries.contents(entry, &owner);
        if matches!(contents, Contents::Jit) && (all.is_some() || self.space.has_file_in(&entry.range)) {
            let read = all.is_none().then(|| maps::read(self.pid).ok()).flatten().map(|(_, all)| all);
            let all = all.or(read.as_deref()).unwrap_or_default();
            contents = moved_code::original(entry, all, binaries, &owner).unwrap_or(contents);
        }
        if matches!(contents, Contents::Jit) {
            self.has_generated_code = true;
            if self.space.is_jit(&entry.range) {
                return None;
            }
        }
        Arc::make_mut(&mut self.space).map(entry.range.clone(), contents.clone());
        if let Contents::File(binary, _) = &contents {
            self.runtimes.mapped(self.pid, binary, &self.space);
        }
        Some(contents)
    }

    pub fn thread_name(&mut self, task: Task) -> Arc<str> {
        let read = || procfs::thread_name(task).map_or_else(|| self.name.clone(), Arc::from);
        self.threads.entry(task.tid).or_default().name.get_or_insert_with(read).clone()
    }

    pub fn is_alive(&self) -> bool {
        self.threads.values().any(|thread| !thread.has_exited)
    }

    pub fn label(&self, with_pid: bool) -> Arc<str> {
        match with_pid {
            true => format!("{}-{} {}", self.name, self.pid, self.title.first).trim_end().into(),
            false => self.name.clone(),
        }
    }

    /// Returns the label that this period's samples have, and a truer one.
    pub fn settle_label(&mut self) -> Option<(Arc<str>, Arc<str>)> {
        let title = self.title.settle()?;
        Some((self.label(true), format!("{}-{} {title}", self.name, self.pid).trim_end().into()))
    }

    pub fn read_cgroup_if_stale(&mut self) {
        if self.membership.refresh(self.pid) {
            self.threads.values_mut().for_each(|thread| thread.label = None);
        }
    }

    pub fn mark_cgroup_stale(&mut self) {
        self.membership = self.membership.stale();
    }

    pub fn task_name(&mut self, id: Task, naming: TaskNaming) -> Arc<TaskName> {
        if naming.pids {
            self.title.refresh(id.tid);
        }
        if naming.cgroups {
            self.read_cgroup_if_stale();
        }
        self.threads.get(&id.tid).and_then(|thread| thread.label.clone()).unwrap_or_else(|| {
            let thread = naming.threads.then(|| self.thread_name(id));
            let placement =
                naming.cgroups.then(|| self.membership.placement(&self.name)).flatten().map(Arc::new);
            let name = Arc::new(TaskName { id, process: self.label(naming.pids), thread, placement });
            self.threads.entry(id.tid).and_modify(|thread| thread.label = Some(name.clone()));
            name
        })
    }
}
