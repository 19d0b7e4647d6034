//! `profile doctor`. Each mode is really tried, on the profiler itself.

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::print;
use crate::binary::{Binaries, Contents, Owner};
use crate::capture::{self, CapturePlan, Method, WaitTiming};
use crate::report::doctor::{self, Finding};
use crate::target::machine::Machine;
use crate::target::{ProcessSet, Scope, Selection, Target, maps};
use crate::units::{Hertz, Pid, Task};

pub fn run(pid: Option<Pid>) -> Result<ExitCode> {
    let target = pid.map(|pid| Target::select(&Selection::Pids(vec![pid]), false, false)).transpose()?;
    let machine = Machine::this();
    let mut sections = vec![
        doctor::section("Machine", &doctor::of_machine(&machine)),
        doctor::section("Modes", &modes(&machine)),
    ];
    if let Some(target) = target {
        let files: Vec<_> = target.scope.processes_now().into_iter().map(files).collect::<Result<_>>()?;
        sections.push(doctor::section(
            &format!("Code of {}", target.description),
            &Vec::from_iter(files.into_iter().flatten()),
        ));
    }
    print(sections.join("\n").as_bytes())
}

fn modes(machine: &Machine) -> Vec<Finding> {
    let on_cpu = CapturePlan::on_cpu(Hertz::new(999));
    let off_cpu = CapturePlan { samples_cpu: false, times_waits: true, ..on_cpu.clone() };
    let wakers = CapturePlan { finds_wakers: true, ..off_cpu.clone() };
    let permissions = machine.permissions();
    let sees_all = permissions.has_perfmon
        || permissions.has_sys_admin
        || permissions.paranoid.is_some_and(|level| level <= 0);
    vec![
        try_mode("on-CPU", &on_cpu),
        try_mode("--off-cpu, --wall", &off_cpu),
        try_mode("--wakers, --state disk", &wakers),
        Finding::new("-a, --cgroup", if sees_all { "yes" } else { "no: they need privileges" })
            .unless(sees_all, "run with sudo, or: sudo sysctl kernel.perf_event_paranoid=0"),
    ]
}

fn try_mode(name: &str, plan: &CapturePlan) -> Finding {
    let own = ProcessSet {
        roots: vec![Pid::own()],
        with_descendants: false,
        follow_children: false,
        from_exec: false,
    };
    let mut notes = Vec::new();
    let report = match capture::open(&Scope::Processes(own), plan, &mut notes) {
        Ok(source) => source.report(),
        Err(error) => return Finding::of_error(name, &error),
    };
    if report.method == Method::Assisted {
        return Finding::new(name, "yes, by assisted capture");
    }
    let limits = [
        (true, "stacks of up to 64 KiB"),
        (!report.sees_kernel, "no kernel frames"),
        (matches!(report.wait_timing, WaitTiming::Polled { .. }), "waits sampled from outside"),
    ];
    let limits: Vec<_> = limits.into_iter().filter_map(|(holds, limit)| holds.then_some(limit)).collect();
    let failure = notes.iter().find_map(|note| Some(note.split_once("because ")?.1));
    Finding::new(name, format!("yes, by plain capture: {}", limits.join(", ")))
        .unless(false, failure.unwrap_or("run with sudo"))
}

fn files(pid: Pid) -> Result<Vec<Finding>> {
    let (tid, entries) =
        maps::read(pid).with_context(|| format!("cannot read the mappings of process {pid}"))?;
    let mut binaries = Binaries::new([].into())?;
    let root = binaries.root_of(tid).unwrap_or_else(|| binaries.own_root());
    let (mut findings, mut seen, mut has_generated_code) = (Vec::new(), Vec::new(), false);
    for entry in entries.iter().filter(|entry| entry.executable && entry.path.as_os_str() != "[vsyscall]") {
        match binaries.contents(entry, &Owner { task: Task { pid, tid }, root: &root }) {
            Contents::File(binary, _) if !seen.contains(&binary.id) => {
                seen.push(binary.id);
                findings.push(doctor::of_file(&binary));
            }
            Contents::File(..) => {}
            Contents::Jit => has_generated_code = true,
        }
    }
    let state = "named by a perf map or jitdump file, if the runtime writes one; walked by frame pointer";
    findings.extend(has_generated_code.then(|| Finding::new("generated code", state)));
    Ok(findings)
}
