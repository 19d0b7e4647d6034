//! The goroutines that queue for mutexes, pools and channels. A recording of threads does not see them.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::looks::{Looks, spent_in};
use crate::diagnosis::evidence::{Queue, Spent};
use crate::host::host;
use crate::inferior::Inferior;
use crate::inspect::dump::{Contents, Coroutine, Dump};
use crate::inspect::file_locks::FileLocks;
use crate::runtime::Loaded;
use crate::runtime::go::{self, Awaited, Goroutines, Lines};
use crate::units::Pid;

fn awaited(dump: &Dump, task: &Coroutine) -> Option<Awaited> {
    Awaited::of(&task.state, &Vec::from_iter(dump.user_frames(task.stack).iter().map(|frame| &*frame.name)))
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
            host().sleep(BETWEEN_LOOKS * u32::from(looks > 0));
            let (waiting, lines) = (goroutines.suspended().0.into_iter(), Lines::of(&goroutines));
            tasks.extend(
                waiting.filter(|task| Awaited::may_be(&task.state) && !lines.rule_out(&task.id, &task.state)),
            );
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
        if let Some(queue) =
            queues.get_mut(&Awaited::Mutex).filter(|_| sightings.values().any(|&seen| seen == looks))
        {
            queue.is_stuck = true;
            let mut ids = FxHashSet::from_iter(go::deadlocked(&goroutines).iter().map(u64::to_string));
            let in_cycles = dump
                .tasks
                .iter()
                .filter(|task| sightings.get(&*task.id) == Some(&looks) && ids.remove(&task.id));
            queue.deadlocked = in_cycles.map(|task| spent_in(&dump.stacks, task.stack)).collect();
        }
        Some(queues.into_values().collect())
    }
}
