//! Keeps a thread's signal stack across a call into a library that replaces it.

use std::ptr;

/// Puts the thread's signal stack back when it is dropped. LLVM installs one from the heap and
/// leaves it there, and AddressSanitizer aborts when it unmaps that at the end of the thread.
pub(crate) struct SignalStack(libc::stack_t);

impl SignalStack {
    pub fn save() -> Self {
        let mut stack =
            libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
        // SAFETY: the out-parameter is valid, and the call changes nothing.
        unsafe { libc::sigaltstack(ptr::null(), &raw mut stack) };
        Self(stack)
    }

    #[cfg(test)]
    pub fn address(&self) -> usize {
        self.0.ss_sp.addr()
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // SAFETY: this is the same thread, and the stack's owner frees it only when the thread ends.
        unsafe { libc::sigaltstack(&raw const self.0, ptr::null_mut()) };
    }
}
