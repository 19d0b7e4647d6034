//! What is particular to Python: its tasks, greenlets, perf trampolines and fingerprints.

use regex::Regex;

use crate::support::dump::Dump;
use crate::support::runtimes::{SYSTEM_PYTHON, python_layouts, require_interpreters, versions};
use crate::support::sampling::{RATE, at_once};
use crate::support::{Capture, Lab, bounds, has, installed, representative, require_installed};

/// Returns each task's functions, outermost first and without their classes, which old versions lack.
fn chains(dump: &Dump) -> Vec<String> {
    let chain = |task| {
        let stack = Dump::stack(task);
        let functions = stack.trim_matches(';').split(';').map(|frame| frame.split(" (").next().unwrap());
        Vec::from_iter(functions.map(|function| function.rsplit('.').next().unwrap())).join(" > ")
    };
    let mut chains = Vec::from_iter(dump.list("tasks").iter().map(chain));
    chains.sort();
    chains
}

fn count(dump: &Dump, chain: &str) -> usize {
    chains(dump).iter().filter(|found| *found == chain).count()
}

/// Debian's module is stripped, and of an older release than the others.
fn pythons_with_greenlet() -> Vec<String> {
    let is_in_system =
        has(std::fs::exists("/usr/lib/python3/dist-packages/greenlet").unwrap(), "Python's greenlet");
    let with_module = |minor| {
        let (python, path) = (format!("python3.{minor}/bin/python"), format!("greenlet3.{minor}"));
        Some(format!("env PYTHONPATH={} {}", installed(&path)?, installed(&python)?))
    };
    let others = representative(2, [8, 15, 12]).into_iter().filter_map(with_module);
    others.chain(is_in_system.then(|| SYSTEM_PYTHON.into())).collect()
}

fn awaits_are_followed_through_wrappers_or_marked() {
    require_installed("gdb /usr/lib/python3/dist-packages/uvloop");
    let lab = Lab::with_bpf();
    let stock = python_layouts()
        .into_iter()
        .chain(installed("python3.14t/bin/python"))
        .map(|python| (python, "asyncio"));
    for (python, event_loop) in stock.chain([("/usr/bin/python3".into(), "uvloop")]) {
        let target =
            lab.start_and_settle(&format!("{python} $FIXTURES/programs/awaiting.py chains {event_loop}"));
        let has_core = event_loop == "uvloop" || python.contains("3.15");
        let sources =
            if has_core { lab.live_and_dumped(&target).into() } else { vec![format!("-p {}", target.pid())] };
        for source in sources {
            let dump = lab.dump(&format!("--tasks {source}"));
            let expected = [
                "export > pages > read_page > wait",
                "fetch > relay > read_page > wait",
                "hide > [unread await of Steps]",
                "pages_later",
                "read_page > wait",
                "roll_back > __aexit__ > transaction > read_page > wait",
            ];
            assert_eq!(chains(&dump), expected, "{python}, {event_loop}, {source}");
            assert!(dump.stderr.contains("1 asyncio task could be read only in part"), "{dump:?}");
        }
    }
}

fn under_traffic_every_waiting_task_is_found_and_those_that_moved_are_counted() {
    let lab = Lab::with_bpf();
    let unread = Regex::new(r"(\d+) asyncio tasks? could not be read, because the program went on").unwrap();
    for python in versions("python", "3.8 3.15", "3.14") {
        let dumps = |job| {
            let target = lab.start(&format!("{python} $FIXTURES/programs/awaiting.py {job}"));
            Vec::from_iter(
                representative(2, 0..5)
                    .into_iter()
                    .map(|_| lab.dump(&format!("--tasks -p {}", target.pid()))),
            )
        };
        for dump in dumps("traffic") {
            assert_eq!(count(&dump, "export > pages > read_page > wait"), 100, "{python}: {dump:?}");
        }
        for dump in dumps("restless") {
            let moved = unread.captures(&dump.stderr).map_or(0, |found| found[1].parse().unwrap());
            // One of the 51 tasks may be on the thread.
            assert!((50..=51).contains(&(dump.list("tasks").len() + moved)), "{python}: {dump:?}");
        }
    }
}

fn none_is_said_only_of_the_tasks_that_were_looked_at() {
    require_interpreters("python ruby");
    let lab = Lab::with_bpf();
    let python = "/usr/bin/python3 -c 'import sys; sys.modules[\"trio\"] = sys; print(\"ready\", flush=True); input()'";
    for (program, said, has_looked) in [
        ("sh -c 'echo ready; read -r _'", "this program's tasks were not looked at", false),
        ("ruby -e 'puts :ready; $stdout.flush; gets'", "any tasks of Ruby were not looked at", false),
        (python, "any tasks of trio were not looked at", true),
    ] {
        let target = lab.start_and_settle(program);
        let stderr = lab.dump(&format!("--tasks -p {}", target.pid())).stderr;
        assert!(stderr.contains(said) && stderr.contains(" is suspended") == has_looked, "{stderr}");
    }
}

fn a_greenlet_is_the_root_of_its_stack() {
    let lab = Lab::with_bpf();
    for python in pythons_with_greenlet() {
        let target = lab.start(&format!("{python} $FIXTURES/programs/green.py"));
        let stacks = lab.sample(Capture::Bpf, "--wall --frames script", &target, 600).stacks();
        // A tick of a timer stands for this many microseconds.
        let tick = 1e6 / f64::from(RATE);
        for job in ["orders (green.py:20)_[j]", "invoices (green.py:26)_[j]", "poll (green.py:32)_[j]"] {
            let rooted = stacks.weight_where(|stack| stack.split(';').nth(2) == Some(job));
            bounds::share(rooted / tick, stacks.weight(job) / tick, 1.0).assert(0.1, (&python, job, &stacks));
        }
        // Plain capture has no script frames, and only the main greenlet's stack goes down to the program's start.
        let stacks = lab.sample(Capture::Perf, "", &target, 400).stacks();
        bounds::share(stacks.weight("[truncated]") + stacks.weight("_start"), stacks.taken(), 0.0)
            .allowing(0.02, "the main greenlet, and switches")
            .assert(0.15, (&python, &stacks));
        let dump = lab.dump(&format!("--tasks -p {}", target.pid()));
        assert_eq!(
            [count(&dump, "wait_for_slot > <lambda>"), count(&dump, "[native code]")],
            [3, 1],
            "{dump:?}"
        );
        assert!(dump.list("tasks").len() <= 8 && dump.with("threads", "[truncated]").is_empty(), "{dump:?}");
    }
}

/// Returns a stack's functions from the root on, whether the walker or the perf map has named them.
fn python_functions(stack: &str) -> Vec<&str> {
    let frames = stack.split(';').filter(|frame| frame.ends_with("_[j]") && !frame.starts_with('['));
    frames.filter_map(|frame| frame.trim_start_matches("py::").split([' ', ':']).next()).collect()
}

fn with_perf_trampolines_each_function_is_there_once() {
    const IN_A_TURN: [&str; 5] = [
        "<module>",
        "BaseEventLoop.run_until_complete",
        "BaseEventLoop.run_forever",
        "BaseEventLoop._run_once",
        "Handle._run",
    ];
    let lab = Lab::with_bpf();
    let cases = [(15, "perf"), (15, "perf_jit"), (12, "perf"), (13, "perf_jit"), (14, "perf")];
    for (minor, option) in representative(2, cases) {
        let Some(python) = installed(&format!("python3.{minor}/bin/python")) else { continue };
        let target = lab.start(&format!("{python} -X {option} $FIXTURES/programs/awaiting.py traffic"));
        let record =
            |capture| Lab::profile_for_cpu(&mut lab.profiler(capture, "-F 499"), &target, 0.3).stacks();
        let (assisted, plain) = (record(Capture::Bpf), record(Capture::Perf));
        lab.sh(&format!("rm -f /tmp/perf-{0}.map /tmp/jit-{0}.dump", target.pid()));
        for stacks in [&assisted, &plain] {
            for (stack, _) in stacks.lines.iter().filter(|(stack, _)| !stack.contains(";[unsampled];")) {
                let functions = python_functions(stack);
                let is_once = |function| functions.iter().filter(|&other| other == function).count() == 1;
                // The loop spends a little time between two turns, and may free objects there.
                let is_in_a_turn = functions.iter().any(|function| IN_A_TURN[3..].contains(function));
                let root = &IN_A_TURN[..if is_in_a_turn { 4 } else { 3 }];
                assert!(
                    stack.contains(";_start;")
                        && functions.starts_with(root)
                        && functions.iter().all(is_once),
                    "3.{minor}: {functions:?} in {stack}"
                );
            }
        }
        // Where the interpreter is between two states, assisted capture has only the trampolines' names too.
        let own_names = assisted.weight_where(|stack| stack.contains("._run_once (base_events.py:"));
        bounds::share(own_names, assisted.taken(), 0.85).or_more().assert(0.3, (minor, &assisted));
        assert!(
            plain.weight_where(|stack| stack.contains(";py::Handle._run:")) > 0.0,
            "3.{minor}: {plain:?}"
        );
    }
}

fn functions_that_differ_anywhere_in_name_or_path_stay_apart() {
    let lab = Lab::with_bpf();
    let paths = ["billing", "catalog"]
        .map(|part| format!("handle ({part}_http_controllers_of_the_second_version/__init__.py:1)_[j]"));
    let scripts = [
        ("café", "é"),
        ("cafè", "è"),
        ("注文", "注"),
        ("請求", "請"),
        ("\u{20bb7}", "\u{1f4e6}"),
        ("\u{20bb8}", "\u{1f4e7}"),
        ("bytes", "\\udce9"),
        ("bytes", "\\udce8"),
        ("derived", "derived"),
    ]
    .map(|(name, file)| format!("{name} ({file}.py:1)_[j]"));
    at_once(versions("python", "system 3.14t", "3.12 3.15"), |python| {
        // Each call runs for 30 ms, and each fork makes two.
        for (job, functions, calls) in
            [("paths", &paths[..], 1.0), ("forks", &paths, 2.0), ("scripts", &scripts, 1.0)]
        {
            let line = format!("$PROFILE -f -F {RATE} -- {python} $FIXTURES/programs/namesakes.py {job}");
            let stacks = lab.sh(&line).stacks();
            for function in functions {
                bounds::count(stacks.weight(function), calls * 0.03 * f64::from(RATE))
                    .allowing(0.15, "ticks that come late")
                    .assert(0.9, (&python, function, &stacks));
            }
        }
    });
}

crate::tests! {
    awaits_are_followed_through_wrappers_or_marked,
    under_traffic_every_waiting_task_is_found_and_those_that_moved_are_counted,
    none_is_said_only_of_the_tasks_that_were_looked_at,
    a_greenlet_is_the_root_of_its_stack,
    with_perf_trampolines_each_function_is_there_once,
    functions_that_differ_anywhere_in_name_or_path_stay_apart,
}
