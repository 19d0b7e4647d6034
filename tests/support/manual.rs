//! Running the commands of a page of the manual, as they stand there.

use std::collections::VecDeque;
use std::fs;

use regex::Regex;
use rustix::process::Signal;

use super::precedence::take_precedence;
use super::{Cgroup, Finished, Lab, PROFILE, Running, pages, succeed};

pub struct Page<'a> {
    lab: &'a Lab,
    /// Each under its heading.
    commands: VecDeque<(String, String)>,
    /// This shell comes before each command, and has its variables and stand-ins.
    prelude: String,
    /// It takes the place of the whole machine.
    cgroup: Option<&'a Cgroup>,
    /// How long each recording lasts.
    pub seconds: f64,
}

impl<'a> Page<'a> {
    pub fn read(lab: &'a Lab, name: &str, section: &str) -> Self {
        // A page's commands record for a fixed time, in which their target has to run.
        take_precedence();
        lab.sh("mkdir -p bin; ln -sf $PROFILE bin/profile");
        let prelude = r#"exec < /dev/null; set -o pipefail; PATH=$PWD/bin:$PATH; sudo() { "$@"; }"#.into();
        Self { lab, commands: pages::commands(name, section).into(), prelude, cgroup: None, seconds: 1.0 }
    }

    pub fn prepare(&mut self, shell: &str) {
        self.prelude += &format!("\n{shell}");
    }

    pub fn aim_at(&mut self, target: &Running) {
        self.prepare(&format!("PID={}", target.pid()));
    }

    pub fn confine_to(&mut self, cgroup: &'a Cgroup) {
        self.cgroup = Some(cgroup);
    }

    /// Runs the next command to its end, with its duration cut short. `words` have to be in what it prints, or in
    /// the files that it names.
    #[track_caller]
    pub fn expect(&mut self, words: &str) {
        let (_, command) = self.commands.pop_front().expect("the page has no more commands");
        let brief_load = Regex::new(r" -d \d+").unwrap().replace_all(&command, " -d 1");
        let duration = format!(" -t {}", self.seconds);
        let mut line = Regex::new(r" -t \d+").unwrap().replace_all(&brief_load, duration).into_owned();
        if line.contains("profile -a ") {
            line = line.replace(" -a ", &format!(" --cgroup {} ", self.cgroup.expect(&command).0.display()));
        }
        let Finished { stdout, stderr, .. } =
            succeed(&mut self.lab.shell(&format!("{}\n{line}", self.prelude)));
        let mut all = stdout + &stderr;
        for found in Regex::new(r" (?:-o|>) ([\w.]+)").unwrap().captures_iter(&line) {
            all += &match &found[1] {
                file if file.ends_with(".html") || file.ends_with(".gz") => {
                    self.lab.sh(&format!("$PROFILE render -f {file}")).stdout
                }
                file => fs::read_to_string(self.lab.path(file)).unwrap(),
            };
        }
        assert!(all.contains(words), "no {words:?} from {line}:\n{all:.3000}");
    }

    /// Takes the next command without running it.
    pub fn take(&mut self) -> String {
        self.commands.pop_front().expect("the page has no more commands").1
    }

    /// Runs the next command on `target` while `work` goes on, and then presses Ctrl-C.
    #[track_caller]
    pub fn run_next(&mut self, heading: &str, target: &Running, work: impl FnOnce()) -> Finished {
        let (found, command) = self.commands.pop_front().expect("the page has no more commands");
        assert!(found.contains(heading), "{command} is under {found:?}");
        let line = command.replacen("sudo profile", &format!("exec {PROFILE}"), 1);
        let recording = Running::until_recording(self.lab.shell(&line).env("PID", target.pid().to_string()));
        work();
        recording.interrupt()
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
