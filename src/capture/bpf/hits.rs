//! Handlers on their way to the BPF programs, and hits on their way back. `c/hit.h` is the other side.

use bytemuck::{Pod, Zeroable};

use crate::capture::{Event, EventKind, HandlerId, Hit, Value};
use crate::cursor::Cursor;
use crate::units::{Address, Task, Timestamp, Weight};
use crate::unwind::RawStack;

pub const SLOTS: usize = 16;
pub const STEPS: usize = 8;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct WireStep {
    pub offset: i32,
    pub loaded_bytes: u8,
    pub kept_bytes: u8,
    pub is_signed: u8,
    /// One more than the offset, or zero.
    pub index_offset: u8,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct WireFetch {
    pub constant: i64,
    pub operand: i64,
    pub start: u8,
    pub step_count: u8,
    pub index_scale: u8,
    pub test: u8,
    pub text: u8,
    pub length_slot: u8,
    pub max_bytes: u16,
    pub steps: [WireStep; STEPS],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WireHandler {
    pub action: u8,
    pub stack: u8,
    pub fetch_count: u8,
    pub is_go: u8,
    pub is_anywhere: u16,
    pub is_past_return: u16,
    pub fetches: [WireFetch; SLOTS],
}

/// This is the part of a hit between its header and its text.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WireHit {
    pub pid: u32,
    pub tid: u32,
    pub handler: u32,
    pub losses: u32,
    pub weight: u64,
    pub owner: u64,
    pub sp: u64,
    pub name: [u8; 16],
    pub texts: u16,
    pub unreadable: u16,
    pub count: u16,
    pub text_bytes: u16,
    pub values: [u64; SLOTS],
    pub lengths: [u16; SLOTS],
}

/// What the hits that are counted in the kernel have in common.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WireRepeat {
    pub pid: u32,
    pub tid: u32,
    pub handler: u32,
    pub count: u32,
    pub name: [u8; 16],
    pub values: [u64; 4],
}

impl WireRepeat {
    /// Returns one event for all of them, at the time of the hit that they repeat.
    pub fn event(self, first: Timestamp, weight: Weight) -> Event {
        let hit = Hit {
            handler: HandlerId(self.handler),
            weight,
            losses: 0,
            task_stack: None,
            sp: Address(0),
            thread_name: self.name,
            values: self.values.into_iter().take(self.count as usize).map(Value::Word).collect(),
            stack: None,
        };
        Event { time: first, task: Task::new(self.pid, self.tid), kind: EventKind::Hit(hit.into()) }
    }
}

pub fn decode(mut body: Cursor<'_>, stack: Option<Box<RawStack>>) -> Option<(Task, Box<Hit>)> {
    let hit: WireHit = bytemuck::pod_read_unaligned(body.take(size_of::<WireHit>() as u64)?);
    let value = |slot: usize| {
        let (word, length) = (hit.values[slot], hit.lengths[slot]);
        Some(match (hit.texts >> slot & 1 == 1, hit.unreadable >> slot & 1 == 1) {
            (false, false) => Value::Word(word),
            (true, false) => Value::Text(body.take(length.into())?.into()),
            (true, true) => Value::UnreadText { address: Address(word), max_bytes: length },
            (false, true) => Value::Unreadable,
        })
    };
    let values = (0..usize::from(hit.count).min(SLOTS)).map(value).collect::<Option<_>>()?;
    let found = Hit {
        handler: HandlerId(hit.handler),
        weight: Weight(hit.weight),
        losses: hit.losses,
        task_stack: (hit.owner != 0).then_some(Address(hit.owner)),
        sp: Address(hit.sp),
        thread_name: hit.name,
        values,
        stack,
    };
    Some((Task::new(hit.pid, hit.tid), found.into()))
}
