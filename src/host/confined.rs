//! Opening files whose paths and contents a target's owner controls.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::own_path;

pub const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Neither `..` nor a symbolic link leads out of `root`.
pub fn open_under(root: &OwnedFd, path: &Path, flags: OFlags) -> io::Result<File> {
    let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
    let locate = || rustix::fs::openat2(root, path, LOCATE | flags, Mode::empty(), confined);
    // A rename or a mount anywhere on the machine can make the kernel ask for another try.
    let outcome =
        std::iter::repeat_with(locate).take(8).find(|outcome| !matches!(outcome, Err(Errno::AGAIN)));
    match outcome.unwrap_or(Err(Errno::AGAIN)) {
        // Linux has it since 5.6, and old seccomp profiles refuse it.
        Err(Errno::NOSYS | Errno::PERM) => reopen(&locate_step_by_step(root, path, flags)?),
        located => reopen(&located?),
    }
}

/// The kernel follows no link and no `..` here, so neither can lead out.
fn locate_step_by_step(root: &OwnedFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    const MAX_LINKS: usize = 40;
    let parts_of = |path: &Path| Vec::from_iter(path.iter().rev().map(OsStr::to_owned));
    let (mut reached, mut pending, mut links) = (Vec::<OwnedFd>::new(), parts_of(path), 0);
    while let Some(part) = pending.pop() {
        match part.as_bytes() {
            b"/" => reached.clear(),
            b"." => {}
            b".." => _ = reached.pop(),
            _ => {
                let directory = reached.last().unwrap_or(root);
                let next = rustix::fs::openat(directory, &part, LOCATE | OFlags::NOFOLLOW, Mode::empty())?;
                let is_link = FileType::from_raw_mode(rustix::fs::fstat(&next)?.st_mode).is_symlink();
                if !is_link || pending.is_empty() && flags.contains(OFlags::NOFOLLOW) {
                    reached.push(next);
                } else if links < MAX_LINKS {
                    links += 1;
                    let target = rustix::fs::readlinkat(&next, "", Vec::new())?;
                    pending.extend(parts_of(Path::new(OsStr::from_bytes(target.as_bytes()))));
                } else {
                    return Err(Errno::LOOP.into());
                }
            }
        }
    }
    reached.pop().ok_or(ErrorKind::IsADirectory.into())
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

        symlink("loop", inner.join("loop")).unwrap();

        let root = OwnedFd::from(File::open(&inner).unwrap());
        let without_openat2 =
            |path: &str, flags| reopen(&locate_step_by_step(&root, Path::new(path), flags)?);
        for open in [
            &|path: &str, flags| open_under(&root, Path::new(path), flags),
            &without_openat2 as &dyn Fn(&str, OFlags) -> _,
        ] {
            for path in ["/harmless", "/../../file", "./file"] {
                assert_eq!(io::read_to_string(open(path, OFlags::empty()).unwrap()).unwrap(), "inside");
            }
            assert!(open("/harmless", OFlags::NOFOLLOW).is_err());
            for path in ["/absolute", "/relative", "/../secret", "/fifo", "/", "/loop"] {
                assert!(open(path, OFlags::empty()).is_err(), "{path}");
            }
        }
        assert!(open_regular(Path::new("/proc/self/status")).is_err());
    }
}
