//! The bytes of a perf ring, as records and then as events.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use perf_event_open_sys::bindings::*;

use crate::arch::{Registers, native};
use crate::capture::{Event, EventKind, Reason, Scheduling};
use crate::cursor::Cursor;
use crate::procfs::maps::MapEntry;
use crate::text::{printable, until_nul};
use crate::units::{Address, FileKey, FileOffset, Task, Timestamp, Weight};
use crate::unwind::{RawStack, UserStack};

const HEADER_BYTES: usize = 8;
/// The task, time and event id that end every record but a sample.
const TRAILER_BYTES: usize = 24;

/// The kernel's number for an event that we opened; the copies that children inherit share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EventId(pub u64);

#[derive(Debug, PartialEq, Eq)]
pub enum Record {
    /// `writer` is the thread that was running; it differs from the event's task in a birth.
    Event {
        event: Event,
        writer: Task,
        id: EventId,
    },
    Lost {
        count: u64,
        time: Timestamp,
    },
    Throttled,
}

/// Calls `each` on every record in a ring's unread bytes, which wrap from `first` to `second`.
pub fn split<'a>(
    mut first: &'a [u8],
    mut second: &'a [u8],
    joined: &mut Vec<u8>,
    mut each: impl FnMut(&[u8]),
) {
    loop {
        if first.is_empty() {
            first = std::mem::take(&mut second);
        }
        // Records are aligned to eight bytes, so a header never wraps.
        let Some(&[.., low, high]) = first.first_chunk::<HEADER_BYTES>() else { return };
        let size = usize::from(u16::from_le_bytes([low, high]));
        if size < HEADER_BYTES {
            return;
        }
        if let Some(record) = first.split_off(..size) {
            each(record);
        } else {
            let Some(rest) = second.split_off(..size - first.len()) else { return };
            joined.clear();
            joined.extend_from_slice(std::mem::take(&mut first));
            joined.extend_from_slice(rest);
            each(joined);
        }
    }
}

/// Returns `None` for a record that is of no use to us, or is malformed.
pub fn record(bytes: &[u8]) -> Option<Record> {
    weighed_record(bytes, Some(Weight::ONE))
}

/// Without a `weight`, each sample has its own period.
pub fn weighed_record(bytes: &[u8], weight: Option<Weight>) -> Option<Record> {
    let mut body = Cursor(bytes);
    let (kind, flags, _size) = (body.u32()?, u32::from(body.u16()?), body.u16()?);
    if kind == PERF_RECORD_SAMPLE {
        let (task, time, id) = identity(&mut body)?;
        let weight = weight.or_else(|| body.u64().map(Weight))?;
        let kind = EventKind::Sample { stack: stack(&mut body)?, weight };
        return Some(Record::Event { event: Event { time, task, kind }, writer: task, id });
    }
    let (fields, trailer) = body.0.split_last_chunk::<TRAILER_BYTES>()?;
    let (writer, time, id) = identity(&mut Cursor(trailer))?;
    let mut body = Cursor(fields);
    let (task, kind) = match kind {
        PERF_RECORD_MMAP2 => (task(&mut body)?, EventKind::Mmap(Box::new(mapping(&mut body)?))),
        PERF_RECORD_COMM => {
            let (task, name) = (task(&mut body)?, printable(until_nul(body.0)));
            let is_exec = flags & PERF_RECORD_MISC_COMM_EXEC != 0;
            (task, if is_exec { EventKind::Exec { name } } else { EventKind::Comm(name) })
        }
        PERF_RECORD_FORK | PERF_RECORD_EXIT => {
            let (pid, parent_pid, tid, parent_tid) = (body.u32()?, body.u32()?, body.u32()?, body.u32()?);
            let parent = Task::new(parent_pid, parent_tid);
            (
                Task::new(pid, tid),
                if kind == PERF_RECORD_FORK { EventKind::Fork { parent } } else { EventKind::Exit },
            )
        }
        PERF_RECORD_SWITCH | PERF_RECORD_SWITCH_CPU_WIDE => {
            let change =
                match (flags & PERF_RECORD_MISC_SWITCH_OUT, flags & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT) {
                    (0, _) => Scheduling::Resumed,
                    (_, 0) => Scheduling::Left(Reason::Sleep),
                    _ => Scheduling::Left(Reason::Runnable),
                };
            (writer, change.into())
        }
        PERF_RECORD_LOST => return body.u64().and(body.u64()).map(|count| Record::Lost { count, time }),
        PERF_RECORD_THROTTLE => return Some(Record::Throttled),
        _ => return None,
    };
    Some(Record::Event { event: Event { time, task, kind }, writer, id })
}

fn task(body: &mut Cursor<'_>) -> Option<Task> {
    Some(Task::new(body.u32()?, body.u32()?))
}

fn identity(body: &mut Cursor<'_>) -> Option<(Task, Timestamp, EventId)> {
    Some((task(body)?, Timestamp(body.u64()?), EventId(body.u64()?)))
}

fn mapping(body: &mut Cursor<'_>) -> Option<MapEntry> {
    let (start, length, offset) = (body.u64()?, body.u64()?, FileOffset(body.u64()?));
    let file = FileKey::new(body.u32()?, body.u32()?, body.u64()?);
    let (_generation, _protection, _flags) = (body.u64()?, body.u32()?, body.u32()?);
    let path = match until_nul(body.0) {
        b"//anon" => Default::default(),
        path => OsStr::from_bytes(path).into(),
    };
    Some(MapEntry {
        range: Address(start)..Address(start.checked_add(length)?),
        offset,
        file,
        path,
        executable: true,
    })
}

fn stack<'a>(body: &mut Cursor<'a>) -> Option<Box<RawStack>> {
    let depth = body.u64()?;
    let (chain, _) = body.take(depth.checked_mul(8)?)?.as_chunks();
    let addresses = |chain: &'a [[u8; 8]]| {
        chain
            .iter()
            .map(|&word| u64::from_le_bytes(word))
            .filter(|&word| word < PERF_CONTEXT_MAX)
            .map(Address)
    };
    let user_part = chain.iter().position(|&word| u64::from_le_bytes(word) == PERF_CONTEXT_USER);
    let (in_kernel, in_user) = chain.split_at(user_part.unwrap_or(chain.len()));
    let mut stack = RawStack::spare();
    let UserStack { mut memory, mut return_addresses, .. } = stack.user.take().unwrap_or_default();
    stack.kernel.extend(addresses(in_kernel));
    return_addresses.extend(addresses(in_user).skip(1));
    let abi = body.u64()?;
    if abi == u64::from(PERF_SAMPLE_REGS_ABI_NONE) {
        return Some(stack);
    }
    let mut registers = Registers::default();
    for register in native::PERF_ORDER {
        registers.set(register, Some(body.u64()?));
    }
    // The kernel's workers for io_uring are threads of the process that never run its code.
    if registers.ip() == Address(0) && registers.sp() == Address(0) {
        return Some(stack);
    }
    let room = body.u64()?;
    let copy = body.take(room)?;
    let valid = if room == 0 { 0 } else { body.u64()? };
    memory.push(registers.sp(), Cursor(copy).take(valid)?);
    // The copy also ends at a page that is not resident, so even a short one may be cut.
    memory.may_be_cut = true;
    let is_32_bit = abi == u64::from(PERF_SAMPLE_REGS_ABI_32);
    stack.user = Some(UserStack { registers, memory, return_addresses, is_32_bit, ..UserStack::default() });
    Some(stack)
}
