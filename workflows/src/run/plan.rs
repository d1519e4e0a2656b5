//! What a run would do, from a look at the world that changes nothing.

use std::collections::BTreeMap;

use chrono_tz::Tz;
use rollbook_engine::{Address, Segment, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Caller, Context, Limits, Renderer, Scope, Stamp, Submission, Whole};
use crate::{
    definition::Definition,
    effect::{Errand, Outcome, Target, Work},
    kinds::{
        Body,
        group::{Group, GroupMachine, PlannedGroup, limits_of},
        instance_group::{
            InstanceGroupPlan, Provisioning, ProvisioningMachine, resources::NODE_FIELD, rules::State,
        },
        node_group::{NodeGroup, NodeGroupMachine, NodeGroupPlan},
        rolling_update::{InPlace, InPlaceMachine, ListingEvent},
        sync::{SyncMachine, SyncPlan},
    },
    kubernetes::{KubernetesOperation, KubernetesRequest, NodeCall, NodeVerb, Nodes},
    members::{LISTING_TIMEOUT, Member, Source},
    rollout::{
        AROUND, Rollout, RolloutSettings, Roster, Route,
        window::{self, WindowState},
    },
    steps::{Action, Call, Steps, node_name},
};

const TIMES_SHOWN: usize = 3;

/// Why a group or a sync has no plan.
pub enum Obstacle {
    Error(String),
    /// What is listed has nothing in common with its record, so a run would ask.
    Unrecognized(String),
}

/// What a run of a definition would do.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// The word after `kind:`.
    pub kind: String,
    /// The definition's name.
    pub name: String,
    /// The next few times of its schedule.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub times: Vec<Time>,
    /// The zone in which its schedule is written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub time_zone: Option<Tz>,
    /// The steps, in an order in which they could run.
    pub steps: Vec<PlannedStep>,
    /// The rolling updates: the definition itself, or its children.
    pub rollouts: Vec<PlannedRollout>,
    /// The first of the blockers that says that a listing has nothing in common with its record.
    #[serde(skip)]
    pub unrecognized: Option<String>,
    /// The groups.
    pub groups: Vec<PlannedGroup>,
    /// The node groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub node_groups: Vec<NodeGroupPlan>,
    /// The `InstanceGroup`s.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub instance_groups: Vec<InstanceGroupPlan>,
    /// The syncs.
    pub syncs: Vec<SyncPlan>,
    /// The InfraKit plugins that it needs.
    pub plugins: Vec<String>,
    /// What would hold the run up as things stand.
    pub blockers: Vec<String>,
    /// The steps that change something and have neither an undo nor a release.
    pub irreversible: Vec<String>,
}

/// One step of a plan.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PlannedStep {
    /// Its name, after those of the steps that it is in.
    pub name: String,
    /// The field that names its action.
    pub action: String,
    /// The steps that it waits for.
    pub needs: Vec<String>,
    /// Whether it runs for each member.
    pub for_each_member: bool,
    /// Whether it takes a hold.
    pub takes_hold: bool,
    /// Its condition.
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
}

/// One rolling update of a plan.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PlannedRollout {
    /// The `use` step that it runs as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<String>,
    /// The fleet that it locks.
    pub fleet: String,
    /// Its budget, in numbers of members.
    #[serde(flatten)]
    pub limits: Limits,
    /// The members, in the order in which they would be taken.
    pub order: Vec<String>,
    /// The members that wait for all others.
    pub last: Vec<String>,
    /// The members whose health poll is bad, each with the cause.
    pub down: BTreeMap<String, String>,
}

/// Plans a run. `look` carries out an effect, and is only given ones that read.
pub fn plan(
    submission: &Submission,
    context: &Context,
    now: Time,
    look: &mut dyn FnMut(Errand) -> Outcome,
) -> Plan {
    plan_with(submission, context, now, look, Agendas::new())
}

fn plan_with(
    submission: &Submission,
    context: &Context,
    now: Time,
    look: &mut dyn FnMut(Errand) -> Outcome,
    agendas: Agendas,
) -> Plan {
    let definition = &submission.definition;
    let whole = Whole { is_planning: true, ..Whole::new(submission, &context.host, now) };
    let next = |time: &Time| definition.schedule.as_ref()?.next_after(*time);
    let times = std::iter::successors(next(&now), next).take(TIMES_SHOWN).collect();
    let time_zone = definition.schedule.as_ref().map(|schedule| schedule.time_zone);
    let plan = Plan {
        kind: definition.kind().into(),
        name: definition.name.clone(),
        times,
        time_zone,
        ..Plan::default()
    };
    let mut planner = Planner { plan, context, look, agendas };
    planner.plan.blockers.extend(context.lacking.clone());
    planner.definition(definition, &Address::default(), Scope::new(&whole, &definition.params), Reach::Known);
    planner.plan
}

/// The steps of a run, without a look at the world.
pub fn outline(submission: &Submission) -> Vec<PlannedStep> {
    outline_with(submission, Agendas::new())
}

pub(super) fn outline_with(submission: &Submission, agendas: Agendas) -> Vec<PlannedStep> {
    plan_with(submission, &Context::default(), Time::default(), &mut |_| Outcome::NotStarted, agendas).steps
}

/// The steps that `InstanceGroup`s are known to have, by the step that each runs as.
type Agendas = BTreeMap<Option<String>, Vec<Steps>>;

struct Planner<'a> {
    plan: Plan,
    context: &'a Context,
    look: &'a mut dyn FnMut(Errand) -> Outcome,
    agendas: Agendas,
}

/// How much can be known of a part before the run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Known,
    /// It depends on a step's output.
    Late,
    EachMember,
}

fn name_at(at: &Address, step: &str) -> String {
    at.join(Segment::Step(step.to_owned())).step().unwrap_or_default()
}

impl Planner<'_> {
    fn definition(&mut self, def: &Definition, at: &Address, scope: Scope, reach: Reach) {
        let scope = Scope { params: &def.params, ..scope };
        match &def.body {
            Body::Schedule(scheduled) => self.definition(&scheduled.definition, at, scope, reach),
            Body::Workflow(workflow) => self.steps(&workflow.steps, at, &[], scope, reach),
            Body::InPlace(update) => {
                if reach == Reach::Known {
                    InPlaceMachine::default()
                        .in_cluster(update, scope, |scope| self.rollout(update, at, scope));
                }
                self.member_steps(&update.rollout, &update.each, at, scope, reach);
            }
            Body::Group(group) => {
                let limits = limits_of(group);
                if reach == Reach::Known {
                    self.group(group, limits, at, scope);
                }
                let route = if limits.max_surge > 0 { Route::Surge } else { Route::Swap };
                self.member_steps(&group.rollout, group.steps(route), at, scope, reach);
            }
            Body::Sync(sync) if self.is_yet_to_be_made(&sync.members) => {}
            Body::Sync(sync) if reach == Reach::Known => {
                self.plan.plugins.extend(sync.plugins.clone());
                match SyncMachine::preview(sync, Renderer::new(scope, at, self.context), self.look) {
                    Ok((plan, blockers)) => {
                        self.plan.syncs.push(plan);
                        self.plan.blockers.extend(blockers);
                    }
                    Err(obstacle) => self.block(&format!("sync {}", sync.name), obstacle),
                }
            }
            Body::NodeGroup(group) if reach == Reach::Known => self.node_group(group, at, scope),
            Body::Provisioning(group) if reach == Reach::Known => self.instance_group(group, at, scope),
            Body::Sync(_) | Body::NodeGroup(_) | Body::Provisioning(_) | Body::Withdrawal(_) => {}
        }
    }

    /// Whether an earlier step makes the group that this source lists, so that it cannot be listed yet.
    fn is_yet_to_be_made(&self, source: &Source) -> bool {
        let Source::Ec2(ec2) = source else { return false };
        let mut new = self.plan.instance_groups.iter().filter(|it| it.status.state == State::InitCreate);
        ec2.scaling_group.is_some() && new.any(|it| it.status.resource == ec2.scaling_group)
    }

    fn member_steps(
        &mut self,
        rollout: &RolloutSettings,
        each: &Steps,
        at: &Address,
        scope: Scope,
        reach: Reach,
    ) {
        let (around, around_at) = (&rollout.around, at.join(Segment::Step(AROUND.into())));
        self.steps(around, &around_at, &[], scope, reach);
        let ends = (0..around.len()).filter(|&node| around.dag().children(node).next().is_none());
        let ends: Vec<_> = ends.map(|node| name_at(&around_at, &around[node].name)).collect();
        self.steps(each, at, &ends, scope, Reach::EachMember);
        if let WindowState::Closed { until } = window::phase(&rollout.windows, scope.run.now) {
            let until = until.format("%a %Y-%m-%d %H:%M UTC");
            self.plan.blockers.push(format!("fleet {} has no open window until {until}", rollout.fleet));
        }
    }

    fn group(&mut self, def: &Group, limits: Limits, at: &Address, scope: Scope) {
        self.plan.plugins.extend(def.plugins.clone());
        let (name, fleet, hash) = (def.name.clone(), def.rollout.fleet.clone(), def.goal.hash.clone());
        match GroupMachine::preview(def, Renderer::new(scope, at, self.context), self.look) {
            Ok((difference, unaccounted)) => {
                let size = def.goal.allocation.size();
                self.plan.groups.push(PlannedGroup {
                    name,
                    fleet,
                    size,
                    hash,
                    limits,
                    difference,
                    unaccounted,
                });
            }
            Err(obstacle) => self.block(&format!("group {name}"), obstacle),
        }
    }

    fn block(&mut self, subject: &str, obstacle: Obstacle) {
        let (Obstacle::Error(cause) | Obstacle::Unrecognized(cause)) = &obstacle;
        let blocker = format!("in {subject}, {cause}");
        if let Obstacle::Unrecognized(_) = obstacle {
            self.plan.unrecognized.get_or_insert(blocker.clone());
        }
        self.plan.blockers.push(blocker);
    }

    fn node_group(&mut self, def: &NodeGroup, at: &Address, scope: Scope) {
        match NodeGroupMachine::preview(def, Renderer::new(scope, at, self.context), self.look) {
            Ok((plan, blockers)) => {
                self.plan.node_groups.push(plan);
                self.plan.blockers.extend(blockers);
            }
            Err(error) => self.plan.blockers.push(format!("in node group {}, {error}", def.name)),
        }
        for zone in def.cloud.iter().flat_map(|cloud| cloud.machines.values()) {
            self.group(zone, limits_of(zone), at, scope);
        }
    }

    fn instance_group(&mut self, def: &Provisioning, at: &Address, scope: Scope) {
        if let Some(parts) = self.agendas.remove(&at.step()) {
            let mut after = Vec::new();
            for steps in &parts {
                self.steps(steps, at, &after, scope, Reach::Late);
                after = steps.last().map_or(after, |last| vec![name_at(at, &last.name)]);
            }
            return;
        }
        let (plan, agenda) =
            ProvisioningMachine::preview(def, Renderer::new(scope, at, self.context), self.look);
        match agenda {
            Ok(agenda) => self.steps(&agenda.steps, at, &[], scope.at_site(&agenda.site), Reach::Known),
            Err(error) => self.plan.blockers.push(format!("in InstanceGroup {}, {error}", plan.status.name)),
        }
        self.plan.instance_groups.push(plan);
    }

    /// `after` is what the steps that need nothing wait for.
    fn steps(&mut self, steps: &Steps, at: &Address, after: &[String], scope: Scope, reach: Reach) {
        let name_of = |name: &String| name_at(at, name);
        for step in steps.dag().order().into_iter().map(|node| &steps[node]) {
            let (action, changes) = match &step.task.action {
                Action::Call(Call::Run(_)) => ("run", true),
                Action::Call(Call::Ssh(_)) => ("ssh", true),
                Action::Call(Call::Node(_)) => {
                    (if step.drains_node().is_some() { "drain" } else { "cordon" }, false)
                }
                Action::Call(Call::TerminateEc2(_)) => ("ec2", true),
                Action::Call(Call::Provisioning(operation)) => ("aws", !operation.is_read()),
                Action::Call(Call::FlavorDrain(_)) => ("flavor", true),
                Action::Provide(_) => ("provider", false),
                Action::Use(_) if step.withdraws() && step.release.is_none() => ("enroll", false),
                Action::Use(_) if step.withdraws() => ("withdraw", false),
                Action::Call(call) => ("http", !call.is_read()),
                Action::Reboot(_) => ("reboot", true),
                Action::Check(_) => ("check", false),
                Action::Sleep(_) => ("sleep", false),
                Action::Approve(_) => ("approve", false),
                Action::Use(_) => ("use", false),
            };
            let name = name_of(&step.name);
            if changes && step.undo.is_none() && step.release.is_none() {
                self.plan.irreversible.push(name.clone());
            }
            self.plan.steps.push(PlannedStep {
                name,
                action: action.into(),
                needs: if step.needs.is_empty() {
                    after.to_vec()
                } else {
                    step.needs.iter().map(name_of).collect()
                },
                for_each_member: reach == Reach::EachMember,
                takes_hold: step.release.is_some(),
                condition: step.condition.as_ref().map(|condition| condition.as_str().to_owned()),
            });
            if let Some(child) = step.child() {
                let caller = Caller { scope, env: &step.env, folder: &child.folder };
                let reach = if child.params.is_empty() { reach } else { reach.max(Reach::Late) };
                let (at, covered) = (at.join(Segment::Step(step.name.clone())), self.plan.irreversible.len());
                self.definition(&child.definition, &at, Scope { caller: Some(&caller), ..scope }, reach);
                if step.undo.is_some() {
                    self.plan.irreversible.truncate(covered);
                }
            }
        }
    }

    fn drain_blockers(
        &mut self,
        call: &NodeCall,
        nodes: Option<&Nodes>,
        names: &[String],
        renderer: Renderer,
    ) {
        let NodeVerb::Drain(policy) = &call.verb else { return };
        let context = call.context.clone().or_else(|| nodes?.context.clone());
        let request = KubernetesRequest {
            context,
            cluster: None,
            operation: KubernetesOperation::Blockers(names.to_vec(), policy.clone()),
        };
        let errand = renderer
            .errand(|it| Ok(Work::Read(it.request_to(Target::Kubernetes(request.into()), LISTING_TIMEOUT)?)));
        match (self.look)(errand) {
            Outcome::Done(output) => self.plan.blockers.extend(output.stdout.lines().map(str::to_owned)),
            other => self
                .plan
                .blockers
                .push(format!("what would block a drain could not be read: {}", other.complaint())),
        }
    }

    fn rollout(&mut self, def: &InPlace, at: &Address, scope: Scope) {
        let (fleet, terms) = (&def.rollout.fleet, def.terms());
        let renderer = Renderer::new(scope, at, self.context);
        let listing = (self.look)(def.members.errand(renderer));
        let (members, kept, last) = match InPlaceMachine::default().read(def, scope, &listing) {
            ListingEvent::Read { members, kept, last, .. } => (members, kept, last),
            ListingEvent::Failed { error } => {
                return self
                    .plan
                    .blockers
                    .push(format!("the members of fleet {fleet} could not be listed: {error}"));
            }
            _ => return,
        };
        let roster = Roster::new(
            &members,
            &kept,
            &last,
            def.rollout.budget.one_at_a_time.as_deref(),
            Stamp::default(),
        );
        let mut rollout = Rollout::new(terms, roster);
        let mut down = BTreeMap::new();
        if terms.health.is_some()
            && let Outcome::Surveyed(found) =
                (self.look)(renderer.errand(|renderer| Ok(rollout.survey_work(terms, renderer))))
        {
            down = found;
        }
        let limits = rollout.limits(terms);
        let (order, is_blocked) = rollout.rehearse_order(terms, &down);
        if is_blocked {
            let (names, most) = (Vec::from_iter(down.keys().cloned()).join(", "), limits.max_unavailable);
            self.plan.blockers.push(format!(
                "in fleet {fleet}, those that are down use up max_unavailable of {most}: {names}"
            ));
        }
        for call in def.each.iter().filter_map(|step| step.drains_node()).filter(|call| call.node.is_none()) {
            let is_named = |member: &&Member| member.text(NODE_FIELD).is_some_and(|it| !it.is_empty());
            let names = match scope.site {
                Some(_) => members.iter().filter(is_named).map(node_name).collect(),
                None => order.clone(),
            };
            self.drain_blockers(call, def.nodes(), &names, renderer);
        }
        self.plan.rollouts.push(PlannedRollout {
            rollout: at.step(),
            fleet: fleet.clone(),
            limits,
            order,
            last,
            down,
        });
    }
}
