//! Sets a builder's choices from text: by name, or from the `FINDDB_*` variables.

use std::ffi::OsStr;

use super::Builder;
use crate::error::{Result, invalid, require};
use crate::os::paths;
use crate::units::{parse_bytes, parse_duration, parse_switch};

/// One thing that a builder can be told.
struct Choice {
    /// The name of the builder's method.
    method: &'static str,
    /// The variable's name after `FINDDB_`, and a test of whether a call has overruled it.
    variable: Option<(&'static str, IsSet)>,
    apply: Apply,
}

type IsSet = fn(&Builder) -> bool;
type Apply = fn(Builder, &OsStr) -> Result<Builder>;

const fn method(method: &'static str, apply: Apply) -> Choice {
    Choice { method, variable: None, apply }
}

impl Choice {
    const fn or_variable(self, name: &'static str, is_set: IsSet) -> Self {
        Self { variable: Some((name, is_set)), ..self }
    }
}

const CHOICES: &[Choice] = &[
    method("store", |it, text| Ok(it.store(path(text)?)))
        .or_variable("DB", |it| it.store.is_some()),
    method("system_store", |it, text| Ok(it.system_store(path(text)?))),
    method("system_db", |it, text| {
        let list = std::env::split_paths(text).filter(|path| !path.as_os_str().is_empty());
        Ok(list.fold(it, Builder::system_store))
    })
    .or_variable("SYSTEM_DB", |it| !it.system_stores.is_empty()),
    method("shared_dir", |it, text| Ok(it.shared_dir(path(text)?)))
        .or_variable("SHARED_DIR", |it| it.shared_dir.is_some()),
    method("strict", |it, text| Ok(it.strict(switch(text)?)))
        .or_variable("STRICT", |it| it.strict.is_some()),
    method("device", |it, text| Ok(it.device(text.to_string_lossy().parse()?)))
        .or_variable("DEVICE", |it| it.device.is_some()),
    method("toolchain", |it, text| Ok(it.toolchain(text.to_string_lossy()))),
    // This comes before `kernel_options`, so that only a call of that method overrules it.
    method("no_register_limits", |it, text| {
        Ok(Builder { no_register_limits: Some(switch(text)?), ..it })
    })
    .or_variable("NO_REGISTER_LIMITS", |it| {
        it.no_register_limits.is_some() || it.kernel_options.is_some()
    }),
    method("kernel_options", |it, text| Ok(it.kernel_options(text.to_string_lossy().parse()?)))
        .or_variable("KERNEL_OPTIONS", |it| it.kernel_options.is_some()),
    method("icache_flush", |it, text| Ok(it.icache_flush(switch(text)?)))
        .or_variable("ICACHE_FLUSH", |it| it.icache_flush.is_some()),
    method("rotating_buffers", |it, text| {
        Ok(it.rotating_buffers(parse_bytes(&text.to_string_lossy())?))
    })
    .or_variable("ROTATING", |it| it.rotating.is_some()),
    method("in_model", |it, text| Ok(it.in_model(switch(text)?)))
        .or_variable("IN_MODEL", |it| it.gpu.in_model.is_some()),
    method("timeout", |it, text| Ok(it.timeout(parse_duration(&text.to_string_lossy())?))),
    method("worker", |it, text| Ok(it.worker(path(text)?))),
    method("driver_in_worker", |it, text| Ok(it.driver_in_worker(switch(text)?))),
    method("cache_dir", |it, text| Ok(it.cache_dir(path(text)?))),
    method("miopen_variables", |it, text| Ok(it.miopen_variables(switch(text)?))),
    method("ignore_environment", |it, text| {
        Ok(Builder { ignores_environment: switch(text)?, ..it })
    }),
    method("in_memory", |it, text| Ok(if switch(text)? { it.in_memory() } else { it })),
];

fn path(text: &OsStr) -> Result<&OsStr> {
    require!(!text.is_empty(), "it is empty");
    Ok(text)
}

fn switch(text: &OsStr) -> Result<bool> {
    parse_switch(&text.to_string_lossy())
}

impl Builder {
    /// Sets a choice or a [setting](crate::Settings::set) from text. A choice is named as its
    /// method is, or as its variable is after `FINDDB_`: `set("store", "tuning.db")`,
    /// `set("timeout", "30s")`.
    pub fn set(self, name: &str, value: &str) -> Result<Self> {
        let is_named = |choice: &&Choice| {
            let mut names = choice.variable.map(|it| it.0).into_iter().chain([choice.method]);
            names.any(|known| known.eq_ignore_ascii_case(name))
        };
        match CHOICES.iter().find(is_named) {
            Some(choice) => {
                (choice.apply)(self, value.as_ref()).map_err(|error| invalid!("{name}: {error}"))
            }
            None => Ok(Self { settings: self.settings.set(name, value)?, ..self }),
        }
    }

    /// The same builder, with each choice that no call has made taken from its variable.
    pub(crate) fn with_variables(self) -> Result<Self> {
        CHOICES.iter().try_fold(self, |builder, choice| {
            let open = choice.variable.filter(|(_, is_set)| !is_set(&builder));
            match open.and_then(|(name, _)| builder.variable(name)) {
                Some((name, text)) => (choice.apply)(builder, text.as_os_str())
                    .map_err(|error| invalid!("{name}: {error}")),
                None => Ok(builder),
            }
        })
    }

    /// The whole name and the value of `FINDDB_` and `name`, if it is set and this builder heeds it.
    pub(crate) fn variable(&self, name: &str) -> Option<(String, std::path::PathBuf)> {
        let name = format!("FINDDB_{name}");
        let value = paths::variable(&name).filter(|_| !self.ignores_environment)?;
        Some((name, value))
    }
}

#[cfg(test)]
mod tests {
    use crate::FindDb;

    #[test]
    fn a_choice_takes_the_name_of_its_method_or_of_its_variable() {
        let set = |name, value| FindDb::builder().set(name, value).unwrap();
        for name in ["store", "db", "DB"] {
            assert_eq!(set(name, "a.db").user_file(), Some("a.db".into()));
        }
        assert_eq!(set("system_db", "a.db:b.db").system_stores.len(), 2);
        assert_eq!(set("system_store", "a.db:b.db").system_stores.len(), 1);
        for name in ["rotating", "rotating_buffers"] {
            assert_eq!(set(name, "2KiB").rotating, Some(2048));
        }
    }
}
