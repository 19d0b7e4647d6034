//! Rebuilding an ELF file from memory, where there is no file to open.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use object::elf::{DT_GNU_HASH, DT_HASH, DT_STRTAB, DT_SYMTAB, ELFMAG, PT_DYNAMIC, PT_LOAD};

use crate::elf::Elf;
use crate::elf::headers::MAX_PART_BYTES;
use crate::host::{host, memory_file};
use crate::procfs;
use crate::procfs::maps::{self, MapEntry};
use crate::units::{Address, FileOffset, Pid};

/// What is loaded of a file: its code, its unwind tables and its exported names.
pub fn from_process(pid: Pid, mapped: &MapEntry) -> Option<File> {
    let (file, start) = copy_mappings(pid, |entry| entry.file == mapped.file)?;
    let elf = Elf::open(Arc::new(file.try_clone().ok()?))?;
    undo_relocation(&elf, start);
    Some(file)
}

/// Also returns where the first mapping starts.
fn copy_mappings(pid: Pid, is_wanted: impl Fn(&MapEntry) -> bool) -> Option<(File, Address)> {
    let (tid, mut entries) = maps::read(pid).ok()?;
    entries.retain(is_wanted);
    let start = entries.first().filter(|first| first.offset == FileOffset(0))?.range.start;
    let (memory, image) = (host().open_memory(&procfs::path(tid, "mem")).ok()?, memory_file().ok()?);
    let mut buffer = vec![0; 1 << 16];
    // Reading shared memory that only holds generated code would make the kernel allocate all of it.
    host()
        .read_exact_at(&memory, &mut buffer[..ELFMAG.len()], start.0)
        .ok()
        .filter(|()| buffer.starts_with(&ELFMAG))?;
    let mut budget = MAX_PART_BYTES.0;
    for entry in entries {
        let length = entry.range.end.0.saturating_sub(entry.range.start.0);
        budget = budget.checked_sub(length)?;
        for within in (0..length).step_by(buffer.len()) {
            let part = &mut buffer[..(length - within).min(1 << 16) as usize];
            // The gaps between segments are mapped too, and may lie beyond the end of the file.
            let Ok(read) = host().read_at(&memory, part, entry.range.start.0 + within) else { break };
            image.write_all_at(&part[..read], entry.offset.0.checked_add(within)?).ok()?;
        }
    }
    Some((image, start))
}

/// glibc adds the load address to the dynamic section's pointers.
fn undo_relocation(elf: &Elf, start: Address) -> Option<()> {
    let first = elf.segment(PT_LOAD)?;
    let shift = start.0.checked_sub(first.address.0.checked_sub(first.offset.0)?)?;
    let dynamic = elf.segment(PT_DYNAMIC)?;
    let mut bytes = elf.segment_contents(dynamic)?;
    for entry in bytes.as_chunks_mut::<8>().0.as_chunks_mut().0 {
        let [tag, value] = entry.map(i64::from_le_bytes);
        if [DT_SYMTAB, DT_STRTAB, DT_HASH, DT_GNU_HASH].contains(&tag) && value as u64 >= start.0 {
            entry[1] = (value as u64 - shift).to_le_bytes();
        }
    }
    elf.file.write_all_at(&bytes, dynamic.offset.0).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_that_is_no_program_is_not_copied() {
        assert!(copy_mappings(host().own_pid(), |entry| entry.path.as_os_str() == "[stack]").is_none());
        assert!(copy_mappings(host().own_pid(), |entry| entry.path.as_os_str() == "[vdso]").is_some());
    }
}
