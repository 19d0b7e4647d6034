//! The machine that the profiler runs on.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, SystemTime};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use rustix::process::{PidfdFlags, getegid, geteuid, pidfd_open};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};

use super::{
    ClockOffset, FileKind, FileStatus, Host, Links, Root, RootId, User, confined, memory_file, own_path,
};
use crate::sys::bpf::map_kernel_types;
use crate::text::printable;
use crate::units::{Inode, Pid, Timestamp};

pub const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";

pub struct Live;

impl Host for Live {
    fn now(&self) -> Timestamp {
        static OFFSET: LazyLock<ClockOffset> = LazyLock::new(|| ClockOffset::of(Live.own_pid(), &Live));
        let now = clock_gettime(ClockId::Monotonic);
        OFFSET.remove(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
    }

    fn date_of(&self, time: Timestamp) -> SystemTime {
        SystemTime::now().checked_sub(self.now().since(time)).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    fn uptime(&self) -> Duration {
        clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
    }

    fn wait(&self, alarms: &[BorrowedFd<'_>], at_most: Duration) -> bool {
        let mut watched =
            Vec::from_iter(alarms.iter().map(|&fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        poll(&mut watched, Timespec::try_from(at_most).ok().as_ref()) != Ok(0)
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        fs::read_link(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        let describe = |entry: fs::DirEntry| {
            (entry.file_name(), entry.file_type().map_or(FileKind::Other, FileKind::from))
        };
        Ok(fs::read_dir(directory)?.flatten().map(describe).collect())
    }

    fn status(&self, path: &Path, links: Links) -> io::Result<FileStatus> {
        match links {
            Links::Followed => fs::metadata(path),
            Links::NotFollowed => fs::symlink_metadata(path),
        }
        .map(FileStatus::from)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path)
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        confined::open_regular(path)
    }

    fn root(&self, directory: &Path) -> io::Result<Root> {
        let directory = rustix::fs::open(directory, confined::LOCATE | OFlags::DIRECTORY, Mode::empty())?;
        let found =
            rustix::fs::statx(&directory, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::MNT_ID);
        let id = found.ok().map(|found| RootId { mount: found.stx_mnt_id, inode: Inode(found.stx_ino) });
        Ok(Root { directory, id })
    }

    fn open_in(&self, root: &Root, path: &Path, links: Links) -> io::Result<File> {
        let flags = if links == Links::Followed { OFlags::empty() } else { OFlags::NOFOLLOW };
        confined::open_under(&root.directory, path, flags)
    }

    fn open_cgroup(&self, path: &Path) -> io::Result<File> {
        const MAGIC_NUMBERS: [i64; 2] = [0x6367_7270, 0x27_e0eb];
        let is_cgroup = rustix::fs::statfs(path).is_ok_and(|system| MAGIC_NUMBERS.contains(&system.f_type));
        if is_cgroup && path.is_dir() { File::open(path) } else { Err(ErrorKind::NotFound.into()) }
    }

    fn open_memory(&self, path: &Path) -> io::Result<File> {
        File::open(path)
    }

    fn vdso(&self) -> io::Result<File> {
        let maps = fs::read("/proc/self/maps")?;
        let maps = String::from_utf8_lossy(&maps);
        let line = maps.lines().find(|line| line.ends_with(" [vdso]")).unwrap_or_default();
        let mut addresses = line.split(['-', ' ']).map_while(|word| u64::from_str_radix(word, 16).ok());
        let (start, end) = addresses.next().zip(addresses.next()).ok_or(ErrorKind::NotFound)?;
        let (mut bytes, image) = (vec![0; end.saturating_sub(start) as usize], memory_file()?);
        File::open("/proc/self/mem")?.read_exact_at(&mut bytes, start)?;
        image.write_all_at(&bytes, 0).map(|()| image)
    }

    fn read_at(&self, file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        Ok(rustix::io::retry_on_intr(|| rustix::io::pread(file, &mut *buffer, offset))?)
    }

    fn file_status(&self, file: &File) -> io::Result<FileStatus> {
        file.metadata().map(FileStatus::from)
    }

    fn kernel_symbols(&self) -> io::Result<Box<dyn BufRead>> {
        Ok(Box::new(BufReader::with_capacity(1 << 16, File::open("/proc/kallsyms")?)))
    }

    fn kernel_types(&self) -> io::Result<Box<dyn AsRef<[u8]>>> {
        Ok(match map_kernel_types(&File::open(KERNEL_TYPES)?) {
            Ok(mapped) => Box::new(mapped),
            Err(_) => Box::new(fs::read(KERNEL_TYPES)?),
        })
    }

    fn kernel_version(&self) -> Option<(u8, u8, u16)> {
        // Only its text gives the numbers out.
        let text = aya::util::KernelVersion::current().ok()?.to_string();
        let mut numbers = text.split('.');
        Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
    }

    fn read_tracing(&self, file: &str) -> io::Result<Vec<u8>> {
        static TRACEFS: OnceLock<Option<OwnedFd>> = OnceLock::new();
        let root = TRACEFS.get_or_init(open_tracefs).as_ref().ok_or(ErrorKind::PermissionDenied)?;
        fs::read(own_path(root).join(file))
    }

    fn own_pid(&self) -> Pid {
        Pid(std::process::id())
    }

    fn own_user(&self) -> User {
        User { uid: geteuid().as_raw(), gid: getegid().as_raw() }
    }

    fn name(&self) -> String {
        printable(rustix::system::uname().nodename().to_bytes())
    }

    fn cpu_time(&self, pid: Pid) -> Option<Duration> {
        crate::sys::process::cpu_time(pid)
    }

    fn thread_cpu_time(&self) -> Duration {
        clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
    }

    fn allowed_cpus(&self, pid: Pid) -> Option<u32> {
        sched_getaffinity(Some(raw(pid)?)).ok().map(|set| set.count())
    }

    fn exit_alarm(&self, pid: Pid) -> Option<OwnedFd> {
        pidfd_open(raw(pid)?, PidfdFlags::empty()).ok()
    }

    /// Such a socket tells only of the network namespace in which it was made, so a thread goes to the process's to make it.
    fn ask_about_socket(&self, pid: Pid, request: &[u8]) -> io::Result<Vec<u8>> {
        let make = move || {
            // Without the right to move, the process may still be in our own.
            if let Ok(namespace) = File::open(format!("/proc/{pid}/ns/net")) {
                let _ = move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network));
            }
            net::socket_with(
                AddressFamily::NETLINK,
                SocketType::DGRAM,
                SocketFlags::CLOEXEC,
                Some(netlink::SOCK_DIAG),
            )
        };
        let socket = std::thread::Builder::new().spawn(make)?.join().map_err(|_| ErrorKind::Other)??;
        let mut reply = [0; 4096];
        net::send(&socket, request, SendFlags::empty())?;
        let (length, _) = net::recv(&socket, &mut reply, RecvFlags::DONTWAIT)?;
        Ok(reply[..length].into())
    }
}

fn raw(pid: Pid) -> Option<rustix::process::Pid> {
    rustix::process::Pid::from_raw(pid.0.try_into().ok()?)
}

/// Where tracefs is not mounted, this makes a mount that is attached nowhere, and that ends with its descriptor.
fn open_tracefs() -> Option<OwnedFd> {
    let mut usual = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"].map(Path::new).into_iter();
    if let Some(root) = usual.find(|root| File::open(root.join("available_events")).is_ok()) {
        return rustix::fs::open(root, confined::LOCATE, Mode::empty()).ok();
    }
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
    fsconfig_create(&context).ok()?;
    fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY).ok()
}
