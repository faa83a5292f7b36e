//! One launch of a spec, whose sizes and names are still expressions.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

use super::domain::Domain;
use super::formula::{Formula, MAX_THREADS, Scope, Template};
use super::source::{Source, words};
use crate::formats::text::node::SourceLocation;
use crate::{Arg, Config, Kernel, Launch, Result, Value};

/// The most names of code objects that one launch may have.
const MAX_OBJECTS: usize = 10_000;

pub(super) struct Step {
    pub kernel: Template,
    pub code: Code,
    /// The grid and the block have up to three extents each.
    pub grid: Vec<Formula>,
    pub block: Vec<Formula>,
    pub shared_memory: Option<Formula>,
    pub cluster: Option<Formula>,
    pub defines: Vec<(String, Formula)>,
    pub options: Vec<Template>,
    /// Positions among the spec's arguments.
    pub arguments: Vec<usize>,
}

pub(super) enum Code {
    Source(Source),
    /// The template for the file's name, and the content of each file that matches it.
    Compiled(Template, BTreeMap<String, Arc<[u8]>>),
}

impl Code {
    /// Reads every file that `name` can stand for. A config whose file is missing fails.
    pub fn compiled(name: Template, domain: &Domain, folder: &Path) -> Result<Self> {
        let params = domain.params.params().filter(|it| name.names().any(|used| used == it.0));
        let choices =
            params.map(|(param, values)| values.iter().map(move |it| (param, it.clone())));
        let configs: Vec<_> = choices.multi_cartesian_product().take(MAX_OBJECTS + 1).collect();
        let is_few = configs.len() <= MAX_OBJECTS;
        name.location.require(is_few, format!("it stands for over {MAX_OBJECTS} files"))?;
        let mut files = BTreeMap::new();
        for config in configs.into_iter().map(Config::new) {
            for problem in &domain.problems {
                let file = name.fill(&domain.scope(problem, &config, None)?)?;
                let path = folder.join(&file);
                if !files.contains_key(&file) && path.is_file() {
                    let unreadable =
                        |error| name.location.error(format!("{}: {error}", path.display()));
                    files.insert(file, std::fs::read(&path).map_err(unreadable)?.into());
                }
            }
        }
        name.location.require(!files.is_empty(), "there is no such file")?;
        Ok(Self::Compiled(name, files))
    }

    /// Whether a variable of this name may be in the code. Only its source, or a header, can tell.
    pub fn may_declare(&self, name: &str) -> bool {
        match self {
            Self::Source(source) => {
                source.mentions(name) || source.includes.texts().any(|text| text.contains(name))
            }
            Self::Compiled(..) => true,
        }
    }

    /// What the fingerprint must cover.
    pub fn contents(&self) -> Vec<Vec<u8>> {
        match self {
            Self::Source(source) => {
                vec![source.text.clone().into(), source.includes.digest().into()]
            }
            Self::Compiled(_, files) => files.values().map(|bytes| bytes.to_vec()).collect(),
        }
    }
}

impl Step {
    /// The grid, the block, the dynamic shared memory and the blocks in a cluster.
    pub fn shape(&self, scope: &Scope<'_>) -> Result<([u32; 3], [u32; 3], u32, u32)> {
        let extents = |formulas: &[Formula]| -> Result<[u32; 3]> {
            let extent = |axis: usize| formulas.get(axis).map_or(Ok(1), |it| it.int(scope));
            Ok([extent(0)?, extent(1)?, extent(2)?])
        };
        let shared_memory = self.shared_memory.as_ref().map_or(Ok(0), |it| it.int(scope))?;
        let cluster = self.cluster.as_ref().map_or(Ok(1), |it| it.int(scope))?;
        Ok((extents(&self.grid)?, extents(&self.block)?, shared_memory, cluster))
    }

    /// `args` are those of the whole spec.
    pub fn launch(&self, args: &[Arg], scope: &Scope<'_>) -> Result<Launch> {
        let name = self.kernel.fill(scope)?;
        let mut kernel = match &self.code {
            Code::Source(source) => source.kernel(&name, &self.macros(scope)?, scope),
            Code::Compiled(template, files) => {
                let file = template.fill(scope)?;
                let missing = || template.location.error(format!("there is no file {file}"));
                Kernel::compiled(files.get(&file).ok_or_else(missing)?.clone(), &name)
            }
        };
        for option in &self.options {
            kernel = kernel.option(&option.fill(scope)?);
        }
        let (grid, block, shared_memory, cluster) = self.shape(scope)?;
        let args = self.arguments.iter().map(|&at| args[at].clone()).collect();
        Ok(Launch::new(kernel, grid, block, args).shared_memory(shared_memory).cluster(cluster))
    }

    pub fn macros(&self, scope: &Scope<'_>) -> Result<Vec<(&str, Value)>> {
        self.defines.iter().map(|(name, value)| Ok((&**name, value.value(scope)?))).collect()
    }

    /// Whether the problem decides what is compiled.
    pub fn is_specialised(&self, domain: &Domain) -> bool {
        let in_name =
            self.kernel.pieces().flat_map(|it| words(it.split_once('<').map_or("", |it| it.1)));
        let templates = self.options.iter().chain([&self.kernel]).flat_map(Template::names);
        let defines = self.defines.iter().flat_map(|(_, value)| value.expr.names());
        let mut names = in_name.chain(templates).chain(defines);
        names.any(|name| domain.field_names.iter().any(|field| field == name))
    }

    /// Returns the restriction that the block fits the device, if the block depends on the config.
    pub fn block_limit(&self, domain: &Domain, at: &SourceLocation) -> Result<Option<Formula>> {
        let mut names = self.block.iter().flat_map(|extent| extent.expr.names());
        if !names.any(|name| domain.has_param(name)) {
            return Ok(None);
        }
        let extents: Vec<_> = self.block.iter().map(|it| format!("({})", it.expr)).collect();
        let text = format!("{} <= {MAX_THREADS}", extents.join(" * "));
        Formula::parse(&text, at, &domain.names).map(Some)
    }
}
