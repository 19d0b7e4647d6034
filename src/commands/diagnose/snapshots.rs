//! What is asked of a live process beside the recording: its deadlocks, its tasks and its peers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::Result;

use crate::capture::snapshot::ThreadReader;
use crate::diagnosis::activity::{Activity, Cause};
use crate::diagnosis::evidence::{ActivityTime, Hang, HangKind, Program, total};
use crate::inferior::Inferior;
use crate::inspect::dump::{Contents, Dump, ThreadRole};
use crate::inspect::file_locks::FileLocks;
use crate::inspect::owner::Owner;
use crate::inspect::standstill;
use crate::inspect::waits::Wait;
use crate::lookups::open_file;
use crate::procfs::{Stat, sockets};
use crate::profile::{Frame, NodeId, Tree};
use crate::rows::File;
use crate::runtime::Loaded;
use crate::stacks::StackOptions;
use crate::symbolize::NamePlan;
use crate::text::counted;
use crate::units::{Pid, Weight};

/// No more of a program's processes than this are looked into.
const MAX_PROCESSES: usize = 4;

/// How the snapshots of a process are taken.
pub struct Snapshots<'a> {
    pub stacks: StackOptions,
    pub names: &'a NamePlan,
    pub allows_bpf: bool,
}

pub(super) fn wait_in(stacks: &Tree<Frame>, leaf: NodeId) -> ActivityTime {
    let frames = Vec::from_iter(stacks.ancestry(leaf).map(|node| stacks.frame(node)));
    ActivityTime::of(Rc::new(Activity::of_wait(&frames)), Weight::ONE)
}

/// Lists the processes that can still be looked into, the busiest first.
fn living_by_time(program: &Program) -> Vec<Pid> {
    let is_alive = |&pid: &Pid| Stat::of_process(pid).is_some_and(|stat| !stat.is_dead_process());
    let mut living = Vec::from_iter(program.processes.keys().copied().filter(is_alive));
    living.sort_by_key(|pid| Reverse(program.processes[pid]));
    living
}

/// Has the tasks of a program's busiest processes read. Returns what was not read, as `read` does for one of them.
pub(super) fn read_busiest(
    program: &Program,
    mut read: impl FnMut(Pid) -> Result<BTreeSet<String>>,
) -> BTreeSet<String> {
    let processes = living_by_time(program);
    let (busiest, others) = processes.split_at(processes.len().min(MAX_PROCESSES));
    let mut gaps = BTreeSet::from_iter(processes.is_empty().then(|| "it has ended".into()));
    for &pid in busiest {
        match read(pid) {
            Ok(more) => gaps.extend(more),
            Err(error) => gaps.extend(error.to_string().lines().next().map(String::from)),
        }
    }
    if gaps.is_empty() && !others.is_empty() {
        let others = counted(others.len() as u64, "quieter process", "quieter processes");
        gaps.insert(format!("the tasks of {others} were not read"));
    }
    gaps
}

impl Snapshots<'_> {
    pub fn add_to(&self, program: &mut Program) {
        let waiting = BTreeSet::from_iter(program.last_waits.iter().map(|(task, _)| task.pid));
        let is_blocked = program.in_threads(total(program.times_where(|one| one.cause == Cause::Lock))) > 0.1;
        // A dump reads every thread, so no process has more than one.
        let mut dumps = BTreeMap::new();
        let mut dump_of = |pid| dumps.entry(pid).or_insert_with(|| self.dump(pid).map(Rc::new)).clone();
        let hangs = waiting.into_iter().take(MAX_PROCESSES).filter(|_| is_blocked);
        program.hang = hangs
            .filter_map(|pid| hang(program, pid, &*dump_of(pid)?))
            .min_by_key(|hang| matches!(hang.kind, HangKind::LongHold(_)));
        program.open_ended = open_ended(program, dump_of);
        if program.unjudged_waits.is_some() {
            self.add_queues_by_reason(program);
        } else {
            program.tasks = self.task_queues(program);
        }
        add_connections(program);
    }

    fn dump(&self, pid: Pid) -> Option<Dump> {
        let inferior = Inferior::live(pid, self.names.debug_dirs.clone()).ok()?;
        let runtimes = Loaded::of(&inferior);
        let threads = ThreadReader::new(&inferior, &runtimes, Vec::new()).all_threads(
            None,
            self.allows_bpf,
            &mut Vec::new(),
        );
        let contents = Contents { file_locks: FileLocks::read_for(&threads), threads, tasks: Vec::new() };
        Dump::of(&inferior, &runtimes, contents, self.stacks, self.names).ok()
    }
}

/// A recording does not show timeouts, so a dump has to.
fn open_ended(program: &Program, dump_of: impl FnMut(Pid) -> Option<Rc<Dump>>) -> Vec<ActivityTime> {
    /// Of these, only a futex takes a timeout.
    const CALLS: [&str; 8] = ["futex", "read", "readv", "write", "writev", "openat", "wait4", "waitid"];
    let waits = Vec::from_iter(program.other_waits.iter().filter(|(_, wait)| {
        wait.activity.is_own
            && program.lasts_throughout(wait)
            && wait.activity.call.as_deref().is_none_or(|call| CALLS.contains(&call))
    }));
    let processes = BTreeSet::from_iter(waits.iter().map(|(task, _)| task.pid));
    let dumps = Vec::from_iter(processes.into_iter().take(MAX_PROCESSES).filter_map(dump_of));
    let is_open_ended = |wait: &Wait| CALLS.contains(&wait.call) && !wait.has_timeout;
    let threads = dumps
        .iter()
        .flat_map(|dump| &dump.threads)
        .filter(|one| one.wait.as_ref().is_some_and(is_open_ended));
    let threads =
        BTreeSet::from_iter(threads.filter(|one| one.role != ThreadRole::Deadlocked).map(|one| one.tid));
    waits.into_iter().filter(|(task, _)| threads.contains(&task.tid)).map(|(_, wait)| wait.clone()).collect()
}

fn hang(program: &Program, pid: Pid, dump: &Dump) -> Option<Hang> {
    let thread = |tid| dump.threads.iter().find(|thread| thread.tid == tid);
    let describe = |tid, spent: Option<&ActivityTime>| {
        let thread = thread(tid)?;
        let spent = spent.cloned().unwrap_or_else(|| wait_in(&dump.stacks, thread.stack));
        let (function, wait) = (spent.activity.function()?, thread.wait.as_ref()?);
        let text = match wait.lock.is_some() || wait.owner != Owner::Unknown {
            true => format!("thread {tid}, in {function}, {wait}"),
            false => format!("thread {tid}, in {function}"),
        };
        Some((text, spent))
    };
    if let Some(cycle) = dump.deadlocks.first() {
        let threads = cycle.iter().map(|&tid| describe(tid, None)).collect::<Option<_>>()?;
        return Some(Hang { pid, kind: HangKind::Cycle, threads });
    }
    // A wait that will give up, or that has ended since, is ordinary contention.
    let goes_on = |tid, spent: &ActivityTime| {
        thread(tid).is_some_and(|thread| {
            thread.wait.as_ref().is_some_and(|wait| !wait.has_timeout)
                && wait_in(&dump.stacks, thread.stack).activity.stack == spent.activity.stack
        })
    };
    let stuck = program
        .last_waits
        .iter()
        .filter(|(task, wait)| task.pid == pid && program.lasts_throughout(wait) && goes_on(task.tid, wait));
    let (waiters, threads): (Vec<_>, Vec<_>) =
        stuck.filter_map(|(task, wait)| Some((task.tid, describe(task.tid, Some(wait))?))).unzip();
    let holder = waiters.iter().find_map(|&tid| match thread(tid)?.wait.as_ref()?.owner {
        Owner::Thread(holder) if !waiters.contains(&holder) => {
            let place = wait_in(&dump.stacks, thread(holder)?.stack);
            Some(format!("a thread that is now in {}", place.activity.function()?).into())
        }
        Owner::Gone(holder) => {
            Some(format!("thread {holder}, which has ended or is another process's").into())
        }
        Owner::Process { pid, .. } => Some(format!("process {pid}").into()),
        Owner::Readers => Some("readers".into()),
        _ => None,
    });
    let kind = match standstill::is_for_good(dump, pid, &waiters) {
        true => HangKind::Standstill,
        false => HangKind::LongHold(holder),
    };
    (!threads.is_empty()).then_some(Hang { pid, kind, threads })
}

/// Reading the table of connections is slow on a busy server, so it is read only if a wait needs it.
fn add_connections(program: &mut Program) {
    let waits = program.times_where(|one| one.cause == Cause::Network);
    let files = BTreeSet::from_iter(waits.iter().filter_map(|one| one.activity.file.clone()));
    let is_needed = program.in_threads(total(waits)) > 0.01;
    let Some(first) = is_needed.then(|| living_by_time(program).first().copied()).flatten() else { return };
    let connections = sockets::connections(first);
    for file in files {
        let now =
            if let File::Descriptor(number) = file { open_file(first.main_thread(), number) } else { None };
        let &File::Socket(inode) = now.as_ref().unwrap_or(&file) else { continue };
        program.connections.extend(
            connections.get(&inode).map(|connection| (file, connection.asking(inode, program.length))),
        );
    }
}
