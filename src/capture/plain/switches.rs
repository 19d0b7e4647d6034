//! A record and a stack at each switch. That is exact, and only affordable while switches are few.

use std::os::fd::BorrowedFd;

use perf_event_open_sys::bindings::{PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_TYPE_SOFTWARE};

use super::attach::Attachment;
use crate::capture::outside::{StackParts, StackReader};
use crate::capture::perf_event::attr;
use crate::capture::perf_event::rings::{RingError, Rings};
use crate::capture::{Event, EventKind, Reason, Scheduling};
use crate::host::host;
use crate::scope::Scope;
use crate::units::{Bytes, Cpu, Task, Timestamp};

/// Switches a second, beyond a first burst.
const BUDGET: f64 = 5000.0;
const BURST: f64 = 4000.0;
/// Half of what a sample may have, since a thread pool can start a thousand waits at once.
const STACK_SIZE: Bytes = Bytes::kib(32);

pub struct Switches {
    rings: Rings,
    pub attachment: Attachment,
    allowance: f64,
    last_drained: Timestamp,
    pub stack_size: Bytes,
}

impl Switches {
    /// `stack_size` is the user's choice, if they made one.
    pub fn open(scope: &Scope, cpus: &[Cpu], stack_size: Option<Bytes>) -> Result<Self, RingError> {
        let rings = Rings::open(cpus, Bytes(4 * super::ring_size(cpus.len()).0))?;
        let stack_size = super::stack_size(stack_size.or(Some(STACK_SIZE)), rings.size);
        let mut attr = attr::base(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES.into());
        attr.sample_period = 1;
        attr.set_context_switch(1);
        attr::add_stacks(&mut attr, stack_size);
        let attachment = Attachment::open(scope, &rings, move |_| attr).map_err(RingError::Refused)?;
        Ok(Self { rings, attachment, allowance: BURST, last_drained: host().now(), stack_size })
    }

    pub fn add_cpu(&mut self, cpu: Cpu) -> Result<(), RingError> {
        self.attachment.add_cpu(self.rings.of(cpu)?).map_err(RingError::Refused)
    }

    pub fn alarms(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.alarms()
    }

    /// Returns the time from which the records cannot be relied on or afforded, if there is one.
    pub fn drain(&mut self, events: &mut Vec<Event>) -> Option<Timestamp> {
        let (first, now) = (events.len(), host().now());
        // A thread with two events has each record twice, which the accounting allows for.
        let full_since = self.rings.drain(events, |event, _, _, _| {
            matches!(event.kind, EventKind::Sample { .. } | EventKind::Scheduling(_))
                && self.attachment.admits(event.task.pid)
        });
        for event in &mut events[first..] {
            if let EventKind::Sample { stack, .. } = &mut event.kind {
                event.kind = Scheduling::Leaving(std::mem::take(stack)).into();
                self.allowance -= 1.0;
            }
        }
        let elapsed = now.since(std::mem::replace(&mut self.last_drained, now));
        self.allowance = (self.allowance + BUDGET * elapsed.as_secs_f64()).min(BURST);
        full_since.or((self.allowance < 0.0).then_some(now))
    }
}

/// Reads the stacks of the threads that are blocked already. Whether one ran meanwhile shows in the
/// switch records.
pub fn read_blocked(threads: &[Task], parts: StackParts, events: &mut Vec<Event>) {
    let mut reader = StackReader::default();
    for &task in threads {
        let from = host().now();
        if let Some(stack) = reader.read_blocked(task, parts) {
            let kind = Scheduling::SeenWaiting { from, reason: Reason::Sleep, stack }.into();
            events.push(Event { time: host().now(), task, kind });
        }
    }
}
