//! The comparison for `eks-managed` and `eks-fargate`.

use serde_json::Value;

use super::{Sides, differing, item, removal};
use crate::kinds::instance_group::{
    definition::{EksFargate, EksManaged},
    resources::{AwsOperation, Managed, ManagedKind, ResourceChange, ResourceDifference, Shift, wanted},
};

const FARGATE: &str = "eks-fargate-pods.amazonaws.com";
const FARGATE_POLICY: &str = "AmazonEKSFargatePodExecutionRolePolicy";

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

impl Sides<'_> {
    pub(super) fn node_group(&self, group: &EksManaged) -> Result<ResourceDifference, String> {
        let mut all = self.named(ManagedKind::NodeGroup)?;
        let wanted = wanted::node_group(self.def, group, self.survey, &all.name);
        let release = wanted.release.clone();
        self.managed(ManagedKind::NodeGroup, wanted, &mut all)?;
        if self.survey.managed.state().is_some_and(|found| !release.is_met_by(&found.release)) {
            all.is_locked = self.def.locks_upgrades;
            if all.is_locked {
                all.left_out.push("the nodes keep their version, because lock-upgrades is set".into());
            } else {
                let said = format!("have EKS replace the nodes of node group {}", all.name);
                all.first.push(item("upgrade", said, &all.name, ResourceChange::Release(release)));
            }
        }
        Ok(all)
    }

    pub(super) fn fargate_profile(&self, profile: &EksFargate) -> Result<ResourceDifference, String> {
        let mut all = self.named(ManagedKind::FargateProfile)?;
        let role = match &profile.pod_execution_role {
            Some(arn) => arn.clone(),
            None => self.role_arn(&self.role(FARGATE, &[FARGATE_POLICY.into()], &mut all.first)?),
        };
        let wanted = wanted::fargate_profile(self.def, profile, self.survey, &all.name, &role);
        self.managed(ManagedKind::FargateProfile, wanted, &mut all)?;
        Ok(all)
    }

    fn named(&self, kind: ManagedKind) -> Result<ResourceDifference, String> {
        let name = self.survey.managed.sole_name(&kind.to_string(), self.owner.names(Some(kind)))?;
        let (exists, readiness) =
            (self.survey.managed.own.is_some(), Some(AwsOperation::Active(kind, name.clone())));
        Ok(ResourceDifference { name, exists, readiness, ..ResourceDifference::default() })
    }

    fn managed(
        &self,
        kind: ManagedKind,
        wanted: Managed,
        all: &mut ResourceDifference,
    ) -> Result<(), String> {
        let (name, from) = (&all.name, self.survey.managed.state().cloned());
        let said = match &from {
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
        all.first.extend(said.map(|said| item(step(kind), said, name, change)));
        Ok(())
    }

    pub(super) fn remove_managed(&self, kind: ManagedKind) -> ResourceDifference {
        let mut all =
            ResourceDifference { exists: self.survey.managed.own.is_some(), ..ResourceDifference::default() };
        if let Some((name, found)) = &self.survey.managed.own {
            let change = ResourceChange::Managed(kind, removal(found.clone()));
            all.name.clone_from(name);
            all.first.push(item(step(kind), format!("delete {kind} {name}"), name, change));
        }
        self.remove_role("", FARGATE, &mut all.first);
        all
    }
}
