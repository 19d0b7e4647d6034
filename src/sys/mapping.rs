//! Files as memory.

use std::fs::File;
use std::io;

use memmap2::Mmap;

/// Maps a file until this process ends. Only a naming helper may call this, since the file's owner can end the process by
/// making the file shorter.
pub fn map_for_good(file: &File) -> io::Result<&'static [u8]> {
    // SAFETY: the bytes are only parsed, with each offset checked, so a change to them gives wrong values at worst.
    Ok(Box::leak(Box::new(unsafe { Mmap::map(file) }?)))
}
