//! What a spec asks to tune: its problems, and the space of each.

use super::formula::{DEVICE_NAMES, Formula, Scope, device_values};
use crate::error::invalid;
use crate::formats::text::node::{Content, Node, SourceLocation};
use crate::problem::SizeRange;
use crate::space::{Expr, is_identifier};
use crate::{Config, Device, Error, Problem, Result, Space, Value};

const MAX_PARAMETERS: usize = 256;
/// The limit on the values of all parameters together.
const MAX_VALUES: usize = 1_000_000;
/// A long text counts as one more value for each of this many bytes.
const BYTES_PER_VALUE: usize = 16;

pub(super) struct Domain {
    pub name: String,
    pub problems: Vec<Problem>,
    pub range: Option<SizeRange>,
    /// The parameters and the default, with no restriction.
    pub params: Space,
    pub restrictions: Vec<Formula>,
    /// The problem's fields.
    pub field_names: Vec<String>,
    /// The fields and the parameters.
    pub host_names: Vec<String>,
    /// The fields, the parameters and the device's limits.
    pub names: Vec<String>,
    default: Vec<(String, Value)>,
    /// What the parameters have used of [`MAX_VALUES`].
    value_count: usize,
    file: SourceLocation,
}

impl Domain {
    /// A domain with one problem for each of `problems`, which must all have the same fields.
    pub fn new(
        file: &SourceLocation,
        name: &str,
        problems: &[(&SourceLocation, Config)],
    ) -> Result<Self> {
        let names_of = |problem: &Problem| -> Vec<String> {
            problem.fields().iter().flat_map(|it| it.iter()).map(|it| it.0.to_owned()).collect()
        };
        let mut listed: Vec<Problem> = Vec::new();
        for (location, fields) in problems {
            let problem = Problem::new(name, fields.iter().map(|(name, it)| (name, it.clone())));
            let problem = problem.map_err(|cause| location.error(cause))?;
            if let Some(first) = listed.first().filter(|it| names_of(it) != names_of(&problem)) {
                return Err(location.error(format!("`{problem}` has other fields than `{first}`")));
            }
            listed.push(problem);
        }
        let field_names = names_of(listed.first().ok_or_else(|| file.error("it has no problem"))?);
        Ok(Self {
            name: name.to_owned(),
            problems: listed,
            range: None,
            params: Space::new(),
            restrictions: Vec::new(),
            host_names: field_names.clone(),
            names: field_names.iter().cloned().chain(DEVICE_NAMES.map(String::from)).collect(),
            field_names,
            default: Vec::new(),
            value_count: 0,
            file: file.clone(),
        })
    }

    /// `values` is a list, or a string with an expression that gives one.
    pub fn add_param(&mut self, name: &str, values: &Node) -> Result<()> {
        let location = &values.location;
        values.require(is_identifier(name), format!("`{name}` is not an identifier"))?;
        values
            .require(!self.names.contains(&name.into()), format!("the name `{name}` is taken"))?;
        let too_many = format!("the spec passes the limit of {MAX_PARAMETERS} parameters");
        values.require(self.params.params().count() < MAX_PARAMETERS, too_many)?;
        let values = match &values.content {
            Content::Scalar(Value::Text(text)) => Expr::parse(text)
                .and_then(|expr| expr.list(&|_| None))
                .map_err(|cause| location.error(cause))?,
            _ => values.items().iter().map(|it| it.scalar().cloned()).collect::<Result<_>>()?,
        };
        location.require(!values.is_empty(), "it has no values")?;
        let weight = |it: &Value| 1 + it.as_text().map_or(0, str::len) / BYTES_PER_VALUE;
        self.value_count += values.iter().map(weight).sum::<usize>();
        let too_many = format!("the parameters together pass the limit of {MAX_VALUES} values");
        location.require(self.value_count <= MAX_VALUES, too_many)?;
        self.params = std::mem::take(&mut self.params).param(name, values);
        self.names.insert(self.host_names.len(), name.to_owned());
        self.host_names.push(name.to_owned());
        Ok(())
    }

    pub fn add_default(&mut self, name: &str, value: &Node) -> Result<()> {
        let param = self.params.params().find(|it| it.0 == name);
        let (_, values) = param.ok_or_else(|| value.error("there is no such parameter"))?;
        let wanted = value.scalar()?;
        let is_wanted = |it: &&Value| {
            *it == wanted || (it.as_float().is_some() && it.as_float() == wanted.as_float())
        };
        let known = values.iter().find(is_wanted).cloned();
        let known = known.ok_or_else(|| value.error(format!("{value} is not among its values")))?;
        self.default.push((name.to_owned(), known));
        self.params =
            std::mem::take(&mut self.params).with_default(Config::new(self.default.clone()));
        Ok(())
    }

    pub fn set_range(&mut self, node: &Node) -> Result<()> {
        let range: SizeRange = node.text()?.parse().map_err(|cause| node.error(cause))?;
        range.check_use(self.problems.iter(), true).map_err(|cause| node.error(cause))?;
        self.range = Some(range);
        Ok(())
    }

    pub fn add_restriction(&mut self, restriction: &Node) -> Result<()> {
        restriction.text()?;
        self.restrictions.push(Formula::read(restriction, &self.names)?);
        Ok(())
    }

    /// Returns a problem's fields if it has this spec's name and field names, even if it is not
    /// listed.
    pub fn fields_of<'p>(&self, problem: &'p Problem) -> Option<&'p Config> {
        let fields = problem.fields().filter(|_| problem.primitive() == self.name)?;
        fields.iter().map(|it| it.0).eq(&self.field_names).then_some(fields)
    }

    /// Returns the values of the names for a problem and a config. Fails for a problem of another
    /// spec.
    pub fn scope<'a>(
        &'a self,
        problem: &'a Problem,
        config: &'a Config,
        device: Option<&'a Device>,
    ) -> Result<Scope<'a>> {
        let refusal = || invalid!("{} does not take {problem}", self.name);
        let fields = self.fields_of(problem).ok_or_else(refusal)?;
        Ok(Scope { fields, config, params: &self.params, device })
    }

    /// With no device, restrictions that need one are left out.
    pub fn space(&self, problem: &Problem, device: Option<&Device>) -> Space {
        let mut space = self.params.clone();
        for (name, value) in problem.fields().iter().flat_map(|fields| fields.iter()) {
            space = space.constant(name, value.clone());
        }
        for (name, value) in device_values(device) {
            space = space.constant(name, value);
        }
        let can_tell = |it: &&Formula| {
            device.is_some() || !it.expr.names().any(|name| DEVICE_NAMES.contains(&name))
        };
        let restrictions = self.restrictions.iter().filter(can_tell);
        restrictions.fold(space, |space, it| space.restrict(&it.expr.to_string()))
    }

    /// Fails if the space is empty.
    pub fn default_config(&self, problem: &Problem, device: Option<&Device>) -> Result<Config> {
        let config = self.space(problem, device).default_config();
        config.map_err(|cause| self.locate(problem, cause))
    }

    pub fn has_param(&self, name: &str) -> bool {
        self.params.params().any(|it| it.0 == name)
    }

    /// The default under the restrictions that need neither a problem nor a device.
    pub fn common_default(&self) -> Result<Config> {
        let is_param = |name| self.has_param(name);
        let common = self.restrictions.iter().filter(|it| it.expr.names().all(is_param));
        let restrict = |space: Space, it: &Formula| space.restrict(&it.expr.to_string());
        common.fold(self.params.clone(), restrict).default_config()
    }

    /// Whether `config` has every value that the spec gives as a default.
    pub fn is_as_preferred(&self, config: &Config) -> bool {
        self.default.iter().all(|(name, value)| config.get(name) == Some(value))
    }

    /// Places a space's error at the line of the restriction that the message quotes.
    pub fn locate(&self, problem: &Problem, cause: Error) -> Error {
        let message = cause.to_string();
        let quoted =
            self.restrictions.iter().find(|it| message.contains(&format!("`{}`", it.expr)));
        let location = quoted.map_or(&self.file, |it| &it.location);
        let mut names = self.restrictions.iter().flat_map(|it| it.expr.names());
        let is_own = names.any(|name| self.field_names.iter().any(|field| field == name));
        location.error(if is_own { format!("{message}, for {problem}") } else { message })
    }
}
