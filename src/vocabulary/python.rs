//! What CPython's waits and mappings are for.

use super::Word::{Does, Is, Means};
use super::{Verdict, Vocabulary};
use crate::profile::Frame;
use crate::profile::role::{Call, LockIdentity, LockKind, Meaning, RuntimeWork, Trait};

/// Until 3.10, a method goes without its class.
pub static VOCABULARY: Vocabulary = Vocabulary {
    words: &[
        (
            Means(Meaning::Busy),
            &["take_gil*", "PyEval_RestoreThread", "PyEval_AcquireThread", "_PyEval_AcquireLock"],
        ),
        (
            Means(Meaning::Idle),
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
        (Means(Meaning::RunsTask), &["*run (thread.py:*", "*process_request_thread (socketserver.py:*"]),
        (Means(Meaning::Busy), &["*result (_base.py:*", "wait (_base.py:*", "as_completed (_base.py:*"]),
        (
            Means(Meaning::Wraps(Call::Semaphore)),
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
        (Means(Meaning::Calls(Call::Poll)), &["Connection._recv (connection.py:*"]),
        (Means(Meaning::Wraps(Call::Accept)), &["*accept (socket.py:*"]),
        (
            Means(Meaning::Wraps(Call::Join)),
            &["*join (threading.py:*", "*_wait_for_tstate_lock (threading.py:*"],
        ),
        (
            Means(Meaning::Wraps(Call::Queue)),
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
            Means(Meaning::Wraps(Call::Event)),
            &["Condition.wait* (threading.py:*", "Condition.wait* (locks.py:*", "wait (threading.py:*"],
        ),
        (Means(Meaning::Wraps(Call::Latch)), &["Event.wait (threading.py:*", "Event.wait (locks.py:*"]),
        (
            Means(Meaning::Plumbing),
            &["*select (selectors.py:*", "* (connection.py:*", "*__enter__ (synchronize.py:*"],
        ),
        (
            Means(Meaning::StartUp),
            &["Thread.run (threading.py:*", "run (threading.py:*", "*_bootstrap* (threading.py:*"],
        ),
        (Means(Meaning::Closure), &["<lambda> (*", "<module> (*"]),
        (
            Is(Trait::Library),
            &["*/lib/python3*", "*/lib64/python3*", "<frozen *", "take_gil*", "drop_gil*", "Py*_*"],
        ),
        (Does(RuntimeWork::Dispatching), &["*_run_once (base_events.py:*"]),
        // In a stripped interpreter, the collector runs under these without a name.
        (Does(RuntimeWork::Allocating), &["PyObject_GC_New*", "PyObject_GC_Link", "PyType_GenericAlloc"]),
        (Does(RuntimeWork::Collecting), &["gc_collect*", "_PyGC_Collect*", "collect_with_callback"]),
        (Is(Trait::DrivesContext), &["*__enter__ (contextlib.py*", "*__exit__ (contextlib.py*"]),
        (Is(Trait::HidesCollector), &["[python*", "[libpython*"]),
    ],
    verdict,
    built_lock,
    ..Vocabulary::EMPTY
};

/// The interpreter's own functions may have no names.
fn built_lock(frames: &[&Frame]) -> Option<LockKind> {
    const GIL: LockKind = LockKind("GIL", LockIdentity::Interpreter);
    const INTERPRETER: [&str; 6] =
        ["[python", "[libpython", "_PyEval_", "PyThread_", "_PySemaphore", "PyCOND_"];
    let (native, rest) =
        frames.split_at(frames.iter().position(|frame| frame.name.contains(".py:")).unwrap_or(frames.len()));
    let takes_the_gil = |name: &str| {
        name.starts_with("take_gil") || ["PyEval_RestoreThread", "PyEval_AcquireThread"].contains(&name)
    };
    if native.iter().any(|frame| takes_the_gil(&frame.name)) {
        return Some(GIL);
    }
    let call = native.iter().rposition(|frame| matches!(frame.role.meaning, Some(Meaning::Calls(_))))?;
    let caller = &frames.get(call + 1)?.name;
    (INTERPRETER.iter().any(|start| caller.starts_with(start)) || call + 1 == native.len()).then_some(())?;
    if native[call].role.meaning == Some(Meaning::Calls(Call::Condition)) {
        return Some(GIL);
    }
    // Conditions, events, queues and joins are all made of locks that nobody holds.
    let mut in_the_wait = native.iter().chain([rest.first()?]);
    let is_for_work = in_the_wait
        .any(|frame| matches!(frame.role.meaning, Some(Meaning::Idle | Meaning::Wraps(_))))
        || native
            .iter()
            .any(|frame| frame.name.contains("PyEvent_Wait") || frame.name.contains("ThreadHandle"));
    (native[call].role.meaning == Some(Meaning::Calls(Call::Semaphore)) && !is_for_work)
        .then_some(LockKind("Python lock", LockIdentity::Taker))
}

/// The interpreter has one condition variable, which is the GIL's. Its functions may have no names.
fn verdict(frames: &[&Frame], call: Option<Call>) -> Option<Verdict> {
    let is_python =
        |frame: &&Frame| frame.name.contains(".py:") || frame.name.starts_with("_PyEval_EvalFrame");
    (call == Some(Call::Condition) && frames.iter().any(is_python)).then_some(Verdict::Busy)
}

/// Tells whether this is the code that the interpreter puts under a call of `__init__`.
pub fn is_shim(function: &str, file: &str) -> bool {
    function == "__init__" && file == "__init__"
}
