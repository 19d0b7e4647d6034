//! What `diagnose` found, as text, as JSON, and for the report.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::time::Duration;

use serde_json::{Value, json};

use super::line::Tone;
use crate::analysis::Measurement;
use crate::capture::Backend;
use crate::diagnosis::activity::Cause;
use crate::diagnosis::evidence::{Program, total};
use crate::diagnosis::{Finding, Look, doubts};
use crate::profile::Conclusion;
use crate::profile::role::Trait;
use crate::runtime::Activity;
use crate::sink::GraphRecording;
use crate::text::{counted, duration, percent, printable};
use crate::units::{Pid, Weight};

/// What decides which commands will run.
pub struct Suggestions {
    /// This is empty unless the target was launched.
    pub command: Vec<OsString>,
    pub has_bpf: bool,
}

impl Suggestions {
    fn next(&self, look: Look, processes: &[Pid]) -> String {
        const MAX_PROCESSES: usize = 8;
        let flags = match (look, processes.first().filter(|_| self.command.is_empty())) {
            (Look::Dump, Some(pid)) => return format!("profile dump -p {pid}"),
            (Look::Tasks, Some(pid)) => return format!("profile dump --tasks -p {pid}"),
            (Look::Dump | Look::Locks, _) if self.has_bpf => "--locks --wakers --format text",
            (Look::Dump | Look::Locks, _) => "--locks --format text",
            (Look::SystemCall(Some(call)), _) if self.has_bpf => {
                &format!("trace syscall:{call} --count-by ret")
            }
            (Look::Waits, _) => "--off-cpu --hide-idle -o waits.svg",
            (Look::Runnable, _) => "--off-cpu --state runnable -o queued.svg",
            (Look::EventLoop, _) if self.has_bpf => "latency event-loop --slower-than 50ms",
            (Look::PageFaults, _) => "-e page-faults -F 999 -o pages.svg",
            (Look::MajorFaults, _) => "-e major-faults -o faults.svg",
            (Look::Cpu | Look::SystemCall(_), _) => "-o cpu.svg",
            (Look::Timeline | Look::EventLoop | Look::Tasks, _) => "--wall -o timeline.html",
        };
        let quoted = |word: &OsString| {
            shlex::try_quote(&printable(word.as_encoded_bytes())).unwrap_or_default().into_owned()
        };
        let target = match (&self.command[..], processes) {
            ([], []) => "-a".into(),
            ([], _) => format!(
                "-p {}",
                Vec::from_iter(processes.iter().take(MAX_PROCESSES).map(Pid::to_string)).join(",")
            ),
            (words, _) => format!("-- {}", Vec::from_iter(words.iter().map(quoted)).join(" ")),
        };
        format!("profile {flags} -t 5 {target}")
    }
}

/// Says what could not be looked at.
pub fn unseen(recording: &GraphRecording, programs: &[Program]) -> Vec<String> {
    const WORTH_SAYING: f64 = 0.1;
    const MAX_OF_A_KIND: usize = 5;
    let Measurement { capture, remedies, .. } = &recording.measurement;
    let unknown: Duration =
        programs.iter().map(|program| total(program.times_where(|one| one.cause == Cause::Unknown))).sum();
    let active: Duration = programs.iter().map(Program::running).sum::<Duration>() + unknown;
    let is_much = unknown > active.mul_f64(WORTH_SAYING)
        && unknown > recording.measurement.length.mul_f64(WORTH_SAYING);
    let has = |wanted| recording.rows.roles().any(|role| role.has(wanted));
    let scripts = &recording.measurement.quality.scripts;
    let inlining =
        scripts.iter().filter(|((_, outcome), _)| *outcome == Ok(Some(Activity::CompiledWithInlining)));
    let is_hot =
        |weight: Weight| Duration::from_micros(weight.0) > recording.measurement.length.mul_f64(WORTH_SAYING);
    let on_inlining = inlining.filter(|(_, weight)| is_hot(**weight)).filter_map(|((id, _), _)| {
        let language = id.language();
        Some(format!(
            "what is inlined in the hot {} methods, where the time may really go: {}",
            language.name, language.for_inlined_leaves?
        ))
    });
    let mut lanes = recording.rows.timeline.iter().flat_map(|timeline| &timeline.lanes);
    let unjudged_waits = programs.iter().find_map(|program| program.unjudged_waits);
    let fixed = [
        (!capture.sees_kernel, format!("time in the kernel, and so system calls and paging: {}", remedies.to_see_kernel.as_deref().unwrap_or("the kernel refuses it"))),
        (capture.backend != Backend::Bpf, format!("who holds a lock: {}", remedies.to_use_bpf)),
        (
            unjudged_waits.is_some(),
            format!("{}: profile dump --tasks lists them", unjudged_waits.unwrap_or_default()),
        ),
        (
            has(Trait::RunsVirtualThread) || lanes.any(|lane| lane.name.starts_with("VirtualThread-")),
            "what Java's virtual threads wait for, and so their locks, queues and deadlocks: jcmd PID Thread.dump_to_file FILE lists them".into(),
        ),
        (
            unjudged_waits.is_some() || !scripts.is_empty(),
            "how much is allocated in a runtime's own heap, and by whom: only its collector's time is judged"
                .into(),
        ),
        (
            has(Trait::HidesCollector),
            "Python's garbage collector apart from its allocator: the interpreter has no symbols".into(),
        ),
        (is_much, format!("{} of thread time, which has no stack", duration(unknown))),
    ];
    let scripts = super::scripts::lines(recording)
        .filter(|line| line.tone == Tone::Warning)
        .map(|line| line.to_string());
    fixed
        .into_iter()
        .filter_map(|(applies, words)| applies.then_some(words))
        .chain(programs.iter().flat_map(doubts).take(MAX_OF_A_KIND))
        .chain(programs.iter().flat_map(|program| program.tasks.unseen.iter().cloned()).take(MAX_OF_A_KIND))
        .chain(on_inlining)
        .chain(scripts)
        .collect()
}

pub struct Diagnosis {
    /// Each has its command.
    findings: Vec<(Finding, String)>,
    /// Each has its share of a CPU, and its processes.
    busiest: Vec<(String, f64, Vec<Pid>)>,
    looked_at: String,
    unseen: Vec<String>,
}

impl Diagnosis {
    pub fn new(
        findings: Vec<Finding>,
        programs: &[Program],
        is_of_many: bool,
        unseen: Vec<String>,
        suggestions: &Suggestions,
    ) -> Self {
        const MAX_LISTED: usize = 5;
        const MIN_CPUS: f64 = 0.01;
        let has_finding = |program: &Program| {
            findings.iter().any(|one| one.processes.iter().any(|pid| program.processes.contains_key(pid)))
        };
        let matters = |program: &&Program| {
            is_of_many && (has_finding(program) || program.in_threads(program.running()) >= MIN_CPUS)
        };
        let mut busiest = Vec::from_iter(programs.iter().filter(matters));
        busiest.sort_by_cached_key(|program| Reverse((has_finding(program), program.running())));
        let row = |one: &Program| {
            (one.name.to_string(), one.in_threads(one.running()), one.processes.keys().copied().collect())
        };
        let looked_at = format!(
            "Looked at {} for {}: their CPU time, locks, waits for disks, peers and CPUs, event loops, memory, system calls and new tasks.",
            counted(programs.iter().map(|program| program.threads.len() as u64).sum(), "thread", "threads"),
            duration(programs.first().map(|program| program.length).unwrap_or_default())
        );
        Self {
            busiest: busiest.into_iter().take(MAX_LISTED).map(row).collect(),
            findings: findings
                .into_iter()
                .map(|one| (suggestions.next(one.look, &one.processes), one))
                .map(|(next, one)| (one, next))
                .collect(),
            looked_at,
            unseen,
        }
    }

    pub fn text(&self) -> String {
        const MAX_FRAMES: usize = 8;
        let mut lines = Vec::from_iter(self.busiest.first().map(|_| "The processes that matter:".to_owned()));
        for (name, cpus, pids) in &self.busiest {
            let which = if let [pid] = pids[..] {
                format!("PID {pid}")
            } else {
                counted(pids.len() as u64, "process", "processes")
            };
            lines.push(format!("{:>7} of a CPU  {name} ({which})", percent(*cpus)));
        }
        lines.extend(self.busiest.first().map(|_| String::new()));
        for ((Finding { kind, summary, stack, .. }, next), number) in self.findings.iter().zip(1..) {
            let (cut, shown) = stack.split_at(stack.len().saturating_sub(MAX_FRAMES));
            lines.push(format!("{number}. [{}] {summary}", kind.name()));
            lines.extend(shown.first().map(|_| {
                format!("   stack: {}{}", if cut.is_empty() { "" } else { "... > " }, shown.join(" > "))
            }));
            lines.push(format!("   next:  {next}\n"));
        }
        lines.extend(self.findings.is_empty().then(|| format!("Nothing stands out. {}", self.looked_at)));
        lines.extend(self.unseen.iter().map(|words| format!("Not looked at: {words}.")));
        lines.join("\n").trim_end().to_owned() + "\n"
    }

    pub fn json(&self) -> Value {
        let finding = |(one, next): &(Finding, String)| {
            let stack = Vec::from_iter(one.stack.iter().map(|name| &**name));
            json!({"kind": one.kind.name(), "summary": one.summary, "stack": stack, "next": next, "pids": one.processes})
        };
        let process =
            |(name, cpus, pids): &(String, f64, Vec<Pid>)| json!({"name": name, "cpus": cpus, "pids": pids});
        json!({
            "findings": Vec::from_iter(self.findings.iter().map(finding)),
            "processes": Vec::from_iter(self.busiest.iter().map(process)),
            "looked_at": self.looked_at,
            "not_looked_at": self.unseen,
        })
    }

    pub fn for_report(&self) -> Vec<Conclusion> {
        let conclusion = |(one, next): &(Finding, String)| Conclusion {
            kind: one.kind.name().into(),
            summary: one.summary.clone(),
            next: next.clone(),
            function: one.stack.last().map(|name| name.to_string()).unwrap_or_default(),
            during: one.during.clone(),
        };
        self.findings.iter().map(conclusion).collect()
    }
}
