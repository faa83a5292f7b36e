//! How well other MoE files guide a Search: `cargo bench --bench priors FOLDER`.
//!
//! The folder holds vLLM's and SGLang's files. Some are left out, and the rest are imported. For
//! entries of the former, the benchmark looks for the file's config among a Search's first
//! proposals, which are made before any result is in.

#![expect(clippy::print_stdout, reason = "a benchmark reports by printing")]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use finddb::admin::{ImportOptions, Store};
use finddb::{
    Builder, Config, DeviceChoice, Explorer, FindDb, ModelBased, Problem, Result, Settings, Solver,
    Solvers, Space, Start, Strategy,
};
use itertools::Itertools;

const DEVICES: [&str; 3] = ["NVIDIA_H100_80GB_HBM3", "NVIDIA_H200", "NVIDIA_B200"];
const FOLDS: usize = 4;
const PROPOSALS: [usize; 3] = [1, 5, 20];
/// Every fifth entry is judged. Most files have 18, so all token counts take their turn.
const STRIDE: usize = 5;
const PARAMETERS: [(&str, &[u32]); 6] = [
    ("BLOCK_SIZE_M", &[16, 32, 64, 128, 256]),
    ("BLOCK_SIZE_N", &[32, 64, 128, 256]),
    ("BLOCK_SIZE_K", &[64, 128, 256]),
    ("GROUP_SIZE_M", &[1, 16, 32, 64]),
    ("num_warps", &[4, 8]),
    ("num_stages", &[2, 3, 4, 5]),
];

/// Keeps the default strategy's first proposals.
#[derive(Default)]
struct Openings(Mutex<Vec<Config>>);

impl Strategy for Openings {
    fn start(&self, start: Start<'_>) -> Result<Box<dyn Explorer>> {
        let mut explorer = ModelBased.start(start)?;
        let proposals = (0..PROPOSALS[2]).map(|_| explorer.propose());
        *self.0.lock().unwrap() = proposals.flatten_ok().try_collect()?;
        Ok(explorer)
    }
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|it| it.unwrap().path()).sorted();
    let files = paths.flat_map(|it| if it.is_dir() { files_below(&it) } else { vec![it] });
    files.filter(|it| name(it).starts_with("E=")).collect()
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

fn is_for(path: &Path, device: &str) -> bool {
    [",", ".json", "_down"].iter().any(|end| name(path).contains(&format!("={device}{end}")))
}

/// Imports the files. Those of the device are stored as this machine's own.
fn imported(folder: &Path, files: &[&PathBuf], device: &str) -> Result<Builder> {
    let builder = FindDb::builder().ignore_environment().device(DeviceChoice::Cpu);
    let builder = builder.store(folder.join("user.db"));
    let (own, others): (Vec<&PathBuf>, Vec<_>) = files.iter().partition(|it| is_for(it, device));
    for (files, device) in [(own, Some(DeviceChoice::Cpu)), (others, None)] {
        if !files.is_empty() {
            let options = ImportOptions { device, ..ImportOptions::default() };
            Store::open(builder.clone())?.import(&files, &options)?;
        }
    }
    Ok(builder)
}

/// Returns the files' entries whose configs lie in the space.
fn entries(files: &[&PathBuf], space: &Space) -> Result<BTreeMap<String, Config>> {
    let (folder, mut entries) = (tempfile::tempdir().unwrap(), BTreeMap::new());
    imported(folder.path(), files, "")?.open()?.each_row(|row| {
        let config = Config::from_text(row.config.unwrap_or_default());
        let values = PARAMETERS.map(|(name, _)| Some((name, config.get(name)?.clone())));
        let values = values.into_iter().collect::<Option<Vec<_>>>();
        let config = values.map(Config::new).filter(|it| space.contains(it));
        entries.extend(config.map(|it| (row.problem.to_owned(), it)));
    })?;
    Ok(entries)
}

fn main() -> Result<()> {
    let folder = std::env::args().skip(1).find(|it| !it.starts_with('-'));
    let files = files_below(Path::new(&folder.expect("name the folder of the files")));
    let space = PARAMETERS.iter().fold(Space::new(), |all, it| all.param(it.0, it.1.to_vec()));
    let solvers = Solvers::new().with(Solver::timed("moe", |_, _| Ok(1.0)).space(space.clone()));
    println!("| Imported | Entries | Config in the first 1, 5, 20 | Tile in the first 1, 5, 20 |");
    println!("{}|", "|---".repeat(4));
    for case in ["Nothing", "Other devices", "Other devices, and this one's other layers"] {
        let mut places = Vec::new();
        for (device, fold) in DEVICES.into_iter().cartesian_product(0..FOLDS) {
            // The files of one layer are left out together, whatever their type and host.
            let layer = |it: &'_ PathBuf| name(it).split(",device").next().map(String::from);
            let own = files.iter().filter(|it| is_for(it, device));
            let layers = own.clone().map(layer).sorted().dedup().skip(fold).step_by(FOLDS);
            let layers = layers.collect_vec();
            let judged = own.filter(|it| layers.contains(&layer(it))).collect_vec();
            let known = files.iter().filter(|it| match case {
                "Nothing" => false,
                "Other devices" => !is_for(it, device),
                _ => !judged.contains(it),
            });
            let folder = tempfile::tempdir().unwrap();
            let builder = imported(folder.path(), &known.collect_vec(), device)?;
            let db = builder.solvers(solvers.clone()).settings(Settings::new().evals(1)).open()?;
            for (key, wanted) in entries(&judged, &space)?.into_iter().step_by(STRIDE) {
                // A tuned layer also has fields that no file's name gives.
                let problem: Problem = format!("{key},hidden=4096").parse()?;
                let openings = Openings::default();
                db.request(&problem).strategy(&openings).search()?;
                let openings = openings.0.into_inner().unwrap();
                places.push([PARAMETERS.len(), 3].map(|count| {
                    let names = || PARAMETERS[..count].iter().map(|it| it.0);
                    openings.iter().position(|it| names().all(|by| it.get(by) == wanted.get(by)))
                }));
            }
        }
        let shares = [0, 1].map(|of| {
            let found =
                |most| places.iter().filter(|it| it[of].is_some_and(|at| at < most)).count();
            PROPOSALS.map(|most| format!("{}%", 100 * found(most) / places.len())).join(", ")
        });
        println!("| {case} | {} | {} |", places.len(), shares.join(" | "));
    }
    Ok(())
}
