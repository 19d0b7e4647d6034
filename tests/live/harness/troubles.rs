//! What the tests of `profile diagnose` share.

use crate::support::diagnosis::Finding;

/// A target that keeps a CPU busy is watched for this many seconds, and one that mostly sleeps for longer.
pub const BRIEFLY: f64 = 0.7;
pub const AT_LENGTH: f64 = 2.0;

/// The name of a trouble for its program, and what is expected: a kind, the end of the stack that is blamed, and words of
/// the sentence. Where either of two ends is right, a `|` parts them.
pub type Case<'a> = (&'a str, &'a str, &'a str, &'a str);

pub fn is_as_expected(finding: Finding<'_>, (_, kind, functions, words): Case<'_>) -> bool {
    finding.kind() == kind
        && functions.split('|').any(|end| finding.functions().ends_with(&Vec::from_iter(end.split(';'))))
        && finding.summary().contains(words)
}
