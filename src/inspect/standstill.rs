//! Deadlocks on locks that record no holder. They are certain only if nothing in the process can ever run again.

use super::dump::{Dump, Thread};
use super::owner::Owner;
use super::waits::Wait;
use crate::procfs::{Stat, Status};
use crate::units::{Pid, Tid};
use crate::vocabulary::own_code;

/// `waiters` have been in their present waits for locks throughout a recording.
pub fn is_for_good(dump: &Dump, pid: Pid, waiters: &[Tid]) -> bool {
    let needs_a_sibling =
        |wait: &Wait| !wait.has_timeout && (wait.is_private || matches!(wait.owner, Owner::Joined(_)));

    // Libraries park their idle threads on locks too.
    let takes_it_itself = |thread: &Thread| {
        let frames = dump.user_frames(thread.stack);
        let script = frames.iter().position(|frame| frame.script_code().is_some());
        own_code::innermost(&frames).is_some_and(|own| script.is_none_or(|script| script == own))
    };
    dump.has_held_still
        && dump.threads.iter().all(|thread| thread.wait.as_ref().is_some_and(needs_a_sibling))
        && Stat::of_process(pid).is_some_and(|stat| stat.threads == dump.threads.len() as u64)
        && !may_await_a_signal(pid)
        && dump.threads.iter().filter(|thread| waiters.contains(&thread.tid)).any(takes_it_itself)
}

/// A handler may let go of a lock. Runtimes catch faults, an interrupt and the C library's own signals unasked.
fn may_await_a_signal(pid: Pid) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP};
    const UNASKED: [i32; 11] =
        [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP, 32, 33];
    let Ok(status) = Status::read(pid.main_thread().tid) else { return true };
    (1..=64).any(|signal| !UNASKED.contains(&signal) && status.has_signal("SigCgt", signal))
}
