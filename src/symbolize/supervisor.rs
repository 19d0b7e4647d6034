//! Running a naming helper, and carrying on when a file kills it.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::helper;
use super::protocol::{self, Detail, Introduction, NameOptions, Reply, Request, SourceFunction};
use crate::elf::Binary;
use crate::host::memory_file;
use crate::machine::OwnUse;
use crate::text::printable_path;
use crate::units::{BinaryId, FileOffset, Pid};

#[derive(Clone)]
pub struct NamePlan {
    pub options: NameOptions,
    pub debug_dirs: Arc<[PathBuf]>,
    /// This program, to be run as a helper.
    pub program: PathBuf,
    pub progress: Arc<dyn Progress>,
}

/// The user's side of work that may take long.
pub trait Progress: Send + Sync {
    fn show(&self, activity: &str);

    /// Once it has, symbol tables alone give the names.
    fn is_cancelled(&self) -> bool;
}

pub struct Supervisor {
    plan: NamePlan,
    helper: Option<Helper>,
    /// How many helpers each file has cost.
    failures: FxHashMap<BinaryId, u32>,
    pub notes: Vec<String>,
}

struct Helper {
    process: Child,
    socket: UnixStream,
    introduced: FxHashSet<BinaryId>,
}

impl Supervisor {
    const TRIES: u32 = 2;
    const MAX_SILENCE: Duration = Duration::from_secs(30);

    pub fn new(plan: NamePlan) -> Self {
        Self { plan, helper: None, failures: FxHashMap::default(), notes: Vec::new() }
    }

    /// A helper never forgets a file, so one that holds many that are not in use has to go.
    pub fn forget_unused(&mut self, is_in_use: impl Fn(BinaryId) -> bool) {
        const MAX_UNUSED: usize = 16;
        self.helper
            .take_if(|helper| helper.introduced.iter().filter(|&&id| !is_in_use(id)).count() > MAX_UNUSED);
        self.failures.retain(|&id, _| is_in_use(id));
    }

    /// Tries with all the file's debug information, then with its symbol tables alone.
    pub fn look_up(
        &mut self,
        binary: &Binary,
        offsets: &[FileOffset],
        detail: Detail,
    ) -> Vec<Vec<SourceFunction>> {
        while let failures @ 0..Self::TRIES = self.failures.get(&binary.id).copied().unwrap_or(0) {
            let thorough = failures == 0 && !self.plan.progress.is_cancelled();
            match self.ask(binary, offsets, detail, thorough) {
                Ok(names) => return names,
                Err(error) => {
                    self.helper = None;
                    self.failures.insert(binary.id, failures + 1);
                    let part = if thorough { "debug information" } else { "symbols" };
                    let cause = match error.kind() {
                        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => {
                            "it is corrupt or too large".into()
                        }
                        _ => error.to_string(),
                    };
                    self.notes
                        .push(format!("gave up on the {part} of {}: {cause}", printable_path(&binary.path)));
                }
            }
        }
        Vec::new()
    }

    fn ask(
        &mut self,
        binary: &Binary,
        offsets: &[FileOffset],
        detail: Detail,
        thorough: bool,
    ) -> io::Result<Vec<Vec<SourceFunction>>> {
        let Some(file) = &binary.file else { return Ok(Vec::new()) };
        let helper = match &mut self.helper {
            Some(helper) => helper,
            none => none.insert(Helper::start(&self.plan.program)?),
        };
        let bytes = |path: &Path| path.as_os_str().as_encoded_bytes().to_vec();
        let introduction = helper.introduced.insert(binary.id).then(|| Introduction {
            path: bytes(&binary.path),
            debug_dirs: self.plan.debug_dirs.iter().map(|directory| bytes(directory)).collect(),
            options: self.plan.options,
            thorough,
        });
        let is_new = introduction.is_some();
        let descriptors = if is_new { &[file.as_fd(), binary.root.directory.as_fd()][..] } else { &[] };
        protocol::send(
            &helper.socket,
            &Request { binary: binary.id, introduction, offsets: offsets.to_vec(), detail },
            descriptors,
        )?;
        loop {
            helper.wait_for_reply(|| thorough && self.plan.progress.is_cancelled())?;
            match protocol::receive(&helper.socket)?.0 {
                Reply::Progress(activity) => self.plan.progress.show(&activity),
                Reply::Note(note) => self.notes.push(note),
                Reply::Names(_) if is_new && binary.was_overwritten() => {
                    self.failures.insert(binary.id, Self::TRIES);
                    self.notes.push(format!(
                        "{} was overwritten before its names could be read",
                        printable_path(&binary.path)
                    ));
                    return Ok(Vec::new());
                }
                Reply::Names(names) => return Ok(names),
            }
        }
    }
}

impl Helper {
    fn start(program: &Path) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // An empty container has no `/dev/null`.
        let unread = memory_file()?;
        let mut command = Command::new(program);
        command
            .arg0("profile")
            .arg(helper::ARGUMENT)
            .stdin(OwnedFd::from(theirs))
            .stdout(unread.try_clone()?)
            .stderr(unread);
        // In a group of its own, it does not get the terminal's Ctrl-C, after which it is needed most.
        command.process_group(0);
        // The kernel kills a helper when the thread that started it ends, and that thread lasts as long as the recording.
        let process = command.spawn()?;
        OwnUse::helper_started(Pid(process.id()));
        Ok(Self { process, socket, introduced: FxHashSet::default() })
    }

    fn wait_for_reply(&self, is_interrupted: impl Fn() -> bool) -> io::Result<()> {
        const INTERVAL: Duration = Duration::from_millis(100);
        let interval = Timespec::try_from(INTERVAL).ok();
        let mut silence = Duration::ZERO;
        while silence < Supervisor::MAX_SILENCE {
            if is_interrupted() {
                return Err(io::Error::other("interrupted"));
            }
            let start = Instant::now();
            if poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], interval.as_ref()) == Ok(1) {
                return Ok(());
            }
            // Time for which we were ourselves stopped does not count against it.
            silence += start.elapsed().min(INTERVAL);
        }
        Err(io::Error::other(format!("no answer in {} s", silence.as_secs())))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        OwnUse::helper_is_ending(Pid(self.process.id()));
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
