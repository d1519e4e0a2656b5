//! A rolling update in place, as a run stores it.

use super::Preparation;
use crate::{
    kubernetes::Nodes,
    prelude::*,
    rollout::{HEALTH_STEP, MemberQueue, Rollout, RolloutSettings, RolloutSpec},
    steps::field,
    syntax::template::Condition,
};

/// A rolling update that changes each member where it stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InPlace {
    /// Where the members come from.
    pub members: Source,
    /// Members for which this holds wait for all the others.
    pub last: Option<Condition>,
    /// The steps for each member. The gate is named [`HEALTH_STEP`], and needs all that change the member.
    pub each: Steps,
    /// The budget, the windows and the steps around the rollout.
    pub rollout: RolloutSettings,
    /// What happens on all members before the first is taken. With this, `each` may be empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preparation: Option<Preparation>,
}

impl Spec for InPlace {
    fn traits(&self) -> KindTraits {
        let every = self.nodes().and_then(|nodes| nodes.every);
        let are_replaced = self.nodes().is_some_and(|nodes| nodes.are_replaced);
        let name = if are_replaced { "node-replacement" } else { "rolling-update" };
        KindTraits {
            looping_suffix: every.map(|_| "nodes"),
            repeats_work: every.is_none(),
            ..KindTraits::named(name)
        }
    }

    fn lock(&self) -> Option<String> {
        Some(self.rollout.fleet.clone())
    }

    fn parts(&self) -> Vec<DefinitionPart<'_>> {
        let prepare = self.preparation.iter().map(|preparation| &preparation.steps);
        let steps = prepare.chain([&self.rollout.around, &self.each]).map(DefinitionPart::Steps);
        [DefinitionPart::Source(&self.members)].into_iter().chain(steps).collect()
    }
}

impl InPlace {
    pub(crate) fn spec(&self) -> RolloutSpec<'_> {
        let health = self.each.find(HEALTH_STEP).and_then(|node| match &self.each[node].task.action {
            Action::Check(gate) => Some(&**gate),
            _ => None,
        });
        let are_nodes = self.nodes().is_some() || self.is_scaling_group();
        RolloutSpec {
            are_nodes,
            replaces: self.replaces(),
            ..RolloutSpec::new(&self.rollout, &self.each, health)
        }
    }

    /// The rollout for a first listing. `kept` only count towards the budget, and `last` wait for all others.
    pub(crate) fn start_rollout(
        &self,
        due: &[Member],
        kept: &[Member],
        left_out: usize,
        last: &[String],
        stamp: Stamp,
    ) -> Rollout {
        let one_at_a_time = self.rollout.budget.one_at_a_time.as_deref();
        let mut rollout = Rollout::new(self.spec(), MemberQueue::new(due, kept, last, one_at_a_time, stamp));
        rollout.left_out = left_out;
        if left_out > 0 {
            for index in due.len()..rollout.queue.len() {
                rollout.queue.change(index, |member| member.flags.is_unselected = true);
            }
        }
        rollout
    }

    pub(crate) fn nodes(&self) -> Option<&Nodes> {
        self.members.nodes()
    }

    /// True if the members are the instances of an `InstanceGroup`'s scaling group.
    pub(crate) fn is_scaling_group(&self) -> bool {
        matches!(self.members, Source::Live { call: Call::Provisioning(_), .. })
    }

    /// True if each member is terminated, for something else to replace it.
    pub(crate) fn replaces(&self) -> bool {
        self.is_scaling_group() || self.nodes().is_some_and(|nodes| nodes.are_replaced)
    }

    /// What tells a member from its replacement: an instance's id, or a node's UID.
    pub(crate) fn identity(&self, member: &Member) -> Option<String> {
        if self.is_scaling_group() { Some(member.id.clone()) } else { self.nodes().and(field(member, "uid")) }
    }

    /// How often the run lists the nodes between its rounds, if it loops.
    pub(crate) fn every(&self, scope: Scope) -> Option<Period> {
        if scope.purpose() == Purpose::Keep { self.nodes()?.every } else { None }
    }
}
