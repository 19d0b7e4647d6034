//! Runs the live tests side by side, each in a process of its own under a supervisor.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use serde::{Deserialize, Serialize};

use super::{all_versions, bounds, debug_package, needs, precedence, scratch, supervisor};

const SUPERVISE: &str = "--supervise";
const PERFORM: &str = "--perform";
const OUTCOME_FILE: &str = "outcome";
/// A test leaves its CPU idle for about half of the time, while programs start and end.
const TESTS_PER_CPU: usize = 2;
/// Each recording locks memory for each CPU, and a user may lock little.
const MAX_BUSY_TESTS: usize = 8;
const SLEEPING_TESTS: usize = 4;

pub struct Test {
    name: String,
    body: fn(),
    lane: Lane,
    is_long: bool,
    is_slow: bool,
    is_second_tier: bool,
}

#[derive(Clone, Copy)]
enum Lane {
    Busy,
    Sleeping,
    Alone,
}

impl Test {
    pub fn new(name: String, body: fn()) -> Self {
        Self { name, body, lane: Lane::Busy, is_long: false, is_slow: false, is_second_tier: false }
    }

    /// Starts the test early, so that the run does not end with one CPU idle.
    pub fn long(self) -> Self {
        Self { is_long: true, ..self }
    }

    /// A test that mostly sleeps takes no CPU's turn. It has precedence, so that its sleeps end on time.
    pub fn sleeps(self) -> Self {
        Self { lane: Lane::Sleeping, ..self }
    }

    /// Runs the test when no other does.
    pub fn alone(self) -> Self {
        Self { lane: Lane::Alone, ..self }
    }

    /// Leaves a costly test to `--ignored`, which `.ci/run` gives. It suits one that shows no new use of the kernel.
    pub fn slow(self) -> Self {
        Self { is_slow: true, ..self }
    }

    /// Leaves the test to `ALL_VERSIONS=1`.
    pub fn all_versions(self) -> Self {
        Self { is_second_tier: true, ..self }
    }
}

/// Lets the tests of each lane start in their order, a few at a time.
struct Schedule {
    widths: [usize; 3],
    progress: Mutex<[Progress; 3]>,
    has_advanced: Condvar,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    queued: usize,
    finished: usize,
}

impl Schedule {
    fn new(busy_tests: Option<usize>) -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let busy = busy_tests.unwrap_or((TESTS_PER_CPU * cpus).min(MAX_BUSY_TESTS)).max(1);
        let widths = [busy, SLEEPING_TESTS.min(busy), 1];
        Self { widths, progress: Mutex::default(), has_advanced: Condvar::new() }
    }

    /// Returns the test's rank in its lane.
    fn enqueue(&self, lane: Lane) -> usize {
        let progress = &mut self.progress.lock().unwrap()[lane as usize];
        progress.queued += 1;
        progress.queued - 1
    }

    fn wait_for_turn(&self, lane: Lane, rank: usize) {
        let must_wait = |lanes: &mut [Progress; 3]| {
            let others_run = lanes[..Lane::Alone as usize].iter().any(|lane| lane.finished < lane.queued);
            rank >= lanes[lane as usize].finished + self.widths[lane as usize]
                || (matches!(lane, Lane::Alone) && others_run)
        };
        drop(self.has_advanced.wait_while(self.progress.lock().unwrap(), must_wait));
    }

    fn finish(&self, lane: Lane) {
        self.progress.lock().unwrap()[lane as usize].finished += 1;
        self.has_advanced.notify_all();
    }
}

#[derive(Default, Deserialize, Serialize)]
struct Outcome {
    has_passed: bool,
    lacking: Vec<String>,
    statistical_checks: usize,
    cpu_seconds: f64,
}

/// What the threads of one run share.
struct Run {
    schedule: Schedule,
    shows_output: bool,
    statistical_checks: Mutex<usize>,
    times: File,
}

impl Run {
    fn test(&self, name: &str) -> Result<Completion, Failed> {
        let start = Instant::now();
        let mut command = Command::new(std::env::current_exe()?);
        command.args([SUPERVISE, name]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut supervisor = command.spawn()?;
        let _lifeline = supervisor.stdin.take();
        let output = supervisor.wait_with_output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        let outcome: Outcome = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let Outcome { has_passed, lacking, statistical_checks, cpu_seconds } = outcome;
        let seconds = start.elapsed().as_secs_f64();
        let line = format!("{cpu_seconds:6.2} {seconds:6.2} {statistical_checks:4} {name}\n");
        (&self.times).write_all(line.as_bytes())?;
        *self.statistical_checks.lock()? += statistical_checks;
        if !has_passed {
            return Err(said.into());
        }
        if self.shows_output {
            eprint!("{said}");
        }
        needs::completion(&lacking)
    }
}

pub fn main(tests: Vec<Test>) {
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [role, name] if role == SUPERVISE => supervise(name),
        [role, name] if role == PERFORM => perform(tests.iter().find(|test| test.name == *name).unwrap()),
        _ => run_all(tests),
    }
}

fn run_all(mut tests: Vec<Test>) {
    debug_package::hide();
    let arguments = Arguments::from_args();
    let run = Arc::new(Run {
        schedule: Schedule::new(arguments.test_threads),
        shows_output: arguments.nocapture,
        statistical_checks: Mutex::new(0),
        times: File::create(std::env::var_os("TEST_TIMES").map_or(scratch().join("times"), Into::into))
            .unwrap(),
    });
    tests.sort_by_key(|test| !test.is_long);
    let trial = |Test { name, lane, is_slow, is_second_tier, .. }| {
        let ignored = |why| Trial::ignorable_test(&name, move || Ok(Completion::ignored_with(why)));
        if is_slow && !(arguments.ignored || arguments.include_ignored) {
            return ignored("takes long; .ci/run runs it, with --ignored");
        }
        let unrun = ignored("runs with ALL_VERSIONS=1").with_ignored_flag(is_slow);
        if arguments.is_filtered_out(&unrun) || (is_second_tier && !all_versions()) {
            return unrun;
        }
        let (run, rank) = (run.clone(), run.schedule.enqueue(lane));
        Trial::ignorable_test(name.clone(), move || {
            run.schedule.wait_for_turn(lane, rank);
            let completion = run.test(&name);
            run.schedule.finish(lane);
            completion
        })
        .with_ignored_flag(is_slow)
    };
    let trials = Vec::from_iter(tests.into_iter().map(trial));
    // Each test gets a thread, in which it waits for its turn.
    let conclusion = libtest_mimic::run(&Arguments { test_threads: Some(trials.len()), ..arguments }, trials);
    conclusion.exit_if_failed();
    let checks = *run.statistical_checks.lock().unwrap();
    assert!(checks <= bounds::MAX_CHECKS, "{checks} statistical checks fail by chance too often");
}

fn supervise(name: &str) {
    let directory = super::open_directory();
    let mut test = Command::new(std::env::current_exe().unwrap());
    test.args([PERFORM, name]).env("TMPDIR", directory.path()).stdin(Stdio::null()).stdout(std::io::stderr());
    let cpu_seconds = supervisor::run_and_clean_up(&mut test);
    let written = fs::read(directory.path().join(OUTCOME_FILE)).unwrap_or_default();
    let outcome = Outcome { cpu_seconds, ..serde_json::from_slice(&written).unwrap_or_default() };
    // The runner may have been killed.
    let _ = serde_json::to_writer(std::io::stdout(), &outcome);
}

fn perform(test: &Test) {
    if matches!(test.lane, Lane::Sleeping) {
        precedence::take_precedence();
    }
    let lacking = needs::lacking_in(test.body);
    let outcome = Outcome {
        has_passed: true,
        lacking,
        statistical_checks: bounds::checks_made(),
        ..Outcome::default()
    };
    fs::write(std::env::temp_dir().join(OUTCOME_FILE), serde_json::to_vec(&outcome).unwrap()).unwrap();
}
