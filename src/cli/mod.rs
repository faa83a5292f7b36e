//! The `finddb` command. No other module prints.

mod admin;
mod campaign;
mod factory_flags;
mod find;
mod flags;
mod inputs;
mod lines;
mod listing;
mod output;
mod progress;
mod replay;
mod results;
mod run;
mod signals;
mod table;
mod tune;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::admin::Store;
use crate::{Builder, DeviceChoice, FindDb};

/// Finds the fastest correct way to run an operation on a device, and remembers it.
#[derive(Parser)]
#[command(name = "finddb", version)]
#[command(after_help = "Exit status: 0 done, 1 some problem has no answer, 2 error, 130 Ctrl-C.")]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Globals {
    /// The user store [default: $FINDDB_DB, else ~/.local/share/finddb/user.db]
    #[arg(long, global = true, value_name = "FILE")]
    db: Option<PathBuf>,
    /// A read-only store to look in as well; may be repeated
    #[arg(long, global = true, value_name = "FILE")]
    system_db: Vec<PathBuf>,
    /// A directory through which the user store exchanges results with other nodes
    #[arg(long, global = true, value_name = "DIR")]
    shared_dir: Option<PathBuf>,
    /// cpu, gpu, hip:N, cuda:N, or a recorded device such as MI300X or gfx942:304 [default: a GPU if any]
    #[arg(long, global = true)]
    device: Option<DeviceChoice>,
    /// Strict replay: answer only from the stores, and write nothing. A miss is an error
    #[arg(long, global = true)]
    strict: bool,
    /// Print JSON Lines in place of tables
    #[arg(long, global = true)]
    json: bool,
    /// Print every field that --json has, one on a line
    #[arg(long, global = true, conflicts_with = "json")]
    long: bool,
    /// Show no progress
    #[arg(long, short, global = true)]
    quiet: bool,
}

const TUNE_EXAMPLES: &str = "\
Examples:
  finddb tune gemm-NN-512x512x512-FP32        Tune one problem
  finddb tune model.log --budget 10m          Tune the problems of a log, for ten minutes
  finddb tune kernel.toml --evals 200         Try 200 configs of your own kernel
  finddb db-admin misses | finddb tune -      Tune what your programs asked for in vain";

const FIND_EXAMPLES: &str = "\
Examples:
  finddb find gemm-NN-512x512x512-FP32               Answer one problem, measuring if need be
  finddb find model.log --mode fast                  Answer from the stores, or guess
  finddb find model.log --mode fast --device MI300X  The same, for a device that is not here";

const FACTORY_HINT: &str = "Flags such as --type and --problem-size describe GEMMs. \
    `finddb problems --help` lists them.";

#[derive(Subcommand)]
enum Command {
    /// Run a Python program, with finddb in place of Triton's autotuner
    Run(run::Run),
    /// Search for the best config of each problem that has no finished Search
    #[command(before_help = TUNE_EXAMPLES, after_help = FACTORY_HINT, mut_args = factory_flags::hide)]
    Tune(tune::Tune),
    /// Look problems up, measuring as the find mode says
    #[command(before_help = FIND_EXAMPLES, after_help = FACTORY_HINT, mut_args = factory_flags::hide)]
    Find(find::Find),
    /// Tune a list on Slurm, as a job array, and merge the results
    Campaign(campaign::Campaign),
    /// Print the canonical key of each problem
    Problems(inputs::Workloads),
    /// Count the configs of each problem of a kernel's spec
    Space {
        /// A kernel.toml or a T1 file
        spec: PathBuf,
    },
    /// List the solvers of the device, or those that take a problem
    Solvers {
        /// List only the solvers that take a problem of this input
        #[arg(value_name = "INPUT")]
        input: Option<PathBuf>,
    },
    /// Print the kernel options in force
    KernelOptions(flags::KernelFlags),
    /// Run a Search on a table of recorded times
    Replay(replay::Replay),
    /// Inspect, exchange and maintain stores
    #[command(subcommand)]
    DbAdmin(admin::Admin),
}

/// How a command that met no error ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Status {
    Done = 0,
    /// Some problem has no answer.
    Gaps = 1,
    Interrupted = 130,
}

impl Globals {
    /// The stores and the device that the flags and the environment name.
    fn builder(&self) -> Builder {
        let mut builder = FindDb::builder().miopen_variables(true);
        builder = self.db.iter().fold(builder, Builder::store);
        builder = self.shared_dir.iter().fold(builder, Builder::shared_dir);
        builder = self.device.iter().cloned().fold(builder, Builder::device);
        if self.strict {
            builder = builder.strict(true);
        }
        if let Ok(executable) = executable() {
            builder = builder.worker(executable).driver_in_worker(true);
        }
        self.system_db.iter().fold(builder, Builder::system_store)
    }

    fn store(&self) -> Result<Store> {
        Ok(Store::open(self.builder())?)
    }
}

/// The script that stands for this command, where an interpreter runs it.
static SCRIPT: OnceLock<PathBuf> = OnceLock::new();

/// Finds the program that starts this command again. Use it in place of `current_exe`, which may be Python.
fn executable() -> std::io::Result<PathBuf> {
    SCRIPT.get().cloned().map_or_else(std::env::current_exe, Ok)
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    main_with(std::env::args_os().collect())
}

/// Runs the command inside an interpreter that `script` has started.
pub fn main_as(script: PathBuf, arguments: Vec<OsString>) -> ExitCode {
    let script = SCRIPT.get_or_init(|| script);
    main_with([script.into()].into_iter().chain(arguments).collect())
}

fn main_with(arguments: Vec<OsString>) -> ExitCode {
    if arguments.get(1).is_some_and(|argument| argument == "__worker") {
        return crate::serve_worker();
    }
    // This comes first, since a flag's value can draw a warning.
    progress::show_warnings();
    let Cli { mut globals, command } = Cli::parse_from(arguments);
    if globals.long {
        globals.json = true;
        output::show_json_as_fields();
    }
    let ending = signals::install().map_err(Into::into).and_then(|()| run(&globals, command));
    signals::yield_to_signal();
    match ending {
        Ok(status) => ExitCode::from(status as u8),
        // Whoever reads our output has seen enough.
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            progress::note(format_args!("error: {error:#}"));
            ExitCode::from(2)
        }
    }
}

fn run(globals: &Globals, command: Command) -> Result<Status> {
    let done = |()| Status::Done;
    match command {
        Command::Run(run) => run.run(globals),
        Command::Tune(tune) => tune.run(globals),
        Command::Find(find) => find.run(globals),
        Command::Campaign(campaign) => campaign.run(globals),
        Command::Problems(inputs) => listing::problems(globals, &inputs).map(done),
        Command::Space { spec } => listing::space(globals, &spec).map(done),
        Command::Solvers { input } => listing::solvers(globals, input).map(done),
        Command::KernelOptions(flags) => listing::kernel_options(globals, &flags).map(done),
        Command::Replay(replay) => replay.run(globals),
        Command::DbAdmin(admin) => admin.run(globals),
    }
}
