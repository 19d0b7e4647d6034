//! Finding the turns of a thread's event loop among its calls to epoll, poll and select.
//!
//! The loop is the outermost place that the thread comes back to. A place that it has called from
//! only once may be start-up code, so the turns of a loop inside that one are held until time tells.

use crate::units::{Address, Timestamp};

/// Turns of an inner loop after which a place that was never returned to is taken for start-up code.
const MOST_HELD: usize = 100;
/// Calls of an inner epoll after which an outer loop of another kind is taken to have ended.
const MOST_STRAYS: u32 = 10_000;
const MOST_PLACES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Place<Site> {
    /// The code that made the call.
    pub site: Site,
    pub sp: Address,
    pub is_epoll: bool,
}

pub struct EventLoop<Site, Start> {
    /// Outermost first.
    places: Vec<Candidate<Site, Start>>,
    strays: u32,
}

struct Candidate<Site, Start> {
    place: Place<Site>,
    turn: Option<Start>,
    is_a_loop: bool,
    held: Vec<(Start, Timestamp)>,
}

impl<Site, Start> Default for EventLoop<Site, Start> {
    fn default() -> Self {
        Self { places: Vec::new(), strays: 0 }
    }
}

impl<Site: PartialEq + Copy, Start> EventLoop<Site, Start> {
    /// Returns the turns that are now known to be the loop's, each with its end.
    pub fn called(&mut self, place: Place<Site>, time: Timestamp) -> Vec<(Start, Timestamp)> {
        let Some(index) = self.arrive_at(place) else { return Vec::new() };
        let here = &mut self.places[index];
        let Some(turn) = here.turn.take() else { return Vec::new() };
        here.is_a_loop = true;
        here.held.push((turn, time));
        if index > 0 && here.held.len() <= MOST_HELD {
            return Vec::new();
        }
        self.places.drain(..index);
        std::mem::take(&mut self.places[0].held)
    }

    pub fn returned(&mut self, place: Place<Site>, start: impl FnOnce() -> Start) {
        if let Some(index) = self.arrive_at(place) {
            self.places[index].turn = Some(start());
        }
    }

    /// At the thread's end, or the recording's.
    pub fn finish(self) -> Vec<(Start, Timestamp)> {
        self.places.into_iter().flat_map(|candidate| candidate.held).collect()
    }

    pub fn abandon_turns(&mut self) {
        self.places.iter_mut().for_each(|candidate| candidate.turn = None);
    }

    /// `None` for a call within a turn. Whatever was inside this place is over.
    fn arrive_at(&mut self, place: Place<Site>) -> Option<usize> {
        /// The C library's wrapper has a larger frame once there are threads.
        const WRAPPER: u64 = 128;
        let is_same =
            |known: &Place<Site>| known.site == place.site && known.sp.0.abs_diff(place.sp.0) < WRAPPER;
        let known = self.places.iter().position(|candidate| is_same(&candidate.place));
        let index = known.unwrap_or_else(|| self.places.partition_point(|outer| outer.place.sp >= place.sp));
        if let Some(outer) = self.places[..index].iter().find(|outer| outer.is_a_loop) {
            self.strays += u32::from(place.is_epoll && !outer.place.is_epoll);
            if self.strays > MOST_STRAYS {
                *self = Self::default();
            }
            return None;
        }
        self.strays = 0;
        self.places.truncate(index + usize::from(known.is_some()));
        if known.is_none() {
            if index == MOST_PLACES {
                self.places.remove(0);
            }
            self.places.push(Candidate { place, turn: None, is_a_loop: false, held: Vec::new() });
        }
        Some(self.places.len() - 1)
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
            let place = Place { site, sp: Address(1000 - 16 * u64::from(site % 32)), is_epoll: false };
            turns.extend(thread.called(place, Timestamp(time)));
            thread.returned(place, || time);
        }
        turns.into_iter().chain(thread.finish()).map(|(start, end)| end.0 - start).collect()
    }

    #[test]
    fn a_poll_in_a_handler_is_part_of_its_turn() {
        assert_eq!(turns("aabbbaa"), [1, 4, 1]);
        assert_eq!(turns("abbbaa"), [4, 1]);
        assert_eq!(turns("baa"), [1]);
        assert_eq!(turns("aAaaAAa"), [2, 1, 3]);
        assert_eq!(turns(&format!("aa{}a", "b".repeat(500))), [1, 501]);
    }

    #[test]
    fn a_poll_in_start_up_code_hides_no_turn() {
        assert_eq!(turns("abbcbb"), [1, 2, 1]);
        assert_eq!(turns(&format!("a{}", "b".repeat(500))), [1; 499]);
    }
}
