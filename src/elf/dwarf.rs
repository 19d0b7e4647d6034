//! Loading DWARF for gimli.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;

use gimli::{EndianRcSlice, LittleEndian};

use super::Elf;
use super::headers::BuildId;
use crate::cursor::Cursor;

pub type RcDwarfReader = EndianRcSlice<LittleEndian>;

pub fn section(elf: &Elf, name: Option<&str>) -> gimli::Result<RcDwarfReader> {
    Ok(RcDwarfReader::new(
        Rc::from(name.and_then(|name| elf.contents_of(name)).unwrap_or_default()),
        LittleEndian,
    ))
}

/// The path of dwz's shared file, and its build id if the link gives one.
pub fn shared_link(elf: &Elf) -> Option<(PathBuf, Option<BuildId>)> {
    /// The version and a flag come before the path in DWARF 5's form of the link.
    const STANDARD_HEADER: u64 = 3;
    let gnu = elf.contents_of(".gnu_debugaltlink");
    let is_gnu = gnu.is_some();
    let link = gnu.or_else(|| elf.contents_of(".debug_sup"))?;
    let mut rest = Cursor::at(&link, if is_gnu { 0 } else { STANDARD_HEADER })?;
    Some((OsStr::from_bytes(rest.c_string()?).into(), is_gnu.then(|| BuildId(rest.0.to_vec()))))
}
