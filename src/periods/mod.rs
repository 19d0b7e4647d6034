//! Recordings that go on while their earlier parts are written.

pub mod flight;
pub mod push;
pub mod rotation;
pub mod trigger;
pub mod window;
