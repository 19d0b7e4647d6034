//! `--during`: wall-clock time within slow spans.

use std::time::Duration;

use super::spans::{SpanOptions, Spans, Timings};
use super::{Advice, Measurement, Metric, Missing, Summary, waits};
use crate::capture::CaptureReport;
use crate::profile::Unit;
use crate::text::{counted, duration, grouped};
use crate::warning::Warning;

static METRIC: Metric = Metric {
    title: "Flame graph of slow spans (warm: on the CPU, blue: waiting)",
    unit: Unit::Microseconds,
    quantity: "wall",
    words: "in spans",
};

pub fn during(options: SpanOptions) -> Spans<Box<dyn Summary>> {
    Spans::new(options, true, &METRIC, |timings| Box::new(timings))
}

impl Summary for Timings {
    fn events(&self, _: &CaptureReport) -> String {
        let count = self.counts.lengths.statistics().map_or(0, |found| found.count as u64);
        let limit =
            self.slower_than.map_or(String::new(), |limit| format!(" slower than {}", duration(limit)));
        format!(
            "{} of {} of {}{limit}",
            grouped(self.slow_count),
            counted(count, "span", "spans"),
            self.subject
        )
    }

    /// Whether what was lost would have fallen in a slow span is unknown.
    fn missing(&self, _: &Measurement) -> Missing {
        Missing::default()
    }

    fn remarks(&self, capture: &CaptureReport) -> Vec<Warning> {
        self.counts.remarks(capture)
    }

    fn advice(&self, measurement: &Measurement) -> Vec<Advice> {
        let unsampled = "some spans ended before a sample fell in them; raise -F";
        vec![measurement.on_lost(waits::TOO_FAST), measurement.on_unsampled(unsampled)]
    }

    fn why_empty(&self, measurement: &Measurement) -> String {
        match self.counts.lengths.statistics() {
            Some(found) => format!(
                "none of the {:.0} spans was slow enough; the longest took {}\nLower --slower-than, or record for longer.",
                found.count,
                duration(Duration::from_nanos(found.max as u64))
            ),
            None => format!(
                "no span of {} both began and ended in {}\nRecord for longer, or loosen any --filter.",
                self.subject,
                duration(measurement.length)
            ),
        }
    }
}
