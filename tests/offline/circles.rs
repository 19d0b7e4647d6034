//! The files of `src/` do not import each other in a circle. A file may use what its folder's `mod.rs` defines.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

/// A path in Rust's sense, by its segments.
type Segments = Vec<String>;

struct Module {
    file: String,
    /// The file's code, without its comments, strings and unit tests.
    code: String,
    /// What each `use` brings in, by its local name. That of a glob is a star.
    imports: Vec<(String, Segments)>,
}

/// The modules of a crate, by their paths from its root.
struct Crate(BTreeMap<Segments, Module>);

fn segments(path: &str) -> Segments {
    path.split("::").map(|segment| segment.trim().to_owned()).collect()
}

/// Turns the tree `a::{b, c::d}` into the paths `a::b` and `a::c::d`.
fn flatten(tree: &str) -> Vec<String> {
    let Some(close) = tree.find('}') else {
        return tree.split(',').map(str::trim).filter(|path| !path.is_empty()).map(String::from).collect();
    };
    let open = tree[..close].rfind('{').unwrap();
    let start = tree[..open].rfind(['{', ',']).map_or(0, |at| at + 1);
    let leaves = flatten(&tree[open + 1..close]);
    let paths = Vec::from_iter(leaves.iter().map(|leaf| format!("{}{leaf}", &tree[start..open])));
    flatten(&[&tree[..start], &paths.join(","), &tree[close + 1..]].concat())
}

fn import(path: &str) -> (String, Segments) {
    let (path, alias) = path.split_once(" as ").map_or((path, None), |(path, alias)| (path, Some(alias)));
    let path = segments(path.trim_end_matches("::self"));
    (alias.unwrap_or(path.last().unwrap()).to_owned(), path)
}

impl Crate {
    /// Takes the name of each file under `src/`, with its text.
    fn new(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let not_code = Regex::new(r##"//.*|\br#"(?s:.*?)"#|\br"[^"]*"|'\\?.'|"(?s:[^"\\]|\\.)*""##).unwrap();
        let uses = Regex::new(r"\buse ([^;]+);").unwrap();
        let module = |(file, text): (String, String)| {
            let code = not_code.replace_all(text.split("#[cfg(test)]\nmod tests {").next().unwrap(), "");
            let paths = uses.captures_iter(&code).flat_map(|found| flatten(&found[1]));
            let imports = paths.map(|path| import(&path)).collect();
            let name = file.trim_end_matches(".rs").split('/').filter(|part| !["mod", "lib"].contains(part));
            let name = name.map(String::from).collect();
            (name, Module { file, code: uses.replace_all(&code, "").into_owned(), imports })
        };
        Self(files.into_iter().map(module).collect())
    }

    /// Follows a path from a module. Returns the module that it leads to, and whether it names an item in there.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<(Segments, bool)> {
        let Some((name, rest)) = path.split_first() else { return Some((from.to_vec(), false)) };
        let child = [from, std::slice::from_ref(name)].concat();
        match name.as_str() {
            "crate" => return self.resolve(&[], rest),
            "self" => return self.resolve(from, rest),
            "super" => return self.resolve(from.split_last()?.1, rest),
            _ if self.0.contains_key(&child) => return self.resolve(&child, rest),
            _ => {}
        }
        let imports = &self.0.get(from)?.imports;
        // `use log::log` names another crate, and not itself.
        if let Some((_, source)) = imports.iter().find(|(local, source)| local == name && source[0] != *name)
        {
            return self.resolve(from, &[source, rest].concat());
        }
        let globs = imports.iter().filter(|(local, source)| local == "*" && source[0] != *name);
        let mut globbed = globs.filter_map(|(_, source)| self.glob_source(from, source));
        Some((globbed.find(|module| self.defines(module, name)).unwrap_or(from.to_vec()), true))
    }

    fn glob_source(&self, from: &[String], glob: &[String]) -> Option<Segments> {
        let is_child = self.0.contains_key(&[from, &glob[..1]].concat());
        let is_ours = is_child || ["crate", "self", "super"].contains(&glob[0].as_str());
        is_ours.then(|| Some(self.resolve(from, glob.split_last()?.1)?.0))?
    }

    fn defines(&self, module: &[String], name: &str) -> bool {
        const ITEMS: [&str; 7] = ["fn", "struct", "enum", "trait", "type", "const", "static"];
        let words = Vec::from_iter(self.0[module].code.split(|c: char| !c.is_alphanumeric() && c != '_'));
        words.windows(2).any(|pair| pair[1] == name && ITEMS.contains(&pair[0]))
    }

    /// Gives the files that each file takes items from, apart from those of the modules that it lies in.
    fn dependencies(&self) -> BTreeMap<&str, BTreeSet<&str>> {
        let inline = Regex::new(r"\w+(::\w+)+").unwrap();
        let of = |name: &Segments, module: &Module| {
            let paths = inline.find_iter(&module.code).map(|path| segments(path.as_str()));
            let paths = paths.chain(module.imports.iter().map(|(_, path)| path.clone()));
            let sources = paths.filter_map(|path| self.resolve(name, &path));
            let others = sources.filter(|(source, is_item)| *is_item && !name.starts_with(source));
            others.map(|(source, _)| self.0[&source].file.as_str()).collect()
        };
        self.0.iter().map(|(name, module)| (module.file.as_str(), of(name, module))).collect()
    }

    /// Gives each set of files that all lead to each other.
    fn circles(&self) -> BTreeSet<Vec<&str>> {
        let dependencies = self.dependencies();
        let reached_from = |file| {
            let (mut reached, mut pending) = (BTreeSet::new(), vec![file]);
            while let Some(file) = pending.pop() {
                pending.extend(dependencies[file].iter().filter(|&&next| reached.insert(next)));
            }
            reached
        };
        let reach = BTreeMap::from_iter(dependencies.keys().map(|&file| (file, reached_from(file))));
        let circle_of =
            |file| Vec::from_iter(reach[file].iter().copied().filter(|to| reach[to].contains(file)));
        reach.keys().copied().map(circle_of).filter(|circle| !circle.is_empty()).collect()
    }
}

fn sources() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut found, mut pending) = (Vec::new(), vec![root.clone()]);
    while let Some(path) = pending.pop() {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if name.ends_with(".rs") && !name.ends_with("/tests.rs") {
            found.push((name, fs::read_to_string(path).unwrap()));
        }
    }
    found
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let all = Crate::new(sources());
    let (circles, dependencies) = (all.circles(), all.dependencies());
    let mut imports = String::new();
    for circle in &circles {
        for file in circle {
            let within = Vec::from_iter(dependencies[file].iter().filter(|other| circle.contains(other)));
            imports += &format!("{file} imports {within:?}\n");
        }
        imports += "\n";
    }
    assert!(imports.is_empty(), "move what these files share to where it belongs:\n{imports}");
}

#[test]
fn a_circle_is_found_however_its_imports_are_written() {
    let circles_with = |code: &str| {
        let files = [
            ("lib.rs", ""),
            ("top/mod.rs", "pub use self::a::{A as Renamed, Other}; pub use a::*; pub struct Shared;"),
            ("top/a.rs", "use super::{Shared, b::B}; pub struct A; pub fn globbed() {}"),
            ("top/b.rs", code),
        ];
        let all = Crate::new(files.map(|(name, text)| (name.into(), text.into())));
        Vec::from_iter(all.circles().iter().map(|circle| circle.join(" ")))
    };
    for code in [
        "use super::a::A;",
        "use super::a::*;",
        "use crate::top::{\n    Shared,\n    a::{self, A},\n};",
        "use super::Renamed;",
        "use super::globbed;",
        "use crate::top; fn f(_: top::Other) {}",
        "fn f() { g('\"', self::super::a::A, \"\") }",
    ] {
        assert_eq!(circles_with(code), ["top/a.rs top/b.rs"], "{code}");
    }
    for code in ["use super::Shared;", "// super::a::A", "const TEXT: &str = \"super::a::A\";"] {
        assert_eq!(circles_with(code), [""; 0], "{code}");
    }
}
