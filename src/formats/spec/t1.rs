//! The T1 input format of Kernel Tuner and KTT.

use std::path::Path;

use itertools::Itertools;

use super::argument::{Argument, Fill, Kind};
use super::domain::Domain;
use super::formula::{Formula, Template};
use super::launch::{Code, Step};
use super::objective::{Objective, output_params};
use super::recipe::{Recipe, ReferenceKind};
use super::source::Source;
use super::{function_name, split_options};
use crate::formats::text::node::Node;
use crate::{Compare, Config, Result, Role};

const AXES: [&str; 3] = ["x", "y", "z"];
const KERNEL_KEYS: &[&str] = &[
    "Language",
    "CompilerOptions",
    "KernelName",
    "KernelFile",
    "GlobalSizeType",
    "GlobalSize",
    "LocalSize",
    "GridDivX",
    "GridDivY",
    "GridDivZ",
    "ProblemSize",
    "SharedMemory",
    "Arguments",
    "ReferenceArguments",
    "Objective",
    "OutputsDependOn",
];
/// These keys cannot change what a config computes. Any other key might, and so is refused.
const IDLE_KERNEL_KEYS: &[&str] =
    &["BenchmarkName", "Device", "Profiling", "SimulationInput", "Stream", "Misc"];
const ARGUMENT_KEYS: &[&str] = &[
    "Name",
    "Type",
    "TypeSize",
    "Size",
    "FillType",
    "FillValue",
    "RandomSeed",
    "AccessType",
    "MemoryType",
    "MemType",
    "Output",
];

pub(super) fn domain(root: &Node) -> Result<Domain> {
    let (kernel, space) = (root.need("KernelSpecification")?, root.need("ConfigurationSpace")?);
    let sizes = kernel.list("ProblemSize");
    kernel.location.require(sizes.len() <= AXES.len(), "`ProblemSize` has over three extents")?;
    let fields = AXES
        .into_iter()
        .zip(sizes)
        .filter_map(|(axis, size)| Some((format!("problem_size_{axis}"), whole_number(size)?)));
    let name = function_name(kernel.need("KernelName")?)?;
    let mut domain = Domain::new(&root.location, name, &[(&kernel.location, Config::new(fields))])?;
    for param in space.need("TuningParameters")?.items() {
        let name = param.need("Name")?.text()?;
        domain.add_param(name, param.need("Values")?)?;
        // Kernel Tuner never reads a default, so real files have some that cannot be used.
        let default = param.list("Default").first().map(|it| domain.add_default(name, it));
        if let Some(Err(error)) = default {
            log::warn!("{error}");
        }
    }
    for condition in space.list("Conditions") {
        domain.add_restriction(condition.need("Expression")?)?;
    }
    Ok(domain)
}

pub(super) fn recipe(root: &Node, domain: &Domain, folder: &Path) -> Result<Recipe> {
    let kernel = root.need("KernelSpecification")?;
    if let Some(language) = kernel.get("Language") {
        let is_known =
            ["cuda", "hip", "cupy", "nvcuda"].contains(&&*language.text()?.to_lowercase());
        language.location.require(is_known, format!("finddb runs HIP and CUDA, not {language}"))?;
    }
    for (key, flag) in [("Budget", "--evals or --budget"), ("Search", "--strategy")] {
        if let Some(node) = root.get(key) {
            log::warn!("{}", node.error(format!("it has no effect: use {flag}")));
        }
    }
    let file = kernel.need("KernelFile")?;
    kernel.allow_keys(&[KERNEL_KEYS, IDLE_KERNEL_KEYS])?;
    if let Some(node) = kernel.list("ReferenceArguments").first() {
        let cause = "`ReferenceArguments` are not read: give the reference in a kernel.toml";
        return Err(node.error(cause));
    }
    let reader = Reader { kernel, domain };
    let listed = kernel.need("Arguments")?.items();
    let arguments = listed.iter().enumerate().map(|(at, it)| reader.argument(at, it));
    let arguments: Vec<_> = arguments.try_collect()?;
    let (options, folders) = split_options(kernel.list("CompilerOptions"), domain, folder)?;
    let source = Source::read(file, folder, &folders, &domain.params)?;

    let block = [reader.block(0)?, reader.block(1)?, reader.block(2)?];
    let grid = (0..3).map(|axis| reader.grid(axis, &block[axis])).collect::<Result<Vec<_>>>()?;
    let mut defines = vec![("kernel_tuner".to_owned(), reader.parse("1", kernel)?)];
    let grid_sizes = AXES.map(|axis| format!("grid_size_{axis}")).into_iter().zip(grid.clone());
    let block_sizes = AXES.map(|axis| format!("block_size_{axis}")).into_iter().zip(block.clone());
    // A size is defined only if the source uses it, since each new value forces a compilation.
    defines.extend(
        grid_sizes
            .chain(block_sizes)
            .filter(|(name, _)| source.mentions(name) && !domain.names.contains(name)),
    );
    let step = Step {
        kernel: Template::read(kernel.need("KernelName")?, &domain.names)?,
        code: Code::Source(source),
        grid,
        block: block.into(),
        shared_memory: kernel.get("SharedMemory").map(|it| reader.formula(it)).transpose()?,
        cluster: None,
        defines,
        options,
        arguments: listed.iter().positions(|it| !is_symbol(it)).collect(),
    };
    let is_checked = arguments.iter().any(Argument::is_written);
    // Results from before constant memory was filled were checked on zeros, and must not be kept.
    let mark = if arguments.iter().any(|it| it.is_constant) { " constant" } else { "" };
    let reference = if is_checked { ReferenceKind::Witnesses } else { ReferenceKind::None };
    let objective = |node: &Node| Objective::new(&reader.expanded(node.text()?)?, node, domain);
    Ok(Recipe {
        folder: folder.to_owned(),
        arguments,
        steps: vec![step],
        reducing: Vec::new(),
        objective: kernel.get("Objective").map(objective).transpose()?,
        output_params: output_params(kernel.list("OutputsDependOn"), domain, &reference)?,
        reference,
        tolerance: None,
        deterministic: None,
        canonical_text: kernel.canonical_text(&["ProblemSize"])
            + &reader.extents()?.join(",")
            + mark,
    })
}

fn is_symbol(argument: &Node) -> bool {
    argument.get("MemoryType").is_some_and(|it| it.text() == Ok("Symbol"))
}

/// Reads a whole number that is written as `100`, `100.0` or `"100"`.
fn whole_number(node: &Node) -> Option<i64> {
    let number: f64 = node.scalar().ok()?.to_string().trim().parse().ok()?;
    (number.fract() == 0.0).then_some(number as i64)
}

struct Reader<'a> {
    kernel: &'a Node,
    domain: &'a Domain,
}

impl Reader<'_> {
    /// The entries of `ProblemSize` as expressions. A number is a field of the problem.
    fn extents(&self) -> Result<Vec<String>> {
        let extents = AXES.into_iter().zip(self.kernel.list("ProblemSize")).map(|(axis, size)| {
            Ok(match whole_number(size) {
                Some(_) => format!("problem_size_{axis}"),
                None => format!("({})", size.scalar()?),
            })
        });
        extents.collect()
    }

    /// Replaces each `ProblemSize[axis]` in an expression.
    fn expanded(&self, text: &str) -> Result<String> {
        let mut text = text.to_owned();
        for (axis, extent) in self.extents()?.iter().enumerate() {
            text = text.replace(&format!("ProblemSize[{axis}]"), extent);
        }
        Ok(text)
    }

    fn parse(&self, text: &str, at: &Node) -> Result<Formula> {
        Formula::parse(&self.expanded(text)?, &at.location, &self.domain.names)
    }

    fn formula(&self, node: &Node) -> Result<Formula> {
        match node.text() {
            Ok(text) => self.parse(text, node),
            Err(_) => Formula::read(node, &[]),
        }
    }

    fn along(&self, key: &str, axis: usize) -> Option<&Node> {
        self.kernel.get(key)?.get(&AXES[axis].to_uppercase())
    }

    fn block_param(&self, axis: usize) -> Option<String> {
        Some(format!("block_size_{}", AXES[axis])).filter(|name| self.domain.names.contains(name))
    }

    /// Kernel Tuner goes by the parameters' names alone, and other tuners by `LocalSize`.
    fn block(&self, axis: usize) -> Result<Formula> {
        match (self.block_param(axis), self.along("LocalSize", axis)) {
            (Some(name), _) => self.parse(&name, self.kernel),
            (None, Some(node)) if node.text() != Ok(&format!("block_size_{}", AXES[axis])) => {
                self.formula(node)
            }
            _ => self.parse(if axis == 0 { "256" } else { "1" }, self.kernel),
        }
    }

    fn grid(&self, axis: usize, block: &Formula) -> Result<Formula> {
        let Some(sizes) = self.kernel.get("ProblemSize") else {
            self.kernel.need("GlobalSize")?;
            let Some(node) = self.along("GlobalSize", axis) else {
                return self.parse("1", self.kernel);
            };
            let counts_blocks = self.kernel.need("GlobalSizeType")?.text()? != "OpenCL";
            let divisor = if counts_blocks { "1".into() } else { block.expr.to_string() };
            return self.parse(&format!("ceil(({}) / ({divisor}))", node.scalar()?), node);
        };
        let extent = self.extents()?.get(axis).cloned().unwrap_or("1".into());
        let given = self.kernel.get(&format!("GridDiv{}", AXES[axis].to_uppercase()));
        let divisor = |node: &Node| Ok(format!("({})", node.scalar()?));
        let divisors: Vec<String> = match given {
            Some(list) => list.items().iter().map(divisor).collect::<Result<_>>()?,
            None => self.block_param(axis).into_iter().collect(),
        };
        let divisor = if divisors.is_empty() { "1".into() } else { divisors.join(" * ") };
        self.parse(&format!("ceil({extent} / ({divisor}))"), given.unwrap_or(sizes))
    }

    fn argument(&self, position: usize, node: &Node) -> Result<Argument> {
        let word = |key| node.get(key).map(Node::text).transpose();
        let is_constant = match word("MemType")? {
            Some("Constant") => true,
            Some("Global") | None => is_symbol(node),
            _ => return Err(node.need("MemType")?.error("it must be Constant or Global")),
        };
        let kind = match node.need("MemoryType")?.text()? {
            "Scalar" if is_constant => {
                return Err(node.need("MemType")?.error("only a Vector can be in constant memory"));
            }
            "Scalar" => Kind::Value(self.formula(node.need("FillValue")?)?),
            "Vector" | "Symbol" => {
                let is_output = node.get("Output").is_some_and(|it| it.to_string() != "0");
                // Even `WriteOnly` buffers start from their fill, and some kernels add to it.
                let is_input =
                    is_constant || (word("AccessType")? == Some("ReadOnly") && !is_output);
                let fill = match word("FillType")? {
                    Some("Constant") => Fill::Constant(self.formula(node.need("FillValue")?)?),
                    Some("Random") | None => Fill::Random,
                    _ => return Err(node.need("FillType")?.error("it must be Constant or Random")),
                };
                let role = if is_input { Role::Input } else { Role::InOut };
                let size = match node.get("Size") {
                    None if is_symbol(node) => self.parse("1", node)?,
                    _ => self.formula(node.need("Size")?)?,
                };
                Kind::Buffer { role, size, fill }
            }
            _ => return Err(node.need("MemoryType")?.error("it must be Scalar, Vector or Symbol")),
        };
        node.allow_keys(&[ARGUMENT_KEYS])?;
        Ok(Argument {
            recent: Default::default(),
            name: word("Name")?.map_or_else(|| format!("argument {position}"), str::to_owned),
            element: Template::read(node.need("Type")?, &[])?,
            kind,
            compare: Compare::Elements,
            is_constant,
            location: node.location.clone(),
        })
    }
}
