//! Recordings that have as many samples on a busy machine as on an idle one.

use std::fmt::Debug;
use std::fs;
use std::time::Duration;

use regex::Regex;
use rustix::process::Signal;

use super::runtimes::by_name;
use super::{Capture, Finished, Lab, Running, Stacks, Stat, all_versions, bounds, wait_until};

/// A higher rate would make recordings shorter still, but a build for tests would fall behind.
pub const RATE: u32 = 4999;

impl Lab {
    /// Records a target and its descendants until they have run for long enough to give that many samples.
    /// The second tier takes four times as many, and attaches to a target that is running.
    #[track_caller]
    pub fn sample(&self, capture: Capture, flags: &str, target: &Running, samples: u32) -> Finished {
        let seconds = f64::from(samples * if all_versions() { 4 } else { 1 }) / f64::from(RATE);
        let arguments = format!("-F {RATE} {flags} --children -p {}", target.pid());
        // A target that ran on while the profiler starts and ends would take a quarter of these tests' CPU time.
        let pause = || (!all_versions()).then(|| target.signal_group(Signal::STOP));
        pause();
        let recording = Running::until_recording(&mut self.profiler(capture, &arguments));
        target.signal_group(Signal::CONT);
        target.wait_for_family_cpu(seconds);
        pause();
        let profile = recording.interrupt();
        target.signal_group(Signal::CONT);
        profile
    }

    /// Starts a script that runs for longer than the recording, and samples it under assisted capture.
    #[track_caller]
    pub fn sample_script(&self, flags: &str, program: &str, samples: u32) -> Stacks {
        self.sample(Capture::Bpf, flags, &self.start(program), samples).stacks()
    }

    /// Starts a program, and waits until all of its threads have reached their waits.
    pub fn start_asleep(&self, line: &str) -> Running {
        let target = self.start(line);
        target.wait_until_asleep();
        target
    }
}

impl Finished {
    /// How long the recording lasted, by its summary. A busy machine makes that longer than `-t`.
    #[track_caller]
    pub fn recorded_micros(&self) -> f64 {
        self.stated_micros(r" in (.*) \(")
    }

    /// Reads the time that stands for `(.*)` in a pattern for the summary.
    #[track_caller]
    pub fn stated_micros(&self, pattern: &str) -> f64 {
        let pattern = Regex::new(&pattern.replace("(.*)", r"([\d.]+ [mu]?s)")).unwrap();
        duration(&pattern.captures(&self.stderr).expect(&self.stderr)[1]).as_secs_f64() * 1e6
    }

    /// That many threads have waited under these frames, which are without files and lines, for all of a recording of `-t 0.5`.
    /// A busy machine may have made that longer.
    #[track_caller]
    pub fn assert_threads_wait_throughout(&self, threads: u32, frames: &str, what: impl Debug) {
        let stacks = by_name(self.stacks());
        bounds::measured(stacks.weight(frames), f64::from(threads) * self.recorded_micros().max(500e3))
            .allowing(0.03, "the recording's start and end")
            .assert(0.1, (what, frames, &stacks));
    }
}

/// Reads a text such as `70.4 ms`.
pub fn duration(text: &str) -> Duration {
    let (number, unit) = text.trim().split_once(' ').unwrap();
    let unit = ["s", "ms", "us", "ns"].iter().position(|&known| known == unit).unwrap();
    Duration::from_secs_f64(number.parse::<f64>().unwrap() / 1000f64.powi(unit as i32))
}

impl Running {
    pub fn children(&self) -> Vec<u32> {
        children(self.pid())
    }

    /// Waits until it and its descendants have used that much more CPU time.
    #[track_caller]
    pub fn wait_for_family_cpu(&self, seconds: f64) {
        let used = || {
            family(self.pid()).into_iter().filter_map(Stat::of).map(|stat| stat.cpu_seconds()).sum::<f64>()
        };
        let goal = used() + seconds;
        wait_until("the target and its children use CPU time", || used() >= goal);
    }

    /// Waits until each thread of it and of its descendants sleeps.
    #[track_caller]
    pub fn wait_until_asleep(&self) {
        let is_asleep = || {
            let all = family(self.pid()).into_iter().flat_map(threads);
            all.filter_map(Stat::of).all(|stat| !["R", "D"].contains(&stat.state()))
        };
        // A further look finds a thread that another has started or woken during the first.
        wait_until("the target sleeps", || (0..3).all(|_| is_asleep()));
    }
}

fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

fn children(pid: u32) -> Vec<u32> {
    let list = |tid| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).unwrap_or_default();
    let lists = String::from_iter(threads(pid).into_iter().map(list));
    lists.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

fn family(pid: u32) -> Vec<u32> {
    [pid].into_iter().chain(children(pid).into_iter().flat_map(family)).collect()
}

/// Checks each case on a thread of its own, which suits targets that mostly sleep.
pub fn at_once<Case: Send>(cases: impl IntoIterator<Item = Case>, check: impl Fn(Case) + Sync) {
    std::thread::scope(|scope| {
        let check = &check;
        let threads = Vec::from_iter(cases.into_iter().map(|case| scope.spawn(move || check(case))));
        for thread in threads {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        }
    });
}
