//! Reading users' files, and writing them without harm.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Far above any source, expectation or baseline file.
const MAX_SIZE: u64 = 256 << 20;
/// As many as the kernel follows.
const MAX_LINKS: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {source}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("cannot read {}: it is a directory or a device", .0.display())]
    NotAFile(PathBuf),
    #[error("cannot read {}: it is over the limit of {} MiB", .0.display(), MAX_SIZE >> 20)]
    TooLarge(PathBuf),
    #[error("{} is not UTF-8 text; save it as UTF-8", .0.display())]
    NotText(PathBuf),
    #[error("cannot write {}: {source}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("{} exists and is not {kind}, so it was left as it is; remove it, or name another file", path.display())]
    OtherKind { path: PathBuf, kind: &'static str },
}

impl Error {
    pub fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Read { path: path.into(), source }
    }

    pub fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Write { path: path.into(), source }
    }
}

/// Gives a file's size. A path from debug info may name a pipe or a device, which would never end.
pub fn require_file(path: &Path) -> Result<u64, Error> {
    let found = path.metadata().map_err(Error::reading(path))?;
    if found.is_file() { Ok(found.len()) } else { Err(Error::NotAFile(path.into())) }
}

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    if require_file(path)? > MAX_SIZE {
        return Err(Error::TooLarge(path.into()));
    }
    std::fs::read(path).map_err(Error::reading(path))
}

pub fn is_elf(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"\x7fELF"
}

/// The text of a UTF-8 file, without any byte-order mark.
pub fn text_of<'b>(path: &Path, bytes: &'b [u8]) -> Result<&'b str, Error> {
    match std::str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}')),
        _ => Err(Error::NotText(path.into())),
    }
}

/// Replaces a regular file's contents all at once. Its permissions stay, and so does a link to it, even a dangling one.
pub fn replace(path: &Path, contents: &[u8]) -> Result<(), Error> {
    let write = || -> io::Result<()> {
        let real = end_of_links(path)?;
        let folder = real.parent().unwrap_or(&real);
        let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder)?;
        if let Ok(old) = real.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist(real)?;
        Ok(())
    };
    write().map_err(Error::writing(path))
}

fn end_of_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        match path.read_link() {
            Ok(target) => path = path.with_file_name("").join(target),
            Err(_) => return Ok(path),
        }
    }
    Err(io::Error::from_raw_os_error(libc::ELOOP))
}

/// A kind of file that dwcheck writes.
#[derive(Clone, Copy)]
pub struct FileKind {
    /// The words for it, as in "a baseline".
    pub name: &'static str,
    pub recognizes: fn(&str) -> bool,
}

/// A file that an option names for output. It replaces only an empty file, or one of its own kind.
pub struct OutputFile {
    pub path: PathBuf,
    kind: FileKind,
}

impl OutputFile {
    /// Fails at once if writing would, so that no work is wasted.
    pub fn new(path: &Path, kind: FileKind) -> Result<Self, Error> {
        let output = Self { path: path.into(), kind };
        if output.own_stream().is_none() {
            output.require_own_kind()?;
        }
        Ok(output)
    }

    fn require_own_kind(&self) -> Result<(), Error> {
        let path = &self.path;
        let is_other = match path.metadata() {
            Ok(found) if found.is_file() && found.len() > 0 => {
                found.len() > MAX_SIZE || !text_of(path, &read(path)?).is_ok_and(self.kind.recognizes)
            }
            Ok(found) => found.is_dir(),
            Err(_) => false,
        };
        if is_other { Err(Error::OtherKind { path: path.clone(), kind: self.kind.name }) } else { Ok(()) }
    }

    /// Our standard output or error, if the path leads to it as `/dev/stdout` does.
    fn own_stream(&self) -> Option<File> {
        let named = self.path.metadata().ok()?;
        let streams = [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
        let is_named =
            |file: &File| file.metadata().is_ok_and(|own| (own.dev(), own.ino()) == (named.dev(), named.ino()));
        streams.into_iter().flatten().map(File::from).find(is_named)
    }

    /// A device or a pipe is written through.
    pub fn write(&self, contents: &str) -> Result<(), Error> {
        let path = &self.path;
        if let Some(mut stream) = self.own_stream() {
            return stream.write_all(contents.as_bytes()).map_err(Error::writing(path));
        }
        self.require_own_kind()?;
        if path.exists() && !path.is_file() {
            return std::fs::write(path, contents).map_err(Error::writing(path));
        }
        replace(path, contents.as_bytes())
    }
}
