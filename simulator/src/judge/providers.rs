//! Creates and destroys: doubles, surges, brakes and withdrawals.

use std::collections::{BTreeMap, BTreeSet};

use rollbook_engine::Time;
use rollbook_workflows::{
    effect::{Creation, ProviderOperation, Request, Target},
    kinds::sync::Sync,
    members::Member,
    provider::{Dialect, KEY_TAG},
};

use super::{Check, Judge};
use crate::{
    scene::{Role, Scene},
    world::{Account, World},
};

#[derive(Default)]
pub struct Removals {
    /// The entries that a person has let go.
    pub approved: BTreeSet<String>,
    /// The members that a run has set out to withdraw. Their removal does not count, whoever makes it.
    pub claimed: BTreeSet<String>,
    /// When each sync set out to remove a member that has not come back since.
    began: BTreeMap<(String, String), Time>,
    /// The most entries that any target has had.
    most_entries: usize,
}

/// Whether a change takes its member out of service for as long as it runs.
pub fn disturbs(scene: &Scene, request: &Request) -> bool {
    match &request.target {
        Target::Provider(_, operation) => {
            matches!(**operation, ProviderOperation::Destroy { .. })
                && scene.role != Role::Withdrawal
                && scene.fleet.as_ref().is_some_and(|fleet| fleet.group.is_some())
        }
        _ => true,
    }
}

impl Judge {
    /// A source lists these members, so their removal no longer counts.
    pub fn relist(&mut self, members: &[Member]) {
        self.removals.began.retain(|(_, id), _| members.iter().all(|member| member.id != *id));
    }

    pub(super) fn provide(
        &mut self,
        scene: &Scene,
        account: &Account,
        operation: &ProviderOperation,
        world: &World,
        now: Time,
    ) {
        match (operation, &account.sync) {
            (ProviderOperation::Create(creation), _) if account.twin(creation).is_some() => {}
            (ProviderOperation::Create(creation), Some(sync)) => self.enroll(scene, account, sync, creation),
            (ProviderOperation::Create(creation), None) => self.create(scene, creation, world),
            (ProviderOperation::Destroy { member, .. }, Some(sync)) => {
                let Some(entry) = account.existing().find(|entry| entry.id == member.id) else { return };
                self.remove(scene, account, sync, entry);
                if let Some(member) = scene.member.as_ref().filter(|_| scene.role == Role::Withdrawal) {
                    self.take(scene, member, &scene.step, world, now);
                }
            }
            _ => {}
        }
    }

    fn create(&mut self, scene: &Scene, creation: &Creation, world: &World) {
        let Some((fleet, quota)) =
            scene.fleet.as_ref().and_then(|fleet| Some((fleet, fleet.group.as_ref()?)))
        else {
            return;
        };
        let Some(herd) = world.groups.get(&quota.name) else { return };
        if let Some(twin) = herd.live.values().find(|it| it.tag(KEY_TAG) == Some(&creation.key)) {
            self.object(Check::Double, format!("the create that made {} makes another", twin.id));
        }
        let is_namesake = |it: &&Member| {
            let has = |dialect: Dialect| it.tag(dialect.logical_id_tag()) == creation.logical_id.as_deref();
            creation.logical_id.is_some() && (has(Dialect::Rollbook) || has(Dialect::Infrakit))
        };
        // A person who skips a destroy, or gives a member up, leaves an instance that no run counts.
        if let Some(twin) = herd.live.values().find(is_namesake).filter(|_| !self.is_overruled) {
            self.object(Check::Double, format!("a second instance gets the logical id of {}", twin.id));
        }
        let size = herd.live.keys().filter(|id| !self.doomed.contains(*id)).count() + 1;
        let (extra, most) = (size.saturating_sub(herd.sizes.1), quota.max_surge.ceil(herd.sizes.1));
        let watch = self.watch(scene.run, fleet);
        watch.most_extra = watch.most_extra.max(extra);
        if extra > most && !self.is_overruled {
            self.object(Check::Budget, format!("group {} grows by {extra}, and may by {most}", quota.name));
        }
    }

    fn enroll(&mut self, scene: &Scene, account: &Account, sync: &Sync, creation: &Creation) {
        let Some(Member { id, .. }) = &creation.member else { return };
        if account.existing().any(|entry| entry.tag(sync.dialect.source_tag()) == Some(id)) {
            self.object(Check::Double, format!("sync {} makes a second entry for {id}", sync.name));
        }
        self.removals.began.remove(&(sync.name.clone(), id.clone()));
        let Some(hold) = self.withdrawn.remove(id) else { return };
        let (run, step, _) = &hold;
        let is_in_use = |((of, _), watch): (&(usize, String), &super::Watch)| {
            of == run && watch.has(id, |it| it == step) && watch.has(id, |it| self.sent.contains(it))
        };
        if scene.run != *run && self.watches.iter().any(is_in_use) {
            self.object(
                Check::Hold,
                format!("{id} is put back in sync {} while it is being changed", sync.name),
            );
        }
        self.watches_of(*run).for_each(|watch| watch.give(id, step));
    }

    fn remove(&mut self, scene: &Scene, account: &Account, sync: &Sync, entry: &Member) {
        let (name, brakes) = (&sync.name, &sync.brakes);
        let Some(member) = entry.tag(sync.dialect.source_tag()) else {
            return self
                .object(Check::Brake, format!("sync {name} removes {}, which is not its own", entry.id));
        };
        if scene.role == Role::Withdrawal {
            self.withdrawn.insert(member.to_owned(), (scene.run, scene.step.clone(), scene.member.clone()));
        }
        let own = account.existing().filter(|entry| entry.tag(sync.dialect.sync_tag()) == Some(name)).count();
        let removals = &mut self.removals;
        removals.most_entries = removals.most_entries.max(own);
        if scene.is_destroying || removals.approved.contains(&entry.id) {
            return;
        }
        if !removals.claimed.contains(member) && !self.doomed.contains(member) {
            removals.began.insert((name.clone(), member.to_owned()), scene.intended);
        }
        let is_recent = |((of, _), began): &(&(String, String), &Time)| {
            of == name && scene.intended < **began + brakes.per
        };
        let recent = removals.began.iter().filter(is_recent).count();
        let most = brakes.max_removals.floor(removals.most_entries.max(own + recent)).max(1);
        if own <= brakes.min_members {
            self.object(
                Check::Brake,
                format!("sync {name} leaves {} entries, unasked", own.saturating_sub(1)),
            );
        } else if recent > most {
            self.object(
                Check::Brake,
                format!("sync {name} removes {recent} in {}, and may {most}", brakes.per),
            );
        }
    }
}
