//! Following the modules that a process maps, and deciding which are in scope.

use std::ops::Range;
use std::path::Path;

use super::sites::{Hook, Interest, Sites};
use super::{Error, Observer};
use crate::addr::Bias;
use crate::eval::modules::{Module, Modules};
use crate::eval::thread_locals::TlsLayout;
use crate::program::Program;
use crate::tracee::Tracee;
use crate::tracee::procfs::{self, Mapping};

const SYSTEM_FOLDERS: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
/// The dynamic loader calls this empty function around every change to its list of libraries.
const LOADER_HOOK: &str = "_dl_debug_state";

pub(super) struct Libraries<'o, 'a> {
    target: &'a Program<'a>,
    asked_for: &'o [String],
    pub modules: Modules<'a>,
    /// Every module that has been in scope.
    seen: Vec<(&'a Program<'a>, Interest<'a>)>,
    is_settled: bool,
    /// Since the last `exec`.
    loader_events: u32,
    /// The generation of thread-local storage in the thread that is loading or unloading.
    pub generation: u64,
    tls_layout: TlsLayout,
}

impl<'o, 'a> Libraries<'o, 'a> {
    pub fn new(target: &'a Program<'a>, asked_for: &'o [String]) -> Self {
        Self {
            target,
            asked_for,
            modules: Modules::default(),
            seen: Vec::new(),
            is_settled: false,
            loader_events: 0,
            generation: 0,
            tls_layout: TlsLayout::Unknown,
        }
    }

    fn is_in_scope(&self, path: &Path, executable: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_users = path != executable && !SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
        path == self.target.real_path || is_users || self.asked_for.iter().any(|start| name.starts_with(start))
    }

    /// `None` for a mapping that is not an ELF file's code.
    fn module_of(&self, mapping: &Mapping) -> Option<Module<'a>> {
        if !mapping.is_executable || mapping.inode == 0 {
            return None;
        }
        let program = self.target.loader.open(&mapping.path).ok()?;
        Some(Module {
            tls_layout: self.tls_layout,
            program,
            bias: Bias(mapping.range.start.wrapping_sub(program.elf.address_of_code_page(mapping.offset)?.0)),
        })
    }

    pub fn on_new_image<O: Observer<'a>>(
        &mut self,
        tracee: &mut Tracee,
        sites: &mut Sites<'a>,
        observer: &mut O,
    ) -> Result<(), O::Error> {
        self.modules = Modules::default();
        self.tls_layout = TlsLayout::Unknown;
        // Only the executable and its loader are mapped. A static executable has the hook in itself.
        for mapping in procfs::mappings(tracee.pid()) {
            let Some(module) = self.module_of(&mapping) else { continue };
            if let Some(hook) = module.program.elf.symbol(LOADER_HOOK) {
                sites.add_hook(module.bias.live(hook), Hook::Loader, &mut tracee.memory);
                self.tls_layout = TlsLayout::of_loader(&module.program.elf);
            }
        }
        if let Some(entry) = procfs::auxiliary_value(tracee.pid(), libc::AT_ENTRY) {
            sites.add_hook(entry, Hook::ProgramEntry, &mut tracee.memory);
        }
        self.loader_events = 0;
        if procfs::auxiliary_value(tracee.pid(), libc::AT_BASE) == Some(0) {
            self.refresh(tracee, sites, observer)
        } else {
            Ok(())
        }
    }

    /// The first event comes before any library is mapped. Waiting for the next lets the executable see their globals.
    pub fn on_loader_event<O: Observer<'a>>(
        &mut self,
        tracee: &mut Tracee,
        sites: &mut Sites<'a>,
        observer: &mut O,
    ) -> Result<(), O::Error> {
        self.loader_events += 1;
        if self.loader_events == 1 { Ok(()) } else { self.refresh(tracee, sites, observer) }
    }

    fn refresh<O: Observer<'a>>(
        &mut self,
        tracee: &mut Tracee,
        sites: &mut Sites<'a>,
        observer: &mut O,
    ) -> Result<(), O::Error> {
        let tid = tracee.memory.tid();
        let executable = procfs::executable(tid);
        let mappings = procfs::mappings(tid);
        let in_scope = mappings.iter().filter(|mapping| self.is_in_scope(&mapping.path, &executable));
        let before = self.modules.loaded().to_vec();
        let mut now: Vec<(Range<u64>, Module<'a>)> = Vec::new();
        for (range, module) in in_scope.filter_map(|mapping| Some((mapping.range.clone(), self.module_of(mapping)?))) {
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
            sites.remove(*module);
            if let TlsLayout::Glibc { stale_generation } = &mut self.tls_layout
                && module.program.elf.tls_size().is_some()
            {
                *stale_generation = self.generation;
            }
        }
        self.modules.replace(now.clone());
        for (range, module) in now.into_iter().filter(|(_, module)| !is_among(module, &before)) {
            let known = self.seen.iter().position(|(known, _)| std::ptr::eq(*known, module.program));
            if known.is_none() {
                let mut interest = Interest::default();
                observer.watch(module.program, &self.modules, &mut interest)?;
                self.seen.push((module.program, interest));
            }
            sites.add(module, range, &self.seen[known.unwrap_or(self.seen.len() - 1)].1, &mut tracee.memory);
        }
        if self.modules.loaded() != before {
            sites.renumber();
            observer.forget_sites();
        }
        Ok(())
    }

    /// A mistyped name should not have to wait for the program's end, unless a later library could still have it.
    pub fn on_program_entry<O: Observer<'a>>(
        &mut self,
        tracee: &mut Tracee,
        sites: &mut Sites<'a>,
        observer: &mut O,
    ) -> Result<(), O::Error> {
        if self.modules.loaded().is_empty() {
            self.refresh(tracee, sites, observer)?;
        }

        let may_load_more = self
            .seen
            .iter()
            .any(|(program, _)| ["dlopen", "dlmopen"].iter().any(|name| program.elf.mentions_symbol(name)));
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
