//! `profile doctor`. Each mode is really tried, on the profiler itself.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use syscalls::Sysno;

use super::print;
use crate::capture::{Backend, CapturePlan, HandlerId, ProbeSettings, Site, WaitTiming, sources};
use crate::elf::Binary;
use crate::host::host;
use crate::machine::{Machine, rights};
use crate::memory::LiveMemory;
use crate::probe::{Action, Handler, Role, has_kprobes, system_call};
use crate::process::{Binaries, Contents, Owner};
use crate::procfs::maps;
use crate::report::doctor::{self, Finding};
use crate::scope::{ProcessSet, Scope, Selection, Target};
use crate::stacks::Processes;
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
    let probes = CapturePlan {
        samples_cpu: false,
        probes: Some(ProbeSettings { max_handlers: 1, ..ProbeSettings::default() }),
        ..on_cpu.clone()
    };
    let permissions = machine.permissions();
    let has_uprobes = machine.event_source("uprobe").is_some();
    let sees_all = permissions.has_perfmon
        || permissions.has_sys_admin
        || permissions.paranoid.is_some_and(|level| level <= 0);
    vec![
        try_mode("on-CPU", &on_cpu),
        try_mode("--off-cpu, --wall", &off_cpu),
        try_mode("--wakers, --state disk", &wakers),
        try_mode("--io, tracepoints, event-loop", &probes),
        Finding::new(
            "--alloc, --leaks, uprobe, usdt",
            if has_uprobes && permissions.has_sys_admin { "yes" } else { "no" },
        )
        .unless(has_uprobes, "use a kernel built with CONFIG_UPROBE_EVENTS")
        .unless_lacking(permissions.has_sys_admin, "CAP_SYS_ADMIN"),
        Finding::new("kprobe", if has_kprobes() && permissions.has_sys_admin { "yes" } else { "no" })
            .unless(has_kprobes(), "use a kernel built with CONFIG_KPROBE_EVENTS")
            .unless_lacking(permissions.has_sys_admin, "CAP_SYS_ADMIN"),
        Finding::new("-a, --cgroup", if sees_all { "yes" } else { "no: they need privileges" }).unless(
            sees_all,
            &format!(
                "{}, or: sudo sysctl kernel.perf_event_paranoid=0",
                rights::to_gain("CAP_PERFMON").unwrap_or_default()
            ),
        ),
    ]
}

fn try_mode(name: &str, plan: &CapturePlan) -> Finding {
    let own = ProcessSet {
        roots: vec![host().own_pid()],
        with_descendants: false,
        follow_children: false,
        from_exec: false,
    };
    let mut warnings = Vec::new();
    let tried = sources().open(&Scope::Processes(own), plan, &mut warnings).and_then(|mut source| {
        // A probe's program is loaded only when it is first attached.
        if plan.probes.is_some() {
            let site = Site { point: system_call(Sysno::getppid, false), handler: HandlerId(0) };
            source.attach(
                None,
                &[Handler::new("getppid", Role::Event, Action::Report, Vec::new()).at(&site)],
            )?;
        }
        Ok(source.report())
    });
    let report = match tried {
        Ok(report) => report,
        Err(error) => return Finding::of_error(name, &error),
    };
    if report.backend == Backend::Bpf {
        return Finding::new(name, "yes, by assisted capture");
    }
    let limits = [
        (true, "stacks of up to 64 KiB"),
        (!report.sees_kernel, "no kernel frames"),
        (matches!(report.wait_timing, WaitTiming::Polled { .. }), "waits sampled from outside"),
    ];
    let limits: Vec<_> = limits.into_iter().filter_map(|(holds, limit)| holds.then_some(limit)).collect();
    let failure = warnings.iter().find_map(|warning| warning.cause.as_deref());
    Finding::new(name, format!("yes, by plain capture: {}", limits.join(", ")))
        .unless(failure.is_none(), failure.unwrap_or_default())
        .unless_lacking(false, "CAP_SYS_ADMIN")
}

fn files(pid: Pid) -> Result<Vec<Finding>> {
    let (files, has_generated_code) = mapped_files(pid)?;
    let state = "named by a perf map or jitdump file, if the runtime writes one; walked by frame pointer";
    let generated = has_generated_code.then(|| Finding::new("generated code", state));
    let mut processes = Processes::new(&Scope::Machine, Default::default(), [].into())?;
    processes.files_of(pid);
    let loaded = processes.runtimes(pid).cloned().unwrap_or_default();
    let runtimes = doctor::of_runtimes(&loaded, &LiveMemory::of(pid), &files);
    Ok(runtimes.into_iter().chain(files.iter().map(|file| doctor::of_file(file))).chain(generated).collect())
}

/// Those with code, and whether there is code in no file.
pub fn mapped_files(pid: Pid) -> Result<(Vec<Arc<Binary>>, bool)> {
    let (tid, entries) =
        maps::read(pid).with_context(|| format!("cannot read the mappings of process {pid}"))?;
    let mut binaries = Binaries::new([].into())?;
    let root = binaries.root_of(tid).unwrap_or_else(|| binaries.own_root());
    let (mut files, mut has_generated_code) = (Vec::<Arc<Binary>>::new(), false);
    for entry in entries.iter().filter(|entry| entry.executable && entry.path.as_os_str() != "[vsyscall]") {
        match binaries.contents(entry, &Owner { task: Task { pid, tid }, root: &root }) {
            Contents::File(binary, _) if files.iter().all(|known| known.id != binary.id) => {
                files.push(binary)
            }
            Contents::File(..) => {}
            Contents::Jit => has_generated_code = true,
        }
    }
    Ok((files, has_generated_code))
}
