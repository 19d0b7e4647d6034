//! `profile heap`, against what each interpreter measures for itself.

use rustix::process::Signal;

pub use crate::support::runtimes::python_layouts as pythons;
use crate::support::runtimes::{luajits, require_interpreters};
use crate::support::{Lab, Running, bounds, require_installed, run, wait_until};

#[track_caller]
fn assert_size(found: f64, measured: f64, context: impl std::fmt::Debug) {
    bounds::measured(found, measured)
        .allowing(0.03, "objects that are shared, and the fixture's own measuring")
        .assert(0.05, context);
}

fn luas_tables_its_garbage_and_its_total_are_within_three_percent() {
    require_installed("gdb");
    let lab = Lab::with_bpf();
    for luajit in luajits() {
        let target = lab.start_and_settle(&format!("{luajit} $FIXTURES/programs/swollen.lua"));
        let heaps = lab.live_and_dumped(&target).map(|source| lab.sh(&format!("$PROFILE heap -f {source}")));
        let said = target.finish();
        for heap in heaps {
            let stacks = heap.stacks();
            for (path, figure) in [
                ("_G;sessions", "sessions"),
                ("_G;package;loaded;store;remember;upvalue cache", "cache"),
                ("_G;reply", "reply"),
                ("[garbage]", "garbage"),
            ] {
                assert_size(stacks.weight(path), said.measured(figure), &stacks);
            }
            assert_size(stacks.total() - stacks.weight("[not reached]"), said.measured("total"), &stacks);
            assert!(stacks.share("main thread;local filler") > 0.1, "{stacks:?}");
            heap.assert_says("could not be reached");
            assert!(!heap.stderr.contains("may be in use"), "{}", heap.stderr);
        }
    }
}

fn pythons_globals_locals_and_garbage_are_within_three_percent() {
    let lab = Lab::with_bpf();
    for python in pythons() {
        let target = lab.start_and_settle(&format!("{python} $FIXTURES/programs/swollen.py"));
        let (stacks, said) =
            (lab.sh(&format!("$PROFILE heap -f -p {}", target.pid())).stacks(), target.finish());
        for (path, figure) in [
            ("__main__;SESSIONS", "sessions"),
            ("__main__;RECENT", "recent"),
            ("__main__;SEEN", "seen"),
            ("__main__;ORDER", "order"),
            ("__main__;PACKET", "packet"),
            ("__main__;ROWS", "rows"),
            ("__main__;page", "page"),
            ("local pending", "pending"),
            ("[garbage, or held by C code];list", "garbage"),
        ] {
            assert_size(stacks.weight(path), said.measured(figure), (&python, path, &stacks));
        }
        let looped =
            stacks.weight_where(|stack| stack.contains("wait_in_a_loop (") && stack.contains("[stack]"));
        assert_size(looped, said.measured("looped"), (&python, &stacks));
        assert!(stacks.share("SESSIONS;[*];token") > 0.05, "{stacks:?}");
        assert!(stacks.share("RECENT;[];body") > 0.05, "{stacks:?}");
    }
}

fn diff_shows_the_table_that_grew_and_a_busy_heap_says_that_it_changed() {
    require_interpreters("luajit");
    let lab = Lab::with_bpf();
    let script = "steady, growing = {}, {} local function fill(t) for i = 1, 50000 do t[i] = {} end end
                  local function wait() print('ready') io.stdout:flush() io.read() end
                  fill(steady) wait() fill(growing) wait() print('ready') io.stdout:flush()
                  for i = 1, math.huge do growing[i % 50000 + 1] = {tostring(i)} end";
    let mut target = lab.start_and_settle(&format!("luajit -e \"{script}\""));
    let heap = format!("$PROFILE heap -p {} -o", target.pid());
    for file in ["before.pb.gz", "after.pb.gz"] {
        lab.sh(&format!("{heap} {file}"));
        target.go();
        target.wait_until_ready();
    }
    let both = lab.sh("$PROFILE diff --no-normalize before.pb.gz after.pb.gz -f").stdout;
    assert!(
        both.contains("_G;growing;[] 0 3200000\n") && both.contains("_G;steady;[] 3200000 3200000\n"),
        "{both}"
    );
    lab.sh(&format!("{heap} busy.folded")).assert_says("the heap changed while it was read");
}

/// Each replaces its tables all the time, so that many are freed and used again while they are read.
fn a_busy_heap_is_no_larger_than_its_process_and_draws_what_was_missed() {
    require_interpreters("luajit python");
    let lab = Lab::with_bpf();
    let lua = "luajit -e \"keep = {} print('ready') io.stdout:flush() while true do
                 local t = {} for i = 1, 3000 do t['k' .. math.random(1e6)] = {i} end
                 keep[math.random(20)] = t coroutine.wrap(function() coroutine.yield() end)() end\"";
    let python = "/usr/bin/python3 -uc \"import random; keep = {}; print('ready')
while True: keep[random.randrange(20)] = {str(random.random()): [i] for i in range(3000)}\"";
    for program in [lua, python] {
        let target = lab.start(program);
        target.wait_for_cpu(0.15);
        let heap = lab.sh(&format!("$PROFILE heap -f -p {}", target.pid()));
        let status = std::fs::read_to_string(format!("/proc/{}/status", target.pid())).unwrap();
        let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        let stacks = heap.stacks();
        assert!(stacks.total() < 1024.0 * peak.parse::<f64>().unwrap(), "{peak} kB: {stacks:?}");
        assert!(stacks.weight("[not reached]") > 0.0, "{stacks:?}");
        heap.assert_says("could not be reached");
    }
}

fn a_process_that_ends_or_begins_another_program_meanwhile_is_an_error() {
    require_interpreters("python");
    let lab = Lab::with_bpf();
    let script = "import os; keep = [str(i) for i in range(10**6)]; print('ready'); input()";
    for (last, words) in [("os._exit(0)", "ended"), ("os.execlp('cat', 'cat')", "began another program")] {
        let mut target = lab.start(&format!("/usr/bin/python3 -uc \"{script}; {last}\""));
        let heap = Running::start(&mut lab.shell(&format!("exec $PROFILE heap -f -p {}", target.pid())));
        let read = |pid, file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let bytes_read =
            || read(heap.pid(), "io").split_whitespace().nth(1).and_then(|count| count.parse().ok());
        wait_until("the walk is under way", || bytes_read() > Some(20_000_000u64));
        heap.signal(Signal::STOP);
        target.go();
        wait_until("Python has gone", || !read(target.pid(), "maps").contains("python"));
        heap.signal(Signal::CONT);
        let said = heap.finish();
        said.assert_fails(1, &[&format!("{words} while it was read")]);
        assert_eq!(said.stdout, "");
    }
}

fn another_program_is_refused_with_the_remedy() {
    let lab = Lab::with_bpf();
    lab.build("globals");
    let target = lab.start("./globals");
    run(&mut lab.shell(&format!("$PROFILE heap -p {}", target.pid())))
        .assert_fails(1, &["neither LuaJIT nor CPython", "--leaks"]);
    run(&mut lab.shell(&format!("$PROFILE shdict -p {}", target.pid())))
        .assert_fails(1, &["no shared dictionary"]);
}

crate::tests! {
    luas_tables_its_garbage_and_its_total_are_within_three_percent,
    pythons_globals_locals_and_garbage_are_within_three_percent,
    diff_shows_the_table_that_grew_and_a_busy_heap_says_that_it_changed,
    a_busy_heap_is_no_larger_than_its_process_and_draws_what_was_missed,
    a_process_that_ends_or_begins_another_program_meanwhile_is_an_error,
    another_program_is_refused_with_the_remedy,
}
