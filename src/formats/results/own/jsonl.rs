//! One JSON object a line.

use serde_json::{Map, Value as Json};

use super::FIELDS;
use crate::error::{Result, invalid};
use crate::formats::results::output::Output;
use crate::formats::results::sink::Sink;
use crate::formats::results::traits::{Holds, Probe, Reader, Writer};
use crate::formats::text::{Input, json};
use crate::problem::excerpt;
use crate::record::Measurement;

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
            let Json::Object(object) =
                json::parse(text).map_err(|(_, cause)| invalid!("{cause}"))?
            else {
                return Err(invalid!("the line is not a JSON object"));
            };
            for name in object.keys().filter(|name| !super::is_field(&name.to_ascii_lowercase())) {
                if unread.len() < MAX_WARNINGS && unread.insert(name.clone()) {
                    log::warn!(
                        "{}:{line}: the member `{}` is not read",
                        sink.name(),
                        excerpt(name)
                    );
                }
            }
            let field = |name: &str| {
                let (_, value) =
                    object.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
                super::text_of(value)
            };
            super::record(field, ',', line, sink)
        })
    }
}

pub(crate) struct LinesWriter;

impl Writer for LinesWriter {
    fn holds(&self) -> Holds {
        Holds::Everything
    }

    fn write(&mut self, key: &str, rows: Vec<&Measurement>, out: &mut Output) -> Result<()> {
        for row in rows {
            let fields = FIELDS.map(String::from).into_iter().zip(super::values(key, row));
            writeln!(out, "{}", Json::from(Map::from_iter(fields)))?;
            out.count(1);
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &mut Output) -> Result<String> {
        Ok("finddb.jsonl".to_owned())
    }
}
