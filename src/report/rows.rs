//! Events as lines of text or of JSON.

use std::fmt::Write;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::tz::TimeZone;
use serde_json::{Map, Value};

use super::histogram::number;
use crate::host::host;
use crate::probe::field::{ColumnId, Columns, Common};
use crate::probe::row::{Cell, Row};
use crate::profile::{Frame, FrameKind, NodeId, Tree};
use crate::text::{duration, escaped};
use crate::units::Timestamp;

/// Turns the kernel's times into those of the clock on the wall.
pub struct Clock {
    at_zero: SystemTime,
    zone: TimeZone,
}

impl Default for Clock {
    fn default() -> Self {
        Self { at_zero: host().date_of(Timestamp(0)), zone: TimeZone::system() }
    }
}

impl Clock {
    fn since_epoch(&self, time: Timestamp) -> Duration {
        self.at_zero.duration_since(UNIX_EPOCH).unwrap_or_default() + time.since(Timestamp(0))
    }

    pub fn time_of_day(&self, time: Timestamp) -> String {
        let instant = jiff::Timestamp::try_from(UNIX_EPOCH + self.since_epoch(time)).unwrap_or_default();
        self.zone.to_datetime(instant).strftime("%H:%M:%S.%6f").to_string()
    }

    pub fn text(&self, cell: Option<&Cell>) -> String {
        match cell {
            None => "-".into(),
            Some(Cell::Number(number)) => number.to_string(),
            Some(Cell::Address(address)) => format!("{address:#x}"),
            Some(Cell::Time(time)) => self.time_of_day(*time),
            Some(Cell::Text(text)) => escaped(text),
            Some(Cell::Unreadable) => "[unreadable]".into(),
        }
    }

    /// A time is in nanoseconds since 1970.
    pub fn json(&self, cell: Option<&Cell>) -> Value {
        match cell {
            Some(Cell::Text(text)) => (**text).into(),
            Some(Cell::Time(time)) => number(self.since_epoch(*time).as_nanos() as i128),
            other => other.and_then(Cell::number).map_or(Value::Null, number),
        }
    }

    /// `name=value` for each of the fields that were read.
    pub fn named_fields<'a>(
        &self,
        cells: impl Iterator<Item = &'a (ColumnId, Cell)>,
        columns: &Columns,
    ) -> String {
        cells.fold(String::new(), |mut line, (id, cell)| {
            let quote = if matches!(cell, Cell::Text(_)) { "\"" } else { "" };
            let _ = write!(
                line,
                " {}={quote}{}{quote}",
                escaped(&columns[*id].name),
                self.text(Some(cell)).replace('"', "\\\"")
            );
            line
        })
    }

    /// The `chosen` fields alone, parted by tabs; or if there are none, all that the event has.
    pub fn line(&self, row: &Row, chosen: &[ColumnId], columns: &Columns) -> String {
        if !chosen.is_empty() {
            return Vec::from_iter(chosen.iter().map(|&id| self.text(row.get(id, columns).as_ref())))
                .join("\t");
        }
        let length = row
            .duration
            .map_or(String::new(), |length| format!(" duration={}", duration(length).replace(' ', "")));
        let (time, task, fields) =
            (self.time_of_day(row.time), row.task, self.named_fields(row.cells.iter(), columns));
        format!("{time} {} {}/{} {}{fields}{length}", escaped(&row.comm), task.pid, task.tid, row.probe)
    }

    /// With all that every event has, and the `chosen` fields or else all the others.
    pub fn object(&self, row: &Row, chosen: &[ColumnId], columns: &Columns) -> Map<String, Value> {
        let common = Common::ALL
            .into_iter()
            .filter_map(|(name, common)| Some((name.into(), self.json(Some(&row.common(common)?)))));
        let read = row.cells.iter().map(|&(id, _)| id).filter(|_| chosen.is_empty());
        let fields = chosen
            .iter()
            .copied()
            .chain(read)
            .map(|id| (columns[id].name.clone(), self.json(row.get(id, columns).as_ref())));
        common.chain(fields).collect()
    }
}

/// Gives the frames of code root first, as folded text has them.
pub fn stack_names(stacks: &Tree<Frame>, leaf: NodeId, with_lines: bool) -> Vec<String> {
    let frames = stacks.ancestry(leaf).map(|node| stacks.frame(node));
    let mut names: Vec<_> = frames
        .filter(|frame| frame.kind() != FrameKind::Task)
        .map(|frame| frame.label(with_lines) + frame.kind().suffix())
        .collect();
    names.reverse();
    names
}

/// Leaf first, a line each.
pub fn indented(stack: &[String]) -> String {
    stack.iter().rev().flat_map(|name| ["        ", name, "\n"]).collect()
}
