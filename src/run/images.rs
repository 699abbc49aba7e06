//! What is known of the code in each watched process. A forked child shares its parent's image, so that nothing is
//! worked out twice, until one of them loads a library or executes a program.

use rustc_hash::FxHashMap;

use super::sites::Sites;
use crate::eval::modules::Modules;
use crate::eval::thread_locals::TlsLayout;
use crate::tracee::ProcessId;

pub(super) struct Image<'a> {
    id: ImageId,
    pub modules: Modules<'a>,
    pub sites: Sites<'a>,
    pub loader_events: u32,
    pub tls_layout: TlsLayout,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct ImageId(u32);

/// An observer knows the sites of one image at a time. Each method that gives true has made another the current one.
pub(super) struct Images<'a> {
    pub current: Image<'a>,
    others: FxHashMap<ImageId, Image<'a>>,
    by_process: FxHashMap<ProcessId, ImageId>,
    made: u32,
}

impl Image<'_> {
    fn empty(id: ImageId) -> Self {
        Self {
            id,
            modules: Modules::default(),
            sites: Sites::default(),
            loader_events: 0,
            tls_layout: TlsLayout::Unknown,
        }
    }
}

impl Default for Images<'_> {
    fn default() -> Self {
        let current = Image::empty(ImageId::default());
        Self { current, others: FxHashMap::default(), by_process: FxHashMap::default(), made: 0 }
    }
}

impl<'a> Images<'a> {
    pub fn share(&mut self, parent: ProcessId, child: ProcessId) {
        if let Some(&image) = self.by_process.get(&parent) {
            self.by_process.insert(child, image);
        }
    }

    /// Notes that a process has ended, or has executed another program.
    pub fn leave(&mut self, process: ProcessId) {
        if let Some(image) = self.by_process.remove(&process)
            && !self.is_in_use(image)
        {
            self.others.remove(&image);
        }
    }

    /// Gives a process that has left its image an empty one.
    pub fn start(&mut self, process: ProcessId) {
        let image = Image::empty(self.new_id(process));
        self.make_current(image);
    }

    pub fn switch_to(&mut self, process: ProcessId) -> bool {
        let Some(image) = self.by_process.get(&process).and_then(|id| self.others.remove(id)) else { return false };
        self.make_current(image);
        true
    }

    /// Gives the current process a copy of its image, if another process has that too.
    pub fn unshare(&mut self, process: ProcessId) -> bool {
        if self.by_process.iter().all(|(user, image)| *user == process || *image != self.current.id) {
            return false;
        }
        let (id, modules) = (self.new_id(process), self.current.modules.clone());
        self.make_current(Image { id, modules, sites: self.current.sites.without_marks(), ..self.current });
        true
    }

    fn new_id(&mut self, process: ProcessId) -> ImageId {
        self.made += 1;
        self.by_process.insert(process, ImageId(self.made));
        ImageId(self.made)
    }

    fn is_in_use(&self, image: ImageId) -> bool {
        self.by_process.values().any(|used| *used == image)
    }

    fn make_current(&mut self, mut image: Image<'a>) {
        image.sites.succeed(&self.current.sites);
        let last = std::mem::replace(&mut self.current, image);
        if self.is_in_use(last.id) {
            self.others.insert(last.id, last);
        }
    }
}
