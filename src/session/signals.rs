//! What signals mean to a recording. The first ends it, and does not lose it. A second ends the process.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use libc::c_int;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGXFSZ};

use super::shutdown::Shutdown;
use crate::sys::signal::{defer, is_ignored, unblock};

/// A second Ctrl-C within this time is the same request as the first.
const DOUBLE_PRESS: Duration = Duration::from_secs(1);
/// Writing that has taken this long may be blocked for ever, on a pipe that nobody reads.
const SLOW_WRITE: Duration = Duration::from_secs(2);
/// A second signal that came within a double press takes effect after this long, unless the result is out by then.
const DOUBLE_PRESS_GRACE: Duration = Duration::from_secs(3);
/// Without its terminal, nobody is there to ask again. This is longer than a command or a push is waited for.
const MAX_WITHOUT_TERMINAL: Duration = Duration::from_secs(30);

static IS_UNCAUGHT: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(true.into()));

/// Sees that no signal is lost, or kills by mistake, before `Signals::catch`. It has to come before any thread.
pub fn prepare_for_signals() {
    // A script's background job starts with SIGINT ignored, and a recording heeds it all the same.
    defer([SIGINT, SIGTERM].into_iter().filter(|&signal| is_ignored(signal)).chain([SIGUSR1]));
    // The kernel drops the signals that the first process of a container has no handler for.
    if std::process::id() == 1 {
        for signal in [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal)) {
            let _ =
                signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, IS_UNCAUGHT.clone());
        }
    }
}

pub struct Signals {
    asked_to_stop: Arc<AtomicBool>,
    got_usr1: Arc<AtomicBool>,
    is_usr1_claimed: AtomicBool,
    /// Readable after any signal that we care about.
    alarm: UnixStream,
    state: Arc<State>,
}

/// What the thread that watches for signals shares with the others. It holds no lock that they could keep it from.
#[derive(Default)]
struct State {
    has_begun: AtomicBool,
    stopped: OnceLock<Instant>,
    writing_since: OnceLock<Instant>,
    asked_to_hurry: AtomicBool,
    is_written: AtomicBool,
    shutdown: Shutdown,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (alarm, ringer) = UnixStream::pair()?;
        alarm.set_nonblocking(true)?;
        let [asked_to_stop, got_usr1] = <[Arc<AtomicBool>; 2]>::default();
        // Under nohup, a hang-up is not meant for us.
        let endings = Vec::from_iter([SIGINT, SIGTERM].into_iter().chain(unless_ignored(SIGHUP)));
        let mut watched =
            signal_hook::iterator::Signals::new(endings.iter().copied().chain(unless_ignored(SIGQUIT)))?;
        for signal in endings {
            signal_hook::flag::register(signal, asked_to_stop.clone())?;
            signal_hook::low_level::pipe::register(signal, ringer.try_clone()?)?;
        }
        signal_hook::flag::register(SIGUSR1, got_usr1.clone())?;
        // Catching the second turns a file that grows too large from a death into an error.
        for signal in [SIGCHLD, SIGXFSZ] {
            signal_hook::low_level::pipe::register(signal, ringer.try_clone()?)?;
        }
        IS_UNCAUGHT.store(false, Ordering::SeqCst);
        unblock([SIGINT, SIGTERM, SIGHUP, SIGUSR1]);
        let (state, had_terminal) = (Arc::<State>::default(), has_terminal());
        let shared = state.clone();
        thread::Builder::new()
            .name("signals".into())
            .spawn(move || shared.watch(watched.forever(), had_terminal))?;
        Ok(Self { asked_to_stop, got_usr1, is_usr1_claimed: false.into(), alarm, state })
    }

    pub fn alarm(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }

    pub fn shutdown(&self) -> &Shutdown {
        &self.state.shutdown
    }

    /// Also resets the alarm.
    pub fn asked_to_stop(&self) -> bool {
        let _ = (&self.alarm).read(&mut [0; 64]);
        self.asked_to_stop.load(Ordering::Relaxed)
    }

    /// Tells whether the user has asked again, or has asked while we were finishing.
    pub fn asked_to_hurry(&self) -> bool {
        self.state.asked_to_hurry.load(Ordering::Relaxed)
    }

    /// Until now there was nothing to lose, and a first signal ended the process.
    pub fn recording_has_begun(&self) {
        self.state.has_begun.store(true, Ordering::SeqCst);
    }

    pub fn recording_has_stopped(&self) {
        self.state.stopped.get_or_init(Instant::now);
    }

    pub fn writing_has_begun(&self) {
        self.state.writing_since.get_or_init(Instant::now);
    }

    pub fn writing_has_ended(&self) {
        self.state.is_written.store(true, Ordering::Relaxed);
    }

    /// For a command that is of no use without its terminal, whether or not a hang-up is ignored.
    pub fn terminal_is_gone(&self) {
        self.state.end_later_if(MAX_WITHOUT_TERMINAL, SIGHUP, |_| true);
    }

    /// Returns a flag that each SIGUSR1 sets, also one that came during start-up.
    pub fn claim_usr1(&self) -> Arc<AtomicBool> {
        self.is_usr1_claimed.store(true, Ordering::Relaxed);
        self.got_usr1.clone()
    }

    pub fn take_unclaimed_usr1(&self) -> bool {
        !self.is_usr1_claimed.load(Ordering::Relaxed) && self.got_usr1.swap(false, Ordering::Relaxed)
    }
}

impl State {
    fn watch(self: Arc<Self>, signals: impl Iterator<Item = c_int>, had_terminal: bool) {
        let is_older = |time: &OnceLock<Instant>, age| time.get().is_some_and(|time| time.elapsed() > age);
        let first_request = OnceLock::new();
        for signal in signals {
            if signal == SIGQUIT || !self.has_begun.load(Ordering::SeqCst) {
                self.shutdown.now(signal);
            }
            if is_older(&first_request, DOUBLE_PRESS) || is_older(&self.writing_since, SLOW_WRITE) {
                self.hurry_and_end(signal);
            }
            if first_request.get().is_some() {
                self.end_later_if(DOUBLE_PRESS_GRACE, signal, |state| {
                    !state.is_written.load(Ordering::Relaxed)
                });
            }
            // A signal that comes just as the recording ends was meant to end it, and not to cost it its names.
            if first_request.set(Instant::now()).is_ok() && is_older(&self.stopped, DOUBLE_PRESS) {
                self.asked_to_hurry.store(true, Ordering::Relaxed);
            }
            if signal == SIGHUP && had_terminal {
                self.end_later_if(MAX_WITHOUT_TERMINAL, SIGHUP, |_| !has_terminal());
            }
        }
    }

    fn hurry_and_end(&self, signal: c_int) -> ! {
        self.asked_to_hurry.store(true, Ordering::Relaxed);
        self.shutdown.soon(signal)
    }

    fn end_later_if(self: &Arc<Self>, delay: Duration, signal: c_int, holds: fn(&Self) -> bool) {
        let state = self.clone();
        let _ = thread::Builder::new().name("deadline".into()).spawn(move || {
            thread::sleep(delay);
            if holds(&state) {
                state.hurry_and_end(signal);
            }
        });
    }
}

pub fn unless_ignored(signal: c_int) -> Option<c_int> {
    (!is_ignored(signal)).then_some(signal)
}

fn has_terminal() -> bool {
    File::open("/dev/tty").is_ok()
}
