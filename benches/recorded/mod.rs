//! Recorded times, for the benchmarks that need no device.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use finddb::{Config, Space};
use rustix::time::{ClockId, clock_gettime};

/// Each data row's integer columns, and its time unless it failed.
pub type Table = Vec<(Config, Option<f64>)>;

/// The words on the command line, less the flag that `cargo bench` adds.
pub fn arguments() -> Vec<String> {
    std::env::args().skip(1).filter(|word| word != "--bench").collect()
}

/// The folder of data, which is the first argument.
pub fn data_folder() -> PathBuf {
    arguments().first().map_or("../shared/data", String::as_str).into()
}

pub fn read_text(path: &Path) -> Result<String> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut reader: Box<dyn Read> = match path.extension().and_then(|it| it.to_str()) {
        Some("xz") => Box::new(lzma_rust2::XzReader::new(file, true)),
        Some("bz2") => Box::new(bzip2::read::MultiBzDecoder::new(file)),
        _ => Box::new(file),
    };
    let mut text = String::new();
    reader.read_to_string(&mut text)?;
    Ok(text)
}

pub fn read_table(path: &Path) -> Result<Table> {
    let text = read_text(path)?;
    let mut lines = text.lines();
    let header = lines.next().context("the table is empty")?.split(',');
    let names: Vec<_> = header.take_while(|&name| name != "time_ms").collect();
    let row = |line: &str| {
        let mut cells = line.split(',');
        let values = cells.by_ref().take(names.len()).map(str::parse);
        let config = Config::new(names.iter().zip(values.collect::<Result<Vec<i64>, _>>()?));
        Ok((config, cells.next().and_then(|ms| ms.parse().ok())))
    };
    lines.map(row).collect()
}

/// The space of exactly a table's configs.
pub fn space_of(table: &Table) -> Result<Space> {
    let mut space = Space::new();
    for (name, _) in table.first().context("the table has no rows")?.0.iter() {
        let values = table.iter().map(|(config, _)| config.int::<i64>(name));
        space = space.param(name, values.collect::<Result<BTreeSet<_>, _>>()?);
    }
    let configs: HashSet<_> = table.iter().map(|(config, _)| config.clone()).collect();
    Ok(space.restrict_with(move |config| Ok(configs.contains(config))))
}

pub fn best_ms(times: impl IntoIterator<Item = Option<f64>>) -> f64 {
    times.into_iter().flatten().fold(f64::INFINITY, f64::min)
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The result of `work`, and the milliseconds of processor time that this thread spent on it.
pub fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let now_ms = || {
        let now = clock_gettime(ClockId::ThreadCPUTime);
        now.tv_sec as f64 * 1e3 + now.tv_nsec as f64 / 1e6
    };
    let start_ms = now_ms();
    (work(), now_ms() - start_ms)
}

pub fn describe_costs(mut costs_ms: Vec<f64>) -> String {
    costs_ms.sort_by(f64::total_cmp);
    let at = |percent: usize| costs_ms[(costs_ms.len() - 1) * percent / 100];
    format!("mean {:.3} ms, 99% under {:.3}, longest {:.3}", mean(&costs_ms), at(99), at(100))
}
