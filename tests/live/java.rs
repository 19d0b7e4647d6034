//! The frames of a JVM that was started without any flag.

use crate::scripts::by_name;
use crate::support::programs::{javas, whole_share};
use crate::support::{Capture, Lab};

fn callers_keep_their_shares_however_the_code_is_run() {
    let lab = Lab::new();
    for (java, major) in javas(&lab, "Handlers") {
        let exact = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
        let not_inlined = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Handlers::spin";
        for (flags, capture) in
            ["-Xint", not_inlined, exact].into_iter().zip(lab.captures().into_iter().cycle())
        {
            let target = lab.start(&format!("{java} {flags} Handlers split 9"));
            let stacks =
                by_name(lab.profile(capture, &format!("-F 4999 -t 1.5 -p {}", target.pid())).stacks());
            let [heavy, light] =
                ["Handlers.heavy;Handlers.onlyInHeavy", "Handlers.light;Handlers.onlyInLight"]
                    .map(|calls| stacks.weight(&format!("JavaMain;*;Handlers.main;{calls};Handlers.spin")));
            let what = (major, flags, &stacks);
            assert!(
                heavy > 1000.0 && (heavy / (heavy + light) - 0.75).abs() < 0.03,
                "{heavy} to {light}: {what:?}"
            );
            assert!(
                heavy + light > 0.95 * stacks.weight("JavaMain") && whole_share(&stacks, &[]) > 0.995,
                "{what:?}"
            );
            stacks.assert_none("Handlers.heavy;*;Handlers.onlyInLight");
            stacks.assert_none("Handlers.light;*;Handlers.onlyInHeavy");
        }
    }
}

fn the_stacks_of_waiting_threads_are_those_that_jstack_gives() {
    let lab = Lab::new();
    for (java, major) in javas(&lab, "Locks") {
        let target = lab.start(&format!("{java} Locks"));
        let stacks =
            lab.profile(lab.captures()[0], &format!("--off-cpu --lines -t 0.2 -p {}", target.pid())).stacks();
        let dump = lab.sh(&format!("{}stack {}", java.strip_suffix("ava").unwrap(), target.pid())).stdout;
        let pool = Vec::from_iter(dump.split("\n\n").filter(|thread| thread.starts_with("\"pool-")));
        assert_eq!(pool.len(), 11, "{dump}");
        for thread in pool {
            let frames = thread.lines().rev().filter_map(|line| {
                let (method, place) = line.strip_prefix("\tat ")?.split_once('(')?;
                Some(format!("{method} ({}_[j]", place.rsplit('/').next()?))
                    .filter(|frame| frame.contains(".java:"))
            });
            let frames = Vec::from_iter(frames).join(";*;");
            assert!(stacks.weight(&frames) > 150e3, "{major}: no {frames} in {stacks:?}");
        }
    }
}

fn a_class_in_the_place_of_an_unloaded_one_does_not_get_its_name() {
    let lab = Lab::new();
    for (java, major) in javas(&lab, "Handlers") {
        let profile = lab.profile(lab.captures()[0], &format!("-- {java} -Xmx32m Handlers reload 2.5"));
        let stacks = by_name(profile.stacks());
        assert!(profile.measured("unloaded") > 8.0, "{major}: {stacks:?}");
        for (caller, own, other) in [('A', 'A', 'B'), ('B', 'B', 'A')] {
            assert!(
                stacks.weight(&format!("Handlers.calls{caller};Handlers$Plugin{own}.run")) > 100.0,
                "{major}: {stacks:?}"
            );
            stacks.assert_none(&format!("Handlers.calls{caller};*;Handlers$Plugin{other}.run"));
        }
    }
}

fn a_leaf_that_may_be_inlined_is_not_guessed() {
    let lab = Lab::new();
    let (java, _) = &javas(&lab, "Busy")[0];
    let profile = lab.profile(Capture::Perf, &format!("-- {java} Busy 2"));
    profile.assert_says("-XX:+DebugNonSafepoints");
    profile
        .stacks()
        .assert_share("JavaMain;*;Busy.main (Busy.java:20)_[j];*;Busy.fibonacci (Busy.java:8)_[j]", 0.05);
}

fn a_leaf_is_marked_only_if_something_is_inlined_in_it() {
    let lab = Lab::new();
    for (java, major) in javas(&lab, "Generated") {
        // The inlined loop has no safepoint under this collector, and so leaves no scope.
        let record = |apart: &str| {
            let flags = format!(
                "-XX:+UseSerialGC -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Generated::{apart}"
            );
            let target = lab.start(&format!("{java} {flags} Generated plain"));
            by_name(lab.profile(lab.captures()[0], &format!("-u -t 0.5 -p {}", target.pid())).stacks())
        };
        for (apart, leaf) in [("handle", "[unrecorded inlining]_[j]"), ("checksum", "Generated.checksum")] {
            let stacks = record(apart);
            let at_leaf = stacks.weight_where(|stack| stack.ends_with(&format!(";Generated.handle;{leaf};")));
            assert!(at_leaf > 0.9 * stacks.weight("JavaMain"), "{major}: {stacks:?}");
        }
    }
}

fn generated_classes_have_the_same_names_in_each_run_and_stay_apart() {
    let lab = Lab::new();
    for (java, major) in javas(&lab, "Generated") {
        for run in ["plain", "verbose"] {
            let target = lab.start(&format!("{java} -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Generated::handle Generated {run}"));
            let profile = lab.profile(lab.captures()[0], &format!("-t 0.5 -p {}", target.pid()));
            std::fs::write(lab.path(run), &profile.stdout).unwrap();
            let stacks = by_name(profile.stacks());
            let package = if major < 16 { "com.sun" } else { "jdk" };
            for frames in [
                "Generated$$Lambda.run [𠮷野]_[j];Generated.𠮷野".into(),
                "Generated$$Lambda.run [handle]_[j];Generated.handle".into(),
                format!("{package}.proxy.$Proxy.getAsLong [java.util.function.LongSupplier]_[j]"),
            ] {
                assert!(
                    stacks.weight(&frames) > 0.2 * stacks.weight("JavaMain"),
                    "{major}: no {frames} in {stacks:?}"
                );
            }
        }
        lab.sh("$PROFILE diff plain verbose --format text --fail-above 20");
    }
}

fn stacks_are_whole_through_stubs_and_skip_no_caller() {
    let lab = Lab::new();
    for ((java, major), capture) in
        javas(&lab, "Intrinsics").into_iter().zip(lab.captures().into_iter().cycle())
    {
        let flags = "-XX:CompileCommand=quiet '-XX:CompileCommand=dontinline,Intrinsics::use*'";
        let target = lab.start(&format!("{java} {flags} Intrinsics 30"));
        let stacks = by_name(lab.profile(capture, &format!("-u -F 2999 -t 1 -p {}", target.pid())).stacks());
        let in_stub = |stack: &str| stack.contains(";[StubRoutines") || stack.contains(";[vtable chunks]");
        let all = stacks.weight_where(in_stub);
        let has_callers =
            |stack: &str| stack.contains(";JavaMain;") && stack.contains(";Intrinsics.serve;Intrinsics.use");
        let whole = stacks.weight_where(|stack| in_stub(stack) && has_callers(stack));
        assert!(all > 200.0 && whole > 0.995 * all, "{major}: {whole} of {all} in {stacks:?}");
    }
}

crate::tests! {
    a_leaf_is_marked_only_if_something_is_inlined_in_it,
    generated_classes_have_the_same_names_in_each_run_and_stay_apart,
    stacks_are_whole_through_stubs_and_skip_no_caller,
    callers_keep_their_shares_however_the_code_is_run,
    the_stacks_of_waiting_threads_are_those_that_jstack_gives,
    a_class_in_the_place_of_an_unloaded_one_does_not_get_its_name,
    a_leaf_that_may_be_inlined_is_not_guessed,
}
