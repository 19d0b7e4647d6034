//! The one seam to the machine: its clock, `/proc`, files, the memory of processes, and the kernel's names.
//!
//! A process runs against one machine for all its life, so the host is set once, as a logger is, and is not passed around.
//! The replay tests put a saved capture in its place.

mod confined;
mod files;
mod live;
mod stopwatch;
mod time_namespace;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, ErrorKind};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

pub use self::files::{FileKind, FileStatus, Links, Root, RootId, memory_file, own_path};
pub use self::live::{KERNEL_TYPES, Live};
pub use self::stopwatch::CpuStopwatch;
pub use self::time_namespace::ClockOffset;
use crate::units::{Pid, Timestamp};

pub trait Host: Send + Sync {
    fn now(&self) -> Timestamp;

    /// Returns what the clock on the wall showed at that time.
    fn date_of(&self, time: Timestamp) -> SystemTime;

    /// Counts the time for which the machine was suspended too, as the start times in `/proc` do.
    fn uptime(&self) -> Duration;

    /// Sleeps until one of `alarms` is readable, for `at_most`. Returns whether one is.
    fn wait(&self, alarms: &[BorrowedFd<'_>], at_most: Duration) -> bool;

    /// Reads a small file whole, such as one of `/proc` or `/sys`.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>>;

    fn read_link(&self, path: &Path) -> io::Result<PathBuf>;

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>>;

    fn status(&self, path: &Path, links: Links) -> io::Result<FileStatus>;

    /// Returns the absolute path, with no link in it.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;

    /// Opens a regular file, by a path that the kernel or the user gave us.
    fn open(&self, path: &Path) -> io::Result<File>;

    fn root(&self, directory: &Path) -> io::Result<Root>;

    /// Opens a regular file, which neither `..` nor a symbolic link can place outside `root`.
    fn open_in(&self, root: &Root, path: &Path, links: Links) -> io::Result<File>;

    /// Fails unless `path` is a directory of a cgroup file system.
    fn open_cgroup(&self, path: &Path) -> io::Result<File>;

    /// Opens a process's `mem` or `pagemap`, which stays with the address space that it was opened on.
    fn open_memory(&self, path: &Path) -> io::Result<File>;

    /// Returns the vDSO as a file. Every 64-bit process has the same one.
    fn vdso(&self) -> io::Result<File>;

    fn read_at(&self, file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    fn file_status(&self, file: &File) -> io::Result<FileStatus>;

    /// Returns the lines of `/proc/kallsyms`.
    fn kernel_symbols(&self) -> io::Result<Box<dyn BufRead>>;

    /// Returns the kernel's types, as BTF.
    fn kernel_types(&self) -> io::Result<Box<dyn AsRef<[u8]>>>;

    /// Returns the three numbers of the upstream version, which a vendor's name for its kernel may hide.
    fn kernel_version(&self) -> Option<(u8, u8, u16)>;

    /// Reads a file of tracefs, wherever that is mounted.
    fn read_tracing(&self, file: &str) -> io::Result<Vec<u8>>;

    fn own_pid(&self) -> Pid;

    fn own_user(&self) -> User;

    fn name(&self) -> String;

    /// Is exact, where `/proc` counts in ticks.
    fn cpu_time(&self, pid: Pid) -> Option<Duration>;

    /// Returns the CPU time of the thread that asks.
    fn thread_cpu_time(&self) -> Duration;

    fn allowed_cpus(&self, pid: Pid) -> Option<u32>;

    /// Returns a descriptor that becomes readable when the process ends, where the kernel has those.
    fn exit_alarm(&self, pid: Pid) -> Option<OwnedFd>;

    /// Sends a request of `sock_diag(7)` in the network namespace of a process, and returns the reply.
    fn ask_about_socket(&self, pid: Pid, request: &[u8]) -> io::Result<Vec<u8>>;
}

/// The effective ids of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

impl User {
    pub fn is_root(self) -> bool {
        self.uid == 0
    }
}

static HOST: OnceLock<&'static dyn Host> = OnceLock::new();

pub fn host() -> &'static dyn Host {
    *HOST.get_or_init(|| &Live)
}

/// Has an effect only before the first use of the host.
pub fn replace_host(host: &'static dyn Host) {
    let _ = HOST.set(host);
}

impl dyn Host {
    pub fn date(&self) -> SystemTime {
        self.date_of(self.now())
    }

    pub fn sleep(&self, length: Duration) {
        self.wait(&[], length);
    }

    pub fn read_text(&self, path: impl AsRef<Path>) -> io::Result<String> {
        self.read(path.as_ref()).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.status(path.as_ref(), Links::Followed).is_ok()
    }

    /// Returns no names for a directory that cannot be read.
    pub fn names_in(&self, directory: impl AsRef<Path>) -> impl Iterator<Item = String> {
        let entries = self.list(directory.as_ref()).unwrap_or_default();
        entries.into_iter().filter_map(|(name, _)| name.into_string().ok())
    }

    pub fn own_root(&self) -> io::Result<Root> {
        self.root(Path::new("/"))
    }

    pub fn read_exact_at(&self, file: &File, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            match self.read_at(file, buffer, offset)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                length => (buffer, offset) = (&mut buffer[length..], offset.saturating_add(length as u64)),
            }
        }
        Ok(())
    }

    /// Returns a reader of a file from its start.
    pub fn reader(&'static self, file: File) -> impl io::Read {
        FileReader { host: self, file, position: 0 }
    }
}

struct FileReader {
    host: &'static dyn Host,
    file: File,
    position: u64,
}

impl io::Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.host.read_at(&self.file, buffer, self.position).inspect(|&length| self.position += length as u64)
    }
}
