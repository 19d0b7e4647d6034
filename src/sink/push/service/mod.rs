//! The service that a process is part of, under names that stay few.

mod cgroup_path;
mod containers;
mod names;

use std::path::Path;
use std::sync::LazyLock;
use std::time::Instant;

use regex::Regex;

use self::cgroup_path::CgroupPath;
use self::containers::Containers;
pub use self::names::{MAX_NAMES, PAST_THE_LIMIT};
use self::names::{Name, Names};
use crate::process::Placement;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    pub name: String,
    pub container: Option<String>,
    pub pod: Option<String>,
    pub namespace: Option<String>,
    pub unit: Option<String>,
}

pub struct Services {
    containers: Containers,
    names: Names,
    /// The instances of a template are one service, and its label tells them apart.
    units: Names,
}

impl Services {
    /// `root` is where the machine's `/var` is.
    pub fn under(root: &Path) -> Self {
        Self { containers: Containers::under(root), names: Names::default(), units: Names::default() }
    }

    pub fn is_full(&self) -> bool {
        self.names.is_full()
    }

    /// Returns the service of each placement of one period. They are named together, since two may have one short name.
    pub fn of_period<'a>(&mut self, placements: impl Iterator<Item = &'a Placement>) -> Vec<Service> {
        let now = Instant::now();
        let found = Vec::from_iter(placements.map(|placement| self.meet(placement, now)));
        self.containers.end_period();
        found.into_iter().map(|(name, rest)| Service { name: self.names.of(&name), ..rest }).collect()
    }

    /// Returns the service's name, and the rest of it.
    fn meet(&mut self, Placement { cgroup, program }: &Placement, now: Instant) -> (Name, Service) {
        const SHORT_ID: usize = 12;
        let path = CgroupPath::parse(cgroup);
        if let Some(container) = path.container_id.and_then(|id| self.containers.get(id)).cloned() {
            let (pod, namespace) = container.pod.map(|pod| (pod.name, pod.namespace)).unzip();
            let is_declared = pod.is_some() || container.service != container.name;
            let name = if is_declared {
                Name::whole(&container.service)
            } else {
                Name::numbered(&container.service)
            };
            let name = name.within(container.project.as_deref());
            self.names.meet(&name, !is_declared, now);
            return (name, Service { container: Some(container.name), pod, namespace, ..Service::default() });
        }
        // The unit above a container is its runtime's.
        let unit = path.unit.filter(|_| path.container_id.is_none()).map(lasting_name);
        let name = match (&unit, path.lxc_name, path.own_name) {
            (Some(unit), ..) => name_of_unit(unit).within(path.user_manager).within(path.lxc_name),
            (None, Some(name), _) => Name::numbered(name),
            (None, None, Some(last)) => Name {
                full: cgroup.trim_start_matches("/..").trim_matches('/').into(),
                ..Name::numbered(last)
            },
            (None, None, None) => Name::numbered(program),
        };
        self.names.meet(&name, true, now);
        let service = Service {
            container: path.container_id.map(|id| &id[..SHORT_ID]).or(path.lxc_name).map(String::from),
            pod: path.pod_uid,
            unit: unit.map(|unit| self.label_of_unit(unit, now)),
            ..Service::default()
        };
        (name, service)
    }

    fn label_of_unit(&mut self, unit: String, now: Instant) -> String {
        let name = Name::whole(&unit);
        self.units.meet(&name, true, now);
        self.units.of(&name)
    }
}

/// systemd makes up a name for each unit of `systemd-run`, and for each connection to a socket. This gives a pattern for
/// those, such as systemctl takes too.
fn lasting_name(unit: &str) -> String {
    static MADE_UP: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(
            r"^(?:(run)-(?:r[0-9a-f]{8,}|u[0-9]+|p[0-9]+-i[0-9]+)|(.*@)[0-9]+-.*[0-9]-.*[0-9])\.service$",
        )
        .ok()
    });
    MADE_UP.as_ref().map_or(unit.into(), |made_up| made_up.replace(unit, "$1$2*.service").into())
}

/// Instances that are only numbered are copies of one service. Those with names may be different ones, as under `uwsgi@`.
fn name_of_unit(unit: &str) -> Name {
    let name = unit.trim_end_matches(".service").trim_end_matches('*');
    match name.split_once('@') {
        Some((template, instance)) if instance.bytes().all(|byte| byte.is_ascii_digit()) => {
            Name::numbered(template)
        }
        Some((template, _)) => Name { full: name.into(), ..Name::numbered(template) },
        None => Name::numbered(name),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use rustc_hash::FxHashSet;

    use super::names::MAX_IN_FAMILY;
    use super::*;

    const UID: &str = "0f3c5a52-7d1e-4b8a-9c60-2e4f6a8b0c1d";

    fn placed(cgroup: &str) -> Placement {
        Placement { cgroup: cgroup.into(), program: "prog".into() }
    }

    fn names(services: &mut Services, cgroups: &[impl AsRef<str>]) -> Vec<String> {
        let placements = Vec::from_iter(cgroups.iter().map(|cgroup| placed(cgroup.as_ref())));
        services.of_period(placements.iter()).into_iter().map(|service| service.name).collect()
    }

    /// Gives the name, container, pod, namespace and unit.
    fn described(services: &mut Services, cgroup: &str) -> String {
        let found = services.of_period([&placed(cgroup)].into_iter()).remove(0);
        let rest = [found.container, found.pod, found.namespace, found.unit];
        format!("{} {}", found.name, rest.map(|label| label.unwrap_or("-".into())).join(" "))
    }

    #[test]
    fn units_and_plain_cgroups_are_named_without_their_serial_numbers() {
        let mut services = Services::under(Path::new("/nowhere"));
        for (cgroup, expected) in [
            ("", "prog - - - -"),
            ("/../../system.slice/nginx.service/workers", "nginx - - - nginx.service"),
            ("/system.slice/php8.2-fpm.service", "php8.2-fpm - - - php8.2-fpm.service"),
            (
                "/system.slice/db.slice/postgresql@15-main.service",
                "postgresql - - - postgresql@15-main.service",
            ),
            ("/system.slice/sshd@7-10.0.0.1:22-10.0.0.2:51234.service", "sshd - - - sshd@*.service"),
            ("/system.slice/run-r9f2c41d07be34a55.service", "run - - - run*.service"),
            ("/system.slice/redis@6379.service", "redis - - - redis@6379.service"),
            ("/web-8080", "web-8080 - - - -"),
            ("/123456", "123456 - - - -"),
            ("/system.slice/memcached@11211.service", "memcached - - - memcached@11211.service"),
            ("/user.slice/user-1000.slice/session-42.scope", "prog - - - -"),
            ("/user.slice/user-1000.slice/user@1000.service/app.slice/x.scope", "prog - - - -"),
            ("/jobs/job_48213", "job - - - -"),
            ("/lxc.payload.web/system.slice/cron.service", "cron web - - cron.service"),
        ] {
            assert_eq!(described(&mut services, cgroup), expected);
        }
    }

    #[test]
    fn containers_go_by_their_names_where_a_file_has_them() {
        let root = tempfile::tempdir().unwrap();
        let [pods, dockers, unknown] = ["a1", "b2", "c3"].map(|digits| digits.repeat(32));
        let (logs, docker) = (
            root.path().join("var/log/containers"),
            root.path().join("var/lib/docker/containers").join(&dockers),
        );
        [&logs, &docker].iter().for_each(|directory| fs::create_dir_all(directory).unwrap());
        fs::write(logs.join(format!("cart-7d9f-x2k_shop_cart-api-{pods}.log")), "").unwrap();
        let settings = r#"{"Name":"/app-web-1","Config":{"Labels":{"com.docker.compose.service":"web"}}}"#;
        fs::write(docker.join("config.v2.json"), settings).unwrap();
        let (mut services, slice) =
            (Services::under(root.path()), format!("kubepods-burstable-pod{}.slice", UID.replace('-', "_")));
        let unnamed_pod = format!("prog c3c3c3c3c3c3 {UID} - -");
        for (cgroup, expected) in [
            (
                format!("/kubepods.slice/{slice}/cri-containerd-{pods}.scope"),
                "shop/cart-api cart-api cart-7d9f-x2k shop -",
            ),
            (format!("/kubepods/besteffort/pod{UID}/{unknown}"), &*unnamed_pod),
            (format!("/system.slice/containerd.service/{slice}:cri-containerd:{unknown}"), &unnamed_pod),
            (format!("/machine.slice/libpod-conmon-{unknown}.scope"), "prog - - - -"),
            (format!("/system.slice/docker-{dockers}.scope"), "web app-web-1 - - -"),
        ] {
            assert_eq!(described(&mut services, &cgroup), expected);
        }
        fs::remove_dir_all(docker).unwrap();
        assert_eq!(described(&mut services, &format!("/docker/{dockers}")), "web app-web-1 - - -");
    }

    #[test]
    fn different_services_never_share_a_name() {
        for (cgroups, expected) in [
            (["/pr-10234/web", "/pr-10234/db"], ["web", "db"]),
            (["/pr-10234/web", "/pr-10235/web"], ["pr-10234/web", "pr-10235/web"]),
            (["/pr-10234-web.service", "/pr-10234-db.service"], ["pr-10234-web", "pr-10234-db"]),
            (["/app-3fa9c1d2-web", "/app-3fa9c1d2-db"], ["app-3fa9c1d2-web", "app-3fa9c1d2-db"]),
            (["/redis-16379.service", "/redis-26379.service"], ["redis-16379", "redis-26379"]),
            (["/api-u1.service", "/api-u2.service"], ["api-u1", "api-u2"]),
            (["/uwsgi@shop.service", "/uwsgi@blog.service"], ["uwsgi@shop", "uwsgi@blog"]),
            (["/app.service", "/user@1000.service/app.service"], ["app", "user@1000/app"]),
            (["/lxc.payload.a/app.service", "/lxc.payload.b/app.service"], ["a/app", "b/app"]),
            // These are copies of one.
            (["/worker@1.service", "/worker@2.service"], ["worker", "worker"]),
            (["/run-u12.service", "/run-p4821-i5121.service"], ["run", "run"]),
        ] {
            assert_eq!(names(&mut Services::under(Path::new("/nowhere")), &cgroups), expected);
        }
    }

    #[test]
    fn pods_and_compose_projects_keep_their_numbers() {
        let root = tempfile::tempdir().unwrap();
        let (logs, id) = (root.path().join("var/log/containers"), |number: usize| format!("{number:064x}"));
        fs::create_dir_all(&logs).unwrap();
        let mut expected = Vec::new();
        for (namespace, name) in (10234..10274).flat_map(|number| [(number, "web"), (number, "db")]) {
            fs::write(logs.join(format!("x_pr-{namespace}_{name}-{}.log", id(expected.len()))), "").unwrap();
            expected.push(format!("pr-{namespace}/{name}"));
        }
        for project in ["shop", "blog"] {
            let directory = root.path().join("var/lib/docker/containers").join(id(expected.len()));
            let labels = serde_json::json!({"com.docker.compose.service": "db", "com.docker.compose.project": project});
            let settings =
                serde_json::json!({"Name": format!("/{project}-db-1"), "Config": {"Labels": labels}});
            fs::create_dir_all(&directory).unwrap();
            fs::write(directory.join("config.v2.json"), settings.to_string()).unwrap();
            expected.push(format!("{project}/db"));
        }
        let cgroups = Vec::from_iter((0..expected.len()).map(|number| format!("/any/{}", id(number))));
        assert_eq!(names(&mut Services::under(root.path()), &cgroups), expected);
    }

    #[test]
    fn jobs_that_come_and_go_end_up_under_a_pattern_and_leave_room_for_others() {
        for (cgroup, pattern) in
            [("/job-N", "job*"), ("/ci-N-build.service", "ci-*-build"), ("/job_N/task", "task*")]
        {
            let mut services = Services::under(Path::new("/nowhere"));
            let jobs =
                Vec::from_iter((40_000..42_000).map(|number| cgroup.replace('N', &number.to_string())));
            let found = names(&mut services, &jobs);
            assert_eq!((FxHashSet::from_iter(&found).len(), &*found[1999]), (MAX_IN_FAMILY + 1, pattern));
            assert_eq!(described(&mut services, "/web.service"), "web - - - web.service");
        }
    }

    #[test]
    fn names_are_bounded_and_the_first_ones_stay() {
        let mut services = Services::under(Path::new("/nowhere"));
        let cgroups = (0..2000).map(|number| format!("/x{}y{}", number / 50, number % 50));
        let names = FxHashSet::from_iter(cgroups.map(|cgroup| described(&mut services, &cgroup)));
        assert_eq!(names.len(), MAX_NAMES + 1);
        assert_eq!(described(&mut services, "/x0y0"), "x0y0 - - - -");
    }
}
