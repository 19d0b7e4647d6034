//! Names that break other tools' output.

use flame_profile::format::Format;
use flame_profile::profile::{Frame, FrameKind, Profile, Tree, Unit};
use flame_profile::units::Weight;

/// Frames are parted by `|`.
pub fn profile_of<S: AsRef<str>>(stacks: impl IntoIterator<Item = (S, u64)>) -> Profile {
    let mut tree = Tree::default();
    for (stack, weight) in stacks {
        tree.add(
            &Vec::from_iter(stack.as_ref().split('|').map(|name| Frame::new(name, FrameKind::Native))),
            Weight(weight),
        );
    }
    Profile { subtitle: "a <b> & --c".into(), ..Profile::new(Unit::Samples, tree) }
}

pub fn written(profile: &Profile, format: Format) -> String {
    let mut bytes = Vec::new();
    format.write(profile, &Default::default(), &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// Each box's tooltip, without its percentage, and its colour.
pub fn boxes(profile: &Profile) -> Vec<(String, String)> {
    boxes_in(&written(profile, Format::Svg))
}

pub fn parsed(svg: &str) -> roxmltree::Document<'_> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    roxmltree::Document::parse_with_options(svg, options).unwrap()
}

pub fn boxes_in(svg: &str) -> Vec<(String, String)> {
    let document = parsed(svg);
    let describe = |title: roxmltree::Node<'_, '_>| {
        let (tooltip, _) = title.text()?.rsplit_once(", ")?;
        Some((tooltip.to_owned(), title.next_sibling_element()?.attribute("fill")?.to_owned()))
    };
    let mut boxes: Vec<_> =
        document.descendants().filter(|node| node.has_tag_name("title")).filter_map(describe).collect();
    boxes.sort();
    boxes
}

fn tooltips(profile: &Profile) -> Vec<String> {
    boxes(profile).into_iter().map(|(tooltip, _)| tooltip).collect()
}

#[test]
fn a_function_is_one_box_whatever_sorts_between_its_stacks() {
    let profile = profile_of([("a|b", 1), ("a|b::{{closure}}", 2), ("a|b|c", 4), ("a|b2", 8)]);
    assert_eq!(
        tooltips(&profile),
        [
            "a (15 samples",
            "all (15 samples",
            "b (5 samples",
            "b2 (8 samples",
            "b::{{closure}} (2 samples",
            "c (4 samples"
        ]
    );
}

#[test]
fn awkward_names_stay_one_frame_of_text() {
    let profile = profile_of([
        ("# x|[u8; 4]", 1),
        ("# x|[u8: 4]", 1),
        ("p|worker 7", 3),
        ("p|<script>&\"]]>", 4),
        ("p| ", 5),
    ]);
    assert_eq!(
        written(&profile, Format::Folded),
        "#_x;[u8: 4] 2\np;<script>&\"]]> 4\np;[unnamed] 5\np;worker_7 3\n"
    );
    let expected = [
        "#_x (2 samples",
        "<script>&\"]]> (4 samples",
        "[u8: 4] (2 samples",
        "[unnamed] (5 samples",
        "all (14 samples",
        "p (12 samples",
        "worker 7 (3 samples",
    ];
    assert_eq!(tooltips(&profile), expected);
}

#[test]
fn colours_tell_kinds_apart_and_do_not_depend_on_the_rest_of_the_graph() {
    let mut profile = profile_of([("other", 1)]);
    for kind in [FrameKind::Native, FrameKind::Inlined, FrameKind::Jit, FrameKind::Kernel] {
        profile.stacks.add(&[Frame::new("same", kind)], Weight::ONE);
    }
    let colours = |profile| {
        Vec::from_iter(
            boxes(profile)
                .into_iter()
                .filter(|(tooltip, _)| tooltip.starts_with("same"))
                .map(|(_, colour)| colour),
        )
    };
    let (mut all, alone) = (colours(&profile), profile_of([("a|b|same", 9)]));
    all.dedup();
    assert_eq!(all.len(), 4);
    assert!(all.contains(&colours(&alone)[0]));
    assert_eq!(written(&profile, Format::Folded), "other 1\nsame 1\nsame_[i] 1\nsame_[j] 1\nsame_[k] 1\n");
}

#[test]
fn very_many_stacks_keep_their_total() {
    let profile = profile_of((0..200_000).map(|number| (format!("p|f{}|g{}", number % 50, number / 50), 1)));
    assert_eq!(written(&profile, Format::Folded).lines().count(), 200_000);
    let tooltips = tooltips(&profile);
    assert!(
        tooltips.contains(&"all (200,000 samples".into()) && tooltips.contains(&"f7 (4,000 samples".into())
    );
}

#[test]
fn a_very_deep_stack_overflows_nothing() {
    let profile = profile_of([(vec!["again"; 100_000].join("|"), 1)]);
    assert_eq!(written(&profile, Format::Folded).len(), 600_002);
    assert_eq!(tooltips(&profile).len(), 100_001);
    assert!(written(&profile, Format::Text).contains("   100%    100%  again"));
}
