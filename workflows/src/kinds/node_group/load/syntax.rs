//! A `NodeGroup` as it is written. A field that is not here is refused by name.

use serde::de::IgnoredAny;
use serde_json::Map;

use crate::{kinds::node_group::definition::NodeType, prelude::*, syntax::forms::Named};

/// A field that is known, and refused with a reason.
pub type Unsupported = Option<Spanned<IgnoredAny>>;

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

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManifestSpec {
    pub node_type: Spanned<NodeType>,
    pub cloud_instances: Option<Spanned<CloudInstances>>,
    pub node_template: Option<ManifestTemplate>,
    pub update: Option<Update>,
    pub disruptions: Option<Disruptions>,
    pub chaos: Option<Spanned<Chaos>>,
    pub cri: Option<Spanned<Map<String, Value>>>,
    pub kubelet: Option<Map<String, Value>>,
    pub operating_system: Option<Map<String, Value>>,
    pub node_drain_timeout_second: Option<Text>,
    pub static_instances: Unsupported,
    pub fencing: Unsupported,
}

#[derive(Deserialize)]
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
    pub priority: Unsupported,
}

#[derive(Deserialize)]
pub struct ClassReference {
    pub kind: Text,
    pub name: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StandbyHolder {
    pub overprovisioning_rate: Option<Text>,
    /// Deckhouse ignores it too.
    #[serde(rename = "notHeldResources")]
    _not_held_resources: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub struct ManifestTemplate {
    pub labels: Option<Named<String>>,
    pub annotations: Option<Named<String>>,
    pub taints: Option<Vec<ManifestTaint>>,
}

#[derive(Deserialize)]
pub struct ManifestTaint {
    pub key: Text,
    pub value: Option<String>,
    pub effect: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Update {
    pub max_concurrent: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disruptions {
    pub approval_mode: Option<Spanned<ManifestMode>>,
    pub automatic: Option<Spanned<Automatic>>,
    pub rolling_update: Option<Spanned<RollingUpdate>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum ManifestMode {
    Manual,
    Automatic,
    RollingUpdate,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Automatic {
    pub drain_before_approval: Option<Text>,
    pub windows: Option<Vec<ManifestWindow>>,
}

#[derive(Deserialize)]
pub struct RollingUpdate {
    pub windows: Option<Vec<ManifestWindow>>,
}

#[derive(Deserialize)]
pub struct ManifestWindow {
    pub from: Text,
    pub to: Text,
    pub days: Option<Vec<Text>>,
}

#[derive(Deserialize)]
pub struct Chaos {
    pub mode: Option<ChaosMode>,
    pub period: Option<Text>,
}

#[derive(PartialEq, Deserialize)]
pub enum ChaosMode {
    Disabled,
    DrainAndDelete,
}
