//! MIOpen's SQLite perf-db, as the X keys and entries of its text form.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

use crate::error::{Error, Result, invalid, require};

/// The columns of `config`, in the order of an X key. The last three are text.
const COLUMNS: &str = "spatial_dim in_channels in_h in_w in_d fil_h fil_w fil_d out_channels \
    batchsize pad_h pad_w pad_d conv_stride_h conv_stride_w conv_stride_d dilation_h dilation_w \
    dilation_d bias group_count layout data_type direction";

/// The id of a row of `config`, its key, and its solvers with their configs. The key is `None` for
/// entries that name a missing row.
type PerfRecord = (i64, Option<String>, Vec<(String, String)>);

/// Visits every record that has an entry. Opening the file may write beside it, so pass a copy.
pub(crate) fn read(
    name: &str,
    path: &Path,
    mut visit: impl FnMut(PerfRecord) -> Result<()>,
) -> Result<()> {
    let error = |cause: rusqlite::Error| invalid!("{name}: cannot read the SQLite file: {cause}");
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(error)?;
    // A query on a view might never end, so only plain tables are accepted.
    let has = |table: &str| {
        let sql = "SELECT 1 FROM pragma_table_list WHERE type = 'table' AND name = ?";
        connection.prepare(sql).and_then(|mut query| query.exists([table])).map_err(error)
    };
    let is_store = has("measurement")? && has("run")?;
    require!(!is_store, "{name} is a finddb store: use `db-admin merge`");
    let is_perf_db = has("config")? && has("perf_db")?;
    require!(is_perf_db, "{name}: an SQLite file without a perf-db's `config` and `perf_db`");
    let key = COLUMNS.split(' ').collect::<Vec<_>>().join(" || 'x' || ");
    let sql = format!(
        "SELECT perf_db.config, {key}, solver, params
         FROM perf_db LEFT JOIN config ON config.id = perf_db.config
         ORDER BY perf_db.config, perf_db.id"
    );
    let mut query = connection.prepare(&sql).map_err(error)?;
    let mut record: Option<PerfRecord> = None;
    for row in query.query_map([], |row| row.try_into()).map_err(error)? {
        let (id, key, solver, config) = row.map_err(error)?;
        record.take_if(|it| it.0 != id).map(&mut visit).transpose()?;
        record.get_or_insert((id, key, Vec::new())).2.push((solver, config));
    }
    record.map_or(Ok(()), visit)
}

/// A perf-db being written into an empty file.
pub(crate) struct PerfDb(Connection);

impl PerfDb {
    pub fn create(path: &Path) -> Result<Self> {
        let names: Vec<_> = COLUMNS.split(' ').collect();
        let (numbers, texts) = names.split_at(names.len() - 3);
        let texts_first = [texts, numbers].concat().join(", ");
        let (texts, numbers) = (texts.join(" TEXT NOT NULL, "), numbers.join(" INT NOT NULL, "));
        let schema = format!(
            "PRAGMA journal_mode = OFF; BEGIN;
             CREATE TABLE config (
                 id INTEGER PRIMARY KEY ASC, {texts} TEXT NOT NULL, {numbers} INT NOT NULL);
             CREATE TABLE perf_db (id INTEGER PRIMARY KEY ASC,
                 solver TEXT NOT NULL, config INTEGER NOT NULL, params TEXT NOT NULL);
             CREATE UNIQUE INDEX idx_config ON config ({texts_first});
             CREATE UNIQUE INDEX idx_perf_db ON perf_db (solver, config);"
        );
        let connection = Connection::open(path).map_err(write_error)?;
        connection.execute_batch(&schema).map_err(write_error)?;
        Ok(Self(connection))
    }

    /// Adds a record under an X key that is not there yet.
    pub fn add<'a>(
        &self,
        key: &str,
        entries: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<()> {
        let add = || {
            let (names, marks) = (COLUMNS.replace(' ', ", "), ["?"; 24].join(", "));
            let sql = format!("INSERT INTO config ({names}) VALUES ({marks})");
            let values = rusqlite::params_from_iter(key.split('x'));
            let id = self.0.prepare_cached(&sql)?.insert(values)?;
            let sql = "INSERT INTO perf_db (solver, config, params) VALUES (?, ?, ?)";
            let mut insert = self.0.prepare_cached(sql)?;
            entries.into_iter().try_for_each(|it| insert.execute((it.0, id, it.1)).map(drop))
        };
        add().map_err(write_error)
    }

    pub fn finish(self) -> Result<()> {
        self.0.execute_batch("COMMIT").map_err(write_error)
    }
}

fn write_error(cause: rusqlite::Error) -> Error {
    invalid!("cannot write the perf-db: {cause}")
}
