//! What a run would do, from an observation of the world that changes nothing.

use super::{Caller, Context, report::GeneratedSteps};
use crate::{
    guards::PlannedGuard,
    kinds::KindPlans,
    permits::FreezeScope,
    prelude::*,
    rollout::{
        AROUND, PlannedRollout, RolloutSettings,
        window::{self, WindowState},
    },
};

const TIMES_SHOWN: usize = 3;

/// Why a kind could not make its plan.
pub enum PlanError {
    Error(String),
    /// The listing has nothing in common with the run's record, so a run would ask a person.
    Unrecognized(String),
}

/// What a run of a definition would do.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// Names the definition, and the run that it would cancel or replace. A submission may give it as `plan`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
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
    pub time_zone: Option<Zone>,
    /// The steps, in an order in which they could run.
    pub steps: Vec<PlannedStep>,
    /// The rolling updates: the definition itself, or its children.
    pub rollouts: Vec<PlannedRollout>,
    /// What each guard says now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<PlannedGuard>,
    /// The first of the blockers that says that a listing has nothing in common with its record.
    #[serde(skip)]
    pub unrecognized: Option<String>,
    /// The fleets that the run would lock.
    #[serde(skip)]
    pub fleets: BTreeSet<String>,
    /// What its kinds add.
    #[serde(flatten)]
    pub kinds: KindPlans,
    /// The InfraKit plugins that it needs.
    pub plugins: Vec<String>,
    /// What would hold the run up as things stand.
    pub blockers: Vec<String>,
    /// What holds nothing up, and may not be what was meant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The standing budgets that have members which the run would change.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub standing_budgets: BTreeSet<String>,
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

/// Plans a run. `look` carries out an effect, and is only given ones that read.
pub fn plan(
    submission: &Submission,
    context: &Context,
    now: Time,
    read: &mut dyn FnMut(EffectRequest) -> Outcome,
) -> Plan {
    let planner = Planner { plan: Plan::default(), context, read, generated_steps: GeneratedSteps::new() };
    planner.run(submission, now)
}

/// The steps of a run, without observing the world.
pub fn outline(submission: &Submission) -> Vec<PlannedStep> {
    outline_with(submission, GeneratedSteps::new())
}

pub(super) fn outline_with(submission: &Submission, generated_steps: GeneratedSteps) -> Vec<PlannedStep> {
    let (context, read) = (&Context::default(), &mut |_| Outcome::NotStarted);
    Planner { plan: Plan::default(), context, read, generated_steps }.run(submission, Time::default()).steps
}

/// Gathers a plan, in one walk over a definition and its children.
pub struct Planner<'a> {
    pub plan: Plan,
    pub context: &'a Context,
    /// Carries out a read.
    pub read: &'a mut dyn FnMut(EffectRequest) -> Outcome,
    /// The step graphs that a run has already generated, which then need no read.
    pub generated_steps: GeneratedSteps,
}

/// How much can be known of a part before the run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    Known,
    /// The part depends on a step's output.
    Late,
    /// The part runs for each member.
    EachMember,
}

pub fn name_at(at: &Address, step: &str) -> String {
    at.join(Segment::Step(step.to_owned())).step().unwrap_or_default()
}

impl Planner<'_> {
    fn run(mut self, submission: &Submission, now: Time) -> Plan {
        let def = &submission.definition;
        let facts = RunFacts { is_planning: true, ..RunFacts::new(submission, &self.context.host, now) };
        let next = |time: &Time| def.schedule.as_ref()?.next_after(*time);
        self.plan.kind = def.kind().into();
        self.plan.name = def.name.clone();
        self.plan.times = std::iter::successors(next(&now), next).take(TIMES_SHOWN).collect();
        self.plan.time_zone = def.schedule.as_ref().map(|schedule| schedule.time_zone.clone());
        self.plan.blockers.extend(self.context.lacking.clone());
        let freezes =
            FreezeScope { fleet: def.body.spec().lock(), broken: submission.breaks_freeze.then_some(now) };
        if !def.body.traits().starts_in_freeze
            && let Outcome::Frozen(Some(freeze)) = (self.read)(EffectRequest::Freezes(freezes))
        {
            self.plan.blockers.push(freeze.describe());
        }
        self.definition(def, &Address::default(), Scope::new(&facts, &def.params), Certainty::Known);
        self.plan
    }
    pub fn definition(&mut self, def: &Definition, at: &Address, scope: Scope, certainty: Certainty) {
        def.body.preview().plan(self, at, Scope { params: &def.params, ..scope }, certainty);
    }

    pub fn member_steps(
        &mut self,
        rollout: &RolloutSettings,
        each: &Steps,
        at: &Address,
        scope: Scope,
        certainty: Certainty,
    ) {
        let (around, around_at) = (&rollout.around, at.join(Segment::Step(AROUND.into())));
        self.steps(around, &around_at, &[], scope, certainty);
        let ends = (0..around.len()).filter(|&node| around.dag().children(node).next().is_none());
        let ends: Vec<_> = ends.map(|node| name_at(&around_at, &around[node].name)).collect();
        self.steps(each, at, &ends, scope, Certainty::EachMember);
        if let WindowState::Closed { until } = window::phase(&rollout.windows, scope.run.now) {
            let until = until.format("%a %Y-%m-%d %H:%M UTC");
            self.plan.blockers.push(format!("fleet {} has no open window until {until}", rollout.fleet));
        }
    }

    pub fn block(&mut self, subject: &str, plan_error: PlanError) {
        let (PlanError::Error(cause) | PlanError::Unrecognized(cause)) = &plan_error;
        let blocker = format!("in {subject}, {cause}");
        if let PlanError::Unrecognized(_) = plan_error {
            self.plan.unrecognized.get_or_insert(blocker.clone());
        }
        self.plan.blockers.push(blocker);
    }

    /// Adds a graph's steps to the plan. Those without `needs` are shown as waiting for `after`.
    pub fn steps(
        &mut self,
        steps: &Steps,
        at: &Address,
        after: &[String],
        scope: Scope,
        certainty: Certainty,
    ) {
        let name_of = |name: &String| name_at(at, name);
        for step in steps.dag().order().into_iter().map(|node| &steps[node]) {
            let traits = step.traits();
            let name = name_of(&step.name);
            let is_reversible = traits.is_undone_by_kind || step.undo.is_some() || step.release.is_some();
            if traits.leaves_change && !is_reversible {
                self.plan.irreversible.push(name.clone());
            }
            let needs: Vec<String> = step.needs.iter().map(name_of).collect();
            self.plan.steps.push(PlannedStep {
                name,
                action: traits.keyword.into(),
                needs: if needs.is_empty() { after.to_vec() } else { needs },
                for_each_member: certainty == Certainty::EachMember,
                takes_hold: step.release.is_some(),
                condition: step.condition.as_ref().map(|condition| condition.as_str().to_owned()),
            });
            if let Action::Silence(silence) = &step.task.action {
                self.reach_alertmanager(silence, &at.join(Segment::Step(step.name.clone())), scope);
            }
            if let Some(child) = step.child() {
                let caller = Caller { scope, env: &step.env, folder: &child.folder };
                let certainty =
                    if child.params.is_empty() { certainty } else { certainty.max(Certainty::Late) };
                let (at, covered) = (at.join(Segment::Step(step.name.clone())), self.plan.irreversible.len());
                self.definition(&child.definition, &at, Scope { caller: Some(&caller), ..scope }, certainty);
                if step.undo.is_some() {
                    self.plan.irreversible.truncate(covered);
                }
            }
        }
    }
}
