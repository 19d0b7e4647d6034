//! How much the target uses, by the counts that the kernel keeps anyway.

pub mod cpu_time;
pub mod load;
pub mod vitals;
