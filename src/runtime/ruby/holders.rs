//! Which mutex each thread waits for, and who holds it. A monitor is made of a mutex.
//!
//! The structs change between releases, so their fields are found by what they point to.

use super::threads::{CONTEXT, THREAD_OF_CONTEXT};
use crate::memory::ProcessMemory;
use crate::runtime::holders::{LockWait, OsThread};
use crate::units::Address;

/// The fields that are looked for lie within this much of a thread's struct or an execution context.
const STRUCT_BYTES: u64 = 512;

pub fn lock_waits(memory: &dyn ProcessMemory, threads: &[OsThread]) -> Vec<LockWait> {
    const FIBER: u8 = 40;
    let with_context = |thread: &OsThread| Some((thread.tid, context_at(memory, thread.stack_pointer?.0)?));
    let all = Vec::from_iter(threads.iter().filter_map(with_context));
    let describe = |&(waiter, context): &(_, u64)| {
        let thread = memory.word(context, THREAD_OF_CONTEXT);
        let mutex = (0..STRUCT_BYTES).step_by(8).find_map(|at| mutex_in(memory, memory.word(thread, at)))?;
        // A mutex starts with its holder's fiber. From 4.0 on, it has a serial number and the holder's thread.
        let [first, second] = memory.words(mutex)?;
        let holder = all.iter().find(|&&(_, other)| {
            first != 0
                && (first == memory.word(other, FIBER) || second == memory.word(other, THREAD_OF_CONTEXT))
        });
        // A thread that has just got the mutex still names it.
        let holder = holder.map(|&(tid, _)| tid).filter(|&tid| tid != waiter);
        Some(LockWait { waiter, lock: Address(mutex), holder, is_polled: true, is_on_thread: false })
    };
    all.iter().filter_map(describe).collect()
}

/// A stack that runs Ruby points to its execution context, which has that stack's start, last known end, and size.
fn context_at(memory: &dyn ProcessMemory, sp: u64) -> Option<u64> {
    const SEARCHED_BYTES: u64 = 16 << 10;
    const CONTEXT_IN_3_1: u8 = 40;
    const MAX_STACK_BYTES: u64 = 1 << 32;
    let has_this_stack = |[start, end, size]: [u64; 3]| {
        size < MAX_STACK_BYTES && [sp, end].iter().all(|&place| start.wrapping_sub(place) < size)
    };
    let mut words = (0..SEARCHED_BYTES).step_by(8).map(|offset| memory.word(sp & !7, offset));
    words.find(|&context| {
        context != 0
            && [CONTEXT, CONTEXT_IN_3_1]
                .iter()
                .any(|&at| memory.word(memory.word(context, THREAD_OF_CONTEXT), at) == context)
            && (0..STRUCT_BYTES)
                .step_by(8)
                .any(|at| memory.words(context.wrapping_add(at)).is_some_and(has_this_stack))
    })
}

/// Returns the data of an object that is a mutex. Its type is its third word, or from 4.0 on its fourth.
fn mutex_in(memory: &dyn ProcessMemory, object: u64) -> Option<u64> {
    const TYPE_MASK: u64 = 0x1f;
    const DATA: u64 = 0x0c;
    let [flags, _, third, fourth, data] = memory.words(object)?;
    let is_the_type = |kind: u64| memory.array(memory.word(kind & !3, 0u8)) == Some(*b"mutex\0");
    (flags & TYPE_MASK == DATA && (is_the_type(third) || is_the_type(fourth))).then_some(data)
}
