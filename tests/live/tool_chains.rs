//! Our files in other tools, other tools' files in ours, and the installed program.

use std::path::Path;

use crate::support::programs::{build_go, system_go};
use crate::support::runtimes::require_interpreters;
use crate::support::sampling::RATE;
use crate::support::{
    Browser, Finished, Lab, Stacks, bounds, has, is_root, require, require_installed, succeed,
};

#[track_caller]
fn assert_split(stacks: &Stacks, said: &Finished) {
    let total: f64 = ["small", "medium", "large"].map(|name| said.measured(name)).iter().sum();
    for name in ["small", "medium", "large"] {
        stacks
            .share_of(name, said.measured(name) / total)
            .allowing(0.01, "the program's start")
            .assert(0.1, (name, stacks));
    }
}

fn one_recording_gives_every_format_and_each_reads_back_the_same() {
    let lab = Lab::new();
    lab.build("split");
    for mode in ["", "--wall"] {
        lab.sh(&format!("$PROFILE {mode} -o a.svg -o a.folded -o a.pb.gz -o a.json -o a.txt -- ./split 0.1"));
        let recorded = lab.sh("cat a.folded").stdout;
        assert!(recorded.contains(";main;") && !recorded.contains("split.c"));
        assert_eq!(lab.sh("$PROFILE render -f a.folded").stdout, recorded);
        assert_eq!(lab.sh("$PROFILE render -f a.pb.gz").stdout, recorded);
        assert_eq!(lab.sh("$PROFILE render -f a.json").stdout, recorded);
        let title = if mode.is_empty() { "CPU flame graph" } else { "Wall-clock flame graph" };
        assert!(lab.sh("$PROFILE render a.pb.gz").stdout.contains(title));
        assert!(lab.sh("$PROFILE render -f --lines a.pb.gz").stdout.contains(";main (split.c:"));
    }
    let viewed = lab.sh("$PROFILE -f --focus '^small$' --reverse -- ./split 0.3").stacks();
    let is_right = |stack: &str| stack.contains(";small;") && stack.ends_with(";split;");
    assert!(viewed.total() > 0.0 && viewed.weight_where(is_right) == viewed.total(), "{viewed:?}");
}

fn inferno_reads_every_line_of_our_folded_text() {
    let lab = Lab::new();
    lab.build("split");
    lab.sh("cp split 'a;b 7'");
    let profile = lab.sh("$PROFILE -f --threads -- './a;b 7' 0.1");
    let (mut options, mut svg) = (inferno::flamegraph::Options::default(), Vec::new());
    inferno::flamegraph::from_lines(&mut options, profile.stdout.lines(), &mut svg).unwrap();
    // Its warnings are of lines that it ignores, and of fractions that it drops.
    let svg = String::from_utf8(svg).unwrap();
    assert!(
        svg.contains(&format!("total_samples=\"{}\"", profile.stacks().total())) && svg.contains("all (")
    );
    assert!(!svg.contains("%; "), "taken for a comparison");
}

fn go_tool_pprof_reads_ours_and_we_read_gos() {
    require_installed("go readelf");
    let lab = Lab::new();
    lab.build("split");
    lab.sh("$PROFILE -o a.pb.gz -- ./split 0.5");
    let ours = lab.sh("$PROFILE render -f a.pb.gz").stacks();
    let pprof = |flags| lab.sh(&format!("GOCACHE=$PWD/cache go tool pprof {flags}")).stdout;
    let (top, raw) = (pprof("-top -cum -unit ms a.pb.gz"), pprof("-raw a.pb.gz"));
    for name in ["small", "medium", "large"] {
        let row = top.lines().find(|row| row.ends_with(&format!(" {name}"))).unwrap();
        let millis: f64 = row.split_whitespace().nth(3).unwrap().trim_end_matches("ms").parse().unwrap();
        bounds::measured(millis, ours.weight(name) * 1000.0 / 999.0)
            .allowing(0.001, "rounding")
            .assert(0.01, &top);
    }
    let build_id = lab.sh("readelf -n split | awk '/Build ID/ { print $3 }'").stdout;
    for part in
        ["PeriodType: cpu nanoseconds", "Period: 1001001", "split.c:", &format!("/split {}", build_id.trim())]
    {
        assert!(raw.contains(part), "no {part} in {raw}");
    }
    build_go(&lab, &system_go(), "", "heap");
    for line in [
        "./heap > heap.pb.gz; $PROFILE render -f --weight alloc_space heap.pb.gz",
        "./heap text | $PROFILE render -f",
    ] {
        let heap = lab.sh(line).stacks();
        bounds::measured(heap.weight("main.main;main.keep"), f64::from(10 << 20))
            .allowing(0.001, "the list of the blocks")
            .assert(0.01, (line, &heap));
    }
}

fn real_json_from_node_samply_and_py_spy_keeps_every_sample() {
    require_installed("node target/ci-tools/samply/bin/samply target/ci-tools/bin/py-spy");
    require_interpreters("python");
    let (lab, tools) = (Lab::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/target/ci-tools"));
    let json =
        |name| serde_json::from_slice::<serde_json::Value>(&std::fs::read(lab.path(name)).unwrap()).unwrap();
    let sum = |list: &serde_json::Value| {
        list.as_array().unwrap().iter().map(|one| one.as_f64().unwrap()).sum::<f64>()
    };
    let read = |name| lab.sh(&format!("$PROFILE render -f {name}")).stacks();

    lab.sh(r#"node --cpu-prof --cpu-prof-name=node.json "$FIXTURES/programs/busy.js" 0.7"#);
    assert_eq!(read("node.json").total(), json("node.json")["samples"].as_array().unwrap().len() as f64);
    read("node.json").assert_at_least("turn", 0.6);

    lab.build("split");
    // samply goes by this file even for root, whom the kernel does not restrict. The mount is private to it.
    require(lab.has_bpf());
    lab.sh(&format!(
        "echo 1 > low; unshare -m sh -c 'mount --bind low /proc/sys/kernel/perf_event_paranoid; \
         exec {tools}/samply/bin/samply record -s -o samply.json ./split 0.2'"
    ));
    let threads = json("samply.json")["threads"].as_array().unwrap().clone();
    assert_eq!(
        read("samply.json").total(),
        threads.iter().map(|thread| sum(&thread["samples"]["weight"])).sum::<f64>()
    );
    read("samply.json").assert_at_least("[libc.so.6];[split];[split]", 0.9);

    let target = lab.start(r#"/usr/bin/python3 "$FIXTURES/programs/busy.py" 60"#);
    lab.sh(&format!("{tools}/bin/py-spy record -f speedscope -o spy.json -d 1 -p {}", target.pid()));
    let (spied, truth) = (read("spy.json"), 1e6 * sum(&json("spy.json")["profiles"][0]["weights"]));
    bounds::measured(spied.total(), truth).allowing(1e-6, "rounding").assert(1e-3, &spied);
    assert!(spied.share("<module>") > 0.9, "{spied:?}");
}

fn speedscope_opens_ours() {
    require_installed("chromium target/ci-tools/node_modules/speedscope");
    let lab = Lab::new();
    lab.build("split");
    lab.sh("$PROFILE --wall -u --no-inline --title 'Our <title>' -o a.json -- ./split 0.2");
    let ours = lab.sh("$PROFILE render -f a.json").stacks();
    let release =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("target/ci-tools/node_modules/speedscope/dist/release");
    lab.sh(&format!(
        "cp -r '{}' app; echo \"speedscope.loadFileFromBase64('a.json', '$(base64 -w0 a.json)')\" > a.js",
        release.display()
    ));
    let page = format!("app/index.html#localProfilePath={}&view=sandwich", lab.path("a.js").display());
    let mut browser = Browser::open(&lab, &page);
    let text = browser.evaluate(
        "new Promise(done => { const check = tries => document.body.innerText.includes('large') || !tries
            ? done(document.title + document.body.innerText) : setTimeout(check, 100, tries - 1); check(300); })",
    );
    let text = text.as_str().unwrap();
    // A row's total and its self weight are each on a line before its name.
    let row = text
        .split_once("\tlarge")
        .and_then(|(before, _)| before.lines().nth_back(1))
        .unwrap_or_else(|| panic!("{text}"));
    let (number, unit) = row.trim().split_once(['m', 's']).unwrap();
    let micros = number.parse::<f64>().unwrap() * if unit.starts_with('s') { 1e3 } else { 1e6 };
    assert!(text.starts_with("Our <title>"), "{text}");
    bounds::measured(micros, ours.weight("large")).allowing(0.006, "rounding").assert(0.05, text);
}

fn real_perf_script_output_keeps_every_sample() {
    require_installed("perf");
    let lab = Lab::new();
    lab.build("split");
    let said = lab.sh(&format!(
        "perf record -q -N -e cpu-clock -F {RATE} --call-graph dwarf,2048 -o perf.data ./split 0.4"
    ));
    let samples = lab.sh("perf script -i perf.data -G -F comm | wc -l").stdout.trim().parse::<f64>().unwrap();
    for fields in ["", "--header -F +pid", "-F comm,pid,tid,time,ip,sym", "-G"] {
        let rendered = lab.sh(&format!("perf script -i perf.data {fields} | $PROFILE render -f"));
        assert_eq!((rendered.stacks().total(), rendered.stderr.as_str()), (samples, ""), "{fields}");
        let names = Stacks::parse(&rendered.stdout.replace("_[i]", ""), "");
        if fields != "-G" {
            assert_split(&names, &said);
        }
    }
}

fn real_bpftrace_output_keeps_every_sample() {
    require_installed("bpftrace");
    let lab = Lab::new();
    require(lab.has_bpf() && has(is_root(), "root, for bpftrace"));
    lab.build_with("split", "-O2 -fno-omit-frame-pointer");
    for keys in ["kstack, ustack, comm", "comm, ustack(perf)"] {
        // It names addresses only while their process lives.
        let target = lab.start("./split 60");
        let script = format!(
            "profile:hz:{RATE} /pid == {}/ {{ @[{keys}] = count(); if (++@all >= 1000) {{ exit(); }} }} END {{ clear(@all); }}",
            target.pid()
        );
        succeed(lab.shell(r#"bpftrace -e "$0" > out"#).arg(script));
        let samples: f64 =
            lab.sh("awk '/]: / { sum += $NF } END { print sum }' out").stdout.trim().parse().unwrap();
        let stacks = lab.sh("$PROFILE render -f out").stacks();
        assert_eq!((stacks.weight("split"), stacks.total()), (samples, samples));
        stacks.assert_at_least("split;*;main;large", 0.5);
    }
}

/// The second tier builds the package too.
fn the_package_has_every_source() {
    let (lab, checkout) = (Lab::in_new_directory(), env!("CARGO_MANIFEST_DIR"));
    let listed = lab
        .sh(&format!("cd '{checkout}'; '{}' package --list --offline --allow-dirty", env!("CARGO")))
        .stdout;
    let sources = lab.sh(&format!("cd '{checkout}'; find src Cargo.lock -type f -not -path '*/.*'")).stdout;
    let missing = Vec::from_iter(sources.lines().filter(|source| listed.lines().all(|line| line != *source)));
    assert!(sources.contains("src/main.rs\n") && missing.is_empty(), "{missing:?}");
}

fn installed_from_the_package_or_from_git_it_does_the_main_job() {
    require_installed("git");
    let lab = Lab::new();
    lab.build("split");
    let checkout = env!("CARGO_MANIFEST_DIR");
    let cargo =
        format!("export CARGO_TARGET_DIR={checkout}/target/install CARGO_PROFILE_DEV_OPT_LEVEL=0; cargo");
    lab.sh(&format!("{cargo} package --allow-dirty --no-verify --manifest-path {checkout}/Cargo.toml; tar xf $CARGO_TARGET_DIR/package/*.crate"));
    // Unlike the package, a repository has the whole workspace.
    lab.sh(&format!("cp -r flame-profile-* repository; cd repository; rm Cargo.toml*; cp {checkout}/Cargo.{{toml,lock}} .; mkdir -p tests; cp -r {checkout}/tests/fuzz tests; git init -q; git add .; git -c user.name=test -c user.email=test@localhost commit -qm test"));
    for source in ["--path flame-profile-*", "--git file://$PWD/repository flame-profile"] {
        lab.sh(&format!("{cargo} install --locked --debug --force --root installed {source}"));
        lab.sh("installed/bin/profile -f -- ./split 0.5").stacks().assert_at_least("main;large", 0.5);
    }
}

fn the_doctor_says_what_works_for_whom_and_what_each_file_has() {
    let lab = Lab::new();
    lab.build_with("split", "-O2 -s");
    let target = lab.start("./split 60");
    let report = lab.sh(&format!("$PROFILE doctor -p {}", target.pid())).stdout;
    let row = |report: &str, subject: &str| {
        report.split_once(subject).unwrap().1.lines().take(2).collect::<String>()
    };
    assert!(row(&report, "/split ").contains("exported symbols only; unwind tables (.eh_frame)"), "{report}");
    assert!(row(&report, "/split ").contains("fix: install its debug package"), "{report}");
    assert!(!lab.has_bpf() || row(&report, "--wakers").contains("yes, by assisted"), "{report}");
    if lab.is_at_paranoid_2() {
        let report = succeed(&mut lab.unprivileged_shell("$PROFILE doctor")).stdout;
        assert!(
            row(&report, "on-CPU")
                .contains("yes, by plain capture: stacks of up to 64 KiB, no kernel frames")
        );
        assert!(
            row(&report, "--wakers").contains("no: ") && row(&report, "--wakers").contains("sudo"),
            "{report}"
        );
    }
    crate::support::run(&mut lab.shell("$PROFILE doctor -p 4999999")).assert_fails(1, &["no such process"]);
}

crate::tests! {
    one_recording_gives_every_format_and_each_reads_back_the_same,
    inferno_reads_every_line_of_our_folded_text,
    go_tool_pprof_reads_ours_and_we_read_gos,
    #[slow] speedscope_opens_ours,
    real_json_from_node_samply_and_py_spy_keeps_every_sample,
    real_perf_script_output_keeps_every_sample,
    real_bpftrace_output_keeps_every_sample,
    the_package_has_every_source,
    #[all_versions] #[alone] installed_from_the_package_or_from_git_it_does_the_main_job,
    the_doctor_says_what_works_for_whom_and_what_each_file_has,
}
