//! What unwinding needs to know about x86-64.

mod frame_size;
mod idioms;
mod inspect;
mod layout;
mod ordinary;
mod path;

pub use frame_size::frame_size;
pub use idioms::{
    follows_call, interrupted_registers, is_in_entry_code, is_signal_return, zero_in_new_thread,
};
pub use inspect::inspect;
pub use layout::Layout;
pub use ordinary::{OrdinaryCache, OrdinaryFrames};
