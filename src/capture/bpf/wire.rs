//! What the BPF programs and the profiler tell each other. `c/shared.h` is the other side.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::hits;
use crate::arch::native;
use crate::capture::{Event, EventKind, Reason, Scheduling, Wait};
use crate::cursor::Cursor;
use crate::sys::walker::ScriptEntry;
use crate::units::{Address, Task, Timestamp, Weight};
use crate::unwind::{Parked, RawStack};

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Settings {
    pub scope: u32,
    pub follow_children: u32,
    pub pid_namespace: u32,
    pub copy_user_stacks: u32,
    pub times_waits: u64,
    pub tick_allowance_ns: u32,
    pub max_credit_ns: u32,
    pub counts_events: u32,
    pub own_pid: u32,
    pub period: u64,
    pub hits_per_window: u32,
    pub hits_in_a_burst: u32,
    pub sampled_per_window: u32,
    pub file_kinds: u32,
    pub tracks_frees: u16,
    pub times_io: u16,
    pub names_files: u32,
    pub max_shift: u32,
    pub first_spare: u32,
    pub spares: u32,
    pub ring_tries: u32,
    pub nmi_budget_ns: u64,
    pub interval_ns: u64,
    pub ring_can_grow: u32,
    pub counts_repeats: u16,
    pub has_quota: u16,
    pub has_thread_table: u64,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Switches {
    pub in_nmi: u64,
    pub timing: u64,
    pub probing: u64,
}

pub const SCOPE_PROCESSES: u32 = 0;
pub const SCOPE_CGROUP: u32 = 1;
pub const SCOPE_MACHINE: u32 = 2;

pub const LOST_SAMPLES: u32 = 0;
pub const LOST_WAIT_NS: u32 = 1;
pub const LOST_HITS: u32 = 2;
pub const LOST_HIT_WEIGHT: u32 = 3;
pub const UNSAMPLED_HITS: u32 = 4;
pub const MISSED_SWITCHES: u32 = 5;
pub const TIMED_PERIOD_NS: u32 = 6;
pub const TIMED_PERIODS: u32 = 7;
pub const MISSED_TICKS: u32 = 8;
pub const PROGRAM_NS: u32 = 9;
pub const TICKS: u32 = 10;
pub const TICK_DELAY_NS: u32 = 11;
pub const NMIS: u32 = 12;
pub const SWITCHES: u32 = 13;
pub const KERNEL_HITS: u32 = 14;
pub const USER_HITS: u32 = 15;
pub const OVERFLOWS: u32 = 16;
pub const PASSED_OVER: u32 = 17;

const RECORD_PIECE: u32 = 0;
const RECORD_SAMPLE: u32 = 1;
const RECORD_WAIT: u32 = 2;
const RECORD_WAKER: u32 = 3;
const RECORD_STACK_OF_HIT: u32 = 5;
const RECORD_HIT: u32 = 6;
const RECORD_SCRIPT: u32 = 7;
const RECORD_NEEDS_ROOM: u32 = 8;
const RECORD_IN_DRAW: u32 = 9;

const HAS_USER_STACK: u32 = 1;
const MAY_BE_CUT: u32 = 2;
const CAPPED: u32 = 4;
const ON_CPU: u32 = 8;
const SCRIPT_IS_CUT: u32 = 32;
const REGISTERS_ARE_UNSAVED: u32 = 64;
const ON_SAME_FUTEX: u32 = 256;

const HEADER_BYTES: u64 = 16;

/// A stack's record, between its header and its kernel frames.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct StackRecord {
    pub pid: u32,
    pub tid: u32,
    pub weight: u64,
    pub since: u64,
    pub lost_ns: u64,
    pub woken_pid: u32,
    pub woken_tid: u32,
    pub reason: u32,
    pub flags: u32,
    pub goroutine_sp: u64,
    pub system_sp: u64,
    pub registers: native::SavedRegisters,
}

impl StackRecord {
    /// `stack` has what was copied of the user's memory.
    fn parse(mut body: Cursor<'_>, stack: &mut RawStack) -> Option<Self> {
        let record: Self = bytemuck::pod_read_unaligned(body.take(size_of::<Self>() as u64)?);
        let user = stack.user.get_or_insert_default();
        user.registers = native::from_saved(&record.registers);
        user.memory.may_be_cut = record.flags & MAY_BE_CUT != 0;
        user.is_script_cut = record.flags & SCRIPT_IS_CUT != 0;
        user.script.truncate(if user.is_script_cut { 0 } else { usize::MAX });
        user.are_registers_unsaved = record.flags & REGISTERS_ARE_UNSAVED != 0;
        user.is_32_bit = native::is_32_bit(&record.registers);
        let [goroutine, system] =
            [record.goroutine_sp, record.system_sp].map(|sp| (sp != 0).then_some(Address(sp)));
        user.parked = Parked { goroutine, system };
        stack.user.take_if(|_| record.flags & HAS_USER_STACK == 0);
        stack.kernel.extend(body.0.as_chunks().0.iter().map(|&word| Address(u64::from_le_bytes(word))));
        Some(record)
    }

    fn task(&self) -> Task {
        Task::new(self.pid, self.tid)
    }

    fn since(&self) -> Option<Timestamp> {
        (self.since != 0).then_some(Timestamp(self.since))
    }

    fn reason(&self) -> Reason {
        match self.reason {
            2 => Reason::Disk,
            3 => Reason::Runnable,
            _ => Reason::Sleep,
        }
    }
}

/// The user of one workspace. Its records are in order, among those of the others.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Writer(u32);

#[derive(Default)]
struct Unfinished {
    time: Timestamp,
    stack: Option<Box<RawStack>>,
    /// The stack awaits only its hit.
    is_whole: bool,
}

/// Joins the pieces of stacks into events.
#[derive(Default)]
pub struct Decoder {
    unfinished: FxHashMap<Writer, Unfinished>,
    /// A stack was too deep or too slow to copy in a hardware interrupt.
    pub saw_capped_copy: bool,
    /// A stack was too deep for the first ring.
    pub needs_room: bool,
    pub stacks: u64,
    /// The longest time that a shorter wait has stood for.
    pub sampled_below: Option<Duration>,
}

impl Decoder {
    pub fn decode(&mut self, record: &[u8], events: &mut Vec<Event>) -> Option<()> {
        let mut body = Cursor(record);
        let (kind, writer, time) = (body.u32()?, Writer(body.u32()?), Timestamp(body.u64()?));
        if kind == RECORD_NEEDS_ROOM {
            self.needs_room = true;
            return Some(());
        }
        if kind == RECORD_IN_DRAW {
            let task = Task::new(body.u32()?, body.u32()?);
            let change = match body.u64()? {
                0 => Scheduling::PassedOver,
                nanos => Scheduling::WaitInDraw(Duration::from_nanos(nanos)),
            };
            events.push(Event { time, task, kind: change.into() });
            return Some(());
        }
        let Unfinished { time: begun, stack: unfinished, is_whole } =
            self.unfinished.entry(writer).or_default();
        if *begun != time {
            // The ring filled up before the rest of that stack, or it lost its draw.
            (*begun, *unfinished, *is_whole) = (time, None, false);
        }
        if kind == RECORD_HIT {
            let (task, hit) = hits::decode(body, unfinished.take().filter(|_| std::mem::take(is_whole)))?;
            events.push(Event { time, task, kind: EventKind::Hit(hit) });
            return Some(());
        }
        if let RECORD_PIECE | RECORD_SCRIPT = kind {
            let user = unfinished.get_or_insert_with(RawStack::spare).user.get_or_insert_default();
            let entries = body.0.chunks_exact(size_of::<ScriptEntry>());
            match kind {
                RECORD_PIECE => user.memory.push(Address(body.u64()?), body.0),
                _ => user.script.extend(entries.map(bytemuck::pod_read_unaligned::<ScriptEntry>)),
            }
            return Some(());
        }
        let mut stack = unfinished.take().unwrap_or_else(RawStack::spare);
        let record = StackRecord::parse(body, &mut stack)?;
        self.stacks += 1;
        self.saw_capped_copy |= record.flags & CAPPED != 0;
        let mut push = |task, kind| events.push(Event { time, task, kind });
        if record.lost_ns > 0 {
            push(record.task(), Scheduling::Lost(Duration::from_nanos(record.lost_ns)).into());
        }
        match (kind, record.since()) {
            (RECORD_SAMPLE, _) => {
                push(record.task(), EventKind::Sample { stack, weight: Weight(record.weight) })
            }
            (RECORD_WAIT, Some(since)) => {
                let stands_for =
                    Some(Duration::from_nanos(record.weight)).filter(|&weight| weight != time.since(since));
                self.sampled_below = self.sampled_below.max(stands_for);
                let wait = Wait { since, reason: record.reason(), stack: Some(stack), stands_for };
                push(record.task(), Scheduling::Waited(wait).into());
            }
            (RECORD_STACK_OF_HIT, _) => (*unfinished, *is_whole) = (Some(stack), true),
            (RECORD_WAIT, None) => push(record.task(), Scheduling::FirstResumed(stack).into()),
            (RECORD_WAKER, handed_over_at) => {
                if let Some(user) = &mut stack.user {
                    user.handed_over_at = handed_over_at;
                    user.wakes_same_futex = record.flags & ON_SAME_FUTEX != 0;
                }
                push(
                    Task::new(record.woken_pid, record.woken_tid),
                    Scheduling::WokenBy(record.task(), stack).into(),
                );
            }
            _ => return None,
        }
        Some(())
    }
}

/// A thread as the task iterator found it.
pub struct Listed {
    pub task: Task,
    pub time: Timestamp,
    pub is_on_cpu: bool,
    pub switches: u64,
    /// This is absent if it has not left a CPU since timing began.
    pub since: Option<Timestamp>,
    pub reason: Reason,
    pub lost: Duration,
    pub thread_pointer: Address,
    /// Without its user memory.
    pub stack: Box<RawStack>,
}

pub fn listing(bytes: &[u8]) -> Vec<Listed> {
    let mut rest = Cursor(bytes);
    let next = || {
        let (_kind, size, time) = (rest.u32()?, rest.u32()?, Timestamp(rest.u64()?));
        let body = Cursor(rest.take(u64::from(size).checked_sub(HEADER_BYTES)?)?);
        let mut stack = Box::default();
        let record = StackRecord::parse(body, &mut stack)?;
        Some(Listed {
            task: record.task(),
            time,
            is_on_cpu: record.flags & ON_CPU != 0,
            switches: record.weight,
            since: record.since(),
            reason: record.reason(),
            lost: Duration::from_nanos(record.lost_ns),
            thread_pointer: Address(u64::from(record.woken_tid) << 32 | u64::from(record.woken_pid)),
            stack,
        })
    };
    std::iter::from_fn(next).collect()
}
