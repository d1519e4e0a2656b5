//! The comparison for `eks-managed` and `eks-fargate`.

use super::{Comparer, Question, differing, removal};
use crate::{
    kinds::instance_group::{definition::*, resources::*},
    prelude::*,
};

const FARGATE: &str = "eks-fargate-pods.amazonaws.com";
const FARGATE_POLICY: &str = "AmazonEKSFargatePodExecutionRolePolicy";

impl Comparer<'_> {
    pub(super) fn node_group(&self, group: &EksManaged) -> Result<ResourceDiff, String> {
        let (mut diff, found) = self.take_over(ManagedKind::NodeGroup)?;
        let desired = found.as_ref().and_then(|found| found.desired);
        let wanted = Managed { desired, ..self.wanted_node_group(group, &diff.name) };
        if let Some(size) = desired.filter(|size| *size > group.max_size) {
            let text = format!(
                "Lower the maxSize of node group {}? EKS then terminates {} of its {size} nodes itself, and \
                 ignores disruption budgets",
                diff.name,
                size - group.max_size
            );
            diff.questions.push(Question { step: "scale-in", text });
        }
        let release = wanted.release.clone();
        let is_outdated = found.as_ref().is_some_and(|found| !release.is_met_by(&found.release));
        managed(ManagedKind::NodeGroup, found, wanted, &mut diff)?;
        if is_outdated {
            diff.is_locked = self.def.locks_upgrades;
            if diff.is_locked {
                diff.left_out.push("the nodes keep their version, because lock-upgrades is set".into());
            } else {
                let summary = format!("have EKS replace the nodes of node group {}", diff.name);
                diff.before.push(ResourceStep::new(
                    "upgrade",
                    summary,
                    &diff.name,
                    ResourceChange::Release(release),
                ));
            }
        }
        Ok(diff)
    }

    pub(super) fn fargate_profile(&self, profile: &EksFargate) -> Result<ResourceDiff, String> {
        let (mut diff, found) = self.take_over(ManagedKind::FargateProfile)?;
        let present = found.as_ref().and_then(|found| found.fixed["podExecutionRoleArn"].as_str());
        let is_own = |arn: &&str| self.iam_names().iter().any(|name| name == role_name(arn));
        // A profile that was taken over keeps the role that it came with, since EKS cannot change that.
        let role = match profile.pod_execution_role.as_deref().or(present.filter(|arn| !is_own(arn))) {
            Some(arn) => arn.to_owned(),
            None => self.role_arn(&self.role(FARGATE, &[FARGATE_POLICY.into()], &mut diff.before)?),
        };
        let wanted = self.wanted_fargate_profile(profile, &diff.name, &role);
        managed(ManagedKind::FargateProfile, found, wanted, &mut diff)?;
        Ok(diff)
    }

    /// Returns the group's resource, if it has one. One that no group has tagged becomes the group's once a person agrees.
    fn take_over(&self, kind: ManagedKind) -> Result<(ResourceDiff, Option<Managed>), String> {
        let Discovery { managed, untagged, .. } = self.discovery;
        let name = match (&managed.own, &untagged[..]) {
            (Some(_), _) | (None, []) => {
                managed.sole_name(&kind.to_string(), self.owner.names(Some(kind)))?
            }
            (None, [(name, _)]) => name.clone(),
            (None, several) => {
                let names = some_of(several.iter().map(|(name, _)| name));
                return Err(format!("each of {names} may be this group's {kind}; delete all but one"));
            }
        };
        let adopted = untagged.first().filter(|_| managed.own.is_none());
        let mut found = managed.state().or(adopted.map(|(_, state)| state)).cloned();
        let mut diff = ResourceDiff::new(&name, found.is_some());
        if let (Some(_), Some(found)) = (adopted, &mut found) {
            found.tags.extend(self.owner.tags.clone());
            let text = format!(
                "Take over {kind} {name}, which no group has tagged? Stop instance-manager first, or \
                 whatever else manages it"
            );
            diff.questions.push(Question { step: "takeover", text });
            let change = ResourceChange::Ownership(kind, Shift { from: false, to: true });
            diff.before.push(ResourceStep::new(
                "tags",
                format!("give {kind} {name} this group's tags"),
                &name,
                change,
            ));
        }
        Ok((ResourceDiff { readiness: Some(AwsOperation::Active(kind, name)), ..diff }, found))
    }

    pub(super) fn remove_managed(&self, kind: ManagedKind) -> ResourceDiff {
        let mut diff = ResourceDiff::for_removal(&self.discovery.managed);
        if let Some((name, found)) = &self.discovery.managed.own {
            let harm = match found.desired {
                Some(size) => {
                    format!("EKS drains its {size} nodes, and kills the pods that remain after a few minutes")
                }
                None => "EKS deletes the pods that run under it".into(),
            };
            let change = ResourceChange::Managed(kind, removal(found.clone()));
            diff.before.push(ResourceStep::new(
                step(kind),
                format!("delete {kind} {name}: {harm}"),
                name,
                change,
            ));
        } else {
            diff.remains.extend(self.discovery.untagged.iter().map(|(name, _)| {
                format!(
                    "{kind} {name} remains, because it lacks this group's tags; `rollbook run` takes it over"
                )
            }));
        }
        self.remove_role("", FARGATE, &mut diff.before);
        diff
    }
}

fn managed(
    kind: ManagedKind,
    from: Option<Managed>,
    wanted: Managed,
    diff: &mut ResourceDiff,
) -> Result<(), String> {
    let name = &diff.name;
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
            let lost = [("label", &found.labels, &wanted.labels), ("tag", &found.tags, &wanted.tags)];
            let lost = lost.into_iter().flat_map(|(what, found, wanted)| {
                found
                    .keys()
                    .filter(|key| !wanted.contains_key(*key))
                    .map(move |key| format!("; remove the {what} {key}"))
            });
            parts.map(|parts| format!("update {kind} {name}: {parts}{}", String::from_iter(lost)))
        }
    };
    let change = ResourceChange::Managed(kind, Shift { from, to: Some(wanted) });
    diff.before.extend(summary.map(|summary| ResourceStep::new(step(kind), summary, name, change)));
    Ok(())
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
