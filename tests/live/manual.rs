//! The commands of the manual's pages, each on a program that has the page's trouble.

use crate::support::manual::Page;
use crate::support::precedence::turn_to_be_busy;
use crate::support::programs::{Site, start_nginx};
use crate::support::store::Store;
use crate::support::{Cgroup, Lab, Running, require_installed};

fn expect_each<const COUNT: usize>(page: &mut Page<'_>, target: &Running, words: [&str; COUNT]) {
    page.aim_at(target);
    words.into_iter().for_each(|words| page.expect(words));
}

fn busy(lab: &Lab) -> Running {
    lab.build("split");
    lab.start("./split 120")
}

/// A program that has to share its CPU is starved, and not busy.
fn expect_of_the_only_busy_one(lab: &Lab, page: &mut Page<'_>, words: [&str; 2]) {
    let _turn = turn_to_be_busy();
    expect_each(page, &busy(lab), words);
}

/// A brief recording is enough for a target that does the same all the time.
fn brief_page<'a>(lab: &'a Lab, name: &str, section: &str) -> Page<'a> {
    let mut page = Page::read(lab, name, section);
    page.seconds = 0.3;
    page
}

fn write_makefile(lab: &Lab) {
    lab.sh(r"printf 'all:\n\tcc -O2 -c $$FIXTURES/split.c\n' > Makefile");
}

fn the_first_pages() {
    let lab = Lab::with_bpf();
    let mut readme = brief_page(&lab, "../README.md", "Try it");
    expect_of_the_only_busy_one(&lab, &mut readme, ["<title>large (", "[cpu] split"]);
    let target = busy(&lab);
    let mut start = brief_page(&lab, "getting-started.md", "*");
    expect_each(&mut start, &target, ["<title>sha256sum (", "<title>large (", "large", ";main;large;"]);
    let mut trouble = brief_page(&lab, "troubleshooting.md", "*");
    expect_each(&mut trouble, &target, ["--off-cpu", "libc.so"]);
    [readme, start, trouble].into_iter().for_each(Page::assert_all_have_run);
}

fn it_is_slow() {
    require_installed("nginx wrk");
    let lab = Lab::with_bpf();
    let mut page = brief_page(&lab, "slow.md", "*");
    expect_of_the_only_busy_one(&lab, &mut page, ["[cpu] split", "<title>large ("]);
    let (nginx, port) = start_nginx(&lab, Site { server: "return 200 hello;", ..Site::default() });
    page.prepare(&format!("URL=http://127.0.0.1:{port}/"));
    expect_each(&mut page, &nginx, ["<title>nginx ("]);
    let views = ["spin", ";main;large;", "leaves at the root", "large (split.c:"];
    let target = busy(&lab);
    expect_each(&mut page, &target, views);
    expect_each(&mut page, &target, [";main;large;", "<title>large (", "function"]);
    drop(target);
    let writer = lab.start("sh -c 'echo ready; while :; do echo entry >> journal; sleep 0.01; done'");
    expect_each(&mut page, &writer, ["/journal (", "<title>sleep ("]);
    page.assert_all_have_run();
}

fn it_waits() {
    let lab = Lab::with_bpf();
    lab.build("contended");
    let (target, mut page) =
        (lab.start("./contended mutex 120 < /dev/null"), brief_page(&lab, "waits.md", "*"));
    let transfer = "<title>transfer (";
    expect_each(&mut page, &target, ["<title>next_job (", transfer, "count: ", transfer, "<title>-- ("]);
    expect_each(&mut page, &target, ["mutex accounts", "heaviest holder"]);
    expect_each(&mut page, &lab.start("./contended kernel 120 < /dev/null"), ["heaviest waiter"]);
    expect_each(&mut page, &target, [transfer]);
    page.assert_all_have_run();
}

fn it_is_slow_now_and_then() {
    require_installed("make");
    let lab = Lab::with_bpf();
    lab.build("spike");
    write_makefile(&lab);
    let mut page = Page::read(&lab, "now-and-then.md", "*");
    let _turn = turn_to_be_busy();
    // It grows with each spike, so each command gets a new one.
    let spiky = || lab.start("./spike 20 0 0.25 < /dev/null");
    expect_each(&mut page, &spiky(), [";handle;", "<title>handle (", "<title>handle ("]);
    for words in [";handle;", "        handle\n", ";handle;"] {
        expect_each(&mut page, &spiky(), [words]);
    }
    page.expect("cc1;");
    page.assert_all_have_run();
}

fn it_hangs() {
    let lab = Lab::with_bpf();
    lab.build("hung");
    let mut page = Page::read(&lab, "hangs.md", "*");
    expect_each(
        &mut page,
        &lab.start_and_settle("./hung cycle"),
        ["Deadlock of 2 threads", "take_both (hung.c:"],
    );
    let python = lab.start_and_settle("/usr/bin/python3 $FIXTURES/programs/swollen.py");
    expect_each(&mut page, &python, ["await_reply", "<title>await_reply ("]);
    page.assert_all_have_run();
}

fn it_grows() {
    let lab = Lab::with_bpf();
    let mut page = Page::read(&lab, "growth.md", "*");
    let hoard =
        "import time\nkept = []\ndef hoard():\n  kept.append(bytearray(10000))\nprint('ready', flush=True)
while True:\n  hoard()\n  time.sleep(0.01)";
    std::fs::write(lab.path("hoard.py"), hoard).unwrap();
    let (hoard, kept) = ("<title>hoard (", "<title>kept (");
    expect_each(
        &mut page,
        &lab.start("/usr/bin/python3 hoard.py"),
        [hoard, hoard, kept, ";kept", ";kept", kept],
    );
    page.assert_all_have_run();
}

fn it_crashed() {
    require_installed("gdb");
    let lab = Lab::with_bpf();
    lab.build("globals");
    let (target, mut page) = (lab.start_and_settle("./globals"), Page::read(&lab, "crashes.md", "*"));
    lab.live_and_dumped(&target);
    lab.sh("mv core.* core; mkdir unpacked-image; cp -L --parents $PWD/globals $(realpath $(ldd globals | grep -o '/lib\\S*')) unpacked-image");
    page.prepare("coredumpctl() { cat core; }");
    expect_each(
        &mut page,
        &target,
        ["main (globals.c:", "    main\n", "    main\n", "\"front\"", "port = 8080"],
    );
    page.assert_all_have_run();
}

fn coming_from_other_tools() {
    require_installed("perf make");
    let lab = Lab::with_bpf();
    let (target, mut page) = (busy(&lab), brief_page(&lab, "coming-from.md", "*"));
    write_makefile(&lab);
    lab.sh("perf record --quiet --no-buildid-cache -o perf.data -e cpu-clock -g ./split 0.3");
    let large = "<title>large (";
    expect_each(&mut page, &target, [large, "large", ";main;large;", "<title>cc1 (", "split;", large]);
    page.assert_all_have_run();
}

fn the_reference() {
    require_installed("nginx wrk");
    let lab = Lab::with_bpf();
    let (nginx, port) = start_nginx(&lab, Site { server: "return 200 hello;", ..Site::default() });
    let _load = Running::start(&mut lab.shell(&format!("exec wrk -t 1 -c 1 -d 60 http://127.0.0.1:{port}/")));
    let pages = [
        (brief_page(&lab, "reference/memory-and-io.md", "*"), "<title>ngx_palloc ("),
        (brief_page(&lab, "reference/probes.md", "*"), "ngx_palloc"),
        (Page::read(&lab, "reference/long-recordings.md", "*"), "wrote profiles/20"),
    ];
    for (mut page, words) in pages {
        expect_each(&mut page, &nginx, [words]);
        page.assert_all_have_run();
    }
}

fn a_fleet() {
    let lab = Lab::with_bpf();
    let (Some(cgroup), store) = (Cgroup::new(), Store::accepting()) else { return };
    lab.build("split");
    lab.sh("echo t0ken > token");
    let target = Running::until_ready(&mut lab.shell(&cgroup.running("web.service", "exec ./split 60")));
    let mut page = brief_page(&lab, "fleet.md", "Try it on one machine");
    page.confine_to(&cgroup);
    page.prepare(&format!("STORE={}", store.url()));
    expect_each(&mut page, &target, ["pushed 1 period"; 2]);
    page.assert_all_have_run();
    let mut credentials = store.log().header("authorization");
    credentials.dedup();
    assert_eq!(credentials, ["", "Bearer t0ken"]);
    let pushed = store.log().stacks(|profile| profile.labels["service_name"] == "web");
    assert!(pushed.weight("main;large") > 0.0, "{pushed:?}");
}

crate::tests! {
    #[long] #[slow] the_first_pages,
    #[long] #[slow] it_is_slow,
    #[long] #[sleeps] it_waits,
    #[long] #[slow] it_is_slow_now_and_then,
    it_hangs,
    #[sleeps] it_grows,
    it_crashed,
    #[slow] coming_from_other_tools,
    the_reference,
    a_fleet,
}
