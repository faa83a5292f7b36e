//! One JSON object a line.

use serde_json::Value as Json;

use super::RowWriter;
use crate::error::{Result, invalid};
use crate::formats::results::sink::Sink;
use crate::formats::results::traits::{Probe, Reader};
use crate::formats::text::{Input, json};
use crate::problem::excerpt;

const MAX_WARNINGS: usize = 20;

pub(crate) struct LinesReader;

impl Reader for LinesReader {
    fn recognise(&self, line: &Probe<'_>) -> Option<usize> {
        // A tuner's document may have a `problem` too, so any other claim wins.
        line.find_member(&line.text.to_ascii_lowercase(), "problem").map(|_| usize::MAX)
    }

    fn read(&self, input: Input<'_>, sink: &mut Sink<'_>) -> Result<()> {
        let mut unread = foldhash::HashSet::default();
        sink.each_line(input, |sink, line, text| {
            let value = json::parse(text).map_err(|(_, cause)| invalid!("{cause}"))?;
            let object =
                value.as_object().ok_or_else(|| invalid!("the line is not a JSON object"))?;
            for name in object.keys().filter(|name| !super::is_field(&name.to_ascii_lowercase())) {
                if unread.len() < MAX_WARNINGS && unread.insert(name.clone()) {
                    let (file, name) = (sink.name(), excerpt(name));
                    log::warn!("{file}:{line}: the member `{name}` is not read");
                }
            }
            let field = |name: &str| {
                super::text_of(object.iter().find(|it| it.0.eq_ignore_ascii_case(name))?.1)
            };
            super::record(field, ',', line, sink)
        })
    }
}

pub(crate) const WRITER: RowWriter = RowWriter {
    write: |fields, out| writeln!(out, "{}", Json::from_iter(fields)),
    file_name: "finddb.jsonl",
};
