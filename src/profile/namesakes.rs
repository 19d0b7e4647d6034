//! Telling apart functions that have one name, by the least that does so.
//!
//! Frames keep their plain names until they are shown, since only then is it known which functions have weight.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::paths::endings;
use super::{Frame, Identity, Mark, NodeId, Provenance, ScriptCode, Tree, function_weights};
use crate::demangle::with_parameters;
use crate::units::{BinaryId, Weight};

/// One of the native functions of a name, or one copy of it.
struct Candidate<'a> {
    binary: BinaryId,
    library: Option<&'a str>,
    origin: &'a Provenance,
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
    let candidate = |&identity: &&'a Identity| {
        let Identity { binary, library, origin } = identity;
        let signature = origin.mangled.as_deref().and_then(with_parameters);
        (identity, Candidate { binary: *binary, library: library.as_deref(), origin, signature })
    };
    let candidates = Vec::from_iter(identities.iter().map(candidate));
    let all = || candidates.iter().map(|(_, candidate)| candidate);
    let differences = all().flat_map(|one| all().take(MAX_RIVALS).filter_map(|other| one.difference(other)));
    let shown = FxHashSet::from_iter(differences);
    if shown.is_empty() {
        return Vec::new();
    }
    let files = all().filter_map(Candidate::file).collect();
    candidates.iter().map(|(identity, one)| (*identity, one.name(plain, &shown, &files))).collect()
}

fn mark_of(frame: &Frame) -> Option<Mark> {
    frame.script_code()?.mark
}

/// Gives each function that shares its name with another in `stacks` a name of its own. Also returns where each node has gone.
pub fn with_namesakes_apart(
    stacks: &Tree<Frame>,
) -> Option<(Tree<Frame>, impl Fn(NodeId) -> NodeId + use<>)> {
    stacks.frames().iter().find(|frame| frame.identity().is_some() || mark_of(frame).is_some())?;
    let mut by_name = FxHashMap::<&Arc<str>, (FxHashSet<&Identity>, FxHashSet<Mark>)>::default();
    for (frame, weight) in stacks.frames().iter().zip(function_weights(stacks)) {
        if weight.total > Weight::ZERO {
            let (identities, marks) = by_name.entry(&frame.name).or_default();
            identities.extend(frame.identity());
            marks.extend(mark_of(frame));
        }
    }
    let (mut native, mut marked) =
        (FxHashMap::<(Arc<str>, Identity), Arc<str>>::default(), FxHashSet::default());
    for (plain, (identities, marks)) in by_name {
        if identities.len() > 1 {
            let names = names_among(plain, &identities).into_iter();
            native.extend(names.map(|(identity, name)| ((plain.clone(), identity.clone()), name.into())));
        }
        if marks.len() > 1 {
            marked.extend(marks.into_iter().map(|mark| (plain.clone(), mark)));
        }
    }
    if native.is_empty() && marked.is_empty() {
        return None;
    }
    Some(stacks.map_with_nodes(move |frame| match (frame.identity(), mark_of(frame)) {
        (Some(identity), _) => {
            let name = native.get(&(frame.name.clone(), identity.clone())).unwrap_or(&frame.name).clone();
            Frame { name, ..frame.clone() }.with_native_code(frame.place().cloned(), None)
        }
        (None, Some(mark)) => frame.with_script_code(|code| {
            let shown =
                if marked.contains(&(frame.name.clone(), mark)) { mark.to_string() } else { String::new() };
            ScriptCode { function: format!("{}{shown}", code.function).into(), mark: None, ..code.clone() }
        }),
        (None, None) => frame.clone(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::FrameKind;

    fn native(name: &str, binary: u32, library: Option<&str>, origin: Provenance) -> Frame {
        let identity = Identity { binary: BinaryId(binary), library: library.map(Arc::from), origin };
        Frame::new(name, FrameKind::Native).with_native_code(None, Some(identity))
    }

    fn defined(file: &str, line: u32, code: Option<u32>) -> Provenance {
        Provenance { definition: Some((file.into(), line)), code, ..Provenance::default() }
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
        let block =
            |column| Frame::script("block (2 levels) in f", "/a (old).rb", 3, Some(Mark::Column(column)));
        assert_eq!(shown([block(4)]), ["block (2 levels) in f (a (old).rb:3)"]);
        assert_eq!(shown([block(4), block(9)])[1], "block (2 levels) in f@9 (a (old).rb:3)");
    }
}
