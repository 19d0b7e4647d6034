//! The tasks that queue for mutexes, pools and channels, by the reasons that their scheduler notes. A recording of
//! threads does not see them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::snapshots::{Snapshots, read_busiest, wait_in};
use crate::analysis::diagnose::Diagnose;
use crate::diagnosis::evidence::{ActivityTime, Program, Queue};
use crate::host::host;
use crate::inferior::Inferior;
use crate::inspect::dump::{Contents, Dump};
use crate::inspect::file_locks::FileLocks;
use crate::recorder::Recorder;
use crate::runtime::{Awaited, Loaded, QueueEvidence, Runtime};
use crate::units::Pid;

/// Gives each process with a runtime that notes why its tasks wait, and the waits that are not judged even so.
pub(super) fn unjudged(recorder: &Recorder<Diagnose>) -> impl Iterator<Item = (Pid, &'static str)> {
    recorder.living().filter_map(|pid| Some((pid, with_reasons(recorder.runtimes(pid)?)?.1)))
}

fn with_reasons(runtimes: &Loaded) -> Option<(&dyn Runtime, &'static str)> {
    runtimes.runtimes().find_map(|(_, runtime)| match runtime.queue_evidence()? {
        QueueEvidence::WaitReasons { unjudged } => Some((runtime, unjudged)),
        QueueEvidence::Primitives => None,
    })
}

impl Snapshots<'_> {
    pub(super) fn add_queues_by_reason(&self, program: &mut Program) {
        let mut queues = Vec::new();
        let gaps = read_busiest(program, |pid| {
            queues.extend(self.queues_by_reason(pid)?);
            Ok(BTreeSet::new())
        });
        let words =
            |gap| format!("which tasks of {} queue for a mutex, a pool or a channel: {gap}", program.name);
        program.tasks.unseen = gaps.into_iter().map(words).collect();
        program.queues = queues;
    }

    fn queues_by_reason(&self, pid: Pid) -> Result<Vec<Queue>> {
        const SNAPSHOTS: usize = 8;
        const INTERVAL: Duration = Duration::from_millis(70);
        /// Every stack is kept until it is named, so a crowd gets fewer snapshots.
        const ENOUGH_STACKS: usize = 20_000;
        let inferior = Inferior::live(pid, self.names.debug_dirs.clone())?;
        let runtimes = Loaded::of(&inferior);
        let reader = with_reasons(&runtimes).and_then(|(runtime, _)| runtime.task_reader(&inferior));
        let reader = reader.context("its tasks cannot be read")??;
        let (mut taken, mut tasks) = (0, Vec::new());
        while taken < SNAPSHOTS && tasks.len() < ENOUGH_STACKS {
            host().sleep(INTERVAL * u32::from(taken > 0));
            tasks.extend(reader.possibly_queued());
            taken += 1;
        }
        let contents = Contents { threads: Vec::new(), tasks, file_locks: FileLocks::default() };
        let dump = Dump::of(&inferior, &Loaded::default(), contents, self.stacks, self.names)?;
        let mut queues = BTreeMap::<Awaited, Queue>::new();
        let mut sightings = FxHashMap::<&str, usize>::default();
        for group in dump.tasks.chunk_by(|one, next| (one.stack, &one.state) == (next.stack, &next.state)) {
            let first = &group[0];
            let Some(kind) = reader.awaited(&first.state, &dump.user_frames(first.stack)) else { continue };
            let queue = queues.entry(kind).or_insert_with(|| Queue::new(pid, first.kind, kind));
            let one = wait_in(&dump.stacks, first.stack);
            queue.waiters.push(ActivityTime { time: one.time * group.len() as u32, ..one });
            queue.length += group.len() as f64 / taken as f64;
            for task in group.iter().filter(|_| kind == Awaited::Mutex) {
                *sightings.entry(&task.id).or_default() += 1;
            }
        }
        if let Some(queue) =
            queues.get_mut(&Awaited::Mutex).filter(|_| sightings.values().any(|&seen| seen == taken))
        {
            queue.is_stuck = true;
            let mut ids = FxHashSet::from_iter(reader.deadlocked());
            let in_cycles = dump
                .tasks
                .iter()
                .filter(|task| sightings.get(&*task.id) == Some(&taken) && ids.remove(&task.id));
            queue.deadlocked = in_cycles.map(|task| wait_in(&dump.stacks, task.stack)).collect();
        }
        Ok(queues.into_values().collect())
    }
}
