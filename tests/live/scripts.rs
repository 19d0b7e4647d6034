//! The frames of Lua and Python.

use std::time::Instant;

use rustix::process::Signal;

use crate::support::programs::pythons;
use crate::support::runtimes::{
    SYSTEM_PYTHON, assert_handlers_stay_apart, assert_templates_stay_apart, assert_three_to_one, by_name,
    luajits, require_interpreters,
};
use crate::support::sampling::{RATE, at_once};
use crate::support::{
    Capture, Lab, Running, Stacks, bounds, has, installed, openresty, require, run, succeed,
};

const LUA: &str = r#""$FIXTURES/programs/handlers_main.lua""#;
const PYTHON: &str = r#""$FIXTURES/programs/handlers.py""#;

#[track_caller]
fn assert_split(stacks: Stacks, root: &str, what: &str) {
    let stacks = by_name(stacks);
    let weights = ["heavy", "light"].map(|name| stacks.weight(&format!("{name};only_in_{name};spin")));
    assert_three_to_one(weights, 0.12, (what, &stacks));
    bounds::share(weights.iter().sum(), stacks.weight("spin"), 1.0)
        .allowing(0.03, "calls that are half made, and traces that are being compiled")
        .assert(0.1, (what, &stacks));
    assert_handlers_stay_apart(&stacks, what);
    let is_rooted =
        |stack: &str| stack.contains(";__libc_start_main;") && stack.contains(&format!(";{root};"));
    let is_of_a_handler = |stack: &str| stack.contains(";heavy;") || stack.contains(";light;");
    let rooted = stacks.weight_where(|stack| is_of_a_handler(stack) && is_rooted(stack));
    bounds::share(rooted, stacks.weight_where(is_of_a_handler), 1.0)
        .allowing(0.005, "native frames that are half made")
        .assert(0.05, (what, &stacks));
}

/// Every stack that has `leaf` must have these callers.
#[track_caller]
fn assert_always_under(stacks: &Stacks, callers: &str, leaf: &str) {
    bounds::share(stacks.weight(&format!("{callers};{leaf}")), stacks.weight(leaf), 1.0)
        .assert(0.1, (callers, leaf, stacks));
}

fn handlers_of_microseconds_in_nginx_get_their_own_shares() {
    for (lua, activity) in [("", "compiled"), ("jit.off()", "interpreted")] {
        let lab = Lab::with_bpf();
        let (nginx, port) = openresty::start(&lab, 1, lua);
        let _load = Running::start(&mut lab.shell(&openresty::load(port, 60)));
        let profile = lab.sample(Capture::Bpf, "", &nginx, 2000);
        let stacks = profile.stacks();
        let (before, _) = profile.stderr.split_once(&format!("% {activity}")).unwrap();
        let said = before.rsplit(' ').next().unwrap().parse::<f64>().unwrap() / 100.0;
        bounds::share(said * stacks.taken(), stacks.taken(), 0.6).or_more().assert(0.15, &stacks);
        stacks
            .share_of("[truncated]", 0.0)
            .allowing(0.005, "native frames that are half made")
            .assert(0.05, &stacks);
        assert_split(stacks, "ngx_http_lua_run_thread", activity);
    }
}

fn each_luajit_gives_the_split_and_interleaves_with_c() {
    let lab = Lab::with_bpf();
    for luajit in luajits().into_iter().flat_map(|path| [format!("{path} -joff"), path]) {
        assert_split(lab.sample_script("", &format!("{luajit} {LUA} split 60"), 1500), "lua_pcall", &luajit);
        let stacks = by_name(lab.sample_script("", &format!("{luajit} {LUA} tangle 60"), 1500));
        assert_always_under(&stacks, "tangle;produce;pcall [C]_[j];[anonymous];__index", "churn");
        assert_always_under(&stacks, "churn;sort [C]_[j];*", "compare");
        stacks.assert_nearly_all(
            "__libc_start_main;*;lua_pcall;[main chunk];tangle",
            0.02,
            "calls that are half made",
        );
        assert!(stacks.weight("[garbage collector]_[j]") > 0.0, "{luajit}: {stacks:?}");
    }
}

fn each_cpython_gives_the_split_and_interleaves_with_c_in_each_thread() {
    let lab = Lab::with_bpf();
    for python in pythons() {
        assert_split(
            lab.sample_script("", &format!("{python} {PYTHON} split 60"), 1500),
            "Py_BytesMain",
            &python,
        );
        let stacks = by_name(lab.sample_script("", &format!("{python} {PYTHON} tangle 60"), 2500));
        for leaf in ["numbers", "größe"] {
            assert_always_under(&stacks, "PyEval_EvalCode;*;<module>;main;*;Sorter.__init__;*", leaf);
        }
        assert_always_under(&stacks, "[libc.so.6];[libc.so.6];*;Thread.run;*;pack;*", "deflate");
        stacks.assert_none("main;*;pack");
        stacks
            .share_of("_PyEval_EvalFrameDefault", 0.0)
            .allowing(0.015, "calls that are half made")
            .assert(0.05, (&python, &stacks));
    }
}

fn code_that_reuses_an_address_never_gets_the_last_ones_name() {
    require_interpreters("luajit");
    let lab = Lab::with_bpf();
    for python in pythons() {
        // Brief code is often freed while it is being read.
        let [_, stacks] = ["briefly", ""].map(|length| {
            let stacks =
                lab.sample_script("--frames script", &format!("{python} {PYTHON} churn 60 {length}"), 1000);
            assert_templates_stay_apart(&stacks, (&python, length));
            stacks
        });
        // A function that is gone costs only its own name.
        by_name(stacks).assert_at_least("main;*;fill;*;spin", 0.8);
    }
    let stacks = lab.sample_script("", &format!("/usr/bin/luajit -joff {LUA} churn 60"), 1000);
    ["a (b:1)_[j]", "b (a:1)_[j]", "never (a:1)_[j]"].into_iter().for_each(|frame| stacks.assert_none(frame));
    stacks.assert_at_least("churn (handlers.lua:78)_[j];[anonymous] (a:1)_[j]", 0.2);
    let stacks = by_name(lab.sample_script(
        "--frames script",
        &format!("/usr/bin/luajit -joff {LUA} generate 60"),
        1500,
    ));
    ["render_a;*;part_b", "render_b;*;part_a"].into_iter().for_each(|frames| stacks.assert_none(frames));
    for frames in ["render_a;*;part_a", "render_b;*;part_b"] {
        stacks.assert_at_least(frames, 0.1);
    }
}

fn a_source_file_that_has_been_replaced_gives_no_names() {
    require_interpreters("luajit");
    let lab = Lab::with_bpf();
    for replace in ["cp -p new/handlers.lua old", "ln -sfn new current"] {
        lab.sh(r#"mkdir -p old new; cp "$FIXTURES"/programs/handlers*.lua old; ln -sfn old current
                  sed s/only_in/never_in/ old/handlers.lua > new/handlers.lua; touch -d yesterday new/*"#);
        let luajit = lab.start("/usr/bin/luajit current/handlers_main.lua split 60");
        // A file has changed only if that was a second after the process began. The script is stopped meanwhile, to spare the CPU.
        luajit.signal(Signal::STOP);
        lab.sh(&format!("sleep 1.2; {replace}"));
        luajit.signal(Signal::CONT);
        let stacks = by_name(lab.sample(Capture::Bpf, "", &luajit, 300).stacks());
        stacks.assert_at_least("heavy;only_in_heavy", 0.7);
        stacks.assert_none("never_in_heavy");
    }
}

fn nested_interpreters_and_coroutines_are_shown_or_else_counted() {
    require_interpreters("luajit python");
    let lab = Lab::with_bpf();
    if has(
        run(lab.command(SYSTEM_PYTHON).args(["-c", "import _testcapi"])).status.success(),
        "Python's _testcapi",
    ) {
        let stacks = by_name(lab.sample_script("", &format!("{SYSTEM_PYTHON} {PYTHON} nest 60"), 1500));
        stacks.assert_at_least("main;nest;*;<module>;inner", 0.8);
    }
    let nested = |depth| {
        lab.sample(Capture::Bpf, "", &lab.start(&format!("/usr/bin/luajit {LUA} nest 60 {depth}")), 600)
    };
    by_name(nested(12).stacks()).assert_at_least(&format!("[main chunk];{}spin", "nest;".repeat(13)), 0.5);
    let too_deep = nested(20);
    too_deep.assert_says("or the stack was too deep");
    by_name(too_deep.stacks()).assert_none("spin");
}

/// py-spy samples by the wall clock, so its shares are the same only while the target has a CPU to itself.
fn py_spy_gives_the_same_shares() {
    require_interpreters("python");
    let lab = Lab::with_bpf();
    let Some(py_spy) = installed("bin/py-spy") else { return };
    let python = lab.start(r#"/usr/bin/python3 "$FIXTURES/programs/busy.py" 60"#);
    let spy = format!("{py_spy} record -p {} -d 6 -r 400 --function -f raw -o theirs", python.pid());
    let ours =
        lab.sh(&format!("$PROFILE -f -F {RATE} --frames script -p {} -- {spy}", python.pid())).stacks();
    let theirs = Stacks::parse(&std::fs::read_to_string(lab.path("theirs")).unwrap(), "");
    for frame in [
        "fibonacci (busy.py:10)",
        "round_trip (busy.py:14)",
        "JSONEncoder.iterencode (",
        "JSONDecoder.raw_decode (",
        "findall (",
    ] {
        let weights = |stacks: &Stacks| {
            [frame, "main ("].map(|frame| stacks.weight_where(|stack| stack.contains(&format!(";{frame}"))))
        };
        let ([hits, samples], [our_hits, our_samples]) = (weights(&theirs), weights(&ours));
        assert!(hits > 0.0, "{frame}: {theirs:?}");
        bounds::share(hits, samples, our_hits / our_samples)
            .allowing(0.02, "py-spy's pauses, and the noise of our own ten times as many samples")
            .assert(0.12, (frame, &ours, &theirs));
    }
}

fn script_frames_are_in_every_mode() {
    require_interpreters("luajit python");
    let lab = Lab::with_bpf();
    let [luajit, python] = [format!("/usr/bin/luajit {LUA}"), format!("/usr/bin/python3 {PYTHON}")];
    // The first is a wait that the recording lies within, and the second one that lies within it.
    at_once([&luajit, &python], |program| {
        let sleeper = lab.start_asleep(&format!("{program} nap 60"));
        for mode in ["--off-cpu", "--wall"] {
            lab.profile(Capture::Bpf, &format!("{mode} -t 0.5 -p {}", sleeper.pid()))
                .assert_threads_wait_throughout(
                    1,
                    "__libc_start_main;*;nap;*;clock_nanosleep",
                    (program, mode),
                );
        }
    });
    let to_end = |flags: &str, program: String| {
        let mut profiler = lab.shell(&format!(r#"exec $PROFILE -f {flags} "$@""#));
        by_name(Lab::profile_to_end(profiler.arg("-"), lab.start(&program)).0.stacks())
    };
    let start = Instant::now();
    let naps = to_end("--off-cpu", format!("{luajit} grab 0"));
    let asleep = naps.weight("[main chunk];nap;usleep [C]_[j]");
    // Each of the two naps is 50 ms at least.
    bounds::measured(asleep, 100e3).allowing(0.02, "going to sleep").or_more().assert(0.1, &naps);
    assert!(asleep < start.elapsed().as_micros() as f64, "{naps:?}");
    assert_eq!(
        to_end("--alloc", format!("{luajit} grab 0")).weight("[main chunk];grab;malloc [C]_[j]"),
        12_345.0
    );
    assert_eq!(
        to_end("--io --writes", format!("{python} save 0.2")).weight("<module>;main;save;*;write"),
        12_345.0
    );
    let during = to_end("--during syscall:clock_nanosleep", format!("{python} save 0.2"));
    bounds::measured(during.weight("main;nap"), during.total())
        .allowing(0.01, "the call's edges")
        .assert(0.05, &during);
}

fn the_level_and_the_lines_can_be_chosen() {
    require_interpreters("luajit python");
    let lab = Lab::with_bpf();
    for (program, root, line) in [
        (
            format!("/usr/bin/luajit -joff {LUA}"),
            "luajit;[main chunk] (handlers_main.lua:1)_[j];heavy (handlers.lua:28)_[j]",
            "only_in_heavy (handlers.lua:21)_[j]",
        ),
        (
            format!("/usr/bin/python3 {PYTHON}"),
            "python3;<module> (handlers.py:1)_[j];main (handlers.py:80)_[j]",
            "only_in_heavy (handlers.py:19)_[j]",
        ),
    ] {
        let target = lab.start(&format!("{program} split 60"));
        let sample = |flags| lab.sample(Capture::Bpf, flags, &target, 300).stacks();
        let script = sample("--frames script");
        script.assert_at_least(root, 0.7);
        script.assert_none("__libc_start_main");
        sample("--lines").assert_at_least(line, 0.7);
        let native = sample("--frames native");
        native.assert_nearly_all("__libc_start_main", 0.01, "frames that are half made");
        assert_eq!(native.weight_where(|stack| stack.contains("_[j]")), 0.0, "{native:?}");
    }
}

fn what_cannot_be_read_gives_native_frames_and_the_reason() {
    require_interpreters("python");
    let lab = Lab::new();
    let plain = lab.sample(Capture::Perf, "", &lab.start(&format!("{SYSTEM_PYTHON} {PYTHON} split 60")), 300);
    plain.assert_says("script frames need assisted capture");
    plain.stacks().assert_nearly_all(
        "Py_BytesMain;*;_PyEval_EvalFrameDefault",
        0.005,
        "frames that are half made",
    );
    require(lab.has_bpf());
    // A copy that gives a version from the far future.
    let patch = "import sys; old = sys.hexversion; data = open('/usr/bin/python3', 'rb').read(); \
                 open('other', 'wb').write(data.replace(old.to_bytes(8, 'little'), (old + 19 * 65536).to_bytes(8, 'little')))";
    succeed(lab.command("/usr/bin/python3").args(["-c", patch]));
    let unknown =
        lab.sh(&format!("chmod +x other; PYTHONHOME=/usr $PROFILE -f -- ./other {PYTHON} split 0.3"));
    unknown.assert_says("only CPython 3.8 to 3.15");
    assert!(!unknown.stdout.contains("handlers.py"), "{}", unknown.stdout);
}

fn an_interpreter_is_found_after_the_record_of_its_mapping_was_lost() {
    require_interpreters("python");
    let lab = Lab::with_bpf();
    lab.build("flood");
    let mut target = lab.start(&format!("./flood /usr/bin/python3 {PYTHON} split 60"));
    let recording =
        Running::until_recording(&mut lab.profiler(Capture::Bpf, &format!("-p {}", target.pid())));
    recording.signal(Signal::STOP);
    target.go();
    target.wait_until_ready();
    recording.signal(Signal::CONT);
    target.wait_for_cpu(0.6);
    by_name(recording.interrupt().stacks()).assert_at_least("heavy;only_in_heavy;spin", 0.3);
}

fn python_frames_remain_while_an_exception_is_thrown_into_generators() {
    let lab = Lab::with_bpf();
    for python in pythons() {
        let line = format!("$PROFILE -f -F {RATE} -- {python} $FIXTURES/programs/unwinding.py");
        let stacks = by_name(lab.sh(&line).stacks());
        // Each call runs for a tenth of a second.
        for callers in ["<module>;*;main;*;inner;tidy", "<module>;*;query;tidy"] {
            bounds::count(stacks.weight(callers), 0.1 * f64::from(RATE))
                .allowing(0.15, "ticks that come late")
                .assert(0.5, (&python, callers, &stacks));
        }
    }
}

fn an_interpreters_arenas_are_credited_to_no_function() {
    let lab = Lab::with_bpf();
    let pythons =
        pythons().map(|python| (format!("{python} $FIXTURES/programs/hoard.py 50000"), "[Python arenas]"));
    let luas =
        luajits().into_iter().map(|lua| (format!("{lua} $FIXTURES/programs/hoard.lua"), "[LuaJIT arenas]"));
    for ((command, arenas), mode) in pythons.chain(luas).zip(["--leaks", "--alloc"].into_iter().cycle()) {
        let profile = lab.sh(&format!("$PROFILE -f {mode} --frames script -- {command}"));
        let stacks = by_name(profile.stacks());
        assert!(
            stacks.weight(arenas) > 10e6 && stacks.weight("borrow") < 0.01 * stacks.total(),
            "{command}: {stacks:?}"
        );
        assert_eq!(stacks.weight("large") > 8e6, command.ends_with(".lua"), "{stacks:?}");
        profile.assert_says(&format!("is {arenas}, which no one function fills; "));
    }
}

fn the_commands_that_the_hint_on_arenas_gives_tell_more() {
    require_interpreters("python");
    let lab = Lab::with_bpf();
    let profile = |before: &str, flags: &str| {
        lab.sh(&format!("{before} $PROFILE -f {flags} -- {SYSTEM_PYTHON} $FIXTURES/programs/hoard.py 3000"))
    };
    let leaks = profile("PYTHONMALLOC=malloc", "--leaks");
    let stated = leaks.stderr.split_once("stands for up to ").and_then(|(_, rest)| rest.split(' ').next());
    let weight_of_a_call = stated.map_or(333.0, |bytes| bytes.replace(',', "").parse().unwrap());
    let stacks = by_name(leaks.stacks());
    // `keep` holds 3,000 objects of 333 bytes.
    bounds::weight(stacks.weight("keep"), 999e3, weight_of_a_call).or_more().assert(1.0, &stacks);
    // The probe sees only the calls that this build has not inlined, so their amount is not known.
    let stacks = by_name(profile("", "--alloc --allocator PyObject_Malloc:arg0").stacks());
    assert!(stacks.weight("borrow;*;PyObject_Malloc") > 0.0, "{stacks:?}");
    stacks.assert_none("[Python arenas]");
}

crate::tests! {
    handlers_of_microseconds_in_nginx_get_their_own_shares,
    each_luajit_gives_the_split_and_interleaves_with_c,
    each_cpython_gives_the_split_and_interleaves_with_c_in_each_thread,
    code_that_reuses_an_address_never_gets_the_last_ones_name,
    a_source_file_that_has_been_replaced_gives_no_names,
    nested_interpreters_and_coroutines_are_shown_or_else_counted,
    #[all_versions] #[alone] py_spy_gives_the_same_shares,
    script_frames_are_in_every_mode,
    the_level_and_the_lines_can_be_chosen,
    what_cannot_be_read_gives_native_frames_and_the_reason,
    an_interpreter_is_found_after_the_record_of_its_mapping_was_lost,
    python_frames_remain_while_an_exception_is_thrown_into_generators,
    an_interpreters_arenas_are_credited_to_no_function,
    #[slow] the_commands_that_the_hint_on_arenas_gives_tell_more,
}
