//! A saved capture: all that the product asked of the machine in one run, and what it was told.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flame_profile::capture::Event;
use flame_profile::host::FileStatus;
use flame_profile::units::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Tape {
    pub processor: String,
    /// Every replay needs these, such as the target and the time.
    pub arguments: String,
    /// Holds what the fixture measured for itself.
    pub fixture_output: String,
    pub own_pid: u32,
    /// What the two other clocks showed when the monotonic one showed zero.
    pub date_at_zero: Duration,
    pub uptime_at_zero: Duration,
    /// Has a list for each driver.
    pub ticks: Vec<Vec<Tick>>,
    pub answers: BTreeMap<String, Vec<Answer>>,
    /// Has the events of each source, by the tick at which they were drained.
    pub drains: BTreeMap<SourceId, VecDeque<(usize, Vec<Event>)>>,
    pub files: Vec<SavedFile>,
    pub kernel_symbols: String,
}

/// A thread whose waits move a clock: the main thread, and any other that opens a source.
pub type Driver = usize;

/// The driver that opened a source, and how many it had opened before.
pub type SourceId = (Driver, usize);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Tick {
    pub time: Timestamp,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Timeout,
    Alarm,
    Start,
    Checkpoint,
    Stop,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    /// Is absent if the thread that asked was no driver.
    pub asked_at: Option<(Driver, usize)>,
    /// Is a value in postcard's form, or an error number.
    pub outcome: Result<Vec<u8>, i32>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedFile {
    /// Its bytes are in `files/`, under this name.
    pub name: String,
    pub status: FileStatus,
}

/// Chooses among the answers to one question, for a driver that has asked it `repeats` times already in this tick.
/// Other threads run in no fixed order, so they always get the same one.
pub fn choose(answers: &[Answer], now: Option<(Driver, usize)>, repeats: usize) -> Option<&Answer> {
    let to_a_driver = now.and_then(|(driver, tick)| {
        let mut own =
            answers.iter().filter(move |one| one.asked_at.is_some_and(|(asker, _)| asker == driver));
        let in_this_tick = own.clone().filter(|one| one.asked_at == now).take(repeats + 1).last();
        in_this_tick
            .or_else(|| own.clone().find(|one| one.asked_at > Some((driver, tick))))
            .or(own.next_back())
    });
    to_a_driver.or_else(|| answers.iter().find(|one| one.asked_at.is_none())).or(answers.first())
}

pub fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/captures")
}

pub fn path_of(name: &str) -> PathBuf {
    directory().join(format!("{name}.zst"))
}

pub fn unpack(path: &Path) -> Vec<u8> {
    let packed = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    zstd::decode_all(&packed[..]).unwrap()
}

pub fn load<T: DeserializeOwned>(path: &Path) -> T {
    postcard::from_bytes(&unpack(path))
        .unwrap_or_else(|error| panic!("{} is outdated, so save the captures anew: {error}", path.display()))
}

pub fn store(path: &Path, value: &impl Serialize) {
    fs::write(path, zstd::bulk::compress(&postcard::to_stdvec(value).unwrap(), 19).unwrap()).unwrap();
}
