//! What a rolling update in place would do.

use super::{InPlace, InPlaceMachine, ListingEvent};
use crate::{
    kinds::instance_group::resources::NODE_FIELD,
    kubernetes::{KubernetesOperation, KubernetesRequest, NodeCall, NodeVerb},
    members::LISTING_TIMEOUT,
    prelude::*,
    rollout::PlannedRollout,
    steps::node_name,
};

impl Preview for InPlace {
    fn plan(&self, planner: &mut Planner, at: &Address, scope: Scope, certainty: Certainty) {
        if certainty == Certainty::Known {
            InPlaceMachine::default().in_cluster(self, scope, |scope| planner.rollout(self, at, scope));
        }
        planner.member_steps(&self.rollout, &self.each, at, scope, certainty);
    }
}

impl Planner<'_> {
    fn rollout(&mut self, def: &InPlace, at: &Address, scope: Scope) {
        let (fleet, spec) = (&def.rollout.fleet, def.spec());
        let renderer = Renderer::new(scope, at, self.context);
        let listing = (self.read)(def.members.effect(renderer));
        let (members, kept, last) = match InPlaceMachine::default().conclude_listing(def, scope, &listing) {
            ListingEvent::Read { members, kept, last, .. } => (members, kept, last),
            ListingEvent::Failed { error } => {
                let blocker = format!("the members of fleet {fleet} could not be listed: {error}");
                return self.plan.blockers.push(blocker);
            }
            _ => return,
        };
        let mut rollout = def.start_rollout(&members, &kept, &last, Stamp::default());
        let mut down = BTreeMap::new();
        if spec.health.is_some()
            && let Outcome::HealthChecked(found) =
                (self.read)(renderer.effect(|renderer| Ok(rollout.health_check_work(spec, renderer))))
        {
            down = found;
        }
        let limits = rollout.limits(spec);
        let (order, is_blocked) = rollout.rehearse_order(spec, &down);
        if is_blocked {
            let (names, most) = (Vec::from_iter(down.keys().cloned()).join(", "), limits.max_unavailable);
            let blocker =
                format!("in fleet {fleet}, those that are down use up max_unavailable of {most}: {names}");
            self.plan.blockers.push(blocker);
        }
        for step in def.each.iter() {
            let Action::Call(Call::Node(call)) = &step.task.action else { continue };
            if call.node.is_some() {
                continue;
            }
            let is_named = |member: &&Member| member.text(NODE_FIELD).is_some_and(|it| !it.is_empty());
            let names = if def.is_scaling_group() {
                members.iter().filter(is_named).map(node_name).collect()
            } else {
                order.clone()
            };
            self.drain_blockers(def, call, names, renderer);
        }
        self.plan.fleets.insert(fleet.clone());
        let (rollout, fleet) = (at.step(), fleet.clone());
        self.plan.rollouts.push(PlannedRollout { rollout, fleet, limits, order, last, down });
    }

    /// If the call is a drain, adds what would block it on the nodes with these names.
    fn drain_blockers(&mut self, def: &InPlace, call: &NodeCall, names: Vec<String>, renderer: Renderer) {
        let NodeVerb::Drain(policy) = &call.verb else { return };
        let context = call.context.clone().or_else(|| def.nodes()?.context.clone());
        let operation = KubernetesOperation::Blockers(names, policy.clone());
        let target = Target::Kubernetes(KubernetesRequest { context, cluster: None, operation }.into());
        let outcome =
            (self.read)(renderer.effect(|it| Ok(Work::Read(it.request_to(target, LISTING_TIMEOUT)?))));
        let blockers = &mut self.plan.blockers;
        match outcome {
            Outcome::Done(output) => blockers.extend(output.stdout.lines().map(str::to_owned)),
            _ => blockers
                .push(format!("what would block a drain could not be read: {}", outcome.error_message())),
        }
    }
}
