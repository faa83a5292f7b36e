//! cuBLASLt.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Arc, Mutex};

use super::{refusal, too_few};
use crate::DataType;
use crate::runner::gpu::Trouble;
use crate::runner::gpu::api::{
    Called, Context, CublasLt, Errors, Handle, Library, Proposal, Vendor, written,
};
use crate::solver::{VendorActivation, VendorGemm};
use crate::util::lock;

const TRANSPOSE_A: c_uint = 3;
const TRANSPOSE_B: c_uint = 4;
const EPILOGUE: c_uint = 7;
const BIAS_POINTER: c_uint = 8;
const BATCH_COUNT: c_uint = 5;
const BATCH_STRIDE: c_uint = 6;
const MAX_WORKSPACE: c_uint = 1;
const REDUCTIONS: c_uint = 3;
const MIN_ALIGNMENTS: [c_uint; 4] = [5, 6, 7, 8];
/// The other ways to split a sum round each slice to the output's type.
const REDUCTION_IN_COMPUTE_TYPE: u32 = 2;
const NOT_SUPPORTED: c_uint = 15;
/// The heuristic gives no more than this many proposals.
const PROPOSALS: usize = 8;
/// After the problem's own proposals come those for shapes with M and N scaled by these, which
/// bring in tiles that the heuristic misjudged.
const SCALES: [[f64; 2]; 9] = [
    [1.0, 1.0],
    [1.0, 2.0],
    [1.0, 0.5],
    [2.0, 1.0],
    [0.5, 1.0],
    [1.0, 4.0],
    [1.0, 0.25],
    [4.0, 1.0],
    [0.25, 1.0],
];

pub(super) fn version(library: &Library) -> Result<String, String> {
    // SAFETY: the signature is that of the header, and the function only returns a number.
    let number =
        unsafe { library.function::<unsafe extern "C" fn() -> usize>("cublasLtGetVersion")?() };
    Ok(format!("{}.{}.{}", number / 10000, number / 100 % 100, number % 100))
}

pub(in crate::runner::gpu) struct Session {
    api: CublasLt,
    handle: Handle,
    context: Arc<Context>,
}

impl Session {
    pub(super) fn new(library: &Library, context: Arc<Context>) -> Result<Self, String> {
        // SAFETY: the signature is that of the header.
        let errors = Errors::Named(unsafe { library.function("cublasLtGetStatusName") }?);
        let api = CublasLt::load(library, Vendor::Nvidia, errors)?;
        // SAFETY: the out-parameter is valid.
        let handle = written(|it| unsafe { api.create(it) }).map_err(|error| error.to_string())?;
        Ok(Self { api, handle, context })
    }

    pub(super) fn prepare(self: Arc<Self>, gemm: &VendorGemm) -> Result<Matmul, Trouble> {
        let descriptors = Descriptors::new(&self, gemm).map_err(refusal)?;
        let mut algorithms = Vec::new();
        for scales in SCALES {
            let asked = Descriptors::new(&self, &scaled(gemm, scales)).map_err(refusal)?;
            for Proposal { algorithm, .. } in asked.proposals().map_err(refusal)? {
                if !algorithms.contains(&algorithm) && descriptors.can_run(&algorithm, gemm) {
                    algorithms.push(algorithm);
                }
            }
            if let Some(&algorithm) = algorithms.get(gemm.algorithm) {
                return Ok(Matmul { descriptors: descriptors.into(), algorithm });
            }
        }
        Err(too_few(algorithms.len()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Ok(_entered) = self.context.enter() {
            // SAFETY: the handle is ours, and whatever used it held this session.
            _ = unsafe { self.api.destroy(self.handle) };
        }
    }
}

/// The rows and columns of A, B, C and D as they are stored.
fn stored_sizes(gemm: &VendorGemm) -> [[u64; 2]; 4] {
    let ([m, n, k, _], [a, b]) = (gemm.sizes.map(u64::from), gemm.transposes);
    [if a { [k, m] } else { [m, k] }, if b { [n, k] } else { [k, n] }, [m, n], [m, n]]
}

fn scaled(gemm: &VendorGemm, scales: [f64; 2]) -> VendorGemm {
    let mut scaled = gemm.clone();
    for (size, scale) in scaled.sizes.iter_mut().zip(scales) {
        *size = ((f64::from(*size) * scale) as i32).max(1) as u32;
    }
    let sizes = stored_sizes(&scaled);
    for (matrix, [rows, _]) in scaled.matrices.iter_mut().zip(sizes) {
        matrix.leading = matrix.leading.max(rows);
    }
    scaled
}

fn type_code(data_type: DataType) -> c_uint {
    match data_type {
        DataType::F64 => 1,
        DataType::F16 => 2,
        DataType::Bf16 => 14,
        _ => 0,
    }
}

fn bytes_of<T>(value: &T) -> (*const c_void, usize) {
    (std::ptr::from_ref(value).cast(), size_of::<T>())
}

/// A GEMM as the library describes it. A handle is null until it is made.
struct Descriptors {
    session: Arc<Session>,
    operation: Handle,
    layouts: [Handle; 4],
    preference: Handle,
}

impl Descriptors {
    fn new(session: &Arc<Session>, gemm: &VendorGemm) -> Called<Self> {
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
            let wishes = [
                (MAX_WORKSPACE, bytes_of(&gemm.workspace)),
                (REDUCTIONS, bytes_of(&REDUCTION_IN_COMPUTE_TYPE)),
            ];
            for (name, (bytes, size)) in
                wishes.into_iter().chain(MIN_ALIGNMENTS.map(|name| (name, bytes_of(&16u32))))
            {
                api.set_preference(made.preference, name, bytes, size)?;
            }
        }
        Ok(made)
    }

    fn proposals(&self) -> Called<Vec<Proposal>> {
        let (Session { api, handle, .. }, [a, b, c, d]) = (&*self.session, self.layouts);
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

    fn can_run(&self, algorithm: &[u64; 8], gemm: &VendorGemm) -> bool {
        let (Session { api, handle, .. }, [a, b, c, d]) = (&*self.session, self.layouts);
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

pub(super) struct Matmul {
    /// A launch writes the bias's address into them.
    descriptors: Mutex<Descriptors>,
    algorithm: [u64; 8],
}

impl Matmul {
    /// # Safety
    /// As for [`Call::launch`](super::Call::launch).
    pub unsafe fn launch(
        &self,
        gemm: &VendorGemm,
        buffers: &[*mut c_void],
        workspace: *mut c_void,
        stream: Handle,
    ) -> Called {
        let Descriptors { session, operation, layouts, .. } = &*lock(&self.descriptors);
        let [a, b, c, d] = gemm.matrices.map(|matrix| buffers[matrix.buffer]);
        let [alpha, beta] = &gemm.scalar_bits();
        // SAFETY: the descriptors and scalars are alive, and the caller vouches for the rest.
        unsafe {
            if let Some(bias) = gemm.bias {
                let (bytes, size) = bytes_of(&buffers[bias]);
                session.api.set_operation(*operation, BIAS_POINTER, bytes, size)?;
            }
            session.api.multiply(
                session.handle,
                *operation,
                alpha,
                a,
                layouts[0],
                b,
                layouts[1],
                beta,
                c,
                layouts[2],
                d,
                layouts[3],
                &self.algorithm,
                workspace,
                gemm.workspace as usize,
                stream,
            )
        }
    }
}
