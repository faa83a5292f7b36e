//! Lays out the figures by device, toolchain and solver.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::join;

use super::fleet::{Fleet, Lead, Release};
use super::html::{Html, html};
use super::page::{geometric_mean, more, percent, ratio};
use crate::Target;
use crate::admin::Change;
use crate::admin::store::Imports;
use crate::units::{day, figure};

/// Longer lists are cut, and say so.
const MAX_SOLVERS: usize = 10;
const MAX_PAIRS: usize = 20;
const MAX_FILES: usize = 3;
/// The solvers of this many releases are shown unfolded.
const MAX_OPEN: usize = 3;

pub(super) fn releases(fleet: &Fleet, imports: &Imports) -> Html {
    let rows = fleet.releases.iter().enumerate().map(|(at, (target, release))| {
        let origins = || release.imports.iter().filter_map(|run| imports.get(run));
        let names = origins().map(|it| it.0.rsplit('/').next().unwrap_or_default());
        let names: BTreeSet<_> = names.filter(|name| !name.is_empty()).collect();
        let others = html!(" and {} more", names.len().saturating_sub(MAX_FILES));
        html!(
            "<tr><td><a href='#r{}'>{}</a> <small>{}</small><td><code>{}</code><td class='n'>{}\
             <td class='n'>{}<td><code>{}</code>{}<td class='short'>{}\n",
            at,
            target.device_name(),
            target.other_names().join(", "),
            toolchain(target),
            release.problems,
            release.measurements,
            join(names.iter().take(MAX_FILES), ", "),
            others.when(names.len() > MAX_FILES),
            day(origins().map(|it| it.1).chain([release.last_date]).max().flatten()),
        )
    });
    html!(
        "<h2>Devices and toolchains</h2>\n<div class='wide'><table id='releases'><tr><th>device\
         <th>toolchain<th class='n'>problems<th class='n'>measurements<th>imported from\
         <th class='short'>last added\n{}</table></div>\n{}",
        rows.collect::<Html>(),
        pairs(fleet),
    )
    .when(!fleet.releases.is_empty())
}

/// The spaces let a browser break TunableOp's long lists between their items.
fn toolchain(target: &Target) -> String {
    if target.toolchain.is_empty() { "not named" } else { &target.toolchain }.replace(',', ", ")
}

/// Names a release by what sets it apart from `other`. TunableOp's toolchains are long lists.
fn apart(target: &Target, other: &Target) -> Html {
    let parts = target.toolchain.split(',');
    let mut own = parts.clone().filter(|part| !other.toolchain.split(',').any(|it| it == *part));
    let own = match target.bare() == other.bare() {
        true => join(own, ","),
        false => own.next().or(parts.clone().next()).unwrap_or_default().to_owned(),
    };
    html!("{} <code>{}</code>", target.device_name(), own)
}

fn pairs(fleet: &Fleet) -> Html {
    let mut pairs = Vec::from_iter(&fleet.pairs);
    pairs.sort_by_key(|((old, new), it)| (old.bare() != new.bare(), Reverse(it.timed)));
    let rows = pairs.iter().take(MAX_PAIRS).map(|((old, new), it)| {
        let count = |change| it.counts.get(&change).copied().unwrap_or(0);
        html!(
            "<tr><td>{}<td>{}<td class='n'>{}<td class='n'>{}<td class='n'>{}<td class='n'>{}\n",
            apart(old, new),
            apart(new, old),
            it.timed,
            ratio(it.mean_ratio),
            count(Change::Slower),
            count(Change::Faster),
        )
    });
    html!(
        "<h2>Times on the same problems</h2>\n<p class='note'>The ratio is the geometric mean of \
         B's best time over A's, so B is faster below 1. Slower and faster mean by more than 5%. \
         <code>db-admin diff</code> lists the problems.</p><div class='wide'><table id='pairs'>\
         <tr><th>A<th>B<th class='n'>problems<th class='n'>B over A<th class='n'>B slower\
         <th class='n'>B faster\n{}{}</table></div>\n",
        rows.collect::<Html>(),
        more(pairs.len().saturating_sub(MAX_PAIRS), "more pairs: --device narrows the page"),
    )
    .when(!pairs.is_empty())
}

pub(super) fn solvers(fleet: &Fleet) -> Html {
    let mut sizes: Vec<_> = fleet.releases.values().map(|it| it.problems).enumerate().collect();
    sizes.sort_by_key(|it| Reverse(it.1));
    let tables = fleet.releases.iter().enumerate().map(|(at, (target, release))| {
        html!(
            "<details id='r{}'{}><summary><b>{}</b> <code>{}</code></summary>{}</details>\n",
            at,
            if sizes.iter().take(MAX_OPEN).any(|it| it.0 == at) { " open" } else { "" },
            target.device_name(),
            toolchain(target),
            shares(release),
        )
    });
    html!(
        "<h2>Winners by solver</h2>\n<p class='note'>A solver's lead is the geometric mean of the \
         next solver's time over its own, where it wins. That is what a ban would cost. Where it \
         is alone, a ban would leave no answer.</p>{}{}",
        tables.collect::<Html>(),
        leads(&fleet.leads),
    )
    .when(!fleet.releases.is_empty())
}

fn shares(release: &Release) -> Html {
    let mut solvers = Vec::from_iter(&release.solvers);
    solvers.sort_by_key(|(_, share)| Reverse((share.wins, share.offers)));
    let rows = solvers.iter().take(MAX_SOLVERS).map(|(name, share)| {
        let part = percent(share.wins as f64 / release.problems as f64);
        html!(
            "<tr><td>{}<td class='n'>{}<td class='n'>{}<td class='n'>{}\
             <td class='track'><i class='bar' style='width:{}'></i><td class='n'>{}<td class='n'>{}\n",
            name,
            share.offers,
            share.wins,
            part,
            part,
            ratio(geometric_mean(&share.leads)),
            share.alone,
        )
    });
    let rest: usize = solvers.iter().skip(MAX_SOLVERS).map(|(_, share)| share.wins).sum();
    html!(
        "<div class='wide'><table class='shares'><tr><th>solver<th class='n'>can answer\
         <th class='n'>wins<th class='n'>share<th><th class='n'>lead<th class='n'>alone\n{}{}{}</table></div>",
        rows.collect::<Html>(),
        more(solvers.len().saturating_sub(MAX_SOLVERS), &format!("more, which win {rest}")),
        more(release.undecided, "with configs but no times, which no solver wins"),
    )
}

fn leads(leads: &[Lead]) -> Html {
    let rows = leads.iter().map(|Lead { key, device, winner, ratio: lead }| {
        html!(
            "<tr><td><code>{}</code><td class='short'>{}<td>{}<td class='n'>{}<td>{}<td class='n'>{}\n",
            key,
            device,
            winner.solver(),
            figure(winner.time_ms()),
            winner.ranking().nth(1).unwrap_or_default(),
            ratio(Some(*lead)),
        )
    });
    html!(
        "<details><summary>The problems that depend most on one solver</summary><div class='wide'>\
         <table id='leads'><tr><th>problem<th>device<th>winner<th class='n'>time (ms)<th>next\
         <th class='n'>lead\n{}</table></div></details>\n",
        rows.collect::<Html>()
    )
    .when(!leads.is_empty())
}
