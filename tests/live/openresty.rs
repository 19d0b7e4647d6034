//! `docs/openresty.md`.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::support::manual::{Page, width};
use crate::support::openresty::{self, TCP_DELAY, UDP_DELAY};
use crate::support::programs::get;
use crate::support::sampling::duration;
use crate::support::{Lab, Running};

/// Each path has the milliseconds for which its request sleeps or waits.
const REQUESTS: [(&str, u64); 5] =
    [("/light", 0), ("/stall", 80), ("/remember", 0), ("/ask", 90), ("/report?id=7", 150)];

/// Asks for each path thrice, and returns the most by which a request took longer than its waits.
fn ask_each_thrice(port: u16) -> Duration {
    let overrun = |(path, due)| {
        let start = Instant::now();
        get(port, path);
        start.elapsed().saturating_sub(Duration::from_millis(due))
    };
    REQUESTS.repeat(3).into_iter().map(overrun).max().unwrap()
}

fn each_command_of_the_page_answers_its_question() {
    let lab = Lab::with_bpf();
    let (nginx, port) = openresty::start(&lab, 2, "");
    let mut page = Page::read(&lab, "openresty.md", "*");
    let overrun = Cell::new(Duration::ZERO);
    let each_thrice = || overrun.set(ask_each_thrice(port));
    // No part of a request is off by more than the whole was, except that nginx's timers count whole milliseconds.
    let assert_about = |found: Duration, due: Duration, context: &str| {
        let slack = overrun.get() + Duration::from_millis(3);
        assert!(found.abs_diff(due) <= slack, "{found:?} is not within {slack:?} of {due:?} in\n{context}");
    };
    let assert_is_the_stalls = |file: &str| {
        let [stalls, all] =
            ["stall (site.lua:14)", "all"].map(|frame| Duration::from_micros(width(&lab, file, frame)));
        assert_about(stalls / 3, Duration::from_millis(80), file);
        assert!(all - stalls <= 15 * overrun.get(), "{file}: {stalls:?} of {all:?}");
    };

    for (file, levels) in [("both.svg", [true, true]), ("c.svg", [true, false]), ("lua.svg", [false, true])] {
        page.run_next("Graphs", &nginx, || {
            let _load = Running::start(&mut lab.shell(&openresty::load(port, 60)));
            nginx.wait_for_family_cpu(0.15);
        });
        let frames = ["ngx_http_lua_run_thread", "only_in_heavy (handlers.lua:20)"];
        assert_eq!(frames.map(|frame| width(&lab, file, frame) > 0), levels, "{file}");
    }
    page.run_next("Graphs", &nginx, each_thrice);
    assert_is_the_stalls("blocking.svg");

    let turns = page.run_next("Event-loop", &nginx, each_thrice).stdout;
    let stack = "usleep [C]_[j]\n        nap (handlers.lua:36)_[j]\n        stall (site.lua:14)_[j]\n        content_by_lua (site.conf:4)_[j]";
    assert!(turns.contains("\n3 slower than 50 ms") && turns.matches(stack).count() == 3, "{turns}");
    page.run_next("Event-loop", &nginx, each_thrice);
    assert_is_the_stalls("stalls.svg");

    page.aim_at(&nginx);
    ["cache", "user:420", "Ann"].into_iter().for_each(|words| page.expect(words));

    let writers = page.run_next("shared dictionary", &nginx, each_thrice).stdout;
    // A call that LuaJIT has compiled has other frames above these, and so a count of its own.
    let counts = writers.lines().filter_map(|line| line.strip_suffix("  nginx")?.trim().parse().ok());
    let counts = Vec::<u32>::from_iter(counts);
    let from_its_writer = writers.matches("save_user (site.lua:20)_[j]\n        remember (site.lua:28)_[j]");
    assert_eq!((counts.iter().sum(), from_its_writer.count()), (3, counts.len()), "{writers}");
    assert!(!writers.contains("save_other"), "{writers}");

    let requests = page.run_next("Request latency", &nginx, each_thrice).stdout;
    assert!(requests.contains("count: 15\n"), "{requests}");

    let yields = page.run_next("Cosocket", &nginx, each_thrice).stdout;
    for (caller, delay) in [("ask_over_tcp", TCP_DELAY), ("ask_over_udp", UDP_DELAY)] {
        let is_its = |part: &&str| part.contains(&format!("receive [C]_[j]\n        {caller} "));
        let histogram = yields.split("min/avg/max: ").find(is_its).unwrap_or_else(|| panic!("{yields}"));
        assert_about(duration(histogram.split('/').next().unwrap()), delay, histogram);
        assert!(histogram.contains("count: 3\n"), "{histogram}");
    }

    let slow = page.run_next("One slow request", &nginx, each_thrice).stdout;
    assert_eq!(slow.matches("=\"GET /report?id=7 HTTP/1.1").count(), 3, "{slow}");
    let phases = [("core_rewrite_phase", 30), ("core_access_phase", 50)]
        .map(|(name, ms)| (name, Duration::from_millis(ms)));
    for (mark, due) in phases.into_iter().chain([("ngx_chain_writer", TCP_DELAY)]) {
        let lines = slow.lines().filter(|line| line.ends_with(mark));
        let lengths =
            lines.map(|line| duration(line.split_once(", for ").unwrap().1.split(':').next().unwrap()));
        assert_about(lengths.sum::<Duration>() / 3, due, &slow);
    }
    assert_eq!(slow.matches("uprobe:ngx_http_upstream_init").count(), 3, "{slow}");
    page.assert_all_have_run();
}

crate::tests! {
    #[long] #[sleeps] #[slow] each_command_of_the_page_answers_its_question,
}
