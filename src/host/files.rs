//! What the host tells of files and directories.

use std::fs::{File, FileType, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::units::{Bytes, FileKey, Inode};

/// A process's root directory. It stays usable after the process has gone.
#[derive(Debug)]
pub struct Root {
    pub directory: OwnedFd,
    /// Old kernels give none.
    pub id: Option<RootId>,
}

/// The same directory is another root in another mount namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RootId {
    pub mount: u64,
    pub inode: Inode,
}

impl Root {
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { directory: self.directory.try_clone()?, id: self.id })
    }
}

/// What becomes of a symbolic link at the end of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Links {
    Followed,
    /// Anyone can plant a link in a shared directory.
    NotFollowed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileKind {
    Regular,
    Directory,
    Link,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStatus {
    pub key: FileKey,
    pub kind: FileKind,
    pub size: Bytes,
    /// Leaves out the holes.
    pub on_disk: Bytes,
    pub owner: u32,
    pub is_deleted: bool,
    pub written: SystemTime,
    /// Unlike the time of the last write, this cannot be set, and so a copy does not keep it.
    pub changed: SystemTime,
}

impl From<FileType> for FileKind {
    fn from(kind: FileType) -> Self {
        match () {
            () if kind.is_file() => Self::Regular,
            () if kind.is_dir() => Self::Directory,
            () if kind.is_symlink() => Self::Link,
            () => Self::Other,
        }
    }
}

impl From<Metadata> for FileStatus {
    fn from(found: Metadata) -> Self {
        let date = |seconds: i64, nanos: i64| {
            UNIX_EPOCH + Duration::new(seconds.clamp(0, u32::MAX.into()) as u64, nanos as u32)
        };
        Self {
            key: FileKey::of(&found),
            kind: found.file_type().into(),
            size: Bytes(found.len()),
            on_disk: Bytes(found.blocks().saturating_mul(512)),
            owner: found.uid(),
            is_deleted: found.nlink() == 0,
            written: date(found.mtime(), found.mtime_nsec()),
            changed: date(found.ctime(), found.ctime_nsec()),
        }
    }
}

pub fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("profile", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

/// Returns a path to a file that we have open, even if it has been deleted.
pub fn own_path(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}
