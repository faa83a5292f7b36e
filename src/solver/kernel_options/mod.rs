//! Options for generating and compiling kernels, as rocRoller names them.

#[cfg(test)]
mod tests;
mod value;

use std::fmt;
use std::str::FromStr;

use itertools::join;

use value::OptionValue;
pub use value::{AssertOpKind, DsObserver, LdsSwizzleMode, LogLevel, ScaleSkipPermlane};

use crate::error::{Error, Result, invalid, require};
use crate::hash::stable_hash;
use crate::problem::excerpt;

/// What [`KernelOptions::no_register_limits`] multiplies each limit by.
const LIFT: u32 = 10;
const WIDTHS: [u32; 5] = [1, 2, 4, 8, 16];

macro_rules! kernel_options {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $default:expr, $name:literal;)*) => {
        /// Options of a GPU solver's kernels. They are part of its fingerprint, and each reaches
        /// its kernels as a macro: the field's name in capitals, after `FINDDB_`.
        ///
        /// ```
        /// let mut options: finddb::KernelOptions = "maxVGPRs=128".parse()?;
        /// options.load_global_width = 2;
        /// let solvers = finddb::Solvers::built_in().with_kernel_options(options);
        /// # Ok::<(), finddb::Error>(())
        /// ```
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub struct KernelOptions { $($(#[$doc])* pub $field: $type,)* }

        impl Default for KernelOptions {
            fn default() -> Self {
                Self { $($field: $default,)* }
            }
        }

        impl KernelOptions {
            /// Each option's name, field and value.
            fn entries(&mut self) -> Vec<(&'static str, &'static str, &mut dyn OptionValue)> {
                vec![$(($name, stringify!($field), &mut self.$field),)*]
            }
        }
    };
}

kernel_options! {
    /// How much a generator logs.
    log_level: LogLevel = LogLevel::Verbose, "logLevel";
    /// Wait after every load.
    always_wait_after_load: bool = false, "alwaysWaitAfterLoad";
    /// Wait after every store.
    always_wait_after_store: bool = false, "alwaysWaitAfterStore";
    /// Wait before every branch.
    always_wait_before_branch: bool = false, "alwaysWaitBeforeBranch";
    /// Wait for all memory operations before a barrier.
    always_wait_zero_before_barrier: bool = false, "alwaysWaitZeroBeforeBarrier";
    /// The most arguments that are preloaded into SGPRs. -1 is the architecture's maximum.
    system_preloaded_kernel_arguments: i32 = -1, "systemPreloadedKernelArguments";
    /// Fetch the other arguments on first need.
    lazy_load_kernel_arguments: bool = false, "lazyLoadKernelArguments";
    /// The most accumulator registers that a kernel may use.
    max_acc_vgprs: u32 = 256, "maxACCVGPRs";
    /// The most scalar registers that a kernel may use.
    max_sgprs: u32 = 102, "maxSGPRs";
    /// The most vector registers that a kernel may use, or on NVIDIA the most registers.
    max_vgprs: u32 = 256, "maxVGPRs";
    /// The most 32-bit words in one load from shared memory.
    load_local_width: u32 = 4, "loadLocalWidth";
    /// The most 32-bit words in one load from global memory.
    load_global_width: u32 = 8, "loadGlobalWidth";
    /// The most 32-bit words in one store to shared memory.
    store_local_width: u32 = 4, "storeLocalWidth";
    /// The most 32-bit words in one store to global memory.
    store_global_width: u32 = 4, "storeGlobalWidth";
    /// Check the state of the wait counters.
    assert_wait_cnt_state: bool = true, "assertWaitCntState";
    /// Declare `max_vgprs` registers in place of the number used.
    set_next_free_vgpr_to_max: bool = false, "setNextFreeVGPRToMax";
    /// Share arguments whose expressions are equivalent.
    deduplicate_arguments: bool = true, "deduplicateArguments";
    /// From this cost up, the host computes an expression and passes it in.
    min_launch_time_expression_complexity: u32 = 20, "minLaunchTimeExpressionComplexity";
    /// How many subexpressions of one register kind are scheduled together.
    max_concurrent_sub_expressions: u32 = 1, "maxConcurrentSubExpressions";
    /// How many control operations of one kind are scheduled together.
    max_concurrent_control_ops: Option<u32> = None, "maxConcurrentControlOps";
    /// The scheduler's timing model of shared memory.
    ds_observer: DsObserver = DsObserver::DsMem, "dsObserver";
    /// Permit general integer division.
    enable_full_division: bool = false, "enableFullDivision";
    /// Drop the lane shuffles of block scales, which must then come rearranged.
    scale_skip_permlane: ScaleSkipPermlane = ScaleSkipPermlane::None, "scaleSkipPermlane";
    /// How a failed assertion stops a kernel.
    assert_op_kind: AssertOpKind = AssertOpKind::NoOp, "assertOpKind";
    /// Run the graph pass of this name.
    remove_set_coordinate: bool = false, "removeSetCoordinate";
    /// Permute the columns of shared memory against bank conflicts.
    lds_swizzle_mode: LdsSwizzleMode = LdsSwizzleMode::None, "ldsSwizzleMode";
    /// Allow instructions to execute together.
    coexecution_enabled: bool = true, "coexecutionEnabled";
    /// For 8-bit floats, prefer the f8f6f4 matrix instructions.
    favour_f8f6f4_over_f8_matrix_instruction: bool = true, "favourF8F6F4OverF8MatrixInstruction";
    /// The sizes of a cluster of blocks.
    workgroup_cluster_size: Option<[u32; 3]> = None, "workgroupClusterSize";
    /// Multiplies the three register limits by ten. The fields keep their values, so that setting
    /// this twice changes nothing.
    no_register_limits: bool = false, "noRegisterLimits";
}

/// The most registers of each kind that a thread may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, bincode::Encode, bincode::Decode)]
pub(crate) struct RegisterLimits {
    pub vector: u32,
    pub accumulator: u32,
    pub scalar: u32,
}

impl KernelOptions {
    /// Sets an option by its name in the table or its field's name, in any letter case.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let plain = |name: &str| name.trim().replace(['_', '-'], "").to_ascii_lowercase();
        let mut changed = *self;
        let entry = changed.entries().into_iter().find(|(known, ..)| plain(known) == plain(name));
        let (name, _, slot) = entry.ok_or_else(|| {
            let names = join(self.entries().iter().map(|(name, ..)| name), ", ");
            invalid!("unknown kernel option `{}`: there are {names}", excerpt(name))
        })?;
        slot.read(value.trim()).map_err(|cause| invalid!("{name}: {cause}"))?;
        changed.validate()?;
        *self = changed;
        Ok(())
    }

    /// Applies a list such as `maxVGPRs=128,loadGlobalWidth=2`.
    pub fn set_all(&mut self, list: &str) -> Result<()> {
        list.split([',', ';']).filter(|item| !item.trim().is_empty()).try_for_each(|item| {
            let pair = item.split_once('=');
            let (name, value) =
                pair.ok_or_else(|| invalid!("`{}` is not NAME=VALUE", excerpt(item)))?;
            self.set(name, value)
        })
    }

    pub(crate) fn validate(&self) -> Result<()> {
        for (name, width) in [
            ("loadLocalWidth", self.load_local_width),
            ("loadGlobalWidth", self.load_global_width),
            ("storeLocalWidth", self.store_local_width),
            ("storeGlobalWidth", self.store_global_width),
        ] {
            require!(WIDTHS.contains(&width), "{name} is {width}, not one of {WIDTHS:?} words");
        }
        Ok(())
    }

    /// Returns the options with `no_register_limits` folded into the limits.
    fn effective(mut self) -> Self {
        if std::mem::take(&mut self.no_register_limits) {
            for limit in [&mut self.max_vgprs, &mut self.max_acc_vgprs, &mut self.max_sgprs] {
                *limit = limit.saturating_mul(LIFT);
            }
        }
        self
    }

    pub(crate) fn register_limits(self) -> RegisterLimits {
        let Self { max_vgprs, max_acc_vgprs, max_sgprs, .. } = self.effective();
        RegisterLimits { vector: max_vgprs, accumulator: max_acc_vgprs, scalar: max_sgprs }
    }

    /// Each option's name, with the value in force as the table shows it.
    pub fn rows(self) -> Vec<(&'static str, String)> {
        let mut effective = self.effective();
        let entries = effective.entries().into_iter();
        let entries = entries.filter(|(_, field, _)| *field != "no_register_limits");
        entries.map(|(name, _, value)| (name, value.text())).collect()
    }

    /// `NAME=VALUE` for each option that is not at its default.
    pub(crate) fn changes(self) -> Vec<String> {
        let rows = self.rows().into_iter().zip(Self::default().rows());
        let changed = rows.filter(|(row, usual)| row != usual);
        changed.map(|((name, value), _)| format!("{name}={value}")).collect()
    }

    /// A hash of the changed options. It is zero only for the defaults, so that adding an option
    /// changes no fingerprint.
    pub(crate) fn digest(self) -> u32 {
        if self == Self::default() { 0 } else { (stable_hash(self.changes()) as u32).max(1) }
    }

    pub(crate) fn macros(self) -> Vec<(String, String)> {
        let mut effective = self.effective();
        let entries = effective.entries().into_iter();
        let entries = entries.filter(|(_, field, _)| *field != "no_register_limits");
        let name = |field: &str| format!("FINDDB_{}", field.to_ascii_uppercase());
        entries.map(|(_, field, value)| (name(field), value.code())).collect()
    }
}

impl FromStr for KernelOptions {
    type Err = Error;

    /// The defaults, changed by a list such as `maxVGPRs=128,loadGlobalWidth=2`.
    fn from_str(list: &str) -> Result<Self> {
        let mut options = Self::default();
        options.set_all(list).map(|()| options)
    }
}

/// Prints rocRoller's table, which has a row for the cluster size only if that is set.
impl fmt::Display for KernelOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Kernel Options:")?;
        for (name, value) in self.rows() {
            if name != "workgroupClusterSize" || self.workgroup_cluster_size.is_some() {
                writeln!(f, "  {:<35}{value:>10}", format!("{name}:"))?;
            }
        }
        Ok(())
    }
}
