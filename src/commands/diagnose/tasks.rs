//! The tasks of event loops, judged by the objects that they wait on. A recording of threads does not see their waits.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};

use super::snapshots::{Snapshots, read_busiest};
use crate::diagnosis::evidence::{Program, TaskQueues};
use crate::diagnosis::tasks::Sightings;
use crate::host::host;
use crate::inferior::Inferior;
use crate::runtime::{Loaded, QueueEvidence, TASKS_JUDGED};
use crate::units::Pid;

impl Snapshots<'_> {
    /// Only a program with an event loop has requests that wait on no thread.
    pub(super) fn task_queues(&self, program: &Program) -> TaskQueues {
        let mut queues = TaskQueues::default();
        if program.spent.iter().all(|one| one.in_loop.is_zero()) {
            return queues;
        }
        let reasons = read_busiest(program, |pid| self.read_tasks(pid, &mut queues));
        let words = |reason| {
            format!("requests that queue in an event loop of {}, on no thread: {reason}", program.name)
        };
        TaskQueues { unseen: reasons.into_iter().map(words).collect(), ..queues }
    }

    /// Returns what was not read.
    fn read_tasks(&self, pid: Pid, queues: &mut TaskQueues) -> Result<BTreeSet<String>> {
        const SNAPSHOTS: usize = 6;
        const INTERVAL: Duration = Duration::from_millis(70);
        /// Finding the tasks may take a reading of the whole heap, so a large one gets fewer snapshots.
        const ENOUGH_TIME: Duration = Duration::from_millis(500);
        let inferior = Inferior::live(pid, self.names.debug_dirs.clone())?;
        let runtimes = Loaded::of(&inferior);
        let reader = runtimes
            .runtimes()
            .filter(|(_, runtime)| runtime.queue_evidence() == Some(QueueEvidence::Primitives))
            .find_map(|(_, runtime)| runtime.task_reader(&inferior))
            .context(TASKS_JUDGED)??;
        let (start, mut kinds, mut gaps) = (host().now(), BTreeMap::<_, Sightings>::new(), BTreeSet::new());
        for taken in 0..SNAPSHOTS {
            host().sleep(INTERVAL * u32::from(taken > 0));
            let tasks = reader.suspended()?;
            gaps.extend(tasks.unread.iter().map(|library| format!("the tasks of {library} cannot be read")));
            let has_none = tasks.lists.iter().all(|list| list.found.is_empty());
            for list in tasks.lists {
                if list.missed > list.found.len() as u64 {
                    gaps.insert(format!("most {}s moved while they were read", list.noun));
                }
                kinds.entry(list.noun).or_default().add(list);
            }
            if has_none || host().now().since(start) > ENOUGH_TIME {
                break;
            }
        }
        kinds.iter().for_each(|(noun, sightings)| sightings.add_to(queues, pid, noun));
        Ok(gaps)
    }
}
