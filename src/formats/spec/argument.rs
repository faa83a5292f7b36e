//! A kernel's arguments: values, buffers and scratch memory.

use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::element::{Element, Number};
use super::formula::{Formula, Scope, Template};
use super::npy;
use crate::formats::text;
use crate::formats::text::node::SourceLocation;
use crate::os::lock;
use crate::{Arg, Buffer, Compare, Result, Role};

/// The most bytes of a buffer whose values are made here, and not on the device.
const MAX_CONTENT: u64 = 512 << 20;
/// Scratch memory is aligned as the drivers align an allocation.
const SCRATCH_ALIGNMENT: u64 = 256;

pub(super) struct Argument {
    pub name: String,
    pub element: Template,
    pub kind: Kind,
    pub compare: Compare,
    /// Its values are copied to the `__constant__` variable of its name.
    pub is_constant: bool,
    pub location: SourceLocation,
    pub recent: RecentValues,
}

/// An argument's last two arrays, its input and its right output, with what each was made from.
/// One call asks for a problem's harness many times, and a large array takes long to make.
#[derive(Default)]
pub(super) struct RecentValues(Mutex<Vec<(String, Arc<[u8]>)>>);

impl RecentValues {
    fn get(&self, origin: String, make: impl FnOnce() -> Result<Arc<[u8]>>) -> Result<Arc<[u8]>> {
        let mut recent = lock(&self.0);
        let known = recent.iter().position(|it| it.0 == origin).map(|at| recent.remove(at).1);
        recent.truncate(1);
        let values = known.map_or_else(make, Ok)?;
        recent.insert(0, (origin, Arc::clone(&values)));
        Ok(values)
    }
}

pub(super) enum Kind {
    Value(Formula),
    Buffer {
        role: Role,
        size: Formula,
        fill: Fill,
    },
    /// A part of the workspace. The formula gives its number of elements.
    Scratch(Formula),
}

pub(super) enum Fill {
    Random,
    Range(Box<[Formula; 2]>),
    Constant(Formula),
    File(Template),
}

impl Argument {
    pub fn is_written(&self) -> bool {
        matches!(self.kind, Kind::Buffer { role: Role::Output | Role::InOut, .. })
    }

    pub fn file(&self) -> Option<&Template> {
        match &self.kind {
            Kind::Buffer { fill: Fill::File(file), .. } => Some(file),
            _ => None,
        }
    }

    fn element(&self, scope: &Scope<'_>) -> Result<Element> {
        Element::named(&self.element.fill(scope)?)
            .map_err(|cause| self.element.location.error(cause))
    }

    /// The buffer, if this is one, without its content.
    pub fn shape(&self, scope: &Scope<'_>) -> Result<Option<Buffer>> {
        let Kind::Buffer { role, size, .. } = &self.kind else { return Ok(None) };
        let (data_type, parts) = self.element(scope)?.stored_as();
        let elements: u64 = size.int(scope).map_err(|error| {
            let param = size.expr.names().find(|name| scope.value(name).is_none());
            param.map_or(error, |name| {
                size.location.error(format!(
                    "`{}` depends on the config, and all configs share a buffer: use \
                     `max({name})`, or scratch memory",
                    size.expr
                ))
            })
        })?;
        let buffer = Buffer::new(*role, data_type, elements.saturating_mul(parts));
        Ok(Some(buffer.named(&self.name).compared_by(self.compare)))
    }

    /// The buffer, if this is one.
    pub fn buffer(&self, scope: &Scope<'_>, folder: &Path) -> Result<Option<Buffer>> {
        let (Some(buffer), Kind::Buffer { fill, .. }) = (self.shape(scope)?, &self.kind) else {
            return Ok(None);
        };
        let element = self.element(scope)?;
        let content = match fill {
            Fill::Random if buffer.role == Role::Output || !element.is_unsigned() => {
                return Ok(Some(buffer));
            }
            Fill::Random => self.random(element, &buffer, 0.0, 1.0)?,
            Fill::Range(ends) => {
                let [low, high] = &**ends;
                self.random(element, &buffer, low.number(scope)?, high.number(scope)?)?
            }
            Fill::Constant(value) if element.stored_as().1 == 1 => {
                bytes_of(value, element, scope)?.into()
            }
            Fill::Constant(value) => {
                bytes_of(value, element, scope)?.repeat(self.count(element, &buffer)?).into()
            }
            Fill::File(file) => self.load(file, scope, folder)?,
        };
        Ok(Some(buffer.holding(content)))
    }

    fn count(&self, element: Element, buffer: &Buffer) -> Result<usize> {
        let limit = MAX_CONTENT >> 20;
        let too_large = format!("`{}` is past the limit of {limit} MiB of given values", self.name);
        self.location.require(buffer.bytes() <= MAX_CONTENT, too_large)?;
        Ok(buffer.bytes() as usize / element.size())
    }

    /// Returns uniform random values from `low` to `high`, both included.
    fn random(&self, element: Element, buffer: &Buffer, low: f64, high: f64) -> Result<Arc<[u8]>> {
        let is_real = matches!(element, Element::Real(_));
        let (low, high) = if is_real { (low, high) } else { (low.ceil(), high.floor()) };
        self.location.require(low <= high, format!("the range {low} to {high} is empty"))?;
        let count = self.count(element, buffer)?;
        self.recent.get(format!("{count} {element:?} from {low} to {high}"), || {
            let mut random =
                fastrand::Rng::with_seed(crate::hash::stable_hash([&self.name]) as u64);
            let mut bytes = Vec::new();
            for _ in 0..count {
                let number = if is_real {
                    Number::Real(low + (high - low) * random.f64())
                } else {
                    Number::Whole(random.i128(low as i128..=high as i128))
                };
                element.write(number, &mut bytes).map_err(|cause| self.location.error(cause))?;
            }
            Ok(bytes.into())
        })
    }

    /// Reads an `.npy` file, which must have a value for each element of this buffer.
    pub fn load(&self, file: &Template, scope: &Scope<'_>, folder: &Path) -> Result<Arc<[u8]>> {
        let (path, element) = (folder.join(file.fill(scope)?), self.element(scope)?);
        let fault = |cause: String| file.location.error(format!("{}: {cause}", path.display()));
        let wanted = self.shape(scope)?.map_or(Ok(0), |buffer| self.count(element, &buffer))?;
        self.recent.get(format!("{wanted} {element:?} in {path:?}"), || {
            let mut bytes = Vec::new();
            std::fs::File::open(&path)
                .and_then(|file| text::open(file)?.take(9 * MAX_CONTENT).read_to_end(&mut bytes))
                .map_err(|error| fault(error.to_string()))?;
            let values = npy::read(&bytes, element).map_err(|cause| fault(cause.to_string()))?;
            match values.len() / element.size() {
                found if found == wanted => Ok(values.into()),
                found => {
                    Err(fault(format!("it has {found} values, and `{}` has {wanted}", self.name)))
                }
            }
        })
    }
}

/// Returns what a launch is passed for each argument, and the bytes of workspace that they need.
pub(super) fn bind(arguments: &[Argument], scope: &Scope<'_>) -> Result<(Vec<Arg>, u64)> {
    let (mut args, mut buffers, mut workspace) = (Vec::new(), 0, 0u64);
    for argument in arguments {
        args.push(match &argument.kind {
            Kind::Value(value) => Arg::Bytes(bytes_of(value, argument.element(scope)?, scope)?),
            Kind::Buffer { .. } => {
                buffers += 1;
                Arg::Buffer(buffers - 1)
            }
            Kind::Scratch(size) => {
                let start =
                    workspace.checked_next_multiple_of(SCRATCH_ALIGNMENT).unwrap_or(u64::MAX);
                let element = argument.element(scope)?.size() as u64;
                workspace = start.saturating_add(size.int::<u64>(scope)?.saturating_mul(element));
                Arg::Workspace(start)
            }
        });
    }
    Ok((args, workspace))
}

fn bytes_of(formula: &Formula, element: Element, scope: &Scope<'_>) -> Result<Vec<u8>> {
    let number = match formula.value(scope)?.as_int() {
        Some(whole) => Number::Whole(whole.into()),
        None => Number::Real(formula.number(scope)?),
    };
    let mut bytes = Vec::new();
    element.write(number, &mut bytes).map_err(|cause| formula.location.error(cause))?;
    Ok(bytes)
}
