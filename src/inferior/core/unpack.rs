//! Making a core readable at any offset. systemd packs them with zstd, and `coredumpctl dump` writes to a pipe.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use crate::elf::core::{HEADER_BYTES, check_header};
use crate::text::printable_path;

pub fn seekable(path: &Path) -> Result<File> {
    const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
    let explain = |error| anyhow!("{error}\nCheck its name and its permissions.");
    let mut file = BufReader::new(File::open(path).map_err(explain)?);
    if file.fill_buf().map_err(explain)?.starts_with(&ZSTD_MAGIC) {
        copy(zstd::Decoder::with_buffer(file)?)
    } else if file.get_ref().metadata()?.is_file() {
        Ok(file.into_inner())
    } else {
        copy(file)
    }
}

/// Zeros become holes. A stream that breaks off gives a core that is cut off, which is reported as such.
fn copy(mut stream: impl Read) -> Result<File> {
    const PIECE: u64 = 64 << 10;
    let no_room = || {
        format!(
            "cannot unpack it in {}\nSet TMPDIR to a directory with room for it",
            printable_path(&std::env::temp_dir())
        )
    };
    let (file, mut length, mut piece) = (tempfile::tempfile().with_context(no_room)?, 0, Vec::new());
    loop {
        piece.clear();
        let _ = stream.by_ref().take(PIECE).read_to_end(&mut piece);
        if length == 0 {
            check_header(&piece[..piece.len().min(HEADER_BYTES)])?;
        }
        if piece.iter().fold(0, |any, byte| any | byte) != 0 {
            file.write_all_at(&piece, length).with_context(no_room)?;
        }
        length += piece.len() as u64;
        if (piece.len() as u64) < PIECE {
            return file.set_len(length).map(|()| file).with_context(no_room);
        }
    }
}
