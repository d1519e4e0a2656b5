//! What admits a role to the cluster, and what uses a role or a launch template. Nothing in use is removed.

use http::Method;
use rollbook_workflows::{
    kinds::instance_group::resources::{
        AccessEntry, ManagedKind, Names, ResourceChange, Shift,
        aws_auth::{Claim, NAME},
        role_name,
    },
    kubernetes::KubernetesOperation,
    run::some_of,
};

use super::{
    AwsTask,
    converge::{Fetch, Observed, OnError::*, Pattern::*, poll_until},
    convert::{column, optional, tags_at},
    eks::{ABSENT, IN_USE, texts},
    group::seen,
    instances::template_of,
};
use crate::{
    aws::{ApiCall, Result, Service, Xml, limits, none_if},
    prelude::*,
};

const ENTRIES: &str = "access-entries";

/// The states of an instance that runs, or may run again.
const LIVE_STATES: [&str; 4] = ["pending", "running", "stopping", "stopped"];

/// An instance or a Fargate profile that has a role, or a scaling group that launches instances with it.
pub struct RoleUser {
    pub name: String,
    /// True if it has the group's tags.
    pub is_own: bool,
    /// True if its scaling group has let it go, so that it will soon end.
    is_leaving: bool,
}

impl AwsTask<'_> {
    /// What uses a role in this region.
    pub(super) async fn role_users(&self, role: &str) -> Result<Vec<RoleUser>> {
        let (owner, mut users) = (&self.request.site.owner, Vec::new());
        let call = ApiCall::read(Service::Iam, "ListInstanceProfilesForRole", json!({"RoleName": role}));
        let profiles = none_if("NoSuchEntity", self.aws.list(&call, "InstanceProfiles").await)?;
        let profiles = column(profiles.iter().flatten(), "Arn");
        let filters = json!([
            {"Name": "iam-instance-profile.arn", "Value": profiles},
            {"Name": "instance-state-name", "Value": LIVE_STATES},
        ]);
        let input = json!({"Filter": filters, "MaxResults": limits::INSTANCES_PER_PAGE});
        let instances = if profiles.is_empty() { Vec::new() } else { self.aws.instances(input).await? };
        let mut staying = BTreeMap::new();
        for instance in &instances {
            let (id, tags) = (instance.text("instanceId"), tags_at(instance, "tagSet"));
            let group = tags.get("aws:autoscaling:groupName");
            if let Some(group) = group.filter(|group| !staying.contains_key(*group)) {
                staying.insert(group.clone(), self.staying_in(group).await?);
            }
            let is_leaving = group.is_some_and(|group| !staying[group].contains(id));
            users.push(RoleUser { name: id.into(), is_own: owner.owns(&tags), is_leaving });
        }
        if !profiles.is_empty() {
            users.extend(self.groups_launching(&profiles).await?);
        }
        for (name, profile) in self.all_managed(ManagedKind::FargateProfile).await? {
            if profile.state["podExecutionRoleArn"].as_str().map(role_name) == Some(role) {
                let name = format!("Fargate profile {name}");
                users.push(RoleUser {
                    name,
                    is_own: owner.owns(&profile.tags),
                    is_leaving: profile.is_deleting,
                });
            }
        }
        Ok(users)
    }

    /// All scaling groups of the region that are not being deleted.
    async fn staying_groups(&self) -> Result<Vec<Observed<Xml>>> {
        let groups = self.aws.scaling_groups(json!({})).await?;
        Ok(groups.into_iter().map(seen).filter(|group| !group.is_deleting).collect())
    }

    /// Says that a launch template stays, if a scaling group launches from it.
    async fn spare_template(&self, name: &str) -> Result<Option<Output>> {
        let users: Fetch<Names> = &|| {
            Box::pin(async move {
                let groups = self.staying_groups().await?;
                let launches =
                    |group: &&Xml| template_of(group).is_some_and(|it| it.text("LaunchTemplateName") == name);
                Ok(column(groups.iter().map(|group| &group.state).filter(launches), "AutoScalingGroupName"))
            })
        };
        let users = poll_until(limits::SETTLING, users, Names::is_empty).await?;
        let stdout = format!(
            "launch template {name} stays, because it is in use: scaling group {}",
            some_of(users.iter())
        );
        Ok((!users.is_empty()).then(|| Output { stdout, ..Output::default() }))
    }

    /// The scaling groups whose launch template names one of the instance profiles with these ARNs.
    async fn groups_launching(&self, profiles: &Names) -> Result<Vec<RoleUser>> {
        let mut users = Vec::new();
        for group in self.staying_groups().await? {
            let Some(given) = template_of(&group.state) else { continue };
            let Some(template) = self.template(given.text("LaunchTemplateName")).await? else { continue };
            let version = optional(given, "Version").unwrap_or("$Default".into());
            let input = json!({"LaunchTemplateId": template.state.id, "LaunchTemplateVersion": [version]});
            let call = ApiCall::read(Service::Ec2, "DescribeLaunchTemplateVersions", input);
            let versions = match self.aws.list(&call, "launchTemplateVersionSet").await {
                Err(error) if error.code.starts_with("InvalidLaunchTemplateId.") => continue,
                versions => versions?,
            };
            let named = versions.iter().filter_map(|it| it.get("launchTemplateData/iamInstanceProfile"));
            let is_among = |it: &Xml| {
                profiles.iter().any(|arn| arn == it.text("arn") || role_name(arn) == it.text("name"))
            };
            if named.into_iter().any(is_among) {
                let name = format!("scaling group {}", group.state.text("AutoScalingGroupName"));
                // The group's own is listed for a while after it has been deleted, or given another role.
                let is_own = self.request.site.owner.owns(&group.tags);
                users.push(RoleUser { name, is_own, is_leaving: is_own });
            }
        }
        Ok(users)
    }

    /// The instances that a scaling group has and is not terminating.
    async fn staying_in(&self, group: &str) -> Result<Names> {
        let groups = self.aws.scaling_groups(json!({"AutoScalingGroupNames": [group]})).await?;
        let stays = |instance: &&Xml| !instance.text("LifecycleState").starts_with("Terminat");
        Ok(column(groups.iter().flat_map(|group| group.items("Instances")).filter(stays), "InstanceId"))
    }

    /// Takes the place of a change that would remove something in use. Returns `None` if the change may be made.
    /// Otherwise the output's `stdout` says what the group still has, which a later run removes.
    pub(super) async fn spare_if_in_use(
        &self,
        name: &str,
        change: &ResourceChange,
    ) -> Result<Option<Output>> {
        if let ResourceChange::Template(Shift { to: None, .. }) = change {
            return self.spare_template(name).await;
        }
        let Some(role) = change.withdrawn_role(name) else { return Ok(None) };
        let (what, is_shared) = match change {
            ResourceChange::Mapping(_) => {
                let mapped = self.read_aws_auth(&self.request.site).await?.1;
                (
                    format!("the entry of {name} in {NAME}"),
                    !mapped.own.contains(name) || mapped.claimed.contains(name),
                )
            }
            ResourceChange::AccessEntry(_) => {
                let entry = self.access_entry(name).await?;
                (
                    format!("the access entry of {name}"),
                    entry.is_none_or(|(_, it)| !it.is_own || it.is_claimed),
                )
            }
            ResourceChange::Profile(_) => (format!("instance profile {name}"), false),
            ResourceChange::Policies(_) => (format!("each policy of role {name}"), false),
            _ => (format!("role {name}"), false),
        };
        // An entry that another group relies on stays anyway.
        if is_shared {
            return Ok(None);
        }
        let fetch: Fetch<_> = &|| Box::pin(self.role_users(role));
        let is_settled =
            |users: &Vec<RoleUser>| users.is_empty() || users.iter().any(|user| !user.is_leaving);
        let users = poll_until(limits::LAG, fetch, is_settled).await?;
        if users.is_empty() {
            return Ok(None);
        }
        let note =
            format!("{what} stays, because it is in use: {}\n", some_of(users.iter().map(|user| &user.name)));
        let note = self.context.mask.text(&note);
        let is_own = users.iter().any(|user| user.is_own) || self.owns_role(role).await?;
        // The entry of somebody else's role is left to those who use that role.
        match change {
            ResourceChange::Mapping(_) if !is_own => self.map_role(name, None, true).await?,
            ResourceChange::AccessEntry(_) if !is_own => self.give_up_access_entry(name, true).await?,
            _ => return Ok(Some(Output { stdout: note, ..Output::default() })),
        }
        Ok(Some(Output { stderr: note, ..Output::default() }))
    }

    /// Adds a role to `aws-auth` with these Kubernetes groups. Without them, gives its entry up.
    pub(super) async fn map_role(
        &self,
        arn: &str,
        groups: Option<Vec<String>>,
        keeps_entry: bool,
    ) -> Result<()> {
        let claim =
            Claim { owner: self.request.site.owner.to_string(), role: arn.into(), groups, keeps_entry };
        self.call_cluster(KubernetesOperation::MapRole(claim)).await.map(drop)
    }

    /// The access entry of the role with this ARN, and the entry's own ARN.
    async fn access_entry(&self, role: &str) -> Result<Option<(String, AccessEntry)>> {
        let call = self.eks("DescribeAccessEntry", Method::GET, &[ENTRIES, role], json!({}));
        Ok(none_if(ABSENT, self.aws.json(&call).await)?.map(|reply| {
            let entry = &reply["accessEntry"];
            let [arn, kind] =
                ["accessEntryArn", "type"].map(|field| entry[field].as_str().unwrap_or_default());
            (arn.into(), AccessEntry::new(kind, &texts(&entry["tags"]), &self.request.site.owner))
        }))
    }

    pub(super) async fn access_entries(&self) -> Result<BTreeMap<String, AccessEntry>> {
        let mut entries = BTreeMap::new();
        for role in self.list_eks("ListAccessEntries", ENTRIES, "accessEntries").await? {
            entries.extend(self.access_entry(&role).await?.map(|(_, entry)| (role, entry)));
        }
        Ok(entries)
    }

    /// Gives a role an access entry of this type. If another group has made one, this group comes to rely on it too.
    pub(super) async fn claim_access_entry(&self, role: &str, kind: &str) -> Result<()> {
        let claim = Tags::from([(self.request.site.owner.claim_tag(), "true".into())]);
        let input = json!({"principalArn": role, "type": kind, "tags": claim, "clientRequestToken": self.token("entry")});
        let fetch: Fetch<_> = &|| Box::pin(self.access_entry(role));
        if fetch().await?.is_none() {
            let create = self.eks("CreateAccessEntry", Method::POST, &[ENTRIES], input);
            self.apply_eks(create, &[(Code(IN_USE), Ignore), (Message("invalid principal"), RetryLag)])
                .await?;
        }
        match poll_until(limits::LAG, fetch, Option::is_some).await? {
            Some((arn, entry)) if entry.is_claimed && !entry.is_own => {
                self.edit_tags(&arn, claim, Names::new()).await
            }
            Some(_) => Ok(()),
            None => Err(format!("the access entry of {role} is not there").into()),
        }
    }

    /// Stops relying on a role's access entry. The last group to do so deletes the entry, unless `keeps_entry` is set.
    pub(super) async fn give_up_access_entry(&self, role: &str, keeps_entry: bool) -> Result<()> {
        let Some((arn, entry)) = self.access_entry(role).await?.filter(|(_, entry)| entry.is_own) else {
            return Ok(());
        };
        if keeps_entry || entry.is_claimed {
            return self.edit_tags(&arn, Tags::new(), [self.request.site.owner.claim_tag()].into()).await;
        }
        let delete = self.eks("DeleteAccessEntry", Method::DELETE, &[ENTRIES, role], json!({}));
        self.apply_eks(delete, &[(Code(ABSENT), Ignore)]).await.map(drop)
    }
}
