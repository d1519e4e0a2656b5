//! Managed node groups and Fargate profiles.

use std::collections::BTreeMap;

use http::Method;
use rollbook_workflows::kinds::instance_group::resources::{Found, Managed, ManagedKind, Release, Shift};
use serde_json::{Value, json};

use super::{
    Session,
    converge::{ENDLESS, Look, Refusal, Refusals, Seen, insist, watch},
};
use crate::aws::{Answer, Call, Fault, Service::Eks, unless};

pub const ABSENT: &str = "ResourceNotFoundException";

/// EKS makes one change at a time to a node group, and to all the Fargate profiles of a cluster.
const IN_USE: &str = "ResourceInUseException";

const OF_CREATION: Refusals = &[
    ("already exists", Refusal::Needless),
    (IN_USE, Refusal::Busy),
    ("Misconfigured PodExecutionRole", Refusal::Early),
];

/// How the API speaks of a kind.
struct Words {
    path: &'static str,
    object: &'static str,
    name: &'static str,
    arn: &'static str,
    describe: &'static str,
    create: &'static str,
    delete: &'static str,
}

fn words(kind: ManagedKind) -> Words {
    match kind {
        ManagedKind::NodeGroup => Words {
            path: "node-groups",
            object: "nodegroup",
            name: "nodegroupName",
            arn: "nodegroupArn",
            describe: "DescribeNodegroup",
            create: "CreateNodegroup",
            delete: "DeleteNodegroup",
        },
        ManagedKind::FargateProfile => Words {
            path: "fargate-profiles",
            object: "fargateProfile",
            name: "fargateProfileName",
            arn: "fargateProfileArn",
            describe: "DescribeFargateProfile",
            create: "CreateFargateProfile",
            delete: "DeleteFargateProfile",
        },
    }
}

fn texts(map: &Value) -> BTreeMap<String, String> {
    let entries = map.as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect()
}

fn sorted(list: &Value) -> Option<Vec<&str>> {
    let mut ids: Vec<&str> = list.as_array()?.iter().filter_map(Value::as_str).collect();
    ids.sort_unstable();
    (!ids.is_empty()).then_some(ids)
}

fn state(found: &Value) -> Managed {
    let size = |name: &str| found["scalingConfig"][name].as_u64()?.try_into().ok();
    let text = |name: &str| found[name].as_str().map(Into::into);
    let selector = |it: &Value| json!({"namespace": it["namespace"], "labels": texts(&it["labels"])});
    let access = &found["remoteAccess"];
    let mut fixed = json!({
        "subnets": sorted(&found["subnets"]),
        "selectors": found["selectors"].as_array().map(|all| all.iter().map(selector).collect::<Value>()),
        "remoteAccess": {"ec2SshKey": access["ec2SshKey"], "sourceSecurityGroups": sorted(&access["sourceSecurityGroups"])},
    });
    for field in ["nodeRole", "instanceTypes", "diskSize", "amiType", "podExecutionRoleArn"] {
        fixed[field] = found[field].clone();
    }
    Managed {
        fixed,
        sizes: size("minSize").zip(size("maxSize")),
        labels: texts(&found["labels"]),
        release: Release { kubernetes: text("version"), image: text("releaseVersion") },
        tags: texts(&found["tags"]).into_iter().filter(|(key, _)| !key.starts_with("aws:")).collect(),
    }
}

/// The messages of a list of issues or errors, each after a colon.
fn remarks(list: &Value, field: &str) -> String {
    let remarks = list.as_array().into_iter().flatten().filter_map(|item| item[field].as_str());
    remarks.map(|remark| format!(": {remark}")).collect()
}

/// What to set and what to take away, for a map that was and is as `earlier` says.
fn edits<'a>(
    earlier: [&'a BTreeMap<String, String>; 2],
    wanted: &'a BTreeMap<String, String>,
) -> (BTreeMap<&'a String, &'a String>, Vec<&'a String>) {
    let set = wanted.iter().filter(|(key, value)| earlier.iter().any(|it| it.get(*key) != Some(value)));
    let gone = earlier.iter().flat_map(|it| it.keys()).filter(|key| !wanted.contains_key(*key));
    (set.collect(), Vec::from_iter(gone.collect::<std::collections::BTreeSet<_>>()))
}

impl Session<'_> {
    /// A write below the group's cluster.
    fn eks(&self, action: &'static str, method: Method, path: &[&str], input: Value) -> Call {
        let path = [&["clusters", self.request.site.owner.cluster.as_str()], path].concat();
        Call::write(Eks, action, input).idempotent().at(method, &path)
    }

    async fn insist_on_eks(&self, call: Call, refusals: Refusals) -> Answer<Value> {
        Ok(insist(&|| Box::pin(self.aws.json(&call)), refusals).await?.unwrap_or_default())
    }

    async fn managed(&self, kind: ManagedKind, name: &str) -> Answer<Option<Seen<Value>>> {
        let Words { path, object, describe, .. } = words(kind);
        let reply =
            unless(ABSENT, self.aws.json(&self.eks(describe, Method::GET, &[path, name], json!({}))).await)?;
        Ok(reply.map(|reply| reply[object].clone()).map(|found| Seen {
            tags: texts(&found["tags"]),
            is_leaving: found["status"] == "DELETING",
            state: found,
        }))
    }

    pub(super) async fn find_managed(&self, kind: ManagedKind) -> Answer<Found<Managed>> {
        let (owner, mut all) = (&self.request.site.owner, Vec::new());
        for name in owner.names(Some(kind)) {
            let seen =
                self.managed(kind, &name).await?.filter(|it| !it.is_leaving || self.request.is_destroying);
            all.extend(seen.map(|seen| (name, seen.tags, state(&seen.state))));
        }
        owner.sort(all).map_err(Fault::failed)
    }

    pub(super) async fn active(&self, kind: ManagedKind, name: &str) -> Answer<()> {
        let found = self.managed(kind, name).await?.map(|seen| seen.state).unwrap_or_default();
        match found["status"].as_str().unwrap_or("not there") {
            "ACTIVE" => Ok(()),
            status => Err(Fault::failed(format!(
                "{kind} {name} is {status}{}",
                remarks(&found["health"]["issues"], "message")
            ))),
        }
    }

    pub(super) async fn change_managed(
        &self,
        kind: ManagedKind,
        name: &str,
        shift: &Shift<Option<Managed>>,
    ) -> Answer<()> {
        let look: Look<_> = &|| Box::pin(self.managed(kind, name));
        let (resource, words) = (self.resource(format!("{kind} {name}"), look), words(kind));
        match (&shift.from, &shift.to) {
            (_, None) => {
                if resource.before_removal().await?.is_none() {
                    return Ok(());
                }
                let delete = self.eks(words.delete, Method::DELETE, &[words.path, name], json!({}));
                self.insist_on_eks(delete, &[(ABSENT, Refusal::Needless), (IN_USE, Refusal::Busy)]).await?;
                let has_failed = |seen: &Seen<Value>| seen.state["status"] == "DELETE_FAILED";
                match watch(ENDLESS, look, |seen| seen.as_ref().is_none_or(has_failed)).await? {
                    Some(seen) => {
                        let issues = remarks(&seen.state["health"]["issues"], "message");
                        Err(Fault::failed(format!("EKS could not delete {kind} {name}{issues}")))
                    }
                    None => Ok(()),
                }
            }
            (None, Some(wanted)) => {
                let mut input = wanted.fixed.clone();
                (input[words.name], input["tags"]) = (name.into(), json!(wanted.tags));
                input["clientRequestToken"] = self.token("creation").into();
                if let Some((min, max)) = wanted.sizes {
                    input["scalingConfig"] = json!({"minSize": min, "maxSize": max, "desiredSize": min});
                    input["labels"] = json!(wanted.labels);
                    input["version"] = json!(wanted.release.kubernetes);
                    input["releaseVersion"] = json!(wanted.release.image);
                }
                let create = self.eks(words.create, Method::POST, &[words.path], input);
                resource
                    .create(Box::pin(async { self.insist_on_eks(create, OF_CREATION).await.map(drop) }))
                    .await
            }
            (Some(former), Some(wanted)) => {
                let found = resource.existing().await?;
                let seen = state(&found);
                self.configure(name, &found, [former, &seen], wanted).await?;
                self.retag(found[words.arn].as_str().unwrap_or_default(), [former, &seen], wanted).await
            }
        }
    }

    async fn configure(
        &self,
        name: &str,
        found: &Value,
        earlier: [&Managed; 2],
        wanted: &Managed,
    ) -> Answer<()> {
        let (set, gone) = edits(earlier.map(|it| &it.labels), &wanted.labels);
        let sizes = wanted.sizes.filter(|_| earlier.iter().any(|it| it.sizes != wanted.sizes));
        if sizes.is_none() && set.is_empty() && gone.is_empty() {
            return Ok(());
        }
        let scaling = sizes.map(|(min, max)| {
            // The desired size is the autoscaler's, and is only named where EKS would refuse the present one.
            let present = found["scalingConfig"]["desiredSize"].as_u64().unwrap_or_default();
            let desired = Some(present.max(min.into()).min(max.into())).filter(|desired| *desired != present);
            json!({"minSize": min, "maxSize": max, "desiredSize": desired})
        });
        let (set, gone) = (Some(set).filter(|it| !it.is_empty()), Some(gone).filter(|it| !it.is_empty()));
        let labels = (set.is_some() || gone.is_some())
            .then(|| json!({"addOrUpdateLabels": set, "removeLabels": gone}));
        let input = json!({"scalingConfig": scaling, "labels": labels});
        self.update(name, "UpdateNodegroupConfig", "update-config", input).await
    }

    async fn retag(&self, arn: &str, earlier: [&Managed; 2], wanted: &Managed) -> Answer<()> {
        let (set, gone) = edits(earlier.map(|it| &it.tags), &wanted.tags);
        let call =
            |action, method, input| Call::write(Eks, action, input).idempotent().at(method, &["tags", arn]);
        for key in gone {
            self.aws.json(&call("UntagResource", Method::DELETE, json!({"tagKeys": key}))).await?;
        }
        if !set.is_empty() {
            self.aws.json(&call("TagResource", Method::POST, json!({"tags": set}))).await?;
        }
        Ok(())
    }

    pub(super) async fn change_release(&self, name: &str, release: &Release) -> Answer<()> {
        let look: Look<_> = &|| Box::pin(self.managed(ManagedKind::NodeGroup, name));
        watch(ENDLESS, look, |seen| seen.as_ref().is_none_or(|it| it.state["status"] != "UPDATING")).await?;
        if release
            .is_met_by(&state(&self.resource(format!("node group {name}"), look).existing().await?).release)
        {
            return Ok(());
        }
        let input = json!({"version": release.kubernetes, "releaseVersion": release.image});
        self.update(name, "UpdateNodegroupVersion", "update-version", input).await
    }

    /// Starts an update of a node group, and waits for its end.
    async fn update(&self, name: &str, action: &'static str, path: &str, mut input: Value) -> Answer<()> {
        // With an earlier attempt's token, EKS would only give back that attempt's failure.
        input["clientRequestToken"] = self.token(&format!("{path} {}", self.request.attempt)).into();
        let start = self.eks(action, Method::POST, &["node-groups", name, path], input);
        let mut reply = self.insist_on_eks(start, &[(IN_USE, Refusal::Busy)]).await?;
        let is_over = |reply: &Value| reply["update"]["status"] != "InProgress";
        if !is_over(&reply) {
            let id = reply["update"]["id"].as_str().unwrap_or_default();
            let describe =
                self.eks("DescribeUpdate", Method::GET, &["updates", id], json!({"nodegroupName": name}));
            reply = watch(ENDLESS, &|| Box::pin(self.aws.json(&describe)), is_over).await?;
        }
        match reply["update"]["status"].as_str() {
            Some(status @ ("Failed" | "Cancelled")) => {
                let errors = remarks(&reply["update"]["errors"], "errorMessage");
                Err(Fault::failed(format!(
                    "eks:{action}: the update of node group {name} is {status}{errors}"
                )))
            }
            _ => Ok(()),
        }
    }
}
