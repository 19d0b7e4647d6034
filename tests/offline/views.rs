//! Views, the graph's options, and comparisons.

use flame_profile::format::Format;
use flame_profile::profile::{Grain, Profile};
use flame_profile::units::Weight;
use serde_json::Value;

use crate::formats::{boxes_in, profile_of};
use crate::tool::{folded, profile};

const STACKS: &str =
    "p;main;sort<int>;sort<int>;less_[i];sort<int>;swap 6\np;main;read;vfs_read_[k] 3\np;main 1\n";

#[test]
fn each_view_changes_what_it_says_and_no_more() {
    for (flags, expected) in [
        ("--focus ^read$", "p;main;read;vfs_read_[k] 3\n"),
        ("--focus main --ignore swap --ignore _\\[k\\]", "p;main 1\n"),
        ("--short-names --fold-recursion --focus swap", "p;main;sort;swap 6\n"),
        ("--reverse --ignore sort", "main;p 1\nvfs_read_[k];read;main;p 3\n"),
    ] {
        assert_eq!(folded(flags, STACKS), expected, "{flags}");
    }
    assert!(
        profile("render --focus read", &[STACKS.as_bytes()]).stdout.contains(">30.0% kept by --focus read<")
    );
    profile("render --focus nowhere", &[STACKS.as_bytes()]).fails(1, "no stacks are left");
    profile("render --focus (", &[STACKS.as_bytes()]).fails(2, "backslash");
}

#[test]
fn the_graphs_options_apply_and_their_texts_stay_text() {
    let evil = "]]>--><script>'\"\u{1b}";
    let texts = ["title", "subtitle", "countname", "nametype", "notes", "fonttype"]
        .map(|flag| format!("--{flag}={evil}"));
    let flags = "--width 600 --height 20 --colors blue --bgcolors #102030 --hash --inverted --minwidth 40%";
    let svg = profile(&format!("render {flags} {}", texts.join(" ")), &[STACKS.as_bytes()]).success().stdout;
    let boxes = boxes_in(&svg);
    assert_eq!((svg.matches("<script").count(), svg.contains('\u{1b}')), (1, false));
    assert!(
        ["width=\"600\"", "height=\"19\"", "#102030", "var inverted = true"]
            .iter()
            .all(|part| svg.contains(part))
    );
    assert!(boxes.iter().all(|(tooltip, _)| !tooltip.starts_with("read")) && boxes.len() == 8, "{boxes:?}");
    profile("render --width 3", &[STACKS.as_bytes()]).fails(2, "100");
    profile("render --colors tartan", &[STACKS.as_bytes()]).fails(2, "aqua");
}

#[test]
fn a_flame_chart_keeps_the_order_of_its_input() {
    let svg = profile("render --flamechart", &[b"m;z 1\nm;a 2\nm;z 4\n"]).success().stdout;
    let start = |tooltip| svg.split_once(tooltip).unwrap().1.split_once("fg:x=\"").unwrap().1[..1].to_owned();
    assert_eq!(["z (1 samples", "a (2 samples", "z (4 samples"].map(start), ["0", "1", "3"]);
}

#[test]
fn text_has_functions_by_self_and_total_and_the_hottest_paths() {
    let text = profile("render --format text --reverse", &[STACKS.as_bytes()]).stdout;
    for part in [
        "By self weight:\n   self   total  function\n  60.0%   60.0%  swap\n  30.0%   30.0%  vfs_read [kernel]\n",
        "By total weight:\n   self   total  function\n  10.0%    100%  main\n",
        "     0%   60.0%  sort<int>\n",
        "  60.0%  swap\n         sort<int>\n         less\n         sort<int> (2 times)\n         main\n",
    ] {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
fn speedscopes_json_has_each_stack_and_its_names_as_text() {
    let said = profile("render --format speedscope --countname us", &[b"p;\"\\</script> 2\np 1"]);
    let file: Value = serde_json::from_str(&said.stdout).unwrap();
    let (frames, sampled) = (&file["shared"]["frames"], &file["profiles"][0]);
    assert_eq!(
        [&frames[0]["name"], &frames[1]["name"], &sampled["unit"]],
        ["p", "\"\\</script>", "microseconds"]
    );
    assert_eq!([sampled["samples"].to_string(), sampled["weights"].to_string()], ["[[0],[0,1]]", "[1,2]"]);
}

const BEFORE: &[u8] = b"v1;main;steady 5000\nv1;main;gone 2000\nv1;main;wobbly 3000\n";
const AFTER: &[u8] = b"v1;main;steady 10000\nv1;main;came 4000\nv1;main;wobbly 5960\nv1;main;rare 40\n";

#[test]
fn folded_differences_are_normalised_unless_that_is_turned_off() {
    let lines = |flags| profile(flags, &[BEFORE, AFTER]).success().stdout.replace("v1;main;", "");
    assert_eq!(
        lines("diff -f 1 2"),
        "came 0 4000\ngone 4000 0\nrare 0 40\nsteady 10000 10000\nwobbly 6000 5960\n"
    );
    assert!(lines("diff -f --no-normalize 1 2").contains("gone 2000 0\nrare 0 40\nsteady 5000 10000\n"));
}

#[test]
fn what_has_gone_is_as_wide_and_as_deep_in_colour_as_what_has_come() {
    let svg = profile("diff 1 2", &[BEFORE, AFTER]).success().stdout;
    let attribute = |tooltip: &str, name: &str| {
        let rest = svg.split_once(&format!("<title>{tooltip}")).unwrap_or_else(|| panic!("no {tooltip}")).1;
        rest.split_once(&format!(" {name}=\"")).unwrap().1.split('"').next().unwrap().to_owned()
    };
    let gone = "gone (20.0% to 0%, -20.00 points; 2,000 to 0 samples)<";
    let came = "came (0% to 20.0%, +20.00 points; 0 to 4,000 samples)<";
    assert_eq!([attribute(gone, "width"), attribute(came, "width")], ["10.0000%"; 2]);
    assert_eq!([attribute(gone, "fill"), attribute(came, "fill")], ["rgb(61,138,245)", "rgb(245,67,61)"]);
    assert_eq!(
        attribute("wobbly (30.0% to 29.8%, -0.20 points, within noise", "fill"),
        attribute("all (100% to 100%", "fill").replace("205,194,172", "222,222,222")
    );
    assert!(!boxes_in(&svg).is_empty() && !svg.contains('\u{2028}'));
}

#[test]
fn the_gate_fails_on_growth_beyond_its_limit_and_beyond_noise() {
    let gate = |limit: &str, before: &[u8], after: &[u8]| {
        profile(&format!("diff 1 2 --format text --fail-above {limit}"), &[before, after])
    };
    let failed = gate("19", BEFORE, AFTER).says("came grew by 20.00 points");
    assert_eq!(failed.status, 1);
    for row in [
        "  +20.00      0%   20.0%  came  (new)\n",
        "  -20.00   20.0%      0%  gone  (gone)\n",
        "wobbly  (noise)\n",
    ] {
        assert!(failed.stdout.contains(row), "{}", failed.stdout);
    }
    gate("20%", BEFORE, AFTER).success();
    gate("1", b"p;a 500\np;b 500", b"p;a_[i] 500\np;b 500").success();
    gate("1 --factor 1000", b"p;a 5\np;b 5", b"p;a 7\np;b 3").success();
    let cycles = |names: &str| {
        String::from_iter(names.chars().map(|name| format!("p 1 1.0: 900000 cycles:\n\t1 {name} (/p)\n")))
    };
    gate("1", cycles("aabb").as_bytes(), cycles("aaab").as_bytes()).success();
    gate("1", b"p;a 5\np;b 5", b"p;a 7\np;b 3").success();
    gate("1", BEFORE, String::from_utf8_lossy(BEFORE).replace("v1", "v2").as_bytes()).success();
    profile("diff 1 2 --format pprof", &[BEFORE, AFTER]).fails(2, "svg, folded or text");
}

/// From 5%, two points are 6 deviations among 10,000 samples, and 1.9 among 1,000. The tenth of the weight that
/// is in heavy samples could hold all of that function.
#[test]
fn the_gate_counts_samples_that_stand_for_many_as_few_however_the_file_is_converted() {
    let file = |grown: u64, grain| {
        let stacks = Profile { grain, ..profile_of([("p;a", 500 + grown), ("p;b", 9500 - grown)]) };
        let mut bytes = Vec::new();
        Format::Pprof.write(&stacks, &Default::default(), &mut bytes).unwrap();
        bytes
    };
    let gate =
        |before: &[u8], after: &[u8]| profile("diff 1 2 -o change.txt --fail-above 1", &[before, after]);
    let one_heavy_sample = Grain { total: Weight(10), typical: Weight(10) };
    for grain in [Grain::default(), one_heavy_sample] {
        gate(&file(0, grain), &file(200, grain)).fails(1, "a grew by 2.00 points");
    }
    let thinned = |grown| file(grown, Grain { total: Weight(1000), typical: Weight(10) });
    gate(&thinned(0), &thinned(200)).success();
    gate(&thinned(0), &thinned(500)).fails(1, "a grew by 5.00 points");
    for flags in ["1", "1 1", "1 --factor 1000"] {
        let report =
            |grown| profile(&format!("render {flags} --format html"), &[&thinned(grown)]).success().stdout;
        gate(report(0).as_bytes(), report(200).as_bytes()).success();
    }
}

#[test]
fn the_gate_sees_through_the_numbers_of_generated_classes_and_a_jits_inlining() {
    let gate = |before: &str, after: &str| {
        let [before, after] = [before, after].map(|stacks| stacks.replace('?', "[unrecorded inlining]_[j]"));
        profile("diff 1 2 --format text --fail-above 5", &[before.as_bytes(), after.as_bytes()])
    };
    gate("p;Job$$Lambda$1/0x00007f3a4c000a08.run 900", "p;Job$$Lambda$2/0x00007f11d0000c30.run 900")
        .success();
    gate("p;Job.lambda$main$0 900", "p;Job.lambda$main$1 900").says("Job.lambda$main$1 grew");
    let (inlined, apart) = ("p;a;? 5000\np;b 5000", "p;a 100\np;a;f 400\np;a;g;h 500\np;b 1000");
    gate(inlined, apart).success();
    gate(apart, inlined).success();
    gate("p;a;?;stub 900", "p;a;f;stub 900").success();
    gate(inlined, "p;a;f 8000\np;b 2000").says("grew by 30.00 points");
    gate(inlined, "p;a;? 8000\np;b 2000").says("a grew by 30.00 points");
    gate(inlined, "p;a;f 2000\np;b 8000").says("b grew by 30.00 points");
}

#[test]
fn a_table_lists_unrecorded_inlining_by_the_function_that_has_it() {
    let stacks = b"p;a_[j];[unrecorded inlining]_[j] 3\np;b_[j];[unrecorded inlining]_[j] 1\n";
    let text = profile("render --format text", &[stacks]).success().stdout;
    for row in [
        "75.0%   75.0%  [unrecorded inlining] in a\n",
        "25.0%  [unrecorded inlining] in b\n",
        " 0%   75.0%  a\n",
    ] {
        assert!(text.contains(row), "{text}");
    }
}

#[test]
fn help_leads_with_examples_and_the_completions_and_the_manual_have_the_flags() {
    for arguments in ["--help", "render --help", "diff -h"] {
        let help = profile(arguments, &[]).success().stdout;
        assert!(help.find("Examples:").unwrap() < help.find("Usage:").unwrap());
    }
    for arguments in
        ["-h", "top -h", "render -h", "diff -h", "latency -h", "trace -h", "list -h", "doctor -h"]
    {
        assert!(profile(arguments, &[]).success().stdout.lines().count() <= 24, "{arguments}");
    }
    for arguments in ["completions bash", "completions zsh", "completions fish", "man"] {
        let text = profile(arguments, &[]).success().stdout.replace("\\-", "-");
        assert!(text.contains("off-cpu") && text.contains("fail-above"), "{arguments}");
    }
}
