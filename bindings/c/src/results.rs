//! What an admin call returns.

use std::ffi::{CString, c_char};

use finddb::Result;
use serde::Serialize;
use serde_json::Value;

use crate::boundary::{c_string, create, destroy, give, given, invalid, text};
use crate::status::{finddb_status, guard};

/// The records that an admin call returns, with the fields that `finddb db-admin --json` prints.
pub struct finddb_results(Vec<Record>);

struct Record {
    json: CString,
    fields: Vec<Field>,
}

struct Field {
    name: String,
    /// This is `None` for a null.
    text: Option<CString>,
    /// This is `None` unless the value is a whole number or a flag.
    number: Option<u64>,
}

impl Record {
    fn new(record: &impl Serialize) -> Result<Self> {
        let value = serde_json::to_value(record).map_err(|error| invalid(error.to_string()))?;
        let fields = value.as_object().into_iter().flatten().map(|(name, value)| Field {
            name: name.clone(),
            text: match value {
                Value::Null => None,
                Value::String(text) => Some(c_string(text)),
                other => Some(c_string(&other.to_string())),
            },
            number: value.as_u64().or(value.as_bool().map(u64::from)),
        });
        Ok(Self { json: c_string(&value.to_string()), fields: fields.collect() })
    }
}

/// Runs the body of an admin function, and hands its records to the caller unless `out` is null.
pub(crate) unsafe fn give_results<T: Serialize>(
    out: *mut *mut finddb_results,
    body: impl FnOnce() -> Result<Vec<T>>,
) -> finddb_status {
    if out.is_null() {
        return guard(|| body().map(drop));
    }
    let make = || body()?.iter().map(Record::new).collect::<Result<_>>().map(finddb_results);
    // SAFETY: the caller's pointers are as the header asks.
    unsafe { create(out, make) }
}

/// Returns the number of records, which is 0 for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_results_count(results: Option<&finddb_results>) -> usize {
    results.map_or(0, |it| it.0.len())
}

/// Returns the record at `index` as one line of JSON, or NULL after the last record.
#[unsafe(no_mangle)]
pub extern "C" fn finddb_results_json(
    results: Option<&finddb_results>,
    index: usize,
) -> *const c_char {
    results.and_then(|it| it.0.get(index)).map_or(std::ptr::null(), |it| it.json.as_ptr())
}

/// Gives any field of a record as text. A null gives NULL, and a list or an object gives its JSON.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_results_text(
    results: Option<&finddb_results>,
    index: usize,
    name: *const c_char,
    out: *mut *const c_char,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        give(out, || {
            let field = field(results, index, text(name, "name")?)?;
            Ok(field.text.as_ref().map_or(std::ptr::null(), |text| text.as_ptr()))
        })
    }
}

/// Gives a whole-number field of a record, or a flag as 0 or 1. Any other value is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn finddb_results_number(
    results: Option<&finddb_results>,
    index: usize,
    name: *const c_char,
    out: *mut u64,
) -> finddb_status {
    // SAFETY: the caller's pointers are as the header asks.
    unsafe {
        give(out, || {
            let Field { name, number, .. } = field(results, index, text(name, "name")?)?;
            number.ok_or_else(|| invalid(format!("`{name}` is not a whole number or a flag")))
        })
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn finddb_results_destroy(results: Option<Box<finddb_results>>) {
    destroy(results);
}

fn field<'a>(results: Option<&'a finddb_results>, index: usize, name: &str) -> Result<&'a Field> {
    let records = &given(results, "results")?.0;
    let missing = || invalid(format!("there is no record {index} among {}", records.len()));
    let fields = &records.get(index).ok_or_else(missing)?.fields;
    fields.iter().find(|field| field.name == name).ok_or_else(|| {
        let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
        invalid(format!("there is no field `{name}`: the record has {}", names.join(", ")))
    })
}
