//! The kernel's list of tracepoints.

use anyhow::{Context, Result};

use crate::host::host;
use crate::machine::rights;

/// Shows that tracefs can be read.
pub struct Tracefs(());

impl Tracefs {
    pub fn open() -> Result<Self> {
        host().read_tracing("events/header_page").ok().map(|_| Self(())).with_context(|| {
let remedy = rights::after_refusal("CAP_SYS_ADMIN");
format!("tracepoints need tracefs, which cannot be read or mounted\n{remedy}. The kernel needs CONFIG_EVENT_TRACING.")
})
    }

    fn lines(&self, file: &str) -> Vec<String> {
        String::from_utf8_lossy(&host().read_tracing(file).unwrap_or_default())
            .lines()
            .map(String::from)
            .collect()
    }

    /// Gives each as `GROUP:NAME`.
    pub fn tracepoints(&self) -> Vec<String> {
        let mut names = self.lines("available_events");
        names.sort_unstable();
        names
    }

    pub fn id(&self, tracepoint: &str) -> Option<u64> {
        self.lines(&format!("events/{}/id", tracepoint.replace(':', "/"))).first()?.parse().ok()
    }

    pub fn format(&self, tracepoint: &str) -> Vec<String> {
        self.lines(&format!("events/{}/format", tracepoint.replace(':', "/")))
    }
}
