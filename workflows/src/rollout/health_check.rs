//! Reading the health of the members that are not under way, and watching those that block the budget.

use super::{HealthCheckEvent, MemberQueue, ReadTiming, RolloutSpec, member::MemberState};
use crate::{effect::HealthPolls, prelude::*, run::RunFacts, syntax::template::budget::WorkBudget};

pub const HEALTH_CHECK_PART: &str = "survey";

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

fn here(found: Decision) -> Decision {
    found.under(Segment::Part(HEALTH_CHECK_PART.into()))
}

impl HealthCheck {
    pub fn apply(&mut self, queue: &mut MemberQueue, event: &HealthCheckEvent, stamp: Stamp) -> Applied {
        if let HealthCheckEvent::Read { down, up } = event {
            let changes =
                down.iter().map(|(id, cause)| (id, Some(cause))).chain(up.iter().map(|id| (id, None)));
            for (id, cause) in changes {
                queue.change(queue.find(id)?, |member_state| {
                    member_state.down = cause.map(|cause| cause.as_str().into())
                });
            }
            if let HealthCheckStage::Reading(began) = self.stage {
                self.last = Some(ReadTiming { began, ended: stamp });
            }
        }
        self.stage = match *event {
            HealthCheckEvent::Started {} => HealthCheckStage::Reading(stamp),
            HealthCheckEvent::Blocked { is_watching } => {
                HealthCheckStage::Blocked { since: stamp, is_watching }
            }
            HealthCheckEvent::Read { .. } | HealthCheckEvent::Dropped {} => HealthCheckStage::Idle,
        };
        Ok(())
    }

    pub fn status_flags(&self) -> StatusFlags {
        StatusFlags {
            busy: matches!(
                self.stage,
                HealthCheckStage::Reading(_) | HealthCheckStage::Blocked { is_watching: true, .. }
            ),
            waiting: matches!(self.stage, HealthCheckStage::Blocked { .. }),
            ..StatusFlags::default()
        }
    }

    pub fn is_fresh(&self, spec: RolloutSpec, run: &RunFacts) -> bool {
        spec.health.is_none()
            || !spec.route.takes_member_down()
            || self.last.is_some_and(|reading| reading.is_fresh(run))
    }

    pub fn start() -> Decision {
        here(Decision::open(HealthCheckEvent::Started {}, Intent::Effect, Presence::Patient))
    }

    pub fn block(is_watching: bool) -> Decision {
        let event = HealthCheckEvent::Blocked { is_watching };
        here(if is_watching {
            Decision::open(event, Intent::Effect, Presence::Background)
        } else {
            Decision::record(event)
        })
    }

    /// Goes back to being idle, unless it is.
    pub fn drop(&self) -> Option<Decision> {
        let event = HealthCheckEvent::Dropped {};
        let found = if self.status_flags().busy { Decision::abandon(event) } else { Decision::record(event) };
        (self.stage != HealthCheckStage::Idle).then(|| here(found))
    }

    fn subjects<'a>(&self, queue: &'a MemberQueue) -> impl Iterator<Item = &'a MemberState> {
        let only_down = matches!(self.stage, HealthCheckStage::Blocked { .. });
        queue.iter().filter(move |member_state| {
            member_state.is_health_checked() && (!only_down || member_state.down.is_some())
        })
    }

    pub fn work(&self, queue: &MemberQueue, spec: RolloutSpec, renderer: Renderer) -> Work {
        let _budget = WorkBudget::for_members(queue.len());
        let polls = self
            .subjects(queue)
            .map(|member_state| (member_state.member.id.clone(), member_state.poll(spec, renderer)))
            .collect();
        let watched = spec.health.filter(|_| matches!(self.stage, HealthCheckStage::Blocked { .. }));
        Work::HealthCheck(HealthPolls { polls, until_recovery: watched.map(|gate| gate.interval) })
    }

    pub fn conclude(&self, queue: &MemberQueue, outcome: &Outcome) -> HealthCheckEvent {
        let Outcome::HealthChecked(found) = outcome else { return HealthCheckEvent::Dropped {} };
        let changed = self.subjects(queue).filter(|member_state| {
            member_state.down.is_some() != found.contains_key(&member_state.member.id)
        });
        let (up, down): (Vec<_>, Vec<_>) = changed.partition(|member_state| member_state.down.is_some());
        HealthCheckEvent::Read {
            down: down
                .iter()
                .map(|member_state| (member_state.member.id.clone(), found[&member_state.member.id].clone()))
                .collect(),
            up: up.iter().map(|member_state| member_state.member.id.clone()).collect(),
        }
    }

    pub fn consult(
        &self,
        queue: &MemberQueue,
        spec: RolloutSpec,
        scope: Scope,
        query: WorkQuery,
    ) -> Option<WorkReply> {
        query.reply(
            scope,
            |renderer| Ok(self.work(queue, spec, renderer)),
            |ending| match ending {
                Ending::Outcome(outcome) => Some(self.conclude(queue, outcome)),
                _ => None,
            },
        )
    }
}
