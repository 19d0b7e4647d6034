//! How far a thread or a task has come in the turn of its loop. A wait for work and one for a pooled connection may
//! have the same stack, so the statements that lead to the wait have to tell them apart.

use super::source::{code_in, indent, is_a_loop, is_in_a_path, starts};

/// What the source of one function shows, up to the line that is running.
pub struct Turn {
    /// A loop starts before this line, whether or not it has ended.
    pub may_loop: bool,
    /// The receivers of the calls that take something in, in order, since the top of the outermost loop around the line.
    /// Outside a loop, they are those of the whole function.
    pub takes: Vec<String>,
    /// The number of loops around the line.
    pub loops: usize,
}

/// These methods of a queue or a socket wait for something to come in.
const TAKES: [&str; 4] = [".get(", ".accept(", ".recv(", ".recvfrom("];

impl Turn {
    pub fn of(source: &[String]) -> Self {
        let lines = Vec::from_iter(code_in(source));
        let (mut depth, mut top, mut branch, mut loops) = (usize::MAX, None, 0, 0);
        for (index, line) in lines.iter().enumerate().rev() {
            // The last line of a long header stands for none of it.
            if indent(line) < depth && !starts(line, &[")"]) {
                depth = indent(line);
                if is_a_loop(line) {
                    (top, loops) = (Some(index), loops + 1);
                } else if starts(line, &["else", "elif ", "except"]) {
                    // What another branch takes has not been taken.
                    branch = branch.max(index);
                }
            }
        }
        Self {
            may_loop: lines.iter().any(|line| is_a_loop(line) || line.contains(" for ")),
            takes: lines[branch.max(top.unwrap_or(0))..]
                .iter()
                .flat_map(|line| receivers(line))
                .map(String::from)
                .collect(),
            loops,
        }
    }
}

fn receivers(line: &str) -> impl Iterator<Item = &str> {
    let waits = |call: &str, method| {
        let arguments = call.strip_prefix(method);
        arguments.is_some_and(|text| !text.starts_with("False") && !text.starts_with("block=False"))
    };
    let dots = line.match_indices('.').map(|(place, _)| line.split_at(place));
    // `iter` calls the method that it is given.
    let calls = dots.filter(move |(_, call)| {
        TAKES.into_iter().any(|method| waits(call, method)) || call.starts_with(".get,")
    });
    calls.filter_map(|(before, _)| before.rsplit(|character| !is_in_a_path(character)).next())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn takes(source: &str) -> String {
        Turn::of(&Vec::from_iter(source.lines().map(String::from))).takes.join(" ")
    }

    #[test]
    fn only_what_is_taken_in_this_turn_and_branch_counts() {
        assert_eq!(takes("def f():\n while 1: a.get(); c=self.b.get()"), "a self.b");
        assert_eq!(takes("def f():\n a.get()\n while x:\n  b.get()"), "b");
        assert_eq!(takes("def f():\n for x in y:\n  a.get()\n while (\n  x\n ):\n  b.get()"), "b");
        assert_eq!(takes("def f():\n for job in iter(a.get, None):\n  for x in job:\n   b.get()"), "a b");
        let retry = "def f():\n while x:\n  try:\n   a.get(timeout=1)\n  except Empty:\n";
        assert_eq!(takes(&format!("{retry}   continue\n  b.get()")), "a b");
        assert_eq!(takes(&format!("{retry}   b.get()")), "b");
        assert_eq!(takes("def f():\n while x:\n  a.get(False)  # c.get()\n  b.get()"), "b");
    }
}
