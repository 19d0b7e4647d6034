//! `profile list`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::doctor::mapped_files;
use super::print;
use crate::capture::counter::Counter;
use crate::capture::perf_event::clock::Clock;
use crate::machine::Machine;
use crate::probe::catalogue::{self, Entry, Pattern};
use crate::probe::linked;
use crate::probe::spec::Probe;
use crate::report::Console;
use crate::scope::{Selection, Target};
use crate::text::printable;
use crate::units::{Hertz, Pid};

pub fn run(pattern: Option<&str>, pid: Option<Pid>, console: &Console) -> Result<ExitCode> {
    let (text, has_pattern) = (pattern.unwrap_or("*"), pattern.is_some());
    let (pattern, mut entries) = (Pattern::new(&text.replace("syscall:", "syscalls:sys_enter_")), Vec::new());
    let is_of_user_code = text.starts_with("uprobe:") || text.starts_with("usdt:");
    let file = match Probe::parse(&format!("{text}*")) {
        Ok(Probe::Function { file, .. } | Probe::Marker { file, .. }) if is_of_user_code => file,
        _ => None,
    };
    let file = file.or_else(|| {
        text.strip_prefix("usdt:")?.split(':').next().filter(|file| file.contains('/')).map(String::from)
    });
    let mut files = Vec::from_iter(file.as_deref().and_then(|file| linked::open(Path::new(file))));
    if let Some(pid) = pid.filter(|_| files.is_empty()) {
        for pid in Target::select(&Selection::Pids(vec![pid]), false, false)?.scope.processes_now() {
            files.extend(mapped_files(pid)?.0.into_iter().filter(|binary| binary.path.is_absolute()));
        }
    }
    entries.extend(files.iter().flat_map(|binary| catalogue::in_file(binary, file.as_deref(), &pattern)));
    if text.starts_with("kprobe") {
        entries.extend(catalogue::kernel_functions(&pattern));
    } else if !is_of_user_code && (pid.is_none() || has_pattern) {
        let works =
            |counter: &Counter| Clock::counting(&Machine::this(), counter, Hertz::new(1), None).is_ok();
        let counters =
            Counter::all().into_iter().filter(|counter| pattern.matches(&counter.name) && works(counter));
        entries.extend(counters.map(|counter| Entry { name: counter.name, fields: String::new() }));
        let (tracepoints, error) = catalogue::tracepoints(&pattern);
        entries.extend(tracepoints);
        error.into_iter().for_each(|error| console.note(error.to_string().replace('\n', ". ")));
    }
    ensure!(
        !entries.is_empty(),
        "nothing matches {}\nFor a program's functions and USDT probes, give -p PID, or 'uprobe:FILE:*'.",
        printable(text)
    );
    let line = |entry: &Entry| {
        if entry.fields.is_empty() {
            format!("{}\n", entry.name)
        } else {
            format!("{}\t{}\n", entry.name, entry.fields)
        }
    };
    print(String::from_iter(entries.iter().map(line)).as_bytes())
}
