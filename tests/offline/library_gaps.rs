//! What framehop and blazesym cannot do, and our own code does for them. If one of these fails, the library has
//! closed its gap, and that code can go.

use blazesym::helper::ElfResolver;
use blazesym::symbolize::{FindSymOpts, Symbolize};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};

use crate::fake::{IN_LEAF, Program};
use crate::tool::built;

/// The line of shell has to write `program`. Gives blazesym's name and count of inlined functions for each of the first addresses.
fn answers(build: &str) -> Vec<(String, usize)> {
    let directory = built(build);
    let resolver = ElfResolver::open(directory.path().join("program")).unwrap();
    let find = |address| resolver.find_sym(address, &FindSymOpts::CodeInfoAndInlined).unwrap().ok();
    (0..0x2000).filter_map(find).map(|found| (found.name.into(), found.inlined.len())).collect()
}

/// `unwind/simple.rs` fills this gap.
#[test]
fn framehop_skips_the_caller_of_a_function_without_a_table_or_a_frame() {
    let (caller, callers_caller) = (0x2000, 0x3000);
    let stack = [caller, 0x100, callers_caller];
    let mut registers = UnwindRegsX86_64::new(0x1000, 0, 8);
    let mut read = |address| stack.get(address as usize / 8).copied().ok_or(());
    let found = UnwinderX86_64::<Vec<u8>>::new().unwind_frame(
        FrameAddress::InstructionPointer(0x1000),
        &mut registers,
        &mut CacheX86_64::new(),
        &mut read,
    );
    assert_eq!(found, Ok(Some(callers_caller)));
}

/// `unwind/rule.rs` fills this gap.
#[test]
fn framehop_guesses_at_a_frame_that_is_based_on_another_register() {
    const BY_RBX: u64 = Program::at(6, 0);
    let file = std::fs::File::open(&Program::new().entry.path).unwrap();
    let elf = flame_profile::elf::Elf::open(file.into()).unwrap();
    let caller_of = |address| {
        let addresses = elf.section(".eh_frame").unwrap().addresses();
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma: Some(addresses.start.0..addresses.end.0),
            eh_frame: elf.contents_of(".eh_frame"),
            ..Default::default()
        };
        let mut unwinder = UnwinderX86_64::<Vec<u8>>::new();
        unwinder.add_module(Module::new(String::new(), 0..2 * Program::BASE, 0, sections));
        let mut read = |address| [0x2000, 0x100, 0x3000].get(address as usize / 8).copied().ok_or(());
        unwinder.unwind_frame(
            FrameAddress::InstructionPointer(address),
            &mut UnwindRegsX86_64::new(0x1000, 0, 8),
            &mut CacheX86_64::new(),
            &mut read,
        )
    };
    assert_eq!([IN_LEAF, BY_RBX].map(caller_of), [Ok(Some(0x2000)), Ok(Some(0x3000))]);
}

/// `symbolize/helper/symbols.rs` fills this gap and the next.
#[test]
fn blazesym_stretches_a_symbol_without_a_size_over_a_stripped_neighbour() {
    let source = r".globl one\n.type one, @function\none: ret\nother: .fill 99, 1, 0x90";
    let found =
        answers(&format!("printf '{source}\\n' | cc -xassembler -shared -nostdlib -Wl,-x - -o program"));
    assert!(found.iter().filter(|(name, _)| name == "one").count() >= 100, "{found:?}");
}

#[test]
fn blazesym_names_no_stub_of_a_linkage_table() {
    let found = answers("cc -O2 -pthread $FIXTURES/split.c -o program");
    assert!(
        found.iter().any(|(name, _)| name == "main")
            && found.iter().all(|(name, _)| !name.contains("clock_gettime"))
    );
}

/// `symbolize/helper/dwarf/units.rs` fills this gap.
#[test]
fn blazesym_finds_no_inlined_function_in_a_dwo_file() {
    let has_inlined = |flags| {
        answers(&format!("cc -O2 -g {flags} -pthread $FIXTURES/split.c -o program"))
            .iter()
            .any(|(_, inlined)| *inlined > 0)
    };
    assert_eq!(["", "-gsplit-dwarf"].map(has_inlined), [true, false]);
}
