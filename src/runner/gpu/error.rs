//! The errors of compiling and measuring, in a form that a worker process can send.

use std::time::Duration;

use super::driver::{CallError, status};
use crate::{Error, Failure, FailureKind, Fault};

pub(crate) type GpuResult<T = ()> = Result<T, GpuError>;

#[derive(Debug, Clone, bincode::Encode, bincode::Decode)]
pub(crate) enum GpuError {
    /// The candidate failed, and did no lasting harm.
    Candidate(Failure),
    /// The candidate failed, and its process can do no more work.
    Lost(Failure),
    TooBig {
        needed: u64,
        available: u64,
    },
    /// No candidate is to blame.
    Device(String),
}

impl GpuError {
    pub fn failed(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::Candidate(Failure::new(kind, message))
    }

    pub fn timeout(timeout: Duration) -> Self {
        Self::Lost(Failure::new(FailureKind::Timeout, format!("it did not end in {timeout:.1?}")))
    }

    /// Reports a failure of `what`, which is not a candidate, as a device error.
    pub fn blaming(self, what: &str) -> Self {
        match self {
            Self::Candidate(failure) | Self::Lost(failure) => {
                Self::Device(format!("{what} failed ({failure})"))
            }
            other => other,
        }
    }
}

impl From<CallError> for GpuError {
    fn from(error: CallError) -> Self {
        if status::is_fault(error.status) {
            Self::Lost(Failure::new(FailureKind::Crash, error.to_string()))
        } else {
            Self::Device(error.to_string())
        }
    }
}

impl From<GpuError> for Error {
    fn from(error: GpuError) -> Self {
        match error {
            GpuError::Candidate(failure) => Self::Invalid(failure.to_string()),
            GpuError::Lost(failure) => {
                Self::Device(format!("this process can no longer use the GPU ({failure})"))
            }
            GpuError::TooBig { needed, available } => Self::TooBig { needed, available },
            GpuError::Device(message) => Self::Device(message),
        }
    }
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        Self::Device(error.to_string())
    }
}

impl From<GpuError> for Fault {
    fn from(error: GpuError) -> Self {
        let culprit = match &error {
            GpuError::Candidate(failure) => return Self::Candidate(failure.clone()),
            GpuError::Lost(failure) => Some(failure.clone()),
            _ => None,
        };
        Self::Fatal { error: error.into(), culprit }
    }
}
