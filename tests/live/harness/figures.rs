//! Ways to record the native fixtures, and the checks of amounts that their tests share.

use std::fmt::Debug;

use crate::support::{Capture, Finished, Lab, Running, Stacks, Stat, bounds, has, run, wait_until};

impl Lab {
    /// Starts a busy program, and returns once it is at its work.
    pub fn start_working(&self, line: &str) -> Running {
        let target = Running::start(&mut self.shell(&format!("exec {line}")));
        target.wait_for_cpu(0.02);
        target
    }

    pub fn has_namespaces(&self) -> bool {
        let can_unshare =
            run(&mut self.shell("unshare --mount --pid --fork --mount-proc true")).status.success();
        has(can_unshare, "root, and unshare")
    }

    /// Records a running target for about 200 samples.
    #[track_caller]
    pub fn sample_briefly(&self, capture: Capture, flags: &str, target: &Running) -> Finished {
        self.sample_while(capture, &format!("{flags} -p {}", target.pid()), target.pid())
    }

    /// Records what `flags` select, until one process of that has given about 200 samples.
    #[track_caller]
    pub fn sample_while(&self, capture: Capture, flags: &str, worker: u32) -> Finished {
        let recording = Running::until_recording(&mut self.profiler(capture, &format!("-F 1999 {flags}")));
        let used = || Stat::of(worker).unwrap().cpu_seconds();
        let goal = used() + 0.1;
        wait_until("the target uses CPU time", || used() >= goal);
        recording.interrupt()
    }
}

impl Stacks {
    /// The fixture does all its work in these frames.
    #[track_caller]
    pub fn assert_all_in(&self, frames: &str) {
        self.assert_nearly_all(frames, 0.03, "start-up, exit and the fixture's clock");
    }

    /// Leaves out the waits for a CPU, which are the machine's doing and not the fixture's.
    pub fn without_runnable(mut self) -> Self {
        self.lines.retain(|(stack, _)| !stack.contains(";[runnable];"));
        self
    }

    /// Counts the timer's ticks. The unsampled time is left out, since it includes what a hypervisor took.
    pub fn ticks(&self) -> f64 {
        self.total() - self.weight("[unsampled]")
    }
}

/// Checks a time that is measured at each switch or call, and not sampled.
#[track_caller]
pub fn assert_time(found: f64, truth: f64, context: impl Debug) {
    bounds::measured(found, truth)
        .allowing(0.03, "the two clocks are read at other moments")
        .assert(0.05, context);
}

/// Checks the timer's ticks against those that a fixture's CPU time is worth.
#[track_caller]
pub fn assert_ticks(found: f64, due: f64, real_error: f64, context: impl Debug) {
    bounds::count(found, due).allowing(0.03, "ticks that a busy host holds up").assert(real_error, context);
}
