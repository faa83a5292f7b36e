//! What seven jobs cost at one size and at ten times that size: `cargo bench --bench growth [JOB]`.

#![expect(clippy::print_stdout, reason = "a benchmark reports by printing")]

use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Stdio};

use finddb::{DeviceChoice, Enforce, FindDb, FindMode, Problem, Settings, Solver, Solvers, Space};

/// Does a job of the given size in an empty folder. It returns milliseconds and megabytes.
type Job = fn(&Path, usize) -> [f64; 2];

const JOBS: [(&str, &str, usize, Job); 7] = [
    ("vacuum", "`vacuum` of one problem's pruned rows", 20_000, vacuum),
    ("show", "`show` of one problem's rows", 20_000, show),
    ("find", "`find` on lines of a log with 3 distinct calls", 100_000, find),
    ("retune", "One retune, after so many", 100, retune),
    ("guess", "One new shape in Fast mode, after so many", 100_000, guess),
    ("threads", "The same, from 32 threads", 100_000, threads),
    ("measure", "One new shape that is measured, after so many", 4_000, measure),
];

/// The processor time and the peak memory of the process, or of its children.
fn usage(of: libc::c_int) -> [f64; 2] {
    // SAFETY: zeros are a valid `rusage`, which the call fills.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(of, &raw mut usage);
        usage
    };
    let micros = [usage.ru_utime, usage.ru_stime].map(|it| it.tv_sec * 1_000_000 + it.tv_usec);
    [(micros[0] + micros[1]) as f64 / 1e3, usage.ru_maxrss as f64 / 1e3]
}

/// Runs the command. It does so through another process, whose only child it then is.
fn command(folder: &Path, arguments: &str) -> [f64; 2] {
    in_own_process(folder, &["command", arguments])
}

fn in_own_process(folder: &Path, arguments: &[&str]) -> [f64; 2] {
    let mut this = Command::new(std::env::current_exe().unwrap());
    let output = this.arg("--inner").args(arguments).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn write(path: &Path, lines: impl Iterator<Item = String>) {
    let mut file = BufWriter::new(std::fs::File::create(path).unwrap());
    lines.for_each(|line| writeln!(file, "{line}").unwrap());
}

fn import(folder: &Path, rows: usize) {
    let heading = "problem,device,solver,config,time_ms,workspace".to_owned();
    let rows = (1..=rows).map(|at| format!("op:n=1,gfx90a68,Tiled,X={at},{at},0"));
    write(&folder.join("rows.csv"), [heading].into_iter().chain(rows));
    command(folder, "db-admin import rows.csv");
}

fn vacuum(folder: &Path, rows: usize) -> [f64; 2] {
    import(folder, rows);
    command(folder, "db-admin prune --all");
    command(folder, "db-admin vacuum --keep 0s")
}

fn show(folder: &Path, rows: usize) -> [f64; 2] {
    import(folder, rows);
    command(folder, "db-admin show op:n=1")
}

fn find(folder: &Path, lines: usize) -> [f64; 2] {
    let keys = (0..lines).map(|at| format!("gemm-NN-{}x8x8-FP32", 8 << (at % 3)));
    write(&folder.join("model.log"), keys);
    command(folder, "find model.log")
}

/// Makes `count` look-ups of the sizes that `size` gives, split among `threads`. Returns the mean
/// cost of the last tenth, and how much the peak memory has risen since the opening.
fn host(
    folder: &Path,
    settings: Settings,
    count: usize,
    threads: usize,
    size: fn(usize) -> usize,
) -> [f64; 2] {
    let solver = Solver::timed("Tiled", |_, config| Ok(1.0 + f64::from(config.int::<u32>("X")?)));
    let solvers = Solvers::new().with(solver.space(Space::new().param("X", 0..20)).dynamic(true));
    let builder = FindDb::builder().ignore_environment().device(DeviceChoice::Cpu).solvers(solvers);
    let db = builder.store(folder.join("user.db")).open().unwrap();
    let problem = |size| Problem::new("op", [("size", size)]).unwrap();
    let [_, start_mb] = usage(libc::RUSAGE_SELF);
    db.request(&problem(0)).search().unwrap();
    let db = db.scoped(&settings);
    let look_up = |at| assert_eq!(db.find(&problem(size(at))).unwrap().config().to_string(), "X=0");
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
    let look_up_all = |all: Range<usize>| {
        pool.broadcast(|it| all.clone().skip(it.index()).step_by(threads).for_each(look_up));
    };
    look_up_all(0..count - count / 10);
    let [before, _] = usage(libc::RUSAGE_SELF);
    look_up_all(count - count / 10..count);
    let [after, peak_mb] = usage(libc::RUSAGE_SELF);
    [(after - before) / (count / 10) as f64, peak_mb - start_mb]
}

fn retune(folder: &Path, count: usize) -> [f64; 2] {
    host(folder, Settings::new().enforce(Enforce::SearchDbUpdate), count, 1, |_| 0)
}

fn guess(folder: &Path, count: usize) -> [f64; 2] {
    host(folder, Settings::new().mode(FindMode::Fast), count, 1, |at| at + 1)
}

fn threads(folder: &Path, count: usize) -> [f64; 2] {
    host(folder, Settings::new().mode(FindMode::Fast), count, 32, |at| at + 1)
}

fn measure(folder: &Path, count: usize) -> [f64; 2] {
    host(folder, Settings::new(), count, 1, |at| at + 1)
}

fn inner(name: &str, argument: &str) -> [f64; 2] {
    if let Some((.., job)) = JOBS.iter().find(|it| it.0 == name) {
        return job(".".as_ref(), argument.parse().unwrap());
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_finddb"));
    command.env_clear().env("FINDDB_DB", "user.db").env("FINDDB_DEVICE", "cpu");
    assert!(command.args(argument.split(' ')).stdout(Stdio::null()).status().unwrap().success());
    usage(libc::RUSAGE_CHILDREN)
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    if let [flag, name, argument] = &arguments[..]
        && flag == "--inner"
    {
        return println!("{:?}", inner(name, argument));
    }
    println!(
        "| Job | Size | Time (ms) | Memory (MB) | At ten times the size | Memory (MB) |\n{}|",
        "|---".repeat(6)
    );
    for (name, title, size, _) in JOBS {
        if arguments.is_empty() || arguments.iter().any(|it| it == name) {
            let cells = [size, 10 * size].map(|size| {
                let folder = tempfile::tempdir().unwrap();
                let [ms, mb] = in_own_process(folder.path(), &[name, &size.to_string()]);
                format!("{} | {mb:.0}", finddb::units::figure(Some(ms)))
            });
            println!("| {title} | {size} | {} |", cells.join(" | "));
        }
    }
}
