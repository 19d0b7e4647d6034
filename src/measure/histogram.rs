//! The distribution of lengths of time.

use std::collections::BTreeMap;
use std::time::Duration;

/// Lengths that agree in this many leading bits share a bucket, so a percentile is within 1%.
const SIGNIFICANT_BITS: u32 = 7;

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// By the bucket's least length. A count is an estimate where one length stands for several.
    counts: BTreeMap<Duration, f64>,
    total: Duration,
    extremes: Option<(Duration, Duration)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Statistics {
    pub count: f64,
    pub min: Duration,
    pub average: Duration,
    pub max: Duration,
    pub p50: Duration,
    pub p99: Duration,
}

/// Counted in microseconds, so that no bucket spans a power of two of them.
fn bucket_of(length: Duration) -> Duration {
    let micros = u64::try_from(length.as_micros()).unwrap_or(u64::MAX);
    let dropped = (u64::BITS - micros.leading_zeros()).saturating_sub(SIGNIFICANT_BITS);
    Duration::from_micros(micros >> dropped << dropped)
}

impl Histogram {
    /// Adds as many of `length` as make up `total`.
    pub fn add(&mut self, length: Duration, total: Duration) {
        let length = length.max(Duration::from_nanos(1));
        *self.counts.entry(bucket_of(length)).or_default() += total.div_duration_f64(length);
        self.include(total, Some((length, length)));
    }

    pub fn merge(&mut self, other: &Self) {
        other.counts.iter().for_each(|(&bucket, count)| *self.counts.entry(bucket).or_default() += count);
        self.include(other.total, other.extremes);
    }

    fn include(&mut self, total: Duration, extremes: Option<(Duration, Duration)>) {
        self.total = self.total.saturating_add(total);
        self.extremes = self
            .extremes
            .into_iter()
            .chain(extremes)
            .reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
    }

    pub fn statistics(&self) -> Option<Statistics> {
        let ((min, max), count) = (self.extremes?, self.counts.values().sum::<f64>());
        let percentile = |share: f64| {
            let mut seen = 0.0;
            let reached = self.counts.iter().find(|&(_, here)| {
                seen += here;
                seen >= share * count
            });
            reached.map_or(max, |(&bucket, _)| bucket.clamp(min, max))
        };
        let average = Duration::try_from_secs_f64(self.total.as_secs_f64() / count).ok()?.clamp(min, max);
        Some(Statistics { count, min, average, max, p50: percentile(0.5), p99: percentile(0.99) })
    }

    /// The counts from zero, one, two, four... microseconds up to the next of those, from the first
    /// that has any to the last.
    pub fn by_powers_of_two(&self) -> Vec<(Duration, f64)> {
        let mut rows: Vec<(Duration, f64)> = Vec::new();
        for (bucket, count) in &self.counts {
            let least = Duration::from_micros(
                (bucket.as_micros() as u64).checked_ilog2().map_or(0, |power| 1 << power),
            );
            while let Some(&(last, _)) = rows.last().filter(|(last, _)| *last < least) {
                rows.push(((2 * last).max(Duration::from_micros(1)), 0.0));
            }
            match rows.last_mut() {
                Some((_, sum)) => *sum += count,
                None => rows.push((least, *count)),
            }
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sampled_length_counts_as_all_that_it_stands_for() {
        let us = Duration::from_micros;
        let (mut short, mut long) = (Histogram::default(), Histogram::default());
        short.add(us(3), us(3 * 98));
        long.add(us(16), us(16));
        long.add(us(31), us(31));
        short.merge(&long);
        let found = short.statistics().unwrap();
        assert_eq!(
            (found.count, found.min, found.p50, found.p99, found.max),
            (100.0, us(3), us(3), us(16), us(31))
        );
        assert_eq!(found.average, Duration::from_nanos(3410));
        assert_eq!(short.by_powers_of_two(), [(us(2), 98.0), (us(4), 0.0), (us(8), 0.0), (us(16), 2.0)]);
    }
}
