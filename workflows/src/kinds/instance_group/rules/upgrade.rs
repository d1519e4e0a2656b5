//! The `crd` strategy: the custom resource that asks another controller to replace a group's instances.

use crate::{
    kinds::{infrakit::template::render_data, instance_group::definition::CrdStrategy},
    kubernetes::{Resource, is_domain, is_label_value},
    prelude::*,
    syntax::yaml,
};

/// The annotation that names the scaling group which a resource upgrades. instance-manager writes it too.
const SCOPE: &str = "instancemgr.keikoproj.io/upgrade-scope";

/// Leaves room for the suffix in a name of 63 characters, which a controller may use as a label's value.
const LONGEST_STEM: usize = 48;

/// What a template may read. Each value is a name that has been checked, so none can change the resource's structure.
pub struct UpgradeFacts<'a> {
    pub cluster: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub sizes: (u32, u32),
    pub image: &'a str,
    pub scaling_group: &'a str,
    pub template: &'a str,
}

/// A rendered resource, and how to follow it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UpgradeResource {
    /// The strategy that it comes from.
    pub strategy: CrdStrategy,
    /// The resource, whose name lacks its suffix.
    object: Value,
}

/// What the other controller has made of a resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UpgradeProgress {
    /// It has not ended.
    Active,
    /// It has the strategy's `statusSuccessString`.
    Succeeded,
    /// It has the strategy's `statusFailureString`.
    Failed,
}

impl CrdStrategy {
    /// Renders the resource, and checks that the group may ask for it.
    pub(crate) fn render(&self, facts: &UpgradeFacts) -> Result<UpgradeResource, String> {
        let UpgradeFacts { cluster, namespace, name, sizes: (min, max), image, scaling_group, template } =
            facts;
        let group = json!({
            "Name": name,
            "Namespace": namespace,
            "ObjectMeta": {"Name": name, "Namespace": namespace},
            "Spec": {"EKSSpec": {
                "MinSize": min,
                "MaxSize": max,
                "EKSConfiguration": {"EksClusterName": cluster, "Image": image},
            }},
            "Status": {
                "ActiveScalingGroupName": scaling_group,
                "ActiveLaunchTemplateName": template,
                "CurrentMin": min,
                "CurrentMax": max,
            },
        });
        let mut object = parse(&render_data(&self.template, &json!({"InstanceGroup": group}))?)?;
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
        let api_version = text("/apiVersion").unwrap_or_default();
        let is_custom = |(group, version): (&str, &str)| {
            is_domain(group) && is_domain(version) && group.contains('.') && !group.ends_with(".k8s.io")
        };
        if !api_version.split_once('/').is_some_and(is_custom) || text("/kind").is_none() {
            return Err("it needs the `apiVersion` and the `kind` of a custom resource".into());
        }
        let stem = text("/metadata/generateName").or(text("/metadata/name")).unwrap_or_default();
        let stem = stem[..stem.floor_char_boundary(LONGEST_STEM)].trim_end_matches(['-', '.']);
        let target = text("/metadata/namespace").unwrap_or_else(|| "default".into());
        if !is_domain(stem) || !is_domain(&target) || !is_label_value(&target) {
            return Err(
                "it needs a valid `metadata.name` or `metadata.generateName`, and `metadata.namespace`"
                    .into(),
            );
        }
        if self.is_confined && target != *namespace {
            return Err(format!(
                "it is in the namespace `{target}`, and a group's own template may only name `{namespace}`; the \
                 ConfigMap's defaults may name any"
            ));
        }
        let mut annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.insert(SCOPE.into(), json!(scaling_group));
        let labels = object["metadata"]["labels"].take();
        object["metadata"] =
            json!({"name": stem, "namespace": target, "annotations": annotations, "labels": labels});
        Ok(UpgradeResource { strategy: self.clone(), object })
    }
}

fn parse(text: &str) -> Result<Value, String> {
    match &yaml::parse_text(text).map_err(|problem| format!("it is not YAML: {problem}"))?[..] {
        [only] if only.entries().is_some() => only.read().map_err(|problem| problem.to_string()),
        _ => Err("it must be one resource".into()),
    }
}

impl UpgradeResource {
    fn text(&self, pointer: &str) -> &str {
        self.object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    /// Its type and its namespace.
    pub fn resource(&self) -> Resource {
        let namespace = Some(self.text("/metadata/namespace").into());
        Resource {
            api_version: self.text("/apiVersion").into(),
            plural: self.strategy.plural.clone(),
            namespace,
        }
    }

    /// Its kind.
    pub fn kind(&self) -> &str {
        self.text("/kind")
    }

    /// The name of one submission. `series` tells one step's submissions from another's, and `number` counts them.
    pub fn name(&self, series: &str, number: u32) -> String {
        format!("{}-{series}-{number}", self.text("/metadata/name"))
    }

    /// The object to create under this name.
    pub fn named(&self, name: &str) -> Value {
        let mut object = self.object.clone();
        object["metadata"]["name"] = name.into();
        object
    }

    /// True if `found` upgrades the same scaling group.
    pub fn has_scope_of(&self, found: &Value) -> bool {
        found["metadata"]["annotations"][SCOPE] == self.object["metadata"]["annotations"][SCOPE]
    }

    /// The value at the strategy's `statusJSONPath`, and what it means.
    pub fn progress(&self, found: &Value) -> (String, UpgradeProgress) {
        let status = match found.pointer(&self.strategy.status_pointer) {
            Some(Value::String(text)) => text.clone(),
            other => other.map(Value::to_string).unwrap_or_default(),
        };
        let progress = match &status {
            status if status.eq_ignore_ascii_case(&self.strategy.success) => UpgradeProgress::Succeeded,
            status if status.eq_ignore_ascii_case(&self.strategy.failure) => UpgradeProgress::Failed,
            _ => UpgradeProgress::Active,
        };
        (status, progress)
    }
}
