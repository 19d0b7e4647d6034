//! asyncio's tasks and greenlets. A live program goes on while they are read, so each is read until it is the same twice.

mod asyncio;
mod awaits;
mod greenlets;
mod registry;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::code::Code;
use super::objects::Objects;
use super::primitives::Primitives;
use crate::inferior::Inferior;
use crate::memory::PageCache;
use crate::profile::{Frame, Marker};
use crate::runtime::functions::{CodePosition, Function};
use crate::runtime::{SuspendedTask, TaskList, TaskStack, Tasks};

/// These libraries schedule coroutines without asyncio. Each is given with a module that it always loads.
const UNREAD_LIBRARIES: [(&str, &str); 3] =
    [("trio", "trio"), ("curio", "curio"), ("Twisted", "twisted.internet.reactor")];

/// What one reading of a task has found.
#[derive(PartialEq, Eq)]
enum Reading {
    /// The links are outermost first.
    Suspended { id: String, links: Vec<Link> },
    /// It is on a thread, or has ended.
    NotSuspended,
    /// Its parts do not agree, or it is no task any more.
    Torn,
}

/// One frame of a task, before it is named.
#[derive(PartialEq, Eq)]
enum Link {
    Python {
        code: u64,
        instruction: u64,
        frame: FrameAddress,
    },
    /// A coroutine that Cython has compiled has this name.
    Compiled(String),
    /// A greenlet has no Python frames.
    Native,
    /// An object of this type is awaited, and what that awaits is unknown.
    Opaque(String),
    /// The callers are unknown.
    Truncated,
}

impl Link {
    fn frame(&self) -> Option<u64> {
        if let &Self::Python { frame: FrameAddress(address), .. } = self { Some(address) } else { None }
    }
}

/// A task that has come round to the same instruction in a new frame still reads the same.
#[derive(Clone, Copy, Eq)]
struct FrameAddress(u64);

impl PartialEq for FrameAddress {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

struct Kind {
    name: &'static str,
    noun: &'static str,
    state: &'static str,
    read: fn(&Objects<'_>, u64) -> Reading,
}

/// `objects` reads through a cache, and so serves only for what seldom changes.
pub fn suspended(inferior: &Inferior, objects: &Objects<'_>) -> Result<Tasks> {
    let mut tasks = Tasks::default();
    let (mut scheduled, mut greenlet_types) = (Vec::new(), Vec::new());
    let mut greenlet_kind = greenlets::KIND;
    for (name, module) in objects.modules()? {
        match &*name {
            "asyncio.tasks" => scheduled.extend(registry::tasks_in_sets(inferior, objects, module)?),
            "greenlet" => {
                greenlet_types.extend(greenlets::types(objects, module));
                greenlet_kind = greenlets::kind_of(objects, module);
            }
            _ => tasks.unread.extend(
                UNREAD_LIBRARIES.iter().find(|(_, loaded)| *loaded == name).map(|&(library, _)| library),
            ),
        }
    }
    scheduled.extend(registry::linked_tasks(inferior, objects.layout)?);
    tasks.lists.push(read_all(inferior, objects, &asyncio::KIND, scheduled));
    let greenlets = greenlets::instances(inferior, objects, &greenlet_types);
    tasks.lists.push(read_all(inferior, objects, &greenlet_kind, greenlets));
    Ok(tasks)
}

fn read_all(inferior: &Inferior, objects: &Objects<'_>, kind: &Kind, mut addresses: Vec<u64>) -> TaskList {
    const ROUNDS: usize = 12;
    /// A task's two readings are this few tasks apart, so that a busy one has little time to move.
    const BATCH: usize = 256;
    addresses.sort_unstable();
    addresses.dedup();
    let (mut list, mut codes) = (TaskList::new(kind.noun, Vec::new()), FxHashMap::default());
    let (mut found, mut primitives) = (Vec::new(), Primitives::default());
    let memory = PageCache::new(&*inferior.memory);
    let objects = objects.through(&memory);
    for batch in addresses.chunks(BATCH) {
        let mut unsettled = Vec::from_iter(batch.iter().map(|&address| (address, Reading::Torn, false)));
        for _ in 0..ROUNDS {
            if unsettled.is_empty() {
                break;
            }
            memory.clear();
            unsettled.retain_mut(|(address, last, was_suspended)| {
                let before = std::mem::replace(last, (kind.read)(&objects, *address));
                *was_suspended |= matches!(last, Reading::Suspended { .. });
                match last {
                    _ if before != *last => true,
                    Reading::Torn => true,
                    Reading::NotSuspended => *was_suspended,
                    Reading::Suspended { id, links } => {
                        let Some(frames) = frames(&objects, links, &mut codes) else { return true };
                        let is_a_gap = |link: &Link| matches!(link, Link::Opaque(_) | Link::Truncated);
                        list.partial += u64::from(links.iter().any(is_a_gap));
                        let task = SuspendedTask {
                            kind: kind.name,
                            id: std::mem::take(id),
                            state: kind.state.into(),
                            stack: TaskStack::Named(frames),
                        };
                        let addresses = Vec::from_iter(links.iter().filter_map(Link::frame));
                        found.push((task, primitives.awaited(&objects, &addresses)));
                        false
                    }
                }
            });
        }
        list.missed += unsettled.len() as u64;
    }
    found.sort_by(|(one, _), (other, _)| (one.id.len(), &one.id).cmp(&(other.id.len(), &other.id)));
    (list.found, list.awaited) = found.into_iter().unzip();
    list
}

/// Returns them leaf first. `known` has the frames that have been named, by code and instruction.
fn frames(
    objects: &Objects<'_>,
    links: &[Link],
    known: &mut FxHashMap<[u64; 2], Option<Frame>>,
) -> Option<Vec<Frame>> {
    let mut frames = Vec::new();
    for link in links.iter().rev() {
        frames.extend(match link {
            &Link::Python { code, instruction, .. } => match known.get(&[code, instruction]) {
                Some(frame) => frame.clone(),
                None => {
                    let Objects { layout, memory, .. } = *objects;
                    let read = Code::read(layout, memory, code)?;
                    let frame = read.frame(read.line_of(layout, memory, code, instruction));
                    known.entry([code, instruction]).or_insert(frame).clone()
                }
            },
            Link::Compiled(name) => Some(Function::in_c(name.clone()).frame(CodePosition::Unknown)),
            Link::Native => Some(Marker::NativeCode.into()),
            Link::Opaque(name) => Some(Frame::unread(&format!("await of {name}"))),
            Link::Truncated => Some(Marker::Truncated.into()),
        });
    }
    Some(frames)
}

impl Objects<'_> {
    fn link_of(&self, frame: u64) -> Link {
        let instruction = self.memory.word(frame, self.layout.frames.instruction);
        // Until 3.10 the field has 32 bits.
        let mask = if self.layout.frames.has_heap_frames != 0 { u32::MAX.into() } else { u64::MAX };
        Link::Python {
            code: self.code_of(frame),
            instruction: instruction & mask,
            frame: FrameAddress(frame),
        }
    }
}
