//! Managed node groups and Fargate profiles.

use http::Method;
use rollbook_workflows::kinds::instance_group::resources::{
    Found, Managed, ManagedKind, Names, Owner, Release, Shift,
};

use super::{
    AwsTask,
    converge::{ENDLESS, ErrorRules, Fetch, Observed, OnError::*, Pattern::*, poll_until, retry_write},
};
use crate::{
    aws::{ApiCall, AwsError, Result, Service::Eks, none_if},
    prelude::*,
};

pub const ABSENT: &str = "ResourceNotFoundException";

/// EKS makes one change at a time to a node group, and to all the Fargate profiles of a cluster.
pub const IN_USE: &str = "ResourceInUseException";

const CREATION_RULES: ErrorRules = &[
    (Message("already exists"), Ignore),
    (Code(IN_USE), RetryBusy),
    (Message("Misconfigured PodExecutionRole"), RetryLag),
];

/// The names that the EKS API uses for one kind of resource.
struct ApiNames {
    path: &'static str,
    /// The key of the resource in a reply. With `Name` or `Arn` appended, it is the key of the name or the ARN.
    object: &'static str,
    describe: &'static str,
    create: &'static str,
    delete: &'static str,
}

fn api_names(kind: ManagedKind) -> ApiNames {
    match kind {
        ManagedKind::NodeGroup => ApiNames {
            path: "node-groups",
            object: "nodegroup",
            describe: "DescribeNodegroup",
            create: "CreateNodegroup",
            delete: "DeleteNodegroup",
        },
        ManagedKind::FargateProfile => ApiNames {
            path: "fargate-profiles",
            object: "fargateProfile",
            describe: "DescribeFargateProfile",
            create: "CreateFargateProfile",
            delete: "DeleteFargateProfile",
        },
    }
}

pub fn texts(map: &Value) -> BTreeMap<String, String> {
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
        desired: size("desiredSize"),
        labels: texts(&found["labels"]),
        release: Release { kubernetes: text("version"), image: text("releaseVersion") },
        tags: texts(&found["tags"]).into_iter().filter(|(key, _)| !key.starts_with("aws:")).collect(),
    }
}

/// Joins the messages in a list of issues or errors, with a colon before each.
fn messages(list: &Value, field: &str) -> String {
    let messages = list.as_array().into_iter().flatten().filter_map(|item| item[field].as_str());
    messages.map(|message| format!(": {message}")).collect()
}

fn issues(resource: &Value) -> String {
    messages(&resource["health"]["issues"], "message")
}

/// Returns the entries to set and the keys to remove. `earlier` holds the map as it was planned from, and as
/// it is now.
fn edits(earlier: [&Tags; 2], wanted: &Tags) -> (Tags, BTreeSet<String>) {
    let set = wanted.iter().filter(|(key, value)| earlier.iter().any(|it| it.get(*key) != Some(value)));
    let gone = earlier.iter().flat_map(|it| it.keys()).filter(|key| !wanted.contains_key(*key));
    (set.map(|(key, value)| (key.clone(), value.clone())).collect(), gone.cloned().collect())
}

impl AwsTask<'_> {
    /// An idempotent call to a path under the group's cluster.
    pub(super) fn eks(&self, action: &'static str, method: Method, path: &[&str], input: Value) -> ApiCall {
        let path = [&["clusters", self.request.site.owner.cluster.as_str()], path].concat();
        ApiCall::write(Eks, action, input).idempotent().at(method, &path)
    }

    /// The names in a listing under the group's cluster, from all its pages. A cluster that is gone has none.
    pub(super) async fn list_eks(&self, action: &'static str, path: &str, field: &str) -> Result<Names> {
        let (mut names, mut token) = (Names::new(), Value::Null);
        loop {
            let call = self.eks(action, Method::GET, &[path], json!({"nextToken": token}));
            let page = none_if(ABSENT, self.aws.json(&call).await)?.unwrap_or_default();
            names.extend(
                page[field].as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into),
            );
            match page["nextToken"].as_str() {
                None | Some("") => return Ok(names),
                Some(next) => token = next.into(),
            }
        }
    }

    pub(super) async fn apply_eks(&self, call: ApiCall, rules: ErrorRules) -> Result<Value> {
        Ok(retry_write(&|| Box::pin(self.aws.json(&call)), rules).await?.unwrap_or_default())
    }

    async fn managed(&self, kind: ManagedKind, name: &str) -> Result<Option<Observed<Value>>> {
        let ApiNames { path, object, describe, .. } = api_names(kind);
        let reply =
            none_if(ABSENT, self.aws.json(&self.eks(describe, Method::GET, &[path, name], json!({}))).await)?;
        Ok(reply.map(|reply| reply[object].clone()).map(|found| Observed {
            tags: texts(&found["tags"]),
            is_deleting: found["status"] == "DELETING",
            state: found,
        }))
    }

    /// The resources that may be the group's, by name. A Fargate profile that it has taken over may have any name.
    pub(super) async fn all_managed(&self, kind: ManagedKind) -> Result<Vec<(String, Observed<Value>)>> {
        let mut names = Names::from_iter(self.request.site.owner.names(Some(kind)));
        if kind == ManagedKind::FargateProfile {
            names = self.list_eks("ListFargateProfiles", api_names(kind).path, "fargateProfileNames").await?;
        }
        let mut all = Vec::new();
        for name in names {
            all.extend(self.managed(kind, &name).await?.map(|seen| (name, seen)));
        }
        Ok(all)
    }

    /// Finds the group's own resource. Also returns those without any group's tags that have one of its names, or
    /// exactly these selectors.
    pub(super) async fn find_managed(
        &self,
        kind: ManagedKind,
        selectors: &[Value],
    ) -> Result<(Found<Managed>, Vec<(String, Managed)>)> {
        let owner = &self.request.site.owner;
        let mut all = self.all_managed(kind).await?;
        all.retain(|(_, seen)| !seen.is_deleting || self.request.is_destroying);
        let all = Vec::from_iter(all.into_iter().map(|(name, seen)| (name, seen.tags, state(&seen.state))));
        let selects_alike = |found: &Managed| {
            let found = found.fixed["selectors"].as_array().map_or(&[][..], Vec::as_slice);
            !found.is_empty()
                && found.iter().all(|it| selectors.contains(it))
                && selectors.iter().all(|it| found.contains(it))
        };
        let untagged = all.iter().filter(|(name, tags, found)| {
            !Owner::is_any(tags) && (owner.names(Some(kind)).contains(name) || selects_alike(found))
        });
        let untagged = untagged.map(|(name, _, found)| (name.clone(), found.clone())).collect();
        Ok((owner.sort(all).map_err(AwsError::failed)?, untagged))
    }

    /// Gives a resource the group's tags, or takes them off.
    pub(super) async fn change_ownership(&self, kind: ManagedKind, name: &str, is_owned: bool) -> Result<()> {
        let owner = &self.request.site.owner;
        let seen = self
            .managed(kind, name)
            .await?
            .filter(|seen| owner.owns(&seen.tags) || !Owner::is_any(&seen.tags));
        let arn =
            seen.as_ref().and_then(|seen| seen.state[format!("{}Arn", api_names(kind).object)].as_str());
        match (arn, is_owned) {
            (Some(arn), true) => self.edit_tags(arn, owner.tags.clone(), Names::new()).await,
            (Some(arn), false) => {
                self.edit_tags(arn, Tags::new(), owner.tags.keys().cloned().collect()).await
            }
            (None, true) => Err(format!("{kind} {name} is gone, or has become another group's").into()),
            (None, false) => Ok(()),
        }
    }

    pub(super) async fn active(&self, kind: ManagedKind, name: &str) -> Result<()> {
        let found = self.managed(kind, name).await?.map(|seen| seen.state).unwrap_or_default();
        match found["status"].as_str().unwrap_or("not there") {
            "ACTIVE" => Ok(()),
            status => Err(format!("{kind} {name} is {status}{}", issues(&found)).into()),
        }
    }

    pub(super) async fn change_managed(
        &self,
        kind: ManagedKind,
        name: &str,
        shift: &Shift<Option<Managed>>,
    ) -> Result<()> {
        let fetch: Fetch<_> = &|| Box::pin(self.managed(kind, name));
        let (resource, api) = (self.resource(format!("{kind} {name}"), fetch), api_names(kind));
        match (&shift.from, &shift.to) {
            (_, None) => {
                if resource.before_removal().await?.is_none() {
                    return Ok(());
                }
                let delete = self.eks(api.delete, Method::DELETE, &[api.path, name], json!({}));
                self.apply_eks(delete, &[(Code(ABSENT), Ignore), (Code(IN_USE), RetryBusy)]).await?;
                let has_failed = |seen: &Observed<Value>| seen.state["status"] == "DELETE_FAILED";
                let left = poll_until(ENDLESS, fetch, |seen| seen.as_ref().is_none_or(has_failed)).await?;
                let Some(seen) = left else { return Ok(()) };
                Err(format!("EKS could not delete {kind} {name}{}", issues(&seen.state)).into())
            }
            (None, Some(wanted)) => {
                let mut input = wanted.fixed.clone();
                input[format!("{}Name", api.object)] = name.into();
                input["tags"] = json!(wanted.tags);
                input["clientRequestToken"] = self.token("creation").into();
                if let Some((min, max)) = wanted.sizes {
                    input["scalingConfig"] = json!({"minSize": min, "maxSize": max, "desiredSize": min});
                    input["labels"] = json!(wanted.labels);
                    input["version"] = json!(wanted.release.kubernetes);
                    input["releaseVersion"] = json!(wanted.release.image);
                }
                let create = self.eks(api.create, Method::POST, &[api.path], input);
                let creation = async { self.apply_eks(create, CREATION_RULES).await.map(drop) };
                resource.create(Box::pin(creation)).await
            }
            (Some(former), Some(wanted)) => {
                let found = resource.existing().await?;
                let seen = state(&found);
                self.configure(name, [former, &seen], wanted).await?;
                let arn = found[format!("{}Arn", api.object)].as_str().unwrap_or_default();
                let (set, gone) = edits([&former.tags, &seen.tags], &wanted.tags);
                self.edit_tags(arn, set, gone).await
            }
        }
    }

    async fn configure(&self, name: &str, earlier: [&Managed; 2], wanted: &Managed) -> Result<()> {
        let (set, gone) = edits(earlier.map(|it| &it.labels), &wanted.labels);
        let sizes = if earlier.iter().all(|it| it.sizes == wanted.sizes) { None } else { wanted.sizes };
        if sizes.is_none() && set.is_empty() && gone.is_empty() {
            return Ok(());
        }
        let present = earlier[1].desired.unwrap_or_default();
        if let Some((_, max)) =
            sizes.filter(|(_, max)| present > wanted.desired.unwrap_or_default().max(*max))
        {
            return Err(format!(
                "node group {name} has grown to {present} nodes, and a maxSize of {max} would make EKS \
                 terminate {} of them; cancel this run and start one with that size, which asks first",
                present - max
            )
            .into());
        }
        let scaling = sizes.map(|(min, max)| {
            // The autoscaler owns the desired size, so it is sent only if the new bounds would exclude it.
            let desired = Some(present.max(min).min(max)).filter(|desired| *desired != present);
            json!({"minSize": min, "maxSize": max, "desiredSize": desired})
        });
        let (set, gone) = (Some(set).filter(|it| !it.is_empty()), Some(gone).filter(|it| !it.is_empty()));
        let has_labels = set.is_some() || gone.is_some();
        let labels = has_labels.then_some(json!({"addOrUpdateLabels": set, "removeLabels": gone}));
        let input = json!({"scalingConfig": scaling, "labels": labels});
        self.update(name, "UpdateNodegroupConfig", "update-config", input).await
    }

    pub(super) async fn edit_tags(&self, arn: &str, set: Tags, gone: Names) -> Result<()> {
        let call = |action, method, input| {
            ApiCall::write(Eks, action, input).idempotent().at(method, &["tags", arn])
        };
        for key in gone {
            self.aws.json(&call("UntagResource", Method::DELETE, json!({"tagKeys": key}))).await?;
        }
        if !set.is_empty() {
            self.aws.json(&call("TagResource", Method::POST, json!({"tags": set}))).await?;
        }
        Ok(())
    }

    pub(super) async fn change_release(&self, name: &str, release: &Release) -> Result<()> {
        let fetch: Fetch<_> = &|| Box::pin(self.managed(ManagedKind::NodeGroup, name));
        poll_until(ENDLESS, fetch, |seen| seen.as_ref().is_none_or(|it| it.state["status"] != "UPDATING"))
            .await?;
        let found = self.resource(format!("node group {name}"), fetch).existing().await?;
        if release.is_met_by(&state(&found).release) {
            return Ok(());
        }
        // Without a version, EKS would also move the nodes to the cluster's.
        let version = release.kubernetes.as_deref().or(found["version"].as_str());
        let input = json!({"version": version, "releaseVersion": release.image});
        self.update(name, "UpdateNodegroupVersion", "update-version", input).await
    }

    /// Starts an update of a node group, and waits for the update to end.
    async fn update(&self, name: &str, action: &'static str, path: &str, mut input: Value) -> Result<()> {
        // With an earlier attempt's token, EKS would only return that attempt's failure.
        input["clientRequestToken"] = self.token(&format!("{path} {}", self.request.attempt)).into();
        let start = self.eks(action, Method::POST, &["node-groups", name, path], input);
        let mut reply = self.apply_eks(start, &[(Code(IN_USE), RetryBusy)]).await?;
        let is_over = |reply: &Value| reply["update"]["status"] != "InProgress";
        if !is_over(&reply) {
            let id = reply["update"]["id"].as_str().unwrap_or_default();
            let describe =
                self.eks("DescribeUpdate", Method::GET, &["updates", id], json!({"nodegroupName": name}));
            reply = poll_until(ENDLESS, &|| Box::pin(self.aws.json(&describe)), is_over).await?;
        }
        match reply["update"]["status"].as_str() {
            Some(status @ ("Failed" | "Cancelled")) => {
                let errors = messages(&reply["update"]["errors"], "errorMessage");
                Err(format!("eks:{action}: the update of node group {name} is {status}{errors}").into())
            }
            _ => Ok(()),
        }
    }
}
