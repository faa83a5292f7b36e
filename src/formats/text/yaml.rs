//! Reads YAML into a tree of [`Node`]s.

use std::collections::{HashMap, HashSet};

use saphyr_parser::{Event, Parser};

use super::Lines;
use super::node::{Content, Node, SourceLocation};
use crate::error::{Result, invalid, require};

const MAX_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 64;
/// The limit on a document's values, with its aliases expanded. A Tensile file that lists as many
/// sizes as a workload may have stays below it.
const MAX_VALUES: usize = 2_000_000;
/// A long text counts as one more value for each of this many bytes, since merge keys copy it.
const BYTES_PER_VALUE: usize = 64;

/// A list or a map whose end is still to come.
struct Open {
    location: SourceLocation,
    anchor: usize,
    is_map: bool,
    /// The levels of nodes below this one, with aliases expanded.
    height: usize,
    /// How many values the document had before this one.
    values_before: usize,
    children: Vec<Node>,
}

/// Returns the file's one document.
pub(crate) fn parse(name: &str, mut lines: Lines<'_>) -> Result<Node> {
    let too_big = |line| {
        invalid!(
            "{name}:{line}: the YAML passes the limit of {MAX_VALUES} values, aliases included"
        )
    };
    let (mut text, mut marks) = (String::new(), 0);
    while let Some(line) = lines.next_line()? {
        require!(text.len() < MAX_BYTES, "{name}: YAML may have at most {} MiB", MAX_BYTES >> 20);
        // The parser can hold a whole bracketed list before it yields a value, so the values are
        // first estimated from the punctuation.
        marks += 1 + push_line(&mut text, line.text);
        if marks > MAX_VALUES {
            return Err(too_big(line.number));
        }
    }
    let (mut open, mut anchors, mut root) = (Vec::<Open>::new(), HashMap::new(), None);
    let (mut values, mut last_line) = (0, (0, SourceLocation::new(name)));
    for event in Parser::new_from_str(&text) {
        let (event, span) =
            event.map_err(|it| invalid!("{name}:{}: {}", it.marker().line(), it.info()))?;
        let line = span.start.line();
        if line != last_line.0 {
            last_line = (line, SourceLocation::new(&format!("{name}:{line}")));
        }
        let (location, mut values_before) = (last_line.1.clone(), values);
        let too_deep = || invalid!("{name}:{line}: it nests more than {MAX_DEPTH} deep");
        let ((node, height), anchor) = match event {
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() > MAX_DEPTH => {
                return Err(too_deep());
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                let (is_map, children) = (matches!(event, Event::MappingStart(..)), Vec::new());
                open.push(Open { location, anchor, is_map, height: 0, values_before, children });
                values += 1;
                continue;
            }
            Event::Scalar(text, _, anchor, _) => {
                values += 1 + text.len() / BYTES_PER_VALUE;
                let is_null = ["", "~", "null"].contains(&&*text);
                let kind = if is_null { Content::Null } else { Content::Scalar };
                ((Node { location, content: kind((&*text).into()) }, 0), anchor)
            }
            Event::Alias(anchor) => {
                let known = anchors.get(&anchor).cloned();
                let (node, size) =
                    known.ok_or_else(|| location.error("an alias lies within its anchor"))?;
                values += size;
                (node, 0)
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(closed) = open.pop() else { continue };
                let Open { location, anchor, is_map, height, children, .. } = closed;
                values_before = closed.values_before;
                let content =
                    if is_map { table(&children)? } else { Content::List(children.into()) };
                ((Node { location, content }, height), anchor)
            }
            _ => continue,
        };
        if height > MAX_DEPTH {
            return Err(too_deep());
        }
        if values > MAX_VALUES {
            return Err(too_big(line as u64));
        }
        if anchor > 0 {
            anchors.insert(anchor, ((node.clone(), height), values - values_before));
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

/// Appends a line, and returns how many commas, colons and opening brackets it has.
///
/// Tensile reads its files with PyYAML, which takes a comment with no space before it after a
/// bracket, a quote or a comma. The standard does not, so the space is put in here.
fn push_line(text: &mut String, line: &str) -> usize {
    let (mut marks, mut quote, mut previous, mut end) = (0, None, b' ', line.len());
    for (at, byte) in line.bytes().enumerate() {
        match (quote, byte) {
            (Some(open), _) if open == byte && (previous != b'\\' || open == b'\'') => quote = None,
            (None, b'"' | b'\'') if b" \t[{,".contains(&previous) => quote = Some(byte),
            (None, b'#') if b" \t[]{},\"'".contains(&previous) => {
                end = at;
                break;
            }
            (_, b',' | b':' | b'[' | b'{') => marks += 1,
            _ => {}
        }
        previous = byte;
    }
    let space = if end < line.len() && !b" \t".contains(&previous) { " " } else { "" };
    text.extend([&line[..end], space, &line[end..], "\n"]);
    marks
}

/// Pairs alternating keys and values, and expands a merge key (`<<`).
fn table(children: &[Node]) -> Result<Content> {
    let pairs = children.as_chunks().0.iter();
    let pairs = pairs.map(|[key, value]| Ok((key.text()?.to_owned(), value.clone())));
    let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
    if let Some(at) = pairs.iter().position(|(key, _)| key == "<<") {
        let (_, sources) = pairs.remove(at);
        // A map's own keys prevail, and then those of the earlier source.
        let mut keys: HashSet<_> = pairs.iter().map(|(key, _)| key.clone()).collect();
        for source in sources.items() {
            let entries = source.entries()?.iter().rev();
            pairs.extend(entries.filter(|(key, _)| keys.insert(key.clone())).cloned());
        }
    }
    Ok(Content::Table(pairs.into()))
}
