//! Copying the stack of a thread that holds still, with its interpreter's frames.

use super::ThreadSnapshot;
use crate::arch::Registers;
use crate::capture::outside::StackReader;
use crate::inferior::Inferior;
use crate::runtime::{Loaded, TaskReader};
use crate::units::{Address, Bytes};
use crate::unwind::{Failure, StackMemory, Unwinder, UserStack};

pub struct StackCopier<'a> {
    inferior: &'a Inferior,
    runtimes: &'a Loaded,
    tasks: Vec<&'a dyn TaskReader>,
    live: StackReader,
    unwinder: Unwinder,
}

impl<'a> StackCopier<'a> {
    pub fn new(inferior: &'a Inferior, runtimes: &'a Loaded, tasks: Vec<&'a dyn TaskReader>) -> Self {
        Self { inferior, runtimes, tasks, live: StackReader::default(), unwinder: Unwinder::default() }
    }

    pub fn copy(&mut self, thread: &ThreadSnapshot, registers: Registers) -> UserStack {
        /// A crash handler runs on a stack of its own, and may have interrupted another.
        const MAX_OTHER_STACKS: usize = 2;
        let sp = registers.sp();
        let mut stack = UserStack {
            processor: self.inferior.processor,
            registers,
            memory: self.from(thread, sp),
            has_all_stacks: true,
            ..UserStack::default()
        };
        if let Some(plan) = self.runtimes.plan(true) {
            let read = |address, buffer: &mut [u8]| self.inferior.memory.read(address, buffer);
            stack.script =
                plan.walk(&read, thread.thread_pointer.unwrap_or_default(), stack.memory.extent_above(sp));
        }
        for tasks in self.tasks.clone() {
            tasks.add_second_stack(thread.own_tid, &mut stack, &mut |sp| self.from(thread, sp));
        }
        for _ in 0..MAX_OTHER_STACKS {
            let outcome =
                self.unwinder.unwind(&stack, thread.is_in_kernel, &*self.inferior.space, &mut Vec::new());
            let last = self.unwinder.walked.stack_pointers.last().copied().unwrap_or(sp);
            let is_elsewhere =
                matches!(outcome, Err(Failure::OffTheStack | Failure::PageMissing | Failure::StackCut));
            if !is_elsewhere || last == sp || stack.memory.word(last).is_some() {
                break;
            }
            let other = self.from(thread, last);
            stack.memory.extend(&other);
        }
        stack
    }

    fn from(&mut self, thread: &ThreadSnapshot, sp: Address) -> StackMemory {
        const RED_ZONE: u64 = 128;
        const MAX_OVERFLOW: Bytes = Bytes::mib(1);
        const EACH_STACK: [Bytes; 2] = [Bytes::kib(64), Bytes::mib(15)];
        const ALL_STACKS: Bytes = Bytes::mib(512);
        let Some(core) = &self.inferior.core else {
            return self.live.read(thread.task, sp, thread.thread_pointer);
        };
        let (place, segments) = (core.untagged(sp), &core.headers.segments);
        // After an overflow, the stack pointer is in the guard under the stack.
        let above =
            &segments[segments.partition_point(|segment| segment.range.start <= place).saturating_sub(1)..];
        let holder = above.iter().take(3).find(|segment| segment.is_writable && place < segment.range.end);
        let Some(holder) =
            holder.filter(|holder| holder.range.start.0.saturating_sub(place.0) <= MAX_OVERFLOW.0)
        else {
            return StackMemory::default();
        };
        let start = Address(place.0.saturating_sub(RED_ZONE)).max(holder.range.start);
        let most =
            Bytes(ALL_STACKS.0 / core.headers.threads.len() as u64).clamp(EACH_STACK[0], EACH_STACK[1]);
        let bytes = core.dumped(start, most);
        let mut memory = StackMemory::new(Address(start.0 | (sp.0 ^ place.0)), &bytes);
        memory.may_be_cut = start.offset(bytes.len() as i64) < holder.range.end;
        memory
    }
}
