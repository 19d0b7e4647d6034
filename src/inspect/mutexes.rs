//! Telling what a futex is part of, from the C library's frames and from the words around it.

use super::owner::Owner;
use crate::capture::snapshot::{Call, Futex};
use crate::runtime::native::start_of_rwlock;
use crate::units::{Address, Tid};

/// The C library's function is among this many, which may be inlined ones.
pub const TELLING_FRAMES: usize = 8;

const FUTEX_WAITERS: u32 = 1 << 31;
const FUTEX_TID_MASK: u32 = (1 << 30) - 1;

pub struct Primitive {
    pub kind: &'static str,
    pub address: Address,
    /// Its id is the one that the process itself uses.
    pub owner: Owner,
    pub is_a_lock: bool,
}

pub fn identify(
    call: &Call,
    futex: &Futex,
    frames: &[&str],
    is_musl: bool,
    is_a_thread: impl Fn(Tid) -> bool,
) -> Primitive {
    const LOCK_PI: [u64; 2] = [6, 13];
    const CONTENDED: u32 = 2;
    let Futex { address, surroundings, .. } = futex;
    let field = |offset: i64| {
        let place = address.offset(offset).0;
        surroundings.word(Address(place & !7)).map_or(0, |word| (word >> (8 * (place & 4))) as u32)
    };
    // The nearest function that says what it waits for decides: a condition variable takes its mutex again as it wakes.
    let kinds = [
        "mutex_cond_lock",
        "pthread_mutex_",
        "mtx_",
        "pthread_rwlock_",
        "pthread_cond_",
        "cnd_",
        "join",
        "sem_",
        "new_sem_",
        "pthread_barrier_",
    ];
    let is_of = |frame: &str, kind: &str| {
        let frame = frame.trim_start_matches('_').trim_start_matches("GI_").trim_start_matches('_');
        frame.starts_with(kind) || frame.starts_with("pthread_") && frame.contains(kind)
    };
    let named = frames.iter().find_map(|frame| kinds.into_iter().find(|kind| is_of(frame, kind)));
    let is_named_a_mutex = matches!(named, Some("mutex_cond_lock" | "pthread_mutex_" | "mtx_"));
    // Other languages' locks make the call through `syscall`, or by themselves, and have data of any kind after the word.
    let is_unnamed_in_libc =
        frames.first().is_some_and(|leaf| leaf.starts_with("[libc") || leaf.contains("lll_lock_wait"));
    // A stripped static program has the library in it. Rust's locks make another kind of call.
    let is_plain_wait = call.arguments[1].is_some_and(|operation| operation & 0x7f == 0);
    let may_be_in_libc =
        is_unnamed_in_libc || is_plain_wait && frames.first().is_some_and(|leaf| leaf.starts_with('['));
    let (word, expected, recorded) = (field(0), call.arguments[2].unwrap_or_default() as u32, Tid(field(8)));
    let lock = |kind, offset, owner: Option<Tid>| Primitive {
        kind,
        address: address.offset(offset),
        owner: owner.filter(|tid| (1..=1 << 22).contains(&tid.0)).map_or(Owner::Unknown, Owner::Thread),
        is_a_lock: true,
    };
    let other = |kind, owner| Primitive { kind, address: *address, owner, is_a_lock: false };
    let in_word = Tid(word & FUTEX_TID_MASK);
    let is_glibc_mutex =
        word == CONTENDED && expected == CONTENDED || word & FUTEX_WAITERS != 0 && in_word == recorded;
    match named {
        _ if call.arguments[1].is_some_and(|operation| LOCK_PI.contains(&(operation & 0x7f))) => {
            lock("mutex", -4 * i64::from(is_musl), Some(in_word))
        }
        // The plain kind records no owner.
        _ if is_musl && is_named_a_mutex => lock("mutex", -4, (field(-4) & 15 != 0).then_some(in_word)),
        Some("pthread_rwlock_") if is_musl => lock("read-write lock", 0, None),
        Some("pthread_rwlock_") => {
            let start = start_of_rwlock(*address, expected < 4).0.wrapping_sub(address.0) as i64;
            let found = lock("read-write lock", start, Some(Tid(field(start + 24))));
            let has_readers = field(start) & 1 == 0 && field(start) >> 3 != 0;
            Primitive { owner: if has_readers { Owner::Readers } else { found.owner }, ..found }
        }
        _ if is_named_a_mutex => lock("mutex", 0, is_glibc_mutex.then_some(recorded)),
        _ if may_be_in_libc
            && is_glibc_mutex
            && is_a_thread(recorded)
            && field(12) > 0
            && field(16) < 1024 =>
        {
            lock("mutex", 0, Some(recorded))
        }
        _ if (named == Some("join") || named.is_none() && is_unnamed_in_libc && word > CONTENDED)
            && word == expected
            && is_a_thread(Tid(word))
            && !is_musl =>
        {
            other("thread", Owner::Joined(Tid(word)))
        }
        Some("pthread_cond_" | "cnd_") => other("condition", Owner::Unknown),
        Some("sem_" | "new_sem_") => other("semaphore", Owner::Unknown),
        Some("pthread_barrier_") => other("barrier", Owner::Unknown),
        _ => other("", Owner::Unknown),
    }
}
