//! When the profiler's threads run, beside the target's. Each call holds for the calling thread and
//! those that it starts.

use std::sync::LazyLock;

use rustix::process::{getpriority_process, setpriority_process};

static GIVEN: LazyLock<i32> = LazyLock::new(|| getpriority_process(None).unwrap_or(0));

/// A ring that waits behind hundreds of the target's threads overflows. This changes when we run,
/// and not how much. It needs privileges.
pub fn run_ahead_of_target() {
    const URGENT: i32 = -15;
    // A user who runs us under `nice` has made their own choice.
    if *GIVEN == 0 {
        let _ = setpriority_process(None, URGENT);
    }
}

/// For work that is heavy, and can wait.
pub fn yield_to_target() {
    let _ = setpriority_process(None, *GIVEN);
}
