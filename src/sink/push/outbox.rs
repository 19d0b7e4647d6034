//! The threads that send the queue to the store. Posting a period never blocks.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustc_hash::FxHashMap;
use ureq::http::StatusCode;

use super::Labels;
pub use super::queue::Deliveries;
use super::queue::{Fate, Queue, Request};
use crate::machine::priority::yield_to_target;
use crate::text::{bytes, counted, duration};
use crate::units::Bytes;

/// A store answers only once it has written a profile, which takes half a second, and a machine has many services.
pub(super) const SENDERS: usize = 8;

pub trait RequestSender: Send + Sync + 'static {
    fn deliver(&self, body: &[u8]) -> Answer;
}

pub enum Answer {
    Accepted,
    /// The store has not kept the request. It may say how long to wait.
    TryAgain(Failure, Option<Duration>),
    /// The store may have kept the request, and would count a copy too.
    Unconfirmed(Failure),
    Refused(Failure),
}

#[derive(Default)]
pub struct Failure {
    /// This is fit to print.
    pub problem: String,
    pub status: Option<StatusCode>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub queue: Bytes,
    pub age: Duration,
    pub first_pause: Duration,
    pub longest_pause: Duration,
}

impl Default for Limits {
    /// A store refuses what is older than an hour.
    fn default() -> Self {
        Self {
            queue: Bytes::mib(16),
            age: Duration::from_secs(55 * 60),
            first_pause: Duration::from_millis(500),
            longest_pause: Duration::from_secs(30),
        }
    }
}

pub enum News {
    Trouble(String),
    Recovery(String),
}

#[derive(Default)]
struct State {
    queue: Queue,
    /// The store has asked that nothing be sent before this.
    held_until: Option<Instant>,
    /// The kinds of trouble that the user has heard of lately, and when.
    told: FxHashMap<String, Instant>,
    is_in_trouble: bool,
    is_flushing: bool,
    is_abandoned: bool,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    sender: Box<dyn RequestSender>,
    tell: Box<dyn Fn(News) + Send + Sync>,
    limits: Limits,
}

pub struct Outbox(Arc<Shared>);

impl Outbox {
    pub fn start(
        sender: impl RequestSender,
        limits: Limits,
        tell: impl Fn(News) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            state: Mutex::default(),
            changed: Condvar::new(),
            sender: Box::new(sender),
            tell: Box::new(tell),
            limits,
        });
        for _ in 0..SENDERS {
            let shared = shared.clone();
            thread::Builder::new().name("push".into()).spawn(move || shared.send_all())?;
        }
        Ok(Self(shared))
    }

    /// Queues the requests of a period that `began` then. If the queue is full, the oldest periods go.
    pub fn post(&self, requests: Vec<(Arc<Labels>, Vec<u8>)>, began: Instant) {
        let (limits, mut state) = (self.0.limits, self.0.lock());
        let dropped_before = state.queue.deliveries.dropped;
        state.queue.add(requests, began, limits.queue, limits.age);
        let dropped = state.queue.deliveries.dropped;
        drop(state);
        self.0.changed.notify_all();
        if dropped > dropped_before {
            (self.0.tell)(News::Trouble(format!(
                "the queue for the store holds {} and {}, so {} dropped so far",
                bytes(limits.queue),
                duration(limits.age),
                counted(dropped, "period has been", "periods have been")
            )));
        }
    }

    /// Waits until all has gone, but no longer than `at_most`, nor once `is_cancelled`. Nothing is sent afterwards.
    pub fn flush(self, at_most: Duration, is_cancelled: impl Fn() -> bool) -> Deliveries {
        const INTERVAL: Duration = Duration::from_millis(50);
        let (start, mut state) = (Instant::now(), self.0.lock());
        state.is_flushing = true;
        self.0.changed.notify_all();
        while state.queue.periods() > 0 && start.elapsed() < at_most {
            state = self.0.wait(state, INTERVAL);
            if is_cancelled() {
                break;
            }
        }
        state.is_abandoned = true;
        self.0.changed.notify_all();
        Deliveries { waiting: state.queue.periods(), ..state.queue.deliveries.clone() }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>, at_most: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, at_most).unwrap_or_else(PoisonError::into_inner).0
    }

    fn send_all(&self) {
        yield_to_target();
        while let Some(request) = self.next_request() {
            let answer = self.sender.deliver(&request.body);
            let mut state = self.lock();
            // The lock is kept, so that the news comes before the summary of the end.
            if let Some(news) = self.settle(&mut state, request, answer) {
                (self.tell)(news);
            }
            self.changed.notify_all();
        }
    }

    fn next_request(&self) -> Option<Request> {
        let mut state = self.lock();
        while !state.is_abandoned {
            // Pauses are short once the recording has ended.
            let longest_pause = if state.is_flushing { 2 * self.limits.first_pause } else { Duration::MAX };
            let held = state.held_until.and_then(|end| end.checked_duration_since(Instant::now()));
            match held.map_or_else(|| state.queue.take(longest_pause), Err) {
                Ok(request) => return Some(request),
                Err(pause) => state = self.wait(state, pause),
            }
        }
        None
    }

    fn settle(&self, state: &mut State, request: Request, answer: Answer) -> Option<News> {
        const LONGEST_ASKED: Duration = Duration::from_secs(600);
        let service = request.series.service().to_owned();
        let (kind, problem, outcome) = match answer {
            Answer::Accepted => {
                state.queue.settle(&request, Fate::Delivered);
                let has_recovered = state.is_in_trouble && !state.queue.has_failing_series();
                state.is_in_trouble &= !has_recovered;
                return has_recovered.then(|| News::Recovery("the store takes profiles again".into()));
            }
            Answer::TryAgain(Failure { problem, status }, asked) => {
                state.queue.put_back(request, |failures| self.pause_after(failures));
                state.held_until =
                    state.held_until.max(asked.map(|time| Instant::now() + time.min(LONGEST_ASKED)));
                (format!("{status:?}"), problem, None)
            }
            Answer::Unconfirmed(Failure { problem, .. }) => {
                state.queue.settle(&request, Fate::Unconfirmed);
                let outcome = format!("it may have kept that profile of {service}, which is not sent again");
                (problem.clone(), problem, Some(outcome))
            }
            Answer::Refused(Failure { problem, .. }) => {
                state.queue.settle(&request, Fate::Refused);
                (problem.clone(), problem, Some(format!("that profile of {service} is not sent again")))
            }
        };
        state.queue.deliveries.last_problem = Some(problem.clone());
        let is_news = state.is_news(kind);
        state.is_in_trouble |= is_news && outcome.is_none();
        let outcome = outcome.unwrap_or("what it has not taken waits, and will be sent again".into());
        is_news.then(|| News::Trouble(format!("{problem}; {outcome}")))
    }

    /// Pauses vary, so that a fleet does not come back all at once.
    fn pause_after(&self, failures: u32) -> Duration {
        let Limits { first_pause, longest_pause, .. } = self.limits;
        let backoff = first_pause.saturating_mul(2u32.saturating_pow(failures)).min(longest_pause);
        backoff.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

impl State {
    /// Trouble of one kind is repeated only now and then.
    fn is_news(&mut self, kind: String) -> bool {
        const REMINDER: Duration = Duration::from_secs(600);
        const MAX_KINDS: usize = 50;
        self.told.retain(|_, time| time.elapsed() < REMINDER);
        let is_news = self.told.len() < MAX_KINDS && !self.told.contains_key(&kind);
        if is_news {
            self.told.insert(kind, Instant::now());
        }
        is_news
    }
}
