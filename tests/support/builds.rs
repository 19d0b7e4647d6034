//! Fixtures that are compiled once for all tests.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};

use regex::Regex;

use super::{Lab, fixture, scratch, succeed};

impl Lab {
    /// Compiles `fixtures/NAME.c` to `./NAME`.
    pub fn build(&self, name: &str) {
        self.build_with(name, "-O2 -g");
    }

    pub fn build_with(&self, name: &str, flags: &str) {
        self.build_once(&format!(r#"cc -Wall -Wextra -pthread {flags} "$FIXTURES/{name}.c" -o {name} -ldl"#));
    }

    /// Gives the lab all that a line of shell leaves in an empty directory. Each lab has copies, since a probe or a write
    /// affects all users of a file.
    pub fn build_once(&self, line: &str) {
        let built = scratch().join(format!("{:016x}", fingerprint(line)));
        let lock = File::create(built.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        if !built.exists() {
            let unfinished = built.with_extension("unfinished");
            let _ = fs::remove_dir_all(&unfinished);
            fs::create_dir(&unfinished).unwrap();
            succeed(self.shell(line).current_dir(&unfinished).env("GOCACHE", scratch().join("go-cache")));
            fs::rename(unfinished, &built).unwrap();
        }
        drop(lock);
        succeed(self.command("cp").args(["-R", "--remove-destination"]).arg(built.join(".")).arg("."));
    }
}

/// Hashes the line, the fixtures that it names, and the headers that they may include.
fn fingerprint(line: &str) -> u64 {
    let pattern = Regex::new(r#"\$FIXTURES"?/([\w./-]+)"#).unwrap();
    let named = pattern.captures_iter(line).map(|found| fixture(&found[1]));
    let all = fs::read_dir(fixture("")).unwrap().map(|entry| entry.unwrap().path());
    let headers = all.filter(|path| path.extension().is_some_and(|extension| extension == "h"));
    let mut sources = Vec::from_iter(named.chain(headers));
    sources.sort();
    let mut hasher = DefaultHasher::new();
    line.hash(&mut hasher);
    for source in sources {
        fs::read(&source).unwrap_or_else(|error| panic!("{}: {error}", source.display())).hash(&mut hasher);
    }
    hasher.finish()
}
