//! Which lock each thread waits for, and who holds it. An `RLock` records its owner. A `Lock` does not, but a `with`
//! statement keeps it on the value stack of the holder's frame, and a call of `acquire` shows in its source.

use rustc_hash::FxHashMap;

use super::acquired::Sources;
use super::code::Code;
use super::generators::Generator;
use super::layout::list;
use super::objects::Objects;
use crate::runtime::holders::{LockWait, OsThread, is_descriptor_of};
use crate::units::{Address, Tid};

const MAX_FRAMES: usize = 4096;
const MAX_SLOTS: u64 = 64;
/// Both kinds of bound method have their receiver here.
const RECEIVER: u8 = 24;

pub fn lock_waits(objects: &Objects<'_>, threads: &[OsThread]) -> Vec<LockWait> {
    const RLOCK_OWNER: u8 = 24;
    let (layout, memory) = (objects.layout, objects.memory);
    let thread_of = |descriptor| {
        let is_it = |pointer| is_descriptor_of(Address(descriptor), pointer);
        threads.iter().find(|thread| thread.thread_pointer.is_some_and(is_it))
    };
    let (mut waits, mut holders) = (Vec::new(), FxHashMap::<u64, Option<Tid>>::default());
    let (mut sources, mut joins) = (Sources::default(), Vec::new());
    for state in layout.thread_states(memory) {
        let Some(thread) = thread_of(memory.word(state, layout.frames.thread_id)) else { continue };
        let frames = frames(objects, state);
        let Some(&top) = frames.first() else { continue };
        let awaited = thread.futex.and_then(|futex| awaited(objects, top, futex));
        waits.extend(awaited.map(|lock| (thread.tid, lock)));
        joins.extend(join(objects, thread.tid, top, threads));
        if !is_in_a_condition(objects, &frames) {
            let held = |&frame: &u64| {
                let mut locks = entered(objects, frame).unwrap_or_default();
                // A function that releases a lock inside its `with` has to acquire it again.
                locks.retain(|&lock| {
                    Some(lock) != awaited || !objects.code_uses_name(objects.code_of(frame), "release")
                });
                locks.extend(sources.acquired(objects, frame, awaited).unwrap_or_default());
                locks
            };
            for lock in frames.iter().flat_map(held) {
                // Code may release a lock inside its `with`, and then two threads seem to hold it.
                let holder = holders.entry(lock).or_insert(Some(thread.tid));
                *holder = holder.filter(|&tid| tid == thread.tid);
            }
        }
    }
    let describe = |(waiter, lock)| {
        let holder = match objects.type_of(lock).is_some_and(|kind| kind.built_on == "_thread.RLock") {
            true => thread_of(memory.word(lock, RLOCK_OWNER)).map(|thread| thread.tid),
            false => holders.get(&lock).copied().flatten(),
        };
        LockWait { waiter, lock: Address(lock), holder, is_polled: false, is_on_thread: false }
    };
    waits.into_iter().map(describe).chain(joins).collect()
}

/// Reads which thread a `Thread.join` waits for. `top` is the waiter's innermost frame.
fn join(objects: &Objects<'_>, waiter: Tid, top: u64, threads: &[OsThread]) -> Option<LockWait> {
    let code = Code::read(objects.layout, objects.memory, objects.code_of(top))?;
    let is_a_join = ["join", "_wait_for_tstate_lock"].contains(&code.name.trim_start_matches("Thread."));
    let object =
        objects.value_at(top, "self").filter(|_| is_a_join && code.file.ends_with("/threading.py"))?;
    let id = Tid(objects.small_number(objects.attribute(object, "_native_id")?)?);
    let other = threads.iter().find(|thread| thread.own_tid == id)?;
    Some(LockWait::on_thread(waiter, Address(object), other.tid))
}

/// Returns a thread's frames, leaf first.
pub(super) fn frames(objects: &Objects<'_>, state: u64) -> Vec<u64> {
    let (at, memory) = (&objects.layout.frames, objects.memory);
    let top = memory.word(state, at.top_frame);
    let top = if at.has_c_frames != 0 { memory.word(top, at.c_frame_top) } else { top };
    let has_code =
        |&frame: &u64| objects.type_of(objects.code_of(frame)).is_some_and(|kind| kind.name == "code");
    list(memory, top, at.previous).take(MAX_FRAMES).filter(has_code).collect()
}

/// A condition lets go of its lock while it waits, though its caller is still inside the `with`.
fn is_in_a_condition(objects: &Objects<'_>, frames: &[u64]) -> bool {
    let read = |&frame: &u64| Code::read(objects.layout, objects.memory, objects.code_of(frame));
    let mut nearest = frames.iter().take(2).filter_map(read);
    nearest.any(|code| code.file.ends_with("/threading.py") && code.name.ends_with("wait"))
}

/// Returns the lock that a slot of a value stack holds, by itself or as the receiver of a bound method.
fn lock_in(objects: &Objects<'_>, slot: u64) -> Option<u64> {
    // From 3.14 on, the low bits of a slot are flags.
    let object = objects.memory.word(slot, 0u8) & !3;
    let is_bound = objects.type_of(object)?.name.starts_with("builtin_");
    let lock = if is_bound { objects.memory.word(object, RECEIVER) } else { object };
    is_a_lock(objects, lock).then_some(lock)
}

fn is_a_lock(objects: &Objects<'_>, object: u64) -> bool {
    objects.type_of(object).is_some_and(|kind| ["_thread.lock", "_thread.RLock"].contains(&&*kind.built_on))
}

pub(super) fn slots(
    objects: &Objects<'_>,
    frame: u64,
    count: u64,
) -> Option<impl Iterator<Item = u64> + use<>> {
    const HEAP_FRAME_STACK: u8 = 64;
    let (layout, memory) = (objects.layout, objects.memory);
    let start = if layout.frames.has_heap_frames != 0 {
        memory.word(frame, HEAP_FRAME_STACK)
    } else {
        // The number of a code object's variables follows its first line.
        let variables = memory.word(objects.code_of(frame), layout.first_line + 4) as u32;
        objects.first_local(frame)?.wrapping_add(8 * u64::from(variables))
    };
    Some((0..count.min(MAX_SLOTS)).map(move |index| start.wrapping_add(8 * index)))
}

/// A slot may be stale, so the lock has to be the one that the futex belongs to.
fn awaited(objects: &Objects<'_>, frame: u64, futex: Address) -> Option<u64> {
    const STATE: u64 = 16;
    // From 3.13 on, a thread sleeps on a semaphore of its own, which follows the address of what it waits for.
    let parked_on = (objects.layout.minor >= 13).then(|| objects.memory.word(futex.offset(-8).0, 0u8));
    slots(objects, frame, MAX_SLOTS)?.filter_map(|slot| lock_in(objects, slot)).find(|&lock| {
        let pointer = objects.memory.word(lock, STATE);
        pointer == futex.0 || parked_on.is_some_and(|place| place == lock + STATE || place == pointer)
    })
}

/// Returns the locks of the `with` statements that a frame is inside.
fn entered(objects: &Objects<'_>, frame: u64) -> Option<Vec<u64>> {
    let slots = slots(objects, frame, kept_slots(objects, frame)?)?;
    let locks = |slot| lock_in(objects, slot).map(|lock| vec![lock]).or_else(|| wrapped(objects, slot));
    Some(slots.filter_map(locks).flatten().collect())
}

/// Returns the locks that one of the standard library's context managers holds while it is entered.
fn wrapped(objects: &Objects<'_>, slot: u64) -> Option<Vec<u64>> {
    let object = objects.memory.word(slot, 0u8) & !3;
    let is_bound = objects.type_of(object)?.name == "method";
    let manager = if is_bound { objects.memory.word(object, RECEIVER) } else { object };
    match &*objects.type_of(manager)?.name {
        "Condition" => {
            objects.attribute(manager, "_waiters")?;
            Some(vec![objects.attribute(manager, "_lock").filter(|&lock| is_a_lock(objects, lock))?])
        }
        "_GeneratorContextManager" => {
            let Generator::Suspended(frame) = objects.generator(objects.attribute(manager, "gen")?) else {
                return None;
            };
            // A generator may let go of a lock for as long as it is suspended.
            (!objects.code_uses_name(objects.code_of(frame), "release")).then_some(())?;
            let slots = slots(objects, frame, kept_slots(objects, frame)?)?;
            Some(slots.filter_map(|slot| lock_in(objects, slot)).collect())
        }
        _ => None,
    }
}

/// Returns how much of the value stack the innermost exception handler keeps. A `with` has one, from when it has been entered.
pub(super) fn kept_slots(objects: &Objects<'_>, frame: u64) -> Option<u64> {
    const EXCEPTION_TABLE: u8 = 40;
    const MAX_BLOCKS: u32 = 20;
    let (layout, memory, code) = (objects.layout, objects.memory, objects.code_of(frame));
    let instruction = u64::from(layout.frames.instruction);
    if layout.frames.has_heap_frames != 0 {
        // The instruction is followed by a line, a number of blocks, a state, and the blocks, which end in their depth.
        let blocks = Some(memory.word(frame, instruction + 8) as u32)
            .filter(|count| (1..=MAX_BLOCKS).contains(count))?;
        return Some(memory.word(frame, instruction + 12 + 12 * u64::from(blocks)) & 0xffff_ffff);
    }
    let table = memory.word(code, EXCEPTION_TABLE);
    let table = memory.bytes(table.wrapping_add(32), memory.word(table, 16u8))?;
    depth_at(&table, Code::offset_of(layout, code, memory.word(frame, instruction)) / 2)
}

/// Each entry is four numbers: a start, a length, a handler, and twice a depth. They have six bits to a byte, high bits first.
fn depth_at(exception_table: &[u8], instruction: u64) -> Option<u64> {
    let number = |bytes: &[u8]| bytes.iter().fold(0u64, |number, byte| number << 6 | u64::from(byte & 0x3f));
    let numbers = Vec::from_iter(exception_table.split_inclusive(|byte| byte & 0x40 == 0).map(number));
    let covers = |&&[start, length, _, _]: &&[u64; 4]| {
        instruction.checked_sub(start).is_some_and(|within| within < length)
    };
    numbers.as_chunks().0.iter().find(covers).map(|[.., depth]| depth >> 1)
}
