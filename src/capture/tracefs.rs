//! The kernel's list of tracepoints.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::elf::own_path;

pub struct Tracefs {
    root: PathBuf,
    /// A mount that is attached nowhere, and ends with this descriptor.
    _mount: Option<OwnedFd>,
}

impl Tracefs {
    pub fn open() -> Result<Self> {
        let mut usual = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].map(PathBuf::from).into_iter();
        if let Some(root) = usual.find(|root| fs::File::open(root.join("available_events")).is_ok()) {
            return Ok(Self { root, _mount: None });
        }
        let mount = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)
        });
        let mount = mount.ok().with_context(|| {
            let remedy = crate::machine::rights::after_refusal("CAP_SYS_ADMIN");
            format!("tracepoints need tracefs, which cannot be read or mounted\n{remedy}. The kernel needs CONFIG_EVENT_TRACING.")
        })?;
        Ok(Self { root: own_path(&mount), _mount: Some(mount) })
    }

    fn lines(&self, file: &str) -> Vec<String> {
        fs::read_to_string(self.root.join(file)).unwrap_or_default().lines().map(String::from).collect()
    }

    /// Gives each as `GROUP:NAME`.
    pub fn tracepoints(&self) -> Vec<String> {
        let mut names = self.lines("available_events");
        names.sort_unstable();
        names
    }

    pub fn id(&self, tracepoint: &str) -> Option<u64> {
        self.lines(&format!("events/{}/id", tracepoint.replace(':', "/"))).first()?.parse().ok()
    }

    pub fn format(&self, tracepoint: &str) -> Vec<String> {
        self.lines(&format!("events/{}/format", tracepoint.replace(':', "/")))
    }
}
