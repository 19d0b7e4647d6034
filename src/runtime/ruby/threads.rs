//! The threads that are on no native thread. With M:N threads, from 3.3 on, that is any that waits.
//!
//! The structs of the VM and of a Ractor change between patch releases, so their lists are found by what links to them.

use crate::memory::ProcessMemory;
use crate::units::Address;

/// These are offsets in `rb_vm_t`.
const RACTORS: u64 = 8;
const MAIN_RACTOR: u8 = 32;
const MAIN_THREAD: u8 = 40;
/// These are offsets in `rb_thread_t`, which starts with its links.
const VM_OF_THREAD: u8 = 32;
const NATIVE_THREAD: u8 = 40;
pub const CONTEXT: u8 = 48;
pub const THREAD_OF_CONTEXT: u8 = 48;

pub struct Parked {
    pub thread: Address,
    /// The address of the word that has its execution context.
    pub context: Address,
}

/// One of `variables` has the VM's address, or that of a word that has it. Returns `None` if a list cannot be followed.
pub fn parked(memory: &dyn ProcessMemory, variables: &[Address]) -> Option<Vec<Parked>> {
    let is_thread_of = |vm, thread| {
        memory.word(thread, VM_OF_THREAD) == vm
            && memory.word(memory.word(thread, CONTEXT), THREAD_OF_CONTEXT) == thread
    };
    let values = variables.iter().map(|variable| memory.word(variable.0, 0u8));
    let mut candidates = values.flat_map(|value| [value, memory.word(value, 0u8)]);
    let vm = candidates.find(|&vm| vm != 0 && is_thread_of(vm, memory.word(vm, MAIN_THREAD)))?;
    // The main Ractor is the first in its list, and so is its main thread, which the list's head comes before.
    let (main_ractor, ractors) = (memory.word(vm, MAIN_RACTOR), memory.ring(vm.wrapping_add(RACTORS))?);
    let main_head = memory.word(memory.word(vm, MAIN_THREAD), 8u8);
    let from_link_to_head = main_head.wrapping_sub(*ractors.first()?);
    let is_in_main_ractor = |address: u64| address.wrapping_sub(main_ractor) < 4096;
    (is_in_main_ractor(main_head) && is_in_main_ractor(ractors[0])).then_some(())?;
    let mut parked = Vec::new();
    for link in ractors {
        for thread in memory.ring(link.wrapping_add(from_link_to_head))? {
            is_thread_of(vm, thread).then_some(())?;
            let context = Address(thread.wrapping_add(CONTEXT.into()));
            parked.extend(
                (memory.word(thread, NATIVE_THREAD) == 0)
                    .then_some(Parked { thread: Address(thread), context }),
            );
        }
    }
    Some(parked)
}
