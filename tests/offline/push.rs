//! The store's limits on a profile, and ours on the queue.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, Sender, bounded};
use flame_profile::profile::{Frame, FrameKind, Profile, Tally, Timing, Tree, Unit};
use flame_profile::sink::push::outbox::{Answer, Failure, Limits, News, Outbox, RequestSender};
use flame_profile::sink::push::protocol::Protocol;
use flame_profile::sink::push::{Labels, Pyroscope};
use flame_profile::units::{Bytes, Weight};

use crate::store_rules::{Stored, decode};

fn pushed(stacks: Tree<Frame>) -> Vec<Stored> {
    let timing = Timing { start: Some(SystemTime::now()), ..Timing::default() };
    let profile =
        Profile { quantity: Some("wall".into()), timing, ..Profile::new(Unit::Nanoseconds, stacks) };
    let parts = Pyroscope.requests(&Labels::parse(&["service_name=s".into()]).unwrap(), &profile).unwrap();
    parts.iter().flat_map(|part| decode(part).unwrap()).collect()
}

fn frame(name: impl ToString) -> Frame {
    Frame::new(name.to_string(), FrameKind::Native)
}

#[test]
fn many_stacks_or_long_names_go_in_parts_that_add_up() {
    for (count, width) in [(40_000, 1), (2000, 4000)] {
        let mut stacks = Tree::default();
        for number in 0..count {
            let tally = Tally { weight: Weight(3), waiting: Weight(1) };
            stacks.add(&[frame("main"), frame(format!("{number:width$}"))], tally);
        }
        let parts = pushed(stacks);
        assert_eq!(
            parts.iter().flat_map(|part| &part.samples).map(|(_, values)| values[0]).sum::<u64>(),
            3 * count
        );
        assert!(
            parts.len() > 1
                && parts.windows(2).all(|pair| pair[1].start >= pair[0].start + Duration::from_millis(1))
        );
    }
}

#[test]
fn a_stack_that_is_too_deep_keeps_both_of_its_ends() {
    let mut stacks = Tree::default();
    for depth in [1000, 5000] {
        stacks.add(&Vec::from_iter((1..=depth).map(frame)), Weight(depth));
    }
    let joined =
        |frames: std::ops::RangeInclusive<u64>| Vec::from_iter(frames.map(|one| one.to_string())).join(";");
    let cut = format!("{};[frames left out];{}", joined(1..=500), joined(4502..=5000));
    assert_eq!(pushed(stacks)[0].samples, [(joined(1..=1000), vec![1000]), (cut, vec![5000])]);
}

/// It shows the first byte of each request, and then waits to be told the answer.
struct Scripted(Sender<u8>, Receiver<Answer>);

impl RequestSender for Scripted {
    fn deliver(&self, body: &[u8]) -> Answer {
        let _ = self.0.send(body[0]);
        self.1.recv().unwrap_or(Answer::Accepted)
    }
}

#[test]
fn a_full_or_old_queue_drops_its_oldest_periods_and_says_so() {
    let usual = Limits { first_pause: Duration::from_millis(1), ..Limits::default() };
    let (small, brief) = (Limits { queue: Bytes(35_000), ..usual }, Limits { age: Duration::ZERO, ..usual });
    for (limits, expected) in [(small, &[0, 8, 9][..]), (brief, &[0, 9])] {
        let ((shown, requests), (answers, script)) = (bounded(20), bounded(20));
        let told = Arc::<Mutex<Vec<String>>>::default();
        let heard = told.clone();
        let tell = move |(News::Trouble(text) | News::Recovery(text))| heard.lock().unwrap().push(text);
        let outbox = Outbox::start(Scripted(shown, script), limits, tell).unwrap();
        let post = |period| outbox.post(vec![(Arc::default(), vec![period; 10_000])], Instant::now());
        post(0);
        assert_eq!(requests.recv(), Ok(0));
        (1..10).for_each(post);
        answers.send(Answer::TryAgain(Failure::default(), None)).unwrap();
        drop(answers);
        let deliveries = outbox.flush(Duration::from_secs(60), || false);
        let dropped = 10 - expected.len() as u64;
        assert_eq!(Vec::from_iter(requests.try_iter()), expected);
        assert_eq!(
            (deliveries.delivered, deliveries.dropped, deliveries.missing()),
            (10 - dropped, dropped, dropped)
        );
        assert!(
            told.lock()
                .unwrap()
                .iter()
                .any(|text| text.contains(&format!("{dropped} periods have been dropped")))
        );
    }
}

/// It never takes the request whose first byte is zero, as a store does not if that is larger than its burst.
struct TooSmallABurst(Sender<u8>);

impl RequestSender for TooSmallABurst {
    fn deliver(&self, body: &[u8]) -> Answer {
        if body[0] == 0 {
            return Answer::TryAgain(Failure::default(), None);
        }
        self.0.send(body[0]).unwrap();
        Answer::Accepted
    }
}

#[test]
fn a_request_that_never_passes_holds_up_neither_other_series_nor_its_own() {
    let (shown, taken) = bounded(20);
    let limits = Limits { first_pause: Duration::from_millis(1), ..Limits::default() };
    let outbox = Outbox::start(TooSmallABurst(shown), limits, |_| {}).unwrap();
    let [web, db] =
        ["web", "db"].map(|name| Arc::new(Labels::parse(&[format!("service_name={name}")]).unwrap()));
    for period in 0..3 {
        outbox.post(vec![(web.clone(), vec![period]), (db.clone(), vec![10 + period])], Instant::now());
    }
    let mut taken = [(); 5].map(|()| taken.recv_timeout(Duration::from_secs(60)).unwrap());
    taken.sort();
    assert_eq!(taken, [1, 2, 10, 11, 12]);
}
