//! InfraKit's `Spec` and `Allocation` on the wire, where whatever is empty may be null.

use rollbook_workflows::{kinds::group::Allocation, provider::Tags};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::provider::contract::Blueprint;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Spec {
    pub properties: Value,
    pub tags: Option<Tags>,
    pub init: Option<String>,
    #[serde(rename = "LogicalID")]
    pub logical_id: Option<String>,
    pub attachments: Option<Vec<Value>>,
}

impl Spec {
    pub fn of(blueprint: &Blueprint) -> Self {
        Self {
            properties: blueprint.spec.clone(),
            tags: Some(blueprint.tags.clone()).filter(|tags| !tags.is_empty()),
            init: Some(blueprint.init.clone().unwrap_or_default()),
            logical_id: blueprint.logical_id.clone(),
            attachments: Some(blueprint.attachments.clone()).filter(|attachments| !attachments.is_empty()),
        }
    }

    /// Overlays the other's tags, and appends its script and attachments.
    pub fn merge(&mut self, other: Self) {
        self.tags.get_or_insert_default().extend(other.tags.into_iter().flatten());
        self.attachments.get_or_insert_default().extend(other.attachments.into_iter().flatten());
        let scripts =
            [self.init.take(), other.init].into_iter().flatten().filter(|script| !script.is_empty());
        self.init = Some(scripts.collect::<Vec<_>>().join("\n"));
    }

    /// A run finds an instance by its own tags and logical id, so those stay whatever this says.
    pub fn apply_to(self, blueprint: &mut Blueprint) {
        let ours = std::mem::replace(&mut blueprint.tags, self.tags.unwrap_or_default());
        blueprint.tags.extend(ours);
        blueprint.logical_id = blueprint.logical_id.take().or(self.logical_id.filter(|id| !id.is_empty()));
        blueprint.spec = self.properties;
        blueprint.init = Some(self.init.unwrap_or_default());
        blueprint.attachments = self.attachments.unwrap_or_default();
    }
}

pub fn allocation(allocation: &Allocation) -> Value {
    match allocation {
        Allocation::Size(size) => json!({"Size": size, "LogicalIDs": null}),
        Allocation::LogicalIds(ids) => json!({"Size": 0, "LogicalIDs": ids}),
    }
}
