//! Debian's own packages, and the usual language runtimes.

use crate::support::programs::{self, build_go, whole_share};
use crate::support::{Capture, Lab, STATIC_LIBC, installed, require_installed};

fn nginx_under_load_reaches_main_with_the_kernel_on_its_system_calls() {
    require_installed("nginx wrk");
    let lab = Lab::new();
    let nginx = programs::nginx(&lab);
    for capture in lab.captures() {
        let stacks = lab.profile(capture, &format!("-p {} --children -t 3", nginx.program.pid())).stacks();
        stacks.assert_share("main;*;ngx_process_events_and_timers", 0.995);
        if lab.sees_kernel() {
            stacks.assert_share("ngx_writev;writev;*;do_syscall_64_[k];*;tcp_sendmsg_[k]", 0.2);
        }
    }
}

fn nearly_all_stacks_are_whole() {
    require_installed("nginx wrk openssl redis-server /usr/lib/postgresql python3 node java go");
    let mut failures = Vec::new();
    for (name, start) in programs::ALL {
        let lab = Lab::new();
        let workload = start(&lab);
        for capture in lab.captures() {
            let stacks = lab
                .profile(capture, &format!("-p {} --children -t 4 -F 2999", workload.program.pid()))
                .stacks();
            let taken = stacks.total() - stacks.weight("[unsampled]") - stacks.weight("[lost]");
            // Plain capture misses deep stacks and second stacks, but has to say so.
            let explained = if capture == Capture::Perf { stacks.weight("[truncated]") / taken } else { 0.0 };
            let least = match name {
                "rustc" => 0.7,
                _ => 0.97,
            };
            if stacks.total() < 2000.0
                || whole_share(&stacks, &[]) + explained < 0.999
                || whole_share(&stacks, &[]) < least
            {
                failures.push(format!(
                    "{name}, {capture:?}: {:.4} whole in {stacks:?}",
                    whole_share(&stacks, &[])
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

fn node_is_named_from_either_log_and_asked_for_one() {
    require_installed("node");
    let lab = Lab::new();
    let capture = Capture::Perf;
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let node = lab.start(&format!(r#"node {flag} "$FIXTURES/programs/busy.js" 2"#));
        let stacks = lab.profile(capture, &format!("-p {}", node.pid())).stacks();
        let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", node.pid()));
        let is_named = |stack: &str| {
            stack.contains(";__libc_start_main")
                && stack.split(';').any(|frame| frame.contains("fibonacci") && frame.ends_with("_[j]"))
        };
        assert!(stacks.weight_where(is_named) > 0.1 * stacks.total(), "{flag}: {stacks:?}");
        let leaves = stacks.lines.iter().filter_map(|(stack, _)| stack.rsplit(';').nth(1));
        // A name of C++ has the sign of optimised code too, where it has a pointer to a member.
        let unmarked = Vec::from_iter(leaves.filter(|leaf| leaf.contains(":*") && leaf.ends_with("_[j]")));
        assert!(unmarked.is_empty(), "optimised code has a guess for its self time: {unmarked:?}");
        stacks.assert_share("[unrecorded inlining]_[j]", 0.1);
    }
    let node = lab.start(r#"node "$FIXTURES/programs/busy.js" 1"#);
    lab.profile(capture, &format!("-p {}", node.pid())).assert_says("start node with --perf-basic-prof");
}

fn the_native_frames_of_java_are_named_by_the_command_that_the_hint_gives() {
    require_installed("javac jcmd");
    let lab = Lab::new();
    let java = programs::java(&lab);
    let (capture, pid) = (lab.captures()[0], java.program.pid());
    let command = format!("jcmd {pid} Compiler.perfmap");
    lab.profile(capture, &format!("--frames native -p {pid} -t 2")).assert_says(&command);
    let folded = lab.profile(capture, &format!("--frames native -p {pid} -- {command}"));
    folded.stacks().assert_share("JavaMain;*;int Busy.fibonacci(int)_[j];[unrecorded inlining]_[j]", 0.1);
}

fn go_has_names_and_lines_however_it_is_linked() {
    require_installed("go");
    let lab = Lab::new();
    for flags in [
        "",
        "-ldflags '-s -w'",
        "-buildmode pie -ldflags '-s -w'",
        "-buildmode pie -ldflags '-s -w -linkmode external'",
    ] {
        build_go(&lab, flags);
        let stacks = lab.profile(lab.captures()[0], "--lines -- ./busy 1").stacks();
        let is_right = |stack: &str| {
            stack.starts_with(";busy;runtime.goexit (") && stack.contains(";main.fibonacci (busy.go:16);")
        };
        assert!(stacks.weight_where(is_right) > 0.1 * stacks.total(), "{flags}: {stacks:?}");
    }
}

fn the_newest_go_is_named_unwound_and_probed_beside_c() {
    let lab = Lab::with_bpf();
    let Some(go) = installed("go1.26/bin/go") else { return };
    for flags in ["", "-s -w"] {
        let build = format!(
            "CC=cc CGO_ENABLED=1 GOCACHE=$PWD/go-cache {go} build -ldflags '-linkmode external {flags}'"
        );
        lab.sh(&format!("{build} $FIXTURES/programs/busy.go"));
        let stacks = lab.profile(Capture::Bpf, "-- ./busy 1").stacks();
        stacks.assert_share("runtime.goexit;*;main.fibonacci;main.fibonacci", 0.1);
        assert!(whole_share(&stacks, &[]) > 0.995, "{flags}: {stacks:?}");
        let calls = lab.profile(Capture::Bpf, "-e uprobe:main.roundTrip -- ./busy 0.3").stacks();
        calls.assert_share("runtime.goexit;*;main.roundTrip", 1.0);
    }
}

fn plain_capture_follows_a_callback_to_the_root_where_c_keeps_frame_pointers() {
    let lab = Lab::new();
    let Some(go) = installed("go1.26/bin/go") else { return };
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache");
    // Flags in the environment would have Go's own C built anew.
    std::fs::write(
        lab.path("flags.go"),
        "package main\n\n// #cgo CFLAGS: -fno-omit-frame-pointer\nimport \"C\"\n",
    )
    .unwrap();
    lab.sh(&format!(
        "cp $FIXTURES/programs/cgo.go . && CC=cc CGO_ENABLED=1 GOCACHE={cache} {go} build cgo.go flags.go"
    ));
    let program = lab.start("./cgo run 60");
    let stacks = lab.profile(Capture::Perf, &format!("-t 0.5 -p {}", program.pid())).stacks();
    let into_c = "runtime.asmcgocall;*;inC";
    let nested = format!("{into_c};inGo;crosscall2;runtime.cgocallback;*;main.inGo;*;{into_c};innermost");
    stacks.assert_share(&format!("main.main;*;{nested}"), 0.03);
}

fn stacks_that_pass_between_go_and_c_are_whole_however_they_are_linked() {
    require_installed(&format!("go {STATIC_LIBC}"));
    let lab = Lab::with_bpf();
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache");
    let into_c = "runtime.cgocall;runtime.asmcgocall;*;inC";
    let back = "crosscall2;runtime.cgocallback;*;main.inGo";
    let static_link = "-ldflags '-linkmode external -extldflags -static'";
    for (go, flags) in [(Some("go".into()), static_link), (installed("go1.26/bin/go"), "")] {
        let Some(go): Option<String> = go else { continue };
        lab.sh(&format!("CC=cc CGO_ENABLED=1 GOCACHE={cache} {go} build {flags} $FIXTURES/programs/cgo.go"));
        let program = lab.start("./cgo run 60");
        let stacks = lab.profile(Capture::Bpf, &format!("-t 1 -p {}", program.pid())).stacks();
        assert!(whole_share(&stacks, &[]) > 0.99, "{go}: {stacks:?}");
        for frames in [
            format!("main.main;*;{into_c};innermost"),
            format!("main.main;*;{into_c};*;{back};main.innermostInGo"),
            format!("main.main;*;{into_c};*;{back};*;{into_c};innermost"),
            format!("main.main;*;{into_c};*;{back};*;{into_c};*;{back};main.innermostInGo"),
            format!("foreign;inC;*;{back};main.innermostInGo"),
        ] {
            stacks.assert_share(&frames, 0.05);
        }
        let plain = lab.profile(Capture::Perf, &format!("-t 0.5 -p {}", program.pid())).stacks();
        plain.assert_share("main.main;*;[unknown];runtime.cgocallback;*;main.innermostInGo", 0.1);
        // The outer C has other uses for the frame pointer's register, so the kernel's walk ends there.
        plain.assert_share(
            &format!("runtime.asmcgocall;inC;inGo;{back};*;runtime.asmcgocall;inC;innermost"),
            0.03,
        );
        drop(program);
        let program = lab.start_and_settle("./cgo wait 60");
        let waiting = format!("runtime.goexit;*;{into_c};*;{back};*;{into_c};innermost");
        let dumped = lab.sh(&format!("$PROFILE dump -f -p {}", program.pid())).stacks();
        assert_eq!(dumped.weight(&waiting), 1.0, "{go}: {dumped:?}");
        let stacks = lab.profile(Capture::Bpf, &format!("--off-cpu -t 0.2 -p {}", program.pid())).stacks();
        assert!(stacks.weight(&waiting) > 150_000.0, "{go}: {stacks:?}");
    }
}

crate::tests! {
    nginx_under_load_reaches_main_with_the_kernel_on_its_system_calls,
    nearly_all_stacks_are_whole,
    node_is_named_from_either_log_and_asked_for_one,
    the_native_frames_of_java_are_named_by_the_command_that_the_hint_gives,
    go_has_names_and_lines_however_it_is_linked,
    the_newest_go_is_named_unwound_and_probed_beside_c,
    stacks_that_pass_between_go_and_c_are_whole_however_they_are_linked,
    plain_capture_follows_a_callback_to_the_root_where_c_keeps_frame_pointers,
}
