//! Names that tell services apart, and yet stay few.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::Regex;
use rustc_hash::FxHashMap;

pub const MAX_NAMES: usize = 500;
pub const PAST_THE_LIMIT: &str = "other";
/// More names than this of one family are taken for jobs that come and go.
pub const MAX_IN_FAMILY: usize = 32;
/// A name that has gone unseen for this long gives up its place, once there is no other.
const UNSEEN: Duration = Duration::from_secs(3600);

pub struct Name {
    /// A service goes by this while no other has it too.
    pub short: String,
    pub full: String,
}

impl Name {
    /// A name that people have chosen, and that means the same on every machine.
    pub fn whole(name: &str) -> Self {
        Self { short: name.into(), full: name.into() }
    }

    /// A name that may end in a serial number or a hash: `job-48213` is `job` for short.
    pub fn numbered(name: &str) -> Self {
        let short = with_ids_masked(name).trim_end_matches(['*', '-', '_', '.', ':']).to_owned();
        let ends_in_its_ids = !short.is_empty() && !short.contains('*');
        Self { short: if ends_in_its_ids { short } else { name.into() }, full: name.into() }
    }

    /// `scope` is what the name is unique in, such as a project.
    pub fn within(self, scope: Option<&str>) -> Self {
        Self { full: scope.map_or(self.full.clone(), |scope| format!("{scope}/{}", self.full)), ..self }
    }

    fn family(&self) -> String {
        with_ids_masked(&self.short).into()
    }
}

/// Puts `*` for what looks like a UUID, a hash, a PID or a serial number. Most ports are too short for that.
fn with_ids_masked(name: &str) -> Cow<'_, str> {
    static ID: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new("[0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}|[0-9a-f]{8,}|[0-9]{5,}").ok()
    });
    let mask = |found: &regex::Captures<'_>| match found[0].contains(|c: char| c.is_ascii_digit()) {
        true => "*".to_owned(),
        false => found[0].to_owned(),
    };
    ID.as_ref().map_or(name.into(), |id| id.replace_all(name, mask))
}

struct Known {
    short: String,
    /// The short name without its ids, for a service that may be one of many jobs.
    family: Option<String>,
    seen: Instant,
}

/// The services that have been met, by their full names.
#[derive(Default)]
pub struct Names(FxHashMap<String, Known>);

impl Names {
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_NAMES
    }

    /// Gives the name a place, if there is one. Without `may_be_a_job`, any number of its like get one.
    pub fn meet(&mut self, name: &Name, may_be_a_job: bool, now: Instant) {
        if let Some(known) = self.0.get_mut(&name.full) {
            known.seen = now;
            return;
        }
        if self.is_full() {
            self.0.retain(|_, known| now.duration_since(known.seen) < UNSEEN);
        }
        let family = may_be_a_job.then(|| name.family());
        if !self.is_full() && !family.as_ref().is_some_and(|family| self.is_crowded(family)) {
            self.0.insert(name.full.clone(), Known { short: name.short.clone(), family, seen: now });
        }
    }

    fn is_crowded(&self, family: &str) -> bool {
        self.0.values().filter(|known| known.family.as_deref() == Some(family)).count() >= MAX_IN_FAMILY
    }

    /// Returns what a service that has been met goes by. A `*` shows that it is shared with others.
    pub fn of(&self, name: &Name) -> String {
        if self.0.contains_key(&name.full) {
            let is_ambiguous =
                self.0.iter().any(|(full, known)| known.short == name.short && *full != name.full);
            return if is_ambiguous { &name.full } else { &name.short }.clone();
        }
        match name.family() {
            family if !self.is_crowded(&family) => PAST_THE_LIMIT.into(),
            family if family.contains('*') => family,
            family => family + "*",
        }
    }
}
