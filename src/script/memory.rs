//! Reading a process's memory and its source files, from outside and without stopping it.

use std::fs::File;
use std::hash::Hash;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use rustc_hash::FxHashMap;

use super::Gap;
use crate::binary::Root;
use crate::target::procfs::{self, Stat};
use crate::units::{Address, Bytes, Pid, Tid};

pub struct Memory {
    pid: Pid,
    file: OnceLock<Option<File>>,
}

impl Memory {
    pub fn of(pid: Pid) -> Self {
        Self { pid, file: OnceLock::new() }
    }

    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        // Once the main thread has gone, only the others reach the memory.
        let open = || {
            let is_usable = |file: &File| !matches!(file.read_at(&mut [0], address), Ok(0));
            let tids = [Tid(self.pid.0)]
                .into_iter()
                .chain(std::iter::once(self.pid).flat_map(procfs::threads).map(|task| task.tid));
            tids.flat_map(|tid| File::open(procfs::path(tid, "mem"))).find(is_usable)
        };
        self.file.get_or_init(open).as_ref()?.read_exact_at(buffer, address).ok()
    }

    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        const MOST: Bytes = Bytes::mib(4);
        let mut bytes = vec![0; Some(length).filter(|&length| Bytes(length) <= MOST)? as usize];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    pub fn words<const COUNT: usize>(&self, address: u64) -> Option<[u64; COUNT]> {
        let mut words = [0; COUNT];
        self.fill(address, bytemuck::cast_slice_mut(&mut words)).map(|()| words)
    }

    /// Zero if it cannot be read.
    pub fn word(&self, base: u64, offset: impl Into<u64>) -> u64 {
        self.words(base.wrapping_add(offset.into())).map_or(0, |[word]| word)
    }

    /// From one. A file that has changed since the process started may not be what it runs.
    pub fn source_line(&self, path: &str, number: u32) -> Option<String> {
        const LARGEST_FILE: Bytes = Bytes::mib(8);
        /// The clocks that are compared are coarse.
        const SLACK: Duration = Duration::from_secs(1);
        let tid = Tid(self.pid.0);
        let path = if path.starts_with('/') {
            path.into()
        } else {
            std::fs::read_link(procfs::path(tid, "cwd")).ok()?.join(path)
        };
        let file = Root::at(&procfs::path(tid, "root")).ok()?.open(Path::new(&path)).ok()?;
        let since_boot: Duration =
            rustix::time::clock_gettime(rustix::time::ClockId::Boottime).try_into().ok()?;
        let age = since_boot.saturating_sub(Stat::of_process(self.pid)?.started);
        let file_age =
            SystemTime::now().duration_since(file.metadata().ok()?.modified().ok()?).unwrap_or_default();
        let lines =
            BufReader::new(Some(file).filter(|_| file_age + SLACK >= age)?.take(LARGEST_FILE.0)).split(b'\n');
        Some(
            String::from_utf8_lossy(&lines.map_while(Result::ok).nth(number.checked_sub(1)? as usize)?)
                .into(),
        )
    }
}

/// What has been read of a process's functions, by their address and fingerprint. Workers share it,
/// so that a function is read once, and while it exists.
pub struct Cache<Key, Value>(Mutex<FxHashMap<Key, Arc<Value>>>);

pub type CodeKey = (Address, u64);

impl<Key, Value> Default for Cache<Key, Value> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Key: Eq + Hash, Value> Cache<Key, Value> {
    pub fn get(&self, key: Key, read: impl FnOnce() -> Option<Value>) -> Result<Arc<Value>, Gap> {
        const MOST: usize = 50_000;
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = known().get(&key) {
            return Ok(value.clone());
        }
        let (value, mut known) = (Arc::new(read().ok_or(Gap::Freed)?), known());
        if known.len() == MOST {
            known.clear();
        }
        Ok(known.entry(key).or_insert(value).clone())
    }
}
