//! A rolling update in place, or a node replacement: lists the members, and hands them to a rollout.
//!
//! A node replacement that loops rests between rounds. It then lists without the lock, and writes nothing
//! until a node is due.

use rollbook_engine::{Conclusion, Ending, Intent, Presence, Segment};
use serde::{Deserialize, Serialize};

use super::{InPlace, ListingEvent};
use crate::{
    effect::Outcome,
    kubernetes::TERMINATE_STEP,
    members::Source,
    reconcile::Trouble,
    rollout::{Hurdle, ReadTiming, Rollout, Roster},
    run::{
        Applied, Ask, Drive, Event, Move, Notes, Pace, Pulse, Reply, Report, Scope, Stamp, State, Verb,
        illegal,
    },
    steps::{ClusterMemory, NodeContext, field},
};

const LISTING: &str = "listing";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct InPlaceMachine {
    stage: Stage,
    pub(super) last: Option<ReadTiming>,
    pub rollout: Option<Rollout>,
    pub(super) memory: ClusterMemory,
    rest: Option<Rest>,
    /// Whether another round may follow this one.
    has_rounds: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
enum Stage {
    #[default]
    Idle,
    Listing(Stamp),
    Failed {
        error: String,
        since: Stamp,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Rest {
    /// Why the nodes cannot be listed.
    trouble: Option<Trouble>,
}

fn here(found: Move) -> Move {
    found.under(Segment::Part(LISTING.into()))
}

impl InPlaceMachine {
    pub fn apply(
        &mut self,
        def: &InPlace,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        if let ([Segment::Part(_)], Event::Listing(event)) = (at, event) {
            return self.apply_listing(def, event, stamp);
        }
        let rollout = self.rollout.as_mut().ok_or_else(|| illegal("a rolling update with no members yet"))?;
        rollout.apply(def.terms(), at, event, stamp, notes)?;
        if let ([Segment::Member(id), Segment::Step(step)], Event::Step(_)) = (at, event)
            && step == TERMINATE_STEP
            && def.replaces()
            && let Some(graph) = &rollout.roster[rollout.roster.find(id)?].graph
            && matches!(graph.state_of(&def.each, step), Some(State::Succeeded | State::Skipped))
        {
            self.memory.terminated.push(id.clone());
        }
        Ok(())
    }

    fn apply_listing(&mut self, def: &InPlace, event: &ListingEvent, stamp: Stamp) -> Applied {
        let began = if let Stage::Listing(began) = std::mem::take(&mut self.stage) { began } else { stamp };
        match event {
            ListingEvent::Started {} => self.stage = Stage::Listing(stamp),
            ListingEvent::Failed { error } => {
                self.stage = Stage::Failed { error: error.clone(), since: stamp }
            }
            ListingEvent::Dropped {} => {}
            ListingEvent::Drifted {} => self.rest = None,
            ListingEvent::Resting { fault } => {
                let seats = self.rollout.iter().flat_map(|rollout| rollout.roster.iter());
                let given_up = seats.filter(|seat| matches!(seat.state, State::Failed | State::Skipped));
                self.memory.passed_over.extend(given_up.filter_map(|seat| field(&seat.member, "uid")));
                let earlier = self.rest.take().and_then(|rest| rest.trouble);
                let trouble = fault.as_ref().map(|error| Trouble::after(earlier, error, stamp));
                (self.rollout, self.rest) = (None, Some(Rest { trouble }));
            }
            ListingEvent::Read { members, last, kept, known, cluster } => {
                let roster =
                    Roster::new(members, kept, last, def.rollout.budget.one_at_a_time.as_deref(), stamp);
                self.rollout = Some(Rollout::new(def.terms(), roster));
                self.has_rounds = def.nodes().is_some_and(|nodes| nodes.every.is_some());
                self.last = Some(ReadTiming { began, ended: stamp });
                let (known, passed_over) = (
                    known.iter().cloned().collect::<std::collections::BTreeSet<_>>(),
                    &mut self.memory.passed_over,
                );
                passed_over.retain(|uid| known.contains(uid));
                self.memory.spare = 0;
                (self.memory.known, self.memory.terminated, self.memory.cluster) =
                    (known.into(), Vec::new(), cluster.clone());
            }
            ListingEvent::Reread { changed, last, gone, spare } => {
                self.memory.spare = *spare;
                let Rollout { roster, size, .. } =
                    self.rollout.as_mut().ok_or_else(|| illegal("a first listing"))?;
                for member in changed {
                    roster.change(roster.find(&member.id)?, |seat| {
                        (seat.member, seat.wave.is_last) = (member.clone(), last.contains(&member.id));
                    });
                }
                for id in gone {
                    roster.change(roster.find(id)?, |seat| seat.excuse("no longer listed"));
                }
                *size = size.saturating_sub(gone.len());
                self.last = Some(ReadTiming { began, ended: stamp });
            }
        }
        Ok(())
    }

    pub fn pulse(&self) -> Pulse {
        let waiting = matches!(self.stage, Stage::Failed { .. });
        // Once members are changed, an inventory that is down for a moment must not roll them back.
        let failing = waiting && self.rollout.is_none();
        let busy = matches!(self.stage, Stage::Listing(_));
        let own = Pulse { busy, waiting: waiting || self.is_encumbered(), failing, ..Pulse::default() };
        self.rollout.as_ref().map_or(own, |rollout| own | rollout.pulse())
    }

    /// Whether its round is over but for holds, which a run that loops must not lose sight of.
    fn is_encumbered(&self) -> bool {
        self.has_rounds && self.rollout.as_ref().is_some_and(|it| it.is_done() && it.pulse().holding)
    }

    pub fn is_resting(&self) -> bool {
        self.rest.is_some()
    }

    pub fn verdict(&self) -> Option<bool> {
        self.rest.as_ref().map(|rest| rest.trouble.is_none())
    }

    fn trouble(&self) -> Option<&Trouble> {
        self.rest.as_ref()?.trouble.as_ref()
    }

    pub fn is_done(&self, def: &InPlace, scope: Scope) -> bool {
        let is_last_round = |rollout: &Rollout| def.every(scope).is_none() || rollout.is_undoing();
        self.rollout.as_ref().is_some_and(|it| is_last_round(it) && it.is_done()) && self.pulse().is_still()
    }

    pub fn decide(&self, def: &InPlace, scope: Scope, drive: Drive) -> Option<Move> {
        let is_needless = drive.is_winding_up()
            || self.rollout.as_ref().is_some_and(|rollout| rollout.roster.line().len() == 0);
        match (&self.stage, &self.rollout) {
            (Stage::Listing(_), _) if is_needless => Some(here(Move::abandon(ListingEvent::Dropped {}))),
            (Stage::Failed { .. }, _) if is_needless => Some(here(Move::record(ListingEvent::Dropped {}))),
            (_, Some(rollout)) => {
                rollout.decide(def.terms(), scope, drive, || self.list(def, scope)).or_else(|| {
                    let rests = def.every(scope).is_some() && !drive.is_winding_up() && !rollout.is_undoing();
                    (rests && rollout.is_done() && !self.is_encumbered())
                        .then(|| here(Move::record(ListingEvent::Resting { fault: None })))
                })
            }
            (_, None) => match self.list(def, scope) {
                Hurdle::Move(found) if drive.pace == Pace::Go => Some(*found),
                _ => None,
            },
        }
    }

    fn list(&self, def: &InPlace, scope: Scope) -> Hurdle {
        // Taking a member down can move the role that `last` looks for, so each one makes the listing stale.
        let is_current = |(rollout, reading): (&Rollout, ReadTiming)| {
            rollout.is_undoing()
                || reading.is_fresh(scope.run) && (def.last.is_none() || reading.began.seq > rollout.last_end)
        };
        let presence = if self.is_resting() { Presence::Background } else { Presence::Patient };
        let found = match (&self.stage, &def.members) {
            (Stage::Listing(_), _) => return Hurdle::Standing,
            (Stage::Failed { since, .. }, _) if since.seq > scope.run.epoch => return Hurdle::Standing,
            (_, Source::List(_)) if self.rollout.is_some() => return Hurdle::Cleared,
            (_, Source::List(members)) => Move::record(self.listed(def, scope, members)),
            _ if self.rollout.as_ref().zip(self.last).is_some_and(is_current) => return Hurdle::Cleared,
            _ => Move::open(ListingEvent::Started {}, Intent::Effect, presence),
        };
        Hurdle::Move(here(found).into())
    }

    /// What a listing says, whether or not the run loops.
    pub fn read(&self, def: &InPlace, scope: Scope, outcome: &Outcome) -> ListingEvent {
        match def.members.members(outcome) {
            _ if *outcome == Outcome::NotStarted => ListingEvent::Dropped {},
            Ok(members) => self.listed(def, scope, &members),
            Err(error) => ListingEvent::Failed { error },
        }
    }

    fn conclude(&self, def: &InPlace, scope: Scope, outcome: &Outcome) -> Conclusion<ListingEvent> {
        let event = self.read(def, scope, outcome);
        let Some(every) = def.every(scope).filter(|_| self.rollout.is_none()) else {
            return Conclusion::Event(event);
        };
        Conclusion::Event(match (event, self.verdict()) {
            (ListingEvent::Failed { error }, _)
                if self.trouble().is_some_and(|it| !it.is_outdated_by(&error, scope.run.now)) =>
            {
                return Conclusion::Again(every);
            }
            (ListingEvent::Failed { error }, _) => ListingEvent::Resting { fault: Some(error) },
            (ListingEvent::Read { members, .. }, Some(true)) if members.is_empty() => {
                return Conclusion::Again(every);
            }
            (ListingEvent::Read { .. }, Some(_)) => ListingEvent::Drifted {},
            (event, _) => event,
        })
    }

    /// Runs `visit` in a scope that knows the cluster, if the members are nodes.
    pub fn in_cluster<T>(&self, def: &InPlace, scope: Scope, visit: impl FnOnce(Scope) -> T) -> T {
        let counts = |id: &&String| {
            self.rollout
                .iter()
                .any(|it| it.roster.find(id).is_ok_and(|node| !it.roster[node].flags.is_excused))
        };
        let owed = self
            .memory
            .terminated
            .iter()
            .filter(counts)
            .map(String::as_str)
            .zip(1 + self.memory.spare..)
            .collect();
        let has_nodes = def.nodes().is_some() || def.is_scaling_group();
        let cluster = has_nodes.then(|| NodeContext { def: def.nodes(), memory: &self.memory, owed });
        visit(Scope { cluster: cluster.as_ref().or(scope.cluster), ..scope })
    }

    pub fn consult(&self, def: &InPlace, scope: Scope, at: &[Segment], ask: Ask) -> Option<Reply> {
        self.in_cluster(def, scope, |scope| {
            if !matches!(at, [Segment::Part(part)] if part == LISTING) {
                return self.rollout.as_ref()?.consult(def.terms(), scope, at, ask);
            }
            ask.reply_with(
                scope,
                |renderer| def.members.errand(renderer),
                |ending| {
                    let Ending::Outcome(outcome) = ending else { return None };
                    Some(self.conclude(def, scope, outcome).map(Event::from))
                },
            )
        })
    }

    pub fn report(&self, def: &InPlace, scope: Scope, report: &mut Report) {
        if let Stage::Failed { error, since } = &self.stage {
            let retry = here(Move::record(ListingEvent::Dropped {}));
            let reason = format!("the members could not be listed: {error}");
            if let Some(question) = report.ask(*since, reason, [(Verb::Retry, retry)]) {
                question.is_failure = true;
            }
        }
        if let Some(Trouble { began, error, .. }) = self.trouble().filter(|_| !report.is_muted) {
            report.degrade(*began, &format!("the nodes could not be listed: {error}"));
        }
        if let Some(rollout) = &self.rollout {
            rollout.report(def.terms(), scope, report);
        }
        if let Some(reading) = self.last.filter(|_| self.is_encumbered() && !report.is_muted) {
            report.await_holds(reading.ended, "the next round");
        }
    }
}
