//! Reading a file that is closed to root and open to the process that has mapped it, as on a user's FUSE mount.
//!
//! The kernel checks the reader at every call, and the user's own server answers. So a child with the target's ids
//! makes a copy, and is given up if that server stalls.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::process::geteuid;

use crate::elf::headers::MAX_PART_BYTES;
use crate::host::{host, memory_file, own_path};
use crate::procfs::Status;
use crate::units::Tid;

/// The first argument of that child.
pub const ARGUMENT: &str = "--copying-helper";

/// `link` is in the thread's `map_files`.
pub fn copy(link: &Path, tid: Tid) -> Option<File> {
    const MAX_WAIT: Duration = Duration::from_secs(5);
    let status = Status::read(tid).ok()?;
    // The last of each is the one that file systems go by.
    let (user, group) = (status.last("Uid")?, status.last("Gid")?);
    if !geteuid().is_root() || user == 0 {
        return None;
    }
    let located: OwnedFd = rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let copy = memory_file().ok()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg(ARGUMENT).env_clear().current_dir("/").uid(user).gid(group).process_group(0);
    let mut child =
        command.stdin(located).stdout(copy.try_clone().ok()?).stderr(Stdio::null()).spawn().ok()?;
    let start = Instant::now();
    while start.elapsed() < MAX_WAIT {
        if let Some(status) = child.try_wait().ok()? {
            return status.success().then_some(copy);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    // It may be in a wait that no signal ends, so it is reaped on the side.
    let _ = child.kill();
    let _ = std::thread::Builder::new().spawn(move || child.wait());
    None
}

/// Copies the file that standard input locates to standard output.
pub fn serve() -> io::Result<()> {
    let file = host().open(&own_path(&io::stdin()))?;
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let length = io::copy(&mut file.take(MAX_PART_BYTES.0), &mut output)?;
    if length < MAX_PART_BYTES.0 { Ok(()) } else { Err(io::ErrorKind::FileTooLarge.into()) }
}
