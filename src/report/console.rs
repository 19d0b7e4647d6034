//! Standard error. A write that fails there is dropped: the result matters more.

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::elf::debuginfod::Downloads;
use crate::machine::MORE_FILES;
use crate::symbolize::Progress;

#[derive(Clone)]
pub struct Console {
    quiet: bool,
    pub verbose: bool,
    bar: ProgressBar,
    last_activity: Arc<Mutex<Option<Instant>>>,
    /// While something else has the screen, lines wait here.
    held: Arc<Mutex<Option<Vec<String>>>>,
}

impl Console {
    pub fn new(quiet: bool, verbose: bool) -> Self {
        Self {
            quiet,
            verbose,
            bar: ProgressBar::hidden(),
            last_activity: Arc::default(),
            held: Arc::default(),
        }
    }

    /// Even when quiet.
    pub fn tell(&self, text: &str) {
        const MAX_HELD: usize = 200;
        match &mut *self.held.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(held) => held.extend((held.len() < MAX_HELD).then(|| text.into())),
            None => self.bar.suspend(|| _ = writeln!(io::stderr(), "{text}")),
        }
    }

    pub fn hold(&self) {
        self.held.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default();
    }

    pub fn release(&self) {
        let held = self.held.lock().unwrap_or_else(PoisonError::into_inner).take();
        held.iter().flatten().for_each(|line| self.tell(line));
    }

    pub fn say(&self, text: &str) {
        if !self.quiet {
            self.tell(text);
        }
    }

    pub fn note(&self, text: impl std::fmt::Display) {
        self.say(&format!("note: {}", with_remedy(&text.to_string())));
    }

    pub fn error(&self, error: &anyhow::Error) {
        self.end_progress();
        self.warn(error);
    }

    /// For an error after which the work goes on.
    pub fn warn(&self, error: &anyhow::Error) {
        self.tell(&format!("error: {}", with_remedy(&format!("{error:#}"))));
    }

    /// On a terminal, shows a bar if the length is known, and otherwise the time so far.
    pub fn start_progress(&self, length: Option<Duration>) {
        if self.quiet || !io::stderr().is_terminal() {
            return;
        }
        let template =
            if length.is_some() { "{bar:30} {prefix} {wide_msg}" } else { "{spinner} {prefix} {wide_msg}" };
        self.bar.set_style(
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        self.bar.set_length(length.map_or(0, |length| length.as_millis() as u64));
        self.bar.set_draw_target(ProgressDrawTarget::stderr_with_hz(8));
    }

    pub fn show_progress(&self, elapsed: Duration, amount: impl FnOnce() -> String) {
        if !self.bar.is_hidden() {
            self.bar.set_position(elapsed.as_millis() as u64);
            self.bar.set_prefix(format!("{:.1} s, {}", elapsed.as_secs_f64(), amount()));
        }
    }

    /// Says what is taking the time: beside the bar, or now and then on a line of its own.
    pub fn show_activity(&self, activity: &str) {
        const PAUSE: Duration = Duration::from_secs(5);
        let mut last = self.last_activity.lock().unwrap_or_else(PoisonError::into_inner);
        if !self.bar.is_hidden() {
            self.bar.set_message(activity.to_owned());
        } else if last.is_none_or(|last| last.elapsed() > PAUSE) {
            *last = Some(Instant::now());
            self.say(activity);
        }
    }

    pub fn end_progress(&self) {
        self.bar.finish_and_clear();
        self.bar.set_draw_target(ProgressDrawTarget::hidden());
    }
}

impl Downloads for Console {
    fn progress(&self, activity: String) {
        self.show_activity(&activity);
    }

    fn problem(&self, note: String) {
        self.note(note);
    }
}

/// A command that does not catch signals is ended by the first.
impl Progress for Console {
    fn show(&self, activity: &str) {
        self.show_activity(activity);
    }

    fn is_cancelled(&self) -> bool {
        false
    }
}

/// Any step can run out of descriptors, and libraries pass that on only as text.
fn with_remedy(message: &str) -> String {
    let is_out_of_files = message.contains("Too many open files") && !message.contains("ulimit");
    if is_out_of_files { format!("{message}; {MORE_FILES}") } else { message.into() }
}
