//! The installed versions of each runtime, and what is true of `fixtures/programs/handlers.*` in them all.

use std::fmt::Debug;
use std::process::Command;

use super::{Stacks, all_versions, bounds, has, installed, representative, require};

pub const SYSTEM_PYTHON: &str = "/usr/bin/python3";

/// Returns the programs of the `usual` versions, and with `ALL_VERSIONS` those of the `others` too.
pub fn versions(program: &str, usual: &str, others: &str) -> Vec<String> {
    let others = if all_versions() { others } else { "" };
    usual.split(' ').chain(others.split_whitespace()).filter_map(|one| version(program, one)).collect()
}

fn version(program: &str, version: &str) -> Option<String> {
    if version != "system" {
        return installed(&format!("{program}{version}/bin/{program}"));
    }
    // A small system has a Python and a Perl without the modules that the fixtures use.
    let (path, probe) = match program {
        "python" => {
            (SYSTEM_PYTHON.into(), Some(["-c", "import json, sys; assert sys.hexversion >= 0x30b0000"]))
        }
        "perl" => ("/usr/bin/perl".into(), Some(["-MTime::HiRes", "-e1"])),
        _ => (format!("/usr/bin/{program}"), None),
    };
    let works = |probe| Command::new(&path).args(probe).output().is_ok_and(|output| output.status.success());
    let is_there = std::fs::exists(&path).unwrap() && probe.is_none_or(works);
    has(is_there, &format!("{path}, as Debian 12 installs it")).then_some(path)
}

/// Ends the test unless `/usr/bin` has each of these interpreters, whose names are parted by spaces.
pub fn require_interpreters(programs: &str) {
    programs.split(' ').for_each(|program| require(version(program, "system").is_some()));
}

/// Gives a Python for each way in which a build with a GIL lays out its objects.
pub fn python_layouts() -> Vec<String> {
    versions("python", "3.8 3.15 system", "3.9 3.10 3.12 3.13 3.14")
}

/// Debian's is OpenResty's branch. conda-forge has upstream's, and a later one of that branch.
pub fn luajits() -> Vec<String> {
    let later = all_versions().then(|| installed("openresty-luajit/bin/luajit")).flatten();
    version("luajit", "system").into_iter().chain(installed("luajit/bin/luajit")).chain(later).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python,
    Perl,
    Php,
    Ruby,
    Node,
}

#[derive(Clone, Debug)]
pub struct Interpreter {
    pub language: Language,
    /// This is the program with its flags.
    pub command: String,
}

impl Language {
    pub const ALL: [Self; 5] = [Self::Python, Self::Perl, Self::Php, Self::Ruby, Self::Node];

    pub fn extension(self) -> &'static str {
        ["py", "pl", "php", "rb", "js"][self as usize]
    }

    fn program(self) -> &'static str {
        ["python", "perl", "php", "ruby", "node"][self as usize]
    }

    /// Gives the oldest and the newest. `ALL_VERSIONS` adds those between.
    pub fn versions(self) -> Vec<Interpreter> {
        let (usual, others) = match self {
            Self::Python => ("3.8 3.14t", "3.9 3.10 3.13t"),
            Self::Perl => ("5.30 5.44", "5.32 system"),
            Self::Php => ("7.4 8.5", "8.0 8.1 system"),
            Self::Ruby => ("system 4.0", "3.1 3.2 3.3 3.4"),
            Self::Node => ("18 26", "20 22 24 25"),
        };
        let commands = versions(self.program(), usual, others);
        commands.into_iter().map(|command| Interpreter { language: self, command }).collect()
    }

    /// Gives only the newest in the default tier, and every version in the second.
    pub fn newest(self) -> Vec<Interpreter> {
        representative(1, self.versions().into_iter().rev())
    }

    /// Gives the version for a check that one is enough for.
    pub fn usual(self) -> Option<Interpreter> {
        let command = version(self.program(), ["3.14t", "system", "system", "4.0", "24"][self as usize])?;
        Some(Interpreter { language: self, command })
    }
}

impl Interpreter {
    pub fn all() -> impl Iterator<Item = Self> {
        Language::ALL.into_iter().flat_map(Language::versions)
    }

    pub fn one_of_each() -> impl Iterator<Item = Self> {
        Language::ALL.into_iter().filter_map(Language::usual)
    }

    /// Gives itself, and then its other ways to run code.
    pub fn tiers(self) -> Vec<Self> {
        let jit = |kind: &str| {
            let load = if self.command.contains("php8.5") { "" } else { "-dzend_extension=opcache" };
            format!(
                "-n {load} -dopcache.enable_cli=1 -dopcache.jit={kind} -dopcache.jit_buffer_size=16M -dopcache.file_update_protection=0"
            )
        };
        let flags = match self.language {
            Language::Php if !self.command.contains("php7") => vec![jit("tracing"), jit("function")],
            // That build has no YJIT.
            Language::Ruby if !self.command.contains("ruby3.2") => vec!["--yjit".into()],
            Language::Node if ["node18", "node20"].iter().any(|old| self.command.contains(old)) => {
                vec!["--jitless".into(), "--always-sparkplug --no-opt".into()]
            }
            Language::Node => vec!["--jitless".into(), "--always-sparkplug --no-opt --no-maglev".into()],
            _ => Vec::new(),
        };
        let others =
            flags.into_iter().map(|flags| Self { command: format!("{} {flags}", self.command), ..self });
        [self.clone()].into_iter().chain(others).collect()
    }

    pub fn handlers(&self, arguments: &str) -> String {
        let flags = if self.language == Language::Node { "--expose-gc" } else { "" };
        format!(
            "{} {flags} $FIXTURES/programs/handlers.{} {arguments}",
            self.command,
            self.language.extension()
        )
    }
}

/// Gives the command for `descend.*` in each language that has a walker. It takes a depth and a job.
pub fn descents() -> Vec<String> {
    let lua = version("luajit", "system").map(|_| ("luajit".into(), "lua"));
    let others = Interpreter::one_of_each().map(|one| (one.command, one.language.extension()));
    others
        .chain(lua)
        .map(|(command, extension)| format!("{command} $FIXTURES/programs/descend.{extension}"))
        .collect()
}

/// Takes the files and lines off the script frames.
pub fn by_name(mut stacks: Stacks) -> Stacks {
    for (stack, _) in &mut stacks.lines {
        let name = |frame| {
            Some(frame)
                .and_then(|frame: &str| frame.strip_suffix(")_[j]")?.split(" (").next())
                .unwrap_or(frame)
        };
        *stack = Vec::from_iter(stack.split(';').map(name)).join(";");
    }
    stacks
}

/// A fixture gives one function three times the turns of a loop that it gives another.
#[track_caller]
pub fn assert_three_to_one([heavy, light]: [f64; 2], real_error: f64, context: impl Debug) {
    bounds::share(heavy, heavy + light, 0.75)
        .allowing(0.03, "a loop's speed, which depends on the addresses of its code and its frame")
        .assert(real_error, context);
}

/// Neither handler calls the other, or what only the other calls.
#[track_caller]
pub fn assert_handlers_stay_apart(stacks: &Stacks, what: impl Debug) {
    for frames in ["heavy;*;only_in_light", "light;*;only_in_heavy", "heavy;*;light", "light;*;heavy"] {
        assert_eq!(stacks.weight(frames), 0.0, "{what:?}: {frames} in {stacks:?}");
    }
}

/// The job `churn` calls the code of each template only from the function of the same letter.
#[track_caller]
pub fn assert_templates_stay_apart(stacks: &Stacks, what: impl Debug) {
    let wrong = [in_template(stacks, 'a', 'b'), in_template(stacks, 'b', 'a')];
    assert_eq!(wrong, [0.0; 2], "{what:?}: {stacks:?}");
}

pub fn in_template(stacks: &Stacks, caller: char, template: char) -> f64 {
    let (caller, file) = (format!(";fill_{caller} "), format!("template_{template}"));
    stacks.weight_where(|stack| stack.contains(&caller) && stack.contains(&file))
}
