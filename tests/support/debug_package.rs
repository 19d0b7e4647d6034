//! Servers do not have the C library's debug package, so the tests run without it.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::needs::{has, is_administrator, require};

const HIDDEN: &str = "DEBUG_PACKAGES_ARE_HIDDEN";
const BY_BUILD_ID: &str = "/usr/lib/debug/.build-id";

/// Starts this program again in a mount namespace where `/usr/lib/debug` is empty.
pub fn hide() {
    let can_unshare =
        || Command::new("unshare").args(["--mount", "true"]).output().is_ok_and(|it| it.status.success());
    if is_administrator() && Path::new(BY_BUILD_ID).exists() && can_unshare() {
        let error = Command::new("unshare")
            .args(["--mount", "sh", "-ec", r#"mount -t tmpfs none /usr/lib/debug; exec "$@""#, "-"])
            .arg(std::env::current_exe().unwrap())
            .args(std::env::args_os().skip(1))
            .env(HIDDEN, "1")
            .exec();
        panic!("cannot run unshare: {error}");
    }
}

/// Ends a test that expects the C library's inner functions to have no names, if `hide` could not see to that.
pub fn require_hidden() {
    require(has(!Path::new(BY_BUILD_ID).exists(), "root, to hide the debug packages"));
}

/// Returns the words that go before a command for it to see the package. Ends the test if there is none.
pub fn shown() -> &'static str {
    require(has(std::env::var_os(HIDDEN).is_some(), "root, and libc6-dbg"));
    r#"unshare --mount sh -ec 'umount /usr/lib/debug; exec "$@"' -"#
}
