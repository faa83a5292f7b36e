//! An embedded tuning database with a search engine.

mod device;
mod error;
mod formats;
mod outcome;
mod paths;
mod problem;
mod runner;
mod search;
mod solver;
mod solvers;
mod space;
mod util;

pub use device::{Backend, Device, DeviceChoice, Target};
pub use error::{Error, Result};
pub use outcome::{Failure, FailureKind};
pub use problem::{
    Conv, ConvDescriptor, ConvTensor, DataType, Direction, Gemm, Layout, Matrix, Problem,
};
pub use search::model::ModelBased;
pub use search::strategy::{Exhaustive, Explorer, Hint, Random, Start, Strategy};
pub use solver::{
    Arg, Buffer, CpuBuffers, GpuProgram, Harness, Kernel, Launch, Output, Reference, Role, Solver,
    Solvers, Tolerance,
};
pub use space::{Config, Space, Value};
