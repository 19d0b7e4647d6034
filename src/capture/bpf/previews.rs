//! Early copies of the stacks of threads that wait for long in an interpreter.
//!
//! A wait's stack is copied when it ends. If that is because the process ends, the names of its script's functions
//! can be read no more. A copy that is taken earlier has no weight, and gets them read in time.

use std::time::Duration;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::edges;
use super::programs::Programs;
use crate::capture::outside::StackReader;
use crate::capture::{Event, EventKind};
use crate::host::{CpuStopwatch, host};
use crate::units::{Pid, Task, Timestamp};

#[derive(Default)]
pub struct Previews {
    pub processes: FxHashSet<Pid>,
    /// These threads were last copied after this many switches.
    copied: FxHashMap<Task, u64>,
    next: Timestamp,
    interval: Duration,
}

impl Previews {
    pub fn take_if_due(&mut self, programs: &mut Programs, events: &mut Vec<Event>) -> Result<()> {
        const SHORTEST_WAIT: Duration = Duration::from_millis(20);
        const FIRST_INTERVAL: Duration = Duration::from_millis(50);
        /// A look costs at most a hundredth of the time between two.
        const REST: u32 = 100;
        let start = host().now();
        if self.processes.is_empty() || start < self.next {
            return Ok(());
        }
        // The looks thin out, so that what the last one misses is a small part of the whole.
        self.interval = (self.interval + self.interval / 40).max(FIRST_INTERVAL);
        self.next = start + self.interval;
        let cost = CpuStopwatch::start();
        let mut threads = programs.list_threads()?;
        self.next = self.next.max(start + cost.elapsed() * REST);
        threads.retain(|thread| {
            let is_long = thread.since.is_none_or(|since| start.since(since) >= SHORTEST_WAIT);
            !thread.is_on_cpu && is_long && self.processes.contains(&thread.task.pid)
        });
        let now = threads.iter().map(|thread| (thread.task, thread.switches)).collect();
        let (before, mut reader) = (std::mem::replace(&mut self.copied, now), StackReader::default());
        for mut thread in
            threads.into_iter().filter(|thread| before.get(&thread.task) != Some(&thread.switches))
        {
            edges::copy_user_stack(&mut thread, programs, &mut reader);
            events.push(Event {
                time: thread.time,
                task: thread.task,
                kind: EventKind::Preview(thread.stack),
            });
        }
        Ok(())
    }
}
