//! cuBLASLt's descriptors of a GEMM, and the queries that take them.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Arc;

use super::LtSession;
use crate::DataType;
use crate::runner::gpu::driver::{Called, Handle, Proposal, written};
use crate::solver::{VendorActivation, VendorGemm};

const TRANSPOSE_A: c_uint = 3;
const TRANSPOSE_B: c_uint = 4;
const EPILOGUE: c_uint = 7;
const BATCH_COUNT: c_uint = 5;
const BATCH_STRIDE: c_uint = 6;
const MAX_WORKSPACE: c_uint = 1;
const REDUCTIONS: c_uint = 3;
const MIN_ALIGNMENTS: [c_uint; 4] = [5, 6, 7, 8];
/// The other split-K reduction schemes round each partial sum to the output's type.
pub(super) const REDUCTION_IN_COMPUTE_TYPE: u32 = 2;
const NOT_SUPPORTED: c_uint = 15;
/// The heuristic gives no more than this many proposals.
const PROPOSALS: usize = 8;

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
        let (compute, scalar) =
            if gemm.is_double() { (70, 1) } else { (if gemm.tf32 { 77 } else { 68 }, 0) };
        let epilogue: u32 = match (gemm.activation, gemm.bias) {
            (VendorActivation::None, None) => 1,
            (activation, bias) => [0, 2, 32][activation as usize] | bias.map_or(0, |_| 4),
        };
        let [transpose_a, transpose_b] = gemm.transposes.map(u32::from);
        // SAFETY: the out-parameters are valid, and each attribute has the size that the header
        // gives for it.
        unsafe {
            api.create_operation(&raw mut made.operation, compute, scalar)?;
            for (name, value) in
                [(TRANSPOSE_A, transpose_a), (TRANSPOSE_B, transpose_b), (EPILOGUE, epilogue)]
            {
                let (bytes, size) = bytes_of(&value);
                api.set_operation(made.operation, name, bytes, size)?;
            }
            let shapes = gemm.matrices.iter().zip(stored_sizes(gemm));
            for (layout, (matrix, [rows, columns])) in made.layouts.iter_mut().zip(shapes) {
                let data_type = type_code(matrix.data_type);
                api.create_layout(layout, data_type, rows, columns, matrix.leading as i64)?;
                let attributes =
                    [(BATCH_COUNT, bytes_of(&batch)), (BATCH_STRIDE, bytes_of(&matrix.stride))];
                for (name, (bytes, size)) in attributes.into_iter().filter(|_| batch > 1) {
                    api.set_layout(*layout, name, bytes, size)?;
                }
            }
            api.create_preference(&raw mut made.preference)?;
            let preferences = [
                (MAX_WORKSPACE, bytes_of(&gemm.workspace)),
                (REDUCTIONS, bytes_of(&REDUCTION_IN_COMPUTE_TYPE)),
            ];
            for (name, (bytes, size)) in
                preferences.into_iter().chain(MIN_ALIGNMENTS.map(|name| (name, bytes_of(&16u32))))
            {
                api.set_preference(made.preference, name, bytes, size)?;
            }
        }
        Ok(made)
    }

    pub fn proposals(&self) -> Called<Vec<Proposal>> {
        let (LtSession { api, handle, .. }, [a, b, c, d]) = (&*self.session, self.layouts);
        let mut proposals = vec![Proposal::default(); PROPOSALS];
        let (list, room) = (proposals.as_mut_ptr(), PROPOSALS as c_int);
        // SAFETY: the descriptors are alive, and the list has the room that we say.
        let count = written(|count| unsafe {
            api.propose(*handle, self.operation, a, b, c, d, self.preference, room, list, count)
        });
        let count =
            count.or_else(|error| if error.status == NOT_SUPPORTED { Ok(0) } else { Err(error) });
        proposals.truncate(count? as usize);
        Ok(proposals)
    }

    pub fn can_run(&self, algorithm: &[u64; 8], gemm: &VendorGemm) -> bool {
        let (LtSession { api, handle, .. }, [a, b, c, d]) = (&*self.session, self.layouts);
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
