//! What Ctrl-C and the signals of a job scheduler do to a command.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::{Handle, Signals};
use signal_hook::{flag, low_level};

use super::Status;
use crate::admin::remove_temporary_files;

static SIGNALS: OnceLock<Handle> = OnceLock::new();
/// The command winds down by itself after the first Ctrl-C or SIGTERM.
static WINDS_DOWN: AtomicBool = AtomicBool::new(false);
/// The thread that ends the process holds this.
static ENDING: Mutex<()> = Mutex::new(());

/// Makes a signal that ends the process delete the temporary files first.
pub(super) fn install() -> io::Result<()> {
    // With a handler, a limit on file sizes is an error from `write` and not the process's end.
    flag::register(SIGXFSZ, Arc::default())?;
    let mut signals =
        Signals::new([SIGHUP, SIGINT, SIGTERM].into_iter().filter(|&it| !is_ignored(it)))?;
    _ = SIGNALS.set(signals.handle());
    let serve = move || {
        let mut is_winding_down = false;
        for signal in &mut signals {
            if signal != SIGHUP && WINDS_DOWN.swap(false, Ordering::SeqCst) {
                is_winding_down = true;
                continue;
            }
            let _ending = ENDING.lock();
            remove_temporary_files(|| match is_winding_down {
                true => low_level::exit(Status::Interrupted as i32),
                false => _ = low_level::emulate_default_handler(signal),
            });
        }
    };
    std::thread::Builder::new().name("finddb-signals".into()).spawn(serve).map(drop)
}

/// Returns a flag that the first Ctrl-C or SIGTERM sets. A second signal ends the process.
pub(super) fn catch_interrupts() -> io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register(signal, interrupted.clone())?;
        SIGNALS.get().map(|signals| signals.add_signal(signal)).transpose()?;
    }
    WINDS_DOWN.store(true, Ordering::SeqCst);
    Ok(interrupted)
}

/// Never returns if a signal is ending the process, so that its deleted files cause no message.
pub(super) fn yield_to_signal() {
    drop(ENDING.lock());
}

/// `nohup` and a shell's `&` have a command ignore some signals.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
