//! A thread's frames, and what their value stacks hold.

use super::code::Code;
use super::layout::list;
use super::objects::Objects;

const MAX_FRAMES: usize = 4096;
pub const MAX_SLOTS: u64 = 64;

/// Returns a thread's frames, leaf first.
pub fn frames(objects: &Objects<'_>, state: u64) -> Vec<u64> {
    let (at, memory) = (&objects.layout.frames, objects.memory);
    let top = memory.word(state, at.top_frame);
    let top = if at.has_c_frames != 0 { memory.word(top, at.c_frame_top) } else { top };
    let has_code =
        |&frame: &u64| objects.type_of(objects.code_of(frame)).is_some_and(|kind| kind.name == "code");
    list(memory, top, at.previous).take(MAX_FRAMES).filter(has_code).collect()
}

pub fn slots(objects: &Objects<'_>, frame: u64, count: u64) -> Option<impl Iterator<Item = u64> + use<>> {
    const HEAP_FRAME_STACK: u8 = 64;
    let (layout, memory) = (objects.layout, objects.memory);
    let start = if layout.frames.has_heap_frames != 0 {
        memory.word(frame, HEAP_FRAME_STACK)
    } else {
        // The number of a code object's variables follows its first line.
        let variables = memory.word(objects.code_of(frame), layout.first_line + 4) as u32;
        objects.first_local(frame)?.wrapping_add(8 * u64::from(variables))
    };
    Some((0..count.min(MAX_SLOTS)).map(move |index| start.wrapping_add(8 * index)))
}

/// From 3.14 on, the low bits of a slot are flags.
pub fn object_in(objects: &Objects<'_>, slot: u64) -> u64 {
    objects.memory.word(slot, 0u8) & !3
}

/// Returns the object in a slot or, if that is a bound method, the object that it is bound to.
pub fn receiver_in(objects: &Objects<'_>, slot: u64) -> Option<u64> {
    /// Methods in Python and in C both have their receiver here.
    const RECEIVER: u64 = 24;
    let object = object_in(objects, slot);
    let kind = objects.type_of(object)?;
    let is_bound = kind.name == "method" || kind.name.starts_with("builtin_");
    Some(if is_bound { objects.field(object, RECEIVER) } else { object })
}

/// Returns how much of the value stack the innermost exception handler keeps. A `with` has one, from when it has been entered.
pub fn kept_slots(objects: &Objects<'_>, frame: u64) -> Option<u64> {
    const EXCEPTION_TABLE: u64 = 40;
    const MAX_BLOCKS: u32 = 20;
    let (layout, memory, code) = (objects.layout, objects.memory, objects.code_of(frame));
    let instruction = u64::from(layout.frames.instruction);
    if layout.frames.has_heap_frames != 0 {
        // The instruction is followed by a line, a number of blocks, a state, and the blocks, which end in their depth.
        let blocks = Some(memory.word(frame, instruction + 8) as u32)
            .filter(|count| (1..=MAX_BLOCKS).contains(count))?;
        return Some(memory.word(frame, instruction + 12 + 12 * u64::from(blocks)) & 0xffff_ffff);
    }
    let table = objects.field(code, EXCEPTION_TABLE);
    let table = memory.bytes(objects.place_of(table, 32), objects.field(table, 16))?;
    depth_at(&table, Code::offset_in_any_copy(layout, memory, code, memory.word(frame, instruction)) / 2)
}

/// Each entry is four numbers: a start, a length, a handler, and twice a depth. They have six bits to a byte, high bits first.
fn depth_at(exception_table: &[u8], instruction: u64) -> Option<u64> {
    let number = |bytes: &[u8]| bytes.iter().fold(0u64, |number, byte| number << 6 | u64::from(byte & 0x3f));
    let numbers = Vec::from_iter(exception_table.split_inclusive(|byte| byte & 0x40 == 0).map(number));
    let covers = |&&[start, length, _, _]: &&[u64; 4]| {
        instruction.checked_sub(start).is_some_and(|within| within < length)
    };
    numbers.as_chunks().0.iter().find(covers).map(|[.., depth]| depth >> 1)
}
