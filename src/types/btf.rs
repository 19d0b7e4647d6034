//! The kernel's types in their raw form, and the few of them that the BPF programs use. Parsing all of them would take
//! longer than all the rest of a short recording.

use std::io;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::cursor::Cursor;
pub use crate::host::KERNEL_TYPES;
use crate::host::host;
use crate::sys::bpf::TypeId;
use crate::text::until_nul;

/// The kinds of type, as `linux/btf.h` numbers them.
pub(super) const INT: u32 = 1;
pub(super) const POINTER: u32 = 2;
pub(super) const ARRAY: u32 = 3;
pub(super) const STRUCT: u32 = 4;
pub(super) const UNION: u32 = 5;
pub(super) const ENUM: u32 = 6;
pub(super) const FORWARD: u32 = 7;
pub const TYPEDEF: u32 = 8;
pub(super) const RESTRICT: u32 = 11;
pub const FUNCTION: u32 = 12;
pub(super) const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
pub(super) const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
pub(super) const TYPE_TAG: u32 = 18;
pub(super) const ENUM64: u32 = 19;

pub fn read_kernel_types() -> io::Result<Box<dyn AsRef<[u8]>>> {
    host().kernel_types()
}

/// Each type is three words, which are its name, its kind and its size or referent; and then its members.
pub struct Types<'a> {
    words: &'a [[u8; 4]],
    strings: &'a [u8],
    /// Where each type starts among the words, by one less than its id, and then where the last one ends.
    starts: Vec<u32>,
}

pub(super) fn kind(info: u32) -> u32 {
    info >> 24 & 0x1f
}

/// Returns the number of members, and the words of each.
fn members(info: u32) -> (usize, usize) {
    let count = (info & 0xff_ffff) as usize;
    match kind(info) {
        INT | VARIABLE | DECLARATION_TAG => (1, 1),
        ARRAY => (1, 3),
        STRUCT | UNION | SECTION | ENUM64 => (count, 3),
        ENUM | PROTOTYPE => (count, 2),
        _ => (0, 1),
    }
}

impl<'a> Types<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut header = Cursor::at(bytes, 4)?;
        let body = Cursor::at(bytes, header.u32()?.into())?.0;
        let mut part = || Cursor::at(body, header.u32()?.into())?.take(header.u32()?.into());
        let (words, strings) = (part()?.as_chunks().0, part()?);
        let (mut starts, mut next) = (vec![0], 0);
        while let Some(&info) = words.get(next + 1) {
            let (count, each) = members(u32::from_le_bytes(info));
            next += 3 + count * each;
            starts.push(next as u32);
        }
        (next == words.len()).then_some(Self { words, strings, starts })
    }

    pub(super) fn text(&self, offset: u32) -> &'a [u8] {
        until_nul(self.strings.get(offset as usize..).unwrap_or_default())
    }

    pub(super) fn words_of(&self, id: u32) -> Option<Vec<u32>> {
        let &[start, end] = self.starts.get((id as usize).checked_sub(1)?..)?.first_chunk()?;
        Some(
            self.words
                .get(start as usize..end as usize)?
                .iter()
                .map(|&word| u32::from_le_bytes(word))
                .collect(),
        )
    }

    pub(super) fn of_kind(&self, wanted: u32) -> impl Iterator<Item = (u32, &'a [u8])> {
        self.starts.iter().zip(1..).filter_map(move |(&start, id)| {
            let [name, info] = self.words.get(start as usize..)?.first_chunk()?.map(u32::from_le_bytes);
            (kind(info) == wanted).then(|| (id, self.text(name)))
        })
    }

    pub fn id(&self, kind: u32, name: &str) -> Option<TypeId> {
        self.of_kind(kind).find(|&(_, found)| found == name.as_bytes()).map(|(id, _)| TypeId(id))
    }

    /// Returns, as BTF, the structs that `object` has too, with all that they contain. Their pointers are to `void`.
    pub fn shared_with(&self, object: &Types<'_>) -> Option<Vec<u8>> {
        let names = FxHashSet::from_iter(
            object.of_kind(STRUCT).map(|(_, name)| name).filter(|name| !name.is_empty()),
        );
        let mut kept =
            Vec::from_iter(self.of_kind(STRUCT).filter(|(_, name)| names.contains(name)).map(|(id, _)| id));
        let mut new_ids = FxHashMap::from_iter(kept.iter().copied().zip(1..).chain([(0, 0)]));
        let (mut words, mut strings, mut done) = (Vec::<u32>::new(), vec![0], 0);
        while let Some(&id) = kept.get(done) {
            done += 1;
            let first = words.len();
            words.extend(self.words_of(id)?);
            let ([name, info, referent], rest) = words[first..].split_first_chunk_mut()?;
            let mut keep_name = |name: &mut u32| {
                let text = self.text(std::mem::replace(name, strings.len() as u32));
                strings.extend(text.iter().chain(&[0]));
            };
            let mut keep_type = |id: &mut u32| {
                *id = *new_ids.entry(*id).or_insert_with(|| {
                    kept.push(*id);
                    kept.len() as u32
                })
            };
            keep_name(name);
            match kind(*info) {
                POINTER => *referent = 0,
                TYPEDEF..=RESTRICT | TYPE_TAG => keep_type(referent),
                ARRAY => rest.iter_mut().take(2).for_each(keep_type),
                kind @ (STRUCT | UNION | ENUM | ENUM64) => {
                    for member in rest.chunks_exact_mut(members(*info).1) {
                        keep_name(&mut member[0]);
                        matches!(kind, STRUCT | UNION).then(|| keep_type(&mut member[1]));
                    }
                }
                _ => {}
            }
        }
        const MAGIC_AND_VERSION: u32 = 0x1_eb9f;
        let length = 4 * words.len() as u32;
        let header = [MAGIC_AND_VERSION, 24, 0, length, length, strings.len() as u32];
        Some(header.into_iter().chain(words).flat_map(u32::to_le_bytes).chain(strings).collect())
    }
}
