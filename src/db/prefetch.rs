//! Lets idle compilers start on a problem that will be searched soon.

use super::Request;
use crate::Result;
use crate::select::policy::Policy;
use crate::select::ranking::Ranking;
use crate::select::status::FindStatus;
use crate::store::Depth;

impl Request<'_> {
    /// Has the first candidates of this request's Search compiled, if it has any to measure.
    pub(crate) fn prefetch(&self) {
        // The Search itself will report whatever is wrong.
        _ = self.guarded(|| self.hint_starters());
    }

    fn hint_starters(&self) -> Result<()> {
        let (shared, settings) = (&*self.db.shared, self.effective_settings());
        let Some(runner) = shared.device.runner().filter(|it| it.device().is_gpu()) else {
            return Ok(());
        };
        let query = self.query(&settings)?;
        let records = shared.layers.records(self.problem.key(), Depth::Summary)?;
        let ranking = Ranking::new(&query, &records);
        let policy = Policy::new(&settings, self.problem, true);
        let status = FindStatus::new(&query, policy, &records, &ranking, |_| true)?;
        let unsearched = status.solvers.iter().filter(|it| it.is_unsearched);
        for starter in unsearched.flat_map(|it| &it.starter) {
            runner.prefetch(self.problem, starter);
        }
        Ok(())
    }
}
