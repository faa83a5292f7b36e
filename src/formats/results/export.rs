//! Writes a store's rows in a format, and accounts for those that it cannot hold.

use std::collections::BTreeSet;
use std::path::Path;

use super::output::Output;
pub(crate) use super::output::{Options, Summary};
use super::traits::{Holds, Writer};
pub(crate) use crate::formats::text::Compression;

use super::{Format, tunableop};
use crate::Target;
use crate::error::{Result, invalid};
use crate::record::{Measurement, Miss, Record, Rule, RuleKind};
use crate::store::{Depth, Store, each_problem};

/// How many scopes are listed in the error for an export that mixes several.
const MAX_SCOPES: usize = 20;

/// The device that a file of this name is for, if the name tells.
pub(crate) fn device_of_name(format: Format, name: &str) -> Option<Target> {
    format.reader().device_of_name(name)
}

/// Writes what `wanted` and `narrow` leave of the stores into the empty file `to`.
pub(crate) fn export(
    stores: &[&Store],
    wanted: impl FnMut(&str) -> bool,
    narrow: impl Fn(&str, &mut Record),
    format: Format,
    options: &Options,
    to: &Path,
) -> Result<Summary> {
    let mut out = Output::create(to)?;
    let mut writer = format.writer(options, &mut out)?;
    let mut scopes = BTreeSet::new();
    each_problem(stores, wanted, |key, mut records| -> Result<()> {
        for record in &mut records {
            narrow(key, record);
            let is_wanted =
                |it: &Target| options.toolchain.iter().all(|text| it.toolchain.contains(text));
            record.measurements.retain(|row| is_wanted(&row.target));
        }
        let rows = select(key, &records, options, &*writer, &mut out.summary);
        for row in &rows {
            if scopes.len() < MAX_SCOPES {
                scopes.insert(writer.scope(key, row));
            }
        }
        if rows.is_empty() || scopes.len() > 1 { Ok(()) } else { writer.write(key, rows, &mut out) }
    })?;

    let name = format.name();
    if scopes.len() > 1 {
        let scopes = Vec::from_iter(scopes).join("\n  ");
        return Err(invalid!(
            "a {name} file can hold only one of these: choose with --device, --toolchain, \
             --solver or --matching\n  {scopes}"
        ));
    }
    out.require_entries(name)?;
    out.summary.file_name = writer.finish(&mut out)?;
    out.finish()
}

/// Writes the misses that still have no answer as TunableOp's untuned file.
pub(crate) fn untuned(stores: &[&Store], misses: &[Miss], to: &Path) -> Result<Summary> {
    let mut problems = BTreeSet::new();
    for Miss { wanted, passed_over, .. } in misses {
        let records = stores.iter().map(|store| store.record(&wanted.problem, Depth::Summary));
        if wanted.offers(&records.collect::<Result<Vec<_>>>()?).is_subset(passed_over) {
            problems.insert(&*wanted.problem);
        }
    }
    let mut out = Output::create(to)?;
    out.summary.file_name = tunableop::write_untuned(problems, &mut out)?;
    out.require_entries(Format::TunableOpUntuned.name())?;
    out.finish()
}

/// Returns the rows of one problem that may go into the file: pinned, then timed, then the rest.
fn select<'r>(
    key: &str,
    records: &'r [Record],
    options: &Options,
    writer: &dyn Writer,
    summary: &mut Summary,
) -> Vec<&'r Measurement> {
    let rules: Vec<&Rule> = records.iter().flat_map(|it| &it.rules).map(|(_, rule)| rule).collect();
    let is_under =
        |kind, row: &Measurement| rules.iter().any(|it| it.kind == kind && it.covers_row(row));
    let is_own = writer.holds() == Holds::Everything;
    let can_pin = writer.holds() == Holds::Choices;
    let is_unusable = |row: &Measurement| row.time_ms.is_some() && row.usable_time().is_none();

    let mut rows: Vec<_> = records.iter().flat_map(|record| &record.measurements).collect();
    rows.sort_by_key(|row| row.id);
    rows.dedup_by_key(|row| row.id);
    // A format that cannot hold a failure must not hold the times of the failed candidate.
    let holds_failures = is_own || writer.holds() == Holds::Trials;
    // A failure does not count if the candidate has passed on other terms, such as the default
    // tolerance or a mended reference.
    let is_outvoted = |failure: &Measurement| {
        let terms = |it: &Measurement| {
            (it.terms().reference, it.terms().witnesses, it.terms().program, it.terms().tolerance)
        };
        rows.iter().any(|row| {
            let is_later = row.terms().tolerance.is_none()
                && (failure.terms().tolerance.is_some() || row.date >= failure.date);
            failure.terms().reference.is_some()
                && row.checked
                && is_same_candidate(failure, row)
                && terms(row) != terms(failure)
                && is_later
        })
    };
    let failures: Vec<_> = rows
        .iter()
        .copied()
        .filter(|row| !holds_failures && row.disqualifies() && !is_outvoted(row))
        .collect();
    rows.retain(|row| {
        let is_banned = is_under(RuleKind::Ban, row);
        let refusal = writer.refusal(key, row).or(match () {
            () if is_banned && !is_own => Some("measurements of banned candidates"),
            () if failures.iter().any(|failure| is_same_candidate(failure, row)) => {
                Some("measurements of candidates that have failed here")
            }
            () if options.usable_only && is_unusable(row) => {
                Some("zero, negative or infinite times")
            }
            () => None,
        });
        match refusal {
            Some(why) => summary.left_out.add(why, 1).such_as(&row.solver),
            None if is_banned || (!can_pin && is_under(RuleKind::Pin, row)) => {
                let what = "measurements under a ban or pin, which the file cannot express";
                summary.remarks.add(what, 1).such_as(&row.solver);
            }
            None => {}
        }
        refusal.is_none()
    });
    if is_own {
        let verdicts = records.iter().map(|record| record.verdicts.len() as u64).sum();
        summary.left_out.add("verdicts of Finds and Searches (`backup` keeps them)", verdicts);
    }
    // The bits of positive numbers sort as the numbers do.
    rows.sort_by_cached_key(|&row| {
        let class = (row.failure.is_some(), is_unusable(row));
        (
            class,
            row.usable_time().map_or(u64::MAX, f64::to_bits),
            &row.solver,
            &row.config,
            &row.note,
            &row.terms().extras,
        )
    });
    writer.rank(&mut rows);
    if can_pin {
        rows.sort_by_key(|row| !is_under(RuleKind::Pin, row));
    }
    rows
}

fn is_same_candidate(a: &Measurement, b: &Measurement) -> bool {
    let configs = [a, b].map(|row| row.config.as_deref().unwrap_or_default());
    a.solver == b.solver && configs[0] == configs[1] && a.target.is_same_device(&b.target)
}
