//! A histogram as text, laid out as SystemTap's are.

use std::time::Duration;

use crate::measure::histogram::Histogram;

const BAR: usize = 50;

pub fn text(heading: &str, histogram: &Histogram) -> String {
    let mut lines = vec![format!("=== {heading} (in us) ===")];
    let Some(found) = histogram.statistics() else { return lines.remove(0) + "\nNo waits were seen.\n" };
    let us = |length: Duration| length.as_micros();
    lines.push(format!("min/avg/max: {}/{}/{}", us(found.min), us(found.average), us(found.max)));
    lines.push(format!("p50/p99: {}/{}", us(found.p50), us(found.p99)));
    lines.push(format!("count: {:.0}", found.count));
    let rows = histogram.by_powers_of_two();
    let width = us(found.max).to_string().len().max("value".len());
    let most = rows.iter().map(|(_, count)| *count).fold(f64::MIN_POSITIVE, f64::max);
    lines.push(format!("{:>width$} |{} count", "value", "-".repeat(BAR)));
    for (least, count) in rows {
        let bar = "@".repeat((count / most * BAR as f64) as usize);
        lines.push(format!("{:>width$} |{bar:<BAR$} {count:>5.0}", us(least)));
    }
    lines.join("\n") + "\n"
}
