//! What has to be asked of the machine on behalf of an analysis, which asks nothing itself. The answers become tags.

mod descriptors;
mod heaps;
mod kernel_locks;
mod waits;

pub use self::descriptors::{Descriptors, open_file};
pub use self::heaps::UnseenHeaps;
pub use self::kernel_locks::name_kernel_locks;
pub use self::waits::tag_waits;
