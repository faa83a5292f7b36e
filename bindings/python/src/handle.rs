//! The stores, opened for one device.

use std::path::PathBuf;

use finddb::{Builder, FindDb, Row};
use pyo3::prelude::*;

use crate::convert::raised;
use crate::warnings::detached;

#[pyclass(frozen, module = "finddb._native")]
pub struct Handle(pub FindDb);

#[derive(IntoPyObject)]
struct OwnedRow {
    problem: String,
    device: String,
    toolchain: String,
    solver: String,
    config: Option<String>,
    time_ms: Option<f64>,
    samples: usize,
    workspace: u64,
    checked: bool,
    failure: Option<&'static str>,
    note: Option<String>,
    date: Option<i64>,
    store: &'static str,
}

#[pymethods]
impl Handle {
    #[new]
    fn new(
        py: Python<'_>,
        store: Option<PathBuf>,
        system_stores: Vec<PathBuf>,
        options: Vec<(String, String)>,
    ) -> PyResult<Self> {
        let builder = builder_of(store, system_stores, options)?;
        detached(py, || builder.open())?.map(Self).map_err(raised)
    }

    /// Raises an error if a handle would refuse these options. It opens no store or device.
    #[staticmethod]
    fn validate(options: Vec<(String, String)>) -> PyResult<()> {
        configured(options).map(drop)
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.flush())?.map_err(raised)
    }

    fn sync(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.sync())?.map_err(raised)
    }

    fn rows(&self, py: Python<'_>) -> PyResult<Vec<OwnedRow>> {
        let mut rows = Vec::new();
        detached(py, || self.0.each_row(|row| rows.push(row.into())))?.map_err(raised)?;
        Ok(rows)
    }
}

pub fn builder_of(
    store: Option<PathBuf>,
    system_stores: Vec<PathBuf>,
    options: Vec<(String, String)>,
) -> PyResult<Builder> {
    let builder = store.into_iter().fold(configured(options)?, Builder::store);
    Ok(system_stores.into_iter().fold(builder, Builder::system_store))
}

fn configured(options: Vec<(String, String)>) -> PyResult<Builder> {
    let set = |builder: Builder, (name, value): &(String, String)| builder.set(name, value);
    options.iter().try_fold(FindDb::builder(), set).map_err(raised)
}

impl From<Row<'_>> for OwnedRow {
    fn from(row: Row<'_>) -> Self {
        Self {
            problem: row.problem.into(),
            device: row.target.device_name(),
            toolchain: row.target.toolchain.clone(),
            solver: row.solver.into(),
            config: row.config.map(Into::into),
            time_ms: row.time_ms,
            samples: row.samples.len(),
            workspace: row.workspace,
            checked: row.checked,
            failure: row.failure.map(|kind| kind.name()),
            note: row.note.map(Into::into),
            date: row.date,
            store: if row.is_system { "system" } else { "user" },
        }
    }
}
