//! What the waits of C and C++ libraries are for, and the pools of well-known servers.

use super::vocabulary::{Arena, Call, Chore, Identity, LockKind, Meaning, Vocabulary};
use crate::units::Address;

pub static VOCABULARY: Vocabulary = Vocabulary {
    frames: &[
        (Meaning::Busy, &["lll_lock_wait*", "pthread_mutex_*", "pthread_rwlock_*", "pthread_barrier_*"]),
        (
            Meaning::Calls(Call::EventQueue),
            &["epoll_wait", "epoll_pwait", "epoll_pwait2", "io_uring_submit_and_wait", "io_uring_get_cqe"],
        ),
        (Meaning::Calls(Call::Accept), &["accept", "accept4"]),
        (Meaning::Calls(Call::Signal), &["pause", "sigsuspend", "sigwait", "sigwaitinfo", "sigtimedwait"]),
        (Meaning::Calls(Call::Join), &["pthread_join", "pthread_clockjoin_ex", "pthread_timedjoin_np"]),
        (Meaning::Calls(Call::Poll), &["poll", "ppoll", "select", "pselect"]),
        (Meaning::Calls(Call::Condition), &["pthread_cond_*wait*"]),
        (Meaning::Calls(Call::Semaphore), &["sem_wait", "sem_timedwait", "sem_clockwait", "new_sem_wait*"]),
        (Meaning::Idle, &["background_thread_sleep", "background_work*", "gomp_thread_start"]),
        (
            Meaning::Plumbing,
            &[
                "__*",
                "[libc.*",
                "[libc-*",
                "[libpthread*",
                "[ld-musl*",
                "[libstdc++*",
                "[libc++*",
                "std::*",
                "syscall",
                "sccp",
                "futex_*",
                "do_futex_wait*",
                // Without its debug package, glibc has no names for these three either.
                "start_thread",
                "clone",
                "clone3",
            ],
        ),
        (
            Meaning::StartUp,
            &[
                "_start",
                "start",
                "start_c",
                "start_main*",
                "execute_native_thread_routine*",
                "_M_run",
                "_M_invoke*",
                "g_thread_proxy",
            ],
        ),
        (Meaning::Closure, &["*operator()*"]),
    ],
    arenas: &[(
        &Arena { name: "[nginx pools]", advice: "--alloc --allocator ngx_palloc:arg1 shows who asks for it" },
        &["ngx_palloc_block"],
    )],
    locks: &[
        (MUTEX, &["lll_lock_wait*", "pthread_mutex_*lock*", "mtx_*lock"]),
        (LockKind("read-write lock", Identity::PthreadRwLock), &["pthread_rwlock_*lock*"]),
        (LockKind("file lock", Identity::Descriptor), &["flock", "lockf", "fcntl"]),
        (LockKind("shared-memory lock", Identity::Taker), &["ngx_shmtx_lock"]),
        (LockKind("mutex", Identity::Taker), &["absl::*Mutex::*Lock*", "folly::*Mutex*::lock*"]),
    ],
    library: &[
        "* [C]",
        "_start",
        "start_main*",
        "pthread_*",
        "lll_*",
        "mtx_*",
        "gthread_*",
        "sem_*",
        "new_sem_*",
        "flock",
        "lockf",
        "fcntl",
        "ngx_shmtx_*",
        "read",
        "write",
        "pread",
        "pwrite",
        "readv",
        "writev",
        "fsync",
        "fdatasync",
        "sleep",
        "usleep",
        "nanosleep",
        "clock_nanosleep",
        "recv",
        "recvfrom",
        "recvmsg",
        "send",
        "sendto",
        "sendmsg",
        "connect",
        "open",
        "close",
        "absl::*",
        "folly::*",
        "*/resty/*",
        "*/ngx/*",
    ],
    chores: &[
        (
            Chore::Dispatching,
            &["uv_run", "ngx_process_events_and_timers", "aeMain", "event_base_loop", "ev_run"],
        ),
        (Chore::Collecting, &["[garbage collector]", "lj_gc_*"]),
        (
            Chore::Allocating,
            &[
                "malloc",
                "calloc",
                "realloc",
                "free",
                "cfree",
                "aligned_alloc",
                "memalign",
                "posix_memalign",
                "int_malloc",
                "int_free*",
                "operator new*",
                "operator delete*",
                "je_*alloc*",
                "tc_*alloc*",
            ],
        ),
        (Chore::Spinning, &["sched_yield", "pthread_spin_lock", "*spin_lock"]),
        (
            Chore::Spawning,
            &[
                "fork",
                "Fork",
                "vfork",
                "posix_spawn*",
                "spawni*",
                "pthread_create*",
                "system",
                "do_system",
                "popen",
            ],
        ),
    ],
    ..Vocabulary::EMPTY
};

pub const MUTEX: LockKind = LockKind("mutex", Identity::PthreadMutex);

/// glibc's readers and writers sleep on three of the lock's words, which the value that they expect and the alignment tell apart.
pub fn start_of_rwlock(futex: Address, expects_below_four: bool) -> Address {
    futex.offset(match () {
        () if futex.0 & 4 != 0 => -12,
        () if expects_below_four => -8,
        () => 0,
    })
}
