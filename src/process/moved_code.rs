//! Code that a process has copied from its file onto anonymous memory at the same addresses, as servers do to get
//! huge pages. The file's other segments are still mapped around it, and tell where it came from.

use object::elf::PT_LOAD;

use super::{Binaries, Contents, Owner};
use crate::elf::Binary;
use crate::machine::page_size;
use crate::memory::{LiveMemory, ProcessMemory};
use crate::procfs::maps::MapEntry;
use crate::units::{Address, Bytes, FileOffset, Inode, LinkAddress, LoadBias};

/// Segments that are aligned for huge pages lie this far apart at most.
const MAX_GAP: Bytes = Bytes::mib(4);

/// `entry` is code without a file, and `all` are the process's mappings, in order.
pub fn original(
    entry: &MapEntry,
    all: &[MapEntry],
    binaries: &mut Binaries,
    owner: &Owner<'_>,
) -> Option<Contents> {
    let (before, after) = all.split_at(all.partition_point(|other| other.range.start < entry.range.start));
    let has_file = |other: &&MapEntry| other.file.inode != Inode(0) && other.file != entry.file;
    let is_near = |end: Address, start: Address| start.0.saturating_sub(end.0) <= MAX_GAP.0;
    let neighbours = [
        before
            .iter()
            .rev()
            .take(8)
            .find(has_file)
            .filter(|other| is_near(other.range.end, entry.range.start)),
        after.iter().take(8).find(has_file).filter(|other| is_near(entry.range.end, other.range.start)),
    ];
    neighbours.into_iter().flatten().find_map(|neighbour| {
        let Contents::File(binary, _) = binaries.contents(neighbour, owner) else { return None };
        let offset = offset_in(&binary, neighbour, entry, &LiveMemory::of(owner.task.pid))?;
        Some(Contents::File(binary, offset))
    })
}

fn offset_in(
    binary: &Binary,
    neighbour: &MapEntry,
    entry: &MapEntry,
    memory: &dyn ProcessMemory,
) -> Option<FileOffset> {
    const COMPARED: Bytes = Bytes(256);
    let (elf, page) = (binary.elf()?, page_size().0);
    let segments = elf.segments.iter().filter(|segment| segment.kind == PT_LOAD);
    // Segments may share a page of the file, so the neighbour may be any of several.
    let biases = segments.clone().filter_map(|segment| {
        let pages = segment.offset.0 / page * page..segment.offset.0.checked_add(segment.size.0)?;
        let address = segment.address.0.wrapping_sub(segment.offset.0).wrapping_add(neighbour.offset.0);
        pages.contains(&neighbour.offset.0).then(|| LoadBias(neighbour.range.start.0.wrapping_sub(address)))
    });
    biases.into_iter().find_map(|bias| {
        segments.clone().filter(|segment| segment.is_code).find_map(|code| {
            let start = bias.apply(code.address);
            let shared =
                start.max(entry.range.start).0..start.0.checked_add(code.size.0)?.min(entry.range.end.0);
            let length =
                Bytes(shared.end.checked_sub(shared.start).filter(|&length| length > 0)?).min(COMPARED);
            // A probe or a patch may have changed one place, and a copy may be under way.
            let is_same = |at: u64| {
                let original = elf.loaded_contents(LinkAddress(at.wrapping_sub(bias.0)), length);
                original.is_some() && memory.bytes(at, length.0) == original
            };
            let places = [shared.start, shared.start.midpoint(shared.end - length.0), shared.end - length.0];
            let offset = code.offset.0.wrapping_add(entry.range.start.0).wrapping_sub(start.0);
            places.into_iter().any(is_same).then_some(FileOffset(offset))
        })
    })
}
