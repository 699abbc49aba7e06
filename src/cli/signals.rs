//! What Ctrl-C, `SIGTERM` and `SIGHUP` do. However dwcheck ends, it leaves no tool running and no temporary folder.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::compiler::clean_up_and;

const ENDING: [i32; 3] = [SIGINT, SIGTERM, SIGHUP];
/// `timeout` and shells send one signal to a process and to its group, which is not yet a second request.
const ECHO: Duration = Duration::from_millis(200);

/// This is set by the first signal, once a job has asked to be told.
static INTERRUPT: OnceLock<Arc<AtomicBool>> = OnceLock::new();
static PROMPT_HAS_CTRL_C: AtomicBool = AtomicBool::new(false);

/// From now on, a signal cleans up and ends dwcheck at once, unless one of the functions below says otherwise.
pub fn catch() -> std::io::Result<()> {
    let mut signals = Signals::new(ENDING)?;
    std::thread::Builder::new().spawn(move || {
        let mut first = None;
        for signal in &mut signals {
            let is_first = first.get_or_insert_with(Instant::now).elapsed() < ECHO;
            if signal == SIGINT && PROMPT_HAS_CTRL_C.load(Ordering::Relaxed) {
                first = None;
            } else if INTERRUPT.get().is_none() {
                clean_up_and(|| drop(signal_hook::low_level::emulate_default_handler(signal)));
            } else if !is_first {
                clean_up_and(|| signal_hook::low_level::exit(2));
            }
        }
    })?;
    Ok(())
}

/// Makes the first signal only set the flag that is returned, so that a job can end its run and still give its report.
pub fn as_interrupt() -> std::io::Result<&'static AtomicBool> {
    let flag = INTERRUPT.get_or_init(Arc::default);
    for signal in ENDING {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}

pub fn leave_ctrl_c_to_the_prompt() {
    PROMPT_HAS_CTRL_C.store(true, Ordering::Relaxed);
}
