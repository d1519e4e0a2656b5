//! InfraKit's instance and flavor plugins.

mod builtin;
mod flavor;
mod rpc;
mod spec;

use rollbook_workflows::kinds::infrakit;

use self::{
    rpc::{INSTANCE, Plugin},
    spec::Spec,
};
use super::contract::{NewMember, Provider, Result};
use crate::prelude::*;

pub use self::flavor::Flavors;

pub struct InstancePlugin<'a> {
    pub name: &'a str,
    pub context: Context<'a>,
}

impl InstancePlugin<'_> {
    async fn connect(&self) -> Result<Plugin<'_>> {
        Plugin::connect(self.name, INSTANCE, self.context).await
    }

    async fn change(&self, method: &str, params: Value) -> Result<()> {
        let plugin = self.connect().await?;
        plugin.confirm(method, plugin.change(method, params, "OK").await?)
    }
}

#[async_trait]
impl Provider for InstancePlugin<'_> {
    async fn validate(&self, spec: &Value) -> Result<()> {
        let plugin = self.connect().await?;
        plugin.confirm("Validate", plugin.read("Validate", json!({"Properties": spec}), "OK").await?)
    }

    async fn list(&self, tags: &Tags) -> Result<Vec<Member>> {
        let params = json!({"Tags": (!tags.is_empty()).then_some(tags), "Properties": true});
        let descriptions: Option<Vec<Value>> =
            self.connect().await?.read("DescribeInstances", params, "Descriptions").await?;
        let refuse =
            |cause| End::failed(format!("cannot read the listing of the plugin '{}': {cause}", self.name));
        let members = descriptions.iter().flatten().map(infrakit::member);
        let members: Vec<Member> = members.collect::<Result<_, _>>().map_err(refuse)?;
        let mut ids = HashSet::new();
        if let Some(duplicate) = members.iter().find(|member| !ids.insert(&member.id)) {
            return Err(refuse(format!("`{}` is in it twice", duplicate.id)).into());
        }
        Ok(members)
    }

    async fn create(&self, new: &NewMember<'_>) -> Result<Output> {
        let params = json!({"Spec": Spec::of(new)});
        let id: Option<String> = self.connect().await?.change("Provision", params, "ID").await?;
        let no_id = || End::unanswered(format!("the plugin '{}' gave neither an id nor an error", self.name));
        Ok(self.context.output(&id.filter(|id| !id.trim().is_empty()).ok_or_else(no_id)?))
    }

    async fn destroy(&self, member: &Member, is_replaced: bool) -> Result<Output> {
        let reason = if is_replaced { "rolling_update" } else { "terminate" };
        self.change("Destroy", json!({"Instance": member.id, "Context": {"Reason": reason}})).await?;
        Ok(Output::default())
    }

    async fn label(&self, id: &str, tags: &Tags) -> Result<()> {
        self.change("Label", json!({"Instance": id, "Labels": tags})).await
    }
}
