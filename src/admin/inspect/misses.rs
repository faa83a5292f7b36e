//! What hosts asked for and did not get.

use std::cmp::Reverse;

use serde::Serialize;

use crate::admin::explain::Ranges;
use crate::admin::{Filter, Store};
use crate::record::{self, Record};
use crate::select::query::Query;
use crate::select::ranking::Ranking;
use crate::{Backend, Device, FindMode, Result, Solvers};

/// A request for which look-ups have found no stored winner.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Miss {
    /// The problem's key.
    pub problem: String,
    /// The device's short name.
    pub device: String,
    /// How many look-ups have missed.
    pub count: u64,
    /// The request's limit on workspace.
    pub workspace_limit: Option<u64>,
    /// Whether the request asked for determinism.
    pub deterministic: bool,
    /// When it was last counted, in seconds since 1970.
    pub date: Option<i64>,
    /// Whether a stored result fits the request by now, or one of the builder's ranges does.
    pub answered: bool,
    #[serde(skip)]
    stored: record::Miss,
}

impl Store {
    /// The user store's misses, the most frequent first. Every look-up of this process so far counts.
    pub fn misses(&self, filter: &Filter) -> Result<Vec<Miss>> {
        crate::os::fork::flush_watchers();
        let stores = self.read()?;
        let filter = self.select(filter, &stores.files())?;
        let mut misses = stores.layers()[0].misses()?;
        misses.retain(|it| filter.takes_miss(it));
        misses.sort_by_key(|miss| Reverse(miss.count));
        let archive = self.archive()?;
        let mut ranges = Ranges::new(&stores, &archive);
        let describe = |stored: record::Miss| {
            let wanted = &stored.wanted;
            let mut records = stores.records(&wanted.problem)?;
            records.iter_mut().for_each(|record| filter.narrow(&wanted.problem, record));
            Ok(Miss {
                problem: wanted.problem.clone(),
                device: wanted.device.device_name(),
                count: stored.count,
                workspace_limit: wanted.workspace_limit,
                deterministic: wanted.deterministic,
                date: stored.date,
                answered: !wanted.offers(&records).is_subset(&stored.passed_over)
                    || self.is_in_tuned_range(&mut ranges, &stored, &records)?,
                stored,
            })
        };
        misses.into_iter().map(describe).collect()
    }

    /// A range that was tuned before the miss has evidently not served the host, whose solver may
    /// have changed.
    fn is_in_tuned_range(
        &self,
        ranges: &mut Ranges<'_>,
        miss: &record::Miss,
        records: &[Record],
    ) -> Result<bool> {
        let (wanted, settings) = (&miss.wanted, self.builder.settings.clone());
        let problem = settings.values.ranges.as_ref().and_then(|_| wanted.problem.parse().ok());
        let Some(problem) = problem else { return Ok(false) };
        let limit = wanted.workspace_limit.unwrap_or(u64::MAX);
        let settings = settings.mode(FindMode::Fast).enforcement(false).workspace_limit(limit);
        let settings = settings.deterministic(wanted.deterministic);
        let (device, solvers) =
            (Device::new(Backend::Recorded, wanted.device.clone()), Solvers::new());
        let query = Query::new(&problem, &device, &solvers, &settings);
        let range = ranges.of(&query, &Ranking::new(&query, records))?;
        // A size with a winner of its own has been judged by that.
        Ok(range.is_some_and(|it| {
            it.answer.is_some_and(|it| it.time_ms().is_none()) && it.date >= miss.date
        }))
    }

    /// Takes these misses off the list.
    pub fn forget_misses(&self, misses: &[Miss]) -> Result<()> {
        if misses.is_empty() {
            return Ok(());
        }
        let stored: Vec<_> = misses.iter().map(|miss| miss.stored.clone()).collect();
        self.write(|layers| layers.user.forget_misses(&stored))
    }
}
