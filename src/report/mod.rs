//! Text for people about a recording.

mod advice;
pub mod histogram;
pub mod summary;
