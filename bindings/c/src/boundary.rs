//! Checks what C passes in, as far as it can be checked.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;

use finddb::{Error, Result};

use crate::status::{finddb_status, guard};

/// A host's pointer or callback. The header requires it to be usable from any thread.
pub(crate) struct Shared<T>(pub T);
// SAFETY: the header requires that the host's value can move between threads.
unsafe impl<T> Send for Shared<T> {}
// SAFETY: the header requires that threads can share the host's value.
unsafe impl<T> Sync for Shared<T> {}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::Invalid(message.into())
}

pub(crate) fn given<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| invalid(format!("`{name}` is null")))
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    given((!pointer.is_null()).then_some(()), name)?;
    // SAFETY: the pointer is not null, so by the header's rules it is a C string.
    let text = unsafe { CStr::from_ptr(pointer) };
    text.to_str().map_err(|_| invalid(format!("`{name}` is not UTF-8: {text:?}")))
}

pub(crate) unsafe fn optional_text<'a>(
    pointer: *const c_char,
    name: &str,
) -> Result<Option<&'a str>> {
    // SAFETY: the caller's pointers are as the header asks.
    (!pointer.is_null()).then(|| unsafe { text(pointer, name) }).transpose()
}

pub(crate) unsafe fn array<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    given((!pointer.is_null()).then_some(()), name)?;
    if !pointer.is_aligned() || count > isize::MAX as usize / size_of::<T>() {
        return Err(invalid(format!("`{name}` cannot be an array of {count}")));
    }
    // SAFETY: the pointer is not null, so by the header's rules it has `count` elements.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

pub(crate) unsafe fn text_array<'a>(
    pointer: *const *const c_char,
    count: usize,
    name: &str,
) -> Result<Vec<&'a str>> {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { array(pointer, count, name)?.iter().map(|&item| text(item, name)).collect() }
}

/// Checks the size that a struct starts with, and returns it.
unsafe fn struct_size<T>(pointer: *const T, least: usize, name: &str) -> Result<usize> {
    // No struct will grow this large, so a larger size must be an uninitialised field.
    const LARGEST: usize = 4096;
    // SAFETY: the struct starts with its size.
    let size = *given(unsafe { pointer.cast::<usize>().as_ref() }, name)?;
    if !(least..=LARGEST).contains(&size) {
        return Err(invalid(format!("`{name}` has the struct_size {size}: set it to its sizeof")));
    }
    Ok(size)
}

/// Reads a struct that starts with its size, and whose fields may all be zero. `last_field` is
/// the offset of the first release's last field. Fields that the caller does not know are zero.
pub(crate) unsafe fn growable<T>(pointer: *const T, last_field: usize, name: &str) -> Result<T> {
    let first_size = (last_field + 1).next_multiple_of(size_of::<usize>());
    // SAFETY: the struct starts with its size.
    let size = unsafe { struct_size(pointer, first_size, name) }?;
    let (bytes, known) = (pointer.cast::<u8>(), size.min(size_of::<T>()));
    // SAFETY: the struct has `size` bytes.
    if (known..size).any(|at| unsafe { bytes.add(at).read() } != 0) {
        return Err(invalid(format!("`{name}` sets a field that needs a later finddb")));
    }
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: both structs have at least `known` bytes, and zero is valid for every field.
    unsafe {
        bytes.copy_to_nonoverlapping(value.as_mut_ptr().cast(), known);
        Ok(value.assume_init())
    }
}

/// Runs the body of an API function, and writes its result to `out`.
pub(crate) unsafe fn give<T>(out: *mut T, make: impl FnOnce() -> Result<T>) -> finddb_status {
    guard(|| {
        given((!out.is_null()).then_some(()), "out")?;
        // SAFETY: `out` is not null, so by the header's rules it may be written.
        make().map(|value| unsafe { out.write(value) })
    })
}

/// Runs the body of an API function that fills a struct, which starts with its size. The fields of
/// a later header become zero. When such a struct grows, this must learn to fill its earlier sizes.
pub(crate) unsafe fn fill<T>(out: *mut T, make: impl FnOnce() -> Result<T>) -> finddb_status {
    // SAFETY: `out` has as many bytes as it says, and those are enough for a `T`.
    guard(|| unsafe {
        let (size, value) = (struct_size(out, size_of::<T>(), "out")?, make()?);
        out.cast::<u8>().write_bytes(0, size);
        out.write(value);
        out.cast::<usize>().write(size);
        Ok(())
    })
}

/// Runs the body of an API function that makes a handle. On failure, `*out` is null.
pub(crate) unsafe fn create<T>(
    out: *mut *mut T,
    make: impl FnOnce() -> Result<T>,
) -> finddb_status {
    // SAFETY: `give` writes to `out` only if `out` is not null.
    unsafe {
        give(out, || Ok(std::ptr::null_mut()));
        give(out, || Ok(Box::into_raw(Box::new(make()?))))
    }
}

pub(crate) fn destroy<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

/// Replaces a value by a changed copy, so that a failure leaves it as it was.
pub(crate) fn change<T: Clone>(value: &mut T, how: impl FnOnce(T) -> Result<T>) -> Result<()> {
    how(value.clone()).map(|changed| *value = changed)
}
