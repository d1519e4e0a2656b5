//! The steps that a change plan is made of.

use super::{Provisioning, resources::*};
use crate::{
    kinds::{rolling_update::InPlace, workflow::Workflow},
    kubernetes::{NodeCall, NodeVerb, OWN_NODE, TERMINATE_STEP},
    prelude::*,
    rollout::{HEALTH_STEP, RolloutSettings},
    steps::{Approve, Child, Gate, Pass, Undo},
    syntax::template::Condition,
};

pub const DISCOVERY_STEP: &str = "survey";
pub const SHRINK_STEP: &str = "shrink";
pub const CAPACITY_STEP: &str = "capacity";
pub const UPGRADE_STEP: &str = "upgrade";
pub const READY_STEP: &str = "ready";
pub const RESTORE_STEP: &str = "restore";
pub const EVACUATE_STEP: &str = "evacuate";

const REQUEST_TIMEOUT: Period = Period::seconds(300);
const POLL_INTERVAL: Period = Period::seconds(2);
const POLL_TIMEOUT: Period = Period::seconds(120);

/// A change waits for what AWS does in its own time, such as deleting a group or upgrading a node group.
const CHANGE_TIMEOUT: Period = Period::seconds(3600);

pub fn discovery(def: &Provisioning) -> Steps {
    let task = call(AwsOperation::Survey(def.clone().into()), REQUEST_TIMEOUT);
    in_order([Step { exports: true, ..Step::plain(DISCOVERY_STEP, task) }])
}

/// The step for one change. A change is safe to send again, and its undo is safe whatever became of the change.
pub fn change(ResourceStep { step, name, change, undo, .. }: ResourceStep) -> Step {
    let after_failure = !change.is_whole_creation();
    let undo = undo.map(|undo| Undo { task: change_task(&name, undo), after_failure }.into());
    Step { undo, ..Step::plain(&step, change_task(&name, change)) }
}

fn change_task(name: &str, change: ResourceChange) -> Task {
    call(AwsOperation::Change(name.into(), change.into()), CHANGE_TIMEOUT)
}

/// Makes the steps that end a scaling group's instances.
pub struct Rollouts<'a> {
    pub def: &'a Provisioning,
    pub site: &'a Site,
}

impl Rollouts<'_> {
    /// The two steps that replace outdated instances: a wait until the budget has room, and the rollout or the
    /// resource of the `crd` strategy.
    pub fn replace(
        &self,
        Upgrade { standard, budget, resource, .. }: Upgrade,
        [wait, roll]: [&str; 2],
    ) -> [Step; 2] {
        let group = || standard.group.clone();
        let listing = AwsOperation::Instances(standard.clone());
        let ending = [AwsOperation::Terminate(group()), AwsOperation::Health(group())];
        let room =
            Step::plain(wait, gate(AwsOperation::Room(standard.clone(), budget), self.def.ready_timeout));
        let Some(resource) = resource else { return [room, self.rollout(roll, listing, ending, budget)] };
        let timeout = resource.strategy.timeout;
        [room, Step::plain(roll, call(AwsOperation::Delegate(standard, resource.into()), timeout))]
    }

    /// The step that takes a group down to a smaller size, one drained instance after another.
    ///
    /// The largest size follows the instances down, or an autoscaler would answer the evicted pods with new ones.
    /// `AZRebalance` is suspended meanwhile, since it ends instances itself. The step is a child, so that this hold ends
    /// with it.
    pub fn shrink(&self, name: &str, Shrink { group, sizes, processes, budget, has_undo }: Shrink) -> Step {
        let size = sizes.to.1;
        let to = processes.iter().cloned().chain([REBALANCE.to_owned()]).collect();
        let suspend = (!processes.contains(REBALANCE)).then(|| {
            let suspension = ResourceChange::Processes(Shift { from: processes, to });
            let release = suspension.reversed().map(|resumption| change_task(&group, resumption).into());
            Step { release, ..Step::plain("suspend-rebalance", change_task(&group, suspension)) }
        });
        let mut resize = ResourceStep::new("sizes", String::new(), &group, ResourceChange::Sizes(sizes));
        resize.undo.take_if(|_| !has_undo);
        let listing = AwsOperation::Surplus(group.clone(), size as usize);
        let ending = [AwsOperation::Remove(group.clone(), size), AwsOperation::HealthOrGone(group.clone())];
        let steps = suspend.into_iter().chain([
            change(resize),
            self.rollout("surplus", listing, ending, budget),
            Step::plain("fits", call(AwsOperation::Fits(group, size), REQUEST_TIMEOUT)),
        ]);
        self.child(name, Body::Workflow(Workflow::sequential(in_order(steps)).into()))
    }

    /// The steps with which a rollback empties a group that its run created. Without the cluster, it asks.
    pub fn evacuate(&self, shrink: Shrink) -> [Step; 2] {
        let group = shrink.group.clone();
        let count = Step::plain("count-nodes", call(AwsOperation::NodeCount(group.clone()), REQUEST_TIMEOUT));
        let step = if self.site.cluster_uid.is_some() {
            self.shrink(EVACUATE_STEP, shrink)
        } else {
            let question = format!(
                "Delete scaling group {group} and its instances, undrained? This run had no kubeconfig for the cluster. \
                 To drain them, cancel it, and run `rollbook destroy` with one"
            );
            approval(EVACUATE_STEP, &question)
        };
        // If a person has skipped the count, there may be nodes.
        let has_nodes =
            Condition::new(r#"steps["count-nodes"] is undefined or steps["count-nodes"].stdout != "0""#);
        [Step { exports: true, ..count }, Step { condition: Some(has_nodes), ..step }]
    }

    /// The step that drains the instances of a listing and ends them, under the budget.
    fn rollout(
        &self,
        name: &str,
        listing: AwsOperation,
        [end, health]: [AwsOperation; 2],
        budget: usize,
    ) -> Step {
        let def = self.def;
        let [own, cordon, drain] = self.vacate().map(|step| self.site.cluster_uid.is_some().then_some(step));
        let [withdraw, enroll] = Step::handover(def.withdraw.as_deref());
        let enroll = if matches!(end, AwsOperation::Terminate(_)) { enroll } else { None };
        let terminate = Step::plain(TERMINATE_STEP, call(end, REQUEST_TIMEOUT));
        let health = Step::plain(HEALTH_STEP, gate(health, def.ready_timeout));
        let each = [own, cordon, withdraw, drain, Some(terminate), Some(health), enroll];
        let call = Call::Provisioning(listing.into());
        let update = InPlace {
            preparation: None,
            members: Source::Live { call, shape: Default::default(), timeout: None },
            last: None,
            each: in_order(each.into_iter().flatten()),
            rollout: RolloutSettings::with_max_unavailable(def.fleet(), budget),
        };
        self.child(name, Body::InPlace(update.into()))
    }

    fn child(&self, name: &str, body: Body) -> Step {
        let definition = Definition::bare(self.def.name.clone(), body);
        let child = Child::inline(definition);
        Step::plain(name, task(Action::Use(child.into()), None))
    }

    /// The steps that empty an instance's node, if it has one.
    fn vacate(&self) -> [Step; 3] {
        let node = |verb, timeout| {
            let call = NodeCall { context: self.site.context.clone(), node: None, verb };
            task(Action::Call(Call::Node(call.into())), Some(timeout))
        };
        let has_node = Some(Condition::new(format!(r#"member.{NODE_FIELD} != """#)));
        let cordon = Step::plain("cordon", node(NodeVerb::Cordon, REQUEST_TIMEOUT));
        let release = Some(node(NodeVerb::Uncordon, REQUEST_TIMEOUT).into());
        let drain =
            Step::plain("drain", node(NodeVerb::Drain(self.def.drain.clone()), self.def.drain_timeout));
        [
            Step {
                condition: Some(Condition::new(r#"member.own == "true""#)),
                ..approval("own-node", OWN_NODE)
            },
            Step { condition: has_node.clone(), release, ..cordon },
            Step { condition: has_node, ..drain },
        ]
    }
}

pub fn approval(name: &str, question: &str) -> Step {
    Step::plain(name, task(Action::Approve(Approve(Template::new(question))), None))
}

fn task(action: Action, timeout: Option<Period>) -> Task {
    Task::idempotent(action, timeout, Retry::NEVER)
}

fn call(operation: AwsOperation, timeout: Period) -> Task {
    task(Action::Call(Call::Provisioning(operation.into())), Some(timeout))
}

pub fn gate(poll: AwsOperation, timeout: Period) -> Task {
    let poll = Call::Provisioning(poll.into());
    let gate = Gate { poll, pass: Pass::Count(1), interval: POLL_INTERVAL, poll_timeout: POLL_TIMEOUT };
    task(Action::Check(gate.into()), Some(timeout))
}

/// Chains the steps, because Auto Scaling refuses a change to a group while it is making another.
pub fn in_order(steps: impl IntoIterator<Item = Step>) -> Steps {
    // This can only fail if two steps have the same name, and the comparison names each step differently.
    Steps::in_order(steps).unwrap_or_default()
}
