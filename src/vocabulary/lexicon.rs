//! Finding all the patterns that match a name, without trying each.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use wildmatch::WildMatch;

pub struct Lexicon<T> {
    entries: Vec<(WildMatch, T)>,
    /// Has a piece of each entry's pattern, without which that cannot match.
    pieces: Option<AhoCorasick>,
}

impl<T> Lexicon<T> {
    pub fn of(entries: impl Iterator<Item = (&'static str, T)>) -> Self {
        /// Longer pieces would take longer to index, and every recording pays for that.
        const PIECE_BYTES: usize = 8;
        let piece = |pattern: &'static str| {
            let longest = pattern.split('*').max_by_key(|part| part.len()).unwrap_or_default().as_bytes();
            &longest[longest.len().saturating_sub(PIECE_BYTES)..]
        };
        let (pieces, entries): (Vec<_>, _) =
            entries.map(|(pattern, value)| (piece(pattern), (WildMatch::new(pattern), value))).unzip();
        let mut builder = AhoCorasick::builder();
        Self {
            entries,
            pieces: builder.kind(Some(AhoCorasickKind::NoncontiguousNFA)).prefilter(false).build(pieces).ok(),
        }
    }

    /// Gives them in the order of the entries. C libraries have several names for each function, which all match.
    pub fn matches(&self, name: &str) -> impl Iterator<Item = &T> {
        let plain = ["GI_", "libc_"]
            .iter()
            .fold(name, |name, prefix| name.trim_start_matches('_').trim_start_matches(prefix));
        let plain = plain.trim_start_matches('_').trim_end_matches("64");
        let found = self.pieces.iter().flat_map(|pieces| pieces.find_overlapping_iter(name));
        let mut candidates = Vec::from_iter(found.map(|piece| piece.pattern().as_usize()));
        candidates.sort_unstable();
        candidates.dedup();
        let is_match =
            move |pattern: &WildMatch| pattern.matches(name) || plain != name && pattern.matches(plain);
        candidates
            .into_iter()
            .map(|index| &self.entries[index])
            .filter(move |(pattern, _)| is_match(pattern))
            .map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_that_matches_is_found_in_order() {
        let patterns = ["*_lock", "pthread_mutex_*", "read", "pthread_*_lock", "*mutex_lock_full"];
        let lexicon = Lexicon::of(patterns.into_iter().zip(0..));
        let found = |name| Vec::from_iter(lexicon.matches(name).copied());
        assert_eq!(found("___pthread_mutex_lock"), [0, 1, 3]);
        assert_eq!([found("__GI___libc_read64"), found("reader")], [vec![2], vec![]]);
    }
}
