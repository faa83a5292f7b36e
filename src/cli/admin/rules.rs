//! `db-admin ban`, `pin`, `unban`, `unpin` and `rules`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::{Value as Json, json};

use super::filter::FilterFlags;
use super::lines::{Lines, outcome};
use super::stores::{self, Author, Stores};
use crate::cli::{Globals, Status, progress};
use crate::record::{Decision, Retraction, RetractionReason, RowId, Rule, RuleKind, stored_text};
use crate::store::{ALL_PROBLEMS, Batches, Store, pages};
use crate::{Config, Solver, Solvers, Target};

/// What a rule is about. `--device` limits it to one device.
#[derive(Args)]
struct Subject {
    /// The solver, by name or number
    solver: String,
    /// The problems: files, `-`, keys or driver commands [default: every problem]
    #[arg(value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    /// One config, as `show` prints it [default: the whole solver]
    #[arg(long)]
    config: Option<String>,
}

#[derive(Args)]
pub(in crate::cli) struct Impose {
    #[command(flatten)]
    subject: Subject,
    /// Why, for `explain` and `rules` to show
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    reason: String,
    /// Accept a solver or config that no store has seen
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub(in crate::cli) struct Lift {
    #[command(flatten)]
    subject: Subject,
    /// Also the narrower rules: for single problems, configs or devices
    #[arg(long)]
    all: bool,
}

#[derive(Args)]
pub(in crate::cli) struct Rules {
    #[command(flatten)]
    filter: FilterFlags,
}

/// A rule in a store.
struct Stored {
    key: String,
    layer: usize,
    id: RowId,
    rule: Rule,
}

impl Subject {
    fn keys(&self) -> Result<Vec<String>> {
        let keys = super::keys_of(&self.inputs)?;
        Ok(keys.map_or_else(|| vec![ALL_PROBLEMS.to_owned()], Vec::from_iter))
    }

    /// The config as it was typed, then with its names sorted as ours are stored.
    fn spellings(&self) -> Option<[String; 2]> {
        let typed = self.config.as_ref()?;
        Some([typed.clone(), stored_text(&Config::from_text(typed.trim())).to_string()])
    }
}

impl Impose {
    pub fn run(self, globals: &Globals, kind: RuleKind) -> Result<Status> {
        let keys = self.subject.keys()?;
        let stores = Stores::open_or_empty(globals)?;
        let layers = stores.layers();
        let solver = self.solver(&layers)?;
        let rule = Rule {
            kind,
            device: device(globals, &stores)?,
            config: self.config(&solver, &layers)?,
            solver,
            reason: self.reason,
        };
        // A problem has one pin on a device, and a repeated ban takes the place of the first.
        let replaces = |old: &Rule| {
            (old.kind, &old.device) == (kind, &rule.device)
                && (kind == RuleKind::Pin
                    || (&old.solver, &old.config) == (&rule.solver, &rule.config))
        };
        let user = stores::writable(globals)?;
        let (mut author, mut rows) = (Author::new(), Vec::new());
        for key in &keys {
            let old = user.rows(key)?.into_record().rules;
            let replaced = old.iter().filter(|(_, old)| replaces(old)).map(|(id, _)| *id);
            let retraction = Retraction::of(RetractionReason::Replace, replaced);
            let decisions = retraction.into_iter().chain([Decision::Rule(rule.clone())]);
            rows.push((key.clone(), author.rows(decisions)));
        }
        Batches::new(&user).append(&rows)?;
        for key in &keys {
            let done = if kind == RuleKind::Ban { "banned" } else { "pinned" };
            outcome(globals, json(key, &rule), format!("{done} {}", describe(key, &rule)))?;
            let records = stores.records(key)?;
            let mut others = records.iter().flat_map(|it| &it.rules).map(|(_, other)| other);
            if kind == RuleKind::Pin && others.any(|other| overrules(other, &rule)) {
                progress::note(format_args!(
                    "warning: {} is banned too, and a ban beats a pin",
                    rule.solver
                ));
            }
        }
        Ok(Status::Done)
    }

    /// A mistyped name would make a rule that silently does nothing.
    fn solver(&self, stores: &[&Store]) -> Result<String> {
        let label = &self.subject.solver;
        let mut known: BTreeSet<_> =
            Solvers::built_in().iter().map(|it| it.name().to_owned()).collect();
        for store in stores {
            known.extend(store.solver_names()?);
        }
        match known.get(label).or_else(|| known.iter().find(|name| Solver::is_called(name, label)))
        {
            Some(name) => Ok(name.clone()),
            None if self.force && !label.is_empty() => Ok(label.clone()),
            None => bail!(
                "unknown solver `{label}`: `db-admin stats` and `solvers` list them, and --force \
                 takes any name"
            ),
        }
    }

    fn config(&self, solver: &str, stores: &[&Store]) -> Result<Option<String>> {
        let Some(spellings) = self.subject.spellings() else { return Ok(None) };
        for spelling in &spellings {
            for store in stores {
                if store.has_candidate(solver, spelling)? {
                    return Ok(Some(spelling.clone()));
                }
            }
        }
        let [typed, sorted] = spellings;
        ensure!(
            self.force,
            "{solver} has no row with the config `{typed}`: give it whole, as `show` prints it, \
             or add --force"
        );
        Ok(Some(sorted))
    }
}

impl Lift {
    pub fn run(self, globals: &Globals, kind: RuleKind) -> Result<Status> {
        let Self { subject, all } = &self;
        let (keys, configs) = (subject.keys()?, subject.spellings());
        let stores = Stores::open(globals)?;
        let device = device(globals, &stores)?;
        let mut of_solver = stored_rules(&stores.layers(), |_| true)?;
        of_solver.retain(|it| {
            it.rule.kind == kind && Solver::is_called(&it.rule.solver, &subject.solver)
        });
        let is_meant = |Stored { key, layer, rule, .. }: &Stored| {
            let is_config = match (&configs, &rule.config) {
                (Some(spellings), Some(config)) => spellings.contains(config),
                (given, config) => given.is_none() && (*all || config.is_none()),
            };
            *layer == 0
                && is_config
                && (keys.contains(key) || (*all && subject.inputs.is_empty()))
                && (rule.device == device || (*all && device.is_none()))
        };
        let (lifted, others): (Vec<_>, Vec<_>) = of_solver.into_iter().partition(is_meant);
        let (noun, solver) = (noun(kind), &subject.solver);
        if lifted.is_empty() {
            match others.iter().min_by_key(|it| it.layer) {
                None => bail!("there is no {noun} on `{solver}`"),
                Some(Stored { layer: 0, key, rule, .. }) => bail!(
                    "there is no such {noun}, but one on {}: name it as it was made, or add --all",
                    describe(key, rule)
                ),
                Some(_) => {
                    bail!("the {noun} on `{solver}` is in a system store, which never changes")
                }
            }
        }

        let mut author = Author::new();
        let rows = lifted.chunk_by(|a, b| a.key == b.key).map(|rules| {
            let retraction = Retraction::of(RetractionReason::Lift, rules.iter().map(|it| it.id));
            (rules[0].key.clone(), author.rows(retraction))
        });
        Batches::new(&stores::writable(globals)?).append(&rows.collect::<Vec<_>>())?;
        for Stored { key, rule, .. } in &lifted {
            outcome(
                globals,
                json(key, rule),
                format!("lifted the {noun} on {}", describe(key, rule)),
            )?;
        }
        if !others.is_empty() {
            let remaining = super::lines::counted(others.len(), &format!("other {noun}"));
            progress::note(format_args!(
                "note: {remaining} on `{solver}` left: see `db-admin rules`"
            ));
        }
        Ok(Status::Done)
    }
}

impl Rules {
    pub fn run(self, globals: &Globals) -> Result<Status> {
        let stores = Stores::open(globals)?;
        let filter = self.filter.resolve(globals, &stores.files())?;
        let headings = &["rule", "solver", "problem", "device", "config", "store", "reason"];
        let mut lines = Lines::new(globals, headings);
        let rules = stored_rules(&stores.layers(), |key| filter.takes_key(key))?;
        for Stored { key, layer, rule, .. } in rules.iter().filter(|it| filter.takes_rule(&it.rule))
        {
            let store = if *layer == 0 { "user" } else { "system" };
            let device = rule.device.as_ref().map(Target::device_name);
            let cells = [
                Some(noun(rule.kind)),
                Some(&rule.solver),
                Some(&**key).filter(|key| *key != ALL_PROBLEMS),
                device.as_deref(),
                rule.config.as_deref(),
                Some(store),
                Some(&rule.reason),
            ];
            lines.add(
                key,
                || crate::cli::output::joined([json(key, rule), json!({ "store": store })]),
                || cells.map(|cell| cell.unwrap_or("(all)").to_owned()).into(),
            )?;
        }
        lines.finish("no ban or pin matches")?;
        Ok(Status::Done)
    }
}

fn stored_rules(stores: &[&Store], wanted: impl Fn(&str) -> bool) -> Result<Vec<Stored>> {
    let mut found = Vec::new();
    for page in pages(stores, wanted) {
        for (key, layers) in page? {
            for (layer, rows) in layers.into_iter().enumerate() {
                let rules = rows.into_record().rules.into_iter();
                found.extend(rules.map(|(id, rule)| Stored { key: key.clone(), layer, id, rule }));
            }
        }
    }
    Ok(found)
}

/// The device that `--device` names. A rule holds under every toolchain.
fn device(globals: &Globals, stores: &Stores) -> Result<Option<Target>> {
    let named = FilterFlags::default().resolve(globals, &stores.files())?.device;
    Ok(named.map(|it| Target::new(it.arch, it.units, "")))
}

fn overrules(ban: &Rule, pin: &Rule) -> bool {
    (ban.kind, &ban.solver) == (RuleKind::Ban, &pin.solver)
        && (ban.config.is_none() || ban.config == pin.config)
        && ban.device.iter().zip(&pin.device).all(|(a, b)| a.is_same_device(b))
}

fn noun(kind: RuleKind) -> &'static str {
    if kind == RuleKind::Ban { "ban" } else { "pin" }
}

fn describe(key: &str, rule: &Rule) -> String {
    let config = rule.config.as_ref().map(|it| format!(" with {it}")).unwrap_or_default();
    let problem = if key == ALL_PROBLEMS { "every problem" } else { key };
    let device = rule.device.as_ref().map_or("every device".to_owned(), Target::device_name);
    format!("{}{config} for {problem} on {device}", rule.solver)
}

fn json(key: &str, rule: &Rule) -> Json {
    json!({
        "rule": noun(rule.kind),
        "solver": rule.solver,
        "problem": (key != ALL_PROBLEMS).then_some(key),
        "device": rule.device.as_ref().map(Target::device_name),
        "config": rule.config,
        "reason": rule.reason,
    })
}
