//! Equal weights for a thread's samples under `--wall`.
//!
//! The timeline gives each sample the time since the last. That depends on how soon after a wait the sample fell, so it
//! would favour the code that runs late in each turn. Only the sum over many samples is free of that.

use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::units::Task;

/// What is left of the bias falls with this number.
const SAMPLES_A_BATCH: usize = 64;

pub struct Batches<Sample>(FxHashMap<Task, Batch<Sample>>);

struct Batch<Sample> {
    samples: Vec<Sample>,
    time: Duration,
}

impl<Sample> Default for Batches<Sample> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<Sample> Batches<Sample> {
    /// Returns the thread's samples with their times, if this one fills its batch.
    pub fn add(&mut self, task: Task, sample: Sample, time: Duration) -> Vec<(Sample, Duration)> {
        let batch = self.0.entry(task).or_insert(Batch { samples: Vec::new(), time: Duration::ZERO });
        batch.samples.push(sample);
        batch.time += time;
        if batch.samples.len() < SAMPLES_A_BATCH { Vec::new() } else { self.close(task) }
    }

    pub fn close(&mut self, task: Task) -> Vec<(Sample, Duration)> {
        self.0.remove(&task).into_iter().flat_map(Batch::shares).collect()
    }

    pub fn close_all(&mut self) -> Vec<(Sample, Duration)> {
        self.0.drain().flat_map(|(_, batch)| batch.shares()).collect()
    }
}

impl<Sample> Batch<Sample> {
    fn shares(self) -> impl Iterator<Item = (Sample, Duration)> {
        let count = self.samples.len() as u32;
        let up_to = move |number: u32| self.time * number / count;
        let shares = (0..count).map(move |number| up_to(number + 1) - up_to(number));
        self.samples.into_iter().zip(shares).filter(|(_, share)| !share.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn samples_weigh_alike_whatever_their_gaps_and_each_thread_keeps_its_time() {
        let (mut batches, mut weighed) = (Batches::default(), Vec::new());
        for turn in 0..100 {
            for (tid, name, micros) in [(1, "early", 0), (1, "late", 2000), (2, "other", turn % 2 * 14)] {
                weighed.extend(batches.add(Task::new(1, tid), name, Duration::from_micros(micros)));
            }
        }
        weighed.extend(batches.close_all());
        let total = |wanted| weighed.iter().filter(|(name, _)| *name == wanted).map(|(_, time)| time).sum();
        assert_eq!(
            ["early", "late", "other"].map(|name| Duration::as_micros(&total(name))),
            [100_000, 100_000, 700]
        );
    }
}
