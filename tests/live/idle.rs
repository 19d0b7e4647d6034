//! `--hide-idle` keeps the waits for locks, and hides the waits for work.

use crate::harness::figures::assert_time;
use crate::locks::blocked_postgres;
use crate::support::dump::Dump;
use crate::support::precedence::take_precedence;
use crate::support::programs::{javas, pythons};
use crate::support::{Capture, Finished, Lab, bounds, representative, require_installed, run};

/// Each of `locks` is in the stack of one thread that waits throughout. All other waiting is idle.
#[track_caller]
fn assert_only_locks_remain(lab: &Lab, capture: Capture, target: &str, locks: &[&str]) -> Finished {
    let all = lab.profile(capture, &format!("--off-cpu -t 0.3 {target}"));
    let idle_threads = all.stacks().total() / all.recorded_micros() - locks.len() as f64;
    let profile = lab.profile(capture, &format!("--off-cpu --hide-idle -t 0.4 {target}"));
    let (kept, recorded) = (profile.stacks().without_runnable(), profile.recorded_micros());
    for lock in locks {
        assert_time(kept.weight_where(|stack| stack.contains(lock)), recorded, (capture, lock, &kept));
    }
    let others = kept.weight_where(|stack| !locks.iter().any(|lock| stack.contains(lock))) / recorded;
    assert!(idle_threads > 3.0 && others < 0.05 * idle_threads, "{capture:?}: {others} threads in {kept:?}");
    profile
}

#[track_caller]
fn assert_heaviest_hidden(profile: &Finished, threads: f64, asker: &str) {
    let micros = profile.stated_micros(&format!("hidden as idle: (.*) in {}", regex::escape(asker)));
    assert_time(micros, threads * profile.recorded_micros(), &profile.stderr);
}

fn in_c() {
    let lab = Lab::new();
    lab.build("locks");
    let target = lab.start("./locks");
    target.wait_until_asleep();
    for capture in lab.captures() {
        let locks = ["on_mutex", "on_rwlock", "on_semaphore", "on_condition"];
        let profile = assert_only_locks_remain(&lab, capture, &format!("-p {}", target.pid()), &locks);
        assert_heaviest_hidden(&profile, 2.0, "next_job, ");
    }
}

const PYTHON_LOCKS: [&str; 5] =
    ["on_lock", "on_reentrant_lock", "on_semaphore", "on_future", "get_connection"];

fn in_python() {
    let lab = Lab::with_bpf();
    for python in pythons() {
        let target = lab.start(&format!("{python} $FIXTURES/programs/locks.py held 600"));
        target.wait_until_asleep();
        let profile =
            assert_only_locks_remain(&lab, Capture::Bpf, &format!("-p {}", target.pid()), &PYTHON_LOCKS);
        assert_heaviest_hidden(&profile, 4.0, "_worker (thread.py:");
    }
}

fn waits_that_end_with_their_process_keep_their_names() {
    require_installed("python3");
    let lab = Lab::with_bpf();
    let stacks = lab
        .sh("$PROFILE -f --off-cpu --hide-idle -- /usr/bin/python3 $FIXTURES/programs/locks.py held 1.5")
        .stacks();
    for lock in PYTHON_LOCKS {
        // The process ends 1.5 s after it has begun to start its threads.
        assert!(stacks.weight_where(|stack| stack.contains(lock)) > 1e6, "{lock}: {stacks:?}");
    }
}

fn the_gil_is_a_lock_even_where_it_has_no_name() {
    require_installed("python3");
    let lab = Lab::new();
    let target = lab.start("/usr/bin/python3 $FIXTURES/programs/locks.py gil 30");
    for capture in lab.captures() {
        let profile = Lab::profile_for_cpu(&mut lab.profiler(capture, "--off-cpu --hide-idle"), &target, 0.3);
        let (stacks, recorded) = (profile.stacks(), profile.recorded_micros());
        // Three threads lack it at any time, and the fourth may wait for a CPU.
        let for_the_gil = stacks.total() - stacks.weight("PyThread_acquire_lock_timed");
        assert!((2.85..4.0).contains(&(for_the_gil / recorded)), "{capture:?}: {stacks:?}");
        let in_its_calls = stacks.weight_where(|stack| {
            ["pthread_cond_", "pthread_mutex_", "[runnable]"].iter().any(|part| stack.contains(part))
        });
        assert!((2.85..4.0).contains(&(in_its_calls / recorded)), "{capture:?}: {stacks:?}");
        assert!(stacks.weight("pthread_cond_timedwait") > 1.5 * recorded, "{capture:?}: {stacks:?}");
    }
}

fn in_java() {
    let lab = Lab::new();
    take_precedence();
    for (java, _) in javas(&lab) {
        let target = lab.start(&format!("{java} Locks"));
        for capture in lab.usual_captures() {
            let locks = [
                "Locks.onLock",
                "Locks.onReadLock",
                "Locks.onMonitor",
                "Locks.onSemaphore",
                "Locks.onFuture",
            ];
            assert_only_locks_remain(&lab, capture, &format!("-p {}", target.pid()), &locks)
                .assert_says("in java.util.concurrent.ThreadPoolExecutor.getTask");
        }
    }
}

fn in_postgresql() {
    let lab = Lab::new();
    let (server, _sessions) = blocked_postgres(&lab, "");
    let target = format!("-p {} --children --pids", server.program.pid());
    for capture in lab.usual_captures() {
        let profile = assert_only_locks_remain(&lab, capture, &target, &["XactLockTableWait"]);
        let waited = profile.stacks().weight_where(|stack| stack.contains(" UPDATE waiting;"));
        assert_time(waited, profile.recorded_micros(), profile.stacks());
    }
}

/// Five threads queue in `handler` for a connection that a sixth has, and all other waiting is idle.
#[track_caller]
fn assert_the_queue_shows(lab: &Lab, program: &str, handler: &str) {
    let target = lab.start(program);
    let pid = target.pid();
    let profile = lab.profile(Capture::Bpf, &format!("--off-cpu --hide-idle -t 0.5 -p {pid}"));
    let kept = profile.stacks();
    let in_requests = kept.weight_where(|stack| stack.contains(handler));
    bounds::measured(in_requests, 6.0 * profile.recorded_micros())
        .allowing(0.08, "the time between requests")
        .assert(0.15, (program, &kept));
    let kept = kept.without_runnable();
    assert!(
        kept.weight_where(|stack| !stack.contains(handler)) < 0.4 * profile.recorded_micros(),
        "{program}: {kept:?}"
    );

    let dump = lab.dump(&format!("-p {pid}"));
    let (busy, others): (Vec<_>, Vec<_>) =
        dump.list("threads").iter().partition(|thread| Dump::stack(thread).contains(handler));
    assert!(busy.len() >= 4 && busy.iter().all(|thread| thread["idle"] == false), "{program}: {dump:?}");
    assert!(others.iter().filter(|thread| thread["idle"] == true).count() >= 3, "{program}: {dump:?}");

    let said = lab.sh(&format!("$PROFILE diagnose -t 0.7 -p {pid}")).stdout;
    let first = said.lines().next().unwrap();
    assert!(first.starts_with("1. [queue] ") && said.contains(handler), "{program}: {said}");
}

fn a_queue_for_a_connection_is_never_idle() {
    require_installed("python3 ruby /usr/lib/python3/dist-packages/sqlalchemy");
    let lab = Lab::with_bpf();
    lab.build("pool");
    // Where threads wait for a CPU, the pool is not always in full use, and `diagnose` stays in doubt.
    take_precedence();
    assert_the_queue_shows(&lab, "./pool", "handle_request");
    for kind in representative(1, ["sqlalchemy", "semaphore", "queue"]) {
        assert_the_queue_shows(
            &lab,
            &format!("/usr/bin/python3 $FIXTURES/programs/pooled.py {kind}"),
            "handle_request",
        );
    }
    assert_the_queue_shows(&lab, "ruby $FIXTURES/programs/pool.rb", "handle_request");
    assert_the_queue_shows(&lab, &format!("{} Pool", javas(&lab)[0].0), "handleRequest");
}

fn goroutines_waits_are_said_to_be_out_of_sight() {
    require_installed("go");
    let lab = Lab::new();
    lab.build_once("go build $FIXTURES/programs/queued.go");
    let profile = run(&mut lab.profiler(lab.captures()[0], "--off-cpu --hide-idle -- ./queued"));
    profile.assert_says("goroutines' waits are not threads' waits");
    profile.assert_says("/debug/pprof/goroutine");
    assert!(profile.stacks().without_runnable().total() < 200e3, "{:?}", profile.stacks());
}

crate::tests! {
    #[sleeps] in_c,
    #[sleeps] in_python,
    #[sleeps] waits_that_end_with_their_process_keep_their_names,
    the_gil_is_a_lock_even_where_it_has_no_name,
    in_java,
    in_postgresql,
    #[sleeps] #[long] a_queue_for_a_connection_is_never_idle,
    #[sleeps] goroutines_waits_are_said_to_be_out_of_sight,
}
