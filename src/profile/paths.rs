//! Telling apart functions that have one name and line, in files of one base name.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Frame, FrameKind, NodeId, Pair, Tree};

/// A script frame's name, taken apart.
struct Located<'a> {
    function: &'a str,
    path: &'a str,
    line: &'a str,
}

/// The function, the file's base name and the line.
type Key<'a> = (&'a str, &'a str, &'a str);

impl<'a> Located<'a> {
    fn as_shown(frame: &'a Frame) -> Option<Self> {
        let (rest, line) = split_at_line(frame)?;
        let (function, path) = rest.split_once(" (")?;
        Some(Self { function, path, line })
    }

    /// The whole path settles where the function's name ends, since either may have brackets.
    fn in_source(frame: &'a Frame) -> Option<Self> {
        let path = &*frame.source.as_ref()?.file;
        let (rest, line) = split_at_line(frame)?;
        let function = endings(path).find_map(|ending| rest.strip_suffix(ending)?.strip_suffix(" ("))?;
        Some(Self { function, path: path.trim_start_matches("./"), line })
    }

    fn key(&self) -> Key<'a> {
        (self.function, endings(self.path).next().unwrap_or_default(), self.line)
    }

    fn name_with(&self, path: &str) -> Arc<str> {
        format!("{} ({path}:{})", self.function, self.line).into()
    }
}

fn split_at_line(frame: &Frame) -> Option<(&str, &str)> {
    frame.name.strip_suffix(')').filter(|_| frame.kind == FrameKind::Jit)?.rsplit_once(':')
}

/// Gives the base name, then that with its directory, and so on to the whole path.
pub(super) fn endings(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(slash, _)| &path[slash + 1..]).chain([path])
}

fn paths_by_key<'a>(all: impl Iterator<Item = Located<'a>>) -> FxHashMap<Key<'a>, FxHashSet<&'a str>> {
    let mut paths = FxHashMap::<_, FxHashSet<_>>::default();
    for located in all {
        paths.entry(located.key()).or_default().insert(located.path);
    }
    paths.retain(|_, paths| paths.len() > 1);
    paths
}

/// Gives the frames that would share a name as much of their paths as tells them apart, if `may_rename` allows that
/// for the path. Also returns where each node has gone.
pub fn with_distinct_names(
    stacks: &Tree<Frame>,
    may_rename: fn(&str) -> bool,
) -> Option<(Tree<Frame>, impl Fn(NodeId) -> NodeId + use<>)> {
    let mut names = distinct_names(stacks.frames());
    names.retain(|frame, _| frame.source.as_ref().is_some_and(|source| may_rename(&source.file)));
    if names.is_empty() {
        return None;
    }
    Some(stacks.map_with_nodes(move |frame| Frame {
        name: names.get(frame).unwrap_or(&frame.name).clone(),
        ..frame.clone()
    }))
}

fn distinct_names(frames: &[Frame]) -> FxHashMap<Frame, Arc<str>> {
    let paths = paths_by_key(frames.iter().filter_map(Located::in_source));
    let mut users = FxHashMap::<(Key<'_>, &str), usize>::default();
    for (key, paths) in &paths {
        for ending in paths.iter().flat_map(|path| endings(path)) {
            *users.entry((*key, ending)).or_default() += 1;
        }
    }
    let rename = |frame: &Frame| {
        let located = Located::in_source(frame).filter(|located| paths.contains_key(&located.key()))?;
        let own = endings(located.path).find(|&ending| users.get(&(located.key(), ending)) == Some(&1));
        let name = located.name_with(own.unwrap_or(located.path));
        (name.len() > frame.name.len()).then(|| (frame.clone(), name))
    };
    if paths.is_empty() { FxHashMap::default() } else { frames.iter().filter_map(rename).collect() }
}

/// A function is shown with less of its path in a profile that lacks its namesake. Where a name on one side could be
/// any of several on the other, all get the shorter one, so that a change of name is not taken for a change of weight.
pub fn with_comparable_names(stacks: Pair<Tree<Frame>>) -> Pair<Tree<Frame>> {
    let sides = [stacks.before.frames(), stacks.after.frames()];
    let mut renamed = FxHashMap::default();
    for (side, other) in [(sides[0], sides[1]), (sides[1], sides[0])] {
        let (own, others) = (shown_paths(side), shown_paths(other));
        for (frame, located) in side.iter().filter_map(|frame| Some((frame, Located::as_shown(frame)?))) {
            let is_only_there = |ending: &&str| {
                let place = (located.key(), *ending);
                others.contains(&place) && !own.contains(&place)
            };
            let shorter = endings(located.path).find(is_only_there);
            renamed.extend(shorter.map(|path| (frame.name.clone(), located.name_with(path))));
        }
    }
    self::renamed(stacks, &renamed)
}

/// An edit moves the functions below it. Where a name and file stand for one function on each side, both get its new line.
pub fn with_comparable_lines(stacks: Pair<Tree<Frame>>) -> Pair<Tree<Frame>> {
    let [before, after] = [stacks.before.frames(), stacks.after.frames()].map(sole_names);
    let moved =
        before.iter().filter_map(|(key, &old)| old.zip(*after.get(key)?)).filter(|(old, new)| old != new);
    let names = moved.map(|(old, new)| (old.clone(), new.clone())).collect();
    renamed(stacks, &names)
}

/// Gives the frame's name for each function and path, or `None` where they have several lines.
fn sole_names(frames: &[Frame]) -> FxHashMap<(&str, &str), Option<&Arc<str>>> {
    let mut names = FxHashMap::default();
    for frame in frames.iter().filter(|frame| frame.is_script()) {
        if let Some(Located { function, path, .. }) = Located::as_shown(frame) {
            names.entry((function, path)).or_insert(Some(&frame.name)).take_if(|name| **name != frame.name);
        }
    }
    names
}

pub(super) fn renamed(stacks: Pair<Tree<Frame>>, names: &FxHashMap<Arc<str>, Arc<str>>) -> Pair<Tree<Frame>> {
    if names.is_empty() {
        return stacks;
    }
    stacks.map(|stacks| {
        stacks.map(|frame| Frame {
            name: names.get(&frame.name).unwrap_or(&frame.name).clone(),
            ..frame.clone()
        })
    })
}

fn shown_paths(frames: &[Frame]) -> FxHashSet<(Key<'_>, &str)> {
    frames.iter().filter_map(Located::as_shown).map(|located| (located.key(), located.path)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Weight;

    fn shown(frames: &[Frame]) -> Vec<String> {
        let names = distinct_names(frames);
        frames.iter().map(|frame| names.get(frame).unwrap_or(&frame.name).to_string()).collect()
    }

    #[test]
    fn a_path_is_shown_only_as_far_as_it_tells_namesakes_apart() {
        let frames = [
            ("handle", "/app/orders/api/views.py", 1),
            ("handle", "/app/users/api/views.py", 1),
            ("handle", "/app/users/views.py", 1),
            ("handle", "/app/cart/views.py", 9),
            ("<module>", "/app/a (old)/x/__init__.py", 1),
            ("<module>", "/app/b/x/__init__.py", 1),
            ("<module>", "/app/b/y/__init__.py", 1),
            ("run", "./lib/job.lua", 2),
            ("run", "lib/job.lua", 2),
        ];
        let expected = [
            "handle (orders/api/views.py:1)",
            "handle (users/api/views.py:1)",
            "handle (users/views.py:1)",
            "handle (views.py:9)",
            "<module> (a (old)/x/__init__.py:1)",
            "<module> (b/x/__init__.py:1)",
            "<module> (y/__init__.py:1)",
            "run (job.lua:2)",
            "run (job.lua:2)",
        ];
        assert_eq!(
            shown(&frames.map(|(function, path, line)| Frame::script(function, path, line))),
            expected
        );
    }

    fn tree(names: &[&str]) -> Tree<Frame> {
        let mut tree = Tree::default();
        for name in names {
            tree.add(&[Frame::new(*name, FrameKind::Jit)], Weight::ONE);
        }
        tree
    }

    #[test]
    fn a_function_that_has_only_moved_is_compared_with_itself() {
        let before = tree(&["work (a.py:2)", "f (a.py:5)", "f (a.py:7)", "g (a.py:9)", "h (a.py:11)"]);
        let after = tree(&["work (a.py:3)", "f (a.py:6)", "g (a.py:8)", "g (a.py:10)", "h (b.py:12)"]);
        let expected = tree(&["work (a.py:3)", "f (a.py:5)", "f (a.py:7)", "g (a.py:9)", "h (a.py:11)"]);
        let compared = with_comparable_lines(Pair { before, after: after.clone() });
        assert_eq!((compared.before.frames(), compared.after.frames()), (expected.frames(), after.frames()));
    }

    #[test]
    fn a_namesake_that_only_one_side_has_changes_no_name_in_a_comparison() {
        let before = tree(&["f (v.py:1)", "g (a/v.py:1)", "g (b/v.py:1)"]);
        let after = tree(&["f (a/v.py:1)", "f (b/v.py:1)", "g (a/v.py:1)", "g (b/v.py:1)"]);
        let Pair { before, after } = with_comparable_names(Pair { before, after });
        assert_eq!(before.frames(), after.frames());
        assert_eq!(after.frames().len(), 3);
    }
}
