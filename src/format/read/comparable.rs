//! Giving a function one name on both sides of a comparison.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::demangle::java::stable_name;
use crate::profile::{Frame, FrameKind, Pair, ScriptCode, Tree, endings, plain_name};

fn replaced(stacks: Pair<Tree<Frame>>, frames: &FxHashMap<Frame, Frame>) -> Pair<Tree<Frame>> {
    if frames.is_empty() {
        return stacks;
    }
    stacks.map(|stacks| stacks.map(|frame| frames.get(frame).unwrap_or(frame).clone()))
}

/// Where one side of a comparison has only one of some namesakes, and so its plain name, the other side's get that too.
pub fn with_comparable_namesakes(stacks: Pair<Tree<Frame>>) -> Pair<Tree<Frame>> {
    let sides = [&stacks.before, &stacks.after].map(Tree::frames);
    let names = sides.map(|side| FxHashSet::from_iter(side.iter().map(|frame| &*frame.name)));
    let mut renamed = FxHashMap::default();
    for (own, other) in [(0, 1), (1, 0)] {
        for frame in sides[own].iter().filter(|frame| !names[other].contains(&*frame.name)) {
            // JavaScript has columns even without a namesake, and then the plain name is another function's.
            let is_another = |plain: &str| frame.kind() == FrameKind::Jit && names[own].contains(plain);
            let is_shared = |plain: &String| names[other].contains(&**plain) && !is_another(plain);
            renamed.extend(
                plain_name(frame)
                    .filter(is_shared)
                    .map(|plain| (frame.clone(), Frame::new(plain, frame.kind()).as_read())),
            );
        }
    }
    replaced(stacks, &renamed)
}

/// A function is shown with less of its path in a profile that lacks its namesake. Where a name on one side could be
/// any of several on the other, all get the shorter one, so that a change of name is not taken for a change of weight.
pub fn with_comparable_names(stacks: Pair<Tree<Frame>>) -> Pair<Tree<Frame>> {
    let sides = [&stacks.before, &stacks.after].map(Tree::frames);
    let places = sides.map(|side| {
        FxHashSet::from_iter(
            side.iter().filter_map(Frame::script_code).map(|code| (&code.function, &*code.path, code.line)),
        )
    });
    let mut renamed = FxHashMap::default();
    for (own, other) in [(0, 1), (1, 0)] {
        for (frame, code) in sides[own].iter().filter_map(|frame| Some((frame, frame.script_code()?))) {
            let is_only_there = |ending: &&str| {
                let place = (&code.function, *ending, code.line);
                places[other].contains(&place) && !places[own].contains(&place)
            };
            if let Some(path) = endings(&code.path).find(is_only_there) {
                renamed.insert(
                    frame.clone(),
                    frame.with_script_code(|code| ScriptCode { path: path.into(), ..code.clone() }),
                );
            }
        }
    }
    replaced(stacks, &renamed)
}

/// An edit moves the functions below it. Where a name and file stand for one function on each side, both get its new line.
pub fn with_comparable_lines(stacks: Pair<Tree<Frame>>) -> Pair<Tree<Frame>> {
    let [before, after] = [stacks.before.frames(), stacks.after.frames()].map(sole_frames);
    let moved =
        before.iter().filter_map(|(key, &old)| old.zip(*after.get(key)?)).filter(|(old, new)| old != new);
    let renamed = moved.map(|(old, new)| (old.clone(), new.clone())).collect();
    replaced(stacks, &renamed)
}

/// Gives the frame for each function and path, or `None` where they have several lines.
fn sole_frames(frames: &[Frame]) -> FxHashMap<(&str, &str), Option<&Frame>> {
    let mut sole = FxHashMap::default();
    for (frame, code) in frames.iter().filter_map(|frame| Some((frame, frame.script_code()?))) {
        sole.entry((&*code.function, &*code.path)).or_insert(Some(frame)).take_if(|known| *known != frame);
    }
    sole
}

/// Other tools leave numbers and addresses in the names of Java's generated classes.
pub fn with_stable_names(stacks: Tree<Frame>) -> Tree<Frame> {
    if stacks.frames().iter().all(|frame| stable_name(&frame.name) == *frame.name) {
        return stacks;
    }
    stacks.map(|frame| frame.renamed(|name| stable_name(name).into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::Weight;

    fn tree(names: &[&str]) -> Tree<Frame> {
        let mut tree = Tree::default();
        for name in names {
            tree.add(&[Frame::new(*name, FrameKind::Jit).as_read()], Weight::ONE);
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

    #[test]
    fn namesakes_that_only_one_side_has_are_compared_under_their_plain_name() {
        let side = |names: &[&str]| {
            let mut tree = Tree::default();
            names.iter().for_each(|name| _ = tree.add(&[Frame::from_text(name)], Weight::ONE));
            tree
        };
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
