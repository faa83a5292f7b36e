//! How an answer appears among the fields of a result.

use serde::{Serialize, Serializer};

use crate::Answer;

#[derive(Serialize)]
struct Fields<'a> {
    solver: Option<&'a str>,
    config: Option<String>,
    time_ms: Option<f64>,
    workspace: Option<u64>,
    source: Option<String>,
    build: Option<&'a str>,
    checked: Option<bool>,
    uncompared: Option<&'a [String]>,
}

/// Writes the answer's fields, which are all null if there is no answer.
pub(super) fn answer<S: Serializer>(answer: &Option<Answer>, to: S) -> Result<S::Ok, S::Error> {
    let answer = answer.as_ref();
    let fields = Fields {
        solver: answer.map(Answer::solver),
        config: answer.map(|it| it.config().to_string()),
        time_ms: answer.and_then(Answer::time_ms),
        workspace: answer.map(Answer::workspace),
        source: answer.map(|it| it.source().to_string()),
        build: answer.and_then(Answer::build),
        checked: answer.map(Answer::checked),
        uncompared: answer.map(Answer::uncompared),
    };
    fields.serialize(to)
}

/// Writes the answer's fields, or a single null if there is no answer.
pub(super) fn answer_or_null<S: Serializer>(it: &Option<Answer>, to: S) -> Result<S::Ok, S::Error> {
    if it.is_some() { answer(it, to) } else { to.serialize_none() }
}
