//! Child processes that cannot outlive their test, or hang it.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, unbounded};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::Stacks;
use super::needs::notice_missing_tool;

const PATIENCE: Duration = Duration::from_secs(240);

pub struct Running {
    child: Child,
    stdout: Lines,
    stderr: Lines,
    is_reaped: bool,
}

#[derive(Clone)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

struct Lines {
    incoming: Receiver<String>,
    seen: String,
}

impl Lines {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let (sender, incoming) = unbounded();
        let lines = BufReader::new(pipe).split(b'\n').map_while(Result::ok);
        std::thread::spawn(move || {
            lines
                .map(|line| String::from_utf8_lossy(&line).into_owned())
                .inspect(|line| notice_missing_tool(line))
                .try_for_each(|line| sender.send(line))
        });
        Self { incoming, seen: String::new() }
    }

    fn wait_for(&mut self, start: &str) -> bool {
        while let Ok(line) = self.incoming.recv_timeout(PATIENCE) {
            self.seen.extend([&line, "\n"]);
            if line.to_ascii_lowercase().starts_with(start) {
                return true;
            }
        }
        false
    }

    fn all(&mut self) -> String {
        self.wait_for("\n");
        std::mem::take(&mut self.seen)
    }
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let (stdout, stderr) =
            (Lines::of(child.stdout.take().unwrap()), Lines::of(child.stderr.take().unwrap()));
        Self { child, stdout, stderr, is_reaped: false }
    }

    pub fn until_ready(command: &mut Command) -> Self {
        let mut running = Self::start(command);
        assert!(running.stdout.wait_for("ready"), "{command:?} did not get ready: {}", running.stderr.all());
        running
    }

    pub fn until_recording(command: &mut Command) -> Self {
        let mut running = Self::start(command);
        assert!(running.stderr.wait_for("recording"), "{command:?} did not record: {}", running.stderr.all());
        running
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.is_reaped |= self.child.try_wait().unwrap().is_some();
        !self.is_reaped
    }

    /// Includes the children that it has waited for.
    pub fn cpu_seconds(&self) -> f64 {
        Stat::of(self.pid()).unwrap().cpu_seconds()
    }

    /// Waits until it has used that much more CPU time, however long a busy machine makes that, or has ended.
    #[track_caller]
    pub fn wait_for_cpu(&self, seconds: f64) {
        let goal = self.cpu_seconds() + seconds;
        wait_until("the target uses CPU time", || {
            Stat::of(self.pid()).is_none_or(|stat| stat.cpu_seconds() >= goal || stat.has_ended())
        });
    }

    pub fn go(&mut self) {
        self.send("\n");
    }

    pub fn send(&mut self, input: &str) {
        self.child.stdin.as_ref().unwrap().write_all(input.as_bytes()).unwrap();
    }

    pub fn wait_until_ready(&mut self) {
        assert!(self.stdout.wait_for("ready"), "it did not get ready: {}", self.stderr.all());
    }

    /// `start` is how the line starts, in lower case.
    pub fn wait_until_it_says(&mut self, start: &str) {
        assert!(self.stderr.wait_for(start), "no {start:?} in: {}", self.stderr.all());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// As a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        let _ = kill_process_group(Pid::from_child(&self.child), signal);
    }

    /// Ends a recording as Ctrl-C does, which has to succeed.
    #[track_caller]
    pub fn interrupt(self) -> Finished {
        self.signal(Signal::INT);
        let finished = self.finish();
        finished.assert_success();
        finished
    }

    pub fn finish(mut self) -> Finished {
        self.child.stdin.take();
        let start = Instant::now();
        let status = loop {
            match self.child.try_wait().unwrap() {
                Some(status) => break status,
                None => assert!(start.elapsed() < PATIENCE, "a process hangs"),
            }
            std::thread::sleep(Duration::from_millis(5));
        };
        self.is_reaped = true;
        Finished { status, stdout: self.stdout.all(), stderr: self.stderr.all() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.is_reaped {
            self.signal_group(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

/// The fields of `/proc/PID/stat` that follow the name.
pub struct Stat(Vec<String>);

impl Stat {
    pub fn of(pid: u32) -> Option<Self> {
        let bytes = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        Some(Self(String::from_utf8_lossy(&bytes).rsplit_once(") ")?.1.split(' ').map(Into::into).collect()))
    }

    pub fn state(&self) -> &str {
        &self.0[0]
    }

    /// A main thread that has ended may leave others running.
    fn has_ended(&self) -> bool {
        self.state() == "Z" && self.0[17] == "1"
    }

    pub fn parent(&self) -> u32 {
        self.0[1].parse().unwrap()
    }

    pub fn cpu_seconds(&self) -> f64 {
        let ticks: f64 = self.0[11..15].iter().map(|ticks| ticks.parse::<f64>().unwrap()).sum();
        ticks / rustix::param::clock_ticks_per_second() as f64
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE / 4, "waited in vain: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// For a process that is not our child, and has left its id in a file. Nobody may be there to reap it.
pub fn has_ended(pid_file: &Path) -> bool {
    let pid: u32 = std::fs::read_to_string(pid_file).unwrap().trim().parse().unwrap();
    Stat::of(pid).is_none_or(|stat| stat.state() == "Z")
}

pub fn run(command: &mut Command) -> Finished {
    Running::start(command).finish()
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Finished {
    let finished = run(command);
    assert!(finished.status.success(), "{command:?}: {}\n{}", finished.status, finished.stderr);
    finished
}

impl Finished {
    #[track_caller]
    pub fn assert_success(&self) {
        assert!(self.status.success(), "{}\n{}", self.status, self.stderr);
    }

    #[track_caller]
    pub fn assert_says(&self, words: &str) {
        assert!(self.stderr.contains(words), "no {words:?} in:\n{}", self.stderr);
    }

    #[track_caller]
    pub fn assert_fails(&self, status: i32, words: &[&str]) {
        assert_eq!((self.status.code(), self.stdout.as_str()), (Some(status), ""), "{}", self.stderr);
        assert_eq!(self.stderr.matches("error:").count(), 1, "{}", self.stderr);
        words.iter().for_each(|words| self.assert_says(words));
    }

    pub fn stacks(&self) -> Stacks {
        Stacks::parse(&self.stdout, &self.stderr)
    }

    /// What a fixture measured for itself. When it is launched, it prints to the profiler's stderr.
    #[track_caller]
    pub fn measured(&self, name: &str) -> f64 {
        let mut lines = self.stdout.lines().chain(self.stderr.lines());
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok());
        value.unwrap_or_else(|| panic!("no {name} in:\n{}{}", self.stdout, self.stderr))
    }

    /// Returns the least and the most of the summary's estimate, in percent.
    #[track_caller]
    pub fn estimated_loss(&self) -> [f64; 2] {
        let line = self.stderr.lines().find(|line| line.starts_with("cost: ")).expect(&self.stderr);
        let shares = Vec::from_iter(line.split(' ').filter_map(|word| word.strip_suffix('%')?.parse().ok()));
        [shares[0], shares[shares.len() - 1]]
    }

    /// The samples that a time which the fixture measured is worth, at the default rate.
    #[track_caller]
    pub fn samples_due(&self, name: &str) -> f64 {
        self.measured(name) * 999.0 / 1e6
    }
}
