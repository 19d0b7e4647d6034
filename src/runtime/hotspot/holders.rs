//! Which monitor or `java.util.concurrent` lock each thread waits for, and who holds it.

use std::ops::Range;

use super::layout::MethodLayout;
use super::pool::Pool;
use super::tables::Tables;
use crate::memory::ProcessMemory;
use crate::runtime::holders::{LockWait, OsThread};
use crate::units::{Address, Tid};

struct JavaThread {
    tid: Tid,
    address: u64,
    stack: Range<u64>,
}

/// How a pointer is stored in 32 bits.
#[derive(Clone, Copy)]
struct Compression {
    base: u64,
    shift: u32,
}

struct Jvm<'a> {
    tables: Tables<'a>,
    names: &'a MethodLayout,
    memory: &'a dyn ProcessMemory,
    references: Option<Compression>,
    classes: Option<Compression>,
    has_compact_headers: bool,
    has_colours: bool,
}

pub fn lock_waits(
    mut tables: Tables<'_>,
    names: &MethodLayout,
    memory: &dyn ProcessMemory,
    threads: &[OsThread],
) -> Vec<LockWait> {
    let jvm = Jvm {
        references: compression(&mut tables, "UseCompressedOops", "CompressedOops", "_narrow_oop"),
        classes: compression(
            &mut tables,
            "UseCompressedClassPointers",
            "CompressedKlassPointers",
            "_narrow_klass",
        ),
        has_compact_headers: tables.flag("UseCompactObjectHeaders").unwrap_or(false),
        has_colours: tables.flag("UseZGC") == Some(true)
            && tables.field("ZGlobalsForVMStructs::_ZPointerLoadShift").is_some()
            && tables.flag("ZGenerational") != Some(false),
        tables,
        names,
        memory,
    };
    let all = Vec::from_iter(threads.iter().filter_map(|thread| jvm.java_thread(thread)));
    let wait = |one| {
        jvm.on_monitor(one, &all).or_else(|| jvm.on_lock(one, &all)).or_else(|| jvm.on_thread(one, &all))
    };
    all.iter().filter_map(wait).collect()
}

fn compression(tables: &mut Tables<'_>, flag: &str, class: &str, field: &str) -> Option<Compression> {
    tables.flag(flag).filter(|&is_on| is_on)?;
    let mut part =
        |name| tables.variable(&format!("{class}::{name} {class}::{field}.{name} Universe::{field}.{name}"));
    Some(Compression { base: part("_base")?, shift: part("_shift")? as u32 & 31 })
}

impl Compression {
    fn expand(self, narrow: u64) -> u64 {
        self.base.wrapping_add(narrow << self.shift)
    }
}

impl Jvm<'_> {
    fn field(&self, object: u64, names: &str) -> Option<u64> {
        Some(self.memory.word(object, self.tables.field(names)?))
    }

    /// JDK 11 does not publish its list of threads, but every stack that runs Java points to its own.
    fn java_thread(&self, thread: &OsThread) -> Option<JavaThread> {
        const SEARCHED_BYTES: u64 = 16 << 10;
        let sp = thread.stack_pointer?.0;
        let (base, size) =
            (self.tables.field("JavaThread::_stack_base")?, self.tables.field("JavaThread::_stack_size")?);
        let os_thread = self.tables.field("JavaThread::_osthread Thread::_osthread")?;
        (0..SEARCHED_BYTES).step_by(8).find_map(|offset| {
            let address = Some(self.memory.word(sp & !7, offset)).filter(|word| word.is_multiple_of(8))?;
            let end = self.memory.word(address, base);
            let stack = end.checked_sub(self.memory.word(address, size))?..end;
            stack.contains(&sp).then_some(())?;
            let id = self.field(self.memory.word(address, os_thread), "OSThread::_thread_id")? as u32;
            (Tid(id) == thread.own_tid).then_some(JavaThread { tid: thread.tid, address, stack })
        })
    }

    fn on_monitor(&self, thread: &JavaThread, all: &[JavaThread]) -> Option<LockWait> {
        /// A waiter has made this monitor for an object that the holder had locked without one.
        const ANONYMOUS: u64 = 1;
        let pending = "JavaThread::_current_pending_monitor Thread::_current_pending_monitor";
        let monitor = self.field(thread.address, pending).filter(|&monitor| monitor != 0)?;
        let owner = self.field(monitor, "ObjectMonitor::_owner")?;
        let holds = |other: &&JavaThread| match self.field(other.address, "JavaThread::_monitor_owner_id") {
            _ if owner == ANONYMOUS => self.has_locked(other, monitor).unwrap_or(false),
            Some(id) => owner == id,
            None => owner == other.address || other.stack.contains(&owner),
        };
        let holder = all.iter().find(holds).map(|holder| holder.tid).filter(|&tid| tid != thread.tid);
        Some(LockWait {
            waiter: thread.tid,
            lock: Address(monitor),
            holder,
            is_polled: true,
            is_on_thread: false,
        })
    }

    /// `Thread.join` waits on the monitor of the other thread's object.
    fn on_thread(&self, thread: &JavaThread, all: &[JavaThread]) -> Option<LockWait> {
        let waiting = "JavaThread::_current_waiting_monitor Thread::_current_waiting_monitor";
        let monitor = self.field(thread.address, waiting).filter(|&monitor| monitor != 0)?;
        // JDK 11 has the object itself where later ones have a handle.
        let stored = self.field(monitor, "ObjectMonitor::_object")?;
        let objects = [stored, self.uncoloured(self.memory.word(stored, 0u8))];
        let other =
            all.iter().find(|other| self.object_of(other).is_some_and(|one| objects.contains(&one)))?;
        Some(LockWait::on_thread(thread.tid, Address(monitor), other.tid))
    }

    /// A lock that has no monitor is recorded in its holder's frame, or in its holder's list of locked objects.
    fn has_locked(&self, thread: &JavaThread, monitor: u64) -> Option<bool> {
        const MAX_LOCKED: usize = 16;
        if self
            .field(monitor, "ObjectMonitor::_stack_locker")
            .is_some_and(|place| thread.stack.contains(&place))
        {
            return Some(true);
        }
        let object = self.uncoloured(self.memory.word(self.field(monitor, "ObjectMonitor::_object")?, 0u8));
        let list = self.tables.field("JavaThread::_lock_stack")?;
        let end = self.field(thread.address.wrapping_add(list), "LockStack::_top")? as u32;
        let offsets = list.wrapping_add(self.tables.field("LockStack::_base[0]")?)..end.into();
        Some(
            offsets
                .step_by(8)
                .take(MAX_LOCKED)
                .any(|offset| self.memory.word(thread.address, offset) == object),
        )
    }

    /// A parked thread's object refers to the lock's synchronizer, whose first field is the thread that owns it.
    fn on_lock(&self, thread: &JavaThread, all: &[JavaThread]) -> Option<LockWait> {
        const MAX_OBJECT_BYTES: u64 = 1024;
        let object = self.object_of(thread)?;
        let size = u64::from(self.field(self.class_of(object), "Klass::_layout_helper")? as u32 & !7);
        let width = if self.references.is_some() { 4 } else { 8 };
        let header: u64 = match self.classes {
            _ if self.has_compact_headers => 8,
            Some(_) => 12,
            None => 16,
        };
        let first = header.next_multiple_of(width);
        let offsets = (first..size.min(MAX_OBJECT_BYTES)).step_by(width as usize);
        let lock =
            offsets.map(|offset| self.reference(object, offset)).find(|&field| self.is_a_lock(field))?;
        let owner = self.reference(lock, first);
        let holder = all.iter().find(|other| self.object_of(other) == Some(owner)).map(|holder| holder.tid);
        Some(LockWait {
            waiter: thread.tid,
            lock: Address(lock),
            holder,
            is_polled: false,
            is_on_thread: false,
        })
    }

    fn object_of(&self, thread: &JavaThread) -> Option<u64> {
        let stored = self.field(thread.address, "JavaThread::_threadObj")?;
        Some(self.uncoloured(self.field(stored, "OopHandle::_obj").unwrap_or(stored)))
            .filter(|&object| object != 0)
    }

    fn reference(&self, object: u64, offset: u64) -> u64 {
        let word = self.memory.word(object, offset);
        self.references.map_or(self.uncoloured(word), |compression| compression.expand(word & 0xffff_ffff))
    }

    fn class_of(&self, object: u64) -> u64 {
        const CLASS_IN_MARK: u32 = 42;
        let [mark, class] = self.memory.words(object).unwrap_or_default();
        let narrow = if self.has_compact_headers { mark >> CLASS_IN_MARK } else { class & 0xffff_ffff };
        self.classes.map_or(class, |compression| compression.expand(narrow))
    }

    fn is_a_lock(&self, object: u64) -> bool {
        let symbols = Pool { layout: self.names, memory: self.memory, address: 0 };
        let name = symbols.symbol(self.memory.word(self.class_of(object), self.names.class_name));
        name.is_some_and(|name| {
            name.starts_with("java/util/concurrent/locks/Reentrant") && name.ends_with("Sync")
        })
    }

    /// Generational ZGC keeps a reference above its colour. On x86-64 one of four bits tells how far above.
    fn uncoloured(&self, reference: u64) -> u64 {
        match reference >> 12 & 15 {
            _ if !self.has_colours => reference,
            bit if bit.is_power_of_two() => reference >> (13 + bit.trailing_zeros()),
            _ => reference >> 16,
        }
    }
}
