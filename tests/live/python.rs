//! What is particular to Python: its tasks, greenlets, perf trampolines and fingerprints.

use regex::Regex;

use crate::heap::pythons;
use crate::support::dump::Dump;
use crate::support::{Capture, Lab, assert_within, installed, require_installed};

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
    require_installed("/usr/lib/python3/dist-packages/greenlet");
    let with_module = |minor| {
        let (python, path) = (format!("python3.{minor}/bin/python"), format!("greenlet3.{minor}"));
        Some(format!("env PYTHONPATH={} {}", installed(&path)?, installed(&python)?))
    };
    [8, 12, 15].into_iter().filter_map(with_module).chain(["/usr/bin/python3".into()]).collect()
}

fn awaits_are_followed_through_wrappers_or_marked() {
    require_installed("gdb /usr/lib/python3/dist-packages/uvloop");
    let lab = Lab::with_bpf();
    let stock =
        pythons().into_iter().chain(installed("python3.14t/bin/python")).map(|python| (python, "asyncio"));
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
    for python in ["python3.8/bin/python", "python3.14/bin/python"].into_iter().filter_map(installed) {
        let dumps = |job| {
            let target = lab.start(&format!("{python} $FIXTURES/programs/awaiting.py {job}"));
            [(); 5].map(|()| lab.dump(&format!("--tasks -p {}", target.pid())))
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
    require_installed("ruby");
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
        let record =
            |capture, mode| lab.profile(capture, &format!("{mode} -t 0.64 -p {}", target.pid())).stacks();
        let stacks = record(Capture::Bpf, "--wall -F 499 --frames script");
        for job in ["orders (green.py:20)", "invoices (green.py:26)", "poll (green.py:32)"] {
            let rooted = stacks.weight_where(|stack| stack.split(';').nth(2) == Some(&format!("{job}_[j]")));
            assert!(rooted > 0.04 * stacks.total(), "{python}, {job}: {stacks:?}");
            assert_within(rooted, stacks.weight(&format!("{job}_[j]")), 0.02, &stacks);
        }
        // Plain capture has no script frames, and only the main greenlet's stack goes down to the program's start.
        let stacks = record(Capture::Perf, "-F 499");
        assert!(stacks.share("[truncated]") + stacks.share("_start") < 0.05, "{python}: {stacks:?}");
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
    for (minor, option) in [(12, "perf"), (13, "perf_jit"), (14, "perf"), (15, "perf_jit")] {
        let Some(python) = installed(&format!("python3.{minor}/bin/python")) else { continue };
        let target = lab.start(&format!("{python} -X {option} $FIXTURES/programs/awaiting.py traffic"));
        let record = |capture| lab.profile(capture, &format!("-F 499 -t 0.3 -p {}", target.pid())).stacks();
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
        assert!(
            own_names > 0.8 * (assisted.total() - assisted.weight("[unsampled]")),
            "3.{minor}: {assisted:?}"
        );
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
    let others = ["python3.12/bin/python", "python3.14t/bin/python"];
    for python in others.into_iter().filter_map(installed).chain(["/usr/bin/python3".into()]) {
        for (job, functions) in [("paths", &paths[..]), ("forks", &paths), ("scripts", &scripts)] {
            let stacks = lab
                .sh(&format!("$PROFILE -f -F 499 -- {python} $FIXTURES/programs/namesakes.py {job}"))
                .stacks();
            let mean = functions.iter().map(|function| stacks.weight(function)).sum::<f64>()
                / functions.len() as f64;
            for function in functions {
                assert_within(stacks.weight(function), mean, 0.6, (&python, function, &stacks));
            }
        }
    }
}

crate::tests! {
    awaits_are_followed_through_wrappers_or_marked,
    under_traffic_every_waiting_task_is_found_and_those_that_moved_are_counted,
    none_is_said_only_of_the_tasks_that_were_looked_at,
    a_greenlet_is_the_root_of_its_stack,
    with_perf_trampolines_each_function_is_there_once,
    functions_that_differ_anywhere_in_name_or_path_stay_apart,
}
