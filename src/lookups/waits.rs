//! Giving each wait the lock or the file that it is for, now that its stack has names.

use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::descriptors::Descriptors;
use crate::elf::symbols::Symbols;
use crate::locks::{self, Lock};
use crate::profile::role::{LockIdentity, LockKind};
use crate::rows::subject::{Argument, Subject};
use crate::rows::{File, Row, Rows, Tag, find_tag};
use crate::units::{Address, BinaryId, LinkAddress};
use crate::vocabulary;

pub fn tag_waits(rows: &mut Rows, descriptors: &Descriptors, debug_dirs: &[PathBuf]) {
    let mut names =
        LockNames { descriptors, debug_dirs, symbols: FxHashMap::default(), globals: FxHashMap::default() };
    let sleeps = rows.iter().filter(|(_, row, _)| row.is_asleep());
    let mut tags = FxHashMap::from_iter(sleeps.filter_map(|(id, row, _)| Some((id, names.tag(rows, row)?))));
    drop(names);
    rows.map(|_, id, row| Some(tags.remove(&id).map_or_else(|| row.clone(), |tag| row.with(tag))));
}

struct LockNames<'a> {
    descriptors: &'a Descriptors,
    debug_dirs: &'a [PathBuf],
    /// A file's are read only once a lock is found in it.
    symbols: FxHashMap<BinaryId, Symbols<'a>>,
    globals: FxHashMap<(BinaryId, LinkAddress), Option<String>>,
}

impl<'a> LockNames<'a> {
    fn tag(&mut self, rows: &Rows, row: &'a Row) -> Option<Tag> {
        let (subject, frames) = (find_tag!(row.tags, WaitsOn), rows.user_frames(row.stack));
        if let Some(kind) = locks::kind_awaited(&frames, subject.and_then(Subject::futex)) {
            return Some(Tag::Lock(Lock::named(
                kind,
                subject.and_then(|subject| self.name(kind, subject)),
                &frames,
            )));
        }
        let &Subject { pid, argument: Argument::Descriptor { number, .. }, .. } = subject? else {
            return None;
        };
        let file = || self.descriptors.file(pid, number).cloned().unwrap_or(File::Descriptor(number));
        rows.frames(row.stack).into_iter().any(vocabulary::takes_a_descriptor).then(|| Tag::File(file()))
    }

    fn name(&mut self, kind: LockKind, subject: &'a Subject) -> Option<String> {
        match subject.argument {
            Argument::Descriptor { number, .. } if kind.1 == LockIdentity::Descriptor => {
                let later = self.descriptors.file(subject.pid, number).map(|file| format!(", later {file}"));
                let locked = self.descriptors.locked_file(subject.pid, number).map(File::to_string);
                locked.or_else(|| Some(format!("on descriptor {number}{}", later.unwrap_or_default())))
            }
            Argument::Descriptor { .. } => None,
            Argument::Futex(futex) => {
                let start = futex.start_of(kind, subject.space.has_musl())?;
                Some(self.global(subject, start).unwrap_or_else(|| start.to_string()))
            }
        }
    }

    fn global(&mut self, subject: &'a Subject, address: Address) -> Option<String> {
        let (binary, place) = subject.space.global_at(address)?;
        let symbols = self.symbols.entry(binary.id).or_insert_with(|| Symbols::read(binary, self.debug_dirs));
        self.globals.entry((binary.id, place)).or_insert_with(|| symbols.name_of(place)).clone()
    }
}
