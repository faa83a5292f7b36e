//! Keeps a thread's signal stack across a call into a library that replaces it.

use std::ptr;

use super::abort::OnDrop;

/// Returns a guard that puts the thread's signal stack back. LLVM installs one from the heap and
/// leaves it there, and AddressSanitizer aborts when it unmaps that at the end of the thread.
pub(crate) fn save() -> impl Drop {
    let stack = current();
    // SAFETY: the guard cannot leave this thread, and the stack's owner frees it only when the thread
    // ends.
    OnDrop(move || _ = unsafe { libc::sigaltstack(&raw const stack, ptr::null_mut()) })
}

pub(crate) fn current() -> libc::stack_t {
    let mut stack =
        libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: the out-parameter is valid, and the call changes nothing.
    unsafe { libc::sigaltstack(ptr::null(), &raw mut stack) };
    stack
}
