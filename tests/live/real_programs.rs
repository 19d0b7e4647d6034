//! Debian's own packages, and the usual language runtimes.

use crate::support::programs::{self, assert_whole, build_go, go_build, newest_go, system_go, whole_share};
use crate::support::sampling::RATE;
use crate::support::{Capture, Lab, STATIC_LIBC, bounds, representative, require_installed};

fn nginx_under_load_reaches_main_with_the_kernel_on_its_system_calls() {
    let lab = Lab::new();
    let nginx = programs::nginx(&lab);
    for capture in lab.captures() {
        let stacks = lab.sample(capture, "", &nginx.program, 1000).stacks();
        stacks.assert_nearly_all("main;*;ngx_process_events_and_timers", 0.002, "frames that are half made");
        if lab.sees_kernel() {
            let entry = if cfg!(target_arch = "x86_64") { "do_syscall_64" } else { "el0_svc" };
            stacks.assert_at_least(&format!("ngx_writev;writev;*;{entry}_[k];*;tcp_sendmsg_[k]"), 0.2);
        }
    }
}

/// Checks one of `programs::ALL`.
fn assert_nearly_all_stacks_are_whole(name: &str, samples: u32) {
    let lab = Lab::new();
    let (_, start) = programs::ALL.into_iter().find(|&(known, _)| known == name).unwrap();
    let workload = start(&lab);
    for capture in lab.usual_captures() {
        let stacks = lab.sample(capture, "", &workload.program, samples).stacks();
        if capture == Capture::Bpf {
            assert_whole(&stacks, 0.001, name);
            continue;
        }
        // Plain capture misses deep stacks and second stacks, but has to say so.
        assert_whole(&stacks, if name == "rustc" { 0.3 } else { 0.03 }, name);
        let explained = whole_share(&stacks, &[]) * stacks.taken() + stacks.weight("[truncated]");
        bounds::share(explained.round(), stacks.taken(), 1.0)
            .allowing(0.001, "code that cannot be unwound")
            .assert(0.02, (name, &stacks));
    }
}

fn the_stacks_of_nginx_with_tls_are_whole() {
    assert_nearly_all_stacks_are_whole("nginx with TLS", 2000);
}

fn the_stacks_of_postgres_are_whole() {
    assert_nearly_all_stacks_are_whole("PostgreSQL", 2000);
}

/// A round through its algorithms takes up to 10,000 samples.
fn the_stacks_of_openssl_are_whole() {
    assert_nearly_all_stacks_are_whole("openssl speed", 10_000);
}

fn the_stacks_of_each_runtime_are_whole() {
    for name in ["CPython", "Node", "Java", "Go, stripped"] {
        assert_nearly_all_stacks_are_whole(name, 2000);
    }
}

fn the_stacks_of_further_programs_are_whole() {
    for name in ["redis-server", "rustc", "Go"] {
        assert_nearly_all_stacks_are_whole(name, 3000);
    }
}

fn node_is_named_from_either_log_and_asked_for_one() {
    require_installed("node");
    let lab = Lab::new();
    let capture = Capture::Perf;
    for flag in ["--perf-basic-prof", "--perf-prof"] {
        let node = lab.start(&format!(r#"node {flag} "$FIXTURES/programs/busy.js" 60"#));
        node.wait_for_cpu(0.1);
        let stacks = lab.sample(capture, "", &node, 1000).stacks();
        let _ = std::fs::remove_file(format!("/tmp/perf-{}.map", node.pid()));
        let is_named = |stack: &str| {
            stack.contains(";__libc_start_main")
                && stack.split(';').any(|frame| frame.contains("fibonacci") && frame.ends_with("_[j]"))
        };
        bounds::share(stacks.weight_where(is_named), stacks.taken(), 0.1)
            .or_more()
            .assert(0.1, (flag, &stacks));
        let leaves = stacks.lines.iter().filter_map(|(stack, _)| stack.rsplit(';').nth(1));
        // A name of C++ has the sign of optimised code too, where it has a pointer to a member.
        let unmarked = Vec::from_iter(leaves.filter(|leaf| leaf.contains(":*") && leaf.ends_with("_[j]")));
        assert!(unmarked.is_empty(), "optimised code has a guess for its self time: {unmarked:?}");
        stacks.assert_at_least("[unrecorded inlining]_[j]", 0.1);
    }
    let node = lab.start(r#"node "$FIXTURES/programs/busy.js" 60"#);
    lab.sample(capture, "", &node, 500).assert_says("start node with --perf-basic-prof");
}

fn the_native_frames_of_java_are_named_by_the_command_that_the_hint_gives() {
    require_installed("jcmd");
    let lab = Lab::new();
    let java = programs::java(&lab);
    let (capture, pid) = (lab.captures()[0], java.program.pid());
    let command = format!("jcmd {pid} Compiler.perfmap");
    lab.sample(capture, "--frames native", &java.program, 1000).assert_says(&command);
    let folded = lab.profile(capture, &format!("--frames native -F {RATE} -p {pid} -- {command}"));
    folded.stacks().assert_at_least("JavaMain;*;int Busy.fibonacci(int)_[j];[unrecorded inlining]_[j]", 0.1);
}

fn go_has_names_and_lines_however_it_is_linked() {
    let lab = Lab::new();
    // Each way to compile takes the standard library anew, so `inlined.go` stands for these two in the default tier.
    let position_independent = ["-ldflags '-s -w'", "-ldflags '-s -w -linkmode external'"];
    let position_independent = position_independent.map(|flags| format!("-buildmode pie {flags}"));
    let usual = ["", "-ldflags '-s -w'"].map(String::from);
    for flags in representative(2, usual.into_iter().chain(position_independent)) {
        build_go(&lab, &system_go(), &flags, "busy");
        let stacks = lab.sample(lab.captures()[0], "--lines", &lab.start("./busy 60"), 1000).stacks();
        let is_right = |stack: &str| {
            stack.starts_with(";busy;runtime.goexit (") && stack.contains(";main.fibonacci (busy.go:16);")
        };
        bounds::share(stacks.weight_where(is_right), stacks.taken(), 0.1)
            .or_more()
            .assert(0.1, (flags, &stacks));
    }
}

fn the_newest_go_is_named_unwound_and_probed_beside_c() {
    let lab = Lab::with_bpf();
    let Some(go) = newest_go() else { return };
    for flags in ["", "-s -w"] {
        build_go(&lab, &go, &format!("-ldflags '-linkmode external {flags}'"), "busy");
        let stacks = lab.sample_script("", "./busy 60", 1500);
        stacks.assert_at_least("runtime.goexit;*;main.fibonacci;main.fibonacci", 0.1);
        assert_whole(&stacks, 0.003, flags);
        let calls = lab.profile(Capture::Bpf, "-e uprobe:main.roundTrip -- ./busy 0.1").stacks();
        assert_eq!(calls.share("runtime.goexit;*;main.roundTrip"), 1.0, "{flags}: {calls:?}");
    }
}

fn plain_capture_follows_a_callback_to_the_root_where_c_keeps_frame_pointers() {
    let lab = Lab::new();
    let Some(go) = newest_go() else { return };
    // Flags in the environment would have Go's own C built anew.
    let flags =
        r#"printf 'package main\n\n// #cgo CFLAGS: -fno-omit-frame-pointer\nimport "C"\n' > flags.go"#;
    lab.build_once(&format!("{flags}; cp $FIXTURES/programs/cgo.go .; {} cgo.go flags.go", go_build(&go)));
    let stacks = lab.sample(Capture::Perf, "", &lab.start("./cgo run 60"), 1500).stacks();
    let into_c = "runtime.asmcgocall;*;inC";
    let nested = format!("{into_c};inGo;crosscall2;runtime.cgocallback;*;main.inGo;*;{into_c};innermost");
    stacks.assert_at_least(&format!("main.main;*;{nested}"), 0.03);
}

fn stacks_that_pass_between_go_and_c_are_whole_however_they_are_linked() {
    require_installed(STATIC_LIBC);
    let lab = Lab::with_bpf();
    let into_c = "runtime.cgocall;runtime.asmcgocall;*;inC";
    let back = "crosscall2;runtime.cgocallback;*;main.inGo";
    let static_link = "-ldflags '-linkmode external -extldflags -static'";
    for (go, flags) in [(system_go(), static_link)].into_iter().chain(newest_go().map(|go| (go, ""))) {
        build_go(&lab, &go, flags, "cgo");
        let program = lab.start("./cgo run 60");
        let stacks = lab.sample(Capture::Bpf, "", &program, 1500).stacks();
        assert_whole(&stacks, 0.005, &go);
        for frames in [
            format!("main.main;*;{into_c};innermost"),
            format!("main.main;*;{into_c};*;{back};main.innermostInGo"),
            format!("main.main;*;{into_c};*;{back};*;{into_c};innermost"),
            format!("main.main;*;{into_c};*;{back};*;{into_c};*;{back};main.innermostInGo"),
            format!("foreign;inC;*;{back};main.innermostInGo"),
        ] {
            stacks.assert_at_least(&frames, 0.05);
        }
        let plain = lab.sample(Capture::Perf, "", &program, 1500).stacks();
        plain.assert_at_least("main.main;*;[unknown];runtime.cgocallback;*;main.innermostInGo", 0.1);
        // The outer C has other uses for the frame pointer's register, so the kernel's walk ends there.
        plain.assert_at_least(
            &format!("runtime.asmcgocall;inC;inGo;{back};*;runtime.asmcgocall;inC;innermost"),
            0.03,
        );
        drop(program);
        let program = lab.start_asleep("./cgo wait 60");
        let waiting = format!("runtime.goexit;*;{into_c};*;{back};*;{into_c};innermost");
        let dumped = lab.sh(&format!("$PROFILE dump -f -p {}", program.pid())).stacks();
        assert_eq!(dumped.weight(&waiting), 1.0, "{go}: {dumped:?}");
        let stacks = lab.profile(Capture::Bpf, &format!("--off-cpu -t 0.2 -p {}", program.pid())).stacks();
        assert!(stacks.weight(&waiting) > 150_000.0, "{go}: {stacks:?}");
    }
}

crate::tests! {
    nginx_under_load_reaches_main_with_the_kernel_on_its_system_calls,
    the_stacks_of_nginx_with_tls_are_whole,
    #[long] the_stacks_of_postgres_are_whole,
    the_stacks_of_openssl_are_whole,
    #[long] the_stacks_of_each_runtime_are_whole,
    #[all_versions] #[long] the_stacks_of_further_programs_are_whole,
    node_is_named_from_either_log_and_asked_for_one,
    the_native_frames_of_java_are_named_by_the_command_that_the_hint_gives,
    go_has_names_and_lines_however_it_is_linked,
    #[long] the_newest_go_is_named_unwound_and_probed_beside_c,
    #[long] #[slow] stacks_that_pass_between_go_and_c_are_whole_however_they_are_linked,
    plain_capture_follows_a_callback_to_the_root_where_c_keeps_frame_pointers,
}
