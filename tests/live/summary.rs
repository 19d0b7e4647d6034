//! Whether the summary and the text say what the user has to know.

use crate::support::programs::start_redis;
use crate::support::{Capture, Lab, Running, require_installed};

fn unnamed_leaves_under_named_callers_do_not_count_as_named() {
    let lab = Lab::new();
    lab.build_with("chain", "-O2");
    lab.sh("strip -N leaf chain");
    let said = lab.profile(lab.captures()[0], "-u -- ./chain 0.4").stderr;
    let named =
        said.split_once("% named leaves").and_then(|(before, _)| before.rsplit(' ').next()?.parse().ok());
    assert!(named.is_some_and(|named: f64| named < 15.0), "{said}");
}

fn one_hint_does_not_hide_another() {
    let lab = Lab::new();
    lab.build_with("deep", "-O2 -s");
    let profile = lab.profile(Capture::Perf, "--stack-size 1024 -- ./deep 300 0.3");
    ["raise --stack-size", "lacks symbols"].into_iter().for_each(|hint| profile.assert_says(hint));
}

fn an_interpreter_that_cannot_be_read_is_named() {
    require_installed("lua5.4 pypy3 redis-server");
    let lab = Lab::with_bpf();
    lab.sh("$PROFILE -f -- lua5.4 -e 'for _ = 1, 1e8 do end'").assert_says("for PUC Lua that cannot be read");
    let pypy = lab.start(r#"pypy3 -c $'print("ready", flush=True)\nwhile True: sum(range(1000))'"#);
    check_unread(&lab, &pypy, "PyPy");
    drop(pypy);
    let (redis, port) = start_redis(&lab);
    let _client = lab.start(&format!(
        "sh -c 'echo ready; exec redis-cli -h 127.0.0.1 -p {port} -r -1 eval \"for _ = 1, 1e7 do end\" 0 > /dev/null'"
    ));
    check_unread(&lab, &redis, "PUC Lua");
}

fn check_unread(lab: &Lab, target: &Running, runtime: &str) {
    let (pid, mark) = (target.pid(), format!("[unread {runtime} frames]"));
    let profile = lab.profile(Capture::Bpf, &format!("-F 499 -t 0.3 -p {pid}"));
    profile.stacks().assert_share(&mark, 0.9);
    let diagnosis = lab.sh(&format!("$PROFILE diagnose -t 0.5 -p {pid}")).stdout;
    let doctor = lab.sh(&format!("$PROFILE doctor -p {pid}")).stdout;
    assert!(doctor.contains(&format!("runtime: {runtime}")), "{doctor}");
    let mut dumps = std::iter::repeat_with(|| lab.dump(&format!("-p {pid}"))).take(3);
    let dump = dumps.find(|dump| !dump.with("threads", &mark).is_empty()).expect("a dump has the mark");
    for said in [profile.stderr, diagnosis, dump.stderr] {
        assert!(said.contains("stacks are in") && said.contains(runtime), "{said}");
        assert!(
            ["--call-graph", "sudo", "as root", "--no-bpf"].iter().all(|hint| !said.contains(hint)),
            "{said}"
        );
    }
}

fn generated_code_that_may_hide_its_caller_is_marked() {
    let lab = Lab::new();
    lab.build_with("jit", "-O2 -fno-omit-frame-pointer");
    let (profile, _) =
        Lab::profile_to_end(&mut lab.profiler(lab.captures()[0], ""), lab.start("./jit frameless"));
    profile.stacks().assert_share("main;run_first;[unread callers, if any];[jit]_[j]", 0.4);
    profile.assert_says("may lack callers");
}

fn root_is_told_only_what_it_has_yet_to_do() {
    let lab = Lab::with_bpf();
    lab.build_with("deep", "-O2 -s");
    let said = lab.profile(Capture::Perf, "--stack-size 1024 --debug-dir . -- ./deep 300 0.3");
    ["leave out --no-bpf", "install its debug package"].into_iter().for_each(|hint| said.assert_says(hint));
    assert!(
        ["sudo", "as root", "--debug-dir"].iter().all(|hint| !said.stderr.contains(hint)),
        "{}",
        said.stderr
    );
}

fn the_heaviest_function_of_a_wait_is_the_call_that_blocked() {
    let lab = Lab::new();
    lab.build("locks");
    let target = lab.start("./locks");
    let recorded = lab.sh(&format!(
        "$PROFILE --off-cpu -t 0.3 -p {} -o waits.txt -o waits.folded; cat waits.txt",
        target.pid()
    ));
    for text in [recorded.stdout, lab.sh("$PROFILE render waits.folded -o again.txt; cat again.txt").stdout] {
        let heaviest = text.lines().skip_while(|line| !line.ends_with("  function")).nth(1);
        assert!(heaviest.is_some_and(|line| line.ends_with("pthread_cond_wait")), "{text}");
    }
}

crate::tests! {
    unnamed_leaves_under_named_callers_do_not_count_as_named,
    one_hint_does_not_hide_another,
    an_interpreter_that_cannot_be_read_is_named,
    generated_code_that_may_hide_its_caller_is_marked,
    root_is_told_only_what_it_has_yet_to_do,
    the_heaviest_function_of_a_wait_is_the_call_that_blocked,
}
