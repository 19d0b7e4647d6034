//! Where samples go: into a graph, and from there into files or a store.

mod aggregate;
mod output;
pub mod push;
mod recording;
pub mod rescue;
mod temporary;
mod timeline;

pub use self::aggregate::Aggregate;
pub use self::output::{Output, OutputOptions};
pub use self::recording::{GraphRecording, Recording};
pub use self::timeline::{TaskNames, TimelineSink};
pub use temporary::remove_unfinished_files;
