//! Watched instructions that were observed and then not run, because a signal came first. When the handler returns to
//! one, it must not be observed again.

use crate::engine::Engine;
use crate::machine::Machine;
use crate::x86::Reg;

const SAVED_PC_IN_CONTEXT: u64 = std::mem::offset_of!(libc::ucontext_t, uc_mcontext) as u64 + 8 * libc::REG_RIP as u64;

/// An instruction in one frame.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Position {
    pub pc: u64,
    pub stack_pointer: u64,
}

impl Position {
    #[inline]
    pub fn of(engine: &Engine) -> Self {
        Self { pc: engine.pc(), stack_pointer: engine.core()[Reg::RSP] }
    }
}

struct Interruption {
    /// A forked child has the same addresses as its parent.
    thread: u32,
    position: Position,
    /// The stack pointer when the handler has returned.
    signal_frame: u64,
    is_returning: bool,
}

#[derive(Default)]
pub(super) struct Interruptions(Vec<Interruption>);

impl Interruptions {
    /// Notes that a handler's first instruction is next. If it has interrupted a `watched` instruction, gives the
    /// address that the handler will return to, where [`Self::leave_handler`] must be called.
    pub fn enter_handler(&mut self, engine: &Engine, thread: u32, watched: Option<Position>) -> Option<u64> {
        let top = engine.core()[Reg::RSP];
        let signal_frame = top + 8;
        self.0.retain(|earlier| (earlier.thread, earlier.signal_frame) != (thread, signal_frame));
        let restorer = engine.load(top, 8)? as u64;
        self.0.push(Interruption { thread, position: watched?, signal_frame, is_returning: false });
        Some(restorer)
    }

    pub fn leave_handler(&mut self, engine: &Engine, thread: u32) {
        let signal_frame = engine.core()[Reg::RSP];
        // The handler may return past the instruction: after a system call, or because it has changed its context.
        let resumes_at = engine.load(signal_frame.wrapping_add(SAVED_PC_IN_CONTEXT), 8).map(|pc| pc as u64);
        let is_left = |found: &Interruption| (found.thread, found.signal_frame) == (thread, signal_frame);
        self.0.retain(|found| !is_left(found) || Some(found.position.pc) == resumes_at);
        for found in &mut self.0 {
            found.is_returning |= is_left(found);
        }
    }

    /// Whether the next instruction is one that a handler has returned to. It is then forgotten.
    #[inline]
    pub fn resume(&mut self, engine: &Engine, thread: u32) -> bool {
        let is_next = |found: &mut Interruption| {
            found.is_returning && found.thread == thread && found.position == Position::of(engine)
        };
        !self.0.is_empty() && self.0.extract_if(.., is_next).count() > 0
    }
}
