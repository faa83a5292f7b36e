//! Builds in code the document that a `kernel.toml` would hold, so that both are checked and
//! fingerprinted alike.

use std::collections::BTreeMap;
use std::path::Path;

use super::{KernelSpec, with_line_feeds};
use crate::error::Result;
use crate::formats::text::node::{Content, Node, SourceLocation};
use crate::{Compare, Config, Role, Value};

/// What the compiler's messages call a source that has no file.
const SOURCE_NAME: &str = "kernel.hip";

/// Describes a kernel with one launch. Each method sets the `kernel.toml` key of the same meaning,
/// and each [`Value`] that is not a parameter's is a number or an expression.
///
/// ```
/// use finddb::{Config, KernelSpec, Role};
///
/// let source = "__global__ void twice(float* x, int n) {
///     int at = blockIdx.x * BLOCK + threadIdx.x;
///     if (at < n) x[at] *= 2;
/// }";
/// let spec = KernelSpec::builder("twice", source)
///     .problem(&Config::new([("n", 4096)]))
///     .parameter("BLOCK", [64, 128, 256])
///     .buffer("x", "float", "n", Role::InOut, None)
///     .value("n", "int", "n")
///     .grid(["ceil(n / BLOCK)"])
///     .block(["BLOCK"])
///     .build()?;
/// assert_eq!(spec.problems()[0].key(), "twice:n=4096");
/// # Ok::<(), finddb::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct KernelSpecBuilder {
    kernel: String,
    source: String,
    /// The keys that hold one value, and those that hold a list.
    scalars: BTreeMap<&'static str, Value>,
    lists: BTreeMap<&'static str, Vec<Value>>,
    problems: Vec<Config>,
    arguments: Vec<Config>,
    parameters: Vec<(String, Vec<Value>)>,
    tolerance: Option<Config>,
}

impl KernelSpecBuilder {
    pub(super) fn new(kernel: &str, source: &str) -> Self {
        // All but the domain's keys and `include` are hashed, so a change here voids users' tuning.
        let texts = [("source", SOURCE_NAME), ("kernel", kernel), ("reference", "default")];
        let builder = Self {
            kernel: kernel.to_owned(),
            source: with_line_feeds(source.strip_prefix('\u{feff}').unwrap_or(source)),
            scalars: texts.map(|(key, text)| (key, text.into())).into(),
            lists: ["grid", "block", "options"].map(|key| (key, Vec::new())).into(),
            problems: Vec::new(),
            arguments: Vec::new(),
            parameters: Vec::new(),
            tolerance: None,
        };
        builder.shared_memory(0)
    }

    fn set(mut self, key: &'static str, value: impl Into<Value>) -> Self {
        self.scalars.insert(key, value.into());
        self
    }

    fn push(mut self, key: &'static str, text: &str) -> Self {
        self.lists.entry(key).or_default().push(text.into());
        self
    }

    /// Adds a problem. All problems must have the same fields.
    pub fn problem(mut self, fields: &Config) -> Self {
        self.problems.push(fields.clone());
        self
    }

    /// Adds a parameter, which becomes a macro in the source.
    pub fn parameter(mut self, name: &str, values: impl IntoIterator<Item: Into<Value>>) -> Self {
        self.parameters.push((name.to_owned(), values.into_iter().map(Into::into).collect()));
        self
    }

    /// Adds an expression that every config must make true.
    pub fn restriction(self, expression: &str) -> Self {
        self.push("restrictions", expression)
    }

    /// Adds the kernel's next argument, which is passed by value.
    pub fn value(mut self, name: &str, type_name: &str, value: impl Into<Value>) -> Self {
        let keys = [("name", name.into()), ("type", type_name.into()), ("value", value.into())];
        self.arguments.push(Config::new(keys));
        self
    }

    /// Adds the kernel's next argument, a buffer of `size` elements. If the kernel reads it, each
    /// element starts as `fill`, or as a random number.
    pub fn buffer(
        mut self,
        name: &str,
        type_name: &str,
        size: impl Into<Value>,
        role: Role,
        fill: Option<Value>,
    ) -> Self {
        let access = match role {
            Role::Input => "in",
            Role::Output => "out",
            Role::InOut => "inout",
        };
        let texts = [("name", name), ("type", type_name), ("access", access)];
        let keys = texts.map(|(key, text)| (key, text.into())).into_iter();
        let keys = keys.chain([("size", size.into())]).chain(fill.map(|fill| ("fill", fill)));
        self.arguments.push(Config::new(keys));
        self
    }

    /// Adds `size` elements that are copied to the `__constant__` variable of this name, and are
    /// not passed to the kernel. Each is `fill`, or a random number.
    pub fn constant(
        self,
        name: &str,
        type_name: &str,
        size: impl Into<Value>,
        fill: Option<Value>,
    ) -> Self {
        self.buffer(name, type_name, size, Role::Input, fill).with_last("access", "constant")
    }

    /// Sets how the buffer that was added last is compared.
    pub fn compared_by(self, compare: Compare) -> Self {
        match compare {
            Compare::Elements => self,
            Compare::Sum => self.with_last("compare", "sum"),
            Compare::Nothing => self.with_last("compare", "nothing"),
        }
    }

    fn with_last(mut self, key: &str, text: &str) -> Self {
        if let Some(last) = self.arguments.last_mut() {
            let others = last.iter().filter(|it| it.0 != key).map(|(name, it)| (name, it.clone()));
            *last = Config::new(others.chain([(key, text.into())]));
        }
        self
    }

    /// Sets the number of blocks along one to three axes.
    pub fn grid(mut self, extents: impl IntoIterator<Item: Into<Value>>) -> Self {
        self.lists.insert("grid", extents.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the number of threads in a block along one to three axes.
    pub fn block(mut self, extents: impl IntoIterator<Item: Into<Value>>) -> Self {
        self.lists.insert("block", extents.into_iter().map(Into::into).collect());
        self
    }

    /// Sets the bytes of dynamic shared memory.
    pub fn shared_memory(self, bytes: impl Into<Value>) -> Self {
        self.set("shared_memory", bytes)
    }

    /// Adds a compiler option.
    pub fn option(self, option: &str) -> Self {
        self.push("options", option)
    }

    /// Adds a folder of headers. A relative path starts at the working directory.
    pub fn include(self, folder: impl AsRef<Path>) -> Self {
        self.push("include", &folder.as_ref().to_string_lossy())
    }

    /// Sets how far outputs may differ. By default, half the digits of their type must agree.
    pub fn tolerance(self, absolute: impl Into<Value>, relative: impl Into<Value>) -> Self {
        let parts = [("absolute", absolute.into()), ("relative", relative.into())];
        Self { tolerance: Some(Config::new(parts)), ..self }
    }

    /// Sets whether the configs' outputs must agree with each other. They must by default.
    pub fn check(self, check: bool) -> Self {
        self.set("reference", if check { "default" } else { "none" })
    }

    /// Ranks the configs by an expression of `time`, in milliseconds, such as `STEPS * n / time`.
    pub fn objective(self, expression: &str) -> Self {
        self.set("objective", expression)
    }

    /// Adds a parameter that changes what the kernel computes. A config is then compared only with
    /// those that have the same value for it.
    pub fn outputs_depend_on(self, parameter: &str) -> Self {
        self.push("outputs_depend_on", parameter)
    }

    /// Finishes the spec. Every mistake that can be seen without a device is reported here.
    pub fn build(self) -> Result<KernelSpec> {
        let parameters = self.parameters.iter().map(|(name, values)| list(name, values));
        let mut keys = Vec::from_iter(self.scalars.into_iter().map(|(key, it)| scalar(key, it)));
        keys.extend(self.lists.iter().map(|(key, values)| list(key, values)));
        keys.push(tables("arguments", &self.arguments));
        keys.push(entry("parameters", Content::Table(parameters.collect())));
        keys.extend((!self.problems.is_empty()).then(|| tables("problems", &self.problems)));
        keys.extend(self.tolerance.map(|parts| table("tolerance", &parts)));
        let (_, root) = entry(&self.kernel, Content::Table(keys.into()));
        KernelSpec::in_working_directory(&root, Some(&self.source))
    }
}

/// Gives the key `source` to a spec whose source comes as text. A spec that has the key keeps it,
/// so that the text of a `kernel.toml` can be embedded as it is.
pub(super) fn with_source_key(root: Node) -> Result<Node> {
    let added = root.get("source").is_none().then(|| scalar("source", SOURCE_NAME));
    let entries = root.entries()?.iter().cloned().chain(added).collect();
    Ok(Node { content: Content::Table(entries), ..root })
}

/// Errors about the entry start with its key.
fn entry(key: &str, content: Content) -> (String, Node) {
    (key.to_owned(), Node { location: SourceLocation::new(key), content })
}

fn scalar(key: &str, value: impl Into<Value>) -> (String, Node) {
    entry(key, Content::Scalar(value.into()))
}

fn list(key: &str, values: &[Value]) -> (String, Node) {
    entry(key, Content::List(values.iter().map(|it| scalar(key, it.clone()).1).collect()))
}

fn table(key: &str, fields: &Config) -> (String, Node) {
    entry(key, Content::Table(fields.iter().map(|(name, it)| scalar(name, it.clone())).collect()))
}

fn tables(key: &str, tables: &[Config]) -> (String, Node) {
    entry(key, Content::List(tables.iter().map(|fields| table(key, fields).1).collect()))
}
