//! A process's memory mappings, from `/proc`.

use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::host::host;
use crate::procfs;
use crate::units::{Address, FileKey, FileOffset, Pid, Tid};

/// One mapping, as `/proc/PID/maps` and the kernel's mmap records both describe it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MapEntry {
    pub range: Range<Address>,
    pub offset: FileOffset,
    pub file: FileKey,
    /// A path, a name such as `[vdso]`, or nothing.
    pub path: PathBuf,
    pub executable: bool,
}

/// The mappings, and a thread through which the process's other files can be reached.
pub fn read(pid: Pid) -> io::Result<(Tid, Vec<MapEntry>)> {
    let through = |tid| host().read(&procfs::path(tid, "maps")).map(|text| (tid, parse(&text)));
    let by_main_thread = through(Tid(pid.0))?;
    if !by_main_thread.1.is_empty() {
        return Ok(by_main_thread);
    }
    let mut by_others = procfs::threads(pid).into_iter().flat_map(|task| through(task.tid));
    Ok(by_others.find(|(_, entries)| !entries.is_empty()).unwrap_or(by_main_thread))
}

pub fn parse(text: &[u8]) -> Vec<MapEntry> {
    text.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<MapEntry> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = next()?.split_once('-')?;
    let executable = next()?.contains('x');
    let offset = FileOffset(hex(next()?)?);
    let (major, minor) = next()?.split_once(':')?;
    let file = FileKey::new(hex(major)? as u32, hex(minor)? as u32, next()?.parse().ok()?);
    let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    Some(MapEntry { range: Address(hex(start)?)..Address(hex(end)?), offset, file, path, executable })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_their_spaces_and_anonymous_memory_has_none() {
        let entries = parse(
            b"1000-3000 r-xp 00002000 fe:01 77      /a b/c (deleted)\n4000-5000 rw-p 00000000 00:00 0 \nx\n",
        );
        assert_eq!(entries.len(), 2);
        assert_eq!(entries[0].range, Address(0x1000)..Address(0x3000));
        assert_eq!((entries[0].offset, entries[0].file), (FileOffset(0x2000), FileKey::new(0xfe, 1, 77)));
        assert_eq!(entries[0].path, PathBuf::from("/a b/c (deleted)"));
        assert!(entries[0].executable && !entries[1].executable);
        assert_eq!(entries[1].path, PathBuf::new());
    }
}
