//! What `profile diagnose --json` says.

use std::fmt;

use serde_json::Value;

use super::{Lab, Running};

pub struct Diagnosis(Value);

#[derive(Clone, Copy)]
pub struct Finding<'a>(&'a Value);

impl Diagnosis {
    /// Watches a target and its descendants.
    #[track_caller]
    pub fn of(lab: &Lab, target: &Running, seconds: f64) -> Self {
        Self::with(lab, &format!("-t {seconds} --children -p {}", target.pid()))
    }

    #[track_caller]
    pub fn with(lab: &Lab, arguments: &str) -> Self {
        let said = lab.sh(&format!("$PROFILE diagnose --json {arguments}"));
        Self(serde_json::from_str(&said.stdout).unwrap())
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding<'_>> {
        self.0["findings"].as_array().unwrap().iter().map(Finding)
    }

    /// Leaves out a wait for a CPU, which is true of any running target while other tests run.
    pub fn own_troubles(&self) -> impl Iterator<Item = Finding<'_>> {
        self.findings().filter(|finding| finding.kind() != "starved")
    }

    pub fn has_not_looked_at(&self, words: &str) -> bool {
        self.0["not_looked_at"].as_array().unwrap().iter().any(|one| one.as_str().unwrap().contains(words))
    }
}

impl fmt::Debug for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl<'a> Finding<'a> {
    pub fn kind(self) -> &'a str {
        self.0["kind"].as_str().unwrap()
    }

    pub fn summary(self) -> &'a str {
        self.0["summary"].as_str().unwrap()
    }

    pub fn next(self) -> &'a str {
        self.0["next"].as_str().unwrap()
    }

    /// Gives the stack without files and lines, root first. The last function is the one that is blamed.
    pub fn functions(self) -> Vec<&'a str> {
        let frames = self.0["stack"].as_array().unwrap().iter();
        frames.map(|frame| frame.as_str().unwrap().split(" (").next().unwrap()).collect()
    }
}
