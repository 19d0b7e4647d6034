//! Each kind of graph has all that we add to inferno's SVG.

use flame_profile::format::Format;
use roxmltree::{Document, Node};

use crate::formats::{parsed, profile_of, written};
use crate::tool::profile;

const LONG: &str = "a_module_with_a_long_name::and_another_inside_it::and_a_third::function";

fn drawn(arguments: &str) -> String {
    let stacks = |rest: u32| format!("main;{LONG} 100\nmain;all;read_[k] {rest}\n");
    profile(arguments, &[stacks(300).as_bytes(), stacks(900).as_bytes()]).success().stdout
}

fn by_id<'a>(svg: &'a Document<'a>, id: &str) -> Node<'a, 'a> {
    svg.descendants().find(|node| node.attribute("id") == Some(id)).unwrap_or_else(|| panic!("no #{id}"))
}

fn text_in(node: Node<'_, '_>) -> String {
    node.descendants().filter(Node::is_text).filter_map(|part| part.text()).collect()
}

fn texts_of(node: Node<'_, '_>, tag: &str) -> Vec<String> {
    node.descendants().filter(|one| one.has_tag_name(tag)).map(text_in).collect()
}

fn number(node: Node<'_, '_>, attribute: &str) -> i64 {
    node.attribute(attribute).unwrap().parse().unwrap()
}

/// The picture is as tall as the boxes and the lines above them, and has our script and our style.
#[track_caller]
fn assert_patched(svg: &Document<'_>) {
    let (root, frames) = (svg.root_element(), by_id(svg, "frames"));
    let height = number(frames, "y") + number(frames, "height");
    let background = root.children().find(|node| node.has_tag_name("rect")).unwrap();
    assert_eq!([root, background].map(|node| number(node, "height")), [height; 2]);
    assert!(root.attribute("viewBox").unwrap().ends_with(&format!(" {height}")));
    assert_eq!(frames.parent().unwrap().attribute("clip-path"), Some("url(#room)"));
    assert!(texts_of(root, "script")[0].contains("var settings = {"));
    let style = &texts_of(root, "style")[0];
    assert!(style.contains("text-decoration:underline") && !style.contains("opacity:0.1;"), "{style}");
    assert!(!text_in(root).contains('\u{2028}'));
}

#[test]
fn each_kind_has_its_legend_and_labels_that_keep_the_function() {
    for (arguments, legend) in [
        ("render", "native kernel"),
        ("render --inverted --subtitle below", "native kernel"),
        ("render --reverse", "native kernel"),
        ("render --flamechart", "native kernel"),
        ("render --width 600 --height 30 --fontsize 14 --notes opacity:0.1;", "native kernel"),
        ("render --colors blue", ""),
        ("diff 1 2", "grew shrank within noise"),
        ("diff 1 2 --inverted --negate", "grew shrank within noise"),
    ] {
        let text = drawn(arguments);
        let svg = parsed(&text);
        assert_patched(&svg);
        let entries = text_in(by_id(&svg, "legend")).replace('\u{2588}', "");
        assert_eq!(Vec::from_iter(entries.split_whitespace()).join(" "), legend, "{arguments}");
        let labels = texts_of(by_id(&svg, "frames"), "text");
        let is_cut_at_its_start = |label: &String| label.starts_with("..") && label.ends_with("function");
        assert!(labels.iter().any(is_cut_at_its_start), "{arguments}: {labels:?}");
    }
}

#[test]
fn a_comparison_has_its_own_tooltips_for_the_root_and_for_its_namesake() {
    let text = drawn("diff 1 2");
    let mut tooltips = texts_of(by_id(&parsed(&text), "frames"), "title");
    tooltips.retain(|tooltip| tooltip.starts_with("all "));
    tooltips.sort();
    assert_eq!(
        tooltips,
        [
            "all (100% to 100%, +0.00 points; 400 to 1,000 samples)",
            "all (75.0% to 90.0%, +15.00 points; 300 to 900 samples)"
        ]
    );
}

#[test]
fn an_empty_graph_says_so_and_keeps_its_date_and_warnings() {
    let mut empty = profile_of::<&str>([]);
    empty.timing.start = Some(std::time::UNIX_EPOCH);
    empty.about.host = "web-1".into();
    empty.about.warnings = vec!["a <warning>".into()];
    let text = written(&empty, Format::Svg);
    let svg = parsed(&text);
    assert_patched(&svg);
    let mut tooltips = texts_of(by_id(&svg, "frames"), "title");
    tooltips.sort();
    assert_eq!(tooltips, ["[nothing was recorded] (empty)", "all (empty)"]);
    let line =
        |class| text_in(svg.descendants().find(|node| node.attribute("class") == Some(class)).unwrap());
    assert!(line("origin").ends_with(" on web-1"));
    assert_eq!(line("warning"), "a <warning>");
}

#[test]
fn a_graph_whose_boxes_are_all_too_narrow_is_still_patched() {
    for arguments in ["render", "render --flamechart", "diff 1 2"] {
        assert_patched(&parsed(&drawn(&format!("{arguments} --width 100 --minwidth 500"))));
    }
}

#[test]
fn a_thin_tower_is_cut_and_the_legend_says_so() {
    let text = written(&profile_of([("wide".into(), 1000), (["thin"; 100].join("|"), 1)]), Format::Svg);
    let svg = parsed(&text);
    assert_patched(&svg);
    assert!(number(by_id(&svg, "frames"), "y") < 0);
    assert!(text_in(by_id(&svg, "towers")).contains("thin towers are cut"));
}
