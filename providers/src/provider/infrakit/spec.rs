//! InfraKit's `Spec` and `Allocation` as JSON, where any empty value may be null.

use rollbook_workflows::kinds::group::Allocation;

use crate::{prelude::*, provider::contract::NewMember};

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
    pub fn of(new: &NewMember) -> Self {
        Self {
            properties: new.spec.clone(),
            tags: Some(new.tags.clone()).filter(|tags| !tags.is_empty()),
            init: Some(new.init.clone().unwrap_or_default()),
            logical_id: new.logical_id.clone(),
            attachments: Some(new.attachments.clone()).filter(|list| !list.is_empty()),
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

    /// Applies this spec, but keeps the member's own tags and logical id, because a run finds the instance by
    /// them.
    pub fn apply_to(self, new: &mut NewMember) {
        let ours = std::mem::replace(&mut new.tags, self.tags.unwrap_or_default());
        new.tags.extend(ours);
        new.logical_id = new.logical_id.take().or(self.logical_id.filter(|id| !id.is_empty()));
        new.spec = self.properties;
        new.init = Some(self.init.unwrap_or_default());
        new.attachments = self.attachments.unwrap_or_default();
    }
}

pub fn allocation(allocation: &Allocation) -> Value {
    match allocation {
        Allocation::Size(size) => json!({"Size": size, "LogicalIDs": null}),
        Allocation::LogicalIds(ids) => json!({"Size": 0, "LogicalIDs": ids}),
    }
}
