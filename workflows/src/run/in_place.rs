//! A rolling update in place: lists the members, and hands them to a rollout.

use std::collections::{BTreeSet, HashMap};

use rollbook_engine::{Conclusion, Ending, Intent, Presence, Segment};
use serde::{Deserialize, Serialize};

use super::{
    drive::{Applied, Drive, Move, Pace, Pulse, Stamp, illegal},
    event::{Event, ListingEvent, Selection},
    freshness::{Hurdle, Reading},
    notes::Notes,
    report::{Report, Verb},
    rollout::{Plans, Rollout, Roster, Terms},
    scope::{Ask, Reply, Scope},
    status::State,
};
use crate::{
    definition::{self, Action, HEALTH_STEP, Source},
    effect::Outcome,
    member::Member,
};

const LISTING: &str = "listing";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct InPlace {
    stage: Stage,
    last: Option<Reading>,
    pub rollout: Option<Rollout>,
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

impl definition::InPlace {
    pub(super) fn terms(&self) -> Terms<'_> {
        let health = self.each.find(HEALTH_STEP).and_then(|node| match &self.each[node].task.action {
            Action::Check(gate) => Some(&**gate),
            _ => None,
        });
        Terms { def: &self.rollout, plans: Plans::InPlace(&self.each), health }
    }
}

impl Selection {
    /// Whether it makes sense for a definition, as far as can be told without listing the members.
    pub fn check(&self, definition: &definition::Definition) -> Result<(), String> {
        match &definition.body {
            _ if *self == Self::default() => Ok(()),
            definition::Body::InPlace(update) => match &update.members {
                Source::List(members) => self.narrow(members).map(drop),
                _ => Ok(()),
            },
            _ => Err("--only and --exclude are for a rolling update in place".into()),
        }
    }

    /// The selected members. An id that names none is an error, since a typo would change the wrong hosts.
    fn narrow(&self, members: &[Member]) -> Result<Vec<Member>, String> {
        let listed: BTreeSet<&String> = members.iter().map(|member| &member.id).collect();
        if let Some(unknown) = self.only.iter().chain(&self.exclude).find(|id| !listed.contains(id)) {
            return Err(format!("`{unknown}` was given to --only or --exclude, and is not a member"));
        }
        let (only, exclude) = (BTreeSet::from_iter(&self.only), BTreeSet::from_iter(&self.exclude));
        let is_selected = |member: &&Member| {
            (only.is_empty() || only.contains(&member.id)) && !exclude.contains(&member.id)
        };
        Ok(members.iter().filter(is_selected).cloned().collect())
    }
}

fn here(found: Move) -> Move {
    found.under(Segment::Part(LISTING.into()))
}

impl InPlace {
    pub fn apply(
        &mut self,
        def: &definition::InPlace,
        at: &[Segment],
        event: &Event,
        stamp: Stamp,
        notes: &mut Notes,
    ) -> Applied {
        let no_rollout = || illegal("a rolling update with no members yet");
        let ([Segment::Part(_)], Event::Listing(event)) = (at, event) else {
            return self.rollout.as_mut().ok_or_else(no_rollout)?.apply(def.terms(), at, event, stamp, notes);
        };
        let began = if let Stage::Listing(began) = std::mem::take(&mut self.stage) { began } else { stamp };
        match event {
            ListingEvent::Started {} => self.stage = Stage::Listing(stamp),
            ListingEvent::Failed { error } => {
                self.stage = Stage::Failed { error: error.clone(), since: stamp }
            }
            ListingEvent::Dropped {} => {}
            ListingEvent::Read { members, last } => {
                let roster = Roster::new(members, last, def.rollout.budget.one_at_a_time.as_deref(), stamp);
                self.rollout = Some(Rollout::new(def.terms(), roster));
                self.last = Some(Reading { began, ended: stamp });
            }
            ListingEvent::Reread { changed, last, gone } => {
                let Rollout { roster, size, .. } = self.rollout.as_mut().ok_or_else(no_rollout)?;
                for member in changed {
                    roster.change(roster.find(&member.id)?, |seat| {
                        (seat.member, seat.wave.is_last) = (member.clone(), last.contains(&member.id));
                    });
                }
                for id in gone {
                    roster.change(roster.find(id)?, |seat| seat.excuse("no longer listed"));
                }
                *size = size.saturating_sub(gone.len());
                self.last = Some(Reading { began, ended: stamp });
            }
        }
        Ok(())
    }

    pub fn pulse(&self) -> Pulse {
        let waiting = matches!(self.stage, Stage::Failed { .. });
        // Once members are changed, an inventory that is down for a moment must not roll them back.
        let failing = waiting && self.rollout.is_none();
        let own =
            Pulse { busy: matches!(self.stage, Stage::Listing(_)), waiting, failing, ..Pulse::default() };
        self.rollout.as_ref().map_or(own, |rollout| own | rollout.pulse())
    }

    pub fn decide(&self, def: &definition::InPlace, scope: Scope, drive: Drive) -> Option<Move> {
        let is_needless = drive.is_winding_up()
            || self.rollout.as_ref().is_some_and(|rollout| rollout.roster.line().len() == 0);
        match (&self.stage, &self.rollout) {
            (Stage::Listing(_), _) if is_needless => Some(here(Move::abandon(ListingEvent::Dropped {}))),
            (Stage::Failed { .. }, _) if is_needless => Some(here(Move::record(ListingEvent::Dropped {}))),
            (_, Some(rollout)) => rollout.decide(def.terms(), scope, drive, || self.list(def, scope)),
            (_, None) => match self.list(def, scope) {
                Hurdle::Move(found) if drive.pace == Pace::Go => Some(*found),
                _ => None,
            },
        }
    }

    fn list(&self, def: &definition::InPlace, scope: Scope) -> Hurdle {
        // Taking a member down can move the role that `last` looks for, so each one makes the listing stale.
        let is_current = |(rollout, reading): (&Rollout, Reading)| {
            rollout.is_undoing()
                || reading.is_fresh(scope.run) && (def.last.is_none() || reading.began.seq > rollout.last_end)
        };
        let found = match (&self.stage, &def.members) {
            (Stage::Listing(_), _) => return Hurdle::Standing,
            (Stage::Failed { since, .. }, _) if since.seq > scope.run.epoch => return Hurdle::Standing,
            (_, Source::List(_)) if self.rollout.is_some() => return Hurdle::Cleared,
            (_, Source::List(members)) => Move::record(self.listed(def, scope, members)),
            _ if self.rollout.as_ref().zip(self.last).is_some_and(is_current) => return Hurdle::Cleared,
            _ => Move::open(ListingEvent::Started {}, Intent::Effect, Presence::Patient),
        };
        Hurdle::Move(here(found).into())
    }

    /// What a listing means for this run.
    pub fn listed(&self, def: &definition::InPlace, scope: Scope, members: &[Member]) -> ListingEvent {
        self.judge(def, scope, members).unwrap_or_else(|error| ListingEvent::Failed { error })
    }

    fn judge(
        &self,
        def: &definition::InPlace,
        scope: Scope,
        listed: &[Member],
    ) -> Result<ListingEvent, String> {
        let last_of = |members: &[Member]| {
            let mut last = Vec::new();
            for member in members {
                if let Some(field) =
                    def.rollout.budget.one_at_a_time.as_ref().filter(|field| member.text(field).is_none())
                {
                    return Err(format!("{} has no field `{field}`, which one_at_a_time names", member.id));
                }
                let scope = Scope { member: Some(member), ..scope };
                let judged =
                    def.last.as_ref().map(|last| scope.evaluate(None, |variables| last.holds(variables)));
                if judged.transpose().map_err(|error| format!("`last`, for {}: {error}", member.id))?
                    == Some(true)
                {
                    last.push(member.id.clone());
                }
            }
            Ok(last)
        };
        if listed.is_empty() && !matches!(def.members, Source::List(_)) {
            return Err("it names no member".into());
        }
        let Some(rollout) = &self.rollout else {
            let members =
                if scope.caller.is_none() { scope.run.selection.narrow(listed)? } else { listed.to_vec() };
            return Ok(ListingEvent::Read { last: last_of(&members)?, members });
        };
        let listed: HashMap<&str, &Member> =
            listed.iter().map(|member| (member.id.as_str(), member)).collect();
        let (mut changed, mut gone) = (Vec::new(), Vec::new());
        for seat in
            rollout.roster.iter().filter(|seat| !seat.flags.is_excused && seat.state != State::Running)
        {
            match listed.get(seat.member.id.as_str()) {
                Some(&member) if seat.state == State::Pending && *member != seat.member => {
                    changed.push(member.clone())
                }
                // One that we changed stays ours to watch and to roll back, whoever lists it.
                None if seat.state == State::Succeeded => {}
                // Our own hold may be what hides a member from the listing, so only a person gives that one up.
                None if !seat.pulse().holding => gone.push(seat.member.id.clone()),
                _ => {}
            }
        }
        Ok(ListingEvent::Reread { last: last_of(&changed)?, changed, gone })
    }

    pub fn conclude(&self, def: &definition::InPlace, scope: Scope, outcome: &Outcome) -> ListingEvent {
        match def.members.members(outcome) {
            _ if *outcome == Outcome::NotStarted => ListingEvent::Dropped {},
            Ok(members) => self.listed(def, scope, &members),
            Err(error) => ListingEvent::Failed { error },
        }
    }

    pub fn consult(
        &self,
        def: &definition::InPlace,
        scope: Scope,
        at: &[Segment],
        ask: Ask,
    ) -> Option<Reply> {
        if !matches!(at, [Segment::Part(part)] if part == LISTING) {
            return self.rollout.as_ref()?.consult(def.terms(), scope, at, ask);
        }
        ask.reply_with(
            scope,
            |renderer| def.members.errand(renderer),
            |ending| match ending {
                Ending::Outcome(outcome) => {
                    Some(Conclusion::Event(self.conclude(def, scope, outcome).into()))
                }
                _ => None,
            },
        )
    }

    pub fn report(&self, def: &definition::InPlace, scope: Scope, report: &mut Report) {
        if let Stage::Failed { error, since } = &self.stage {
            let retry = here(Move::record(ListingEvent::Dropped {}));
            let reason = format!("the members could not be listed: {error}");
            if let Some(question) = report.ask(*since, reason, [(Verb::Retry, retry)]) {
                question.is_failure = true;
            }
        }
        if let Some(rollout) = &self.rollout {
            rollout.report(def.terms(), scope, report);
        }
    }
}
