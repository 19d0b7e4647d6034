//! Steps between fork and exec, and other things about processes that need libc.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Gid, Resource, Rlimit, Uid, setrlimit};
use rustix::thread::{set_thread_gid, set_thread_groups, set_thread_uid};

use crate::units::Pid;

pub struct Credentials {
    pub user: Uid,
    pub group: Gid,
    pub groups: Vec<Gid>,
}

/// Makes the child take these on before it execs, after any steps that the command already has.
pub fn run_as(command: &mut Command, Credentials { user, group, groups }: Credentials) {
    let take_on = move || {
        // The child has only this thread.
        set_thread_groups(&groups)?;
        set_thread_gid(group)?;
        Ok(set_thread_uid(user)?)
    };
    // SAFETY: the closure makes only system calls, and does not allocate.
    unsafe { command.pre_exec(take_on) };
}

/// Makes the child write its PID to `report`, then wait for a byte on `gate` before it execs. If
/// `key`, the other end of the gate, is closed first, the child gives up.
pub fn hold_before_exec(
    command: &mut Command,
    report: PipeWriter,
    gate: PipeReader,
    key: &PipeWriter,
    files: Rlimit,
) {
    let key = key.as_raw_fd();
    let hold = move || {
        // SAFETY: this is the child's own copy of the descriptor, which nothing in it uses.
        unsafe { libc::close(key) };
        super::signal::restore_given_mask();
        setrlimit(Resource::Nofile, files)?;
        rustix::io::write(&report, &std::process::id().to_le_bytes())?;
        match rustix::io::retry_on_intr(|| rustix::io::read(&gate, &mut [0]))? {
            // SAFETY: `_exit` is async-signal-safe.
            0 => unsafe { libc::_exit(1) },
            _ => Ok(()),
        }
    };
    // SAFETY: the closure makes only system calls, and does not allocate.
    unsafe { command.pre_exec(hold) };
}

/// Forks a child that blocks all signals, and so keeps those that its group is sent. It ends when the pipe is closed.
pub fn fork_signal_witness() -> io::Result<(Pid, PipeWriter)> {
    let (ending, pipe) = io::pipe()?;
    // SAFETY: the child makes only system calls, on its own copies of descriptors and on locals, and never returns.
    unsafe {
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                let mut all = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::sigprocmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
                // A signal that is sent to the profiler by name must not reach this.
                let _ = rustix::thread::set_name(c"signal-witness");
                [0, 1, 2, pipe.as_raw_fd()].into_iter().for_each(|descriptor| _ = libc::close(descriptor));
                let _ = rustix::io::read(&ending, &mut [0]);
                libc::_exit(0)
            }
            child => Ok((Pid(child as u32), pipe)),
        }
    }
}

/// The CPU time of all of a process's threads, past and present, to the nanosecond.
pub fn cpu_time(pid: Pid) -> Option<Duration> {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both calls write only to the locals that they are given.
    let found = unsafe {
        libc::clock_getcpuclockid(pid.0 as libc::pid_t, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    found.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Gives back the pages of the files that this process has mapped to read. Those that it needs again come back from the
/// kernel's cache.
pub fn release_mapped_files() {
    if std::fs::read_dir("/proc/self/task").map_or(0, Iterator::count) != 1 {
        return;
    }
    let release = |line: &str| {
        let (start, end) =
            line.split_once(" r--s ").filter(|(range, _)| !range.contains(' '))?.0.split_once('-')?;
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).ok());
        // SAFETY: a shared mapping keeps its contents, and with one thread nothing has taken its place since.
        Some(unsafe { libc::madvise(start? as *mut _, end? - start?, libc::MADV_DONTNEED) })
    };
    String::from_utf8_lossy(&std::fs::read("/proc/self/maps").unwrap_or_default())
        .lines()
        .for_each(|line| _ = release(line));
}

/// Reads a variable, and wipes it from the environment and from `/proc`. That is safe only before there are threads, so
/// with any it stays.
pub fn take_variable(name: &str) -> Option<std::ffi::OsString> {
    let (value, c_name) = (std::env::var_os(name)?, std::ffi::CString::new(name).ok()?);
    if std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1) {
        // SAFETY: no other thread can read or change the environment, so `getenv` points to the value that was just
        // copied, which has that length and is writable.
        unsafe {
            libc::getenv(c_name.as_ptr()).write_bytes(0, value.len());
            std::env::remove_var(name);
        }
    }
    Some(value)
}
