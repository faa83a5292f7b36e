//! `kernel.toml`.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::argument::{Argument, Fill, Kind};
use super::domain::Domain;
use super::formula::{Formula, Template};
use super::launch::{Code, Step};
use super::objective::{Objective, output_params};
use super::recipe::{Recipe, ReferenceKind};
use super::source::Source;
use super::{function_name, split_options};
use crate::formats::text::node::{Content, Node};
use crate::space::is_identifier;
use crate::{Compare, Config, Result, Role, Value};

/// These keys only choose what is tuned, so the fingerprint leaves them out.
pub(super) const DOMAIN_KEYS: &[&str] =
    &["name", "problems", "range", "parameters", "default", "restrictions"];
const RECIPE_KEYS: &[&str] = &[
    "launches",
    "reference",
    "compare",
    "tolerance",
    "deterministic",
    "include",
    "objective",
    "outputs_depend_on",
];
const COMMAND_KEYS: &[&str] =
    &["command", "environment", "sources", "time_after", "time_unit", "deterministic"];
const LAUNCH_KEYS: &[&str] = &[
    "source",
    "code",
    "kernel",
    "grid",
    "block",
    "shared_memory",
    "cluster",
    "defines",
    "options",
    "arguments",
];

pub(super) fn domain(root: &Node) -> Result<Domain> {
    if root.get("command").is_some() {
        root.allow_keys(&[DOMAIN_KEYS, COMMAND_KEYS])?;
        root.need("name")?;
    } else {
        root.allow_keys(&[DOMAIN_KEYS, LAUNCH_KEYS, RECIPE_KEYS])?;
    }
    let name = match (root.get("name"), root.list("launches")) {
        (Some(name), _) => {
            name.require(is_identifier(name.text()?), "it must be an identifier")?;
            name.text()?
        }
        (None, launches) => {
            let first = launches.first().and_then(|launch| launch.get("kernel"));
            function_name(first.map_or_else(|| root.need("kernel"), Ok)?)?
        }
    };
    let mut problems = Vec::new();
    for problem in root.list("problems") {
        let fields = problem.entries()?.iter().map(|(name, it)| Ok((name, it.scalar()?.clone())));
        problems.push((&problem.location, Config::new(fields.collect::<Result<Vec<_>>>()?)));
    }
    if root.get("problems").is_none() {
        problems.push((&root.location, Config::default()));
    }
    let mut domain = Domain::new(&root.location, name, &problems)?;
    root.get("range").into_iter().try_for_each(|it| domain.set_range(it))?;
    root.table("parameters")?.iter().try_for_each(|(name, it)| domain.add_param(name, it))?;
    root.table("default")?.iter().try_for_each(|(name, it)| domain.add_default(name, it))?;
    root.list("restrictions").iter().try_for_each(|it| domain.add_restriction(it))?;
    Ok(domain)
}

/// If `source` is given, it is the text of the file that the key `source` names.
pub(super) fn recipe(
    root: &Node,
    domain: &Domain,
    folder: &Path,
    source: Option<&str>,
) -> Result<Recipe> {
    if let Some(command) = root.get("command") {
        return Err(command.error("only the `finddb` command runs programs"));
    }
    let mut arguments: Vec<Argument> = Vec::new();
    for node in root.need("arguments")?.items() {
        let new = argument(node, domain)?;
        let is_new = arguments.iter().all(|it| it.name != new.name);
        node.require(is_new, format!("two arguments are named `{}`", new.name))?;
        arguments.push(new);
    }
    let mut include = Vec::new();
    for node in root.list("include") {
        let path = folder.join(node.text()?);
        node.require(path.is_dir(), format!("there is no folder {}", path.display()))?;
        include.push(path);
    }
    let reader = Reader { root, domain, folder, source, include, arguments: &arguments };
    let steps = match root.get("launches") {
        Some(launches) => reader.steps(launches)?,
        None => vec![reader.step(root, None)?],
    };
    let reducing = root.get("compare").map_or(Ok(Vec::new()), |it| reader.steps(it))?;
    let reference = reader.reference()?;
    root.need("arguments")?.location.require(
        matches!(reference, ReferenceKind::None) || arguments.iter().any(Argument::is_written),
        "none has the access `out` or `inout`, so there is nothing to check",
    )?;
    let objective = root.get("objective").map(|it| Objective::new(it.text()?, it, domain));
    Ok(Recipe {
        folder: folder.to_owned(),
        arguments,
        steps,
        reducing,
        objective: objective.transpose()?,
        output_params: output_params(root.list("outputs_depend_on"), domain, &reference)?,
        reference,
        tolerance: root.get("tolerance").map(|node| tolerance(node, domain)).transpose()?,
        deterministic: deterministic(root)?,
        canonical_text: root.canonical_text(&[DOMAIN_KEYS, &["include"]].concat()),
    })
}

pub(super) fn deterministic(root: &Node) -> Result<Option<bool>> {
    match root.get("deterministic") {
        None => Ok(None),
        Some(Node { content: Content::Scalar(Value::Bool(on)), .. }) => Ok(Some(*on)),
        Some(other) => Err(other.error("it must be true or false")),
    }
}

fn argument(node: &Node, domain: &Domain) -> Result<Argument> {
    const ACCESSES: &str = "it must be in, out, inout, scratch or constant";
    const FILLS: [&str; 3] = ["fill", "range", "file"];
    let of_problem = |node| Formula::read(node, &domain.host_names);
    node.allow_keys(&[&["name", "type", "value", "size", "access", "compare"], &FILLS])?;
    let fills: Vec<_> = FILLS.into_iter().filter_map(|key| Some((key, node.get(key)?))).collect();
    let fill = match fills[..] {
        [] => Fill::Random,
        [("fill", value)] => Fill::Constant(of_problem(value)?),
        [("file", file)] => Fill::File(Template::read(file, &domain.field_names)?),
        [(_, range)] => match range.items() {
            [low, high] => Fill::Range(Box::new([of_problem(low)?, of_problem(high)?])),
            _ => return Err(range.error("it must be the lowest and the highest value")),
        },
        _ => return Err(node.error("give only one of `fill`, `range` and `file`")),
    };
    let access = node.get("access").map(Node::text).transpose()?;
    let kind = match (node.get("value"), node.get("size"), access) {
        (Some(value), None, None) if fills.is_empty() => {
            Kind::Value(Formula::read(value, &domain.names)?)
        }
        (Some(_), ..) => return Err(node.error("one with a `value` has only a name and a type")),
        (None, None, _) => return Err(node.error("give a `size` for a buffer, or a `value`")),
        (None, Some(_), Some("out" | "scratch")) if !fills.is_empty() => {
            let cause = "only a buffer that is read has first values: make its access `inout`";
            return Err(node.error(cause));
        }
        (None, Some(size), Some("scratch")) => Kind::Scratch(of_problem(size)?),
        (None, Some(size), access) => {
            let role = match access.unwrap_or("in") {
                "in" | "constant" => Role::Input,
                "out" => Role::Output,
                "inout" => Role::InOut,
                _ => return Err(node.need("access")?.error(ACCESSES)),
            };
            Kind::Buffer { role, size: of_problem(size)?, fill }
        }
    };
    let is_written = matches!(access, Some("out" | "inout"));
    let compare = node.get("compare").map_or(Ok(Compare::Elements), |how| match how.text()? {
        _ if !is_written => {
            Err(how.error("only a buffer with the access `out` or `inout` is compared"))
        }
        "elements" => Ok(Compare::Elements),
        "sum" => Ok(Compare::Sum),
        "nothing" => Ok(Compare::Nothing),
        _ => Err(how.error("it must be elements, sum or nothing")),
    })?;
    let is_shared = matches!(kind, Kind::Buffer { .. });
    let type_names = if is_shared { &domain.field_names } else { &domain.host_names };
    Ok(Argument {
        recent: Default::default(),
        name: node.need("name")?.text()?.to_owned(),
        element: Template::read(node.need("type")?, type_names)?,
        kind,
        compare,
        is_constant: access == Some("constant"),
        location: node.location.clone(),
    })
}

fn tolerance(node: &Node, domain: &Domain) -> Result<[Formula; 2]> {
    node.allow_keys(&[&["absolute", "relative"]])?;
    let part = |key| match node.get(key) {
        Some(part) => Formula::read(part, &domain.field_names),
        None => Formula::parse("0", &node.location, &[]),
    };
    Ok([part("absolute")?, part("relative")?])
}

struct Reader<'a> {
    root: &'a Node,
    domain: &'a Domain,
    folder: &'a Path,
    source: Option<&'a str>,
    include: Vec<PathBuf>,
    arguments: &'a [Argument],
}

impl Reader<'_> {
    fn steps(&self, launches: &Node) -> Result<Vec<Step>> {
        launches.require(!launches.items().is_empty(), "there are none")?;
        let steps = launches.items().iter().map(|launch| {
            launch.allow_keys(&[LAUNCH_KEYS])?;
            self.step(launch, launch.get("arguments"))
        });
        steps.collect()
    }

    /// A key that `own` leaves out comes from the top of the spec.
    fn step(&self, own: &Node, arguments: Option<&Node>) -> Result<Step> {
        let Self { root, domain, folder, .. } = *self;
        let get = |key| own.get(key).or_else(|| root.get(key));
        let need = |key| get(key).map_or_else(|| own.need(key), Ok);
        let formula = |node| Formula::read(node, &domain.names);
        let extents = |key| {
            let node = need(key)?;
            node.require((1..=3).contains(&node.items().len()), "give 1 to 3 extents")?;
            node.items().iter().map(formula).collect::<Result<Vec<_>>>()
        };
        let (options, folders) =
            split_options(get("options").map_or(&[], Node::items), domain, folder)?;
        let names_code = |node: &&Node| node.get("source").or(node.get("code")).is_some();
        let holder = Some(own).filter(names_code).unwrap_or(root);
        let code = match (holder.get("source"), holder.get("code")) {
            (Some(file), None) => {
                let folders = [&self.include[..], &folders].concat();
                Code::Source(match self.source {
                    Some(text) => Source::new(file, text.to_owned(), &folders, &domain.params),
                    None => Source::read(file, folder, &folders, &domain.params),
                }?)
            }
            (None, Some(file)) => {
                Code::compiled(Template::read(file, &domain.host_names)?, domain, folder)?
            }
            _ => return Err(own.error("give either `source` or `code`")),
        };
        let mut defines = Vec::new();
        for (name, value) in get("defines").map_or(Ok(&[][..]), Node::entries)? {
            value.require(is_identifier(name), "a macro's name must be an identifier")?;
            defines.push((name.clone(), formula(value)?));
        }
        // A launch with a grid of its own, such as a reference, need not fit the top's clusters.
        let cluster = if own.get("grid").is_some() { own.get("cluster") } else { get("cluster") };
        let passed = self.arguments.iter().positions(|it| !it.is_constant);
        let named = |names: &Node| names.items().iter().map(|it| self.position(it)).collect();
        Ok(Step {
            kernel: Template::read(need("kernel")?, &domain.names)?,
            code,
            grid: extents("grid")?,
            block: extents("block")?,
            shared_memory: get("shared_memory").map(formula).transpose()?,
            cluster: cluster.map(formula).transpose()?,
            defines,
            options,
            arguments: arguments.map_or_else(|| Ok(passed.collect()), named)?,
        })
    }

    fn position(&self, name: &Node) -> Result<usize> {
        let wanted = name.text()?;
        let position = self.arguments.iter().position(|it| it.name == wanted);
        position.ok_or_else(|| name.error(format!("there is no argument `{wanted}`")))
    }

    fn reference(&self) -> Result<ReferenceKind> {
        let Some(node) = self.root.get("reference") else {
            return Ok(ReferenceKind::Witnesses);
        };
        match (node.text(), node.get("files")) {
            (Ok("default"), _) => Ok(ReferenceKind::Witnesses),
            (Ok("none"), _) => Ok(ReferenceKind::None),
            (Ok(_), _) => Err(node.error(r#"it must be "default", "none", a launch or `files`"#)),
            (_, None) => self.steps(node).map(ReferenceKind::Kernels),
            (_, Some(files)) => {
                node.allow_keys(&[&["files"]])?;
                let written = self.arguments.iter().filter(|it| it.is_written());
                let names: Vec<_> = written.map(|it| &*it.name).collect();
                files.allow_keys(&[&names])?;
                let file = |name| Template::read(files.need(name)?, &self.domain.field_names);
                names.into_iter().map(file).collect::<Result<_>>().map(ReferenceKind::Files)
            }
        }
    }
}
