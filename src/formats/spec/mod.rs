//! Users' own kernels, described by a `kernel.toml` or a T1 file.
//!
//! Either is read as a [`Domain`], which says what to tune, and a [`Recipe`], which says how to
//! run it.

mod argument;
mod builder;
mod command;
mod domain;
mod element;
mod formula;
mod launch;
mod npy;
mod objective;
mod recipe;
mod source;
mod t1;
#[cfg(test)]
mod tests;
mod toml;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use builder::KernelSpecBuilder;
pub(crate) use command::CommandSpec;
#[cfg(feature = "fuzzing")]
pub(crate) use command::leading_time;
use domain::Domain;
use formula::Template;
use recipe::Recipe;

use super::text::node::Node;
use super::text::{decode, open, peek};
use crate::error::{Result, invalid, require};
use crate::{Harness, Problem, Solver, Solvers};

/// The most bytes in a spec or a source file.
const MAX_TEXT: usize = 16 << 20;

/// A kernel with its parameters, arguments, problems and reference.
///
/// ```no_run
/// let spec = finddb::KernelSpec::open("examples/softmax/kernel.toml")?;
/// let db = finddb::FindDb::builder().solvers(spec.solvers()).open()?;
/// for problem in spec.problems() {
///     println!("{problem}: {}", db.request(problem).search()?.config());
/// }
/// # Ok::<(), finddb::Error>(())
/// ```
#[derive(Clone)]
pub struct KernelSpec(Arc<Parts>);

struct Parts {
    domain: Domain,
    recipe: Recipe,
    version: u128,
}

impl KernelSpec {
    /// Reads a `kernel.toml` or a T1 file, and the files that it names. Every mistake that can be
    /// seen without a device is reported here.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = read_text(path)?;
        let (root, domain) = read_domain(path, &text)?;
        let folder = &folder_of(path)?;
        let recipe = match is_json(&text) {
            true => t1::recipe(&root, &domain, folder),
            false => toml::recipe(&root, &domain, folder, None),
        }?;
        Self::new(&root, domain, recipe)
    }

    /// Reads the text of a `kernel.toml`, whose file names are relative to the working directory.
    /// If `source` is given, it is the HIP or CUDA text of every kernel, and no source file is read.
    pub fn from_toml(text: &str, source: Option<&str>) -> Result<Self> {
        let tidy = |text: &str| with_line_feeds(text.strip_prefix('\u{feff}').unwrap_or(text));
        let mut root = Node::from_toml("spec", &tidy(text))?;
        if source.is_some() {
            root = builder::with_source_key(root)?;
        }
        Self::in_working_directory(&root, source.map(tidy).as_deref())
    }

    fn in_working_directory(root: &Node, source: Option<&str>) -> Result<Self> {
        let folder = std::env::current_dir();
        let folder = folder.map_err(|cause| invalid!("the working directory: {cause}"))?;
        let domain = toml::domain(root)?;
        let recipe = toml::recipe(root, &domain, &folder, source)?;
        Self::new(root, domain, recipe)
    }

    /// Starts a spec for the kernel of this name in `source`, which is HIP or CUDA text.
    pub fn builder(kernel: &str, source: &str) -> KernelSpecBuilder {
        KernelSpecBuilder::new(kernel, source)
    }

    fn new(root: &Node, mut domain: Domain, recipe: Recipe) -> Result<Self> {
        for step in &recipe.steps {
            domain.restrictions.extend(step.block_limit(&domain, &root.location)?);
        }
        let version = recipe.validate(&domain)?;
        Ok(Self(Arc::new(Parts { domain, recipe, version })))
    }

    /// Returns each problem of a spec with its number of configs, if they can be counted. This
    /// reads no other file, and ignores the restrictions that need a device.
    pub fn count_configs(path: impl AsRef<Path>) -> Result<Vec<(Problem, Option<u64>)>> {
        let path = path.as_ref();
        let (_, domain) = read_domain(path, &read_text(path)?)?;
        let count = |problem: &Problem| {
            domain.default_config(problem, None)?;
            let count = domain.space(problem, None).count();
            Ok((problem.clone(), count.map_err(|cause| domain.locate(problem, cause))?))
        };
        domain.problems.iter().map(count).collect()
    }

    /// The name of its solver, and the primitive of its problems.
    pub fn name(&self) -> &str {
        &self.0.domain.name
    }

    /// The problems that it lists. Its solver also takes others that have the same fields.
    pub fn problems(&self) -> &[Problem] {
        &self.0.domain.problems
    }

    /// Its solver and its harness.
    pub fn solvers(&self) -> Solvers<'static> {
        let Parts { domain, recipe, version } = &*self.0;
        let [a, b, c, d, e, f] = std::array::from_fn(|_| Arc::clone(&self.0));
        let mut solver = Solver::gpu(self.name(), move |problem, config, device| {
            a.recipe.program(&a.domain.scope(problem, config, Some(device))?)
        })
        .version(version.to_le_bytes())
        .dynamic(!recipe.steps.iter().any(|step| step.is_specialised(domain)))
        .applies(move |problem, _| b.domain.fields_of(problem).is_some())
        // The fixed space lets a handle that has cached this spec notice when its values change.
        .space(domain.params.clone())
        .space_with(move |problem, device| c.domain.space(problem, Some(device)))
        .workspace(move |problem, config| {
            d.recipe.workspace(&d.domain.scope(problem, config, None)?)
        });
        (solver.is_fully_versioned, solver.deterministic) = (true, recipe.deterministic);
        solver.range.clone_from(&domain.range);
        solver.output_params = recipe.output_params.clone().into();
        if let Some(objective) = recipe.objective.clone() {
            solver.objective = Some(Arc::new(move |problem, config, device, time_ms| {
                objective.score(&f.domain.scope(problem, config, Some(device))?, time_ms)
            }));
        }
        Solvers::new().with(solver).with_harness(self.name(), move |problem, device| {
            // A user's kernel may be called `gemm`, and built-in GEMMs must keep their own harness.
            if problem.fields().is_none() {
                return Harness::built_in(problem);
            }
            let default = e.domain.default_config(problem, Some(device))?;
            e.recipe.harness(&e.domain.scope(problem, &default, Some(device))?)
        })
    }
}

impl fmt::Debug for KernelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KernelSpec({})", self.name())
    }
}

/// Whether a file is meant as a spec, well written or not.
pub(crate) fn is_spec(path: &Path) -> bool {
    let start = || -> std::io::Result<String> {
        let mut text = decode(open(File::open(path)?)?)?;
        Ok(String::from_utf8_lossy(&peek(&mut text, 64 << 10)?).into_owned())
    };
    // Reading the start of a pipe would consume it.
    let Some(Ok(text)) = path.is_file().then(start) else { return false };
    let key = |line: &'_ str| {
        let key = line.split_once('=').map(|it| it.0).or_else(|| line.strip_prefix('['))?;
        Some(key.trim().trim_matches(['[', ']']).to_owned())
            .filter(|it| crate::space::is_identifier(it))
    };
    let mut lines = text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    let is_t1 =
        ["\"ConfigurationSpace\"", "\"KernelSpecification\""].iter().any(|it| text.contains(it));
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"))
        || (is_json(&text) && is_t1)
        || (lines.clone().next().and_then(key).is_some()
            && lines.any(|it| matches!(key(it).as_deref(), Some("kernel" | "command"))))
}

/// Returns an absolute path, since files are read again for each Search, perhaps from another
/// working directory.
fn folder_of(path: &Path) -> Result<PathBuf> {
    let whole = std::path::absolute(path).map_err(|e| invalid!("{}: {e}", path.display()))?;
    Ok(whole.parent().unwrap_or(&whole).to_owned())
}

fn is_json(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

fn read_domain(path: &Path, text: &str) -> Result<(Node, Domain)> {
    let name = path.display().to_string();
    let root =
        if is_json(text) { Node::from_json(&name, text) } else { Node::from_toml(&name, text) }?;
    let domain = if is_json(text) { t1::domain(&root) } else { toml::domain(&root) }?;
    Ok((root, domain))
}

fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| decode(open(file)?)?.take(MAX_TEXT as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| invalid!("cannot read {}: {error}", path.display()))?;
    let limit = MAX_TEXT >> 20;
    require!(bytes.len() <= MAX_TEXT, "{} is past the limit of {limit} MiB", path.display());
    Ok(with_line_feeds(&String::from_utf8_lossy(&bytes)))
}

fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Returns the bare function name, such as `scale` for `maths::scale<T>`.
fn function_name(kernel: &Node) -> Result<&str> {
    let plain = kernel.text()?.split(['<', '{']).next().unwrap_or_default();
    source::words(plain).next_back().ok_or_else(|| kernel.error("it names no function"))
}

/// Sets the include folders apart from the other options, since their files must be scanned.
fn split_options(
    nodes: &[Node],
    domain: &Domain,
    folder: &Path,
) -> Result<(Vec<Template>, Vec<PathBuf>)> {
    let (mut options, mut folders, mut nodes) = (Vec::new(), Vec::new(), nodes.iter());
    while let Some(node) = nodes.next() {
        let text = node.text()?;
        match text.strip_prefix("-I").or_else(|| text.strip_prefix("--include-path=")) {
            Some("") => folders.push(folder.join(nodes.next().map_or(Ok(""), Node::text)?)),
            Some(path) => folders.push(folder.join(path.trim())),
            None => {
                let reads_files = ["-include", "--include", "--pre-include", "-isystem", "-iquote"];
                let is_plain = !reads_files.iter().any(|start| text.starts_with(start));
                node.require(is_plain, "name headers by `#include`, and their folders by `-I`")?;
                options.push(Template::read(node, &domain.names)?);
            }
        }
    }
    Ok((options, folders))
}
