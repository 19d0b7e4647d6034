//! The names that a user may have meant.

use crate::text::printable;

#[derive(Clone, Debug)]
pub struct Nearest {
    wanted: String,
    /// Best first.
    names: Vec<(f64, String)>,
}

impl Nearest {
    pub fn to(wanted: &str) -> Self {
        Self { wanted: wanted.to_lowercase(), names: Vec::new() }
    }

    pub fn among<S: AsRef<str>>(wanted: &str, names: impl IntoIterator<Item = S>) -> Self {
        let mut nearest = Self::to(wanted);
        names.into_iter().for_each(|name| nearest.consider(name.as_ref()));
        nearest
    }

    pub fn consider(&mut self, name: &str) {
        const KEPT: usize = 4;
        const MIN_SIMILARITY: f64 = 0.5;
        if name.len() > 4 * self.wanted.len() + 16 || self.names.iter().any(|(_, known)| known == name) {
            return;
        }
        let lower = name.to_lowercase();
        let is_alike_in_length =
            lower.len().abs_diff(self.wanted.len()) * 2 <= lower.len().max(self.wanted.len());
        let similarity = if is_alike_in_length {
            strsim::normalized_damerau_levenshtein(&self.wanted, &lower)
        } else {
            0.0
        };
        let as_part = if lower.contains(&self.wanted) {
            0.6 + 0.3 * self.wanted.len() as f64 / lower.len() as f64
        } else {
            0.0
        };
        if similarity.max(as_part) >= MIN_SIMILARITY {
            self.names.push((similarity.max(as_part), name.into()));
            self.names.sort_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(&other.1)));
            self.names.truncate(KEPT);
        }
    }

    /// A sentence with a space after it, or nothing.
    pub fn suggestion(&self) -> String {
        let names: Vec<_> = self.names.iter().map(|(_, name)| printable(name)).collect();
        if names.is_empty() { String::new() } else { format!("Did you mean {}? ", names.join(", ")) }
    }
}
