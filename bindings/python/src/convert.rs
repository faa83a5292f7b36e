//! Converts the library's plain values and errors to and from Python's.

use finddb::{Answer, Config, Random, Start, StoreErrorKind, Strategy, Value};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::warnings::detached;

pub fn raised(error: finddb::Error) -> PyErr {
    match error {
        finddb::Error::Invalid(message) => PyValueError::new_err(message),
        finddb::Error::NoAnswer { .. } => crate::NoAnswerError::new_err(error.to_string()),
        finddb::Error::Store { kind, .. } => match kind {
            StoreErrorKind::Busy => crate::StoreBusyError::new_err(error.to_string()),
            StoreErrorKind::Full => crate::StoreFullError::new_err(error.to_string()),
            StoreErrorKind::Damaged => crate::StoreDamagedError::new_err(error.to_string()),
            StoreErrorKind::NewerFormat => crate::StoreNewerFormatError::new_err(error.to_string()),
            _ => crate::StoreError::new_err(error.to_string()),
        },
        _ => crate::Error::new_err(error.to_string()),
    }
}

/// PyO3 tries the variants in order. `Bool` comes first, since a Python `bool` is also an `int`.
#[derive(FromPyObject)]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
}

impl From<Scalar> for Value {
    fn from(scalar: Scalar) -> Self {
        match scalar {
            Scalar::Bool(on) => Self::Bool(on),
            Scalar::Int(number) => Self::Int(number),
            Scalar::Float(number) => Self::Float(number),
            Scalar::Text(text) => Self::Text(text.into()),
        }
    }
}

pub fn config_dict<'py>(py: Python<'py>, config: &Config) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (name, value) in config.iter() {
        let value = match value {
            Value::Bool(on) => on.into_py_any(py),
            Value::Int(number) => number.into_py_any(py),
            Value::Float(number) => number.into_py_any(py),
            text => text.to_string().into_py_any(py),
        };
        dict.set_item(name, value?)?;
    }
    Ok(dict)
}

/// Returns the fields of the package's `Answer`.
pub fn answer_dict<'py>(py: Python<'py>, answer: &Answer) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    dict.set_item("config", config_dict(py, answer.config())?)?;
    dict.set_item("time_ms", answer.time_ms())?;
    dict.set_item("source", answer.source().to_string())?;
    dict.set_item("checked", answer.checked())?;
    dict.set_item("uncompared", answer.uncompared())?;
    dict.set_item("measured", answer.measured())?;
    dict.set_item("provisional", answer.is_provisional())?;
    Ok(dict)
}

#[pyclass(frozen, module = "finddb._native")]
pub struct Settings(pub finddb::Settings);

#[pymethods]
impl Settings {
    /// Each layer is a list of names and values, and prevails over the later ones.
    #[new]
    fn new(layers: Vec<Vec<(String, String)>>) -> PyResult<Self> {
        let mut settings = finddb::Settings::new();
        for layer in layers {
            let own = (layer.iter())
                .try_fold(finddb::Settings::new(), |own, (name, value)| own.set(name, value));
            settings = settings.or(&own.map_err(raised)?);
        }
        Ok(Self(settings))
    }
}

#[pyclass(frozen, module = "finddb._native")]
pub struct Space(pub finddb::Space);

#[pymethods]
impl Space {
    /// `lists` holds each parameter's values or, with `is_table`, each config's.
    #[new]
    fn new(
        names: Vec<String>,
        lists: Vec<Vec<Scalar>>,
        is_table: bool,
        restrictions: Vec<String>,
        constants: Vec<(String, Scalar)>,
        default: Vec<(String, Scalar)>,
    ) -> PyResult<Self> {
        let lists = lists.into_iter().map(|list| Vec::from_iter(list.into_iter().map(Value::from)));
        let space = if is_table {
            finddb::Space::from_rows(&names, &Vec::from_iter(lists)).map_err(raised)?
        } else {
            let params = names.iter().zip(lists);
            params.fold(finddb::Space::new(), |space, (name, values)| space.param(name, values))
        };
        let space =
            constants.into_iter().fold(space, |space, (name, it)| space.constant(&name, it));
        let space = restrictions.iter().fold(space, |space, text| space.restrict(text));
        let space = space.with_default(Config::new(default));
        space.default_config().map_err(raised)?;
        Ok(Self(space))
    }

    /// Returns up to `count` configs: the default one, and then others drawn at random.
    fn some<'py>(&self, py: Python<'py>, count: usize) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let draw = || {
            let mut configs = vec![self.0.default_config()?];
            let mut explorer = Random.start(Start::new(&self.0, 0))?;
            while configs.len() < count
                && let Some(config) = explorer.propose()?
            {
                if config != configs[0] {
                    configs.push(config);
                }
            }
            Ok(configs)
        };
        detached(py, draw)?.map_err(raised)?.iter().map(|config| config_dict(py, config)).collect()
    }
}
