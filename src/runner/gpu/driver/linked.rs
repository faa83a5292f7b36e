//! Takes functions from `hip-sys`, and has the compiler check that their signatures are ours.
//!
//! The enums of `hip-sys` become plain integers first, since a newer runtime can return a value
//! that they lack.

use std::ffi::c_void;
use std::mem::{offset_of, transmute_copy};

use hip_sys::hiprt as hip;

use super::table::{Errors, Handle, HipProperties, Status};

/// A type in a signature of `hip-sys`, and the type that we write in its place.
///
/// # Safety
/// The two types must have the same C ABI.
pub(super) unsafe trait Foreign: Copy {
    type Ours;
}

macro_rules! same {
    ($([$($generic:ident),*] $theirs:ty => $ours:ty;)*) => {$(
        // SAFETY: both are pointers, or integers of one size, or functions of such.
        unsafe impl<$($generic: Foreign),*> Foreign for $theirs {
            type Ours = $ours;
        }
    )*};
}

macro_rules! functions {
    ($(($($arg:ident),*))*) => {
        same!($([R $(, $arg)*]
            unsafe extern "C" fn($($arg),*) -> R => unsafe extern "C" fn($($arg::Ours),*) -> R::Ours;)*);
    };
}

same! {
    [] i8 => i8; [] u8 => u8; [] i32 => i32; [] u32 => u32; [] usize => usize; [] f32 => f32;
    [] u64 => u64;
    [] *mut c_void => *mut c_void;
    [] *const c_void => *const c_void;
    [T] *mut T => *mut T::Ours;
    [T] *const T => *const T::Ours;
    [] hip::hipError_t => Status;
    [] hip::hipFunction_attribute => u32;
    [] hip::hipStreamCaptureMode => u32;
    [] hip::hipStreamCaptureStatus => u32;
    [] hip::hipStream_t => Handle;
    [] hip::hipEvent_t => Handle;
    [] hip::hipGraph_t => Handle;
    [] hip::hipGraphExec_t => Handle;
    [] hip::hipModule_t => Handle;
    [] hip::hipFunction_t => Handle;
    [] *mut hip::hipDeviceProp_t => *mut HipProperties;
}
functions!(()(A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E, F, G, H, I, J, K));

macro_rules! assert_offsets {
    ($($ours:ident = $theirs:ident),*) => {$(
        assert!(offset_of!(HipProperties, $ours) == offset_of!(hip::hipDeviceProp_t, $theirs));
    )*};
}

const _: () = {
    assert!(size_of::<HipProperties>() >= size_of::<hip::hipDeviceProp_t>());
    assert_offsets!(name = name, memory = totalGlobalMem, shared_memory = sharedMemPerBlock);
    assert_offsets!(warp_size = warpSize, max_block_threads = maxThreadsPerBlock);
    assert_offsets!(units = multiProcessorCount, architecture = gcnArchName);
};

/// A function of `hip-sys`, with our types.
pub(super) fn adopt<F: Foreign>(function: F) -> F::Ours {
    // SAFETY: `Foreign` says that the two are alike.
    unsafe { transmute_copy(&function) }
}

pub(super) fn errors() -> Errors {
    Errors::Hip {
        name: adopt(hip::hipGetErrorName as unsafe extern "C" fn(_) -> _),
        forget: adopt(hip::hipGetLastError as unsafe extern "C" fn() -> _),
    }
}
