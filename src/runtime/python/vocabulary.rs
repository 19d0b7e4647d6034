//! What CPython's waits and mappings are for.

use crate::runtime::Request;
use crate::runtime::vocabulary::{
    Arena, Call, Chore, Identity, LockKind, Meaning, Verdict, Vocabulary, meaning,
};
use crate::units::Bytes;

/// Until 3.10, a method goes without its class.
pub static VOCABULARY: Vocabulary = Vocabulary {
    frames: &[
        (
            Meaning::Busy,
            &["take_gil*", "PyEval_RestoreThread", "PyEval_AcquireThread", "_PyEval_AcquireLock"],
        ),
        (
            Meaning::Idle,
            &[
                "_worker (thread.py:*",
                "worker (pool.py:*",
                "*_handle_* (pool.py:*",
                "*_wait_for_updates (pool.py:*",
                "_process_worker (process.py:*",
                "*wait_result* (process.py:*",
                "_queue_management_worker (process.py:*",
                "*_feed (queues.py:*",
                "Timer.run (threading.py:*",
                "_shutdown (threading.py:*",
                "*serve_forever (socketserver.py:*",
                "*_run_once (base_events.py:*",
                "QueueListener.dequeue (handlers.py:*",
            ],
        ),
        (Meaning::RunsTask, &["*run (thread.py:*", "*process_request_thread (socketserver.py:*"]),
        (Meaning::Busy, &["*result (_base.py:*", "wait (_base.py:*", "as_completed (_base.py:*"]),
        (
            Meaning::Wraps(Call::Semaphore),
            &[
                "*acquire (threading.py:*",
                "*acquire (locks.py:*",
                // Tornado's `acquire` returns a future, and so leaves no frame.
                "Semaphore.__aenter__ (locks.py:*",
                "Lock.__aenter__ (locks.py:*",
                "Queue.put (queue.py:*",
                "put (queue.py:*",
                "Queue.put (queues.py:*",
            ],
        ),
        (Meaning::Calls(Call::Poll), &["Connection._recv (connection.py:*"]),
        (Meaning::Wraps(Call::Accept), &["*accept (socket.py:*"]),
        (Meaning::Wraps(Call::Join), &["*join (threading.py:*", "*_wait_for_tstate_lock (threading.py:*"]),
        (
            Meaning::Wraps(Call::Queue),
            &[
                "*Queue.get (queue.py:*",
                "*Queue.get (queues.py:*",
                "get (queue.py:*",
                "get (queues.py:*",
                "_queue_SimpleQueue_get*",
                // A stripped module has no name for that function, and waits nowhere else.
                "[_queue.cpython-*",
            ],
        ),
        (
            Meaning::Wraps(Call::Event),
            &["Condition.wait* (threading.py:*", "Condition.wait* (locks.py:*", "wait (threading.py:*"],
        ),
        (Meaning::Wraps(Call::Latch), &["Event.wait (threading.py:*", "Event.wait (locks.py:*"]),
        (
            Meaning::Plumbing,
            &["*select (selectors.py:*", "* (connection.py:*", "*__enter__ (synchronize.py:*"],
        ),
        (
            Meaning::StartUp,
            &["Thread.run (threading.py:*", "run (threading.py:*", "*_bootstrap* (threading.py:*"],
        ),
        (Meaning::Closure, &["<lambda> (*", "<module> (*"]),
    ],
    verdict,
    built_lock,
    library: &["*/lib/python3*", "*/lib64/python3*", "<frozen *", "take_gil*", "drop_gil*", "Py*_*"],
    chores: &[
        (Chore::Dispatching, &["*_run_once (base_events.py:*"]),
        // In a stripped interpreter, the collector runs under these without a name.
        (Chore::Allocating, &["PyObject_GC_New*", "PyObject_GC_Link", "PyType_GenericAlloc"]),
        (Chore::Collecting, &["gc_collect*", "_PyGC_Collect*", "collect_with_callback"]),
    ],
    ..Vocabulary::EMPTY
};

/// The interpreter's own functions may have no names.
fn built_lock(frames: &[&str]) -> Option<LockKind> {
    const GIL: LockKind = LockKind("GIL", Identity::Nothing);
    let (native, rest) =
        frames.split_at(frames.iter().position(|name| name.contains(".py:")).unwrap_or(frames.len()));
    if native.iter().any(|name| {
        name.starts_with("take_gil") || ["PyEval_RestoreThread", "PyEval_AcquireThread"].contains(name)
    }) {
        return Some(GIL);
    }
    let call = native.iter().rposition(|name| matches!(meaning(name), Some(Meaning::Calls(_))))?;
    let caller = frames.get(call + 1)?;
    let is_interpreter = ["[python", "[libpython", "_PyEval_", "PyThread_", "_PySemaphore", "PyCOND_"]
        .iter()
        .any(|start| caller.starts_with(start));
    (is_interpreter || call + 1 == native.len()).then_some(())?;
    if meaning(native[call]) == Some(Meaning::Calls(Call::Condition)) {
        return Some(GIL);
    }
    // Conditions, events, queues and joins are all made of locks that nobody holds.
    let script = rest.first()?;
    let is_for_work = native
        .iter()
        .chain([script])
        .any(|name| matches!(meaning(name), Some(Meaning::Idle | Meaning::Wraps(_))))
        || native.iter().any(|name| name.contains("PyEvent_Wait") || name.contains("ThreadHandle"));
    (meaning(native[call]) == Some(Meaning::Calls(Call::Semaphore)) && !is_for_work)
        .then_some(LockKind("Python lock", Identity::Taker))
}

/// The interpreter has one condition variable, which is the GIL's. Its functions may have no names.
fn verdict(frames: &[&str], call: Option<Call>) -> Option<Verdict> {
    let is_python = |name: &&str| name.contains(".py:") || name.starts_with("_PyEval_EvalFrame");
    (call == Some(Call::Condition) && frames.iter().any(is_python)).then_some(Verdict::Busy)
}

/// The allocator of small objects maps arenas, and keeps a table of them that it doubles.
pub fn arena(request: Request) -> Option<&'static Arena> {
    static ARENAS: Arena = Arena {
        name: "[Python arenas]",
        advice: "profile heap shows who holds the objects, --alloc --allocator PyObject_Malloc:arg0 who asks for them, \
                 and once it is started with PYTHONMALLOC=malloc, --leaks who made those that are kept",
    };
    const TABLE_ENTRY: u64 = 48;
    let is_arena = match request {
        Request::Mapping(size) => [Bytes::mib(1), Bytes::kib(256)].contains(&size),
        Request::Growth(Bytes(size)) => {
            size % TABLE_ENTRY == 0 && (size / TABLE_ENTRY).is_power_of_two() && size >= 32 * TABLE_ENTRY
        }
    };
    is_arena.then_some(&ARENAS)
}
