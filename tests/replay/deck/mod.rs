//! The host and the sources that stand in for the machine. One deck both saves a tape and replays it, so that the
//! two cannot come to disagree.
//!
//! A driver's clock stands still between its ticks, also while saving. So a replay takes the same decisions as the
//! run that was saved, and does not have to sleep.

pub mod files;
mod host;
mod source;
pub mod tape;

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use flame_profile::capture::replace_sources;
use flame_profile::host::{Host, Live, replace_host};
use flame_profile::symbolize::helper;
use flame_profile::units::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::files::Identity;
use self::tape::{Answer, Cause, Driver, Tape, Tick};

/// With one of these variables set to the path of a tape, the test program is the product.
pub const REPLAY: &str = "PROFILE_REPLAY";
pub const SAVE: &str = "PROFILE_SAVE";
/// With this one set, the dates are moved on by whole minutes to the present, since a store refuses old profiles.
pub const AS_IF_RECENT: &str = "PROFILE_REPLAY_AS_IF_RECENT";
/// A replay lists the questions that its tape cannot answer in this file.
pub const UNANSWERED: &str = ".unanswered";

thread_local! {
    static DRIVER: Cell<Option<Driver>> = const { Cell::new(None) };
    /// The thread is inside a live source, whose own questions no replay will ask.
    static IS_BYPASSED: Cell<bool> = const { Cell::new(false) };
}

struct Deck {
    is_saving: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    tape: Tape,
    /// Has one for each driver.
    positions: Vec<Position>,
    opened: HashMap<Identity, (File, Opened)>,
    /// The rest serve saving alone. These answers are kept for questions that only a replay asks.
    spare_answers: Vec<(String, Vec<Answer>)>,
    kernel_addresses: BTreeSet<u64>,
    has_read_kernel_symbols: bool,
}

#[derive(Default)]
struct Position {
    tick: usize,
    now: Timestamp,
    /// Counts each question within this tick.
    asked: HashMap<String, usize>,
    sources_opened: usize,
    waits_past_the_end: usize,
}

#[derive(Clone, PartialEq)]
enum Opened {
    /// Has its place in the tape's list of files.
    File(usize),
    Memory(PathBuf),
}

/// Runs the product on a deck, if the environment asks for that.
pub fn run_as_product() -> Option<ExitCode> {
    let path = PathBuf::from(std::env::var_os(REPLAY).or(std::env::var_os(SAVE))?);
    let is_saving = std::env::var_os(SAVE).is_some();
    let is_helper = std::env::args().nth(1).is_some_and(|first| first == helper::ARGUMENT);
    // A helper is handed its files. With an empty tape, it finds no debug files of this machine.
    let tape = if is_helper || is_saving { Tape::default() } else { tape::load(&path) };
    let deck: &'static Deck =
        Box::leak(Box::new(Deck { is_saving, state: State { tape, ..State::default() }.into() }));
    if is_saving {
        let (tape, now) = (&mut deck.state().tape, Duration::from_nanos(Live.now().0));
        tape.own_pid = Live.own_pid().0;
        tape.date_at_zero = Live.date_of(Timestamp(0)).duration_since(UNIX_EPOCH).unwrap();
        tape.uptime_at_zero = Live.uptime().saturating_sub(now);
    } else {
        // Under nice the product does not raise its priority, which a replay has no need of.
        let _ = rustix::process::nice(1);
        if std::env::var_os(AS_IF_RECENT).is_some() {
            let age = deck.date_of(deck.now()).elapsed().unwrap_or_default();
            deck.state().tape.date_at_zero += Duration::from_secs(age.as_secs() / 60 * 60);
        }
    }
    if !is_helper {
        deck.become_driver();
    }
    fastrand::seed(0);
    replace_host(deck);
    replace_sources(Box::leak(Box::new(deck)));
    let status = flame_profile::cli::main();
    if is_saving && !is_helper {
        deck.store(&path);
    }
    Some(status)
}

fn bypassed<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_BYPASSED.replace(true);
    let result = work();
    IS_BYPASSED.set(before);
    result
}

fn error_number(error: &io::Error) -> i32 {
    error.raw_os_error().unwrap_or(match error.kind() {
        ErrorKind::NotFound => libc::ENOENT,
        ErrorKind::PermissionDenied => libc::EACCES,
        _ => libc::EINVAL,
    })
}

impl Deck {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn become_driver(&self) -> Driver {
        let State { tape, positions, .. } = &mut *self.state();
        let driver = DRIVER.get().unwrap_or_else(|| {
            if self.is_saving {
                tape.ticks.push(vec![Tick { time: Live.now(), cause: Cause::Timeout }]);
            }
            positions.push(Position { now: tape.ticks[positions.len()][0].time, ..Position::default() });
            positions.len() - 1
        });
        DRIVER.set(Some(driver));
        driver
    }

    /// Only saving calls `live`. In a replay, what the tape cannot answer is not found.
    fn answer<T: Serialize + DeserializeOwned>(
        &self,
        question: String,
        live: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        if IS_BYPASSED.get() {
            return live();
        }
        let outcome = if self.is_saving {
            let outcome = live()
                .map(|value| postcard::to_stdvec(&value).unwrap())
                .map_err(|error| error_number(&error));
            let mut state = self.state();
            let answer = Answer { asked_at: state.place(), outcome: outcome.clone() };
            state.tape.answers.entry(question).or_default().push(answer);
            outcome
        } else {
            self.state().look_up(question)
        };
        let decode = |bytes: Vec<u8>| postcard::from_bytes(&bytes).expect("the capture is outdated");
        outcome.map(decode).map_err(io::Error::from_raw_os_error)
    }

    /// Makes a tick while saving. A replay goes on to the next one that has this cause.
    fn tick(&self, cause: Cause) {
        let (mut state, driver) = (self.state(), DRIVER.get().unwrap());
        if self.is_saving {
            state.tape.ticks[driver].push(Tick { time: Live.now(), cause });
        }
        while state.advance(driver).is_some_and(|passed| passed != cause) {}
    }

    fn store(&self, path: &Path) {
        let state = &mut *self.state();
        for (question, answers) in std::mem::take(&mut state.spare_answers) {
            state.tape.answers.entry(question).or_insert(answers);
        }
        let mut opened = Vec::from_iter(state.opened.values().filter_map(|(file, opened)| match opened {
            Opened::File(index) => Some((*index, file)),
            Opened::Memory(_) => None,
        }));
        opened.sort_by_key(|&(index, _)| index);
        state.tape.files = opened.into_iter().map(|(_, file)| files::save(file)).collect();
        if state.has_read_kernel_symbols {
            state.tape.kernel_symbols = host::kernel_symbols_of(&state.kernel_addresses);
        }
        tape::store(path, &state.tape);
    }
}

impl State {
    fn place(&self) -> Option<(Driver, usize)> {
        DRIVER.get().map(|driver| (driver, self.positions[driver].tick))
    }

    fn next_cause(&self, driver: Driver) -> Option<Cause> {
        self.tape.ticks[driver].get(self.positions[driver].tick + 1).map(|next| next.cause)
    }

    fn advance(&mut self, driver: Driver) -> Option<Cause> {
        let position = &mut self.positions[driver];
        let next = self.tape.ticks[driver].get(position.tick + 1)?;
        position.tick += 1;
        position.now = position.now.max(next.time);
        position.asked.clear();
        Some(next.cause)
    }

    fn look_up(&mut self, question: String) -> Result<Vec<u8>, i32> {
        let Some(answers) = self.tape.answers.get(&question) else {
            if let Ok(mut list) = File::options().create(true).append(true).open(UNANSWERED) {
                let _ = list.write_all(format!("{question}\n").as_bytes());
            }
            return Err(libc::ENOENT);
        };
        let repeats = DRIVER.get().map_or(0, |driver| {
            let count = self.positions[driver].asked.entry(question).or_default();
            *count += 1;
            *count - 1
        });
        tape::choose(answers, self.place(), repeats).unwrap().outcome.clone()
    }
}
