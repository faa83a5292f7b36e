//! Walks the outer levels of a JSON document, and parses the values inside one at a time.
//!
//! `serde_json` alone would not do: tuners leave documents unclosed, and Python writes `NaN`.

use std::fmt::Display;
use std::io::BufRead;

use serde_json::Value;

use super::{Input, MAX_LINE, error_at};
use crate::error::{Error, Result};
use crate::problem::excerpt;

/// How deep one value may nest.
const MAX_DEPTH: usize = 32;
/// Python's words for the numbers that JSON lacks. They are read as strings.
pub(crate) const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

pub(crate) struct Walker<'a> {
    name: String,
    input: Input<'a>,
    /// The line that has been reached.
    pub line: u64,
    /// The input has ended before the document.
    pub is_unclosed: bool,
    /// The input has ended inside a member or element, which is lost.
    pub is_cut: bool,
    after_opening: bool,
}

impl<'a> Walker<'a> {
    pub fn new(name: &str, input: Input<'a>) -> Self {
        let name = name.to_owned();
        Self { name, input, line: 1, is_unclosed: false, is_cut: false, after_opening: false }
    }

    pub fn error(&self, cause: impl Display) -> Error {
        error_at(&self.name, self.line, cause)
    }

    /// Steps into the object or array that `bracket` opens.
    pub fn enter(&mut self, bracket: u8) -> Result<()> {
        self.after_opening = true;
        if self.take(bracket)? {
            return Ok(());
        }
        let rest = super::peek(&mut self.input, 1024).unwrap_or_default();
        let rest = String::from_utf8_lossy(&rest);
        let found = rest.lines().next().map(|line| format!(", not `{}`", excerpt(line)));
        Err(self.error(format!("expected `{}`{}", char::from(bracket), found.unwrap_or_default())))
    }

    /// Moves to the next element, or past the `closing` bracket if there is none.
    pub fn has_more(&mut self, closing: u8) -> Result<bool> {
        let is_first = std::mem::take(&mut self.after_opening);
        let has_comma = self.take(b',')?;
        if self.take(closing)? {
            return Ok(false);
        }
        if self.next_token()?.is_none() {
            self.is_unclosed = true;
            return Ok(false);
        }
        match is_first || has_comma {
            true => Ok(true),
            false => Err(self.error(format!("expected `,` or `{}`", char::from(closing)))),
        }
    }

    /// The name of the object's next member, whose value comes next.
    pub fn member(&mut self) -> Result<Option<String>> {
        if !self.has_more(b'}')? {
            return Ok(None);
        }
        match self.value()? {
            None => Ok(None),
            Some(Value::String(name)) if self.take(b':')? => Ok(Some(name)),
            Some(_) if self.next_token()?.is_none() => Ok(self.cut()),
            Some(_) => Err(self.error("expected a name in quotes, then `:`")),
        }
    }

    /// The next value, or `None` if the input ends inside it.
    pub fn value(&mut self) -> Result<Option<Value>> {
        self.next_token()?;
        let first_line = self.line;
        let Some(bytes) = self.raw_value()? else { return Ok(self.cut()) };
        let parsed = parse(&String::from_utf8_lossy(&bytes));
        parsed.map(Some).map_err(|(line, cause)| error_at(&self.name, first_line + line - 1, cause))
    }

    /// Fails if anything follows the document.
    pub fn end(&mut self) -> Result<()> {
        match self.next_token()? {
            Some(_) => Err(self.error("there is more text after the end of the JSON document")),
            None => Ok(()),
        }
    }

    fn cut<T>(&mut self) -> Option<T> {
        (self.is_unclosed, self.is_cut) = (true, true);
        None
    }

    fn raw_value(&mut self) -> Result<Option<Vec<u8>>> {
        let (mut bytes, mut scan, first_line) = (Vec::new(), Scan::default(), self.line);
        loop {
            let chunk = self.input.fill_buf().map_err(|it| error_at(&self.name, self.line, it))?;
            if chunk.is_empty() {
                return Ok(None);
            }
            let end = chunk.iter().enumerate().find_map(|(at, &byte)| Some(at + scan.ends(byte)?));
            let part = &chunk[..end.unwrap_or(chunk.len())];
            bytes.extend(part);
            self.line += memchr::memchr_iter(b'\n', part).count() as u64;
            let length = part.len();
            self.input.consume(length);
            if bytes.len() > MAX_LINE {
                let cause =
                    format!("a JSON value is longer than the limit of {} MiB", MAX_LINE >> 20);
                return Err(error_at(&self.name, first_line, cause));
            }
            if end.is_some() {
                return Ok(Some(bytes));
            }
        }
    }

    fn take(&mut self, byte: u8) -> Result<bool> {
        let is_next = self.next_token()? == Some(byte);
        self.input.consume(is_next.into());
        Ok(is_next)
    }

    /// Skips white space, and returns the next byte without consuming it.
    fn next_token(&mut self) -> Result<Option<u8>> {
        loop {
            let chunk = self.input.fill_buf().map_err(|it| error_at(&self.name, self.line, it))?;
            let spaces = chunk.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
            self.line += memchr::memchr_iter(b'\n', &chunk[..spaces]).count() as u64;
            let next = chunk.get(spaces).copied();
            self.input.consume(spaces);
            if next.is_some() || spaces == 0 {
                return Ok(next);
            }
        }
    }
}

/// Follows strings and brackets through one value.
#[derive(Default)]
struct Scan {
    depth: usize,
    in_string: bool,
    after_backslash: bool,
}

impl Scan {
    /// If the value ends here, returns 1 if this byte belongs to it and 0 if not. A value that
    /// nests too deeply ends at once, so that [`parse`] refuses it.
    fn ends(&mut self, byte: u8) -> Option<usize> {
        if self.in_string {
            let is_escaped = std::mem::take(&mut self.after_backslash);
            self.after_backslash = byte == b'\\' && !is_escaped;
            self.in_string = byte != b'"' || is_escaped;
            return (!self.in_string && self.depth == 0).then_some(1);
        }
        match byte {
            b'"' => self.in_string = true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' | b',' if self.depth == 0 => return Some(0),
            b'}' | b']' if self.depth == 1 => return Some(1),
            b'}' | b']' => self.depth -= 1,
            _ => {}
        }
        (self.depth > MAX_DEPTH).then_some(1)
    }
}

/// Parses one value. An error comes with its line in the text, from 1.
pub(crate) fn parse(text: &str) -> Result<Value, (u64, String)> {
    let (mut scan, mut strict, mut copied) = (Scan::default(), String::new(), 0);
    for (at, byte) in text.bytes().enumerate() {
        if !scan.in_string
            && at >= copied
            && matches!(byte, b'N' | b'I' | b'-')
            && let Some(word) = NOT_FINITE.iter().find(|&word| text[at..].starts_with(word))
        {
            strict.extend([&text[copied..at], "\"", word, "\""]);
            copied = at + word.len();
        }
        scan.ends(byte);
        if scan.depth > MAX_DEPTH {
            return Err((1, format!("the JSON nests deeper than the limit of {MAX_DEPTH} levels")));
        }
    }
    serde_json::from_str(&(strict + &text[copied..])).map_err(|error| {
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        (error.line().max(1) as u64, format!("bad JSON: {cause}"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    type Members = Vec<(String, Value)>;

    fn members(text: &str) -> Result<(Members, bool, bool)> {
        let mut walker = Walker::new("doc", crate::formats::text::open(text.as_bytes()).unwrap());
        let mut found = Vec::new();
        walker.enter(b'{')?;
        while let Some(name) = walker.member()? {
            found.extend(walker.value()?.map(|value| (name, value)));
        }
        walker.end().map(|()| (found, walker.is_unclosed, walker.is_cut))
    }

    #[test]
    fn members_come_one_at_a_time() {
        let (found, ..) =
            members(r#"{"a": 1 , "b\"}": [NaN, "NaN\\", -Infinity], "c": {}}"#).unwrap();
        let values = [json!(1), json!(["NaN", "NaN\\", "-Infinity"]), json!({})];
        assert_eq!(
            found,
            ["a", "b\"}", "c"].map(String::from).into_iter().zip(values).collect::<Vec<_>>()
        );
    }

    #[test]
    fn a_document_cut_anywhere_keeps_its_whole_members() {
        let text = r#"{"a": [1], "bb": {"c": "}"},"#;
        for end in 9..=text.len() {
            let (found, is_unclosed, is_cut) = members(&text[..end]).unwrap();
            assert!(is_unclosed);
            assert_eq!(found.len(), 1 + usize::from(end >= text.len() - 1));
            assert_eq!(is_cut, (12..text.len() - 1).contains(&end), "{end}");
        }
    }

    #[test]
    fn limits_and_mistakes_are_named_with_their_line() {
        let nested = |depth| format!("{{\n\"a\": {}{}}}", "[".repeat(depth), "]".repeat(depth));
        assert!(members(&nested(MAX_DEPTH)).is_ok());
        for (text, cause) in [
            (nested(MAX_DEPTH + 1), "doc:2: the JSON nests deeper"),
            (format!("{{\n\"a\": \"{}\"}}", "x".repeat(MAX_LINE)), "doc:2: a JSON value is longer"),
            ("{\n\"a\": [1,\n2 3]}".to_owned(), "doc:3: bad JSON"),
            ("{\"a\": []\n\"b\": 1}".to_owned(), "doc:2: expected `,`"),
            ("A title\n{}".to_owned(), "doc:1: expected `{`, not `A title`"),
            ("{}\n{}".to_owned(), "doc:2: there is more text"),
        ] {
            let message = members(&text).unwrap_err().to_string();
            assert!(message.starts_with(cause), "{message}");
        }
    }
}
