//! Options that change what a time means.

use crate::Target;

/// Parts a toolchain from the options that its times were taken with.
const MARK: &str = "; ";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct TimingOptions {
    /// The instruction cache is emptied before every run.
    pub icache_flush: bool,
    /// Runs take turns on copies of the buffers that span this many bytes.
    pub rotating: u64,
}

impl TimingOptions {
    /// Writes the options into the toolchain. So every row records them, and times that were taken
    /// in different ways are never ranked against each other.
    pub fn mark(self, target: &mut Target) {
        if self.icache_flush {
            target.toolchain += &format!("{MARK}icache-flush");
        }
        if self.rotating > 0 {
            target.toolchain += &format!("{MARK}rotating={}", self.rotating);
        }
    }

    /// The options that a target is marked with, and the target without them.
    pub fn of(target: &Target) -> (Self, Target) {
        let (mut options, mut rest) = (Self::default(), Vec::new());
        for part in target.toolchain.split(MARK) {
            match part.strip_prefix("rotating=").and_then(|bytes| bytes.parse().ok()) {
                Some(bytes) => options.rotating = bytes,
                None if part == "icache-flush" => options.icache_flush = true,
                None => rest.push(part),
            }
        }
        (options, Target::new(&target.arch, target.units, rest.join(MARK)))
    }
}
