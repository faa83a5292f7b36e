//! The winner of each problem on each device.

use serde::Serialize;

use crate::admin::archive::rows;
use crate::admin::{Filter, Store, json};
use crate::store::each_problem;
use crate::{Answer, Error};

/// The best that is stored for one problem on one device.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Winner {
    /// The problem's key.
    pub problem: String,
    /// The device's short name.
    pub device: String,
    /// The answer, unless every candidate has failed or is banned.
    #[serde(flatten, serialize_with = "json::answer")]
    pub answer: Option<Answer>,
    /// The solvers that can answer, best first.
    pub ranking: Vec<String>,
    /// Whether a pin has chosen the answer.
    pub pinned: bool,
    /// Whether only earlier versions of the solvers have an answer, so that a look-up would miss.
    pub outdated: bool,
    /// When the winner was measured, in seconds since 1970.
    pub date: Option<i64>,
    /// The file that the winner was imported from, unless the store was packed.
    pub file: Option<String>,
    /// When that file was imported, in seconds since 1970.
    pub import_date: Option<i64>,
}

impl Store {
    /// Visits each winner among the rows that the filter takes, in the order of the keys.
    pub fn list<E: From<Error>>(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(Winner) -> Result<(), E>,
    ) -> Result<(), E> {
        let (stores, archive) = (self.read()?, self.archive()?);
        let filter = self.select(filter, &stores.files())?;
        let imports = stores.imports()?;
        let wanted = |key: &str| filter.takes_key(key);
        each_problem(&stores.layers(), wanted, |key, mut records| {
            records.iter_mut().for_each(|record| filter.narrow(key, record));
            archive.bests(&records).into_iter().try_for_each(|best| {
                let import = best.row.and_then(|id| imports.get(&id.run));
                visit(Winner {
                    problem: key.to_owned(),
                    device: best.device.device_name(),
                    ranking: best.answer.iter().flat_map(Answer::ranking).map(Into::into).collect(),
                    answer: best.answer,
                    pinned: best.is_pinned,
                    outdated: best.is_outdated,
                    date: rows(&records)
                        .find(|row| Some(row.id) == best.row)
                        .and_then(|row| row.date),
                    file: import.map(|it| it.0.clone()),
                    import_date: import.and_then(|it| it.1),
                })
            })
        })
    }
}
