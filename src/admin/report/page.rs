//! Lays the findings out.

use super::chart::{self, Scale};
use super::fleet_page;
use super::html::{Fill, Html, html};
use super::study::{Baseline, Effect, Findings, Study};
use crate::Answer;
use crate::admin::store::Imports;
use crate::record::Measurement;
use crate::units::figure;

/// Longer lists are cut, and say so.
const MAX_LEVELS: usize = 16;
const MAX_FAILURES: usize = 20;
const LONGEST_MESSAGE: usize = 400;

pub(super) fn render(findings: &Findings, imports: &Imports, stores: &str) -> String {
    let failed: usize = findings.failures.values().map(|it| it.count).sum();
    let tiles = [
        (findings.problems.to_string(), "problems"),
        (findings.candidates.to_string(), "candidates"),
        match geometric_mean(&findings.gains) {
            Some(gain) => (ratio(Some(gain)), "geometric mean gain, imports aside"),
            None => (findings.fleet.releases.len().to_string(), "devices and toolchains"),
        },
        (failed.to_string(), "failed"),
    ];
    let tiles = tiles.map(|(figure, label)| html!("<div><b>{}</b>{}</div>", figure, label));
    let details = findings.studies.iter().enumerate().map(|(at, study)| details(at, study));
    html!(
        "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n\
         <meta http-equiv='Content-Security-Policy' \
         content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\n\
         <title>finddb report: {0}</title>\n<style>\n{1}</style></head>\n\
         <body><h1>finddb report <small>{0}</small></h1>\n<div class='tiles'>{2}</div>\n\
         {3}{4}{5}\n<h2>Failures</h2>\n{6}\n{7}{8}</body></html>\n",
        stores,
        Html::trusted(format_args!("{}", include_str!("style.css"))),
        Html::from_iter(tiles),
        fleet_page::releases(&findings.fleet, imports),
        fleet_page::solvers(&findings.fleet),
        gains(findings),
        failures(findings),
        html!("<h2>Searches</h2>\n").when(!findings.studies.is_empty()),
        details.collect::<Html>(),
    )
    .markup()
}

fn gains(findings: &Findings) -> Html {
    let largest = findings.studies.iter().filter_map(Study::gain).fold(1.0, f64::max);
    let rows = findings.studies.iter().enumerate().map(|(at, study)| {
        let baseline = study.baseline.map_or("", |(kind, _)| match kind {
            Baseline::Default => "default",
            Baseline::First => "first",
            Baseline::Median => "median",
        });
        html!(
            "<tr><td><a href='#p{}'><code>{}</code></a><td class='short'>{}<td>{}\
             <td class='n'>{} <small>{}</small><td class='n'>{}<td class='n'>{}\
             <td class='track'><i class='bar' style='width:{}'></i>\n",
            at,
            study.key,
            study.device.device_name(),
            study.winner.as_ref().map_or("(none)", Answer::solver),
            figure(study.baseline.map(|(_, ms)| ms)),
            baseline,
            figure(study.time_ms()),
            ratio(study.gain()),
            percent(study.gain().unwrap_or(0.0) / largest),
        )
    });
    let (shown, all) = (findings.studies.len(), findings.studied);
    if all == 0 {
        return html!("<p>No problem has a measurement.</p>").when(findings.problems == 0);
    }
    html!(
        "<h2>Gain per problem</h2>\n<p class='note'>A gain is over a config of the winning solver: its default, the first \
         that was timed if the solver is a host's, or the median of imported ones.{}</p>\
         <div class='wide'><table id='gains'><tr><th>problem<th>device<th>winner\
         <th class='n'>before (ms)<th class='n'>after (ms)<th class='n'>gain<th>\n{}</table></div>",
        html!(" These are the top {} of {}: <code>--top</code> shows more.", shown, all)
            .when(shown < all),
        rows.collect::<Html>(),
    )
}

fn failures(findings: &Findings) -> Html {
    if findings.failures.is_empty() {
        return html!("<p>No candidate failed.</p>");
    }
    let rows = findings.failures.iter().map(|((solver, kind), failures)| {
        html!(
            "<tr><td>{}<td>{}<td class='n'>{}<td><code>{} {}</code>{}\n",
            solver,
            kind.name(),
            failures.count,
            failures.problem,
            failures.example.config.as_deref().unwrap_or(""),
            message(&failures.example),
        )
    });
    html!(
        "<div class='wide'><table id='failures'><tr><th>solver<th>kind<th class='n'>candidates\
         <th>example\n{}</table></div>",
        rows.collect::<Html>()
    )
}

fn details(at: usize, study: &Study) -> Html {
    let winner = study.winner.as_ref().map(|winner| {
        let time = winner.time_ms().map(|ms| format!(" at {} ms", figure(Some(ms))));
        let (solver, config) = (winner.solver(), winner.config().to_string());
        html!("<p><b>{}</b> wins{} <code>{}</code></p>", solver, time.unwrap_or_default(), config)
    });
    let solvers = study.solvers().into_iter().map(|solver| (solver, study.effects(solver)));
    let solvers = solvers.filter(|(_, effects)| !effects.is_empty()).enumerate();
    let solvers: Vec<_> = solvers.map(|(at, (name, it))| parameters(name, &it, at == 0)).collect();
    let heading = html!(
        "<h4>Effect of each parameter</h4><p class='note'>Beside a name: the best time with its \
         worst value, over the best time. A bar runs from the best to the median time of the \
         configs with that value.</p>"
    );
    html!(
        "<section id='p{}'><h3><code>{}</code> <small>{}</small></h3>{}{}{}{}{}</section>\n",
        at,
        study.key,
        study.device.device_name(),
        winner.unwrap_or_else(|| html!("<p>Every candidate failed or is banned.</p>")),
        chart::convergence(study),
        heading.when(!solvers.is_empty()),
        Html::from_iter(solvers),
        failed_candidates(study),
    )
}

fn parameters(solver: &str, effects: &[Effect], is_open: bool) -> Html {
    let levels = effects.iter().flat_map(|effect| &effect.levels);
    let scale = Scale::of(levels.flat_map(|level| [level.best_ms, level.median_ms]));
    let cards = effects.iter().filter_map(|effect| Some(parameter(effect, scale?)));
    html!(
        "<details{}><summary>{}</summary><div class='cards'>{}</div></details>",
        if is_open { " open" } else { "" },
        solver,
        cards.collect::<Html>()
    )
}

fn parameter(effect: &Effect, scale: Scale) -> Html {
    let mut bests: Vec<_> = effect.levels.iter().map(|level| level.best_ms).collect();
    bests.sort_by(f64::total_cmp);
    let slowest_shown = bests.get(MAX_LEVELS - 1).copied().unwrap_or(f64::INFINITY);
    let shown = effect.levels.iter().filter(|level| level.best_ms <= slowest_shown);
    let rows = shown.take(MAX_LEVELS).map(|level| {
        let (from, to) = (scale.place(level.best_ms), scale.place(level.median_ms));
        html!(
            "<tr{}><td>{}<td class='n'>{}<td class='n'>{}<td class='n'>{}\
             <td class='track'><i class='bar' style='margin-left:{};width:{}'></i>",
            html!(" class='top'").when(level.best_ms == bests[0]),
            level.value,
            level.count,
            figure(Some(level.best_ms)),
            figure(Some(level.median_ms)),
            percent(from),
            percent(to - from),
        )
    });
    html!(
        "<table><caption><code>{}</code> {}</caption><tr><th>value<th class='n'>configs\
         <th class='n'>best<th class='n'>median<th>{}{}</table>",
        effect.parameter,
        ratio(Some(effect.weight())),
        rows.collect::<Html>(),
        more(bests.len().saturating_sub(MAX_LEVELS), "slower"),
    )
}

fn failed_candidates(study: &Study) -> Html {
    let failed = || study.trials.iter().filter_map(|it| Some((&it.row, it.row.failure?)));
    let rows = failed().take(MAX_FAILURES).map(|(row, kind)| {
        let (config, why) = (row.config.as_deref().unwrap_or(""), message(row));
        html!("<tr><td>{}<td>{}<td><code>{}</code>{}", row.solver, kind.name(), config, why)
    });
    let count = failed().count();
    html!(
        "<details><summary>{}</summary><table>{}{}</table></details>",
        format!("{count} failure{}", if count == 1 { "" } else { "s" }),
        rows.collect::<Html>(),
        more(count.saturating_sub(MAX_FAILURES), "more: db-admin show lists them"),
    )
    .when(count > 0)
}

pub(super) fn more(count: usize, words: &str) -> Html {
    html!("<tr><td colspan='7' class='note'>and {} {}", count, words).when(count > 0)
}

fn message(row: &Measurement) -> Html {
    let row = row.clone().without_private_text();
    let note = row.message();
    let start: String = note.chars().take(LONGEST_MESSAGE).collect();
    html!("<pre>{}{}\n</pre>", &*start, if start.len() < note.len() { "…" } else { "" })
        .when(!note.is_empty())
}

pub(super) fn ratio(ratio: Option<f64>) -> String {
    ratio.map_or_else(|| "-".to_owned(), |ratio| format!("{ratio:.2}×"))
}

pub(super) fn geometric_mean(ratios: &[f64]) -> Option<f64> {
    let logarithms: f64 = ratios.iter().map(|it| it.ln()).sum();
    (!ratios.is_empty()).then(|| (logarithms / ratios.len() as f64).exp())
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
