//! The health check: polls the members that are not under way, and watches those that block the budget.

use super::{HealthCheckEvent, MemberQueue, ReadTiming, RolloutSpec, member::MemberState};
use crate::{effect::HealthPolls, prelude::*, syntax::template::budget::WorkBudget};

/// The part of a rollout's address at which its health check is open. The name is stored.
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
    Checking(Stamp),
    Blocked {
        since: Stamp,
        /// True if the members that are down are polled until one recovers.
        is_watching: bool,
    },
}

fn here(decision: Decision) -> Decision {
    decision.under(Segment::Part(HEALTH_CHECK_PART.into()))
}

impl HealthCheck {
    pub fn apply(&mut self, queue: &mut MemberQueue, event: &HealthCheckEvent, stamp: Stamp) -> Applied {
        if let HealthCheckEvent::Read { down, up } = event {
            for (id, cause) in down {
                queue.change(queue.find(id)?, |member| member.down = Some(cause.as_str().into()));
            }
            for id in up {
                queue.change(queue.find(id)?, |member| member.down = None);
            }
            if let HealthCheckStage::Checking(began) = self.stage {
                self.last = Some(ReadTiming { began, ended: stamp });
            }
        }
        self.stage = match *event {
            HealthCheckEvent::Started {} => HealthCheckStage::Checking(stamp),
            HealthCheckEvent::Blocked { is_watching } => {
                HealthCheckStage::Blocked { since: stamp, is_watching }
            }
            HealthCheckEvent::Read { .. } | HealthCheckEvent::Dropped {} => HealthCheckStage::Idle,
        };
        Ok(())
    }

    pub fn status_flags(&self) -> StatusFlags {
        let busy = matches!(
            self.stage,
            HealthCheckStage::Checking(_) | HealthCheckStage::Blocked { is_watching: true, .. }
        );
        StatusFlags { busy, waiting: self.blocked_since().is_some(), ..StatusFlags::default() }
    }

    /// The event since which members that are down have used up the budget, if they do.
    pub fn blocked_since(&self) -> Option<Stamp> {
        if let HealthCheckStage::Blocked { since, .. } = self.stage { Some(since) } else { None }
    }

    pub fn is_fresh(&self, spec: RolloutSpec, run: &RunFacts) -> bool {
        let is_needed = spec.health.is_some() && spec.strategy.takes_member_down();
        !is_needed || self.last.is_some_and(|last| last.is_fresh(run))
    }

    pub fn start() -> Decision {
        here(Decision::open(HealthCheckEvent::Started {}, Intent::Effect, Presence::Patient))
    }

    pub fn block(is_watching: bool) -> Decision {
        let event = HealthCheckEvent::Blocked { is_watching };
        if !is_watching {
            return here(Decision::record(event));
        }
        here(Decision::open(event, Intent::Effect, Presence::Background))
    }

    /// Stops checking or watching, unless the health check is idle already.
    pub fn stop(&self) -> Option<Decision> {
        match self.stage {
            HealthCheckStage::Idle => None,
            _ if self.status_flags().busy => Some(here(Decision::abandon(HealthCheckEvent::Dropped {}))),
            _ => Some(here(Decision::record(HealthCheckEvent::Dropped {}))),
        }
    }

    /// The members to poll. While the budget is blocked, those are only the members that are down.
    fn subjects<'a>(&self, queue: &'a MemberQueue) -> impl Iterator<Item = &'a MemberState> {
        let only_down = self.blocked_since().is_some();
        queue.iter().filter(move |member| member.is_health_checked() && (!only_down || member.down.is_some()))
    }

    pub fn work(&self, queue: &MemberQueue, spec: RolloutSpec, renderer: Renderer) -> Work {
        let _budget = WorkBudget::for_members(queue.len());
        let poll = |member: &MemberState| (member.id().to_owned(), member.poll(spec, renderer));
        let until_recovery = self.blocked_since().and(spec.health).map(|gate| gate.interval);
        Work::HealthCheck(HealthPolls { polls: self.subjects(queue).map(poll).collect(), until_recovery })
    }

    /// The event for a finished check. It lists only the members whose health has changed.
    pub fn conclude(&self, queue: &MemberQueue, ending: &Ending<Outcome>) -> Option<HealthCheckEvent> {
        let Ending::Outcome(outcome) = ending else { return None };
        let Outcome::HealthChecked(unhealthy) = outcome else { return Some(HealthCheckEvent::Dropped {}) };
        let (mut down, mut up) = (BTreeMap::new(), Vec::new());
        for member in self.subjects(queue) {
            match (&member.down, unhealthy.get(member.id())) {
                (None, Some(cause)) => _ = down.insert(member.id().to_owned(), cause.clone()),
                (Some(_), None) => up.push(member.id().to_owned()),
                _ => {}
            }
        }
        Some(HealthCheckEvent::Read { down, up })
    }
}
