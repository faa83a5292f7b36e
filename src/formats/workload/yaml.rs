//! YAML as a tree whose nodes know their lines. An alias shares its node, and so takes no memory.

use std::collections::HashMap;
use std::fmt::Display;
use std::rc::Rc;

use saphyr_parser::{Event, Parser};

use crate::error::{Error, Result, invalid, require};
use crate::formats::text::Lines;

const MAX_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 64;

#[derive(Clone)]
pub(super) struct Node {
    pub file: Rc<str>,
    line: usize,
    /// The levels of nodes below this one.
    height: usize,
    value: Rc<Value>,
}

enum Value {
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// A list or a map whose end is still to come.
struct Open {
    line: usize,
    anchor: usize,
    is_map: bool,
    children: Vec<Node>,
}

/// The file's one document.
pub(super) fn parse(name: &str, mut lines: Lines<'_>) -> Result<Node> {
    let mut text = String::new();
    while let Some(line) = lines.next_line()? {
        require!(text.len() < MAX_BYTES, "{name}: YAML may have at most {} MiB", MAX_BYTES >> 20);
        text.extend([line.text, "\n"]);
    }
    let file: Rc<str> = name.into();
    let (mut open, mut anchors, mut root) = (Vec::<Open>::new(), HashMap::new(), None);
    for event in Parser::new_from_str(&text) {
        let (event, span) =
            event.map_err(|it| invalid!("{name}:{}: {}", it.marker().line(), it.info()))?;
        let line = span.start.line();
        let (node, anchor) = match event {
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                let is_map = matches!(event, Event::MappingStart(..));
                open.push(Open { line, anchor, is_map, children: Vec::new() });
                continue;
            }
            Event::Scalar(text, _, anchor, _) => {
                let value = Rc::new(Value::Text(text.into_owned()));
                (Node { file: file.clone(), line, height: 0, value }, anchor)
            }
            Event::Alias(anchor) => {
                let node = anchors.get(&anchor).cloned();
                (node.ok_or_else(|| invalid!("{name}:{line}: an alias lies within its anchor"))?, 0)
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(ended) = open.pop() else { continue };
                let anchor = ended.anchor;
                (ended.close(file.clone())?, anchor)
            }
            _ => continue,
        };
        require!(node.height <= MAX_DEPTH, "{name}:{line}: it nests more than {MAX_DEPTH} deep");
        if anchor > 0 {
            anchors.insert(anchor, node.clone());
        }
        match open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if node.is_null() => {}
            None => require!(root.replace(node).is_none(), "{name}:{line}: a second document"),
        }
    }
    root.ok_or_else(|| invalid!("{name}: no GEMM found"))
}

impl Open {
    fn close(self, file: Rc<str>) -> Result<Node> {
        let height = self.children.iter().map(|it| it.height + 1).max().unwrap_or(0);
        let value = if self.is_map {
            let pairs = self.children.as_chunks().0.iter();
            let pairs = pairs.map(|[key, value]| Ok((key.text()?.to_owned(), value.clone())));
            let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
            if let Some(at) = pairs.iter().position(|(key, _)| key == "<<") {
                let (_, merged) = pairs.remove(at);
                let mut all = merged.pairs()?.to_vec();
                all.retain(|(key, _)| pairs.iter().all(|own| own.0 != *key));
                pairs.append(&mut all);
            }
            Value::Map(pairs)
        } else {
            Value::List(self.children)
        };
        Ok(Node { file, line: self.line, height, value: Rc::new(value) })
    }
}

impl Node {
    pub fn error(&self, cause: impl Display) -> Error {
        invalid!("{}:{}: {cause}", self.file, self.line)
    }

    fn is_null(&self) -> bool {
        matches!(&*self.value, Value::Text(text) if ["", "~", "null"].contains(&&**text))
    }

    pub fn is_map(&self) -> bool {
        matches!(*self.value, Value::Map(_))
    }

    pub fn is_list(&self) -> bool {
        matches!(*self.value, Value::List(_))
    }

    pub fn text(&self) -> Result<&str> {
        match &*self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.error("expected a single value")),
        }
    }

    pub fn items(&self) -> Result<&[Self]> {
        match &*self.value {
            Value::List(items) => Ok(items),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.error("expected a list")),
        }
    }

    pub fn pairs(&self) -> Result<&[(String, Self)]> {
        match &*self.value {
            Value::Map(pairs) => Ok(pairs),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.error("expected `name: value` pairs")),
        }
    }

    /// A map's value for a key in any letter case, unless it is null.
    pub fn get(&self, name: &str) -> Option<&Self> {
        let pair = self.pairs().ok()?.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name));
        pair.map(|(_, value)| value).filter(|value| !value.is_null())
    }

    pub fn number<T: std::str::FromStr>(&self) -> Result<T> {
        crate::formats::workload::blas::number("the value", self.text()?)
            .map_err(|cause| self.error(cause))
    }

    pub fn numbers<T: std::str::FromStr>(&self) -> Result<Vec<T>> {
        self.items()?.iter().map(Self::number).collect()
    }
}
