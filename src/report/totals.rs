//! Events added up: `--count-by` and `--hist`.

use std::cmp::Reverse;
use std::time::Duration;

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::histogram;
use super::rows::{Clock, indented};
use crate::format::json::json_line;
use crate::probe::field::{ColumnId, Columns, Common};
use crate::probe::row::{Cell, Row};
use crate::profile::histogram::Histogram;
use crate::text::{duration, escaped};
use crate::units::Weight;

/// Beyond this, new keys share one line, so that memory is bounded.
const MAX_KEYS: usize = 1_000_000;

type Key = (Vec<Option<Cell>>, Vec<String>);

pub struct Totals {
    by: Vec<ColumnId>,
    of: Option<ColumnId>,
    groups: FxHashMap<Key, (u64, Histogram)>,
}

impl Totals {
    pub fn new(by: Vec<ColumnId>, of: Option<ColumnId>) -> Self {
        Self { by, of, groups: FxHashMap::default() }
    }

    pub fn add(&mut self, row: &Row, Weight(times): Weight, stack: Vec<String>, columns: &Columns) {
        let mut key: Key = (self.by.iter().map(|&id| row.get(id, columns)).collect(), stack);
        if self.groups.len() >= MAX_KEYS && !self.groups.contains_key(&key) {
            key = (vec![Some(Cell::Text("[other]".into())); self.by.len()], Vec::new());
        }
        let (count, histogram) = self.groups.entry(key).or_default();
        *count += times;
        self.of
            .and_then(|id| row.get(id, columns)?.number())
            .into_iter()
            .for_each(|value| histogram.add_many(value, times as f64, value as f64 * times as f64));
    }

    /// The largest first.
    pub fn text(mut self, columns: &Columns, as_json: bool) -> String {
        if self.groups.is_empty() && self.by.is_empty() {
            self.groups.insert(Key::default(), Default::default());
        }
        let (clock, mut groups) = (Clock::default(), Vec::from_iter(&self.groups));
        groups.sort_by_key(|&(key, (count, _))| (Reverse(count), key));
        let describe = |((cells, stack), (count, values)): (&Key, &(u64, Histogram))| {
            let texts = Vec::from_iter(cells.iter().map(|cell| clock.text(cell.as_ref()))).join("\t");
            match self.of {
                _ if as_json => {
                    let mut object = if self.of.is_some() {
                        histogram::json(values)
                    } else {
                        serde_json::json!({ "count": count })
                    };
                    // A system call's argument may be called `count` too.
                    let name = |id: ColumnId| {
                        Some(&columns[id].name)
                            .filter(|name| object.get(name).is_none())
                            .cloned()
                            .unwrap_or(format!("args.{}", columns[id].name))
                    };
                    let fields: Vec<_> = self
                        .by
                        .iter()
                        .zip(cells)
                        .map(|(&id, cell)| (name(id), clock.json(cell.as_ref())))
                        .collect();
                    let stack = (!stack.is_empty()).then(|| ("stack".into(), Value::from(stack.clone())));
                    fields.into_iter().chain(stack).for_each(|(name, value)| object[name] = value);
                    json_line(&object)
                }
                Some(id) => {
                    let heading = format!(
                        "{}{}{texts}",
                        escaped(&columns[id].name),
                        if cells.is_empty() { "" } else { " for " }
                    );
                    let label = |value: i128| match columns[id].common {
                        Some(Common::Duration) => duration(Duration::from_nanos(value as u64)),
                        _ => value.to_string(),
                    };
                    histogram::text(&heading, values, label) + &indented(stack)
                }
                None => format!("{count:>10}  {texts}\n{}", indented(stack)),
            }
        };
        groups.into_iter().map(describe).collect()
    }
}
