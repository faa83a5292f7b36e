//! Turns a choice of device into a runner.

use super::Runner;
use super::cpu::CpuRunner;
use crate::{Backend, Device, DeviceChoice, Error, Result, Target};

/// The device behind a handle.
pub(crate) enum Opened {
    Cpu(CpuRunner),
    /// A target with no hardware behind it.
    Recorded(Device),
}

impl Opened {
    /// `recorded` resolves the name of a recorded target.
    pub fn new(
        choice: &DeviceChoice,
        recorded: impl FnOnce(&str) -> Result<Target>,
    ) -> Result<Self> {
        match choice {
            DeviceChoice::Cpu | DeviceChoice::Auto => Ok(Self::Cpu(CpuRunner::new())),
            DeviceChoice::Recorded(name) => {
                Ok(Self::Recorded(Device::new(Backend::Recorded, recorded(name)?)))
            }
            _ => Err(Error::NoDevice("no GPU runner".to_owned())),
        }
    }

    pub fn device(&self) -> &Device {
        match self {
            Self::Cpu(runner) => runner.device(),
            Self::Recorded(device) => device,
        }
    }

    pub fn runner(&self) -> Option<&dyn Runner> {
        match self {
            Self::Cpu(runner) => Some(runner),
            Self::Recorded(_) => None,
        }
    }
}
