//! The annotations by which a node asks for an update and for a disruption, and is granted them.

use super::node::NodeState;
use crate::{
    kinds::node_group::{NodeGroup, definition::Approval},
    prelude::*,
    rollout::window::WindowState,
};

pub const WAITING: &str = "update.node.deckhouse.io/waiting-for-approval";
pub const APPROVED: &str = "update.node.deckhouse.io/approved";
const REQUIRED: &str = "update.node.deckhouse.io/disruption-required";
const ROLLING: &str = "update.node.deckhouse.io/rolling-update";
const PERMITTED: &str = "update.node.deckhouse.io/disruption-approved";
const DRAINING: &str = "update.node.deckhouse.io/draining";
const DRAINED: &str = "update.node.deckhouse.io/drained";
const REQUESTER: &str = "bashible";
const APPROVED_AT: &str = "rollbook/approved-at";
/// Marks a cordon that rollbook set for an update. No other cordon is ever lifted.
const CORDONED: &str = "rollbook/cordoned-for-update";

/// Why a node blocks progress.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concern {
    /// It was approved, and has not finished in time.
    Overdue,
    /// The node is not Ready, so it takes a place in `maxConcurrent` that another node waits for.
    Down,
    /// Its disruption waits for a person.
    Manual,
    /// Its disruption waits for the window that opens at this time.
    Window(Time),
    /// It asks to be replaced, and has no machine that could be.
    Irreplaceable,
    /// Its machine is in this zone, which the definition does not know.
    Stranded(String),
}

/// What comes of a node's request for a disruption.
pub enum Disruption {
    Unasked,
    /// The node was edited, for this reason.
    Edited(&'static str),
    Drain,
    Replace,
    Held(Concern),
}

pub fn limit(max_concurrent: Count, nodes: usize) -> usize {
    max_concurrent.floor(nodes).max(1)
}

pub fn approve(node: &mut NodeState, now: Time) {
    node.unset(WAITING);
    node.set(APPROVED, "");
    node.set(APPROVED_AT, &now.to_rfc3339_opts(chrono::SecondsFormat::Secs, true));
}

pub fn approved_at(node: &NodeState) -> Option<Time> {
    node.annotations.get(APPROVED_AT)?.parse().ok()
}

/// Removes the annotations and the cordon that an update has left on a node.
pub fn finish(node: &mut NodeState) {
    for annotation in [APPROVED, APPROVED_AT, WAITING, REQUIRED, ROLLING, PERMITTED] {
        node.unset(annotation);
    }
    call_off_drain(node);
}

/// True if the node is being drained for a disruption that has not been approved yet.
pub fn is_draining(node: &NodeState) -> bool {
    node.annotations.get(DRAINING).is_some_and(|requester| requester == REQUESTER)
}

/// True if rollbook has cordoned the node for an approved disruption, which its agent may be carrying out.
pub fn is_disrupted(node: &NodeState) -> bool {
    node.has(CORDONED) && node.has(PERMITTED)
}

pub fn call_off_drain(node: &mut NodeState) {
    for annotation in [DRAINING, DRAINED] {
        if node.annotations.get(annotation).is_some_and(|requester| requester == REQUESTER) {
            node.unset(annotation);
        }
    }
    if node.unset(CORDONED) {
        node.is_cordoned = false;
    }
}

/// Takes the next step for a node's request for a disruption. `is_alone` says that it is the group's only node, and
/// `is_drained` that this run has just drained it.
pub fn disrupt(
    def: &NodeGroup,
    node: &mut NodeState,
    window: WindowState,
    is_alone: bool,
    is_drained: bool,
) -> Disruption {
    let asks = node.has(REQUIRED) || node.has(ROLLING) && def.approval == Approval::RollingUpdate;
    let is_asking = asks && node.has(APPROVED) && !node.has(PERMITTED);
    let is_open = matches!(window, WindowState::Open { .. });
    let drains = def.approval == Approval::Automatic { drains: true } && !(is_alone && def.name == "master");
    if is_draining(node) && !(is_asking && is_open && drains) && !node.has(PERMITTED) {
        call_off_drain(node);
        return Disruption::Edited("cancel its drain");
    }
    match (def.approval, window) {
        _ if !is_asking => Disruption::Unasked,
        (Approval::Manual, _) => Disruption::Held(Concern::Manual),
        (_, WindowState::Closed { until }) => Disruption::Held(Concern::Window(until)),
        (Approval::RollingUpdate, _) => Disruption::Replace,
        _ if drains && !(is_draining(node) && node.is_cordoned) => {
            node.set(DRAINING, REQUESTER);
            if !std::mem::replace(&mut node.is_cordoned, true) {
                node.set(CORDONED, "");
            }
            Disruption::Edited("cordon it for its disruption")
        }
        _ if drains && !is_drained => Disruption::Drain,
        _ => {
            if drains {
                node.unset(DRAINING);
                node.set(DRAINED, REQUESTER);
            }
            // The node is not to blame for the wait for a window and for the drain, so its deadline starts again.
            node.unset(APPROVED_AT);
            node.unset(REQUIRED);
            node.set(PERMITTED, "");
            Disruption::Edited("approve its disruption")
        }
    }
}

impl Concern {
    pub fn describe(&self, def: &NodeGroup, node: &str) -> String {
        match self {
            Self::Overdue => format!(
                "node {node} has not finished its update within {}, and still counts against maxConcurrent",
                def.update_timeout
            ),
            Self::Down => format!("node {node} is not Ready, and counts against maxConcurrent"),
            Self::Manual => format!("node {node} asks for a disruption, which a person must approve"),
            Self::Window(opens) => format!(
                "node {node} asks for a disruption, and no window is open until {}",
                opens.format("%a %Y-%m-%d %H:%M UTC")
            ),
            Self::Irreplaceable => {
                format!("node {node} asks to be replaced, and has no machine that this run may destroy")
            }
            Self::Stranded(zone) => format!(
                "node {node} has its machine in the unknown zone {zone}; add that to `--set zones` to have it removed"
            ),
        }
    }

    /// The command by which a person approves a node's disruption.
    pub fn manual_approval(node: &str) -> String {
        format!("kubectl annotate node {node} {PERMITTED}=")
    }
}
