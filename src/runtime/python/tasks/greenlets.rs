//! The greenlets that gevent, eventlet and SQLAlchemy run on.

use rustc_hash::FxHashSet;

use super::{Kind, Link, Reading};
use crate::inferior::Inferior;
use crate::runtime::python::layout::list;
use crate::runtime::python::objects::Objects;
use crate::units::{Address, Bytes};

pub const KIND: Kind = Kind { name: "greenlet", noun: "greenlet", state: "suspended", read };

/// From Python 3.12 on, two releases unlink a suspended greenlet's innermost frame from its callers.
pub fn kind_of(objects: &Objects<'_>, module: u64) -> Kind {
    let version = objects.attribute(module, "__version__").and_then(|text| objects.text(text));
    if objects.layout.minor < 12 || !matches!(version.as_deref(), Some("3.0.0" | "3.0.1")) {
        return KIND;
    }
    let read = |objects: &Objects<'_>, greenlet| {
        let mut reading = read(objects, greenlet);
        if let Reading::Suspended { links, .. } = &mut reading {
            links.insert(0, Link::Truncated);
        }
        reading
    };
    Kind { read, ..KIND }
}

/// Returns the module's class, and all that are derived from it.
pub fn types(objects: &Objects<'_>, module: u64) -> Vec<u64> {
    const SUBCLASSES: u64 = 360;
    const MAX_TYPES: usize = 1 << 10;
    let (mut found, mut pending) =
        (FxHashSet::default(), Vec::from_iter(objects.attribute(module, "greenlet")));
    while let Some(class) = pending.pop().filter(|_| found.len() < MAX_TYPES) {
        if found.insert(class) {
            let references = objects.entries(objects.field(class, SUBCLASSES));
            pending
                .extend(references.filter(|&[_, value]| value != 0).map(|[_, weak]| objects.field(weak, 16)));
        }
    }
    found.into_iter().collect()
}

/// Nothing lists the greenlets but the collector, whose lists cannot be followed while the program runs. An object never
/// moves, so a search of the memory finds each one that lives through it.
pub fn instances(inferior: &Inferior, objects: &Objects<'_>, types: &[u64]) -> Vec<u64> {
    const PIECE: Bytes = Bytes::kib(256);
    let Some((&lowest, &highest)) = types.iter().min().zip(types.iter().max()) else { return Vec::new() };
    let (mut found, mut buffer) = (Vec::new(), vec![[0u64; 2]; PIECE.0 as usize / 16]);
    for range in inferior.used_anonymous_memory() {
        for start in (range.start.0..range.end.0).step_by(PIECE.0 as usize) {
            let pairs = &mut buffer[..(range.end.0 - start).min(PIECE.0) as usize / 16];
            if inferior.memory.read(Address(start), bytemuck::cast_slice_mut(pairs)).is_none() {
                continue;
            }
            // Objects are aligned to 16 bytes, and their header ends with their type.
            for (index, &[_, class]) in pairs.iter().enumerate() {
                if class >= lowest && class <= highest && types.contains(&class) {
                    found.push(
                        (start + 16 * index as u64).wrapping_sub(objects.layout.frames.more_header.into()),
                    );
                }
            }
        }
    }
    let live = objects.through(&*inferior.memory);
    found.retain(|&object| state_of(&live, object).is_some());
    found
}

/// Returns the words that have a greenlet's saved state. From release 2 on, they are in a C++ object.
fn state_of(objects: &Objects<'_>, greenlet: u64) -> Option<[u64; 16]> {
    const OWN_BYTES: u64 = 40;
    let kind = objects.type_of(greenlet)?;
    let is_inline = kind.root_size > objects.place_of(0, OWN_BYTES);
    let state = if is_inline { greenlet.wrapping_add(16) } else { objects.field(greenlet, 32) };
    let words = objects.memory.words(state)?;
    // A mere mention of the class is not followed by such an object, which from 3.1 on points back at once.
    let points_back = || objects.memory.words::<40>(state).is_some_and(|all| all.contains(&greenlet));
    (is_inline || words[1] == greenlet || points_back()).then_some(words)
}

/// The layout changes with each release of greenlet and of Python, so the fields are told by what they hold.
fn read(objects: &Objects<'_>, greenlet: u64) -> Reading {
    const MAX_DEPTH: usize = 1 << 12;
    let Some(state) = state_of(objects, greenlet) else { return Reading::Torn };
    let id = format!("{greenlet:#x}");
    let is_a = |object, name| objects.type_of(object).is_some_and(|kind| kind.name == name);
    let Some(top) = state.into_iter().find(|&word| is_a(word, "frame")) else {
        let has_saved_stack = state.array_windows().any(|&[start, stop, copy, saved]| {
            start != 0
                && copy != 0
                && (1..=stop.saturating_sub(start)).contains(&saved)
                && saved < 1 << 26
                && stop - start < 1 << 30
        });
        return match has_saved_stack {
            true => Reading::Suspended { id, links: vec![Link::Native] },
            false => Reading::NotSuspended,
        };
    };
    let first = if objects.layout.frames.has_heap_frames != 0 { top } else { objects.field(top, 24) };
    let mut links = Vec::new();
    for frame in list(objects.memory, first, objects.layout.frames.previous) {
        if objects.is_base_frame(frame) {
            break;
        }
        if links.len() == MAX_DEPTH || !is_a(objects.code_of(frame), "code") {
            links.push(Link::Truncated);
            break;
        }
        links.push(objects.link_of(frame));
    }
    links.reverse();
    Reading::Suspended { id, links }
}
