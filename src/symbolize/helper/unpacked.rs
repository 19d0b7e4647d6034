//! Copies of debug files with their sections unpacked, in the user's cache. Unpacking the C library's takes longer
//! than all the rest of a short recording, and a copy that is mapped takes memory only for the parts that are read.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags};
use tempfile::NamedTempFile;

use crate::elf::Elf;
use crate::elf::debuginfod::users_caches;
use crate::host::own_path;
use crate::units::Bytes;

const MAX_CACHE: Bytes = Bytes::mib(256);
const MAX_PACKED_FILE: Bytes = Bytes::mib(16);
const MAX_COPY: Bytes = Bytes::mib(64);

/// Returns `None` if the file has to be read as it is.
pub fn copy_of(elf: &Elf) -> Option<Elf> {
    let original =
        elf.file.metadata().ok().filter(|found| elf.is_packed() && Bytes(found.len()) <= MAX_PACKED_FILE)?;
    let (id, directory) = (elf.build_id()?, open_directory(&users_caches()?)?);
    // Any file can claim a build id, so the name also holds what only the kernel can set.
    let (device, inode) = (original.dev(), original.ino());
    let name =
        format!("{}-{device:x}-{inode:x}-{:x}-{:x}", id.hex(), original.ctime(), original.ctime_nsec());
    let directory_path = own_path(&directory);
    let path = directory_path.join(name);
    let checked = |file| Elf::open(Arc::new(file)).filter(|copy| copy.build_id().as_ref() == Some(&id));
    File::open(&path).ok().and_then(checked).or_else(|| {
        make_room(&directory_path);
        let copy = NamedTempFile::new_in(&directory_path).ok()?;
        elf.write_unpacked(copy.as_file(), MAX_COPY)?;
        copy.as_file().sync_data().ok()?;
        checked(copy.persist(&path).ok()?)
    })
}

/// Under sudo, the home may be another user's, who must not choose what we read, or be left with our files.
fn open_directory(caches: &Path) -> Option<File> {
    let is_own = |found: &fs::Metadata| found.uid() == rustix::process::geteuid().as_raw();
    caches.ancestors().take(2).find_map(|path| fs::metadata(path).ok()).filter(is_own)?;
    let path = caches.join("profile");
    DirBuilder::new().recursive(true).mode(0o700).create(&path).ok()?;
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = File::from(rustix::fs::open(&path, flags, Mode::empty()).ok()?);
    directory.metadata().ok().filter(|found| is_own(found) && found.mode() & 0o077 == 0).map(|_| directory)
}

/// The oldest files give way.
fn make_room(directory: &Path) {
    let describe = |entry: fs::DirEntry| {
        let found = entry.metadata().ok()?;
        Some((found.modified().unwrap_or(SystemTime::UNIX_EPOCH), found.len(), entry.path()))
    };
    let mut files =
        Vec::from_iter(fs::read_dir(directory).into_iter().flatten().flatten().filter_map(describe));
    files.sort_unstable();
    let mut needed = MAX_COPY;
    for (_, size, path) in files.into_iter().rev() {
        needed.0 = needed.0.saturating_add(size);
        if needed > MAX_CACHE {
            let _ = fs::remove_file(path);
        }
    }
}
