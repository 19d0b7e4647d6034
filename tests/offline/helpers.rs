//! What the BPF objects ask of a kernel, held against what `docs/reference/kernels.md` says is safe.

use std::collections::BTreeSet;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use regex::Regex;

const C: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/capture/bpf/c");

struct Instruction {
    function: String,
    opcode: u8,
    source: u8,
    constant: u32,
}

fn instructions(object: &str) -> Vec<Instruction> {
    let bytes = std::fs::read(format!("{C}/{object}.o")).unwrap();
    let (file, mut found) =
        (object::read::elf::ElfFile64::<object::Endianness>::parse(&*bytes).unwrap(), Vec::new());
    for function in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
        let section = file.section_by_index(function.section_index().unwrap()).unwrap();
        let code = section.data_range(function.address(), function.size()).unwrap().unwrap();
        found.extend(code.as_chunks::<8>().0.iter().map(|word| Instruction {
            function: function.name().unwrap().into(),
            opcode: word[0],
            source: word[1] >> 4,
            constant: u32::from_le_bytes(word[4..].try_into().unwrap()),
        }));
    }
    found
}

#[test]
fn the_manual_says_what_each_helper_may_lock_or_allocate() {
    const CALL: u8 = 0x85;
    let header = std::fs::read_to_string(format!("{C}/kernel.h")).unwrap();
    let declared = Regex::new(r"(?s)\(\*const bpf_(\w+)\).*?= \(void \*\)(\d+);").unwrap();
    let name = |number: u32| {
        declared.captures_iter(&header).find(|found| found[2] == number.to_string()).unwrap()[1].to_owned()
    };
    let calls = ["x86_64/probes", "aarch64/probes"].into_iter().flat_map(instructions);
    let called = BTreeSet::from_iter(
        calls.filter(|one| one.opcode == CALL && one.source == 0).map(|one| one.constant),
    );
    let (_, audit) = include_str!("../../docs/reference/kernels.md").split_once("| helper |").unwrap();
    let rows = audit.lines().take_while(|line| !line.is_empty()).filter_map(|row| row.split('|').nth(1));
    let audited =
        BTreeSet::from_iter(rows.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(String::from));
    assert_eq!(BTreeSet::from_iter(called.into_iter().map(name)), audited);
}

/// Only the counters that are paced to a rate reach `paced`, and they are refused there.
#[test]
fn sampling_and_timing_waits_need_no_atomic_that_an_old_arm64_kernel_lacks() {
    const ATOMIC: [u8; 2] = [0xc3, 0xdb];
    const PLAIN_ADDITION: u32 = 0;
    let lacking = instructions("aarch64/capture").into_iter();
    let lacking = lacking.filter(|one| ATOMIC.contains(&one.opcode) && one.constant != PLAIN_ADDITION);
    assert_eq!(BTreeSet::from_iter(lacking.map(|one| one.function)), BTreeSet::from(["paced".to_owned()]));
}
