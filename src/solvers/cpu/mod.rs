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

use input::Input;
use output::Output;
use packed::Packed;
use product::{Product, products};

use crate::{Config, CpuBuffers, Device, Error, Problem, Result, Solver, Space, Value};

/// The source that every solver rests on.
const COMMON: [&str; 7] = [
    include_str!("mod.rs"),
    include_str!("input.rs"),
    include_str!("output.rs"),
    include_str!("product.rs"),
    include_str!("simd.rs"),
    include_str!("tile.rs"),
    include_str!("view.rs"),
];

pub(super) fn solvers() -> Vec<Solver<'static>> {
    let is_conv = |problem: &Problem| problem.as_conv().is_some();
    let is_gemm = |problem: &Problem| problem.as_gemm().is_some();
    let direct = |name, applies| {
        solver(name, applies, direct::space, direct::run).version(include_str!("direct.rs"))
    };
    let packed = |name, applies| {
        let space = |product, device: &Device| Packed::space(Space::new(), product, device);
        on_packed(solver(name, applies, space, run_packed))
    };
    let split_k = |name, run| {
        on_packed(solver(name, split_k::applies, split_k::space, run))
            .version(include_str!("split_k.rs"))
    };
    let fused = Solver::cpu("CpuGemmFused", fused::run).applies(fused::applies);
    let fused = COMMON.iter().fold(fused.space_with(fused::space), Solver::version);
    vec![
        packed("CpuConvImplicitGemm", is_conv as Applies),
        on_packed(solver("CpuConvIm2colGemm", is_conv, im2col::space, im2col::run))
            .version(include_str!("im2col.rs"))
            .workspace(im2col::workspace),
        direct("CpuConvDirect", is_conv as Applies),
        solver("CpuConvFixedWindow", fixed_window::applies, fixed_window::space, fixed_window::run)
            .version(include_str!("fixed_window.rs"))
            .workspace(fixed_window::workspace)
            .dynamic(false),
        packed("CpuGemmPacked", is_gemm),
        direct("CpuGemmDirect", is_gemm),
        split_k("CpuGemmSplitK", split_k::run_ordered as Run).workspace(split_k::ordered_workspace),
        split_k("CpuGemmSplitKUnordered", split_k::run_unordered)
            .workspace(split_k::unordered_workspace)
            .deterministic(false),
        on_packed(fused).version(include_str!("fused.rs")).workspace(fused::workspace),
    ]
}

type Applies = fn(&Problem) -> bool;
type Run = fn(&Problem, &Config, CpuBuffers<'_>) -> Result<()>;

fn solver(
    name: &str,
    applies: Applies,
    space: fn(Product, &Device) -> Space,
    run: Run,
) -> Solver<'static> {
    let solver = Solver::cpu(name, run)
        .applies(move |problem, _| product::data_type(problem).is_some() && applies(problem))
        .space_with(move |problem, device| {
            first_product(problem).map(|product| space(product, device)).unwrap_or_default()
        });
    COMMON.iter().fold(solver, Solver::version)
}

fn on_packed(solver: Solver<'static>) -> Solver<'static> {
    let sources = [include_str!("micro.rs"), include_str!("pack.rs"), include_str!("packed.rs")];
    sources.iter().fold(solver, Solver::version)
}

fn run_packed(problem: &Problem, config: &Config, mut buffers: CpuBuffers<'_>) -> Result<()> {
    let (Job { inputs, output }, packed) = (Job::new(problem, &mut buffers)?, Packed::new(config)?);
    products(problem).for_each(|product| packed.multiply(product, inputs, &output));
    Ok(())
}

/// A run's buffers, in the problem's type.
struct Job<'a> {
    inputs: [Input<'a>; 2],
    output: Output<'a>,
}

impl<'a> Job<'a> {
    fn new(problem: &Problem, buffers: &mut CpuBuffers<'a>) -> Result<Self> {
        let data_type = product::data_type(problem).ok_or_else(|| unsupported(problem))?;
        let scalars =
            problem.as_gemm().map_or([1.0, 0.0], |gemm| [gemm.alpha as f32, gemm.beta as f32]);
        let inputs = [Input::new(buffers, 0, data_type)?, Input::new(buffers, 1, data_type)?];
        Ok(Self { inputs, output: Output::new(buffers, data_type, scalars)? })
    }
}

fn first_product(problem: &Problem) -> Result<Product> {
    products(problem).next().ok_or_else(|| unsupported(problem))
}

fn unsupported(problem: &Problem) -> Error {
    Error::Invalid(format!("the CPU solvers cannot run `{problem}`"))
}

/// The bytes for so many floats, at any alignment.
fn workspace_bytes(floats: usize) -> u64 {
    (floats as u64).saturating_add(1).saturating_mul(size_of::<f32>() as u64)
}

fn text<'a>(config: &'a Config, name: &str) -> Result<&'a str> {
    let value = config.get(name).and_then(Value::as_text);
    value.ok_or_else(|| Error::Invalid(format!("`{config}` has no word for `{name}`")))
}
