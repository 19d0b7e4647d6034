//! A thread's state at one instant, as capture hands it to the unwinder.

use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use super::StackMemory;
use crate::arch::{Processor, Registers};
use crate::sys::walker::ScriptEntry;
use crate::units::{Address, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RawStack {
    /// Leaf first; empty if the thread was in user mode.
    pub kernel: Vec<Address>,
    /// The same, from a source that gives names and no addresses.
    pub kernel_names: Vec<String>,
    /// This is absent in kernel threads, and while a process has no program: in exec and exit.
    pub user: Option<UserStack>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserStack {
    pub processor: Processor,
    pub registers: Registers,
    pub memory: StackMemory,
    /// The kernel found these by frame pointers, which may lead to a stack that was not copied.
    pub return_addresses: Vec<Address>,
    pub is_32_bit: bool,
    pub parked: Parked,
    /// This is empty unless the process is known to have an interpreter.
    pub script: Vec<ScriptEntry>,
    /// There was no time to copy all of it, so none is given.
    pub is_script_cut: bool,
    /// Its copier has followed the thread to each stack that it has left, which a sample has no time for.
    pub has_all_stacks: bool,
    /// The registers are those of an earlier system call.
    pub are_registers_unsaved: bool,
    /// A waker has the end of the last wait from which a futex call woke it, even if that wait was not sampled.
    pub handed_over_at: Option<Timestamp>,
    /// That call was on the futex through which it now wakes another thread.
    pub wakes_same_futex: bool,
}

/// Where a thread that runs Go has left each of its two stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parked {
    /// The goroutine has called on to the thread's own stack from here.
    pub goroutine: Option<Address>,
    /// C has called back to Go from here.
    pub system: Option<Address>,
}

/// These stacks are done with, and hold this many bytes. Allocating each copy afresh would cost more than unwinding it.
#[expect(clippy::vec_box, reason = "the boxes are used again too")]
static SPARE: Mutex<(Vec<Box<RawStack>>, usize)> = Mutex::new((Vec::new(), 0));

impl RawStack {
    /// Returns an empty stack, which may have buffers already, and so a `user` part.
    pub fn spare() -> Box<Self> {
        let (stacks, bytes) = &mut *SPARE.lock().unwrap_or_else(PoisonError::into_inner);
        stacks.pop().inspect(|stack| *bytes -= stack.held_bytes()).unwrap_or_default()
    }

    /// Keeps it for `spare`, unless it is much larger than it has to be.
    pub fn recycle(mut self: Box<Self>) {
        const MAX_SPARE_BYTES: usize = 2 << 20;
        let (held, needed) = (self.held_bytes(), self.copied_bytes());
        let Some(UserStack { mut memory, mut script, mut return_addresses, .. }) = self.user.take() else {
            return;
        };
        memory.clear();
        script.clear();
        return_addresses.clear();
        self.kernel.clear();
        self.kernel_names.clear();
        self.user = Some(UserStack { memory, script, return_addresses, ..UserStack::default() });
        let (stacks, bytes) = &mut *SPARE.lock().unwrap_or_else(PoisonError::into_inner);
        if held <= 4 * needed.max(4096) && *bytes + held <= MAX_SPARE_BYTES {
            *bytes += held;
            stacks.push(self);
        }
    }

    fn held_bytes(&self) -> usize {
        let buffers =
            |user: &UserStack| user.memory.capacity() + user.script.capacity() * size_of::<ScriptEntry>();
        size_of::<Self>() + self.user.as_ref().map_or(0, buffers)
    }

    pub fn copied_bytes(&self) -> usize {
        self.user.as_ref().map_or(0, |user| user.memory.len())
    }
}
