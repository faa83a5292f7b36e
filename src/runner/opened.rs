//! Turns a choice of device into a runner.

use std::path::Path;
use std::time::Duration;

use super::Runner;
use super::cpu::CpuRunner;
use super::gpu::{GpuOptions, GpuRunner};
use crate::os::fork::Uninherited;
use crate::settings::InModel;
use crate::{Backend, Device, DeviceChoice, Result, Target};

/// The device behind a handle.
pub(crate) enum Opened {
    Cpu(CpuRunner),
    Gpu(Uninherited<GpuRunner>),
    /// A target with no hardware behind it, and the texts that its rows' toolchain must contain.
    Recorded(Device, Vec<String>),
}

impl Opened {
    /// `recorded` resolves the name of a recorded target.
    pub fn new(
        choice: &DeviceChoice,
        options: GpuOptions,
        recorded: impl FnOnce(&str) -> Result<(Target, Vec<String>)>,
    ) -> Result<Self> {
        Ok(match choice {
            DeviceChoice::Cpu => Self::Cpu(CpuRunner::new()),
            DeviceChoice::Recorded(name) => {
                let (target, toolchain) = recorded(name)?;
                Self::Recorded(Device::new(Backend::Recorded, target), toolchain)
            }
            _ => match GpuRunner::open(choice, options) {
                Err(error) if *choice == DeviceChoice::Auto => {
                    // If the machine has a GPU driver, the user probably did not expect the CPU.
                    let has_driver =
                        ["/dev/kfd", "/dev/nvidiactl"].iter().any(|it| Path::new(it).exists());
                    let level = if has_driver { log::Level::Warn } else { log::Level::Info };
                    log::log!(level, "using the CPU: {error}");
                    Self::Cpu(CpuRunner::new())
                }
                runner => Self::gpu(runner?),
            },
        })
    }

    pub fn gpu(runner: GpuRunner) -> Self {
        Self::Gpu(Uninherited::new(runner))
    }

    pub fn device(&self) -> &Device {
        match self {
            Self::Cpu(runner) => runner.device(),
            Self::Gpu(runner) => runner.device(),
            Self::Recorded(device, _) => device,
        }
    }

    pub fn wanted_toolchain(&self) -> &[String] {
        match self {
            Self::Recorded(_, texts) => texts,
            _ => &[],
        }
    }

    /// Whether GPU solvers run in another process.
    pub fn has_worker(&self) -> bool {
        matches!(self, Self::Gpu(runner) if runner.has_worker())
    }

    /// How long one run of a GPU solver may take.
    pub fn kernel_time_limit(&self) -> Option<Duration> {
        match self {
            Self::Gpu(runner) => Some(runner.timeout),
            _ => None,
        }
    }

    /// Which problems are timed as a model runs them, if the device can do that.
    pub fn in_model(&self) -> Option<&InModel> {
        match self {
            Self::Gpu(runner) => Some(&runner.in_model),
            _ => None,
        }
    }

    pub fn runner(&self) -> Option<&dyn Runner> {
        match self {
            Self::Cpu(runner) => Some(runner),
            Self::Gpu(runner) => runner.is_ours().then_some(&**runner),
            Self::Recorded(..) => None,
        }
    }
}
