//! A set of tags, which is cheap to copy, to compare and to hash.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::tag::Tag;
use crate::process::TaskName;

/// It has its hash.
#[derive(Clone)]
pub struct Tags(Arc<(u64, Box<[Tag]>)>);

/// `find_tag!(tags, Lock)` gives what that variant has in it.
macro_rules! find_tag {
    ($tags:expr, $variant:ident) => {
        $tags
            .iter()
            .find_map(|tag| if let $crate::rows::Tag::$variant(value) = tag { Some(value) } else { None })
    };
}
pub(crate) use find_tag;

impl FromIterator<Tag> for Tags {
    fn from_iter<I: IntoIterator<Item = Tag>>(tags: I) -> Self {
        let tags = Box::from_iter(tags);
        Self(Arc::new((FxBuildHasher.hash_one(&tags), tags)))
    }
}

impl Default for Tags {
    fn default() -> Self {
        Self::from_iter([])
    }
}

impl PartialEq for Tags {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl Eq for Tags {}

impl Hash for Tags {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.0.hash(hasher);
    }
}

impl Tags {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Tag> {
        self.0.1.iter()
    }

    pub fn has(&self, tag: &Tag) -> bool {
        self.0.1.contains(tag)
    }

    pub fn with(&self, tag: Tag) -> Self {
        self.iter().cloned().chain([tag]).collect()
    }

    pub fn only(&self, is_kept: impl Fn(&Tag) -> bool) -> Self {
        self.iter().filter(|tag| is_kept(tag)).cloned().collect()
    }
}

/// Gives equal sets one copy, so that a sample costs no allocation and no comparison of names.
#[derive(Default)]
pub struct TagTable {
    all: FxHashSet<Tags>,
    /// Each entry holds its name, so that no other can get that address.
    by_task: FxHashMap<usize, (Arc<TaskName>, Tags)>,
    extended: FxHashMap<(Tags, Tag), Tags>,
}

impl TagTable {
    /// Sets are equal by their contents too, so forgetting them only costs time.
    const MAX_REMEMBERED: usize = 1 << 14;

    pub fn of_task(&mut self, task: &Arc<TaskName>) -> Tags {
        self.stay_within_bounds();
        let new = || {
            let TaskName { process, thread, placement, .. } = TaskName::clone(task);
            let tags = placement
                .map(Tag::Cgroup)
                .into_iter()
                .chain([Tag::Process(process)])
                .chain(thread.map(Tag::Thread));
            (task.clone(), intern(&mut self.all, tags.collect()))
        };
        self.by_task.entry(Arc::as_ptr(task).addr()).or_insert_with(new).1.clone()
    }

    pub fn with(&mut self, tags: Tags, tag: Tag) -> Tags {
        self.stay_within_bounds();
        let new = |(tags, tag): &(Tags, Tag)| intern(&mut self.all, tags.with(tag.clone()));
        self.extended.entry((tags, tag)).or_insert_with_key(new).clone()
    }

    fn stay_within_bounds(&mut self) {
        if self.by_task.len() + self.extended.len() > Self::MAX_REMEMBERED {
            *self = Self::default();
        }
    }
}

fn intern(all: &mut FxHashSet<Tags>, tags: Tags) -> Tags {
    all.get(&tags).cloned().unwrap_or_else(|| {
        all.insert(tags.clone());
        tags
    })
}
