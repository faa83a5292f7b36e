//! The kinds of value that a kernel option can have.

use itertools::join;

use crate::error::{Result, invalid};
use crate::problem::excerpt;
use crate::units::{parse_count, parse_switch};

pub(super) trait OptionValue {
    fn read(&mut self, text: &str) -> Result<()>;

    /// The value as the table shows it.
    fn text(&self) -> String;

    /// The value as a macro's definition.
    fn code(&self) -> String {
        self.text()
    }
}

impl OptionValue for bool {
    fn read(&mut self, text: &str) -> Result<()> {
        parse_switch(text).map(|on| *self = on)
    }

    fn text(&self) -> String {
        self.to_string()
    }

    fn code(&self) -> String {
        u8::from(*self).to_string()
    }
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl OptionValue for $type {
            fn read(&mut self, text: &str) -> Result<()> {
                parse_count(text).map(|number| *self = number)
            }

            fn text(&self) -> String {
                self.to_string()
            }
        }
    )*};
}
numbers!(u32 i32);

impl OptionValue for [u32; 3] {
    fn read(&mut self, text: &str) -> Result<()> {
        let sizes = text.split(['x', 'X']).map(parse_count).collect::<Result<Vec<_>>>()?;
        *self = sizes.try_into().map_err(|_| invalid!("`{}` is not XxYxZ", excerpt(text)))?;
        Ok(())
    }

    fn text(&self) -> String {
        join(self, "x")
    }

    fn code(&self) -> String {
        join(self, ",")
    }
}

impl<T: OptionValue + Default + Copy> OptionValue for Option<T> {
    fn read(&mut self, text: &str) -> Result<()> {
        *self = None;
        if text.eq_ignore_ascii_case("none") {
            Ok(())
        } else {
            self.insert(T::default()).read(text)
        }
    }

    fn text(&self) -> String {
        self.map_or_else(|| "none".to_owned(), |value| value.text())
    }

    fn code(&self) -> String {
        self.unwrap_or_default().code()
    }
}

/// Defines enum options. A kernel's macro holds the variant's index, so new variants must go last.
macro_rules! choices {
    ($($(#[$doc:meta])* $type:ident { $($variant:ident = $name:literal),* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $type { $(#[doc = concat!("`", $name, "`.")] $variant,)* }

        impl OptionValue for $type {
            fn read(&mut self, text: &str) -> Result<()> {
                let all = [$(Self::$variant),*];
                *self = all.into_iter().find(|it| it.text().eq_ignore_ascii_case(text)).ok_or_else(
                    || invalid!("`{}` is not one of {}", excerpt(text), [$($name),*].join(", ")),
                )?;
                Ok(())
            }

            fn text(&self) -> String {
                match self { $(Self::$variant => $name,)* }.to_owned()
            }

            fn code(&self) -> String {
                (*self as u8).to_string()
            }
        }
    )*};
}

choices! {
    /// How much a generator logs.
    LogLevel {
        None = "None", Critical = "Critical", Error = "Error", Warning = "Warning", Terse = "Terse",
        Info = "Info", Verbose = "Verbose", Debug = "Debug", Trace = "Trace"
    }
    /// A timing model of shared memory.
    DsObserver { DsMem = "DSMEMObserver", Weightless = "WeightlessDSMemObserver" }
    /// How block scales are rearranged beforehand.
    ScaleSkipPermlane {
        None = "None", PreSwizzle = "PreSwizzleScale", PreSwizzleGfx950 = "PreSwizzleScaleGFX950"
    }
    /// How a failed assertion stops a kernel.
    AssertOpKind { NoOp = "NoOp", MemoryViolation = "MemoryViolation", STrap = "STrap" }
    /// How the columns of shared memory are permuted.
    LdsSwizzleMode { None = "None", Swizzle = "Swizzle" }
}
