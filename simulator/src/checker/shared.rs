//! Checks the limits that hold across runs: one run at a time on a member, every run's budget, standing budgets and
//! freezes. What is out of service is read from the world.

use super::{Check, Checker};
use crate::{kinds, prelude::*};

/// A member that has been ill for this long must have been seen by the polls that a take rests on.
const TIME_TO_NOTICE: Period = Period::seconds(30);

/// A limit on the members of a list that may be out of service.
#[derive(Clone)]
pub struct SharedLimit {
    pub name: String,
    /// The list, unless it is the world's inventory.
    pub members: Option<Vec<String>>,
    pub most_down: usize,
    /// True if members that are unhealthy count too.
    pub has_gate: bool,
}

/// What a run keeps in force without doing anything.
#[derive(Clone)]
pub enum InForce {
    Budget(SharedLimit),
    Permits(Vec<String>),
    Freeze { fleet: Option<String>, until: Option<Time> },
}

#[derive(Default)]
pub struct Shared {
    /// What each run has in force, and since when.
    in_force: BTreeMap<usize, (Time, InForce)>,
    /// The limit of each run that is one update in place.
    pub own: BTreeMap<usize, SharedLimit>,
    /// When a run last let each member go ahead, until its next change reaches the world.
    admitted: BTreeMap<(usize, String), Time>,
    /// When a run took each member that it has disrupted and not finished with. A later budget lets that one finish.
    unfinished: BTreeMap<(usize, String), Time>,
    /// The members that a person has let go ahead, although too many were down.
    pub accepted: BTreeSet<(usize, String)>,
}

impl Shared {
    /// False if the run has a fixed list that lacks the member.
    pub(super) fn is_listed(&self, run: usize, id: &String) -> bool {
        self.own.get(&run).and_then(|limit| limit.members.as_ref()).is_none_or(|list| list.contains(id))
    }
}

impl Checker {
    /// Records what a run has in force after a commit, and which members the commit lets go ahead.
    pub fn committed(
        &mut self,
        run: usize,
        core: &Core<Run>,
        entries: &[Entry<Event>],
        world: &mut World,
        wall: Time,
    ) {
        let (body, now) = (&core.state().submission().definition.body, core.time());
        if entries.first().is_some_and(|entry| entry.seq == 1) {
            self.shared.own.extend(kinds::own_limit(body, world.inventory.len()).map(|limit| (run, limit)));
        }
        for entry in
            entries.iter().filter(|entry| matches!(entry.event, Event::Member(_)) && entry.at.0.len() == 1)
        {
            let Line { r#type, member: Some(member), .. } = Line::full(entry) else { continue };
            if r#type == "member_started" {
                self.check_freeze(run, core, &member, wall);
                self.note_admission(run, &member, now);
            }
            match r#type.as_str() {
                "member_started" | "member_rechecked" => _ = self.shared.admitted.insert((run, member), now),
                "member_succeeded" | "member_rolled_back" => {
                    _ = self.shared.unfinished.remove(&(run, member))
                }
                _ => {}
            }
        }
        // A change whose outcome is unknown counts as made, so its member was under way before any later budget.
        let is_of_change =
            |entry: &&Entry<Event>| matches!(entry.event, Event::Step(_) | Event::Undo(_) | Event::Redo(_));
        for entry in entries.iter().filter(is_of_change) {
            let Line { r#type, member: Some(member), step, .. } = Line::full(entry) else { continue };
            match r#type.as_str() {
                _ if step.is_none_or(|step| !step.ends_with("terminate")) => {}
                "step_unknown" => _ = self.perhaps_terminated.insert((run, member.clone())),
                "step_succeeded" | "step_skipped" => {
                    _ = self.perhaps_terminated.remove(&(run, member.clone()))
                }
                _ => {}
            }
            if r#type.ends_with("_unknown")
                && let Some(admitted) = self.shared.admitted.get(&(run, member.clone()))
            {
                self.shared.unfinished.entry((run, member)).or_insert(*admitted);
            }
        }
        // Only a hold keeps a member out once its rollout has ended.
        if entries.iter().any(|entry| {
            matches!(entry.event, Event::Permit(_)) && Line::full(entry).r#type == "permit_closed"
        }) {
            let is_held =
                |id: &String| self.holds.keys().any(|(of, _, it)| *of == run && it.as_ref() == Some(id));
            self.shared.unfinished.retain(|(of, id), _| *of != run || is_held(id));
        }
        let Some(in_force) = kinds::in_force(body).filter(|_| core.state().is_in_force()) else {
            self.shared.in_force.remove(&run);
            return;
        };
        if self.shared.in_force.contains_key(&run) {
            return;
        }
        // The person who has the permits stops those members at once.
        if let InForce::Permits(members) = &in_force {
            for member in members {
                self.check_freeze(run, core, member, wall);
                self.check_take(run, member, now, world, now);
                self.note_returns(world, now);
                world.stop(member);
            }
        }
        self.shared.in_force.insert(run, (now, in_force));
    }

    fn check_freeze(&mut self, run: usize, core: &Core<Run>, member: &str, wall: Time) {
        let own = core.state().submission().definition.body.spec().lock();
        let applies = |(_, in_force): &(Time, InForce)| {
            // A stepped clock may make a freeze's end seem near or far.
            let lasts = |until: &Option<Time>| until.is_none_or(|until| wall + Period::seconds(3600) < until);
            matches!(in_force, InForce::Freeze { fleet, until } if (fleet.is_none() || *fleet == own) && lasts(until))
        };
        // A rollback that has nothing to undo on its last member ends in the commit that takes that member.
        let is_forward = || {
            let status = Run::status(core, None, true, wall);
            status.course.is_none() && status.summary.state != rollbook_workflows::run::State::RolledBack
        };
        if self.shared.in_force.values().any(applies) && is_forward() {
            self.violate(Check::Freeze, format!("run {run} takes {member} during a freeze"));
        }
    }

    /// The members that each run has out of service: by a change under way, by a hold, or by hand.
    fn out(&self) -> Vec<(usize, &String)> {
        let by_runs = self.fleets.iter().filter(|((run, _), _)| self.shared.own.contains_key(run)).flat_map(
            |((run, _), usage)| {
                usage.down.iter().filter(|(_, reasons)| !reasons.is_empty()).map(|(member, _)| (*run, member))
            },
        );
        let by_hand = self.shared.in_force.iter().flat_map(|(run, (_, in_force))| {
            let members = if let InForce::Permits(members) = in_force { &members[..] } else { &[] };
            members.iter().map(|member| (*run, member))
        });
        let holds = self.holds.keys().filter(|(run, ..)| self.shared.own.contains_key(run));
        let held = holds.filter_map(|(run, _, member)| Some((*run, member.as_ref()?)));
        by_runs.chain(by_hand).chain(held).collect()
    }

    /// Notes which members are back in service, before somebody else takes one of them down again.
    fn note_returns(&mut self, world: &World, now: Time) {
        self.fleets.values_mut().for_each(|usage| usage.refresh(|id| world.is_back(id, now)));
    }

    /// Checks a change that is about to take a member out of service.
    pub(super) fn check_shared(&mut self, info: &TaskInfo, member: &str, world: &World, now: Time) {
        if !self.shared.own.contains_key(&info.run) {
            return;
        }
        let is_changing = |((run, _), usage): (&(usize, String), &super::FleetUsage)| {
            *run != info.run && usage.has(member, |reason| self.sent.contains(reason))
        };
        let by_hand = |(_, it): &(Time, InForce)| matches!(it, InForce::Permits(ids) if ids.iter().any(|id| id == member));
        if self.fleets.iter().any(is_changing) || self.shared.in_force.values().any(by_hand) {
            self.violate(Check::Lock, format!("run {} changes {member} while another has it", info.run));
        }
        if let Some(admitted) = self.shared.admitted.remove(&(info.run, member.to_owned())) {
            self.check_take(info.run, member, admitted, world, now);
            self.shared.unfinished.entry((info.run, member.to_owned())).or_insert(admitted);
        }
        self.note_returns(world, now);
    }

    /// Checks that a release does not come in the middle of another run's change.
    pub(super) fn check_release(&mut self, info: &TaskInfo) {
        let Some(member) = info.member.as_ref().filter(|_| self.shared.own.contains_key(&info.run)) else {
            return;
        };
        let mut others = self.fleets.iter().filter(|((run, _), _)| *run != info.run);
        if others.any(|(_, usage)| usage.has(member, |reason| self.sent.contains(reason))) {
            self.violate(
                Check::Hold,
                format!("run {} releases a hold on {member} while another changes it", info.run),
            );
        }
    }

    fn check_take(&mut self, run: usize, member: &str, admitted: Time, world: &World, now: Time) {
        let out = self.out();
        if out.iter().any(|(_, id)| *id == member) || world.health_error(member, now).is_some() {
            return;
        }
        let is_accepted = self.shared.accepted.contains(&(run, member.to_owned()));
        let taken = self.shared.unfinished.get(&(run, member.to_owned())).copied().unwrap_or(admitted);
        let standing = self.shared.in_force.iter().filter_map(|(of, (since, in_force))| match in_force {
            InForce::Budget(limit) if *since < taken => Some((of, limit, limit.has_gate)),
            _ => None,
        });
        // Another run's limit binds while that run has a member out, and counts what is out.
        let of_runs =
            self.shared.own.iter().filter(|(of, _)| **of == run || out.iter().any(|(by, _)| by == *of));
        let of_runs = of_runs.map(|(of, limit)| (of, limit, *of == run && limit.has_gate && !is_accepted));
        let passed = standing.chain(of_runs).find_map(|(of, limit, counts_health)| {
            let inventory = || world.inventory.iter().map(|member| member.id.clone()).collect();
            let mut down: Vec<String> = limit.members.clone().unwrap_or_else(inventory);
            // A skip in a later run of a fleet also goes for the limit of an earlier one.
            let is_same_fleet = self.shared.own.get(&run).is_some_and(|own| own.name == limit.name);
            let is_excused = |id: &String| {
                let is_skipped_in = |run| self.excused.contains(&(run, id.clone()));
                self.shared.own.contains_key(of)
                    && (is_skipped_in(*of) || is_same_fleet && is_skipped_in(run))
            };
            if !down.iter().any(|id| id == member && !is_excused(id)) {
                return None;
            }
            let is_ill =
                |id: &String| counts_health && world.is_down_since(id, admitted, TIME_TO_NOTICE, now);
            down.retain(|id| {
                id == member || !is_excused(id) && (out.iter().any(|(_, it)| *it == id) || is_ill(id))
            });
            let SharedLimit { name, most_down, .. } = limit;
            (down.len() > *most_down).then(|| {
                format!("run {run} takes {member}, so that {down:?} are down, and {name} allows {most_down}")
            })
        });
        if let Some(detail) = passed {
            self.violate(Check::Budget, detail);
        }
    }
}
