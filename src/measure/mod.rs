//! Which stacks count, and how much. These are pure state machines.

pub mod cpu;
