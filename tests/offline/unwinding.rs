//! The unwinder, on stacks of a few words.

use std::sync::Arc;

use flame_profile::arch::Register;
use flame_profile::elf::Binary;
use flame_profile::host::host;
use flame_profile::process::{AddressSpace, Contents};
use flame_profile::units::{Address, BinaryId};
use flame_profile::unwind::{CallGraph, Failure, Unwinder, UserFrame, UserStack};

use crate::fake::{IN_CALLER, IN_LEAF, IN_START, Program, STACK, user_stack};

const UNTABLED: u64 = 3;
const ENDLESS: u64 = 4;
const CIRCULAR: u64 = 5;

struct Bench(Unwinder, AddressSpace);

impl Bench {
    fn new() -> Self {
        let entry = &Program::new().entry;
        let file = std::fs::File::open(&entry.path).unwrap();
        let binary = Binary::new(
            BinaryId(0),
            entry.path.clone(),
            Arc::new(host().own_root().unwrap()),
            Some(file),
            [].into(),
        );
        let mut space = AddressSpace::default();
        space.map(entry.range.clone(), Contents::File(Arc::new(binary), entry.offset));
        Self(Unwinder::new(CallGraph::Auto), space)
    }

    /// The numbers of the functions, leaf first.
    fn unwind(&mut self, stack: &UserStack) -> (Vec<u64>, Result<(), Failure>) {
        let mut frames = Vec::new();
        let outcome = self.0.unwind(stack, false, &self.1, &mut frames);
        let number = |frame| {
            if let UserFrame::File(_, offset) = frame { (offset.0 - 0x1000) / 0x40 } else { u64::MAX }
        };
        (frames.into_iter().map(number).collect(), outcome)
    }
}

#[test]
fn a_cut_stack_does_not_spoil_the_whole_ones_after_it() {
    let mut bench = Bench::new();
    let mut cut = user_stack(IN_LEAF, &[IN_CALLER, 0]);
    cut.memory.may_be_cut = true;
    assert_eq!(bench.unwind(&cut), (vec![2, 1], Err(Failure::StackCut)));
    assert_eq!(bench.unwind(&user_stack(IN_LEAF, &[IN_CALLER, 0, 0, 0, IN_START])), (vec![2, 1, 0], Ok(())));
}

#[test]
fn a_remembered_return_holds_only_while_its_code_is_mapped() {
    let mut bench = Bench::new();
    let stack = user_stack(IN_LEAF, &[IN_CALLER, 0, 0, 0, IN_CALLER, 0, 0, 0, IN_START]);
    for _ in 0..2 {
        assert_eq!(bench.unwind(&stack), (vec![2, 1, 1, 0], Ok(())));
    }
    let before = bench.1.clone();
    bench.1.map(Address(Program::at(1, 0))..Address(Program::at(2, 0)), Contents::Jit);
    assert_eq!(bench.unwind(&stack), (vec![2, u64::MAX], Err(Failure::BrokenFramePointer)));
    bench.1 = before;
    assert_eq!(bench.unwind(&stack), (vec![2, 1, 1, 0], Ok(())));
}

proptest::proptest! {
    #[test]
    fn what_earlier_stacks_taught_changes_no_later_one(changes in proptest::collection::vec((0..33usize, 0..4usize, 25..34usize), 1..40)) {
        let (mut seasoned, mut fresh) = (Bench::new(), Bench::new());
        let whole = [[IN_CALLER, 0, 0, 0].repeat(8), vec![IN_START]].concat();
        for (index, choice, length) in changes {
            let mut changed = whole.clone();
            changed[index] = [IN_CALLER, IN_START, IN_LEAF, 0][choice];
            for words in [&whole, &whole, &changed[..length]] {
                let stack = user_stack(IN_LEAF, words);
                fresh.0 = Unwinder::new(CallGraph::Auto);
                proptest::prop_assert_eq!(seasoned.unwind(&stack), fresh.unwind(&stack));
            }
        }
    }
}

#[test]
fn each_way_to_fail_has_its_name() {
    let mut bench = Bench::new();
    let mut failure = |ip, words: &[u64]| bench.unwind(&user_stack(ip, words)).1.unwrap_err();
    assert_eq!(failure(0x1234, &[IN_START]), Failure::UnmappedCode);
    assert_eq!(failure(IN_LEAF, &[0x1234]), Failure::BadReturnAddress);
    assert_eq!(failure(IN_LEAF, &[0]), Failure::BadReturnAddress);
    assert_eq!(failure(IN_LEAF, &[IN_CALLER]), Failure::OffTheStack);
    assert_eq!(failure(Program::at(UNTABLED, 8), &[IN_START]), Failure::BrokenFramePointer);
    assert_eq!(failure(Program::at(ENDLESS, 0), &[IN_START]), Failure::BadUnwindRule);
    assert_eq!(failure(Program::at(CIRCULAR, 1), &[IN_START]), Failure::NoProgress);
}

#[test]
fn code_without_a_table_finds_its_caller_at_every_instruction() {
    let mut bench = Bench::new();
    let (callers, callers_bp, frame) = ([IN_CALLER, 0, 0, 0, IN_START], 1, [7, 7, 1]);
    // The place in the function, the words that it has pushed, and the word that rbp points to.
    for (within, pushed, bp_word) in
        [(0, 0, None), (1, 1, None), (4, 1, Some(0)), (8, 3, Some(2)), (13, 3, Some(2)), (14, 0, None)]
    {
        let mut stack = user_stack(Program::at(UNTABLED, within), &[&frame[3 - pushed..], &callers].concat());
        stack.registers.set(Register::FP, Some(bp_word.map_or(callers_bp, |word| STACK.0 + 8 * word)));
        assert_eq!(bench.unwind(&stack), (vec![UNTABLED, 1, 0], Ok(())), "at {within}");
    }
}
