//! What the JVM's waits and mappings are for.

use super::Word::{Does, Is, Maps, Means};
use super::{Verdict, Vocabulary, names};
use crate::profile::Frame;
use crate::profile::role::{Arena, Call, LockIdentity, LockKind, Meaning, RuntimeWork, Trait};

pub static VOCABULARY: Vocabulary = Vocabulary {
    words: &[
        (
            Means(Meaning::Busy),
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
            Means(Meaning::Idle),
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
            Means(Meaning::RunsTask),
            &[
                "java.util.concurrent.ThreadPoolExecutor.runWorker*",
                "java.util.concurrent.Executors$RunnableAdapter.call*",
                "java.util.concurrent.FutureTask.run*",
                "java.util.concurrent.ForkJoinTask.doExec*",
            ],
        ),
        (
            Means(Meaning::Wraps(Call::Semaphore)),
            &[
                "java.util.concurrent.Semaphore*",
                "java.util.concurrent.*Queue.put*",
                "java.util.concurrent.*Queue.offer*",
            ],
        ),
        (Means(Meaning::Wraps(Call::Join)), &["java.lang.Thread.join*"]),
        (
            Means(Meaning::Wraps(Call::Queue)),
            &["java.util.concurrent.*Queue*.take*", "java.util.concurrent.*Queue*.poll*"],
        ),
        (
            Means(Meaning::Wraps(Call::Event)),
            &["java.lang.Object.wait*", "java.util.concurrent.locks.*$ConditionObject.await*"],
        ),
        (Means(Meaning::Wraps(Call::Latch)), &["java.util.concurrent.CountDownLatch.await*"]),
        (
            Means(Meaning::Plumbing),
            &[
                "jdk.internal.misc.Unsafe.park*",
                "java.util.concurrent.locks.*",
                "java.util.concurrent.ForkJoinPool.*anagedBlock*",
                "java.util.concurrent.*Queue$*",
                "java.util.concurrent.LinkedTransferQueue.*",
                "java.util.concurrent.SynchronousQueue.xfer*",
            ],
        ),
        (Means(Meaning::StartUp), &["java.lang.Thread.run*", "*$$Lambda*"]),
        (Means(Meaning::Closure), &["*.lambda$*"]),
        (
            Maps(&Arena { name: "[JVM heap]", advice: "jcmd PID GC.class_histogram shows what is in it" }),
            &["os::commit_memory*", "os::pd_commit_memory*", "os::Linux::commit_memory*"],
        ),
        (Is(Trait::Library), &["java.*", "javax.*", "jdk.*", "sun.*", "com.sun.*"]),
        (
            Does(RuntimeWork::Collecting),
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
        (Does(RuntimeWork::Spinning), &["java.lang.Thread.onSpinWait*"]),
        (Does(RuntimeWork::Spawning), &["java.lang.Thread.start*", "java.lang.ProcessBuilder.start*"]),
        // Compiled code leaves a monitor through these.
        (Is(Trait::HidesInlinedCaller), &["SharedRuntime::*"]),
        (Is(Trait::RunsVirtualThread), &["java.lang.VirtualThread*"]),
    ],
    verdict,
    built_lock,
    home: "/libjvm.so",
    ..Vocabulary::EMPTY
};

fn built_lock(frames: &[&Frame]) -> Option<LockKind> {
    let frames = names(frames);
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
    Some(LockKind(kind, LockIdentity::Taker))
}

/// The collector's, the compilers' and the other threads that run no Java wait only to be given work.
fn verdict(frames: &[&Frame], call: Option<Call>) -> Option<Verdict> {
    let frames = names(frames);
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
