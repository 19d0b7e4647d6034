//! The frames of Lua and Python.

use rustix::process::Signal;

use crate::support::programs::pythons;
use crate::support::{
    Capture, Lab, Running, Stacks, assert_within, installed, openresty, require, require_installed, succeed,
};

const LUA: &str = r#""$FIXTURES/programs/handlers_main.lua""#;
const PYTHON: &str = r#""$FIXTURES/programs/handlers.py""#;

/// Debian's is OpenResty's branch. conda-forge has upstream's, and a later one of that branch.
pub fn luajits() -> impl Iterator<Item = String> {
    let others = ["luajit", "openresty-luajit"].map(|name| installed(&format!("{name}/bin/luajit")));
    ["/usr/bin/luajit".into()].into_iter().chain(others.into_iter().flatten())
}

/// Without the files and lines of script frames.
pub fn by_name(mut stacks: Stacks) -> Stacks {
    for (stack, _) in &mut stacks.lines {
        let name = |frame| {
            Some(frame)
                .and_then(|frame: &str| frame.strip_suffix(")_[j]")?.split(" (").next())
                .unwrap_or(frame)
        };
        *stack = Vec::from_iter(stack.split(';').map(name)).join(";");
    }
    stacks
}

fn attach(lab: &Lab, flags: &str, program: &str) -> Stacks {
    let target = lab.start(program);
    lab.sh(&format!("$PROFILE -f -F 4999 {flags} -p {}", target.pid())).stacks()
}

#[track_caller]
fn assert_split(stacks: Stacks, root: &str, what: &str) {
    let stacks = by_name(stacks);
    let [heavy, light] = ["heavy", "light"].map(|name| stacks.weight(&format!("{name};only_in_{name};spin")));
    assert!(
        heavy > 1000.0 && (heavy / (heavy + light) - 0.75).abs() < 0.05,
        "{what}: {heavy} to {light} in {stacks:?}"
    );
    assert!(heavy + light > 0.95 * stacks.weight("spin"), "{what}: {stacks:?}");
    ["heavy;*;only_in_light", "light;*;only_in_heavy", "heavy;*;light", "light;*;heavy"]
        .into_iter()
        .for_each(|frames| stacks.assert_none(frames));
    let is_rooted =
        |stack: &str| stack.contains(";__libc_start_main;") && stack.contains(&format!(";{root};"));
    let is_of_a_handler = |stack: &str| stack.contains(";heavy;") || stack.contains(";light;");
    let rooted = stacks.weight_where(|stack| is_of_a_handler(stack) && is_rooted(stack));
    assert!(rooted >= 0.99 * stacks.weight_where(is_of_a_handler), "{what}: {stacks:?}");
}

/// Every stack that has `leaf` must have these callers.
#[track_caller]
fn assert_always_under(stacks: &Stacks, callers: &str, leaf: &str) {
    let all = stacks.weight(leaf);
    assert!(
        all > 100.0 && stacks.weight(&format!("{callers};{leaf}")) == all,
        "{callers};{leaf} in {stacks:?}"
    );
}

fn handlers_of_microseconds_in_nginx_get_their_own_shares() {
    require_installed("nginx wrk /usr/lib/nginx/modules/ngx_http_lua_module.so");
    for (lua, activity) in [("", "compiled"), ("jit.off()", "interpreted")] {
        let lab = Lab::with_bpf();
        let (nginx, port) = openresty::start(&lab, 1, lua);
        let load = openresty::load(port, 2);
        let profile = lab.sh(&format!("$PROFILE -f -F 4999 -p {} --children -- {load}", nginx.pid()));
        assert_split(profile.stacks(), "ngx_http_lua_run_thread", activity);
        let (before, _) = profile.stderr.split_once(&format!("% {activity}")).unwrap();
        assert!(before.rsplit(' ').next().unwrap().parse::<f64>().unwrap() > 60.0, "{}", profile.stderr);
        assert!(
            profile.stacks().weight("[truncated]") < 0.01 * profile.stacks().total(),
            "{:?}",
            profile.stacks()
        );
    }
}

fn each_luajit_gives_the_split_and_interleaves_with_c() {
    require_installed("luajit");
    let lab = Lab::with_bpf();
    for luajit in luajits().flat_map(|path| [format!("{path} -joff"), path]) {
        assert_split(attach(&lab, "", &format!("{luajit} {LUA} split 1.5")), "lua_pcall", &luajit);
        let stacks = by_name(attach(&lab, "", &format!("{luajit} {LUA} tangle 1.5")));
        assert_always_under(&stacks, "tangle;produce;pcall [C]_[j];[anonymous];__index", "churn");
        assert_always_under(&stacks, "churn;sort [C]_[j];*", "compare");
        stacks.assert_share("__libc_start_main;*;lua_pcall;[main chunk];tangle", 0.97);
        assert!(stacks.weight("[garbage collector]_[j]") > 0.0, "{luajit}: {stacks:?}");
    }
}

fn each_cpython_gives_the_split_and_interleaves_with_c_in_each_thread() {
    require_installed("python3");
    let lab = Lab::with_bpf();
    for python in pythons() {
        assert_split(attach(&lab, "", &format!("{python} {PYTHON} split 1.5")), "Py_BytesMain", &python);
        let stacks = by_name(attach(&lab, "", &format!("{python} {PYTHON} tangle 1.5")));
        for leaf in ["numbers", "größe"] {
            assert_always_under(&stacks, "PyEval_EvalCode;*;<module>;main;*;Sorter.__init__;*", leaf);
        }
        assert_always_under(&stacks, "[libc.so.6];[libc.so.6];*;Thread.run;*;pack;*", "deflate");
        stacks.assert_none("main;*;pack");
        assert!(stacks.weight("_PyEval_EvalFrameDefault") < 0.02 * stacks.total(), "{python}: {stacks:?}");
    }
}

fn code_that_reuses_an_address_never_gets_the_last_ones_name() {
    require_installed("luajit python3");
    let lab = Lab::with_bpf();
    for python in pythons() {
        // Brief code is often freed while it is being read.
        let [_, stacks] = ["briefly", ""].map(|length| {
            let stacks = attach(&lab, "--frames script", &format!("{python} {PYTHON} churn 1 {length}"));
            let under =
                |caller, file| stacks.weight_where(|stack| stack.contains(caller) && stack.contains(file));
            let wrong = [under(";fill_a ", "template_b"), under(";fill_b ", "template_a")];
            assert_eq!(wrong, [0.0; 2], "{python} {length}");
            stacks
        });
        // A function that is gone costs only its own name.
        by_name(stacks).assert_share("main;*;fill;*;spin", 0.8);
    }
    let stacks = attach(&lab, "", &format!("/usr/bin/luajit -joff {LUA} churn 1"));
    ["a (b:1)_[j]", "b (a:1)_[j]", "never (a:1)_[j]"].into_iter().for_each(|frame| stacks.assert_none(frame));
    stacks.assert_share("churn (handlers.lua:78)_[j];[anonymous] (a:1)_[j]", 0.2);
    let stacks = by_name(attach(&lab, "--frames script", &format!("/usr/bin/luajit -joff {LUA} generate 1")));
    ["render_a;*;part_b", "render_b;*;part_a"].into_iter().for_each(|frames| stacks.assert_none(frames));
    ["render_a;*;part_a", "render_b;*;part_b"]
        .into_iter()
        .for_each(|frames| stacks.assert_share(frames, 0.1));
}

fn a_source_file_that_has_been_replaced_gives_no_names() {
    require_installed("luajit");
    let lab = Lab::with_bpf();
    for replace in ["cp -p new/handlers.lua old", "ln -sfn new current"] {
        lab.sh(r#"mkdir -p old new; cp "$FIXTURES"/programs/handlers*.lua old; ln -sfn old current
                  sed s/only_in/never_in/ old/handlers.lua > new/handlers.lua; touch -d yesterday new/*"#);
        let luajit = lab.start("/usr/bin/luajit current/handlers_main.lua split 9");
        let stacks =
            lab.sh(&format!("sleep 1.2; {replace}; $PROFILE -f -t 0.3 -p {}", luajit.pid())).stacks();
        by_name(stacks).assert_share("heavy;only_in_heavy", 0.5);
    }
}

fn nested_interpreters_and_coroutines_are_shown_or_else_counted() {
    require_installed("luajit python3");
    let lab = Lab::with_bpf();
    let stacks = by_name(attach(&lab, "", &format!("/usr/bin/python3 {PYTHON} nest 1")));
    stacks.assert_share("main;nest;*;<module>;inner", 0.8);
    let nested = |depth| format!("/usr/bin/luajit {LUA} nest 0.5 {depth}");
    by_name(attach(&lab, "", &nested(12)))
        .assert_share(&format!("[main chunk];{}spin", "nest;".repeat(13)), 0.5);
    let too_deep = lab.sh(&format!("$PROFILE -f -- {}", nested(20)));
    too_deep.assert_says("or the stack was too deep");
    by_name(too_deep.stacks()).assert_none("spin");
}

fn py_spy_gives_the_same_shares() {
    require_installed("python3");
    let lab = Lab::with_bpf();
    let Some(py_spy) = installed("bin/py-spy") else { return };
    let python = lab.start(r#"/usr/bin/python3 "$FIXTURES/programs/busy.py" 60"#);
    let spy = format!("{py_spy} record -p {} -d 6 -r 400 --function -f raw -o theirs", python.pid());
    let ours = lab.sh(&format!("$PROFILE -f --frames script -p {} -- {spy}", python.pid())).stacks();
    let theirs = Stacks::parse(&std::fs::read_to_string(lab.path("theirs")).unwrap(), "");
    for frame in [
        "fibonacci (busy.py:10)",
        "round_trip (busy.py:14)",
        "JSONEncoder.iterencode (",
        "JSONDecoder.raw_decode (",
        "findall (",
    ] {
        let share = |stacks: &Stacks| {
            stacks.weight_where(|stack| stack.contains(&format!(";{frame}")))
                / stacks.weight_where(|stack| stack.contains(";main ("))
        };
        assert!(
            share(&theirs) > 0.02 && (share(&ours) - share(&theirs)).abs() < 0.05,
            "{frame}: {ours:?} {theirs:?}"
        );
    }
}

fn script_frames_are_in_every_mode() {
    require_installed("luajit python3");
    let lab = Lab::with_bpf();
    let [luajit, python] = [format!("/usr/bin/luajit {LUA}"), format!("/usr/bin/python3 {PYTHON}")];
    // The first is a wait that the recording lies within, and the second one that lies within it.
    for program in [&luajit, &python] {
        for mode in ["--off-cpu", "--wall"] {
            let sleeper = lab.start(&format!("{program} nap 30"));
            let stacks = by_name(lab.sh(&format!("$PROFILE -f {mode} -t 0.3 -p {}", sleeper.pid())).stacks());
            stacks.assert_share("__libc_start_main;*;nap;*;clock_nanosleep", 0.99);
        }
    }
    let to_end = |flags: &str, program: String| {
        let mut profiler = lab.shell(&format!(r#"exec $PROFILE -f {flags} "$@""#));
        by_name(Lab::profile_to_end(profiler.arg("-"), lab.start(&program)).0.stacks())
    };
    let naps = to_end("--off-cpu", format!("{luajit} grab 0"));
    assert_within(naps.weight("[main chunk];nap;usleep [C]_[j]"), 105e3, 0.1, &naps);
    assert_eq!(
        to_end("--alloc", format!("{luajit} grab 0")).weight("[main chunk];grab;malloc [C]_[j]"),
        12_345.0
    );
    assert_eq!(
        to_end("--io --writes", format!("{python} save 0.2")).weight("<module>;main;save;*;write"),
        12_345.0
    );
    to_end("--during syscall:clock_nanosleep", format!("{python} save 0.2")).assert_share("main;nap", 0.99);
}

fn the_level_and_the_lines_can_be_chosen() {
    require_installed("luajit python3");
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
        let program = format!("{program} split 1");
        let script = attach(&lab, "--frames script", &program);
        script.assert_share(root, 0.6);
        script.assert_none("__libc_start_main");
        attach(&lab, "--lines", &program).assert_share(line, 0.6);
        assert_eq!(
            attach(&lab, "--frames native", &program).weight_where(|stack| stack.contains("_[j]")),
            0.0
        );
    }
}

fn what_cannot_be_read_gives_native_frames_and_the_reason() {
    require_installed("python3");
    let lab = Lab::new();
    let python = lab.start(&format!("/usr/bin/python3 {PYTHON} split 9"));
    let plain = lab.profile(Capture::Perf, &format!("-t 0.3 -p {}", python.pid()));
    plain.assert_says("script frames need assisted capture");
    plain.stacks().assert_share("Py_BytesMain;*;_PyEval_EvalFrameDefault", 0.99);
    require(lab.has_bpf());
    // A copy that gives its version as 3.30.
    let patch = "import sys; old = sys.hexversion; data = open('/usr/bin/python3', 'rb').read(); \
                 open('other', 'wb').write(data.replace(old.to_bytes(8, 'little'), (old + 19 * 65536).to_bytes(8, 'little')))";
    succeed(lab.command("/usr/bin/python3").args(["-c", patch]));
    let unknown =
        lab.sh(&format!("chmod +x other; PYTHONHOME=/usr $PROFILE -f -- ./other {PYTHON} split 0.3"));
    unknown.assert_says("only CPython 3.8 to 3.15");
    assert!(!unknown.stdout.contains("handlers.py"), "{}", unknown.stdout);
}

fn an_interpreter_is_found_after_the_record_of_its_mapping_was_lost() {
    require_installed("python3");
    let lab = Lab::with_bpf();
    lab.build("flood");
    let mut target = lab.start(&format!("./flood /usr/bin/python3 {PYTHON} split 3"));
    let recording =
        Running::until_recording(&mut lab.profiler(Capture::Bpf, &format!("-p {}", target.pid())));
    recording.signal(Signal::STOP);
    target.go();
    target.wait_until_ready();
    recording.signal(Signal::CONT);
    by_name(recording.finish().stacks()).assert_share("heavy;only_in_heavy;spin", 0.5);
}

fn python_frames_remain_while_an_exception_is_thrown_into_generators() {
    let lab = Lab::with_bpf();
    for python in pythons() {
        let stacks =
            by_name(lab.sh(&format!("$PROFILE -f -- {python} $FIXTURES/programs/unwinding.py")).stacks());
        for callers in ["<module>;*;main;*;inner;tidy", "<module>;*;query;tidy"] {
            assert_within(
                stacks.weight(callers),
                0.5 * stacks.weight("tidy"),
                0.2,
                (&python, callers, &stacks),
            );
        }
        stacks.assert_share("tidy", 0.6);
    }
}

fn an_interpreters_arenas_are_credited_to_no_function() {
    let lab = Lab::with_bpf();
    let pythons =
        pythons().map(|python| (format!("{python} $FIXTURES/programs/hoard.py"), "[Python arenas]"));
    let luas = luajits().map(|lua| (format!("{lua} $FIXTURES/programs/hoard.lua"), "[LuaJIT arenas]"));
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
    require_installed("python3");
    let lab = Lab::with_bpf();
    let profile = |before: &str, flags: &str| {
        let command = "/usr/bin/python3 $FIXTURES/programs/hoard.py";
        by_name(lab.sh(&format!("{before} $PROFILE -f {flags} -- {command}")).stacks())
    };
    profile("PYTHONMALLOC=malloc", "--leaks").assert_share("keep", 0.8);
    profile("", "--alloc --allocator PyObject_Malloc:arg0").assert_share("borrow", 0.5);
}

crate::tests! {
    handlers_of_microseconds_in_nginx_get_their_own_shares,
    each_luajit_gives_the_split_and_interleaves_with_c,
    each_cpython_gives_the_split_and_interleaves_with_c_in_each_thread,
    code_that_reuses_an_address_never_gets_the_last_ones_name,
    a_source_file_that_has_been_replaced_gives_no_names,
    nested_interpreters_and_coroutines_are_shown_or_else_counted,
    py_spy_gives_the_same_shares,
    script_frames_are_in_every_mode,
    the_level_and_the_lines_can_be_chosen,
    what_cannot_be_read_gives_native_frames_and_the_reason,
    an_interpreter_is_found_after_the_record_of_its_mapping_was_lost,
    python_frames_remain_while_an_exception_is_thrown_into_generators,
    an_interpreters_arenas_are_credited_to_no_function,
    the_commands_that_the_hint_on_arenas_gives_tell_more,
}
