//! What a rolling update in place would do.

use super::{InPlace, InPlaceMachine, ListingEvent, PREPARE};
use crate::{
    effect::Login,
    kinds::instance_group::resources::NODE_FIELD,
    kubernetes::{NodeCall, NodeVerb},
    prelude::*,
    rollout::PlannedRollout,
    steps::{field, node_name},
    syntax::template::{Root, mentions},
};

impl Preview for InPlace {
    fn plan(&self, planner: &mut Planner, at: &Address, scope: Scope, certainty: Certainty) {
        if certainty == Certainty::Known {
            InPlaceMachine::default().in_cluster(self, scope, |scope| planner.rollout(self, at, scope));
        }
        if let Some(preparation) = &self.preparation {
            let (at, irreversible) =
                (at.join(Segment::Step(PREPARE.into())), planner.plan.irreversible.len());
            planner.steps(&preparation.steps, &at, &[], scope, Certainty::EachMember);
            planner.plan.irreversible.truncate(irreversible);
        }
        planner.member_steps(&self.rollout, &self.each, at, scope, certainty);
    }
}

impl Planner<'_> {
    fn rollout(&mut self, def: &InPlace, at: &Address, scope: Scope) {
        let (fleet, spec) = (&def.rollout.fleet, def.spec());
        let renderer = Renderer::new(scope, at, self.context);
        let listing = (self.read)(def.members.effect(renderer));
        let (members, kept, left_out, last) =
            match InPlaceMachine::default().conclude_listing(def, scope, &listing) {
                ListingEvent::Read { members, kept, left_out, last, .. } => (members, kept, left_out, last),
                ListingEvent::Failed { error } => {
                    let blocker = format!("the members of fleet {fleet} could not be listed: {error}");
                    return self.plan.blockers.push(blocker);
                }
                _ => return,
            };
        let rollout = def.start_rollout(&members, &kept, left_out, &last, Stamp::default());
        let mut planned = PlannedRollout { last, ..rollout.plan(spec, self, at, scope) };
        for member in &members {
            match address(def, member, renderer) {
                Some(Ok(address)) => _ = planned.addresses.insert(member.id.clone(), address.to_string()),
                Some(Err(error)) => {
                    self.plan.blockers.push(format!("{} cannot be reached: {error}", member.id))
                }
                None => {}
            }
        }
        self.plan.warnings.extend(shared_addresses(def, members.iter().chain(&kept), renderer));
        for step in def.each.iter() {
            let Action::Call(Call::Node(call)) = &step.task.action else { continue };
            let NodeCall { node: None, verb: NodeVerb::Drain(policy), context } = &**call else { continue };
            let is_named = |member: &&Member| member.text(NODE_FIELD).is_some_and(|it| !it.is_empty());
            let names = if def.is_scaling_group() {
                members.iter().filter(is_named).map(node_name).collect()
            } else {
                planned.order.clone()
            };
            let context = context.clone().or_else(|| def.nodes()?.context.clone());
            self.preview_drain(context, names, policy, renderer);
        }
        self.plan.fleets.insert(fleet.clone());
        self.plan.rollouts.push(planned);
    }
}

/// Where a member's steps over ssh go, if any goes to the member and that is known before the run.
fn address(def: &InPlace, member: &Member, renderer: Renderer) -> Option<Result<Login, String>> {
    let steps =
        def.each.iter().chain(def.preparation.iter().flat_map(|preparation| preparation.steps.iter()));
    let is_known = |host: &Template| mentions(host.as_str(), false).iter().all(|it| it.root != Root::Steps);
    let all = steps.filter_map(|step| step.task.action.ssh());
    let ssh = all
        .filter(|ssh| !ssh.is_other_host && ssh.host.as_ref().is_none_or(is_known))
        .min_by_key(|ssh| ssh.host.is_some())?;
    Some(Renderer { scope: Scope { member: Some(member), ..renderer.scope }, ..renderer }.login(ssh))
}

/// A warning for each address that several members have. Permits go by id, so those could be taken at once.
fn shared_addresses<'a>(
    def: &InPlace,
    members: impl Iterator<Item = &'a Member>,
    renderer: Renderer,
) -> Vec<String> {
    let address = |member: &Member| match address(def, member, renderer) {
        Some(Ok(login)) if login.host != member.id => Some(Login { user: None, ..login }.to_string()),
        _ => {
            ["address", "ansible_host", "host"].into_iter().find_map(|name| field(member, name)).map(|host| {
                ["port", "ansible_port"]
                    .into_iter()
                    .find_map(|name| field(member, name))
                    .map_or(host.clone(), |port| format!("{host}:{port}"))
            })
        }
    };
    let mut by_address = BTreeMap::<String, Vec<&String>>::new();
    for member in members {
        by_address.entry(address(member).unwrap_or_else(|| member.id.clone())).or_default().push(&member.id);
    }

    let warning = |ids: Vec<&String>| {
        format!("{} share an address, but are counted as different machines", some_of(ids.into_iter()))
    };
    by_address.into_values().filter(|ids| ids.len() > 1).map(warning).collect()
}
