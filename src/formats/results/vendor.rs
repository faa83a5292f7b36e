//! The results of finddb's own solvers for AMD's GEMM libraries, which other tools can load.

use crate::Config;
use crate::record::Measurement;
use crate::solver::VendorLibrary;

/// One kernel of one build of rocBLAS or hipBLASLt.
pub(super) struct Solution {
    pub library: VendorLibrary,
    /// The build, as TunableOp's validators name it.
    pub version: String,
    pub index: i32,
}

impl Solution {
    /// Returns the solution that the row has timed, if it has timed one.
    pub fn of(row: &Measurement) -> Option<Self> {
        let mut libraries = [VendorLibrary::Rocblas, VendorLibrary::HipblasLt].into_iter();
        let library = libraries.find(|it| it.solver() == &*row.solver)?;
        row.usable_time()?;
        let config = Config::parse(row.config.as_deref()?)?;
        let version = config.get(VendorLibrary::VERSION)?.as_text()?.to_owned();
        let index = config.int(VendorLibrary::SOLUTION).ok()?;
        // Zero leaves the choice to rocBLAS, and so names no kernel.
        let names_a_kernel = library == VendorLibrary::HipblasLt || index != 0;
        names_a_kernel.then_some(Self { library, version, index })
    }
}
