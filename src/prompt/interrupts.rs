//! Ctrl-C stops the program at its next watched instruction. If none comes, a second one ends it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use signal_hook::consts::SIGINT;

const AT_PROMPT: u8 = 0;
const RUNNING: u8 = 1;
const ASKED: u8 = 2;
const TOLD: u8 = 3;

#[derive(Default)]
pub struct Interrupts {
    /// Setting this ends the current command.
    pub cancels: Arc<AtomicBool>,
    /// Setting this ends the program.
    pub kills: AtomicBool,
    pressed: Arc<AtomicBool>,
    state: AtomicU8,
}

impl Interrupts {
    pub fn catch() -> std::io::Result<Self> {
        let own = Self::default();
        signal_hook::flag::register(SIGINT, own.cancels.clone())?;
        signal_hook::flag::register(SIGINT, own.pressed.clone())?;
        Ok(own)
    }

    pub fn note_running(&self, is_running: bool) {
        for flag in [&*self.cancels, &*self.pressed, &self.kills] {
            flag.store(false, Relaxed);
        }
        self.state.store(if is_running { RUNNING } else { AT_PROMPT }, Relaxed);
    }

    /// Acts on a press of Ctrl-C. Another thread calls this now and then.
    pub fn tick(&self) {
        let moves = |from, to| self.state.compare_exchange(from, to, Relaxed, Relaxed).is_ok();
        if !self.pressed.swap(false, Relaxed) {
            if moves(ASKED, TOLD) {
                anstream::eprintln!(
                    "\nThe program is outside the code that has debug info. Ctrl-C again ends it, and keeps its record."
                );
            }
        } else if !moves(RUNNING, ASKED) && self.state.load(Relaxed) != AT_PROMPT {
            self.kills.store(true, Relaxed);
        }
    }
}
