//! The files that a capture read. Only the parts that were read are kept, once for all captures.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use flame_profile::host::{Host, Live, memory_file, own_path};
use serde::{Deserialize, Serialize};

use super::tape::{self, SavedFile};

/// The product and its naming helpers all add to this list, in the directory that they run in.
const READS: &str = ".reads";

/// A device and an inode.
pub type Identity = (u64, u64);

pub fn identity(file: &File) -> Identity {
    let found = file.metadata().unwrap();
    (found.dev(), found.ino())
}

/// The parts of a file, by their offsets.
#[derive(Default, Serialize, Deserialize)]
struct Parts(BTreeMap<u64, Vec<u8>>);

pub fn directory() -> PathBuf {
    tape::directory().join("files")
}

pub fn note_read(file: &File, offset: u64, length: usize) {
    let (device, inode) = identity(file);
    let mut list = File::options().create(true).append(true).open(READS).unwrap();
    list.write_all(format!("{device} {inode} {offset} {length}\n").as_bytes()).unwrap();
}

fn ranges_read(file: &File) -> Vec<Range<u64>> {
    let wanted = identity(file);
    let parse = |line: &str| {
        let numbers = Vec::from_iter(line.split(' ').flat_map(str::parse::<u64>));
        let [device, inode, offset, length] = numbers[..] else { return None };
        ((device, inode) == wanted).then_some(offset..offset + length)
    };
    fs::read_to_string(READS).unwrap_or_default().lines().filter_map(parse).collect()
}

/// Adds what was read of the file to what other captures have read of it.
pub fn save(file: &File) -> SavedFile {
    let (bytes, path) = (fs::read(own_path(file)).unwrap(), fs::read_link(own_path(file)).unwrap());
    let base = path.file_name().unwrap().to_str().unwrap().replace("memfd:profile (deleted)", "vdso");
    let name = format!("{base}-{:08x}.zst", crc32fast::hash(&bytes));
    let place = directory().join(&name);
    let earlier = if place.exists() { tape::load(&place) } else { Parts::default() };
    let mut ranges = ranges_read(file);
    ranges.extend(earlier.0.iter().map(|(&offset, part)| offset..offset + part.len() as u64));
    // Our C fixtures are kept whole, since DWARF is read through a mapping. A Go program is mostly others' code.
    if path.starts_with(std::env::current_dir().unwrap())
        && memchr::memmem::find(&bytes, b".gopclntab").is_none()
    {
        ranges.push(0..bytes.len() as u64);
    }
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    let part = |range: Range<u64>| (range.start, bytes[range.start as usize..range.end as usize].to_vec());
    let parts = Parts(ranges.into_iter().map(part).collect());
    if parts.0 != earlier.0 || !place.exists() {
        tape::store(&place, &parts);
    }
    SavedFile { name, status: Live.file_status(file).unwrap() }
}

/// Returns a file that has zeros in place of what was not kept.
pub fn restore(saved: &SavedFile) -> File {
    let file = memory_file().unwrap();
    file.set_len(saved.status.size.0).unwrap();
    for (offset, part) in tape::load::<Parts>(&directory().join(Path::new(&saved.name))).0 {
        file.write_all_at(&part, offset).unwrap();
    }
    file
}
