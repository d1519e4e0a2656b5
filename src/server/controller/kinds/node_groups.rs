//! Deckhouse's `NodeGroup`, with its instance class.

use chrono::SecondsFormat;
use rollbook_providers::resource;
use rollbook_workflows::{
    definition::Definition,
    kinds::{Body, node_group::NodeGroupStatus},
    kubernetes::{Selection, is_domain, schema::structural_schema},
    run::MemberStatus,
};
use serde_json::Value;

use super::{Column, Documents, Kind, KindStatus, Names, Subject, document, fields};
use crate::{
    prelude::*,
    server::{
        controller::{
            Controller,
            report::{Condition, Phase, Standing},
            situation::RunView,
            text,
        },
        lock,
    },
};

pub const NAMES: Names = Names {
    group: "deckhouse.io",
    version: "v1",
    kind: "NodeGroup",
    plural: "nodegroups",
    short: "ng",
    is_namespaced: false,
    finalizer: "rollbook/destroy",
};

pub const COLUMNS: &[Column] = &[
    ("Type", "string", ".spec.nodeType"),
    ("Ready", "integer", ".status.ready"),
    ("Nodes", "integer", ".status.nodes"),
    ("UpToDate", "integer", ".status.upToDate"),
    ("Instances", "integer", ".status.instances"),
    ("Desired", "integer", ".status.desired"),
    ("Min", "integer", ".status.min"),
    ("Max", "integer", ".status.max"),
    ("Standby", "integer", ".status.standby"),
];

/// The status, in Deckhouse's fields.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct GroupStatus {
    nodes: Option<usize>,
    ready: Option<usize>,
    up_to_date: Option<usize>,
    instances: Option<usize>,
    desired: Option<usize>,
    min: Option<usize>,
    max: Option<usize>,
    standby: Option<usize>,
    kubernetes_version: Option<String>,
    error: String,
    last_machine_failures: Vec<MachineFailure>,
    condition_summary: ConditionSummary,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct ConditionSummary {
    ready: String,
    status_message: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct MachineFailure {
    name: String,
    last_operation: Operation,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Operation {
    description: String,
    state: String,
    last_update_time: String,
}

pub fn status_schema() -> Value {
    structural_schema::<GroupStatus>()
}

/// The plural of a kind of instance class, if that is one.
pub fn class_plural(kind: &str) -> Option<String> {
    let is_class = kind.ends_with("InstanceClass") && kind.chars().all(|c| c.is_ascii_alphanumeric());
    is_class.then(|| format!("{}es", kind.to_lowercase()))
}

/// The instance class. A group whose class is missing keeps its present definition, since its machines would otherwise
/// be made again without one.
pub(in crate::server::controller) async fn supports(
    controller: &Arc<Controller>,
    group: &Value,
) -> Documents {
    let reference = &group["spec"]["cloudInstances"]["classReference"];
    if reference.is_null() {
        return Ok(Ok(Vec::new()));
    }
    let (kind, name) = (text(&reference["kind"]), text(&reference["name"]));
    let Some(plural) = class_plural(kind).filter(|_| is_domain(name)) else {
        return Ok(Err(
            "`classReference` needs a kind that ends in `InstanceClass`, and the name of a resource".into(),
        ));
    };
    let classes = resource(&Kind::NodeGroups.resource(None).api_version, &plural, None);
    let fix = format!(
        "`rollbook manifests --instance-class {kind}` prints that kind's definition and the rights to it"
    );
    match controller.cluster.get(&classes, name).await {
        Err(error) if error.code() == Some(403) => {
            Ok(Err(format!("the controller may not read {plural}; {fix}")))
        }
        class => {
            let class = class?;
            if lock(&controller.watched_classes).insert(plural) {
                controller.watch(classes, Selection::Labels(String::new()), |it, _, _| {
                    it.wake_all(Kind::NodeGroups, None)
                });
            }
            Ok(class
                .map(|it| vec![document(&it, "spec")])
                .ok_or(format!("there is no {kind} named `{name}`")))
        }
    }
}

/// Why a group cannot have this definition next: it no longer says how to reach the machines that its run has made.
pub fn abandonment(run: &RunView, next: &Definition) -> Option<String> {
    let machines = run.status.kinds.node_groups.first()?.instances.filter(|count| *count > 0)?;
    matches!(&next.body, Body::NodeGroup(group) if group.cloud.is_none()).then(|| {
        format!(
            "its {machines} machines would be left behind; change it back, and first bring their number to 0"
        )
    })
}

fn desired(group: &NodeGroupStatus) -> Option<usize> {
    Some(group.instances?.max(group.min?).min(group.max?))
}

pub fn settled(run: &RunView) -> Option<Standing> {
    let group = run.status.kinds.node_groups.first().filter(|_| run.is_in_step == Some(true))?;
    let wanted = group.nodes.max(desired(group).unwrap_or(0));
    let phase = if group.ready < wanted { Phase::NotReady } else { Phase::Ready };
    Some(Standing::new(phase, format!("{} of {wanted} nodes are Ready", group.ready)))
}

pub fn status(Subject { standing, run, .. }: &Subject, old: &Value) -> KindStatus {
    // The counts stay as they were last seen until a run has looked at the cluster.
    let mut status: GroupStatus = serde_json::from_value(old.clone()).unwrap_or_default();
    let group = run.and_then(|run| run.status.kinds.node_groups.first());
    if let Some(group) = group {
        (status.nodes, status.ready, status.up_to_date) =
            (Some(group.nodes), Some(group.ready), Some(group.up_to_date));
        (status.instances, status.desired, status.min, status.max) =
            (group.instances, desired(group), group.min, group.max);
        (status.standby, status.kubernetes_version) = (group.standby, group.kubernetes_version.clone());
    }
    let members = run.map_or(&[][..], |run| &run.status.members);
    let failure = |member: &MemberStatus| MachineFailure {
        name: member.id.clone(),
        last_operation: Operation {
            description: member.note.clone().unwrap_or_default(),
            state: "Failed".into(),
            last_update_time: member.since.to_rfc3339_opts(SecondsFormat::Secs, true),
        },
    };
    status.last_machine_failures =
        members.iter().filter(|it| it.state == State::Failed).map(failure).collect();

    let is_failing =
        run.is_some_and(|run| run.is_in_step == Some(false)) || !status.last_machine_failures.is_empty();
    let has_error = is_failing || matches!(standing.phase, Phase::Invalid | Phase::Blocked | Phase::Stopped);
    status.error = if has_error { standing.message.clone() } else { String::new() };
    let ready = Condition::new("Ready", standing.phase == Phase::Ready).status;
    let status_message = if standing.phase.is_warning() { standing.message.clone() } else { String::new() };
    status.condition_summary = ConditionSummary { ready, status_message };

    let is_scaling = status.instances != status.desired;
    let has_updates = group.is_some_and(|it| !it.updating.is_empty() || !it.waiting.is_empty());
    let conditions = vec![
        Condition::new("Updating", has_updates || members.iter().any(|it| it.state == State::Running)),
        Condition::new(
            "WaitingForDisruptiveApproval",
            group.is_some_and(|it| !it.awaiting_disruption.is_empty()),
        ),
        Condition::new("Scaling", is_scaling),
        Condition::new("Error", has_error).saying(&status.error),
    ];
    (fields(&status), conditions, Vec::new())
}
