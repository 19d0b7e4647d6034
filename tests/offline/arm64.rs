//! arm64's frames and instructions, on any machine. `fixtures/frames-arm64.s` has the functions.

use std::ops::Range;
use std::sync::Arc;

use flame_profile::arch::{self, Processor, Register, Registers, ThreadLocalAccess};
use flame_profile::elf::{Binary, SymbolTable};
use flame_profile::host::host;
use flame_profile::process::{AddressSpace, Contents};
use flame_profile::runtime::threads::first_loaded_by;
use flame_profile::units::{Address, BinaryId, Bytes, FileOffset, LinkAddress};
use flame_profile::unwind::{
    CallGraph, CodeFile, Failure, StackMemory, Unwinder, UserFrame, UserStack, step_out,
};

/// These are in order of address.
const SYMBOLS: &str = "_start caller leaf by_frame_pointer signing untabled never_returns stub sigreturn musl_clone exits \
                       by_descriptor by_getter by_slot by_offset slot";
const LOADED_AT: u64 = 0xffff_8000_0000;
const GENERATED: u64 = 0xffff_7000_0000;
const STACK: u64 = 0xffff_f000_0000;
const SIGNATURE: u64 = 0x005a << 48;
const JUNK: u64 = 7;

struct Program {
    binary: Arc<Binary>,
    space: AddressSpace,
    unwinder: Unwinder,
}

impl Program {
    fn new() -> Self {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/frames-arm64.elf");
        let (root, file) = (Arc::new(host().own_root().unwrap()), std::fs::File::open(path).unwrap());
        let binary = Arc::new(Binary::new(BinaryId(0), path.into(), root, Some(file), [].into()));
        let mut space = AddressSpace::default();
        space.map(
            Address(LOADED_AT)..Address(LOADED_AT + 0x1000),
            Contents::File(binary.clone(), FileOffset(0)),
        );
        space.map(Address(GENERATED)..Address(GENERATED + 0x1000), Contents::Jit);
        Self { binary, space, unwinder: Unwinder::new(CallGraph::Auto) }
    }

    fn symbol(&self, name: &str) -> LinkAddress {
        SymbolTable::address_of(self.binary.elf().unwrap(), name.as_bytes()).unwrap()
    }

    fn function(&self, name: &str) -> Range<LinkAddress> {
        self.symbol(name)
            ..self.symbol(SYMBOLS.split_whitespace().skip_while(|other| *other != name).nth(1).unwrap())
    }

    /// Gives the address of a function's instruction, in the process.
    fn at(&self, name: &str, instruction: u64) -> u64 {
        LOADED_AT + self.binary.elf().unwrap().locate(self.symbol(name)).unwrap().0.0 + 4 * instruction
    }

    /// The frame of `caller`, under `_start`.
    fn outermost(&self) -> [u64; 4] {
        [0, self.at("_start", 1), JUNK, JUNK]
    }

    fn in_caller(&self) -> u64 {
        self.at("caller", 3)
    }

    /// Returns the frames, leaf first. The second walk takes the short cuts that the first has taught.
    fn walk(&mut self, stack: &UserStack) -> (String, Result<(), Failure>) {
        let [first, second] = [(); 2].map(|()| {
            let mut frames = Vec::new();
            let outcome = self.unwinder.unwind(stack, false, &self.space, &mut frames);
            let name = |frame| match frame {
                UserFrame::File(_, offset) => {
                    let place = self.binary.link_address(offset).unwrap();
                    SYMBOLS.split_whitespace().rfind(|name| self.symbol(name) <= place).unwrap()
                }
                UserFrame::Jit(_) => "generated",
                UserFrame::Unmapped => "unknown",
            };
            (Vec::from_iter(frames.into_iter().map(name)).join(" "), outcome)
        });
        assert_eq!(first, second);
        first
    }

    #[track_caller]
    fn assert_whole(&mut self, stack: &UserStack, frames: &str) {
        assert_eq!(self.walk(stack), (frames.into(), Ok(())), "at {:x}", stack.registers.ip().0);
    }
}

fn word(index: u64) -> u64 {
    STACK + 8 * index
}

fn stack(ip: u64, link: Option<u64>, frame_pointer: Option<u64>, words: &[&[u64]]) -> UserStack {
    let mut registers = Registers::new(Address(ip), Address(STACK), frame_pointer);
    registers.set(Register::LINK, link);
    let memory = StackMemory::new(Address(STACK), bytemuck::cast_slice(&words.concat()));
    UserStack { processor: Processor::Aarch64, registers, memory, ..UserStack::default() }
}

#[test]
fn a_leaf_has_its_caller_in_the_link_register() {
    let mut program = Program::new();
    let (link, outermost) = (Some(program.in_caller()), program.outermost());
    program
        .assert_whole(&stack(program.at("leaf", 1), link, Some(STACK), &[&outermost]), "leaf caller _start");
    for instruction in 0..4 {
        let in_stub = stack(program.at("stub", instruction), link, Some(STACK), &[&outermost]);
        program.assert_whole(&in_stub, "stub caller _start");
    }
}

#[test]
fn prologues_and_epilogues_find_their_caller_at_every_instruction() {
    let mut program = Program::new();
    let (back, outermost) = (program.in_caller(), program.outermost());
    let cases: [(_, _, &[_]); 2] = [
        // Each instruction has the words of the frame so far, and whether a call has taken the link register.
        ("caller", [JUNK, back, JUNK, JUNK], &[(0, false), (4, false), (4, false), (4, true), (0, false)]),
        (
            "untabled",
            [JUNK, JUNK, JUNK, back],
            &[(0, false), (4, false), (4, false), (4, true), (4, false), (0, false)],
        ),
    ];
    for (name, frame, instructions) in cases {
        for (&(words, has_called), instruction) in instructions.iter().zip(0..) {
            let ip = program.at(name, instruction);
            // The slot is stale until the second instruction has run.
            let frame = if (name, instruction) == ("untabled", 1) { [JUNK; 4] } else { frame };
            let stack = stack(
                ip,
                Some(if has_called { ip } else { back }),
                Some(JUNK),
                &[&frame[..words], &outermost],
            );
            program.assert_whole(&stack, &format!("{name} caller _start"));
        }
    }
}

#[test]
fn a_frame_that_is_found_by_its_frame_pointer_may_have_a_caller_that_keeps_none() {
    let mut program = Program::new();
    let (link, outermost) = (Some(program.at("by_frame_pointer", 4)), program.outermost());
    for callers in [word(4), 0, JUNK] {
        let frame = [JUNK, JUNK, callers, program.in_caller()];
        let whole = stack(program.at("leaf", 0), link, Some(word(2)), &[&frame, &outermost]);
        program.assert_whole(&whole, "leaf by_frame_pointer caller _start");
    }
}

#[test]
fn a_signature_is_taken_off_a_return_address() {
    let mut program = Program::new();
    let (signed, outermost) = (program.in_caller() | SIGNATURE, program.outermost());
    let saved = stack(
        program.at("leaf", 0),
        Some(program.at("signing", 3)),
        Some(JUNK),
        &[&[JUNK, signed], &outermost],
    );
    program.assert_whole(&saved, "leaf signing caller _start");
    for instruction in [1, 4] {
        let in_register = stack(program.at("signing", instruction), Some(signed), Some(JUNK), &[&outermost]);
        program.assert_whole(&in_register, "signing caller _start");
    }
}

#[test]
fn a_step_by_frame_pointer_does_not_lose_the_stack_pointer() {
    let mut program = Program::new();
    // The word above the record would lead past a frame, if it were taken for the start of the caller's.
    let (frame, outermost) =
        ([word(4), program.in_caller(), JUNK, program.at("_start", 1)], program.outermost());
    let caller = [word(8), program.in_caller(), JUNK, JUNK];
    let whole = stack(GENERATED, Some(JUNK), Some(STACK), &[&frame, &caller, &outermost]);
    program.assert_whole(&whole, "generated caller caller _start");
}

#[test]
fn a_signal_frame_leads_to_a_leaf_and_its_link_register() {
    const FIRST_REGISTER: usize = 39;
    let mut program = Program::new();
    let mut frame = [JUNK; 80];
    frame[FIRST_REGISTER + 29..][..4].copy_from_slice(&[
        word(80),
        program.in_caller(),
        word(80),
        program.at("leaf", 0),
    ]);
    let whole = stack(
        program.at("leaf", 1),
        Some(program.at("sigreturn", 1)),
        Some(JUNK),
        &[&frame, &program.outermost()],
    );
    program.assert_whole(&whole, "leaf sigreturn leaf caller _start");
}

#[test]
fn a_thread_of_musl_is_whole_without_tables() {
    let mut program = Program::new();
    let frame = [program.at("musl_clone", 1), JUNK];
    let whole = stack(program.at("leaf", 0), Some(program.at("never_returns", 2)), Some(JUNK), &[&frame]);
    program.assert_whole(&whole, "leaf never_returns musl_clone");
}

#[test]
fn without_the_link_register_one_caller_is_unknown_and_no_other_is_guessed() {
    let mut program = Program::new();
    let (leaf, outermost) = (program.at("leaf", 0), program.outermost());
    let caller = [word(4), program.in_caller(), JUNK, JUNK];
    program.assert_whole(&stack(leaf, None, None, &[&caller, &outermost]), "leaf unknown caller _start");
    let no_record = stack(leaf, None, None, &[&[word(4), leaf, JUNK, JUNK], &outermost]);
    assert_eq!(program.walk(&no_record), ("leaf".into(), Err(Failure::UnknownRegister)));
}

#[test]
fn the_link_register_serves_only_once() {
    let mut program = Program::new();
    let in_leaf = program.at("leaf", 1);
    let circle = stack(in_leaf, Some(in_leaf), Some(JUNK), &[&program.outermost()]);
    assert_eq!(program.walk(&circle), ("leaf leaf".into(), Err(Failure::UnknownRegister)));
}

#[test]
fn code_without_a_table_keeps_the_registers_that_it_does_not_restore() {
    let program = Program::new();
    let [x19, x22] = [19, 22].map(|number| Processor::Aarch64.register(number).unwrap());
    let mut callee = stack(1, None, None, &[&[JUNK; 4]]);
    [x19, x22].into_iter().for_each(|register| callee.registers.set(register, Some(5)));
    let layout =
        arch::inspect(&*program.binary, LinkAddress(program.symbol("untabled").0 + 12), true).unwrap();
    let caller = step_out(layout, &callee.registers, &callee.memory).unwrap();
    assert_eq!([x19, x22].map(|register| caller.get(register)), [None, Some(5)]);
}

#[test]
fn a_frame_of_go_has_its_return_address_at_the_bottom() {
    let callee = stack(1, Some(2), Some(STACK - 8), &[&[3, JUNK]]);
    let caller = |size, by_frame_pointer| {
        let layout = Processor::Aarch64.go_layout(Bytes(size), by_frame_pointer);
        step_out(layout, &callee.registers, &callee.memory).map(|caller| (caller.ip().0, caller.sp().0))
    };
    assert_eq!(
        [caller(0, false), caller(48, false), caller(48, true)],
        [Ok((2, STACK)), Ok((3, word(6))), Ok((3, word(6)))]
    );
}

#[test]
fn a_function_is_left_only_where_it_returns_or_hands_over() {
    let program = Program::new();
    let function = program.function("exits");
    let at = |instruction: u64| LinkAddress(function.start.0 + 4 * instruction);
    let exits = arch::exits(&*program.binary, function.clone(), |_| None, |_| true).unwrap();
    assert_eq!((exits.returns, exits.handovers), (vec![at(8)], vec![at(7)]));
    let [(jump, condition)] = exits.rejoins[..] else { panic!("{:?}", exits.rejoins) };
    assert_eq!((jump, [0, 1 << 40].map(|value| condition.holds(value))), (at(0), [true, false]));
}

#[test]
fn a_load_of_a_literal_is_never_probed() {
    let program = Program::new();
    let is_safe =
        |offset| arch::is_safe_to_probe(&*program.binary, LinkAddress(program.symbol("exits").0 + offset));
    assert_eq!([20, 24, 28, 30].map(is_safe), [true, false, true, false]);
}

#[test]
fn stubs_and_each_model_of_thread_local_storage_name_their_slot() {
    use ThreadLocalAccess::{Fixed, OffsetIn};
    let program = Program::new();
    let (slot, stub) = (program.symbol("slot"), program.function("stub"));
    let code = program.binary.elf().unwrap().loaded_contents(stub.start, Bytes(16)).unwrap();
    assert_eq!(Processor::Aarch64.stubs(&code, stub.start), [(slot, stub)]);
    let found = ["by_descriptor", "by_slot", "by_offset"]
        .map(|name| arch::first_thread_local(&*program.binary, &program.function(name)));
    assert_eq!(found, [OffsetIn(LinkAddress(slot.0 + 8), 0), OffsetIn(slot, 8), Fixed(4112)].map(Some));
    assert_eq!(first_loaded_by(&program.binary, &program.function("by_getter")), found[0]);
}

proptest::proptest! {
    #![proptest_config(crate::seeded())]
    #[test]
    fn any_walk_ends(choices in proptest::collection::vec((0..3usize, 0..80u64), 4..100)) {
        let mut program = Program::new();
        let words = Vec::from_iter(choices.into_iter().map(|(kind, index)| [program.at("_start", index), word(index), index][kind]));
        let (frames, _) = program.walk(&stack(words[0], Some(words[1]), Some(words[2]), &[&words]));
        proptest::prop_assert!(frames.split(' ').count() <= 2 * words.len() + 64);
    }
}
