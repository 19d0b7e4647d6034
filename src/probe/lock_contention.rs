//! The tracepoints at both ends of a wait for a lock of the kernel's.

use anyhow::{Context, Result};

use crate::capture::ProbeSettings;
use crate::probe::{Action, Handler, Planned, ProbeSet, Role, StackPart, tracepoint};

/// Its values are the lock and its flags.
pub const BEGIN: Role = Role::BuiltIn(0);
/// Its value is the lock.
pub const END: Role = Role::BuiltIn(1);

pub struct LockContention(Planned);

impl LockContention {
    pub fn find() -> Result<Self> {
        let plan = |name, role, fields: &[&str], stack| -> Result<_> {
            let (point, fetches) = tracepoint(name, fields)
                .context("--kernel-locks needs Linux 5.19 or later, and its tracepoints")?;
            let action = if role == BEGIN { Action::Count } else { Action::Report };
            Ok((point, Handler { stack, ..Handler::new(name, role, action, fetches) }))
        };
        // The end comes with the lock held, so nothing slow is done there.
        let planned = vec![
            plan("lock:contention_begin", BEGIN, &["lock_addr", "flags"], StackPart::Whole)?,
            plan("lock:contention_end", END, &["lock_addr"], StackPart::None)?,
        ];
        Ok(Self(planned))
    }
}

impl ProbeSet for LockContention {
    fn settings(&self) -> ProbeSettings {
        ProbeSettings::default()
    }

    fn in_kernel(&self) -> Planned {
        self.0.clone()
    }
}
