//! Whether one stack is that of a wait for a lock, and for which.

use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::users::LockUsers;
use crate::analysis::waits::subjects::{Argument, Names, Subject, Subjects};
use crate::profile::{Frame, FrameKind};
use crate::runtime::native::{MUTEX, start_of_rwlock};
use crate::runtime::vocabulary::{self, Identity, LockKind};
use crate::units::Address;

#[derive(Clone)]
pub struct Lock {
    pub name: Arc<str>,
    pub kind: LockKind,
    /// This is the futex, if the wait is on one.
    pub word: Option<Address>,
}

pub enum Verdict {
    Lock(Lock),
    Other,
    InDoubt,
}

pub struct Judge<'a> {
    subjects: &'a Subjects,
    names: Names<'a>,
    users: LockUsers,
    kinds: FxHashMap<Arc<str>, Option<LockKind>>,
}

impl<'a> Judge<'a> {
    pub fn new(subjects: &'a Subjects, debug_dirs: &'a [PathBuf]) -> Self {
        Self {
            subjects,
            names: subjects.names(debug_dirs),
            users: LockUsers::default(),
            kinds: FxHashMap::default(),
        }
    }

    /// `frames` are the sleeper's, leaf first.
    pub fn of(&mut self, frames: &[&Frame]) -> Verdict {
        let subject = frames.first().and_then(|frame| self.subjects.labelled(frame));
        let futex =
            subject.and_then(
                |subject| if let Argument::Futex(futex) = subject.argument { Some(futex) } else { None },
            );
        let user = Vec::from_iter(
            frames.iter().copied().filter(|frame| !matches!(frame.kind, FrameKind::Kernel | FrameKind::Task)),
        );
        let names = Vec::from_iter(user.iter().map(|frame| &*frame.name));
        let mut by_name = |frame: &&Frame| {
            *self.kinds.entry(frame.name.clone()).or_insert_with(|| vocabulary::lock(&frame.name))
        };
        let is_unnamed_in_libc =
            |name: &str| ["[libc.", "[libc-", "[libpthread"].iter().any(|start| name.starts_with(start));
        let by_call = futex.filter(|futex| {
            futex.is_contended_word && names.first().is_some_and(|leaf| is_unnamed_in_libc(leaf))
        });
        if let Some(kind) = vocabulary::built_lock(&names)
            .or_else(|| user.iter().find_map(&mut by_name))
            .or(by_call.map(|_| MUTEX))
        {
            return Verdict::Lock(Lock {
                name: self.name(kind, subject, &user).into(),
                kind,
                word: futex.map(|futex| futex.address),
            });
        }
        let asker = names.iter().find(|name| **name != "syscall" && !is_unnamed_in_libc(name));
        let is_nameless = asker.is_none_or(|name| name.starts_with('['));
        if is_nameless && (futex.is_some() || names == ["[truncated]"]) {
            Verdict::InDoubt
        } else {
            Verdict::Other
        }
    }

    fn name(
        &mut self,
        LockKind(kind, identity): LockKind,
        subject: Option<&'a Subject>,
        user: &[&Frame],
    ) -> String {
        let own_name = subject.and_then(|subject| match (subject.argument, identity) {
            (Argument::Descriptor(number), Identity::Descriptor) => {
                let later = subject.file().map(|file| format!(", later {file}")).unwrap_or_default();
                Some(subject.locked_file().unwrap_or_else(|| format!("on descriptor {number}{later}")))
            }
            (Argument::Futex(futex), _) => {
                let start = match identity {
                    Identity::Futex(within) => futex.address.offset(-i64::from(within)),
                    Identity::PthreadMutex => futex.address.offset(-4 * i64::from(subject.is_in_musl)),
                    Identity::PthreadRwLock if subject.is_in_musl => futex.address,
                    Identity::PthreadRwLock => start_of_rwlock(futex.address, futex.expects_below_four),
                    Identity::Descriptor | Identity::Taker | Identity::Transaction | Identity::Nothing => {
                        return None;
                    }
                };
                Some(self.names.of(subject, futex, start))
            }
            _ => None,
        });
        let by_taker =
            || Some(format!("in {}", self.users.innermost(user)?)).filter(|_| identity != Identity::Nothing);
        own_name.or_else(by_taker).map_or(kind.into(), |name| format!("{kind} {name}"))
    }
}
