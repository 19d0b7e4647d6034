//! `profile dump` on live processes, and on their cores where both have to agree.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::dump::Dump;
use crate::support::runtimes::{Interpreter, require_interpreters};
use crate::support::{
    Lab, Running, all_versions, debug_package, installed, require, require_installed, succeed, wait_until,
};

fn hung(lab: &Lab, arguments: &str) -> Running {
    lab.build("hung");
    lab.start_and_settle(&format!("./hung {arguments}"))
}

/// Gives each thread's functions, leaf first, by its id.
fn stacks_by_gdb(lab: &Lab, pid: u32) -> Vec<(u64, Vec<String>)> {
    let said = lab
        .sh(&format!(
            "{} gdb -batch -nx -p {pid} -ex 'set backtrace past-main' -ex 'thread apply all bt' 2> /dev/null",
            debug_package::shown()
        ))
        .stdout;
    let thread = |text: &str| {
        let tid = text.split_once("(LWP ")?.1.split(')').next()?.parse().ok()?;
        let function = |line: &str| line.split(" (").next()?.split_whitespace().last().map(String::from);
        Some((tid, text.lines().filter(|line| line.starts_with('#')).filter_map(function).collect()))
    };
    said.split("\nThread ").skip(1).filter_map(thread).collect()
}

fn a_deadlock_among_fifty_idle_threads_is_named_live_paused_and_from_a_core_with_gdbs_stacks() {
    require_installed("gdb");
    let lab = Lab::with_bpf();
    let target = hung(&lab, "deadlock 50");
    let ([live, dumped], by_gdb) = (lab.live_and_dumped(&target), stacks_by_gdb(&lab, target.pid()));
    assert_eq!(by_gdb.len(), 54);
    for source in [format!("{live} --no-bpf"), format!("{live} --pause"), live, dumped] {
        let said = lab.sh(&format!("{} $PROFILE dump --json {source} -u", debug_package::shown()));
        let dump = Dump::parse(&said.stdout, &said.stderr);
        dump.assert_transfer_and_audit_are_deadlocked();
        let idle = Vec::from_iter(dump.list("threads").iter().map(|thread| thread["idle"] == true));
        assert_eq!(idle, [vec![false; 4], vec![true; 50]].concat(), "{dump:?}");
        for (tid, theirs) in &by_gdb {
            let ours = &dump.list("threads").iter().find(|thread| thread["tid"] == *tid).unwrap()["frames"];
            let ours =
                Vec::from_iter(ours.as_array().unwrap().iter().map(|frame| frame["name"].as_str().unwrap()));
            // gdb shows a function by its inner name, and adds those that ended in a tail call.
            let plain = |name: &str| {
                name.replace("GI_", "").replace("libc_", "").trim_start_matches('_').replace("_impl", "")
            };
            let mut theirs = Vec::from_iter(theirs.iter().map(|name| plain(name)));
            let mut ours = Vec::from_iter(ours.into_iter().map(plain));
            theirs.retain(|name| name != "futex_abstimed_wait_cancelable64");
            [&mut ours, &mut theirs].into_iter().for_each(Vec::dedup);
            assert_eq!(ours, theirs, "{source}");
        }
        let text = lab.sh(&format!("$PROFILE dump {source}")).stdout;
        assert_eq!(text.lines().nth(2), Some("Deadlock of 2 threads:"), "{text}");
        assert!(text.contains("\n50 threads (hung) ") && text.matches("worker_loop").count() == 1, "{text}");
        assert_eq!(lab.sh(&format!("$PROFILE dump {source} -f --focus worker_loop")).stacks().total(), 50.0);
    }
}

fn the_target_does_not_notice_a_dump_of_a_thousand_threads() {
    let lab = Lab::with_bpf();
    let target = hung(&lab, "deadlock 1000");
    target.wait_until_asleep();
    let switches =
        || lab.sh(&format!("cat /proc/{}/task/*/status | grep ctxt_switches", target.pid())).stdout;
    let (before, dump) = (switches(), lab.dump(&format!("-p {}", target.pid())));
    assert_eq!(
        dump.with("threads", "[libc.so.6];[libc.so.6];worker_loop;pthread_cond_wait").len(),
        1000,
        "{dump:?}"
    );
    assert!(dump.list("threads").iter().all(|thread| thread["frames"][0]["kind"] == "kernel"), "{dump:?}");
    assert_eq!(before, switches());
}

fn each_kind_of_lock_has_its_owner_and_only_a_true_cycle_is_a_deadlock() {
    let lab = Lab::with_bpf();
    let dump_of = |mode| {
        let target = hung(&lab, mode);
        lab.dump(&format!("-p {}", target.pid()))
    };
    let waits = |dump: &Dump, frames| dump.thread_in(frames)["wait"]["text"].as_str().unwrap().to_owned();
    dump_of("kinds").assert_transfer_and_audit_are_deadlocked();

    let timed = dump_of("timed");
    assert!(
        timed.json["deadlocks"] == json!([]) && waits(&timed, "impatient").ends_with("with a timeout"),
        "{timed:?}"
    );

    let join = dump_of("join");
    let [main, reader] = ["main", "reader"].map(|frames| &join.thread_in(frames)["tid"]);
    assert_eq!(join.json["deadlocks"], json!([[main, reader]]), "{join:?}");
    assert_eq!(waits(&join, "writer"), format!("waits for read-write lock routes, held by thread {main}"));

    let others = dump_of("no-cycle");
    assert!(
        others.json["deadlocks"] == json!([]) && waits(&others, "queued").contains("which has ended"),
        "{others:?}"
    );
    assert_eq!(waits(&others, "writer"), "waits for read-write lock routes, held by readers");
    assert_eq!(others.thread_in("[libc.so.6];[libc.so.6];spinner")["state"], "running");

    let files = dump_of("files");
    assert!(
        files.list("deadlocks").len() == 1 && waits(&files, "flock").contains("/second, held by process"),
        "{files:?}"
    );
    let heir = dump_of("heir");
    assert!(heir.json["deadlocks"] == json!([]) && waits(&heir, "flock").ends_with("/left"), "{heir:?}");

    lab.build_with("hung", "-O2 -static -s");
    let stripped = dump_of("deadlock");
    assert_eq!(stripped.json["deadlocks"][0].as_array().map(Vec::len), Some(2), "{stripped:?}");
}

fn owners_are_found_without_symbols_without_root_and_in_a_container() {
    let lab = Lab::with_bpf();
    require(lab.allows_ptrace() && lab.has_namespaces());
    lab.build("hung");
    let target = Running::until_ready(&mut lab.unprivileged_shell("exec ./hung deadlock"));
    let said = succeed(&mut lab.unprivileged_shell(&format!("$PROFILE dump --json -p {}", target.pid())));
    Dump::parse(&said.stdout, &said.stderr).assert_transfer_and_audit_are_deadlocked();

    let contained = lab.start("unshare --pid --fork --mount ./hung deadlock");
    let pid = fs::read_to_string(format!("/proc/{0}/task/{0}/children", contained.pid())).unwrap();
    let dump = lab.dump(&format!("-p {pid}"));
    dump.assert_transfer_and_audit_are_deadlocked();
    assert!(Dump::stack(dump.thread_in("queued")).contains("[libc.so.6]"), "{dump:?}");
}

fn musls_mutexes_have_owners_where_they_record_them() {
    require_installed("musl-gcc");
    let lab = Lab::with_bpf();
    lab.build_once("musl-gcc -O2 -g $FIXTURES/hung.c -o hung");
    let [recording, plain] = ["kinds", "deadlock"].map(|mode| lab.start(&format!("./hung {mode}")));
    lab.dump(&format!("-p {}", recording.pid())).assert_transfer_and_audit_are_deadlocked();
    let dump = lab.dump(&format!("-p {}", plain.pid()));
    assert_eq!(dump.thread_in("queued")["wait"]["text"], "waits for mutex accounts");
}

fn a_name_cannot_drive_the_terminal() {
    let lab = Lab::with_bpf();
    let target = hung(&lab, "no-cycle");
    for flags in ["", "--json", "-f --threads"] {
        let said = lab.sh(&format!("$PROFILE dump -p {} {flags}", target.pid())).stdout;
        assert!(said.contains("?[2J?spin") && !said.contains(['\x1b', '\u{9b}']), "{said}");
    }
}

fn a_paused_target_resumes_when_the_profiler_is_killed() {
    require_installed("luajit");
    let lab = Lab::with_bpf();
    let mut target = lab.start_and_settle("luajit $FIXTURES/programs/swollen.lua 50000");
    let status = format!("/proc/{}/status", target.pid());
    let profiler =
        Running::start(&mut lab.shell(&format!("exec $PROFILE heap --pause -p {} -f", target.pid())));
    wait_until("it is paused", || fs::read_to_string(&status).unwrap().contains("tracing stop"));
    profiler.signal(Signal::KILL);
    assert_eq!(profiler.finish().stdout, "");
    target.go();
    target.finish().assert_success();
}

fn every_runtimes_frames_are_there_live_and_in_a_core() {
    require_installed("gdb");
    let lab = Lab::with_bpf();
    for interpreter in Interpreter::one_of_each() {
        let target = lab.start(&interpreter.handlers("split 60"));
        target.wait_for_cpu(0.02);
        let file = format!("(handlers.{}:", interpreter.language.extension());
        // A core's frames are read by the same walkers, and one of Node is large.
        let sources = if file.contains("js") || !(file.contains(".py") || all_versions()) {
            vec![format!("-p {}", target.pid())]
        } else {
            lab.live_and_dumped(&target).into()
        };
        for source in sources {
            // A running interpreter may be caught between two states.
            let has_frames =
                |dump: &Dump| dump.list("threads").iter().any(|thread| Dump::stack(thread).contains(&file));
            let first = lab.dump(&source);
            assert!(has_frames(&first) || has_frames(&lab.dump(&source)), "{first:?}");
            // Only the first source is the process itself.
            target.signal(Signal::STOP);
        }
    }
}

fn a_deadlock_through_the_gil_is_named() {
    require_installed("gdb");
    let lab = Lab::with_bpf();
    for python in ["python3.8/bin/python", "python3.15/bin/python"].into_iter().filter_map(installed) {
        let target = lab.start(&format!("{python} $FIXTURES/programs/gil_deadlock.py"));
        lab.sh("sleep 0.5");
        // The waiter wakes every 5 ms, and a core may be of such a moment.
        let is_asleep = |[_, dumped]: &[String; 2]| {
            lab.dump(dumped).list("threads").iter().all(|thread| thread["state"] == "sleeping")
        };
        let [live, dumped] =
            std::iter::repeat_with(|| lab.live_and_dumped(&target)).take(5).find(is_asleep).unwrap();
        for source in [format!("{live} --no-bpf"), live, dumped] {
            let dump = lab.dump(&source);
            let waiter = dump
                .list("threads")
                .iter()
                .find(|thread| Dump::stack(thread).contains("hold_mutex (gil_deadlock.py:14)"));
            let waiter = waiter.unwrap_or_else(|| panic!("{dump:?}"));
            assert_eq!(
                (&waiter["wait"]["lock"], &waiter["wait"]["owner"]),
                (&json!("the GIL"), &json!(target.pid())),
                "{dump:?}"
            );
            assert_eq!(dump.json["deadlocks"], json!([[target.pid(), waiter["tid"]]]), "{dump:?}");
        }
    }
}

fn goroutines_have_their_wait_reasons_in_stripped_programs() {
    require_installed("go gdb");
    let lab = Lab::with_bpf();
    for (go, for_a_lock) in [
        (Some("go".into()), "semacquire"),
        (all_versions().then(|| installed("go1.26/bin/go")).flatten(), "sync.Mutex.Lock"),
    ] {
        let Some(go): Option<String> = go else { continue };
        lab.build_once(&format!("{go} build -ldflags '-s -w' $FIXTURES/programs/parked.go"));
        let target = lab.start_and_settle("./parked");
        let dump = lab.dump(&format!("--tasks -p {}", target.pid()));
        for (frames, count, reason) in
            [("main.awaitReply", 30, "chan receive"), ("main.takeLock", 5, for_a_lock)]
        {
            let states = Vec::from_iter(dump.with("tasks", frames).into_iter().map(|task| &task["state"]));
            assert_eq!(states, vec![&Value::from(reason); count], "{dump:?}");
        }
        assert!(
            dump.list("tasks").iter().all(|task| Dump::stack(task).starts_with(";runtime.goexit;")),
            "{dump:?}"
        );
        dump.thread_in("runtime.goexit;runtime.main;main.main");
    }
}

fn suspended_coroutines_and_asyncio_tasks_have_their_stacks() {
    require_installed("luajit gdb");
    let lab = Lab::with_bpf();
    let lua = lab.start_and_settle("luajit $FIXTURES/programs/swollen.lua 100");
    for source in lab.live_and_dumped(&lua) {
        let dump = lab.dump(&format!("--tasks {source}"));
        assert_eq!(dump.with("tasks", "pcall [C]").len(), 3, "{dump:?}");
        assert!(
            dump.list("tasks").iter().all(|task| Dump::stack(task).ends_with("(swollen.lua:56);yield [C];")),
            "{dump:?}"
        );
    }
    for python in crate::heap::pythons() {
        let target = lab.start_and_settle(&format!("{python} $FIXTURES/programs/swollen.py"));
        let dump = lab.dump(&format!("--tasks -p {}", target.pid()));
        let mut names = Vec::from_iter(
            dump.with("tasks", "serve (swollen.py:80);await_reply (swollen.py:76)")
                .iter()
                .map(|task| task["id"].to_string()),
        );
        names.sort();
        assert_eq!(
            (names.concat(), dump.list("tasks").len()),
            (r#""Task-3""Task-4""first""#.into(), 3),
            "{python}: {dump:?}"
        );
    }
}

fn many_goroutines_take_no_more_memory_as_json_than_as_text() {
    require_installed("go /usr/bin/time");
    let lab = Lab::with_bpf();
    lab.build_once("go build $FIXTURES/programs/multitude.go");
    let target = lab.start_and_settle("./multitude");
    let [text, json] = ["", "--json"].map(|flag| {
        lab.sh(&format!("/usr/bin/time -f 'peak %M' $PROFILE dump --tasks {flag} -p {}", target.pid()))
    });
    assert!(json.measured("peak") < 1.3 * text.measured("peak"), "{}{}", text.stderr, json.stderr);
    assert_eq!(Dump::parse(&json.stdout, &json.stderr).with("tasks", "main.awaitReply").len(), 50_000);
}

fn rubys_threads_that_are_on_no_native_thread_are_dumped_and_missed_aloud() {
    let lab = Lab::with_bpf();
    let Some(ruby) = installed("ruby4.0/bin/ruby") else { return };
    let script = "A, B = Mutex.new, Mutex.new
        def transfer = A.synchronize { Thread.pass until B.locked?; B.lock }
        def audit = B.synchronize { Thread.pass until A.locked?; A.lock }
        def serve = Ractor.receive
        threads = [Thread.new { transfer }, Thread.new { audit }]
        Ractor.new { serve }
        sleep 0.1 until threads.all?(&:stop?)
        puts :ready; STDOUT.flush; STDIN.read";
    for (shares, parked) in [(1, &["transfer", "audit", "serve"][..]), (0, &["serve"])] {
        let target = lab.start_and_settle(&format!("env RUBY_MN_THREADS={shares} {ruby} -W0 -e '{script}'"));
        let dump = lab.dump(&format!("-p {}", target.pid()));
        let stacks = Vec::from_iter(dump.list("tasks").iter().map(Dump::stack));
        assert_eq!(dump.list("warnings").iter().find(|note| note.to_string().contains("Ruby")), None);
        let is_found = |name: &&str| stacks.iter().any(|stack| stack.contains(name));
        assert!(stacks.len() == parked.len() && parked.iter().all(is_found), "{stacks:?}");
        lab.sh(&format!("$PROFILE -f --off-cpu -t 0.2 -p {}", target.pid()))
            .assert_says("their waits are not recorded");
    }
}

fn no_thread_holds_the_lock_that_it_waits_for_when_that_changes_hands() {
    require_interpreters("python");
    let lab = Lab::with_bpf();
    let script = "import threading, time
lock = threading.Lock()
def serve():
    while True:
        with lock:
            time.sleep(0.02)
        time.sleep(0.005)
for _ in range(4):
    threading.Thread(target=serve).start()
print('ready', flush=True)";
    fs::write(lab.path("turns.py"), script).unwrap();
    let target = lab.start("/usr/bin/python3 turns.py");
    let mut waits = 0;
    for _ in 0..6 {
        let dump = lab.dump(&format!("-p {}", target.pid()));
        for thread in dump.list("threads").iter().filter(|thread| thread["wait"]["lock"].is_string()) {
            assert_ne!(thread["wait"]["owner"], thread["tid"], "{dump:?}");
            waits += 1;
        }
    }
    assert!(waits > 0);
}

crate::tests! {
    no_thread_holds_the_lock_that_it_waits_for_when_that_changes_hands,
    rubys_threads_that_are_on_no_native_thread_are_dumped_and_missed_aloud,
    #[long] #[slow] many_goroutines_take_no_more_memory_as_json_than_as_text,
    a_deadlock_among_fifty_idle_threads_is_named_live_paused_and_from_a_core_with_gdbs_stacks,
    the_target_does_not_notice_a_dump_of_a_thousand_threads,
    each_kind_of_lock_has_its_owner_and_only_a_true_cycle_is_a_deadlock,
    owners_are_found_without_symbols_without_root_and_in_a_container,
    musls_mutexes_have_owners_where_they_record_them,
    a_name_cannot_drive_the_terminal,
    a_paused_target_resumes_when_the_profiler_is_killed,
    #[long] every_runtimes_frames_are_there_live_and_in_a_core,
    a_deadlock_through_the_gil_is_named,
    goroutines_have_their_wait_reasons_in_stripped_programs,
    suspended_coroutines_and_asyncio_tasks_have_their_stacks,
}
