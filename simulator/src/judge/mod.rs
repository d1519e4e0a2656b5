//! Judges runs by the changes that reach the world. Of a run's history it only reads what people said.

mod budget;
mod providers;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use rollbook_engine::{Entry, Time};
use rollbook_workflows::{
    effect::{Request, Target},
    kinds::group::DESTROY_STEP,
    kubernetes::KubernetesOperation,
    run::{Event, Line, Status},
};

pub use self::budget::Watch;
use self::providers::Removals;
use crate::{
    scene::{Fleet, Phase, Role, Scene},
    world::{World, disrupted_node},
};

/// A promise that a simulation checks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Check {
    /// No effect starts before its intent is in the log.
    Intent,
    /// No change is made twice, unless its step or a person says that it may be.
    Repeat,
    /// No instance or entry is made twice.
    Double,
    /// Groups and targets end with what they should have, and no lock stays taken.
    Leak,
    /// No healthy member is taken down past the budget, and no group grows past its surge.
    Budget,
    /// No entry is removed past a brake, and none that is not the sync's.
    Brake,
    /// One run changes a fleet at a time.
    Lock,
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

/// A broken promise.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    /// Which.
    pub check: Check,
    /// How.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.check, self.detail)
    }
}

/// A step of one run, with its member.
pub type Spot = (usize, String, Option<String>);

/// The hold under which a node group's cordon is listed.
const DISRUPTION: &str = "disruption";

#[derive(Default)]
pub struct Judge {
    /// The first, since any later one may only follow from it.
    pub violation: Option<Violation>,
    sent: BTreeSet<String>,
    /// The keys of the changes that were made.
    done: BTreeSet<String>,
    /// The steps whose change was made and not undone.
    pub changed: BTreeSet<Spot>,
    /// The holds in force, each with whether a release has been tried.
    pub holds: BTreeMap<Spot, bool>,
    released: BTreeSet<Spot>,
    /// The steps that a person has had tried again.
    retried: BTreeSet<Spot>,
    /// The members that a person has given up, or let go past a step.
    excused: BTreeSet<(usize, String)>,
    /// The members that a run has changed or seen fail, and whose holds it may therefore keep.
    troubled: BTreeSet<(usize, String)>,
    /// Whether a person has skipped a step or given a member up.
    pub is_overruled: bool,
    /// By run and by the step whose child it is.
    pub watches: BTreeMap<(usize, String), Watch>,
    /// The run that has changes under way on each fleet, and how many.
    at_work: BTreeMap<String, (usize, usize)>,
    /// The instances that a run has set out to destroy, which no longer count towards a group's size.
    doomed: BTreeSet<String>,
    removals: Removals,
    /// The step that took each member out of a sync's target.
    withdrawn: BTreeMap<String, Spot>,
}

fn spot(scene: &Scene) -> Spot {
    (scene.run, scene.step.clone(), scene.member.clone())
}

fn describe(scene: &Scene) -> String {
    let task = scene.label.as_deref().unwrap_or(&scene.step);
    scene.member.as_ref().map_or(task.to_owned(), |member| format!("{task} on {member}"))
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

impl Judge {
    pub fn object(&mut self, check: Check, detail: String) {
        self.violation.get_or_insert(Violation { check, detail });
    }

    /// Whether the change that a probe asks about was made, if the probe names it.
    pub fn was_done(&self, probe: &Request) -> Option<bool> {
        key(probe).map(|key| self.done.contains(key))
    }

    /// Work of any kind is set in motion.
    pub fn notice(&mut self, scene: &Scene) {
        if scene.step.rsplit('/').next() == Some(DESTROY_STEP) {
            self.doomed.extend(scene.member.clone());
        }
        if scene.role == Role::Withdrawal {
            self.removals.claimed.extend(scene.member.clone());
            self.released.remove(&spot(scene));
            self.trouble(scene);
        }
    }

    /// A change begins to run.
    pub fn begin(&mut self, ticket: &str, scene: &Scene, request: &Request, world: &World, now: Time) {
        let is_repeat = key(request).is_some_and(|key| self.done.contains(key));
        if !self.sent.insert(ticket.to_owned()) {
            self.object(Check::Repeat, format!("one attempt of {} was sent twice", describe(scene)));
        } else if is_repeat && !scene.may_repeat && !self.retried.contains(&spot(scene)) {
            self.object(Check::Repeat, format!("{} was done, and is sent again", describe(scene)));
        }
        if scene.phase == Phase::Release {
            return self.holds.get_mut(&spot(scene)).into_iter().for_each(|was_tried| *was_tried = true);
        }
        for hold in &scene.relies_on {
            if self.released.contains(&(scene.run, hold.clone(), scene.member.clone())) {
                self.object(Check::Hold, format!("{} runs after the release of {hold}", describe(scene)));
            }
        }
        if let Some(fleet) = &scene.fleet {
            let (run, changes) = self.at_work.entry(fleet.name.clone()).or_insert((scene.run, 0));
            *changes += 1;
            if *run != scene.run {
                self.object(Check::Lock, format!("two runs are changing fleet {}", fleet.name));
            }
        }
        if scene.role == Role::Hold && scene.phase == Phase::Do {
            self.holds.insert(spot(scene), false);
            self.released.remove(&spot(scene));
        } else {
            self.trouble(scene);
        }
        if let Some(member) = scene.member.as_ref().filter(|_| providers::disturbs(scene, request)) {
            self.take(scene, member, ticket, world, now);
            if scene.role == Role::Hold && scene.phase == Phase::Do {
                self.take(scene, member, &scene.step, world, now);
            }
        }
    }

    /// A change is about to take effect.
    pub fn weigh(&mut self, scene: &Scene, request: &Request, world: &World, now: Time) {
        if let Target::Provider(backend, operation) = &request.target
            && let Some(account) = world.account(backend)
        {
            self.provide(scene, account, operation, world, now);
        }
    }

    /// A change has taken effect.
    pub fn made(&mut self, scene: &Scene, request: &Request, world: &World, now: Time) {
        self.done.extend(key(request).cloned());
        match (scene.phase, scene.role) {
            (Phase::Release, _) => self.release(spot(scene)),
            (Phase::Undo, _) => drop(self.changed.remove(&spot(scene))),
            (Phase::Do, Role::Hold | Role::Withdrawal) => {}
            (Phase::Do, _) => {
                let name = scene.label.clone().unwrap_or_default();
                self.changed.insert((scene.run, name, scene.member.clone()));
            }
        }
        if let Some(member) = scene.member.as_ref().filter(|member| world.is_gone(member)) {
            self.watches_of(scene.run).for_each(|watch| watch.clear(member));
        }
        let Target::Kubernetes(asked) = &request.target else { return };
        if let KubernetesOperation::Patch { name, .. } | KubernetesOperation::Delete(_, name) =
            &asked.operation
        {
            let hold = (scene.run, DISRUPTION.to_owned(), Some(name.clone()));
            if disrupted_node(&asked.operation).is_some() {
                self.take(scene, name, DISRUPTION, world, now);
                self.holds.entry(hold.clone()).or_insert(true);
            }
            if !world.cluster.is_cordoned(name) {
                self.release(hold);
            }
        }
    }

    /// A person has let a node's agent take it down. `scenes` are those of the changes so far.
    pub fn disrupt(&mut self, run: usize, node: &str, scenes: &[Scene], world: &World, now: Time) {
        let is_node_groups = |fleet: &Fleet| fleet.group.is_none() && fleet.size.is_none();
        if let Some(scene) =
            scenes.iter().find(|it| it.member.is_none() && it.fleet.as_ref().is_some_and(is_node_groups))
        {
            self.take(&Scene { run, ..scene.clone() }, node, DISRUPTION, world, now);
            self.watches_of(run).for_each(|watch| watch.give(node, DISRUPTION));
        }
    }

    /// A change that had begun is over, whatever came of it.
    pub fn end(&mut self, ticket: &str, scene: &Scene) {
        let Some(fleet) = scene.fleet.as_ref().filter(|_| scene.phase != Phase::Release) else { return };
        self.at_work.entry(fleet.name.clone()).and_modify(|(_, changes)| *changes -= 1);
        self.at_work.retain(|_, (_, changes)| *changes > 0);
        if let Some(member) = &scene.member {
            self.watches_of(scene.run).for_each(|watch| watch.give(member, ticket));
        }
    }

    /// A run has cause to think a member changed or unwell.
    pub fn trouble(&mut self, scene: &Scene) {
        self.troubled.extend(scene.member.clone().map(|member| (scene.run, member)));
    }

    /// A run has heard that an attempt failed or may have. If that was a release, it has done its part.
    pub fn setback(&mut self, scene: &Scene) {
        self.trouble(scene);
        if let Some(was_tried) = self.holds.get_mut(&spot(scene)) {
            *was_tried |= scene.phase == Phase::Release;
        }
    }

    fn release(&mut self, hold: Spot) {
        if let (run, step, Some(member)) = &hold {
            self.watches_of(*run).for_each(|watch| watch.give(member, step));
        }
        self.holds.remove(&hold);
        self.released.insert(hold);
    }

    fn watches_of(&mut self, run: usize) -> impl Iterator<Item = &mut Watch> {
        self.watches.iter_mut().filter(move |((of, _), _)| *of == run).map(|(_, watch)| watch)
    }

    /// Takes in what a person has said. Where that is "I have done it myself", the world follows.
    pub fn hear(&mut self, run: usize, entry: &Entry<Event>, world: &mut World) {
        let Line { r#type, step, member, fields, .. } = Line::full(entry);
        let member = member.or(fields.get("node").and_then(|node| node.as_str()).map(str::to_owned));
        let spot = (run, step.unwrap_or_default(), member.clone());
        self.troubled.extend(member.clone().map(|member| (run, member)));
        match r#type.rsplit('_').next().unwrap_or_default() {
            "retried" | "requested" => drop(self.retried.insert(spot)),
            "forgotten" => {
                member.iter().for_each(|member| world.cluster.uncordon(member));
                self.release(spot);
            }
            "skipped" | "excused" => {
                self.is_overruled = true;
                self.released.remove(&spot);
                if let Some(member) = member {
                    self.watches_of(run).for_each(|watch| watch.clear(&member));
                    self.excused.insert((run, member));
                }
            }
            // The person has seen to it that the listings are right.
            "confirmed" => world.listings_empty_until = Time::default(),
            "approved" => {
                let entries =
                    fields.get("entries").and_then(|entries| entries.as_array()).into_iter().flatten();
                self.removals.approved.extend(entries.filter_map(|id| id.as_str()).map(str::to_owned));
            }
            _ => {}
        }
    }

    /// A run has ended, and says this of itself.
    pub fn close(&mut self, run: usize, status: &Status) {
        let listed: BTreeSet<_> = status.holds.iter().map(|hold| (&hold.step, &hold.member)).collect();
        let own = self.holds.iter().filter(|((of, ..), _)| *of == run);
        let mut objections = own.filter_map(|((_, step, member), was_tried)| {
            let has_cause =
                member.as_ref().is_some_and(|member| self.troubled.contains(&(run, member.clone())));
            let flaw = if listed.contains(&(step, member)) {
                (!was_tried && !has_cause).then_some("was kept without cause")?
            } else {
                "is in force, and not listed"
            };
            Some(format!("the hold of {step} on {} {flaw}", member.as_deref().unwrap_or("the run")))
        });
        if let Some(detail) = objections.next() {
            self.object(Check::Hold, detail);
        }
    }
}
