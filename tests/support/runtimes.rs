//! The installed versions of the interpreters that `fixtures/programs/handlers.*` are written for.

use super::{has, installed};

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

    /// These are the oldest and the newest, and the system's. `ALL_VERSIONS` adds those between.
    pub fn versions(self) -> Vec<Interpreter> {
        let (program, usual, others) = match self {
            Self::Python => ("python", "3.8 3.14t", "3.9 3.10 3.13t"),
            Self::Perl => ("perl", "5.30 5.44 system", "5.32"),
            Self::Php => ("php", "7.4 8.5 system", "8.0 8.1"),
            Self::Ruby => ("ruby", "system 4.0", "3.1 3.2 3.3 3.4"),
            Self::Node => ("node", "18 26 24", "20 22 25"),
        };
        let others = if std::env::var_os("ALL_VERSIONS").is_some() { others } else { "" };
        let path = |version| match version {
            "system" => {
                Some(format!("/usr/bin/{program}")).filter(|path| has(std::fs::exists(path).unwrap(), path))
            }
            _ => installed(&format!("{program}{version}/bin/{program}")),
        };
        let paths = usual.split(' ').chain(others.split_whitespace()).filter_map(path);
        paths.map(|command| Interpreter { language: self, command }).collect()
    }
}

impl Interpreter {
    pub fn all() -> impl Iterator<Item = Self> {
        Language::ALL.into_iter().flat_map(Language::versions)
    }

    pub fn one_of_each() -> impl Iterator<Item = Self> {
        Language::ALL.into_iter().filter_map(|language| language.versions().pop())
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
    let lua = has(std::fs::exists("/usr/bin/luajit").unwrap(), "luajit").then(|| ("luajit".into(), "lua"));
    let others = Interpreter::one_of_each().map(|one| (one.command, one.language.extension()));
    others
        .chain(lua)
        .map(|(command, extension)| format!("{command} $FIXTURES/programs/descend.{extension}"))
        .collect()
}
