//! An asyncio task's name and coroutine.

use super::{Kind, Reading};
use crate::runtime::python::objects::{Objects, Type, flags};
use crate::text::printable;

pub const KIND: Kind = Kind {
    name: "task",
    noun: "asyncio task",
    state: "pending",
    read: |objects, task| read(objects, task).unwrap_or(Reading::Torn),
};

fn read(objects: &Objects<'_>, task: u64) -> Option<Reading> {
    let kind = objects.type_of(task)?;
    let [coroutine, name] = if kind.built_on == "_asyncio.Task" {
        fields(objects, task, &kind)?
    } else {
        // asyncio also has a task that is written in Python, which nest_asyncio uses.
        [objects.attribute(task, "_coro")?, objects.attribute(task, "_name").unwrap_or_default()]
    };
    let links = objects.awaits(coroutine)?;
    if links.is_empty() {
        return Some(Reading::NotSuspended);
    }
    // From 3.12 on, a task keeps only its number until it is asked for its name.
    let number = || Some(format!("Task-{}", objects.small_number(name)?));
    let id = objects.text(name).map(printable).or_else(number).unwrap_or_else(|| format!("{task:#x}"));
    Some(Reading::Suspended { id, links })
}

/// The fields before them change even between patch releases, but a task's coroutine, name and context follow each other.
fn fields(objects: &Objects<'_>, task: u64, kind: &Type) -> Option<[u64; 2]> {
    /// A future's own fields take at least this much.
    const FIRST: u64 = 88;
    let is_a_name = |name| objects.type_of(name).is_some_and(|kind| kind.has(flags::STR | flags::INT));
    let is_a_context = |context| objects.type_of(context).is_some_and(|kind| kind.name.ends_with("Context"));
    let triples =
        (FIRST..kind.basic_size).step_by(8).filter_map(|at| objects.memory.words(task.wrapping_add(at)));
    triples
        .filter(|&[_, name, context]| is_a_name(name) && is_a_context(context))
        .map(|[coroutine, name, _]| [coroutine, name])
        .next()
}
