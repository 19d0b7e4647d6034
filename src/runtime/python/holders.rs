//! Which lock each thread waits for, and who holds it. An `RLock` records its owner. A `Lock` does not, but a `with`
//! statement keeps it on the value stack of the holder's frame, and a call of `acquire` shows in its source.

use rustc_hash::FxHashMap;

use super::acquired::acquired;
use super::code::Code;
use super::frames::{MAX_SLOTS, frames, kept_slots, receiver_in, slots};
use super::generators::Generator;
use super::objects::Objects;
use super::source::Sources;
use crate::runtime::holders::{LockWait, OsThread, is_descriptor_of};
use crate::units::{Address, Tid};

pub fn lock_waits(objects: &Objects<'_>, threads: &[OsThread]) -> Vec<LockWait> {
    const RLOCK_OWNER: u64 = 24;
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
        let (callers, let_go) = match in_a_condition(objects, &frames) {
            Some(depth) => match objects.value_at(frames[depth], "self._lock") {
                Some(lock) if is_a_lock(objects, lock) => (&frames[depth + 1..], Some(lock)),
                _ => continue,
            },
            None => (&frames[..], None),
        };
        let held = |&frame: &u64| {
            let mut locks = entered(objects, frame).unwrap_or_default();
            // A function that releases a lock inside its `with` has to acquire it again.
            locks.retain(|&lock| {
                Some(lock) != awaited || !objects.code_uses_name(objects.code_of(frame), "release")
            });
            locks.extend(acquired(&mut sources, objects, frame, awaited).unwrap_or_default());
            locks
        };
        for lock in callers.iter().flat_map(held).filter(|&lock| Some(lock) != let_go) {
            // Code may release a lock inside its `with`, and then two threads seem to hold it.
            let holder = holders.entry(lock).or_insert(Some(thread.tid));
            *holder = holder.filter(|&tid| tid == thread.tid);
        }
    }
    let describe = |(waiter, lock)| {
        let holder = match objects.type_of(lock).is_some_and(|kind| kind.built_on == "_thread.RLock") {
            true => thread_of(objects.field(lock, RLOCK_OWNER)).map(|thread| thread.tid),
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

/// Finds the frame of a condition's `wait`, which lets go of its lock though its caller is still inside the `with`.
fn in_a_condition(objects: &Objects<'_>, frames: &[u64]) -> Option<usize> {
    frames.iter().take(2).position(|&frame| {
        Code::read(objects.layout, objects.memory, objects.code_of(frame))
            .is_some_and(|code| code.file.ends_with("/threading.py") && code.name.ends_with("wait"))
    })
}

/// Returns the lock that a slot of a value stack holds, by itself or as the receiver of a bound method.
fn lock_in(objects: &Objects<'_>, slot: u64) -> Option<u64> {
    receiver_in(objects, slot).filter(|&lock| is_a_lock(objects, lock))
}

fn is_a_lock(objects: &Objects<'_>, object: u64) -> bool {
    objects.type_of(object).is_some_and(|kind| ["_thread.lock", "_thread.RLock"].contains(&&*kind.built_on))
}

/// A slot may be stale, so the lock has to be the one that the futex belongs to.
fn awaited(objects: &Objects<'_>, frame: u64, futex: Address) -> Option<u64> {
    const STATE: u64 = 16;
    // From 3.13 on, a thread sleeps on a semaphore of its own, which follows the address of what it waits for.
    let parked_on = (objects.layout.minor >= 13).then(|| objects.memory.word(futex.offset(-8).0, 0u8));
    slots(objects, frame, MAX_SLOTS)?.filter_map(|slot| lock_in(objects, slot)).find(|&lock| {
        let pointer = objects.field(lock, STATE);
        pointer == futex.0
            || parked_on.is_some_and(|place| place == objects.place_of(lock, STATE) || place == pointer)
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
    let manager = receiver_in(objects, slot)?;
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
