//! Telling apart functions that have one name and line, in files of one base name.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Frame, NodeId, ScriptCode, Tree};

/// The function, the file's base name and the line.
type Key<'a> = (&'a str, &'a str, u32);

/// Gives the base name, then that with its directory, and so on to the whole path.
pub fn endings(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(slash, _)| &path[slash + 1..]).chain([path])
}

/// Returns the key of a script's frame, and its whole path.
fn locate(frame: &Frame) -> Option<(Key<'_>, &str)> {
    let (code, path) = (frame.script_code()?, &*frame.source.as_ref()?.file);
    endings(path).find(|&ending| *ending == *code.path)?;
    Some(((&code.function, endings(path).next()?, code.line), path.trim_start_matches("./")))
}

/// Gives the frames that would share a name as much of their paths as tells them apart, if `may_rename` allows that
/// for the path. Also returns where each node has gone.
pub fn with_distinct_names(
    stacks: &Tree<Frame>,
    may_rename: fn(&str) -> bool,
) -> Option<(Tree<Frame>, impl Fn(NodeId) -> NodeId + use<>)> {
    let mut renamed = distinct_names(stacks.frames());
    renamed.retain(|frame, _| frame.source.as_ref().is_some_and(|source| may_rename(&source.file)));
    (!renamed.is_empty())
        .then(|| stacks.map_with_nodes(move |frame| renamed.get(frame).unwrap_or(frame).clone()))
}

fn distinct_names(frames: &[Frame]) -> FxHashMap<Frame, Frame> {
    let mut paths = FxHashMap::<_, FxHashSet<_>>::default();
    for (key, path) in frames.iter().filter_map(locate) {
        paths.entry(key).or_default().insert(path);
    }
    paths.retain(|_, paths| paths.len() > 1);
    let mut users = FxHashMap::<(Key<'_>, &str), usize>::default();
    for (key, paths) in &paths {
        for ending in paths.iter().flat_map(|path| endings(path)) {
            *users.entry((*key, ending)).or_default() += 1;
        }
    }
    let rename = |frame: &Frame| {
        let (key, path) = locate(frame).filter(|(key, _)| paths.contains_key(key))?;
        let own = endings(path).find(|&ending| users.get(&(key, ending)) == Some(&1)).unwrap_or(path);
        (own.len() > frame.script_code()?.path.len()).then(|| {
            (frame.clone(), frame.with_script_code(|code| ScriptCode { path: own.into(), ..code.clone() }))
        })
    };
    if paths.is_empty() { FxHashMap::default() } else { frames.iter().filter_map(rename).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(frames: &[Frame]) -> Vec<String> {
        let names = distinct_names(frames);
        frames.iter().map(|frame| names.get(frame).unwrap_or(frame).name.to_string()).collect()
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
            shown(&frames.map(|(function, path, line)| Frame::script(function, path, line, None))),
            expected
        );
    }
}
