//! The GPU resources that a candidate's kernels use.

/// For a candidate with several kernels, each field is the maximum over them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, bincode::Encode, bincode::Decode)]
#[cfg_attr(feature = "formats", derive(serde::Serialize, serde::Deserialize))]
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

    /// Reads the start of a note of format 1, and returns the rest of the note too.
    pub(super) fn from_note(note: &str) -> (Option<Self>, &str) {
        let (mut resources, mut rest) = (Self::default(), note);
        for (name, value) in resources.fields() {
            let word;
            (word, rest) = rest.split_once(' ').unwrap_or((rest, ""));
            let number = word.strip_prefix(name).and_then(|it| it.strip_prefix('=')?.parse().ok());
            let Some(number) = number else { return (None, note) };
            *value = number;
        }
        (Some(resources), rest)
    }
}
