//! The role and the instance profile of a scaling group's instances, and what admits that role to the cluster.

use super::{Comparer, Question, StepList, creation, removal};
use crate::kinds::instance_group::{definition::*, resources::*};

const EC2: &str = "ec2.amazonaws.com";

/// The types of access entry. That for Windows has all the rights of the other.
const LINUX_ENTRY: &str = "EC2_LINUX";
const WINDOWS_ENTRY: &str = "EC2_WINDOWS";

/// The names of the instances' role and instance profile.
pub(super) struct Identity {
    pub role: String,
    pub profile: String,
}

impl Comparer<'_> {
    /// Plans the instances' role and instance profile.
    pub(super) fn identity(&self, eks: &Eks, steps: &mut StepList) -> Result<Identity, String> {
        let role = match eks.role.clone() {
            NodeRole::Existing { role, profile } => return Ok(Identity { role, profile }),
            NodeRole::Owned { policies } => self.role(EC2, &policies, steps)?,
        };
        let name = self.discovery.profile.name("instance profile", self.iam_names())?;
        let shift = Shift { from: self.discovery.profile.state().cloned(), to: Some([role.clone()].into()) };
        let summary = match shift.from {
            Some(_) => format!("put role {role} in instance profile {name}"),
            None => format!("create instance profile {name}"),
        };
        if shift.from != shift.to {
            steps.push(ResourceStep::new("instance-profile", summary, &name, ResourceChange::Profile(shift)));
        }
        Ok(Identity { role, profile: name })
    }

    /// The ARN of the instances' role with its path, which an access entry needs.
    fn principal(&self, role: &str) -> String {
        self.discovery.given_role.clone().unwrap_or_else(|| self.role_arn(role))
    }

    /// Admits the role before any instance has it, so that the first instance can join the cluster.
    pub(super) fn admit(
        &self,
        eks: &Eks,
        identity: &Identity,
        family: OsFamily,
        diff: &mut ResourceDiff,
    ) -> Result<(), String> {
        let Discovery { cluster, mapped, unreached, access_entries, .. } = self.discovery;
        let (arn, principal) = (self.role_arn(&identity.role), self.principal(&identity.role));
        let is_new = matches!(eks.role, NodeRole::Owned { .. }) && self.discovery.role.own.is_none();
        // An access entry takes precedence over `aws-auth`, and is made without reaching the cluster.
        let has_entry = access_entries.contains_key(&principal)
            || cluster.ignores_aws_auth
            || cluster.has_access_entries && unreached.is_some() && is_new;
        if has_entry {
            diff.before.extend(self.access_entry(&principal, family, is_new)?);
        } else if let Some(cause) = unreached {
            diff.left_out.push(format!("{arn} is not mapped in aws-auth, because {cause}"));
            diff.admission = self.admission(identity, cause).map(|question| (diff.before.len(), question));
        } else if !mapped.present.contains(&arn)
            || mapped.claimed.contains(&arn) && !mapped.own.contains(&arn)
        {
            let change = ResourceChange::Mapping(creation(node_groups(family)));
            diff.before.push(ResourceStep::new("aws-auth", format!("map {arn} in aws-auth"), &arn, change));
        }
        Ok(())
    }

    fn access_entry(
        &self,
        arn: &str,
        family: OsFamily,
        is_new: bool,
    ) -> Result<Option<ResourceStep>, String> {
        let wanted = if family == OsFamily::Windows { WINDOWS_ENTRY } else { LINUX_ENTRY };
        let summary = match self.discovery.access_entries.get(arn) {
            None => format!("give {arn} an access entry of the type {wanted}"),
            // An entry stays tied to the role that it was made for, even if a new role has the same ARN.
            Some(_) if is_new => {
                return Err(format!(
                    "the cluster has an access entry for {arn}, whose role is gone; delete the entry"
                ));
            }
            Some(AccessEntry { kind, .. }) if kind != wanted && kind != WINDOWS_ENTRY => {
                return Err(format!(
                    "the access entry of {arn} has the type {kind}, and these nodes need {wanted}; EKS cannot \
                     change that, so give the group another role"
                ));
            }
            Some(entry) if entry.is_claimed && !entry.is_own => format!("share the access entry of {arn}"),
            Some(_) => return Ok(None),
        };
        Ok(Some(ResourceStep::new(
            "access-entry",
            summary,
            arn,
            ResourceChange::AccessEntry(creation(wanted.into())),
        )))
    }

    /// The question to ask before instances get another role while the cluster cannot be reached. An instance that
    /// cannot join would then pass for healthy.
    fn admission(&self, Identity { role, profile }: &Identity, cause: &str) -> Option<Question> {
        let template = self.discovery.template.state();
        let is_in_use = template.is_some_and(|it| it.default.data["IamInstanceProfile"]["Name"] == **profile);
        if self.discovery.group.own.is_none() || is_in_use {
            return None;
        }
        let text = format!(
            "Does the cluster admit nodes with the new role {}? Map it in aws-auth or give it an access entry first. \
             No node is checked, because {cause}",
            self.role_arn(role)
        );
        Some(Question { step: "admission", text })
    }

    /// Removes what the group made for its instances before it was given another role.
    pub(super) fn remove_former_identity(&self, kept: &Identity, family: OsFamily, steps: &mut StepList) {
        self.dismiss("old-", family, Some(&kept.role), steps);
        let Some((own_role, _)) = &self.discovery.role.own else { return };
        let own_profile = self.discovery.profile.own.as_ref();
        if *own_role != kept.role && own_profile.is_none_or(|(name, _)| *name != kept.profile) {
            self.remove_profile("old-", steps);
            self.remove_role("old-", EC2, steps);
        }
    }

    pub(super) fn remove_identity(&self, steps: &mut StepList) {
        // The operating system only matters to an undo, which a destroy does not have.
        self.dismiss("", OsFamily::AmazonLinux2023, None, steps);
        self.remove_profile("", steps);
        self.remove_role("", EC2, steps);
    }

    /// Gives up the group's entries in `aws-auth` and its access entries, except those of the role `kept`.
    fn dismiss(&self, prefix: &str, family: OsFamily, kept: Option<&str>, steps: &mut StepList) {
        let is_former = |arn: &&String| Some(role_name(arn)) != kept;
        let step = |name, number| match number {
            1 => format!("{prefix}{name}"),
            _ => format!("{prefix}{name}-{number}"),
        };
        for (number, arn) in (1..).zip(self.discovery.mapped.own.iter().filter(is_former)) {
            let summary = format!("take {arn} out of aws-auth, unless something else relies on it");
            let change = ResourceChange::Mapping(removal(node_groups(family)));
            steps.push(ResourceStep::new(&step("aws-auth", number), summary, arn, change));
        }
        let entries =
            self.discovery.access_entries.iter().filter(|(arn, entry)| entry.is_own && is_former(arn));
        for (number, (arn, entry)) in (1..).zip(entries) {
            let summary = format!("delete the access entry of {arn}, unless something else relies on it");
            let change = ResourceChange::AccessEntry(removal(entry.kind.clone()));
            steps.push(ResourceStep::new(&step("access-entry", number), summary, arn, change));
        }
    }

    fn remove_profile(&self, prefix: &str, steps: &mut StepList) {
        let Some((name, roles)) = &self.discovery.profile.own else { return };
        let step = format!("{prefix}instance-profile");
        let change = ResourceChange::Profile(removal(roles.clone()));
        steps.push(ResourceStep::new(&step, format!("delete instance profile {name}"), name, change));
    }
}

fn node_groups(family: OsFamily) -> Vec<String> {
    let windows = (family == OsFamily::Windows).then_some("eks:kube-proxy-windows");
    ["system:bootstrappers", "system:nodes"].into_iter().chain(windows).map(Into::into).collect()
}
