//! Saving elsewhere what cannot be written in its place. A run may last for days with its disk full, so all of its
//! rescues share one budget.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::temporary::save_in;
use crate::text::{bytes, counted, printable_path};
use crate::units::Bytes;

const MAX_FILES: usize = 10;
const MAX_BYTES: Bytes = Bytes::mib(256);
/// The rescues together take at most one part in this many of a file system's free space.
const PARTS_OF_FREE_SPACE: u64 = 10;

struct Rescues {
    saved: Vec<PathBuf>,
    used: Bytes,
    dropped: u64,
}

fn rescues() -> MutexGuard<'static, Rescues> {
    static RESCUES: Mutex<Rescues> = Mutex::new(Rescues { saved: Vec::new(), used: Bytes(0), dropped: 0 });
    RESCUES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// `write` has to fail rather than write more than it is allowed. The error says why the result was dropped.
pub fn save(extension: &str, write: impl Fn(&File, Bytes) -> io::Result<()>) -> Result<PathBuf, String> {
    let mut rescues = rescues();
    if rescues.saved.len() >= MAX_FILES {
        rescues.dropped += 1;
        return Err(format!("{MAX_FILES} results are saved elsewhere already"));
    }
    let home = std::env::var_os("HOME").map(PathBuf::from);
    let directories = [std::env::temp_dir(), "/var/tmp".into(), ".".into(), "/dev/shm".into()];
    let saved = directories.into_iter().chain(home).find_map(|directory| {
        let space = rustix::fs::statvfs(&directory).ok()?;
        let share = space.f_bavail.saturating_mul(space.f_frsize) / PARTS_OF_FREE_SPACE;
        let allowed = share.min(MAX_BYTES.0).checked_sub(rescues.used.0)?;
        save_in(&directory, extension, &|file| write(file, Bytes(allowed))).ok()
    });
    let Some(path) = saved else {
        rescues.dropped += 1;
        return Err(format!(
            "no other directory can take it within {} in all, and a tenth of its free space",
            bytes(MAX_BYTES)
        ));
    };
    rescues.used.0 += path.metadata().map_or(0, |file| file.len());
    rescues.saved.push(path.clone());
    Ok(path)
}

/// Says what became of all that could not be written, for the end of a run whose errors have long scrolled away.
pub fn summary() -> Option<String> {
    let Rescues { saved, dropped, .. } = &*rescues();
    let failed = Some(saved.len() as u64 + dropped).filter(|&failed| failed > 0)?;
    let paths = Vec::from_iter(saved.iter().map(|path| printable_path(path))).join(", ");
    Some(format!(
        "{} could not be written: {dropped} dropped, {} saved elsewhere{}",
        counted(failed, "result", "results"),
        saved.len(),
        if saved.is_empty() { paths } else { format!(" ({paths})") }
    ))
}
