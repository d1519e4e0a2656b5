//! One look at a group: its listing, its ledger and its health, and what follows from them.

use super::{
    Allocation, Goal, Group, GroupEvent, GroupMachine, GroupRecord,
    difference::Difference,
    events::{GroupObservation, Next},
    record::{Changes, Down, Instance, Service, Version},
    unlisted::all_missing,
};
use crate::{
    effect::{HealthPolls, ProviderOperation},
    prelude::*,
    reconcile::{LockNeed, LoopEvent, Policy, Reconcile, Reconciler},
    rollout::{HEALTH_STEP, Strategy},
    syntax::template::budget::WorkBudget,
};

/// How often a run that converges once looks while it waits.
const PATIENCE: Period = Period::seconds(1);

/// The same, while it waits for a person.
const PATIENCE_WITH_PEOPLE: Period = Period::seconds(15);

/// A field that changes again within this time, as a heartbeat does, is not recorded again.
const QUIET_TIME: Period = Period::seconds(300);

impl Reconcile<&Group> for GroupMachine {
    type Observed = GroupObservation;

    fn reconciler(&self) -> &Reconciler {
        &self.reconciler
    }

    fn policy(&self, def: &Group, scope: Scope) -> Policy {
        let is_looping = self.is_looping(def, scope);
        Policy {
            is_looping,
            interval: match def.every {
                Some(every) if is_looping => every,
                _ if self.is_asking() => PATIENCE_WITH_PEOPLE,
                _ => PATIENCE,
            },
            retry: def.provider.retry,
            delay: Period::default(),
            lock: if is_looping {
                LockNeed::wanted_if(self.wants_lock(def, scope))
            } else {
                LockNeed::Throughout
            },
            is_asking: self.is_asking(),
            is_background: false,
            is_done: self.is_done(def, scope, HoldPolicy::Release),
            fatal_error: self.complaint(scope),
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
        let polled = self.record.instances.values().filter(|it| it.is_live() && def.gate().is_some());
        let polls = polled.map(|it| &it.member).map(|member| (member.id.clone(), poll(member))).collect();
        let mut effects = vec![
            renderer.provide(&def.provider, Ok(ProviderOperation::List(def.tags()))),
            EffectRequest::Notes(GroupRecord::prefix(&def.name)),
            renderer.effect(|_| Ok(Work::HealthCheck(HealthPolls { polls, until_recovery: None }))),
        ];
        let has_plugins = def.goal.flavor.is_some() || def.provider.capabilities().is_plugin;
        if has_plugins && self.before.is_none() && !renderer.scope.purpose().destroys() {
            effects.push(renderer.provide(&def.provider, Ok(ProviderOperation::Validate(def.goal.clone()))));
        }
        EffectRequest::Many(effects)
    }

    fn is_news(&self, _: &Group, _: Scope, observed: &GroupObservation) -> bool {
        observed.changes != Default::default()
            || observed.adopted.is_some()
            || self.rest() != Some(&observed.next)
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
        let (now, missing) = (scope.run.now, all_missing(def, &stored, listed));
        if !missing.iter().all(|id| self.confirmed_gone.contains(id)) {
            return Ok(GroupObservation {
                recorded: None,
                adopted: None,
                changes: Changes::default(),
                unaccounted: Vec::new(),
                vanished: Vec::new(),
                spared: None,
                is_final: scope.purpose().destroys(),
                next: self.await_listing(def, missing, now),
            });
        }
        // The spec that is recorded goes with the instances, since it may be another environment's.
        let (mut trusted, is_afresh) = (stored.clone(), !missing.is_empty());
        if is_afresh {
            trusted.version = None;
            trusted.instances.retain(|_, instance| !instance.is_live());
        }
        let is_overtaken = !is_afresh
            && self.is_proven
            && self.is_looping(def, scope)
            && stored.version != self.record.version;
        let adopted = stored.version.clone().filter(|_| is_overtaken);
        let version = adopted.clone().unwrap_or_else(|| self.version(def, scope));

        // One whose poll is bad may have a new address.
        let is_noise = |id: &str, fields: &BTreeSet<String>| {
            let is_repeat =
                |(earlier, at): &(BTreeSet<String>, _)| fields.is_subset(earlier) && now < *at + QUIET_TIME;
            !down.contains_key(id) && self.changed.get(id).is_some_and(is_repeat)
        };
        let (mut record, unaccounted) = trusted.after_listing(def, listed, now, is_noise);
        let mut is_all_polled = true;
        for (id, instance) in record.instances.iter_mut().filter(|(_, instance)| instance.is_live()) {
            let polled = self.record.instances.get(id).filter(|known| {
                known.is_live() && (known.member == instance.member || self.is_looking_again)
            });
            if def.gate().is_some() && polled.is_none() {
                is_all_polled = false;
                continue;
            }
            instance.down = down
                .get(id)
                .map(|cause| instance.down.take().unwrap_or(Down { since: now, cause: cause.clone() }));
            // One poll does not stand in for the gate of an instance that a run made.
            if instance.down.is_none() && (instance.service == Service::Found || def.health.is_none()) {
                instance.service = Service::Serving;
            }
        }
        let difference = self.difference(def, scope, &version.goal, &record);
        let next = if is_all_polled { self.next(def, scope, &record, &difference) } else { Next::Look };
        let mut changes = self.record.changes(&stored, &record);
        changes.version = is_afresh.then_some(None);
        let reached = self
            .undone_to()
            .map_or(Some(version.clone()), Clone::clone)
            .filter(|_| !scope.purpose().destroys());
        // A spec that most of the group was spared is not one to return to.
        let (current, stale): (Vec<_>, Vec<_>) = record
            .instances
            .values()
            .filter(|it| it.service == Service::Serving)
            .partition(|it| def.is_current(&version.goal, it));
        let is_reached = self.passed_over.is_empty() || current.len() > stale.len();
        if next == Next::InStep && is_reached && trusted.version != reached {
            changes.version = Some(reached);
        }
        let vanished =
            stored.instances.iter().filter(|(id, it)| it.is_live() && !record.instances.contains_key(*id));
        let vanished = vanished.map(|(id, _)| id.clone()).collect();
        Ok(GroupObservation {
            recorded: trusted.version,
            adopted,
            changes,
            unaccounted,
            vanished,
            spared: difference.spared,
            is_final: scope.purpose().destroys(),
            next,
        })
    }
}

impl GroupMachine {
    /// The version that a rollback returns to, which is none if the group had none.
    fn undone_to(&self) -> Option<&Option<Version>> {
        self.before.as_ref().filter(|_| self.is_undoing).map(|before| &before.version)
    }

    pub fn difference(&self, def: &Group, scope: Scope, goal: &Goal, record: &GroupRecord) -> Difference {
        let towards = |goal: &Goal| {
            def.difference(goal, record, scope.run.host, |id| self.passed_over.contains_key(id))
        };
        let of_size = |size| towards(&Goal { allocation: Allocation::Size(size), ..goal.clone() });
        let mut difference = match &self.before {
            _ if scope.purpose().destroys() => of_size(0),
            // With no earlier spec to return to, all that can be undone is what this run added.
            Some(before) if self.is_undoing && before.version.is_none() => {
                let mut own: Vec<&Instance> =
                    self.created.iter().filter_map(|id| record.instances.get(id)).collect();
                own.retain(|instance| instance.is_live());
                own.sort_by_key(|instance| instance.service == Service::Serving);
                own.truncate(
                    record.instances.values().filter(|it| it.is_live()).count().saturating_sub(before.size),
                );
                Difference {
                    remove: own.iter().map(|it| it.member.id.clone()).collect(),
                    ..Difference::default()
                }
            }
            _ => match def.max_size {
                Some(most) => {
                    let live = record.instances.values().filter(|it| it.is_live()).count();
                    of_size(live.max(goal.allocation.size()).min(most))
                }
                None => towards(goal),
            },
        };
        for id in self.condemned.iter().filter(|id| record.instances.get(*id).is_some_and(Instance::is_live))
        {
            if !difference.remove.contains(id) && !difference.replace.contains(id) {
                difference.unhealthy.retain(|other| other != id);
                difference.replace.push(id.clone());
            }
        }
        for ids in [
            &mut difference.remove,
            &mut difference.replace,
            &mut difference.adopt,
            &mut difference.unhealthy,
        ] {
            ids.retain(|id| !self.passed_over.contains_key(id));
        }
        difference
    }

    fn next(&self, def: &Group, scope: Scope, record: &GroupRecord, difference: &Difference) -> Next {
        let round = |route, ids: &[String]| {
            let members = ids.iter().filter_map(|id| Some(record.instances.get(id)?.member.clone()));
            Next::Round { route, members: members.collect() }
        };
        let wait = |cause: &str, ids: Vec<&String>| Next::Wait {
            cause: format!("{cause}: {}", ids.into_iter().cloned().collect::<Vec<_>>().join(", ")),
        };
        let grace = def.health.as_ref().and_then(|health| health.timeout).unwrap_or_default();
        let is_overdue = |id: &&String| {
            record
                .instances
                .get(*id)
                .and_then(|it| it.down.as_ref())
                .is_some_and(|down| scope.run.now >= down.since + grace)
        };
        let (overdue, recovering): (Vec<_>, Vec<_>) = difference.unhealthy.iter().partition(is_overdue);
        let replace: Vec<String> = overdue.into_iter().chain(&difference.replace).cloned().collect();
        let missing: Vec<&String> =
            record.instances.iter().filter(|(_, it)| it.missing.is_some()).map(|(id, _)| id).collect();
        let adopt: Vec<String> =
            difference.adopt.iter().filter(|id| !self.visited.contains(*id)).cloned().collect();
        let spare =
            difference.spared.iter().filter(|id| !self.visited.contains(*id) && !scope.purpose().destroys());
        let spare: Vec<String> = spare.cloned().collect();
        // A run that has given a place up leaves it empty, or it would try the same thing for ever.
        let may_create = !self.is_short || self.is_looping(def, scope);
        // An instance whose destroy was cut short still has its logical id, which its successor must wait for.
        let is_in_the_way = |id: &&String| {
            let logical_id = record.instances.get(*id).and_then(|it| def.logical_id(&it.member));
            logical_id.is_some() && difference.create.iter().any(|wanted| wanted.as_deref() == logical_id)
        };
        let in_the_way: Vec<String> = difference.remove.iter().filter(is_in_the_way).cloned().collect();
        match () {
            () if !record.creates.is_empty() => {
                wait("a create may yet make an instance, with the key", record.creates.keys().collect())
            }
            () if !adopt.is_empty() && def.provider.capabilities().is_plugin => {
                round(Strategy::Label, &adopt)
            }
            () if !in_the_way.is_empty() => round(Strategy::Remove, &in_the_way),
            () if !difference.create.is_empty() && may_create => {
                let members =
                    difference.create.iter().zip(self.added + 1..).map(|(logical_id, number)| Member {
                        id: logical_id.clone().unwrap_or_else(|| format!("new-{number}")),
                        fields: BTreeMap::from_iter(
                            logical_id.clone().map(|id| ("logical_id".into(), id.into())),
                        ),
                    });
                Next::Round { route: Strategy::Add, members: members.collect() }
            }
            () if !difference.remove.is_empty() && difference.create.is_empty() => {
                round(Strategy::Remove, &difference.remove)
            }
            () if !recovering.is_empty() => {
                wait("unhealthy, and replaced if that outlasts the health timeout", recovering)
            }
            () if !missing.is_empty() => wait("not listed, and gone if that outlasts `settle`", missing),
            () if !replace.is_empty() => round(Strategy::Replace, &replace),
            () if !spare.is_empty() => round(Strategy::Spare, &spare),
            () => Next::InStep,
        }
    }

    /// A round's own listing. One that fails says that all are missing, which leaves the matter to the next look.
    pub(super) fn check(&self, def: &Group, scope: Scope, query: WorkQuery) -> Option<WorkReply> {
        query.reply_with(
            scope,
            |renderer| renderer.provide(&def.provider, Ok(ProviderOperation::List(def.tags()))),
            |ending| {
                let listed: BTreeSet<&String> = match ending {
                    Ending::Outcome(Outcome::Listed(listed)) => {
                        listed.iter().map(|member| &member.id).collect()
                    }
                    _ => BTreeSet::new(),
                };
                let counted_on = self
                    .record
                    .instances
                    .iter()
                    .filter(|(_, it)| it.service == Service::Serving && it.missing.is_none());
                let missing =
                    counted_on.map(|(id, _)| id).filter(|id| !listed.contains(id)).cloned().collect();
                Some(Conclusion::Event(GroupEvent::Checked { missing }.into()))
            },
        )
    }
}
