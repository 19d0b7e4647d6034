//! The locks that a frame has taken by calls of `acquire`. Nothing in memory records those, so they are read from the
//! statements that must have run before the frame's present one.

use super::objects::Objects;
use super::source::{Sources, code_in, indent, is_a_loop, is_in_a_path, starts};

/// Gives each object on which the frame has called `acquire`, and that it has not named since.
/// `awaited` is the lock that its thread waits for.
pub fn acquired(
    sources: &mut Sources,
    objects: &Objects<'_>,
    frame: u64,
    awaited: Option<u64>,
) -> Option<Vec<u64>> {
    objects.code_uses_name(objects.code_of(frame), "acquire").then_some(())?;
    let source = sources.of(objects, frame)?;
    let value_of = |path: &str| objects.value_at(frame, path);
    let is_awaited = |path: &str| awaited.is_some() && value_of(path) == awaited;
    let mut paths = receivers(&source.so_far, is_awaited);
    // To acquire a lock twice is also a way to wait for a signal.
    paths.retain(|path| !is_awaited(path) || is_released_finally(path, &source.ahead));
    Some(paths.into_iter().filter_map(value_of).collect())
}

fn is_released_finally(path: &str, ahead: &[String]) -> bool {
    let in_function = code_in(ahead).take_while(|line| !starts(line, &["def ", "async def "]));
    let mut block = in_function.skip_while(|line| line.trim() != "finally:");
    block.nth(1).is_some_and(|line| line.trim() == format!("{path}.release()"))
}

/// `source` ends with the line that is running.
fn receivers(source: &[String], is_awaited: impl Fn(&str) -> bool) -> Vec<&str> {
    let mut lines = code_in(source).rev();
    let Some(mut present) = lines.next().filter(|line| !is_a_loop(line)) else { return Vec::new() };
    let mut depth = indent(present);
    // Of several statements on the present line, those before the one that waits have run.
    let waits = present.split(';').position(|statement| receiver(statement).is_some_and(&is_awaited));
    let done = present.split(';').take(waits.unwrap_or(0)).map(|statement| statement.len() + 1).sum();
    present = &present[..done];
    let (mut found, mut later) = (Vec::new(), Vec::new());
    for line in [present].into_iter().filter(|line| !line.is_empty()).chain(lines) {
        // An earlier turn of a loop may have let go, and the lines of a long string are no statements.
        if indent(line) < depth && is_a_loop(line) || line.contains("\"\"\"") || line.contains("'''") {
            break;
        }
        let has_run = indent(line) <= depth && !line.contains(':');
        depth = depth.min(indent(line));
        for statement in line.rsplit(';') {
            found.extend(
                receiver(statement)
                    .filter(|path| has_run && !later.iter().any(|text: &&str| names(text, path))),
            );
            later.push(statement);
        }
    }
    found
}

fn receiver(statement: &str) -> Option<&str> {
    let path = statement.trim().strip_suffix(".acquire()")?;
    path.chars().all(is_in_a_path).then_some(path)
}

/// A statement that names a lock may have released it, handed it on, or given the name to another.
fn names(statement: &str, path: &str) -> bool {
    let mut paths = statement.split(|character| !is_in_a_path(character));
    paths.any(|one| one.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(source: &str) -> String {
        let lines = Vec::from_iter(source.lines().map(String::from));
        receivers(&lines, |path| path == "b").join(" ")
    }

    #[test]
    fn only_a_call_that_must_have_run_and_cannot_have_been_undone_counts() {
        assert_eq!(held("def f():\n  self.a.acquire()\n  try:\n    b.acquire()"), "self.a");
        assert_eq!(held("def f():\n  a.acquire(); nap(); b.acquire(); c.acquire()"), "a");
        assert_eq!(held("def f():\n  while x:\n    a.acquire()  # First.\n    g()"), "a");
        for between in ["a.release()", "if x:\n    a.release()", "Timer(9, a.release).start()", "a = c"] {
            assert_eq!(held(&format!("def f():\n  a.acquire()\n  {between}\n  b.acquire()")), "");
        }
        assert_eq!(held("def f():\n  if x:\n    a.acquire()\n  else:\n    b.acquire()"), "");
        assert_eq!(held("def f():\n  if x: y(); a.acquire()\n  b.acquire()"), "");
        assert_eq!(held("def f():\n  a.acquire(timeout=1)\n  b.acquire()"), "");
        for header in ["while x", "while(x)"] {
            assert_eq!(held(&format!("def f():\n  a.acquire()\n  {header}:\n    b.acquire()")), "");
        }
    }
}
