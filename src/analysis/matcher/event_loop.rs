//! Finding the turns of a thread's event loop among its calls to epoll, poll and select.
//!
//! The loop is the outermost place that the thread keeps coming back to. An outer place may also be
//! start-up code, so the turns of a loop inside it are held until the thread returns there, or does not.

use super::shared_loop::QueueId;
use crate::units::{Address, Timestamp};

/// Turns of an inner loop after which the outer place is taken to have been left for good.
const MAX_HELD: usize = 10_000;
const MAX_PLACES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct PollSite<Site> {
    /// The code that made the call.
    pub site: Site,
    pub sp: Address,
    pub is_epoll: bool,
    pub queue: Option<QueueId>,
}

pub struct EventLoop<Site, Start> {
    /// The outermost comes first.
    places: Vec<Candidate<Site, Start>>,
    /// The call at the last place has yet to return.
    is_in_call: bool,
}

struct Candidate<Site, Start> {
    place: PollSite<Site>,
    turn: Option<Start>,
    turns: usize,
    held: Vec<(Start, Timestamp)>,
}

impl<Site, Start> Default for EventLoop<Site, Start> {
    fn default() -> Self {
        Self { places: Vec::new(), is_in_call: false }
    }
}

impl<Site: PartialEq + Copy, Start> EventLoop<Site, Start> {
    /// Returns the turns that are now known to be the loop's, each with its end.
    pub fn called(&mut self, place: PollSite<Site>, time: Timestamp) -> Vec<(Start, Timestamp)> {
        let index = self.arrive_at(place);
        self.is_in_call = true;
        let here = &mut self.places[index];
        here.turns += usize::from(here.turn.is_some());
        here.held.extend(here.turn.take().map(|turn| (turn, time)));
        if index > 0 && here.held.len() <= MAX_HELD {
            return Vec::new();
        }
        self.places.drain(..index);
        std::mem::take(&mut self.places[0].held)
    }

    /// Without a place, it is the return from the last call.
    pub fn returned(&mut self, place: Option<PollSite<Site>>, start: impl FnOnce() -> Start) {
        let is_known =
            std::mem::take(&mut self.is_in_call) | place.map(|place| self.arrive_at(place)).is_some();
        if let Some(last) = self.places.last_mut().filter(|_| is_known) {
            last.turn = Some(start());
        }
    }

    /// At the thread's end or the recording's, the loop is an epoll, or else the place with the most
    /// turns. Returns the turns that were held, and the one that is under way.
    pub fn finish(self) -> (Vec<(Start, Timestamp)>, Option<Start>) {
        let loops = self.places.into_iter().filter(|candidate| candidate.turns > 0);
        loops
            .rev()
            .max_by_key(|candidate| (candidate.place.is_epoll, candidate.turns))
            .map_or((Vec::new(), None), |found| (found.held, found.turn))
    }

    /// This is the place that seems to be the loop so far.
    pub fn place(&self) -> Option<PollSite<Site>> {
        let mut places = self.places.iter().map(|candidate| candidate.place);
        places.clone().rfind(|place| place.is_epoll).or_else(|| places.next())
    }

    pub fn is_in_call(&self) -> bool {
        self.is_in_call
    }

    pub fn abandon_turns(&mut self) {
        self.is_in_call = false;
        self.places.iter_mut().for_each(|candidate| candidate.turn = None);
    }

    /// Whatever was inside this place is over.
    fn arrive_at(&mut self, place: PollSite<Site>) -> usize {
        /// The C library's wrapper has a larger frame once there are threads.
        const WRAPPER: u64 = 128;
        let is_same =
            |known: &PollSite<Site>| known.site == place.site && known.sp.0.abs_diff(place.sp.0) < WRAPPER;
        let known = self.places.iter().position(|candidate| is_same(&candidate.place));
        let index = known.unwrap_or_else(|| self.places.partition_point(|outer| outer.place.sp >= place.sp));
        self.places.truncate(index.min(MAX_PLACES) + usize::from(known.is_some()));
        if known.is_none() {
            self.places.push(Candidate { place, turn: None, turns: 0, held: Vec::new() });
        }
        self.places.last_mut().into_iter().for_each(|here| here.place.queue = place.queue);
        self.places.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a call and its return, from a site of that name, and a later letter is deeper.
    /// Returns the turns' lengths, in calls.
    fn turns(calls: &str) -> Vec<u64> {
        let (mut thread, mut turns) = (EventLoop::default(), Vec::new());
        for (time, site) in (0..).zip(calls.bytes()) {
            let place = PollSite {
                site,
                sp: Address(1000 - 16 * u64::from(site % 32)),
                is_epoll: false,
                queue: None,
            };
            turns.extend(thread.called(place, Timestamp(time)));
            thread.returned(None, || time);
        }
        turns.into_iter().chain(thread.finish().0).map(|(start, end)| end.0 - start).collect()
    }

    #[test]
    fn a_poll_in_a_handler_is_part_of_its_turn() {
        assert_eq!(turns("aabbbaa"), [1, 4, 1]);
        assert_eq!(turns("abbbaa"), [4, 1]);
        assert_eq!(turns("baa"), [1]);
        assert_eq!(turns("aAaaAAa"), [2, 1, 3]);
        assert_eq!(turns(&format!("aa{}a", "b".repeat(500))), [1, 501]);
        assert_eq!(turns(&format!("a{}a", "b".repeat(500))), [501]);
    }

    #[test]
    fn a_poll_in_start_up_code_hides_no_turn() {
        assert_eq!(turns("abbcbb"), [1, 2, 1]);
        assert_eq!(turns("aaabbcbbb"), [1, 1, 1, 2, 1, 1]);
        assert_eq!(turns(&format!("a{}", "b".repeat(25_000))).len(), 24_999);
        assert_eq!(turns(&format!("a{}", "b".repeat(500))), [1; 499]);
    }
}
