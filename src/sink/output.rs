//! Where results go. Each place is checked before recording, and a result that cannot go there is rescued.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Access;

use super::rescue;
use super::temporary::{self, Contents, save_in};
use crate::format::{self, Document, Format, Style};
use crate::text::printable_path;
use crate::units::Bytes;
use crate::warning::bad_usage;

const ANY_SIZE: Bytes = Bytes(u64::MAX);

#[derive(Clone)]
pub struct OutputOptions {
    /// Without any, the result goes to standard output.
    pub paths: Vec<PathBuf>,
    pub format: Option<Format>,
}

pub struct Output {
    pub format: Format,
    place: Destination,
    /// It cannot be made again, so it is saved elsewhere if it cannot be written.
    pub is_precious: bool,
}

enum Destination {
    Stdout,
    /// In the working directory, since an SVG or pprof is of no use on a terminal.
    NewFile,
    /// A regular file, which is replaced whole or not at all.
    Replace(PathBuf),
    /// A device, a pipe, or a file in a directory that we may not change.
    WriteInto(PathBuf),
}

impl Output {
    pub fn prepare(options: &OutputOptions) -> Result<Vec<Self>> {
        let check = |place: &Destination| place.check().map_err(|error| place.explain(&error));
        options.paths.iter().try_for_each(|path| check(&Destination::at(path)))?;
        let outputs = Self::unchecked(options)?;
        outputs.iter().filter(|_| options.paths.is_empty()).try_for_each(|output| check(&output.place))?;
        Ok(outputs)
    }

    pub fn unchecked(options: &OutputOptions) -> Result<Vec<Self>> {
        let (paths, chosen) = (&options.paths, options.format);
        if paths.is_empty() {
            let format = chosen.unwrap_or(Format::Svg);
            let is_for_people = matches!(format, Format::Folded | Format::Text);
            let place = if !is_for_people && io::stdout().is_terminal() {
                Destination::NewFile
            } else {
                Destination::Stdout
            };
            return Ok(vec![Self { format, place, is_precious: true }]);
        }
        let prepare = |path: &PathBuf| {
            let named = Format::of_path(path);
            // Among several files, a flag is for those whose names do not say.
            let format = if paths.len() > 1 { named.or(chosen) } else { chosen.or(named) };
            let place = Destination::at(path);
            let format = format.or(path.extension().is_none().then_some(Format::Svg)).ok_or_else(|| {
                bad_usage(format!(
                    "cannot tell the format of {}; end it in .svg, .html, .folded, .pb.gz, .json or .txt, or give --format",
                    printable_path(path)
                ))
            })?;
            Ok(Self { format, place, is_precious: true })
        };
        paths.iter().map(prepare).collect()
    }

    /// Writes a file in the working directory, under a name that is free.
    pub fn save_new(format: Format, document: Document<'_>, style: &Style) -> Result<PathBuf> {
        save_in(Path::new("."), format.extension(), &|file| write_to(file, ANY_SIZE, format, document, style))
            .map_err(|error| Destination::NewFile.explain(&error))
    }

    pub fn is_stdout(&self) -> bool {
        let is_same = |path: &Path| {
            let both = rustix::fs::stat(path).and_then(|file| Ok((file, rustix::fs::fstat(io::stdout())?)));
            both.is_ok_and(|(file, stdout)| (file.st_dev, file.st_ino) == (stdout.st_dev, stdout.st_ino))
        };
        match &self.place {
            Destination::Stdout => true,
            Destination::NewFile => false,
            Destination::Replace(path) | Destination::WriteInto(path) => is_same(path),
        }
    }

    /// `tell` is given the path of a file that we named ourselves.
    pub fn write(&self, document: Document<'_>, style: &Style, tell: impl Fn(&Path)) -> Result<()> {
        let contents: Contents<'_> = &|file| write_to(file, ANY_SIZE, self.format, document, style);
        let written = match &self.place {
            Destination::Stdout => io::stdout()
                .as_fd()
                .try_clone_to_owned()
                .and_then(|stdout| write_or_undo(stdout.into(), contents)),
            Destination::WriteInto(path) => {
                open_in_place(path).and_then(|file| write_or_undo(file, contents))
            }
            Destination::Replace(path) => replace(path, contents),
            Destination::NewFile => save_in(Path::new("."), self.format.extension(), contents).map(|path| {
                const HOTTEST: usize = 10;
                let _ = match document {
                    Document::Profile(profile) => {
                        format::text::write_hottest(profile, style, HOTTEST, &mut io::stdout())
                    }
                    Document::Comparison(_) => {
                        Format::Text.write_document(document, style, &mut io::stdout())
                    }
                };
                tell(&path);
            }),
        };
        // What was only rendered can be rendered again, and `head` has had all that it wanted.
        if !self.is_precious {
            return written.or_else(|error| match error.kind() {
                ErrorKind::BrokenPipe => Ok(()),
                ErrorKind::OutOfMemory => Err(error.into()),
                _ => Err(self.place.explain(&error)),
            });
        }
        written.map_err(|error| {
            let name = self.place.name();
            let write = |file: &File, allowed| write_to(file, allowed, self.format, document, style);
            match rescue::save(self.format.extension(), write) {
                Ok(path) => {
                    anyhow!("cannot write {name}: {error}\nThe result is saved in {}", printable_path(&path))
                }
                Err(why) => anyhow!("{}\nThe result is dropped, since {why}.", self.place.explain(&error)),
            }
        })
    }
}

impl Destination {
    fn at(path: &Path) -> Self {
        if path == Path::new("-") || path == Path::new("/dev/stdout") {
            return Self::Stdout;
        }
        if is_descriptor(path) || fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Self::WriteInto(path.into());
        }
        // The file behind a symbolic link is replaced, and not the link.
        let behind_link = |path: &PathBuf| Some(directory_of(path).join(fs::read_link(path).ok()?));
        let path =
            std::iter::successors(Some(path.to_owned()), behind_link).take(40).last().unwrap_or_default();
        if path.exists() && temporary::empty_in(directory_of(&path)).is_err() {
            Self::WriteInto(path)
        } else {
            Self::Replace(path)
        }
    }

    fn check(&self) -> io::Result<()> {
        let may_write = |path: &Path| Ok(rustix::fs::access(path, Access::WRITE_OK)?);
        match self {
            Self::Stdout => {
                let stdout = io::stdout();
                let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
                poll(&mut watched, Some(&Timespec::default()))?;
                if watched[0].revents().contains(PollFlags::ERR) {
                    Err(ErrorKind::BrokenPipe.into())
                } else {
                    Ok(())
                }
            }
            Self::NewFile => temporary::empty_in(Path::new(".")).map(drop),
            Self::Replace(path) | Self::WriteInto(path)
                if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") =>
            {
                Err(ErrorKind::IsADirectory.into())
            }
            Self::WriteInto(path) => may_write(path),
            Self::Replace(path) => match may_write(path) {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => temporary::empty_in(directory_of(path))?.write_all(b"room"),
            },
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Stdout => "to standard output".into(),
            Self::NewFile => "in the working directory".into(),
            Self::Replace(path) | Self::WriteInto(path) => printable_path(path),
        }
    }

    fn explain(&self, error: &io::Error) -> anyhow::Error {
        let remedy = match error.kind() {
            ErrorKind::NotFound => "Create its directory, or choose another file with -o.",
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                "Free some space, or choose another file with -o."
            }
            ErrorKind::BrokenPipe => "The command that should read it has ended; check that, or use -o FILE.",
            _ => "Choose another file with -o.",
        };
        // An error from tempfile names the temporary file too, which would only confuse.
        anyhow!("cannot write {}: {}\n{remedy}", self.name(), error.kind())
    }
}

fn write_to(
    file: &File,
    allowed: Bytes,
    format: Format,
    document: Document<'_>,
    style: &Style,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, Blocking { file, allowed });
    let written = format.write_document(document, style, &mut out).and_then(|()| out.flush());
    // After a failure, what is still buffered must not follow.
    let _ = out.into_parts();
    written
}

/// Such a path stands for a file that is open already, perhaps for appending.
fn is_descriptor(path: &Path) -> bool {
    ["/dev/stderr", "/dev/fd", "/proc/self/fd"].iter().any(|prefix| path.starts_with(prefix))
}

fn open_in_place(path: &Path) -> io::Result<File> {
    File::options().write(true).append(is_descriptor(path)).truncate(!is_descriptor(path)).open(path)
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn replace(path: &Path, contents: Contents<'_>) -> io::Result<()> {
    let new = temporary::written_in(directory_of(path), contents)?;
    if let Ok(old) = fs::metadata(path) {
        // Only root can keep the owner.
        let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
        new.as_file().set_permissions(old.permissions())?;
    }
    // A file that is mounted over another, as in a container, cannot be renamed onto.
    new.persist(path).map(drop).or_else(|failed| match failed.error.kind() {
        ErrorKind::ResourceBusy | ErrorKind::PermissionDenied => {
            write_or_undo(open_in_place(path)?, contents)
        }
        _ => Err(failed.error),
    })
}

/// Half a result in a file would pass for a whole one, so it is taken back.
fn write_or_undo(mut file: File, contents: Contents<'_>) -> io::Result<()> {
    let length = file.metadata().ok().filter(|found| found.is_file()).map(|found| found.len());
    contents(&file).inspect_err(|_| {
        let _ = length.map(|length| file.set_len(length).and_then(|()| file.seek(io::SeekFrom::End(0))));
    })
}

/// Whoever shares a pipe may have made it non-blocking.
struct Blocking<'a> {
    file: &'a File,
    /// Writing more than this fails.
    allowed: Bytes,
}

impl Write for Blocking<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() as u64 > self.allowed.0 {
            return Err(ErrorKind::FileTooLarge.into());
        }
        loop {
            match self.file.write(bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    _ = poll(&mut [PollFd::new(self.file, PollFlags::OUT)], None)
                }
                written => return written.inspect(|&length| self.allowed.0 -= length as u64),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
