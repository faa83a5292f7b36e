//! Reads YAML into a tree of [`Node`]s.

use std::collections::HashMap;

use saphyr_parser::{Event, Parser};

use super::Lines;
use super::node::{Content, Node, SourceLocation};
use crate::error::{Result, invalid, require};

const MAX_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 64;

/// A list or a map whose end is still to come.
struct Open {
    location: SourceLocation,
    anchor: usize,
    is_map: bool,
    /// The levels of nodes below this one, with aliases expanded.
    height: usize,
    children: Vec<Node>,
}

/// The file's one document.
pub(crate) fn parse(name: &str, mut lines: Lines<'_>) -> Result<Node> {
    let mut text = String::new();
    while let Some(line) = lines.next_line()? {
        require!(text.len() < MAX_BYTES, "{name}: YAML may have at most {} MiB", MAX_BYTES >> 20);
        text.extend([line.text, "\n"]);
    }
    let (mut open, mut anchors, mut root) = (Vec::<Open>::new(), HashMap::new(), None);
    for event in Parser::new_from_str(&text) {
        let (event, span) =
            event.map_err(|it| invalid!("{name}:{}: {}", it.marker().line(), it.info()))?;
        let line = span.start.line();
        let location = SourceLocation::new(&format!("{name}:{line}"));
        let ((node, height), anchor) = match event {
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                let is_map = matches!(event, Event::MappingStart(..));
                open.push(Open { location, anchor, is_map, height: 0, children: Vec::new() });
                continue;
            }
            Event::Scalar(text, _, anchor, _) => {
                let is_null = ["", "~", "null"].contains(&&*text);
                let kind = if is_null { Content::Null } else { Content::Scalar };
                ((Node { location, content: kind((&*text).into()) }, 0), anchor)
            }
            Event::Alias(anchor) => {
                let node = anchors.get(&anchor).cloned();
                (node.ok_or_else(|| location.error("an alias lies within its anchor"))?, 0)
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(Open { location, anchor, is_map, height, children }) = open.pop() else {
                    continue;
                };
                let content =
                    if is_map { table(&children)? } else { Content::List(children.into()) };
                ((Node { location, content }, height), anchor)
            }
            _ => continue,
        };
        require!(height <= MAX_DEPTH, "{name}:{line}: it nests more than {MAX_DEPTH} deep");
        if anchor > 0 {
            anchors.insert(anchor, (node.clone(), height));
        }
        match open.last_mut() {
            Some(parent) => {
                parent.height = parent.height.max(height + 1);
                parent.children.push(node);
            }
            None if matches!(node.content, Content::Null(_)) => {}
            None => require!(root.replace(node).is_none(), "{name}:{line}: a second document"),
        }
    }
    root.ok_or_else(|| invalid!("{name}: the YAML document is empty"))
}

/// Pairs alternating keys and values, and expands a merge key (`<<`).
fn table(children: &[Node]) -> Result<Content> {
    let pairs = children.as_chunks().0.iter();
    let pairs = pairs.map(|[key, value]| Ok((key.text()?.to_owned(), value.clone())));
    let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
    if let Some(at) = pairs.iter().position(|(key, _)| key == "<<") {
        let mut merged = pairs.remove(at).1.entries()?.to_vec();
        merged.retain(|(key, _)| pairs.iter().all(|own| own.0 != *key));
        pairs.append(&mut merged);
    }
    Ok(Content::Table(pairs.into()))
}
