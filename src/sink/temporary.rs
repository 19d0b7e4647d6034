//! Files that are written under a hidden name, so that a result appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::NamedTempFile;

/// Writes a result, as often as it is asked to. A large one is never held whole.
pub type Contents<'a> = &'a dyn Fn(&File) -> io::Result<()>;

fn unfinished() -> MutexGuard<'static, Vec<PathBuf>> {
    static UNFINISHED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a process that is about to die without running its destructors.
pub fn remove_unfinished_files() {
    for path in unfinished().drain(..) {
        let _ = fs::remove_file(path);
    }
}

pub fn empty_in(directory: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .prefix(".profile-")
        .tempfile_in(directory)
}

pub fn written_in(directory: &Path, contents: Contents<'_>) -> io::Result<NamedTempFile> {
    let new = empty_in(directory)?;
    unfinished().push(new.path().into());
    let written = contents(new.as_file());
    unfinished().retain(|path| path != new.path());
    written.map(|()| new)
}

/// Saves it as `profile-N.EXTENSION`, with the first number that is free.
pub fn save_in(directory: &Path, extension: &str, contents: Contents<'_>) -> io::Result<PathBuf> {
    let mut new = written_in(directory, contents)?;
    for number in 1.. {
        let path = directory.join(format!("profile-{number}.{extension}"));
        match new.persist_noclobber(&path) {
            Ok(_) => return Ok(path),
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => new = failed.file,
            Err(failed) => return Err(failed.error),
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}
