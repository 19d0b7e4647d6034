//! The dispositions and masks of signals, where signal-hook has no call for them.

use std::sync::OnceLock;
use std::{mem, ptr};

use libc::c_int;

/// The mask that the process had before `defer`.
static GIVEN_MASK: OnceLock<libc::sigset_t> = OnceLock::new();

pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and a null new action only reads the old one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Keeps these signals pending, even if they are ignored, until `unblock`. Threads and children inherit that.
pub fn defer(signals: impl IntoIterator<Item = c_int>) {
    let _ = GIVEN_MASK.set(change_mask(libc::SIG_BLOCK, signals));
}

/// Holds for the calling thread, and those that it starts.
pub fn unblock(signals: impl IntoIterator<Item = c_int>) {
    change_mask(libc::SIG_UNBLOCK, signals);
}

/// Returns the mask as it was.
fn change_mask(how: c_int, signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: all zeros is a valid set, and the calls write only to these locals.
    unsafe {
        let (mut changed, mut old) = (mem::zeroed(), mem::zeroed());
        libc::sigemptyset(&mut changed);
        for signal in signals {
            libc::sigaddset(&mut changed, signal);
        }
        libc::pthread_sigmask(how, &changed, &mut old);
        old
    }
}

/// Gives the calling thread the mask that the process began with. It is safe between fork and exec.
pub fn restore_given_mask() {
    if let Some(given) = GIVEN_MASK.get() {
        // SAFETY: the call only reads the set.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, given, ptr::null_mut()) };
    }
}

/// Returns if the process goes on. signal-hook's emulation turns SIGTSTP into SIGSTOP, which would also stop a process
/// that no shell can continue, and it aborts where the first process of a container is spared.
pub fn take_default_action(signal: c_int) {
    // SAFETY: all zeros is a valid `sigaction`, with SIG_DFL as its handler, and the old action is put back as it was.
    unsafe {
        let (default, mut old): (libc::sigaction, libc::sigaction) = (mem::zeroed(), mem::zeroed());
        if libc::sigaction(signal, &default, &mut old) == 0 {
            libc::raise(signal);
            libc::sigaction(signal, &old, ptr::null_mut());
        }
    }
}
