//! How cost grows with the size of the job.

use std::time::Duration;

use flame_profile::capture::{Event, EventKind};
use flame_profile::host::host;
use flame_profile::procfs::{self, Stat};
use flame_profile::units::{Pid, Weight};

use crate::fake::{self, FIRST_PID, Program};
use crate::support::Lab;
use crate::tools::OURS;

pub fn growth(lab: &Lab) {
    lab.build("chain");
    lab.build("threads");
    let measure = |what: String, start: &str, seconds| {
        let target = lab.start(start);
        let family = [vec![Pid(target.pid())], procfs::descendants(&[Pid(target.pid())])].concat();
        let pids = Vec::from_iter(family.iter().map(Pid::to_string)).join(",");
        let usage = OURS.measure(lab, &pids, 999, Duration::from_secs(seconds));
        println!("{what:20}{:7.3} s of CPU {:7.1} MB", usage.cpu.as_secs_f64(), usage.memory);
    };
    for seconds in [3, 30] {
        measure(format!("{seconds} s"), "/usr/bin/python3 $FIXTURES/programs/busy.py 60", seconds);
    }
    for count in [300, 3000] {
        measure(format!("{count} threads"), &format!("./threads relay {count}"), 2);
    }
    for count in [30, 300] {
        measure(
            format!("{count} processes"),
            &format!("bash -c 'for i in {{1..{count}}}; do sleep 60 & done; exec ./chain'"),
            2,
        );
    }
}

/// Rounds of 25 ms as 128 CPUs at 999 Hz give them, as fast as they are taken. Each sample has 30
/// frames in 4 kB, and making it stands for copying it from a ring.
pub fn large_machine(_: &Lab) {
    const CPUS: u32 = 128;
    const ROUNDS: u32 = 600;
    let program = Program::new();
    let start_up: Vec<Event> = (FIRST_PID..FIRST_PID + CPUS)
        .flat_map(|pid| {
            [fake::event(0, pid, EventKind::Exec { name: "server".into() }), program.mapped(1, pid)]
        })
        .collect();
    let mut stack = fake::raw_stack(28);
    stack.user.iter_mut().for_each(|user| user.memory.push(fake::STACK.offset(904), &[0; 3192]));
    let rounds = (0..ROUNDS).map(move |round| {
        let sample = |(cpu, turn)| {
            let time = 2 + u64::from(round * 25 + turn) * 1000 + u64::from(cpu);
            fake::event(
                time,
                FIRST_PID + cpu,
                EventKind::Sample { stack: stack.clone(), weight: Weight::ONE },
            )
        };
        let samples = (0..25).flat_map(|turn| (0..CPUS).map(move |cpu| (cpu, turn))).map(sample);
        start_up.iter().filter(|_| round == 0).cloned().chain(samples).collect()
    });
    let cpu_time =
        |stat: Option<Stat>| stat.map_or(0.0, |stat| (stat.user_time + stat.system_time).as_secs_f64());
    let times = || {
        [
            cpu_time(Stat::of_thread(host().own_pid().main_thread())),
            cpu_time(Stat::of_process(host().own_pid())),
        ]
    };
    let before = times();
    let recording = fake::record(rounds, Weight::ZERO);
    let [reader, all] = std::array::from_fn(|index| times()[index] - before[index]);
    let samples = recording.rows.total().0 as f64;
    println!("{CPUS} CPUs give {} samples a second", CPUS * 999);
    println!("the one thread that reads and orders: {:.0} a second of its CPU time", samples / reader);
    println!(
        "each unwinding worker: {:.0} a second of its CPU time",
        recording.measurement.quality.whole.0 as f64 / (all - reader)
    );
}
