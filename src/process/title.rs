//! The title that a server writes over its command line. It changes without any event, so it is read now and then.

use std::sync::Arc;
use std::time::Duration;

use crate::host::host;
use crate::procfs;
use crate::text::shortened;
use crate::units::{Tid, Timestamp};

#[derive(Clone, Default)]
pub struct Title {
    /// A new child has its parent's until it writes its own.
    pub first: Arc<str>,
    last_read: Option<Timestamp>,
    /// These were seen while the process was being sampled, each so many times.
    seen: Vec<(Arc<str>, u32)>,
}

impl Title {
    pub fn read(tid: Tid) -> Self {
        Self { first: arguments(tid).unwrap_or_default(), ..Self::default() }
    }

    pub fn inherited(&self) -> Self {
        Self { first: self.first.clone(), ..Self::default() }
    }

    pub fn refresh(&mut self, tid: Tid) {
        const INTERVAL: Duration = Duration::from_millis(50);
        if self.last_read.is_none_or(|last| host().now().since(last) > INTERVAL) {
            self.last_read = Some(host().now());
            arguments(tid).into_iter().for_each(|title| self.see(title));
        }
    }

    fn see(&mut self, title: Arc<str>) {
        const MAX_TITLES: usize = 32;
        match self.seen.iter().position(|(known, _)| *known == title) {
            Some(index) => self.seen[index].1 += 1,
            None if self.seen.len() < MAX_TITLES => self.seen.push((title, 1)),
            // The last entry stands for all the rest.
            None => {
                let (rest, count) = &mut self.seen[MAX_TITLES - 1];
                (*rest, *count) = (shared_words(rest, &title).into(), *count + 1);
            }
        }
    }

    /// Ends a period with one title that is true of it: the usual one, or else the words that all have in common.
    pub fn settle(&mut self) -> Option<String> {
        let seen = std::mem::take(&mut self.seen);
        self.last_read = None;
        let total: u32 = seen.iter().map(|(_, count)| count).sum();
        let (usual, count) = seen.iter().max_by_key(|(_, count)| count)?;
        let own =
            seen.iter().map(|(title, _)| &**title).filter(|title| !shared_words(title, usual).is_empty());
        Some(if 10 * count >= 9 * total { usual } else { own.fold(&**usual, shared_words) }.into())
    }
}

fn shared_words<'a>(one: &'a str, other: &str) -> &'a str {
    let same = one.split(' ').zip(other.split(' ')).take_while(|(one, other)| one == other);
    &one[..same.map(|(word, _)| word.len() + 1).sum::<usize>().saturating_sub(1)]
}

fn arguments(tid: Tid) -> Option<Arc<str>> {
    const MAX_LENGTH: usize = 200;
    let words = procfs::command_line(tid);
    let is_title = words.first()?.contains(' ') && !words[0].starts_with('/');
    Some(shortened(words[usize::from(!is_title)..].join(" ").trim_end(), MAX_LENGTH).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(titles: &[(&str, u32)]) -> Option<String> {
        let mut title = Title::default();
        titles.iter().for_each(|&(text, count)| (0..count).for_each(|_| title.see(text.into())));
        title.settle()
    }

    #[test]
    fn a_title_keeps_only_what_held_throughout() {
        assert_eq!(settled(&[("db: ann idle", 1), ("db: ann SELECT", 20)]).unwrap(), "db: ann SELECT");
        assert_eq!(
            settled(&[("-D data", 1), ("db: ann idle", 5), ("db: ann SELECT", 5)]).unwrap(),
            "db: ann"
        );
        assert_eq!(settled(&[]), None);
    }
}
