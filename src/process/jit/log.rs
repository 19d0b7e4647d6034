//! Following a process's perf map and jitdump file as they grow.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use super::{Announcement, JitRuntime, JitSymbols, jitdump, perf_map};
use crate::host::{ClockOffset, Links, Root, host};
use crate::procfs::{Stat, Status};
use crate::units::{Bytes, Pid, Tid, Timestamp};

/// Read in one go, so that a long log does not hold up the draining of the rings.
const PORTION: Bytes = Bytes::mib(2);
const MAX_LOG_BYTES: Bytes = Bytes::mib(1024);

pub struct JitLogs {
    pub symbols: Arc<RwLock<JitSymbols>>,
    /// The process's number in its own namespace.
    inner_pid: Pid,
    user: Option<u32>,
    started: Option<SystemTime>,
    root: Arc<Root>,
    /// The runtime writes its whole map afresh when it is asked to.
    is_snapshot: bool,
    clock: ClockOffset,
    map: Option<Tail>,
    dump: Option<(Tail, jitdump::Parser)>,
    /// What is new in a log was written after this.
    last_caught_up: Timestamp,
}

struct Tail {
    file: Arc<File>,
    position: u64,
    /// The bytes just before `position`. If they change, the file has been written afresh.
    last_seen: Vec<u8>,
}

impl JitLogs {
    pub fn new(pid: Pid, root: Arc<Root>, runtime: Option<&JitRuntime>) -> Self {
        let status = Status::read(Tid(pid.0)).ok();
        let field = |key| status.as_ref()?.last(key);
        let age = Stat::of_process(pid).map(|stat| host().uptime().saturating_sub(stat.started));
        Self {
            symbols: RwLock::new(JitSymbols::decoded_by(runtime.and_then(|runtime| runtime.decode_name)))
                .into(),
            inner_pid: field("NStgid").map_or(pid, Pid),
            user: field("Uid"),
            started: age.and_then(|age| host().date().checked_sub(age)),
            root,
            is_snapshot: runtime.is_some_and(|runtime| runtime.writes_snapshots),
            clock: ClockOffset::of(pid, host()),
            map: None,
            dump: None,
            last_caught_up: Timestamp::default(),
        }
    }

    /// A runtime maps its jitdump file as code, just so that profilers notice it.
    pub fn is_dump(path: &Path) -> bool {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        name.starts_with("jit-") && name.trim_end_matches(" (deleted)").ends_with(".dump")
    }

    pub fn follow_dump(&mut self, file: Arc<File>) {
        self.dump.get_or_insert_with(|| (Tail::new(file), jitdump::Parser::default()));
    }

    /// Reads a portion of what is new, and returns whether there is more.
    pub fn refresh(&mut self) -> bool {
        let now = host().now();
        let (mut symbols, since) =
            (self.symbols.write().unwrap_or_else(PoisonError::into_inner), self.last_caught_up);
        if self.map.as_ref().is_none_or(Tail::was_replaced)
            && let Some(new) = self.open_map()
        {
            self.map = Some(Tail::new(new));
            if self.is_snapshot {
                symbols.forget_addresses();
            }
        }
        let mut add = |entry: Announcement<'_>| {
            symbols
                .add(Announcement { time: entry.time.map(|time| self.clock.remove(time.0)), ..entry }, since)
        };
        let more_map = self
            .map
            .as_mut()
            .is_some_and(|tail| tail.advance(|bytes| Some(perf_map::parse(bytes, &mut add))));
        let more_dump =
            self.dump.as_mut().is_some_and(|(tail, parser)| tail.advance(|bytes| parser.parse(bytes, add)));
        symbols.is_provisional = self.is_snapshot || more_map || more_dump;
        if !more_map && !more_dump {
            self.last_caught_up = now;
        }
        more_map || more_dump
    }

    /// Anyone can write to `/tmp`, and an earlier process with this PID may have left a map there.
    fn open_map(&self) -> Option<Arc<File>> {
        const CLOCK_SLACK: Duration = Duration::from_secs(2);
        let path = PathBuf::from(format!("/tmp/perf-{}.map", self.inner_pid));
        let file = host().open_in(&self.root, &path, Links::NotFollowed).ok()?;
        let found = host().file_status(&file).ok()?;
        let is_theirs = found.owner == 0 || found.owner == self.user.unwrap_or(host().own_user().uid);
        let written = found.written.checked_add(CLOCK_SLACK)?;
        (is_theirs && self.started.is_none_or(|started| written >= started)).then(|| Arc::new(file))
    }
}

impl Tail {
    fn new(file: Arc<File>) -> Self {
        Self { file, position: 0, last_seen: Vec::new() }
    }

    fn was_replaced(&self) -> bool {
        let mut seen = vec![0; self.last_seen.len()];
        let is_intact =
            host().read_exact_at(&self.file, &mut seen, self.position - self.last_seen.len() as u64).is_ok()
                && seen == self.last_seen;
        !is_intact || host().file_status(&self.file).is_ok_and(|found| found.is_deleted)
    }

    /// `parse` says how far it got, or `None` to give up. Returns whether there is more to read.
    fn advance(&mut self, parse: impl FnOnce(&[u8]) -> Option<u64>) -> bool {
        let length = host().file_status(&self.file).map_or(0, |found| found.size.0).min(MAX_LOG_BYTES.0);
        let unread = length.saturating_sub(self.position);
        let mut bytes = vec![0; unread.min(PORTION.0) as usize];
        if unread == 0 || host().read_exact_at(&self.file, &mut bytes, self.position).is_err() {
            return false;
        }
        let used = parse(&bytes).unwrap_or(MAX_LOG_BYTES.0);
        if used > 0 {
            self.position += used;
            self.last_seen =
                bytes.get(used.saturating_sub(256) as usize..used as usize).unwrap_or_default().to_vec();
        }
        used > 0 && unread > PORTION.0
    }
}
