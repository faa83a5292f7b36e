#![doc = include_str!("../README.md")]

#[cfg(feature = "formats")]
pub mod admin;
mod arithmetic;
mod builtin;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod db;
mod device;
mod error;
#[cfg(feature = "formats")]
mod formats;
mod hash;
mod os;
mod outcome;
mod predict;
mod problem;
mod record;
mod runner;
mod search;
mod select;
mod settings;
mod solver;
mod space;
mod store;
#[cfg(feature = "formats")]
pub mod tune;
pub mod units;

pub use db::{Builder, FindDb, Progress, Request, Row};
pub use device::{Backend, Device, DeviceChoice, Target};
pub use error::{Error, Result, StoreErrorKind};
#[cfg(feature = "formats")]
pub use formats::spec::{KernelSpec, KernelSpecBuilder};
pub use outcome::{Check, Failure, FailureKind, Fault};
pub use problem::{
    Conv, ConvDescriptor, ConvTensor, DataType, Direction, Gemm, Layout, Matrix, Problem, gemm,
};
pub use runner::Plan;
pub use runner::gpu::worker::serve as serve_worker;
pub use runner::gpu::{with_device_lock, with_device_lock_unless};
pub use search::strategy::{Exhaustive, Explorer, Hint, ModelBased, Random, Start, Strategy};
pub use select::answer::{Answer, Source};
pub use settings::{Enforce, FindMode, Settings};
pub use solver::{
    Arg, Buffer, Compare, CpuBuffers, GpuProgram, Harness, Includes, Kernel, Launch, Measurer,
    Output, Reference, Role, Solver, Solvers, Tolerance,
};
pub use solver::{KernelOptions, check, kernel_options};
pub use space::{Config, Space, Value};

/// Gives bytes to the parsers that the public API reaches only through a checksum, a device or
/// another program.
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub fn fuzz_private_parsers(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    store::fuzz(bytes);
    runner::gpu::fuzz(bytes);
    runner::cpu::fuzz(text);
    _ = formats::spec::leading_time(text, 1.0);
    _ = Target::from_device_name(text).unpack_toolchain();
}

#[cfg(all(doctest, feature = "formats"))]
#[doc = include_str!("../docs/embedding.md")]
mod manual {}
