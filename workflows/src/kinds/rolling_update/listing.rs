//! What a listing of the members means for a run.

use super::{InPlace, InPlaceMachine, ListingEvent};
use crate::{
    kinds::{instance_group::resources::OUTDATED_FIELD, node_replacement::is_own},
    prelude::*,
    rollout::Rollout,
    steps::{ClusterMemory, field},
    syntax::template::budget::WorkBudget,
};

impl InPlaceMachine {
    pub fn listed(&self, def: &InPlace, scope: Scope, members: &[Member]) -> ListingEvent {
        let judged = match &self.rollout {
            _ if members.is_empty() && def.members.fixed_members().is_none() && !def.is_scaling_group() => {
                Err("it names no member".into())
            }
            None => self.first(def, scope, members),
            Some(rollout) => later(rollout, &self.memory, def, scope, members),
        };
        judged.unwrap_or_else(|error| ListingEvent::Failed { error })
    }

    fn first(&self, def: &InPlace, scope: Scope, listed: &[Member]) -> Result<ListingEvent, String> {
        let is_outdated = |member: &Member| field(member, OUTDATED_FIELD).is_some_and(|flag| flag == "true");
        let (members, kept) = match def.nodes() {
            Some(nodes) => nodes.choose(listed, &self.memory, scope),
            None if def.is_scaling_group() => listed.iter().cloned().partition(is_outdated),
            None => (listed.to_vec(), Vec::new()),
        };
        let known = listed.iter().filter_map(|member| def.identity(member)).collect();
        let members = if scope.caller.is_none() { scope.run.selection.narrow(&members)? } else { members };
        let cluster = def.nodes().and(listed.first()).and_then(|node| field(node, "cluster"));
        Ok(ListingEvent::Read { last: last_of(def, scope, &members)?, members, kept, known, cluster })
    }
}

fn later(
    rollout: &Rollout,
    memory: &ClusterMemory,
    def: &InPlace,
    scope: Scope,
    listed: &[Member],
) -> Result<ListingEvent, String> {
    let is_new = |member: &&Member| def.identity(member).is_some_and(|it| !memory.known.contains(&it));
    let terminated = BTreeSet::from_iter(&memory.terminated);
    let taken = rollout.queue.iter().filter(|member_state| {
        let has_begun = member_state.graph.is_some() && member_state.state != State::Pending;
        (has_begun || terminated.contains(&member_state.member.id)) && !member_state.flags.is_skipped
    });
    let spare = listed.iter().filter(is_new).count().saturating_sub(taken.count());
    let listed: HashMap<&str, &Member> = listed.iter().map(|member| (member.id.as_str(), member)).collect();
    if !def.replaces()
        && !rollout.queue.iter().any(|member_state| listed.contains_key(member_state.member.id.as_str()))
    {
        return Err("it names none of this run's members, so it may be a listing of another fleet".into());
    }
    let (mut changed, mut gone) = (Vec::new(), Vec::new());
    for member_state in rollout
        .queue
        .iter()
        .filter(|member_state| !member_state.flags.is_skipped && member_state.state != State::Running)
    {
        // A node that has taken another's name is not that node.
        let is_same = |member: &&&Member| def.identity(member) == def.identity(&member_state.member);
        let is_replaced = def.replaces() && member_state.graph.is_some();
        match listed.get(member_state.member.id.as_str()).filter(is_same) {
            Some(&member) if member_state.state == State::Pending && *member != member_state.member => {
                changed.push(member.clone())
            }
            // One that we changed stays ours to watch and to roll back, whoever lists it.
            None if member_state.state == State::Succeeded && member_state.graph.is_some() => {}
            // One that we terminated uses up the budget until its replacement has passed the gate.
            None if terminated.contains(&member_state.member.id) => {}
            // Our own hold may be what hides a member from the listing, so only a person gives that one up.
            None if !member_state.status_flags().holding
                && (!is_replaced || member_state.state == State::Pending) =>
            {
                gone.push(member_state.member.id.clone())
            }
            _ => {}
        }
    }
    Ok(ListingEvent::Reread { last: last_of(def, scope, &changed)?, changed, gone, spare })
}

/// Those of these members that wait for all others.
fn last_of(def: &InPlace, scope: Scope, members: &[Member]) -> Result<Vec<String>, String> {
    let _budget = WorkBudget::for_members(members.len());
    let mut last = Vec::new();
    for member in members {
        if let Some(field) =
            def.rollout.budget.one_at_a_time.as_ref().filter(|field| member.text(field).is_none())
        {
            return Err(format!("{} has no field `{field}`, which one_at_a_time names", member.id));
        }
        let scope = Scope { member: Some(member), ..scope };
        let judged = def.last.as_ref().map(|last| scope.evaluate(None, |variables| last.holds(variables)));
        let is_last = judged.transpose().map_err(|error| format!("`last`, for {}: {error}", member.id))?;
        if is_last == Some(true) || def.identity(member).is_some() && is_own(member) {
            last.push(member.id.clone());
        }
    }
    Ok(last)
}
