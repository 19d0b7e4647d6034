//! Sending each period to a store of profiles, as one series for each service.

mod client;
mod connection;
mod credentials;
mod labels;
pub mod outbox;
pub mod protocol;
mod pyroscope;
mod queue;
mod service;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::client::Client;
pub use self::credentials::{Credentials, Scheme};
pub use self::labels::Labels;
use self::outbox::{Deliveries, Limits, News, Outbox};
use self::protocol::Protocol;
pub use self::pyroscope::Pyroscope;
use self::service::{MAX_NAMES, PAST_THE_LIMIT, Services};
use crate::process::Placement;
use crate::profile::{Frame, Profile, Tree};
use crate::rows::PlacedStacks;
use crate::warning::Warning;

/// A profile bears the time of its start, and a store refuses one that is an hour old.
pub const LONGEST_PERIOD: Duration = Duration::from_secs(30 * 60);

pub struct PushOptions {
    pub client: Client,
    pub labels: Labels,
}

pub struct Pusher {
    protocol: &'static dyn Protocol,
    outbox: Outbox,
    labels: Labels,
    host: String,
    services: Services,
    /// This has the stacks that are placed nowhere else.
    target: Placement,
}

impl Pusher {
    pub fn start(
        PushOptions { client, labels }: PushOptions,
        host: String,
        target: Placement,
        tell: impl Fn(News) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (protocol, services) = (client.protocol, Services::under(Path::new("/")));
        Ok(Self {
            protocol,
            outbox: Outbox::start(client, Limits::default(), tell)?,
            labels,
            host,
            services,
            target,
        })
    }

    /// Queues one period. `period` has all that holds for it but its stacks.
    pub fn push(&mut self, period: &Profile, stacks: impl Iterator<Item = PlacedStacks>) -> io::Result<()> {
        let mut series = BTreeMap::<Labels, Tree<Frame>>::new();
        let mut placed = Vec::from_iter(stacks);
        // An idle period is sent too, which shows at once whether the store lets us in.
        if placed.is_empty() {
            placed.push(PlacedStacks { placement: None, stacks: Tree::default() });
        }
        let services = self
            .services
            .of_period(placed.iter().map(|one| one.placement.as_deref().unwrap_or(&self.target)));
        for (PlacedStacks { stacks, .. }, service) in placed.into_iter().zip(services) {
            let all = series.entry(self.labels.with(&self.host, service)).or_default();
            let frames = Vec::from_iter(stacks.frames().iter().map(|frame| all.intern(frame)));
            all.graft(&stacks, |all, caller, frame| all.callee(caller, frames[frame.index()]));
        }
        let mut requests = Vec::new();
        for (labels, stacks) in series {
            let bodies = self.protocol.requests(&labels, &Profile { stacks, ..period.clone() })?;
            requests.extend(std::iter::repeat(Arc::new(labels)).zip(bodies));
        }
        let (now, length) = (Instant::now(), period.timing.length.unwrap_or_default());
        self.outbox.post(requests, now.checked_sub(length).unwrap_or(now));
        Ok(())
    }

    pub fn warning(&self) -> Option<Warning> {
        let (most, rest) = (MAX_NAMES, PAST_THE_LIMIT);
        self.services.is_full().then(|| {
            Warning::new(format!("new services are pushed as '{rest}'"))
                .because(format!("{most} names are in use"))
        })
    }

    pub fn finish(self, at_most: Duration, is_cancelled: impl Fn() -> bool) -> Deliveries {
        self.outbox.flush(at_most, is_cancelled)
    }
}
