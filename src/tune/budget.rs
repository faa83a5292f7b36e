//! Spends a time budget on a list of problems.

use std::time::{Duration, Instant};

use super::schedule::Round;
use super::session::TuneSession;
use super::{Call, Event, Outcome};
use crate::store::Depth;
use crate::{Enforce, Result};

/// A problem whose last turn brought no gain is still expected to bring this much, so that it is
/// not starved.
const MIN_EXPECTED_GAIN: f64 = 0.03;
/// A problem that has no time yet is expected to bring this gain, which puts it early.
const UNKNOWN_GAIN: f64 = 0.5;
const MAX_ROUNDS: usize = 4;
/// The shortest turn starts at the first of these, and can grow to the second.
const MIN_TURN: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(8)];

/// Gives every problem an equal turn in the first half of the time. The rest goes to those still
/// unfinished, by the time that they can be expected to save: their time, times their calls,
/// times the gain of their last turn.
///
/// If such turns are too short to measure anything, fewer problems get longer ones. Those that have
/// waited longest go first, so the next run gets to the others.
pub(super) fn tune_until(
    deadline: Instant,
    session: &TuneSession<'_>,
    calls: &[Call],
) -> Result<Vec<Outcome>> {
    // A fresh Search would start over in every round.
    let resumes =
        matches!(session.db.settings().effective_enforce(), Enforce::None | Enforce::Search);
    let rounds = if resumes && calls.len() > 1 { MAX_ROUNDS } else { 1 };
    let now = Instant::now();
    let half = deadline.saturating_duration_since(now) / if rounds > 1 { 2 } else { 1 };
    let mut round = Round::new(now + half, calls.iter().map(|_| 1.0));
    let mut turns = Turns { deadline, shortest: MIN_TURN[0] };
    let mut order = Vec::new();
    for (at, call) in calls.iter().enumerate() {
        order.push((last_turn(session, call)?, at));
    }
    order.sort_unstable();
    let mut outcomes = vec![None; calls.len()];
    for (_, at) in order {
        outcomes[at] = Some(turns.give(session, &calls[at], round.take(1.0))?);
    }
    let mut outcomes: Vec<_> = outcomes.into_iter().flatten().collect();
    let mut gains: Vec<_> =
        outcomes.iter().map(|it| it.gain.map(|gain| 1.0 - 1.0 / gain)).collect();

    let listener = |event: Event<'_>| match event {
        Event::TurnEnded(outcome) => (session.listener)(Event::LaterTurnEnded(outcome)),
        other => (session.listener)(other),
    };
    let session = TuneSession { listener: &listener, ..*session };
    for _ in 1..rounds {
        let open: Vec<_> = (0..calls.len()).filter(|&at| outcomes[at].is_unfinished()).collect();
        if open.is_empty() || session.is_cancelled() || Instant::now() >= deadline {
            break;
        }
        let slowest = outcomes.iter().filter_map(Outcome::time_ms).reduce(f64::max).unwrap_or(1.0);
        let saving = |&at: &usize| {
            let gain = gains[at].unwrap_or(UNKNOWN_GAIN).max(MIN_EXPECTED_GAIN);
            calls[at].count as f64 * outcomes[at].time_ms().unwrap_or(slowest) * gain
        };
        let savings: Vec<_> = open.iter().map(saving).collect();
        let mut round = Round::new(deadline, savings.iter().copied());
        for (at, saving) in open.into_iter().zip(savings) {
            if Instant::now() >= deadline {
                break;
            }
            let mut later = turns.give(&session, &calls[at], round.take(saving))?;
            let [before, after] = [&outcomes[at], &later].map(|it| it.answer.as_ref().ok()?.cost());
            gains[at] = before.zip(after).map(|(before, after)| 1.0 - after / before);
            if later.measured == 0 && later.is_unfinished() && outcomes[at].time_ms().is_some() {
                continue;
            }
            later.measured += outcomes[at].measured;
            outcomes[at] = later;
        }
    }
    Ok(outcomes)
}

/// Orders problems by their latest result on this device. Those with a finished Search come last.
fn last_turn(session: &TuneSession<'_>, call: &Call) -> Result<impl Ord + use<>> {
    let record = session.db.layers().user.record(call.problem.key(), Depth::Summary)?;
    let is_here = |target| session.db.device().target.is_same_device(target);
    let mut verdicts = record.verdicts.iter().filter(|(_, it)| is_here(&it.target));
    let rows = record.measurements.iter().filter(|row| is_here(&row.target));
    Ok((verdicts.any(|(_, it)| !it.searches.is_empty()), rows.map(|row| row.date).max()))
}

/// Learns how long a turn must be to measure anything.
struct Turns {
    deadline: Instant,
    shortest: Duration,
}

impl Turns {
    fn give(&mut self, session: &TuneSession<'_>, call: &Call, share: Duration) -> Result<Outcome> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        let time = share.max(self.shortest).min(left);
        let outcome =
            session.turn(&call.problem, &session.settings_for(call).time_limit(time), true)?;
        if outcome.is_unfinished() {
            let next =
                if outcome.measured == 0 { time.saturating_mul(4) } else { self.shortest * 3 / 4 };
            self.shortest = next.clamp(MIN_TURN[0], MIN_TURN[1]);
        }
        Ok(outcome)
    }
}
