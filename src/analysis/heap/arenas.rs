//! Memory that an allocator takes in bulk. Whoever needs it first is not who goes on to fill it.

use crate::analysis::{Advice, Context};
use crate::profile::NodeId;
use crate::profile::role::Arena;
use crate::rows::{Row, Rows, Tag, find_tag};
use crate::runtime::{Request, arena_of};
use crate::stacks::PendingStack;
use crate::text::percent;
use crate::units::Weight;
use crate::unwind::UserFrame;
use crate::warning::Warning;

/// A stripped interpreter's arenas are known only by their sizes, and by the file that asks for them.
pub fn asking(stack: &PendingStack, request: Request, context: &mut Context<'_>) -> Option<&'static Arena> {
    stack.code.runtimes.0.as_ref()?;
    let askers =
        stack.code.space.binaries().filter_map(|binary| Some((binary.id, arena_of(binary, request)?)));
    let askers = Vec::from_iter(askers);
    let frames = if askers.is_empty() { Vec::new() } else { context.stacks.peek(stack) };
    // The leaf is the C library's function.
    let is_asker =
        |id| frames.iter().take(2).any(|frame| matches!(frame, UserFrame::File(file, _) if *file == id));
    askers.into_iter().find(|&(id, _)| is_asker(id)).map(|(_, arena)| arena)
}

/// Gives the arenas that are known by their functions' names a tag in place of their stacks.
pub fn tag_by_name(rows: &mut Rows) {
    const NEAR: usize = 12;
    rows.map(|rows, _, row| {
        let found =
            rows.stacks.ancestry(row.stack).take(NEAR).find_map(|node| rows.stacks.frame(node).role.arena);
        let tags = |arena| row.tags.only(Tag::is_of_the_task).with(Tag::Arena(arena));
        Some(found.map_or_else(
            || row.clone(),
            |arena| Row { tags: tags(arena), stack: NodeId::ROOT, ..row.clone() },
        ))
    });
}

pub fn weights(rows: &Rows) -> Vec<(&'static Arena, Weight)> {
    let mut weights = indexmap::IndexMap::<_, Weight>::new();
    for (arena, weight) in
        rows.iter().filter_map(|(_, row, weight)| Some((*find_tag!(row.tags, Arena)?, weight)))
    {
        *weights.entry(arena).or_default() += weight;
    }
    weights.into_iter().collect()
}

pub fn advice(&(Arena { name, advice }, weight): &(&Arena, Weight), total: Weight) -> Advice {
    let share = weight.share_of(total);
    (
        share,
        Warning::with_figures(
            name,
            format!("{} is {name}, which no one function fills; {advice}", percent(share)),
        ),
    )
}
