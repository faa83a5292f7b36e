//! A spec's expressions, and the names that they may use.

use crate::formats::text::node::{Node, SourceLocation};
use crate::space::{Expr, Object};
use crate::{Config, Device, Result, Space, Value};

pub(super) const MAX_THREADS: &str = "device_max_threads";
pub(super) const DEVICE_NAMES: [&str; 4] =
    [MAX_THREADS, "device_shared_memory", "device_units", "device_warp_size"];

/// The values of [`DEVICE_NAMES`]. With no device, those of a typical GPU are used.
pub(super) fn device_values(device: Option<&Device>) -> [(&'static str, u32); 4] {
    let values = device.map_or([1024, 48 << 10, 64, 32], |it| {
        [it.max_block_threads, it.shared_memory, it.target.units, it.warp_size]
    });
    std::array::from_fn(|at| (DEVICE_NAMES[at], values[at]))
}

/// The values of the names in an expression.
#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    pub fields: &'a Config,
    /// A parameter that this config lacks evaluates to the list of all its values.
    pub config: &'a Config,
    pub params: &'a Space,
    pub device: Option<&'a Device>,
}

impl Scope<'_> {
    pub fn value(&self, name: &str) -> Option<&Value> {
        self.config.get(name).or_else(|| self.fields.get(name))
    }

    fn lookup(&self, name: &str) -> Option<Object> {
        self.value(name).cloned().map(Object::from).or_else(|| {
            let of_device = device_values(self.device).into_iter().find(|it| it.0 == name);
            let values = self.params.params().find(|it| it.0 == name);
            of_device.map(|it| it.1.into()).or_else(|| Some(Object::list(values?.1.to_vec())))
        })
    }
}

/// A number, or a string with an expression.
#[derive(Debug, Clone)]
pub(super) struct Formula {
    pub expr: Expr,
    pub location: SourceLocation,
}

impl Formula {
    pub fn read(node: &Node, names: &[String]) -> Result<Self> {
        let text = match node.scalar()? {
            Value::Bool(on) => u8::from(*on).to_string(),
            value => value.to_string(),
        };
        Self::parse(&text, &node.location, names)
    }

    pub fn parse(text: &str, location: &SourceLocation, names: &[String]) -> Result<Self> {
        let expr = Expr::parse(text.trim()).and_then(|expr| expr.bind(names).map(|_| expr));
        Ok(Self { expr: expr.map_err(|cause| location.error(cause))?, location: location.clone() })
    }

    pub fn value(&self, scope: &Scope<'_>) -> Result<Value> {
        self.expr.value(&|name| scope.lookup(name)).map_err(|cause| self.location.error(cause))
    }

    pub fn number(&self, scope: &Scope<'_>) -> Result<f64> {
        let value = self.value(scope)?;
        value.as_float().ok_or_else(|| self.location.error(format!("`{value}` is not a number")))
    }

    /// A whole number in the range of `T`.
    pub fn int<T: TryFrom<i64>>(&self, scope: &Scope<'_>) -> Result<T> {
        let number = self.expr.int(&|name| scope.lookup(name));
        let number = number.map_err(|cause| self.location.error(cause))?;
        let unfit = |_| self.location.error(format!("`{}` is {number}, out of range", self.expr));
        T::try_from(number).map_err(unfit)
    }
}

/// Text with expressions in braces, such as `a_{n}.npy`.
#[derive(Debug, Clone)]
pub(super) struct Template {
    /// Each expression, after the text before it.
    parts: Vec<(String, Formula)>,
    ending: String,
    pub location: SourceLocation,
}

impl Template {
    pub fn read(node: &Node, names: &[String]) -> Result<Self> {
        let (mut parts, mut rest) = (Vec::new(), node.text()?);
        while let Some((before, after)) = rest.split_once('{') {
            let closed = after.split_once('}').ok_or_else(|| node.error("a `{` is never closed"));
            let (inside, after) = closed?;
            parts.push((before.to_owned(), Formula::parse(inside, &node.location, names)?));
            rest = after;
        }
        Ok(Self { parts, ending: rest.to_owned(), location: node.location.clone() })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().flat_map(|(_, formula)| formula.expr.names())
    }

    /// The text outside the braces.
    pub fn pieces(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|(text, _)| &**text).chain([&*self.ending])
    }

    pub fn fill(&self, scope: &Scope<'_>) -> Result<String> {
        let mut text = String::new();
        for (before, formula) in &self.parts {
            text = text + before + &c_text(&formula.value(scope)?);
        }
        Ok(text + &self.ending)
    }
}

/// Returns a value as C source text.
pub(super) fn c_text(value: &Value) -> String {
    value.as_int().map_or_else(|| value.to_string(), |number| number.to_string())
}
