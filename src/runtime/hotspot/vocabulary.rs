//! What the JVM's waits and mappings are for.

use crate::runtime::vocabulary::{Arena, Call, Chore, Identity, LockKind, Meaning, Verdict, Vocabulary};

pub static VOCABULARY: Vocabulary = Vocabulary {
    frames: &[
        (
            Meaning::Busy,
            &[
                "ObjectMonitor::*nter*",
                "SafepointSynchronize::*",
                "SafepointMechanism::*",
                "VM_Operation::evaluate",
                "VMThread::execute",
                "java.lang.Thread.sleep*",
                "java.util.concurrent.locks.*Lock.*",
                "java.util.concurrent.locks.*Lock$*",
            ],
        ),
        (
            Meaning::Idle,
            &[
                "java.util.concurrent.ThreadPoolExecutor.getTask*",
                "java.util.concurrent.ForkJoinPool.awaitWork*",
                "java.util.concurrent.ForkJoinPool.runWorker*",
                "java.util.concurrent.DelayScheduler.loop*",
                "java.util.TimerThread.mainLoop*",
                "java.lang.ref.Reference.waitForReferencePendingList*",
                "java.lang.ref.*ReferenceQueue.*",
                "java.lang.VirtualThread.takeVirtualThreadListToUnblock*",
            ],
        ),
        (
            Meaning::RunsTask,
            &[
                "java.util.concurrent.ThreadPoolExecutor.runWorker*",
                "java.util.concurrent.Executors$RunnableAdapter.call*",
                "java.util.concurrent.FutureTask.run*",
                "java.util.concurrent.ForkJoinTask.doExec*",
            ],
        ),
        (
            Meaning::Wraps(Call::Semaphore),
            &[
                "java.util.concurrent.Semaphore*",
                "java.util.concurrent.*Queue.put*",
                "java.util.concurrent.*Queue.offer*",
            ],
        ),
        (Meaning::Wraps(Call::Join), &["java.lang.Thread.join*"]),
        (
            Meaning::Wraps(Call::Queue),
            &["java.util.concurrent.*Queue*.take*", "java.util.concurrent.*Queue*.poll*"],
        ),
        (
            Meaning::Wraps(Call::Event),
            &["java.lang.Object.wait*", "java.util.concurrent.locks.*$ConditionObject.await*"],
        ),
        (Meaning::Wraps(Call::Latch), &["java.util.concurrent.CountDownLatch.await*"]),
        (
            Meaning::Plumbing,
            &[
                "jdk.internal.misc.Unsafe.park*",
                "java.util.concurrent.locks.*",
                "java.util.concurrent.ForkJoinPool.*anagedBlock*",
                "java.util.concurrent.*Queue$*",
                "java.util.concurrent.LinkedTransferQueue.*",
                "java.util.concurrent.SynchronousQueue.xfer*",
            ],
        ),
        (Meaning::StartUp, &["java.lang.Thread.run*", "*$$Lambda*"]),
        (Meaning::Closure, &["*.lambda$*"]),
    ],
    verdict,
    arenas: &[(
        &Arena { name: "[JVM heap]", advice: "jcmd PID GC.class_histogram shows what is in it" },
        &["os::commit_memory*", "os::pd_commit_memory*", "os::Linux::commit_memory*"],
    )],
    built_lock,
    library: &["java.*", "javax.*", "jdk.*", "sun.*", "com.sun.*"],
    chores: &[
        (
            Chore::Collecting,
            &[
                "WorkerThread::run",
                "GangWorker::*",
                "ConcurrentGCThread::run",
                "VM_G1*",
                "VM_Parallel*",
                "VM_Gen*",
                "VM_Serial*",
                "*CollectedHeap::*llocat*",
                "*Heap::mem_allocate*",
            ],
        ),
        (Chore::Spinning, &["java.lang.Thread.onSpinWait*"]),
        (Chore::Spawning, &["java.lang.Thread.start*", "java.lang.ProcessBuilder.start*"]),
    ],
    home: "/libjvm.so",
    ..Vocabulary::EMPTY
};

fn built_lock(frames: &[&str]) -> Option<LockKind> {
    let kind = frames.iter().find_map(|name| {
        if let Some(method) = name.strip_prefix("ObjectMonitor::") {
            return method.contains("nter").then_some("Java monitor");
        }
        // A condition's wait, which is for work, goes through the same synchronizer, but through none of these.
        let (class, method) = name.strip_prefix("java.util.concurrent.locks.")?.split_once('.')?;
        let is_taking = ["lock", "tryLock", "acquire", "readLock", "writeLock"]
            .iter()
            .any(|start| method.starts_with(start));
        ["ReentrantLock", "ReentrantReadWriteLock", "StampedLock"]
            .into_iter()
            .find(|kind| is_taking && class.starts_with(kind))
    })?;
    Some(LockKind(kind, Identity::Taker))
}

/// The collector's, the compilers' and the other threads that run no Java wait only to be given work.
fn verdict(frames: &[&str], call: Option<Call>) -> Option<Verdict> {
    let is_java = |name: &&str| name.contains(".java:") || name.ends_with(" [C]") || *name == "[jit]";
    let is_in_jvm = |name: &&str| ["thread_native_entry", "jni_DestroyJavaVM", "[libjvm.so]"].contains(name);
    let is_whole = !frames.last()?.starts_with("[trunc");
    let is_internal = is_whole && frames.iter().any(is_in_jvm) && !frames.iter().any(is_java);
    let is_waiting_on =
        |name: &&str| name.contains("::wait") || name.contains("::park") || name.contains("IWait");
    let asker = frames.iter().position(|name| name.contains("::") && !is_waiting_on(name));
    (is_internal && matches!(call?, Call::Condition | Call::Semaphore))
        .then(|| Verdict::Idle { asker: asker.or(frames.iter().position(is_in_jvm)).unwrap_or(0) })
}
