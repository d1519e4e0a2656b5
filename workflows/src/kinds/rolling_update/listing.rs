//! What a listing of the members means for a run.

use super::{InPlace, InPlaceMachine, ListingEvent, relisting::Recorded};
use crate::{
    aws::instance_of,
    kinds::{instance_group::resources::OUTDATED_FIELD, node_replacement::is_own},
    kubernetes::TERMINATE_STEP,
    prelude::*,
    rollout::{MemberState, Rollout},
    run::Selection,
    steps::{Impact, field},
    syntax::template::budget::WorkBudget,
};

impl InPlaceMachine {
    /// The event for the outcome of a listing, whether or not the run loops.
    pub fn conclude_listing(&self, def: &InPlace, scope: Scope, outcome: &Outcome) -> ListingEvent {
        match def.members.members(outcome) {
            _ if *outcome == Outcome::NotStarted => ListingEvent::Dropped {},
            Ok(members) => self.listed(def, scope, &members),
            Err(error) => ListingEvent::Failed { error },
        }
    }

    /// The event for a listing that has these members.
    pub fn listed(&self, def: &InPlace, scope: Scope, members: &[Member]) -> ListingEvent {
        if members.is_empty() && def.members.fixed_members().is_none() && !def.is_scaling_group() {
            return ListingEvent::Failed { error: "the list is empty".into() };
        }
        let event = match &self.rollout {
            None => self.first(def, scope, members),
            Some(rollout) => self.later(rollout, def, scope, members),
        };
        event.unwrap_or_else(|error| ListingEvent::Failed { error })
    }

    /// The first listing, which fixes the members of the round.
    fn first(&self, def: &InPlace, scope: Scope, listed: &[Member]) -> Result<ListingEvent, String> {
        let is_outdated = |member: &Member| field(member, OUTDATED_FIELD).is_some_and(|flag| flag == "true");
        let (mut members, mut kept) = match def.nodes() {
            Some(nodes) => nodes.choose(listed, &self.memory, scope),
            None if def.is_scaling_group() => listed.iter().cloned().partition(is_outdated),
            None => (listed.to_vec(), Vec::new()),
        };
        let known = listed.iter().filter_map(|member| def.identity(member)).collect();
        let due = members.len();
        let selection = if scope.caller.is_none() { scope.run.selection } else { &Selection::default() };
        if *selection != Selection::default() || members.iter().any(Member::is_outside_limit) {
            // The members that are left out still count against the budget.
            let selected = selection.narrow(&members)?;
            if selected.is_empty() && def.nodes().is_none() {
                return Err("`limit`, --only and --exclude leave no member".into());
            }
            let ids = BTreeSet::from_iter(selected.iter().map(|member| &member.id));
            kept.extend(members.into_iter().filter(|member| !ids.contains(&member.id)));
            members = selected;
        }
        refuse_unendable(def, &members)?;
        let cluster = def.nodes().and(listed.first()).and_then(|node| field(node, "cluster"));
        let left_out = due - members.len();
        Ok(ListingEvent::Read {
            last: last_of(def, scope, members.iter())?,
            members,
            kept,
            left_out,
            known,
            cluster,
        })
    }

    /// A later listing, which can change or excuse members but adds none.
    fn later(
        &self,
        rollout: &Rollout,
        def: &InPlace,
        scope: Scope,
        listed: &[Member],
    ) -> Result<ListingEvent, String> {
        let is_new = |it: &&Member| def.identity(it).is_some_and(|id| !self.memory.known.contains(&id));
        let (queue, terminated) = (&rollout.queue, BTreeSet::from_iter(&self.memory.terminated));
        let unskipped = || queue.iter().filter(|member_state| !member_state.flags.is_skipped);
        let under_way = unskipped().filter(|MemberState { member, graph, state, .. }| {
            graph.is_some()
                && (*state != State::Pending || self.memory.sent_terminate.contains_key(&member.id))
                && !terminated.contains(&member.id)
        });
        let spare =
            listed.iter().filter(is_new).count().saturating_sub(self.owed(def).len() + under_way.count());
        let listed: HashMap<&str, &Member> = listed.iter().map(|it| (it.id.as_str(), it)).collect();
        if !def.replaces()
            && !queue.iter().any(|member_state| listed.contains_key(member_state.member.id.as_str()))
        {
            return Err("the list has none of this run's members, so it may be of another fleet".into());
        }
        let (mut differences, mut gone) = (Vec::new(), Vec::new());
        for member_state in unskipped().filter(|member_state| member_state.state != State::Running) {
            let (known, is_pending) = (&member_state.member, member_state.state == State::Pending);
            // A node that has taken another's name is not that node.
            let is_same = |member: &&&Member| def.identity(member) == def.identity(known);
            let is_replaced = def.replaces() && member_state.graph.is_some();
            match listed.get(known.id.as_str()).filter(is_same) {
                Some(&member) if is_pending && member != known => differences.push((member_state, member)),
                // A member that the run has changed stays the run's to watch and to roll back, listed or not.
                None if member_state.state == State::Succeeded && member_state.graph.is_some() => {}
                // A member that the run has terminated uses up the budget until its replacement has passed the gate.
                None if terminated.contains(&known.id) => {}
                // So does one whose termination was cut short or reported a failure, and has evidently gone through.
                None if self.memory.sent_terminate.contains_key(&known.id) => {}
                // The run's own hold may be what hides a member from the listing, so only a person gives that one up.
                None if member_state.status_flags().holding || member_state.flags.elsewhere.is_some() => {}
                None if !is_replaced || is_pending => gone.push(known.id.clone()),
                _ => {}
            }
        }
        let last = last_of(def, scope, differences.iter().map(|(_, listed)| *listed))?;
        let Recorded { changed, volatile, refreshed } =
            self.relisting.choose(def, rollout, &differences, &last);
        let is_recorded = |id: &String| refreshed.as_ref().is_none_or(|ids| ids.contains(id));
        let last = last.into_iter().filter(is_recorded).collect();
        Ok(ListingEvent::Reread { changed, last, gone, spare, volatile, refreshed })
    }
}

/// True if an attempt of the member's `terminate` was stopped or left no result, so that nobody knows whether its machine
/// has ended.
pub(super) fn was_termination_cut_short(def: &InPlace, member: &MemberState) -> bool {
    member.graph.as_ref().is_some_and(|graph| {
        matches!(graph.state_of(&def.each, TERMINATE_STEP), Some(State::Cancelled | State::Waiting))
            || graph.impact_of(&def.each, TERMINATE_STEP) == Impact::Unknown
    })
}

/// Fails if `ec2` is to terminate a node that is no EC2 instance, such as one on Fargate. It would be drained in vain.
fn refuse_unendable(def: &InPlace, nodes: &[Member]) -> Result<(), String> {
    let uses_ec2 =
        def.each.iter().any(|step| matches!(step.task.action, Action::Call(Call::TerminateEc2(_))));
    let is_instance = |node: &Member| field(node, "provider_id").is_some_and(|id| instance_of(&id).is_some());
    let others =
        Vec::from_iter(nodes.iter().filter(|node| uses_ec2 && !is_instance(node)).map(|node| &node.id));
    if others.is_empty() {
        return Ok(());
    }
    Err(format!(
        "`ec2` cannot terminate a node that is not an EC2 instance: {}. Leave such nodes out in \
         `nodes.selector`, as `eks.amazonaws.com/compute-type!=fargate` does for Fargate",
        some_of(others.into_iter())
    ))
}

/// Those of these members that wait for all others.
fn last_of<'a>(
    def: &InPlace,
    scope: Scope,
    members: impl ExactSizeIterator<Item = &'a Member>,
) -> Result<Vec<String>, String> {
    let _budget = WorkBudget::for_members(members.len());
    let mut last = Vec::new();
    for member in members {
        if let Some(field) = &def.rollout.budget.one_at_a_time
            && member.text(field).is_none()
        {
            return Err(format!("{} has no field `{field}`, which one_at_a_time names", member.id));
        }
        if let Some(field) = def.rollout.budget.max_per.keys().find(|field| member.text(field).is_none()) {
            return Err(format!("{} has no field `{field}`, which max_per names", member.id));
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
