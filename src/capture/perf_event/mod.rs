//! The parts of perf_event that both ways to capture use.

pub mod attr;
pub mod clock;
pub mod decode;
pub mod hotplug;
pub mod nmi;
pub mod periods;
pub mod refusal;
pub mod rings;
