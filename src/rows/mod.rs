//! One period's result: weights by tags and stack. An analysis maps rows to rows, and only a `Drawing` makes boxes of them.

mod drawing;
pub mod subject;
mod table;
mod tag;
mod tags;
pub mod wait_log;

pub use self::drawing::{Drawing, PlacedStacks};
pub use self::table::{Row, RowId, Rows, Waker};
pub use self::tag::{File, Purpose, Tag};
pub(crate) use self::tags::find_tag;
pub use self::tags::{TagTable, Tags};
