//! What is said of a script's heap.

use crate::runtime::heap::Heap;
use crate::text::{bytes, counted, percent};
use crate::units::{Bytes, Weight};
use crate::warning::Warning;

pub fn summary(heap: &Heap) -> String {
    let total = heap.paths.total();
    let part = |part: Bytes| format!("{} ({})", bytes(part), percent(Weight(part.0).share_of(total)));
    let (garbage, not_reached) = (part(heap.garbage), part(heap.not_reached));
    let references = counted(heap.broken_references, "reference", "references");
    let rest = match (heap.is_estimated, heap.broken_references) {
        (false, _) => format!("{garbage} is garbage, and {not_reached} could not be reached"),
        (true, 0) => {
            format!("{garbage} is garbage or held by C code, and {references} could not be followed")
        }
        (true, _) => format!(
            "{garbage} is garbage or held by C code, and about {not_reached} could not be reached, behind {references}"
        ),
    };
    format!("{} in {}; {rest}", bytes(Bytes(total.0)), counted(heap.objects, "object", "objects"))
}

pub fn on_change(heap: &Heap, is_held_still: bool) -> Option<Warning> {
    let consequence = "so some of what is drawn as garbage may be in use";
    let remedy = "--pause or a core gives an exact picture";
    if heap.has_changed {
        return Some(
            Warning::new(format!("the heap changed while it was read, {consequence}")).remedy(remedy),
        );
    }
    let references = counted(heap.broken_references, "reference", "references");
    let warning = Warning::new(format!("{references} led nowhere, {consequence}"));
    (heap.broken_references > 0).then(|| {
        if is_held_still { warning } else { warning.remedy(format!("if the process was at work, {remedy}")) }
    })
}
