//! Users' and other tools' files, one module a format.

pub(crate) mod problem_list;
pub(crate) mod replay_table;
pub(crate) mod text;
