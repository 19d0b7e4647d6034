//! Opening files whose paths and contents a target's owner controls.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// A process's root directory. It stays usable after the process has gone.
#[derive(Debug)]
pub struct Root(OwnedFd);

impl Root {
    pub fn own() -> io::Result<Self> {
        Self::at(Path::new("/"))
    }

    pub fn at(directory: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(directory, LOCATE | OFlags::DIRECTORY, Mode::empty())?))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// A regular file, which neither `..` nor a symbolic link can place outside this root.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, OFlags::empty())
    }

    /// For shared directories, where anyone can plant a link.
    pub fn open_unless_link(&self, path: &Path) -> io::Result<File> {
        self.open_with(path, OFlags::NOFOLLOW)
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let locate = || rustix::fs::openat2(&self.0, path, LOCATE | flags, Mode::empty(), confined);
        // A rename or a mount anywhere on the machine can make the kernel ask for another try.
        let outcome =
            std::iter::repeat_with(locate).take(8).find(|outcome| !matches!(outcome, Err(Errno::AGAIN)));
        match outcome.unwrap_or(Err(Errno::AGAIN)) {
            // Old seccomp profiles refuse openat2. Nothing can leave our own root anyway.
            Err(Errno::NOSYS | Errno::PERM) if self.is_own() => {
                reopen(&rustix::fs::open(path, LOCATE | flags, Mode::empty())?)
            }
            located => reopen(&located?),
        }
    }

    fn is_own(&self) -> bool {
        let both = rustix::fs::fstat(&self.0).and_then(|this| Ok((this, rustix::fs::stat("/")?)));
        both.is_ok_and(|(this, own)| (this.st_dev, this.st_ino) == (own.st_dev, own.st_ino))
    }
}

impl From<OwnedFd> for Root {
    fn from(directory: OwnedFd) -> Self {
        Self(directory)
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A regular file, by a path that the kernel or the user gave us.
pub fn open_regular(path: &Path) -> io::Result<File> {
    reopen(&rustix::fs::open(path, LOCATE, Mode::empty())?)
}

/// Looks before it opens: opening a FIFO blocks, and opening a device can have effects.
fn reopen(located: &OwnedFd) -> io::Result<File> {
    /// proc, sysfs, debugfs and tracefs, whose files look regular, but can block or be consumed.
    const KERNEL_FILE_SYSTEMS: [i64; 4] = [0x9fa0, 0x6265_6572, 0x6462_6720, 0x7472_6163];
    if FileType::from_raw_mode(rustix::fs::fstat(located)?.st_mode) != FileType::RegularFile
        || KERNEL_FILE_SYSTEMS.contains(&rustix::fs::fstatfs(located)?.f_type)
    {
        return Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file"));
    }
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    Ok(rustix::fs::open(own_path(located), flags, Mode::empty())?.into())
}

/// A path to a file that we have open, even if it has been deleted.
pub fn own_path(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_regular_files_inside_the_root_open() {
        let outer = tempfile::tempdir().unwrap();
        let inner = outer.path().join("root");
        std::fs::create_dir(&inner).unwrap();
        std::fs::write(outer.path().join("secret"), "outside").unwrap();
        std::fs::write(inner.join("file"), "inside").unwrap();
        symlink(outer.path().join("secret"), inner.join("absolute")).unwrap();
        symlink("../secret", inner.join("relative")).unwrap();
        symlink("/file", inner.join("harmless")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, inner.join("fifo"), Mode::RWXU).unwrap();

        let root = Root::at(&inner).unwrap();
        assert_eq!(io::read_to_string(root.open(Path::new("/harmless")).unwrap()).unwrap(), "inside");
        assert!(root.open_unless_link(Path::new("/harmless")).is_err());
        for path in ["/absolute", "/relative", "/../secret", "/fifo", "/"] {
            assert!(root.open(Path::new(path)).is_err(), "{path}");
        }
        assert!(open_regular(Path::new("/proc/self/status")).is_err());
    }
}
