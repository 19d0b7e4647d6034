//! The words that all modes with probes share.

use super::Counts;
use crate::capture::CaptureReport;
use crate::text::counted;
use crate::warning::Warning;

pub const TOO_FAST: &str =
    "events came faster than they could be read; narrow the target, or with -e keep fewer by -c or -F";
pub const NARROW: &str = "narrow the probes, or add a --filter on a number";

pub fn subject(subject: &str, capture: &CaptureReport) -> String {
    if capture.unsampled_hits > 0 { format!("{subject}, sampled") } else { subject.into() }
}

/// `on_loss` says what follows from lost hits, and `basis` how hits are sampled.
pub fn remarks(capture: &CaptureReport, on_loss: &str, basis: &str) -> Vec<Warning> {
    let skipped =
        "of any process came while a BPF program was running on that CPU, and the kernel skipped ours";
    let remarks = [
        remark(
            capture.lost_hits,
            "hit was",
            "hits were",
            &format!("lost because they came faster than they could be read; {on_loss}"),
        ),
        remark(capture.skipped.hits, "hit", "hits", skipped),
        remark(
            capture.unsampled_hits,
            "call was",
            "calls were",
            &format!("passed over: past the budget they are sampled {basis}, without bias"),
        ),
    ];
    remarks.into_iter().flatten().collect()
}

/// The word for `one` is its topic too.
fn remark(count: u64, one: &'static str, several: &str, rest: &str) -> Option<Warning> {
    (count > 0).then(|| Warning::with_figures(one, format!("{} {rest}", counted(count, one, several))))
}

impl Counts {
    pub fn remarks(&self, capture: &CaptureReport) -> Vec<Warning> {
        let has_spans = self.lengths.statistics().is_some();
        let mut lines = remarks(
            capture,
            if has_spans { "the spans that were open then are left out" } else { NARROW },
            "at random",
        );
        lines.extend(remark(
            self.unfinished,
            "span was",
            "spans were",
            "not seen to end, and so left out of the histogram",
        ));
        lines.extend(remark(
            self.unreadable,
            "field",
            "fields",
            "could not be read: the memory was not mapped, or not resident",
        ));
        lines
    }
}
