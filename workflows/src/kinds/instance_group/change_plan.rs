//! Turns what discovery found into the steps of a run.

use super::{Provisioning, events::ChangePlan, resources::*, rules::InstanceGroupState};
use crate::{
    kinds::rolling_update::InPlace,
    kubernetes::{DrainPolicy, Namespaces, NodeCall, NodeVerb, OWN_NODE, TERMINATE_STEP},
    prelude::*,
    rollout::{HEALTH_STEP, RolloutSettings},
    steps::{Approve, Child, Gate, Pass, Undo},
    syntax::template::Condition,
};

pub const DISCOVERY_STEP: &str = "survey";
pub const CAPACITY_STEP: &str = "capacity";
pub const UPGRADE_STEP: &str = "upgrade";
pub const READY_STEP: &str = "ready";
pub const RESTORE_STEP: &str = "restore";

const REQUEST_TIMEOUT: Period = Period::seconds(300);
const POLL_INTERVAL: Period = Period::seconds(2);
const POLL_TIMEOUT: Period = Period::seconds(120);

/// A change waits for what AWS does in its own time, such as deleting a group or upgrading a node group.
const CHANGE_TIMEOUT: Period = Period::seconds(3600);

pub fn discovery(def: &Provisioning) -> Steps {
    let task = call(AwsOperation::Survey(def.clone().into()), REQUEST_TIMEOUT);
    in_order([Step { exports: true, ..Step::plain(DISCOVERY_STEP, task) }])
}

impl ChangePlan {
    /// Builds the plan from `printed`, which is the JSON that the discovery step printed.
    pub fn read(def: &Provisioning, printed: &str, is_destroying: bool) -> Result<Self, String> {
        let discovery =
            serde_json::from_str(printed).map_err(|error| format!("the survey cannot be read: {error}"))?;
        Self::new(def, &discovery, is_destroying)
    }

    pub fn new(def: &Provisioning, discovery: &Discovery, is_destroying: bool) -> Result<Self, String> {
        let diff = compare(def, discovery, is_destroying)?;
        let site = Site { cluster_uid: discovery.cluster_uid.clone(), ..Site::of(def) };
        let replacing = diff.upgrade.iter().filter(|upgrade| upgrade.outdated > 0).map(|upgrade| {
            format!("replace {} outdated instances, {} at a time", upgrade.outdated, upgrade.budget)
        });
        let summary = |item: &ResourceStep| item.summary.clone();
        let later = diff.after.iter().chain(&diff.cleanup).map(summary);
        let changes = diff.before.iter().map(summary).chain(replacing).chain(later).collect();

        let mut steps: Vec<Step> = diff.before.into_iter().map(change).collect();
        if let Some((position, question)) = diff.admission {
            steps.insert(position, approval("admission", &question));
        }
        if let Some(upgrade) = diff.upgrade {
            steps.extend(replace(def, &site, upgrade, [CAPACITY_STEP, UPGRADE_STEP]));
        }
        steps.extend(diff.after.into_iter().map(change));
        steps.extend(diff.readiness.map(|poll| Step::plain(READY_STEP, gate(poll, def.ready_timeout))));
        steps.extend(diff.cleanup.into_iter().map(change));
        let restoring = |upgrade| replace(def, &site, upgrade, ["restore-capacity", RESTORE_STEP]);
        let (begins, ends) = match (diff.exists, diff.is_locked) {
            _ if is_destroying => (InstanceGroupState::InitDelete, InstanceGroupState::Deleted),
            (false, _) => (InstanceGroupState::InitCreate, InstanceGroupState::Ready),
            (true, false) => (InstanceGroupState::InitUpdate, InstanceGroupState::Ready),
            (true, true) => (InstanceGroupState::InitUpdate, InstanceGroupState::Locked),
        };
        Ok(Self {
            begins,
            ends,
            account: discovery.account.clone(),
            resource: Some(diff.name).filter(|name| !name.is_empty()),
            image: Some(discovery.image.clone()).filter(|id| !id.is_empty()),
            changes,
            left_out: diff.left_out,
            steps: in_order(steps),
            restoration: in_order(diff.restoration.into_iter().flat_map(restoring)),
            site,
        })
    }
}

/// The step for one change. A change is safe to send again, and its undo is safe whatever became of the change.
fn change(ResourceStep { step, name, change, undo, .. }: ResourceStep) -> Step {
    let after_failure = !change.is_whole_creation();
    let task = |change| call(AwsOperation::Change(name.clone(), Box::new(change)), CHANGE_TIMEOUT);
    let undo = undo.map(|undo| Undo { task: task(undo), after_failure }.into());
    Step { undo, ..Step::plain(&step, task(change)) }
}

/// The two steps that replace outdated instances: a wait until the budget has room, and the rollout.
fn replace(def: &Provisioning, site: &Site, upgrade: Upgrade, [wait, roll]: [&str; 2]) -> [Step; 2] {
    let Upgrade { standard, budget, .. } = upgrade;
    let group = &standard.group;
    let [own, cordon, drain] = vacate(def).map(|step| site.cluster_uid.is_some().then_some(step));
    let [withdraw, enroll] = Step::handover(def.withdraw.as_deref());
    let terminate =
        Step::plain(TERMINATE_STEP, call(AwsOperation::Terminate(group.clone()), REQUEST_TIMEOUT));
    let health = Step::plain(HEALTH_STEP, gate(AwsOperation::Health(group.clone()), def.ready_timeout));
    let each = [own, cordon, withdraw, drain, Some(terminate), Some(health), enroll];
    let listing = Call::Provisioning(AwsOperation::Instances(standard.clone()).into());
    let update = InPlace {
        members: Source::Live { call: listing, shape: Default::default(), timeout: None },
        last: None,
        each: in_order(each.into_iter().flatten()),
        rollout: RolloutSettings::with_max_unavailable(def.fleet(), budget),
    };
    let definition = Definition::bare(def.name.clone(), Body::InPlace(update.into()));
    let child = Child { definition, folder: String::new(), params: Default::default() };
    [
        Step::plain(wait, gate(AwsOperation::Room(standard, budget), def.ready_timeout)),
        Step::plain(roll, task(Action::Use(child.into()), None)),
    ]
}

/// The steps that empty an instance's node, if it has one.
fn vacate(def: &Provisioning) -> [Step; 3] {
    let node = |verb, timeout| {
        let call = NodeCall { context: def.context.clone(), node: None, verb };
        task(Action::Call(Call::Node(call.into())), Some(timeout))
    };
    // An InstanceGroup has no field for a drain policy, and instance-manager ends such pods without a drain.
    let policy = DrainPolicy { empty_dir: Namespaces::All, unowned: Namespaces::All, skip_unreachable: true };
    let has_node = Some(Condition::new(format!(r#"member.{NODE_FIELD} != """#)));
    let cordon = Step::plain("cordon", node(NodeVerb::Cordon, REQUEST_TIMEOUT));
    let release = Some(node(NodeVerb::Uncordon, REQUEST_TIMEOUT).into());
    let drain = Step::plain("drain", node(NodeVerb::Drain(policy), def.drain_timeout));
    [
        Step { condition: Some(Condition::new(r#"member.own == "true""#)), ..approval("own-node", OWN_NODE) },
        Step { condition: has_node.clone(), release, ..cordon },
        Step { condition: has_node, ..drain },
    ]
}

fn approval(name: &str, question: &str) -> Step {
    Step::plain(name, task(Action::Approve(Approve(Template::new(question))), None))
}

fn task(action: Action, timeout: Option<Period>) -> Task {
    Task::idempotent(action, timeout, Retry::NEVER)
}

fn call(operation: AwsOperation, timeout: Period) -> Task {
    task(Action::Call(Call::Provisioning(operation.into())), Some(timeout))
}

fn gate(poll: AwsOperation, timeout: Period) -> Task {
    let poll = Call::Provisioning(poll.into());
    let gate = Gate { poll, pass: Pass::Count(1), interval: POLL_INTERVAL, poll_timeout: POLL_TIMEOUT };
    task(Action::Check(gate.into()), Some(timeout))
}

/// Chains the steps, because Auto Scaling refuses a change to a group while it is making another.
fn in_order(steps: impl IntoIterator<Item = Step>) -> Steps {
    // This can only fail if two steps have the same name, and the comparison names each step differently.
    Steps::in_order(steps).unwrap_or_default()
}
