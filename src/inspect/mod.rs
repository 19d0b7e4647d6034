//! What one process is doing, and what it holds, at one moment.

mod deadlocks;
pub mod dump;
pub mod file_locks;
mod mutexes;
pub mod owner;
pub mod standstill;
pub mod values;
pub mod waits;
