//! One seed: a storm of faults and signals, a calm in which every run must end, and a count of what is left.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    rc::Rc,
};

use rollbook_engine::{Period, Time};
use rollbook_simulator::{Check, FaultRates, Rng, RunNumber, Simulation, Violation, suggested_fix};
use rollbook_workflows::{
    definition::Definition,
    kinds::{Body, group::Group, hand_permit::PermitOrder},
    members::Source,
    run::{Line, Purpose, Signal, SignalTarget, State, Submission, Verb, Wait},
};

use crate::{
    medium::Encoded,
    scenarios::{self, KINDS, Kind, MEMBERS, Scenario, definition, member},
};

/// Work within which the runs must come to rest, once the faults have stopped. A run whose daily window fits one member
/// takes days, and polls its guards all the while.
const PATIENCE: u64 = 24_000;

/// One in so many seeds of a kind that can have them has waves, guards and silences.
const GUARDED_EVERY: u64 = 4;

pub struct Trial {
    pub kind: Kind,
    pub simulation: Simulation,
    pub medium: Encoded,
    /// The signals that were sent in the storm, by name.
    pub signals: BTreeSet<&'static str>,
    scenario: Scenario,
    rng: Rng,
    has_vanished: bool,
    has_asked_to_skip: bool,
    has_emptied_listings: bool,
}

pub fn start() -> Time {
    "2030-01-01T00:00:00Z".parse().unwrap()
}

pub fn submission(id: String, definition: Definition, purpose: Purpose) -> Submission {
    Submission { purpose, ..Submission::new(id.clone(), id, definition, ".".into()) }
}

/// The simulation in which a scenario's earlier definitions have converged. It is the same for every seed.
fn past(scenario: &Scenario) -> Rc<Simulation> {
    thread_local!(static PASTS: RefCell<HashMap<Vec<String>, Rc<Simulation>>> = RefCell::default());
    let live = || {
        let world = scenarios::world(&definition(scenario.earlier.first().unwrap_or(&scenario.first[0])));
        let mut past = Simulation::new(0, world, start() - std::time::Duration::from_secs(3600));
        for (number, text) in scenario.earlier.iter().enumerate() {
            let run = past
                .submit(submission(format!("earlier-{number}"), definition(text), Purpose::Once))
                .unwrap();
            assert!(past.run_until(PATIENCE, &mut suggested_fix, &|past| past.has_ended(run)), "{text}");
            assert_eq!(
                (past.status(run).summary.state, past.violation()),
                (State::Succeeded, None),
                "{text}"
            );
        }
        Rc::new(past)
    };
    if scenario.earlier.is_empty() {
        return live();
    }
    PASTS.with_borrow_mut(|pasts| pasts.entry(scenario.earlier.clone()).or_insert_with(live).clone())
}

fn object<T>(check: Check, detail: String) -> Result<T, Violation> {
    Err(Violation { check, detail })
}

impl Trial {
    pub fn new(seed: u64) -> Self {
        let (kind, mut rng) = (Kind::of(seed), Rng::new(!seed));
        let mut scenario = Scenario::random(kind, &mut rng);
        if seed / KINDS.len() as u64 % GUARDED_EVERY == GUARDED_EVERY - 1 {
            scenario.guard(kind, &mut rng);
        }
        let (mut simulation, medium) =
            (past(&scenario).fork(seed, start()), Encoded::new(rng.below(u64::MAX)));
        simulation.store_in(Box::new(medium.clone()));
        Self {
            kind,
            simulation,
            medium,
            signals: BTreeSet::new(),
            scenario,
            rng,
            has_vanished: false,
            has_asked_to_skip: false,
            has_emptied_listings: false,
        }
    }

    pub fn play(&mut self) -> Result<(), Violation> {
        let result = self.storm().and_then(|()| self.calm()).and_then(|()| self.count());
        self.simulation.violation().cloned().map_or(result, Err)?;
        let replays = |run| self.medium.check_replay(run, self.simulation.core(run));
        self.simulation.runs().try_for_each(replays).or_else(|detail| object(Check::State, detail))
    }

    /// The definitions, and all that happened in the order of time.
    pub fn story(&self) -> String {
        let simulation = &self.simulation;
        let entries =
            simulation.runs().flat_map(|run| simulation.history(run).iter().map(move |it| (run, it)));
        let mut lines: Vec<_> = entries.map(|(run, entry)| (run, Line::full(entry))).collect();
        lines.sort_by_key(|(_, line)| line.time);
        let line = |(run, Line { seq, time, r#type, step, member, by, message, .. }): (RunNumber, Line)| {
            let place =
                [member, step, by.map(|_| "(a person)".into())].into_iter().flatten().collect::<Vec<_>>();
            format!("{} run-{run} {seq} {type} {}: {message}\n", time.format("%d %T%.3f"), place.join(" "))
        };
        let later = simulation.runs().skip(self.scenario.first.len()).filter(|_| self.kind == Kind::Shared);
        let later = later.map(|run| serde_json::json!(simulation.core(run).state().submission()).to_string());
        let definitions =
            self.scenario.first.iter().cloned().chain(later).collect::<Vec<_>>().join("\n---\n");
        format!("{definitions}\n{}", lines.into_iter().map(line).collect::<String>())
    }

    fn submit(&mut self, definition: Definition, purpose: Purpose) -> Result<RunNumber, Violation> {
        self.simulation.submit(submission(
            format!("run-{}", self.simulation.runs().len()),
            definition,
            purpose,
        ))
    }

    fn storm(&mut self) -> Result<(), Violation> {
        if self.scenario.may_ail && self.rng.chance(0.3) {
            self.simulation.world.make_unhealthy(self.rng.pick(&MEMBERS).unwrap(), None);
        }
        let purpose = if self.scenario.destroys { Purpose::Destroy } else { Purpose::Keep };
        for text in self.scenario.first.clone() {
            self.submit(definition(&text).on_schedule(), purpose)?;
        }
        self.simulation.world.monitoring.is_release_bad = self.scenario.is_guarded && self.rng.chance(0.4);
        self.simulation.faults = FaultRates::random(&mut self.rng);
        let meddling = *self.rng.pick(&[0.0, 0.01, 0.04]).unwrap();
        let mishaps = if self.scenario.has_churn { 0.05 } else { *self.rng.pick(&[0.0, 0.01]).unwrap() };
        for _ in 0..20 + self.rng.below(if self.kind == Kind::Shared { 1000 } else { 300 }) {
            let is_idle = !self.simulation.step();
            let run = self.rng.below(self.simulation.runs().len() as u64) as usize;
            let is_stalled = self.simulation.core(run).standing() == rollbook_engine::Standing::Stalled;
            if is_idle || self.rng.chance(if is_stalled { 0.2 } else { meddling }) {
                self.meddle(run);
            }
            if self.rng.chance(mishaps) {
                self.mishap();
            }
            if self.scenario.is_guarded && self.rng.chance(0.01) {
                self.simulation.world.monitoring.down_until =
                    self.simulation.now() + self.rng.within(Period::seconds(400));
            }
            // With no record of what there was, nobody could tell that a listing is wrong.
            if !self.scenario.earlier.is_empty() && !self.has_emptied_listings && self.rng.chance(0.004) {
                self.has_emptied_listings = true;
                self.simulation.world.listings_empty_until =
                    self.simulation.now() + self.rng.within(Period::seconds(300));
            }
            if let Some(rival) = self.scenario.rival.take_if(|_| self.rng.chance(0.01)) {
                self.compete(definition(&rival))?;
            }
            if !self.scenario.neighbours.is_empty() && self.rng.chance(if is_idle { 0.5 } else { 0.01 }) {
                let neighbour = self.scenario.neighbours.remove(0);
                self.submit(neighbour, Purpose::Keep)?;
            }
            if self.rng.chance(0.1) {
                self.end_by_hand(run);
            }
            if self.simulation.violation().is_some() || is_idle && self.rng.chance(0.2) {
                break;
            }
        }
        self.simulation.violation().cloned().map_or(Ok(()), Err)
    }

    fn compete(&mut self, rival: Definition) -> Result<(), Violation> {
        if !rival.body.loops() {
            let plain = submission(format!("run-{}", self.simulation.runs().len()), rival, Purpose::Keep);
            return self.simulation.submit(Submission { supersede: self.rng.chance(0.5), ..plain }).map(drop);
        }
        let purpose =
            *self.rng.pick(&[Purpose::Keep, Purpose::Keep, Purpose::Once, Purpose::Destroy]).unwrap();
        self.signals.insert("redefine");
        self.simulation.signal(0, Signal::Redefine(submission(String::new(), rival, purpose).into()));
        Ok(())
    }

    /// Lifts a freeze, or ends the work under permits that were taken by hand.
    fn end_by_hand(&mut self, run: RunNumber) {
        let state = self.simulation.core(run).state();
        match state.submission().definition.body.clone() {
            Body::Freeze(_) => self.simulation.signal(run, Signal::Cancel { gently: false }),
            Body::HandPermit(permit) if state.is_in_force() => {
                let (now, members) = (self.simulation.now(), permit.members);
                members.iter().for_each(|id| {
                    self.simulation.world.start(id, self.rng.within(Period::seconds(20)), now)
                });
                self.simulation
                    .signal(run, Signal::Permit(PermitOrder::Release { members, has_command_ended: false }));
            }
            _ => {}
        }
    }

    fn mishap(&mut self) {
        let (now, world) = (self.simulation.now(), &mut self.simulation.world);
        let instances: Vec<String> = world.instances("web").iter().map(|it| it.id.clone()).collect();
        let id = *self.rng.pick(&MEMBERS).unwrap();
        match self.rng.pick(&instances) {
            _ if self.scenario.has_churn && self.rng.chance(0.15) => world.inventory.clear(),
            _ if self.scenario.has_churn => match world.inventory.iter().position(|member| member.id == id) {
                Some(index) => drop(world.inventory.remove(index)),
                None => world.inventory.push(member(id)),
            },
            Some(instance) if self.rng.chance(0.5) => {
                world.vanish(instance, now);
                self.has_vanished = true;
            }
            instance => world.make_unhealthy(instance.map_or(id, String::as_str), Some(now)),
        }
    }

    /// Sends any signal at all, and most often one that the run asks for.
    fn meddle(&mut self, run: RunNumber) {
        let (status, rng) = (self.simulation.status(run), &mut self.rng);
        let (wait, all) = (rng.pick(&status.waits), SignalTarget { all: true, ..SignalTarget::default() });
        let answer = |verb, target| Signal::Answer { verb, target };
        let (name, signal) = match rng.below(24) {
            8.. if let Some(signal) = wait.and_then(suggested_fix) => ("remedy", signal),
            8.. if status.summary.state == State::Paused => ("unpause", Signal::Unpause),
            number => match number % 12 {
                0 | 8 => ("cancel", Signal::Cancel { gently: rng.chance(0.3) }),
                1 | 9 => ("rollback", Signal::Rollback { ignore_windows: rng.chance(0.5), plan: None }),
                2 | 10 => ("pause", Signal::Pause),
                3 | 11 => ("release", Signal::Release { target: all, forget: rng.chance(0.3) }),
                4 => ("reject", answer(Verb::Reject, all)),
                5 => {
                    let member = rng.pick(&status.members).map(|member| member.id.clone());
                    ("skip a member", answer(Verb::Skip, SignalTarget { member, ..SignalTarget::default() }))
                }
                6 => (
                    "skip a step",
                    answer(Verb::Skip, SignalTarget { step: wait.and_then(|it| it.step.clone()), ..all }),
                ),
                _ => ("retry", answer(Verb::Retry, all)),
            },
        };
        if self.simulation.core(run).state().pin(signal.clone(), self.simulation.now()).is_ok() {
            self.signals.insert(name);
        }
        // A request that would be refused now may be valid by the time that the run reads it.
        self.has_asked_to_skip |= matches!(signal, Signal::Answer { verb: Verb::Skip, .. });
        let is_for_other = name == "remedy" && matches!(signal, Signal::Release { .. });
        let other = wait.and_then(|wait| self.simulation.addressee(wait)).filter(|_| is_for_other);
        self.simulation.signal(other.unwrap_or(run), signal);
    }

    /// Follows each wait's own advice until `is_over`. A member may only be given up if a person or the loss of
    /// an instance has made its step impossible, and a run only cancelled if another stands in its way, or if it says
    /// so after a person has skipped something.
    fn run_until(&mut self, what: &str, is_over: &dyn Fn(&Simulation) -> bool) -> Result<(), Violation> {
        let has_meddled = ["release", "skip a step"].iter().any(|signal| self.signals.contains(signal));
        let may_give_up =
            self.simulation.is_overruled() || self.has_asked_to_skip || has_meddled || self.has_vanished;
        let mut has_skipped = self.has_asked_to_skip;
        let (has_vanished, mut tries) = (self.has_vanished, BTreeMap::new());
        let mut answer = |wait: &Wait| {
            let signal = suggested_fix(wait)?;
            let tried = tries.entry((wait.step.clone(), wait.member.clone())).or_insert(0);
            *tried += 1;
            let is_in_anothers_way = [
                "waits for a fleet that this run holds",
                "roll back that run first",
                "was submitted later",
                "That is a deadlock",
            ];
            let is_told_to = has_skipped && wait.reason.contains("cancel this run");
            if *tried > 1
                && (is_told_to || is_in_anothers_way.iter().any(|words| wait.reason.contains(words)))
            {
                return Some(Signal::Cancel { gently: false });
            }
            // The series of a lost instance cannot come back, and the guard's question also offers `approve`.
            let lacks_series = ["that names a member", "no current value for"];
            if has_vanished && *tried > 2 && lacks_series.iter().any(|words| wait.reason.contains(words)) {
                let target = SignalTarget { waits: vec![wait.id.clone()], ..SignalTarget::default() };
                return Some(Signal::Answer { verb: Verb::Approve, target });
            }
            let target = SignalTarget { member: wait.member.clone(), ..SignalTarget::default() };
            let is_hopeless =
                may_give_up && *tried > 2 && wait.member.is_some() && wait.fix.contains("retry");
            has_skipped |= is_hopeless || matches!(signal, Signal::Answer { verb: Verb::Skip, .. });
            Some(if is_hopeless { Signal::Answer { verb: Verb::Skip, target } } else { signal })
        };
        self.simulation.recheck_runs();
        if self.simulation.run_until(PATIENCE, &mut answer, &|it| it.violation().is_some() || is_over(it)) {
            return self.simulation.violation().cloned().map_or(Ok(()), Err);
        }
        let waits = self.simulation.runs().flat_map(|run| self.simulation.status(run).waits);
        object(
            Check::End,
            format!("{what}; it waits for {:?}", waits.map(|it| it.reason).collect::<Vec<_>>()),
        )
    }

    fn cancel_all(&mut self) -> Result<(), Violation> {
        for run in self.simulation.runs() {
            self.simulation.signal(run, Signal::Cancel { gently: false });
        }
        self.run_until("a cancelled run does not end", &|it| it.runs().all(|run| it.has_ended(run)))
    }

    /// Lifts every freeze, and gives every permit back that was taken by hand or is still asked for.
    fn finish_work_by_hand(&mut self) -> Result<(), Violation> {
        let is_by_hand = |it: &Simulation, run| {
            matches!(it.core(run).state().submission().definition.body, Body::Freeze(_) | Body::HandPermit(_))
        };
        for run in self.simulation.runs() {
            if is_by_hand(&self.simulation, run) {
                self.simulation.signal(run, Signal::Cancel { gently: false });
            }
        }
        self.run_until("work by hand does not end", &|it| {
            it.runs().all(|run| !is_by_hand(it, run) || it.has_ended(run))
        })?;
        self.simulation.world.heal();
        Ok(())
    }

    fn calm(&mut self) -> Result<(), Violation> {
        self.simulation.faults = FaultRates::default();
        self.simulation.world.heal();
        let empty_until = self.simulation.world.listings_empty_until;
        self.simulation.world.listings_empty_until = empty_until.min(self.simulation.now());
        self.simulation.mend_monitoring();
        if self.kind == Kind::Schedule {
            self.simulation.signal(0, Signal::Cancel { gently: false });
            self.run_until("a cancelled schedule does not end", &|it| it.has_ended(0))?;
        }
        if self.kind == Kind::Shared {
            self.finish_work_by_hand()?;
        }
        if self.rng.chance(0.75) {
            self.run_until("a run does not come to rest", &|it| it.runs().all(|run| it.is_at_rest(run)))?;
        }
        self.cancel_all()?;
        for run in self.simulation.runs() {
            // A hold of a child may only be released once those of its parent have been.
            for _ in 0..2 {
                let target = SignalTarget { all: true, ..SignalTarget::default() };
                self.simulation.signal(run, Signal::Release { target, forget: false });
                self.run_until("a release does not end", &|it| it.has_ended(run))?;
            }
        }
        let (end, notices) = (self.simulation.status(0).summary.state, &self.simulation.world.notices);
        let is_told = notices.iter().any(|it| it.contains(&format!(r#""state":"{end}""#)));
        let mut asked_for = self.simulation.history(0).iter().skip(1).filter(|entry| entry.by.is_some());
        let is_waived = asked_for.any(|entry| Line::full(entry).r#type == "notification_dropped");
        if self.kind == Kind::Workflow && !is_told && !is_waived {
            return object(Check::End, format!("nobody was told that the run has ended: {notices:?}"));
        }
        if let Some(step) = self.simulation.holds().find(|step| *step != "disruption") {
            return object(Check::Hold, format!("`release` has left the hold of {step}"));
        }
        if let Some(note) = self.simulation.ledger_notes().next() {
            return object(Check::Leak, format!("all runs have ended, and the ledger still has {note}"));
        }
        match self.simulation.locks().next() {
            Some(lock) => object(Check::Leak, format!("all runs have ended, and {lock} is locked")),
            None => Ok(()),
        }
    }

    /// One more run of each definition must leave the world exactly as it says.
    fn count(&mut self) -> Result<(), Violation> {
        let destroys = self.scenario.destroys || self.rng.chance(0.7);
        for text in self.scenario.first.clone() {
            let definition = definition(&text);
            let is_static = matches!(&definition.body, Body::NodeGroup(group) if group.cloud.is_none());
            let is_settled = |it: &Simulation| it.world.unsettled_nodes().next().is_none();
            if is_static {
                let run = self.submit(definition, Purpose::Keep)?;
                self.run_until("the nodes are not all updated", &|it| it.is_at_rest(run) && is_settled(it))?;
            } else if definition.body.traits().owns_resources {
                self.simulation.pass_time(Period::seconds(180));
                let run =
                    self.submit(definition.clone(), if destroys { Purpose::Destroy } else { Purpose::Once })?;
                self.run_until("the last run does not end", &|it| it.has_ended(run))?;
                self.compare(&definition, destroys)?;
            } else if !is_settled(&self.simulation) {
                return object(Check::Hold, "a node is left cordoned".into());
            }
        }
        Ok(())
    }

    fn compare(&self, definition: &Definition, destroys: bool) -> Result<(), Violation> {
        let world = &self.simulation.world;
        let of_group = |group: &Group| {
            let hashes =
                world.instances(&group.name).into_iter().filter_map(|it| it.tag(group.dialect.hash_tag()));
            let size = if destroys { 0 } else { group.goal.allocation.size() };
            (hashes.map(str::to_owned).collect::<Vec<_>>(), vec![group.goal.hash.clone(); size])
        };
        let sides = match &definition.body {
            Body::Group(group) => vec![of_group(group)],
            Body::NodeGroup(nodes) => {
                nodes.cloud.iter().flat_map(|it| it.machines.values()).map(of_group).collect()
            }
            Body::Provisioning(_) => {
                // A role, a profile, a mapping, a launch template and a scaling group, and no outdated instance.
                let wanted = (if destroys { 0 } else { 5 }, 0);
                vec![(vec![format!("{:?}", world.aws_resources())], vec![format!("{wanted:?}")])]
            }
            Body::Sync(sync) => {
                let members = match &sync.members {
                    _ if destroys => Vec::new(),
                    Source::List(members) => members.iter().collect(),
                    Source::Group(name) => world.instances(name),
                    _ => world.inventory.iter().collect(),
                };
                let entries =
                    world.entries(&sync.name).into_iter().filter_map(|it| it.tag(sync.dialect.source_tag()));
                vec![(entries.map(str::to_owned).collect(), members.iter().map(|it| it.id.clone()).collect())]
            }
            _ => Vec::new(),
        };
        for (mut found, mut wanted) in sides {
            found.sort();
            wanted.sort();
            if found != wanted {
                return object(
                    Check::Leak,
                    format!("{} has {found:?}, and should have {wanted:?}", definition.name),
                );
            }
        }
        Ok(())
    }
}
