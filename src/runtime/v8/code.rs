//! Generated code: which functions are inlined in it, and where.

use std::sync::Arc;

use prost::encoding::decode_varint;

use super::heap::{Heap, Tagged};
use super::naming::Scripts;
use crate::runtime::functions::Function;
use crate::runtime::recheck::{Found, Witness};
use crate::units::{Address, Bytes};

/// A function with its fingerprint.
pub type Identified = (u64, Arc<Function>);

/// This is empty for code that is not optimised.
#[derive(Default)]
pub struct Code {
    start: Address,
    /// These are offsets in the code, in order, each with the place that starts there.
    places: Vec<(u32, SourcePosition)>,
    /// Each is an inlined function, and the place that calls it.
    inlinings: Vec<(Identified, SourcePosition)>,
    /// This is the function that was compiled.
    outer: Option<Identified>,
    /// Functions are inlined in it, and `places` does not say where. Maglev keeps no such table.
    pub has_unrecorded_inlining: bool,
}

#[derive(Clone, Copy)]
struct SourcePosition {
    inlining: Option<usize>,
    line: Option<u32>,
}

impl Code {
    /// Tells whether the code may be that of a function. The host's walker gives it another fingerprint than BPF's does.
    pub fn is_of(&self, fingerprint: u64, function: impl FnOnce() -> Option<Arc<Function>>) -> bool {
        let is_same = |one: &Function, other: &Function| {
            (&one.name, &one.file, one.first_line) == (&other.name, &other.file, other.first_line)
        };
        (self.outer.as_ref()).is_none_or(|(own, outer)| {
            *own == fingerprint || function().is_some_and(|other| is_same(outer, &other))
        })
    }

    /// Gives the inlined functions at `address`, innermost first, each with its line. Then it gives `None`, with the
    /// line in the outer function.
    pub fn chain(&self, address: Address) -> impl Iterator<Item = (Option<&Identified>, Option<u32>)> {
        let offset = address.0.wrapping_sub(self.start.0);
        let before = &self.places[..self.places.partition_point(|&(start, _)| u64::from(start) <= offset)];
        let first = before.last().map(|&(_, place)| place);
        let inlining = |place: &SourcePosition| self.inlinings.get(place.inlining?);
        std::iter::successors(first, move |place| inlining(place).map(|&(_, call)| call))
            .take(self.inlinings.len() + 1)
            .map(move |place| (inlining(&place).map(|(function, _)| function), place.line))
    }

    /// The function that is running may have other code by now, as after on-stack replacement. So this looks for the
    /// object that comes before the instructions.
    pub fn read(
        heap: &Heap<'_>,
        address: Address,
        for_lines: Option<&Scripts>,
        identify: &dyn Fn(Tagged) -> Option<Identified>,
    ) -> Option<Found<Self>> {
        let layout = heap.layout;
        let header = header_before(heap, address)?;
        let (start, object) = (Address(header + u64::from(layout.header_size)), Tagged(header + 1));
        let code = if layout.has_separate_code { heap.field(object, 8u8) } else { object };
        let size = u64::from(heap.field(code, layout.code_size).0 as u32);
        let data = code.address().wrapping_add(layout.deoptimization_data.into());
        let witnesses = [header, header + 8, data].map(|at| Witness::of(heap.memory, at, u64::MAX));
        let value = Self::optimised(heap, code, for_lines, identify)
            .map_or_else(Self::default, |code| Self { start, ..code });
        Some(Found {
            range: start..Address(start.0.checked_add(size)?),
            size: Bytes(32 * (value.places.len() + value.inlinings.len()) as u64),
            value,
            witnesses: witnesses.into_iter().collect::<Option<_>>()?,
        })
    }

    fn optimised(
        heap: &Heap<'_>,
        code: Tagged,
        for_lines: Option<&Scripts>,
        identify: &dyn Fn(Tagged) -> Option<Identified>,
    ) -> Option<Self> {
        let (layout, data) = (heap.layout, heap.field(code, heap.layout.deoptimization_data));
        let part = |index: u8| heap.element(data, index.into());
        let is_shared = |&object: &Tagged| heap.type_of(object) == Some(layout.frames.shared_type);
        let outer = part(layout.outer_function)?;
        // It may be in a wrapper.
        let outer = [outer, heap.field(outer, 8u8)].into_iter().find(is_shared)?;
        let (literals, records) = (part(layout.literals)?, heap.bytes(part(layout.inlinings)?)?);
        let placed = Self::placed(heap, code, [outer, literals], &records, for_lines, identify);
        let placed = placed.filter(|code| !code.places.is_empty());
        Some(placed.unwrap_or(Self { has_unrecorded_inlining: !records.is_empty(), ..Self::default() }))
    }

    fn placed(
        heap: &Heap<'_>,
        code: Tagged,
        [outer, literals]: [Tagged; 2],
        records: &[u8],
        for_lines: Option<&Scripts>,
        identify: &dyn Fn(Tagged) -> Option<Identified>,
    ) -> Option<Self> {
        const MAX_INLININGS: usize = 4096;
        let records: Vec<(u64, Tagged)> = (records.as_chunks::<16>().0.iter().take(MAX_INLININGS))
            .map(|&record| {
                let record = u128::from_le_bytes(record);
                // A negative index stands for the outer function, inlined in itself.
                let index = u32::try_from((record >> 64) as i32).ok();
                Some((record as u64, index.map_or(Some(outer), |index| heap.element(literals, index))?))
            })
            .collect::<Option<_>>()?;
        // A position has a flag for other languages, an offset in the script and an inlining, each counting from one.
        let place = |position: u64| {
            let inlining = ((position >> 31 & 0xffff) as usize).checked_sub(1);
            let function = inlining.and_then(|index| records.get(index)).map_or(outer, |&(_, shared)| shared);
            let offset = ((position >> 1 & 0x3fff_ffff) as u32).checked_sub(1).filter(|_| position & 1 == 0);
            SourcePosition {
                inlining,
                line: for_lines.and_then(|scripts| scripts.line(heap, function, offset?)),
            }
        };
        let table = heap.bytes(heap.field(code, heap.layout.positions))?;
        let (mut rest, mut offset, mut position, mut places) = (&table[..], 0u32, 0u64, Vec::new());
        let mut number = || decode_varint(&mut rest).ok();
        while let Some((step, change)) = number().zip(number()) {
            offset = offset.checked_add((step >> heap.layout.step_flags).try_into().ok()?)?;
            // The lowest bit of the change is its sign.
            position = position.wrapping_add_signed((change >> 1) as i64 ^ -((change & 1) as i64));
            places.push((offset, place(position)));
        }
        let inlinings = records.iter().map(|&(call, shared)| Some((identify(shared)?, place(call))));
        Some(Self {
            places,
            inlinings: inlinings.collect::<Option<_>>()?,
            outer: Some(identify(outer)?),
            ..Self::default()
        })
    }
}

fn header_before(heap: &Heap<'_>, address: Address) -> Option<u64> {
    const ALIGNMENT: u64 = 32;
    const MAX_CODE: Bytes = Bytes::kib(512);
    let starts = (0..MAX_CODE.0 / ALIGNMENT).map_while(|steps| (address.0 / ALIGNMENT).checked_sub(steps));
    let headers = starts.map_while(|start| (start * ALIGNMENT).checked_sub(heap.layout.header_size.into()));
    let mut words = headers.map_while(|header| Some((header, heap.memory.words::<1>(header)?[0])));
    let is_map = |word: u64| {
        word % 8 == 1 && word >> 47 == 0 && heap.type_in(Tagged(word)) == Some(heap.layout.header_type)
    };
    words.find(|&(_, word)| is_map(word)).map(|(header, _)| header)
}
