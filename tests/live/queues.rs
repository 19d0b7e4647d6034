//! Queues for a resource that look like waits for work, and the waits for work that look like them.

use std::io::Write;
use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use crate::support::programs::{free_port, get, pythons, wait_for_port};
use crate::support::{Lab, Running, assert_within, installed, require_installed};

const PROGRAM: &str = "$FIXTURES/programs/queues.py";

/// Each target has its name, and the function of its queue if it has one. They mostly sleep, so all are watched at once.
#[track_caller]
fn assert_queues(lab: &Lab, targets: &[(&str, &Running, Option<&str>)]) {
    let watch = |(_, target, _): &(_, &Running, _)| {
        Running::start(
            &mut lab.shell(&format!("$PROFILE diagnose --json -t 1 --children -p {}", target.pid())),
        )
    };
    for (watcher, (name, _, function)) in Vec::from_iter(targets.iter().map(watch)).into_iter().zip(targets) {
        let diagnosis: Value = serde_json::from_str(&watcher.finish().stdout).unwrap();
        // The watchers themselves take the CPUs from a target.
        let findings = diagnosis["findings"].as_array().unwrap().iter();
        let findings =
            Vec::from_iter(findings.filter(|one| one["kind"] != "starved" && one["kind"] != "lock"));
        let is_right = match (&findings[..], function) {
            ([], None) => true,
            ([only], Some(function)) => {
                only["kind"] == "queue" && only["stack"].to_string().contains(function)
            }
            _ => false,
        };
        assert!(is_right, "{name}: {diagnosis:#}");
    }
}

fn in_threads_and_tasks() {
    require_installed("python3");
    let lab = Lab::with_bpf();
    let cases = [
        ("idle", None),
        ("idle-beside-a-pool", None),
        ("idle-in-sessions", None),
        ("steady-jobs", None),
        ("tasks-idle", None),
        ("drained", Some("work_with_a_pool")),
        ("drained-in-handler", Some("handle")),
        ("drained-in-thread", Some("handle")),
        ("drained-in-executor", Some("handle")),
        ("turns", Some("take_turns")),
        ("tasks-limited", Some("limited")),
        ("tasks-drained", Some("consume")),
    ];
    for some in cases.chunks(4) {
        let start = |(name, _): &(&str, _)| lab.start(&format!("/usr/bin/python3 {PROGRAM} {name}"));
        let targets = Vec::from_iter(some.iter().map(start));
        let named = some.iter().zip(&targets).map(|(&(name, function), target)| (name, target, function));
        assert_queues(&lab, &Vec::from_iter(named));
    }
}

fn a_worker_that_has_its_job_is_not_idle_in_any_python() {
    let lab = Lab::with_bpf();
    let start = |python: &str, case| lab.start(&format!("{python} {PROGRAM} {case}"));
    let cases = [("drained", 6.0), ("idle-beside-a-pool", 0.0)];
    for (case, waiters) in cases {
        let target = start("/usr/bin/python3", case);
        let kept =
            lab.sh(&format!("$PROFILE -f --off-cpu --hide-idle -t 0.3 -p {} || true", target.pid())).stdout;
        let weights = kept.lines().filter(|line| line.contains("work_with_a_pool"));
        let seconds: f64 =
            weights.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() / 1e6).sum();
        assert_within(seconds + 1.0, 0.3 * waiters + 1.0, 0.08, (case, &kept));
    }
    for python in pythons().chain(installed("python3.8/bin/python")) {
        for (case, waiters) in cases {
            let target = start(&python, case);
            let dump = lab.dump(&format!("-p {}", target.pid()));
            let busy = dump.list("threads").iter().filter(|thread| thread["idle"] == false).count();
            assert_eq!(busy as f64, waiters, "{python} {case}: {dump:?}");
        }
    }
}

fn in_gunicorns_threads_and_greenlets() {
    require_installed("gunicorn /usr/lib/python3/dist-packages/gevent");
    let lab = Lab::with_bpf();
    lab.sh("cp $FIXTURES/programs/queues_site.py .");
    let pages = [("/pool", Some("site")), ("/permit", Some("site")), ("/news", None)];
    for worker in ["--threads 8", "-k gevent"] {
        let servers = pages.map(|(path, _)| {
            let port = free_port();
            let server = Running::start(
                &mut lab.shell(&format!("exec gunicorn {worker} -b 127.0.0.1:{port} queues_site:site")),
            );
            wait_for_port(port);
            get(port, "/");
            let clients = [(); 4].map(|()| {
                let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
                write!(client, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
                client
            });
            (server, clients)
        });
        sleep(Duration::from_millis(200));
        let named =
            pages.iter().zip(&servers).map(|(&(path, function), (server, _))| (path, server, function));
        assert_queues(&lab, &Vec::from_iter(named));
    }
}

fn goroutines_queue_only_at_one_channel_that_is_a_resource() {
    require_installed("go");
    let lab = Lab::with_bpf();
    let cases = [
        ("pool", Some("main.handle")),
        ("own", None),
        ("shutdown", None),
        ("ticker", None),
        ("generators", None),
    ];
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache");
    lab.sh(&format!("GOCACHE={cache} go build $FIXTURES/programs/channels.go"));
    let targets = cases.map(|(name, _)| lab.start(&format!("./channels {name}")));
    let named = cases.iter().zip(&targets).map(|(&(name, function), target)| (name, target, function));
    assert_queues(&lab, &Vec::from_iter(named));
}

fn tasks_that_are_not_read_are_said_to_be() {
    let Some(node) = installed("node24/bin/node") else { return };
    let lab = Lab::with_bpf();
    let target = lab.start(&format!("{node} $FIXTURES/programs/troubles.js serve {}", free_port()));
    let said = lab.sh(&format!("$PROFILE diagnose -t 0.3 -p {}", target.pid())).stdout;
    assert!(said.contains("Not looked at: requests that queue in an event loop of "), "{said}");
}

crate::tests! {
    in_threads_and_tasks,
    a_worker_that_has_its_job_is_not_idle_in_any_python,
    in_gunicorns_threads_and_greenlets,
    goroutines_queue_only_at_one_channel_that_is_a_resource,
    tasks_that_are_not_read_are_said_to_be,
}
