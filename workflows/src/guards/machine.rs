//! What follows from a guard's verdicts.
//!
//! | The last poll was | Then | Until |
//! |---|---|---|
//! | good | the run may go on | a poll that is not; further good ones are only recorded if they come nearer to a bound |
//! | bad, before anything was changed | a person is asked | a good poll, or `Waived` |
//! | bad | nothing new starts | a good poll. The poll that reaches `failures` is followed by `Tripped` |
//! | without data | nothing new starts, and a bake's clock stops | a poll with data. After `Overdue`, a person is asked |
//!
//! A guard that has tripped is a failure of its run, and is no longer polled. A waiver covers the one verdict that the
//! person was shown, and ends with the next good poll.

use super::{ComparedPeriods, Guard, GuardEvent, GuardVerdict, Subject, events::Finding, judge::Judgement};
use crate::prelude::*;

/// The states of a definition's guards, in its order.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Guards(pub(super) Vec<GuardState>);

/// What the owner of some guards wants of them now.
pub struct Watch<'a> {
    pub guards: &'a [Guard],
    /// False until the run may have changed something.
    pub has_begun: bool,
    /// A verdict only counts if its poll began after the event with this number.
    pub fresh_after: u64,
    /// How many thirds of the bake have passed, and the periods to compare, if the wave can be compared.
    pub comparison: Option<(u32, ComparedPeriods)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct GuardState {
    pub is_watching: bool,
    poll: Option<Poll>,
    /// The poll that was last recorded, unless another must follow at once.
    answered: Option<Poll>,
    pub reading: Option<Reading>,
    /// The bad polls of this wave.
    pub bad_polls: u32,
    /// The last third of this bake whose comparison has been made.
    compared: u32,
    pub waived: BTreeSet<GuardVerdict>,
    pub trip: Option<Trip>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Poll {
    seq: u64,
    at_once: bool,
    third: u32,
}

/// The verdict in force.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Reading {
    pub verdict: GuardVerdict,
    pub finding: Finding,
    /// The first of the polls in a row that had this verdict.
    pub since: Stamp,
    /// The event with which a person was asked about missing data.
    pub overdue: Option<Stamp>,
    /// How many of those polls were recorded.
    recorded: u32,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Trip {
    pub cause: String,
    pub since: Stamp,
    pub is_rejection: bool,
}

/// After this many polls without data in a row, another cause is no news.
const CAUSES_RECORDED: u32 = 5;

/// The thirds that a bake has.
pub const THIRDS: u32 = 3;

impl Guards {
    pub fn new(guards: &[Guard]) -> Self {
        Self(vec![GuardState::default(); guards.len()])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply(&mut self, guards: &[Guard], at: &[Segment], event: &GuardEvent, stamp: Stamp) -> Applied {
        let state = Guard::find(guards, at).and_then(|index| self.0.get_mut(index));
        state.ok_or_else(|| illegal("any guard"))?.apply(event, stamp);
        Ok(())
    }

    /// Forgets the bad polls of the wave that has ended.
    pub fn begin_wave(&mut self) {
        self.0.iter_mut().for_each(|state| state.bad_polls = 0);
    }

    pub fn begin_bake(&mut self) {
        self.0.iter_mut().for_each(|state| state.compared = 0);
    }

    /// Forgets the trips, because what they have stopped is tried again.
    pub fn reopen(&mut self) {
        self.begin_wave();
        self.0.iter_mut().for_each(|state| (state.trip, state.answered) = (None, None));
    }

    pub fn status_flags(&self) -> StatusFlags {
        let of_guard = |state: &GuardState| StatusFlags {
            busy: state.poll.is_some(),
            waiting: state.trip.is_some() || state.asks_since().is_some(),
            failing: state.trip.is_some(),
            troubled: state.trip.is_some(),
            rejected: state.trip.as_ref().is_some_and(|trip| trip.is_rejection),
            ..StatusFlags::default()
        };
        self.0.iter().map(of_guard).fold(StatusFlags::default(), |all, flags| all | flags)
    }

    /// True if every guard is good or waived, by a poll that is fresh.
    pub fn allow(&self, watch: &Watch) -> bool {
        self.0.iter().zip(watch.guards).all(|(state, guard)| {
            state.has_verdict(watch.fresh_after, |verdict| verdict == GuardVerdict::Good)
                && state.third_due(guard, watch) == 0
        })
    }

    /// True if this process is polling every guard, and each has data or is waived.
    pub fn have_data(&self, run: &RunFacts) -> bool {
        let has_data = |verdict| verdict != GuardVerdict::NoData;
        self.0.iter().all(|state| state.is_watching && state.has_verdict(run.attached.seq, has_data))
    }

    /// How long a guard may have been without data before its poll found that out, if one did after the event `seq`.
    pub fn unnoticed_gap(&self, guards: &[Guard], seq: u64) -> Period {
        let has_gone_blind = |state: &GuardState| {
            state.answered.is_some_and(|poll| poll.third == 0)
                && state
                    .objection()
                    .is_some_and(|it| it.verdict == GuardVerdict::NoData && it.since.seq > seq)
        };
        let blind = self.0.iter().zip(guards).filter(|(state, _)| has_gone_blind(state));
        let gaps =
            blind.map(|(_, guard)| guard.interval.as_millis().saturating_add(guard.poll_timeout.as_millis()));
        Period::millis(gaps.max().unwrap_or_default())
    }

    pub fn decide(&self, watch: &Watch) -> Option<Decision> {
        let mut all = self.0.iter().zip(watch.guards);
        all.find_map(|(state, guard)| Some(state.decide(guard, watch)?.under(guard.part())))
    }

    /// Ends the polls.
    pub fn stop(&self, guards: &[Guard]) -> Option<Decision> {
        let (state, guard) = self.0.iter().zip(guards).find(|(state, _)| state.is_watching)?;
        let close = if state.poll.is_some() { Decision::abandon } else { Decision::record };
        Some(close(GuardEvent::Stopped {}).under(guard.part()))
    }

    /// Gives the poll that is open at an address, or says what its outcome means for these members.
    pub fn consult<'a>(
        &self,
        watch: &Watch,
        subjects: &dyn Fn() -> Vec<Subject<'a>>,
        scope: Scope,
        at: &[Segment],
        query: WorkQuery,
    ) -> Option<WorkReply> {
        let index = Guard::find(watch.guards, at)?;
        let (guard, state) = (&watch.guards[index], self.0.get(index)?);
        let poll = state.poll?;
        let periods = watch.comparison.filter(|_| poll.third > 0).map(|(_, periods)| periods);
        let effect = |renderer: Renderer| {
            let request = guard.poll(renderer, periods);
            if poll.at_once { request } else { EffectRequest::Later(guard.interval, request.into()) }
        };
        query.reply_with(scope, effect, |ending| {
            let Ending::Outcome(outcome) = ending else { return None };
            let was_not_made =
                |outcome: &Outcome| matches!(outcome, Outcome::NotStarted | Outcome::Stopped(_));
            let is_moot = poll.third > 0 && periods.is_none();
            if is_moot
                || was_not_made(outcome)
                || matches!(outcome, Outcome::Many(all) if all.iter().any(was_not_made))
            {
                return Some(Conclusion::Event(GuardEvent::Dropped {}.into()));
            }
            let event = state.news(
                guard,
                watch,
                guard.judge(scope, poll.third > 0, subjects, outcome),
                scope.run.now,
            );
            Some(event.map_or(Conclusion::Again(Period::default()), |event| Conclusion::Event(event.into())))
        })
    }
}

impl GuardState {
    fn apply(&mut self, event: &GuardEvent, stamp: Stamp) {
        match event {
            &GuardEvent::Polling { at_once, third } => {
                if !std::mem::replace(&mut self.is_watching, true) {
                    self.answered = None;
                }
                self.poll = Some(Poll { seq: stamp.seq, at_once, third });
            }
            GuardEvent::Good(finding) => self.on_polled(GuardVerdict::Good, finding, stamp),
            GuardEvent::Bad(finding) => self.on_polled(GuardVerdict::Bad, finding, stamp),
            GuardEvent::NoData(finding) => self.on_polled(GuardVerdict::NoData, finding, stamp),
            GuardEvent::Overdue { .. } => {
                self.poll = None;
                self.reading.iter_mut().for_each(|reading| reading.overdue = Some(stamp));
            }
            GuardEvent::Tripped { cause, .. } | GuardEvent::Rejected { cause, .. } => {
                let is_rejection = matches!(event, GuardEvent::Rejected { .. });
                self.trip = Some(Trip { cause: cause.clone(), since: stamp, is_rejection });
            }
            GuardEvent::Waived { verdict, .. } => {
                self.waived.insert(*verdict);
                (self.trip, self.bad_polls) = (None, 0);
                if self.answered.take().is_some_and(|poll| poll.third > 0) {
                    self.compared = THIRDS;
                }
            }
            GuardEvent::Retried { .. } => {
                (self.trip, self.bad_polls, self.reading, self.answered) = (None, 0, None, None)
            }
            GuardEvent::Dropped {} => self.poll = None,
            GuardEvent::Stopped {} => (self.poll, self.is_watching) = (None, false),
        }
    }

    fn on_polled(&mut self, verdict: GuardVerdict, finding: &Finding, stamp: Stamp) {
        self.answered = self.poll.take();
        if let Some(Poll { third: third @ 1.., .. }) = self.answered
            && (verdict != GuardVerdict::NoData || self.waived.contains(&verdict))
        {
            self.compared = third;
            // A comparison is about the past, and does not show that there is data now.
            self.answered.take_if(|_| !finding.counts);
        }
        self.bad_polls += u32::from(finding.counts);
        if verdict == GuardVerdict::Good {
            self.waived.clear();
        }
        let earlier = self.reading.take().filter(|earlier| earlier.verdict == verdict);
        let (since, overdue, recorded) =
            earlier.map_or((stamp, None, 1), |it| (it.since, it.overdue, it.recorded.saturating_add(1)));
        self.reading = Some(Reading { verdict, finding: finding.clone(), since, overdue, recorded });
    }

    /// The verdict in force, if it holds the run up.
    pub fn objection(&self) -> Option<&Reading> {
        let reading = self.reading.as_ref().filter(|_| self.is_watching && self.trip.is_none())?;
        (reading.verdict != GuardVerdict::Good && !self.waived.contains(&reading.verdict)).then_some(reading)
    }

    /// The event since which a person is asked whether to go on, if one is.
    pub fn asks_since(&self) -> Option<Stamp> {
        let reading = self.objection()?;
        match reading.verdict {
            GuardVerdict::Bad if !reading.finding.counts => Some(reading.since),
            _ => reading.overdue,
        }
    }

    /// True if a poll that began after the event `seq` had a verdict that is waived or `is_wanted`.
    fn has_verdict(&self, seq: u64, is_wanted: impl Fn(GuardVerdict) -> bool) -> bool {
        self.trip.is_none()
            && self.answered.is_some_and(|poll| poll.seq > seq)
            && self
                .reading
                .as_ref()
                .is_some_and(|it| is_wanted(it.verdict) || self.waived.contains(&it.verdict))
    }

    /// The third of the bake whose comparison is due, or 0.
    fn third_due(&self, guard: &Guard, watch: &Watch) -> u32 {
        watch
            .comparison
            .map(|(third, _)| third)
            .filter(|third| guard.compares() && *third > self.compared)
            .unwrap_or(0)
    }

    fn decide(&self, guard: &Guard, watch: &Watch) -> Option<Decision> {
        let drop_poll = || self.poll.map(|_| Decision::abandon(GuardEvent::Dropped {}));
        if self.trip.is_some() {
            return drop_poll();
        }
        let counted = self.objection().filter(|reading| reading.finding.counts);
        if let Some(Reading { finding: Finding { cause, .. }, .. }) = counted
            && self.bad_polls >= guard.failures
        {
            let polls = if self.bad_polls > 1 {
                format!(" after {} bad polls", self.bad_polls)
            } else {
                String::new()
            };
            let cause = format!("guard {} has tripped{polls}: {cause}", guard.name);
            return Some(Decision::record(GuardEvent::Tripped { guard: guard.name.clone(), cause }));
        }
        let third = self.third_due(guard, watch);
        // A bad poll that counts is never repeated sooner than the interval, so that one moment cannot trip the guard.
        let is_stale = |poll: Poll| poll.third != third || poll.seq <= watch.fresh_after && counted.is_none();
        let at_once = !self.is_watching || self.answered.is_none_or(is_stale);
        match self.poll {
            Some(poll) if poll.third != third || at_once && !poll.at_once => drop_poll(),
            Some(_) => None,
            None => {
                let presence = if at_once { Presence::Patient } else { Presence::Background };
                Some(Decision::open(GuardEvent::Polling { at_once, third }, Intent::Effect, presence))
            }
        }
    }

    /// The event for a poll, unless the poll only repeats what is recorded already.
    fn news(&self, guard: &Guard, watch: &Watch, judgement: Judgement, now: Time) -> Option<GuardEvent> {
        let Judgement { verdict, mut finding } = judgement;
        finding.counts = verdict == GuardVerdict::Bad && watch.has_begun && !self.waived.contains(&verdict);
        let same = self.reading.as_ref().filter(|earlier| earlier.verdict == verdict);
        let is_repeat = same.is_some_and(|earlier| match verdict {
            GuardVerdict::NoData => {
                earlier.finding.cause == finding.cause || earlier.recorded >= CAUSES_RECORDED
            }
            // The first value is news, as when the first member has warmed up.
            _ => match (earlier.finding.value, finding.value) {
                (Some(earlier), Some(value)) => {
                    verdict == GuardVerdict::Bad || !guard.has_worsened(earlier, value)
                }
                (_, value) => value.is_none(),
            },
        });
        let is_awaited = self.poll.is_some_and(|poll| poll.at_once);
        let is_overdue = same.zip(self.objection()).is_some_and(|(reading, _)| {
            verdict == GuardVerdict::NoData
                && reading.overdue.is_none()
                && reading.since.time + guard.no_data_timeout <= now
        });
        Some(match verdict {
            _ if is_overdue && !is_awaited => GuardEvent::Overdue { guard: guard.name.clone() },
            _ if is_repeat && !finding.counts && !is_awaited => return None,
            GuardVerdict::Good => GuardEvent::Good(finding),
            GuardVerdict::Bad => GuardEvent::Bad(finding),
            GuardVerdict::NoData => GuardEvent::NoData(finding),
        })
    }
}
