//! Running the program on files.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub struct Said {
    pub status: i32,
    pub bytes: Vec<u8>,
    pub stdout: String,
    pub stderr: String,
}

pub fn sample(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/stacks").join(name)).unwrap()
}

/// Runs a script in a new directory, with `$FIXTURES` set.
pub fn built(script: &str) -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");
    let status =
        Command::new("sh").args(["-ec", script]).env("FIXTURES", fixtures).current_dir(&directory).status();
    assert!(status.unwrap().success(), "{script}");
    directory
}

/// `arguments` are parted by spaces. Each of `files` is there as `1`, `2` and so on, and the first is
/// also the standard input.
pub fn profile(arguments: &str, files: &[&[u8]]) -> Said {
    let directory = tempfile::tempdir().unwrap();
    let path = |number: usize| -> PathBuf { directory.path().join(number.to_string()) };
    files.iter().zip(1..).for_each(|(bytes, number)| std::fs::write(path(number), bytes).unwrap());
    let input = std::fs::File::open(path(1)).map_or(Stdio::null(), Stdio::from);
    let mut command = Command::new(env!("CARGO_BIN_EXE_profile"));
    let output = command.args(arguments.split(' ')).current_dir(&directory).stdin(input).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Said {
        status: output.status.code().unwrap(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
        bytes: output.stdout,
    }
}

#[track_caller]
pub fn folded(flags: &str, input: impl AsRef<[u8]>) -> String {
    profile(format!("render -f {flags}").trim(), &[input.as_ref()]).success().stdout
}

pub fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

impl Said {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.status, 0, "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no {words:?} in: {}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, status: i32, words: &str) {
        assert_eq!((self.status, self.stdout.as_str()), (status, ""), "{}", self.stderr);
        self.says(words);
    }
}
