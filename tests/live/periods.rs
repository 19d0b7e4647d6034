//! `--every`.

use std::time::Duration;

use crate::support::{Lab, Running, Stacks, bounds, has, is_root, require};
use flame_profile::procfs::Status;
use flame_profile::units::Tid;

fn periods(lab: &Lab, pattern: &str) -> Vec<Stacks> {
    let names = lab.sh(&format!("ls {pattern}")).stdout;
    let read = |name| Stacks::parse(&std::fs::read_to_string(lab.path(name)).unwrap(), name);
    let periods = names.lines().map(read).collect();
    lab.sh(&format!("rm {pattern}"));
    periods
}

fn a_wait_that_spans_the_periods_is_in_each_of_them() {
    let lab = Lab::new();
    for (capture, mode) in
        lab.captures().into_iter().flat_map(|capture| [(capture, "--off-cpu"), (capture, "--wall")])
    {
        let sleeper = lab.start("sh -c 'echo ready; exec sleep 30'");
        std::thread::sleep(Duration::from_millis(100));
        for target in [format!("-p {}", sleeper.pid()), "-- sleep 30".into()] {
            lab.profile(capture, &format!("{mode} -t 1.2 --every 400ms -o %s.%3f.folded {target}"));
            let asleep: Vec<_> =
                periods(&lab, "*.folded").iter().map(|period| period.weight("clock_nanosleep")).collect();
            // A busy machine moves the cuts, and the replay tests check where they fall.
            let context = (capture, mode, &target, &asleep);
            assert!(asleep.len() > 1 && asleep[1..].iter().all(|&time| time > 0.0), "{context:?}");
            let total = bounds::measured(asleep.iter().sum(), 1200e3);
            // A command may take any part of the first period to start.
            let total = if target.starts_with("--") { total.or_less() } else { total };
            total.allowing(0.15, "a late start or stop on a busy machine").assert(0.25, context);
        }
    }
}

fn memory_and_files_stay_flat_while_programs_come_and_go() {
    let lab = Lab::new();
    lab.build("split");
    let target = lab.start(
        "bash -c 'echo ready; for ((i = 0; ; i++)); do cp split s$i; ./s$i 0.02; rm s$i; done > /dev/null'",
    );
    let line = format!("exec $PROFILE -p {} --pids --every 100ms -o %S.%1f.svg", target.pid());
    let recording = Running::until_recording(&mut lab.shell(&line));
    let usage_after = |seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        let status = std::fs::read_to_string(format!("/proc/{}/status", recording.pid())).unwrap();
        let heap = status
            .split_once("RssAnon:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap();
        let threads: u64 = Status::read(Tid(recording.pid())).unwrap().last("Threads").unwrap();
        (heap, threads, std::fs::read_dir(format!("/proc/{}/fd", recording.pid())).unwrap().count())
    };
    // The heap takes some seconds to reach its working size.
    let (early, late) = (usage_after(5), usage_after(6));
    assert!(
        late.0 < early.0 * 6 / 5 && late.1 < early.1 + 30 && late.2 < early.2 + 40,
        "{early:?} then {late:?}"
    );
    recording.interrupt();
}

fn on_a_full_disk_a_few_periods_are_rescued_and_writing_resumes() {
    require(has(is_root(), "root, to mount small file systems"));
    let lab = Lab::new();
    lab.build("split");
    let target = lab.start("./split 200");
    // Every place for a rescue is a file system of the test's own. The smaller has no room for ten graphs.
    for (size, rescued) in [("64m", 10..=10), ("1m", 1..=9)] {
        let script = format!(
            r#"mkdir -p disk spare; mount -t tmpfs -o size=4m none disk; mount -t tmpfs -o size={size} none spare
            exec 3< $PROFILE; cd spare; export HOME=$PWD TMPDIR=$PWD; mount --bind . /var/tmp; mount --bind . /dev/shm
            : > ../log; /proc/self/fd/3 -p {} -t 60 --every 100ms -o ../disk/%s.%3f.svg 2>> ../log &
            await() {{ until grep -q "$1" ../log; do kill -0 $!; sleep 0.05; done; }}
            await wrote; until grep -q 'is dropped' ../log; do kill -0 $!; cat /dev/zero >> ../disk/filler || sleep 0.05; done
            rm ../disk/filler; : > ../log; await wrote; kill $!; wait $! || echo status $?
            echo files $(ls -A | wc -l); echo used $(df --output=pcent . | tr -dc 0-9); cat ../log >&2"#,
            target.pid()
        );
        std::fs::write(lab.path("script"), script).unwrap();
        let said = lab.sh("unshare --mount bash -e script");
        let files = said.measured("files") as u32;
        assert!(rescued.contains(&files) && said.measured("used") <= 12.0, "{}", said.stdout);
        said.assert_says(&format!("dropped, {files} saved elsewhere"));
        assert_eq!(said.measured("status"), 1.0);
    }
}

crate::tests! {
    on_a_full_disk_a_few_periods_are_rescued_and_writing_resumes,
    #[sleeps] a_wait_that_spans_the_periods_is_in_each_of_them,
    #[all_versions] memory_and_files_stay_flat_while_programs_come_and_go,
}
