//! Following the modules that a process maps, and deciding which are in scope.

use std::ops::Range;
use std::path::Path;

use super::images::Image;
use super::sites::{Hook, Interest};
use super::{Error, Observer, Options};
use crate::eval::modules::{CodeMapping, Module};
use crate::eval::thread_locals::TlsLayout;
use crate::program::Program;
use crate::tracee::procfs::{self, Mapping};
use crate::tracee::{Pid, Tracee};

const SYSTEM_FOLDERS: [&str; 9] =
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/libexec", "/bin", "/sbin", "/usr/bin", "/usr/sbin"];
/// The dynamic loader calls this empty function around every change to its list of libraries.
const LOADER_HOOK: &str = "_dl_debug_state";

const LOADING: [&str; 2] = ["dlopen", "dlmopen"];
const EXECUTING: [&str; 11] = [
    "execl",
    "execle",
    "execlp",
    "execv",
    "execve",
    "execvp",
    "execvpe",
    "posix_spawn",
    "posix_spawnp",
    "system",
    "popen",
];

pub(super) struct Libraries<'o, 'a> {
    target: &'a Program<'a>,
    asked_for: &'o [String],
    follows_other_programs: bool,
    /// Every module that has been in scope.
    seen: Vec<(&'a Program<'a>, Interest<'a>)>,
    is_settled: bool,
    /// The generation of thread-local storage in the thread that is loading or unloading.
    pub generation: u64,
}

fn code_mappings(tid: Pid) -> Vec<CodeMapping> {
    let code = procfs::mappings(tid).into_iter().filter(|mapping| mapping.is_executable && mapping.inode != 0);
    code.map(|Mapping { range, path, offset, .. }| CodeMapping { range, path, offset }).collect()
}

fn is_of_system(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

impl<'o, 'a> Libraries<'o, 'a> {
    pub fn new(target: &'a Program<'a>, options: &Options<'o>) -> Self {
        Self {
            target,
            asked_for: options.libraries,
            follows_other_programs: !options.follows_only_target,
            seen: Vec::new(),
            is_settled: false,
            generation: 0,
        }
    }

    /// Whether an executable is the target, or another of the user's that has debug info.
    pub fn has_program(&self, executable: &Path) -> bool {
        let has_debug_info = || self.target.loader.open(executable).is_ok_and(|it| it.require_debug_info().is_ok());
        executable == self.target.real_path
            || (self.follows_other_programs && !is_of_system(executable) && has_debug_info())
    }

    fn is_in_scope(&self, path: &Path, executable: &Path) -> bool {
        if path == executable {
            return self.has_program(path);
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        path == self.target.real_path
            || !is_of_system(path)
            || self.asked_for.iter().any(|start| name.starts_with(start))
    }

    pub fn on_new_image<O: Observer<'a>>(
        &mut self,
        tracee: &mut Tracee,
        image: &mut Image<'a>,
        observer: &mut O,
    ) -> Result<(), O::Error> {
        // Only the executable and its loader are mapped. A static executable has the hook in itself.
        for mapping in code_mappings(tracee.pid()) {
            let Some(module) = mapping.module(self.target.loader, image.tls_layout) else { continue };
            if let Some(hook) = module.program.elf.symbol(LOADER_HOOK) {
                image.sites.add_hook(module.bias.live(hook), Hook::Loader, &mut tracee.memory);
                image.tls_layout = TlsLayout::of_loader(&module.program.elf);
            }
        }
        if let Some(entry) = procfs::auxiliary_value(tracee.pid(), libc::AT_ENTRY) {
            image.sites.add_hook(entry, Hook::ProgramEntry, &mut tracee.memory);
        }
        if procfs::auxiliary_value(tracee.pid(), libc::AT_BASE) == Some(0) {
            self.refresh(tracee, image, observer)
        } else {
            Ok(())
        }
    }

    /// The first event comes before any library is mapped. Waiting for the next lets the executable see their globals.
    pub fn on_loader_event<O: Observer<'a>>(
        &mut self,
        tracee: &mut Tracee,
        image: &mut Image<'a>,
        observer: &mut O,
    ) -> Result<(), O::Error> {
        image.loader_events += 1;
        if image.loader_events == 1 { Ok(()) } else { self.refresh(tracee, image, observer) }
    }

    fn refresh<O: Observer<'a>>(
        &mut self,
        tracee: &mut Tracee,
        image: &mut Image<'a>,
        observer: &mut O,
    ) -> Result<(), O::Error> {
        let tid = tracee.memory.tid();
        let executable = procfs::executable(tid);
        let (in_scope, others): (Vec<_>, Vec<_>) =
            code_mappings(tid).into_iter().partition(|mapping| self.is_in_scope(&mapping.path, &executable));
        let module_of = |mapping: &CodeMapping| mapping.module(self.target.loader, image.tls_layout);
        let before = image.modules.loaded().to_vec();
        let mut now: Vec<(Range<u64>, Module<'a>)> = Vec::new();
        for (range, module) in in_scope.iter().filter_map(|mapping| Some((mapping.range.clone(), module_of(mapping)?)))
        {
            match now.last_mut().filter(|(_, last)| *last == module) {
                Some((whole, _)) => whole.end = range.end,
                None => now.push((
                    range,
                    before.iter().map(|(_, known)| *known).find(|known| *known == module).unwrap_or(module),
                )),
            }
        }
        let is_among =
            |module: &Module<'a>, list: &[(Range<u64>, Module<'a>)]| list.iter().any(|(_, known)| known == module);
        for (range, module) in before.iter().filter(|(_, module)| !is_among(module, &now)) {
            tracee.memory.forget_breakpoints(range.clone());
            image.sites.remove(*module);
            if let TlsLayout::Glibc { stale_generation } = &mut image.tls_layout
                && module.program.elf.tls_size().is_some()
            {
                *stale_generation = self.generation;
            }
        }
        image.modules.replace(now.clone(), others);
        for (range, module) in now.into_iter().filter(|(_, module)| !is_among(module, &before)) {
            let known = self.seen.iter().position(|(known, _)| std::ptr::eq(*known, module.program));
            if known.is_none() {
                let mut interest = Interest::default();
                observer.watch(module.program, &image.modules, &mut interest)?;
                self.seen.push((module.program, interest));
            }
            image.sites.add(module, range, &self.seen[known.unwrap_or(self.seen.len() - 1)].1, &mut tracee.memory);
        }
        if image.modules.loaded() != before {
            image.sites.renumber();
            observer.forget_sites();
        }
        Ok(())
    }

    /// A mistyped name should not have to wait for the program's end, unless a later module could still have it.
    pub fn on_program_entry<O: Observer<'a>>(
        &mut self,
        tracee: &mut Tracee,
        image: &mut Image<'a>,
        observer: &mut O,
    ) -> Result<(), O::Error> {
        if image.modules.loaded().is_empty() {
            self.refresh(tracee, image, observer)?;
        }

        let is_called = |name: &&str| self.seen.iter().any(|(program, _)| program.elf.mentions_symbol(name));
        let may_load_more =
            LOADING.iter().any(is_called) || (self.follows_other_programs && EXECUTING.iter().any(is_called));
        if may_load_more { Ok(()) } else { self.settle(observer) }
    }

    pub fn settle<O: Observer<'a>>(&mut self, observer: &mut O) -> Result<(), O::Error> {
        if std::mem::replace(&mut self.is_settled, true) {
            return Ok(());
        }
        if self.seen.iter().all(|(program, _)| program.require_debug_info().is_err()) {
            self.target.require_debug_info().map_err(Error::from)?;
        }
        observer.all_loaded()
    }

    /// Whether there is debug info, and all of it has line tables only.
    pub fn lack_variables(&self) -> bool {
        let mut described = self.seen.iter().filter(|(program, _)| !program.units().is_empty()).peekable();
        described.peek().is_some() && !described.any(|(program, _)| program.describes_variables())
    }

    pub fn damage(&self) -> Vec<String> {
        self.seen.iter().flat_map(|(program, _)| program.damage()).collect()
    }
}
