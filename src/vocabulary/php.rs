//! What PHP's waits and mappings are for.

use super::Vocabulary;
use super::Word::{Does, Is, Maps, Means, Takes};
use crate::profile::role::{Arena, Call, LockIdentity, LockKind, Meaning, RuntimeWork, Trait};

pub static ARENAS: Arena =
    Arena { name: "[PHP arenas]", advice: "start it with USE_ZEND_ALLOC=0 to see each block" };

pub static VOCABULARY: Vocabulary = Vocabulary {
    words: &[
        (
            Means(Meaning::Busy),
            &["flock [C]", "sem_acquire [C]", "session_start [C]", "zend_shared_alloc_lock"],
        ),
        (Means(Meaning::Idle), &["fcgi_accept_request", "fpm_event_loop"]),
        (Means(Meaning::Wraps(Call::Accept)), &["stream_socket_accept [C]", "socket_accept [C]"]),
        (Means(Meaning::Plumbing), &["stream_select [C]", "socket_select [C]"]),
        (Maps(&ARENAS), &["zend_mm_chunk_alloc*"]),
        (Takes(LockKind("PHP semaphore", LockIdentity::Taker)), &["sem_acquire [C]"]),
        (Is(Trait::Library), &["*/vendor/*"]),
        (Does(RuntimeWork::Collecting), &["zend_gc_collect_cycles"]),
    ],
    ..Vocabulary::EMPTY
};
