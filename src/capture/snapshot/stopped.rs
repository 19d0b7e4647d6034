//! Threads whose registers the kernel has handed over, in a core or under a pause.

use super::{Pause, RunState, ThreadReader, ThreadSnapshot};
use crate::arch::StoppedThread;
use crate::elf::core::CoreThread;
use crate::inferior::core::Core;
use crate::units::{Address, Task};
use crate::unwind::RawStack;

impl ThreadReader<'_> {
    /// A core has neither the names of threads nor their states.
    pub(super) fn dumped_threads(&mut self, core: &Core) -> Vec<ThreadSnapshot> {
        let read = |saved: &CoreThread| {
            let mut thread = ThreadSnapshot {
                task: Task { pid: core.headers.pid, tid: saved.tid },
                own_tid: saved.tid,
                name: core.headers.name.clone(),
                state: RunState::Running,
                thread_pointer: None,
                call: None,
                stack: None,
                is_in_kernel: false,
                switches: None,
            };
            self.read_stopped(&mut thread, saved);
            ThreadSnapshot {
                state: if thread.call.is_some() { RunState::Sleeping } else { RunState::Running },
                ..thread
            }
        };
        let mut threads = Vec::from_iter(core.headers.threads.iter().map(read));
        // gcore numbers the threads of a container as the host does.
        let own_ids = super::descriptors::thread_pointers(self.inferior)
            .into_iter()
            .map(|(tid, pointer)| (Some(pointer), tid));
        let own_ids = rustc_hash::FxHashMap::from_iter(own_ids);
        threads.iter_mut().for_each(|thread| {
            thread.own_tid = *own_ids.get(&thread.thread_pointer).unwrap_or(&thread.own_tid)
        });
        threads
    }

    pub(super) fn paused_threads(&mut self, pause: &Pause) -> Vec<ThreadSnapshot> {
        let read = |(before, saved): &(ThreadSnapshot, Option<CoreThread>)| {
            let mut thread = ThreadSnapshot {
                name: before.name.clone(),
                call: None,
                stack: None,
                switches: None,
                ..*before
            };
            match saved {
                Some(saved) => self.read_stopped(&mut thread, saved),
                None => _ = self.read_resting(&mut thread, None),
            }
            thread
        };
        pause.threads.iter().map(read).collect()
    }

    fn read_stopped(&mut self, thread: &mut ThreadSnapshot, saved: &CoreThread) {
        let instruction = |address: Address| self.inferior.memory.array(address.0).map(u32::from_le_bytes);
        let Some(StoppedThread { registers, thread_pointer, call }) =
            self.inferior.processor.stopped_thread(&saved.registers, &instruction)
        else {
            return;
        };
        thread.thread_pointer = thread_pointer.or(saved.thread_pointer);
        (thread.is_in_kernel, thread.call) = (call.is_some(), call.map(|call| self.call(thread.task, call)));
        thread.stack =
            Some(RawStack { user: Some(self.stacks.copy(thread, registers)), ..RawStack::default() }.into());
    }
}
