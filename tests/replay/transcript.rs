//! The exact output of each test, which is held against a file in `expected/`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fs;
use std::panic::{catch_unwind, resume_unwind};
use std::path::PathBuf;

use libtest_mimic::Failed;

thread_local! {
    static TEXT: RefCell<String> = const { RefCell::new(String::new()) };
    static UNANSWERED: RefCell<BTreeSet<String>> = const { RefCell::new(BTreeSet::new()) };
}

pub fn add(text: &str) {
    TEXT.with_borrow_mut(|all| all.extend([text, "\n"]));
}

pub fn note_unanswered(questions: &str) {
    UNANSWERED.with_borrow_mut(|all| all.extend(questions.lines().map(String::from)));
}

pub fn directory() -> PathBuf {
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/replay/expected").into()
}

pub fn file_name(test: &str) -> String {
    format!("{}.txt", test.replace("::", "-"))
}

/// The test's own assertions come first, so that output which is known to be wrong is never written as expected.
pub fn check(name: &str, test: fn(), rewrites: bool) -> Result<(), Failed> {
    let outcome = catch_unwind(test);
    let (found, unanswered) = (TEXT.take(), Vec::from_iter(UNANSWERED.take()).join("\n  "));
    let unanswered = format!("The capture had no answer to these questions:\n  {unanswered}");
    let actual = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(file_name(name));
    if let Err(panic) = outcome {
        fs::write(&actual, found)?;
        eprintln!("The output of {name} is in {}.\n{unanswered}", actual.display());
        resume_unwind(panic);
    }
    let path = directory().join(file_name(name));
    let expected = fs::read_to_string(&path).unwrap_or_default();
    if found == expected {
        return Ok(());
    }
    if rewrites {
        return Ok(if found.is_empty() { fs::remove_file(path) } else { fs::write(path, found) }?);
    }
    fs::write(&actual, &found)?;
    let same = expected.lines().zip(found.lines()).take_while(|(one, other)| one == other).count();
    let [expected, found] = [&expected, &found].map(|text| text.lines().nth(same).unwrap_or("(the end)"));
    Err(format!(
        "line {} differs:\n- {expected:.400}\n+ {found:.400}\nTo see all: diff {} {}\n\
         If the new output is right: cargo test --test replay -- --rewrite\n{unanswered}",
        same + 1,
        path.display(),
        actual.display()
    )
    .into())
}
