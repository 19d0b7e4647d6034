//! The tables of `profile top`.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::window::is_a_level;
use crate::format::text::{for_tables, label};
use crate::profile::timeline::Lane;
use crate::profile::{FrameKind, FunctionWeight, NodeId, Profile, Tree, function_weights};
use crate::text::{duration, percent, shortened};
use crate::units::{Tid, Weight};

/// What the user has chosen to see.
#[derive(Clone, Default)]
pub struct Query {
    pub lists_threads: bool,
    pub thread: Option<Tid>,
    /// The table has the callers of this chain, which starts at its callee.
    pub chain: Vec<String>,
    pub sorts_by_total: bool,
    pub shows_lines: bool,
}

pub struct Row {
    pub name: String,
    pub weight: FunctionWeight,
    pub thread: Option<Tid>,
}

pub struct Table {
    pub heading: String,
    pub column: String,
    pub rows: Vec<Row>,
    /// Shares are of this.
    pub whole: Weight,
}

/// Returns the part of a profile that one thread has.
pub fn of_thread(profile: &Profile, thread: Option<Tid>) -> Profile {
    let mut part = profile.clone();
    if let Some((timeline, tid)) = part.timeline.as_mut().zip(thread) {
        timeline.lanes.retain(|lane| lane.tid == tid);
        part.stacks = timeline.weigh(&profile.stacks);
        part.subtitle += &format!(", thread {tid}");
    }
    part
}

impl Table {
    pub fn new(profile: &Profile, query: &Query) -> Self {
        let part = query.thread.filter(|_| !query.lists_threads).map(|tid| of_thread(profile, Some(tid)));
        let profile = part.as_ref().unwrap_or(profile);
        let stacks = for_tables(&profile.stacks);
        let stacks = stacks.map(|frame| (label(frame, query.shows_lines), frame.kind() == FrameKind::Task));
        let (column, mut rows) = match &query.chain[..] {
            _ if query.lists_threads => ("thread".into(), threads(profile)),
            [] => ("function".into(), functions(&stacks)),
            chain => (format!("callers of {}", chain.join(" < ")), callers(&stacks, chain)),
        };
        rows.retain(|row| row.weight.total > Weight::ZERO);
        let by_total = query.sorts_by_total || !query.chain.is_empty();
        rows.sort_by_cached_key(|Row { weight, name, .. }| {
            (
                Reverse(if by_total { [weight.total, weight.own] } else { [weight.own, weight.total] }),
                name.clone(),
            )
        });
        let (whole, about) = (stacks.total(), &profile.about);
        let when = if is_a_level(profile.quantity.as_deref()) {
            "still held".into()
        } else {
            format!("in the last {}", duration(profile.timing.length.unwrap_or_default()))
        };
        let heading = format!(
            "{}{}: {} {when} ({})",
            shortened(&about.target, 70),
            query.thread.filter(|_| part.is_some()).map_or(String::new(), |tid| format!(", thread {tid}")),
            profile.unit.amount(whole),
            about.events
        );
        Self { heading, column, rows, whole }
    }

    pub fn shares(&self, row: &Row) -> [String; 2] {
        [row.weight.own, row.weight.total].map(|weight| percent(weight.share_of(self.whole)))
    }

    /// Stray samples fall in many functions, which must not crowd out the callers that have the time.
    fn most_telling(&self, count: usize) -> impl Iterator<Item = &Row> {
        const MIN_OWN_SHARE: f64 = 0.01;
        let mut places = Vec::from_iter(0..self.rows.len());
        places.sort_by_key(|&place| {
            let FunctionWeight { own, total } = self.rows[place].weight;
            Reverse((Some(own).filter(|own| own.share_of(self.whole) >= MIN_OWN_SHARE), total))
        });
        places.truncate(count);
        places.sort();
        places.into_iter().map(|place| &self.rows[place])
    }

    pub fn text(&self, max_rows: usize) -> String {
        let rows = self.most_telling(max_rows).map(|row| {
            let [own, total] = self.shares(row);
            format!("{own:>7} {total:>7}  {}\n", row.name)
        });
        format!(
            "{}\n{:>7} {:>7}  {}\n{}\n",
            self.heading,
            "self",
            "total",
            self.column,
            String::from_iter(rows)
        )
    }
}

/// A name, and whether it is a process's or a thread's.
type Labelled = Tree<(String, bool)>;

fn functions(stacks: &Labelled) -> Vec<Row> {
    let all = function_weights(stacks).into_iter().zip(stacks.frames());
    let code = all.filter(|(weight, (_, is_task))| !is_task || weight.own > Weight::ZERO);
    code.map(|(weight, (name, _))| Row { name: name.clone(), weight, thread: None }).collect()
}

/// Each stack counts once, for the innermost place where it has the chain.
fn callers(stacks: &Labelled, chain: &[String]) -> Vec<Row> {
    let mut weights = FxHashMap::<&str, FunctionWeight>::default();
    let name = |node: NodeId| stacks.frame(node).0.as_str();
    let starts_chain = |&node: &NodeId| stacks.ancestry(node).map(name).take(chain.len()).eq(chain);
    for leaf in stacks.leaves() {
        let Some(start) = stacks.ancestry(leaf).find(starts_chain) else { continue };
        if let Some(caller) = stacks.ancestry(start).nth(chain.len()) {
            let (sum, weight) = (weights.entry(name(caller)).or_default(), stacks.own(leaf).weight);
            sum.total += weight;
            sum.own += if start == leaf { weight } else { Weight::ZERO };
        }
    }
    weights.into_iter().map(|(name, weight)| Row { name: name.into(), weight, thread: None }).collect()
}

fn threads(profile: &Profile) -> Vec<Row> {
    let Some(timeline) = &profile.timeline else { return Vec::new() };
    let row = |lane: &Lane| {
        let shown = lane.entries.iter().filter(|entry| timeline.stack_of(entry.bin).is_some());
        let (total, process) = (shown.map(|entry| entry.weight).sum(), &timeline.processes[lane.process.0]);
        let name = format!("{} {}/{} ({})", lane.name, process.pid, lane.tid, process.name);
        Row { name, weight: FunctionWeight { own: total, total }, thread: Some(lane.tid) }
    };
    timeline.lanes.iter().map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(rows: &[(&str, u64, u64)], count: usize) -> Vec<String> {
        let row = |&(name, own, total): &(&str, u64, u64)| Row {
            name: name.into(),
            weight: FunctionWeight { own: Weight(own), total: Weight(total) },
            thread: None,
        };
        let rows = rows.iter().map(row).collect();
        let table = Table { heading: String::new(), column: String::new(), rows, whole: Weight(1000) };
        table.most_telling(count).map(|row| row.name.clone()).collect()
    }

    #[test]
    fn a_short_table_has_the_hot_leaves_then_the_heavy_callers_and_stray_samples_last() {
        let rows = [
            ("spin", 985, 985),
            ("copy", 12, 12),
            ("tick", 2, 2),
            ("irq", 1, 1),
            ("main", 0, 1000),
            ("small", 0, 100),
        ];
        assert_eq!(shown(&rows, 2), ["spin", "copy"]);
        assert_eq!(shown(&rows, 4), ["spin", "copy", "main", "small"]);
        assert_eq!(shown(&rows, 5), ["spin", "copy", "tick", "main", "small"]);
    }
}
