//! The convergence of a Search, as SVG.

use std::collections::HashSet;

use itertools::Itertools;

use super::html::{Html, html};
use super::study::{Study, Trial};
use crate::units::figure;

// The plot's edges, in a view of 920 by 250.
const LEFT: f64 = 64.0;
const RIGHT: f64 = 905.0;
const TOP: f64 = 30.0;
const BOTTOM: f64 = 208.0;
/// Failures have no time, so they lie above the plot.
const FAILURES: f64 = 12.0;
/// The classes `s0` and up in the style sheet.
const COLOURS: usize = 6;
/// With more candidates than this, their dots shrink and get no tooltip.
const MAX_LABELLED: usize = 300;

/// A logarithmic scale.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    low: f64,
    high: f64,
}

impl Scale {
    /// One that holds these times, if there are any.
    pub fn of(times: impl Iterator<Item = f64>) -> Option<Self> {
        let (low, high) = times.map(f64::ln).minmax().into_option()?;
        let margin = 0.04 * (high - low).max(0.5);
        Some(Self { low: low - margin, high: high + margin })
    }

    /// From 0 to 1.
    pub fn place(self, ms: f64) -> f64 {
        (ms.ln() - self.low) / (self.high - self.low)
    }

    /// Up to five round times, spread about evenly, with the decimals that each needs.
    fn ticks(self) -> Vec<(f64, usize)> {
        let range = self.high - self.low;
        let digits = if range > 4.0 { 1.0 } else { 3.0 - f64::from(range > 0.6) };
        let round = |place: f64| {
            let ms = (self.low + place * range).exp();
            let power = ms.log10().floor() + 1.0 - digits;
            let unit = 10f64.powf(power);
            ((ms / unit).round() * unit, (-power).max(0.0) as usize)
        };
        [0.1, 0.3, 0.5, 0.7, 0.9].into_iter().map(round).dedup().collect()
    }
}

/// Nothing, unless several candidates were tried and one has a time.
pub(super) fn convergence(study: &Study) -> Html {
    let count = study.trials.len();
    let Some(scale) = Scale::of(study.trials.iter().filter_map(|it| it.time_ms)) else {
        return Html::default();
    };
    let x = |at: usize| (LEFT + (RIGHT - LEFT) * (at as f64 + 0.5) / count as f64).round() as i32;
    let y = |ms: f64| (BOTTOM - (BOTTOM - TOP) * scale.place(ms)).round() as i32;
    let solvers = study.solvers();

    let (mut marks, mut taken) = (Vec::new(), HashSet::new());
    let (mut line, mut best) = (String::new(), (f64::INFINITY, 0));
    for (at, trial) in study.trials.iter().enumerate() {
        let is_labelled = count <= MAX_LABELLED;
        let tip = html!("<title>{}</title>", describe(trial)).when(is_labelled);
        let colour = solvers.iter().position(|it| **it == *trial.row.solver).unwrap_or(0) % COLOURS;
        match trial.time_ms {
            // A dot that another covers is left out, which bounds the size of the page.
            Some(ms) if is_labelled || taken.insert((x(at) / 4, y(ms) / 4)) => marks.push(html!(
                "<circle class='s{}' cx='{}' cy='{}' r='{}'>{}</circle>",
                colour,
                x(at),
                y(ms),
                if is_labelled { 3.5 } else { 1.8 },
                tip
            )),
            None if trial.row.failure.is_some() && taken.insert((x(at), -1)) => marks.push(html!(
                "<path class='failed' d='M{} {}m-3-3l6 6m0-6l-6 6'>{}</path>",
                x(at),
                FAILURES,
                tip
            )),
            _ => {}
        }
        if let Some(ms) = trial.time_ms.filter(|ms| *ms < best.0) {
            line += &match line.is_empty() {
                true => format!("M{} {}", x(at), y(ms)),
                false => format!("H{}V{}", x(at), y(ms)),
            };
            best = (ms, at + 1);
        }
    }

    let times = scale.ticks().into_iter().map(|(ms, decimals)| {
        html!(
            "<path class='grid' d='M{0} {1}H{2}'/><text class='end' x='{0}' y='{1}' dx='-6' dy='4'>{3}</text>",
            LEFT,
            y(ms),
            RIGHT,
            format!("{ms:.decimals$}")
        )
    });
    let step = tick_step(count);
    let numbers = (step..=count)
        .step_by(step)
        .map(|number| html!("<text x='{}' y='{}'>{}</text>", x(number - 1), BOTTOM + 17.0, number));
    let legend = solvers.iter().enumerate();
    let legend =
        legend.map(|(at, name)| html!("<span><i class='s{}'></i>{}</span>", at % COLOURS, name));
    let has_failures = study.trials.iter().any(|trial| trial.row.failure.is_some());
    html!(
        "<h4>Convergence</h4><p class='note'>The fastest time came with candidate {} of {}.</p>\
         <svg viewBox='0 0 920 250' role='img' aria-label='Time of each candidate, in order'>\
         {}{}<text class='end' x='58' y='14'>ms</text>\
         <text x='485' y='245'>candidates in the order tried</text>\
         {}<path class='best' d='{}H{}'/></svg>\
         <p class='legend'>{}<span><i class='line'></i>best so far</span>{}</p>",
        best.1,
        count,
        times.collect::<Html>(),
        numbers.collect::<Html>(),
        Html::from_iter(marks),
        line,
        RIGHT,
        legend.collect::<Html>(),
        html!("<span><b class='failed'>×</b> failed</span>").when(has_failures),
    )
    .when(count > 1)
}

fn describe(Trial { row, time_ms }: &Trial) -> String {
    let outcome = row.failure.map_or_else(|| figure(*time_ms) + " ms", |it| it.name().to_owned());
    format!("{} {}: {outcome}", row.solver, row.config.as_deref().unwrap_or(""))
}

/// The least round step that leaves ten ticks at most.
fn tick_step(count: usize) -> usize {
    let steps = (0..).flat_map(|power| [1, 2, 5].map(|digit| digit * 10usize.pow(power)));
    steps.take_while(|&step| step <= count).find(|step| count / step <= 10).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_lie_on_the_scale() {
        let scale = |times: [f64; 2]| Scale::of(times.into_iter()).unwrap();
        let labels = scale([1.0, 5.0]).ticks().into_iter().map(|(ms, n)| format!("{ms:.n$}"));
        assert_eq!(Vec::from_iter(labels), ["1.1", "1.6", "2.2", "3.2", "4.5"]);
        for times in [[1.0, 1.0], [1.0, 1.8], [0.014, 0.6], [1e-6, 1e6]] {
            let (scale, ticks) = (scale(times), scale(times).ticks());
            assert!(ticks.len() > 2, "{times:?}");
            assert!(ticks.iter().all(|it| (-0.05..1.05).contains(&scale.place(it.0))), "{times:?}");
        }
    }
}
