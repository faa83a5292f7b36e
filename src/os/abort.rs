//! Appends a note to a file if the process aborts while some code runs.
//!
//! AMD's runtime calls `abort` when a kernel faults. The note is prepared beforehand and written by
//! a handler of `SIGABRT`, so a run costs no I/O, and a kill or a power cut leaves no note.

use std::cell::RefCell;
use std::ffi::{CString, c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Arc, Mutex};
use std::{mem, ptr};

use super::fork;

/// The bytes to append, and the file.
pub(crate) struct AbortNote {
    pub path: CString,
    pub bytes: Vec<u8>,
}

/// What the handler reads.
struct Armed {
    process: libc::pid_t,
    /// With several notes at once, the culprit is unknown, and none is written.
    notes: Vec<Arc<AbortNote>>,
    previous: libc::sigaction,
}

static ARMED: AtomicPtr<Armed> = AtomicPtr::new(ptr::null_mut());
/// Once the handler has begun, nothing that [`ARMED`] has pointed to is freed.
static HAS_FIRED: AtomicBool = AtomicBool::new(false);
static CHANGING: Mutex<()> = Mutex::new(());

thread_local!(static OURS: RefCell<Option<Arc<AbortNote>>> = const { RefCell::new(None) });

/// Runs `body`, and writes `note` if any thread of the process aborts meanwhile. The note takes the
/// place of that of an enclosing call, so `None` suspends that one.
pub(crate) fn armed<T>(note: Option<AbortNote>, body: impl FnOnce() -> T) -> T {
    let outer = replace(note.map(Arc::new));
    let _restore = OnDrop(|| _ = replace(outer.clone()));
    body()
}

/// Replaces this thread's note, and returns the one before.
fn replace(new: Option<Arc<AbortNote>>) -> Option<Arc<AbortNote>> {
    let old = OURS.replace(new.clone());
    if old.is_some() || new.is_some() {
        change(|notes| {
            notes.retain(|note| !old.as_ref().is_some_and(|old| Arc::ptr_eq(note, old)));
            notes.extend(new);
        });
    }
    old
}

/// Calls a closure when it is dropped, which a panic also does.
pub(crate) struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Edits the list of notes. The handler is installed only while there are some.
fn change(edit: impl FnOnce(&mut Vec<Arc<AbortNote>>)) {
    let _alone = fork::lock(&CHANGING);
    let old = ARMED.load(SeqCst);
    // SAFETY: `old` is null or came from a box, which only this function frees, under the lock. The
    // structs that `sigaction` gets are valid, and all zeros is a valid value for them.
    unsafe {
        let (mut ours, mut current): (libc::sigaction, libc::sigaction) = mem::zeroed();
        (ours.sa_sigaction, ours.sa_flags) = (on_abort as *const () as usize, libc::SA_SIGINFO);
        libc::sigaction(libc::SIGABRT, ptr::null(), &raw mut current);
        // The host may have installed a handler of its own meanwhile, which then stays.
        let is_installed = current.sa_sigaction == ours.sa_sigaction;
        let previous = old.as_ref().filter(|_| is_installed).map_or(current, |it| it.previous);
        let process = libc::getpid();
        let inherited = old.as_ref().filter(|it| it.process == process);
        let mut notes = inherited.map(|it| it.notes.clone()).unwrap_or_default();
        edit(&mut notes);
        let action = if notes.is_empty() { previous } else { ours };
        ARMED.store(Box::into_raw(Box::new(Armed { process, notes, previous })), SeqCst);
        libc::sigaction(libc::SIGABRT, &raw const action, ptr::null_mut());
        if !old.is_null() && !HAS_FIRED.load(SeqCst) {
            drop(Box::from_raw(old));
        }
    }
}

/// Writes the note, and passes the signal on to whatever handled it before.
extern "C" fn on_abort(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let is_repeat = HAS_FIRED.swap(true, SeqCst);
    // SAFETY: `ARMED` is set before the handler is installed, and is no longer freed. `info` is
    // null or the kernel's. Every call here is async-signal-safe.
    unsafe {
        let Armed { process, notes, previous } = &*ARMED.load(SeqCst);
        // A signal from another process, such as a watchdog, says nothing about the running code.
        let sender = info.as_ref().map_or(*process, |info| info.si_pid());
        if let [note] = &notes[..]
            && [sender, libc::getpid()] == [*process; 2]
        {
            let flags = libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND | libc::O_CLOEXEC;
            let file = libc::open(note.path.as_ptr(), flags, 0o666);
            libc::write(file, note.bytes.as_ptr().cast(), note.bytes.len());
            libc::fsync(file);
            libc::close(file);
        }
        // A host's handler that calls this one in turn must not be called again.
        if is_repeat {
            libc::signal(signal, libc::SIG_DFL);
        } else {
            libc::sigaction(signal, previous, ptr::null_mut());
        }
        libc::raise(signal);
    }
}
