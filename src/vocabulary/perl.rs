//! What Perl's waits and mappings are for.

use super::Vocabulary;
use super::Word::{Is, Maps, Means, Takes};
use crate::profile::role::{Arena, Call, LockIdentity, LockKind, Meaning, Trait};

pub static VOCABULARY: Vocabulary = Vocabulary {
    words: &[
        (
            Means(Meaning::Busy),
            &["recursive_lock_acquire", "Perl_sharedsv_locksv", "Perl_pp_lock", "Perl_pp_flock"],
        ),
        (Means(Meaning::Wraps(Call::Queue)), &["Thread::Queue::dequeue* (*"]),
        (Means(Meaning::Wraps(Call::Accept)), &["IO::Socket::accept (*"]),
        (Means(Meaning::Wraps(Call::Join)), &["XS_threads_join"]),
        (Means(Meaning::Plumbing), &["Perl_pp_*", "IO::Select::* (*", "IO::Poll::* (*"]),
        (
            Maps(&Arena { name: "[Perl arenas]", advice: "the module Devel::MAT shows what is in them" }),
            &["Perl_more_sv", "S_more_sv", "Perl_more_bodies"],
        ),
        (
            Takes(LockKind("Perl lock", LockIdentity::Taker)),
            &["recursive_lock_acquire", "Perl_sharedsv_locksv"],
        ),
        (Is(Trait::Library), &["*/share/perl*", "*/lib/*perl*"]),
    ],
    ..Vocabulary::EMPTY
};
