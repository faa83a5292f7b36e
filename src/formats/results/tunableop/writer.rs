//! Writes TunableOp's results file, from imported rows and from finddb's own times of the same
//! libraries.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{ARCH, Signature, VERSION};
use crate::error::{Result, require};
use crate::formats::results::Format;
use crate::formats::results::output::{Output, RIVALS, is_plain};
use crate::formats::results::traits::Writer;
use crate::formats::results::vendor::Solution;
use crate::record::Measurement;
use crate::solver::VendorLibrary;

type Validators = Vec<(String, String)>;

/// One line of the file.
struct Entry {
    row: Measurement,
    /// The operation and its parameters.
    key: String,
    solution: String,
    /// For a row that finddb has timed, the validators that the file must have.
    needs: Validators,
}

impl Entry {
    fn new(problem: &str, row: &Measurement) -> Option<Self> {
        if let Some(key) = Format::TunableOp.read_note(row).filter(|it| it.contains(',')) {
            let (key, solution) = (key.into(), row.solver.to_string());
            return Some(Self { row: row.clone(), key, solution, needs: Vec::new() });
        }
        let Solution { library, version, index } = Solution::of(row)?;
        let Signature { operation, parameters } = Signature::of(&problem.parse().ok()?)?;
        let (name, validator) = match library {
            VendorLibrary::Rocblas => ("Rocblas", "ROCBLAS_VERSION"),
            _ => ("Hipblaslt", "HIPBLASLT_VERSION"),
        };
        Some(Self {
            row: row.clone(),
            key: format!("{operation},{parameters}"),
            solution: format!("Gemm_{name}_{index}"),
            needs: vec![(ARCH.into(), row.target.arch.to_string()), (validator.into(), version)],
        })
    }

    fn suits(&self, validators: &Validators) -> bool {
        let has = |(name, needed): &(String, String)| {
            // The architecture may carry flags, as in `gfx942:sramecc+:xnack-`.
            validators.iter().any(|it| it.0 == *name && it.1.split(':').next() == Some(needed))
        };
        // Before 2.6, PyTorch's keys had no leading dimensions and its solutions had other names.
        let is_old = validators.iter().any(|(name, value)| {
            name == VERSION && matches!(value.split('.').collect_vec()[..], ["2", minor, ..] if minor.parse().is_ok_and(|it: u32| it < 6))
        });
        self.needs.is_empty() || (self.needs.iter().all(has) && !is_old)
    }
}

fn validators(row: &Measurement) -> impl Iterator<Item = (&str, &str)> {
    row.target.toolchain.split(',').filter_map(|pair| pair.split_once('='))
}

/// Holds the lines until the end, since any imported row may bring the validators, which decide
/// whether finddb's own rows can go with them.
#[derive(Default)]
pub(crate) struct ResultsWriter {
    imported: Option<Validators>,
    /// The entries of each problem, best first.
    problems: Vec<Vec<Entry>>,
}

impl Writer for ResultsWriter {
    fn refusal(&self, problem: &str, row: &Measurement) -> Option<&'static str> {
        let entry = match Entry::new(problem, row) {
            Some(entry) => entry,
            None if Solution::of(row).is_some() => return Some(super::UNNAMED),
            None => return Some("measurements of solvers that TunableOp does not know"),
        };
        let needed = entry.needs.iter().map(|it| &*it.1);
        let values = validators(row).flat_map(<[&str; 2]>::from).chain(needed);
        let mut fields = entry.key.splitn(2, ',').chain([&*entry.solution]).chain(values);
        let fits = fields.all(|field| is_plain(field, &[',', ';', '"']));
        (!fits)
            .then_some("results with a name that is no solution's, or that a spreadsheet would run")
    }

    fn scope(&self, _: &str, row: &Measurement) -> String {
        if Solution::of(row).is_some() { String::new() } else { row.target.to_string() }
    }

    fn write(&mut self, problem: &str, rows: Vec<&Measurement>, out: &mut Output) -> Result<()> {
        let mut entries: Vec<Entry> = Vec::new();
        for entry in rows.into_iter().filter_map(|row| Entry::new(problem, row)) {
            if entry.needs.is_empty() && self.imported.is_none() {
                let pairs = validators(&entry.row).map(|(name, value)| (name.into(), value.into()));
                self.imported = Some(pairs.collect());
            }
            // A Search leaves many rows, of which only each build's best can be written.
            match entries.iter().any(|it| (&it.key, &it.needs) == (&entry.key, &entry.needs)) {
                true => out.leave_out(RIVALS, &entry.row),
                false => entries.push(entry),
            }
        }
        self.problems.push(entries);
        Ok(())
    }

    fn finish(self: Box<Self>, out: &mut Output) -> Result<String> {
        let needs = self.problems.iter().flatten().flat_map(|it| it.needs.clone());
        let validators = self.imported.unwrap_or_else(|| needs.sorted().dedup().collect());
        require!(
            validators.iter().map(|it| &it.0).all_unique(),
            "a TunableOp file holds the results of one build on one GPU, and these are of {}: \
             import a results file of the PyTorch that is to load them",
            validators.iter().map(|it| &it.1).join(", ")
        );
        for (name, value) in &validators {
            writeln!(out, "Validator,{name},{value}")?;
        }
        if validators.iter().all(|(name, _)| name != VERSION) {
            out.remark("file with no PT_VERSION validator: PyTorch loads it once you add one");
        }
        for entries in self.problems {
            let mut written = BTreeSet::new();
            for entry in &entries {
                if !entry.suits(&validators) {
                    out.leave_out("results of another build than the validators name", &entry.row);
                } else if !written.insert(&entry.key) {
                    out.leave_out(RIVALS, &entry.row);
                } else {
                    let time = entry.row.time_ms.map(|ms| format!(",{}", ms.max(0.0)));
                    writeln!(out, "{},{}{}", entry.key, entry.solution, time.unwrap_or_default())?;
                    out.count(1);
                }
            }
        }
        out.summary.is_name_fixed = true;
        Ok("tunableop_results0.csv".to_owned())
    }
}
