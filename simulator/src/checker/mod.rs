//! Checks rollbook's guarantees against the changes that reach the world. From a run's history it reads only the
//! operator's events, so that it does not depend on what it checks.

mod budget;
mod providers;
mod shared;
mod waves;

use std::fmt;

use rollbook_workflows::{kinds::group::DESTROY_STEP, run::Status};

use self::{providers::Removals, shared::Shared, waves::WaveRecord};
use crate::{prelude::*, world::disrupted_node};

pub use self::{
    budget::FleetUsage,
    shared::{InForce, SharedLimit},
};

/// A guarantee that a simulation checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// No effect starts before its intent is in the log.
    Intent,
    /// No change is made twice, unless its step or a person says that it may be.
    Repeat,
    /// No instance or entry is made twice.
    Double,
    /// Groups and targets end with what they should have, and no lock or permit stays taken.
    Leak,
    /// No healthy member is taken down past the budget, and no group grows past its surge.
    Budget,
    /// No entry is removed past a brake, and none that is not the sync's.
    Brake,
    /// One run changes a fleet, or a member, at a time.
    Lock,
    /// No member is taken during a freeze, except by a rollback.
    Freeze,
    /// No member starts while a guard has no data, or before the last wave has baked, and no bad release succeeds.
    Wave,
    /// A schedule starts no run beside an unfinished one, unless it allows that.
    Overlap,
    /// A hold is in force while it is needed, is released unless there is cause to keep it, and is otherwise listed.
    Hold,
    /// An unfinished run has work open, or says what it waits for.
    Wait,
    /// Every run ends once the faults stop.
    End,
    /// Every event fits, and replayed, snapshot and live state agree.
    State,
}

/// A broken guarantee.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// The guarantee.
    pub check: Check,
    /// How it was broken.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.check, self.detail)
    }
}

/// Identifies a step: its run, its path and its member.
pub type StepKey = (usize, String, Option<String>);

/// The hold under which a node group's cordon is listed.
const DISRUPTION: &str = "disruption";

#[derive(Default)]
pub struct Checker {
    /// The first violation. Later ones are dropped, since they may only follow from it.
    pub violation: Option<Violation>,
    sent: BTreeSet<String>,
    /// The keys of the changes that were made.
    done: BTreeSet<String>,
    /// The steps whose change was made and not undone.
    pub changed: BTreeSet<StepKey>,
    /// The holds in force, each with whether a release has been tried.
    pub holds: BTreeMap<StepKey, bool>,
    released: BTreeSet<StepKey>,
    /// The steps that set a silence, which there is never cause to keep.
    silences: BTreeSet<String>,
    /// The steps that a person has had tried again.
    retried: BTreeSet<StepKey>,
    /// The steps whose last listing was falsely empty.
    misled: BTreeSet<StepKey>,
    /// The nodes whose `terminate` has had an unknown outcome, and has not succeeded since.
    perhaps_terminated: BTreeSet<(usize, String)>,
    /// Those of them whose replacement was already in service when a person gave them up.
    replaced_unseen: BTreeSet<(usize, String)>,
    /// The members that a person has given up, or let go past a step.
    excused: BTreeSet<(usize, String)>,
    /// The members that a run has changed or seen fail, and whose holds it may therefore keep.
    suspected: BTreeSet<(usize, String)>,
    /// Whether a person has skipped a step or given a member up.
    pub is_overruled: bool,
    /// The fleets, by run and by the path of the step whose child works on them.
    pub fleets: BTreeMap<(usize, String), FleetUsage>,
    /// The run that has changes under way on each fleet, and how many.
    at_work: BTreeMap<String, (usize, usize)>,
    /// The instances that a run has set out to destroy, which no longer count towards a group's size.
    doomed: BTreeSet<String>,
    /// The instances whose create a person has had sent again, while no listing could show them.
    unseen_twins: BTreeSet<String>,
    removals: Removals,
    /// By run.
    waves: BTreeMap<usize, WaveRecord>,
    shared: Shared,
    /// The step that took each member out of a sync's target.
    withdrawn: BTreeMap<String, StepKey>,
}

fn step_key(info: &TaskInfo) -> StepKey {
    (info.run, info.step.clone(), info.member.clone())
}

fn describe(info: &TaskInfo) -> String {
    let task = info.label.as_deref().unwrap_or(&info.step);
    info.member.as_ref().map_or(task.to_owned(), |member| format!("{task} on {member}"))
}

/// The key that a command or an HTTP request carries.
fn key(request: &Request) -> Option<&String> {
    match &request.target {
        Target::Http { headers, .. } => {
            headers.iter().find(|(name, _)| name == "Idempotency-Key").map(|it| &it.1)
        }
        Target::Local { .. } | Target::Ssh { .. } => request.env.get("ROLLBOOK_KEY"),
        _ => None,
    }
}

impl Checker {
    pub fn violate(&mut self, check: Check, detail: String) {
        self.violation.get_or_insert(Violation { check, detail });
    }

    /// Whether the change that a probe asks about was made, if the probe names it.
    pub fn was_done(&self, probe: &Request) -> Option<bool> {
        key(probe).map(|key| self.done.contains(key))
    }

    /// Records that a task of any kind has been launched.
    pub fn launched(&mut self, info: &TaskInfo) {
        if info.step.rsplit('/').next() == Some(DESTROY_STEP) {
            self.doomed.extend(info.member.clone());
            // A crash can come between the record of a destroy and its launch, and a sync may act on the record.
            self.relist(&Vec::from_iter(
                info.member.clone().map(|id| Member { id, fields: BTreeMap::new() }),
            ));
        }
        self.silences.extend((info.role == Role::Silence).then(|| info.step.clone()));
        if info.role == Role::Withdrawal {
            self.removals.claimed.extend(info.member.clone());
            self.released.remove(&step_key(info));
            self.suspect(info);
        }
    }

    /// Checks and records a change that begins to run.
    pub fn begin(&mut self, ticket: &str, info: &TaskInfo, request: &Request, world: &World, now: Time) {
        let is_repeat = key(request).is_some_and(|key| self.done.contains(key));
        if !self.sent.insert(ticket.to_owned()) {
            self.violate(Check::Repeat, format!("one attempt of {} was sent twice", describe(info)));
        } else if is_repeat && !info.may_repeat && !self.retried.contains(&step_key(info)) {
            self.violate(Check::Repeat, format!("{} was done, and is sent again", describe(info)));
        }
        if info.phase == Phase::Release {
            self.check_release(info);
            return self.holds.get_mut(&step_key(info)).into_iter().for_each(|was_tried| *was_tried = true);
        }
        for hold in &info.relies_on {
            if self.released.contains(&(info.run, hold.clone(), info.member.clone())) {
                self.violate(Check::Hold, format!("{} runs after the release of {hold}", describe(info)));
            }
        }
        if let Some(fleet) = &info.fleet {
            let (run, changes) = self.at_work.entry(fleet.name.clone()).or_insert((info.run, 0));
            *changes += 1;
            if *run != info.run {
                self.violate(Check::Lock, format!("two runs are changing fleet {}", fleet.name));
            }
        }
        if matches!(info.role, Role::Hold | Role::Silence) && info.phase == Phase::Do {
            self.holds.insert(step_key(info), false);
            self.released.remove(&step_key(info));
        } else {
            self.suspect(info);
        }
        if let Some(member) = &info.member
            && providers::disturbs(info, request)
        {
            self.check_shared(info, member, world, now);
            self.take_down(info, member, ticket, world, now);
            if info.role == Role::Hold && info.phase == Phase::Do {
                self.take_down(info, member, &info.step, world, now);
            }
        }
    }

    /// Checks a change that is about to take effect.
    pub fn check_change(&mut self, info: &TaskInfo, request: &Request, world: &World, now: Time) {
        if let Target::Provider(backend, operation) = &request.target
            && let Some(account) = world.account(backend)
        {
            self.check_provider_change(info, account, operation, world, now);
        }
    }

    /// Records a change that has taken effect.
    pub fn applied(&mut self, info: &TaskInfo, request: &Request, world: &World, now: Time) {
        self.done.extend(key(request).cloned());
        self.note_wave_change(info, now);
        match (info.phase, info.role) {
            (Phase::Release, _) => self.release(step_key(info)),
            (Phase::Undo, _) => drop(self.changed.remove(&step_key(info))),
            (Phase::Do, Role::Hold | Role::Silence | Role::Withdrawal) => {}
            (Phase::Do, _) => {
                let name = info.label.clone().unwrap_or_default();
                self.changed.insert((info.run, name, info.member.clone()));
            }
        }
        if let Some(member) = info.member.as_ref().filter(|member| world.is_gone(member)) {
            self.fleets_of(info.run).for_each(|usage| usage.clear(member));
        }
        let Target::Kubernetes(asked) = &request.target else { return };
        if let KubernetesOperation::Patch { name, .. } | KubernetesOperation::Delete(_, name) =
            &asked.operation
        {
            let hold = (info.run, DISRUPTION.to_owned(), Some(name.clone()));
            if disrupted_node(&asked.operation).is_some() {
                self.take_down(info, name, DISRUPTION, world, now);
                self.holds.entry(hold.clone()).or_insert(true);
            }
            if !world.cluster.is_cordoned(name) {
                self.release(hold);
            }
        }
    }

    /// Records that a person has let a node's agent take the node down. `tasks` are the tasks so far.
    pub fn disrupt(&mut self, run: usize, node: &str, tasks: &[TaskInfo], world: &World, now: Time) {
        let is_node_groups = |fleet: &Fleet| fleet.group.is_none() && fleet.size.is_none();
        let mut without_member = tasks.iter().filter(|it| it.member.is_none());
        if let Some(info) = without_member.find(|it| it.fleet.as_ref().is_some_and(is_node_groups)) {
            self.take_down(&TaskInfo { run, ..info.clone() }, node, DISRUPTION, world, now);
            self.fleets_of(run).for_each(|usage| usage.lift(node, DISRUPTION));
        }
    }

    /// Records that a change has ended, with any outcome.
    pub fn end(&mut self, ticket: &str, info: &TaskInfo) {
        let (Some(fleet), Phase::Do | Phase::Undo) = (&info.fleet, info.phase) else { return };
        self.at_work.entry(fleet.name.clone()).and_modify(|(_, changes)| *changes -= 1);
        self.at_work.retain(|_, (_, changes)| *changes > 0);
        if let Some(member) = &info.member {
            self.fleets_of(info.run).for_each(|usage| usage.lift(member, ticket));
        }
    }

    /// Records that a run has reason to think its member changed or unhealthy, and so may keep the member's holds.
    pub fn suspect(&mut self, info: &TaskInfo) {
        self.suspected.extend(info.member.clone().map(|member| (info.run, member)));
    }

    /// Records that an attempt failed or may have failed. A failed release counts as tried.
    pub fn attempt_failed(&mut self, info: &TaskInfo) {
        // A silence that is no longer renewed lapses by itself.
        if info.role == Role::Silence && info.phase == Phase::Release {
            self.holds.remove(&step_key(info));
        }
        self.suspect(info);
        if let Some(was_tried) = self.holds.get_mut(&step_key(info)) {
            *was_tried |= info.phase == Phase::Release;
        }
    }

    fn release(&mut self, hold: StepKey) {
        if let (run, step, Some(member)) = &hold {
            self.fleets_of(*run).for_each(|usage| usage.lift(member, step));
        }
        self.holds.remove(&hold);
        self.released.insert(hold);
    }

    fn fleets_of(&mut self, run: usize) -> impl Iterator<Item = &mut FleetUsage> {
        self.fleets.iter_mut().filter(move |((of, _), _)| *of == run).map(|(_, usage)| usage)
    }

    /// Records an operator's event. If the operator says that they did something themselves, the world is changed to
    /// match.
    pub fn operator_event(&mut self, run: usize, entry: &Entry<Event>, world: &mut World) {
        let Line { r#type, step, member, fields, .. } = Line::full(entry);
        let member = member.or(fields.get("node").and_then(|node| node.as_str()).map(str::to_owned));
        let step_key = (run, step.unwrap_or_default(), member.clone());
        self.suspected.extend(member.clone().map(|member| (run, member)));
        self.note_wave_answer(run, &r#type);
        match r#type.rsplit('_').next().unwrap_or_default() {
            "retried" | "requested" => {
                // Asked whether to send an entry again, the operator first makes sure that the target's listing works.
                if r#type == "entry_retried" {
                    world.listings_empty_until = Time::default();
                }
                self.retried.insert(step_key);
            }
            "forgotten" => {
                member.iter().for_each(|member| world.cluster.uncordon(member));
                self.release(step_key);
            }
            "skipped" | "excused" => {
                self.is_overruled = true;
                self.released.remove(&step_key);
                if let Some(member) = member {
                    self.fleets_of(run).for_each(|usage| usage.clear(&member));
                    let is_replaced = world.is_gone(&member) && world.is_back(&member, entry.time);
                    let given_up = (run, member);
                    if is_replaced && self.perhaps_terminated.contains(&given_up) {
                        self.replaced_unseen.insert(given_up.clone());
                    }
                    self.excused.insert(given_up);
                }
            }
            // By confirming, the operator says that the listings are right again.
            "confirmed" => world.listings_empty_until = Time::default(),
            "approved" if r#type == "survey_approved" => {
                let members = fields.get("members").and_then(Value::as_array).into_iter().flatten();
                self.shared.accepted.extend(members.filter_map(|id| Some((run, id.as_str()?.to_owned()))));
            }
            "approved" => {
                let entries = fields.get("entries").and_then(Value::as_array).into_iter().flatten();
                self.removals.approved.extend(entries.filter_map(|id| id.as_str()).map(str::to_owned));
            }
            _ => {}
        }
    }

    /// Checks that a run which has ended lists every hold that is in force, and had cause to keep it.
    pub fn close(&mut self, run: usize, status: &Status) {
        self.check_end_of_waves(run, status);
        let listed: BTreeSet<_> = status.holds.iter().map(|hold| (&hold.step, &hold.member)).collect();
        let own = self.holds.iter().filter(|((of, ..), _)| *of == run);
        let mut violations = own.filter_map(|((_, step, member), was_tried)| {
            let has_cause =
                member.as_ref().is_some_and(|member| self.suspected.contains(&(run, member.clone())));
            let has_cause = has_cause && !self.silences.contains(step);
            let problem = if listed.contains(&(step, member)) {
                (!was_tried && !has_cause).then_some("was kept without cause")?
            } else {
                "is in force, and not listed"
            };
            Some(format!("the hold of {step} on {} {problem}", member.as_deref().unwrap_or("the run")))
        });
        if let Some(detail) = violations.next() {
            self.violate(Check::Hold, detail);
        }
    }
}
