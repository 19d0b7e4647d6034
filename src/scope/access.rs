//! Why a process may not be inspected. The kernel gives one error for all causes, and each has another remedy.

use std::io::ErrorKind;

use crate::host::{Links, User, host};
use crate::procfs::{self, Status, maps};
use crate::units::{Pid, Tid};

pub struct Refusal {
    /// This follows the process in a sentence.
    pub cause: &'static str,
    pub remedy: &'static str,
}

const WITH_SUDO: &str = "Run with sudo, or with the capabilities CAP_PERFMON and CAP_SYS_PTRACE.";

/// Follows the order of the kernel's `__ptrace_may_access`.
pub fn refusal(pid: Pid) -> Option<Refusal> {
    maps::read(pid).err().filter(|error| error.kind() == ErrorKind::PermissionDenied)?;
    let (status, own) = (Status::read(Tid(pid.0)).ok()?, Status::own().ok()?);
    let User { uid: user, gid: group } = host().own_user();
    let (users, groups) = (status.all::<u32>("Uid"), status.all::<u32>("Gid"));
    // The files of a process that is not dumpable belong to root.
    let owner =
        host().status(&procfs::path(Tid(pid.0), "maps"), Links::Followed).map_or(user, |file| file.owner);
    let capabilities = |status: &Status, set| {
        status.last::<String>(set).and_then(|mask| u64::from_str_radix(&mask, 16).ok()).unwrap_or(0)
    };
    let (cause, remedy) = if user == 0 {
        (
            "cannot be read, although the profiler runs as root",
            "Give it CAP_SYS_PTRACE (in Docker, --cap-add SYS_PTRACE), or run it on the host.",
        )
    } else if users.first() != Some(&user) {
        ("belongs to another user", WITH_SUDO)
    } else if owner != user || users.iter().any(|&other| other != user) {
        (
            "is yours, but is not dumpable: it is setuid or setgid, has changed its user, or has called prctl(PR_SET_DUMPABLE, 0)",
            "Only a privileged profiler can read it. Run with sudo, or with the capabilities CAP_PERFMON and CAP_SYS_PTRACE.",
        )
    } else if groups.iter().any(|&other| other != group) {
        (
            "is yours, but runs under another group",
            "Run the profiler under that group, as sg does, or with sudo.",
        )
    } else if capabilities(&status, "CapPrm") & !capabilities(&own, "CapEff") != 0 {
        ("is yours, but has capabilities that the profiler lacks", WITH_SUDO)
    } else {
        ("is yours, but a security module or a user namespace protects it", WITH_SUDO)
    };
    Some(Refusal { cause, remedy })
}
