//! A group as discovery finds it between runs, which the controller reports and acts on.

use super::{
    definition::*,
    resources::{AwsOperation, Discovery, ManagedKind, compare},
};

/// What a plan has found of a group.
#[derive(Debug, Clone, Default)]
pub struct Observation {
    /// The name of its scaling group, node group or Fargate profile, if that exists.
    pub name: Option<String>,
    /// Its fewest instances and its most, if it has sizes.
    pub sizes: Option<(u32, u32)>,
    /// The name of its launch template, and the number of the default version.
    pub template: Option<(String, u64)>,
    /// The ARN of its nodes' role.
    pub role: Option<String>,
    /// What differs from its definition, in words. What is only left to be cleaned up is not among that.
    pub drift: Vec<String>,
    /// True if a run would end instances.
    pub ends_instances: bool,
    /// True if it has outdated instances that are to stay.
    pub is_locked: bool,
    /// Why not all of it is in service, if it has no drift and is not.
    pub unready: Option<String>,
}

impl Observation {
    /// Also returns the poll that says whether the group is in service.
    pub(super) fn new(def: &Provisioning, found: &Discovery) -> Result<(Self, AwsOperation), String> {
        let mut diff = compare(def, found, false)?;
        diff.cleanup.clear();
        let own_role = || {
            let (name, account) = (&found.role.own.as_ref()?.0, &found.account.as_ref()?.id);
            Some(format!("arn:{}:iam::{account}:role/{name}", found.partition))
        };
        let (name, scaling_sizes) =
            (diff.name.clone(), found.group.state().map(|group| group.settings.sizes));
        let (role, poll) = match &def.provisioner {
            Provisioner::Eks(_) => (found.given_role.clone().or_else(own_role), AwsOperation::Ready(name)),
            Provisioner::Managed(it) => {
                (Some(it.node_role.clone()), AwsOperation::Active(ManagedKind::NodeGroup, name))
            }
            Provisioner::Fargate(_) => (None, AwsOperation::Active(ManagedKind::FargateProfile, name)),
        };
        let upgrades_by_eks = diff.before.iter().chain(&diff.after).any(|step| step.change.replaces_nodes());
        let waits_for_nodes = matches!(def.provisioner, Provisioner::Eks(_)) && !def.no_cluster;
        let unchecked = found.unreached.as_ref().filter(|_| waits_for_nodes && diff.summaries().is_empty());
        let observation = Self {
            name: diff.exists.then(|| diff.name.clone()),
            sizes: scaling_sizes.or_else(|| found.managed.state()?.sizes),
            template: found
                .template
                .own
                .as_ref()
                .and_then(|(name, it)| Some((name.clone(), it.default.numbers?.0))),
            role,
            drift: diff.summaries(),
            ends_instances: upgrades_by_eks
                || diff.shrink.is_some()
                || diff.upgrade.is_some_and(|it| it.outdated > 0),
            is_locked: diff.is_locked,
            unready: unchecked.map(|cause| format!("its nodes cannot be checked, because {cause}")),
        };
        Ok((observation, poll))
    }
}
