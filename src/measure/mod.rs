//! Which stacks count, and how much. These are pure state machines.

pub mod cpu;
pub mod histogram;
pub mod idle;
pub mod selection;
pub mod timeline;
