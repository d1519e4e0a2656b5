//! A `NodeGroup` as it is written. A field that is not here is refused by name.

use super::agent::{Cri, Gpu, Kubelet, OperatingSystem};
use crate::{kinds::node_group::definition::NodeType, prelude::*, syntax::forms::Named};
use serde::de::IgnoredAny;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManifestNodeGroup {
    pub api_version: Text,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    #[serde(rename = "metadata")]
    _metadata: IgnoredAny,
    pub spec: ManifestSpec,
    #[serde(rename = "status")]
    _status: Option<IgnoredAny>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestSpec {
    pub node_type: Spanned<NodeType>,
    pub cloud_instances: Option<Spanned<CloudInstances>>,
    pub node_template: Option<ManifestTemplate>,
    pub update: Option<Update>,
    pub disruptions: Option<Disruptions>,
    pub chaos: Option<Spanned<Chaos>>,
    pub cri: Option<Spanned<Cri>>,
    #[serde(rename = "kubelet")]
    _kubelet: Option<Kubelet>,
    #[serde(rename = "operatingSystem")]
    _operating_system: Option<OperatingSystem>,
    #[serde(rename = "gpu")]
    _gpu: Option<Gpu>,
    pub node_drain_timeout_second: Option<Text>,
    pub static_instances: Option<Spanned<StaticInstances>>,
    pub fencing: Option<Fencing>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaticInstances {
    pub count: Option<Text>,
    pub label_selector: Option<LabelSelector>,
}

/// It is for the provider, which picks the hosts.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    #[serde(default)]
    match_labels: BTreeMap<String, String>,
    #[serde(default)]
    match_expressions: Vec<Requirement>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Deserialize, JsonSchema)]
pub struct Fencing {
    pub mode: Spanned<FencingMode>,
    #[serde(rename = "watchdog")]
    #[schemars(with = "Option<Value>")]
    _watchdog: Option<IgnoredAny>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
pub enum FencingMode {
    Disabled,
    Watchdog,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloudInstances {
    pub class_reference: Option<ClassReference>,
    pub min_per_zone: Text,
    pub max_per_zone: Text,
    pub zones: Option<Vec<Text>>,
    pub max_surge_per_zone: Option<Text>,
    pub max_unavailable_per_zone: Option<Text>,
    pub standby: Option<Text>,
    pub standby_holder: Option<StandbyHolder>,
    pub priority: Option<i64>,
    pub quick_shutdown: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ClassReference {
    pub kind: Text,
    pub name: Text,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StandbyHolder {
    pub overprovisioning_rate: Option<Text>,
    /// Deckhouse ignores it too.
    #[serde(rename = "notHeldResources")]
    #[schemars(with = "Option<Value>")]
    _not_held_resources: Option<IgnoredAny>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ManifestTemplate {
    pub labels: Option<Named<String>>,
    pub annotations: Option<Named<String>>,
    pub taints: Option<Vec<ManifestTaint>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ManifestTaint {
    pub key: Text,
    pub value: Option<String>,
    pub effect: Text,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    pub max_concurrent: Option<Text>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disruptions {
    pub approval_mode: Option<Spanned<ManifestMode>>,
    pub automatic: Option<Spanned<Automatic>>,
    pub rolling_update: Option<Spanned<RollingUpdate>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
pub enum ManifestMode {
    Manual,
    Automatic,
    RollingUpdate,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Automatic {
    #[schemars(with = "Option<bool>")]
    pub drain_before_approval: Option<Text>,
    pub windows: Option<Vec<ManifestWindow>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct RollingUpdate {
    pub windows: Option<Vec<ManifestWindow>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct ManifestWindow {
    pub from: Text,
    pub to: Text,
    pub days: Option<Vec<Text>>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Chaos {
    pub mode: Option<ChaosMode>,
    pub period: Option<Text>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
pub enum ChaosMode {
    Disabled,
    DrainAndDelete,
}
