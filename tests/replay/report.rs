//! The HTML report: what it stores, and its page in a real browser.

use serde_json::json;

use crate::replay::Replay;
use crate::support::{Browser, Lab, assert_within};

fn by_id(id: &str) -> String {
    format!("document.getElementById('{id}')")
}

/// Returns a function's shares in the page's table, as percentages.
fn self_and_total(browser: &mut Browser, function: &str) -> [f64; 2] {
    // Stray samples can fill the first rows.
    browser.evaluate("for (const more = functions.nextSibling; !more.hidden; ) more.click()");
    [0, 2].map(|column| {
        browser.number(&format!(
            "parseFloat([...functions.tBodies[0].rows].find(row => row.querySelector('button').textContent == {function:?})
                ?.cells[{column}].textContent ?? 0)"
        ))
    })
}

fn hash(browser: &mut Browser) -> String {
    browser.evaluate("location.hash").as_str().unwrap().into()
}

fn open_folded(lab: &Lab, stacks: &str, view: &str) -> Browser {
    std::fs::write(lab.path("in.folded"), stacks).unwrap();
    lab.sh("$PROFILE render in.folded -o r.html");
    Browser::open(lab, &format!("r.html{view}"))
}

fn a_spike_is_plain_on_the_heat_map_and_its_range_holds_little_else() {
    let run = Replay::of("spike");
    let lab = &run.lab;
    run.quietly("-o r.html");
    assert!(std::fs::metadata(lab.path("r.html")).unwrap().len() < 500_000);
    let mut browser = Browser::open(lab, "r.html");
    let diluted = self_and_total(&mut browser, "rebuild_cache")[1];
    assert!((5.0..15.0).contains(&diluted), "{diluted}");

    // These are the cells that the page has drawn nearer to full colour than to none, in order of time.
    let dark = browser.evaluate(
        "const columns = heat.nextSibling.children.length, cells = [];
         for (let cell = 0; cell < 500; cell++) {
             const [x, y] = [(Math.floor(cell / 50) + 0.5) / columns, 1 - (cell % 50 + 0.5) / 50];
             if (heat.getContext('2d').getImageData(x * heat.width, y * heat.height, 1, 1).data[2] < 80) cells.push([cell, x, y]);
         }
         cells",
    );
    let dark: Vec<[f64; 3]> = serde_json::from_value(dark).unwrap();
    let ([first, from @ ..], [last, to @ ..]) = (dark[0], dark[dark.len() - 1]);
    assert_within(20_000.0 * (last + 1.0 - first), run.measured("to") - run.measured("from"), 0.2, &dark);
    assert!((20_000.0 * first - run.measured("from")).abs() < 60_000.0, "{dark:?}");

    browser.drag(&by_id("heat"), from, to);
    assert!(self_and_total(&mut browser, "rebuild_cache")[1] >= 95.0, "{}", browser.text("#functions"));
    let [from, to] = ["from", "to"].map(|end| browser.number(&format!("{}.valueAsNumber", by_id(end))));
    let cut = lab.sh(&format!("$PROFILE render -f r.html --from {from}s --to {to}s")).stacks();
    cut.assert_share("rebuild_cache", 0.95);
    assert_within(cut.weight("rebuild_cache"), run.measured("spike") * 999e-6, 0.15, &cut);
    assert!(browser.text("#selected").starts_with(&format!("{} samples in", cut.total())));

    browser.press("b ]");
    browser.click(&by_id("sort-change"));
    browser.click(&by_id("sort-change"));
    assert!(
        browser.text("#selected").contains("against")
            && browser.text("#functions tbody tr").contains(" points")
    );
    assert!(
        browser.requests.iter().all(|url| url.ends_with("r.html") || url.starts_with("data:")),
        "{:?}",
        browser.requests
    );
}

fn in_every_mode_a_report_reads_back_as_its_folded_text_and_opens() {
    let modes = [
        ("split", "--focus medium --short-names --fold-recursion"),
        ("split-plain", "--threads --lines"),
        ("waits", "--off-cpu"),
        ("wall", "--wall --pids"),
        ("alloc", "--alloc"),
        ("leaks", "--leaks"),
        ("io", ""),
        ("io-time", ""),
        ("page-faults", ""),
        ("during", "--during handle --slower-than 100ms"),
    ];
    for (capture, flags) in modes {
        let replay = Replay::of(capture);
        let run = replay.quietly(&format!("{flags} -o r.html -o r.folded"));
        assert_eq!(replay.render("-f r.html").stdout, replay.read("r.folded"), "{capture}");
        let mut browser = Browser::open(&replay.lab, "r.html");
        let header = browser.text("header");
        let said =
            run.stderr.lines().filter(|line| line.starts_with("hint:") || line.contains("whole stacks"));
        said.for_each(|line| assert!(header.contains(line), "{line} is not in {header}"));
        assert!(
            header.contains("(PID ") && browser.number("functions.tBodies[0].rows.length") > 0.0,
            "{capture}"
        );
        if capture == "during" {
            browser.click("document.querySelector('#spans button')");
            let computing = ["parse", "compile"].map(|function| self_and_total(&mut browser, function)[1]);
            assert!(computing[0] + computing[1] > 95.0, "{computing:?}");
        }
        if capture == "wall" {
            assert!(browser.text("#timeline .note").starts_with("runningwaiting"));
        }
    }
}

fn of_parallel_commands_the_longest_comes_first() {
    let commands = Replay::of("commands");
    commands.quietly("-o r.html");
    let mut browser = Browser::open(&commands.lab, "r.html");
    let longest = browser.text("#commands li");
    assert!(longest.contains("jobs") && longest.contains("split 0.5"), "{longest}");
    assert!(browser.number("document.querySelectorAll('.rows .row').length") >= 3.0);
    browser.click("document.querySelector('#commands button')");
    assert!(browser.text(".label [aria-pressed=true]").starts_with("split"));
}

fn choosing_a_lane_leaves_only_its_thread() {
    let commands = Replay::of("commands");
    commands.quietly("-o r.html");
    let mut browser = Browser::open(&commands.lab, "r.html#sort=total");
    let has_both =
        |browser: &mut Browser| ["large", "leaf"].map(|name| self_and_total(browser, name)[1] > 0.0);
    assert_eq!(has_both(&mut browser), [true, true]);
    browser.click(
        "[...document.querySelectorAll('.label button')].find(one => one.textContent.startsWith('split'))",
    );
    assert_eq!(has_both(&mut browser), [true, false]);
    browser.press("Escape");
    assert_eq!(has_both(&mut browser), [true, true]);
}

fn a_finding_links_to_its_evidence() {
    let stall = Replay::of("trouble-among-others");
    stall.quietly("diagnose -o report.html");
    stall.render("report.html -o again.html");
    let mut browser = Browser::open(&stall.lab, "again.html");
    assert!(browser.text(".findings").contains("slow turns"));
    browser.evaluate("document.querySelector('.findings a').click()");
    browser.wait_for("location.hash.includes('range=') && [...document.querySelectorAll('input')].some((one) => one.value === 'spin')");
}

const STACKS: &str = "app;main;parse;parse;read 30\napp;main;parse 10\napp;main;run;f (a.py:1)_[j];read 20\n\
                      app;main;run;f (a.py:1)_[j];g (a.py:9)_[j] 40\n";

fn keys_links_and_the_back_button_move_between_views() {
    let lab = Lab::in_new_directory();
    let mut browser = open_folded(&lab, STACKS, "");
    assert_eq!(
        ["parse", "read"].map(|name| self_and_total(&mut browser, name)),
        [[10.0, 40.0], [50.0, 50.0]]
    );
    browser.press("g ArrowDown ArrowDown ArrowDown ArrowLeft Enter");
    assert_eq!(browser.text("#status"), "parse (40 samples, 40.0%; self 10 samples; native)");
    assert_eq!(browser.text("#callers tbody"), "100%40 samplesmain");
    assert_eq!(browser.text("#callees tbody"), "75.0%30 samplesread25.0%10 samples[itself]");
    let zoomed = hash(&mut browser);

    browser.press("r ArrowDown");
    assert_eq!(browser.text("#status"), "read (50 samples, 50.0%; native)");
    browser.press("/ p a r s e | r e a d");
    assert_eq!(browser.text("#matched"), "60.0% of the selection matches (60 samples)");
    browser.evaluate("history.go(-2)");
    browser.wait_for("!reverse.checked");
    assert_eq!((hash(&mut browser), browser.text("#matched")), (zoomed.clone(), String::new()));
    drop(browser);

    let mut linked = open_folded(&lab, STACKS, &zoomed);
    linked.press("g ArrowDown ArrowDown ArrowDown ArrowDown ArrowDown");
    assert!(linked.text("#status").starts_with("read (30 samples"));
    linked.click(&by_id("sort-name"));
    assert_eq!(linked.text("#functions td.name"), "app");
    for (level, function, shares) in
        [("script", "[native code]", [40.0, 40.0]), ("native", "[script]", [40.0, 60.0])]
    {
        linked.evaluate(&format!("location.hash = 'frames={level}&zoom=99.x&range=9-1&lanes=7&chosen=1e9'"));
        linked.wait_for(&format!("{}.value == '{level}'", by_id("frames")));
        assert_eq!(self_and_total(&mut linked, function), shares, "{level}");
    }
}

fn names_stay_text_in_light_and_dark() {
    const NAME: &str = "</script><img src=x onerror=document.title=1><!--";
    let lab = Lab::in_new_directory();
    std::fs::write(lab.path("in.folded"), format!("{NAME} 1\n")).unwrap();
    lab.sh(&format!("$PROFILE render in.folded --title '</title>{NAME}' -o r.html"));
    let mut browser = Browser::open(&lab, "r.html");
    assert_eq!(browser.text("#functions td.name"), NAME);
    assert_eq!(
        browser.evaluate("[document.images.length, document.title]"),
        json!([0, format!("</title>{NAME}")])
    );
    let colours = ["light", "dark"].map(|scheme| {
        browser.call(
            "Emulation.setEmulatedMedia",
            json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }),
        );
        ["color", "backgroundColor"].map(|part| {
            browser.number(&format!("parseInt(getComputedStyle(document.body).{part}.slice(4))")) > 127.0
        })
    });
    assert_eq!(colours, [[false, true], [true, false]]);
    drop(browser);

    lab.sh(r#"sed -i 's/id="recording">..../id="recording">AAAA/' r.html"#);
    assert!(Browser::open(&lab, "r.html").text("[role=alert]").contains("damaged"));
}

crate::tests! {
    a_spike_is_plain_on_the_heat_map_and_its_range_holds_little_else,
    in_every_mode_a_report_reads_back_as_its_folded_text_and_opens,
    of_parallel_commands_the_longest_comes_first,
    a_finding_links_to_its_evidence,
    choosing_a_lane_leaves_only_its_thread,
    keys_links_and_the_back_button_move_between_views,
    names_stay_text_in_light_and_dark,
}
