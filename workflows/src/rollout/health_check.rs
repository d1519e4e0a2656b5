//! Reading the health of the members that are not under way, and watching those that block the budget.

use rollbook_engine::{Ending, Intent, Presence, Segment};
use serde::{Deserialize, Serialize};

use super::{ReadTiming, Roster, SurveyEvent, Terms, member::Seat};
use crate::{
    effect::{HealthPolls, Outcome, Work},
    run::{Applied, Ask, Move, Pulse, Renderer, Reply, Scope, Stamp, Whole},
    syntax::template::budget::WorkBudget,
};

pub const SURVEY: &str = "survey";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HealthCheck {
    pub stage: HealthCheckStage,
    last: Option<ReadTiming>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum HealthCheckStage {
    #[default]
    Idle,
    Reading(Stamp),
    Blocked {
        since: Stamp,
        is_watching: bool,
    },
}

fn here(found: Move) -> Move {
    found.under(Segment::Part(SURVEY.into()))
}

impl HealthCheck {
    pub fn apply(&mut self, roster: &mut Roster, event: &SurveyEvent, stamp: Stamp) -> Applied {
        if let SurveyEvent::Read { down, up } = event {
            let changes =
                down.iter().map(|(id, cause)| (id, Some(cause))).chain(up.iter().map(|id| (id, None)));
            for (id, cause) in changes {
                roster.change(roster.find(id)?, |seat| seat.down = cause.map(|cause| cause.as_str().into()));
            }
            if let HealthCheckStage::Reading(began) = self.stage {
                self.last = Some(ReadTiming { began, ended: stamp });
            }
        }
        self.stage = match *event {
            SurveyEvent::Started {} => HealthCheckStage::Reading(stamp),
            SurveyEvent::Blocked { is_watching } => HealthCheckStage::Blocked { since: stamp, is_watching },
            SurveyEvent::Read { .. } | SurveyEvent::Dropped {} => HealthCheckStage::Idle,
        };
        Ok(())
    }

    pub fn pulse(&self) -> Pulse {
        Pulse {
            busy: matches!(
                self.stage,
                HealthCheckStage::Reading(_) | HealthCheckStage::Blocked { is_watching: true, .. }
            ),
            waiting: matches!(self.stage, HealthCheckStage::Blocked { .. }),
            ..Pulse::default()
        }
    }

    pub fn is_fresh(&self, terms: Terms, run: &Whole) -> bool {
        terms.health.is_none()
            || !terms.route.takes_member_down()
            || self.last.is_some_and(|reading| reading.is_fresh(run))
    }

    pub fn start() -> Move {
        here(Move::open(SurveyEvent::Started {}, Intent::Effect, Presence::Patient))
    }

    pub fn block(is_watching: bool) -> Move {
        let event = SurveyEvent::Blocked { is_watching };
        here(if is_watching {
            Move::open(event, Intent::Effect, Presence::Background)
        } else {
            Move::record(event)
        })
    }

    /// Goes back to being idle, unless it is.
    pub fn drop(&self) -> Option<Move> {
        let event = SurveyEvent::Dropped {};
        let found = if self.pulse().busy { Move::abandon(event) } else { Move::record(event) };
        (self.stage != HealthCheckStage::Idle).then(|| here(found))
    }

    fn subjects<'a>(&self, roster: &'a Roster) -> impl Iterator<Item = &'a Seat> {
        let only_down = matches!(self.stage, HealthCheckStage::Blocked { .. });
        roster.iter().filter(move |seat| seat.is_surveyed() && (!only_down || seat.down.is_some()))
    }

    pub fn work(&self, roster: &Roster, terms: Terms, renderer: Renderer) -> Work {
        let _budget = WorkBudget::for_members(roster.len());
        let polls =
            self.subjects(roster).map(|seat| (seat.member.id.clone(), seat.poll(terms, renderer))).collect();
        let watched = terms.health.filter(|_| matches!(self.stage, HealthCheckStage::Blocked { .. }));
        Work::Survey(HealthPolls { polls, until_recovery: watched.map(|gate| gate.interval) })
    }

    pub fn conclude(&self, roster: &Roster, outcome: &Outcome) -> SurveyEvent {
        let Outcome::Surveyed(found) = outcome else { return SurveyEvent::Dropped {} };
        let changed =
            self.subjects(roster).filter(|seat| seat.down.is_some() != found.contains_key(&seat.member.id));
        let (up, down): (Vec<_>, Vec<_>) = changed.partition(|seat| seat.down.is_some());
        SurveyEvent::Read {
            down: down.iter().map(|seat| (seat.member.id.clone(), found[&seat.member.id].clone())).collect(),
            up: up.iter().map(|seat| seat.member.id.clone()).collect(),
        }
    }

    pub fn consult(&self, roster: &Roster, terms: Terms, scope: Scope, ask: Ask) -> Option<Reply> {
        ask.reply(
            scope,
            |renderer| Ok(self.work(roster, terms, renderer)),
            |ending| match ending {
                Ending::Outcome(outcome) => Some(self.conclude(roster, outcome)),
                _ => None,
            },
        )
    }
}
