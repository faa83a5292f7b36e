//! Convolution and GEMM on the CPU. Sums are kept in fp32 and rounded once.

mod direct;
mod fixed_window;
mod fused;
mod im2col;
mod input;
mod micro;
mod output;
mod pack;
mod packed;
mod product;
mod simd;
mod split_k;
#[cfg(test)]
mod tests;
mod tile;
mod view;

use input::InputBuffer;
use output::OutputBuffer;
use packed::Packed;
use product::{Product, products};

use crate::{Config, CpuBuffers, Device, Error, Problem, Result, Solver, Space, Value};

pub(super) fn solvers() -> Vec<Solver<'static>> {
    let is_conv = |problem: &Problem| problem.as_conv().is_some();
    let is_gemm = |problem: &Problem| problem.as_gemm().is_some();
    let direct = |name, applies| {
        solver(name, applies, direct::space, direct::run).revision(direct::REVISION)
    };
    let packed = |name, applies| {
        let space = |product, device: &Device| Packed::space(Space::new(), product, device);
        solver(name, applies, space, run_packed).revision(packed::REVISION)
    };
    let split_k =
        |name, run| solver(name, split_k::applies, split_k::space, run).revision(split_k::REVISION);
    let fused = Solver::cpu("CpuGemmFused", fused::run).applies(fused::applies);
    vec![
        packed("CpuConvImplicitGemm", is_conv as AppliesFn),
        solver("CpuConvIm2colGemm", is_conv, im2col::space, im2col::run)
            .revision(im2col::REVISION)
            .workspace(im2col::workspace),
        direct("CpuConvDirect", is_conv as AppliesFn),
        solver("CpuConvFixedWindow", fixed_window::applies, fixed_window::space, fixed_window::run)
            .revision(fixed_window::REVISION)
            .workspace(fixed_window::workspace)
            .dynamic(false),
        packed("CpuGemmPacked", is_gemm),
        direct("CpuGemmDirect", is_gemm),
        split_k("CpuGemmSplitK", split_k::run_ordered as RunFn)
            .workspace(split_k::ordered_workspace),
        split_k("CpuGemmSplitKUnordered", split_k::run_unordered)
            .workspace(split_k::unordered_workspace)
            .deterministic(false),
        fused.space_with(fused::space).revision(fused::REVISION).workspace(fused::workspace),
    ]
}

type AppliesFn = fn(&Problem) -> bool;
type RunFn = fn(&Problem, &Config, CpuBuffers<'_>) -> Result<()>;

fn solver(
    name: &str,
    applies: AppliesFn,
    space: fn(Product, &Device) -> Space,
    run: RunFn,
) -> Solver<'static> {
    Solver::cpu(name, run)
        .applies(move |problem, _| product::data_type(problem).is_some() && applies(problem))
        .space_with(move |problem, device| {
            first_product(problem).map(|product| space(product, device)).unwrap_or_default()
        })
}

fn run_packed(problem: &Problem, config: &Config, mut buffers: CpuBuffers<'_>) -> Result<()> {
    let (RunBuffers { inputs, output }, packed) =
        (RunBuffers::new(problem, &mut buffers)?, Packed::new(config)?);
    products(problem).for_each(|product| packed.multiply(product, inputs, &output));
    Ok(())
}

/// A run's buffers, in the problem's type.
struct RunBuffers<'a> {
    inputs: [InputBuffer<'a>; 2],
    output: OutputBuffer<'a>,
}

impl<'a> RunBuffers<'a> {
    fn new(problem: &Problem, buffers: &mut CpuBuffers<'a>) -> Result<Self> {
        let data_type = product::data_type(problem).ok_or_else(|| unsupported(problem))?;
        let scalars =
            problem.as_gemm().map_or([1.0, 0.0], |gemm| [gemm.alpha as f32, gemm.beta as f32]);
        let inputs =
            [InputBuffer::new(buffers, 0, data_type)?, InputBuffer::new(buffers, 1, data_type)?];
        Ok(Self { inputs, output: OutputBuffer::new(buffers, data_type, scalars)? })
    }
}

fn first_product(problem: &Problem) -> Result<Product> {
    products(problem).next().ok_or_else(|| unsupported(problem))
}

fn unsupported(problem: &Problem) -> Error {
    Error::Invalid(format!("the CPU solvers cannot run `{problem}`"))
}

/// Returns the bytes of workspace that hold this many floats at any alignment.
fn workspace_bytes(floats: usize) -> u64 {
    (floats as u64).saturating_add(1).saturating_mul(size_of::<f32>() as u64)
}

fn text<'a>(config: &'a Config, name: &str) -> Result<&'a str> {
    let value = config.get(name).and_then(Value::as_text);
    value.ok_or_else(|| Error::Invalid(format!("`{config}` has no word for `{name}`")))
}
