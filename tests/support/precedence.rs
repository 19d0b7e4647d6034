//! For the tests whose truth holds only if the target gets a CPU when it wants one. Only root may take precedence.

use std::fs::{self, File};

use super::scratch;

fn set_niceness(niceness: i32) {
    // Each test is a session, and some kernels share the CPUs among sessions first.
    let _ = fs::write("/proc/self/autogroup", niceness.to_string());
    let _ = rustix::process::setpriority_process(None, niceness);
}

/// Puts this test's processes before those of ordinary tests. It suits a target that mostly sleeps, and one that has to
/// run at all within a fixed time: an ordinary test may get a hundredth of a CPU while another has its turn.
pub fn take_precedence() {
    set_niceness(-10);
}

/// Puts this test's processes before all others, until it is dropped. Only one test has it at a time.
pub struct TurnToBeBusy(File);

pub fn turn_to_be_busy() -> TurnToBeBusy {
    let turn = File::create(scratch().join("turn-to-be-busy")).unwrap();
    turn.lock().unwrap();
    set_niceness(-20);
    TurnToBeBusy(turn)
}

impl Drop for TurnToBeBusy {
    fn drop(&mut self) {
        take_precedence();
    }
}
