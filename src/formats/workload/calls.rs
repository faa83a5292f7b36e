//! Collects the calls of a list or a log in bounded memory.

use foldhash::HashMap;

use super::Call;
use crate::Problem;
use crate::error::{Result, require};

/// The most distinct problems in one file, where each member of a group counts as one. MIOpen's
/// largest database has fewer than 200,000.
const MAX_DISTINCT: usize = 1_000_000;
/// Beyond this many calls, a repeat only raises the count of the call that it repeats.
const MAX_LISTED: usize = 1_000_000;

pub(super) struct Calls {
    pub all: Vec<Call>,
    /// The position in `all` at which each request first appears.
    firsts: HashMap<(Problem, bool, Option<u64>), usize>,
    distinct: usize,
    max_distinct: usize,
    max_listed: usize,
}

impl Default for Calls {
    fn default() -> Self {
        let (all, firsts) = Default::default();
        Self { all, firsts, distinct: 0, max_distinct: MAX_DISTINCT, max_listed: MAX_LISTED }
    }
}

impl Calls {
    pub fn push(&mut self, call: &Call) -> Result<()> {
        let length = self.all.len();
        let first = *self.firsts.entry(call.request()).or_insert(length);
        match self.all.get_mut(first) {
            Some(first) if length >= self.max_listed => {
                first.count = first.count.saturating_add(call.count);
            }
            // A repeat shares the memory of the first call's problem.
            Some(first) => {
                let problem = first.problem.clone();
                self.all.push(Call { problem, ..*call });
            }
            None => {
                self.distinct += call.problem.gemms().len().max(1);
                require!(
                    self.distinct <= self.max_distinct,
                    "the file passes the limit of {} distinct problems: split it",
                    self.max_distinct
                );
                self.all.push(call.clone());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_beyond_the_limit_are_counted_and_new_problems_refused() {
        let call = |size| Call::from(Problem::new("blur", [("size", size)]).unwrap());
        let mut calls = Calls { max_distinct: 3, max_listed: 3, ..Calls::default() };
        [1, 1, 2, 1, 3, 2, 1].into_iter().for_each(|size| calls.push(&call(size)).unwrap());
        assert_eq!(calls.all.iter().map(|it| it.count).collect::<Vec<_>>(), [3, 1, 2, 1]);
        let message = calls.push(&call(4)).unwrap_err().to_string();
        assert!(message.contains("limit of 3 distinct problems"), "{message}");
    }
}
