//! The requests that wait for the store, in a lane for each series, and what has become of each period.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Labels;
use crate::units::Bytes;

/// A request that has failed this often lets the later ones of its series go first. One that is larger than the
/// store's limit on bursts would otherwise hold them up until it is dropped.
const PATIENCE: u32 = 4;

/// What became of the periods. Each is counted once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Deliveries {
    pub delivered: u64,
    /// The store has refused all or part of these.
    pub refused: u64,
    /// The store has not said whether it kept a part of these.
    pub unconfirmed: u64,
    /// These made room for newer ones.
    pub dropped: u64,
    pub waiting: u64,
    pub sent: Bytes,
    pub last_problem: Option<String>,
}

impl Deliveries {
    pub fn missing(&self) -> u64 {
        self.refused + self.unconfirmed + self.dropped + self.waiting
    }
}

/// How a request has ended. A period counts as the worst of its requests, which is the last here.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Delivered,
    Unconfirmed,
    Refused,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct PeriodId(u64);

struct Period {
    began: Instant,
    size: Bytes,
    unsettled: usize,
    fate: Fate,
}

pub struct Request {
    pub series: Arc<Labels>,
    pub body: Vec<u8>,
    period: PeriodId,
    failures: u32,
}

/// A store limits each series by itself, so each has its own pauses.
#[derive(Default)]
struct Lane {
    requests: VecDeque<Request>,
    /// A request of this period is on its way.
    sending: Option<PeriodId>,
    failures_in_a_row: u32,
    pause: Option<(Instant, Duration)>,
}

#[derive(Default)]
pub struct Queue {
    lanes: BTreeMap<Arc<Labels>, Lane>,
    periods: BTreeMap<PeriodId, Period>,
    next_period: PeriodId,
    pub deliveries: Deliveries,
}

impl Queue {
    pub fn periods(&self) -> u64 {
        self.periods.len() as u64
    }

    pub fn has_failing_series(&self) -> bool {
        self.lanes.values().any(|lane| lane.failures_in_a_row > 0)
    }

    /// Adds a period, and drops the oldest ones until the rest are within `room` and `max_age`.
    pub fn add(
        &mut self,
        bodies: Vec<(Arc<Labels>, Vec<u8>)>,
        began: Instant,
        room: Bytes,
        max_age: Duration,
    ) {
        let size = Bytes(bodies.iter().map(|(_, body)| (size_of::<Request>() + body.len()) as u64).sum());
        let mut queued = size.0 + self.periods.values().map(|period| period.size.0).sum::<u64>();
        let on_their_way = Vec::from_iter(self.lanes.values().filter_map(|lane| lane.sending));
        self.periods.retain(|id, period| {
            let stays = on_their_way.contains(id) || queued <= room.0 && period.began.elapsed() <= max_age;
            if !stays {
                queued -= period.size.0;
                self.deliveries.dropped += 1;
            }
            stays
        });
        self.lanes.retain(|_, lane| {
            lane.requests.retain(|request| self.periods.contains_key(&request.period));
            lane.sending.is_some() || !lane.requests.is_empty()
        });
        let period = self.next_period;
        self.next_period.0 += 1;
        self.periods.insert(period, Period { began, size, unsettled: bodies.len(), fate: Fate::Delivered });
        for (series, body) in bodies {
            let lane = self.lanes.entry(series.clone()).or_default();
            lane.requests.push_back(Request { series, body, period, failures: 0 });
        }
    }

    /// Takes the next request whose series has served its pause, of which at most `longest_pause` counts. The error is
    /// how long it is until there may be one.
    pub fn take(&mut self, longest_pause: Duration) -> Result<Request, Duration> {
        let left = |lane: &Lane| {
            lane.pause.map_or(Duration::ZERO, |(start, length)| {
                length.min(longest_pause).saturating_sub(start.elapsed())
            })
        };
        let free = self.lanes.values_mut().filter(|lane| lane.sending.is_none() && !lane.requests.is_empty());
        let lane = free.min_by_key(|lane| (left(lane), lane.requests[0].period)).ok_or(Duration::MAX)?;
        let pause = left(lane);
        if !pause.is_zero() {
            return Err(pause);
        }
        let next = lane.requests.iter().position(|request| request.failures < PATIENCE).unwrap_or(0);
        let request = lane.requests.remove(next).ok_or(Duration::MAX)?;
        lane.sending = Some(request.period);
        Ok(request)
    }

    /// Puts a request back. `pause` is given how often its series has failed before, in a row.
    pub fn put_back(&mut self, mut request: Request, pause: impl FnOnce(u32) -> Duration) {
        let lane = self.lanes.entry(request.series.clone()).or_default();
        lane.sending = None;
        lane.pause = Some((Instant::now(), pause(lane.failures_in_a_row)));
        lane.failures_in_a_row = lane.failures_in_a_row.saturating_add(1);
        request.failures = request.failures.saturating_add(1);
        if request.failures < PATIENCE {
            lane.requests.push_front(request);
        } else {
            lane.requests.push_back(request);
        }
    }

    pub fn settle(&mut self, request: &Request, fate: Fate) {
        if let Some(lane) = self.lanes.get_mut(&request.series) {
            (lane.sending, lane.pause, lane.failures_in_a_row) = (None, None, 0);
        }
        if fate == Fate::Delivered {
            self.deliveries.sent.0 += request.body.len() as u64;
        }
        let Some(period) = self.periods.get_mut(&request.period) else { return };
        period.size.0 -= (size_of::<Request>() + request.body.len()) as u64;
        period.fate = period.fate.max(fate);
        period.unsettled -= 1;
        if period.unsettled == 0 {
            match period.fate {
                Fate::Delivered => self.deliveries.delivered += 1,
                Fate::Unconfirmed => self.deliveries.unconfirmed += 1,
                Fate::Refused => self.deliveries.refused += 1,
            }
            self.periods.remove(&request.period);
        }
    }
}
