//! Which queue, semaphore or event a suspended task waits on.

use rustc_hash::FxHashMap;

use super::{FrameAddress, Link};
use crate::runtime::python::code::Code;
use crate::runtime::python::holders::{kept_slots, slots};
use crate::runtime::python::objects::Objects;
use crate::runtime::tasks::Primitive;
use crate::runtime::vocabulary::{self, Call, Meaning};
use crate::units::Address;

/// gevent compiles these modules, so their methods have no frames.
const COMPILED: [(&str, Call); 4] = [
    ("gevent._gevent_cqueue.", Call::Queue),
    ("gevent._gevent_c_semaphore.", Call::Semaphore),
    ("gevent._gevent_cevent.", Call::Latch),
    ("gevent._gevent_cgreenlet.", Call::Join),
];

/// Remembers the kind of wait that each code object makes.
#[derive(Default)]
pub struct Primitives(FxHashMap<u64, Option<Call>>);

impl Primitives {
    /// `links` are outermost first. One primitive may be built on another, and the outer is the one that tasks share.
    pub(super) fn awaited(&mut self, objects: &Objects<'_>, links: &[Link]) -> Option<Primitive> {
        let mut innermost = None;
        for link in links {
            let &Link::Python { code, frame: FrameAddress(frame), .. } = link else { continue };
            if let Some(kind) = *self.0.entry(code).or_insert_with(|| kind_of_method(objects, code)) {
                return Some(Primitive {
                    kind,
                    object: Address(object_in(objects, objects.first_local(frame)?)),
                });
            }
            innermost = Some(frame);
        }
        compiled_receiver(objects, innermost?)
    }
}

fn kind_of_method(objects: &Objects<'_>, code: u64) -> Option<Call> {
    let frame = Code::read(objects.layout, objects.memory, code)?.frame(None)?;
    if let Meaning::Wraps(kind) = vocabulary::meaning(&frame.name)? { Some(kind) } else { None }
}

/// From 3.14 on, the low bits of a slot are flags.
fn object_in(objects: &Objects<'_>, slot: u64) -> u64 {
    objects.memory.word(slot, 0u8) & !3
}

/// Finds the object whose method a frame is calling. It follows what the frame's `with` statements keep.
fn compiled_receiver(objects: &Objects<'_>, frame: u64) -> Option<Primitive> {
    const RECEIVER: u64 = 24;
    /// The slots are those of a loop's iterator, a method and its object. Any further ones may be stale.
    const OF_A_CALL: u64 = 3;
    let kept = kept_slots(objects, frame).unwrap_or(0);
    slots(objects, frame, kept + OF_A_CALL)?.skip(kept as usize).find_map(|slot| {
        let held = object_in(objects, slot);
        let is_bound = objects.type_of(held)?.name == "method";
        let object = if is_bound { objects.field(held, RECEIVER) } else { held };
        let class = objects.type_of(object)?;
        let &(_, kind) = COMPILED.iter().find(|(module, _)| class.built_on.starts_with(module))?;
        Some(Primitive { kind, object: Address(object) })
    })
}
