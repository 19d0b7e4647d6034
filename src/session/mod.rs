//! What every command that records has to do: find or launch the target, and heed the time and the user's signals.

pub mod inspection;
pub mod shutdown;
pub mod signals;

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::signals::Signals;
use crate::analysis::Analysis;
use crate::capture::{self, Backend};
use crate::host::host;
use crate::launch::account::{Account, invoking_user};
use crate::launch::{HeldCommand, RunningCommand, Streams};
use crate::machine::{Machine, raise_open_file_limit};
use crate::probe::linked::on_path;
use crate::profile::About;
use crate::recorder::{Period, RecordOptions, Recorder};
use crate::report::Console;
use crate::scope::{Selection, Target};
use crate::symbolize::{NameOptions, NamePlan, Progress};
use crate::text::{duration, shortened};
use crate::warning::Warning;

pub struct SessionOptions {
    /// Without one, the command is the target.
    pub selection: Option<Selection>,
    pub with_descendants: bool,
    pub follows_children: bool,
    pub command: Vec<OsString>,
    pub run_as: Option<String>,
    /// The terminal is ours, so the command gets neither input nor output.
    pub silences_command: bool,
    pub time: Option<Duration>,
    pub record: RecordOptions,
    pub names: NameOptions,
    pub debug_dirs: Vec<PathBuf>,
}

/// The person at the terminal.
pub struct User {
    pub console: Console,
    pub signals: Signals,
}

impl Progress for User {
    fn show(&self, activity: &str) {
        self.console.show_activity(activity);
    }

    fn is_cancelled(&self) -> bool {
        self.signals.asked_to_hurry()
    }
}

pub struct Session {
    pub target: Target,
    pub user: Arc<User>,
    pub names: NamePlan,
    time: Option<Duration>,
    held: Option<HeldCommand>,
    command: Option<RunningCommand>,
    /// The command got the signal that ended the recording, and is left to end in its own way.
    is_cleaning_up: bool,
    status: Option<ExitStatus>,
}

impl Session {
    /// Starts capture, and holds a command back until `record`. If the result `takes_stdout`, the command's
    /// output goes elsewhere.
    pub fn start<A: Analysis + ?Sized>(
        options: SessionOptions,
        analysis: Box<A>,
        takes_stdout: bool,
        console: &Console,
    ) -> Result<(Self, Recorder<A>)> {
        raise_open_file_limit();
        let SessionOptions {
            selection,
            with_descendants,
            follows_children,
            command,
            run_as,
            silences_command,
            time,
            mut record,
            mut names,
            debug_dirs,
        } = options;
        names.lines |= record.stacks.locates_code || analysis.needs().own_code;
        record.account = run_as.as_deref().map(Account::named).transpose()?;
        let selected = selection
            .map(|selection| Target::select(&selection, with_descendants, follows_children))
            .transpose()?;
        record.command = if selected.is_none() { command.to_vec() } else { Vec::new() };
        record.stacks.cpus = Machine::this().online_cpus().len();
        // The fork comes before we catch signals, so that the command gets them as we were given them.
        let streams = match (silences_command, takes_stdout) {
            (true, _) => Streams::None,
            (false, true) => Streams::OutputToStderr,
            (false, false) => Streams::Ours,
        };
        let held = (!command.is_empty())
            .then(|| HeldCommand::fork(&command, streams, record.account.as_ref()))
            .transpose()?;
        let user = Arc::new(User {
            console: console.clone(),
            signals: Signals::catch().context("cannot catch signals")?,
        });
        let launched =
            || held.as_ref().map(|held| Target::launched(held.pid(), held.description(), follows_children));
        let mut target = selected.or_else(launched).context("no target")?;

        let source = capture::sources().open(
            &target.scope,
            &record.capture_plan(analysis.needs()),
            &mut target.warnings,
        )?;
        ensure!(
            source.report().sees_kernel || !record.stacks.without_user_frames,
            "-k needs the right to see the kernel\n{}, or leave out -k.",
            crate::machine::rights::after_refusal("CAP_PERFMON")
        );
        if let Some(name) = invoking_user().filter(|_| held.is_some() && record.account.is_none()) {
            let warning =
                Warning::new("the command runs as root, and the files that it makes will be root's");
            target.warnings.push(warning.remedy(format!("to run it as yourself, add --run-as {name}")));
        }
        if source.report().backend != Backend::Bpf && record.program().is_some_and(changes_credentials) {
            let warning = Warning::new("plain capture ends when the command starts");
            let cause = "it is setuid or setgid, and so is not dumpable";
            target.warnings.push(warning.because(cause).remedy(capture::to_use_bpf(record.allows_bpf)));
        }
        let names = NamePlan {
            options: names,
            debug_dirs: debug_dirs.into(),
            program: "/proc/self/exe".into(),
            progress: user.clone(),
        };
        let mut recorder = Recorder::start(source, &target.scope, analysis, &record, names.clone())?;
        target.warnings.extend(recorder.opening_warnings());
        Ok((
            Self { target, user, names, time, held, command: None, is_cleaning_up: false, status: None },
            recorder,
        ))
    }

    pub fn about(&self) -> About {
        About {
            target: self.target.description.clone(),
            host: host().name(),
            warnings: self.target.warnings.iter().map(Warning::to_string).collect(),
            ..About::default()
        }
    }

    /// `each_round` may shorten the time that is left, or end the recording by giving none.
    pub fn record<A: Analysis + ?Sized>(
        &mut self,
        recorder: Recorder<A>,
        shows_progress: bool,
        each_round: impl FnMut(&mut Recorder<A>, Duration) -> Result<Option<Duration>>,
    ) -> Result<Period<A::Findings>> {
        let period = self.record_and_keep_command(recorder, shows_progress, each_round)?;
        self.end_command();
        Ok(period)
    }

    /// Leaves a launched command running until `end_command`, so that it can be looked into.
    pub fn record_and_keep_command<A: Analysis + ?Sized>(
        &mut self,
        recorder: Recorder<A>,
        shows_progress: bool,
        mut each_round: impl FnMut(&mut Recorder<A>, Duration) -> Result<Option<Duration>>,
    ) -> Result<Period<A::Findings>> {
        self.begin(shows_progress)?;
        let user = self.user.clone();
        let period = recorder.run(user.signals.alarm(), |recorder| {
            if user.signals.take_unclaimed_usr1() {
                user.console.note(
                    Warning::new("SIGUSR1 is ignored")
                        .remedy("to write on that signal, record with --trigger SIGUSR1"),
                );
            }
            self.time_left(recorder.elapsed()).map_or(Ok(None), |left| each_round(recorder, left))
        })?;
        self.end();
        Ok(period)
    }

    fn begin(&mut self, shows_progress: bool) -> Result<()> {
        let User { console, signals } = &*self.user;
        self.target.warnings.iter().for_each(|warning| console.note(warning));
        let until = match (self.time, &self.held) {
            (Some(time), _) => format!("for {}", duration(time)),
            (None, Some(_)) => "until the command ends".into(),
            (None, None) => "until Ctrl-C".into(),
        };
        signals.recording_has_begun();
        console.say(&format!("recording {} {until}", shortened(&self.target.description, 100)));
        self.command = self.held.take().map(HeldCommand::release).transpose()?;
        if let Some(command) = &self.command {
            signals.shutdown().end_command_too(command.handle());
        }
        // A bar would be drawn over by a command's own output.
        if shows_progress && (self.command.is_none() || self.time.is_some()) {
            console.start_progress(self.time);
        }
        Ok(())
    }

    /// Returns `None` once the recording should end.
    fn time_left(&mut self, elapsed: Duration) -> Option<Duration> {
        let left = self.time.map_or(Duration::MAX, |time| time.saturating_sub(elapsed));
        let is_over = left.is_zero()
            || self.user.signals.asked_to_stop()
            || self.command.as_ref().is_some_and(RunningCommand::has_exited)
            || self.target.has_ended();
        (!is_over).then_some(left)
    }

    fn end(&mut self) {
        const TIME_TO_REACT: Duration = Duration::from_millis(200);
        let timeout = if self.user.signals.asked_to_stop() { TIME_TO_REACT } else { Duration::ZERO };
        if let Some(command) = &mut self.command {
            self.is_cleaning_up = command.was_signalled_too();
            self.status = command.wait_for(timeout);
        }
        self.user.signals.recording_has_stopped();
    }

    pub fn end_command(&self) {
        if let Some(command) = self.command.as_ref().filter(|_| !self.is_cleaning_up) {
            command.handle().terminate();
        }
    }

    /// Returns the status to exit with if all else has gone well. The result should be written first, since this may
    /// wait for the command.
    pub fn status(&mut self) -> u8 {
        /// Without a terminal, nobody may be there to ask again.
        const MAX_UNATTENDED: Duration = Duration::from_secs(20);
        const ROUND: Duration = Duration::from_millis(50);
        let User { console, signals } = &*self.user;
        signals.writing_has_ended();
        let is_awaited = std::mem::take(&mut self.is_cleaning_up) && self.status.is_none();
        if let Some(command) = self.command.as_mut().filter(|_| is_awaited) {
            console.say("waiting for the command to end; press Ctrl-C again to send it SIGTERM");
            let (start, is_attended) = (Instant::now(), io::stderr().is_terminal());
            while self.status.is_none()
                && !signals.asked_to_hurry()
                && (is_attended || start.elapsed() < MAX_UNATTENDED)
            {
                self.status = command.wait_for(ROUND);
            }
        }
        self.status
            .map_or(0, |status| status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
    }
}

/// A failure of ours is no reason to cut off the command's clean-up.
impl Drop for Session {
    fn drop(&mut self) {
        self.status();
    }
}

/// The kernel takes a task's own perf events away when it runs such a program.
fn changes_credentials(program: &OsStr) -> bool {
    use rustix::process::{getgid, getuid};
    on_path(program).and_then(|path| path.metadata().ok()).is_some_and(|file| {
        file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw()
            || file.mode() & libc::S_ISGID != 0 && file.gid() != getgid().as_raw()
    })
}
