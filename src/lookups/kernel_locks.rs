//! Naming the kernel's locks by its symbols.

use std::collections::BTreeSet;

use crate::locks::Lock;
use crate::profile::role::{LockIdentity, LockKind};
use crate::rows::{Row, Rows, Tag};
use crate::symbolize::kernel_globals;

pub fn name_kernel_locks(rows: &mut Rows) {
    let lock_of = |row: &Row| {
        row.tags
            .iter()
            .find_map(|tag| if let Tag::KernelLock(kind, at) = *tag { Some((kind, at)) } else { None })
    };
    let addresses = BTreeSet::from_iter(rows.iter().filter_map(|(_, row, _)| lock_of(row)?.1));
    if addresses.is_empty() {
        return;
    }
    let symbols = kernel_globals(&addresses);
    rows.map(|_, _, row| {
        let Some((kind, address)) = lock_of(row) else { return Some(row.clone()) };
        let name = address.map(|address| {
            symbols.get(&address).map_or_else(|| address.to_string(), |name| name.to_string())
        });
        Some(row.with(Tag::Lock(Lock::named(LockKind(kind, LockIdentity::Nothing), name, &[]))))
    });
}
