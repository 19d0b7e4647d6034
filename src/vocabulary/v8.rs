//! What V8's and Node's waits and mappings are for.

use super::Vocabulary;
use super::Word::{Does, Is, Maps, Means};
use crate::profile::role::{Arena, Meaning, RuntimeWork, Trait};

pub static HEAP: Arena =
    Arena { name: "[V8 heap]", advice: "a heap snapshot from node --inspect shows what is in it" };

pub static VOCABULARY: Vocabulary = Vocabulary {
    words: &[
        (Means(Meaning::Busy), &["v8::internal::FutexEmulation::*", "node::SyncProcessRunner::*"]),
        (Means(Meaning::Idle), &["node::inspector::*StartIoThreadMain*", "node::*PlatformWorkerThread*"]),
        (Maps(&HEAP), &["v8::internal::MemoryAllocator::*"]),
        (
            Is(Trait::Library),
            &[
                "node:*",
                "*/node_modules/*",
                "v8::*",
                "node::*",
                "* thunk to v8::*",
                "* thunk to node::*",
                "heap::base::*",
                "cppgc::*",
                "Builtins_*",
                "uv_*",
            ],
        ),
        (
            Does(RuntimeWork::Collecting),
            &[
                "v8::internal::Heap::CollectGarbage*",
                "v8::internal::Scavenger*",
                "v8::internal::*Marking*",
                "v8::internal::Sweeper*",
                "v8::internal::MarkCompact*",
                "v8::internal::*Evacuat*",
            ],
        ),
        (Does(RuntimeWork::Spawning), &["uv_spawn"]),
    ],
    ..Vocabulary::EMPTY
};
