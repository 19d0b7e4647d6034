//! Recordings that go on while their earlier parts are written: one loop, with its policies and its sinks.

pub mod every;
pub mod files;
pub mod flight;
pub mod push;
mod run;
pub mod schedule;
pub mod single;
pub mod trigger;
pub mod window;

pub use self::run::{Ending, Policy, Sink, Turn, run};
