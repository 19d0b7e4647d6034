//! What deep stacks and many processes cost the target, beside what the summary says of it.

use std::time::{Duration, Instant};

use flame_profile::units::Pid;
use rustix::process::Signal;

use crate::support::runtimes::descents;
use crate::support::{Lab, Running};
use crate::throughput::loss_in_windows;
use crate::windows::{Work, events_of};
use crate::{median, rounds};

/// The target has one core, and the profiler the other.
fn attach(lab: &Lab, flags: &str, target: &Running) -> Running {
    Running::until_recording(
        &mut lab.shell(&format!("exec taskset -c 1 $PROFILE -f -u {flags} -p {}", target.pid())),
    )
}

fn stop(profiler: Running) -> crate::support::Finished {
    profiler.signal(Signal::INT);
    profiler.finish()
}

fn estimate(lab: &Lab, flags: &str, target: &Running) -> String {
    let [least, most] = attach(lab, &format!("{flags} -t 2"), target).finish().estimated_loss();
    format!("the summary says {least}% to {most}%")
}

/// The windows are long enough to hold several of the deep stacks that are drawn.
pub fn depth(lab: &Lab) {
    const WINDOW: Duration = Duration::from_millis(50);
    let length = Duration::from_secs(2 * rounds(4) as u64);
    for program in descents() {
        println!("{program}");
        for depth in [2, 100, 300, 2000] {
            let target = lab.start(&format!("taskset -c 0 {program} {depth} work"));
            let (said, profiler) = (estimate(lab, "", &target), attach(lab, "", &target));
            let events = events_of(Pid(profiler.pid()));
            let switch = |is_on| {
                events.iter().for_each(|event| if is_on { event.enable() } else { event.disable() }.unwrap())
            };
            let loss = Work::of(Pid(target.pid())).loss(WINDOW, length, switch);
            stop(profiler);
            drop(target);
            let target = lab.start(&format!("taskset -c 0 {program} {depth} split"));
            let stacks = attach(lab, "-t 3", &target).finish().stacks();
            let [deep, shallow] =
                ["deep_part", "shallow_part"].map(|part| stacks.weight_where(|stack| stack.contains(part)));
            let share = 100.0 * deep / (deep + shallow);
            println!("  {depth:4} frames: {loss}; {said}; a true 75% is drawn as {share:.1}%");
        }
    }
}

/// Two Python threads take turns on one core, and each allocates and writes once in its turn. The time to settle
/// before each window uses up what the budget starts with.
pub fn depth_at_events(lab: &Lab) {
    const WINDOW: Duration = Duration::from_millis(400);
    let length = Duration::from_secs(8 * rounds(4) as u64);
    for flags in ["--off-cpu", "--off-cpu --wakers", "--wall", "--alloc", "-e syscall:write"] {
        println!("{flags}");
        for depth in [2, 300, 2000] {
            let target = lab
                .start(&format!("taskset -c 0 /usr/bin/python3 $FIXTURES/programs/descend.py {depth} relay"));
            let loss = loss_in_windows(
                WINDOW,
                Pid(target.pid()),
                length,
                || attach(lab, flags, &target),
                |profiler| _ = stop(profiler),
            );
            println!("  {depth:4} frames: {loss}; {}", estimate(lab, flags, &target));
        }
    }
}

/// The workers have a copy of the C library to themselves, so that no other process is probed.
pub fn many_processes(lab: &Lab) {
    lab.build("workers");
    lab.sh("cp $(ldd workers | grep -o '/\\S*/libc.so.6') .");
    for count in [4, 16, 32, 125, 500, 2000] {
        let target = lab.start(&format!("env LD_LIBRARY_PATH=. ./workers {count}"));
        let command = || lab.shell(&format!("exec $PROFILE -f --leaks --children -t 1 -p {}", target.pid()));
        let whole = median((0..rounds(3)).map(|_| {
            let start = Instant::now();
            Running::start(&mut command()).finish().assert_success();
            start.elapsed().as_secs_f64()
        }));
        let to_end = [50, 300, 600, 1200].map(|millis| {
            let profiler = Running::start(&mut command());
            std::thread::sleep(Duration::from_millis(millis));
            let signalled = Instant::now();
            profiler.signal(Signal::TERM);
            profiler.finish();
            signalled.elapsed()
        });
        let longest = to_end.iter().max().unwrap().as_secs_f64();
        println!(
            "{count:5} processes: {whole:.2} s in all, and at most {longest:.2} s from SIGTERM to the end"
        );
    }
}
