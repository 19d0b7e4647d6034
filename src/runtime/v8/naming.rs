//! The name, the file and the lines of a function.

use std::sync::Arc;

use super::heap::{Heap, Tagged};
use super::script::{ANONYMOUS, Script};
use crate::runtime::cache::Cache;
use crate::runtime::functions::Function;

/// The scripts of a process that have been read.
#[derive(Default)]
pub struct Scripts(Cache<[u64; 3], Script>);

impl Scripts {
    fn script(&self, heap: &Heap<'_>, script: Tagged) -> Option<Arc<Script>> {
        self.0.get(Script::key(heap, script), || Script::read(heap, script), Script::size).ok()
    }

    /// `position` counts characters from the start of the function's script.
    pub fn line(&self, heap: &Heap<'_>, shared: Tagged, position: u32) -> Option<u32> {
        let (_, start) = name_and_position(heap, shared)?;
        self.script(heap, heap.field(shared, heap.layout.frames.script))?.line_within(start?, position)
    }

    pub fn function(&self, heap: &Heap<'_>, shared: Tagged) -> Option<Function> {
        let (name, position) = name_and_position(heap, shared)?;
        let script = heap.field(shared, heap.layout.frames.script);
        let shown = name.clone().unwrap_or_else(|| ANONYMOUS.into());
        if heap.type_of(script)? != heap.layout.frames.script_type {
            return Some(Function::in_c(shown));
        }
        if Script::is_being_moved(heap, script) {
            return None;
        }
        let placed = || self.script(heap, script)?.function(heap, script, name.as_deref(), position?);
        Some(placed().unwrap_or_else(|| Function::in_file(shown, Script::file(heap, script, None), 0)))
    }
}

/// A scope has the names of its variables, a word about each, and then the function's own name, a number, and
/// perhaps the name that it was assigned to.
fn name_and_position(heap: &Heap<'_>, shared: Tagged) -> Option<(Option<String>, Option<u32>)> {
    /// With this many variables, their names are in one table.
    const MAX_LISTED: u64 = 75;
    let scope = heap.field(shared, heap.layout.frames.name);
    // A function that has not been compiled has only its name there.
    if heap.type_of(scope) != Some(heap.layout.scope_type) {
        return Some((heap.text(scope), None));
    }
    let variables = u64::from(heap.field(scope, 24u8).integer()?);
    let first = if heap.layout.has_early_position { 48 } else { 32 };
    let after = first + 8 * (variables + if variables < MAX_LISTED { variables } else { 1 });
    let [own, assigned, next] = [0, 16, 24].map(|offset| heap.field(scope, after + offset));
    let position = match heap.layout.has_early_position {
        true => heap.field(scope, 32u8).integer(),
        false => assigned.integer().or(next.integer()),
    };
    Some((heap.text(own).or_else(|| heap.text(assigned)), position))
}
