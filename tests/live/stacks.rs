//! Whether stacks are whole, and right.

use crate::harness::figures::assert_ticks;
use crate::support::{Capture, Lab, representative, require, require_installed};

const VDSO_CLOCK: &str = if cfg!(target_arch = "x86_64") {
    ";clock_gettime;__vdso_clock_gettime;"
} else {
    ";__kernel_clock_gettime;"
};
const CHAIN: &str = "_start;*;main;outer;middle;leaf";

fn assert_chain_is_whole(lab: &Lab, build: &str, flags: &str) {
    lab.build_once(build);
    for capture in lab.usual_captures() {
        let stacks = lab.profile(capture, &format!("-F 1999 --no-inline {flags} -- ./chain 0.1")).stacks();
        assert_eq!(stacks.weight(CHAIN), stacks.weight("leaf"), "{build}: {stacks:?}");
        stacks.assert_all_in("leaf");
    }
}

fn alternating_deep_chains_are_whole_and_on_their_own_roots() {
    let lab = Lab::new();
    lab.build("deep");
    require(lab.has_bpf());
    for arguments in representative(3, ["16 0.5", "300 0.5 thread", "8000 1 thread", "300 1", "4000 2"]) {
        let profile = lab.profile(Capture::Bpf, &format!("-u --no-inline -- ./deep {arguments}"));
        let stacks = profile.stacks();
        assert!(stacks.share("[truncated]") <= 0.01, "{stacks:?}");
        assert_eq!(stacks.weight_where(|stack| stack.contains("red_") && stack.contains("blue_")), 0.0);
        for (stack, _) in stacks
            .lines
            .iter()
            .filter(|(stack, _)| stack.contains("_leaf;") && !stack.contains("[truncated]"))
        {
            assert_eq!(
                (stack.matches("_link").count() as f64, stack.matches("_root").count()),
                (profile.measured("depth"), 1)
            );
        }
        assert_ticks(stacks.ticks(), profile.samples_due("cpu"), 0.35, &stacks);
    }
}

fn a_stack_beyond_the_copy_is_rooted_at_truncated_with_the_remedy() {
    let lab = Lab::new();
    lab.build("deep");
    lab.profile(Capture::Perf, "-- ./deep 12 0.2").stacks().assert_all_in("main;alternate");
    for (arguments, remedy) in
        [("--stack-size 8k -- ./deep 12 0.2", "--stack-size"), ("-- ./deep 300 0.2", "assisted capture")]
    {
        let profile = lab.profile(Capture::Perf, arguments);
        profile.stacks().assert_nearly_all("deep;[truncated]", 0.05, "the way down and up");
        profile.assert_says("truncated by stack-cut");
        assert!(
            profile.stderr.lines().any(|line| line.starts_with("hint:") && line.contains(remedy)),
            "{}",
            profile.stderr
        );
    }
    if lab.has_bpf() {
        let profile = lab.profile(Capture::Bpf, "-- ./deep 20000 0.5 thread");
        assert!(profile.stacks().share("deep;[truncated]") > 0.3, "{:?}", profile.stacks());
        profile.assert_says("8 MiB");
    }
}

fn hard_frames_lead_back_to_main() {
    let lab = Lab::new();
    lab.build_with("hard", "-O2 -g -Wl,-z,norelro");
    // The last part says whether plain capture can do it too.
    for (mode, frames, fits_in_one_copy) in [
        ("signal", "main;in_signal;interrupted;*;handler;work", true),
        ("altstack", "main;in_signal;interrupted;*;handler;work", false),
        ("inner-altstack", "main;in_signal;interrupted;*;handler;work", false),
        ("untouched", "main;untouched;work", false),
        ("last-call", "main;ends_in_call;never_returns;work", true),
        ("register", "main;by_register;reuses_register;work", true),
        ("bare", "main;bare;work", true),
        ("realigned", "main;realigned;work", true),
        ("vdso", "main;in_vdso", true),
        ("plt", "main;in_plt;getppid@plt", true),
    ] {
        let target = lab.start_working(&format!("./hard {mode} 600"));
        // Plain capture differs in what it has copied, and not in how that is unwound.
        for capture in
            if fits_in_one_copy && mode != "signal" { lab.usual_captures() } else { lab.captures() }
        {
            let stacks = lab.sample_briefly(capture, "-u --no-inline", &target).stacks();
            if capture == Capture::Bpf || fits_in_one_copy {
                stacks.assert_all_in(&format!("hard;_start;*;{frames}"));
            } else {
                assert!(
                    stacks.weight("_start;*;work") + stacks.weight("[truncated];*;work")
                        == stacks.weight("work"),
                    "{stacks:?}"
                );
            }
            if mode == "vdso" {
                let named =
                    stacks.weight_where(|stack| stack.contains(";in_vdso;") && stack.contains(VDSO_CLOCK));
                assert!(named > 0.2 * stacks.taken(), "{stacks:?}");
            }
        }
    }
}

fn vfork_lazy_binding_and_fibers_are_whole() {
    let lab = Lab::new();
    lab.build_with("hard", "-O2 -g -Wl,-z,lazy");
    require(lab.has_bpf());
    let vfork = Lab::profile_for_cpu(
        &mut lab.profiler(Capture::Bpf, "-F 1999"),
        &lab.start_working("./hard vfork 600"),
        0.3,
    )
    .stacks();
    assert!(
        vfork.weight("_start;*;main;in_vfork;vfork") > 50.0 && vfork.share("[truncated]") < 0.01,
        "{vfork:?}"
    );
    let lazy = lab
        .sample_briefly(
            Capture::Bpf,
            "-u --no-inline",
            &lab.start_working("env LD_BIND_NOT=1 ./hard library 600"),
        )
        .stacks();
    lazy.assert_all_in("_start;*;main;in_library");
    assert!(
        lazy.weight_where(|stack| stack.contains("_dl_runtime_resolve") || stack.contains("[ld-linux"))
            > 0.5 * lazy.taken(),
        "{lazy:?}"
    );
    // The top of its stack has to be learnt first.
    let fiber = Lab::profile_for_cpu(
        &mut lab.profiler(Capture::Bpf, "--no-inline"),
        &lab.start_working("./hard fiber 600"),
        1.0,
    )
    .stacks();
    assert!(fiber.share("[truncated]") < 0.2, "{fiber:?}");
    fiber.assert_all_in("fiber;work");
}

fn any_mix_of_tables_and_frame_pointers_is_whole() {
    let lab = Lab::new();
    const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";
    for flags in [
        "-O2 -no-pie".into(),
        "-O2 -static".into(),
        "-O2 -static-pie".into(),
        format!("-O2 {NO_TABLES} -fno-omit-frame-pointer"),
        format!("-O0 {NO_TABLES}"),
        format!("-O2 {NO_TABLES}"),
        format!("-O2 {NO_TABLES} -g -gz"),
    ] {
        assert_chain_is_whole(&lab, &format!("cc {flags} $FIXTURES/chain.c -o chain"), "");
    }
    assert_chain_is_whole(
        &lab,
        &format!("cc -O2 -g {NO_TABLES} $FIXTURES/chain.c -o chain"),
        "--call-graph dwarf",
    );
}

fn a_forced_method_uses_nothing_else() {
    let lab = Lab::new();
    let no_tables =
        "cc -O2 -fno-asynchronous-unwind-tables -fno-omit-frame-pointer $FIXTURES/chain.c -o chain";
    assert_chain_is_whole(&lab, no_tables, "--call-graph fp");
    let by_tables = lab.profile(Capture::Perf, "--call-graph dwarf -- ./chain 0.2");
    by_tables.stacks().assert_all_in("chain;[truncated];leaf");
    by_tables.assert_says("no-unwind-table");
    lab.build_with("chain", "-O2 -fomit-frame-pointer");
    lab.profile(Capture::Perf, "--call-graph fp -- ./chain 0.2").stacks().assert_all_in("chain;[truncated]");
}

fn other_linkers_give_whole_stacks_and_named_stubs() {
    require_installed("ld.lld mold");
    let lab = Lab::new();
    for linker in ["lld", "mold", "gold", "bfd -Wl,-z,ibtplt"] {
        for kind in representative(1, ["-pie", "-no-pie", "-static"]) {
            assert_chain_is_whole(
                &lab,
                &format!("cc -O2 -fuse-ld={linker} {kind} $FIXTURES/chain.c -o chain"),
                "",
            );
        }
        lab.build_with("hard", &format!("-O2 -fuse-ld={linker} -Wl,-z,norelro"));
        lab.sample_briefly(Capture::Perf, "", &lab.start_working("./hard plt"))
            .stacks()
            .assert_all_in("_start;*;main;in_plt;getppid@plt");
    }
}

fn our_frames_are_those_of_eu_stack() {
    require_installed("clang eu-stack");
    let lab = Lab::new();
    let mut builds = Vec::new();
    for (level, keeps) in representative(1, [(2, false), (0, false), (0, true), (2, true)]) {
        let flag = if keeps { "-fno-omit-frame-pointer" } else { "-fomit-frame-pointer" };
        builds.extend(
            ["gcc", "clang"]
                .map(|compiler| format!("{compiler} -g -O{level} {flag} $FIXTURES/stopped.c -o stopped")),
        );
        builds.push(format!("rustc --edition 2021 -g -C opt-level={level} -C force-frame-pointers={keeps} $FIXTURES/stopped.rs"));
    }
    for build in builds {
        lab.build_once(&build);
        let target = lab.start("./stopped");
        target.wait_for_cpu(0.02);
        // Lines such as `#3  0x55d0 name - /path/of/module`, the leaf first.
        let listing = lab.sh(&format!("eu-stack -r -m -p {}", target.pid())).stdout;
        let theirs: Vec<_> = listing.lines().rev().filter(|line| line.starts_with('#')).collect();
        for capture in lab.usual_captures() {
            let stacks = lab.sample_briefly(capture, "-u --no-inline", &target).stacks();
            let (ours, _) = stacks.lines.iter().max_by_key(|(_, weight)| weight).unwrap();
            let ours: Vec<_> = ours.split_terminator(';').skip(2).collect();
            assert_eq!(ours.len(), theirs.len(), "{build}\n{ours:#?}\n{listing}");
            // In the C library, each may choose another alias.
            for (ours, theirs) in ours.iter().zip(&theirs).filter(|(_, theirs)| theirs.ends_with("/stopped"))
            {
                let name =
                    format!("{:#}", rustc_demangle::demangle(theirs.split_whitespace().nth(2).unwrap()));
                assert_eq!(*ours, name.replace(';', ":"), "{build}\n{listing}");
            }
        }
    }
}

fn stacks_under_musl_are_whole() {
    require_installed("musl-gcc");
    let lab = Lab::new();
    for (linking, thread) in
        representative(2, [("", ""), ("-static", "thread"), ("", "thread"), ("-static", "")])
    {
        lab.build_once(&format!("musl-gcc -O2 {linking} $FIXTURES/deep.c -o deep"));
        for capture in lab.usual_captures() {
            let stacks = lab.profile(capture, &format!("-- ./deep 4 0.2 {thread}")).stacks();
            assert!(
                stacks.total() > 100.0 && stacks.share("[truncated]") < 0.02,
                "{linking} {thread}: {stacks:?}"
            );
        }
    }
}

fn a_fiber_of_boost_has_a_root() {
    require_installed("c++ /usr/include/boost/context");
    let lab = Lab::new();
    lab.build_once("c++ -O2 $FIXTURES/fibers.cpp -o fibers -lboost_context");
    for capture in lab.usual_captures() {
        let stacks = lab.profile(capture, "-- ./fibers").stacks();
        stacks.assert_all_in("in_fiber");
        assert!(stacks.share("[truncated]") < 0.02, "{stacks:?}");
    }
}

crate::tests! {
    alternating_deep_chains_are_whole_and_on_their_own_roots,
    a_stack_beyond_the_copy_is_rooted_at_truncated_with_the_remedy,
    #[long] hard_frames_lead_back_to_main,
    vfork_lazy_binding_and_fibers_are_whole,
    any_mix_of_tables_and_frame_pointers_is_whole,
    a_forced_method_uses_nothing_else,
    other_linkers_give_whole_stacks_and_named_stubs,
    our_frames_are_those_of_eu_stack,
    stacks_under_musl_are_whole,
    a_fiber_of_boost_has_a_root,
}
