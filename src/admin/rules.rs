//! Bans and pins, by which a person overrules the times.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::inspect::diff::USUAL_THRESHOLD;
use super::store::{Readers, decided};
use super::{Comparison, Diff, Filter, Store, archive};
use crate::error::{Result, invalid, require};
use crate::record::{self, Decision, Retraction, RetractionReason, RowId, RuleKind, stored_text};
use crate::store::{ALL_PROBLEMS, Batches, Store as File, each_problem, pages};
use crate::{Config, DeviceChoice, Problem, Solver, Target};

/// What a ban or a pin is about.
#[derive(Debug, Clone, Default)]
pub struct RuleScope {
    /// The solver's name or number.
    pub solver: String,
    /// One config, as its text. Without it, the rule is about the whole solver.
    pub config: Option<String>,
    /// The problems. Without them, the rule holds for every problem.
    pub problems: Option<Vec<Problem>>,
    /// One device. Without it, the rule holds on every device.
    pub device: Option<DeviceChoice>,
    /// Accepts a solver or a config that no store has seen, which is otherwise taken for a mistake.
    pub force: bool,
}

/// A ban or a pin. It displays as what it is about.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Rule {
    /// Which of the two it is.
    #[serde(rename = "rule")]
    pub kind: RuleKind,
    /// The solver's name.
    pub solver: String,
    /// The problem's key, unless the rule holds for every problem.
    pub problem: Option<String>,
    /// The device's short name, unless the rule holds on every device.
    pub device: Option<String>,
    /// The config's text, unless the rule is about the whole solver.
    pub config: Option<String>,
    /// Why the rule was made.
    pub reason: String,
    /// `user` or `system`.
    pub store: &'static str,
}

/// A rule as a store holds it.
struct Stored {
    key: String,
    layer: usize,
    id: RowId,
    rule: record::Rule,
}

impl Store {
    /// Keeps a solver or a config from answering. Returns a rule for each problem.
    pub fn ban(&self, scope: &RuleScope, reason: &str) -> Result<Vec<Rule>> {
        self.impose(RuleKind::Ban, scope, reason)
    }

    /// Makes a solver or a config the answer, in place of any pin for the same problem and device.
    pub fn pin(&self, scope: &RuleScope, reason: &str) -> Result<Vec<Rule>> {
        self.impose(RuleKind::Pin, scope, reason)
    }

    /// Lifts the bans that were made with this scope, and with `narrower` those within it too.
    pub fn unban(&self, scope: &RuleScope, narrower: bool) -> Result<Vec<Rule>> {
        self.lift(RuleKind::Ban, scope, narrower)
    }

    /// Lifts the pins that were made with this scope, and with `narrower` those within it too.
    pub fn unpin(&self, scope: &RuleScope, narrower: bool) -> Result<Vec<Rule>> {
        self.lift(RuleKind::Pin, scope, narrower)
    }

    /// The bans and pins of all the stores.
    pub fn rules(&self, filter: &Filter) -> Result<Vec<Rule>> {
        let stores = self.read()?;
        let filter = self.select(filter, &stores.files())?;
        let rules = stored_rules(&stores.layers(), |key| filter.takes_key(key))?;
        Ok(rules.iter().filter(|it| filter.takes_rule(&it.rule)).map(Stored::describe).collect())
    }

    /// Returns the stored winners that a ban or a pin would change, and changes nothing.
    pub fn preview(&self, kind: RuleKind, scope: &RuleScope) -> Result<Comparison> {
        let (keys, stores, archive) = (scope.keys(), self.read_or_empty()?, self.archive()?);
        let (rule, layers) = (self.new_rule(kind, scope, "", &stores)?, stores.layers());
        let general = layers[0].rows(ALL_PROBLEMS)?.into_record().rules;
        let is_general = scope.problems.is_none();
        let mut comparison = Comparison::default();
        let wanted = |key: &str| is_general || keys.contains(key);
        each_problem(&layers, wanted, |key, mut records| -> Result<()> {
            if kind == RuleKind::Ban && !archive::rows(&records).any(|row| rule.covers_row(row)) {
                return Ok(());
            }
            let before = archive.bests(&records);
            // A problem's own rules come before those for every problem, and each list is in order.
            let rules = &mut records[0].rules;
            let mut later = rules.split_off(rules.len().saturating_sub(general.len()));
            let changed = if is_general { &mut later } else { &mut *rules };
            changed.retain(|(_, old)| !replaces(&rule, old));
            changed.push((RowId::default(), rule.clone()));
            changed.sort_by(|a, b| a.1.order().cmp(&b.1.order()));
            rules.append(&mut later);
            for (old, new) in before.into_iter().zip(archive.bests(&records)) {
                let device = old.device.device_name();
                let diff = Diff::new(key, device, [old.answer, new.answer], USUAL_THRESHOLD);
                if diff.winner_changed {
                    comparison.add(diff);
                }
            }
            Ok(())
        })?;
        Ok(comparison)
    }

    fn new_rule(
        &self,
        kind: RuleKind,
        scope: &RuleScope,
        reason: &str,
        stores: &Readers,
    ) -> Result<record::Rule> {
        let solver = self.solver_name(scope, &stores.layers())?;
        Ok(record::Rule {
            kind,
            device: self.rule_device(scope, stores)?,
            config: scope.stored_config(&solver, &stores.layers())?,
            solver,
            reason: reason.to_owned(),
        })
    }

    fn impose(&self, kind: RuleKind, scope: &RuleScope, reason: &str) -> Result<Vec<Rule>> {
        let (keys, stores) = (scope.keys(), self.read_or_empty()?);
        let rule = self.new_rule(kind, scope, reason, &stores)?;
        let is_pin = kind == RuleKind::Pin;
        self.decide(|layers| {
            let mut rows = Vec::new();
            for &key in &keys {
                let old = layers.user.rows(key)?.into_record().rules;
                let replaced =
                    old.iter().filter(|(_, old)| replaces(&rule, old)).map(|(id, _)| *id);
                let retraction = Retraction::of(RetractionReason::Replace, replaced);
                let decisions = retraction.into_iter().chain([Decision::Rule(rule.clone())]);
                rows.push((key.to_owned(), decided(layers, decisions)));
            }
            Batches::new(&layers.user).append(&rows)
        })?;

        for key in keys.iter().filter(|_| is_pin) {
            let records = stores.records(key)?;
            let mut others = records.iter().flat_map(|it| &it.rules).map(|(_, other)| other);
            let is_banned = others.any(|other| {
                other.kind == RuleKind::Ban
                    && other.covers(&rule.solver, rule.config.as_deref())
                    && rule.device.iter().all(|device| other.holds_on(device))
            });
            if is_banned {
                log::warn!("{} is banned too, and a ban beats a pin", rule.solver);
            }
        }
        Ok(keys.iter().map(|key| describe(key, &rule, 0)).collect())
    }

    fn lift(&self, kind: RuleKind, scope: &RuleScope, narrower: bool) -> Result<Vec<Rule>> {
        let (keys, configs, stores) = (scope.keys(), scope.spellings(), self.read()?);
        let (device, solver) = (self.rule_device(scope, &stores)?, &scope.solver);
        let mut of_solver = stored_rules(&stores.layers(), |_| true)?;
        of_solver.retain(|it| it.rule.kind == kind && Solver::is_called(&it.rule.solver, solver));
        let is_meant = |Stored { key, layer, rule, .. }: &Stored| {
            let is_config = match (&configs, &rule.config) {
                (Some(spellings), Some(config)) => spellings.contains(config),
                (given, config) => given.is_none() && (narrower || config.is_none()),
            };
            *layer == 0
                && is_config
                && (keys.contains(&**key) || (narrower && scope.problems.is_none()))
                && (rule.device == device || (narrower && device.is_none()))
        };
        let (lifted, others): (Vec<_>, Vec<_>) = of_solver.into_iter().partition(is_meant);
        let noun = if kind == RuleKind::Ban { "ban" } else { "pin" };
        if lifted.is_empty() {
            return Err(match others.iter().min_by_key(|it| it.layer) {
                None => invalid!("there is no {noun} on `{solver}`"),
                Some(other @ Stored { layer: 0, .. }) => invalid!(
                    "there is no such {noun}, but one on {}: name it as it was made, or add --all",
                    other.describe()
                ),
                Some(_) => {
                    invalid!("the {noun} on `{solver}` is in a system store, which never changes")
                }
            });
        }

        self.decide(|layers| {
            let rows = lifted.chunk_by(|a, b| a.key == b.key).map(|rules| {
                let retraction =
                    Retraction::of(RetractionReason::Lift, rules.iter().map(|it| it.id));
                (rules[0].key.clone(), decided(layers, retraction))
            });
            Batches::new(&layers.user).append(&rows.collect::<Vec<_>>())
        })?;
        if let count @ 1.. = others.len() {
            let plural = if count == 1 { "" } else { "s" };
            log::warn!("{count} other {noun}{plural} on `{solver}` left: see `db-admin rules`");
        }
        Ok(lifted.iter().map(Stored::describe).collect())
    }

    /// The name must be known, since a mistyped one would make a rule that silently does nothing.
    fn solver_name(&self, scope: &RuleScope, stores: &[&File]) -> Result<String> {
        let label = &scope.solver;
        let mut known: BTreeSet<_> =
            self.known_solvers().iter().map(|it| it.name().to_owned()).collect();
        for store in stores {
            known.extend(store.solver_names()?);
        }
        match known.get(label).or_else(|| known.iter().find(|name| Solver::is_called(name, label)))
        {
            Some(name) => Ok(name.clone()),
            None if scope.force && !label.is_empty() => Ok(label.clone()),
            None => Err(invalid!(
                "unknown solver `{label}`: `db-admin stats` and `solvers` list them, and --force \
                 takes any name"
            )),
        }
    }

    /// The toolchain is left out, since a rule holds under every toolchain.
    fn rule_device(&self, scope: &RuleScope, stores: &Readers) -> Result<Option<Target>> {
        let named = scope.device.as_ref().map(|it| self.target(Some(it), &stores.files()));
        Ok(named.transpose()?.map(|it| it.bare()))
    }
}

impl RuleScope {
    fn keys(&self) -> BTreeSet<&str> {
        match &self.problems {
            Some(problems) => problems.iter().map(Problem::key).collect(),
            None => [ALL_PROBLEMS].into(),
        }
    }

    /// The config as it was typed, and then with its names sorted, as finddb stores its own.
    fn spellings(&self) -> Option<[String; 2]> {
        let typed = self.config.as_ref()?;
        Some([typed.clone(), stored_text(&Config::from_text(typed.trim())).to_string()])
    }

    fn stored_config(&self, solver: &str, stores: &[&File]) -> Result<Option<String>> {
        let Some(spellings) = self.spellings() else { return Ok(None) };
        for spelling in &spellings {
            for store in stores {
                if store.has_candidate(solver, spelling)? {
                    return Ok(Some(spelling.clone()));
                }
            }
        }
        let [typed, sorted] = spellings;
        require!(
            self.force,
            "{solver} has no row with the config `{typed}`: give it whole, as `show` prints it, \
             or add --force"
        );
        Ok(Some(sorted))
    }
}

/// A problem has one pin on a device, and a repeated ban takes the place of the first.
fn replaces(new: &record::Rule, old: &record::Rule) -> bool {
    (old.kind, &old.device) == (new.kind, &new.device)
        && (new.kind == RuleKind::Pin || (&old.solver, &old.config) == (&new.solver, &new.config))
}

fn stored_rules(stores: &[&File], wanted: impl Fn(&str) -> bool) -> Result<Vec<Stored>> {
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

impl Stored {
    fn describe(&self) -> Rule {
        describe(&self.key, &self.rule, self.layer)
    }
}

pub(super) fn describe(key: &str, rule: &record::Rule, layer: usize) -> Rule {
    let record::Rule { kind, device, solver, config, reason } = rule.clone();
    Rule {
        kind,
        solver,
        problem: (key != ALL_PROBLEMS).then(|| key.to_owned()),
        device: device.as_ref().map(Target::device_name),
        config,
        reason,
        store: if layer == 0 { "user" } else { "system" },
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let config = self.config.as_ref().map(|it| format!(" with {it}")).unwrap_or_default();
        let problem = self.problem.as_deref().unwrap_or("every problem");
        let device = self.device.as_deref().unwrap_or("every device");
        write!(f, "{}{config} for {problem} on {device}", self.solver)
    }
}
