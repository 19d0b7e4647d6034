//! `--push`: what arrives at the store.

use std::collections::BTreeSet;

use crate::deck::AS_IF_RECENT;
use crate::replay::Replay;
use crate::support::store::{Behaviour, Log, Store, Stored};
use crate::support::{Finished, KNOWN_ALLOCATIONS, Stacks, assert_within};
use crate::transcript;

/// Also returns the stacks that the same periods have in files, with the names that the store gives them.
fn push(replay: &Replay, flags: &str, store: &Store) -> (Finished, Stacks) {
    let mut command = replay.command(&format!("{flags} -o %s.%3f.folded --push {}", store.url()));
    let said = replay.execute(command.env(AS_IF_RECENT, "1"));
    let lines = replay.take_periods().into_iter().flat_map(|period| period.lines);
    let folded =
        String::from_iter(lines.map(|(stack, weight)| format!("{} {weight}\n", stack.trim_matches(';'))));
    let plain = ["_[k]", "_[i]", "_[j]"].iter().fold(folded, |text, mark| text.replace(mark, ""));
    let written = Stacks::parse(&plain, &said.stderr);
    (said, written)
}

/// Adds each profile's labels and total to the transcript.
#[track_caller]
fn push_all(replay: &Replay, flags: &str) -> (Store, Stacks) {
    let store = Store::accepting();
    let (said, written) = push(replay, flags, &store);
    said.assert_success();
    let mut lines = Vec::from_iter(store.log().profiles.iter().map(|profile| {
        let total: u64 = profile.samples.iter().map(|(_, values)| values[0]).sum();
        format!("{:?} {:?} {:?}: {total}\n", profile.labels, profile.types, profile.length)
    }));
    lines.sort();
    transcript::add(&format!("$ profile {flags} --push\n{}", lines.concat()));
    (store, written)
}

fn values_of(log: &Log, label: &str) -> Vec<String> {
    let values = log.profiles.iter().filter_map(|profile| profile.labels.get(label).cloned());
    Vec::from_iter(BTreeSet::from_iter(values))
}

fn is_of(service: &str) -> impl Fn(&Stored) -> bool {
    move |profile| profile.labels["service_name"] == service
}

fn samples_arrive_with_their_cpu_time_and_their_labels() {
    let (store, written) = push_all(&Replay::of("split-periods"), "--every 250ms --label region=eu");
    let log = store.log();
    assert_eq!((log.profiles.len(), log.stacks(|_| true).total()), (4, written.total()));
    let nanos: u64 =
        log.profiles.iter().flat_map(|profile| &profile.samples).map(|(_, values)| values[1]).sum();
    assert_within(nanos as f64, written.total() * 1e9 / 499.0, 0.001, &written);
    let labels = Vec::from_iter(log.profiles[0].labels.iter().map(|(name, value)| format!("{name}={value}")));
    assert_eq!(labels, ["__name__=process_cpu", "host=server", "region=eu", "service_name=split"]);
    assert_eq!(log.profiles[0].types[1], "process_cpu:cpu:nanoseconds:cpu:nanoseconds");
}

fn each_mode_has_the_stores_own_type_and_unit() {
    let tracepoint =
        "syscalls_sys_enter_openat:syscalls_sys_enter_openat:count:syscalls_sys_enter_openat:count";
    for (capture, mode, kind, scale) in [
        ("blocked", "--off-cpu", "off_cpu:off_cpu:nanoseconds::", 1000.0),
        ("wall", "--wall", "wall:wall:nanoseconds:wall:nanoseconds", 1000.0),
        ("mutex", "--locks", "mutex:delay:nanoseconds:contentions:count", 1000.0),
        ("alloc", "--alloc", "memory:alloc_space:bytes:space:bytes", 1.0),
        ("leaks", "--leaks", "memory:inuse_space:bytes:space:bytes", 1.0),
        ("io", "", "io:io:bytes:io:bytes", 1.0),
        ("io-time", "", "io_time:io_time:nanoseconds:io_time:nanoseconds", 1000.0),
        ("page-faults", "", "page_faults:page_faults:count:page_faults:count", 1.0),
        ("tracepoint", "", tracepoint, 1.0),
    ] {
        let (store, written) = push_all(&Replay::of(capture), &format!("{mode} --every 60s"));
        let log = store.log();
        let pushed = log.stacks(|_| true);
        assert_eq!(log.profiles[0].types, [kind]);
        assert!(written.total() > 0.0 && pushed.total() == written.total() * scale, "{capture}: {written:?}");
        let (function, asked, _) = KNOWN_ALLOCATIONS[0];
        assert!(capture != "alloc" || pushed.weight(function) == f64::from(asked), "{pushed:?}");
    }
}

fn a_cgroup_gives_a_series_for_each_service_and_the_same_files() {
    for (capture, mode, scale) in [
        ("services", "", 1.0),
        ("services", "--pids --threads", 1.0),
        ("services-wall", "--wall --hide-idle", 1000.0),
    ] {
        let (store, written) = push_all(&Replay::of(capture), &format!("{mode} --every 300ms"));
        let log = store.log();
        assert_eq!(log.stacks(|_| true).total(), written.total() * scale, "{mode}");
        assert!(written.lines.iter().all(|(stack, _)| !stack.starts_with(";/")), "{written:?}");
        assert_eq!(log.stacks(is_of("web")).weight("large"), written.weight("large") * scale, "{mode}");
        log.stacks(is_of("web")).assert_none("leaf");
        log.stacks(is_of("shop/api")).assert_share("leaf", 0.8);
        let names = BTreeSet::from_iter(log.profiles.iter().flat_map(|profile| profile.labels.keys()));
        assert_eq!(
            Vec::from_iter(names),
            ["__name__", "container", "host", "namespace", "pod", "service_name", "systemd_unit"]
        );
        let found = ["container", "namespace", "pod", "systemd_unit"].map(|label| values_of(&log, label));
        assert_eq!(found, [["api"], ["shop"], ["cart-x2k"], ["web.service"]]);
        assert_eq!(values_of(&log, "service_name"), ["job", "shop/api", "web"]);
    }
}

fn trouble_with_one_series_neither_repeats_nor_holds_up_the_others() {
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
    let (rivals, flags) = (Replay::of("rival-services"), "--every 300ms --pids");
    let (said, _) = push(&rivals, flags, &store);
    assert_eq!(said.status.code(), Some(1), "{}", said.stderr);
    said.assert_says("that profile of pr-10234-db is not sent again");
    assert!(!said.stderr.contains("still waiting"), "{}", said.stderr);
    let (untroubled, _) = push_all(&rivals, flags);
    for name in ["pr-10234-web", "pr-10234-db", "limited", "unlucky"] {
        // Taking a log fails if a profile has come twice.
        let [kept, all] = [&store, &untroubled].map(|store| store.log().stacks(is_of(name)).total());
        assert!(all > 0.0 && kept == if name.ends_with("db") { 0.0 } else { all }, "{name}: {kept} of {all}");
    }
}

fn a_process_that_moves_changes_its_service() {
    let (store, _) = push_all(&Replay::of("moving-service"), "--every 200ms");
    let log = store.log();
    let mut with_stacks = Vec::from_iter(
        log.profiles.iter().filter(|profile| profile.samples.iter().any(|(stack, _)| stack.contains("leaf"))),
    );
    with_stacks.sort_by_key(|profile| profile.start);
    let mut services = Vec::from_iter(with_stacks.iter().map(|profile| &*profile.labels["service_name"]));
    services.dedup();
    assert_eq!(services, ["first", "second"]);
}

crate::tests! {
    samples_arrive_with_their_cpu_time_and_their_labels,
    each_mode_has_the_stores_own_type_and_unit,
    a_cgroup_gives_a_series_for_each_service_and_the_same_files,
    trouble_with_one_series_neither_repeats_nor_holds_up_the_others,
    a_process_that_moves_changes_its_service,
}
