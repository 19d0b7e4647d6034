//! The event on one CPU that runs the sampling program.

use std::ops::Deref;
use std::os::fd::BorrowedFd;

use anyhow::Result;

use crate::capture::perf_event::clock::Clock;
use crate::capture::perf_event::rings::Ring;
use crate::sys::perf_event::{PerfEvent, Watched};

pub struct Sampler(PerfEvent);

impl Sampler {
    pub fn open(program: BorrowedFd<'_>, ring: &Ring, clock: &Clock) -> Result<Self> {
        let mut attr = clock.attr(ring.cpu);
        // The kernel would tune the period to other processes' events, so the program keeps the rate.
        if clock.is_software_at_a_rate() {
            attr.set_freq(0);
            attr.sample_period = 1;
        }
        // The ring gets only its notices of throttling.
        let event = ring.add(&attr, Watched::Everything)?;
        event.run_on_overflow(program)?;
        Ok(Self(event))
    }
}

impl Deref for Sampler {
    type Target = PerfEvent;

    fn deref(&self) -> &PerfEvent {
        &self.0
    }
}

/// Around Linux 6.17, the timer of an event that was closed while it ran could fire after the event was freed.
impl Drop for Sampler {
    fn drop(&mut self) {
        let _ = self.0.disable();
    }
}
