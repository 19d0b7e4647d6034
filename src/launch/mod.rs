//! Starting a command, held back until the capture is ready for it.

pub mod account;

use std::ffi::OsString;
use std::io::{self, ErrorKind, PipeWriter, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Signal, WaitOptions, kill_process, waitpid};

use self::account::Account;
use crate::machine::raise_open_file_limit;
use crate::procfs::Status;
use crate::sys::process::{fork_signal_witness, hold_before_exec};
use crate::text::printable;
use crate::units::{Pid, Tid};

/// What a command reads from and writes to.
#[derive(Clone, Copy)]
pub enum Streams {
    Ours,
    OutputToStderr,
    None,
}

/// A forked child that has yet to exec. If this is dropped, it never does.
pub struct HeldCommand {
    pid: Pid,
    words: Vec<String>,
    key: PipeWriter,
    /// `Command::spawn` returns only after the exec, so it waits on a thread.
    spawning: JoinHandle<io::Result<Child>>,
    witness: Witness,
}

impl HeldCommand {
    pub fn fork(words: &[OsString], streams: Streams, account: Option<&Account>) -> Result<Self> {
        let (program, arguments) = words.split_first().context("the command is empty")?;
        let mut command = Command::new(program);
        command.args(arguments);
        match streams {
            Streams::Ours => &mut command,
            Streams::OutputToStderr => command.stdout(io::stderr()),
            Streams::None => command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()),
        };
        let witness = Witness::fork()?;
        let (mut reported, report) = io::pipe()?;
        let (gate, key) = io::pipe()?;
        hold_before_exec(&mut command, report, gate, &key, raise_open_file_limit());
        if let Some(account) = account {
            account.apply_to(&mut command)?;
        }
        let spawning = thread::Builder::new().spawn(move || command.spawn())?;
        let words: Vec<_> = words.iter().map(|word| printable(word.as_encoded_bytes())).collect();
        let mut pid = [0; 4];
        if let Err(error) = reported.read_exact(&mut pid) {
            let cause = spawning.join().ok().and_then(Result::err).unwrap_or(error);
            return Err(cannot_run(&words[0], &cause));
        }
        Ok(Self { pid: Pid(u32::from_le_bytes(pid)), words, key, spawning, witness })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    pub fn description(&self) -> String {
        self.words.join(" ")
    }

    pub fn release(mut self) -> Result<RunningCommand> {
        // If the child has died, `spawn` has the better story.
        let _ = self.key.write_all(&[1]);
        let spawned = self.spawning.join().unwrap_or_else(|_| Err(ErrorKind::Other.into()));
        spawned
            .map(|child| RunningCommand {
                pid: rustix::process::Pid::from_child(&child),
                handle: CommandHandle(Arc::new(Mutex::new(Launched { child, is_terminated: false }))),
                witness: self.witness,
            })
            .map_err(|error| cannot_run(&self.words[0], &error))
    }
}

fn cannot_run(program: &str, error: &io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::NotFound => {
            anyhow!("command not found: {program}\nCheck its name and PATH, or give its path.")
        }
        ErrorKind::PermissionDenied => {
            anyhow!(
                "cannot run {program}: {error}\nCheck that it is an executable file, and that its user may reach it."
            )
        }
        _ => anyhow!("cannot run {program}: {error}"),
    }
}

/// A signal does not say whether it was sent to us or to our whole group, as Ctrl-C is. This child tells.
struct Witness(Pid, #[expect(dead_code, reason = "the child ends when this closes")] PipeWriter);

impl Witness {
    fn fork() -> io::Result<Self> {
        fork_signal_witness().map(|(pid, pipe)| Self(pid, pipe))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(pid) = rustix::process::Pid::from_raw(self.0.0 as i32) {
            let _ = kill_process(pid, Signal::KILL).and_then(|()| waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}

/// Lets any thread end the command. Its lock is never held across a wait.
#[derive(Clone)]
pub struct CommandHandle(Arc<Mutex<Launched>>);

struct Launched {
    child: Child,
    is_terminated: bool,
}

impl CommandHandle {
    fn lock(&self) -> MutexGuard<'_, Launched> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends SIGTERM only once, since many servers take a second as an order to skip their clean-up.
    pub fn terminate(&self) {
        let Launched { child, is_terminated } = &mut *self.lock();
        if !std::mem::replace(is_terminated, true) && matches!(child.try_wait(), Ok(None)) {
            // A stopped process does not act on the first until it gets the second.
            for signal in [Signal::TERM, Signal::CONT] {
                let _ = kill_process(rustix::process::Pid::from_child(child), signal);
            }
        }
    }

    pub fn kill(&self) {
        let _ = self.lock().child.kill();
    }
}

/// Ended when dropped, so that no failure of the profiler leaves it an orphan.
pub struct RunningCommand {
    pid: rustix::process::Pid,
    handle: CommandHandle,
    witness: Witness,
}

impl RunningCommand {
    const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(5);

    pub fn handle(&self) -> CommandHandle {
        self.handle.clone()
    }

    /// Leaves it a zombie, whose CPU time can still be read.
    pub fn has_exited(&self) -> bool {
        use rustix::process::{WaitId, WaitIdOptions, waitid};
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(self.pid), options), Ok(None))
    }

    /// Tells whether it has been asked to end by a signal to our group, which it does not ignore.
    pub fn was_signalled_too(&self) -> bool {
        let (Ok(witness), Ok(own)) =
            (Status::read(Tid(self.witness.0.0)), Status::read(Tid(self.pid.as_raw_pid() as u32)))
        else {
            return false;
        };
        let is_heard = |signal| witness.has_signal("ShdPnd", signal) && !own.has_signal("SigIgn", signal);
        own.all::<u32>("NSpgid").first() == witness.all("NSpgid").first()
            && [Signal::INT, Signal::TERM, Signal::HUP].map(Signal::as_raw).into_iter().any(is_heard)
    }

    pub fn wait_for(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            let outcome = self.handle.lock().child.try_wait();
            match outcome {
                Ok(None) if start.elapsed() < timeout => thread::sleep(Duration::from_millis(2)),
                outcome => return outcome.ok().flatten(),
            }
        }
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        self.handle.terminate();
        if self.wait_for(Self::TIME_TO_CLEAN_UP).is_none() {
            self.handle.kill();
            self.wait_for(Duration::MAX);
        }
    }
}
