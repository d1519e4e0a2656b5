//! What a rolling update in place would do.

use super::{InPlace, InPlaceMachine, ListingEvent};
use crate::{
    kinds::instance_group::resources::NODE_FIELD,
    kubernetes::{KubernetesOperation, KubernetesRequest, NodeCall, NodeVerb, Nodes},
    members::LISTING_TIMEOUT,
    prelude::*,
    rollout::{MemberQueue, PlannedRollout, Rollout},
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
        let listing = (self.look)(def.members.effect(renderer));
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
        let queue = MemberQueue::new(
            &members,
            &kept,
            &last,
            def.rollout.budget.one_at_a_time.as_deref(),
            Stamp::default(),
        );
        let mut rollout = Rollout::new(spec, queue);
        let mut down = BTreeMap::new();
        if spec.health.is_some()
            && let Outcome::HealthChecked(found) =
                (self.look)(renderer.effect(|renderer| Ok(rollout.survey_work(spec, renderer))))
        {
            down = found;
        }
        let limits = rollout.limits(spec);
        let (order, is_blocked) = rollout.rehearse_order(spec, &down);
        if is_blocked {
            let (names, most) = (Vec::from_iter(down.keys().cloned()).join(", "), limits.max_unavailable);
            self.plan.blockers.push(format!(
                "in fleet {fleet}, those that are down use up max_unavailable of {most}: {names}"
            ));
        }
        let node_calls = def.each.iter().filter_map(|step| {
            if let Action::Call(Call::Node(call)) = &step.task.action { Some(call) } else { None }
        });
        for call in node_calls.filter(|call| call.node.is_none()) {
            let is_named = |member: &&Member| member.text(NODE_FIELD).is_some_and(|it| !it.is_empty());
            let names = if def.is_scaling_group() {
                members.iter().filter(is_named).map(node_name).collect()
            } else {
                order.clone()
            };
            self.drain_blockers(call, def.nodes(), &names, renderer);
        }
        self.plan.fleets.insert(fleet.clone());
        self.plan.rollouts.push(PlannedRollout {
            rollout: at.step(),
            fleet: fleet.clone(),
            limits,
            order,
            last,
            down,
        });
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
        let effect_request = renderer
            .effect(|it| Ok(Work::Read(it.request_to(Target::Kubernetes(request.into()), LISTING_TIMEOUT)?)));
        match (self.look)(effect_request) {
            Outcome::Done(output) => self.plan.blockers.extend(output.stdout.lines().map(str::to_owned)),
            other => self
                .plan
                .blockers
                .push(format!("what would block a drain could not be read: {}", other.error_message())),
        }
    }
}
