//! 16-bit GEMMs and channels-last convolutions on a persistent grid, with specialised warps.

use super::boxes::{Operand, Product, Products};
use super::fold::folded;
use super::teams::{self, Teams};
use crate::builtin::gpu::code::{LaunchPlan, PERSISTENT, Types, aligned, divisor};
use crate::builtin::gpu::conv::geometry::ConvGeometry;
use crate::builtin::gpu::gemm::contraction::{A, Axis, B, C, Contraction, Digit, FastAxis};
use crate::builtin::gpu::gemm::engine::Engine;
use crate::builtin::gpu::gemm::epilogue::KernelEpilogue;
use crate::builtin::gpu::planned;
use crate::builtin::gpu::shortlist::TypedConfig;
use crate::gemm::Feature;
use crate::{Arg, Config, DataType, Error, Launch, Problem, Result, Solver};

/// Change this whenever a config's result or speed changes. See `Solver::revision`.
const REVISION: u64 = 0x91c4_7a0d_3be8_52f6;

/// The sums that a thread of the split-K reduction adds up at once. A line has a multiple of this.
const RUN: u64 = 4;

pub(crate) fn solvers() -> [Solver<'static>; 2] {
    [(Problem::CONV, "ConvPersistent"), (Problem::GEMM, "GemmPersistent")].map(
        |(primitive, name)| {
            planned(name, REVISION, lower, teams::space, plan).applies(move |problem, device| {
                let has_engine = |it: Products| Engine::Wgmma.rate(it.types, device).is_some();
                problem.primitive() == primitive && lower(problem).is_some_and(has_engine)
            })
        },
    )
}

fn lower(problem: &Problem) -> Option<Products> {
    if let Some(conv) = ConvGeometry::of(problem) {
        return folded(&conv).or_else(|| Products::of_conv(&conv, &[0, 1, 2].map(Arg::Buffer)));
    }
    let is_supported =
        problem.unsupported_feature(&[Feature::MixedTypes, Feature::SeparateD]).is_none();
    Products::of_gemm(problem.as_gemm().filter(|_| is_supported)?)
}

fn plan(products: Products, config: &Config) -> Result<LaunchPlan> {
    let Products { types, result_type, alpha, start: mut plan, all, end } = products;
    let (teams, offset) = (Teams::read(config)?, aligned(plan.workspace));
    if !teams.fits() {
        return Err(Error::Invalid(format!("`{config}` does not fit the device")));
    }
    for mut product in all {
        let [slices, _] = teams.slices(&product);
        if slices == 1 {
            plan.launches.push(launch(&product, teams, types, result_type, alpha));
            continue;
        }
        let too_large = || Error::Invalid(format!("{config} has too many partial sums"));
        let partials = partials(&product, slices, offset).ok_or_else(too_large)?;
        let result = std::mem::replace(&mut product.operands[C], partials);
        let sums = as_contraction(&result, types);
        let epilogue = KernelEpilogue::plain(result.memory, result_type, [alpha, 0.0]);
        plan.reserve(offset + slices * sums.outputs() * DataType::F32.size());
        plan.launches.extend([
            launch(&product, teams, types, DataType::F32, 1.0),
            epilogue.finish_in_runs(&sums, slices, Arg::Workspace(offset), RUN).starting_early(),
        ]);
    }
    plan.launches.extend(end);
    Ok(plan)
}

/// The packed sums of each slice, which follow each other like further members of the batch.
fn partials(product: &Product, slices: u64, offset: u64) -> Option<Operand> {
    let [width, taps, lines] = [0, 1, 2].map(|axis| product.operands[C].map.axes[axis][0]);
    let layers = [product.batch * slices, width * taps * lines];
    let axes = [[width, 1], [taps, width], [lines, width * taps], layers];
    Operand::tiled(Arg::Workspace(offset), DataType::F32, 0, axes)
}

/// Describes a tiled result as the split-K reduction takes it.
fn as_contraction(Operand { map, .. }: &Operand, types: Types) -> Contraction {
    let [width, taps, lines, batch] =
        [0, 1, 2, 3].map(|axis| Digit::new(map.axes[axis][0], [0, 0, map.axes[axis][1]]));
    let reach = map.axes.iter().map(|[size, stride]| (size - 1) * stride).sum::<u64>();
    let digits = [width, lines, Digit::ONE, batch];
    let plain = Contraction::plain(types.counting(map.offset + reach), digits, FastAxis::M);
    Contraction { m: Axis::new([width, taps]), origin: [0, 0, map.offset, 0], ..plain }
}

fn launch(product: &Product, teams: Teams, types: Types, out: DataType, alpha: f64) -> Launch {
    let Product { operands, along_k, gaps, batch } = product;
    let flags = [
        ("A_ALONG_K", along_k[A]),
        ("B_ALONG_K", along_k[B]),
        ("A_IM2COL", operands[A].is_im2col()),
        ("B_IM2COL", operands[B].is_im2col()),
        ("C_IM2COL", operands[C].is_im2col()),
        ("GAPS", product.has_gaps()),
        ("PLAIN_K", true),
        ("PADDED", false),
    ];
    let macros = teams.macros(product).into_iter().chain(flags.map(|(name, it)| (name, it.into())));
    let kernel = Engine::Wgmma.define(types.kernel(&PERSISTENT).define("OUT", out), types);
    let kernel = macros.fold(kernel, |it, (name, value)| it.define(name, value));

    let ([down, across], [slices, depth]) = (teams.pieces(product), teams.slices(product));
    let count = down * across * batch * slices;
    let mut work = [down, down * across, *batch].map(divisor).concat();
    work.extend([across, count, depth, product.sizes()[2]]);
    work.extend(operands.iter().flat_map(Operand::words).chain(gaps.words()));
    let memory = operands.iter().map(|it| it.memory.clone());
    let args = memory.chain([types.indices(&work), types.scalar(alpha)]).collect();
    let [blocks, threads] = [count.min(teams.clusters()) * teams.cluster(), teams.threads()];
    let launch = Launch::new(kernel, [blocks as u32, 1, 1], [threads as u32, 1, 1], args);
    Launch { maps: operands.iter().map(|it| it.map.clone()).collect(), ..launch }
        .shared_memory(teams.shared_memory(product) as u32)
        .cluster(teams.cluster() as u32)
        .starting_early()
}
