//! Telling apart functions that have one name, by the least that does so.
//!
//! Frames keep their plain names until they are shown, since the vocabularies know them by those.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::paths::endings;
use super::{Frame, FrameKind, NodeId, Pair, Tree, function_weights};
use crate::demangle::with_parameters;
use crate::units::{BinaryId, Weight};

/// What is known of a function beside its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Identity {
    Native {
        binary: BinaryId,
        /// A program's own functions have none.
        library: Option<Arc<str>>,
        origin: Origin,
    },
    Script(Mark),
}

/// What a binary says of one of its functions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// The symbol of a function in C++, which has its parameters.
    pub mangled: Option<String>,
    /// The file and line of its definition, from DWARF.
    pub definition: Option<(String, u32)>,
    /// The file that was compiled, from the symbol table. The function may be from a header of that.
    pub unit: Option<String>,
    /// Only the code of its own unit can call it.
    pub is_local: bool,
    /// A digest of its instructions. Code that may be one of several unlike copies of a function has none.
    pub code: Option<u32>,
}

/// What tells a script's function from the others on its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mark {
    /// Columns count from one.
    Column(u32),
    Digest(u32),
}

impl std::fmt::Display for Mark {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Column(column) => write!(out, "@{column}"),
            Self::Digest(digest) => write!(out, "#{digest:08x}"),
        }
    }
}

/// One of the native functions of a name, or one copy of it.
struct Candidate<'a> {
    binary: BinaryId,
    library: Option<&'a str>,
    origin: &'a Origin,
    /// The name with its parameters.
    signature: Option<String>,
}

/// What has to be shown to tell two functions apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Difference {
    Parameters,
    Library,
    File,
    Line,
    Code,
}

impl Candidate<'_> {
    fn file(&self) -> Option<&str> {
        self.origin
            .definition
            .as_ref()
            .map(|(file, _)| file)
            .or(self.origin.unit.as_ref())
            .map(|file| &**file)
    }

    /// Returns `None` unless there is evidence that these are two functions.
    fn difference(&self, other: &Self) -> Option<Difference> {
        let (own, others) = (self.origin, other.origin);
        if self.signature.as_ref().zip(other.signature.as_ref()).is_some_and(|(one, other)| one != other) {
            return Some(Difference::Parameters);
        }
        let has_other_code = own.code.zip(others.code).is_some_and(|(one, other)| one != other);
        let Some(((file, line), (other_file, other_line))) =
            own.definition.as_ref().zip(others.definition.as_ref())
        else {
            return match () {
                () if !has_other_code => None,
                () if self.library != other.library => Some(Difference::Library),
                // Two builds of one program differ in their code, and so do two versions of an exported symbol.
                () if self.binary != other.binary || !own.is_local && !others.is_local => None,
                () if self.file() != other.file() => Some(Difference::File),
                () => Some(Difference::Code),
            };
        };
        let has_one_base_name = endings(file).next() == endings(other_file).next();
        let is_one_file = endings(file).any(|ending| ending == other_file)
            || endings(other_file).any(|ending| ending == file);
        if self.binary != other.binary {
            let is_in_headers = is_header(file) || is_header(other_file);
            let differs = has_other_code && !(has_one_base_name && line == other_line)
                || !is_in_headers && !has_one_base_name;
            return (self.library != other.library && differs).then_some(Difference::Library);
        }
        match () {
            () if is_one_file => (line != other_line).then_some(Difference::Line),
            // A build may reach one header through links or copies.
            () if has_one_base_name && line == other_line && is_header(file) => None,
            () => Some(Difference::File),
        }
    }

    /// `files` are those of all the functions of this name.
    fn name(&self, plain: &str, shown: &FxHashSet<Difference>, files: &FxHashSet<&str>) -> String {
        let is_own = |ending: &&str, file: &str| {
            !files.iter().any(|&other| !file.ends_with(other) && endings(other).any(|its| its == *ending))
        };
        let line = self.origin.definition.as_ref().filter(|_| shown.contains(&Difference::Line));
        let place = self.file().filter(|_| shown.contains(&Difference::File) || line.is_some()).map(|file| {
            let ending = endings(file).find(|ending| is_own(ending, file)).unwrap_or(file);
            line.map_or(ending.into(), |(_, line)| format!("{ending}:{line}"))
        });
        let library = self.library.filter(|_| shown.contains(&Difference::Library)).map(String::from);
        let code = self.origin.code.filter(|_| shown.contains(&Difference::Code));
        let marks = [library, place, code.map(|code| Mark::Digest(code).to_string())];
        let name =
            self.signature.as_deref().filter(|_| shown.contains(&Difference::Parameters)).unwrap_or(plain);
        match Vec::from_iter(marks.into_iter().flatten()).join(" ") {
            marks if marks.is_empty() => name.into(),
            marks => format!("{name} [{marks}]"),
        }
    }
}

pub fn is_header(path: &str) -> bool {
    ![".c", ".cc", ".cpp", ".cxx", ".C", ".S", ".s", ".rs"].iter().any(|ending| path.ends_with(ending))
}

/// Gives a new name to each of `identities` that needs one. They are all those of the frames called `plain`.
fn names_among<'a>(plain: &str, identities: &FxHashSet<&'a Identity>) -> Vec<(&'a Identity, String)> {
    /// Bounds the comparisons where thousands have one name, as the lambdas of C++ may.
    const MAX_RIVALS: usize = 256;
    let (mut names, mut candidates) = (Vec::new(), Vec::new());
    for &identity in identities {
        match identity {
            Identity::Script(mark) => {
                let (function, place) = plain.split_at(place_in(plain));
                names.push((identity, format!("{function}{mark}{place}")));
            }
            Identity::Native { binary, library, origin } => {
                let signature = origin.mangled.as_deref().and_then(with_parameters);
                candidates.push((
                    identity,
                    Candidate { binary: *binary, library: library.as_deref(), origin, signature },
                ));
            }
        }
    }
    let all = || candidates.iter().map(|(_, candidate)| candidate);
    let differences = all().flat_map(|one| all().take(MAX_RIVALS).filter_map(|other| one.difference(other)));
    let shown = FxHashSet::from_iter(differences);
    if !shown.is_empty() {
        let files = all().filter_map(Candidate::file).collect();
        names.extend(candidates.iter().map(|(identity, one)| (*identity, one.name(plain, &shown, &files))));
    }
    names
}

/// Returns where the file and line of a script's frame start. A Ruby block has brackets before those.
fn place_in(name: &str) -> usize {
    let mut starts = name.match_indices(" (").map(|(start, _)| start);
    starts
        .find(|&start| !name[start..].split_once(')').is_some_and(|(inner, _)| inner.ends_with(" levels")))
        .unwrap_or(name.len())
}

/// Gives each function that shares its name with another in `stacks` a name of its own. Also returns where each node has gone.
pub fn with_namesakes_apart(
    stacks: &Tree<Frame>,
) -> Option<(Tree<Frame>, impl Fn(NodeId) -> NodeId + use<>)> {
    stacks.frames().iter().find(|frame| frame.identity.is_some())?;
    let mut by_name = FxHashMap::<&Arc<str>, FxHashSet<&Identity>>::default();
    for (frame, weight) in stacks.frames().iter().zip(function_weights(stacks)) {
        if let Some(identity) = frame.identity.as_deref().filter(|_| weight.total > Weight::ZERO) {
            by_name.entry(&frame.name).or_default().insert(identity);
        }
    }
    let mut names = FxHashMap::<(Arc<str>, Arc<Identity>), Arc<str>>::default();
    for (plain, identities) in by_name.into_iter().filter(|(_, identities)| identities.len() > 1) {
        for (identity, name) in names_among(plain, &identities) {
            names.insert((plain.clone(), identity.clone().into()), name.into());
        }
    }
    if names.is_empty() {
        return None;
    }
    Some(stacks.map_with_nodes(move |frame| {
        let name = frame.identity.clone().and_then(|identity| names.get(&(frame.name.clone(), identity)));
        Frame { name: name.unwrap_or(&frame.name).clone(), identity: None, ..frame.clone() }
    }))
}

/// Returns the name that a frame from a file would have without its namesakes, if that is another.
fn plain_name(frame: &Frame) -> Option<String> {
    static SCRIPT: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"(@\d+|#[0-9a-f]{8})( \(.*)$").ok());
    static NATIVE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"^(.+?)(?:(\))(?: const| volatile| ?&&?)*)?(?: \[[^\[\]]+\])?( \([^()]+:\d+\))?$").ok()
    });
    let name = &*frame.name;
    name.contains([')', ']']).then_some(())?;
    let plain = match frame.kind {
        FrameKind::Jit => SCRIPT.as_ref()?.replace(name, "$2").into_owned(),
        FrameKind::Native | FrameKind::Inlined => {
            let parts = NATIVE.as_ref()?.captures(name)?;
            let (mut function, line) =
                (parts.get(1)?.as_str(), parts.get(3).map_or("", |line| line.as_str()));
            if parts.get(2).is_some() {
                function = before_open_bracket(function).filter(|rest| !rest.ends_with("operator"))?;
            }
            format!("{function}{line}")
        }
        _ => return None,
    };
    (plain != name).then_some(plain)
}

/// Cuts `text` at the last round bracket that it leaves open.
fn before_open_bracket(text: &str) -> Option<&str> {
    let mut depth = 1;
    let (start, _) = text.rmatch_indices(['(', ')']).find(|&(_, bracket)| {
        depth += if bracket == ")" { 1 } else { -1 };
        depth == 0
    })?;
    Some(&text[..start])
}

/// Where one side of a comparison has only one of some namesakes, and so its plain name, the other side's get that too.
pub fn with_comparable_namesakes(stacks: Pair<Tree<Frame>>) -> Pair<Tree<Frame>> {
    let sides = [&stacks.before, &stacks.after].map(Tree::frames);
    let names = sides.map(|side| FxHashSet::from_iter(side.iter().map(|frame| &*frame.name)));
    let mut renamed = FxHashMap::<Arc<str>, Arc<str>>::default();
    for (own, other) in [(0, 1), (1, 0)] {
        for frame in sides[own].iter().filter(|frame| !names[other].contains(&*frame.name)) {
            // JavaScript has columns even without a namesake, and then the plain name is another function's.
            let is_another = |plain: &str| frame.kind == FrameKind::Jit && names[own].contains(plain);
            let is_shared = |plain: &String| names[other].contains(&**plain) && !is_another(plain);
            renamed
                .extend(plain_name(frame).filter(is_shared).map(|plain| (frame.name.clone(), plain.into())));
        }
    }
    super::paths::renamed(stacks, &renamed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn native(name: &str, binary: u32, library: Option<&str>, origin: Origin) -> Frame {
        let identity = Identity::Native { binary: BinaryId(binary), library: library.map(Arc::from), origin };
        Frame { identity: Some(identity.into()), ..Frame::new(name, FrameKind::Native) }
    }

    fn defined(file: &str, line: u32, code: Option<u32>) -> Origin {
        Origin { definition: Some((file.into(), line)), code, ..Origin::default() }
    }

    fn tree(frames: impl IntoIterator<Item = Frame>) -> Tree<Frame> {
        let mut tree = Tree::default();
        frames.into_iter().for_each(|frame| _ = tree.add(&[frame], Weight::ONE));
        tree
    }

    fn shown(frames: impl IntoIterator<Item = Frame>) -> Vec<String> {
        let stacks = tree(frames);
        let stacks = with_namesakes_apart(&stacks).map_or(stacks.clone(), |(renamed, _)| renamed);
        let mut names = Vec::from_iter(stacks.frames().iter().map(|frame| frame.name.to_string()));
        names.dedup();
        names
    }

    #[test]
    fn copies_of_one_function_keep_its_plain_name() {
        let library = Some("liba.so");
        for copies in [
            [(0, None, defined("a/x.c", 2, Some(1))), (0, None, defined("a/x.c", 2, None))],
            [(0, None, defined("src/x.h", 2, Some(1))), (0, None, defined("build/x.h", 2, Some(2)))],
            [(0, None, defined("src/x.h", 2, Some(1))), (1, library, defined("include/x.h", 2, Some(2)))],
            [(0, library, defined("v1/x.c", 2, Some(1))), (1, library, defined("v2/x.c", 5, Some(2)))],
            [(0, None, defined("one.c", 2, Some(1))), (1, None, defined("other.c", 5, Some(2)))],
        ] {
            assert_eq!(
                shown(copies.map(|(binary, library, origin)| native("f", binary, library, origin))),
                ["f"]
            );
        }
    }

    #[test]
    fn a_namesake_without_weight_changes_no_name() {
        let mut stacks = tree([native("f", 0, None, defined("a.c", 1, None))]);
        stacks.add(&[native("f", 0, None, defined("b.c", 1, None))], Weight::ZERO);
        assert!(with_namesakes_apart(&stacks).is_none());
    }

    #[test]
    fn a_mark_follows_the_name_of_a_scripts_function() {
        let block = |column| {
            Frame::script("block (2 levels) in f", "/a (old).rb", 3).marked(Some(Mark::Column(column)))
        };
        assert_eq!(shown([block(4)]), ["block (2 levels) in f (a (old).rb:3)"]);
        assert_eq!(shown([block(4), block(9)])[1], "block (2 levels) in f@9 (a (old).rb:3)");
    }

    #[test]
    fn namesakes_that_only_one_side_has_are_compared_under_their_plain_name() {
        let side = |names: &[&str]| tree(names.iter().map(|name| Frame::from_text(name)));
        let both = ["g [a.c]", "g [b.c]", "h", "h [liba.so]"];
        let before = ["f", "A::operator()", "k (k.cc:4)", "<lambda> (t.py:1)_[j]"];
        let after = [
            "f [a/u.c]",
            "f [b/u.c]",
            "A::operator()(void (*)(int)) const",
            "k(int) [k.cc] (k.cc:4)",
            "<lambda>@7 (t.py:1)_[j]",
            "<lambda>#0000abcd (t.py:1)_[j]",
        ];
        let sides =
            Pair { before: side(&[&both[..], &before].concat()), after: side(&[&both[..], &after].concat()) };
        let Pair { before, after } = with_comparable_namesakes(sides);
        assert_eq!((before.frames(), before.frames().len()), (after.frames(), 8));
        let (top_level, added) = ("[anonymous] (a.js:1)_[j]", "[anonymous]@9 (a.js:1)_[j]");
        let sides = Pair { before: side(&[top_level]), after: side(&[top_level, added]) };
        assert_eq!(with_comparable_namesakes(sides).after.frames().len(), 2);
    }
}
