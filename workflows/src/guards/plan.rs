//! What guards add to a plan: each is polled once.

use super::{Guard, GuardVerdict, Subject, SubjectStage, judge::Judgement};
use crate::prelude::*;

/// What one poll of a guard says now.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PlannedGuard {
    /// Its name.
    pub name: String,
    /// The verdict.
    pub verdict: GuardVerdict,
    /// The worst value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<f64>,
    /// What the poll found.
    pub note: String,
}

impl Planner<'_> {
    /// Polls each guard. One that is not good is a blocker, and one that would not pass `members` as they are now is
    /// a warning.
    pub(crate) fn guards(&mut self, guards: &[Guard], members: &[&Member], at: &Address, scope: Scope) {
        for guard in guards {
            let outcome = (self.read)(guard.poll(Renderer::new(scope, at, self.context), None));
            let judge = |stage| {
                let subjects = || members.iter().map(|member| Subject { member, stage }).collect();
                guard.judge(scope, false, &subjects, &outcome)
            };
            let at_start = judge(SubjectStage::Untouched);
            let is_blocker = at_start.verdict != GuardVerdict::Good;
            let Judgement { verdict, finding } = match is_blocker {
                true => at_start,
                false => judge(SubjectStage::Updated { since: Time::default(), is_in_wave: true }),
            };
            let (name, note) = (finding.guard, finding.cause);
            let state = if verdict == GuardVerdict::Bad { "is bad" } else { "has no data" };
            if is_blocker {
                self.plan.blockers.push(format!("guard {name} {state}: {note}"));
            } else if verdict != GuardVerdict::Good {
                self.plan
                    .warnings
                    .push(format!("guard {name} will stop the run, unless the update fixes this: {note}"));
            }
            self.plan.guards.push(PlannedGuard { name, verdict, value: finding.value, note });
        }
    }
}
