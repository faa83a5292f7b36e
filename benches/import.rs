//! A find-db in finddb, beside loading its text into a hash map as MIOpen does in every process:
//! `cargo bench --bench import -- FIND_DB [TIMES]`. Each figure comes from new processes.

#![expect(clippy::print_stdout, reason = "a benchmark reports by printing")]

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use finddb::{FindDb, FindMode, Problem, Settings};

const DEVICE: &str = "gfx90a68";
const LOOKUPS: usize = 21;

/// What a process cost.
struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    megabytes: f64,
    stdout: String,
}

#[expect(clippy::zombie_processes, reason = "wait4 reaps it, and gives its peak memory")]
fn run(command: &mut Command) -> Result<Cost> {
    let (start, mut stdout) = (Instant::now(), String::new());
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().context("no pipe")?.read_to_string(&mut stdout)?;
    // SAFETY: `rusage` is plain numbers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to locals.
    let reaped = unsafe { libc::wait4(child.id().cast_signed(), &mut status, 0, &mut usage) };
    ensure!(reaped > 0 && status == 0, "{command:?} failed");
    let times = [usage.ru_utime, usage.ru_stime];
    Ok(Cost {
        seconds: start.elapsed().as_secs_f64(),
        cpu_seconds: times.iter().map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6).sum(),
        megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6,
        stdout,
    })
}

fn admin(store: &Path, command: &str, file: &Path) -> Result<Cost> {
    let mut finddb = Command::new(env!("CARGO_BIN_EXE_finddb"));
    run(finddb.arg("--db").arg(store).args(["--json", "db-admin", command]).arg(file))
}

/// Runs [`time_in_this_process`] in a new one, and gives its seconds and its processor seconds.
fn timed(what: &str, file: &Path, key: &str) -> Result<(f64, f64)> {
    let cost = run(Command::new(std::env::current_exe()?).args(["--time", what, key]).arg(file))?;
    Ok((cost.stdout.trim().parse()?, cost.cpu_seconds))
}

fn time_in_this_process(what: &str, key: &str, file: &Path) -> Result<()> {
    let start = Instant::now();
    if what == "text" {
        let mut map = HashMap::new();
        for line in BufReader::new(File::open(file)?).lines() {
            let line = line?;
            let (key, value) = line.split_once('=').context("a line has no key")?;
            map.entry(key.to_owned()).or_insert_with(|| value.to_owned());
        }
        ensure!(map.contains_key(key));
        println!("{}", start.elapsed().as_secs_f64());
        std::process::exit(0);
    }
    let builder = FindDb::builder().ignore_environment().device(DEVICE.parse()?);
    let builder = match what {
        "pack" => builder.store(file.with_extension("none")).system_store(file),
        _ => builder.store(file),
    };
    let db = builder.settings(Settings::new().mode(FindMode::Fast)).open()?;
    let answer = db.find(&key.parse::<Problem>()?)?;
    println!("{}", start.elapsed().as_secs_f64());
    ensure!(answer.time_ms().is_some(), "{key} was not found");
    Ok(())
}

/// Writes the text `times` over, each copy with other batch sizes. Gives keys from all over it.
fn write_text(from: &Path, to: &Path, times: u32) -> Result<Vec<String>> {
    let (mut out, mut keys) = (BufWriter::new(File::create(to)?), Vec::new());
    let (mut rng, mut seen) = (fastrand::Rng::with_seed(0), 0);
    for copy in 0..times {
        let source: Box<dyn Read> = match from.extension().is_some_and(|it| it == "bz2") {
            true => Box::new(bzip2::read::MultiBzDecoder::new(File::open(from)?)),
            false => Box::new(File::open(from)?),
        };
        for line in BufReader::new(source).lines() {
            let line = line?;
            let (key, value) = line.split_once('=').context("a line has no key")?;
            let mut fields: Vec<_> = key.split('-').map(String::from).collect();
            let batch = if fields[3].contains('x') { 7 } else { 9 };
            fields[batch] = (fields[batch].parse::<u32>()? + 4099 * copy).to_string();
            let key = fields.join("-");
            writeln!(out, "{key}={value}")?;
            seen += 1;
            if rng.usize(..seen) < LOOKUPS && !value.contains(":0.0,") {
                keys.push(key);
                if keys.len() > LOOKUPS {
                    keys.swap_remove(rng.usize(..LOOKUPS));
                }
            }
        }
    }
    out.flush()?;
    Ok(keys)
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn measure(source: &Path, times: u32) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [text, store, pack] =
        [&format!("{DEVICE}.HIP.fdb.txt"), "user.db", "pack.db"].map(|it| folder.path().join(it));
    let keys = write_text(source, &text, times)?;
    let size = |path: &Path| path.metadata().map(|it| it.len() as f64 / 1e6);

    let import = admin(&store, "import", &text)?;
    let added = serde_json::from_str::<serde_json::Value>(&import.stdout)?["added"].take();
    let loads =
        keys[..5].iter().map(|key| timed("text", &text, key)).collect::<Result<Vec<_>>>()?;
    let (load, load_cpu) =
        (median(loads.iter().map(|it| it.0)), median(loads.iter().map(|it| it.1)));
    println!("{added} entries, {:.1} MB of text", size(&text)?);
    println!("  hash map: {load:.3} s ({load_cpu:.3} s of CPU)");
    let Cost { seconds, cpu_seconds, megabytes, .. } = import;
    println!(
        "  import: {seconds:.2} s, {:.1} times that ({cpu_seconds:.2} s of CPU, {:.1} times), \
         {megabytes:.0} MB of memory",
        seconds / load,
        cpu_seconds / load_cpu,
    );
    admin(&store, "pack", &pack)?;
    for (what, file) in [("store", &store), ("pack", &pack)] {
        // The text is in the system's cache too, having just been read.
        std::io::copy(&mut BufReader::new(File::open(file)?), &mut std::io::sink())?;
        let firsts = keys.iter().map(|key| Ok(timed(what, file, key)?.0));
        let first = median(firsts.collect::<Result<Vec<_>>>()?);
        println!(
            "  {what}: {:.1} MB, open and first look-up {:.3} ms, {:.0} times faster",
            size(file)?,
            first * 1e3,
            load / first
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--time", what, key, file] => time_in_this_process(what, key, file.as_ref()),
        [source] => [1, 10].into_iter().try_for_each(|times| measure(source.as_ref(), times)),
        [source, times] => measure(source.as_ref(), times.parse()?),
        _ => {
            println!("name a find-db: cargo bench --bench import -- gfx90a68.HIP.fdb.txt.bz2");
            Ok(())
        }
    }
}
