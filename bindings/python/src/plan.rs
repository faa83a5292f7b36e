//! Runs a built-in solver's winner on the caller's memory.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use finddb::{Answer, Backend, Conv, Error, Gemm, Problem, Role};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert::{Settings, answer_dict, raised};
use crate::handle::Handle;
use crate::kernel::interruptible;
use crate::lookup::tune;
use crate::warnings::detached;

/// An array's name, the name of its type, and the size and stride of each axis, outermost first.
type Layout = (String, &'static str, Vec<(u64, u64)>);

#[pyclass(frozen, module = "finddb._native")]
pub struct Plan {
    plan: Arc<finddb::Plan<'static>>,
    problem: Problem,
    answer: Answer,
    backend: Backend,
}

#[pymethods]
impl Plan {
    /// Finds the winner and compiles it. Nothing is measured while `stream` is being captured.
    #[new]
    fn new(
        py: Python<'_>,
        handle: &Handle,
        settings: &Settings,
        key: &str,
        scalars: (Option<f64>, Option<f64>),
        stream: Option<usize>,
    ) -> PyResult<Self> {
        let db = handle.0.scoped(&settings.0);
        let problem = key.parse().and_then(|it| with_scalars(it, scalars)).map_err(raised)?;
        let planned = interruptible(py, |cancel| {
            let request = db.request(&problem).cancel_on(cancel);
            // SAFETY: the package passes the current stream of an array library on this device.
            let request = stream.iter().fold(request, |it, &on| unsafe { it.on_stream(at(on)) });
            let answer = tune(&db, &problem, request)?;
            Ok((db.plan(&problem, &answer)?.into(), answer))
        })?;
        let (plan, answer) = planned.map_err(raised)?;
        Ok(Self { plan, problem, answer, backend: db.device().backend })
    }

    fn answer<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let fields = answer_dict(py, &self.answer)?;
        fields.set_item("problem", self.problem.key())?;
        Ok(fields)
    }

    #[getter]
    fn solver(&self) -> &str {
        self.answer.solver()
    }

    #[getter]
    fn workspace(&self) -> u64 {
        self.plan.workspace()
    }

    #[getter]
    fn backend(&self) -> &'static str {
        match self.backend {
            Backend::Cuda => "cuda",
            Backend::Hip => "hip",
            _ => "cpu",
        }
    }

    /// Each array's layout, and whether it is written.
    fn arrays(&self) -> Vec<(Layout, bool)> {
        let layouts = match self.problem.as_conv() {
            Some(conv) => conv_layouts(conv),
            None => self.problem.gemms().iter().flat_map(gemm_layouts).collect(),
        };
        layouts
            .into_iter()
            .zip(self.plan.buffers().iter().map(|it| it.role != Role::Input))
            .collect()
    }

    fn run(
        &self,
        py: Python<'_>,
        addresses: Vec<usize>,
        workspace: usize,
        stream: usize,
    ) -> PyResult<()> {
        let span =
            |address, bytes| ptr::slice_from_raw_parts_mut(at(address).cast(), bytes as usize);
        // A thread that is measuring holds the launch back, and may need the GIL to finish.
        let run = || {
            let buffers = addresses.iter().zip(self.plan.buffers());
            let buffers = Vec::from_iter(buffers.map(|(&address, it)| span(address, it.bytes())));
            let workspace = span(workspace, self.plan.workspace());
            // SAFETY: the package has checked each array's device and layout against `arrays`, and
            // passes a workspace of the right size and the arrays' current stream.
            unsafe { self.plan.run_raw(&buffers, workspace, at(stream)) }
        };
        detached(py, run)?.map_err(raised)
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // Nothing tells when the last graph with these kernels is gone, so they stay loaded.
        if self.plan.was_captured() {
            std::mem::forget(Arc::clone(&self.plan));
        }
    }
}

fn at(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

/// Gives a GEMM its alpha and beta, of which a key says only whether each is 0, 1 or neither.
fn with_scalars(problem: Problem, given: (Option<f64>, Option<f64>)) -> finddb::Result<Problem> {
    let mut gemms = problem.gemms().iter();
    let lacks = |value: f64, given: Option<f64>| ![0.0, 1.0].contains(&value) && given.is_none();
    if gemms.any(|it| lacks(it.alpha, given.0) || lacks(it.beta, given.1)) {
        return Err(Error::Invalid(format!("pass `alpha` or `beta` for each X in {problem}")));
    }
    match (problem.as_gemm(), given) {
        (_, (None, None)) => Ok(problem),
        (Some(it), (alpha, beta)) => {
            it.clone().with_scalars(alpha.unwrap_or(it.alpha), beta.unwrap_or(it.beta)).try_into()
        }
        (None, _) => Err(Error::Invalid(format!("{problem} takes no `alpha` or `beta`"))),
    }
}

fn conv_layouts(conv: &Conv) -> Vec<Layout> {
    let layout = |(name, tensor): (&str, &finddb::ConvTensor)| {
        let mut axes = match tensor.strides() {
            Some(strides) => tensor.shape.map(u64::from).into_iter().zip(strides).collect(),
            None => vec![(tensor.elements(), 1)],
        };
        if axes.len() > 1 && conv.descriptor().spatial_dims() == 2 {
            axes.remove(2);
        }
        (name.to_owned(), tensor.data_type.name(), axes)
    };
    ["x", "w", "y"].into_iter().zip(conv.tensors()).map(layout).collect()
}

/// A column-major matrix is an array with a row for each column. An axis that repeats is left out.
fn gemm_layouts(gemm: &Gemm) -> impl Iterator<Item = Layout> {
    gemm.operands().map(|(operand, it)| {
        let batch = (gemm.batch > 1).then_some((gemm.batch.into(), it.stride));
        let axes = batch.into_iter().chain([(it.columns, it.leading), (it.rows, it.step)]);
        let axes = axes.filter(|&(_, stride)| stride > 0).collect();
        (format!("{operand:?}"), it.data_type.name(), axes)
    })
}
