//! What the path of a cgroup says, in the spellings of systemd, Docker, Podman, containerd, CRI-O and LXC.

#[derive(Debug, Default, PartialEq, Eq)]
pub struct CgroupPath<'a> {
    pub container_id: Option<&'a str>,
    pub lxc_name: Option<&'a str>,
    pub pod_uid: Option<String>,
    /// This is the innermost systemd service.
    pub unit: Option<&'a str>,
    /// The service manager of a user, such as `user@1000`, if the path is under one.
    pub user_manager: Option<&'a str>,
    /// This is the last part of a path that neither systemd nor a container runtime has made.
    pub own_name: Option<&'a str>,
}

impl<'a> CgroupPath<'a> {
    pub fn parse(path: &'a str) -> Self {
        let mut found = Self::default();
        let mut is_systemds = false;
        for part in path.split('/').filter(|part| !matches!(*part, "" | "..")) {
            found.container_id = container_id(part).or(found.container_id);
            found.lxc_name = part.strip_prefix("lxc.payload.").or(found.lxc_name);
            found.pod_uid = pod_uid(part).or(found.pod_uid);
            // A user's own service manager holds all that the user runs.
            match part.strip_suffix(".service") {
                Some(manager) if manager.starts_with("user@") => found.user_manager = Some(manager),
                Some(_) => found.unit = Some(part),
                None => {}
            }
            is_systemds |= [".slice", ".scope", ".service"].iter().any(|kind| part.ends_with(kind));
            found.own_name = Some(part);
        }
        let is_contained =
            found.container_id.is_some() || found.lxc_name.is_some() || found.pod_uid.is_some();
        found.own_name = found.own_name.filter(|_| !is_systemds && !is_contained);
        found
    }
}

fn container_id(part: &str) -> Option<&str> {
    const DIGITS: usize = 64;
    let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    // conmon watches over a container from outside it.
    Some(id).filter(|id| {
        id.len() == DIGITS && id.bytes().all(|c| c.is_ascii_hexdigit()) && !part.contains("conmon")
    })
}

/// A static pod has a hash without dashes in place of a UUID.
fn pod_uid(part: &str) -> Option<String> {
    let (_, uid) = part.split(".slice").next()?.rsplit_once("pod")?;
    let is_uid =
        matches!(uid.len(), 32 | 36) && uid.chars().all(|c| c.is_ascii_hexdigit() || "-_".contains(c));
    is_uid.then(|| uid.replace('_', "-"))
}
