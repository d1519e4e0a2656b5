//! The comparison for `eks-managed` and `eks-fargate`.

use super::{Comparer, differing, removal, step_for};
use crate::{
    kinds::instance_group::{definition::*, resources::*},
    prelude::*,
};

const FARGATE: &str = "eks-fargate-pods.amazonaws.com";
const FARGATE_POLICY: &str = "AmazonEKSFargatePodExecutionRolePolicy";

impl Comparer<'_> {
    pub(super) fn node_group(&self, group: &EksManaged) -> Result<ResourceDiff, String> {
        let mut diff = self.named(ManagedKind::NodeGroup)?;
        let wanted = self.wanted_node_group(group, &diff.name);
        let release = wanted.release.clone();
        self.managed(ManagedKind::NodeGroup, wanted, &mut diff)?;
        if self.discovery.managed.state().is_some_and(|found| !release.is_met_by(&found.release)) {
            diff.is_locked = self.def.locks_upgrades;
            if diff.is_locked {
                diff.left_out.push("the nodes keep their version, because lock-upgrades is set".into());
            } else {
                let summary = format!("have EKS replace the nodes of node group {}", diff.name);
                diff.before.push(step_for("upgrade", summary, &diff.name, ResourceChange::Release(release)));
            }
        }
        Ok(diff)
    }

    pub(super) fn fargate_profile(&self, profile: &EksFargate) -> Result<ResourceDiff, String> {
        let mut diff = self.named(ManagedKind::FargateProfile)?;
        let role = match &profile.pod_execution_role {
            Some(arn) => arn.clone(),
            None => self.role_arn(&self.role(FARGATE, &[FARGATE_POLICY.into()], &mut diff.before)?),
        };
        let wanted = self.wanted_fargate_profile(profile, &diff.name, &role);
        self.managed(ManagedKind::FargateProfile, wanted, &mut diff)?;
        Ok(diff)
    }

    fn named(&self, kind: ManagedKind) -> Result<ResourceDiff, String> {
        let name = self.discovery.managed.sole_name(&kind.to_string(), self.owner.names(Some(kind)))?;
        let diff = ResourceDiff::new(&name, self.discovery.managed.own.is_some());
        Ok(ResourceDiff { readiness: Some(AwsOperation::Active(kind, name)), ..diff })
    }

    fn managed(&self, kind: ManagedKind, wanted: Managed, diff: &mut ResourceDiff) -> Result<(), String> {
        let (name, from) = (&diff.name, self.discovery.managed.state().cloned());
        let summary = match &from {
            None => Some(format!("create {kind} {name}")),
            Some(found) => {
                let mut fixed = wanted.fixed.as_object().into_iter().flatten();
                if let Some((field, value)) =
                    fixed.find(|(key, it)| !it.is_null() && !is_same(&found.fixed[*key], it))
                {
                    return Err(format!(
                        "EKS cannot change {field} of {kind} {name} from {} to {value}; define another group, and destroy this one",
                        found.fixed[field]
                    ));
                }
                let parts = differing([
                    ("sizes", found.sizes != wanted.sizes),
                    ("labels", found.labels != wanted.labels),
                    ("tags", found.tags != wanted.tags),
                ]);
                parts.map(|parts| format!("update {kind} {name}: {parts}"))
            }
        };
        let change = ResourceChange::Managed(kind, Shift { from, to: Some(wanted) });
        diff.before.extend(summary.map(|summary| step_for(step(kind), summary, name, change)));
        Ok(())
    }

    pub(super) fn remove_managed(&self, kind: ManagedKind) -> ResourceDiff {
        let mut diff = ResourceDiff::for_removal(&self.discovery.managed);
        if let Some((name, found)) = &self.discovery.managed.own {
            let change = ResourceChange::Managed(kind, removal(found.clone()));

            diff.before.push(step_for(step(kind), format!("delete {kind} {name}"), name, change));
        }
        self.remove_role("", FARGATE, &mut diff.before);
        diff
    }
}

fn step(kind: ManagedKind) -> &'static str {
    if kind == ManagedKind::NodeGroup { "node-group" } else { "fargate-profile" }
}

/// EKS does not promise to keep the order of a list.
fn is_same(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (Value::Array(found), Value::Array(wanted)) => {
            found.iter().all(|it| wanted.contains(it)) && wanted.iter().all(|it| found.contains(it))
        }
        _ => found == wanted,
    }
}
