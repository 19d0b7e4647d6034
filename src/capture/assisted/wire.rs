//! What the BPF programs and the profiler tell each other. `bpf/shared.h` is the other side.

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use crate::capture::{Event, EventKind};
use crate::cursor::Cursor;
use crate::stack::{RawStack, Registers, StackMemory, UserStack};
use crate::units::{Address, Task, Timestamp, Weight};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub scope: u32,
    pub follow_children: u32,
    pub pid_namespace: u32,
    pub copy_user_stacks: u32,
    pub bytes_per_sample: u64,
}

pub const SCOPE_PROCESSES: u32 = 0;
pub const SCOPE_CGROUP: u32 = 1;
pub const SCOPE_MACHINE: u32 = 2;

const RECORD_PIECE: u32 = 0;
const RECORD_SAMPLE: u32 = 1;

const HAS_USER_STACK: u64 = 1;
const MAY_BE_CUT: u64 = 2;
const CAPPED: u64 = 4;

/// A stack's record, up to its kernel frames.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct StackRecord {
    pid: u32,
    tid: u32,
    weight: u64,
    flags: u64,
    parked_sp: u64,
    registers: [u64; 21],
}

/// One program on one CPU. Its records are in order, among those of the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Writer(u32);

/// Joins the pieces of stacks into events.
#[derive(Default)]
pub struct Decoder {
    unfinished: FxHashMap<Writer, (Timestamp, StackMemory)>,
    /// A stack was too deep to copy in a hardware interrupt.
    pub saw_capped_copy: bool,
}

impl Decoder {
    pub fn decode(&mut self, record: &[u8]) -> Option<Event> {
        let mut body = Cursor(record);
        let (kind, writer, time) = (body.u32()?, Writer(body.u32()?), Timestamp(body.u64()?));
        let (begun, memory) = self.unfinished.entry(writer).or_default();
        if *begun != time {
            // The ring filled up before the rest of that stack.
            (*begun, *memory) = (time, StackMemory::default());
        }
        if kind == RECORD_PIECE {
            memory.push(Address(body.u64()?), body.0);
            return None;
        }
        let mut memory = std::mem::take(memory);
        let record: StackRecord = bytemuck::pod_read_unaligned(body.take(size_of::<StackRecord>() as u64)?);
        memory.may_be_cut = record.flags & MAY_BE_CUT != 0;
        self.saw_capped_copy |= record.flags & CAPPED != 0;
        let user = (record.flags & HAS_USER_STACK != 0).then(|| UserStack {
            registers: Registers::from_pt_regs(&record.registers),
            memory,
            is_32_bit: Registers::is_32_bit(&record.registers),
            parked_sp: (record.parked_sp != 0).then_some(Address(record.parked_sp)),
        });
        let kernel = body.0.as_chunks().0.iter().map(|&word| Address(u64::from_le_bytes(word))).collect();
        let stack = Box::new(RawStack { kernel, user });
        let kind = match kind {
            RECORD_SAMPLE => EventKind::Sample { stack, weight: Weight(record.weight) },
            _ => return None,
        };
        Some(Event { time, task: Task::new(record.pid, record.tid), kind })
    }
}
