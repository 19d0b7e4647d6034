//! Go's runtime. `elf/go.rs` reads its tables.

mod channels;
mod critical_sections;
mod deadlocks;
mod goroutines;
mod paths;
mod queues;
mod threads;
mod vocabulary;

pub use self::channels::Lines;
pub use self::deadlocks::deadlocked;
pub use self::goroutines::Goroutines;
pub use self::queues::Awaited;
pub use self::threads::{add_other_stack, goroutine_of_thread, goroutine_slot};
pub use self::vocabulary::VOCABULARY;
