//! Other ways to look at the same stacks.

use std::hash::Hash;
use std::io;

use regex::Regex;

use super::namesakes::with_namesakes_apart;
use super::{Frame, FrameKind, MemoryLimit, NodeId, Tally, Timeline, Tree, with_distinct_names};
use crate::units::{Bytes, Weight};

#[derive(Clone, Debug, Default)]
pub struct View {
    /// Only the stacks with a frame that matches one of these.
    pub focus: Vec<Regex>,
    /// A stack is left out if a frame matches one of these.
    pub ignore: Vec<Regex>,
    pub short_names: bool,
    pub fold_recursion: bool,
}

impl View {
    pub fn apply(&self, mut stacks: Tree<Frame>, mut timeline: Option<&mut Timeline>) -> Tree<Frame> {
        let mut track = |to: &dyn Fn(NodeId) -> Option<NodeId>| {
            timeline.iter_mut().for_each(|timeline| timeline.move_stacks(|node, _| to(node)));
        };
        if let Some((renamed, moved)) = with_distinct_names(&stacks, |_| true) {
            track(&|node| Some(moved(node)));
            stacks = renamed;
        }
        if let Some((renamed, moved)) = with_namesakes_apart(&stacks) {
            track(&|node| Some(moved(node)));
            stacks = renamed;
        }
        if !self.focus.is_empty() || !self.ignore.is_empty() {
            self.select(&mut stacks);
            track(&|node| Some(node).filter(|&node| stacks.own(node).weight > Weight::ZERO));
        }
        if self.short_names {
            let (short, moved) = stacks.map_with_nodes(|frame| frame.renamed(short_name));
            track(&|node| Some(moved(node)));
            stacks = short;
        }
        if self.fold_recursion {
            let moved;
            (stacks, moved) = without_recursion(&stacks);
            track(&|node| Some(moved[node.index()]));
        }
        stacks
    }

    fn select(&self, stacks: &mut Tree<Frame>) {
        let matches = |patterns: &[Regex], frame: &Frame| {
            let marked = format!("{}{}", frame.name, frame.kind().suffix());
            patterns.iter().any(|pattern| pattern.is_match(&frame.name) || pattern.is_match(&marked))
        };
        let by_frame: Vec<_> = (stacks.frames().iter())
            .map(|frame| (matches(&self.focus, frame), matches(&self.ignore, frame)))
            .collect();
        let mut by_node = vec![(self.focus.is_empty(), false)];
        for node in stacks.nodes() {
            let (above, here) =
                (by_node[stacks.caller(node).index()], by_frame[stacks.frame_id(node).index()]);
            let (is_in_focus, is_ignored) = (above.0 || here.0, above.1 || here.1);
            by_node.push((is_in_focus, is_ignored));
            if !is_in_focus || is_ignored {
                stacks.set(node, Tally::default());
            }
        }
    }
}

/// A function that calls itself, perhaps from code that is inlined in it, is one frame.
fn without_recursion(stacks: &Tree<Frame>) -> (Tree<Frame>, Vec<NodeId>) {
    let mut folded = Tree::default();
    let frames: Vec<_> = stacks.frames().iter().map(|frame| folded.intern(frame)).collect();
    let moved = folded.graft(stacks, |folded, caller, frame| {
        let callee = &stacks.frames()[frame.index()];
        let is_inlined = |frame: &Frame| frame.kind() == FrameKind::Inlined;
        let mut has_left_function = false;
        let same = folded
            .ancestry(caller)
            .take_while(|&node| !std::mem::replace(&mut has_left_function, !is_inlined(folded.frame(node))))
            .take(MAX_INLINED)
            .find(|&node| {
                let outer = folded.frame(node);
                outer.name == callee.name
                    && (outer.kind() == callee.kind() || is_inlined(outer) || is_inlined(callee))
                    && outer.kind() != FrameKind::Task
            });
        same.unwrap_or_else(|| folded.callee(caller, frames[frame.index()]))
    });
    (folded, moved)
}

/// Bounds the search in a file that marks every frame as inlined.
const MAX_INLINED: usize = 64;

/// Leaves go at the root. A box that would weigh less than `least` is not made, and its weight stays in its caller:
/// stacks share few frames from that end, so most boxes are too narrow to draw.
pub fn reversed<F: Clone + Eq + Hash>(
    stacks: &Tree<F>,
    least: Weight,
    limit: MemoryLimit,
) -> io::Result<Tree<F>> {
    let mut reversed = Tree::default();
    stacks.frames().iter().for_each(|frame| _ = reversed.intern(frame));
    // Each stack, with the frame that it has got to. Those under one new box lie together.
    let mut cursors = Vec::from_iter(stacks.leaves().map(|leaf| (leaf, leaf)));
    let mut pending = vec![(NodeId::ROOT, None, 0..cursors.len())];
    while let Some((caller, frame, range)) = pending.pop() {
        let node = frame.map_or(caller, |frame| reversed.callee(caller, frame));
        limit.part(0.6).check(Bytes(stacks.bytes().0 + reversed.bytes().0))?;
        let frame_at = |&(at, _): &(NodeId, NodeId)| (at != NodeId::ROOT).then(|| stacks.frame_id(at));
        let (mut start, under) = (range.start, &mut cursors[range]);
        under.sort_by_cached_key(frame_at);
        for group in under.chunk_by_mut(|one, other| frame_at(one) == frame_at(other)) {
            let weight = || group.iter().map(|&(_, leaf)| stacks.own(leaf).weight).sum::<Weight>();
            match frame_at(&group[0]).filter(|_| least <= Weight::ONE || weight() >= least) {
                None => group.iter().for_each(|&(_, leaf)| reversed.add_at(node, stacks.own(leaf))),
                frame => {
                    group.iter_mut().for_each(|(at, _)| *at = stacks.caller(*at));
                    pending.push((node, frame, start..start + group.len()));
                }
            }
            start += group.len();
        }
    }
    Ok(reversed)
}

/// Without template or generic arguments. Rust's `<Type as Trait>` is no argument, and stays.
pub fn short_name(name: &str) -> String {
    const OPERATORS: [&str; 11] = ["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "<", ">"];
    let (mut short, mut rest) = (String::new(), name);
    // For each open bracket, whether it is left out.
    let mut open: Vec<bool> = Vec::new();
    while let Some(next) = rest.chars().next() {
        let is_hidden = open.last() == Some(&true);
        let operator = OPERATORS.iter().find(|operator| {
            rest.starts_with(**operator)
                && (**operator == "->" || name[..name.len() - rest.len()].ends_with("operator"))
        });
        let (token, after) = rest.split_at(operator.map_or(next.len_utf8(), |operator| operator.len()));
        rest = after;
        match next {
            '<' if operator.is_none() => {
                let follows_name =
                    short.trim_end_matches("::").ends_with(|c: char| c.is_alphanumeric() || c == '_');
                let follows_operator =
                    short.trim_end_matches(|c: char| !c.is_alphanumeric()).ends_with("operator");
                let is_argument = (follows_name || follows_operator) && !rest.starts_with("impl ");
                open.push(is_hidden || is_argument);
                if is_argument && !is_hidden {
                    short.truncate(short.trim_end().trim_end_matches("::").len());
                } else if !is_hidden {
                    short.push('<');
                }
            }
            '>' if operator.is_none() => {
                if open.pop() != Some(true) {
                    short.push('>');
                }
            }
            _ if is_hidden => {}
            _ => short.push_str(token),
        }
    }
    if open.is_empty() { short.replace("[...]", "") } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_go_and_operators_and_paths_stay() {
        for (name, short) in [
            ("std::vector<std::pair<int, long>>::push_back", "std::vector::push_back"),
            ("std::function<void (int)>::operator()", "std::function::operator()"),
            ("std::operator<< <std::char_traits<char> >", "std::operator<<"),
            ("ptr<T>::operator->", "ptr::operator->"),
            ("less<int>::operator<", "less::operator<"),
            ("<alloc::vec::Vec<T> as core::ops::Drop>::drop", "<alloc::vec::Vec as core::ops::Drop>::drop"),
            ("core::ptr::drop_in_place::<fn(u8) -> u8>", "core::ptr::drop_in_place"),
            ("core::slice::<impl [T]>::sort", "core::slice::<impl [T]>::sort"),
            ("<module> (a.py:1)", "<module> (a.py:1)"),
            ("slices.Sort[...]", "slices.Sort"),
            ("cut<off", "cut<off"),
        ] {
            assert_eq!(short_name(name), short);
        }
    }
}
