//! One look at both sides of a sync, and the round that follows from it under the brakes.

use super::{
    Head, Sync, SyncEvent, SyncMachine, SyncMode, SyncRecord,
    difference::{Sides, SyncDifference},
    events::{Brake, EntryChange, RemovalReason, SyncObservation, SyncView},
    record::EntryState,
};
use crate::{
    aws::instance_id,
    effect::ProviderOperation,
    kinds::group::{RETIRED, recently_retired},
    prelude::*,
    reconcile::{LockNeed, LoopEvent, Policy, Reconcile, Reconciler},
    run::difference,
};

/// How often a run that converges once looks while it waits.
const PATIENCE: Period = Period::millis(500);

/// Both sides, compared with each other and with the record.
pub struct Comparison {
    members: Vec<Member>,
    record: SyncRecord,
    pub found: SyncDifference,
    /// Why the source cannot be listed. `found` then only restores the last good members.
    pub fault: Option<String>,
    /// What a person must answer before more than that is done.
    pub question: Option<String>,
}

impl Reconcile<(&Sync, SyncMode<'_>)> for SyncMachine {
    type Observed = SyncObservation;

    fn reconciler(&self) -> &Reconciler {
        &self.reconciler
    }

    fn policy(&self, (def, mode): (&Sync, SyncMode), _: Scope) -> Policy {
        let is_looping = mode == SyncMode::Loop;
        Policy {
            is_looping,
            interval: if is_looping { def.every } else { PATIENCE },
            retry: def.target.retry,
            delay: Period::default(),
            lock: LockNeed::wanted_if(self.wants_lock_in(mode)),
            is_asking: self.is_asking(),
            is_background: false,
            is_done: self.is_done_in(mode),
            fatal_error: if is_looping { None } else { self.complaint(def.target.retry.attempts) },
        }
    }

    fn query(&self, (def, mode): (&Sync, SyncMode), renderer: Renderer) -> EffectRequest {
        let renderer = Renderer { scope: Scope { member: None, ..renderer.scope }, ..renderer };
        let source = if mode == SyncMode::Destroy { &Source::List(Vec::new()) } else { &def.members };
        EffectRequest::Many(vec![
            source.effect(renderer),
            renderer.provide(&def.target, Ok(ProviderOperation::List(def.labels.clone()))),
            EffectRequest::Notes(SyncRecord::prefix(&def.name)),
            EffectRequest::Notes(RETIRED.into()),
        ])
    }

    fn observe(
        &self,
        (def, mode): (&Sync, SyncMode),
        scope: Scope,
        outcome: &Outcome,
    ) -> Result<SyncObservation, String> {
        self.plan_round(def, mode, scope, self.compare(def, mode, scope, outcome)?)
    }

    fn is_news(&self, _: (&Sync, SyncMode), _: Scope, observed: &SyncObservation) -> bool {
        observed.head.is_some()
            || !observed.owned.is_empty()
            || !observed.changes.is_empty()
            || self.picture.as_ref() != Some(&observed.picture)
    }

    fn stored(event: LoopEvent<SyncObservation>) -> Event {
        Event::Sync(match event {
            LoopEvent::Started { locked } => SyncEvent::Looking { locked },
            LoopEvent::Drifted => SyncEvent::Drifted {},
            LoopEvent::Observed(observed) => SyncEvent::Read(observed.into()),
            LoopEvent::Failed(error) => SyncEvent::Failed { error },
            LoopEvent::Dropped => SyncEvent::Dropped {},
        })
    }
}

impl SyncMachine {
    /// Both sides, or why one of them cannot be trusted.
    pub fn compare(
        &self,
        def: &Sync,
        mode: SyncMode,
        scope: Scope,
        outcome: &Outcome,
    ) -> Result<Comparison, String> {
        let Outcome::Many(outcomes) = outcome else { return Err(outcome.error_message()) };
        let [source, target, Outcome::Notes(notes), Outcome::Notes(retired)] = &outcomes[..] else {
            return Err("the store's notes could not be read".into());
        };
        let members = def
            .members
            .members(source)
            .map_err(|error| format!("the members could not be listed: {error}{}", advice(source, scope)));
        let Outcome::Listed(entries) = target else {
            return Err(members
                .err()
                .unwrap_or_else(|| format!("the target could not be listed: {}", target.error_message())));
        };
        let record = SyncRecord::read(notes)?;
        let retired = &recently_retired(retired, scope.run.now)?;
        let sides = Sides {
            members: members.as_deref().unwrap_or_default(),
            entries,
            record: &record,
            retired,
            is_destroying: mode == SyncMode::Destroy,
        };
        let may_restore =
            matches!(mode, SyncMode::Loop | SyncMode::Once) && def.has_made(&record, scope.params);
        let found = def.difference(scope.params, &sides, scope.run.now);
        let doubt = def
            .doubt(mode, scope, &sides, &found)
            .filter(|doubt| self.confirmed.as_ref() != Some(&doubt.question));
        let found = match &doubt {
            None if members.is_ok() => found,
            _ if may_restore && !doubt.as_ref().is_some_and(|it| it.is_about_target) => {
                def.restoration(scope, &sides)
            }
            _ => SyncDifference { owned: record.owned.clone(), ..SyncDifference::default() },
        };
        match members {
            Ok(members) => {
                Ok(Comparison { members, record, found, fault: None, question: doubt.map(|it| it.question) })
            }
            Err(error)
                if found.additions.is_empty() && found.arriving.is_empty() && found.owned == record.owned =>
            {
                Err(error)
            }
            Err(error) => {
                Ok(Comparison { members: Vec::new(), record, found, fault: Some(error), question: None })
            }
        }
    }

    /// Chooses the changes to make next, under the brakes.
    fn plan_round(
        &self,
        def: &Sync,
        mode: SyncMode,
        scope: Scope,
        comparison: Comparison,
    ) -> Result<SyncObservation, String> {
        let Comparison { members, record, mut found, fault, question } = comparison;
        if let Some(id) = mode.member() {
            let is_known = members.iter().any(|member| member.id == id)
                || found.owned.values().any(|owned| owned.member == id);
            let is_group = def.members.is_group();
            // Such a source leaves out an instance that is not in service, which then has no entry.
            let may_lack =
                is_group || def.members.capabilities().lists_ec2_instances && instance_id(id).is_some();
            if !is_known && !may_lack && mode == SyncMode::Withdraw(id) {
                return Err(format!(
                    "sync {} has no member {id}, so it cannot tell which entry to remove",
                    def.name
                ));
            }
            found.narrow(id, is_group || mode == SyncMode::Enroll(id));
        }
        let key_error = found.key_errors.first().cloned();
        let entry_key_error = found.entry_key_errors.first().cloned();
        if key_error.is_some() && def.keep_on_key_error {
            found.removals.clear();
        }
        if entry_key_error.is_some() && def.hold_on_entry_key_error {
            found.additions.clear();
        }

        let brake = self.brake(def, mode, scope, &found);
        let is_settling = |change: &EntryChange| {
            let EntryChange::Add { join, .. } = change else { return false };
            let standing = found.owned.get(join).map(|owned| &owned.standing);
            matches!(standing, Some(EntryState::Failed { settled, .. }) if scope.run.now < *settled)
        };
        let is_due =
            |change: &&EntryChange| !is_settling(change) && self.changes.is_due(change, scope.run.now);
        let is_held = |change: &&EntryChange| matches!(change, EntryChange::Remove { entry, .. } if brake.as_ref().is_some_and(|it| it.entries.contains(&entry.id)));
        let mut changes: Vec<EntryChange> = found.additions.iter().filter(is_due).cloned().collect();
        // A group's new member has passed its gate, and must be serving before an old one leaves.
        let is_replacing = matches!(mode, SyncMode::Withdraw(_))
            && def.members.is_group()
            && found.additions.len() + found.doubtful.len() > 0;
        let is_adding = !changes.is_empty() || !found.arriving.is_empty() || is_replacing;
        if !is_adding {
            changes =
                found.removals.iter().filter(is_due).filter(|change| !is_held(change)).cloned().collect();
        }

        let unsettled =
            found.additions.iter().chain(&found.removals).filter(|change| is_adding || !is_held(change));
        let outstanding: BTreeSet<&str> = unsettled
            .map(EntryChange::member)
            .chain(found.arriving.iter().chain(&found.departing).map(String::as_str))
            .collect();
        let doubtful = found.doubtful.iter().filter_map(|change| match change {
            EntryChange::Add { join, member, .. } => Some((join.clone(), member.id.clone())),
            EntryChange::Remove { .. } => None,
        });
        let is_own_run = mode.member().is_none();
        let approved = found.removals.iter().filter_map(|change| match change {
            EntryChange::Remove { entry, .. } => self.approved.get(&entry.id).cloned(),
            EntryChange::Add { .. } => None,
        });
        let picture = SyncView {
            approved: approved.collect(),
            outstanding: outstanding.into_iter().map(str::to_owned).collect(),
            brake: brake.filter(|_| !is_adding),
            doubtful: doubtful.collect(),
            question,
            maintenance: found.maintenance,
            fault: fault
                .or(key_error)
                .or(entry_key_error.filter(|_| def.hold_on_entry_key_error))
                .filter(|_| is_own_run || def.keep_on_key_error),
            foreign: found.foreign.into_iter().chain(found.entry_key_errors).filter(|_| is_own_run).collect(),
            withdrawn: record.withdrawn.into_iter().filter(|_| is_own_run).collect(),
        };
        let head = Head {
            definition: def.clone(),
            params: scope.params.clone(),
            secrets: scope.run.secrets.to_vec(),
            accounts: scope.run.accounts.clone(),
            folder: scope.folder().to_string_lossy().into_owned(),
            is_destroyed: mode == SyncMode::Destroy,
        };
        let is_first =
            self.picture.as_ref().is_none_or(|it| it.question.is_some()) && picture.question.is_none();
        let is_news = is_own_run && is_first && record.head.as_ref() != Some(&head);
        let owned = difference(
            [
                &record.owned,
                if is_own_run && picture.question.is_none() { &self.owned } else { &record.owned },
            ],
            &found.owned,
        );
        Ok(SyncObservation { head: is_news.then_some(head), owned, changes, picture })
    }

    /// The removals that need a person's word, if any do.
    pub fn brake(&self, def: &Sync, mode: SyncMode, scope: Scope, found: &SyncDifference) -> Option<Brake> {
        let entries = |counted_only: bool| -> Vec<String> {
            let ids = found.removals.iter().filter_map(|change| match change {
                EntryChange::Remove { entry, why, .. } if !counted_only || why.is_counted() => {
                    Some(entry.id.clone())
                }
                _ => None,
            });
            ids.collect()
        };
        let going: BTreeSet<&String> = found
            .removals
            .iter()
            .map(|(EntryChange::Remove { join, .. } | EntryChange::Add { join, .. })| join)
            .collect();
        let is_recent = |standing: &EntryState| {
            standing.counted().is_some_and(|counted| scope.run.now < counted + def.brakes.per)
        };
        let recent = found
            .owned
            .iter()
            .filter(|(join, owned)| is_recent(&owned.standing) && !going.contains(join))
            .count();
        let counted = entries(true);
        let cap = def.brakes.max_removals.floor(found.matched + counted.len() + recent).max(1);
        let (least, healthy) = (def.brakes.min_members, found.matched - found.unhealthy);
        let (entries, cause) = if found.matched < least {
            (entries(false), format!("that would leave {}, and min_members is {least}", found.matched))
        } else if healthy < least && found.removes_a_serving_entry() {
            let cause = format!(
                "that would leave {healthy} healthy and {} unhealthy, and min_members is {least}",
                found.unhealthy
            );
            (entries(false), cause)
        } else if let Some(error) = found.key_errors.first() {
            (counted, error.clone())
        } else if recent + counted.len() > cap {
            let cause = format!("max_removals allows {cap} in {}, and {recent} have gone", def.brakes.per);
            (counted, cause)
        } else {
            return None;
        };
        let is_approved = entries.iter().all(|entry| self.approved.contains(entry));
        (mode != SyncMode::Destroy && !is_approved).then_some(Brake { entries, cause })
    }
}

/// A sync that is turned away tries for ever with the secrets that its process was started with.
fn advice(outcome: &Outcome, scope: Scope) -> String {
    let is_turned_away = matches!(outcome, Outcome::Failed { code: Some(401 | 403), .. });
    if !is_turned_away || scope.run.secrets.is_empty() || scope.run.is_planning {
        return String::new();
    }
    format!("; to renew {}, restart the process that drives the run", scope.run.secrets.join(" or "))
}

impl SyncDifference {
    /// Keeps what concerns one member. With `all_additions` it keeps those too.
    fn narrow(&mut self, id: &str, all_additions: bool) {
        self.additions.retain(|change| all_additions || change.member() == id);
        self.doubtful.retain(|change| all_additions || change.member() == id);
        self.arriving.retain(|member| all_additions || member == id);
        self.removals.retain(
            |change| matches!(change, EntryChange::Remove { member, why: RemovalReason::Withdrawn, .. } if member == id),
        );
        self.departing.retain(|member| member == id);
    }
}
