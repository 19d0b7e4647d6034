//! What every command that looks into a process has to do: open it or its core, and perhaps hold it still.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use signal_hook::consts::SIGTSTP;

use crate::capture::snapshot::Pause;
use crate::host::host;
use crate::inferior::Inferior;
use crate::inferior::core::{Core, FileSearch};
use crate::machine::raise_open_file_limit;
use crate::procfs::maps;
use crate::report::Console;
use crate::scope::{Selection, Target};
use crate::text::{duration, printable_path};
use crate::units::Pid;
use crate::warning::Warning;

pub struct Source {
    pub origin: Origin,
    pub debug_dirs: Vec<PathBuf>,
}

pub enum Origin {
    Live { pid: Pid, pauses: bool },
    Core { path: PathBuf, sysroot: Option<PathBuf> },
}

impl Source {
    /// The warnings have been told already. They are returned for a result that carries them too.
    pub fn open(&self, console: &Console) -> Result<(Inferior, Vec<Warning>)> {
        raise_open_file_limit();
        let (debug_dirs, mut warnings) = (Arc::from(self.debug_dirs.clone()), Vec::new());
        let inferior = match &self.origin {
            Origin::Live { pid, .. } => {
                let target = Target::select(&Selection::Pids(vec![*pid]), false, false)?;
                Inferior::live(
                    *target.scope.processes_now().first().context("the process has ended")?,
                    debug_dirs,
                )?
            }
            Origin::Core { path, sysroot } => {
                let directory = sysroot.clone().unwrap_or("/".into());
                let root = host().root(&directory).map_err(|error| {
                    anyhow!(
                        "cannot open {}: {error}\nGive --sysroot a directory.",
                        printable_path(&directory)
                    )
                })?;
                let search = FileSearch {
                    root: root.into(),
                    is_root_chosen: sysroot.is_some(),
                    debug_dirs,
                    user: console,
                };
                Core::open(path)
                    .with_context(|| format!("cannot read {}", printable_path(path)))?
                    .into_inferior(&search, &mut warnings)
            }
        };
        ensure_is_there(&inferior)?;
        warnings.iter().for_each(|warning| console.note(warning));
        Ok((inferior, warnings))
    }

    pub fn pauses(&self) -> bool {
        matches!(self.origin, Origin::Live { pauses: true, .. })
    }

    pub fn is_held_still(&self) -> bool {
        self.pauses() || matches!(self.origin, Origin::Core { .. })
    }

    /// Nothing may be written meanwhile, since that can block for as long as a reader pleases.
    pub fn read<T>(
        &self,
        inferior: &Inferior,
        console: &Console,
        read: impl FnOnce(Option<&Pause>) -> T,
    ) -> Result<T> {
        if !self.pauses() {
            let result = read(None);
            return ensure_is_there(inferior).map(|()| result);
        }
        // If Ctrl-Z stopped us, the target would stay paused.
        signal_hook::flag::register(SIGTSTP, Arc::default())?;
        let pause = Pause::begin(inferior.pid)?;
        console.hold();
        let result = read(Some(&pause));
        let length = pause.end();
        console.release();
        console.say(&format!("paused {} for {}", inferior.description(), duration(length)));
        ensure_is_there(inferior).map(|()| result)
    }
}

/// What was read of a process that has gone meanwhile is an unknown part of the whole.
pub fn ensure_is_there(inferior: &Inferior) -> Result<()> {
    if !inferior.memory.is_gone() {
        return Ok(());
    }
    let target = inferior.description();
    match maps::read(inferior.pid).is_ok_and(|(_, mappings)| !mappings.is_empty()) {
        true => {
            bail!("{target} began another program while it was read\nRun this again to read the new one.")
        }
        false => bail!("{target} ended while it was read\nIf it has left a core, read that with --core."),
    }
}
