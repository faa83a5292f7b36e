//! What finddb asks of the operating system and of the Rust runtime.

pub(crate) mod abort;
pub(crate) mod fork;
pub(crate) mod paths;
pub(crate) mod signal_stack;
pub(crate) mod stop;
pub(crate) mod temporary;
pub(crate) mod thread;

use std::hash::{BuildHasher, RandomState};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

/// Returns an id that no other call returns, on any host. Any 64 bits of it are random too.
pub(crate) fn unique_id() -> u128 {
    // A child of `fork` inherits the hasher's keys, so the process id and the time are mixed in.
    let word = || RandomState::new().hash_one((std::process::id(), SystemTime::now()));
    u128::from(word()) << 64 | u128::from(word())
}

/// Returns `user@host`, to tell people who has changed a store.
pub(crate) fn user_at_host() -> String {
    let named = ["USER", "LOGNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    let user = named.unwrap_or_else(|| rustix::process::getuid().as_raw().to_string());
    let mut host = [0u8; 256];
    // SAFETY: the call writes at most the given length, which leaves the last byte zero.
    unsafe { libc::gethostname(host.as_mut_ptr().cast(), host.len() - 1) };
    let host = std::ffi::CStr::from_bytes_until_nul(&host).unwrap_or_default();
    format!("{user}@{}", host.to_string_lossy())
}

/// Locks a mutex even if a host's callback panicked while it was held.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a host's code, turning a panic into its message.
pub(crate) fn catch_panic<T>(body: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|payload| {
        let text = payload.downcast_ref::<&str>().copied();
        let text = text.or(payload.downcast_ref::<String>().map(String::as_str));
        format!("panicked: {}", text.unwrap_or("no message"))
    })
}
