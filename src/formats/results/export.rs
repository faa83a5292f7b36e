//! Writes a store's rows in a format, and accounts for those that it cannot hold.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use itertools::Itertools;

use super::output::Output;
pub(crate) use super::output::{Options, Summary, draft_in};
use super::traits::{Holds, Others, Writer};
use super::vendor::Solution;
pub(crate) use crate::formats::text::Compression;

use super::{Format, tunableop};
use crate::error::{Result, require};
use crate::record::{Measurement, Miss, Record, Rule, RuleKind};
use crate::store::{Depth, Store, each_problem};

/// How many scopes are listed in the error for an export that mixes several.
const MAX_SCOPES: usize = 20;

/// One file of an export, while it is written.
struct Part {
    writer: Box<dyn Writer>,
    out: Output,
    scopes: BTreeSet<String>,
}

/// Writes what `wanted` and `narrow` leave of the stores into drafts in `folder`.
pub(crate) fn export(
    stores: &[&Store],
    wanted: impl FnMut(&str) -> bool,
    narrow: impl Fn(&str, &mut Record),
    format: Format,
    options: &Options,
    folder: &Path,
) -> Result<Summary> {
    let start = || -> Result<Part> {
        let mut out = Output::create(folder)?;
        Ok(Part { writer: format.writer(options, &mut out)?, out, scopes: BTreeSet::new() })
    };
    // This writer is only asked about the rows. Each file has another that writes them.
    let judge = start()?;
    let (mut parts, mut summary) = (BTreeMap::<String, Part>::new(), Summary::default());
    each_problem(stores, wanted, |key, mut records| -> Result<()> {
        for record in &mut records {
            narrow(key, record);
            record.measurements.iter_mut().for_each(|row| judge.writer.translate(key, row));
        }
        let mut by_file = BTreeMap::<_, (Vec<_>, usize)>::new();
        for (row, is_pinned) in select(key, &records, options, &*judge.writer, &mut summary) {
            let (rows, pinned) = by_file.entry(judge.writer.file_of(key, row)).or_default();
            rows.push(row);
            *pinned += usize::from(is_pinned);
        }
        for (file, (rows, pinned)) in by_file {
            let Part { writer, out, scopes } = match parts.entry(file) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(start()?),
            };
            for row in &rows {
                if scopes.len() < MAX_SCOPES {
                    scopes.extend(Some(writer.scope(key, row)).filter(|it| !it.is_empty()));
                }
            }
            out.pinned = pinned;
            if scopes.len() <= 1 {
                writer.write(key, rows, out)?;
            }
        }
        Ok(())
    })?;

    let name = format.name();
    if let Some(file) = options.only_file.as_deref().filter(|_| parts.len() > 1) {
        choose_part(&mut parts, file, name, &mut summary)?;
    }
    for Part { writer, mut out, scopes } in parts.into_values() {
        require!(
            scopes.len() <= 1,
            "a {name} file can hold only one of these: choose with --device, --toolchain, \
             --solver or --matching\n  {}",
            Vec::from_iter(scopes).join("\n  ")
        );
        let file_name = writer.finish(&mut out)?;
        out.finish(file_name, &mut summary)?;
    }
    summary.require_entries(name).map(|()| summary)
}

/// Keeps only the part that the name of the one `file` asks for, or else the format's main file.
fn choose_part(
    parts: &mut BTreeMap<String, Part>,
    file: &str,
    format: &str,
    summary: &mut Summary,
) -> Result<()> {
    let is_named = |part: &&String| file.contains(part.rsplit('/').next().unwrap_or_default());
    let chosen = parts.keys().filter(is_named).max_by_key(|part| part.len()).cloned();
    require!(
        chosen.is_some(),
        "these rows make {} {format} files: give -o a folder, or choose one with --matching or \
         --device\n  {}",
        parts.len(),
        itertools::join(parts.keys().take(MAX_SCOPES), "\n  ")
    );
    parts.retain(|name, part| {
        let is_chosen = Some(name) == chosen.as_ref();
        if !is_chosen {
            let why = "entries of other files, which an export into a folder writes too";
            summary.left_out.add(why, part.out.summary.entries).such_as(name);
        }
        is_chosen
    });
    Ok(())
}

/// Writes the misses that still have no answer as TunableOp's untuned file.
pub(crate) fn untuned(stores: &[&Store], misses: &[Miss], folder: &Path) -> Result<Summary> {
    let mut problems = BTreeSet::new();
    for Miss { wanted, passed_over, .. } in misses {
        let records = stores.iter().map(|store| store.record(&wanted.problem, Depth::Summary));
        if wanted.offers(&records.collect::<Result<Vec<_>>>()?).is_subset(passed_over) {
            problems.insert(&*wanted.problem);
        }
    }
    let (mut out, mut summary) = (Output::create(folder)?, Summary::default());
    let name = tunableop::write_untuned(problems, &mut out)?;
    out.finish(name, &mut summary)?;
    summary.require_entries(Format::TunableOpUntuned.name()).map(|()| summary)
}

/// Returns the rows of one problem that may go into the file: pinned, then timed, then the rest.
/// Each comes with whether a pin has put it first.
fn select<'r>(
    key: &str,
    records: &'r [Record],
    options: &Options,
    writer: &dyn Writer,
    summary: &mut Summary,
) -> Vec<(&'r Measurement, bool)> {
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
    let binds = |row: &&Measurement| !holds_failures && row.disqualifies() && !is_outvoted(row);
    let failures: Vec<_> = rows.iter().copied().filter(binds).collect();
    let has_failed = |row| failures.iter().any(|failure| is_same_candidate(failure, row));
    let (excluded, allowed) =
        rows.iter().partition(|row| is_under(RuleKind::Ban, row) || has_failed(row));
    let others = Others { excluded, allowed };
    rows.retain(|row| {
        let is_banned = is_under(RuleKind::Ban, row);
        let faults = [
            (is_banned && !is_own, "measurements of banned candidates"),
            (has_failed(row), "measurements of candidates that have failed here"),
            (options.usable_only && is_unusable(row), "zero, negative or infinite times"),
        ];
        let refusal = writer.refusal(key, row).or(faults.iter().find(|it| it.0).map(|it| it.1));
        let conflict = || writer.conflict(row, &others);
        let refusal = refusal.or_else(|| conflict().filter(|_| !is_under(RuleKind::Pin, row)));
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
    // What finddb has measured goes in the order of its verdict, so that no lucky sample is exported.
    let finalists = records.iter().flat_map(|it| &it.verdicts).flat_map(|(_, it)| &it.finalists);
    let rank_of = |row: &Measurement| {
        let has_verdict = can_pin && (!row.imported || Solution::of(row).is_some());
        match finalists.clone().find_position(|it| it.row == row.id) {
            _ if !has_verdict => (row.cost(), 0),
            Some((place, it)) => (Some(it.rank_ms), place),
            None => (None, 0),
        }
    };
    // The bits of positive numbers sort as the numbers do.
    rows.sort_by_cached_key(|&row| {
        let class = (row.failure.is_some(), is_unusable(row));
        let (rank_ms, place) = rank_of(row);
        let [rank, cost] = [rank_ms, row.cost()].map(|ms| ms.map_or(u64::MAX, f64::to_bits));
        (class, rank, place, cost, &row.solver, &row.config, &row.note, &row.terms().extras)
    });
    writer.rank(&mut rows);
    let pinned = rows.into_iter().map(|row| (row, can_pin && is_under(RuleKind::Pin, row)));
    pinned.sorted_by_key(|(_, is_pinned)| !is_pinned).collect()
}

fn is_same_candidate(a: &Measurement, b: &Measurement) -> bool {
    let configs = [a, b].map(|row| row.config.as_deref().unwrap_or_default());
    a.solver == b.solver && configs[0] == configs[1] && a.target.is_same_device(&b.target)
}
