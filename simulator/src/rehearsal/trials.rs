//! The runs of a rehearsal in which something goes wrong.

use std::cell::Cell;

use super::{
    ChaosRuns, FailureOutlook, Operator, Place, PowerCutOutlook, RUN, Rehearsal, RehearsalOptions,
    display_name, fixture::Fixture, has_stopped, is_approval, is_complete, skip_step,
};
use crate::{
    checker::StepKey,
    faults::{FaultRates, Rng},
    limits::{CHAOS_RUNS, CHAOS_WORK, STEPS_WORK, TRIAL_WORK, UNTIMED_PAUSE},
    prelude::*,
    simulation::{InjectedFault, Injection, Simulation, suggested_fix},
    world::GroupState,
};

pub struct FaultTrials<'a> {
    pub fixture: &'a Fixture,
    pub options: &'a RehearsalOptions,
    /// The operator of the run without faults, who knows which steps ask for approval or cannot work.
    pub operator: &'a Operator,
    pub work: u64,
}

/// True if these events show that the task hit by the injected fault has succeeded after all.
fn has_recovered(injection: &Injection, entries: &[Entry<Event>]) -> bool {
    let is_hit = |entry: &&Entry<Event>| {
        injection.victim.as_ref().is_some_and(|victim| victim.as_deref() == entry.at.member())
            && entry.at.step().is_some_and(|step| Phase::of(&entry.event).label(&step) == injection.label)
    };
    let ends = ["step_succeeded", "step_found", "release_succeeded"];
    entries.iter().filter(is_hit).any(|entry| ends.contains(&Line::full(entry).r#type.as_str()))
}

impl FaultTrials<'_> {
    pub fn rehearse(mut self, clean: &Simulation, found: &mut Rehearsal) {
        let tasks = clean.tasks.iter().filter_map(|task| task.label.as_deref().map(display_name));
        let mut labels: Vec<String> =
            tasks.chain(self.operator.approvals.keys().flatten().cloned()).collect();
        let places: BTreeMap<_, _> = found.steps.iter().map(|step| &step.name).zip(0..).collect();
        labels.sort_by_key(|label| {
            places.get(label).or_else(|| places.get(&label.rsplit_once('/')?.0.to_owned())).copied()
        });
        labels.dedup();
        labels.retain(|label| !self.operator.problems.contains_key(&Some(label.clone())));
        for (tried, label) in labels.iter().enumerate() {
            if self.work > STEPS_WORK {
                let total = labels.len();
                found.assumptions.push(format!("Faults were tried for the first {tried} of {total} steps."));
                break;
            }
            found.failures.extend(self.fail(label));
            found.power_cuts.extend(self.cut(label));
        }
        if self.operator.problems.is_empty() && found.problems.is_empty() {
            found.storms = self.storms();
        }
    }

    fn begin(&self, seed: u64) -> Option<Simulation> {
        let mut simulation = self.fixture.begin(self.fixture.definition.clone(), self.options, seed)?;
        simulation.min_pause = UNTIMED_PAUSE;
        Some(simulation)
    }

    /// Injects a fault into one task, and runs until the run stops. Also returns the first question that the fault led
    /// to.
    fn run_with_fault(&mut self, label: &str, injected: InjectedFault) -> Option<(Simulation, Option<Wait>)> {
        let mut simulation = self.begin(self.options.seed)?;
        simulation.injection = Some(Injection { label: label.to_owned(), injected, victim: None });

        let mut asked = None;
        let mut answer = |wait: &Wait| {
            let (signal, is_target) = (suggested_fix(wait)?, wait.step.as_deref() == Some(label));
            if self.operator.problems.contains_key(&wait.step) && !is_approval(&signal) {
                return skip_step(wait);
            }
            if is_approval(&signal) && !(is_target && injected == InjectedFault::Failure && asked.is_none()) {
                return Some(signal);
            }
            asked.get_or_insert_with(|| wait.clone());
            let target = SignalTarget { waits: vec![wait.id.clone()], ..SignalTarget::default() };
            is_approval(&signal).then_some(Signal::Answer { verb: Verb::Reject, target })
        };
        let seen = Cell::new(0);
        let is_over = |it: &Simulation| {
            let news = &it.history(RUN)[seen.replace(it.history(RUN).len())..];
            has_stopped(it)
                || injected != InjectedFault::Failure
                    && it.injection.iter().any(|injection| has_recovered(injection, news))
        };
        simulation.run_until(TRIAL_WORK, &mut answer, &is_over);
        self.work += simulation.work();
        Some((simulation, asked))
    }

    fn fail(&mut self, label: &str) -> Option<FailureOutlook> {
        let (mut simulation, asked) = self.run_with_fault(label, InjectedFault::Failure)?;
        let member = simulation.injection.take()?.victim.or(asked.map(|wait| wait.member))?;
        let (state, now) = (simulation.status(RUN).summary.state, simulation.now());
        let Simulation { checker, world, .. } = &mut simulation;
        checker.fleets.values_mut().for_each(|usage| usage.refresh(|id| world.is_back(id, now)));
        let place = |(_, step, member): &StepKey| Place { step: step.clone(), member: member.clone() };
        let (done, others): (Vec<_>, Vec<_>) = checker
            .changed
            .iter()
            .map(place)
            .partition(|done| done.member.is_none() || done.member == member);
        let beyond = |state: &GroupState| state.live.len().cast_signed() - state.sizes.1.cast_signed();
        Some(FailureOutlook {
            state,
            down: checker.fleets.values().flat_map(|usage| usage.down.keys().cloned()).collect(),
            holds: checker.holds.keys().map(place).collect(),
            done,
            others_changed: others.iter().map(|done| &done.member).collect::<BTreeSet<_>>().len(),
            extra_instances: world.groups.values().map(beyond).sum(),
            place: Place { step: label.to_owned(), member },
        })
    }

    /// Cuts the power during a step. Returns `None` for a step that changes nothing.
    fn cut(&mut self, label: &str) -> Option<PowerCutOutlook> {
        let mut question = None;
        for takes_effect in [false, true] {
            let (simulation, asked) = self.run_with_fault(label, InjectedFault::PowerCut { takes_effect })?;
            simulation.faults_seen().get(&Fault::PowerCut)?;
            question = asked.map(|wait| wait.reason);
            if question.is_some() {
                break;
            }
        }
        Some(PowerCutOutlook { step: label.to_owned(), needs_person: question.is_some(), question })
    }

    fn storms(&self) -> ChaosRuns {
        let (mut storms, mut rng, mut work) = (ChaosRuns::default(), Rng::new(self.options.seed), 0);
        while storms.runs < CHAOS_RUNS && work < CHAOS_WORK {
            let Some(mut simulation) = self.begin(rng.below(u64::MAX)) else { break };
            let none = FaultRates::default();
            simulation.faults =
                FaultRates { crash: 0.02, store: 0.01, failure: 0.05, loss: 0.03, delay: 0.3, ..none };
            simulation.run_until(CHAOS_WORK, &mut suggested_fix, &is_complete);
            simulation.faults = none;
            simulation.run_until(TRIAL_WORK, &mut suggested_fix, &is_complete);
            let count = |fault| simulation.faults_seen().get(&fault).copied().unwrap_or(0);
            storms.runs += 1;
            storms.crashes += count(Fault::Kill) + count(Fault::PowerCut);
            storms.failures += count(Fault::ChangeFailed);
            storms.violations.extend(simulation.violation().map(ToString::to_string));
            work += simulation.work();
        }
        storms
    }
}
