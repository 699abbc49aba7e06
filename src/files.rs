//! Reading and replacing users' files.

use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::error::Error;

/// Far above any source, expectation or baseline file.
const MAX_SIZE: u64 = 256 << 20;

fn unreadable(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::Request(format!("cannot read {}: {reason}", path.display()))
}

/// A path from debug info may name a pipe or a device, which would never end.
pub fn require_file(path: &Path) -> Result<u64, Error> {
    let found = path.metadata().map_err(|error| unreadable(path, error))?;
    if found.is_file() { Ok(found.len()) } else { Err(unreadable(path, "it is a directory or a device")) }
}

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    if require_file(path)? > MAX_SIZE {
        return Err(unreadable(path, format_args!("it is over the limit of {} MiB", MAX_SIZE >> 20)));
    }
    std::fs::read(path).map_err(|error| unreadable(path, error))
}

pub fn is_elf(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file()
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"\x7fELF"
}

/// The text of a UTF-8 file, without any byte-order mark.
pub fn text_of<'b>(path: &Path, bytes: &'b [u8]) -> Result<&'b str, Error> {
    let text = std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| Error::Request(format!("{} is not UTF-8 text; save it as UTF-8", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

/// Replaces a file's contents all at once, keeping its permissions and any link to it.
pub fn replace(path: &Path, contents: &[u8]) -> Result<(), Error> {
    let write = || -> std::io::Result<()> {
        let real = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let mut builder = tempfile::Builder::new();
        let mut file =
            builder.permissions(PermissionsExt::from_mode(0o666)).tempfile_in(real.parent().unwrap_or(&real))?;
        if let Ok(old) = real.metadata() {
            file.as_file().set_permissions(old.permissions())?;
        }
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist(real).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|error| Error::Request(format!("cannot write {}: {error}", path.display())))
}
