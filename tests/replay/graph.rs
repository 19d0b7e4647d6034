//! The SVG in a real browser.

use serde_json::json;

use crate::replay::Replay;
use crate::support::{Browser, Lab};

fn box_of(function: &str) -> String {
    format!(
        "[...document.querySelectorAll('#frames > g')].find(g => g.firstChild.textContent.startsWith('{function} (')).querySelector('rect')"
    )
}

fn a_click_zooms_and_a_search_highlights() {
    let split = Replay::of("split");
    split.quietly("-o graph.svg");
    let mut browser = Browser::open(&split.lab, "graph.svg");
    let whole = browser.width(&box_of("all"));
    assert!((browser.width(&box_of("small")) / whole - 0.1).abs() < 0.03);

    browser.click(&box_of("small"));
    assert_eq!([browser.width(&box_of("small")), browser.width(&box_of("large"))], [whole, 0.0]);
    browser.click("document.getElementById('unzoom')");
    assert!(browser.width(&box_of("large")) > whole / 2.0);

    browser.click("document.getElementById('search')");
    let mut fill = |function| browser.evaluate(&format!("{}.getAttribute('fill')", box_of(function)));
    assert!(fill("medium") == "rgb(230,0,230)" && fill("large") != "rgb(230,0,230)");
    let matched = browser
        .evaluate("parseFloat(document.getElementById('matched').textContent.replace('Matched: ', ''))");
    assert!((matched.as_f64().unwrap() - 30.0).abs() < 3.0, "{matched}");
}

fn is_in_view(browser: &mut Browser, element: &str) -> bool {
    browser.evaluate(&format!(
        "(box => box.top >= 0 && box.bottom <= innerHeight)({element}.getBoundingClientRect())"
    )) == true
}

fn a_thin_tower_does_not_set_the_height_and_the_controls_stay_in_view() {
    let lab = Lab::in_new_directory();
    std::fs::write(lab.path("tall.folded"), format!("main 99\nmain;thin{};top 1\n", ";deeper".repeat(200)))
        .unwrap();
    for flags in ["", "--inverted"] {
        lab.sh(&format!("$PROFILE render tall.folded {flags} > graph.svg"));
        let mut browser = Browser::open(&lab, "graph.svg");
        browser.call(
            "Emulation.setDeviceMetricsOverride",
            json!({ "width": 1200, "height": 700, "deviceScaleFactor": 1, "mobile": false }),
        );
        assert!(is_in_view(&mut browser, &box_of("all")) && browser.number("scrollY") == 0.0, "{flags}");
        assert!(browser.text("#towers").contains("thin towers are cut"));

        browser.click(&box_of("thin"));
        assert!(browser.number("document.documentElement.scrollHeight") > 200.0 * 16.0);
        assert!(is_in_view(&mut browser, &box_of("thin")), "{flags}");
        browser.evaluate("scrollTo(0, 1500); new Promise(done => setTimeout(done, 100))");
        for control in ["search", "unzoom", "details"] {
            assert!(
                is_in_view(&mut browser, &format!("document.getElementById('{control}')")),
                "{control} {flags}"
            );
        }
    }
}

fn tooltips_have_units_and_self_weight_and_labels_keep_the_function() {
    let lab = Lab::in_new_directory();
    let long = format!("{}push_back", "namespace::".repeat(30));
    std::fs::write(lab.path("in.folded"), format!("main 500000\nmain;{long} 2000000\n")).unwrap();
    lab.sh("$PROFILE render in.folded --countname microseconds > graph.svg");
    let mut browser = Browser::open(&lab, "graph.svg");
    let mut part = |name, tag| {
        browser.evaluate(&format!("{}.parentNode.querySelector('{tag}').textContent", box_of(name)))
    };
    assert_eq!(part("main", "title"), "main (2.5 s, 100.00%; self 500 ms)");
    let label = part(&long, "text");
    assert!(
        label.as_str().is_some_and(|label| label.starts_with("..") && label.ends_with("::push_back")),
        "{label}"
    );
}

fn a_graph_has_its_date_host_legend_and_warnings() {
    let split = Replay::of("split-stripped");
    split.quietly("-o graph.svg");
    let mut browser = Browser::open(&split.lab, "graph.svg");
    assert!(browser.text(".origin").ends_with(" on server"));
    assert!(browser.text("#legend").contains("native") && browser.text(".warning").contains("lacks symbols"));
}

crate::tests! {
    a_click_zooms_and_a_search_highlights,
    a_thin_tower_does_not_set_the_height_and_the_controls_stay_in_view,
    tooltips_have_units_and_self_weight_and_labels_keep_the_function,
    a_graph_has_its_date_host_legend_and_warnings,
}
