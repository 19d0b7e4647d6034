//! The layers of `docs/reference/architecture.md`, held against the source.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Returns each Rust file under `src/`, with its layer's name and its text.
fn sources() -> Vec<(String, PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut pending) = (Vec::new(), vec![root.clone()]);
    while let Some(path) = pending.pop() {
        let Some(top) =
            path.strip_prefix(&root).unwrap().iter().next().map(Path::new).filter(|_| path.is_file())
        else {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
            continue;
        };
        let layer = top.file_stem().unwrap().to_str().unwrap().to_owned();
        if path.extension().is_some_and(|extension| extension == "rs")
            && !["lib", "main", "build"].contains(&&*layer)
        {
            found.push((layer, path.clone(), fs::read_to_string(path).unwrap()));
        }
    }
    found
}

#[test]
fn each_layer_imports_only_from_those_above_it_in_the_manual() {
    let rows = include_str!("../../docs/reference/architecture.md")
        .split_once("## Layers")
        .unwrap()
        .1
        .split("\n## ")
        .next()
        .unwrap();
    let cells = rows.lines().filter_map(|row| row.strip_prefix('|')?.split('|').next());
    let layers = Vec::from_iter(
        cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(|name| name.trim_end_matches('/')),
    );
    let rank = |name: &str| {
        layers.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("{name} is in no row"))
    };
    let import = Regex::new(r"\bcrate::(\w*)").unwrap();
    for (layer, path, text) in sources() {
        for import in import.captures_iter(&text) {
            assert!(rank(&import[1]) <= rank(&layer), "{} imports {}", path.display(), &import[1]);
        }
    }
}

#[test]
fn some_words_stay_in_their_layers() {
    let only_in = [(r"\bclap\b", "cli"), (r"\bunsafe\b[^-]", "sys")];
    let never_in = [
        (r"(?i)lua|python|analysis::[a-z]+::", "recorder"),
        (r"(?i)\b(lua|python)", "capture"),
        (
            r"crate::(host|procfs|machine|memory|elf|symbolize|sys)\b|rustix|std::(fs|io|thread)|libc::[a-z]|Instant|SystemTime",
            "analysis",
        ),
    ];
    let rules = only_in.map(|rule| (rule, true)).into_iter().chain(never_in.map(|rule| (rule, false)));
    for ((pattern, home), is_allowed_there) in rules {
        let pattern = Regex::new(pattern).unwrap();
        for (_, path, text) in sources().into_iter().filter(|(layer, ..)| (layer == home) != is_allowed_there)
        {
            assert_eq!(pattern.find(&text), None, "in {}", path.display());
        }
    }
}

/// Finds where code looks into the text of something's `name`. The things that are listed here are no frames.
fn looks_into_names(code: &str) -> Vec<&str> {
    const OTHERS: [&str; 6] = ["call", "code", "kind", "lane", "language", "symbol"];
    let searches =
        "starts_with|ends_with|contains|strip_|r?split|r?find|trim|r?match|get\\(|parse|chars|bytes|as_bytes";
    let uses = [
        format!(r#"(\w+|\)|\])\s*\.name\s*(?:\.(?:{searches})|[=!]= *(?:"|[A-Z]))"#),
        r"(?:contains|matches|is_match|captures)\([&*]*(\w+)\.name\b".into(),
    ];
    let uses = Regex::new(&uses.join("|")).unwrap();
    let found = uses
        .captures_iter(code)
        .filter(|found| !OTHERS.contains(&found.get(1).or(found.get(2)).unwrap().as_str()));
    found.map(|found| found.get(0).unwrap().as_str()).collect()
}

#[test]
fn only_the_vocabulary_the_readers_of_files_and_the_users_patterns_look_into_a_frames_name() {
    const ALLOWED: [&str; 4] =
        ["src/vocabulary/", "src/format/read/", "src/profile/from_text.rs", "src/profile/view.rs"];
    for bad in [
        "frame.name.starts_with('[')",
        "stacks.frame(leaf)\n.name\n.contains(x)",
        "&*top.name == \"--\"",
        "ALL.contains(&&*leaf.name)",
    ] {
        assert_eq!(looks_into_names(bad).len(), 1, "{bad}");
    }
    let has_frames = Regex::new(r"\b(Frame|Rows|Profile|NamedStacks|GraphRecording|Dump)\b").unwrap();
    for (_, path, text) in sources() {
        if has_frames.is_match(&text)
            && !ALLOWED.iter().any(|allowed| path.to_str().unwrap().contains(allowed))
        {
            let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
            assert_eq!(looks_into_names(code), [""; 0], "in {}; give the frame a role", path.display());
        }
    }
}
