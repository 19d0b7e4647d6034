//! Whether each frame has the name of the code that ran.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use crate::support::{
    Capture, Lab, Running, Stacks, bounds, is_root, is_x86, representative, require, require_installed, run,
    wait_until,
};

fn build_library(lab: &Lab, name: &str, flags: &str) {
    lab.build_once(&format!(
        "cc -O2 -shared -fPIC {flags} -DNAME={name} $FIXTURES/library.c -o lib{name}.so"
    ));
}

fn cpp_names_are_demangled_whole() {
    require_installed("c++");
    let lab = Lab::new();
    lab.build_once("c++ -O2 -g $FIXTURES/names.cpp -o names");
    let frames = "main;shapes::Runner<std::function<void (int)> >::operator();std::function<void (int)>::operator()_[i];(anonymous namespace)::hidden";
    lab.sample_briefly(lab.captures()[0], "", &lab.start_working("./names 600"))
        .stacks()
        .assert_all_in(frames);
}

/// Returns the samples of each function that has `keep` in its name, whether or not it is inlined.
fn samples_of(lab: &Lab, command: &str, keep: &str) -> BTreeMap<String, f64> {
    let target = lab.start(command);
    let stacks =
        Lab::profile_for_cpu(&mut lab.profiler(lab.captures()[0], "-F 4999"), &target, 0.15).stacks();
    let frames =
        stacks.lines.iter().flat_map(|(stack, _)| stack.split(';')).filter(|frame| frame.contains(keep));
    let count = |name: &str| {
        let has_it = |stack: &str| stack.split(';').any(|frame| frame.trim_end_matches("_[i]") == name);
        (name.to_owned(), stacks.weight_where(has_it))
    };
    BTreeSet::from_iter(frames.map(|frame| frame.trim_end_matches("_[i]"))).into_iter().map(count).collect()
}

/// The first of `names` has three times the work of the second.
fn assert_twins(samples: &BTreeMap<String, f64>, names: [&str; 2]) {
    assert!(samples.len() == 2 && samples.contains_key(names[1]), "{samples:?}");
    let first = samples.get(names[0]).copied().unwrap_or_default();
    bounds::share(first, first + samples[names[1]], 0.75)
        .allowing(0.08, "two loops never run equally fast")
        .assert(0.22, samples);
}

fn c_functions_of_one_name_stay_apart_and_copies_of_one_do_not() {
    let lab = Lab::new();
    lab.sh("mkdir orders users");
    let header = "static KIND void spin(int n) { for (volatile int i = 0; i < n; i++); }";
    fs::write(lab.path("spin.h"), header).unwrap();
    for (module, rounds) in [("orders", 90_000), ("users", 30_000)] {
        let source = format!(
            "#include \"../spin.h\"\nvolatile int {module}_rounds = {rounds};\n\
             static KIND void helper(void) {{ spin({module}_rounds); {module}_rounds = {rounds}; }}\n\
             void {module}(void) {{ helper(); }}"
        );
        fs::write(lab.path(format!("{module}/util.c")), &source).unwrap();
        fs::write(lab.path(format!("{module}/{module}.c")), &source).unwrap();
    }
    let main = "#include <stdio.h>\nvoid orders(void), users(void);\n\
        int main(void) { puts(\"ready\"); fflush(stdout); for (;;) { orders(); users(); } }";
    fs::write(lab.path("main.c"), main).unwrap();
    let (outlined, inlined) = ("cc -O2 '-DKIND=__attribute__((noinline))'", "cc -O2 -DKIND=inline");
    let libraries = format!(
        "for x in orders users; do {outlined} -shared -fPIC $x/util.c -o lib$x.so; done; \
         cc -Wl,-rpath,$PWD main.c -L. -lorders -lusers"
    );
    let by_path = ["helper [orders/util.c]", "helper [users/util.c]"];
    for (build, names) in [
        (format!("{outlined} -g main.c */util.c"), by_path),
        (format!("{inlined} -g main.c */util.c"), by_path),
        (format!("{outlined} -g -flto main.c */util.c"), by_path),
        (
            format!("{outlined} main.c orders/orders.c users/users.c"),
            ["helper [orders.c]", "helper [users.c]"],
        ),
        (libraries, ["helper [liborders.so]", "helper [libusers.so]"]),
    ] {
        lab.sh(&format!("{build} -o main"));
        let mut samples = samples_of(&lab, "./main", "");
        let copies = Vec::from_iter(samples.keys().filter(|name| name.starts_with("spin")));
        assert_eq!(copies, ["spin"], "{build}");
        samples.retain(|name, _| name.starts_with("helper"));
        assert_twins(&samples, names);
    }
}

fn overloads_and_closures_stay_apart() {
    require_installed("c++");
    let lab = Lab::new();
    let cpp = r#"#include <cstdio>
        [[gnu::noinline]] void parse(int) { for (volatile int i = 0; i < 90000; i = i + 1); }
        [[gnu::noinline]] void parse(const char *) { for (volatile int i = 0; i < 30000; i = i + 1); }
        int main() { puts("ready"); fflush(stdout); for (;;) { parse(1); parse(""); } }"#;
    fs::write(lab.path("main.cpp"), cpp).unwrap();
    lab.sh("c++ -O2 main.cpp -o main");
    assert_twins(&samples_of(&lab, "./main", "parse"), ["parse(int)", "parse(char const*)"]);
    let inlined = r#"#include <cstdio>
        #define SPIN(rounds) __attribute__((always_inline)) { for (volatile int i = 0; i < rounds; i = i + 1); }
        namespace { struct Reader { void run(); }; struct Writer { void run(); }; }
        inline void Reader::run() { []() SPIN(90000)(); }
        inline void Writer::run() { []() SPIN(22500)();
            []() SPIN(7500)(); }
        int main() { puts("ready"); fflush(stdout); for (;;) { Reader().run(); Writer().run(); } }"#;
    fs::write(lab.path("main.cpp"), inlined).unwrap();
    lab.sh("g++ -O2 -g main.cpp -o main");
    let (lambdas, methods): (BTreeMap<_, _>, _) =
        samples_of(&lab, "./main", "::run").into_iter().partition(|(name, _)| name.contains("operator()"));
    assert_twins(&methods, ["(anonymous namespace)::Reader::run", "(anonymous namespace)::Writer::run"]);
    let places = Vec::from_iter(lambdas.keys().filter_map(|name| Some(name.split_once("operator()")?.1)));
    assert_eq!(places, ["", " [main.cpp:5]", " [main.cpp:6]"], "{lambdas:?}");
    let rust = r#"fn spin<T>(rounds: u32) { for i in 0..rounds { std::hint::black_box((i, size_of::<T>())); } }
        fn main() {
            let long = || spin::<u8>(90_000);
            let short = || spin::<u16>(30_000);
            println!("ready");
            loop { long(); short() }
        }"#;
    fs::write(lab.path("twins.rs"), rust).unwrap();
    lab.sh("rustc --edition 2021 -g twins.rs");
    let samples = samples_of(&lab, "./twins", "twins::main::");
    let legacy = ["twins::main::{{closure}} [twins.rs:3]", "twins::main::{{closure}} [twins.rs:4]"];
    let is_v0 = samples.keys().any(|name| name.contains('#'));
    assert_twins(
        &samples,
        if is_v0 { ["twins::main::{closure#0}", "twins::main::{closure#1}"] } else { legacy },
    );
}

fn rust_names_have_no_hash_and_no_semicolon() {
    let lab = Lab::new();
    for mangling in ["", "-C symbol-mangling-version=v0"] {
        lab.build_once(&format!("rustc --edition 2021 -g -C opt-level=1 {mangling} $FIXTURES/names.rs"));
        let stacks = lab.sample_briefly(lab.captures()[0], "", &lab.start_working("./names 600")).stacks();
        stacks.assert_all_in("names::main;names::repeat;<[u8: 4] as names::Churn>::churn");
    }
}

#[track_caller]
fn assert_halves(stacks: &Stacks, halves: [&str; 2]) {
    for frames in halves {
        stacks
            .share_of(frames, 0.5)
            .allowing(0.02, "start-up and the fixture's clock")
            .assert(0.17, (frames, stacks));
    }
}

fn libraries_that_share_an_address_in_turn_keep_their_own_names() {
    let lab = Lab::new();
    lab.build("loader");
    build_library(&lab, "first", "");
    build_library(&lab, "second", "-s");
    for capture in lab.usual_captures() {
        let profile =
            lab.profile(capture, "-- ./loader in-turn 0.3 ./libfirst.so first ./libsecond.so second");
        let stacks = profile.stacks();
        assert_halves(&stacks, ["use;first;local_spin", "use;second;[libsecond.so]"]);
        stacks.assert_none("sizeless");
        profile.assert_says("libsecond.so lacks symbols");
    }
}

fn brief_children_and_programs_that_exec_are_all_named() {
    let lab = Lab::new();
    lab.build_with("chain", "-O2 -no-pie");
    lab.build_with("split", "-O2 -no-pie");
    fs::write(lab.path("loop"), "for i in 1 2 3 4 5 6 7 8; do ./chain 0.03; done; exec ./split 0.1").unwrap();
    for capture in lab.captures() {
        let stacks = lab.profile(capture, "-- sh loop").stacks();
        assert!(
            stacks.weight("chain;*;main;outer;middle;leaf")
                > 0.8 * (stacks.weight("chain") - stacks.weight("chain;[unsampled]")),
            "{stacks:?}"
        );
        assert!(stacks.weight("split;*;main;large") > 30.0, "{stacks:?}");
        stacks.assert_none("[unknown]");
    }
}

fn a_binary_that_is_deleted_or_replaced_keeps_its_names() {
    let lab = Lab::new();
    lab.build("split");
    for change in ["rm chain", "cp split new; mv new chain"] {
        lab.build("chain");
        let target = lab.start("./chain");
        lab.sh(change);
        for capture in lab.usual_captures() {
            lab.sample_briefly(capture, "", &target)
                .stacks()
                .assert_all_in("main;outer;middle;inlined_[i];leaf");
        }
    }
}

fn a_library_that_is_overwritten_during_the_recording_keeps_its_names() {
    let lab = Lab::new();
    lab.build("loader");
    build_library(&lab, "first", "-g");
    build_library(&lab, "second", "-g");
    let script = "./loader in-turn 0.8 ./libfirst.so first; cat libsecond.so > libfirst.so; ./loader in-turn 0.8 ./libfirst.so second; : > libfirst.so";
    // By then, other names are asked for only every few seconds.
    let late = "for _ in 1 2 3 4 5 6 7 8; do ./loader in-turn 0.005 ./libsecond.so second; sleep 0.4; done";
    let stacks = lab.sh(&format!("$PROFILE -f -- sh -c '{late}; {script}'")).stacks();
    for function in ["first", "second"] {
        bounds::count(stacks.weight(&format!("use;{function};local_spin")), 800.0)
            .or_more()
            .assert(0.25, &stacks);
    }

    // With no time to read the first, it has no names, and not the second's.
    build_library(&lab, "first", "-g");
    let hasty =
        lab.sh(&format!("$PROFILE -f -- sh -c 'sleep 0.05; {}'", script.replacen("0.8", "0.03", 1))).stacks();
    assert!(hasty.weight("use;[libfirst.so]") + hasty.weight("use;first") >= 10.0, "{hasty:?}");
}

fn without_map_files_a_deleted_program_and_library_are_still_reached() {
    let lab = Lab::new();
    if !lab.is_at_paranoid_2() || !lab.allows_ptrace() {
        return;
    }
    lab.build("loader");
    build_library(&lab, "gone", "-s");
    let target =
        Running::until_ready(&mut lab.unprivileged_shell("exec ./loader together 0.3 ./libgone.so gone"));
    lab.sh("rm loader libgone.so");
    let (profile, _) =
        Lab::profile_to_end(lab.unprivileged_shell(r#"exec $PROFILE -f "$@""#).arg("-"), target);
    profile.stacks().assert_all_in("use_later;use;gone;[libgone.so]");
    profile.assert_says("100% whole");
}

fn functions_in_two_files_of_one_base_name_stay_apart_in_every_format() {
    require_installed("python3");
    let lab = Lab::with_bpf();
    lab.sh(r#"mkdir orders users
              printf 'def handle(turns):\n    for _ in range(turns): pass\n' | tee orders/views.py > users/views.py
              printf 'import time, orders.views, users.views\nend = time.process_time() + 0.5\n' > main.py
              echo 'while time.process_time() < end: orders.views.handle(90000), users.views.handle(10000)' >> main.py"#);
    let profile =
        lab.sh("$PROFILE -o a.svg -o a.txt -o a.folded -o a.pb.gz -- /usr/bin/python3 main.py; cat a.folded");
    let stacks = profile.stacks();
    let [orders, users] = ["orders", "users"]
        .map(|part| stacks.weight(&format!("<module> (main.py:1)_[j];*;handle ({part}/views.py:1)_[j]")));
    bounds::share(orders, orders + users, 0.9)
        .allowing(0.01, "small numbers are cheaper")
        .assert(0.12, &stacks);
    for output in ["cat a.svg", "cat a.txt", "$PROFILE render --format speedscope a.pb.gz"] {
        let shown = lab.sh(output).stdout;
        assert!(shown.contains("handle (users/views.py:1)") && !shown.contains("(views.py"), "{shown}");
    }
}

/// An AppImage runs from such a mount, which is closed even to root.
fn a_program_on_a_users_fuse_mount_has_its_names_and_refuses_a_probe() {
    require_installed("squashfuse mksquashfs /dev/fuse");
    let lab = Lab::with_bpf();
    lab.build("chain");
    lab.sh("mkdir mounted; mksquashfs chain image -quiet");
    let script = r#"exec 3<> /dev/fuse
        mount -i -t fuse -o fd=3,rootmode=40000,user_id=65534,group_id=65534 image mounted
        as_nobody="setpriv --reuid 65534 --regid 65534 --clear-groups"
        $as_nobody squashfuse -f image /dev/fd/3 &
        exec $as_nobody sh -c "exec mounted/chain 60""#;
    let target = lab.start(&format!("unshare --mount --pid --fork --kill-child sh -ec '{script}'"));
    let program = target.children()[0];
    let profile = lab.sample_while(Capture::Bpf, &format!("-p {program}"), program);
    profile.stacks().assert_all_in("main;outer;middle;inlined_[i];leaf");
    let probed = run(&mut lab.shell(&format!("$PROFILE -t 0.3 -e uprobe:leaf -p {program}")));
    probed.assert_fails(1, &["only a copy", "allow_other"]);
}

fn a_container_has_its_own_files_debug_files_and_perf_map() {
    let lab = Lab::new();
    require(lab.has_namespaces() && is_x86());
    lab.build("split");
    lab.build("chain");
    lab.build("jit");
    lab.sh("mkdir app; cp split app/server; objcopy --only-keep-debug chain symbols; strip chain; objcopy --add-gnu-debuglink=symbols chain");
    let contain = |script: &str| format!("unshare --mount --pid --fork --kill-child sh -ec '{script}'");
    for capture in lab.usual_captures() {
        let server = lab.start(&contain("mount -t tmpfs none app; cp chain app/server; mkdir app/.debug; cp symbols app/.debug; exec app/server"));
        let stacks = lab
            .sample_while(capture, &format!("-p {} --children", server.pid()), server.children()[0])
            .stacks();
        stacks.assert_all_in("server;*;main;outer;middle;inlined_[i];leaf");
        drop(server);
        let runtime = lab.start(&contain("mount -t tmpfs none /tmp; exec ./jit map"));
        let (profile, _) = Lab::profile_to_end(&mut lab.profiler(capture, "--children"), runtime);
        assert_halves(
            &profile.stacks(),
            ["run_first;run;first generation_[j]", "run_second;run;second generation_[j]"],
        );
    }
}

fn generated_code_has_the_name_that_it_had_at_the_time() {
    let lab = Lab::new();
    require(is_x86());
    lab.build("jit");
    for capture in lab.usual_captures() {
        for log in ["map", "dump"] {
            let (profile, _) =
                Lab::profile_to_end(&mut lab.profiler(capture, ""), lab.start(&format!("./jit {log}")));
            let stacks = profile.stacks();
            assert_halves(
                &stacks,
                [
                    "_start;*;main;run_first;run;first generation_[j]",
                    "_start;*;main;run_second;run;second generation_[j]",
                ],
            );
        }
    }
}

fn a_perf_map_that_is_a_fifo_or_a_link_is_left_alone() {
    let lab = Lab::new();
    require(is_x86());
    lab.build("jit");
    fs::write(lab.path("planted"), "0 7fffffffffff planted\n").unwrap();
    for plant in ["mkfifo", "ln -s $PWD/planted"] {
        let target = lab.start("./jit none");
        let map = format!("/tmp/perf-{}.map", target.pid());
        lab.sh(&format!("{plant} {map}"));
        let (profile, _) = Lab::profile_to_end(&mut lab.profiler(Capture::Perf, ""), target);
        fs::remove_file(map).unwrap();
        profile.stacks().assert_all_in("main;*;run;[jit]_[j]");
        profile.assert_says("no perf map");
    }
}

fn three_hundred_libraries_and_threads_are_named_under_a_low_limit_on_files() {
    let lab = Lab::new();
    lab.build("loader");
    build_library(&lab, "each", "-g");
    lab.sh("for i in {1..300}; do cp libeach.so lib$i.so; done");
    // Only plain capture needs files for each thread.
    for capture in representative(1, lab.captures().into_iter().rev()) {
        let target = lab.start("./loader together 0.003 $(printf './lib%d.so each ' {1..300})");
        let mut profiler = lab.shell(r#"ulimit -Sn 256; exec $PROFILE -f "$@""#);
        let (profile, _) = Lab::profile_to_end(profiler.arg("-").args(capture.flags()), target);
        let stacks = profile.stacks();
        let taken = stacks.total() - stacks.weight("[lost]") - stacks.weight("[unsampled]");
        // The scheduler tends to switch threads as they read their clocks, which then takes a share of its own.
        let outside_the_clock = taken - stacks.weight("use;cpu_micros_[i]");
        assert!(
            stacks.weight("use;each;local_spin") > 0.95 * outside_the_clock.max(taken / 2.0),
            "{stacks:?}"
        );
        assert!(!is_root() || stacks.share("[lost]") < 0.05, "{stacks:?}");
        assert!(!profile.stdout.contains("use;[lib"), "{stacks:?}");
    }
}

fn a_helper_that_is_killed_costs_only_debug_information() {
    let lab = Lab::new();
    lab.build("chain");
    let mut target = lab.start(
        "sh -c 'echo ready; read line; ./chain 0.2; echo ready; read line; cp chain again; ./again 0.2'",
    );
    let recording = Running::until_recording(
        &mut lab.profiler(Capture::Perf, &format!("--children -p {}", target.pid())),
    );
    target.go();
    target.wait_until_ready();
    target.wait_until_ready();
    wait_until("it has a helper", || !recording.children().is_empty());
    for helper in recording.children() {
        lab.sh(&format!("kill -9 {helper}"));
    }
    target.go();
    let profile = recording.finish();
    profile
        .stacks()
        .share_of("again;*;main;outer;middle;*;leaf", 0.5)
        .allowing(0.03, "start-up")
        .assert(0.25, profile.stacks());
    profile.assert_says("gave up on the debug information");
}

fn functions_that_the_linker_folded_show_the_doubt_and_aliases_do_not() {
    require_installed("ld.lld");
    let lab = Lab::new();
    for debug in ["", "-g"] {
        lab.build_with(
            "twins",
            &format!("-O2 {debug} -fno-ipa-icf -ffunction-sections -fuse-ld=lld -Wl,--icf=all"),
        );
        let stacks = lab.profile(lab.captures()[0], "-F 4999 -- ./twins").stacks();
        assert!(stacks.weight("bill;sum_invoices or sum_orders") > 0.0, "{stacks:?}");
        assert!(stacks.weight("bill;malloc") > 0.0, "{stacks:?}");
        stacks.assert_none("sum_orders");
    }
}

fn code_that_was_moved_to_anonymous_pages_keeps_its_file() {
    let lab = Lab::new();
    lab.build("moved");
    for profile in lab.launched_and_attached("-f", "./moved") {
        profile.stacks().assert_all_in("_start;*;main;outer;inner");
    }
}

fn rust_with_only_line_tables_has_modules_in_its_inlined_names() {
    let lab = Lab::new();
    lab.build_once("rustc --edition 2021 -C debuginfo=line-tables-only -O $FIXTURES/names.rs");
    let stacks = lab.sample_briefly(lab.captures()[0], "", &lab.start_working("./names 600")).stacks();
    let is_bare = |frame: &str| frame.ends_with("_[i]") && !frame.contains("::") && !frame.starts_with('_');
    // The C library has inlined functions too, and those have no modules.
    let own = |stack: &str| {
        let frames = stack.split(';').skip_while(|frame| *frame != "names::main");
        Vec::from_iter(
            frames.take_while(|frame| frame.contains("::") || frame.ends_with("_[i]")).map(String::from),
        )
    };
    assert!(
        stacks.weight_where(|stack| own(stack).iter().any(|frame| frame.ends_with("_[i]"))) > 0.0,
        "{stacks:?}"
    );
    assert_eq!(stacks.lines.iter().flat_map(|(stack, _)| own(stack)).find(|frame| is_bare(frame)), None);
}

fn d_fortran_and_ocaml_are_demangled() {
    require_installed("gdc gfortran ocamlopt");
    let lab = Lab::new();
    lab.sh("cp $FIXTURES/programs/ledger.* .");
    for (build, name) in [
        ("gdc -O1 ledger.d", "ledger.Book.addUp"),
        ("gfortran -O1 -fno-inline ledger.f90", "ledger::add_up"),
        ("ocamlopt ledger.ml", "Ledger.add_up"),
    ] {
        for debug in representative(1, ["", "-g"]) {
            lab.sh(&format!("{build} {debug} -o ledger; $PROFILE -f -- ./ledger"))
                .stacks()
                .assert_all_in(name);
        }
    }
}

crate::tests! {
    cpp_names_are_demangled_whole,
    rust_names_have_no_hash_and_no_semicolon,
    libraries_that_share_an_address_in_turn_keep_their_own_names,
    brief_children_and_programs_that_exec_are_all_named,
    a_binary_that_is_deleted_or_replaced_keeps_its_names,
    #[long] a_library_that_is_overwritten_during_the_recording_keeps_its_names,
    without_map_files_a_deleted_program_and_library_are_still_reached,
    functions_in_two_files_of_one_base_name_stay_apart_in_every_format,
    a_program_on_a_users_fuse_mount_has_its_names_and_refuses_a_probe,
    a_container_has_its_own_files_debug_files_and_perf_map,
    generated_code_has_the_name_that_it_had_at_the_time,
    a_perf_map_that_is_a_fifo_or_a_link_is_left_alone,
    three_hundred_libraries_and_threads_are_named_under_a_low_limit_on_files,
    c_functions_of_one_name_stay_apart_and_copies_of_one_do_not,
    overloads_and_closures_stay_apart,
    a_helper_that_is_killed_costs_only_debug_information,
    functions_that_the_linker_folded_show_the_doubt_and_aliases_do_not,
    code_that_was_moved_to_anonymous_pages_keeps_its_file,
    rust_with_only_line_tables_has_modules_in_its_inlined_names,
    d_fortran_and_ocaml_are_demangled,
}
