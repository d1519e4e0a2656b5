//! What a rollout adds to a plan.

use std::{borrow::Cow, sync::Arc};

use super::{HealthCheckEvent, Rollout, RolloutSpec, budget::Counting};
use crate::{
    guards::{FEWEST_TO_COMPARE, Guard, Metric},
    permits::{FreezeScope, Holder, MemberList, Need, OutElsewhere, PermitRequest},
    prelude::*,
};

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
    /// How many of the selected members may be out of service at once, if that is fewer than `max_unavailable`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_unavailable_selected: Option<usize>,
    /// The members, in the order in which they would be taken.
    pub order: Vec<String>,
    /// Its waves.
    #[serde(flatten)]
    pub waves: PlannedWaves,
    /// The members that wait for all others.
    pub last: Vec<String>,
    /// Where the steps over ssh reach each member, as `USER@HOST:PORT`. What is left out comes from the ssh config.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, String>,
    /// The members whose health poll is bad, each with the cause.
    pub down: BTreeMap<String, String>,
    /// The members that are out under a permit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub out: Vec<String>,
}

/// The waves of a rollout, if it has waves, a bake or guards.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct PlannedWaves {
    /// How many members each wave has.
    #[serde(default, rename = "waves", skip_serializing_if = "Vec::is_empty")]
    pub sizes: Vec<usize>,
    /// The seconds that its warm-ups and bakes take together, so that it cannot be done in less.
    #[serde(default, skip_serializing_if = "is_default")]
    pub least_seconds: u64,
}

impl Planner<'_> {
    /// Plans the waves in which `changed` of `chosen` members go. `size` is that of the whole fleet.
    pub(crate) fn waves(
        &mut self,
        spec: RolloutSpec,
        size: usize,
        chosen: usize,
        changed: usize,
    ) -> PlannedWaves {
        let def = spec.def;
        if !def.has_waves() || changed == 0 {
            return PlannedWaves::default();
        }
        let totals = def.budget.wave_totals(chosen, changed);
        if totals[0] + FEWEST_TO_COMPARE > size {
            self.plan.warnings.extend(def.guards.iter().filter(|guard| guard.compares()).map(|guard| {
                format!("guard {} cannot compare any wave, since that needs {FEWEST_TO_COMPARE} members not yet updated", guard.name)
            }));
        }
        let each = Guard::longest_warm_up(&def.guards)
            .as_millis()
            .saturating_add(def.budget.bake.unwrap_or_default().as_millis());
        for guard in &def.guards {
            if let Some(range) =
                guard.metric().and_then(Metric::longest_range).filter(|range| range.as_millis() > each)
            {
                self.plan.warnings.push(format!(
                    "guard {} looks back {range}, which is longer than a wave's warm-up and bake, so it mostly judges the time before the update",
                    guard.name
                ));
            }
        }
        PlannedWaves {
            sizes: totals
                .iter()
                .zip([&0].into_iter().chain(&totals))
                .map(|(total, before)| total - before)
                .collect(),
            least_seconds: each.saturating_mul(totals.len() as u64).div_ceil(1000),
        }
    }
}

impl Rollout {
    /// Reads the permits and the members' health, and adds to the plan what would hold the rollout up.
    pub fn plan(
        mut self,
        spec: RolloutSpec,
        planner: &mut Planner,
        at: &Address,
        scope: Scope,
    ) -> PlannedRollout {
        let (fleet, limits) = (spec.def.fleet.clone(), self.limits(spec));
        let max_unavailable_selected =
            super::budget::selection_limit(spec, &self.queue).filter(|most| *most < limits.max_unavailable);
        let mut down = BTreeMap::new();
        self.plan_permits(spec, planner, scope, |rollout, planner| {
            down = rollout.plan_health(spec, planner, at, scope)
        });
        let out = Vec::from_iter(self.elsewhere.iter().map(|&index| self.queue[index].id().to_owned()));
        let counts = |member: &&_| self.counts_against(spec, member, self.candidate(spec));
        let counted =
            Vec::from_iter(self.queue.seen_down().filter(counts).map(|member| member.id().to_owned()));
        let changed = Vec::from_iter(self.queue.waiting().map(|queued| &queued.member));
        let waves = planner.waves(spec, self.size, self.size.saturating_sub(self.left_out), changed.len());
        planner.guards(&spec.def.guards, &changed, at, scope);
        let (order, blocked_by) = self.rehearse_order(spec);
        planner.plan.blockers.extend(blocked_by.map(|limit| match &counted[..] {
            [] => format!(
                "fleet {fleet} has {} members, so {limit} lets none be taken out of service",
                self.size
            ),
            _ => format!("in fleet {fleet}, members that are down use up {limit}: {}", counted.join(", ")),
        }));
        PlannedRollout {
            rollout: at.step(),
            fleet,
            limits,
            max_unavailable_selected,
            order,
            waves,
            last: Vec::new(),
            addresses: BTreeMap::new(),
            down,
            out,
        }
    }

    /// Reads which members are out, lets `check` read their health, and adds what the first would wait for.
    pub fn plan_permits(
        &mut self,
        spec: RolloutSpec,
        planner: &mut Planner,
        scope: Scope,
        check: impl FnOnce(&mut Self, &mut Planner),
    ) {
        self.name_nodes(spec);
        let (mut request, mut budgets) = (self.planned_request(spec, scope), Vec::new());
        if let Outcome::Answered(answer) = (planner.read)(self.read_ledger(spec, scope)) {
            planner.plan.warnings.extend(answer.warnings);
            self.note_elsewhere(&answer.seen.out);
            planner.plan.standing_budgets.extend(answer.budgets);
            (request.seen, budgets) = (Some(answer.seen), answer.budget_members);
        }
        check(self, planner);
        self.plan_waits(spec, request, &budgets, planner);
    }

    /// Polls the members, and returns those that are down.
    fn plan_health(
        &mut self,
        spec: RolloutSpec,
        planner: &mut Planner,
        at: &Address,
        scope: Scope,
    ) -> BTreeMap<String, String> {
        if spec.health.is_none() {
            return BTreeMap::new();
        }
        let renderer = Renderer::new(scope, at, planner.context);
        let outcome = (planner.read)(renderer.effect(|it| Ok(self.health_check.work(&self.queue, spec, it))));
        let event = self.health_check.conclude(&self.queue, spec, scope, &Ending::Outcome(outcome));
        let Some(read @ HealthCheckEvent::Read { down, excluded, .. }) = &event else {
            return BTreeMap::new();
        };
        let left_out = |id| format!("{id} is excluded and down, so it does not count against the budget");
        planner.plan.warnings.extend(excluded.iter().map(left_out));
        // The event names only members of the queue, so it fits.
        let _ = self.health_check.apply(&mut self.queue, read, Stamp::default());
        down.clone()
    }

    /// The read that says which members others have out. It changes nothing in the ledger.
    pub fn read_ledger(&self, spec: RolloutSpec, scope: Scope) -> EffectRequest {
        EffectRequest::Permits(PermitRequest { is_first: true, ..self.planned_request(spec, scope) }.into())
    }

    fn planned_request(&self, spec: RolloutSpec, scope: Scope) -> PermitRequest {
        let owned = |(id, values): (Cow<str>, Vec<Cow<str>>)| {
            (id.into(), values.into_iter().map(Into::into).collect())
        };
        let (run, under) = (scope.run.id.to_owned(), scope.run.under.map(str::to_owned));
        let holder = Holder { run, under, ..self.entry(spec, scope) };
        PermitRequest {
            freezes: FreezeScope { fleet: holder.fleet.clone(), broken: None },
            holder,
            planned: Some(Arc::new(self.list_entries(spec).map(owned).collect())),
            polls_all: true,
            ignores_freeze: true,
            can_inherit: true,
            ..PermitRequest::default()
        }
    }

    /// Adds what the first member would wait for, the same for the first member in each standing budget, and the permits
    /// that later members would wait for.
    fn plan_waits(
        &self,
        spec: RolloutSpec,
        mut request: PermitRequest,
        budgets: &[MemberList],
        planner: &mut Planner,
    ) {
        let is_held = |index: &&usize| {
            let member = &self.queue[**index];
            member.rank.is_some() && member.flags.elsewhere > Some(OutElsewhere::Shared)
        };
        let want = self.want(spec);
        let held = self
            .elsewhere
            .iter()
            .filter(is_held)
            .map(|&index| spec.permit_id(&self.queue[index].member).into());
        let later = Vec::from_iter(held.filter(|id| !want.members.contains(id)));
        let first_in = |budget: &MemberList| {
            let ids = self.queue.waiting().map(|member| spec.permit_id(&member.member).into_owned());
            ids.filter(|id| !later.contains(id)).find(|id| budget.contains(id))
        };
        // The run begins with a member that an ended run has left drained, so that one is back before the others' turn.
        let inherits = self.queue.waiting().any(|member| member.flags.elsewhere == Some(OutElsewhere::Left));
        let budgets = if inherits { &[] } else { budgets };
        let firsts =
            BTreeSet::from_iter(budgets.iter().filter_map(first_in).filter(|id| !want.members.contains(id)));
        let firsts = firsts.into_iter().map(|id| (vec![id], None));
        request.need = Need::Take;
        for (members, lacks_room) in
            [(want.members, want.lacks_room), (later, None)].into_iter().chain(firsts)
        {
            request.lacks_room = lacks_room;
            request.waiter.members = members;
            if !request.waiter.members.is_empty()
                && let Outcome::Answered(answer) =
                    (planner.read)(EffectRequest::Permits(request.clone().into()))
                && let Some(obstacle) = answer.obstacle()
            {
                planner.plan.blockers.push(obstacle.explain());
            }
        }
    }

    /// The order in which the members would be taken if each succeeded, and the first limit that would block one.
    fn rehearse_order(&mut self, spec: RolloutSpec) -> (Vec<String>, Option<String>) {
        let (limits, mut order, mut blocked_by) = (self.limits(spec), Vec::new(), None);
        while let Some(Ok(index)) = limits.next(spec, &self.queue).map(|member| self.queue.find(member.id()))
        {
            let member = &self.queue[index];
            if blocked_by.is_none() && limits.afford(spec, &self.queue, member, Counting::Own).is_none() {
                blocked_by = Some(limits.describe(spec, &self.queue, Some(member)));
            }
            order.push(member.id().to_owned());
            self.queue.change(index, |member| {
                member.state = State::Succeeded;
                member.rank = None;
                member.down = None;
                member.flags.elsewhere = None;
            });
        }
        (order, blocked_by)
    }
}
