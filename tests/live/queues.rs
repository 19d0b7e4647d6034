//! Queues for a resource that look like waits for work, and the waits for work that look like them.

use std::io::Write;
use std::net::TcpStream;

use crate::support::diagnosis::Diagnosis;
use crate::support::precedence::{take_precedence, turn_to_be_busy};
use crate::support::programs::{build_go, free_port, get, pythons, system_go, wait_for_port};
use crate::support::runtimes::{Language, SYSTEM_PYTHON, require_interpreters};
use crate::support::sampling::at_once;
use crate::support::{Capture, Lab, Running, installed, representative, require_installed, run};

const PROGRAM: &str = "$FIXTURES/programs/queues.py";

/// `function` is the one that is blamed for the target's queue, if it has one.
#[track_caller]
fn assert_queue(lab: &Lab, name: &str, target: &Running, function: Option<&str>) {
    let diagnosis = Diagnosis::of(lab, target, 1.0);
    let found =
        Vec::from_iter(diagnosis.own_troubles().map(|finding| (finding.kind(), finding.functions().pop())));
    assert_eq!(found, function.map(|function| ("queue", Some(function))).as_slice(), "{name}: {diagnosis:?}");
}

fn in_threads_and_tasks() {
    require_interpreters("python");
    let lab = Lab::with_bpf();
    let _turn = turn_to_be_busy();
    let cases = [
        ("idle-beside-a-pool", None),
        ("steady-jobs", None),
        ("drained", Some("work_with_a_pool")),
        ("turns", Some("take_turns")),
        ("tasks-idle", None),
        ("tasks-limited", Some("limited")),
        ("idle", None),
        ("idle-in-sessions", None),
        ("drained-in-handler", Some("handle")),
        ("drained-in-thread", Some("handle")),
        ("drained-in-executor", Some("handle")),
        ("tasks-drained", Some("consume")),
    ];
    for some in representative(6, cases).chunks(3) {
        at_once(some, |&(name, function)| {
            assert_queue(
                &lab,
                name,
                &lab.start_asleep(&format!("{SYSTEM_PYTHON} {PROGRAM} {name}")),
                function,
            );
        });
    }
}

/// Workers that are replaced all the time have each run for longer than the process whose tasks queue.
fn tasks_are_read_in_the_processes_that_are_left() {
    require_interpreters("python");
    let lab = Lab::with_bpf();
    take_precedence();
    let workers = format!("while {SYSTEM_PYTHON} -S -c 'sum(range(3_000_000))'; do :; done");
    let target = lab.start(&format!("sh -c \"{workers} & exec {SYSTEM_PYTHON} {PROGRAM} tasks-limited\""));
    let diagnosis = Diagnosis::of(&lab, &target, 1.0);
    let queue = diagnosis.findings().find(|finding| finding.kind() == "queue");
    assert_eq!(queue.and_then(|queue| queue.functions().pop()), Some("limited"), "{diagnosis:?}");
}

fn a_worker_that_has_its_job_is_not_idle_in_any_python() {
    require_interpreters("python");
    let lab = Lab::with_bpf();
    let start = |python: &str, case| lab.start_asleep(&format!("{python} {PROGRAM} {case}"));
    let cases = [("drained", 6), ("idle-beside-a-pool", 0)];
    at_once(cases, |(case, waiters)| {
        let target = start(SYSTEM_PYTHON, case);
        let profile = run(
            &mut lab.profiler(Capture::Bpf, &format!("--off-cpu --hide-idle -t 0.5 -p {}", target.pid()))
        );
        match waiters {
            0 => assert!(
                !profile.stdout.contains("work_with_a_pool") && profile.stderr.contains("idle"),
                "{}{}",
                profile.stdout,
                profile.stderr
            ),
            _ => profile.assert_threads_wait_throughout(waiters, "work_with_a_pool", case),
        }
    });
    for python in pythons().chain(installed("python3.8/bin/python")) {
        for (case, waiters) in cases {
            let target = start(&python, case);
            let dump = lab.dump(&format!("-p {}", target.pid()));
            let busy = dump.list("threads").iter().filter(|thread| thread["idle"] == false).count();
            assert_eq!(busy, waiters as usize, "{python} {case}: {dump:?}");
        }
    }
}

fn in_gunicorns_threads_and_greenlets() {
    require_installed("gunicorn /usr/lib/python3/dist-packages/gevent");
    let lab = Lab::with_bpf();
    lab.sh("cp $FIXTURES/programs/queues_site.py .");
    let pages = representative(2, [("/pool", Some("site")), ("/news", None), ("/permit", Some("site"))]);
    for worker in ["--threads 8", "-k gevent"] {
        at_once(&pages, |&(path, function)| {
            let port = free_port();
            let server = Running::start(
                &mut lab.shell(&format!("exec gunicorn {worker} -b 127.0.0.1:{port} queues_site:site")),
            );
            wait_for_port(port);
            get(port, "/");
            let _clients = [(); 4].map(|()| {
                let mut client = TcpStream::connect(("127.0.0.1", port)).unwrap();
                write!(client, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
                client
            });
            server.wait_until_asleep();
            assert_queue(&lab, &format!("{worker} {path}"), &server, function);
        });
    }
}

fn goroutines_queue_only_at_one_channel_that_is_a_resource() {
    let lab = Lab::with_bpf();
    let cases = [
        ("pool", Some("main.handle")),
        ("own", None),
        ("shutdown", None),
        ("ticker", None),
        ("generators", None),
    ];
    build_go(&lab, &system_go(), "", "channels");
    at_once(representative(3, cases), |(name, function)| {
        assert_queue(&lab, name, &lab.start_asleep(&format!("./channels {name}")), function);
    });
}

fn tasks_that_are_not_read_are_said_to_be() {
    let Some(node) = Language::Node.usual() else { return };
    let lab = Lab::with_bpf();
    take_precedence();
    let target = lab.start(&format!("{} $FIXTURES/programs/troubles.js serve {}", node.command, free_port()));
    let said = lab.sh(&format!("$PROFILE diagnose -t 0.3 -p {}", target.pid())).stdout;
    assert!(said.contains("Not looked at: requests that queue in an event loop of "), "{said}");
}

crate::tests! {
    #[sleeps] #[slow] in_threads_and_tasks,
    tasks_are_read_in_the_processes_that_are_left,
    a_worker_that_has_its_job_is_not_idle_in_any_python,
    #[sleeps] #[slow] in_gunicorns_threads_and_greenlets,
    #[sleeps] goroutines_queue_only_at_one_channel_that_is_a_resource,
    tasks_that_are_not_read_are_said_to_be,
}
