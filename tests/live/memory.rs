//! `--alloc` and `--leaks`.

use rustix::process::Signal;

use crate::support::precedence::take_precedence;
use crate::support::programs::javas;
use crate::support::store::Store;
use crate::support::{KNOWN_ALLOCATIONS, Lab, Running, bounds, require_installed, run, wait_until};

fn assert_exact(lab: &Lab, fixture: &str) {
    for (flag, expected) in [
        ("--alloc", KNOWN_ALLOCATIONS.map(|known| known.1)),
        ("--leaks", KNOWN_ALLOCATIONS.map(|known| known.2)),
    ] {
        for profile in lab.launched_and_attached(&format!("-f {flag}"), fixture) {
            let stacks = profile.stacks();
            assert_eq!(
                KNOWN_ALLOCATIONS.map(|(name, ..)| stacks.weight(name) as u32),
                expected,
                "{flag} {fixture} {stacks:?}"
            );
            stacks.assert_none("[truncated]");
            profile.assert_says("patches the target's code");
        }
    }
}

fn every_byte_is_counted_once_in_the_shared_and_the_static_c_library() {
    let lab = Lab::with_bpf();
    for flags in ["-O2", "-O2 -static"] {
        lab.build_with("heap", flags);
        assert_exact(&lab, "./heap");
    }
}

fn every_byte_is_counted_once_in_jemalloc() {
    let lab = Lab::with_bpf();
    lab.build_with("heap", "-O2 -Wl,--no-as-needed -l:libjemalloc.so.2");
    assert_exact(&lab, "./heap");
    lab.sh("$PROFILE -f --alloc -- ./heap < /dev/null").stacks().assert_none("[libjemalloc.so.2];mmap");
}

/// The guests cannot check this, since their CPUs are emulated.
fn threads_that_leak_at_once_are_unharmed_and_counted_exactly() {
    let lab = Lab::with_bpf();
    lab.build_with("crowd", "-O2 -fno-builtin");
    let said = lab.sh("$PROFILE -f --leaks -- ./crowd leak 4");
    assert_eq!(said.stacks().weight("work;leak"), said.measured("counted"), "{}", said.stderr);
}

fn a_static_rust_program_shows_its_leak() {
    let lab = Lab::with_bpf();
    lab.build_once("rustc -O -C target-feature=+crt-static $FIXTURES/leaking.rs");
    for profile in lab.launched_and_attached("-f --leaks", "./leaking") {
        assert_eq!(
            ["leaking::forgets", "leaking::tidies"].map(|name| profile.stacks().weight(name)),
            [12_345.0, 0.0]
        );
    }
}

fn an_exception_passes_through_a_probed_call_and_costs_no_other() {
    require_installed("c++");
    let lab = Lab::with_bpf();
    lab.build_once("c++ -O2 -static $FIXTURES/throwing.cpp -o throwing");
    for profile in lab.launched_and_attached("-f --leaks", "./throwing") {
        assert_eq!((profile.stacks().weight("main;app::risky"), profile.measured("caught")), (6000.0, 25.0));
    }
    for said in lab.launched_and_attached("latency app::risky", "./throwing") {
        assert_eq!((said.measured("count:"), said.measured("caught")), (75.0, 25.0));
        said.assert_says("25 spans were not seen to end");
    }
}

fn a_pool_of_the_programs_own_can_be_named() {
    let lab = Lab::with_bpf();
    lab.build("heap");
    for (flags, bytes) in
        [("--alloc --allocator pool_get:arg1", 524.0), ("--leaks --allocator pool_get:1,pool_put", 500.0)]
    {
        let stacks = lab.sh(&format!("$PROFILE -f {flags} -- ./heap < /dev/null")).stacks();
        assert_eq!([stacks.weight("main;pooled;pool_get"), stacks.total()], [bytes; 2], "{stacks:?}");
    }
    assert_eq!(
        lab.sh("$PROFILE -f --leaks --allocator wrapper:arg0,free -- ./heap < /dev/null").stacks().total(),
        77.0
    );
}

fn past_the_budget_bytes_are_sampled_without_bias_and_that_is_said() {
    let lab = Lab::with_bpf();
    lab.build("heap");
    let profile = lab.sh("$PROFILE -f --alloc -- ./heap storm 2 < /dev/null");
    for name in ["many_small", "few_large"] {
        // About 2,000 samples stand for each function's bytes.
        let truth = profile.measured(name);
        bounds::weight(profile.stacks().weight(name), truth, truth / 2000.0).assert(0.15, profile.stacks());
    }
    // A slow machine may never get past it.
    if profile.measured("calls") > 400_000.0 {
        profile.assert_says("sampled by bytes");
    }
}

fn what_is_held_rises_from_period_to_period_until_it_is_freed() {
    let lab = Lab::with_bpf();
    lab.build("drip");
    let store = Store::accepting();
    let flags = format!("--every 200ms -o %s.%3f.folded -o %s.%3f.html --push {}", store.url());
    lab.sh(&format!("$PROFILE --leaks {flags} -- ./drip < /dev/null")).assert_says("followed for");
    let log = store.log();
    let files = lab.sh("ls *.folded").stdout;
    let periods = Vec::from_iter(files.lines().map(|name| lab.sh(&format!("cat {name}")).stacks()));
    let [leaked, borrowed] = ["main;leak", "main;borrow"]
        .map(|frames| Vec::from_iter(periods.iter().map(|one| one.weight(frames))));
    assert!(leaked.len() > 4 && leaked.is_sorted() && leaked.last() == Some(&300_000.0), "{leaked:?}");
    assert!(borrowed.iter().filter(|&&bytes| bytes == 500_000.0).count() > 1, "{borrowed:?}");
    assert_eq!(borrowed.last(), Some(&0.0));
    let pushed = log.profiles.iter().map(|one| log.stacks(|other| other.id == one.id).weight("main;leak"));
    assert_eq!(Vec::from_iter(pushed), leaked);
    lab.sh("$PROFILE render -f *.html").assert_says("count a block more than once");
    let report = lab.sh("$PROFILE render -f $(ls *.html | tail -1)").stacks();
    assert_eq!(report.weight("main;leak"), 300_000.0);
}

fn top_and_a_trigger_show_all_that_is_held() {
    let lab = Lab::with_bpf();
    lab.build("drip");
    let tables = lab.sh("$PROFILE top --leaks --every 200ms -o top.folded -- ./drip < /dev/null").stdout;
    assert!(tables.contains("bytes still held") && !tables.contains("in the last"), "{tables}");
    assert_eq!(lab.sh("cat top.folded").stacks().weight("main;leak"), 300_000.0);
    let mut target = lab.start("./drip");
    let line = format!("exec $PROFILE -f --leaks --trigger SIGUSR1 -p {}", target.pid());
    let recording = Running::until_recording(&mut lab.shell(&line));
    target.go();
    // It sleeps after each leak.
    let naps = format!("sed -n 's/^voluntary_ctxt_switches://p' /proc/{}/status", target.pid());
    let count_naps = || lab.sh(&naps).stdout.trim().parse::<u32>().unwrap();
    let before = count_naps();
    wait_until("it has leaked", || count_naps() > before + 4);
    recording.signal(Signal::USR1);
    let said = recording.finish();
    assert!(said.stacks().weight("main;leak") >= 10_000.0, "{}", said.stderr);
    said.assert_says("bytes still held");
}

fn a_heap_that_is_not_seen_is_named_in_the_picture_and_the_summary() {
    require_installed("go python3");
    let lab = Lab::with_bpf();
    take_precedence();
    let (java, _) = javas(&lab).remove(0);
    lab.build_once("go build -ldflags '-s -w' -o busy $FIXTURES/programs/busy.go");
    lab.build_with("heap", "-O2 -static -s");
    let hoard = "/usr/bin/python3 $FIXTURES/programs/hoard.py 1000000";
    for (command, name) in
        [(&*format!("{java} Busy 2"), "JVM"), ("./busy 2", "Go"), (hoard, "Python"), ("./heap", "malloc")]
    {
        let said = lab.sh(&format!("$PROFILE --alloc -t 0.5 -o a.folded -o a.svg -- {command} < /dev/null"));
        said.assert_says(&format!("what is allocated within the {name} heap is not seen"));
        lab.sh(&format!("grep 'no view into the {name} heap' a.svg"));
        let stacks = lab.sh("cat a.folded").stacks();
        let marked = stacks.weight(&format!("[no view into the {name} heap]"))
            + stacks.weight(&format!("[{name} heap]"));
        assert!(marked > 0.0, "{stacks:?}");
    }
    // Neither of these has anything to hide.
    lab.build("heap");
    for line in [
        "$PROFILE -f --alloc -- ./heap",
        &format!("PYTHONMALLOC=malloc $PROFILE -f --alloc -t 0.5 -- {hoard}"),
    ] {
        let said = lab.sh(&format!("{line} < /dev/null"));
        assert!(!said.stdout.contains("[no view") && !said.stderr.contains("not seen"), "{}", said.stderr);
    }
    let idle = lab.start("./busy 9");
    let said = run(&mut lab.shell(&format!("$PROFILE -f --leaks -t 0.2 -p {}", idle.pid())));
    said.assert_says("/debug/pprof/heap");
    assert!(!said.stderr.contains("nothing that was allocated"), "{}", said.stderr);
}

crate::tests! {
    #[sleeps] what_is_held_rises_from_period_to_period_until_it_is_freed,
    #[sleeps] top_and_a_trigger_show_all_that_is_held,
    #[long] a_heap_that_is_not_seen_is_named_in_the_picture_and_the_summary,
    every_byte_is_counted_once_in_the_shared_and_the_static_c_library,
    every_byte_is_counted_once_in_jemalloc,
    threads_that_leak_at_once_are_unharmed_and_counted_exactly,
    a_static_rust_program_shows_its_leak,
    an_exception_passes_through_a_probed_call_and_costs_no_other,
    a_pool_of_the_programs_own_can_be_named,
    past_the_budget_bytes_are_sampled_without_bias_and_that_is_said,
}
