//! What a waiting thread's system call is about, from its registers. Which call it is in shows only once its stack has
//! names, so each guess goes on top of the stack as a label, to be taken off again then.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::arch::Registers;
use crate::arch::native::SYSTEM_CALL_ARGUMENTS;
use crate::capture::registers_if_blocked;
use crate::elf::Binary;
use crate::elf::symbols::Symbols;
use crate::procfs;
use crate::profile::Frame;
use crate::stacks::{PendingStack, Top};
use crate::text::printable_path;
use crate::units::{Address, BinaryId, LinkAddress, Pid, Task, Timestamp};

/// No name from a target has this, since those are made printable.
const MARK: char = '\0';
const MAX_SUBJECTS: usize = 1 << 15;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Argument {
    Futex(Futex),
    Descriptor(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Futex {
    pub address: Address,
    pub expects_below_four: bool,
    /// This is how the C library waits for a mutex, and for its own locks.
    pub is_contended_word: bool,
}

pub struct Subject {
    pub argument: Argument,
    label: Arc<str>,
    global: Option<(Arc<Binary>, LinkAddress)>,
    pub is_in_musl: bool,
    file: OpenFile,
    /// Only looks that found the descriptor locked, or still waiting for its lock, count here.
    locked_file: OpenFile,
}

/// A descriptor is looked at only after the wait, when it may have been closed and used again.
#[derive(Default)]
struct OpenFile {
    path: Option<PathBuf>,
    has_varied: bool,
    next_look: Timestamp,
}

impl OpenFile {
    /// A look that finds nothing is repeated sooner.
    fn look_if_due(&mut self, now: Timestamp, look: impl FnOnce() -> Option<PathBuf>) {
        if now >= self.next_look {
            let path = look();
            self.next_look = now + Duration::from_millis(if path.is_some() { 200 } else { 20 });
            self.has_varied |= path.is_some() && self.path.is_some() && path != self.path;
            self.path = path.or(self.path.take());
        }
    }

    /// Returns nothing unless every look found the same.
    fn name(&self) -> Option<String> {
        self.path.as_deref().filter(|_| !self.has_varied).map(printable_path)
    }
}

#[derive(Default)]
pub struct Subjects {
    all: Vec<Subject>,
    places: FxHashMap<(Pid, Argument), usize>,
}

impl Argument {
    fn of(stack: &PendingStack) -> Option<Self> {
        const MAX_DESCRIPTOR: u64 = 1 << 20;
        const FLAGS: u32 = (libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME) as u32;
        const LOCK_PI2: i32 = 13;
        let user = stack
            .raw
            .as_ref()?
            .user
            .as_ref()
            .filter(|user| !user.is_32_bit && !user.are_registers_unsaved)?;
        let [first, second, third] = [0, 1, 2].map(|index| user.registers.get(SYSTEM_CALL_ARGUMENTS[index]));
        let (first, operation, expected) = (first?, (second? as u32 & !FLAGS) as i32, third? as u32);
        // A poll of one descriptor has that on the stack.
        let polled =
            user.memory.word(Address(first)).filter(|_| second == Some(1)).map(|word| word & 0xffff_ffff);
        if let Some(descriptor) = polled.or(Some(first)).filter(|&descriptor| descriptor < MAX_DESCRIPTOR) {
            return Some(Self::Descriptor(descriptor as u32));
        }
        let futex = Futex {
            address: Address(first),
            expects_below_four: expected < 4,
            is_contended_word: operation == libc::FUTEX_WAIT && expected == 2,
        };
        let is_a_wait =
            [libc::FUTEX_WAIT, libc::FUTEX_WAIT_BITSET, libc::FUTEX_LOCK_PI, LOCK_PI2].contains(&operation);
        (is_a_wait && first.is_multiple_of(4)).then_some(Self::Futex(futex))
    }
}

/// Tells whether the wait's registers would fit a wait for a lock. Other waits may fit too.
pub fn may_be_a_lock(stack: &PendingStack) -> bool {
    let user = stack.raw.as_ref().and_then(|raw| raw.user.as_ref());
    matches!(Argument::of(stack), Some(Argument::Futex(_)))
        || user.is_some_and(|user| may_lock_a_file(&user.registers) || may_poll_for_a_lock(&user.registers))
}

/// Ruby may wait for a mutex in a `ppoll` of one or two descriptors. That call ends with the size of a signal mask.
fn may_poll_for_a_lock(registers: &Registers) -> bool {
    let [count, mask, size] = [1, 3, 4].map(|index| registers.get(SYSTEM_CALL_ARGUMENTS[index]));
    matches!((count, mask, size), (Some(1 | 2), Some(0), Some(8)))
}

fn may_lock_a_file(registers: &Registers) -> bool {
    const COMMANDS: [i32; 4] = [libc::LOCK_SH, libc::LOCK_EX, libc::F_SETLKW, libc::F_OFD_SETLKW];
    registers.get(SYSTEM_CALL_ARGUMENTS[1]).is_some_and(|command| COMMANDS.contains(&(command as i32)))
}

fn holds_or_awaits_lock(task: Task, descriptor: u32) -> bool {
    let is_asking = |registers: Registers| {
        registers.get(SYSTEM_CALL_ARGUMENTS[0]) == Some(descriptor.into()) && may_lock_a_file(&registers)
    };
    procfs::holds_lock(task, descriptor) || registers_if_blocked(task).is_some_and(is_asking)
}

impl Subjects {
    pub fn label(&mut self, stack: &mut PendingStack, now: Timestamp) {
        let Some(argument) = Argument::of(stack) else { return };
        let key = (stack.task.id.pid, argument);
        if !self.places.contains_key(&key) && self.all.len() < MAX_SUBJECTS {
            let space = &stack.code.space;
            let global =
                if let Argument::Futex(futex) = argument { space.global_at(futex.address) } else { None };
            self.places.insert(key, self.all.len());
            self.all.push(Subject {
                argument,
                label: format!("{MARK}{}", self.all.len()).into(),
                global: global.map(|(binary, place)| (binary.clone(), place)),
                is_in_musl: space.has_musl(),
                file: OpenFile::default(),
                locked_file: OpenFile::default(),
            });
        }
        let Some(Subject { label, file, locked_file, .. }) =
            self.places.get(&key).map(|&place| &mut self.all[place])
        else {
            return;
        };
        if let Argument::Descriptor(descriptor) = argument {
            let (task, path) = (stack.task.id, || procfs::open_file(stack.task.id, descriptor));
            file.look_if_due(now, path);
            let user = stack.raw.as_ref().and_then(|raw| raw.user.as_ref());
            if user.is_some_and(|user| may_lock_a_file(&user.registers)) {
                locked_file.look_if_due(now, || holds_or_awaits_lock(task, descriptor).then(path)?);
            }
        }
        stack.top = Top::After(label.clone(), std::mem::replace(&mut stack.top, Top::Nothing).into());
    }

    pub fn labelled(&self, frame: &Frame) -> Option<&Subject> {
        self.all.get(frame.name.strip_prefix(MARK)?.parse::<usize>().ok()?)
    }

    /// Reads symbols only once they are asked for.
    pub fn names<'a>(&'a self, debug_dirs: &'a [PathBuf]) -> Names<'a> {
        Names { debug_dirs, symbols: FxHashMap::default(), known: FxHashMap::default() }
    }
}

impl Subject {
    pub fn file(&self) -> Option<String> {
        self.file.name()
    }

    pub fn locked_file(&self) -> Option<String> {
        self.locked_file.name()
    }
}

pub struct Names<'a> {
    debug_dirs: &'a [PathBuf],
    symbols: FxHashMap<BinaryId, Symbols<'a>>,
    known: FxHashMap<(BinaryId, LinkAddress), Option<String>>,
}

impl<'a> Names<'a> {
    /// Names `start`, which is where the object that has the subject's futex in it begins.
    pub fn of(&mut self, subject: &'a Subject, futex: Futex, start: Address) -> String {
        let by_symbol = subject.global.as_ref().and_then(|(binary, place)| {
            let place = LinkAddress(place.0.wrapping_sub(futex.address.0.wrapping_sub(start.0)));
            let symbols =
                self.symbols.entry(binary.id).or_insert_with(|| Symbols::read(binary, self.debug_dirs));
            self.known.entry((binary.id, place)).or_insert_with(|| symbols.name_of(place)).clone()
        });
        by_symbol.unwrap_or_else(|| start.to_string())
    }
}
