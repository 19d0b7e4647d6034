//! Text for people about a recording, or about what could be recorded.

mod advice;
mod console;
pub mod cost;
pub mod doctor;
pub mod dump;
pub mod findings;
pub mod heap;
pub mod histogram;
pub mod hottest;
mod leaves;
mod line;
pub mod rows;
mod scripts;
pub mod shdict;
pub mod slow_spans;
pub mod summary;
pub mod tasks;
pub mod totals;
pub mod values;
pub mod window;

pub use self::console::Console;
