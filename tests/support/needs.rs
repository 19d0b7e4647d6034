//! What a test needs of the machine. The product is never asked, so that a fault in it cannot turn a test off.

use std::collections::BTreeSet;
use std::panic::{catch_unwind, resume_unwind};
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use libtest_mimic::{Completion, Failed, Trial};
use regex::Regex;

pub const STATIC_LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.a";

/// A process runs one test at a time.
static LACKING: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
/// What the test's own processes have said that they cannot find.
static NOT_FOUND: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

struct CannotGoOn;

pub fn trial(name: String, test: fn()) -> Trial {
    Trial::ignorable_test(name, move || completion(&lacking_in(test)))
}

/// Runs a test, and returns what it lacked. Its failure stands, unless a tool that it ran was missing.
pub fn lacking_in(test: fn()) -> Vec<String> {
    let outcome = catch_unwind(test);
    let [mut lacking, not_found] =
        [&LACKING, &NOT_FOUND].map(|set| std::mem::take(&mut *set.lock().unwrap()));
    match outcome {
        Err(panic) if panic.is::<CannotGoOn>() => {}
        Err(panic) if not_found.is_empty() => resume_unwind(panic),
        Err(_) => lacking.extend(not_found),
        Ok(()) => {}
    }
    Vec::from_iter(lacking)
}

/// A test that lacked anything, even for one part, is reported as ignored. With `CI=true`, it fails.
pub fn completion(lacking: &[String]) -> Result<Completion, Failed> {
    let reason = format!("needs {}", lacking.join("; "));
    match (lacking.is_empty(), std::env::var("CI").is_ok_and(|ci| ci == "true")) {
        (true, _) => Ok(Completion::Completed),
        (false, true) => Err(reason.into()),
        (false, false) => Ok(Completion::ignored_with(reason)),
    }
}

/// Notes a shell's, a compiler's or the profiler's complaint that a part of the system is missing.
/// A relative path is of the test's own making, and does not count.
pub fn notice_missing_tool(line: &str) {
    static COMPLAINTS: LazyLock<Regex> = LazyLock::new(|| {
        let program = r"([\w+-][\w.+-]*|/usr/[\w./+-]+)";
        let complaints = [
            &format!(r"^\S+: (?:line )?\d+: (?:exec: )?{program}: (?:command )?not found$"),
            r"^\S+: line \d+: (/usr/\S+): No such file",
            &format!(r"(?:command not found:|failed to execute) {program}(?:$|: No such file)"),
            r"fatal error: (\S+\.h(?:pp)?): No such file",
            r"(?:cannot find|cannot execute|unable to find library) ['‘]?(-l[^\s]+?|ld|cc1plus)(?:['’]|: |$)",
        ];
        Regex::new(&complaints.join("|")).unwrap()
    });
    let is_a_complaint =
        ["not found", "No such file", "cannot ", "unable to"].iter().any(|words| line.contains(words));
    if is_a_complaint && let Some(found) = COMPLAINTS.captures(line) {
        NOT_FOUND.lock().unwrap().extend(found.iter().skip(1).flatten().map(|name| name.as_str().into()));
    }
}

pub fn has(is_there: bool, what: &str) -> bool {
    if !is_there {
        LACKING.lock().unwrap().insert(what.into());
    }
    is_there
}

/// Ends the test unless `has` has found what it needs.
pub fn require(is_there: bool) {
    if !is_there {
        resume_unwind(Box::new(CannotGoOn));
    }
}

/// `names` are programs on the path, or files, parted by spaces.
pub fn require_installed(names: &str) {
    let path = std::env::var_os("PATH").unwrap_or_default();
    for name in names.split(' ') {
        let is_a_file = name.contains('/') && Path::new(env!("CARGO_MANIFEST_DIR")).join(name).exists();
        require(has(
            is_a_file || std::env::split_paths(&path).any(|directory| directory.join(name).exists()),
            name,
        ));
    }
}

pub fn is_x86() -> bool {
    has(cfg!(target_arch = "x86_64"), "an x86-64 processor")
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Root in a container may lack this.
pub fn is_administrator() -> bool {
    rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(rustix::thread::CapabilitySet::SYS_ADMIN))
}

pub fn paranoid_level() -> i32 {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    level.trim().parse().unwrap_or(i32::MAX)
}
