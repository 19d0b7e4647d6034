//! What the target loses.

use std::time::Duration;

use flame_profile::procfs;
use flame_profile::units::Pid;

use crate::support::programs::{HELLO, start_nginx};
use crate::support::{Capture, Lab, Running, openresty};
use crate::tools::{Attached, OURS, PERF, SAMPLY, Tool};
use crate::windows::{Loss, Work, events_of};
use crate::{floor, median, rounds};

const OFF_CPU: Tool = Tool::Profile("--off-cpu");

/// This records another, idle process, so the target pays only for the kernel to call our programs.
const FLOOR: Tool = Tool::Elsewhere("");

/// A tool, or none at all, with its rate.
type Case = (Option<Tool>, u32);

fn name((tool, rate): Case) -> String {
    tool.map_or("no profiler".into(), |tool| format!("{} at {rate} Hz", tool.name().trim()))
}

fn length() -> Duration {
    Duration::from_secs(12 * rounds(5) as u64)
}

/// The tool stays attached, and its events are paused.
fn by_pausing(lab: &Lab, target: Pid, cases: &[Case]) {
    for &case @ (tool, rate) in cases {
        let attached = tool.map(|tool| tool.attach(lab, &target.to_string(), rate, false));
        let events = Vec::from_iter(attached.iter().flat_map(|attached| events_of(attached.pid())));
        let switch = |is_on| {
            events.iter().for_each(|event| if is_on { event.enable() } else { event.disable() }.unwrap())
        };
        println!("  {:52}{}", name(case), Work::of(target).loss(Duration::from_millis(4), length(), switch));
        attached.map(|attached| attached.stop());
    }
}

/// The tool is started for each window, since even an event that is paused can slow a thread's switches.
fn by_attaching(lab: &Lab, target: Pid, cases: &[Case], length: Duration) {
    for &case @ (tool, rate) in cases {
        let attach = || tool.map(|tool| tool.attach(lab, &target.to_string(), rate, false));
        let loss = loss_while_attached(target, length, attach, |attached| drop(attached.map(Attached::stop)));
        println!("  {:52}{loss}", name(case));
    }
}

fn loss_while_attached<T>(target: Pid, length: Duration, attach: impl Fn() -> T, detach: impl Fn(T)) -> Loss {
    loss_in_windows(Duration::from_millis(20), target, length, attach, detach)
}

/// Each window comes after as long a time to settle.
pub fn loss_in_windows<T>(
    window: Duration,
    target: Pid,
    length: Duration,
    attach: impl Fn() -> T,
    detach: impl Fn(T),
) -> Loss {
    let mut attached = None;
    let switch = |is_on: bool| {
        if is_on != attached.is_some() {
            attached.take().into_iter().for_each(&detach);
            attached = is_on.then(&attach);
            std::thread::sleep(window);
        }
    };
    let loss = Work::of(target).loss(window, length, switch);
    attached.into_iter().for_each(detach);
    loss
}

pub fn switching(lab: &Lab) {
    lab.build("pingpong");
    let mut target = lab.start("taskset -c 0 ./pingpong 3600");
    target.go();
    let ours = [None, Some(OURS), Some(FLOOR), Some(OFF_CPU), Some(Tool::Elsewhere("--off-cpu"))];
    by_attaching(lab, Pid(target.pid()), &ours.map(|tool| (tool, 999)), length() * 3 / 2);
    let least = loss_while_attached(Pid(target.pid()), length(), floor::at_each_switch, drop);
    println!("  {:52}{least}", "two empty programs at each switch");
    // Their losses are too large to need as long.
    by_attaching(lab, Pid(target.pid()), &[(Some(PERF), 999), (Some(SAMPLY), 999)], length() / 3);
}

pub fn nginx(lab: &Lab) {
    let (nginx, port) = start_nginx(lab, HELLO);
    let cases = [
        (None, 0),
        (Some(OURS), 999),
        (Some(FLOOR), 999),
        (Some(OURS), 99),
        (Some(PERF), 999),
        (Some(SAMPLY), 999),
    ];
    under_load(lab, &nginx, &cases, &format!("wrk -t1 -c32 -d3600 http://127.0.0.1:{port}/"));
}

/// Its programs cannot be paused, and it takes a while to start, so the windows are long.
pub fn diagnose(lab: &Lab) {
    let measure = |name: &str, target: Pid| {
        let attach =
            || Running::until_recording(&mut lab.shell(&format!("exec $PROFILE diagnose -t 60 -p {target}")));
        let detach = |running: Running| {
            running.signal(rustix::process::Signal::INT);
            running.finish();
        };
        println!(
            "  {name:52}{}",
            loss_in_windows(Duration::from_millis(200), target, length(), attach, detach)
        );
    };
    let (nginx, port) = start_nginx(lab, HELLO);
    let worker = procfs::descendants(&[Pid(nginx.pid())])[0];
    lab.sh(&format!("taskset -p -c 0 {worker}"));
    let _load =
        Running::start(&mut lab.shell(&format!("taskset -c 1 wrk -t1 -c32 -d3600 http://127.0.0.1:{port}/")));
    measure("nginx under diagnose", worker);
}

pub fn nginx_with_lua(lab: &Lab) {
    let (nginx, port) = openresty::start(lab, 1, "");
    under_load(lab, &nginx, &[(Some(OURS), 999)], &openresty::load(port, 3600));
}

fn under_load(lab: &Lab, nginx: &Running, cases: &[Case], load: &str) {
    let worker = procfs::descendants(&[Pid(nginx.pid())])[0];
    lab.sh(&format!("taskset -p -c 0 {worker}"));
    let _load = Running::start(&mut lab.shell(&format!("taskset -c 1 {load}")));
    by_pausing(lab, worker, cases);
}

/// Tells how true the graph is when there are too many waits to keep all.
pub fn off_cpu(lab: &Lab) {
    lab.build("pingpong");
    let round = |_| {
        let (profile, said) = Lab::profile_to_end(
            &mut lab.profiler(Capture::Bpf, "--off-cpu"),
            lab.start("./pingpong 3 stalls"),
        );
        let stacks = profile.stacks();
        let serving = stacks.weight("serve") + stacks.weight("echo");
        let short = stacks.weight("await_byte") + stacks.weight("send_byte");
        [
            stacks.weight("stall") / said.measured("stall"),
            serving / said.measured("waited"),
            short / (said.measured("waited") - said.measured("stall")),
        ]
    };
    let accuracy = Vec::from_iter((0..rounds(5)).map(round));
    for (index, what) in
        ["the stalls", "all waits", "the short waits, under their own stacks"].into_iter().enumerate()
    {
        println!("reported / measured, {what}: {:.3}", median(accuracy.iter().map(|round| round[index])));
    }
}
