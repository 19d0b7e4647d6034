//! An hour as an agent: a cgroup of services and short processes, pushed every 10 s. `MINUTES` sets another length.

use std::fs;
use std::time::{Duration, Instant};

use flame_profile::procfs::{self, Status};
use flame_profile::units::Pid;
use rustix::process::Signal;

use crate::support::store::Store;
use crate::support::{Cgroup, Lab, Running};

/// Each turn starts seven processes, which live for between one and some tens of milliseconds.
const JOBS: &str = "echo ready; while :; do
    seq 20000 | sort -R | gzip | wc -c; /usr/bin/python3 -c 'import json'; ls -lR /usr/include/linux; sleep 0.05
    echo 7 >> started
done > /dev/null";
const READINGS: usize = 12;

pub fn hour(lab: &Lab) {
    let minutes: f64 = std::env::var("MINUTES").map_or(60.0, |minutes| minutes.parse().unwrap());
    let (cgroup, store) = (Cgroup::new().unwrap(), Store::accepting());
    let services =
        [("jobs.service", JOBS), ("api.service", "exec /usr/bin/python3 $FIXTURES/programs/busy.py 86400")];
    let _running =
        services.map(|(name, line)| Running::until_ready(&mut lab.shell(&cgroup.running(name, line))));
    let line =
        format!("exec $PROFILE --cgroup {} -F 99 --every 10s --push {}", cgroup.0.display(), store.url());
    let (start, busy_before) = (Instant::now(), cgroup.cpu_seconds());
    let agent = Running::until_recording(&mut lab.shell(&line));
    println!("minute  memory, MB  descriptors  threads  busy cores  our CPU for each");
    let mut before = (start, busy_before, 0.0);
    let periods = (minutes * 6.0) as usize;
    for period in (1..periods + 1).rev().step_by(periods.div_ceil(READINGS)).rev() {
        // A reading falls in the middle of a period, and so not among the threads of two.
        let due = period as f64 * 10.0 + 5.0;
        std::thread::sleep(Duration::from_secs_f64(due).saturating_sub(start.elapsed()));
        let ours = [vec![Pid(agent.pid())], procfs::descendants(&[Pid(agent.pid())])].concat();
        let sum = |of: &dyn Fn(Pid) -> Option<f64>| ours.iter().filter_map(|&pid| of(pid)).sum::<f64>();
        let entries = |pid, name| Some(fs::read_dir(format!("/proc/{pid}/{name}")).ok()?.count() as f64);
        let memory =
            sum(&|pid| Some(Status::read(pid.main_thread().tid).ok()?.size("VmRSS")?.0 as f64 / 1e6));
        let cpu = sum(&|pid| {
            let stat = procfs::Stat::of_process(pid)?;
            Some(
                (stat.user_time + stat.system_time + stat.reaped_user_time + stat.reaped_system_time)
                    .as_secs_f64(),
            )
        });
        let now = (Instant::now(), cgroup.cpu_seconds(), cpu);
        println!(
            "{:6.1} {memory:11.1} {:12} {:8} {:11.2} {:16.2}%",
            due / 60.0,
            sum(&|pid| entries(pid, "fd")),
            sum(&|pid| entries(pid, "task")),
            (now.1 - before.1) / (now.0 - before.0).as_secs_f64(),
            100.0 * (now.2 - before.2) / (now.1 - before.1)
        );
        before = now;
    }
    agent.signal(Signal::INT);
    let (seconds, busy) = (start.elapsed().as_secs_f64(), cgroup.cpu_seconds() - busy_before);
    let said = agent.finish();
    said.assert_success();
    let started: u64 =
        fs::read_to_string(lab.path("started")).unwrap().lines().flat_map(str::parse::<u64>).sum();
    let log = store.log();
    let nanos: u64 =
        log.profiles.iter().flat_map(|profile| &profile.samples).map(|(_, values)| values[1]).sum();
    let stacks = log.stacks(|_| true);
    println!("{seconds:.0} s, {started} short processes, {:.2} busy cores", busy / seconds);
    println!(
        "our CPU: {:.2}% of a core, {:.2}% for each busy one",
        100.0 * before.2 / seconds,
        100.0 * before.2 / busy
    );
    println!("{} requests, {:.0} bytes a second", log.requests.len(), log.bytes as f64 / seconds);
    println!("the store has {:.1}% of the cgroup's CPU time", nanos as f64 / 1e7 / busy);
    for marker in ["[truncated]", "[lost]", "[unsampled]"] {
        println!("{marker}: {:.2}%", 100.0 * stacks.share(marker));
    }
    said.stderr.lines().filter(|line| !line.starts_with("pushing")).for_each(|line| println!("{line}"));
}
