//! The deck as the product's host.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, Cursor, ErrorKind};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flame_profile::host::{FileKind, FileStatus, Host, Links, Live, Root, User, memory_file};
use flame_profile::units::{Pid, Timestamp};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files::{self, identity};
use super::tape::Cause;
use super::{DRIVER, Deck, IS_BYPASSED, Opened};

impl Deck {
    fn about<T: Serialize + DeserializeOwned>(
        &self,
        verb: &str,
        path: &Path,
        live: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        // A descriptor has another number in each run.
        if path.starts_with("/proc/self/fd") && !IS_BYPASSED.get() {
            return Err(ErrorKind::NotFound.into());
        }
        self.answer(format!("{verb} {}", path.display()), live)
    }

    fn option<T: Serialize + DeserializeOwned>(
        &self,
        question: String,
        live: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        self.answer(question, || Ok(live())).ok()?
    }

    fn file(&self, verb: &str, path: &Path, live: impl FnOnce() -> io::Result<File>) -> io::Result<File> {
        if IS_BYPASSED.get() {
            return live();
        }
        let index = self.about(verb, path, || {
            let (file, opened) = (live()?, &mut self.state().opened);
            let next = opened.values().filter(|(_, known)| matches!(known, Opened::File(_))).count();
            match opened.entry(identity(&file)).or_insert((file, Opened::File(next))) {
                (_, Opened::File(index)) => Ok(*index),
                (_, Opened::Memory(_)) => Err(ErrorKind::InvalidInput.into()),
            }
        })?;
        self.handle(Opened::File(index))
    }

    /// Returns a descriptor that stands for what was opened.
    fn handle(&self, wanted: Opened) -> io::Result<File> {
        let state = &mut *self.state();
        if let Some((file, _)) = state.opened.values().find(|(_, opened)| *opened == wanted) {
            return file.try_clone();
        }
        let file = match &wanted {
            Opened::File(index) => files::restore(&state.tape.files[*index]),
            Opened::Memory(_) => memory_file()?,
        };
        state.opened.entry(identity(&file)).or_insert((file, wanted)).0.try_clone()
    }

    fn opened(&self, file: &File) -> Option<Opened> {
        self.state().opened.get(&identity(file)).map(|(_, opened)| opened.clone())
    }

    /// Returns the live descriptor while saving, and in a replay one that leads nowhere.
    fn descriptor(
        &self,
        verb: &str,
        path: &Path,
        live: impl FnOnce() -> io::Result<File>,
    ) -> io::Result<File> {
        let mut opened = None;
        self.about(verb, path, || live().map(|file| opened = Some(file)))?;
        opened.map_or_else(memory_file, Ok)
    }
}

impl Host for Deck {
    fn now(&self) -> Timestamp {
        match DRIVER.get().filter(|_| !IS_BYPASSED.get()) {
            Some(driver) => self.state().positions[driver].now,
            None if self.is_saving => Live.now(),
            // Other threads run in no fixed order with the drivers, so for them the recording is always over.
            None => self.state().tape.ticks.iter().flatten().map(|tick| tick.time).max().unwrap_or_default(),
        }
    }

    fn date_of(&self, time: Timestamp) -> SystemTime {
        UNIX_EPOCH + self.state().tape.date_at_zero + Duration::from_nanos(time.0)
    }

    fn uptime(&self) -> Duration {
        let now = Duration::from_nanos(self.now().0);
        self.state().tape.uptime_at_zero + now
    }

    fn wait(&self, alarms: &[BorrowedFd<'_>], at_most: Duration) -> bool {
        const MAX_WAITS_PAST_THE_END: usize = 20;
        let Some(driver) = DRIVER.get().filter(|_| !IS_BYPASSED.get()) else {
            return Live.wait(alarms, at_most);
        };
        if self.is_saving {
            let is_alarmed = Live.wait(alarms, at_most);
            self.tick(if is_alarmed { Cause::Alarm } else { Cause::Timeout });
            return is_alarmed;
        }
        let mut state = self.state();
        match state.next_cause(driver) {
            Some(Cause::Timeout | Cause::Alarm | Cause::Checkpoint) => {
                state.advance(driver) == Some(Cause::Alarm)
            }
            _ if alarms.is_empty() => {
                state.positions[driver].now = state.positions[driver].now + at_most;
                false
            }
            // A second recording has to wait for the main one, which tells it when to stop.
            _ => {
                state.positions[driver].waits_past_the_end += 1;
                let is_in_vain = state.positions[driver].waits_past_the_end > MAX_WAITS_PAST_THE_END;
                assert!(driver > 0 || !is_in_vain, "the recording goes on beyond the end of its capture");
                drop(state);
                Live.wait(alarms, at_most);
                true
            }
        }
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.about("read", path, || Live.read(path))
    }

    fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        self.about("link", path, || Live.read_link(path))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<(OsString, FileKind)>> {
        self.about("list", directory, || Live.list(directory))
    }

    fn status(&self, path: &Path, links: Links) -> io::Result<FileStatus> {
        self.about(&format!("status {links:?}"), path, || Live.status(path, links))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.about("resolve", path, || Live.resolve(path))
    }

    fn open(&self, path: &Path) -> io::Result<File> {
        self.file("open", path, || Live.open(path))
    }

    fn root(&self, directory: &Path) -> io::Result<Root> {
        let mut opened = None;
        let id = self.about("root", directory, || Ok(opened.insert(Live.root(directory)?).id))?;
        opened.map_or_else(|| Ok(Root { directory: memory_file()?.into(), id }), Ok)
    }

    /// All the processes of a capture have one root.
    fn open_in(&self, root: &Root, path: &Path, links: Links) -> io::Result<File> {
        self.file("open", path, || Live.open_in(root, path, links))
    }

    fn open_cgroup(&self, path: &Path) -> io::Result<File> {
        self.descriptor("cgroup", path, || Live.open_cgroup(path))
    }

    fn open_memory(&self, path: &Path) -> io::Result<File> {
        if IS_BYPASSED.get() {
            return Live.open_memory(path);
        }
        self.about("open", path, || {
            let file = Live.open_memory(path)?;
            self.state().opened.entry(identity(&file)).or_insert((file, Opened::Memory(path.into())));
            Ok(())
        })?;
        self.handle(Opened::Memory(path.into()))
    }

    fn vdso(&self) -> io::Result<File> {
        self.file("open", Path::new("[vdso]"), || Live.vdso())
    }

    fn read_at(&self, file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let Some(Opened::Memory(path)) = self.opened(file) else {
            let length = Live.read_at(file, buffer, offset)?;
            if self.is_saving && !IS_BYPASSED.get() {
                files::note_read(file, offset, length);
            }
            return Ok(length);
        };
        let question = format!("read {} {offset:#x} {}", path.display(), buffer.len());
        let bytes = self.answer(question, || {
            Live.read_at(file, buffer, offset).map(|length| buffer[..length].to_vec())
        })?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }

    fn file_status(&self, file: &File) -> io::Result<FileStatus> {
        match self.opened(file) {
            Some(Opened::File(index)) if !self.is_saving => Ok(self.state().tape.files[index].status),
            _ => Live.file_status(file),
        }
    }

    fn kernel_symbols(&self) -> io::Result<Box<dyn BufRead>> {
        if self.is_saving {
            self.state().has_read_kernel_symbols |= !IS_BYPASSED.get();
            return Live.kernel_symbols();
        }
        Ok(Box::new(Cursor::new(self.state().tape.kernel_symbols.clone())))
    }

    /// The kernel's types are too large to keep, so only a live source gets them.
    fn kernel_types(&self) -> io::Result<Box<dyn AsRef<[u8]>>> {
        if IS_BYPASSED.get() { Live.kernel_types() } else { Err(ErrorKind::NotFound.into()) }
    }

    fn kernel_version(&self) -> Option<(u8, u8, u16)> {
        self.option("kernel version".into(), || Live.kernel_version())
    }

    fn read_tracing(&self, file: &str) -> io::Result<Vec<u8>> {
        self.answer(format!("tracing {file}"), || Live.read_tracing(file))
    }

    fn own_pid(&self) -> Pid {
        Pid(self.state().tape.own_pid)
    }

    /// Only root saves captures.
    fn own_user(&self) -> User {
        User { uid: 0, gid: 0 }
    }

    fn name(&self) -> String {
        "server".into()
    }

    fn cpu_time(&self, pid: Pid) -> Option<Duration> {
        self.option(format!("cpu time {pid}"), || Live.cpu_time(pid))
    }

    /// The clock stands still between two ticks, so no work takes any time.
    fn thread_cpu_time(&self) -> Duration {
        Duration::ZERO
    }

    fn allowed_cpus(&self, pid: Pid) -> Option<u32> {
        self.option(format!("allowed cpus {pid}"), || Live.allowed_cpus(pid))
    }

    fn exit_alarm(&self, _: Pid) -> Option<OwnedFd> {
        None
    }

    fn ask_about_socket(&self, pid: Pid, request: &[u8]) -> io::Result<Vec<u8>> {
        self.answer(format!("socket {pid} {request:x?}"), || Live.ask_about_socket(pid, request))
    }
}

/// Returns the lines of the kernel's list that name these addresses.
pub fn kernel_symbols_of(addresses: &BTreeSet<u64>) -> String {
    let mut lines = BTreeMap::<u64, String>::new();
    for line in Live.kernel_symbols().unwrap().lines().map_while(Result::ok) {
        let address = u64::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap();
        lines.entry(address).or_default().extend([&line, "\n"]);
    }
    let wanted =
        BTreeMap::from_iter(addresses.iter().filter_map(|address| lines.range(..=address).next_back()));
    wanted.into_values().map(String::as_str).collect()
}
