//! Chooses the changes that a sync makes after an observation, under its brakes.

use super::{
    Brake, Comparison, EntryChange, EntryState, Head, RemovalReason, SyncDifference, SyncMachine, SyncMode,
    SyncObservation, SyncView, SyncWithMode,
};
use crate::{aws::instance_id, prelude::*, run::difference};

impl SyncMachine {
    /// Chooses the changes to make next. Removals wait until the additions have been made and are listed.
    pub fn next_round(
        &self,
        sync: SyncWithMode,
        scope: Scope,
        comparison: Comparison,
    ) -> Result<SyncObservation, String> {
        let (def, mode) = sync;
        let Comparison { members, record, mut found, fault, question } = comparison;
        if let Some(id) = mode.member() {
            let is_known = members.iter().any(|member| member.id == id)
                || found.owned.values().any(|owned| owned.member == id);
            let is_group = def.members.is_group();
            // Such a source leaves out an instance that is not in service, which then has no entry.
            let may_lack =
                is_group || def.members.capabilities().lists_ec2_instances && instance_id(id).is_some();
            if !is_known && !may_lack && mode == SyncMode::Withdraw(id) {
                let name = &def.name;
                return Err(format!(
                    "sync {name} has no member {id}, so it cannot tell which entry to remove"
                ));
            }
            found.narrow(id, is_group || mode == SyncMode::Enroll(id));
        }
        let key_error = found.key_errors.first().cloned();
        let entry_key_error =
            if def.hold_on_entry_key_error { found.entry_key_errors.first().cloned() } else { None };
        if key_error.is_some() && def.keep_on_key_error {
            found.removals.clear();
        }
        if entry_key_error.is_some() {
            found.additions.clear();
        }

        let brake = self.brake(sync, scope, &found);
        let is_due = |change: &&EntryChange| {
            let state = found.owned.get(change.join()).map(|owned| &owned.state);
            let is_settling = change.reason().is_none()
                && matches!(state, Some(EntryState::Failed { settled, .. }) if scope.run.now < *settled);
            !is_settling && self.changes.is_due(change, scope.run.now)
        };
        let held = brake.as_ref().map_or(&[][..], |brake| &brake.entries);
        let is_held = |change: &&EntryChange| change.reason().is_some() && held.contains(&change.item().id);
        let mut changes: Vec<EntryChange> = found.additions.iter().filter(is_due).cloned().collect();
        // A group's new member has passed its gate, and must be serving before an old one leaves.
        let is_replacing = matches!(mode, SyncMode::Withdraw(_))
            && def.members.is_group()
            && found.additions.len() + found.doubtful.len() > 0;
        let is_adding = !changes.is_empty() || !found.arriving.is_empty() || is_replacing;
        if !is_adding {
            changes = found.removals.iter().filter(|it| is_due(it) && !is_held(it)).cloned().collect();
        }

        let unsettled = found.additions.iter().chain(&found.removals).filter(|it| is_adding || !is_held(it));
        let mut outstanding: BTreeSet<String> = unsettled.map(|it| it.member().to_owned()).collect();
        outstanding.extend(found.arriving.iter().chain(&found.departing).cloned());
        let approved = found.removals.iter().filter_map(|it| self.approved.get(&it.item().id).cloned());
        let mut view = SyncView {
            approved: approved.collect(),
            outstanding: outstanding.into_iter().collect(),
            brake: if is_adding { None } else { brake },
            doubtful: found.doubtful.iter().map(|it| (it.join().clone(), it.member().to_owned())).collect(),
            question,
            maintenance: found.maintenance,
            ..SyncView::default()
        };
        // A withdrawal reports only what may keep its own member from being removed.
        let is_own_run = mode.member().is_none();
        if is_own_run || def.keep_on_key_error {
            view.fault = fault.or(key_error).or(entry_key_error);
        }
        if is_own_run {
            view.foreign = [found.foreign, found.entry_key_errors].concat();
            view.withdrawn = record.withdrawn.into_iter().collect();
        }
        let head = || Head {
            definition: def.clone(),
            params: scope.params.clone(),
            secrets: scope.run.secrets.to_vec(),
            accounts: scope.run.accounts.clone(),
            folder: scope.folder().to_string_lossy().into_owned(),
            files: scope.run.private_files(),
            is_destroyed: mode == SyncMode::Destroy,
            suits_samples: def.suits_samples(&members, &found.owned),
        };
        let is_trusted = is_own_run && view.question.is_none();
        // The head is written once, by the run's first observation that raises no question.
        let is_first = is_trusted && self.view.as_ref().is_none_or(|it| it.question.is_some());
        let head = is_first.then(head).filter(|head| record.head.as_ref() != Some(head));
        let known = if is_trusted { &self.owned } else { &record.owned };
        let owned = difference([&record.owned, known], &found.owned);
        Ok(SyncObservation { head, owned, changes, view })
    }

    /// The removals that need a person's approval, if any do.
    pub fn brake(&self, (def, mode): SyncWithMode, scope: Scope, found: &SyncDifference) -> Option<Brake> {
        let entry_id = |change: &EntryChange| change.item().id.clone();
        let is_counted = |change: &&EntryChange| change.reason().is_some_and(RemovalReason::is_counted);
        let all: Vec<String> = found.removals.iter().map(entry_id).collect();
        let counted: Vec<String> = found.removals.iter().filter(is_counted).map(entry_id).collect();
        let going: BTreeSet<&String> = found.removals.iter().map(EntryChange::join).collect();
        let others = found.owned.iter().filter(|(join, _)| !going.contains(join));
        let removed_at = others.filter_map(|(_, owned)| owned.state.counted());
        let recent = removed_at.filter(|at| scope.run.now < *at + def.brakes.per).count();
        let cap = def.brakes.max_removals.floor(found.matched + counted.len() + recent).max(1);
        let (least, healthy) = (def.brakes.min_members, found.matched - found.unhealthy);
        let (entries, cause) = if found.matched < least {
            (all, format!("that would leave {}, and min_members is {least}", found.matched))
        } else if healthy < least && found.removes_a_serving_entry() {
            let left = format!("{healthy} healthy and {} unhealthy", found.unhealthy);
            (all, format!("that would leave {left}, and min_members is {least}"))
        } else if let Some(error) = found.key_errors.first() {
            (counted, error.clone())
        } else if recent + counted.len() > cap {
            let cause =
                format!("max_removals allows {cap} in {}, with {recent} removed so far", def.brakes.per);
            (counted, cause)
        } else {
            return None;
        };
        let is_approved = entries.iter().all(|entry| self.approved.contains(entry));
        if mode == SyncMode::Destroy || is_approved {
            return None;
        }
        let held = BTreeSet::from_iter(&entries);
        let renamed =
            found.removals.iter().filter(|it| held.contains(&it.item().id) && it.item().id != it.member());
        let members = renamed.map(|change| (entry_id(change), change.member().to_owned())).collect();
        Some(Brake { entries, members, cause })
    }
}
