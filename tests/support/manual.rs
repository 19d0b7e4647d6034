//! Running the commands of a page of the manual, as they stand there.

use std::collections::VecDeque;
use std::path::Path;

use rustix::process::Signal;

use super::{Finished, Lab, PROFILE, Running};

pub struct Page<'a> {
    lab: &'a Lab,
    /// Each under its heading.
    commands: VecDeque<(String, String)>,
}

impl<'a> Page<'a> {
    pub fn read(lab: &'a Lab, name: &str) -> Self {
        let text =
            std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").join(name)).unwrap();
        let (mut commands, mut heading, mut is_shell) = (VecDeque::new(), "", false);
        for line in text.replace("\\\n", "").lines() {
            match line.strip_prefix("```") {
                Some(language) => is_shell = language == "sh",
                None if is_shell => commands.push_back((heading.to_owned(), line.to_owned())),
                None => heading = line.strip_prefix("## ").unwrap_or(heading),
            }
        }
        Self { lab, commands }
    }

    /// Runs the next command on `target` while `work` goes on, and then presses Ctrl-C.
    #[track_caller]
    pub fn run_next(&mut self, heading: &str, target: &Running, work: impl FnOnce()) -> Finished {
        let (found, command) = self.commands.pop_front().expect("the page has no more commands");
        assert!(found.contains(heading), "{command} is under {found:?}");
        let line = command.replacen("sudo profile", &format!("exec {PROFILE}"), 1);
        let recording = Running::until_recording(self.lab.shell(&line).env("PID", target.pid().to_string()));
        work();
        recording.signal(Signal::INT);
        let said = recording.finish();
        said.assert_success();
        said
    }

    #[track_caller]
    pub fn assert_all_have_run(self) {
        assert!(self.commands.is_empty(), "not run: {:?}", self.commands);
    }
}

/// The figure that a graph gives for the widest box of this name.
pub fn width(lab: &Lab, file: &str, frame: &str) -> u64 {
    let svg = std::fs::read_to_string(lab.path(file)).unwrap();
    let figure = |rest: &str| rest.split(' ').next()?.replace(',', "").parse().ok();
    svg.split(&format!("<title>{frame} (")).skip(1).filter_map(figure).max().unwrap_or(0)
}
