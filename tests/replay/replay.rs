//! Running the product on a saved capture.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::deck::tape::{self, Tape};
use crate::deck::{REPLAY, UNANSWERED};
use crate::support::{Finished, Lab, Stacks, run};
use crate::{readable, transcript};

/// A capture, and a directory to write its outputs to. All that a run says and writes goes into the test's transcript.
pub struct Replay {
    name: &'static str,
    tape: Tape,
    pub lab: Lab,
}

/// The test program as the product, with arguments parted by spaces.
pub fn product(role: &str, tape: &Path, arguments: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env_clear().env(role, tape).env("TZ", "UTC").args(arguments.split_whitespace());
    command
}

/// The profiler's own cost is the one thing that differs from run to run.
pub fn without_cost(said: &str) -> String {
    said.split_inclusive('\n').filter(|line| !line.starts_with("cost: ") && !line.starts_with('[')).collect()
}

impl Replay {
    pub fn of(name: &'static str) -> Self {
        Self { name, tape: tape::load(&tape::path_of(name)), lab: Lab::in_new_directory() }
    }

    /// Returns what the fixture measured for itself.
    #[track_caller]
    pub fn measured(&self, name: &str) -> f64 {
        let mut lines = self.tape.fixture_output.lines();
        lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok()).expect(name)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.lab.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Returns the files that have been written, in order of their names.
    pub fn files(&self) -> BTreeSet<String> {
        let (mut found, mut pending) = (BTreeSet::new(), vec![self.path("")]);
        while let Some(path) = pending.pop() {
            match fs::read_dir(&path) {
                Ok(entries) => pending.extend(entries.map(|entry| entry.unwrap().path())),
                Err(_) => _ = found.insert(path.strip_prefix(self.path("")).unwrap().display().to_string()),
            }
        }
        found
    }

    /// Returns the folded files that have been written, and removes them.
    pub fn take_periods(&self) -> Vec<Stacks> {
        let take = |name: String| {
            let stacks = Stacks::parse(&self.read(&name), &name);
            fs::remove_file(self.path(&name)).unwrap();
            stacks
        };
        self.files().into_iter().filter(|name| name.ends_with(".folded")).map(take).collect()
    }

    pub fn command(&self, flags: &str) -> Command {
        self.without_target(&format!("{flags} {}", self.tape.arguments))
    }

    fn without_target(&self, arguments: &str) -> Command {
        let mut command = product(REPLAY, &tape::path_of(self.name), arguments);
        command.current_dir(self.path(""));
        command
    }

    /// Runs a command, and leaves it out of the transcript.
    pub fn execute(&self, command: &mut Command) -> Finished {
        let said = run(command);
        transcript::note_unanswered(&fs::read_to_string(self.path(UNANSWERED)).unwrap_or_default());
        let _ = fs::remove_file(self.path(UNANSWERED));
        said
    }

    /// Is for a run whose output only repeats that of another, or is for a browser to judge.
    #[track_caller]
    pub fn quietly(&self, flags: &str) -> Finished {
        let said = self.execute(&mut self.command(flags));
        said.assert_success();
        said
    }

    #[track_caller]
    pub fn render(&self, arguments: &str) -> Finished {
        let said = self.execute(&mut self.without_target(&format!("render {arguments}")));
        said.assert_success();
        said
    }

    pub fn attempt(&self, flags: &str) -> Finished {
        let before = self.files();
        let said = self.execute(&mut self.command(flags));
        let mut text = format!("$ profile {flags}  # {}\n{}", self.name, said.stdout);
        text.extend(without_cost(&said.stderr).lines().map(|line| format!("2> {line}\n")));
        if !said.status.success() {
            text += &format!("{}\n", said.status);
        }
        for name in self.files().difference(&before) {
            text += &format!("--- {name}\n{}", readable::file(&self.path(name)));
            if name.ends_with(".html") || name.ends_with(".json") {
                text += &self.render(&format!("-f {name}")).stdout;
            }
        }
        transcript::add(&text);
        said
    }

    #[track_caller]
    pub fn run(&self, flags: &str) -> Finished {
        let said = self.attempt(flags);
        said.assert_success();
        said
    }

    #[track_caller]
    pub fn stacks(&self, flags: &str) -> Stacks {
        self.run(&format!("-f {flags}")).stacks()
    }
}
