//! Inspects and maintains stores. Whatever `finddb db-admin` does, a host can do with a [`Store`].
//!
//! Options are plain structs, to be completed with `..Default::default()` so that new options
//! break no code. Each result serialises with serde to the fields that `db-admin --json` prints.

mod archive;
mod copies;
mod explain;
mod export;
mod filter;
mod gain;
mod import;
mod inspect;
mod json;
mod printable;
mod prune;
mod report;
mod rules;
mod store;
mod undo;
mod upkeep;
mod versions;

pub use copies::{Backup, Pack, PackOptions};
pub use explain::{Difference, Explanation, Nearest, Origin, Standing};
pub use export::{ExportOptions, Exported};
pub use filter::Filter;
pub use import::{ImportOptions, Imported};
pub use inspect::coverage::{Coverage, CoverageOptions, CoverageStatus, ProblemCoverage};
pub use inspect::diff::{Change, Comparison, Diff, DiffOptions, Side};
pub use inspect::list::Winner;
pub use inspect::misses::Miss;
pub use inspect::show::ShownRow;
pub use inspect::stale::{Stale, StaleProblem};
pub use inspect::stats::{Counts, ImportedFile, Stats, StoreFile};
pub use printable::printable;
pub use prune::{PruneOptions, Pruned};
pub use report::Report;
pub use rules::{Rule, RuleScope};
pub use store::Store;
pub use undo::{Action, HistoryEntry, Reverted};
pub use upkeep::{Checked, Compacted, Merged, Recovered, Synced, VacuumOptions, Vacuumed};

pub use crate::formats::results::{Detail, Format};
pub use crate::formats::workload::writing::Tool;
pub use crate::os::temporary::{listed as listed_temporary_file, remove_temporary_files};
pub use crate::record::RuleKind;
