//! The GPU resources that a candidate's kernels use. A measurement keeps them in its note.

use std::fmt;

/// For a candidate with several kernels, each field is the maximum over them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Resources {
    /// A thread's VGPRs, or on NVIDIA its registers.
    pub registers: u32,
    pub accumulators: u32,
    pub scalars: u32,
    /// The bytes of shared memory that a block uses, static and dynamic.
    pub shared_memory: u32,
    /// The bytes of scratch memory that a thread uses, for spilled registers and for local arrays.
    pub spill_bytes: u32,
}

impl Resources {
    fn fields(&mut self) -> [(&'static str, &mut u32); 5] {
        [
            ("registers", &mut self.registers),
            ("agprs", &mut self.accumulators),
            ("sgprs", &mut self.scalars),
            ("shared_memory", &mut self.shared_memory),
            ("spill_bytes", &mut self.spill_bytes),
        ]
    }

    pub fn max(mut self, mut other: Self) -> Self {
        for ((_, ours), (_, theirs)) in self.fields().into_iter().zip(other.fields()) {
            *ours = (*ours).max(*theirs);
        }
        self
    }

    /// Reads the start of a note.
    pub fn from_note(note: &str) -> Option<Self> {
        let (mut resources, mut words) = (Self::default(), note.split(' '));
        for (name, value) in resources.fields() {
            *value = words.next()?.strip_prefix(name)?.strip_prefix('=')?.parse().ok()?;
        }
        Some(resources)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut copy = *self;
        f.write_str(&copy.fields().map(|(name, value)| format!("{name}={value}")).join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_has_a_fixed_form() {
        let text = "registers=96 agprs=64 sgprs=30 shared_memory=4096 spill_bytes=8";
        let read = Resources::from_note(&format!("{text} maxVGPRs=128")).unwrap();
        assert_eq!((read.registers, read.scalars, read.spill_bytes), (96, 30, 8));
        assert_eq!(read.to_string(), text);
        assert_eq!(Resources::from_note("it wrote element 3"), None);
    }
}
