#![doc = include_str!("../README.md")]
// The command shares the modules of the library. The default build finds what neither uses.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod device;
mod error;
mod find;
mod fork;
mod formats;
mod outcome;
mod paths;
mod problem;
mod record;
mod runner;
mod search;
mod solver;
mod solvers;
mod space;
mod store;
mod units;
mod util;

pub use device::{Backend, Device, DeviceChoice, Target};
pub use error::{Error, Result};
pub use find::{
    Answer, Builder, Enforce, FindDb, FindMode, Progress, Request, Row, Settings, Source,
};
#[cfg(feature = "formats")]
pub use formats::spec::KernelSpec;
pub use outcome::{Failure, FailureKind};
pub use problem::{
    Conv, ConvDescriptor, ConvTensor, DataType, Direction, Gemm, Layout, Matrix, Problem, gemm,
};
pub use runner::{Fault, Plan};
pub use search::model::ModelBased;
pub use search::strategy::{Exhaustive, Explorer, Hint, Random, Start, Strategy};
pub use solver::{
    Arg, Buffer, CpuBuffers, GpuProgram, Harness, Includes, Kernel, Launch, Measurer, Output,
    Reference, Role, Solver, Solvers, Tolerance,
};
pub use solver::{KernelOptions, kernel_options};
pub use space::{Config, Space, Value};

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
mod manual {}
