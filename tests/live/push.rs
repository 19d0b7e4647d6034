//! `--push`: what arrives at the store.

use std::collections::BTreeSet;
use std::time::Duration;

use rustix::process::Signal;

use crate::support::store::{Behaviour, Log, Store, Stored};
use crate::support::{Cgroup, KNOWN_ALLOCATIONS, Lab, Running, Stacks, assert_within, run};

/// Gives the folded files of all periods as the store has their names, and removes them.
fn files(lab: &Lab) -> Stacks {
    Stacks::parse(&lab.sh(r"cat *.folded | sed 's/_\[[kij]\]//g'; rm *.folded").stdout, "")
}

fn values_of(log: &Log, label: &str) -> Vec<String> {
    Vec::from_iter(BTreeSet::from_iter(
        log.profiles.iter().filter_map(|profile| profile.labels.get(label).cloned()),
    ))
}

fn is_of(service: &str) -> impl Fn(&Stored) -> bool {
    move |profile| profile.labels["service_name"] == service
}

fn after_an_outage_every_period_arrives_with_the_weights_of_its_file() {
    let lab = Lab::new();
    lab.build("split");
    let store = Store::start(|number, _| match number {
        1 => Behaviour::HangUp,
        2 => Behaviour::Fail(503, String::new(), "no ingester".into()),
        3 => Behaviour::Fail(429, "Retry-After: 3".into(), "slow down".into()),
        _ => Behaviour::Accept,
    });
    let flags = format!("--every 250ms -o %s.%3f.folded --push {} --label region=eu", store.url());
    let said = lab.sh(&format!("$PROFILE {flags} -- ./split 2"));
    let (periods, log) = (lab.sh("ls *.folded").stdout.lines().count(), store.log());
    assert_eq!((log.profiles.len(), log.requests.len()), (periods, periods + 3), "{}", said.stderr);
    assert!(log.profiles.is_sorted_by_key(|profile| profile.start));
    assert!(log.requests[4].0 - log.requests[3].0 >= Duration::from_secs(3));
    let (written, pushed) = (files(&lab), log.stacks(|_| true));
    assert_eq!(pushed.total(), written.total());
    for (stack, _) in &written.lines {
        assert_eq!(
            pushed.weight_where(|other| other == stack),
            written.weight_where(|other| other == stack),
            "{stack}"
        );
    }
    let samples = log.profiles.iter().flat_map(|profile| &profile.samples);
    let nanos: u64 = samples.filter(|(stack, _)| stack.contains(";main;")).map(|(_, values)| values[1]).sum();
    let micros = ["small", "medium", "large"].map(|name| said.measured(name)).iter().sum();
    assert_within(nanos as f64 / 1e3, micros, 0.05, &said.stderr);
    let labels = Vec::from_iter(log.profiles[0].labels.iter().map(|(name, value)| format!("{name}={value}")));
    let host = format!("host={}", lab.sh("uname -n").stdout.trim());
    assert_eq!(labels, ["__name__=process_cpu", &host, "region=eu", "service_name=split"]);
    assert_eq!(log.profiles[0].types[1], "process_cpu:cpu:nanoseconds:cpu:nanoseconds");
    for words in
        ["503 Service Unavailable: no ingester", "takes profiles again", &format!("pushed {periods} periods")]
    {
        said.assert_says(words);
    }
}

fn each_mode_has_the_stores_own_type_and_unit() {
    let lab = Lab::with_bpf();
    ["heap", "io", "contended"].into_iter().for_each(|name| lab.build(name));
    for (mode, command, kind, scale) in [
        ("--off-cpu", "sleep 0.3", "off_cpu:off_cpu:nanoseconds::", 1000.0),
        ("--wall", "sleep 0.3", "wall:wall:nanoseconds:wall:nanoseconds", 1000.0),
        ("--locks", "./contended mutex 0.3", "mutex:delay:nanoseconds:contentions:count", 1000.0),
        ("--alloc", "./heap", "memory:alloc_space:bytes:space:bytes", 1.0),
        ("--leaks", "./heap", "memory:inuse_space:bytes:space:bytes", 1.0),
        ("--io", "./io", "io:io:bytes:io:bytes", 1.0),
        ("--io-time", "./io", "io_time:io_time:nanoseconds:io_time:nanoseconds", 1000.0),
        ("-e page-faults", "./io", "page_faults:page_faults:count:page_faults:count", 1.0),
        (
            "-e syscalls:sys_enter_read",
            "./io",
            "syscalls_sys_enter_read:syscalls_sys_enter_read:count:syscalls_sys_enter_read:count",
            1.0,
        ),
    ] {
        let store = Store::accepting();
        lab.sh(&format!(
            "$PROFILE {mode} --every 60s -o %s.folded --push {} -- {command} < /dev/null",
            store.url()
        ));
        let (log, written) = (store.log(), files(&lab).total());
        assert_eq!(log.profiles[0].types, [kind]);
        assert!(written > 0.0 && log.stacks(|_| true).total() == written * scale, "{mode}: {written}");
        if mode == "--alloc" {
            let (function, asked, _) = KNOWN_ALLOCATIONS[0];
            assert_eq!(log.stacks(|_| true).weight(function), f64::from(asked));
        }
    }
}

fn a_cgroup_gives_a_series_for_each_service_and_the_same_files() {
    let lab = Lab::with_bpf();
    let Some(cgroup) = Cgroup::new() else { return };
    lab.build("split");
    lab.build("chain");
    let id = "5e".repeat(32);
    let pod = format!("kubepods/pod0f3c5a52-7d1e-4b8a-9c60-2e4f6a8b0c1d/{id}");
    lab.sh(&format!("mkdir -p log/containers; touch log/containers/cart-x2k_shop_api-{id}.log"));
    let _services = [
        ("system.slice/web.service", "exec ./split 60"),
        (&*pod, "exec ./chain 60"),
        ("job-48213", "echo ready; while :; do ./chain 0.004; done > /dev/null"),
    ]
    .map(|(name, line)| Running::until_ready(&mut lab.shell(&cgroup.running(name, line))));
    for mode in ["", "--no-bpf", "--pids --threads", "--wall --hide-idle"] {
        let store = Store::accepting();
        let flags = format!("{mode} --cgroup {} -t 1.5 --every 500ms -o %s.%3f.folded", cgroup.0.display());
        let line = format!("mount --bind log /var/log; exec $PROFILE {flags} --push {}", store.url());
        lab.sh(&format!("unshare --mount sh -ec '{line}'"));
        let (log, written) = (store.log(), files(&lab));
        let scale = if mode.contains("--wall") { 1000.0 } else { 1.0 };
        assert_eq!(log.stacks(|_| true).total(), written.total() * scale, "{mode}");
        assert!(written.lines.iter().all(|(stack, _)| !stack.starts_with(";/")), "{written:?}");
        assert_eq!(log.stacks(is_of("web")).weight("large"), written.weight("large") * scale, "{mode}");
        log.stacks(is_of("web")).assert_none("leaf");
        log.stacks(is_of("shop/api")).assert_share("leaf", 0.8);
        // Plain capture may miss tasks that short.
        assert!(mode == "--no-bpf" || log.stacks(is_of("job")).weight("leaf") > 0.0, "{mode}");
        let names = BTreeSet::from_iter(log.profiles.iter().flat_map(|profile| profile.labels.keys()));
        assert_eq!(
            Vec::from_iter(names),
            ["__name__", "container", "host", "namespace", "pod", "service_name", "systemd_unit"]
        );
        let found = ["container", "namespace", "pod", "systemd_unit"].map(|label| values_of(&log, label));
        assert_eq!(found, [["api"], ["shop"], ["cart-x2k"], ["web.service"]]);
        let known = ["web", "shop/api", "job", "profile-test"];
        assert!(
            values_of(&log, "service_name")
                .iter()
                .all(|name| known.iter().any(|known| name.starts_with(known))),
            "{:?}",
            values_of(&log, "service_name")
        );
    }
}

fn trouble_with_one_series_neither_repeats_nor_holds_up_the_others() {
    let lab = Lab::with_bpf();
    let Some(cgroup) = Cgroup::new() else { return };
    lab.build("chain");
    let services = ["pr-10234-web", "pr-10234-db", "limited", "unlucky"]
        .map(|name| Running::until_ready(&mut lab.shell(&cgroup.running(name, "exec ./chain 60"))));
    let quota = "limit of 1.0 GiB/day reached for usage group db, next reset at 2100-01-01T00:00:00Z";
    let store = Store::start(move |number, _| {
        Behaviour::Judge(Box::new(move |profile| match &*profile.labels["service_name"] {
            "pr-10234-db" => Some((429, quota.into())),
            "limited" if number < 10 => {
                Some((429, "push rate limit (4.0 MiB) exceeded while adding 1 KiB".into()))
            }
            "unlucky" if number < 10 => Some((503, "service is unavailable".into())),
            _ => None,
        }))
    });
    let flags = format!("--cgroup {} -F 199 -t 1.5 --every 300ms -o %s.%3f.folded", cgroup.0.display());
    let said = run(&mut lab.shell(&format!("$PROFILE {flags} --pids --push {}", store.url())));
    assert_eq!(said.status.code(), Some(1), "{}", said.stderr);
    said.assert_says("that profile of pr-10234-db is not sent again");
    assert!(!said.stderr.contains("still waiting"), "{}", said.stderr);
    // Taking the log fails if a profile has come twice.
    let (log, written) = (store.log(), files(&lab));
    for (name, process) in ["pr-10234-web", "pr-10234-db", "limited", "unlucky"].into_iter().zip(&services) {
        let in_files = written.weight_where(|stack| stack.contains(&format!("-{}", process.pid())));
        let expected = if name.ends_with("db") { 0.0 } else { in_files };
        assert!(in_files > 0.0 && log.stacks(is_of(name)).total() == expected, "{name}: {written:?}");
    }
}

fn what_the_store_may_have_kept_is_not_sent_again() {
    let store = Store::start(|number, _| match number {
        0 => Behaviour::KeepButFail(504),
        1 => Behaviour::KeepButFail(499),
        _ => Behaviour::Accept,
    });
    let line = format!("$PROFILE -q -t 0.7 --every 200ms --push {} -- sleep 9", store.url());
    let said = run(&mut Lab::new().shell(&line));
    assert_eq!(said.status.code(), Some(1), "{}", said.stderr);
    said.assert_says("not delivered: 2 not confirmed");
    assert!(store.log().profiles.len() > 2);
}

fn a_process_that_moves_changes_its_service() {
    let lab = Lab::with_bpf();
    let Some(cgroup) = Cgroup::new() else { return };
    lab.build("chain");
    let target = Running::until_ready(&mut lab.shell(&cgroup.running("first", "exec ./chain 60")));
    let store = Store::accepting();
    let line = format!("exec $PROFILE --cgroup {} --every 200ms --push {}", cgroup.0.display(), store.url());
    let agent = Running::until_recording(&mut lab.shell(&line));
    let second = cgroup.0.join("second");
    lab.sh(&format!(
        "sleep 0.5; mkdir {0}; echo {1} > {0}/cgroup.procs; sleep 1",
        second.display(),
        target.pid()
    ));
    agent.signal(Signal::TERM);
    let said = agent.finish();
    said.assert_success();
    assert_eq!(said.stdout, "");
    let log = store.log();
    let with_stacks =
        log.profiles.iter().filter(|profile| profile.samples.iter().any(|(stack, _)| stack.contains("leaf")));
    let mut services = Vec::from_iter(with_stacks.map(|profile| &*profile.labels["service_name"]));
    services.dedup();
    assert_eq!(services, ["first", "second"]);
}

fn a_store_that_never_answers_stalls_nothing_and_fails_the_run() {
    let lab = Lab::new();
    lab.build("split");
    let store = Store::start(|_, _| Behaviour::NeverAnswer);
    let line = format!("$PROFILE --every 100ms -o %s.%3f.folded --push {} -- ./split 2", store.url());
    let said = run(&mut lab.shell(&line));
    let periods = lab.sh("ls *.folded").stdout.lines().count();
    assert!(said.status.code() == Some(1) && periods >= 20, "{}", said.stderr);
    said.assert_says(&format!("{periods} of {periods} periods were not delivered: {periods} still waiting"));
    let due = ["small", "medium", "large"].map(|name| said.samples_due(name)).iter().sum();
    assert_within(files(&lab).weight("main"), due, 0.05, &said.stderr);
}

fn a_refusal_is_told_in_the_stores_words_and_is_not_repeated() {
    let lab = Lab::new();
    let words = "label \u{1b}[31mtoo long";
    let store = Store::start(move |number, _| match number {
        1 => Behaviour::Fail(400, String::new(), words.into()),
        2 => Behaviour::Fail(200, "Content-Type: text/plain".into(), "healthy".into()),
        3 => Behaviour::Fail(429, String::new(), "Maximum active series limit exceeded (5000/5000)".into()),
        4 => Behaviour::Fail(400, String::new(), "outside of ingestion window".into()),
        _ => Behaviour::Accept,
    });
    let said =
        run(&mut lab.shell(&format!("$PROFILE -q -t 1.5 --every 200ms --push {} -- sleep 9", store.url())));
    let requests = store.log().requests.len();
    assert_eq!((said.status.code(), store.log().profiles.len()), (Some(1), requests - 4), "{}", said.stderr);
    for words in [
        "400 Bad Request: label ?[31mtoo long",
        "a page of text",
        "(5000/5000)",
        "ingestion window",
        &format!("4 of {requests} periods"),
    ] {
        said.assert_says(words);
    }
}

crate::tests! {
    after_an_outage_every_period_arrives_with_the_weights_of_its_file,
    each_mode_has_the_stores_own_type_and_unit,
    a_cgroup_gives_a_series_for_each_service_and_the_same_files,
    trouble_with_one_series_neither_repeats_nor_holds_up_the_others,
    what_the_store_may_have_kept_is_not_sent_again,
    a_process_that_moves_changes_its_service,
    a_store_that_never_answers_stalls_nothing_and_fails_the_run,
    a_refusal_is_told_in_the_stores_words_and_is_not_repeated,
}
