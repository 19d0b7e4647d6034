//! Following a coroutine to what it awaits, and so on down to a future.

use super::Link;
use crate::runtime::python::generators::Generator;
use crate::runtime::python::objects::{Objects, Type};
use crate::text::printable;

/// These objects pass each step on to the one in their first field.
const BUILT_IN_WRAPPERS: [&str; 4] =
    ["async_generator_asend", "async_generator_athrow", "coroutine_wrapper", "anext_awaitable"];
/// These classes of the standard library do so too, to the attribute that is given.
const WRAPPER_CLASSES: [(&str, &str); 2] =
    [("_GeneratorWrapper", "_GeneratorWrapper__wrapped"), ("CoroWrapper", "gen")];

impl Objects<'_> {
    /// Returns the chain outermost first. It is empty if the coroutine is running or has ended, and `None` if it moved.
    pub(super) fn awaits(&self, coroutine: u64) -> Option<Vec<Link>> {
        const MAX_DEPTH: usize = 1 << 12;
        let (mut links, mut next) = (Vec::new(), coroutine);
        for _ in 0..MAX_DEPTH {
            // An eager task that has ended gives up its coroutine.
            if next == 0 {
                return Some(links);
            }
            let kind = self.type_of(next)?;
            let wrapped = WRAPPER_CLASSES.iter().find(|(class, _)| *class == kind.name);
            next = if let Some((awaited, name)) = self.compiled(next, &kind) {
                // One that has ended gives up its closure.
                if self.field(next, 24) == 0 {
                    return links.is_empty().then_some(links);
                }
                links.push(Link::Compiled(name));
                awaited
            } else if ["coroutine", "generator", "async_generator"].contains(&&*kind.name) {
                let Generator::Suspended(frame) = self.generator(next) else {
                    return links.is_empty().then_some(links);
                };
                links.push(self.link_of(frame));
                if self.delegates(next, frame) { self.delegate_of(frame).filter(|&to| to != 0)? } else { 0 }
            } else if BUILT_IN_WRAPPERS.contains(&kind.name.rsplit('.').next()?) {
                self.field(next, 16)
            } else if let Some((_, attribute)) = wrapped {
                self.attribute(next, attribute)?
            } else if kind.name == "_asyncio.FutureIter" {
                0
            } else {
                links.push(Link::Opaque(printable(&kind.name)));
                0
            };
        }
        links.push(Link::Opaque("further coroutines".into()));
        Some(links)
    }

    /// Returns what a coroutine of Cython's awaits, and its name, which comes just before that of its module.
    fn compiled(&self, object: u64, kind: &Type) -> Option<(u64, String)> {
        let awaited =
            ["cr_await", "gi_yieldfrom", "ag_await"].into_iter().find_map(|name| kind.member(name))?;
        let name = self.text(self.memory.word(object, kind.member("__module__")?.checked_sub(8)?))?;
        Some((self.memory.word(object, awaited), name))
    }
}
