//! The waits that are under way as a recording, or one period of it, starts and ends.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::programs::Programs;
use super::wire::Listed;
use crate::capture::outside::StackReader;
use crate::capture::{Event, Scheduling, Wait};
use crate::memory::{LiveMemory, ProcessMemory};
use crate::runtime::go;
use crate::units::Timestamp;

/// Their stacks can wait: each is taken when its thread comes back, or at the end.
pub fn at_start(programs: &mut Programs, start: Timestamp, events: &mut Vec<Event>) -> Result<()> {
    for thread in programs.list_threads()? {
        events.push(Event { time: start, task: thread.task, kind: Scheduling::Present.into() });
        if !thread.is_on_cpu && thread.since.is_none() {
            let kind = Scheduling::SeenWaiting { from: start, reason: thread.reason, stack: None }.into();
            events.push(Event { time: start, task: thread.task, kind });
        }
    }
    Ok(())
}

/// Timing must still be on, so that a thread that runs while its stack is read reports for itself.
pub fn at_end(
    programs: &mut Programs,
    copy_user_stacks: bool,
    is_last: bool,
    events: &mut Vec<Event>,
) -> Result<()> {
    let mut waiting = programs.list_threads()?;
    waiting.retain(|thread| !thread.is_on_cpu);
    let mut reader = StackReader::default();
    for thread in waiting.iter_mut().filter(|_| copy_user_stacks) {
        copy_user_stack(thread, programs, &mut reader);
    }
    let again = programs.list_threads()?.into_iter().filter(|thread| !thread.is_on_cpu);
    let switches: FxHashMap<_, _> = again.map(|thread| (thread.task, thread.switches)).collect();
    for thread in waiting.into_iter().filter(|thread| switches.get(&thread.task) == Some(&thread.switches)) {
        let change = match thread.since {
            Some(since) => Scheduling::Waited(Wait {
                since,
                reason: thread.reason,
                stack: Some(thread.stack),
                stands_for: None,
            }),
            None => Scheduling::FirstResumed(thread.stack),
        };
        let changes = match (is_last, thread.since) {
            (true, _) => [Some(Scheduling::Lost(thread.lost)), Some(change)],
            (false, Some(_)) => [Some(change), None],
            // The program does not know when this wait began, so the timeline has to.
            (false, None) => [Some(change), Some(Scheduling::Left(thread.reason))],
        };
        events.extend(changes.into_iter().flatten().map(|change| Event {
            time: thread.time,
            task: thread.task,
            kind: change.into(),
        }));
    }
    Ok(())
}

/// The copy is sound only if the thread does not run meanwhile.
pub fn copy_user_stack(thread: &mut Listed, programs: &Programs, reader: &mut StackReader) {
    let Some(user) = &mut thread.stack.user else { return };
    user.memory = reader.read(thread.task, user.registers.sp(), Some(thread.thread_pointer));
    if let Some(slot) = programs.goroutine_slot(thread.task.pid) {
        let memory = LiveMemory::of(thread.task.pid);
        let read = |sp| reader.read(thread.task, sp, Some(thread.thread_pointer));
        if let Some(goroutine) = go::goroutine_of_thread(&memory, thread.thread_pointer, slot) {
            go::add_other_stack(&memory, goroutine, user, read);
        }
    }
    if let Some(plan) = programs.script_plan(thread.task.pid) {
        let (memory, stack) =
            (LiveMemory::of(thread.task.pid), user.memory.extent_above(user.registers.sp()));
        user.script =
            plan.walk(&|address, buffer| memory.read(address, buffer), thread.thread_pointer, stack);
    }
}
