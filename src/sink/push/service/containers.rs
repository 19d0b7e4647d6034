//! The names of containers, from files that their runtimes keep. No daemon is asked.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use serde_json::Value;

use crate::host::host;

#[derive(Clone, Debug)]
pub struct Container {
    pub name: String,
    pub service: String,
    /// Compose names a service only within its project.
    pub project: Option<String>,
    pub pod: Option<Pod>,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub name: String,
    pub namespace: String,
}

pub struct Containers {
    root: PathBuf,
    by_id: FxHashMap<String, Option<Container>>,
    /// These keep their names for one more period, since a container's files may go before its last samples are sent.
    earlier: FxHashMap<String, Option<Container>>,
}

impl Containers {
    pub fn under(root: &Path) -> Self {
        Self { root: root.into(), by_id: FxHashMap::default(), earlier: FxHashMap::default() }
    }

    pub fn end_period(&mut self) {
        self.earlier = std::mem::take(&mut self.by_id);
    }

    pub fn get(&mut self, id: &str) -> Option<&Container> {
        let find = || {
            let known = self.earlier.remove(id).flatten();
            known.or_else(|| of_kubelet(&self.root, id)).or_else(|| of_docker(&self.root, id))
        };
        self.by_id.entry(id.into()).or_insert_with(find).as_ref()
    }
}

/// The kubelet links each container's log as `POD_NAMESPACE_CONTAINER-ID.log`.
fn of_kubelet(root: &Path, id: &str) -> Option<Container> {
    let ending = format!("-{id}.log");
    host().names_in(root.join("var/log/containers")).find_map(|link| {
        let (pod, rest) = link.strip_suffix(&ending)?.split_once('_')?;
        let (namespace, name) = rest.split_once('_')?;
        let pod = Pod { name: pod.into(), namespace: namespace.into() };
        Some(Container {
            name: name.into(),
            service: format!("{namespace}/{name}"),
            project: None,
            pod: Some(pod),
        })
    })
}

fn of_docker(root: &Path, id: &str) -> Option<Container> {
    const SERVICE_LABELS: [&str; 2] = ["com.docker.compose.service", "com.docker.swarm.service.name"];
    let file = host().read(&root.join("var/lib/docker/containers").join(id).join("config.v2.json")).ok()?;
    let settings: Value = serde_json::from_slice(&file).ok()?;
    let name = settings["Name"].as_str()?.trim_start_matches('/');
    let service = SERVICE_LABELS.iter().find_map(|label| settings["Config"]["Labels"][label].as_str());
    let project = settings["Config"]["Labels"]["com.docker.compose.project"].as_str().map(String::from);
    Some(Container { name: name.into(), service: service.unwrap_or(name).into(), project, pod: None })
}
