//! Roles, their policies, and instance profiles.

use rollbook_workflows::kinds::instance_group::resources::{Found, Names, Owner, Shift};
use serde_json::{Value, json};

use super::{
    AwsTask,
    converge::{
        ErrorRules, Fetch, Observe, Observed, OnError::*, OwnedResource, Pattern::*, await_settled,
        retry_write,
    },
    convert::{column, tag_list, tags_at},
};
use crate::aws::{ApiCall, AwsError, Result, Service::Iam, none_if};

const ABSENT: &str = "NoSuchEntity";

const CREATION_RULES: ErrorRules = &[(Code("EntityAlreadyExists"), Ignore)];
const ADDITION_RULES: ErrorRules = &[(Code(ABSENT), RetryLag)];
const REMOVAL_RULES: ErrorRules = &[(Code(ABSENT), Ignore), (Code("DeleteConflict"), RetryLag)];

fn write(action: &'static str, input: Value) -> ApiCall {
    ApiCall::write(Iam, action, input).idempotent()
}

fn get_profile(name: &str) -> ApiCall {
    ApiCall::read(Iam, "GetInstanceProfile", json!({"InstanceProfileName": name}))
}

impl AwsTask<'_> {
    async fn iam_owner(&self) -> Result<Owner> {
        Ok(self.request.site.owner.in_region(&self.aws.account().await?.region))
    }

    /// Like `resource`, for IAM, where the owner also names the region.
    async fn in_iam<'a, T>(&self, title: String, fetch: Observe<'a, T>) -> Result<OwnedResource<'a, T>> {
        Ok(OwnedResource { owner: self.iam_owner().await?, ..self.resource(title, fetch) })
    }

    pub(super) async fn role(&self, name: &str) -> Result<Option<Observed<()>>> {
        let reply =
            none_if(ABSENT, self.aws.query(&ApiCall::read(Iam, "GetRole", json!({"RoleName": name}))).await)?;
        Ok(reply.map(|reply| Observed { tags: tags_at(&reply, "Role/Tags"), is_deleting: false, state: () }))
    }

    pub(super) async fn owns_role(&self, name: &str) -> Result<bool> {
        let owner = self.iam_owner().await?;
        Ok(self.role(name).await?.is_some_and(|seen| owner.owns(&seen.tags)))
    }

    /// The ARNs of an instance profile's roles, if the profile exists.
    pub(super) async fn roles_in(&self, profile: &str) -> Result<Option<Names>> {
        let reply = none_if(ABSENT, self.aws.query(&get_profile(profile)).await)?;
        Ok(reply.map(|reply| column(reply.items("InstanceProfile/Roles"), "Arn")))
    }

    async fn policies(&self, role: &str) -> Result<Names> {
        let call = ApiCall::read(Iam, "ListAttachedRolePolicies", json!({"RoleName": role}));
        let policies = none_if(ABSENT, self.aws.list(&call, "AttachedPolicies").await)?;
        Ok(column(policies.iter().flatten(), "PolicyArn"))
    }

    /// Reads an instance profile. The state is the set of its roles.
    pub(super) async fn profile(&self, name: &str) -> Result<Option<Observed<Names>>> {
        Ok(none_if(ABSENT, self.aws.query(&get_profile(name)).await)?.map(|reply| Observed {
            tags: tags_at(&reply, "InstanceProfile/Tags"),
            is_deleting: false,
            state: column(reply.items("InstanceProfile/Roles"), "RoleName"),
        }))
    }

    pub(super) async fn find_role(&self) -> Result<Found<Names>> {
        let (owner, mut roles) = (self.iam_owner().await?, Vec::new());
        for name in owner.names(None) {
            roles.extend(self.role(&name).await?.map(|seen| (name, seen.tags, ())));
        }
        let found = owner.sort(roles)?;
        let Some((name, ())) = &found.own else { return Ok(found.with(None)) };
        let policies = self.policies(name).await?;
        Ok(found.with(Some(policies)))
    }

    pub(super) async fn find_profile(&self) -> Result<Found<Names>> {
        let (owner, mut profiles) = (self.iam_owner().await?, Vec::new());
        for name in owner.names(None) {
            profiles.extend(self.profile(&name).await?.map(|seen| (name, seen.tags, seen.state)));
        }
        owner.sort(profiles).map_err(AwsError::failed)
    }

    /// Creates a role that `service` may assume. Deletes the role if `service` is `None`.
    pub(super) async fn change_role(&self, name: &str, service: Option<&str>) -> Result<()> {
        let fetch: Fetch<_> = &|| Box::pin(self.role(name));
        let role = self.in_iam(format!("role {name}"), fetch).await?;
        let Some(service) = service else {
            if role.before_removal().await?.is_some() {
                self.detach(name, self.policies(name).await?.iter().collect()).await?;
                self.apply(write("DeleteRole", json!({"RoleName": name})), REMOVAL_RULES).await?;
            }
            return role.removed().await;
        };
        if role.before_creation().await?.is_none() {
            let statement =
                json!({"Effect": "Allow", "Principal": {"Service": service}, "Action": "sts:AssumeRole"});
            let trust = json!({"Version": "2012-10-17", "Statement": [statement]}).to_string();
            let input = json!({"RoleName": name, "AssumeRolePolicyDocument": trust, "Tags": tag_list(&role.owner.tags)});
            self.apply(write("CreateRole", input), CREATION_RULES).await?;
        }
        role.existing().await
    }

    pub(super) async fn change_policies(&self, name: &str, shift: &Shift<Names>) -> Result<()> {
        let fetch: Fetch<_> = &|| Box::pin(self.role(name));
        let role = self.in_iam(format!("role {name}"), fetch).await?;
        if !shift.to.is_empty() {
            role.existing().await?;
        } else if role.before_removal().await?.is_none() {
            return Ok(());
        }
        let seen = self.policies(name).await?;
        let (added, removed) = shift.edits(&seen);
        // Attach before detaching unless the role is full, because a permission may only be moving between
        // policies.
        for arn in added {
            let attach = || write("AttachRolePolicy", json!({"RoleName": name, "PolicyArn": arn}));
            let rules = &[(Message("or is not attachable"), Fail), (Code(ABSENT), RetryLag)];
            if none_if("LimitExceeded", self.apply(attach(), rules).await)?.is_none() {
                self.detach(name, removed.clone()).await?;
                self.apply(attach(), rules).await?;
            }
        }
        self.detach(name, removed).await?;
        await_settled(&|| Box::pin(self.policies(name)), |policies| *policies == shift.to).await
    }

    async fn detach(&self, role: &str, policies: Vec<&String>) -> Result<()> {
        for arn in policies {
            self.apply(write("DetachRolePolicy", json!({"RoleName": role, "PolicyArn": arn})), REMOVAL_RULES)
                .await?;
        }
        Ok(())
    }

    /// Makes sure that the profile exists with these roles. Deletes the profile if `roles` is `None`.
    pub(super) async fn change_profile(&self, name: &str, roles: Option<&Names>) -> Result<()> {
        let fetch: Fetch<_> = &|| Box::pin(self.profile(name));
        let profile = self.in_iam(format!("instance profile {name}"), fetch).await?;
        let Some(roles) = roles else {
            if profile.before_removal().await?.is_some() {
                retry_write(&|| Box::pin(self.delete_profile(name)), REMOVAL_RULES).await?;
            }
            return profile.removed().await;
        };
        if profile.before_creation().await?.is_none() {
            let input = json!({"InstanceProfileName": name, "Tags": tag_list(&profile.owner.tags)});
            self.apply(write("CreateInstanceProfile", input), CREATION_RULES).await?;
        }
        self.set_roles(name, &profile.existing().await?, roles).await?;
        profile.await_change(|shown| shown == roles).await
    }

    /// Reads the profile's roles on every try, because IAM refuses the deletion if a stale read missed one.
    async fn delete_profile(&self, name: &str) -> Result<()> {
        let seen = self.profile(name).await?.map(|seen| seen.state).unwrap_or_default();
        self.set_roles(name, &seen, &Names::new()).await?;
        self.aws.query(&write("DeleteInstanceProfile", json!({"InstanceProfileName": name}))).await.map(drop)
    }

    async fn set_roles(&self, profile: &str, seen: &Names, wanted: &Names) -> Result<()> {
        let call = |action, role| {
            ApiCall::write(Iam, action, json!({"InstanceProfileName": profile, "RoleName": role}))
        };
        for role in seen.difference(wanted) {
            self.apply(call("RemoveRoleFromInstanceProfile", role), REMOVAL_RULES).await?;
        }
        for role in wanted.difference(seen) {
            // A profile holds only one role, so IAM also answers LimitExceeded if the same role is added
            // twice.
            let addition =
                self.apply(call("AddRoleToInstanceProfile", role).idempotent(), ADDITION_RULES).await;
            none_if("LimitExceeded", addition)?;
        }
        Ok(())
    }
}
