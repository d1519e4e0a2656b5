//! What a run would do, from a look at the world that changes nothing.

use std::collections::BTreeMap;

use rollbook_engine::{Address, Segment, Time};
use serde::Serialize;

use super::{
    drive::Stamp,
    event::{ListingEvent, Submission},
    in_place::InPlace,
    rollout::{AROUND, Limits, Rollout, Roster},
    scope::{Caller, Context, Renderer, Scope, Whole},
};
use crate::{
    definition::{self, Action, Body, Call, Definition, Steps},
    effect::{Effect, Outcome},
    window::{self, Phase},
};

/// What a run of a definition would do.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Plan {
    /// The word after `kind:`.
    pub kind: &'static str,
    /// The definition's name.
    pub name: String,
    /// The steps, in an order in which they could run.
    pub steps: Vec<PlannedStep>,
    /// The rolling updates: the definition itself, or its children.
    pub rollouts: Vec<PlannedRollout>,
    /// What would hold the run up as things stand.
    pub blockers: Vec<String>,
    /// The steps that change something and have neither an undo nor a release.
    pub irreversible: Vec<String>,
}

/// One step of a plan.
#[derive(Debug, Clone, Serialize)]
pub struct PlannedStep {
    /// Its name, after those of the steps that it is in.
    pub name: String,
    /// The field that names its action.
    pub action: &'static str,
    /// The steps that it waits for.
    pub needs: Vec<String>,
    /// Whether it runs for each member.
    pub for_each_member: bool,
    /// Whether it takes a hold.
    pub holds: bool,
    /// Its condition.
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
}

/// One rolling update of a plan.
#[derive(Debug, Clone, Serialize)]
pub struct PlannedRollout {
    /// The `use` step that it runs as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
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
    look: &mut dyn FnMut(Effect) -> Outcome,
) -> Plan {
    let Submission { id, uid, folder, selection, definition, .. } = submission;
    let whole = Whole {
        id,
        uid,
        folder,
        selection,
        now,
        epoch: 0,
        attached: Stamp::default(),
        ignore_windows: false,
    };
    let plan = Plan { kind: definition.kind(), name: definition.name.clone(), ..Plan::default() };
    let mut planner = Planner { plan, context, look };
    planner.plan.blockers.extend(context.lacking.clone());
    planner.definition(definition, &Address::default(), Scope::new(&whole, &definition.params), Reach::Known);
    planner.plan
}

/// The steps of a run, without a look at the world.
pub fn outline(submission: &Submission) -> Vec<PlannedStep> {
    plan(submission, &Context::default(), Time::default(), &mut |_| Outcome::NotStarted).steps
}

struct Planner<'a> {
    plan: Plan,
    context: &'a Context,
    look: &'a mut dyn FnMut(Effect) -> Outcome,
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
            Body::Workflow(workflow) => self.steps(&workflow.steps, at, scope, reach),
            Body::Group(_) | Body::Sync(_) | Body::Withdrawal(_) => {}
            Body::InPlace(update) => {
                if reach == Reach::Known {
                    self.rollout(update, at, scope);
                }
                let (around, around_at) = (&update.rollout.around, at.join(Segment::Step(AROUND.into())));
                self.steps(around, &around_at, &[], scope, reach);
                let ends = (0..around.len()).filter(|&node| around.dag().children(node).next().is_none());
                let ends: Vec<_> = ends.map(|node| name_at(&around_at, &around[node].name)).collect();
                self.steps(&update.each, at, &ends, scope, Reach::EachMember);
            }
        }
    }

    /// `after` is what the steps that need nothing wait for.
    fn steps(&mut self, steps: &Steps, at: &Address, after: &[String], scope: Scope, reach: Reach) {
        let name_of = |name: &String| name_at(at, name);
        for step in steps.dag().order().into_iter().map(|node| &steps[node]) {
            let (action, changes) = match &step.task.action {
                Action::Call(Call::Run(_)) => ("run", true),
                Action::Call(Call::Ssh(_)) => ("ssh", true),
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
                action,
                needs: if step.needs.is_empty() {
                    after.to_vec()
                } else {
                    step.needs.iter().map(name_of).collect()
                },
                for_each_member: reach == Reach::EachMember,
                holds: step.release.is_some(),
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

    fn rollout(&mut self, def: &definition::InPlace, at: &Address, scope: Scope) {
        let (fleet, terms) = (&def.rollout.fleet, def.terms());
        let renderer = Renderer::new(scope, at, self.context);
        let listing = (self.look)(renderer.effect(|renderer| InPlace::work(def, renderer)));
        let (members, last) = match InPlace::default().conclude(def, scope, &listing) {
            ListingEvent::Read { members, last } => (members, last),
            ListingEvent::Failed { error } => {
                return self
                    .plan
                    .blockers
                    .push(format!("the members of fleet {fleet} could not be listed: {error}"));
            }
            _ => return,
        };
        let roster =
            Roster::new(&members, &last, def.rollout.budget.one_at_a_time.as_deref(), Stamp::default());
        let mut rollout = Rollout::new(terms, roster);
        let mut down = BTreeMap::new();
        if terms.health.is_some()
            && let Outcome::Surveyed(found) =
                (self.look)(renderer.effect(|renderer| Ok(rollout.survey_work(terms, renderer))))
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
        if let Phase::Closed { until } = window::phase(&def.rollout.windows, scope.run.now) {
            let until = until.format("%a %Y-%m-%d %H:%M UTC");
            self.plan.blockers.push(format!("fleet {fleet} has no open window until {until}"));
        }
        self.plan.rollouts.push(PlannedRollout {
            step: at.step(),
            fleet: fleet.clone(),
            limits,
            order,
            last,
            down,
        });
    }
}
