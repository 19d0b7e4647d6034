//! Why the kernel refused a perf event, and what to do about it.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Error, anyhow};

use super::attr;
use crate::machine::Permissions;
use crate::machine::rights::after_refusal;
use crate::scope::Scope;
use crate::sys::perf_event::{PerfEvent, Watched};
use crate::text::printable_path;
use crate::units::Cpu;

pub fn explain(error: &io::Error, scope: &Scope, permissions: Permissions) -> Error {
    let privileged = permissions.has_perfmon || permissions.has_sys_admin;
    let paranoid = permissions.paranoid.unwrap_or(2);
    if let (Some(libc::ENOENT | libc::EBADF), Scope::Cgroup(_, path)) = (error.raw_os_error(), scope) {
        return anyhow!("cannot open a perf event: {error}\n{}", without_controller(path));
    }
    let remedy = match error.raw_os_error().unwrap_or(0) {
        libc::EPERM | libc::ENOSYS if permissions.under_seccomp => {
            "A seccomp filter refuses perf_event_open. In Docker, add --cap-add PERFMON or \
             --security-opt seccomp=unconfined; or profile from the host."
                .into()
        }
        libc::EACCES | libc::EPERM if paranoid > 2 && !permissions.has_sys_admin => format!(
            "kernel.perf_event_paranoid is {paranoid}, which allows no profiling without CAP_SYS_ADMIN. \
             {}, or: sudo sysctl kernel.perf_event_paranoid=2",
            after_refusal("CAP_SYS_ADMIN")
        ),
        libc::EACCES | libc::EPERM if !privileged && scope.processes().is_none() => format!(
            "-a and --cgroup need privileges, such as CAP_PERFMON, while kernel.perf_event_paranoid is {paranoid}. \
             {}, or: sudo sysctl kernel.perf_event_paranoid=0",
            after_refusal("CAP_PERFMON")
        ),
        libc::EACCES | libc::EPERM if !privileged => {
            format!(
                "The target belongs to another user, has more privileges, or is not dumpable. It takes CAP_PERFMON. {}.",
                after_refusal("CAP_PERFMON")
            )
        }
        libc::EACCES | libc::EPERM => {
            "Privileges inside a user namespace do not count, and a security module such as SELinux \
             can refuse too. Run with sudo on the host."
                .into()
        }
        libc::EMFILE | libc::ENFILE => {
            "Plain capture needs a file for each thread on each CPU. Raise the hard limit (ulimit -Hn), \
             or use assisted capture, which is the default for root."
                .into()
        }
        libc::ENOSYS | libc::ENODEV | libc::ENOENT => {
            "This kernel or sandbox has no perf events. Use a kernel built with CONFIG_PERF_EVENTS.".into()
        }
        _ => String::from("The kernel may be too old; Linux 5.10 and later are supported."),
    };
    anyhow!("cannot open a perf event: {error}\n{remedy}")
}

pub fn lacks_perf_event_controller(scope: &Scope, cpu: Cpu) -> bool {
    let Scope::Cgroup(directory, _) = scope else { return false };
    PerfEvent::open(&attr::dummy(), Watched::Cgroup(directory.as_fd()), Some(cpu))
        .is_err_and(|error| error.raw_os_error() == Some(libc::ENOENT))
}

fn without_controller(cgroup: &Path) -> String {
    let separate = Path::new("/sys/fs/cgroup/perf_event");
    let root = cgroup.ancestors().filter(|path| path.join("cgroup.subtree_control").exists()).last();
    let remedy = match root.filter(|_| !separate.exists()) {
        // The unified hierarchy gives it to every cgroup as soon as its root has enabled any other.
        Some(root) => {
            format!("Turn it on with: echo +pids > {}/cgroup.subtree_control", printable_path(root))
        }
        None if separate.exists() => format!("Give the cgroup under {}", separate.display()),
        None => "Give the cgroup in a hierarchy that has one".into(),
    };
    format!("That cgroup has no perf_event controller. {remedy}; or select its processes with -p.")
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER: Permissions =
        Permissions { paranoid: Some(2), has_perfmon: false, has_sys_admin: false, under_seccomp: false };

    fn message(errno: i32, permissions: Permissions) -> String {
        explain(&io::Error::from_raw_os_error(errno), &Scope::Machine, permissions).to_string()
    }

    #[test]
    fn each_cause_has_its_own_remedy() {
        let debian = Permissions { paranoid: Some(3), has_perfmon: true, ..USER };
        assert!(message(libc::EACCES, debian).contains("sysctl kernel.perf_event_paranoid=2"));
        assert!(message(libc::EACCES, USER).contains("sysctl kernel.perf_event_paranoid=0"));
        assert!(message(libc::EPERM, Permissions { under_seccomp: true, ..USER }).contains("seccomp"));
        assert!(message(libc::EMFILE, USER).contains("ulimit"));
    }
}
