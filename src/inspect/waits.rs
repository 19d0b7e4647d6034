//! What a blocked thread waits for, and who has that.

use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use super::file_locks::FileLocks;
use super::mutexes::{self, Awaited};
use super::owner::Owner;
use crate::capture::snapshot::{Call, Futex, ThreadSnapshot};
use crate::elf::symbols::Symbols;
use crate::inferior::Inferior;
use crate::locks::Lock;
use crate::memory::PageCache;
use crate::profile::Frame;
use crate::profile::role::{self, LockKind, Meaning, Trait};
use crate::runtime::Loaded;
use crate::runtime::holders::{LockWait, OsThread, is_descriptor_of};
use crate::text::printable_path;
use crate::units::{Address, BinaryId, LinkAddress, Tid};
use crate::vocabulary;

pub struct Wait {
    pub call: &'static str,
    /// This is a lock's kind and name, as in `mutex accounts+0x28`.
    pub lock: Option<String>,
    /// This is anything else that it waits on, such as a file.
    pub object: Option<String>,
    pub owner: Owner,
    /// A wait that gives up is no part of a deadlock.
    pub has_timeout: bool,
    /// Only a thread of this process can end it.
    pub is_private: bool,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.lock, &self.object, self.owner) {
            (_, _, Owner::Joined(tid)) => write!(f, "waits for thread {tid} to end"),
            (Some(lock), ..) => write!(f, "waits for {lock}"),
            (None, Some(object), _) => write!(f, "in {} on {object}", self.call),
            (None, None, _) => write!(f, "in {}", self.call),
        }?;
        match self.owner {
            Owner::Thread(tid) => write!(f, ", held by thread {tid}"),
            Owner::Gone(tid) => write!(f, ", held by thread {tid}, which has ended or is another process's"),
            Owner::Readers => write!(f, ", held by readers"),
            Owner::Process { pid, waits_for_us: false } => write!(f, ", held by process {pid}"),
            Owner::Process { pid, waits_for_us: true } => {
                write!(f, ", held by process {pid}, which in turn waits for this one")
            }
            Owner::Unknown | Owner::Joined(_) => Ok(()),
        }?;
        if self.has_timeout && self.lock.is_some() { write!(f, ", with a timeout") } else { Ok(()) }
    }
}

pub struct Waits<'a> {
    inferior: &'a Inferior,
    threads: &'a [ThreadSnapshot],
    by_own_id: FxHashMap<Tid, Tid>,
    file_locks: &'a FileLocks,
    symbols: FxHashMap<BinaryId, Symbols<'a>>,
    names: FxHashMap<Address, String>,
    /// These are read only once a thread is found to wait for such a lock.
    language_waits: Option<FxHashMap<Tid, LockWait>>,
    read_language_waits: Box<dyn Fn() -> FxHashMap<Tid, LockWait> + 'a>,
}

impl<'a> Waits<'a> {
    pub fn new(
        inferior: &'a Inferior,
        runtimes: &'a Loaded,
        threads: &'a [ThreadSnapshot],
        os_threads: Vec<OsThread>,
        file_locks: &'a FileLocks,
    ) -> Self {
        let read_language_waits = Box::new(move || {
            let memory = PageCache::new(&*inferior.memory);
            let all = runtimes.runtimes().flat_map(|(_, runtime)| runtime.lock_waits(&memory, &os_threads));
            all.map(|wait| (wait.waiter, wait)).collect()
        });
        let by_own_id = threads.iter().map(|thread| (thread.own_tid, thread.task.tid)).collect();
        Self {
            inferior,
            threads,
            by_own_id,
            file_locks,
            symbols: FxHashMap::default(),
            names: FxHashMap::default(),
            language_waits: None,
            read_language_waits,
        }
    }

    /// `frames` are those outside the kernel, leaf first.
    pub fn of(&mut self, thread: &ThreadSnapshot, frames: &[&Frame]) -> Option<Wait> {
        let call = thread.call.as_ref()?;
        let file = call.file.as_deref().map(printable_path);
        let mut wait = Wait {
            call: call.name,
            lock: None,
            object: file.clone(),
            owner: Owner::Unknown,
            has_timeout: false,
            is_private: false,
        };
        let built_lock = vocabulary::built_lock(frames);
        if let Some(futex) = &call.futex {
            self.describe_futex(&mut wait, call, futex, frames);
            match built_lock {
                Some(kind) if futex.runtime_lock.is_none() => {
                    self.describe_language_lock(&mut wait, thread.task.tid, kind)
                }
                None if wait.lock.is_none() && wait.owner == Owner::Unknown => {
                    wait.owner = self.joined(thread.task.tid, frames).map_or(Owner::Unknown, Owner::Joined);
                }
                _ => {}
            }
        } else if let Some(kind) = built_lock.filter(|_| call.name == "ppoll") {
            self.describe_language_lock(&mut wait, thread.task.tid, kind);
        } else if FileLocks::is_waited_for_by(call) {
            wait.lock = Some(format!("the lock of {}", file.as_deref().unwrap_or("a file")));
            wait.owner = self.file_locks.owner(thread, call);
        }
        wait.has_timeout |= frames.iter().any(|frame| frame.role.has(Trait::HasDeadline));
        Some(wait)
    }

    fn describe_futex(&mut self, wait: &mut Wait, call: &Call, futex: &Futex, frames: &[&Frame]) {
        if let Some(lock) = futex.runtime_lock {
            let is_holder = |thread: &&ThreadSnapshot| {
                thread.thread_pointer.is_some_and(|pointer| is_descriptor_of(lock.holder, pointer))
            };
            wait.lock = Some(lock.name.into());
            wait.owner = self
                .threads
                .iter()
                .find(is_holder)
                .map_or(Owner::Unknown, |thread| Owner::Thread(thread.task.tid));
            return;
        }
        let is_musl = self.inferior.space.has_musl();
        let (awaited, owner) =
            mutexes::identify(call, futex, frames, is_musl, |tid| self.by_own_id.contains_key(&tid));
        let ours = |tid| self.by_own_id.get(&tid).copied();
        wait.owner = match owner {
            Owner::Thread(tid) => ours(tid).map_or(Owner::Gone(tid), Owner::Thread),
            Owner::Joined(tid) => ours(tid).map_or(Owner::Unknown, Owner::Joined),
            other => other,
        };
        wait.has_timeout = call.arguments[3] != Some(0);
        wait.is_private =
            call.arguments[1].is_some_and(|operation| operation & libc::FUTEX_PRIVATE_FLAG as u64 != 0);
        match awaited {
            Awaited::Lock(kind, start) => {
                wait.lock =
                    Some(Lock::named(kind, start.map(|start| self.name(start)), frames).name.to_string())
            }
            Awaited::Other(kind) => {
                wait.object = Some(format!("{kind} {}", self.name(futex.address)).trim().into())
            }
        }
    }

    fn language_wait(&mut self, waiter: Tid) -> Option<LockWait> {
        self.language_waits.get_or_insert_with(&self.read_language_waits).get(&waiter).copied()
    }

    /// Outside a join, a wait on a thread's object may be ended by any thread.
    fn joined(&mut self, waiter: Tid, frames: &[&Frame]) -> Option<Tid> {
        let join = Some(Meaning::Wraps(role::Call::Join));
        frames.iter().find(|frame| frame.role.meaning == join)?;
        self.language_wait(waiter).filter(|found| found.is_on_thread)?.holder
    }

    fn describe_language_lock(&mut self, wait: &mut Wait, waiter: Tid, LockKind(kind, _): LockKind) {
        let Some(found) = self.language_wait(waiter).filter(|found| !found.is_on_thread) else { return };
        (wait.lock, wait.object) = (Some(format!("{kind} {}", found.lock)), None);
        wait.owner = found.holder.map_or(Owner::Unknown, Owner::Thread);
        wait.has_timeout &= !found.is_polled;
    }

    /// Returns the threads whose runtimes wake them to look at a lock again, and which still wait for the same holder.
    pub fn still_polling(&self) -> FxHashSet<Tid> {
        let before = self.language_waits.iter().flat_map(FxHashMap::values).filter(|wait| wait.is_polled);
        let mut now = None;
        let is_same = |wait: &&LockWait| {
            now.get_or_insert_with(&self.read_language_waits).get(&wait.waiter) == Some(*wait)
        };
        before.filter(is_same).map(|wait| wait.waiter).collect()
    }

    fn name(&mut self, address: Address) -> String {
        let (inferior, symbols) = (self.inferior, &mut self.symbols);
        let mut by_symbol = || {
            let (binary, bias) = inferior.file_below(address)?;
            let place = LinkAddress(address.0.wrapping_sub(bias.0));
            binary.elf()?.sections.iter().find(|section| section.addresses().contains(&place))?;
            symbols
                .entry(binary.id)
                .or_insert_with(|| Symbols::read(binary, &inferior.debug_dirs))
                .name_of(place)
        };
        self.names
            .entry(address)
            .or_insert_with(|| by_symbol().unwrap_or_else(|| address.to_string()))
            .clone()
    }
}
