//! Asking where functions are defined. That means reading their DWARF again, so it is only done for names that seem to
//! stand for several functions.

use rustc_hash::{FxHashMap, FxHashSet};

use super::protocol::SourceFunction;
use crate::units::FileOffset;

/// The doubts about one file's names.
#[derive(Default)]
pub struct Doubts {
    names: FxHashSet<String>,
    /// These have been asked about since the last name came into doubt.
    asked: FxHashSet<FileOffset>,
}

impl Doubts {
    /// Returns the offsets that have yet to be asked about.
    pub fn raise(&mut self, places: &FxHashMap<FileOffset, Vec<SourceFunction>>) -> Vec<FileOffset> {
        let mut clues = FxHashMap::default();
        for place in places.values().flatten() {
            if let Some(clue) = place.clue
                && *clues.entry(&place.function).or_insert(clue) != clue
                && !self.names.contains(&place.function)
            {
                self.names.insert(place.function.clone());
                self.asked.clear();
            }
        }
        let is_open = |place: &SourceFunction| {
            place.origin.definition.is_none() && self.names.contains(&place.function)
        };
        let open = places.iter().filter(|(_, chain)| chain.iter().any(is_open)).map(|(&offset, _)| offset);
        open.filter(|&offset| self.asked.insert(offset)).collect()
    }

    /// Other names get no definition, or one function would have frames with one and frames without.
    pub fn settle(&self, chain: &mut [SourceFunction], answer: Vec<SourceFunction>) {
        for (place, defined) in chain.iter_mut().zip(answer) {
            if self.names.contains(&place.function) {
                place.origin.definition = defined.origin.definition;
            }
        }
    }
}
