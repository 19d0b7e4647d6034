//! Finding the very file that a process has mapped, once for each file.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Contents, as_owner, image};
use crate::elf::{Binary, Copied};
use crate::host::{FileStatus, Links, Root, RootId, host};
use crate::procfs;
use crate::procfs::maps::MapEntry;
use crate::units::{BinaryId, FileKey, Inode, Task, Tid};

pub struct Binaries {
    pub debug_dirs: Arc<[PathBuf]>,
    own_root: Arc<Root>,
    roots: FxHashMap<RootId, Arc<Root>>,
    current: FxHashMap<Identity, Arc<Binary>>,
    next_id: BinaryId,
}

/// Pseudo-files such as the vDSO have no inode, and are told apart by name.
type Identity = (FileKey, Option<PathBuf>);

/// The thread through which a mapping can be reached, and its root directory.
pub struct Owner<'a> {
    pub task: Task,
    pub root: &'a Arc<Root>,
}

impl Binaries {
    pub fn new(debug_dirs: Arc<[PathBuf]>) -> io::Result<Self> {
        Ok(Self {
            debug_dirs,
            own_root: Arc::new(host().own_root()?),
            roots: FxHashMap::default(),
            current: FxHashMap::default(),
            next_id: BinaryId(0),
        })
    }

    pub fn own_root(&self) -> Arc<Root> {
        self.own_root.clone()
    }

    /// A file that we hold open keeps its space on disk, even once it is deleted.
    pub fn forget_unmapped(&mut self) {
        self.current.retain(|_, binary| Arc::strong_count(binary) > 1);
    }

    /// Returns `None` if the thread has gone.
    pub fn root_of(&mut self, tid: Tid) -> Option<Arc<Root>> {
        let root = host().root(&procfs::path(tid, "root")).ok()?;
        let Some(key) = root.id else { return Some(Arc::new(root)) };
        if !self.roots.contains_key(&key) {
            // A root that we hold keeps an ended container's file system alive.
            self.roots.retain(|_, root| Arc::strong_count(root) > 1);
        }
        Some(self.roots.entry(key).or_insert_with(|| Arc::new(root)).clone())
    }

    pub fn contents(&mut self, entry: &MapEntry, owner: &Owner<'_>) -> Contents {
        let path = without_deleted_mark(&entry.path);
        let is_pseudo_file = ["[vdso]", "[vsyscall]", "[uprobes]", "[uprobes-trampoline]"]
            .iter()
            .any(|name| path == Path::new(name));
        if !is_pseudo_file && entry.file.inode == Inode(0) {
            return Contents::Jit;
        }
        let key = (entry.file, is_pseudo_file.then(|| path.to_owned()));
        let binary = match self.current.get(&key) {
            Some(binary) if !binary.was_overwritten() && (binary.file.is_some() || is_pseudo_file) => {
                binary.clone()
            }
            known => {
                let (file, copied) = if is_pseudo_file {
                    ((path == Path::new("[vdso]")).then(|| host().vdso().ok()).flatten(), None)
                } else {
                    self.open_or_copy(entry, owner)
                };
                match (known, file) {
                    (Some(binary), None) if binary.file.is_none() => binary.clone(),
                    (_, file) => {
                        let (root, debug_dirs) = (owner.root.clone(), self.debug_dirs.clone());
                        let mut binary = Binary::new(self.next_id, path.into(), root, file, debug_dirs);
                        binary.copied = copied;
                        let binary = Arc::new(binary);
                        self.next_id.0 += 1;
                        self.current.insert(key, binary.clone());
                        binary
                    }
                }
            }
        };
        // Runtimes also keep generated code in shared memory and in files without a name.
        let is_scratch = path != entry.path
            && (binary.file.is_some()
                || path.as_os_str().as_bytes().starts_with(b"/memfd:")
                || path == Path::new("/dev/zero"));
        // .NET maps its precompiled methods from files in Windows's format, and logs them as it does generated ones.
        let is_precompiled =
            binary.file.is_some() && path.extension().is_some_and(|end| end == "dll" || end == "exe");
        if (is_scratch || is_precompiled) && !starts_as_elf(&binary) {
            return Contents::Jit;
        }
        // The mmap record gives the vDSO no offset that means anything.
        Contents::File(binary, if is_pseudo_file { Default::default() } else { entry.offset })
    }

    /// The path alone is not enough: the file may be in a container, or deleted, or replaced. A copy stands in for a file
    /// that cannot be opened.
    fn open_or_copy(&self, entry: &MapEntry, owner: &Owner<'_>) -> (Option<File>, Option<Copied>) {
        let is_same_inode = |found: &FileStatus| found.key.inode == entry.file.inode;
        let checked = |file: io::Result<File>, is_right: &dyn Fn(&FileStatus) -> bool| {
            file.ok().filter(|file| host().file_status(file).is_ok_and(|found| is_right(&found)))
        };
        let link = link_to(entry, owner.task);
        let linked = host().open(&link);
        let is_closed = linked.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EACCES));
        // Some layered file systems show one inode in a mapping and another in a file.
        let is_same_path = || host().read_link(&link).is_ok_and(|path| path == entry.path);
        // Device numbers differ on btrfs and overlayfs. But outside the process's own root, an inode
        // number alone could be chance.
        let is_same_file = |found: &FileStatus| found.key == entry.file;
        let file = checked(linked, &|found| is_same_inode(found) || is_same_path())
            .or_else(|| checked(host().open_in(owner.root, &entry.path, Links::Followed), &is_same_inode))
            .or_else(|| checked(host().open_in(&self.own_root, &entry.path, Links::Followed), &is_same_file))
            .or_else(|| checked(host().open(&procfs::path(owner.task.tid, "exe")), &is_same_inode));
        if file.is_some() {
            return (file, None);
        }
        let whole = is_closed.then(|| as_owner::copy(&link, owner.task.tid)).flatten();
        let from_memory = || Some((image::from_process(owner.task.pid, entry)?, Copied::FromMemory));
        whole.map(|file| (file, Copied::AsOwner)).or_else(from_memory).unzip()
    }
}

fn link_to(entry: &MapEntry, task: Task) -> PathBuf {
    procfs::path(task.tid, &format!("map_files/{:x}-{:x}", entry.range.start.0, entry.range.end.0))
}

fn starts_as_elf(binary: &Binary) -> bool {
    let mut magic = [0; 4];
    binary.file.as_ref().is_some_and(|file| host().read_exact_at(file, &mut magic, 0).is_ok())
        && magic == object::elf::ELFMAG
}

pub fn without_deleted_mark(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    Path::new(std::ffi::OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
}
