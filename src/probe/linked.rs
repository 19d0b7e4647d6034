//! The files that a command will run, before it has started.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use crate::elf::Binary;
use crate::elf::symbols::{SymbolKind, Symbols};
use crate::host::host;
use crate::launch::account::Account;
use crate::text::until_nul;
use crate::units::BinaryId;

#[derive(Default)]
pub struct Linked {
    pub files: Vec<Arc<Binary>>,
    /// It may load or run other code, so a name that is not in these files may yet turn up.
    pub may_load_more: bool,
}

/// A file by the profiler's own path to it.
pub fn open(path: &Path) -> Option<Arc<Binary>> {
    let file = host().open(path).ok()?;
    let binary = Binary::new(
        BinaryId::default(),
        host().resolve(path).ok()?,
        host().own_root().ok()?.into(),
        Some(file),
        [].into(),
    );
    Some(binary.into())
}

pub fn on_path(program: &OsStr) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(program.into());
    }
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
    };
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|directory| directory.join(program))
        .find(is_program)
}

impl Linked {
    pub fn of_command(program: &OsStr, account: Option<&Account>) -> Self {
        let Some(mut program) = on_path(program).as_deref().and_then(open) else {
            return Self { files: Vec::new(), may_load_more: true };
        };
        let interpreter = interpreter_of(&program);
        let is_a_script = program.elf().is_none();
        program = interpreter.unwrap_or(program);
        let files: Vec<_> = [program.clone()]
            .into_iter()
            .chain(libraries(&program, account).iter().filter_map(|path| open(path)))
            .collect();
        Self { may_load_more: is_a_script || files.iter().any(|file| loads_code(file)), files }
    }
}

/// Returns what follows the `#!` on a script's first line.
pub fn interpreter_line(script: &Binary) -> Option<Vec<u8>> {
    let mut start = [0; 256];
    let length = host().read_at(script.file.as_ref()?, &mut start, 0).ok()?;
    Some(start[..length].strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?.trim_ascii().into())
}

fn interpreter_of(script: &Binary) -> Option<Arc<Binary>> {
    let line = interpreter_line(script)?;
    open(Path::new(OsStr::from_bytes(line.split(u8::is_ascii_whitespace).next()?)))
}

/// The program's own loader knows best, and is about to be run anyway. The program chooses that loader, so it gets no more
/// rights than the program will have.
fn libraries(program: &Binary, account: Option<&Account>) -> Vec<PathBuf> {
    let list = || {
        let elf = program.elf()?;
        let loader = elf.segment_contents(elf.segment(object::elf::PT_INTERP)?)?;
        let mut command = Command::new(OsStr::from_bytes(until_nul(&loader)));
        if let Some(account) = account {
            account.apply_to(&mut command).ok()?;
        }
        command.arg("--list").arg(&program.path).stdin(Stdio::null()).stderr(Stdio::null()).output().ok()
    };
    let text = list().map_or(String::new(), |output| String::from_utf8_lossy(&output.stdout).into_owned());
    let path = |line: &str| Some(PathBuf::from(line.rsplit("=> ").next()?.rsplit_once(" (0x")?.0.trim()));
    text.lines().filter_map(path).filter(|path| path.components().count() > 1).collect()
}

fn loads_code(file: &Binary) -> bool {
    const LOADERS: [&str; 6] = ["dlopen", "dlmopen", "exec", "posix_spawn", "system", "popen"];
    let symbols = Symbols::read(file, &[]);
    let mut imports = symbols.all.iter().filter(|symbol| symbol.kind == SymbolKind::Import);
    imports.any(|symbol| LOADERS.iter().any(|loader| symbol.name.starts_with(loader)))
}
