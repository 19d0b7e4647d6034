//! What is written to a ring is what is decoded, wherever the ring wraps.

use bytemuck::Zeroable;
use flame_profile::arch::{Register, Registers, native};
use flame_profile::capture::bpf::wire::Decoder;
use flame_profile::capture::perf_event::decode::{self, EventId, Record};
use flame_profile::capture::{Event, EventKind, Reason, Scheduling};
use flame_profile::procfs::maps::MapEntry;
use flame_profile::units::{Address, FileKey, FileOffset, Pid, Task, Tid, Timestamp, Weight};
use flame_profile::unwind::{RawStack, StackMemory, UserStack};
use proptest::collection::vec;
use proptest::prelude::*;

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((text.len() + 1).next_multiple_of(8), 0);
    bytes
}

const TASK: Task = Task { pid: Pid(7), tid: Tid(9) };

/// As `perf_event_open(2)` lays a record out.
fn encoded(kind: u32, flags: u16, time: u64, fields: &[Vec<u8>]) -> Vec<u8> {
    let identity = words(&[pair(7, 9), time, 42]);
    let body = if kind == 9 { [identity, fields.concat()] } else { [fields.concat(), identity] }.concat();
    [&kind.to_le_bytes()[..], &flags.to_le_bytes(), &(body.len() as u16 + 8).to_le_bytes(), &body].concat()
}

fn event(time: u64, task: Task, kind: EventKind) -> Option<Record> {
    Some(Record::Event { event: Event { time: Timestamp(time), task, kind }, writer: TASK, id: EventId(42) })
}

/// The order is that of the kernel's `perf_regs.h`, and the numbers are DWARF's.
fn registers_in_perfs_order() -> Vec<Register> {
    let numbers = if cfg!(target_arch = "x86_64") {
        // ax, bx, cx, dx, si, di, bp, sp, ip, then r8 to r15.
        Vec::from_iter([0, 3, 2, 1, 4, 5, 6, 7, 16].into_iter().chain(8..16))
    } else {
        // x0 to x30, sp, pc.
        Vec::from_iter(0..33)
    };
    numbers.into_iter().map(|number| native::register(number).unwrap()).collect()
}

fn sample(
    time: u64,
    kernel: Vec<u64>,
    user: Option<(Vec<u64>, Vec<u64>, usize)>,
) -> (Vec<u8>, Option<Record>) {
    const KERNEL_CONTEXT: u64 = -128i64 as u64;
    let mut fields = vec![words(&[kernel.len() as u64 + 1, KERNEL_CONTEXT]), words(&kernel)];
    let user = user.map(|(values, stack, stale)| {
        let room = 8 * (stack.len() + stale) as u64;
        fields.extend([
            words(&[2]),
            words(&values),
            words(&[room]),
            words(&stack),
            vec![0xee; 8 * stale],
            words(&[8 * stack.len() as u64]),
        ]);
        let registers = Registers::from_iter(registers_in_perfs_order().into_iter().zip(values));
        let mut memory = StackMemory::new(registers.sp(), &words(&stack));
        memory.may_be_cut = true;
        UserStack { registers, memory, ..UserStack::default() }
    });
    if user.is_none() {
        fields.push(words(&[0, 0]));
    }
    let stack =
        Box::new(RawStack { kernel: kernel.into_iter().map(Address).collect(), user, ..RawStack::default() });
    (encoded(9, 0, time, &fields), event(time, TASK, EventKind::Sample { stack, weight: Weight::ONE }))
}

pub fn any_record() -> impl Strategy<Value = Vec<u8>> {
    any_meaningful_record().prop_map(|record| record.0)
}

/// A record's bytes, and what they mean.
#[derive(Debug)]
struct Meaningful(Vec<u8>, Option<Record>);

fn any_meaningful_record() -> impl Strategy<Value = Meaningful> {
    let user = proptest::option::of((
        vec(1..1u64 << 47, registers_in_perfs_order().len()),
        vec(any::<u64>(), 0..40),
        1..9usize,
    ));
    let fields =
        (0..9, any::<u64>(), "[a-z/ ]{1,30}", vec(0xffff << 48..0xffff_ffff_ff00_0000u64, 0..9), user);
    fields.prop_map(|(choice, time, text, kernel, user)| {
        let (bytes, record) = match choice {
            0 => {
                let (range, file) = (Address(0x1000)..Address(0x4000), FileKey::new(8, 1, 99));
                let entry = MapEntry {
                    range,
                    offset: FileOffset(0x2000),
                    file,
                    path: format!("/x{text}").into(),
                    executable: true,
                };
                let fields = [
                    words(&[pair(7, 9), 0x1000, 0x3000, 0x2000, pair(8, 1), 99, 0, 0]),
                    padded(&format!("/x{text}")),
                ];
                (encoded(10, 0, time, &fields), event(time, TASK, EventKind::Mmap(entry.into())))
            }
            1 => (
                encoded(3, 0, time, &[words(&[pair(7, 9)]), padded(&text)]),
                event(time, TASK, EventKind::Comm(text)),
            ),
            2 => (
                encoded(3, 1 << 13, time, &[words(&[pair(7, 9)]), padded(&text)]),
                event(time, TASK, EventKind::Exec { name: text }),
            ),
            3 => (
                encoded(7, 0, time, &[words(&[pair(20, 7), pair(21, 9), time])]),
                event(time, Task::new(20, 21), EventKind::Fork { parent: TASK }),
            ),
            4 => (
                encoded(2, 0, time, &[words(&[42, 5])]),
                Some(Record::Lost { count: 5, time: Timestamp(time) }),
            ),
            5 => (encoded(5, 0, time, &[words(&[time, 42, 42])]), Some(Record::Throttled)),
            6 => (encoded(999, 0, time, &[padded(&text)]), None),
            7 => (
                encoded(14, 3 << 13, time, &[]),
                event(time, TASK, Scheduling::Left(Reason::Runnable).into()),
            ),
            _ => sample(time, kernel, user),
        };
        Meaningful(bytes, record)
    })
}

/// The records in which assisted capture sends one stack.
pub fn in_pieces(writer: u32, time: u64, stack: &[u64]) -> Vec<Vec<u8>> {
    let pieces = stack
        .chunks(3)
        .zip(0..)
        .map(|(piece, index)| words(&[&[pair(0, writer), time, 0x1000 + 24 * index], piece].concat()));
    let header = [pair(1, writer), time, pair(7, writer), 2, 0, 0, 0, pair(0, 1), 0, 0];
    pieces.chain([words(&[&header[..], &native::SavedRegisters::zeroed(), &[time]].concat())]).collect()
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn records_survive_a_wrap_at_any_word(records in vec(any_meaningful_record(), 0..12), wrap: prop::sample::Index) {
        let bytes: Vec<u8> = records.iter().flat_map(|record| record.0.clone()).collect();
        let (first, second) = bytes.split_at(8 * wrap.index(bytes.len() / 8 + 1));
        let mut decoded = Vec::new();
        decode::split(first, second, &mut Vec::new(), |record| decoded.push(decode::record(record)));
        prop_assert_eq!(decoded, Vec::from_iter(records.into_iter().map(|record| record.1)));
    }

    #[test]
    fn a_ring_that_ends_within_a_record_gives_those_before(records in vec(any_record(), 1..6), missing in 1..24usize) {
        let bytes = records.concat();
        let mut found = Vec::new();
        decode::split(&bytes[..bytes.len() - missing], &[], &mut Vec::new(), |record| found.push(record.to_vec()));
        prop_assert_eq!(&found[..], &records[..records.len() - 1]);
    }

    #[test]
    fn pieces_from_several_cpus_join_their_own_stacks(stacks in vec(vec(any::<u64>(), 1..12), 1..5), seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        // Each CPU first sends part of a stack that the ring had no room to finish.
        let abandoned = |writer| in_pieces(writer, 1, &[0xbad; 20]).into_iter().take(6);
        let mut queues: Vec<_> = stacks.iter().zip(0..).map(|(stack, writer)| abandoned(writer).chain(in_pieces(writer, 2, stack))).collect();
        let (mut decoder, mut finished) = (Decoder::default(), 0);
        while finished < stacks.len() {
            let mut events = Vec::new();
            queues[random.usize(..stacks.len())].next().and_then(|record| decoder.decode(&record, &mut events));
            let Some(event) = events.pop() else { continue };
            let EventKind::Sample { stack, weight } = event.kind else { panic!("not a sample") };
            prop_assert_eq!((weight, stack.kernel), (Weight(2), vec![Address(2)]));
            prop_assert_eq!(stack.user.unwrap().memory, StackMemory::new(Address(0x1000), &words(&stacks[event.task.tid.0 as usize])));
            finished += 1;
        }
    }
}
