//! Sees to it that no process outlives its test.

use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, setsid, wait};

use super::process::Stat;

/// Runs `test` until it ends or our standard input is closed, and then kills all that descends from it.
/// Returns the CPU time that they all took, in seconds.
pub fn run_and_clean_up(test: &mut Command) -> f64 {
    // A signal to the runner's group does not reach a new session, and the scheduler shares the CPUs evenly among sessions.
    setsid().unwrap();
    set_child_subreaper(Some(getpid())).unwrap();
    let test = Pid::from_child(&test.spawn().unwrap());
    while !reap_and_find(test) && !input_closes_soon() {}
    loop {
        for child in children() {
            let _ = kill_process(child, Signal::KILL);
        }
        if wait(WaitOptions::empty()).is_err() {
            return Stat::of(std::process::id()).unwrap().cpu_seconds();
        }
    }
}

fn reap_and_find(test: Pid) -> bool {
    std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten()).any(|(pid, _)| pid == test)
}

fn input_closes_soon() -> bool {
    let (input, soon) = (std::io::stdin(), Timespec { tv_sec: 0, tv_nsec: 20_000_000 });
    poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&soon)) == Ok(1)
}

fn children() -> impl Iterator<Item = Pid> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&pid| Stat::of(pid).is_some_and(|stat| stat.parent() == std::process::id()))
        .filter_map(|pid| Pid::from_raw(pid.cast_signed()))
}
