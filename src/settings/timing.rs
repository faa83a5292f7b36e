//! Options that change what a time means.

use crate::Target;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct TimingOptions {
    /// The instruction cache is emptied before every run.
    pub icache_flush: bool,
    /// Runs take turns on copies of the buffers that span this many bytes.
    pub rotating: u64,
}

impl TimingOptions {
    /// Writes the options into the target, so that times that were taken in different ways are
    /// never ranked against each other.
    pub fn mark(self, target: &mut Target) {
        let options = [
            self.icache_flush.then(|| "icache-flush".to_owned()),
            (self.rotating > 0).then(|| format!("rotating={}", self.rotating)),
        ];
        target.timing = itertools::join(options.into_iter().flatten(), Target::SEPARATOR);
    }

    /// The options that a target is marked with.
    #[cfg(feature = "formats")]
    pub fn of(target: &Target) -> Self {
        let mut options = target.timing.split(Target::SEPARATOR);
        let icache_flush = options.clone().any(|it| it == "icache-flush");
        let rotating = options.find_map(|it| it.strip_prefix("rotating=")?.parse().ok());
        Self { icache_flush, rotating: rotating.unwrap_or(0) }
    }
}
