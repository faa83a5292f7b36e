//! A TOML, JSON or YAML document as a tree whose nodes know where they were written.

use std::fmt::{self, Display};
use std::rc::Rc;
use std::sync::Arc;

use itertools::{Itertools, join};
use toml::de::{DeTable, DeValue};

use crate::Value;
use crate::error::{Error, Result, invalid, require};
use crate::problem::excerpt;

/// The most bytes of TOML or JSON. A tree takes about a hundred times as much memory.
const MAX_BYTES: usize = 4 << 20;

/// The start of a message, such as `kernel.toml:7: grid`.
#[derive(Debug, Clone)]
pub(crate) struct SourceLocation(Arc<str>);

impl SourceLocation {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub fn error(&self, cause: impl Display) -> Error {
        invalid!("{}: {cause}", self.0)
    }

    pub fn require(&self, holds: bool, cause: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(cause)) }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub location: SourceLocation,
    pub content: Content,
}

/// Clones share their children, so a YAML alias takes no memory.
#[derive(Debug, Clone)]
pub(crate) enum Content {
    Scalar(Value),
    /// YAML's null, with its spelling. It also passes for an empty list or table.
    Null(Value),
    List(Rc<[Node]>),
    /// The entries in the order written.
    Table(Rc<[(String, Node)]>),
}

impl Node {
    pub fn from_toml(file: &str, text: &str) -> Result<Self> {
        require_small(file, text)?;
        let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line = |byte: usize| line_ends.partition_point(|&end| end < byte) + 1;
        let table = DeTable::parse(text).map_err(|error| {
            let line = line(error.span().map_or(0, |span| span.start));
            let quoted = excerpt(text.lines().nth(line - 1).unwrap_or_default());
            invalid!("{file}:{line}: {}, in `{quoted}`", error.message())
        })?;
        let locate = |key: &str, byte| {
            SourceLocation(format!("{file}:{}: {}", line(byte), excerpt(key)).into())
        };
        let content = toml_table(table.get_ref(), &locate)?;
        Ok(Self { location: SourceLocation::new(file), content })
    }

    pub fn from_json(file: &str, text: &str) -> Result<Self> {
        require_small(file, text)?;
        let json = serde_json::from_str(text).map_err(|error| invalid!("{file}: {error}"))?;
        Ok(Self {
            location: SourceLocation::new(file),
            ..json_node(&json, file, String::new(), "")
        })
    }

    pub fn error(&self, cause: impl Display) -> Error {
        self.location.error(cause)
    }

    pub fn require(&self, holds: bool, cause: impl Display) -> Result<()> {
        self.location.require(holds, cause)
    }

    fn expected(&self, what: &str) -> Error {
        // Aliases can make the text of a list or table exponentially long.
        let found = match self.content {
            Content::List(_) => "a list".to_owned(),
            Content::Table(_) => "a table".to_owned(),
            _ => format!("`{}`", excerpt(&self.to_string())),
        };
        self.error(format!("expected {what}, found {found}"))
    }

    pub fn scalar(&self) -> Result<&Value> {
        match &self.content {
            Content::Scalar(value) | Content::Null(value) => Ok(value),
            _ => Err(self.expected("one value")),
        }
    }

    pub fn text(&self) -> Result<&str> {
        self.scalar().ok().and_then(Value::as_text).ok_or_else(|| self.expected("a string"))
    }

    /// A list's items. Anything else counts as a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.content {
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// Like [`items`](Self::items), but a single value or a table is an error.
    pub fn as_list(&self) -> Result<&[Self]> {
        match &self.content {
            Content::List(items) => Ok(items),
            Content::Null(_) => Ok(&[]),
            _ => Err(self.expected("a list")),
        }
    }

    pub fn entries(&self) -> Result<&[(String, Self)]> {
        match &self.content {
            Content::Table(entries) => Ok(entries),
            Content::Null(_) => Ok(&[]),
            _ => Err(self.expected("a table")),
        }
    }

    /// Fails unless this is a table with only these keys.
    pub fn allow_keys(&self, known: &[&[&str]]) -> Result<()> {
        let known = known.concat();
        let unknown = self.entries()?.iter().find(|(key, _)| !known.contains(&&**key));
        unknown.map_or(Ok(()), |(_, node)| {
            Err(node.error(format!("unknown key; the keys here are: {}", join(known, ", "))))
        })
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Content::Table(entries) = &self.content else { return None };
        entries.iter().find(|(known, _)| known == key).map(|(_, node)| node)
    }

    /// Returns the last value of a key in any letter case, unless that value is null.
    pub fn get_any_case(&self, key: &str) -> Option<&Self> {
        let Content::Table(entries) = &self.content else { return None };
        let (_, node) = entries.iter().rfind(|(known, _)| known.eq_ignore_ascii_case(key))?;
        Some(node).filter(|node| !matches!(node.content, Content::Null(_)))
    }

    pub fn need(&self, key: &str) -> Result<&Self> {
        self.entries()?;
        self.get(key).ok_or_else(|| self.error(format!("`{key}` is missing")))
    }

    /// The items under a key that may be missing.
    pub fn list(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::items)
    }

    /// The entries under a key that may be missing.
    pub fn table(&self, key: &str) -> Result<&[(String, Self)]> {
        self.get(key).map_or(Ok(&[]), Self::entries)
    }

    /// Returns a table without some keys, as canonical text that neither layout nor comments
    /// change. Fingerprints hash this text, so its form must stay as it is.
    pub fn canonical_text(&self, left_out: &[&str]) -> String {
        let entries = self.entries().unwrap_or_default().iter();
        let kept = entries.filter(|(key, _)| !left_out.contains(&&**key));
        format!("{{{}}}", kept.map(|(key, node)| format!("{key} = {node}")).sorted().join(", "))
    }
}

impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            Content::Scalar(Value::Text(text)) => write!(f, "\"{text}\""),
            Content::Scalar(value) | Content::Null(value) => value.fmt(f),
            Content::List(items) => write!(f, "[{}]", join(items.iter(), ", ")),
            Content::Table(_) => f.write_str(&self.canonical_text(&[])),
        }
    }
}

fn require_small(file: &str, text: &str) -> Result<()> {
    require!(text.len() <= MAX_BYTES, "{file} is past the limit of {} MiB", MAX_BYTES >> 20);
    Ok(())
}

type Locate<'a> = &'a dyn Fn(&str, usize) -> SourceLocation;

fn toml_table(table: &DeTable<'_>, locate: Locate<'_>) -> Result<Content> {
    let entries = table.iter().sorted_by_key(|(key, _)| key.span().start).map(|(key, value)| {
        let node = toml_node(key.get_ref(), key.span().start, value.get_ref(), locate)?;
        Ok((key.get_ref().to_string(), node))
    });
    entries.collect::<Result<_>>().map(Content::Table)
}

fn toml_node(key: &str, byte: usize, value: &DeValue<'_>, locate: Locate<'_>) -> Result<Node> {
    let location = locate(key, byte);
    let scalar = |value: Option<Value>| {
        value.map(Content::Scalar).ok_or_else(|| location.error("the number is out of range"))
    };
    let content = match value {
        DeValue::String(text) => Content::Scalar((&**text).into()),
        DeValue::Boolean(on) => Content::Scalar((*on).into()),
        DeValue::Integer(it) => {
            scalar(i64::from_str_radix(it.as_str(), it.radix()).ok().map(Value::Int))?
        }
        DeValue::Float(it) => scalar(it.as_str().parse().ok().map(Value::Float))?,
        DeValue::Datetime(_) => return Err(location.error("a date has no meaning here")),
        DeValue::Array(items) => {
            let items =
                items.iter().map(|it| toml_node(key, it.span().start, it.get_ref(), locate));
            Content::List(items.collect::<Result<_>>()?)
        }
        DeValue::Table(table) => toml_table(table, locate)?,
    };
    Ok(Node { location, content })
}

/// `serde_json` keeps no line numbers, so a location is a path. A null counts as a missing key.
fn json_node(json: &serde_json::Value, file: &str, path: String, separator: &str) -> Node {
    use serde_json::Value as Json;
    // Every node below holds a copy of the path.
    let path = excerpt(&path);
    let content = match json {
        Json::Null => Content::List(Rc::default()),
        Json::Bool(on) => Content::Scalar((*on).into()),
        Json::Number(number) => Content::Scalar(
            number.as_i64().map_or_else(|| number.as_f64().unwrap_or(f64::NAN).into(), Value::Int),
        ),
        Json::String(text) => Content::Scalar((&**text).into()),
        Json::Array(items) => {
            let item = |(at, item)| json_node(item, file, format!("{path}[{at}]"), ".");
            Content::List(items.iter().enumerate().map(item).collect())
        }
        Json::Object(entries) => {
            let entries = entries.iter().filter(|(_, it)| !it.is_null()).map(|(key, it)| {
                (key.clone(), json_node(it, file, format!("{path}{separator}{key}"), "."))
            });
            Content::Table(entries.collect())
        }
    };
    Node { location: SourceLocation(format!("{file}: {path}").into()), content }
}
