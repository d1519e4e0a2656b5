//! From a survey to the steps of a run.

use super::{
    Provisioning,
    events::ChangePlan,
    resources::{AwsOperation, Discovery, Item, NODE_FIELD, ResourceDifference, Site, Upgrade, compare},
    rules::InstanceGroupState,
};
use crate::{
    kinds::rolling_update::InPlace,
    kubernetes::{DrainPolicy, Namespaces, NodeCall, NodeVerb, OWN_NODE, TERMINATE_STEP},
    prelude::*,
    rollout::{Budget, HEALTH_STEP, RolloutSettings},
    steps::{Approve, Child, Gate, Pass, Undo},
    syntax::template::Condition,
};

pub const SURVEY_STEP: &str = "survey";
pub const CAPACITY_STEP: &str = "capacity";
pub const UPGRADE_STEP: &str = "upgrade";
pub const READY_STEP: &str = "ready";
pub const RESTORE_STEP: &str = "restore";

const REQUEST_TIMEOUT: Period = Period::seconds(300);
const POLL_INTERVAL: Period = Period::seconds(2);
const POLL_TIMEOUT: Period = Period::seconds(120);

/// A change waits for what AWS does in its own time, such as deleting a group or upgrading a node group.
const CHANGE_TIMEOUT: Period = Period::seconds(3600);

pub fn survey(def: &Provisioning) -> Steps {
    let task = call(AwsOperation::Survey(def.clone().into()), REQUEST_TIMEOUT);
    in_turn([Step { exports: true, ..Step::plain(SURVEY_STEP, task) }])
}

impl ChangePlan {
    /// `printed` is the output of the survey's step.
    pub fn read(def: &Provisioning, printed: &str, is_destroying: bool) -> Result<Self, String> {
        let survey =
            serde_json::from_str(printed).map_err(|error| format!("the survey cannot be read: {error}"))?;
        Self::new(def, &survey, is_destroying)
    }

    pub fn new(def: &Provisioning, survey: &Discovery, is_destroying: bool) -> Result<Self, String> {
        let ResourceDifference {
            name,
            exists,
            first,
            admission,
            upgrade,
            then,
            readiness,
            last,
            restoration,
            is_locked,
            left_out,
        } = compare(def, survey, is_destroying)?;
        let site = Site { cluster_uid: survey.cluster_uid.clone(), ..Site::of(def) };
        let replacing = upgrade.iter().filter(|upgrade| upgrade.outdated > 0).map(|upgrade| {
            format!("replace {} outdated instances, {} at a time", upgrade.outdated, upgrade.budget)
        });
        let said = |item: &Item| item.said.clone();
        let changes =
            first.iter().map(said).chain(replacing).chain(then.iter().chain(&last).map(said)).collect();
        let mut first: Vec<Step> = first.into_iter().map(change).collect();
        if let Some((place, question)) = admission {
            let approval = task(Action::Approve(Approve(Template::new(question.as_str()))), None);
            first.insert(place, Step::plain("admission", approval));
        }
        let steps = first
            .into_iter()
            .chain(upgrade.into_iter().flat_map(|it| replace(def, &site, it, [CAPACITY_STEP, UPGRADE_STEP])))
            .chain(then.into_iter().map(change))
            .chain(readiness.map(|poll| Step::plain(READY_STEP, gate(poll, def.ready_timeout))))
            .chain(last.into_iter().map(change));
        let restoring = |upgrade| replace(def, &site, upgrade, ["restore-capacity", RESTORE_STEP]);
        let (begins, ends) = match (exists, is_locked) {
            _ if is_destroying => (InstanceGroupState::InitDelete, InstanceGroupState::Deleted),
            (false, _) => (InstanceGroupState::InitCreate, InstanceGroupState::Ready),
            (true, false) => (InstanceGroupState::InitUpdate, InstanceGroupState::Ready),
            (true, true) => (InstanceGroupState::InitUpdate, InstanceGroupState::Locked),
        };
        let [resource, image] =
            [name, survey.image.clone()].map(|text| Some(text).filter(|it| !it.is_empty()));
        let (steps, restoration) = (in_turn(steps), in_turn(restoration.into_iter().flat_map(restoring)));
        Ok(Self {
            begins,
            ends,
            site,
            account: survey.account.clone(),
            resource,
            image,
            changes,
            left_out,
            steps,
            restoration,
        })
    }
}

/// Every change is safe to send again, and so is every undo, whatever became of its change.
fn change(Item { step, name, change, undo, .. }: Item) -> Step {
    let after_failure = !change.is_whole_creation();
    let task = |change| call(AwsOperation::Change(name.clone(), Box::new(change)), CHANGE_TIMEOUT);
    Step {
        undo: undo.map(|undo| Undo { task: task(undo), after_failure }.into()),
        ..Step::plain(&step, task(change))
    }
}

/// The wait for room, and the rollout.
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
        each: in_turn(each.into_iter().flatten()),
        rollout: RolloutSettings {
            fleet: def.fleet(),
            budget: Budget {
                max_unavailable: Count::Number(budget),
                canary: Count::Number(0),
                approve_after_canary: false,
                max_failures: Count::Number(0),
                one_at_a_time: None,
            },
            windows: Vec::new(),
            around: Steps::default(),
        },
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
    // The definition has nowhere to say otherwise, and instance-manager ends such pods without a drain.
    let policy = DrainPolicy { empty_dir: Namespaces::All, unowned: Namespaces::All, skip_unreachable: true };
    let has_node = || Some(Condition::new(format!(r#"member.{NODE_FIELD} != """#)));
    let own = Step::plain("own-node", task(Action::Approve(Approve(Template::new(OWN_NODE))), None));
    let release = Some(node(NodeVerb::Uncordon, REQUEST_TIMEOUT).into());
    [
        Step { condition: Some(Condition::new(r#"member.own == "true""#)), ..own },
        Step {
            condition: has_node(),
            release,
            ..Step::plain("cordon", node(NodeVerb::Cordon, REQUEST_TIMEOUT))
        },
        Step {
            condition: has_node(),
            ..Step::plain("drain", node(NodeVerb::Drain(policy), def.drain_timeout))
        },
    ]
}

fn task(action: Action, timeout: Option<Period>) -> Task {
    Task { action, timeout, retry: Retry::NEVER, on_unknown: OnUnknown::Repeat }
}

fn call(operation: AwsOperation, timeout: Period) -> Task {
    task(Action::Call(Call::Provisioning(operation.into())), Some(timeout))
}

fn gate(poll: AwsOperation, timeout: Period) -> Task {
    let poll = Call::Provisioning(poll.into());
    let gate = Gate { poll, pass: Pass::Count(1), interval: POLL_INTERVAL, poll_timeout: POLL_TIMEOUT };
    task(Action::Check(gate.into()), Some(timeout))
}

/// One at a time, since Auto Scaling turns down a change to a group while it makes another.
fn in_turn(steps: impl IntoIterator<Item = Step>) -> Steps {
    // Only two steps of one name could fail this, and the comparison gives each its own.
    Steps::in_order(steps).unwrap_or_default()
}
