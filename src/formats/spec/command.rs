//! A spec with a `command`: a program that takes a config, and prints the time that it took.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::domain::Domain;
use super::formula::Template;
use super::toml::DOMAIN_KEYS;
use super::{folder_of, read_domain, read_text};
use crate::error::Result;
use crate::formats::text::node::Node;
use crate::hash::stable_hash;
use crate::problem::excerpt;
use crate::runner::program::{self, Printed, ProgramRunner};
use crate::{Config, Failure, FailureKind, Problem, Solver};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MILLISECONDS: [(&str, f64); 4] = [("s", 1e3), ("ms", 1.0), ("us", 1e-3), ("ns", 1e-6)];

pub(crate) struct CommandSpec {
    domain: Domain,
    folder: PathBuf,
    program: PathBuf,
    arguments: Vec<Template>,
    variables: Vec<(String, Template)>,
    time_after: Option<String>,
    unit_ms: f64,
    deterministic: Option<bool>,
    version: u128,
}

impl CommandSpec {
    /// `None` for a spec of another kind.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let (root, domain) = read_domain(path, &read_text(path)?)?;
        let Some(command) = root.get("command") else { return Ok(None) };
        let [name, arguments @ ..] = command.items() else {
            return Err(command.error("it names no program"));
        };
        command.require(
            !arguments.is_empty() || !name.text()?.contains(" -"),
            "no shell splits it: write a list, with a string for each argument",
        )?;
        let folder = folder_of(path)?;
        let program = program::locate(name.text()?.as_ref(), &folder).map_err(|e| name.error(e))?;

        // A program from `PATH` is mostly an interpreter, which may differ from node to node. Its
        // script is then the first argument that is not a flag.
        let is_listed = |text| root.list("sources").iter().any(|it| it.text() == Ok(text));
        let script = arguments.iter().find(|it| it.text().is_ok_and(|text| !text.starts_with('-')));
        let script = script
            .filter(|it| it.text().is_ok_and(|it| folder.join(it).is_file() && !is_listed(it)));
        let own_program = if name.text()?.contains('/') { Some(name) } else { script };
        let mut contents = vec![root.canonical_text(DOMAIN_KEYS).into_bytes()];
        for file in own_program.into_iter().chain(root.list("sources")) {
            contents.push(std::fs::read(folder.join(file.text()?)).map_err(|e| file.error(e))?);
        }
        let template = |node| Template::read(node, &domain.host_names);
        let variables = root.table("environment")?.iter();
        let variables = variables.map(|(name, it)| Ok((name.clone(), template(it)?)));
        let spec = Self {
            arguments: arguments.iter().map(template).collect::<Result<_>>()?,
            variables: variables.collect::<Result<_>>()?,
            time_after: root.get("time_after").map(Node::text).transpose()?.map(str::to_owned),
            unit_ms: root.get("time_unit").map_or(Ok(1.0), unit_ms)?,
            deterministic: super::toml::deterministic(&root)?,
            version: stable_hash(contents),
            domain,
            folder,
            program,
        };
        for problem in spec.problems() {
            spec.command(problem, &spec.domain.default_config(problem, None)?)?;
        }
        Ok(Some(spec))
    }

    pub fn problems(&self) -> &[Problem] {
        &self.domain.problems
    }

    pub fn solver(self: &Arc<Self>, program_runner: ProgramRunner) -> Solver<'static> {
        let [a, b, c] = std::array::from_fn(|_| Arc::clone(self));
        let time_limit = program_runner.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let measure = move |problem: &Problem, config: &Config| {
            // A run is never cancelled, since a config that was cut short has no result.
            let (mut command, never) = (a.command(problem, config)?, AtomicBool::new(false));
            a.time_in(&program_runner.run(&mut command, DEFAULT_TIMEOUT, &never)?)
        };
        let mut solver = Solver::timed(&self.domain.name, measure);
        solver.deterministic = self.deterministic;
        solver.range.clone_from(&self.domain.range);
        solver
            .in_own_process(time_limit)
            .version(self.version.to_le_bytes())
            .applies(move |problem, _| b.domain.fields_of(problem).is_some())
            .space(self.domain.params.clone())
            .space_with(move |problem, device| c.domain.space(problem, Some(device)))
    }

    fn command(&self, problem: &Problem, config: &Config) -> Result<Command> {
        let scope = self.domain.scope(problem, config, None)?;
        let mut command = Command::new(&self.program);
        command.current_dir(&self.folder);
        for argument in &self.arguments {
            command.arg(argument.fill(&scope)?);
        }
        for (name, value) in &self.variables {
            command.env(name, value.fill(&scope)?);
        }
        Ok(command)
    }

    fn time_in(&self, Printed { stdout, stderr }: &Printed) -> Result<f64, Failure> {
        let (text, location) = match &self.time_after {
            Some(mark) => {
                let found = [stdout, stderr].into_iter().find_map(|it| it.rsplit_once(mark));
                (found.map(|it| it.1), format!("after `{mark}`"))
            }
            None => (program::last_line(stdout), "at the start of its last line".to_owned()),
        };
        text.and_then(|text| leading_time(text, self.unit_ms)).ok_or_else(|| {
            let last = excerpt(program::last_line(stdout).unwrap_or_default());
            let message = format!("it printed no time {location}, but `{last}`");
            Failure::new(FailureKind::Launch, message)
        })
    }
}

fn unit_ms(node: &Node) -> Result<f64> {
    let name = node.text()?;
    let unit = MILLISECONDS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    unit.map(|it| it.1).ok_or_else(|| node.error("it must be s, ms, us or ns"))
}

/// Parses the time that starts `text`, in milliseconds. A printed unit overrides `unit_ms`, since
/// many programs choose their unit by the magnitude.
pub(crate) fn leading_time(text: &str, unit_ms: f64) -> Option<f64> {
    let text = text.trim_start_matches([' ', '\t', ':', '=']);
    let end = text.find(|c: char| !c.is_ascii_digit() && !".eE+-".contains(c));
    let (number, rest) = text.split_at(end.unwrap_or(text.len()));
    // `1,5`, `1,500`, `1:30` and `1m30s` must not pass for 1.
    let goes_on = rest.strip_prefix([',', ':', 'h', 'm']);
    if goes_on.is_some_and(|it| it.starts_with(char::is_numeric)) && !number.contains('.') {
        return None;
    }
    let mut words =
        rest.trim_start_matches([' ', '\t', '(', '[']).split(|c: char| !c.is_alphabetic());
    let printed = words.next().and_then(|word| printed_unit_ms(&word.to_lowercase()));
    Some(number.trim_end_matches('.').parse::<f64>().ok()? * printed.unwrap_or(unit_ms))
}

fn printed_unit_ms(word: &str) -> Option<f64> {
    let endings = ["seconds", "second", "secs", "sec", "s"];
    match (word, endings.iter().find_map(|it| word.strip_suffix(it))) {
        ("min" | "mins" | "minute" | "minutes", _) => Some(60e3),
        (_, Some("")) => Some(1e3),
        (_, Some("m" | "milli")) => Some(1.0),
        (_, Some("u" | "µ" | "μ" | "micro")) => Some(1e-3),
        (_, Some("n" | "nano")) => Some(1e-6),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_the_whole_number_or_nothing() {
        let time = |text| leading_time(text, 1.0);
        let times = [": 1.5 ms", "=2e-3s", "7.", "0.25,900"].map(time);
        assert_eq!(times, [1.5, 2.0, 7.0, 0.25].map(Some));
        assert_eq!(["", "n/a", "nan", "1,5 ms", "\n3", "1:30.5", "1m30s"].map(time), [None; 7]);
    }

    #[test]
    fn a_printed_unit_prevails() {
        let times = ["500µs", "500 usec per loop", "2ms", "2", "2 samples", "2\nms"];
        let times = times.map(|text| leading_time(text, 1e3));
        assert_eq!(times, [0.5, 0.5, 2.0, 2e3, 2e3, 2e3].map(Some));
        let times = ["2 seconds", "2 min", "2 (s)", "2 [Sec]", "2000 microseconds", "2 msecs"];
        let times = times.map(|text| leading_time(text, 1e-6));
        assert_eq!(times, [2e3, 120e3, 2e3, 2e3, 2.0, 2.0].map(Some));
    }
}
