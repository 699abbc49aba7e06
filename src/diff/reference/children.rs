//! Child processes of the reference: the calls that a child goes on in, and what depends on when children run.

use super::{Recorder, Thread};
use crate::report::Unchecked;
use crate::run::Step;

impl<'a> Recorder<'a> {
    pub(super) fn copy_thread(&mut self, parent: u32, child: u32) {
        let thread = if parent == self.thread_number { Some(&mut self.thread) } else { self.others.get_mut(&parent) };
        let Some(thread) = thread else { return };
        thread.unreaped_children += 1;
        let copy = Thread {
            inherited: thread.stack.iter().chain(&thread.inherited).cloned().collect(),
            depths: thread.depths.clone(),
            aftermath: thread.aftermath.clone(),
            ..Thread::default()
        };
        self.others.insert(child, copy);
    }

    /// At a child's first step, each call that it has inherited gets histories of its own, which start with the
    /// values that it has by now. It is not counted among the calls, since the child has not made it.
    pub(super) fn restart_inherited_calls(&mut self, step: &Step<'_, 'a>) {
        for mut call in std::mem::take(&mut self.thread.inherited) {
            self.find_edges(call.layout, &mut call.edges);
            self.time += 1;
            (call.index, call.start) = (None, self.time);
            let (position, distrust, unset) = (call.position.take(), call.distrust.take(), call.unset.clone());
            self.thread.stack.push(call);
            if let Some(distrust) = distrust {
                self.inherit(distrust);
            }
            if let Some(position) = position {
                self.move_to(position);
                self.note_inherited_values(step, &unset);
            }
        }
    }

    /// Which of several children ends first, and whether one has ended yet, is up to the scheduler.
    pub(super) fn before_wait(&mut self, may_return_early: bool) {
        if self.thread.unreaped_children > 1 || may_return_early {
            self.distrust(Unchecked::Threads);
        }
        self.thread.unreaped_children = self.thread.unreaped_children.saturating_sub(1);
    }

    /// How much of another process's writing one read gets is up to the scheduler too.
    pub(super) fn after_read(&mut self, step: &Step<'_, 'a>, [descriptor, _, room, ..]: [u64; 6], result: u64) {
        if step.has_other_processes() && (1..room).contains(&result) && step.is_channel(descriptor as i32) {
            self.distrust(Unchecked::Threads);
        }
    }
}
