//! Who has the lock, or the other thing, that a thread waits for.

use crate::units::{Pid, Tid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Unknown,
    Thread(Tid),
    /// It is the thread's end that is waited for.
    Joined(Tid),
    /// No thread of this process has that id.
    Gone(Tid),
    Readers,
    Process {
        pid: Pid,
        waits_for_us: bool,
    },
}
