//! The resources that the controller keeps. Each has a file with all that is particular to it.

pub mod instance_groups;
pub mod node_groups;

use clap::ValueEnum;
use rollbook_engine::runtime;
use rollbook_providers::resource;
use rollbook_workflows::{
    definition::Definition,
    kinds::{Body, instance_group, instance_group::Observation, node_group},
    kubernetes::Resource,
};
use serde_json::{Map, Value, json};

use super::{
    Controller,
    report::{Condition, News, Standing},
    situation::RunView,
    worker::Interruption,
};
use crate::prelude::*;

/// kubectl keeps a copy of the whole resource in this annotation.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
#[value(rename_all = "lower")]
pub enum Kind {
    InstanceGroups,
    NodeGroups,
}

/// What a cluster calls a kind.
pub struct Names {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub short: &'static str,
    pub is_namespaced: bool,
    pub finalizer: &'static str,
}

impl Names {
    /// The name of its CustomResourceDefinition.
    pub fn full_name(&self) -> String {
        format!("{}.{}", self.plural, self.group)
    }
}

/// A column of `kubectl get`: its heading, its type and its JSON path.
pub type Column = (&'static str, &'static str, &'static str);

/// What a status is made from.
pub struct Subject<'a> {
    pub standing: &'a Standing,
    /// The resource's definition, if it can be loaded.
    pub definition: Option<&'a Definition>,
    pub run: Option<&'a RunView>,
    /// What the last drift check found, unless a run has begun since.
    pub observation: Option<&'a Observation>,
}

/// A kind's own fields of a status, its conditions besides `Ready`, and its Events besides that of `Ready`.
pub type KindStatus = (Map<String, Value>, Vec<Condition>, Vec<News>);

/// The documents of a resource, or what it lacks of them.
pub type Documents = Result<Result<Vec<Value>, String>, Interruption>;

impl Kind {
    pub fn names(self) -> &'static Names {
        match self {
            Self::InstanceGroups => &instance_groups::NAMES,
            Self::NodeGroups => &node_groups::NAMES,
        }
    }

    pub fn resource(self, namespace: Option<&str>) -> Resource {
        let Names { group, version, plural, .. } = self.names();
        resource(&format!("{group}/{version}"), plural, namespace)
    }

    pub fn setting_names(self) -> Vec<&'static str> {
        match self {
            Self::InstanceGroups => instance_group::setting_names(),
            Self::NodeGroups => node_group::setting_names(),
        }
    }

    /// The schemas of its `spec` and of its own part of `status`, and its columns.
    pub fn schema(self) -> (Value, Value, &'static [Column]) {
        match self {
            Self::InstanceGroups => {
                (instance_group::spec_schema(), instance_groups::status_schema(), instance_groups::COLUMNS)
            }
            Self::NodeGroups => {
                (node_group::spec_schema(), node_groups::status_schema(), node_groups::COLUMNS)
            }
        }
    }

    /// Starts the watches of what all its resources are made from.
    pub(super) fn watch_supports(self, controller: &Arc<Controller>) {
        match self {
            Self::InstanceGroups => instance_groups::watch_supports(controller),
            // The kinds of instance class are only known from the groups that name them.
            Self::NodeGroups => {}
        }
    }

    /// The resource and its supporting documents, with nothing that a definition is not made from.
    pub(super) async fn documents(self, controller: &Arc<Controller>, object: &Value) -> Documents {
        let supports = match self {
            Self::InstanceGroups => instance_groups::supports(controller, object).await?,
            Self::NodeGroups => node_groups::supports(controller, object).await?,
        };
        let mut own = document(object, "spec");
        let mut annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        annotations.shift_remove(LAST_APPLIED);
        own["metadata"]["annotations"] = annotations.into();
        Ok(supports.map(|supports| [own].into_iter().chain(supports).collect()))
    }

    /// The definition without what is only ever shown.
    pub fn essence(self, definition: &Definition) -> Definition {
        match self {
            Self::InstanceGroups => instance_groups::essence(definition),
            Self::NodeGroups => definition.clone(),
        }
    }

    /// Says so if the definition's run would be that of a resource in another cluster. Only a looping run is found by its
    /// name.
    pub(super) async fn foreign_claim(
        controller: &Controller,
        definition: &Definition,
    ) -> Result<Option<String>, Error> {
        let Body::NodeGroup(group) = &definition.body else { return Ok(None) };
        let notes = runtime::notes(&**controller.service.store(), &node_group::cluster_key(group)).await?;
        let own = json!(controller.cluster.uid()).to_string();
        let other = notes.get("").filter(|uid| **uid != own);
        Ok(other.map(|uid| {
            format!("the store has a node group of this name in another cluster, {uid}; give each cluster a store of its own")
        }))
    }

    /// What the plan of a run that ends has found, or why that run would be refused.
    pub fn observation(mut plan: Plan) -> Result<Observation, String> {
        plan.kinds
            .instance_groups
            .pop()
            .and_then(|group| group.observation)
            .unwrap_or_else(|| Ok(Observation::default()))
    }

    /// The standing of a resource whose run goes on, and has nothing to do.
    pub fn settled(self, run: &RunView) -> Option<Standing> {
        match self {
            Self::InstanceGroups => None,
            Self::NodeGroups => node_groups::settled(run),
        }
    }

    pub fn status(self, subject: &Subject, old: &Value) -> KindStatus {
        match self {
            Self::InstanceGroups => instance_groups::status(subject, old),
            Self::NodeGroups => node_groups::status(subject, old),
        }
    }
}

/// An object with its type, its name and one field.
fn document(object: &Value, field: &str) -> Value {
    let metadata = json!({"name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"]});
    json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata, field: object[field]})
}

/// The fields of a status. One that has no value is null, with which a merge patch removes it.
fn fields(status: &impl Serialize) -> Map<String, Value> {
    json!(status).as_object().cloned().unwrap_or_default()
}
