//! Dying by a signal, whatever the other threads are doing. No destructor runs then, so this undoes what would outlast us.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use crossbeam_channel::bounded;
use libc::c_int;

use crate::launch::CommandHandle;
use crate::sink::remove_unfinished_files;
use crate::sys::signal::take_default_action;

#[derive(Default)]
pub struct Shutdown {
    command: OnceLock<CommandHandle>,
    restore_terminal: OnceLock<Arc<dyn Fn() + Send + Sync>>,
}

impl Shutdown {
    pub fn end_command_too(&self, command: CommandHandle) {
        let _ = self.command.set(command);
    }

    pub fn restore_terminal_with(&self, restore: impl Fn() + Send + Sync + 'static) {
        let _ = self.restore_terminal.set(Arc::new(restore));
    }

    /// Leaves the other threads a moment to write the result and exit, and the command a moment to clean up.
    pub fn soon(&self, signal: c_int) -> ! {
        const DEADLINE: Duration = Duration::from_secs(2);
        if let Some(command) = self.command.get() {
            command.terminate();
        }
        thread::sleep(DEADLINE);
        if let Some(command) = self.command.get() {
            command.kill();
        }
        self.now(signal)
    }

    pub fn now(&self, signal: c_int) -> ! {
        const MAX_TIDYING: Duration = Duration::from_millis(300);
        if let Some(command) = self.command.get() {
            command.terminate();
        }
        // A terminal or a file system may be what blocks, so another thread touches them.
        let ((done, finished), restore_terminal) = (bounded::<()>(0), self.restore_terminal.get().cloned());
        let _ = thread::Builder::new().spawn(move || {
            if let Some(restore) = restore_terminal {
                restore();
            }
            remove_unfinished_files();
            drop(done);
        });
        let _ = finished.recv_timeout(MAX_TIDYING);
        take_default_action(signal);
        signal_hook::low_level::exit(128 + signal)
    }
}
