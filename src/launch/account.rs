//! The user that a launched command runs as.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::process::{Gid, Uid, geteuid};
use uzers::os::unix::UserExt;

use crate::sys::names::IS_STATIC;
use crate::sys::process::{Credentials, run_as};
use crate::text::printable;
use crate::warning::bad_usage;

#[derive(Clone)]
pub struct Account(uzers::User);

impl Account {
    /// `name` may be a number.
    pub fn named(name: &str) -> Result<Self> {
        let user = uzers::get_user_by_name(name).or_else(|| uzers::get_user_by_uid(name.parse().ok()?));
        let list = if IS_STATIC {
            "this static build knows only those in /etc/passwd"
        } else {
            "getent passwd lists them"
        };
        let missing = || bad_usage(format!("no such user: {}; {list}", printable(name)));
        let user = user.ok_or_else(missing)?;
        ensure!(
            geteuid().is_root() || geteuid().as_raw() == user.uid(),
            "only root can run a command as {}\nRun with sudo, or leave out --run-as.",
            printable(name)
        );
        Ok(Self(user))
    }

    /// Makes the command run as this user, with their environment.
    pub fn apply_to(&self, command: &mut Command) -> Result<()> {
        let Self(user) = self;
        command.env("HOME", user.home_dir()).env("USER", user.name()).env("LOGNAME", user.name());
        let groups = user.groups().context("cannot list the groups of the user for --run-as")?;
        let groups = groups.iter().map(uzers::Group::gid).chain([user.primary_group_id()]);
        let credentials = Credentials {
            user: Uid::from_raw(user.uid()),
            group: Gid::from_raw(user.primary_group_id()),
            groups: groups.map(Gid::from_raw).collect(),
        };
        // Anyone else may only name themselves.
        if geteuid().is_root() {
            run_as(command, credentials);
        }
        Ok(())
    }
}

/// Returns the name of the user who has become root to run the profiler.
pub fn invoking_user() -> Option<String> {
    let name = ["SUDO_USER", "DOAS_USER"].into_iter().find_map(|key| std::env::var(key).ok());
    name.filter(|name| name != "root" && geteuid().is_root()).map(printable)
}
