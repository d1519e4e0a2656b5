//! Checks creates and destroys for duplicates, surges, brakes and withdrawals.

use rollbook_workflows::{
    effect::Creation,
    kinds::sync::Sync,
    provider::{Dialect, KEY_TAG},
};

use super::{Check, Checker};
use crate::{prelude::*, world::Account};

#[derive(Default)]
pub struct Removals {
    /// The entries whose removal a person has approved.
    pub approved: BTreeSet<String>,
    /// The members that a run has set out to withdraw. Their removal does not count, whoever makes it.
    pub claimed: BTreeSet<String>,
    /// When each sync set out to remove a member that has not come back since.
    began: BTreeMap<(String, String), Time>,
    /// The most entries that any target has had.
    most_entries: usize,
}

/// Whether a change takes its member out of service for as long as it runs.
pub fn disturbs(info: &TaskInfo, request: &Request) -> bool {
    match &request.target {
        Target::Provider(_, operation) => {
            matches!(**operation, ProviderOperation::Destroy { .. })
                && info.role != Role::Withdrawal
                && info.fleet.as_ref().is_some_and(|fleet| fleet.group.is_some())
        }
        _ => !matches!(info.role, Role::Preparation | Role::Silence),
    }
}

impl Checker {
    /// Records that a source lists these members again, so their removals no longer count against a brake.
    pub fn relist(&mut self, members: &[Member]) {
        self.removals.began.retain(|(_, id), _| members.iter().all(|member| member.id != *id));
    }

    /// Records whether the listing that a step has just been given is falsely empty.
    pub fn note_listing(&mut self, info: &TaskInfo, is_false: bool) {
        let step = super::step_key(info);
        if is_false {
            self.misled.insert(step)
        } else {
            self.misled.remove(&step)
        };
    }

    pub(super) fn check_provider_change(
        &mut self,
        info: &TaskInfo,
        account: &Account,
        operation: &ProviderOperation,
        world: &World,
        now: Time,
    ) {
        match (operation, &account.sync) {
            (ProviderOperation::Create(creation), _) if account.duplicate(creation).is_some() => {}
            (ProviderOperation::Create(creation), Some(sync)) => self.enroll(info, account, sync, creation),
            (ProviderOperation::Create(creation), None) => self.create(info, creation, world),
            (ProviderOperation::Destroy { member, .. }, Some(sync)) => {
                let Some(entry) = account.existing().find(|entry| entry.id == member.id) else { return };
                self.remove(info, account, sync, entry);
                if let (Some(member), Role::Withdrawal) = (&info.member, info.role) {
                    self.take_down(info, member, &info.step, world, now);
                }
            }
            _ => {}
        }
    }

    fn create(&mut self, info: &TaskInfo, creation: &Creation, world: &World) {
        let Some(fleet @ Fleet { group: Some(budget), .. }) = &info.fleet else { return };
        let Some(state) = world.groups.get(&budget.name) else { return };
        let has_key = |it: &&Member| it.tag(KEY_TAG) == Some(&creation.key);
        if let Some(duplicate) = state.live.values().find(has_key) {
            // The listing cannot show the first instance, and a person who was asked has had the create sent again.
            let step = super::step_key(info);
            if self.misled.contains(&step) && self.retried.contains(&step) {
                self.unseen_twins.extend(state.live.values().filter(has_key).map(|it| it.id.clone()));
            } else {
                self.violate(Check::Double, format!("the create that made {} makes another", duplicate.id));
            }
        }
        let is_namesake = |it: &&Member| {
            let has = |dialect: Dialect| it.tag(dialect.logical_id_tag()) == creation.logical_id.as_deref();
            creation.logical_id.is_some()
                && (has(Dialect::Rollbook) || has(Dialect::Infrakit))
                && !self.unseen_twins.contains(&it.id)
        };
        // A person who skips a destroy, or gives a member up, leaves an instance that no run counts.
        if !self.is_overruled
            && let Some(duplicate) = state.live.values().find(is_namesake)
        {
            self.violate(Check::Double, format!("a second instance gets the logical id of {}", duplicate.id));
        }
        let counts = |id: &&String| !self.doomed.contains(*id) && !self.unseen_twins.contains(*id);
        let size = state.live.keys().filter(counts).count() + 1;
        let (extra, most) = (size.saturating_sub(state.sizes.1), budget.max_surge.ceil(state.sizes.1));
        let usage = self.usage(info.run, fleet);
        usage.most_extra = usage.most_extra.max(extra);
        if extra > most && !self.is_overruled {
            self.violate(Check::Budget, format!("group {} grows by {extra}, and may by {most}", budget.name));
        }
    }

    fn enroll(&mut self, info: &TaskInfo, account: &Account, sync: &Sync, creation: &Creation) {
        let Some(Member { id, .. }) = &creation.member else { return };
        if account.existing().any(|entry| entry.tag(sync.dialect.source_tag()) == Some(id)) {
            self.violate(Check::Double, format!("sync {} makes a second entry for {id}", sync.name));
        }
        self.removals.began.remove(&(sync.name.clone(), id.clone()));
        let Some(hold) = self.withdrawn.remove(id) else { return };
        let (run, step, _) = &hold;
        let is_in_use = |((of, _), usage): (&(usize, String), &super::FleetUsage)| {
            of == run && usage.has(id, |it| it == step) && usage.has(id, |it| self.sent.contains(it))
        };
        if info.run != *run && self.fleets.iter().any(is_in_use) {
            let detail = format!("{id} is put back in sync {} while it is being changed", sync.name);
            self.violate(Check::Hold, detail);
        }
        self.fleets_of(*run).for_each(|usage| usage.lift(id, step));
    }

    fn remove(&mut self, info: &TaskInfo, account: &Account, sync: &Sync, entry: &Member) {
        let (name, brakes) = (&sync.name, &sync.brakes);
        let Some(member) = entry.tag(sync.dialect.source_tag()) else {
            let detail = format!("sync {name} removes {}, which is not its own", entry.id);
            return self.violate(Check::Brake, detail);
        };
        if info.role == Role::Withdrawal {
            self.withdrawn.insert(member.to_owned(), (info.run, info.step.clone(), info.member.clone()));
        }
        let own = account.existing().filter(|entry| entry.tag(sync.dialect.sync_tag()) == Some(name)).count();
        let removals = &mut self.removals;
        removals.most_entries = removals.most_entries.max(own);
        if info.is_destroying || removals.approved.contains(&entry.id) {
            return;
        }
        if !removals.claimed.contains(member) && !self.doomed.contains(member) {
            removals.began.insert((name.clone(), member.to_owned()), info.intended);
        }
        let is_recent = |((of, _), began): &(&(String, String), &Time)| {
            of == name && info.intended < **began + brakes.per
        };
        let recent = removals.began.iter().filter(is_recent).count();
        let most = brakes.max_removals.floor(removals.most_entries.max(own + recent)).max(1);
        if own <= brakes.min_members {
            let left = own.saturating_sub(1);
            self.violate(Check::Brake, format!("sync {name} leaves {left} entries, unasked"));
        } else if recent > most {
            let per = brakes.per;
            self.violate(Check::Brake, format!("sync {name} removes {recent} in {per}, and may {most}"));
        }
    }
}
