//! Makes lists of GEMMs from the options of TensileLite's client.

mod expand;
pub(crate) mod options;
mod template;
#[cfg(test)]
mod tests;
pub(crate) mod values;

use std::collections::BTreeMap;

use options::{Kind, OPTIONS, is_about_running};

use crate::Problem;
use crate::error::{Result, invalid, require};
use crate::problem::excerpt;

const DEFAULT_WORKSPACE: u64 = 32 << 20;

/// The options of TensileLite's client that describe problems, and the problems that they make.
///
/// ```
/// let factory = finddb::gemm::ProblemFactory::new()
///     .with("problem-size", "256,128,1,64")?
///     .with("init-alpha", "One")?
///     .with("init-beta", "Zero")?
///     .with("activation-enum-args", "None")?
///     .with("activation-enum-args", "Relu")?;
/// let keys: Vec<_> = factory.problems()?.iter().map(ToString::to_string).collect();
/// assert_eq!(keys, ["gemm-NN-256x128x64-FP32", "gemm-NN-256x128x64-FP32_relu"]);
/// # Ok::<(), finddb::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ProblemFactory {
    /// Each value has passed its option's check.
    values: BTreeMap<&'static str, Vec<String>>,
    /// The unrecognised option names in a file, which are reported in a remark.
    unknown: Vec<String>,
}

impl ProblemFactory {
    /// The most problems that one expansion may give.
    pub const MAX_PROBLEMS: usize = 250_000;

    /// A factory with no size, and every other option at its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the `name=value` lines of a client's `.ini`. Options about how to run are ignored.
    pub fn from_ini(text: &str) -> Result<Self> {
        let mut factory = Self::new();
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            factory.read_line(line).map_err(|cause| invalid!("line {number}: {cause}"))?;
        }
        Ok(factory)
    }

    pub(crate) fn read_line(&mut self, line: &str) -> Result<()> {
        let line = line.split('#').next().unwrap_or_default().trim();
        if line.is_empty() || line.starts_with(';') {
            return Ok(());
        }
        let pair = line.split_once('=');
        let (name, value) =
            pair.ok_or_else(|| invalid!("`{}` is not name=value", excerpt(line)))?;
        if options::named(name).is_some() {
            return self.set(name, value);
        }
        if !is_about_running(name) && !self.unknown.contains(&excerpt(name)) {
            self.unknown.push(excerpt(name));
        }
        Ok(())
    }

    /// Each option's name, a line of help, and whether it is a switch that needs no value.
    pub fn options() -> impl Iterator<Item = (&'static str, &'static str, bool)> {
        OPTIONS.iter().map(|it| (it.name, it.help, matches!(it.kind, Kind::Switch)))
    }

    /// Sets an option, named without its leading dashes. A list option appends the value.
    pub fn with(mut self, name: &str, value: impl ToString) -> Result<Self> {
        self.set(name, &value.to_string()).map(|()| self)
    }

    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let option = options::named(name);
        let option = option.ok_or_else(|| invalid!("unknown option `{}`", excerpt(name)))?;
        let value = value.trim().trim_matches('"');
        let values = self.values.entry(option.name).or_default();
        if !option.is_list {
            values.clear();
        }
        if !value.is_empty() {
            option.kind.check(value).map_err(|cause| invalid!("{}: {cause}", option.name))?;
            require!(values.len() < Self::MAX_PROBLEMS, "{}", too_many());
            values.push(value.to_owned());
        }
        Ok(())
    }

    /// Replaces each option that `other` has set. A list is replaced as a whole.
    #[must_use]
    pub fn overridden_by(mut self, other: &Self) -> Self {
        self.values.extend(other.values.clone());
        self
    }

    /// The problems, repeats included. From the outermost loop in: stream-K mode, factor dim, bias
    /// type, gate type, activation, size. With `grouped-gemm` they are the members of one problem.
    ///
    /// Each option that has no effect draws a warning through the `log` crate.
    pub fn problems(&self) -> Result<Vec<Problem>> {
        let mut remarks = Vec::new();
        let problems = self.expand(&mut remarks)?;
        remarks.iter().for_each(|remark| log::warn!("{remark}"));
        Ok(problems)
    }

    /// The [`workspace_limit`](crate::Settings::workspace_limit) to ask for the problems with.
    pub fn workspace_size(&self) -> u64 {
        let size = self.one("max-workspace-size", crate::units::parse_bytes);
        size.unwrap_or(DEFAULT_WORKSPACE)
    }

    /// The values of [`icache_flush`](crate::Builder::icache_flush) to time each problem with.
    pub fn icache_flush(&self) -> Vec<bool> {
        self.list_or("icache-flush-args", values::switch, false)
    }

    /// The [`rotating_buffers`](crate::Builder::rotating_buffers) to time with, in bytes.
    pub fn rotating_buffers(&self) -> u64 {
        self.number("rotating-buffer-size").saturating_mul(1 << 20)
    }

    pub(crate) fn texts(&self, name: &str) -> &[String] {
        debug_assert!(OPTIONS.iter().any(|option| option.name == name), "{name}");
        self.values.get(name).map_or(&[], Vec::as_slice)
    }

    fn list<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Vec<T> {
        self.texts(name).iter().flat_map(|text| parse(text)).collect()
    }

    /// Returns a list option's values, or only `default` if it has none.
    fn list_or<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>, default: T) -> Vec<T> {
        let list = self.list(name, parse);
        if list.is_empty() { vec![default] } else { list }
    }

    fn one<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Option<T> {
        self.list(name, parse).pop()
    }

    fn is_on(&self, name: &str) -> bool {
        self.one(name, values::switch).unwrap_or(false)
    }

    fn number(&self, name: &str) -> u64 {
        self.one(name, values::number).unwrap_or(0)
    }

    /// Whether an option has a value other than `None`, `False` or `0`.
    pub(crate) fn is_enabled(&self, name: &str) -> bool {
        let is_blank =
            |text: &String| ["none", "false", "0"].contains(&&*text.to_ascii_lowercase());
        !self.texts(name).iter().all(is_blank)
    }
}

impl Kind {
    fn check(self, text: &str) -> Result<()> {
        match self {
            Self::Switch => values::switch(text).map(drop),
            Self::UpTo(most) => {
                require!(values::number(text)? <= most, "{text} is more than {most}");
                Ok(())
            }
            Self::Other(check) => check(text),
        }
    }
}

pub(crate) fn too_many() -> String {
    format!("the expansion would pass the limit of {} problems", ProblemFactory::MAX_PROBLEMS)
}
