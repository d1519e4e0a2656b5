//! Whether a rollout may take its next member. `machine.rs` lists the conditions.

use super::{
    CanaryEvent, MemberEvent, Precondition, Rollout, RolloutSpec, Strategy,
    budget::Counting,
    health_check::{HealthCheck, HealthCheckStage},
    machine::Canary,
    member::MemberState,
};
use crate::{
    limits::FRESH_FOR,
    permits::{Need, OutElsewhere, PermitProgress},
    prelude::*,
};

/// What the rollout can do about its next member.
pub(super) enum Turn<'a> {
    /// Only the member's permit is still to be granted, once the `around` steps are in force.
    Take(&'a MemberState, Strategy),
    /// This decision must be recorded first.
    Decided(Box<Decision>),
    /// A listing, a health check or a request for permits must finish first.
    Observing,
    Nobody,
}

/// What the rollout is allowed to do now.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    pub may_go: bool,
    pub is_window_open: bool,
}

fn act<'a>(decision: Decision) -> Turn<'a> {
    Turn::Decided(decision.into())
}

impl Rollout {
    /// The member that the rollout is trying to take, or to let go on after a wait for a person.
    pub fn candidate(&self, spec: RolloutSpec) -> Option<&MemberState> {
        self.queue.to_recheck(spec).or_else(|| self.limits(spec).next(spec, &self.queue))
    }

    /// Checks conditions 1 to 10 of the table in `machine.rs`.
    pub(super) fn turn(
        &self,
        spec: RolloutSpec,
        scope: Scope,
        conditions: Conditions,
        listing: impl Fn(Time) -> Precondition,
    ) -> Turn<'_> {
        if let Some(member) = self.queue.to_recheck(spec) {
            if !self.guards_let_go_on(spec, scope, member) {
                return self.end_blocked_wait();
            }
            return self.admit(spec, scope, Some(member), |_| Precondition::Met);
        }
        let (limits, counts) = (self.limits(spec), &self.queue.counts);
        let member = match limits.next(spec, &self.queue) {
            Some(member) if !self.has_failure() && self.wave_allows_member(spec, scope) => member,
            None if self.has_had_turns() && self.has_baked() && conditions.may_go => {
                return self.verify(spec, scope);
            }
            _ => return self.end_blocked_wait(),
        };
        if !conditions.may_go {
            return Turn::Nobody;
        }
        if spec.def.budget.approve_after_canary && limits.canary > 0 && counts.succeeded >= limits.canary {
            let remaining = self.queue.waiting().len();
            match self.canary {
                Canary::Approved => {}
                Canary::Asked { remaining: asked, .. } if asked == remaining => return Turn::Nobody,
                _ => return act(Decision::record(CanaryEvent::Waiting { remaining })),
            }
        }
        let is_its_cohort =
            !self.is_anyone_under_way() || member.cohort == self.cohort && counts.resumable == 0;
        // A member that this run left out of service is taken even while no window is open.
        if !limits.has_room(counts)
            || !is_its_cohort
            || !(conditions.is_window_open || member.flags.was_left_down)
        {
            return self.end_blocked_wait();
        }
        self.admit(spec, scope, Some(member), listing)
    }

    /// A member that `--exclude` names, and on which an ended run had left a hold when this rollout began.
    fn excluded_while_left_out(&self, scope: Scope) -> Option<&MemberState> {
        let mut out = self.elsewhere.iter().map(|&index| &self.queue[index]);
        out.find(|member| {
            member.flags.elsewhere == Some(OutElsewhere::Left)
                && !(member.flags.is_skipped || self.has_begun || scope.caller.is_some())
                && scope.run.selection.exclude.contains(&member.member.id)
        })
    }

    fn is_anyone_under_way(&self) -> bool {
        let counts = &self.queue.counts;
        // A member that could not be resumed so far is waiting for those that are running.
        counts.running > counts.to_recheck || counts.resumable > 0 && counts.to_recheck == 0
    }

    fn end_blocked_wait(&self) -> Turn<'_> {
        match self.health_check.stage {
            HealthCheckStage::Blocked { .. } => self.health_check.stop().map_or(Turn::Nobody, act),
            _ => Turn::Nobody,
        }
    }

    /// Once every member has had its turn, makes sure that none of those that were updated is down.
    fn verify(&self, spec: RolloutSpec, scope: Scope) -> Turn<'_> {
        match self.health_check.stage {
            _ if self.health_check.has_seen_last_update() => {
                self.admit(spec, scope, None, |_| Precondition::Met)
            }
            HealthCheckStage::Checking(_) => Turn::Observing,
            _ => act(self
                .health_check
                .stop()
                .unwrap_or_else(|| self.health_check.start(&self.queue, scope.run, true, Presence::Patient))),
        }
    }

    /// The strategy with which the budget lets the member go. Without a member there is never one, since the rollout
    /// would be over if none that it has updated were down.
    fn affords(
        &self,
        spec: RolloutSpec,
        member: Option<&MemberState>,
        counting: Counting,
    ) -> Option<Strategy> {
        let (limits, member) = (self.limits(spec), member?);
        if member.flags.must_recheck {
            return limits.may_go_on(spec, &self.queue, member).then_some(member.strategy);
        }
        limits.afford(spec, &self.queue, member, counting)
    }

    /// Checks conditions 6 to 10. Each observation is judged as of the start of the next, so that slow ones cannot
    /// keep making each other stale.
    fn admit<'a>(
        &'a self,
        spec: RolloutSpec,
        scope: Scope,
        member: Option<&'a MemberState>,
        listing: impl Fn(Time) -> Precondition,
    ) -> Turn<'a> {
        let (run, check) = (scope.run, self.health_check.current(scope.run));
        let is_down_to_blame = self.affords(spec, member, Counting::Own).is_none();
        // The ledger counts those that this run saw down, for it and for its neighbours, until it sees them recover.
        let awaits_recovery = spec.health.is_some()
            && self.queue.counts.seen_down > 0
            && self.permits.obstacle().is_some_and(|it| it.needs_person && it.counts_down);
        match self.health_check.stage {
            HealthCheckStage::Checking(_) => return Turn::Observing,
            HealthCheckStage::Blocked { since, .. } if since.seq > run.epoch && awaits_recovery => {}
            HealthCheckStage::Blocked { since, .. } if since.seq > run.epoch && is_down_to_blame => {
                return Turn::Nobody;
            }
            HealthCheckStage::Blocked { .. } => return self.end_blocked_wait(),
            // Nothing is polled again until a member under way has ended.
            HealthCheckStage::Idle if is_down_to_blame && self.is_anyone_under_way() => {
                if spec.health.is_none() || check.is_some_and(|check| check.began.seq > self.last_end) {
                    return Turn::Nobody;
                }
            }
            HealthCheckStage::Idle => {}
        }
        if let Some(member) = self.excluded_while_left_out(scope) {
            let cause =
                "it is excluded and was left out of service, so it does not count against the budget".into();
            return act(member.address(Decision::record(MemberEvent::Skipped { cause })));
        }
        // A member that has ended may have made room, and the request under way does not know that.
        if self.permits.is_asking_since(self.last_end) {
            return self.permits.drop_request().map_or(Turn::Observing, act);
        }
        let asked = self.permits.grant_asked(run).unwrap_or(Stamp { seq: run.head + 1, time: run.now });
        let check = check.filter(|check| {
            check.began.seq > self.permits.changed()
                && asked.time < check.ended.time + FRESH_FOR
                && !(check.ended.seq..asked.seq).contains(&self.last_end)
                && !member.is_some_and(|member| self.health_check.has_stale_verdict(&self.queue, member))
        });
        if !self.permits.is_asking() {
            match listing(check.map_or(asked.time, |check| check.began.time)) {
                Precondition::Met => {}
                Precondition::Pending => return Turn::Observing,
                Precondition::Held => return Turn::Nobody,
                Precondition::Needs(decision) => return Turn::Decided(decision),
            }
        }
        if !spec.strategy.takes_member_down() {
            return member.map_or(Turn::Nobody, |member| Turn::Take(member, member.strategy));
        }
        if !self.permits.is_open() {
            return act(self.register(spec, scope));
        }
        if awaits_recovery && self.health_check.stage == HealthCheckStage::Idle {
            return act(match self.health_check.current(run) {
                Some(_) => HealthCheck::block(true),
                None => self.health_check.start(&self.queue, run, false, Presence::Patient),
            });
        }
        let want = self.want(spec);
        match self.permits.clearance(&want, scope) {
            PermitProgress::Done(()) => {}
            PermitProgress::Needs(decision) => return Turn::Decided(decision),
            PermitProgress::Pending | PermitProgress::Refused => return Turn::Observing,
        }
        let presence = if want.need == Need::GoOn { Presence::Urgent } else { Presence::Patient };
        let start_check = || act(self.health_check.start(&self.queue, run, false, presence));
        if spec.health.is_some() && check.is_none() {
            return start_check();
        }
        match member.zip(self.affords(spec, member, Counting::All)) {
            Some((member, strategy)) => Turn::Take(member, strategy),
            None if !is_down_to_blame => start_check(),
            None if self.is_anyone_under_way() => Turn::Nobody,
            // A member may be down because another holder has just taken it, and that needs no person.
            None if check.is_some_and(|check| !self.permits.has_read_since(check.ended.seq, run)) => {
                act(self.permits.ask(want.need, false, scope))
            }
            None => act(HealthCheck::block(self.queue.counts.seen_down > 0)),
        }
    }
}
