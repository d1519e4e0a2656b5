//! The health check: polls the members that are not under way, and watches those that block the budget.
//!
//! Every member is polled at the start, after a restart, an operator's request or a closed window, and at the end. A
//! small fleet is also polled whole before each take. Of a large one, a check polls only a few: the members that have
//! come back since the last check, those updated most recently, those next in the queue, and then others in turn.

use std::collections::VecDeque;

use super::{HealthCheckEvent, MemberQueue, ReadTiming, RolloutSpec, Strategy, member::MemberState};
use crate::{
    effect::HealthPolls,
    limits::{FRESH_FOR, POLLED_IN_TURN, POLLED_RECENT, SMALL_FLEET},
    prelude::*,
    syntax::template::budget::WorkBudget,
};

/// The part of a rollout's address at which its health check is open. The name is stored.
pub const HEALTH_CHECK_PART: &str = "survey";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct HealthCheck {
    pub stage: HealthCheckStage,
    /// The last check, unless it is known to be out of date.
    last: Option<ReadTiming>,
    /// The sequence number at which the last check of every member began.
    last_whole: u64,
    /// The members that the check under way polls, unless it polls all.
    sample: Option<BTreeSet<usize>>,
    /// The members that the last check polled, unless it polled all.
    last_sample: Option<BTreeSet<usize>>,
    /// The members that have come back, from this rollout or another holder, and have not been polled since.
    due: BTreeSet<usize>,
    /// The members whose turn ended last, the latest first.
    recent: VecDeque<usize>,
    /// The member at which the next polls in turn start.
    cursor: usize,
    /// The sequence number of the last update in place. The rollout only ends after a later check of every member.
    last_update: u64,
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

pub(super) fn at_health_check(decision: Decision) -> Decision {
    decision.under(Segment::Part(HEALTH_CHECK_PART.into()))
}

impl HealthCheck {
    pub fn apply(&mut self, queue: &mut MemberQueue, event: &HealthCheckEvent, stamp: Stamp) -> Applied {
        self.stage = match event {
            HealthCheckEvent::Started { is_sample } => {
                self.sample = is_sample.then(|| self.draw_sample(queue));
                HealthCheckStage::Checking(stamp)
            }
            &HealthCheckEvent::Blocked { is_watching } => {
                HealthCheckStage::Blocked { since: stamp, is_watching }
            }
            HealthCheckEvent::Read { down, up, excluded } => {
                for (id, cause) in down {
                    queue.change(queue.find(id)?, |member| member.down = Some(cause.as_str().into()));
                }
                for id in up {
                    queue.change(queue.find(id)?, MemberState::recover);
                }
                for id in excluded {
                    queue.change(queue.find(id)?, |member| member.skip("it is excluded, and was down"));
                }
                self.on_read(queue, !down.is_empty(), stamp);
                HealthCheckStage::Idle
            }
            HealthCheckEvent::Approved { members, .. } => {
                for id in members {
                    queue.change(queue.find(id)?, |member| member.flags.is_accepted = true);
                }
                self.stage
            }
            HealthCheckEvent::Dropped {} => HealthCheckStage::Idle,
        };
        Ok(())
    }

    fn draw_sample(&self, queue: &MemberQueue) -> BTreeSet<usize> {
        let in_turn = (0..POLLED_IN_TURN).map(|offset| (self.cursor + offset) % queue.len().max(1));
        let stand_ins = queue.first_of_each_value().filter(|member| member.is_seen_down());
        let next = queue.waiting().take(POLLED_RECENT).chain(stand_ins);
        let next = next.filter_map(|member| queue.find(member.id()).ok());
        self.due.iter().chain(&self.recent).copied().chain(next).chain(in_turn).collect()
    }

    fn on_read(&mut self, queue: &mut MemberQueue, has_found_down: bool, ended: Stamp) {
        // A watch only polls the members that are down, so it says nothing of the others.
        let HealthCheckStage::Checking(began) = self.stage else {
            self.last = None;
            return;
        };
        let is_polled = |index: &usize| self.sample.as_ref().is_none_or(|sample| sample.contains(index));
        let polled =
            self.due.iter().copied().filter(|index| is_polled(index) && queue[*index].since.seq < began.seq);
        for index in Vec::from_iter(polled) {
            self.due.remove(&index);
            queue.change(index, |member| member.flags.is_unconfirmed = false);
        }
        self.last_sample = self.sample.take();
        match self.last_sample {
            Some(_) => self.cursor = (self.cursor + POLLED_IN_TURN) % queue.len().max(1),
            None => self.last_whole = began.seq,
        }
        // Polls that ran into their timeout have made the other results old. Members that are known to be down are
        // polled first, so the next check ends with fresh results.
        let is_old = has_found_down && began.time + FRESH_FOR < ended.time;
        self.last = (!is_old).then_some(ReadTiming { began, ended });
    }

    /// Notes that a member has passed its gate and is back in service. It counts as out until it has been polled.
    pub fn on_member_ended(&mut self, queue: &mut MemberQueue, index: usize, stamp: Stamp) {
        queue.change(index, |member| member.flags.is_unconfirmed = member.is_health_checked());
        self.due.insert(index);
        self.recent.push_front(index);
        self.recent.truncate(POLLED_RECENT);
        if queue[index].strategy == Strategy::Update {
            self.last_update = stamp.seq;
        }
    }

    /// Has the next check poll a member that another holder has had out.
    pub fn poll_next_time(&mut self, index: usize) {
        self.due.insert(index);
    }

    /// Has the next check poll every member, because the rollout has stood still.
    pub fn forget(&mut self) {
        self.last = None;
        self.last_whole = self.last_whole.min(1);
    }

    pub fn status_flags(&self) -> StatusFlags {
        let busy = matches!(
            self.stage,
            HealthCheckStage::Checking(_) | HealthCheckStage::Blocked { is_watching: true, .. }
        );
        let waiting = self.blocked_since().is_some();
        StatusFlags { busy, waiting, troubled: waiting, ..StatusFlags::default() }
    }

    /// The event since which members that are down have used up the budget, if they do.
    pub fn blocked_since(&self) -> Option<Stamp> {
        if let HealthCheckStage::Blocked { since, .. } = self.stage { Some(since) } else { None }
    }

    /// The last check, if it began after the last restart or operator's request.
    pub fn current(&self, run: &RunFacts) -> Option<ReadTiming> {
        self.last.filter(|last| last.began.seq > run.epoch)
    }

    /// True if this member waits its turn and counts as down, although the last check did not poll it.
    pub fn has_stale_verdict(&self, queue: &MemberQueue, member: &MemberState) -> bool {
        let is_left_out =
            |sample: &BTreeSet<usize>| queue.find(member.id()).is_ok_and(|index| !sample.contains(&index));
        member.state == State::Pending
            && member.is_seen_down()
            && self.last_sample.as_ref().is_some_and(is_left_out)
    }

    /// True if every member has been polled since the last one was updated in place.
    pub fn has_seen_last_update(&self) -> bool {
        self.last_whole >= self.last_update
    }

    /// Starts a check. With `is_whole` it polls every member, whatever the size of the fleet.
    pub fn start(&self, queue: &MemberQueue, run: &RunFacts, is_whole: bool, presence: Presence) -> Decision {
        let is_sample = !is_whole && queue.len() > SMALL_FLEET && self.last_whole > run.epoch;
        at_health_check(Decision::open(HealthCheckEvent::Started { is_sample }, Intent::Effect, presence))
    }

    pub fn block(is_watching: bool) -> Decision {
        let event = HealthCheckEvent::Blocked { is_watching };
        if !is_watching {
            return at_health_check(Decision::record(event));
        }
        at_health_check(Decision::open(event, Intent::Effect, Presence::Background))
    }

    /// Stops checking or watching, unless the health check is idle already.
    pub fn stop(&self) -> Option<Decision> {
        match self.stage {
            HealthCheckStage::Idle => None,
            _ if self.status_flags().busy => {
                Some(at_health_check(Decision::abandon(HealthCheckEvent::Dropped {})))
            }
            _ => Some(at_health_check(Decision::record(HealthCheckEvent::Dropped {}))),
        }
    }

    /// The members to poll. While the budget is blocked, those are only the members that are down.
    fn subjects<'a>(&self, queue: &'a MemberQueue, spec: RolloutSpec) -> Vec<&'a MemberState> {
        let mut members: Vec<&MemberState> = match (self.stage, &self.sample) {
            (HealthCheckStage::Blocked { .. }, _) => queue.seen_down().collect(),
            (_, Some(sample)) => sample.iter().map(|&index| &queue[index]).collect(),
            (_, None) => queue.iter().collect(),
        };
        let is_updated = |member: &MemberState| member.graph.is_some() && member.state != State::RolledBack;
        members.retain(|member| member.is_health_checked() && (!spec.def.after_update || is_updated(member)));
        members
    }

    pub fn work(&self, queue: &MemberQueue, spec: RolloutSpec, renderer: Renderer) -> Work {
        let (_budget, subjects) = (WorkBudget::for_members(queue.len()), self.subjects(queue, spec));
        let poll = |member: &&MemberState| (member.id().to_owned(), member.poll(spec, renderer));
        let down = subjects.iter().filter(|member| member.down.is_some());
        let waits_its_turn =
            |member: &&MemberState| member.state == State::Pending && member.strategy != Strategy::Keep;
        Work::HealthCheck(HealthPolls {
            doubts_known_down: self.blocked_since().is_none() && down.clone().any(waits_its_turn),
            polls: subjects.iter().map(poll).collect(),
            known_down: down.map(|member| member.id().to_owned()).collect(),
            until_recovery: self.blocked_since().and(spec.health).map(|gate| gate.interval),
        })
    }

    /// The event for a finished check. It lists only the members whose health has changed.
    pub fn conclude(
        &self,
        queue: &MemberQueue,
        spec: RolloutSpec,
        scope: Scope,
        ending: &Ending<Outcome>,
    ) -> Option<HealthCheckEvent> {
        let Ending::Outcome(outcome) = ending else { return None };
        let Outcome::HealthChecked(unhealthy) = outcome else { return Some(HealthCheckEvent::Dropped {}) };
        let (mut down, mut up) = (BTreeMap::new(), Vec::new());
        for member in self.subjects(queue, spec) {
            match (&member.down, unhealthy.get(member.id())) {
                (None, Some(cause)) => _ = down.insert(member.id().to_owned(), cause.clone()),
                (Some(_), None) => up.push(member.id().to_owned()),
                _ => {}
            }
        }
        // Only a member that was down when a person excluded it leaves the count.
        let is_first = self.last_whole == 0 && scope.caller.is_none();
        let excluded = scope.run.selection.exclude.iter().filter(|id| is_first && down.contains_key(*id));
        Some(HealthCheckEvent::Read { excluded: excluded.cloned().collect(), down, up })
    }
}
