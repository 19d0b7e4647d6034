//! Who holds the global interpreter lock.

use super::PythonLayout;
use crate::memory::ProcessMemory;
use crate::runtime::RuntimeLock;
use crate::units::Address;

/// Each version keeps the lock elsewhere, but in all of them its last holder, whether it is held, a count and then its
/// condition variable follow each other. A waiter's futex is in that variable.
pub fn waited_for(layout: &PythonLayout, memory: &dyn ProcessMemory, futex: Address) -> Option<RuntimeLock> {
    const BEFORE_CONDITION: u64 = 24;
    const CONDITION_BYTES: u64 = 48;
    /// The lock is part of the runtime's struct or of an interpreter's, which are smaller than this.
    const MAX_STRUCT_BYTES: u64 = 1 << 20;
    let mut structs = layout.interpreters(memory).chain([layout.frames.interpreters]);
    structs.find(|&start| futex.0.wrapping_sub(start) < MAX_STRUCT_BYTES)?;
    let mut places =
        (0..CONDITION_BYTES).step_by(8).map(|within| (futex.0 & !7).wrapping_sub(within + BEFORE_CONDITION));
    places.find_map(|place| {
        let [holder, is_held] = memory.words(place)?;
        (is_held as u32 == 1 && layout.thread_states(memory).any(|state| state == holder)).then(|| {
            RuntimeLock { name: "the GIL", holder: Address(memory.word(holder, layout.frames.thread_id)) }
        })
    })
}
