//! The frames of a JVM that was started without any flag.

use crate::support::programs::{assert_whole, javas};
use crate::support::runtimes::{assert_three_to_one, by_name};
use crate::support::{Capture, Lab, bounds, require_installed};

fn callers_keep_their_shares_however_the_code_is_run() {
    let lab = Lab::new();
    for (java, major) in javas(&lab) {
        let exact = "-XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints";
        let not_inlined = "-XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Handlers::spin";
        for (flags, capture) in
            ["-Xint", not_inlined, exact].into_iter().zip(lab.captures().into_iter().cycle())
        {
            let target = lab.start(&format!("{java} {flags} Handlers split 60"));
            let stacks = by_name(lab.sample(capture, "", &target, 1500).stacks());
            let weights = ["Handlers.heavy;Handlers.onlyInHeavy", "Handlers.light;Handlers.onlyInLight"]
                .map(|calls| stacks.weight(&format!("JavaMain;*;Handlers.main;{calls};Handlers.spin")));
            let what = (major, flags, &stacks);
            assert_three_to_one(weights, 0.12, what);
            bounds::share(weights.iter().sum(), stacks.weight("JavaMain"), 1.0)
                .allowing(0.03, "the loop around the handlers")
                .assert(0.1, what);
            assert_whole(&stacks, 0.003, (major, flags));
            stacks.assert_none("Handlers.heavy;*;Handlers.onlyInLight");
            stacks.assert_none("Handlers.light;*;Handlers.onlyInHeavy");
        }
    }
}

fn the_stacks_of_waiting_threads_are_those_that_jstack_gives() {
    require_installed("jstack");
    let lab = Lab::new();
    for (java, major) in javas(&lab) {
        let target = lab.start_asleep(&format!("{java} Locks"));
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
    for (java, major) in javas(&lab) {
        let target = lab.start(&format!("{java} -Xmx32m Handlers reload 5"));
        let (profile, said) = Lab::profile_to_end(&mut lab.profiler(lab.captures()[0], ""), target);
        let stacks = by_name(profile.stacks());
        assert!(said.measured("unloaded") > 8.0, "{major}: {stacks:?}");
        for (caller, own, other) in [('A', 'A', 'B'), ('B', 'B', 'A')] {
            stacks.assert_at_least(&format!("Handlers.calls{caller};Handlers$Plugin{own}.run"), 0.2);
            stacks.assert_none(&format!("Handlers.calls{caller};*;Handlers$Plugin{other}.run"));
        }
    }
}

fn a_leaf_that_may_be_inlined_is_not_guessed() {
    let lab = Lab::new();
    let (java, _) = &javas(&lab)[0];
    let target = lab.start(&format!("{java} Busy 60"));
    target.wait_for_cpu(0.3);
    let profile = lab.sample(Capture::Perf, "", &target, 1500);
    profile.assert_says("-XX:+DebugNonSafepoints");
    profile
        .stacks()
        .assert_at_least("JavaMain;*;Busy.main (Busy.java:20)_[j];*;Busy.fibonacci (Busy.java:8)_[j]", 0.05);
}

/// The JVM compiles in the foreground, so that a fixture's turns of warming up are enough on a busy machine too.
fn apart(method: &str) -> String {
    format!("-Xbatch -XX:CompileCommand=quiet '-XX:CompileCommand=dontinline,{method}'")
}

fn a_leaf_is_marked_only_if_something_is_inlined_in_it() {
    let lab = Lab::new();
    for (java, major) in javas(&lab) {
        for (method, leaf) in [("handle", "[unrecorded inlining]_[j]"), ("checksum", "Generated.checksum")] {
            // The inlined loop has no safepoint under this collector, and so leaves no scope.
            let flags = format!("-XX:+UseSerialGC {}", apart(&format!("Generated::{method}")));
            let target = lab.start(&format!("{java} {flags} Generated plain"));
            let stacks = by_name(lab.sample(lab.captures()[0], "-u", &target, 500).stacks());
            let at_leaf = stacks.weight_where(|stack| stack.ends_with(&format!(";Generated.handle;{leaf};")));
            bounds::share(at_leaf, stacks.weight("JavaMain"), 1.0)
                .allowing(0.08, "the calls and the clock")
                .assert(0.25, (major, &stacks));
        }
    }
}

fn generated_classes_have_the_same_names_in_each_run_and_stay_apart() {
    let lab = Lab::new();
    for (java, major) in javas(&lab) {
        for run in ["plain", "verbose"] {
            let target = lab.start(&format!("{java} {} Generated {run}", apart("Generated::handle")));
            let profile = lab.sample(lab.captures()[0], "", &target, 1000);
            std::fs::write(lab.path(run), &profile.stdout).unwrap();
            let stacks = by_name(profile.stacks());
            let package = if major < 16 { "com.sun" } else { "jdk" };
            for frames in [
                "Generated$$Lambda.run [𠮷野]_[j];Generated.𠮷野".into(),
                "Generated$$Lambda.run [handle]_[j];Generated.handle".into(),
                format!("{package}.proxy.$Proxy.getAsLong [java.util.function.LongSupplier]_[j]"),
            ] {
                bounds::share(stacks.weight(&frames), stacks.weight("JavaMain"), 1.0 / 3.0)
                    .allowing(0.05, "the calls and the clock")
                    .assert(0.25, (major, &frames, &stacks));
            }
        }
        lab.sh("$PROFILE diff plain verbose --format text --fail-above 20");
    }
}

fn stacks_are_whole_through_stubs_and_skip_no_caller() {
    let lab = Lab::new();
    for ((java, major), capture) in javas(&lab).into_iter().zip(lab.captures().into_iter().cycle()) {
        let target = lab.start(&format!("{java} {} Intrinsics 60", apart("Intrinsics::use*")));
        let stacks = by_name(lab.sample(capture, "-u", &target, 2500).stacks());
        let in_stub = |stack: &str| stack.contains(";[StubRoutines") || stack.contains(";[vtable chunks]");
        let all = stacks.weight_where(in_stub);
        let has_callers =
            |stack: &str| stack.contains(";JavaMain;") && stack.contains(";Intrinsics.serve;Intrinsics.use");
        let whole = stacks.weight_where(|stack| in_stub(stack) && has_callers(stack));
        bounds::share(whole, all, 1.0)
            .allowing(0.002, "frames that are half made")
            .assert(0.05, (major, &stacks));
    }
}

crate::tests! {
    a_leaf_is_marked_only_if_something_is_inlined_in_it,
    generated_classes_have_the_same_names_in_each_run_and_stay_apart,
    #[long] stacks_are_whole_through_stubs_and_skip_no_caller,
    #[long] callers_keep_their_shares_however_the_code_is_run,
    the_stacks_of_waiting_threads_are_those_that_jstack_gives,
    a_class_in_the_place_of_an_unloaded_one_does_not_get_its_name,
    a_leaf_that_may_be_inlined_is_not_guessed,
}
