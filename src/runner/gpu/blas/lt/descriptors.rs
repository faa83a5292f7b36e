//! The libraries' descriptors of a GEMM, and the queries that take them.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Arc;

use super::LtSession;
use crate::DataType;
use crate::runner::gpu::driver::{Called, CublasLt, Handle, Vendor, written};
use crate::solver::{VendorActivation, VendorGemm};

/// The numbers in which the two libraries' headers differ.
struct Codes {
    /// The operation's attributes for A's transpose, B's transpose and the epilogue.
    operation: [c_uint; 3],
    bias_pointer: c_uint,
    /// The layout's attributes for the batch's count and stride.
    batch: [c_uint; 2],
    /// The operation that leaves a matrix as it is. The next one transposes it.
    plain: u32,
    /// The compute types for fp32, TF32 and fp64.
    compute: [c_uint; 3],
    not_supported: c_uint,
}

const HIP: Codes = Codes {
    operation: [0, 1, 2],
    bias_pointer: 3,
    batch: [0, 1],
    plain: 111,
    compute: [2, 6, 7],
    not_supported: 7,
};
const CUDA: Codes = Codes {
    operation: [3, 4, 7],
    bias_pointer: 8,
    batch: [5, 6],
    plain: 0,
    compute: [68, 77, 70],
    not_supported: 15,
};
const HIP_BIAS_TYPE: c_uint = 4;
const MAX_WORKSPACE: c_uint = 1;
// Only cuBLASLt has these preferences.
const REDUCTIONS: c_uint = 3;
const MIN_ALIGNMENTS: [c_uint; 4] = [5, 6, 7, 8];
/// The other split-K reduction schemes round each partial sum to the output's type.
pub(super) const REDUCTION_IN_COMPUTE_TYPE: u32 = 2;

/// The rows and columns of A, B, C and D as they are stored.
fn stored_sizes(gemm: &VendorGemm) -> [[u64; 2]; 4] {
    let ([m, n, k, _], [a, b]) = (gemm.sizes.map(u64::from), gemm.transposes);
    [if a { [k, m] } else { [m, k] }, if b { [n, k] } else { [k, n] }, [m, n], [m, n]]
}

fn type_code(data_type: DataType) -> c_uint {
    match data_type {
        DataType::F64 => 1,
        DataType::F16 => 2,
        DataType::Bf16 => 14,
        _ => 0,
    }
}

pub(super) fn bytes_of<T>(value: &T) -> (*const c_void, usize) {
    (std::ptr::from_ref(value).cast(), size_of::<T>())
}

/// The descriptors of one GEMM. Each handle is null until it is created.
pub(super) struct Descriptors {
    pub session: Arc<LtSession>,
    pub operation: Handle,
    pub layouts: [Handle; 4],
    preference: Handle,
}

impl Descriptors {
    pub fn new(session: &Arc<LtSession>, gemm: &VendorGemm) -> Called<Self> {
        let (operation, layouts, preference) = Default::default();
        let mut made = Self { session: Arc::clone(session), operation, layouts, preference };
        let (api, batch) = (&session.api, gemm.sizes[3]);
        let codes = session.vendor.pick(HIP, CUDA);
        let compute = codes.compute[if gemm.is_double() { 2 } else { gemm.tf32.into() }];
        let scalar = type_code(if gemm.is_double() { DataType::F64 } else { DataType::F32 });
        let epilogue: u32 = match (gemm.activation, gemm.bias) {
            (VendorActivation::None, None) => 1,
            (activation, bias) => [0, 2, 32][activation as usize] | bias.map_or(0, |_| 4),
        };
        let [transpose_a, transpose_b] = gemm.transposes.map(|it| codes.plain + u32::from(it));
        // SAFETY: the out-parameters are valid, and each attribute has the size that the header
        // gives for it.
        unsafe {
            api.create_operation(&raw mut made.operation, compute, scalar)?;
            let bias_type = (HIP_BIAS_TYPE, type_code(gemm.matrices[3].data_type));
            let has_hip_bias = gemm.bias.is_some() && session.vendor == Vendor::Amd;
            let values = codes.operation.into_iter().zip([transpose_a, transpose_b, epilogue]);
            for (name, value) in values.chain(has_hip_bias.then_some(bias_type)) {
                let (bytes, size) = bytes_of(&value);
                api.set_operation(made.operation, name, bytes, size)?;
            }
            if has_hip_bias {
                // Some releases refuse a query whose bias is null, though no query reads it.
                made.set_bias(std::ptr::without_provenance_mut(256))?;
            }
            let shapes = gemm.matrices.iter().zip(stored_sizes(gemm));
            for (layout, (matrix, [rows, columns])) in made.layouts.iter_mut().zip(shapes) {
                let data_type = type_code(matrix.data_type);
                api.create_layout(layout, data_type, rows, columns, matrix.leading as i64)?;
                let attributes =
                    codes.batch.into_iter().zip([bytes_of(&batch), bytes_of(&matrix.stride)]);
                for (name, (bytes, size)) in attributes.filter(|_| batch > 1) {
                    api.set_layout(*layout, name, bytes, size)?;
                }
            }
            api.create_preference(&raw mut made.preference)?;
            let for_cublas = [(REDUCTIONS, bytes_of(&REDUCTION_IN_COMPUTE_TYPE))]
                .into_iter()
                .chain(MIN_ALIGNMENTS.map(|name| (name, bytes_of(&16u32))))
                .filter(|_| session.vendor == Vendor::Nvidia);
            let workspace = (MAX_WORKSPACE, bytes_of(&gemm.workspace));
            for (name, (bytes, size)) in std::iter::once(workspace).chain(for_cublas) {
                api.set_preference(made.preference, name, bytes, size)?;
            }
        }
        Ok(made)
    }

    pub fn set_bias(&self, address: *mut c_void) -> Called {
        let (name, (bytes, size)) =
            (self.session.vendor.pick(HIP, CUDA).bias_pointer, bytes_of(&address));
        // SAFETY: the descriptor is alive, and only stores the address.
        unsafe { self.session.api.set_operation(self.operation, name, bytes, size) }
    }

    /// Asks the heuristic for at most `room` algorithms, best first.
    ///
    /// # Safety
    /// `T` must be the library's type of result.
    pub unsafe fn proposals<T: Clone + Default>(&self, room: usize) -> Called<Vec<T>> {
        let (LtSession { api, handle, vendor, .. }, [a, b, c, d]) = (&*self.session, self.layouts);
        let mut proposals = vec![T::default(); room];
        let (list, room) = (proposals.as_mut_ptr().cast(), room as c_int);
        // SAFETY: the descriptors are alive, and the list has the room that we say.
        let count = written(|count| unsafe {
            api.propose(*handle, self.operation, a, b, c, d, self.preference, room, list, count)
        });
        let not_supported = vendor.pick(HIP, CUDA).not_supported;
        let count =
            count.or_else(|error| if error.status == not_supported { Ok(0) } else { Err(error) });
        proposals.truncate(count? as usize);
        Ok(proposals)
    }

    pub fn can_run(&self, api: &CublasLt, algorithm: &[u64; 8], gemm: &VendorGemm) -> bool {
        let (LtSession { handle, .. }, [a, b, c, d]) = (&*self.session, self.layouts);
        // SAFETY: the descriptors are alive, and the out-parameter is valid.
        let checked = written(|result| unsafe {
            api.check(*handle, self.operation, a, b, c, d, algorithm, result)
        });
        checked.is_ok_and(|it| it.workspace as u64 <= gemm.workspace)
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        let (api, made) = (&self.session.api, |handle: &Handle| !handle.0.is_null());
        // SAFETY: these are ours, and a launch is done with them when it returns.
        unsafe {
            _ = Some(self.operation).filter(made).map(|it| api.destroy_operation(it));
            _ = Some(self.preference).filter(made).map(|it| api.destroy_preference(it));
            self.layouts.into_iter().filter(made).for_each(|it| _ = api.destroy_layout(it));
        }
    }
}
