//! Making one build of a program stand in for another, wherever the run asks for that other by its path.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::user_regs_struct as Registers;

use super::memory::Memory;
use super::procfs;
use super::world::is_library;

/// Two build trees, by their real paths. A library of the first is loaded from the second.
#[derive(Clone, Debug)]
pub struct TwinTrees {
    pub asked_for: PathBuf,
    pub given: PathBuf,
}

impl TwinTrees {
    /// The file that has the same place in the other tree. One tree may lie inside the other.
    pub fn twin_of(&self, real_path: &Path) -> Option<PathBuf> {
        if real_path.starts_with(&self.given) && self.given.starts_with(&self.asked_for) {
            return None;
        }
        Some(self.given.join(real_path.strip_prefix(&self.asked_for).ok()?)).filter(|twin| twin.is_file())
    }

    /// Changes a call that opens a library into one that opens its twin. Gives false for any other call.
    pub(super) fn redirect(&self, regs: &mut Registers, memory: &Memory) -> bool {
        if regs.orig_rax as i64 != libc::SYS_openat || regs.rdi as i32 != libc::AT_FDCWD {
            return false;
        }
        let path = memory.path_at(regs.rsi);
        if !is_library(&path) || regs.rdx as i32 & libc::O_ACCMODE != libc::O_RDONLY {
            return false;
        }
        let real_path = procfs::folder(memory.tid()).join(OsStr::from_bytes(&path)).canonicalize();
        let Some(twin) = real_path.ok().and_then(|path| self.twin_of(&path)) else { return false };
        regs.rsi = memory.lend_text(regs.rsp, twin.as_os_str().as_bytes());
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_inside_the_other_is_not_its_own_twin() {
        let folder = tempfile::tempdir().unwrap();
        let outer = folder.path();
        std::fs::create_dir_all(outer.join("plain/plain")).unwrap();
        for file in ["plain/a.so", "plain/plain/a.so"] {
            std::fs::write(outer.join(file), "").unwrap();
        }
        let trees = TwinTrees { asked_for: outer.into(), given: outer.join("plain") };
        assert_eq!(trees.twin_of(&outer.join("a.so")), Some(outer.join("plain/a.so")));
        assert_eq!(trees.twin_of(&outer.join("plain/a.so")), None);
        assert_eq!(trees.twin_of(&outer.join("b.so")), None);
    }
}
