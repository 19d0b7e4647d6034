//! A dump as text, as JSON and as a graph.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use super::advice::to_find_symbols;
use crate::capture::snapshot::RunState;
use crate::elf::core::Signal;
use crate::format::json::{Lazy, write_json_line};
use crate::format::text::label;
use crate::inferior::Inferior;
use crate::inspect::dump::{Dump, Thread, ThreadRole};
use crate::inspect::owner::Owner;
use crate::inspect::waits::Wait;
use crate::machine::rights;
use crate::profile::{Frame, FrameKind, NameGap, NodeId, Profile, Tree, Unit};
use crate::runtime::Gap;
use crate::text::{counted, percent};
use crate::units::{Pid, Tid, Weight};
use crate::unwind::Failure;
use crate::warning::Warning;

fn state_name(state: RunState) -> &'static str {
    match state {
        RunState::Running => "running",
        RunState::Disk => "uninterruptible",
        RunState::Stopped => "stopped",
        RunState::Sleeping => "sleeping",
    }
}

fn signal_name(signal: Signal) -> String {
    signal_hook::low_level::signal_name(signal.number)
        .map_or_else(|| format!("signal {}", signal.number), String::from)
}

/// The kernel gives an address only with a fault, and not with a general protection fault.
fn fault_address(Signal { number, code, detail }: Signal) -> Option<u64> {
    let is_a_fault =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP].contains(&number);
    (is_a_fault && (1..libc::SI_KERNEL).contains(&code?)).then_some(detail)
}

fn describe_signal(signal: Signal, inferior: &Inferior) -> String {
    let cause = match (signal.number, signal.code, fault_address(signal)) {
        (libc::SIGSEGV, Some(1), Some(address)) => format!(": nothing is mapped at {address:#x}"),
        (libc::SIGSEGV, Some(2), Some(address)) => format!(": that access is not allowed at {address:#x}"),
        (.., Some(address)) => format!(" at {address:#x}"),
        (_, Some(libc::SI_USER | libc::SI_TKILL), _) if signal.detail as u32 == inferior.pid.0 => {
            ", which it sent to itself".into()
        }
        (_, Some(libc::SI_USER | libc::SI_TKILL), _) => format!(", from process {}", signal.detail as u32),
        _ => String::new(),
    };
    signal_name(signal) + &cause
}

fn counts(dump: &Dump) -> String {
    let mut by_kind = BTreeMap::<&str, u64>::new();
    dump.tasks.iter().for_each(|task| *by_kind.entry(task.kind).or_default() += 1);
    let all = [("thread", dump.threads.len() as u64)].into_iter().chain(by_kind);
    Vec::from_iter(all.map(|(kind, count)| counted(count, kind, &format!("{kind}s")))).join(", ")
}

/// Names only the first few.
fn listed(names: impl ExactSizeIterator<Item = String>) -> String {
    const LISTED: usize = 6;
    let more =
        names.len().checked_sub(LISTED).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
    Vec::from_iter(names.take(LISTED)).join(", ") + &more.unwrap_or_default()
}

pub fn write_text(dump: &Dump, inferior: &Inferior, lines: bool, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "{}: {}", inferior.description(), counts(dump))?;
    let title = |thread: &Thread| format!("{} ({})", thread.tid, thread.name);
    if let Some((signal, tid)) = dump.crash {
        writeln!(out, "\nThread {tid} got {}", describe_signal(signal, inferior))?;
    }
    for cycle in &dump.deadlocks {
        writeln!(out, "\nDeadlock of {}:", counted(cycle.len() as u64, "thread", "threads"))?;
        for thread in cycle.iter().filter_map(|&tid| dump.threads.iter().find(|thread| thread.tid == tid)) {
            writeln!(
                out,
                "  thread {} {}",
                title(thread),
                thread.wait.as_ref().map(Wait::to_string).unwrap_or_default()
            )?;
        }
    }
    for group in dump.threads.chunk_by(|one, next| one.group() == next.group()) {
        let first = &group[0];
        match group.len() {
            1 => write!(out, "\nthread {}", title(first)),
            count if group.iter().all(|thread| thread.name == first.name) => {
                write!(
                    out,
                    "\n{count} threads ({}) {}",
                    first.name,
                    listed(group.iter().map(|thread| thread.tid.to_string()))
                )
            }
            count => write!(out, "\n{count} threads {}", listed(group.iter().map(title))),
        }?;
        let wait_of = |thread: &Thread| thread.wait.as_ref().map(Wait::to_string);
        let is_shared = group.iter().all(|thread| wait_of(thread) == wait_of(first));
        let wait = if is_shared {
            wait_of(first)
        } else {
            first.wait.as_ref().map(|wait| format!("in {}", wait.call))
        };
        let state = match first.role {
            ThreadRole::Crashed => "crashed",
            ThreadRole::Idle => "idle",
            _ => state_name(first.state),
        };
        let holds = (!first.holds.is_empty()).then(|| format!("holds {}", first.holds.join(" and ")));
        writeln!(
            out,
            ": {}",
            Vec::from_iter([state.into()].into_iter().chain(holds).chain(wait)).join("; ")
        )?;
        write_stack(out, &dump.stacks, first.stack, lines)?;
    }
    for group in dump.tasks.chunk_by(|one, next| (one.stack, &one.state) == (next.stack, &next.state)) {
        let (first, ids) = (&group[0], listed(group.iter().map(|task| task.id.clone())));
        let count =
            if group.len() == 1 { first.kind.into() } else { format!("{} {}s", group.len(), first.kind) };
        writeln!(out, "\n{count} {ids}: {}", first.state)?;
        write_stack(out, &dump.stacks, first.stack, lines)?;
    }
    Ok(())
}

/// A stack that has overflowed repeats a few frames many thousand times, so those are shown once.
fn write_stack(out: &mut impl Write, stacks: &Tree<Frame>, leaf: NodeId, lines: bool) -> io::Result<()> {
    const MAX_CYCLE: usize = 16;
    const MIN_REPEATS: usize = 4;
    let frames = Vec::from_iter(stacks.ancestry(leaf).map(|node| stacks.frame_id(node)));
    let mut rest = &frames[..];
    while !rest.is_empty() {
        let repeats =
            |length: usize| rest.chunks_exact(length).take_while(|&chunk| chunk == &rest[..length]).count();
        let (length, count) = (1..=MAX_CYCLE)
            .map(|length| (length, repeats(length)))
            .find(|&(_, count)| count >= MIN_REPEATS)
            .unwrap_or((1, 1));
        for frame in rest[..length].iter().map(|id| &stacks.frames()[id.index()]) {
            writeln!(
                out,
                "    {}{}",
                label(frame, lines),
                if frame.kind() == FrameKind::Inlined { " [inlined]" } else { "" }
            )?;
        }
        if count > 1 {
            let what = if length == 1 { "that frame".into() } else { format!("those {length} frames") };
            writeln!(out, "    ... {what}, {} more", counted(count as u64 - 1, "time", "times"))?;
        }
        rest = &rest[length * count..];
    }
    Ok(())
}

#[derive(Serialize)]
struct JsonDump<'a, Threads, Tasks> {
    pid: Pid,
    name: &'a str,
    signal: Option<Value>,
    deadlocks: &'a [Vec<Tid>],
    threads: Threads,
    tasks: Tasks,
    warnings: Vec<String>,
}

/// A thread or a task.
#[derive(Serialize)]
struct JsonStack<'a> {
    #[serde(flatten)]
    owner: Value,
    frames: Vec<JsonFrame<'a>>,
}

#[derive(Serialize)]
struct JsonFrame<'a> {
    name: &'a str,
    kind: FrameKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
}

/// Holds one stack at a time, since a server may have a million tasks that share a few.
pub fn write_json(
    dump: &Dump,
    inferior: &Inferior,
    warnings: &[Warning],
    out: &mut impl Write,
) -> io::Result<()> {
    let with_frames = |owner, leaf| {
        let frames = dump.stacks.ancestry(leaf).map(|node| {
            let frame @ Frame { name, source, .. } = dump.stacks.frame(node);
            let (file, line) = source.as_deref().map(|source| (&*source.file, source.line)).unzip();
            JsonFrame { name, kind: frame.kind(), file, line }
        });
        JsonStack { owner, frames: frames.collect() }
    };
    let wait = |wait: &Wait| {
        let (thread, process): (Option<Tid>, _) = match wait.owner {
            Owner::Thread(tid) | Owner::Joined(tid) | Owner::Gone(tid) => (Some(tid), None),
            Owner::Process { pid, .. } => (None, Some(pid)),
            Owner::Unknown | Owner::Readers => (None, None),
        };
        json!({"call": wait.call, "lock": wait.lock, "object": wait.object, "owner": thread, "owner_pid": process, "text": wait.to_string()})
    };
    let threads = dump.threads.iter().map(|thread| {
        let owner = json!({
            "tid": thread.tid, "name": thread.name, "state": state_name(thread.state), "idle": thread.role == ThreadRole::Idle,
            "holds": thread.holds, "wait": thread.wait.as_ref().map(wait),
        });
 with_frames(owner, thread.stack)
    });
    let tasks = dump
        .tasks
        .iter()
        .map(|task| with_frames(json!({"kind": task.kind, "id": task.id, "state": task.state}), task.stack));
    let signal = dump.crash.map(|(signal, tid)| {
        json!({"number": signal.number, "name": signal_name(signal), "tid": tid, "address": fault_address(signal).map(|at| format!("{at:#x}"))})
    });
    let whole = JsonDump {
        pid: inferior.pid,
        name: &inferior.name,
        signal,
        deadlocks: &dump.deadlocks,
        threads: Lazy(threads),
        tasks: Lazy(tasks),
        warnings: warnings.iter().map(Warning::to_string).collect(),
    };
    write_json_line(&whole, out)
}

/// Each thread and each task weighs one.
pub fn profile(dump: &Dump, inferior: &Inferior, by_thread: bool) -> Profile {
    let mut stacks = Tree::default();
    let threads = dump.threads.iter().map(|thread| (thread.stack, by_thread.then(|| thread.name.clone())));
    let tasks = dump.tasks.iter().map(|task| (task.stack, Some(format!("{}s: {}", task.kind, task.state))));
    for (leaf, group) in threads.chain(tasks) {
        let mut frames =
            Vec::from_iter(dump.stacks.ancestry(leaf).map(|node| dump.stacks.frame(node).clone()));
        frames.extend(
            group.into_iter().chain([inferior.name.clone()]).map(|name| Frame::new(name, FrameKind::Task)),
        );
        frames.reverse();
        stacks.add(&frames, Weight::ONE);
    }
    let deadlocks = (!dump.deadlocks.is_empty())
        .then(|| format!(", {}", counted(dump.deadlocks.len() as u64, "deadlock", "deadlocks")));
    Profile {
        title: "Stacks at one moment".into(),
        subtitle: format!("{}, {}{}", inferior.description(), counts(dump), deadlocks.unwrap_or_default()),
        ..Profile::new(Unit::Other("stacks".into()), stacks)
    }
}

/// Says what the stacks lack, and why.
pub fn shortcomings(dump: &Dump, inferior: &Inferior, is_held_still: bool) -> Vec<Warning> {
    let stacks = |weight: &Weight| counted(weight.0, "stack", "stacks");
    let remedy = (!is_held_still).then(|| match rights::to_gain("CAP_SYS_ADMIN") {
        Some(rights) => format!("{rights}, or give --pause"),
        None => "give --pause".into(),
    });
    let truncated = dump.quality.failures.iter().map(|(failure, weight)| Warning {
        topic: None,
        problem: format!("[truncated] ends {}", stacks(weight)),
        cause: Some(failure.describe().1.into()),
        remedy: remedy
            .clone()
            .filter(|_| matches!(failure, Failure::NotCaught | Failure::UnknownRegister | Failure::StackCut)),
    });
    let scripts = dump.quality.scripts.iter().filter_map(|(&(language, outcome), weight)| {
        let (language, gap) = (language.language(), outcome.err()?);
        let warning = Warning::new(format!("{} frames are missing from {}", language.name, stacks(weight)));
        Some(match gap {
            Gap::UnknownVersion => warning.because(language.known_versions),
            // Those threads are among the tasks.
            Gap::Parked => return None,
            _ => Warning { remedy: remedy.clone(), ..warning },
        })
    });
    let unnamed = dump.gaps.iter().filter_map(|(gap, _)| match gap {
        NameGap::File { path, is_readable: true, is_supported: true } => Some(path.clone()),
        _ => None,
    });
    let unnamed = Some(Vec::from_iter(unnamed)).filter(|paths| !paths.is_empty()).map(|paths| {
        Warning::new(format!("some frames have no names in {}", listed(paths.into_iter())))
            .remedy(format!("for each, {}", to_find_symbols(!inferior.debug_dirs.is_empty())))
    });
    let unread = dump.unread.iter().map(|(unread, weight)| {
        Warning::new(format!(
            "{} of stacks {}",
            percent(weight.share_of(dump.quality.measured())),
            unread.describe()
        ))
    });
    truncated.chain(scripts).chain(unread).chain(unnamed).collect()
}
