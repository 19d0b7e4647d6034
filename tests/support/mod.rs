//! Building fixtures, running the profiler as a user would, and reading what it says.
#![allow(dead_code, unused_imports, reason = "the tests and each benchmark use different parts")]

pub mod bounds;
mod browser;
mod builds;
mod cgroup;
pub mod debug_package;
pub mod diagnosis;
pub mod dump;
pub mod manual;
mod needs;
pub mod openresty;
pub mod packages;
pub mod pages;
pub mod precedence;
mod process;
pub mod programs;
pub mod runner;
pub mod runtimes;
pub mod sampler;
pub mod sampling;
mod stacks;
pub mod store;
mod supervisor;

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use browser::Browser;
pub use cgroup::Cgroup;
pub use needs::{STATIC_LIBC, has, is_root, is_x86, lacking_in, require, require_installed, trial};
use needs::{is_administrator, paranoid_level};
pub use process::{Finished, Running, Stat, has_ended, run, succeed, wait_until};
pub use stacks::Stacks;
use tempfile::TempDir;

pub const PROFILE: &str = env!("CARGO_BIN_EXE_profile");
const NOBODY: u32 = 65_534;

/// Each function of `fixtures/heap.c`, with the bytes that it asks for and those that it leaks.
pub const KNOWN_ALLOCATIONS: [(&str, u32, u32); 8] = [
    ("some_leak", 100_000, 10_000),
    ("zeroed", 2100, 2100),
    ("grown", 1_005_010, 1_000_000),
    ("refused", 50, 50),
    ("large", 220_000_000, 70_000_000),
    ("aligned", 4480, 3200),
    ("mapped", 40_960, 28_672),
    ("handed_over", 8000, 4000),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capture {
    Bpf,
    Perf,
}

impl Capture {
    pub fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Bpf => &[],
            Self::Perf => &["--no-bpf"],
        }
    }
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

/// Whether the second tier runs too: the further versions, back ends and long variants.
pub fn all_versions() -> bool {
    std::env::var_os("ALL_VERSIONS").is_some()
}

/// Returns the first `count` cases, which stand for the others in the default tier.
pub fn representative<T>(count: usize, cases: impl IntoIterator<Item = T>) -> Vec<T> {
    cases.into_iter().take(if all_versions() { usize::MAX } else { count }).collect()
}

/// A directory that outlasts the run, and that no other user writes to.
fn scratch() -> PathBuf {
    let name = format!("live-{}", rustix::process::geteuid().as_raw());
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&directory).unwrap();
    directory
}

/// A temporary directory in which a test can also work as another user.
fn open_directory() -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::set_permissions(directory.path(), Permissions::from_mode(0o777)).unwrap();
    directory
}

/// A program that `.ci/run` has installed.
pub fn installed(path: &str) -> Option<String> {
    let path = format!("{}/target/ci-tools/{path}", env!("CARGO_MANIFEST_DIR"));
    has(Path::new(&path).exists(), &format!("{path}, which .ci/run installs")).then_some(path)
}

#[track_caller]
pub fn assert_within(found: f64, truth: f64, tolerance: f64, what: impl std::fmt::Debug) {
    assert!(
        truth > 0.0 && (found - truth).abs() <= tolerance * truth,
        "{what:?}: {found:.0} is not within {tolerance} of {truth:.0}"
    );
}

/// A directory to work in.
pub struct Lab {
    directory: TempDir,
}

impl Lab {
    /// Ends the test where this user may not profile at all.
    pub fn new() -> Self {
        require(has(is_administrator() || paranoid_level() <= 2, "the right to open perf events"));
        Self::in_new_directory()
    }

    pub fn with_bpf() -> Self {
        let lab = Self::new();
        require(lab.has_bpf());
        lab
    }

    pub fn in_new_directory() -> Self {
        Self { directory: open_directory() }
    }

    pub fn has_bpf(&self) -> bool {
        has(
            is_administrator() && Path::new("/sys/kernel/btf/vmlinux").exists(),
            "root, and a kernel with BTF",
        )
    }

    pub fn sees_kernel(&self) -> bool {
        has(is_administrator() || paranoid_level() <= 1, "the right to see the kernel")
    }

    pub fn captures(&self) -> Vec<Capture> {
        if self.has_bpf() { vec![Capture::Bpf, Capture::Perf] } else { vec![Capture::Perf] }
    }

    /// For what does not depend on the way to capture: the default tier takes only the best one.
    pub fn usual_captures(&self) -> Vec<Capture> {
        representative(1, self.captures())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.directory.path())
            .env_remove("DEBUGINFOD_URLS")
            .env("LC_MESSAGES", "C")
            .env("NO_PROXY", "*")
            .env("XDG_CACHE_HOME", self.path("caches"))
            .env("TMPDIR", self.directory.path());
        command
    }

    /// Runs a line of shell in the lab, with `$PROFILE` and `$FIXTURES` set.
    pub fn shell(&self, line: &str) -> Command {
        let mut command = self.command("bash");
        command.args(["-ec", line]).env("PROFILE", PROFILE).env("FIXTURES", fixture(""));
        command
    }

    pub fn sh(&self, line: &str) -> Finished {
        succeed(&mut self.shell(line))
    }

    /// Starts a program of the lab, with arguments parted by spaces, and waits until it is ready.
    pub fn start(&self, line: &str) -> Running {
        Running::until_ready(&mut self.shell(&format!("exec {line}")))
    }

    /// The profiler, writing folded stacks, with arguments parted by spaces.
    pub fn profiler(&self, capture: Capture, arguments: &str) -> Command {
        let mut command = self.command(PROFILE);
        command.args(["-f", "-v"]).args(capture.flags()).args(arguments.split_whitespace());
        command
    }

    /// Runs a line of shell that starts with the profiler's arguments on a fixture, twice: launching it,
    /// and attached to it.
    pub fn launched_and_attached(&self, arguments: &str, fixture: &str) -> [Finished; 2] {
        let launched = self.sh(&format!("$PROFILE {arguments} -- {fixture} < /dev/null"));
        let mut profiler = self.shell(&format!(r#"exec $PROFILE {arguments} "$@""#));
        let (mut attached, said) = Self::profile_to_end(profiler.arg("-"), self.start(fixture));
        attached.stderr += &said.stdout;
        [launched, attached]
    }

    pub fn profile(&self, capture: Capture, arguments: &str) -> Finished {
        succeed(&mut self.profiler(capture, arguments))
    }

    /// Records a fixture from its wait for the word to go until its end. Returns the profiler's
    /// output, and the fixture's.
    pub fn profile_to_end(profiler: &mut Command, mut target: Running) -> (Finished, Finished) {
        let recording = Running::until_recording(profiler.args(["-p", &target.pid().to_string()]));
        target.go();
        let profile = recording.finish();
        profile.assert_success();
        (profile, target.finish())
    }

    /// Records a target until it has used that much CPU time, so that a busy machine gives as many samples as an idle one.
    #[track_caller]
    pub fn profile_for_cpu(profiler: &mut Command, target: &Running, seconds: f64) -> Finished {
        let recording = Running::until_recording(profiler.args(["-p", &target.pid().to_string()]));
        target.wait_for_cpu(seconds);
        recording.interrupt()
    }

    /// A shell without privileges, with a copy of the profiler that it can reach.
    pub fn unprivileged_shell(&self, line: &str) -> Command {
        let copy = self.path("profile");
        if !copy.exists() {
            fs::copy(PROFILE, &copy).unwrap();
        }
        let mut command = self.shell(line);
        command.env("PROFILE", copy);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Whether a user may read the memory of any process of their own.
    pub fn allows_ptrace(&self) -> bool {
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        has(["", "0"].contains(&scope.trim()), "kernel.yama.ptrace_scope=0")
    }

    /// Whether those without privileges may profile just their own user-mode code, as by default.
    pub fn is_at_paranoid_2(&self) -> bool {
        has(paranoid_level() == 2, "kernel.perf_event_paranoid=2")
    }
}
