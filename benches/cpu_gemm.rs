//! Tuned fp32 GEMM on the CPU beside the `matrixmultiply` crate, on the same threads and buffers.
//!
//! `cargo bench --bench cpu_gemm [-- MxNxK...]`. Under `taskset -c 0`, both use one thread.
#![allow(clippy::print_stdout)]

use std::time::{Duration, Instant};

use finddb::{CpuBuffers, DeviceChoice, FindDb, Problem, Result};

const SHAPES: [&str; 6] = [
    "256x256x256",
    "1024x1024x1024",
    "4096x16x1024",
    "16x4096x1024",
    "64x64x16384",
    "1024x1024x32",
];
/// The two take turns for this long, so that a busy machine slows both.
const SPAN: Duration = Duration::from_secs(3);

fn main() -> Result<()> {
    let db = FindDb::builder().in_memory().device(DeviceChoice::Cpu).open()?;
    // The crate uses four at most.
    let threads = db.device().target.units;
    assert!(
        threads <= 4,
        "matrixmultiply cannot use {threads} threads: run under `taskset -c 0-3`"
    );
    // SAFETY: no other thread exists yet.
    unsafe { std::env::set_var("MATMUL_NUM_THREADS", threads.to_string()) };

    let given: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let shapes = if given.is_empty() { SHAPES.map(String::from).to_vec() } else { given };
    println!("{}, {threads} threads; GFLOP/s of the median run", db.device().name);
    println!("{:>16} {:>8} {:>15} {:>6}  winner", "M x N x K", "finddb", "matrixmultiply", "ratio");
    shapes.iter().try_for_each(|shape| compare(&db, shape))
}

fn compare(db: &FindDb, shape: &str) -> Result<()> {
    let problem: Problem = format!("gemm-NN-{shape}-FP32").parse()?;
    let answer = db.request(&problem).search()?;
    let (plan, gemm) = (db.plan(&problem, &answer)?, &problem.gemms()[0]);
    let [m, n, k] = [gemm.m, gemm.n, gemm.k].map(|size| size as usize);
    let mut random = fastrand::Rng::with_seed(1);
    let [a, b, mut ours, mut theirs] = [m * k, k * n, m * n, m * n]
        .map(|count| (0..count).map(|_| random.f32() - 0.5).collect::<Vec<_>>());
    let mut workspace = vec![0u8; plan.workspace() as usize];

    let (mut times, start) = ([Vec::new(), Vec::new()], Instant::now());
    while start.elapsed() < SPAN || times[0].len() < 20 {
        // Several runs in a row, so that each finds its own threads awake and its data cached.
        for _ in 0..5 {
            let buffers = CpuBuffers::new().with_input(&a).with_input(&b).with_output(&mut ours);
            let began = Instant::now();
            plan.run(buffers.with_workspace(&mut workspace))?;
            times[0].push(began.elapsed());
        }
        for _ in 0..5 {
            let (rows, depth, began) = (m as isize, k as isize, Instant::now());
            let (a, b, c) = (a.as_ptr(), b.as_ptr(), theirs.as_mut_ptr());
            // SAFETY: the three are column-major matrices of these sizes.
            unsafe {
                matrixmultiply::sgemm(m, k, n, 1.0, a, 1, rows, b, 1, depth, 0.0, c, 1, rows)
            };
            times[1].push(began.elapsed());
        }
    }
    let allowed = 1e-6 * k as f32;
    assert!(ours.iter().zip(&theirs).all(|(x, y)| (x - y).abs() <= allowed), "the results differ");

    let [ours, theirs] = times.map(|mut times| {
        times.sort();
        problem.flops().unwrap_or(0.0) / times[times.len() / 2].as_secs_f64() / 1e9
    });
    let (ratio, solver, config) = (ours / theirs, answer.solver(), answer.config());
    println!("{shape:>16} {ours:>8.1} {theirs:>15.1} {ratio:>6.2}  {solver} {config}");
    Ok(())
}
