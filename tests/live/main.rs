//! The profiler, run as a user would on programs whose truth is known.

#[path = "../support/mod.rs"]
mod support;

mod browser;
mod cpu;
mod debug_files;
mod faults;
mod names;
mod periods;
mod real_programs;
mod stacks;
mod targets;
mod tool_chains;
mod waits;

/// A lab, or the end of the test where this user may not profile.
macro_rules! lab {
    () => {
        match crate::support::Lab::new() {
            Some(lab) => lab,
            None => return,
        }
    };
}
pub(crate) use lab;
