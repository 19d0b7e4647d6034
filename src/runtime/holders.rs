//! The locks that a language gives its programs, where the runtime's memory tells who holds them.

use crate::units::{Address, Tid};

/// What a runtime may recognise a thread by.
#[derive(Clone, Copy)]
pub struct OsThread {
    pub tid: Tid,
    /// Its id in its own PID namespace.
    pub own_tid: Tid,
    pub stack_pointer: Option<Address>,
    pub thread_pointer: Option<Address>,
    /// The futex in which it sleeps.
    pub futex: Option<Address>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockWait {
    pub waiter: Tid,
    pub lock: Address,
    pub holder: Option<Tid>,
    /// The runtime wakes the waiter now and then to look again, but never lets it give up.
    pub is_polled: bool,
    /// The waiter waits on a thread's own object, and the holder is that thread.
    pub is_on_thread: bool,
}

impl LockWait {
    pub fn on_thread(waiter: Tid, object: Address, thread: Tid) -> Self {
        Self { waiter, lock: object, holder: Some(thread), is_polled: false, is_on_thread: true }
    }
}

/// Takes what `pthread_self` returns, which lies at the thread pointer or a little under it.
pub fn is_descriptor_of(descriptor: Address, thread_pointer: Address) -> bool {
    const MAX_DESCRIPTOR_BYTES: u64 = 0x900;
    thread_pointer.0.wrapping_sub(descriptor.0) <= MAX_DESCRIPTOR_BYTES
}
