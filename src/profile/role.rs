//! What a function is for. `vocabulary/` tells that from its name, once for each distinct frame.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Role {
    pub author: Author,
    pub meaning: Option<Meaning>,
    pub serving: Option<Serving>,
    pub work: Option<RuntimeWork>,
    /// A sleep in it is a wait for such a lock. The nearest to the leaf decides.
    pub lock: Option<LockKind>,
    pub primitive: Option<SyncPrimitive>,
    /// Memory that is asked for under it is this arena's.
    pub arena: Option<&'static Arena>,
    /// It is at the heart of an interpreter for this language.
    pub interprets: Option<&'static str>,
    /// If threads wait in it, this is what a graph of threads cannot show.
    pub unseen_waits: Option<&'static str>,
    /// Has a bit for each `Trait`.
    traits: u64,
}

impl Role {
    pub const NONE: Self = Self {
        author: Author::Library,
        meaning: None,
        serving: None,
        work: None,
        lock: None,
        primitive: None,
        arena: None,
        interprets: None,
        unseen_waits: None,
        traits: 0,
    };

    pub fn has(&self, wanted: Trait) -> bool {
        self.traits >> wanted as u32 & 1 != 0
    }

    pub fn add(&mut self, new: Trait) {
        self.traits |= 1 << new as u32;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Author {
    User,
    Collector,
    Library,
}

/// What the C library builds on a futex, beside its locks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SyncPrimitive {
    Condition,
    Join,
    Semaphore,
    Barrier,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trait {
    /// A library or a runtime has it, and the user has not written it.
    Library,
    /// Its name does not tell it from other functions.
    Nameless,
    UnnamedInLibrary,
    UnnamedInLibc,
    /// It makes any system call that it is asked to.
    RawSystemCall,
    /// It only passes a call on, or takes or lets go a lock for its callers.
    LockWrapper,
    /// It runs a generator for the function that has the `with`.
    DrivesContext,
    /// A compiler records nothing about what is inlined at a call to it.
    HidesInlinedCaller,
    /// A wait under it gives up in the end.
    HasDeadline,
    /// It receives from a channel that threads can share only under a lock.
    ReceivesAlone,
    LocksMutex,
    /// What it waits for has the fields of a `pthread_mutex_t`.
    LocksPthreadMutex,
    MapsMemory,
    InsideAllocator,
    /// It is in an interpreter that has no names to tell its collector from its allocator.
    HidesCollector,
    RunsVirtualThread,
    /// The rest are the kernel's. This one is there only because we trace.
    Tracing,
    InterruptEntry,
    SystemCallEntry,
    Futex,
    /// It only waits for a lock of the kernel's, which its caller takes.
    AwaitsKernelLock,
    Paging,
    PageFault,
    Storage,
    Flush,
    Network,
    AwaitsPeer,
    Pipe,
    EventQueue,
    /// It copies, clears, schedules or spawns, which is no small call.
    Bulk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Meaning {
    /// Work is held up here, as by a lock.
    Busy,
    /// If it is what makes the call, the thread waits for work. What else it calls is a task.
    Idle,
    /// A pool of threads runs one task under it.
    RunsTask,
    /// A wait under it is in a queue for a resource, such as a connection.
    Pool,
    Calls(Call),
    /// It makes another kind of wait out of the one below it.
    Wraps(Call),
    /// It passes a call on, and says nothing of its purpose.
    Plumbing,
    /// It only leads to a thread's own function.
    StartUp,
    /// A function without a name of its own, which may hold a thread's loop or only lead to it.
    Closure,
}

/// A way to wait, in which a thread may be waiting for work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Call {
    /// Hardly anything but an event loop uses these.
    EventQueue,
    Accept,
    Signal,
    Join,
    /// A loop may wait here, and so may one of its handlers.
    Poll,
    /// Locks are built on these three as often as queues are.
    Condition,
    Semaphore,
    Futex,
    /// A script's library has these three. An event is its kind of condition.
    Event,
    Queue,
    /// A latch lets all its waiters go at once, and so hands nothing out.
    Latch,
}

/// What a server does under a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Serving {
    Request,
    /// A response that is sent piece by piece may wait for news for as long as its client stays.
    Stream,
}

/// What goes on under a function, where that is none of the program's own work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RuntimeWork {
    Collecting,
    Allocating,
    Spinning,
    Spawning,
    /// A database has to wait for its disk here.
    Committing,
    /// Its thread waits in an event queue, but serves no other work that a long turn would hold up.
    PollingAlone,
    /// All under it is in a turn of an event loop.
    Dispatching,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LockKind(pub &'static str, pub LockIdentity);

/// What tells a lock from others of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LockIdentity {
    /// Its futex is this many bytes into it.
    Futex(u8),
    PthreadMutex,
    PthreadRwLock,
    Descriptor,
    /// Each thread sleeps on a futex of its own, so only the function that takes the lock is known.
    Taker,
    /// As for `Taker`, but the lock is one transaction's own, and is never passed on.
    Transaction,
    /// It lets one thread at a time run a process's scripts.
    Interpreter,
    /// Its kind is all that is known of it.
    Nothing,
}

/// Memory that an allocator takes in bulk, and hands out to whoever asks next.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Arena {
    pub name: &'static str,
    /// This says what can tell more.
    pub advice: &'static str,
}
