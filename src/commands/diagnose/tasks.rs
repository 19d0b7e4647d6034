//! Looking at asyncio's tasks and at greenlets, whose waits a recording of threads does not see.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};

use super::looks::{Looks, MAX_PROCESSES};
use crate::diagnosis::evidence::Program;
use crate::diagnosis::tasks::{Sightings, TaskQueues};
use crate::host::host;
use crate::inferior::Inferior;
use crate::runtime::{Loaded, python};
use crate::text::counted;
use crate::units::Pid;

impl Looks<'_> {
    /// Only a program with an event loop has requests that wait on no thread.
    pub(super) fn task_queues(&self, program: &Program) -> TaskQueues {
        let mut queues = TaskQueues::default();
        if program.spent.iter().all(|one| one.in_loop.is_zero()) {
            return queues;
        }
        let mut processes = Vec::from_iter(program.processes.keys().copied());
        processes.sort_by_key(|pid| Reverse(program.processes[pid]));
        let (busiest, others) = processes.split_at(processes.len().min(MAX_PROCESSES));
        let mut reasons = BTreeSet::new();
        for &pid in busiest {
            match self.look_at_tasks(pid, &mut queues) {
                Ok(gaps) => reasons.extend(gaps),
                Err(error) => reasons.extend(error.to_string().lines().next().map(String::from)),
            }
        }
        if reasons.is_empty() && !others.is_empty() {
            reasons.insert(format!(
                "the tasks of {} were not read",
                counted(others.len() as u64, "quieter process", "quieter processes")
            ));
        }
        let words = |reason| {
            format!("requests that queue in an event loop of {}, on no thread: {reason}", program.name)
        };
        TaskQueues { unseen: reasons.into_iter().map(words).collect(), ..queues }
    }

    /// Returns what was not read.
    fn look_at_tasks(&self, pid: Pid, queues: &mut TaskQueues) -> Result<BTreeSet<String>> {
        const LOOKS: usize = 6;
        const BETWEEN_LOOKS: Duration = Duration::from_millis(70);
        /// A look for greenlets reads the whole heap, so a large one gets fewer looks.
        const ENOUGH_TIME: Duration = Duration::from_millis(500);
        const OTHER_KINDS: &str = "only goroutines, asyncio's tasks and greenlets are judged";
        let inferior = Inferior::live(pid, self.names.debug_dirs.clone())?;
        let runtimes = Loaded::of(&inferior);
        let (_, runtime) = runtimes
            .runtimes()
            .find(|(id, _)| id.language().name == python::LANGUAGE.name)
            .context(OTHER_KINDS)?;
        let (start, mut kinds, mut gaps) = (host().now(), BTreeMap::<_, Sightings>::new(), BTreeSet::new());
        for look in 0..LOOKS {
            host().sleep(BETWEEN_LOOKS * u32::from(look > 0));
            let tasks = runtime.suspended_tasks(&inferior).context(OTHER_KINDS)??;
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
