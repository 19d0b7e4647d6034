//! Why the kernel refused a perf event, and what to do about it.

use std::io;

use anyhow::{Error, anyhow};

use crate::target::Scope;
use crate::target::machine::Permissions;

pub fn explain(error: &io::Error, scope: &Scope, permissions: Permissions) -> Error {
    let privileged = permissions.has_perfmon || permissions.has_sys_admin;
    let paranoid = permissions.paranoid.unwrap_or(2);
    let remedy = match error.raw_os_error().unwrap_or(0) {
        libc::EPERM | libc::ENOSYS if permissions.under_seccomp => {
            "A seccomp filter refuses perf_event_open. In Docker, add --cap-add PERFMON or \
             --security-opt seccomp=unconfined; or profile from the host."
                .into()
        }
        libc::EACCES | libc::EPERM if paranoid > 2 && !permissions.has_sys_admin => format!(
            "kernel.perf_event_paranoid is {paranoid}, which allows no profiling without CAP_SYS_ADMIN. \
             Run with sudo, or: sudo sysctl kernel.perf_event_paranoid=2"
        ),
        libc::EACCES | libc::EPERM if !privileged && scope.processes().is_none() => format!(
            "-a and --cgroup need privileges while kernel.perf_event_paranoid is {paranoid}. \
             Run with sudo or CAP_PERFMON, or: sudo sysctl kernel.perf_event_paranoid=0"
        ),
        libc::EACCES | libc::EPERM if !privileged => {
            "The target belongs to another user, or has more privileges. Run with sudo, or with CAP_PERFMON."
                .into()
        }
        libc::EACCES | libc::EPERM => {
            "Privileges inside a user namespace do not count, and a security module such as SELinux \
             can refuse too. Run with sudo on the host."
                .into()
        }
        libc::EMFILE | libc::ENFILE => {
            "Plain capture needs a file for each thread on each CPU. Raise the hard limit (ulimit -Hn), \
             or run with sudo and without --no-bpf."
                .into()
        }
        libc::ENOENT | libc::EBADF if matches!(scope, Scope::Cgroup(..)) => {
            "That cgroup hierarchy has no perf_event controller. Give the cgroup under \
             /sys/fs/cgroup/perf_event, or select its processes with -p."
                .into()
        }
        libc::ENOSYS | libc::ENODEV | libc::ENOENT => {
            "This kernel or sandbox has no perf events. Use a kernel built with CONFIG_PERF_EVENTS.".into()
        }
        _ => String::from("The kernel may be too old; Linux 5.15 and later are supported."),
    };
    anyhow!("cannot open a perf event: {error}\n{remedy}")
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
