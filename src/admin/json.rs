//! How an answer appears among the fields of a result.

use serde::Serializer;
use serde::ser::SerializeMap;

use crate::Answer;

/// Writes the answer's fields, which are all null if there is no answer.
pub(super) fn answer<S: Serializer>(answer: &Option<Answer>, to: S) -> Result<S::Ok, S::Error> {
    let (answer, mut fields) = (answer.as_ref(), to.serialize_map(None)?);
    fields.serialize_entry("solver", &answer.map(Answer::solver))?;
    fields.serialize_entry("config", &answer.map(|it| it.config().to_string()))?;
    fields.serialize_entry("time_ms", &answer.and_then(Answer::time_ms))?;
    fields.serialize_entry("workspace", &answer.map(Answer::workspace))?;
    fields.serialize_entry("source", &answer.map(|it| it.source().to_string()))?;
    fields.serialize_entry("build", &answer.and_then(Answer::build))?;
    fields.serialize_entry("checked", &answer.map(Answer::checked))?;
    fields.serialize_entry("uncompared", &answer.map(Answer::uncompared))?;
    fields.end()
}

/// Writes the answer's fields, or a single null if there is no answer.
pub(super) fn answer_or_null<S: Serializer>(it: &Option<Answer>, to: S) -> Result<S::Ok, S::Error> {
    if it.is_some() { answer(it, to) } else { to.serialize_none() }
}
