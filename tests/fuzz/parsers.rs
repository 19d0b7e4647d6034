//! Each of our parsers, given arbitrary bytes. The fuzzer and the seeded mutation tests share these.
//! Each returns how much it made sense of.

use std::io::Write;
use std::sync::Arc;

use flame_profile::arch::Registers;
use flame_profile::capture::bpf::wire::{self, Decoder};
use flame_profile::capture::perf_event::decode;
use flame_profile::capture::snapshot::ThreadReader;
use flame_profile::elf::Binary;
use flame_profile::elf::go::GoTable;
use flame_profile::format::Format;
use flame_profile::format::read::{ReadOptions, read};
use flame_profile::host::{host, memory_file, own_path};
use flame_profile::inferior::core::{Core, FileSearch};
use flame_profile::inspect::file_locks::FileLocks;
use flame_profile::inspect::waits::Waits;
use flame_profile::process::jit::{JitSymbols, jitdump, perf_map};
use flame_profile::process::{AddressSpace, Contents};
use flame_profile::procfs::{self, maps};
use flame_profile::profile::View;
use flame_profile::report::Console;
use flame_profile::runtime::Loaded;
use flame_profile::runtime::nginx::Dictionary;
use flame_profile::symbolize::KernelSymbols;
use flame_profile::symbolize::helper::symbols::Symbols;
use flame_profile::types::{Catalogue, Dwarf};
use flame_profile::units::{Address, BinaryId, FileOffset, LinkAddress, Timestamp};
use flame_profile::unwind::{CallGraph, StackMemory, Unwinder, UserStack};

pub fn rings(bytes: &[u8]) -> usize {
    let (first, second) = bytes.split_at(bytes.len() / 16 * 8);
    let mut count = 0;
    decode::split(first, second, &mut Vec::new(), |record| {
        count += usize::from(decode::record(record).is_some())
    });
    let mut decoder = Decoder::default();
    count
        + [first, second, bytes]
            .into_iter()
            .filter_map(|record| decoder.decode(record, &mut Vec::new()))
            .count()
        + wire::listing(bytes).len()
}

pub fn jit_logs(bytes: &[u8]) -> usize {
    let (mut symbols, mut starts) = (JitSymbols::default(), Vec::new());
    let mut add = |entry: flame_profile::process::jit::Announcement<'_>| {
        starts.push(entry.range.start);
        symbols.add(entry, Timestamp(starts.len() as u64));
    };
    perf_map::parse(bytes, &mut add);
    jitdump::Parser::default().parse(bytes, &mut add);
    starts.into_iter().filter_map(|start| symbols.name(symbols.find(start, Timestamp(1))?)).count()
}

pub fn go_table(bytes: &[u8]) -> usize {
    let Some(table) = GoTable::parse(bytes.to_vec(), LinkAddress(0x40_1000)) else { return 0 };
    let is_known = |&address: &LinkAddress| {
        table.rule(address).is_some()
            & table.function(address).and_then(|function| function.file_and_line(address)).is_some()
    };
    (0x40_1000..0x40_3000).step_by(13).map(LinkAddress).filter(is_known).count()
}

pub fn proc_files(bytes: &[u8]) -> usize {
    let kernel = KernelSymbols::parse(bytes).name(Address(0xffff_ffff_8100_0010)).is_some();
    maps::parse(bytes).len() + usize::from(procfs::Stat::parse(bytes).is_some()) + usize::from(kernel)
}

fn binary_of(bytes: &[u8]) -> Arc<Binary> {
    let mut file = memory_file().unwrap();
    file.write_all(bytes).unwrap();
    Binary::new(BinaryId(0), "fuzzed".into(), Arc::new(host().own_root().unwrap()), Some(file), [].into())
        .into()
}

/// Its headers, symbols and stubs; and its tables and code, by unwinding from many places.
pub fn elf(bytes: &[u8]) -> usize {
    const BASE: u64 = 0x1000_0000;
    let binary = binary_of(bytes);
    let Some(elf) = binary.elf() else { return 0 };
    let _ = (elf.build_id(), elf.debug_link());
    let symbols = Symbols::read(elf, None, bytes.len().is_multiple_of(2));
    let places: Vec<u64> = elf
        .sections
        .iter()
        .filter(|section| section.is_code())
        .take(8)
        .flat_map(|code| (0..24).map(|step| code.offset.0.wrapping_add(step * 11)))
        .collect();
    let mut space = AddressSpace::default();
    space.map(Address(BASE)..Address(2 * BASE), Contents::File(binary.clone(), FileOffset(0)));
    let words: Vec<u8> = places.iter().flat_map(|place| BASE.wrapping_add(*place).to_le_bytes()).collect();
    let (mut unwinder, mut frames, memory) =
        (Unwinder::new(CallGraph::Auto), Vec::new(), StackMemory::new(Address(0x8000), &words));
    let is_named = |&place: &u64| {
        let registers = Registers::new(Address(BASE.wrapping_add(place)), Address(0x8000), Some(0x8040));
        let _ = unwinder.unwind(
            &UserStack { registers, memory: memory.clone(), ..UserStack::default() },
            place % 2 == 0,
            &space,
            &mut frames,
        );
        elf.link_address(FileOffset(place)).and_then(|address| symbols.name(address, elf)).is_some()
    };
    places.iter().copied().filter(is_named).count()
}

/// Its notes and mappings, its threads with their stacks, and any tasks, heap and dictionaries that it has.
pub fn core_dump(bytes: &[u8]) -> usize {
    let mut file = memory_file().unwrap();
    file.write_all(bytes).unwrap();
    let Ok(core) = Core::open(&own_path(&file)) else { return 0 };
    let search = FileSearch {
        root: host().own_root().unwrap().into(),
        is_root_chosen: false,
        debug_dirs: [].into(),
        user: &Console::new(true, false),
    };
    let inferior = core.into_inferior(&search, &mut Vec::new());
    let runtimes = Loaded::of(&inferior);
    let readers =
        Vec::from_iter(runtimes.runtimes().filter_map(|(_, runtime)| runtime.task_reader(&inferior)?.ok()));
    let of_tasks = readers.iter().map(|reader| &**reader).collect();
    let threads = ThreadReader::new(&inferior, &runtimes, of_tasks).all_threads(None, false, &mut Vec::new());
    let (file_locks, mut count) = (FileLocks::default(), threads.len());
    let mut waits = Waits::new(&inferior, &runtimes, &threads, Vec::new(), &file_locks);
    count += threads.iter().filter_map(|thread| waits.of(thread, &[])).count();
    let lists = readers.iter().filter_map(|reader| reader.suspended().ok()).flat_map(|tasks| tasks.lists);
    count += lists.map(|list| list.found.len()).sum::<usize>();
    for (_, runtime) in runtimes.runtimes() {
        count += runtime.heap(&inferior).and_then(Result::ok).map_or(0, |heap| heap.objects as usize);
    }
    for dictionary in Dictionary::all_in(&inferior) {
        let entries = dictionary.list().map(|listing| listing.entries).unwrap_or_default();
        count += entries.iter().filter(|entry| dictionary.get(&entry.key).is_ok()).count();
    }
    count
}

/// The globals, types and functions in a file's DWARF.
pub fn types(bytes: &[u8]) -> usize {
    let binary = binary_of(bytes);
    let Some(dwarf) = Dwarf::of(&binary, &[], None) else { return 0 };
    let of_variables = Vec::from_iter(
        dwarf.variable_names().take(64).flat_map(|name| dwarf.variables(name)).map(|one| one.of),
    );
    let named = dwarf.names().into_iter().take(64).filter_map(|name| dwarf.clone().named(&name));
    let signatures = (0x1000..0x1600).step_by(16).filter_map(|start| dwarf.signature(LinkAddress(start)));
    let all = of_variables
        .into_iter()
        .chain(named)
        .chain(signatures.flat_map(|one| one.parameters).map(|one| one.of));
    let with_members = all.flat_map(|one| one.members().into_iter().map(|member| member.of).chain([one]));
    with_members
        .filter(|one| !one.name().is_empty() & one.size().is_some() & one.counted_text().is_none())
        .count()
}

/// Whatever is read must also be writable, in every format.
pub fn stack_files(bytes: &[u8]) -> usize {
    let Ok(sink) = read(bytes, &ReadOptions::default()) else { return 0 };
    let decimals = sink.decimals_needed(1.0);
    let Ok(mut profile) = sink.into_profile(1.0, decimals) else { return 0 };
    let is_viewed = bytes.len().is_multiple_of(2);
    profile.stacks = View { short_names: is_viewed, fold_recursion: is_viewed, ..View::default() }
        .apply(profile.stacks, profile.timeline.as_mut());
    for format in [
        Format::Svg,
        Format::Folded,
        Format::Pprof,
        Format::Speedscope,
        Format::Text,
        Format::Html,
        Format::Firefox,
    ] {
        format.write(&profile, &Default::default(), &mut Vec::new()).unwrap();
    }
    profile.stacks.leaves().count()
}
