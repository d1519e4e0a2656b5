//! One observation of a group: its listing, its record and the health of its instances.

use super::{
    Down, Group, GroupEvent, GroupMachine, GroupObservation, GroupRecord, Next, Service, Version,
    unlisted::all_missing,
};
use crate::{
    effect::{HealthPolls, ProviderOperation},
    prelude::*,
    reconcile::{LockNeed, LoopEvent, Policy, Reconcile, Reconciler},
    rollout::HEALTH_STEP,
    syntax::template::budget::WorkBudget,
};

/// How often a run that does not loop observes while it waits.
const POLL_INTERVAL: Period = Period::seconds(1);

/// How often such a run observes while it waits for a person.
const ASKING_POLL_INTERVAL: Period = Period::seconds(15);

/// A field that changes again within this time, as a heartbeat does, is not recorded again.
const QUIET_TIME: Period = Period::seconds(300);

impl Reconcile<&Group> for GroupMachine {
    type Observed = GroupObservation;

    fn reconciler(&self) -> &Reconciler {
        &self.reconciler
    }

    fn policy(&self, def: &Group, scope: Scope) -> Policy {
        let is_looping = self.is_looping(def, scope);
        let looping_lock = LockNeed::wanted_if(self.wants_lock(def, scope));
        Policy {
            is_looping,
            interval: match def.every {
                Some(every) if is_looping => every,
                _ if self.is_asking() => ASKING_POLL_INTERVAL,
                _ => POLL_INTERVAL,
            },
            retry: def.provider.retry,
            delay: Period::default(),
            lock: if is_looping { looping_lock } else { LockNeed::Throughout },
            is_asking: self.is_asking(),
            is_background: false,
            is_done: self.is_done(def, scope, HoldPolicy::Release),
            fatal_error: self.fatal_error(scope),
        }
    }

    fn stored(event: LoopEvent<GroupObservation>) -> Event {
        Event::Group(match event {
            LoopEvent::Started { .. } => GroupEvent::Looking {},
            LoopEvent::Drifted => GroupEvent::Drifted {},
            LoopEvent::Observed(observed) => GroupEvent::Read(observed.into()),
            LoopEvent::Failed(error) => GroupEvent::Failed { error },
            LoopEvent::Dropped => GroupEvent::Dropped {},
        })
    }

    fn query(&self, def: &Group, renderer: Renderer) -> EffectRequest {
        let at = renderer.at.join(Segment::Step(HEALTH_STEP.into()));
        let poll = |member: &Member| {
            let gate = def.gate().ok_or("the group has no health gate")?;
            let scope = Scope { member: Some(member), ..renderer.scope };
            Renderer { scope, at: &at, ..renderer }.request(&gate.poll, gate.poll_timeout)
        };
        let _budget = WorkBudget::for_members(self.record.instances.len());
        let polled = if def.gate().is_some() { self.record.live().collect() } else { Vec::new() };
        let polls = polled.iter().map(|it| (it.member.id.clone(), poll(&it.member))).collect();
        let known_down =
            polled.iter().filter(|it| it.down.is_some()).map(|it| it.member.id.clone()).collect();
        let mut effects = vec![
            renderer.provide(&def.provider, Ok(ProviderOperation::List(def.tags()))),
            EffectRequest::Notes(GroupRecord::prefix(&def.name)),
            renderer
                .effect(|_| Ok(Work::HealthCheck(HealthPolls { polls, known_down, ..Default::default() }))),
        ];
        let has_plugins = def.goal.flavor.is_some() || def.provider.capabilities().is_plugin;
        if has_plugins && self.before.is_none() && !renderer.scope.purpose().destroys() {
            effects.push(renderer.provide(&def.provider, Ok(ProviderOperation::Validate(def.goal.clone()))));
        }
        EffectRequest::Many(effects)
    }

    fn is_news(&self, _: &Group, _: Scope, observed: &GroupObservation) -> bool {
        let has_changes = observed.changes != Default::default() || observed.adopted.is_some();
        has_changes || self.rest() != Some(&observed.next)
    }

    fn observe(&self, def: &Group, scope: Scope, outcome: &Outcome) -> Result<GroupObservation, String> {
        let Outcome::Many(outcomes) = outcome else { return Err(outcome.error_message()) };
        if let Some(refusal) = outcomes.get(3).filter(|outcome| !matches!(outcome, Outcome::Done(_))) {
            return Err(refusal.error_message());
        }
        let (listed, stored, down) = match &outcomes[..] {
            [Outcome::Listed(listed), Outcome::Notes(notes), Outcome::HealthChecked(down), ..] => {
                (listed, GroupRecord::read(notes)?, down)
            }
            [Outcome::Listed(_), Outcome::Notes(_), failed, ..] | [Outcome::Listed(_), failed, ..] => {
                return Err(failed.error_message());
            }
            [failed, ..] => {
                return Err(format!("the instances could not be listed: {}", failed.error_message()));
            }
            [] => return Err(outcome.error_message()),
        };
        let (now, is_final) = (scope.run.now, scope.purpose().destroys());
        let missing = all_missing(def, &stored, listed);
        if !missing.iter().all(|id| self.confirmed_gone.contains(id)) {
            let next = self.await_listing(def, missing, now);
            return Ok(GroupObservation { is_final, next, ..GroupObservation::default() });
        }
        // If all the known instances are gone, the recorded version goes too, since it may be another environment's.
        let (mut trusted, is_afresh) = (stored.clone(), !missing.is_empty());
        if is_afresh {
            trusted.version = None;
            trusted.instances.retain(|_, instance| !instance.is_live());
        }
        let was_proven = !is_afresh && self.is_proven && self.is_looping(def, scope);
        let is_overtaken = was_proven && stored.version != self.record.version;
        let adopted = if is_overtaken { stored.version.clone() } else { None };
        let defined = || Version { goal: def.goal.clone(), params: scope.params.clone() };
        let version = adopted.clone().or_else(|| self.goal_override.clone()).unwrap_or_else(defined);

        // A change to an instance whose poll failed is never noise, because the instance may have a new address.
        let is_noise = |id: &str, fields: &BTreeSet<String>| {
            let is_repeat =
                |(earlier, at): &(BTreeSet<String>, _)| fields.is_subset(earlier) && now < *at + QUIET_TIME;
            !down.contains_key(id) && self.changed.get(id).is_some_and(is_repeat)
        };
        let (mut record, unaccounted) = trusted.after_listing(def, listed, now, is_noise);
        let mut is_all_polled = true;
        for (id, instance) in record.instances.iter_mut().filter(|(_, instance)| instance.is_live()) {
            let polled = self.record.instances.get(id).filter(|known| {
                known.is_live() && (known.member == instance.member || self.is_observing_again)
            });
            if def.gate().is_some() && polled.is_none() {
                is_all_polled = false;
                continue;
            }
            let earlier = instance.down.take();
            instance.down =
                down.get(id).map(|cause| earlier.unwrap_or(Down { since: now, cause: cause.clone() }));
            // One poll does not stand in for the gate of an instance that a run made.
            if instance.down.is_none() && (instance.service == Service::Found || def.health.is_none()) {
                instance.service = Service::Serving;
            }
        }
        let difference = self.difference(def, scope, &version.goal, &record);
        let next = if is_all_polled { self.next(def, scope, &record, &difference) } else { Next::Look };
        let mut changes = self.record.changes(&stored, &record);
        changes.version = is_afresh.then_some(None);
        // The version to record. A rollback returns to the one from before the run, even if there was none.
        let reached = match &self.before {
            _ if is_final => None,
            Some(before) if self.is_undoing => before.version.clone(),
            _ => Some(version.clone()),
        };
        // A version that most of the group does not have is not one for a later rollback to return to.
        let serving = record.live().filter(|it| it.service == Service::Serving);
        let (current, stale): (Vec<_>, Vec<_>) = serving.partition(|it| def.is_current(&version.goal, it));
        let is_reached = self.passed_over.is_empty() || current.len() > stale.len();
        if next == Next::InStep && is_reached && trusted.version != reached {
            changes.version = Some(reached);
        }
        let is_gone = |id: &&String| stored.is_live(id) && !record.instances.contains_key(*id);
        let vanished = stored.instances.keys().filter(is_gone).cloned().collect();
        let (recorded, spared) = (trusted.version, difference.spared);
        Ok(GroupObservation { recorded, adopted, changes, unaccounted, vanished, spared, is_final, next })
    }
}

impl GroupMachine {
    /// Lists the instances in the middle of a round. If that fails, all count as missing, which leaves the matter
    /// to the next observation.
    pub(super) fn check_listing(&self, def: &Group, scope: Scope, query: WorkQuery) -> Option<WorkReply> {
        let list = ProviderOperation::List(def.tags());
        let conclude = |ending: &Ending<Outcome>| {
            let listed: BTreeSet<&String> = match ending {
                Ending::Outcome(Outcome::Listed(listed)) => listed.iter().map(|member| &member.id).collect(),
                _ => BTreeSet::new(),
            };
            let serving = self.record.instances.iter().filter(|(_, it)| it.is_serving()).map(|(id, _)| id);
            let missing = serving.filter(|id| !listed.contains(id)).cloned().collect();
            Some(Conclusion::Event(GroupEvent::Checked { missing }.into()))
        };
        query.reply_with(scope, |renderer| renderer.provide(&def.provider, Ok(list)), conclude)
    }
}
