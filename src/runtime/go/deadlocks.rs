//! Cycles of goroutines, each of which waits for a mutex that the next one holds.

use rustc_hash::{FxHashMap, FxHashSet};

use super::critical_sections::CriticalSections;
use super::goroutines::{Goroutines, Parked};
use super::paths::{OF_MUTEX, OF_READERS, OF_WRITER};
use crate::arch::Register;
use crate::memory::{PageCache, ProcessMemory};
use crate::units::{Address, LinkAddress, LoadBias};

/// A goroutine's dealings with semaphores, by which its locks go.
#[derive(PartialEq)]
struct Locks {
    id: u64,
    awaited: Option<Address>,
    held: Vec<Address>,
}

/// Returns the ids of the goroutines that are in cycles.
pub fn deadlocked(goroutines: &Goroutines<'_>) -> Vec<u64> {
    let Some(mut sections) = CriticalSections::of(goroutines.binary) else { return Vec::new() };
    let mut read = || {
        let memory = PageCache::new(&*goroutines.inferior.memory);
        let all = goroutines.parked().map(|one| locks_of(&one, &memory, &mut sections, goroutines.bias));
        in_cycles(all.filter(|locks| !locks.held.is_empty()).collect())
    };
    // The goroutines are read one after another, so a cycle is real only if it is there again.
    let first = read();
    let second = if first.is_empty() { Vec::new() } else { read() };
    first.iter().filter(|locks| second.contains(locks)).map(|locks| locks.id).collect()
}

/// Takes away each goroutine that waits for one outside the set, or for which none in the set waits.
fn in_cycles(mut all: Vec<Locks>) -> Vec<Locks> {
    let count_holders = |all: &[Locks]| {
        let mut counts = FxHashMap::<Address, usize>::default();
        all.iter().flat_map(|one| &one.held).for_each(|&held| *counts.entry(held).or_default() += 1);
        counts
    };
    let holders = count_holders(&all);
    loop {
        let (left, before) = (count_holders(&all), all.len());
        let awaited = FxHashSet::from_iter(all.iter().filter_map(|one| one.awaited));
        let is_blocked = |lock| left.get(&lock).is_some_and(|count| *count == holders[&lock]);
        all.retain(|one| {
            one.awaited.is_some_and(is_blocked) && one.held.iter().any(|held| awaited.contains(held))
        });
        if all.len() == before {
            return all;
        }
    }
}

fn locks_of(
    goroutine: &Parked,
    memory: &dyn ProcessMemory,
    sections: &mut CriticalSections<'_>,
    bias: LoadBias,
) -> Locks {
    let (mut awaited, mut held, mut is_in_mutex) = (None, Vec::new(), false);
    let mut is_innermost = true;
    for (return_address, sp) in frames(goroutine, memory) {
        let place = LinkAddress(return_address.0.wrapping_sub(bias.0));
        match sections.function_at(place) {
            "runtime.semacquire1" => awaited = semaphore_of(goroutine, memory, sp),
            name if name.ends_with("sync.(*Mutex).lockSlow") => is_in_mutex = true,
            // A writer that waits for the readers to leave already keeps everyone else out.
            "sync.(*RWMutex).Lock" if !is_in_mutex => held
                .extend([OF_MUTEX, OF_READERS].iter().filter_map(|at| Some(awaited?.offset(at - OF_WRITER)))),
            // A condition has unlocked a mutex of one of its callers.
            "sync.(*Cond).Wait" => break,
            name if ["runtime.", "sync.runtime_", "internal/sync.", "sync.(*RWMutex).", "sync.(*Mutex)."]
                .iter()
                .any(|start| name.starts_with(start)) => {}
            _ => {
                let is_the_waiter = std::mem::take(&mut is_innermost);
                let section = sections.at(place);
                // To lock a mutex twice is also a way to wait for a signal.
                let is_a_mistake = section.is_balanced || section.defers && !is_the_waiter;
                let counts = |&lock: &Address| is_a_mistake || Some(lock) != awaited;
                held.extend(section.semaphores(memory, sp, bias).into_iter().filter(counts));
                if section.may_have_unlocked_for_caller() {
                    break;
                }
            }
        }
    }
    Locks { id: goroutine.id, awaited, held }
}

/// Gives the return address and the stack pointer of each frame but the leaf, from the inside out.
fn frames(goroutine: &Parked, memory: &dyn ProcessMemory) -> impl Iterator<Item = (Address, Address)> {
    let mut fp = goroutine.registers.get(Register::FP).unwrap_or_default();
    let has_link_register = goroutine.registers.get(Register::LINK).is_some();
    std::iter::from_fn(move || {
        let [caller, return_address] = memory.words(fp)?;
        (caller > fp && goroutine.stack.contains(&Address(caller))).then_some(())?;
        // On arm64 a frame pointer points just under its own frame.
        let sp = if has_link_register { caller + 8 } else { fp + 16 };
        fp = caller;
        Some((Address(return_address), Address(sp)))
    })
}

/// The frame of `semacquire1` points to a `sudog`, which starts with its goroutine, two links and the semaphore.
fn semaphore_of(goroutine: &Parked, memory: &dyn ProcessMemory, sp: Address) -> Option<Address> {
    const FRAME_BYTES: u64 = 256;
    (0..FRAME_BYTES).step_by(8).find_map(|offset| {
        let pointer =
            Some(memory.word(sp.0, offset)).filter(|&word| !goroutine.stack.contains(&Address(word)))?;
        let [owner, _, _, semaphore] = memory.words(pointer)?;
        (owner == goroutine.address && semaphore != 0).then_some(Address(semaphore))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycle_among(all: &[(Option<u64>, &[u64])]) -> Vec<u64> {
        let locks = |(id, (awaited, held)): (u64, &(Option<u64>, &[u64]))| Locks {
            id,
            awaited: awaited.map(Address),
            held: held.iter().copied().map(Address).collect(),
        };
        in_cycles((0..).zip(all).map(locks).collect()).iter().map(|one| one.id).collect()
    }

    #[test]
    fn a_cycle_needs_a_known_holder_of_each_lock_and_no_other_that_is_free() {
        assert_eq!(cycle_among(&[(Some(1), &[2]), (Some(2), &[1]), (Some(2), &[3])]), [0, 1]);
        assert_eq!(cycle_among(&[(Some(1), &[2]), (Some(2), &[3])]), [0u64; 0]);
        assert_eq!(cycle_among(&[(Some(1), &[1]), (None, &[1])]), [0u64; 0]);
    }
}
