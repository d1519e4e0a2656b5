//! instance-manager's `InstanceGroup`, with its ConfigMap of defaults and its Namespace.

use rollbook_providers::resource;
use rollbook_workflows::{
    definition::Definition,
    kinds::{
        Body,
        instance_group::{Provisioner, rules::InstanceGroupState},
    },
    kubernetes::{Selection, schema::structural_schema},
};
use serde_json::{Value, json};

use super::{Column, Documents, Kind, KindStatus, Names, Subject, document, fields};
use crate::{
    prelude::*,
    server::controller::{
        Controller,
        report::{Condition, News, Phase},
        text,
    },
};

pub const NAMES: Names = Names {
    group: "instancemgr.keikoproj.io",
    version: "v1alpha1",
    kind: "InstanceGroup",
    plural: "instancegroups",
    short: "ig",
    is_namespaced: true,
    // It is instance-manager's own, so that a resource which that controller has kept can still be deleted.
    finalizer: "finalizer.instancegroups.keikoproj.io",
};

pub const COLUMNS: &[Column] = &[
    ("State", "string", ".status.currentState"),
    ("Min", "integer", ".status.currentMin"),
    ("Max", "integer", ".status.currentMax"),
    ("Group Name", "string", ".status.activeScalingGroupName"),
    ("Provisioner", "string", ".status.provisioner"),
    ("Strategy", "string", ".status.strategy"),
    ("Lifecycle", "string", ".status.lifecycle"),
];

pub const CONFIG_MAP: &str = "instance-manager";
const EXCLUDED: &str = "instancemgr.keikoproj.io/config-excluded";
const NODES_READY: &str = "NodesReady";

/// The status, in instance-manager's fields.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct GroupStatus {
    current_state: Option<InstanceGroupState>,
    current_min: Option<u32>,
    current_max: Option<u32>,
    active_scaling_group_name: Option<String>,
    active_launch_template_name: Option<String>,
    latest_template_version: Option<String>,
    nodes_instance_role_arn: Option<String>,
    provisioner: Option<String>,
    strategy: Option<String>,
    lifecycle: Option<String>,
}

pub fn status_schema() -> Value {
    structural_schema::<GroupStatus>()
}

pub(in crate::server::controller) fn watch_supports(controller: &Arc<Controller>) {
    let options = &controller.options;
    let maps = resource("v1", "configmaps", Some(options.config_namespace()));
    controller
        .watch(maps, Selection::Name(CONFIG_MAP.into()), |it, _, _| it.wake_all(Kind::InstanceGroups, None));
    let namespaces = options.namespace.clone().map_or(Selection::Labels(String::new()), Selection::Name);
    controller.watch(resource("v1", "namespaces", None), namespaces, |it, _, name| {
        it.wake_all(Kind::InstanceGroups, Some(name))
    });
}

pub(in crate::server::controller) async fn supports(controller: &Controller, group: &Value) -> Documents {
    let home = controller.options.config_namespace();
    let config_map = controller.cluster.get(&resource("v1", "configmaps", Some(home)), CONFIG_MAP).await?;
    let Some(config_map) = config_map else {
        if !controller.has_had_defaults(false).await? {
            return Ok(Ok(Vec::new()));
        }
        return Ok(Err(format!(
            "the ConfigMap {home}/{CONFIG_MAP} is gone, and with it the boundaries; restore it, or create an empty one"
        )));
    };
    controller.has_had_defaults(true).await?;
    let name = text(&group["metadata"]["namespace"]);
    let namespace =
        controller.cluster.get(&resource("v1", "namespaces", None), name).await?.unwrap_or_default();
    let metadata = json!({"name": name, "annotations": {EXCLUDED: text(&namespace["metadata"]["annotations"][EXCLUDED])}});
    Ok(Ok(vec![
        document(&config_map, "data"),
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}),
    ]))
}

pub fn essence(definition: &Definition) -> Definition {
    let mut essence = definition.clone();
    if let Body::Provisioning(group) = &mut essence.body {
        (group.resolved, group.origins, group.warnings) = Default::default();
    }
    essence
}

/// True under the `crd` strategy.
pub fn delegates_upgrades(definition: &Definition) -> bool {
    let Body::Provisioning(group) = &definition.body else { return false };
    matches!(&group.provisioner, Provisioner::Eks(eks) if eks.crd.is_some())
}

pub fn status(Subject { standing, definition, run, observation }: &Subject, old: &Value) -> KindStatus {
    // What is not known just now stays as it was last seen.
    let mut status: GroupStatus = serde_json::from_value(old.clone()).unwrap_or_default();
    let of_run = run
        .filter(|run| !run.status.summary.state.is_final())
        .and_then(|run| run.status.summary.provisioning);
    let state = match standing.phase {
        Phase::Invalid | Phase::Blocked | Phase::Stopped => InstanceGroupState::Error,
        Phase::Queued => InstanceGroupState::InitUpgrade,
        Phase::Reconciling | Phase::Deleting | Phase::Waiting => match of_run {
            // The run has yet to record its end, and a check has yet to confirm it.
            Some(InstanceGroupState::Ready | InstanceGroupState::Locked) => {
                InstanceGroupState::ReconcileModified
            }
            Some(InstanceGroupState::Deleted) => InstanceGroupState::Deleting,
            state => state.unwrap_or(InstanceGroupState::Init),
        },
        Phase::NotReady => InstanceGroupState::ReconcileModifying,
        Phase::Locked => InstanceGroupState::Locked,
        Phase::Ready => InstanceGroupState::Ready,
        Phase::Deleted => InstanceGroupState::Deleted,
    };
    let was = status.current_state.replace(state);
    if let Some(Body::Provisioning(group)) = definition.map(|it| &it.body) {
        let (provisioner, strategy, lifecycle) = match &group.provisioner {
            Provisioner::Eks(eks) => {
                ("eks", if eks.crd.is_some() { "crd" } else { "rollingUpdate" }, eks.lifecycle())
            }
            Provisioner::Managed(_) => ("eks-managed", "managed", "normal"),
            Provisioner::Fargate(_) => ("eks-fargate", "managed", "normal"),
        };
        [status.provisioner, status.strategy, status.lifecycle] =
            [provisioner, strategy, lifecycle].map(|it| Some(it.into()));
    }
    let existed = status.current_max.is_some() || status.active_scaling_group_name.is_some();
    if let Some(found) = observation.filter(|found| found.name.is_some()) {
        (status.current_min, status.current_max) = found.sizes.unzip();
        status.active_scaling_group_name.clone_from(&found.name);
        (status.active_launch_template_name, status.latest_template_version) =
            found.template.as_ref().map(|(name, version)| (name.clone(), version.to_string())).unzip();
        status.nodes_instance_role_arn.clone_from(&found.role);
    }

    let conditions = old["conditions"].as_array().map_or(&[][..], Vec::as_slice);
    let were_ready = conditions.iter().any(|it| it["type"] == NODES_READY && it["status"] == "True");
    let are_ready = match observation.filter(|found| found.drift.is_empty() && found.name.is_some()) {
        Some(found) => found.unready.is_none(),
        None => were_ready && of_run.is_none() && state != InstanceGroupState::Deleted,
    };
    let has_failed_upgrade =
        was == Some(InstanceGroupState::InitUpgrade) && of_run == Some(InstanceGroupState::Error);
    let events = [
        (!existed && status.active_scaling_group_name.is_some(), "Created", "the group exists", false),
        (are_ready && !were_ready, "NodesReady", "all its instances are in service", false),
        (
            were_ready && observation.is_some_and(|it| it.unready.is_some()),
            "NodesNotReady",
            &standing.message,
            true,
        ),
        (has_failed_upgrade, "UpgradeFailed", &standing.message, true),
        (state == InstanceGroupState::Deleted && was != Some(state), "Deleted", &standing.message, false),
    ];
    let news = events.into_iter().filter(|(has_happened, ..)| *has_happened).map(
        |(_, reason, message, is_warning)| News {
            reason: format!("InstanceGroup{reason}"),
            message: message.into(),
            is_warning,
        },
    );
    (fields(&status), vec![Condition::new(NODES_READY, are_ready)], news.collect())
}
