//! Large input is drawn or refused within a gigabyte of address space.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};

/// The lines are made as they are read.
fn render(flags: &str, lines: impl Iterator<Item = String> + Send) -> Output {
    let mut child = Command::new("sh")
        .args(["-c", &format!(r#"ulimit -v 1000000; exec "$0" render {flags}"#)])
        .arg(env!("CARGO_BIN_EXE_profile"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = BufWriter::new(child.stdin.take().unwrap());
    std::thread::scope(|scope| {
        // A refusal closes the pipe.
        scope.spawn(move || lines.into_iter().try_for_each(|line| writeln!(input, "{line} 1")));
        child.wait_with_output().unwrap()
    })
}

#[track_caller]
fn size(output: Output) -> usize {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout.len()
}

#[track_caller]
fn assert_refused(output: Output) {
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("raise --max-memory"), "{output:?}");
}

/// They part at the root, so each has 36 boxes of its own.
fn wide_stacks(count: u32) -> impl Iterator<Item = String> + Send {
    (0..count).map(|number| format!("r{};s{}{}", number % 1000, number / 1000, ";a;b;c;d;e".repeat(7)))
}

#[test]
fn too_many_boxes_are_refused_with_the_remedy() {
    assert_refused(render("", wide_stacks(1_000_000)));
    assert_refused(render("-f --max-memory 64m", wide_stacks(100_000)));
    assert!(size(render("-f", wide_stacks(100_000))) > 100_000 * 70);
}

/// Returns whether it was written. Either way it has kept within `--max-memory`.
fn keeps_within_the_limit(arguments: &str, directory: &Path) -> bool {
    const LIMIT_MIB: u64 = 128;
    let line = format!(r#"./peak "$0" {arguments} --max-memory {LIMIT_MIB}m > /dev/null"#);
    let output = Command::new("sh")
        .args(["-c", &line, env!("CARGO_BIN_EXE_profile")])
        .current_dir(directory)
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let peak_kib: u64 = said.lines().last().and_then(|line| line.parse().ok()).expect(&said);
    assert!(peak_kib < LIMIT_MIB << 10, "{arguments} took {peak_kib} KiB");
    let is_written = output.status.success();
    if !is_written {
        assert_refused(output);
    }
    is_written
}

#[test]
#[ignore = "takes half a minute of CPU time; .ci/run runs it"]
fn every_format_keeps_within_the_limit() {
    let directory = crate::tool::built("cc $FIXTURES/peak.c -o peak");
    // Each is nearly the most of its kind that is read: boxes, names, bytes of names, and stacks.
    let shapes: [(&str, Vec<String>); 4] = [
        ("boxes", wide_stacks(76_000).collect()),
        ("names", (0..160_000).map(|number| format!("main;function_{number}")).collect()),
        ("long", (0..32_000).map(|number| format!("main;{number:x>1000}")).collect()),
        ("stacks", (0..850_000).map(|number| format!("r{};s{}", number % 1000, number / 1000)).collect()),
    ];
    for (name, stacks) in shapes {
        for part in [1, 5, 8] {
            let text = stacks[..stacks.len() / part].join(" 1\n") + " 1\n";
            std::fs::write(directory.path().join(format!("{name}{part}")), text).unwrap();
        }
        let is_written = |arguments: String| keeps_within_the_limit(&arguments, directory.path());
        for format in ["svg", "folded", "pprof", "speedscope", "text", "html"] {
            assert!(is_written(format!("render {name}1 --format {format}")), "{name} as {format}");
        }
        let firefox = [1, 5, 8].map(|part| is_written(format!("render {name}{part} --format firefox")));
        assert!(matches!(firefox, [false, _, true]), "{name}: {firefox:?}");
        for format in ["svg", "folded", "text"] {
            assert!(is_written(format!("diff {name}5 {name}5 --format {format}")), "{name} as {format}");
        }
    }
}

#[test]
#[ignore = "takes ten seconds of CPU time; .ci/run runs it"]
fn a_million_stacks_can_be_reversed() {
    // They part near the leaves, so that reversed they share almost nothing.
    let stacks = || {
        let digits =
            |number: u32| String::from_iter((0..10).map(|place| format!(";f{}", number >> (2 * place) & 3)));
        (0..1_000_000).map(move |number| "a;b;c;d;e;".repeat(4) + "main" + &digits(number))
    };
    assert!((100_000..10_000_000).contains(&size(render("--reverse", stacks()))));
    assert_eq!(size(render("--reverse -f", stacks())), 1_000_000 * 77);
}

#[test]
fn the_top_of_the_deepest_stack_gives_way() {
    let stack = Vec::from_iter((0..999_000).map(|depth| format!("function_{depth}"))).join(";");
    assert!((10_000_000..60_000_000).contains(&size(render("", [stack].into_iter()))));
}
