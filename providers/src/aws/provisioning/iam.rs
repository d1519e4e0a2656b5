//! Roles, their policies, and instance profiles.

use rollbook_workflows::kinds::instance_group::resources::{Found, Names, Owner, Shift};
use serde_json::{Value, json};

use super::{
    Session,
    converge::{Look, Refusal, Refusals, Resource, Seen, insist, settle},
    wire::{column, tag_list, tags_at},
};
use crate::aws::{Answer, Call, Fault, Service::Iam, unless};

const ABSENT: &str = "NoSuchEntity";

const OF_CREATION: Refusals = &[("EntityAlreadyExists", Refusal::Needless)];
const OF_ADDITION: Refusals = &[(ABSENT, Refusal::Early)];
const OF_REMOVAL: Refusals = &[(ABSENT, Refusal::Needless), ("DeleteConflict", Refusal::Early)];

fn write(action: &'static str, input: Value) -> Call {
    Call::write(Iam, action, input).idempotent()
}

impl Session<'_> {
    async fn iam_owner(&self) -> Answer<Owner> {
        Ok(self.request.site.owner.in_region(&self.aws.account().await?.region))
    }

    async fn iam_resource<'a, T>(
        &self,
        title: String,
        look: Look<'a, Option<Seen<T>>>,
    ) -> Answer<Resource<'a, T>> {
        Ok(Resource { owner: self.iam_owner().await?, ..self.resource(title, look) })
    }

    pub(super) async fn role(&self, name: &str) -> Answer<Option<Seen<()>>> {
        let reply =
            unless(ABSENT, self.aws.query(&Call::read(Iam, "GetRole", json!({"RoleName": name}))).await)?;
        Ok(reply.map(|reply| Seen { tags: tags_at(&reply, "Role/Tags"), is_leaving: false, state: () }))
    }

    async fn policies(&self, role: &str) -> Answer<Names> {
        let call = Call::read(Iam, "ListAttachedRolePolicies", json!({"RoleName": role}));
        let policies = unless(ABSENT, self.aws.list(&call, "AttachedPolicies").await)?;
        Ok(column(policies.iter().flatten(), "PolicyArn"))
    }

    /// Its state is its roles.
    pub(super) async fn profile(&self, name: &str) -> Answer<Option<Seen<Names>>> {
        let call = Call::read(Iam, "GetInstanceProfile", json!({"InstanceProfileName": name}));
        Ok(unless(ABSENT, self.aws.query(&call).await)?.map(|reply| Seen {
            tags: tags_at(&reply, "InstanceProfile/Tags"),
            is_leaving: false,
            state: column(reply.items("InstanceProfile/Roles"), "RoleName"),
        }))
    }

    pub(super) async fn find_role(&self) -> Answer<Found<Names>> {
        let (owner, mut roles) = (self.iam_owner().await?, Vec::new());
        for name in owner.names(None) {
            roles.extend(self.role(&name).await?.map(|seen| (name, seen.tags, ())));
        }
        let found = owner.sort(roles).map_err(Fault::failed)?;
        let policies = match &found.own {
            Some((name, ())) => Some(self.policies(name).await?),
            None => None,
        };
        Ok(found.with(policies))
    }

    pub(super) async fn find_profile(&self) -> Answer<Found<Names>> {
        let (owner, mut profiles) = (self.iam_owner().await?, Vec::new());
        for name in owner.names(None) {
            profiles.extend(self.profile(&name).await?.map(|seen| (name, seen.tags, seen.state)));
        }
        owner.sort(profiles).map_err(Fault::failed)
    }

    /// Creates a role that `service` may assume, or deletes it.
    pub(super) async fn change_role(&self, name: &str, service: Option<&str>) -> Answer<()> {
        let look: Look<_> = &|| Box::pin(self.role(name));
        let role = self.iam_resource(format!("role {name}"), look).await?;
        let Some(service) = service else {
            if role.before_removal().await?.is_some() {
                self.detach(name, self.policies(name).await?.iter().collect()).await?;
                self.insist(write("DeleteRole", json!({"RoleName": name})), OF_REMOVAL).await?;
            }
            return role.removed().await;
        };
        if role.before_creation().await?.is_none() {
            let statement =
                json!({"Effect": "Allow", "Principal": {"Service": service}, "Action": "sts:AssumeRole"});
            let trust = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
            let input = json!({"RoleName": name, "AssumeRolePolicyDocument": trust, "Tags": tag_list(&role.owner.tags)});
            self.insist(write("CreateRole", input), OF_CREATION).await?;
        }
        role.existing().await
    }

    pub(super) async fn change_policies(&self, name: &str, shift: &Shift<Names>) -> Answer<()> {
        let look: Look<_> = &|| Box::pin(self.role(name));
        let role = self.iam_resource(format!("role {name}"), look).await?;
        if !shift.to.is_empty() {
            role.existing().await?;
        } else if role.before_removal().await?.is_none() {
            return Ok(());
        }
        let seen = self.policies(name).await?;
        let (added, removed) = shift.edits(&seen);
        // Attaching comes first while the role has room, since a right may only be moving to another policy.
        for arn in added {
            let attach = || write("AttachRolePolicy", json!({"RoleName": name, "PolicyArn": arn}));
            let refusals = &[("or is not attachable", Refusal::Final), (ABSENT, Refusal::Early)];
            if unless("LimitExceeded", self.insist(attach(), refusals).await)?.is_none() {
                self.detach(name, removed.clone()).await?;
                self.insist(attach(), refusals).await?;
            }
        }
        self.detach(name, removed).await?;
        settle(&|| Box::pin(self.policies(name)), |policies| *policies == shift.to).await
    }

    async fn detach(&self, role: &str, policies: Vec<&String>) -> Answer<()> {
        for arn in policies {
            self.insist(write("DetachRolePolicy", json!({"RoleName": role, "PolicyArn": arn})), OF_REMOVAL)
                .await?;
        }
        Ok(())
    }

    /// Creates a profile with these roles or gives it them, or deletes it.
    pub(super) async fn change_profile(&self, name: &str, roles: Option<&Names>) -> Answer<()> {
        let look: Look<_> = &|| Box::pin(self.profile(name));
        let profile = self.iam_resource(format!("instance profile {name}"), look).await?;
        let Some(roles) = roles else {
            if profile.before_removal().await?.is_some() {
                insist(&|| Box::pin(self.delete_profile(name)), OF_REMOVAL).await?;
            }
            return profile.removed().await;
        };
        if profile.before_creation().await?.is_none() {
            let input = json!({"InstanceProfileName": name, "Tags": tag_list(&profile.owner.tags)});
            self.insist(write("CreateInstanceProfile", input), OF_CREATION).await?;
        }
        self.seat_roles(name, &profile.existing().await?, roles).await?;
        profile.showing(|shown| shown == roles).await
    }

    /// It looks afresh, since a role that an earlier look missed is why IAM would refuse.
    async fn delete_profile(&self, name: &str) -> Answer<()> {
        let seen = self.profile(name).await?.map(|seen| seen.state).unwrap_or_default();
        self.seat_roles(name, &seen, &Names::new()).await?;
        self.aws.query(&write("DeleteInstanceProfile", json!({"InstanceProfileName": name}))).await.map(drop)
    }

    async fn seat_roles(&self, profile: &str, seen: &Names, wanted: &Names) -> Answer<()> {
        let call = |action, role| {
            Call::write(Iam, action, json!({"InstanceProfileName": profile, "RoleName": role}))
        };
        for role in seen.difference(wanted) {
            self.insist(call("RemoveRoleFromInstanceProfile", role), OF_REMOVAL).await?;
        }
        for role in wanted.difference(seen) {
            // A profile holds one role, so this is also the answer to adding the same one twice.
            let addition =
                self.insist(call("AddRoleToInstanceProfile", role).idempotent(), OF_ADDITION).await;
            unless("LimitExceeded", addition)?;
        }
        Ok(())
    }
}
