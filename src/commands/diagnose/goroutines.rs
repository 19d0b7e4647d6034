//! The goroutines that queue for mutexes, pools and channels. A recording of threads does not see them.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::looks::{Looks, spent_in};
use crate::capture::snapshot::ThreadReader;
use crate::diagnosis::evidence::{Queue, Spent};
use crate::inspect::dump::{Contents, Coroutine, Dump};
use crate::inspect::file_locks::FileLocks;
use crate::process::Inferior;
use crate::profile::{Frame, FrameKind, NodeId};
use crate::runtime::Loaded;
use crate::runtime::go::{self, Awaited, CriticalSections, Goroutines, Holding};
use crate::units::Pid;

fn frames(dump: &Dump, stack: NodeId) -> Vec<&Frame> {
    let all = dump.stacks.ancestry(stack).map(|node| dump.stacks.frame(node));
    all.filter(|frame| frame.kind != FrameKind::Kernel).collect()
}

fn awaited(dump: &Dump, task: &Coroutine) -> Option<Awaited> {
    Awaited::of(&task.state, &Vec::from_iter(frames(dump, task.stack).iter().map(|frame| &*frame.name)))
}

impl Looks<'_> {
    pub(super) fn goroutine_queues(&self, pid: Pid) -> Option<Vec<Queue>> {
        const LOOKS: usize = 8;
        const BETWEEN_LOOKS: Duration = Duration::from_millis(70);
        /// Every stack is kept until it is named, so a crowd gets fewer looks.
        const ENOUGH_STACKS: usize = 20_000;
        let inferior = Inferior::live(pid, self.names.debug_dirs.clone()).ok()?;
        let goroutines = Goroutines::of(&inferior)?.ok()?;
        let (mut looks, mut tasks) = (0, Vec::new());
        while looks < LOOKS && tasks.len() < ENOUGH_STACKS {
            std::thread::sleep(BETWEEN_LOOKS * u32::from(looks > 0));
            tasks.extend(goroutines.suspended().0.into_iter().filter(|task| Awaited::may_be(&task.state)));
            looks += 1;
        }
        let contents = Contents { threads: Vec::new(), tasks, file_locks: FileLocks::default() };
        let dump = Dump::of(&inferior, &Loaded::default(), contents, self.stacks, self.names).ok()?;
        let mut queues = BTreeMap::<Awaited, Queue>::new();
        let mut sightings = FxHashMap::<&str, usize>::default();
        for group in dump.tasks.chunk_by(|one, next| (one.stack, &one.state) == (next.stack, &next.state)) {
            let Some(kind) = awaited(&dump, &group[0]) else { continue };
            let queue = queues.entry(kind).or_insert_with(|| Queue::new(pid, kind));
            let one = spent_in(&dump.stacks, group[0].stack);
            queue.waiters.push(Spent { time: one.time * group.len() as u32, ..one });
            queue.length += group.len() as f64 / looks as f64;
            for task in group.iter().filter(|_| kind == Awaited::Mutex) {
                *sightings.entry(&task.id).or_default() += 1;
            }
        }
        let still =
            FxHashSet::from_iter(sightings.into_iter().filter(|&(_, seen)| seen == looks).map(|(id, _)| id));
        if let Some(queue) = queues.get_mut(&Awaited::Mutex).filter(|_| !still.is_empty()) {
            // The goroutines are read one after another, so one reading may miss a holder that moves.
            const READINGS: usize = 3;
            let readings = (0..READINGS).map(|_| self.deadlocked(&inferior, &still));
            queue.deadlocked =
                readings.collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()).unwrap_or_default();
        }
        Some(queues.into_values().collect())
    }

    /// Returns those of `still` that wait for a mutex while they hold one, if no goroutine that holds one is free to go on.
    /// A package keeps its mutexes to itself, so only the code of the waiters' packages counts.
    fn deadlocked(&self, inferior: &Inferior, still: &FxHashSet<&str>) -> Option<Vec<Spent>> {
        let (goroutines, runtimes) = (Goroutines::of(inferior)?.ok()?, Loaded::default());
        let threads = ThreadReader::new(inferior, &runtimes, Some(&goroutines)).all_threads(
            None,
            self.allows_bpf,
            &mut Vec::new(),
        );
        let (tasks, missed) = goroutines.suspended();
        (missed == 0 && threads.iter().all(|thread| thread.stack.is_some())).then_some(())?;
        let contents = Contents { threads, tasks, file_locks: FileLocks::default() };
        let dump = Dump::of(inferior, &runtimes, contents, self.stacks, self.names).ok()?;
        let (waiters, others): (Vec<_>, Vec<_>) =
            dump.tasks.iter().partition(|task| awaited(&dump, task) == Some(Awaited::Mutex));
        let taker = |task: &&Coroutine| {
            frames(&dump, task.stack).into_iter().find_map(|frame| go::package(&frame.name))
        };
        let packages = FxHashSet::from_iter(waiters.iter().filter_map(taker));
        let mut sections = CriticalSections::of(inferior)?;
        let mut holding = |stack| {
            let frames = frames(&dump, stack);
            let own = frames
                .iter()
                .filter(|frame| go::package(&frame.name).is_some_and(|name| packages.contains(name)));
            own.map(|frame| sections.at(frame)).max().unwrap_or(Holding::Nothing)
        };
        let mut free =
            others.iter().map(|task| task.stack).chain(dump.threads.iter().map(|thread| thread.stack));
        // A `sync.Once` holds its own mutex while it runs a function.
        let is_in_a_once =
            |stack| frames(&dump, stack).iter().any(|frame| &*frame.name == "sync.(*Once).doSlow");
        free.all(|stack| holding(stack) == Holding::Nothing && !is_in_a_once(stack)).then_some(())?;
        let nested =
            waiters.iter().filter(|task| still.contains(&*task.id) && holding(task.stack) == Holding::Surely);
        Some(Vec::from_iter(nested.map(|task| spent_in(&dump.stacks, task.stack))))
            .filter(|all| !all.is_empty())
    }
}
