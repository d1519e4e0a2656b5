//! The runs of a rehearsal in which something goes wrong.

use std::{cell::Cell, collections::BTreeSet};

use rollbook_engine::Entry;
use rollbook_workflows::run::{Event, Line, Signal, SignalTarget, Verb, Wait};

use super::{
    Aftermath, Casting, Doubt, Person, Place, RUN, Rehearsal, Storms, go_past, has_arrived, has_stopped,
    is_approval, shown, stage::Stage,
};
use crate::{
    chance::{Dice, Fault, Faults},
    limits::{STEPS_WORK, STORMS, STORMS_WORK, TRIAL_WORK, UNTIMED_PAUSE},
    scene::Phase,
    simulation::{Aim, Blow, Simulation, remedy},
};

pub struct Troubles<'a> {
    pub stage: &'a Stage,
    pub casting: &'a Casting,
    /// The person who saw the run without faults through.
    pub person: &'a Person,
    pub work: u64,
}

/// Whether these entries show that the task which was struck has succeeded after all.
fn is_past(aim: &Aim, entries: &[Entry<Event>]) -> bool {
    let is_struck = |entry: &&Entry<Event>| {
        aim.victim.as_ref().is_some_and(|victim| victim.as_deref() == entry.at.member())
            && entry.at.step().is_some_and(|step| Phase::of(&entry.event).label(&step) == aim.label)
    };
    let ends = ["step_succeeded", "step_found", "release_succeeded"];
    entries.iter().filter(is_struck).any(|entry| ends.contains(&Line::full(entry).r#type.as_str()))
}

impl Troubles<'_> {
    pub fn rehearse(mut self, clean: &Simulation, found: &mut Rehearsal) {
        let tasks = clean.tasks.iter().filter_map(|task| task.label.as_deref().map(shown));
        let mut labels: Vec<String> = tasks.chain(self.person.approvals.keys().flatten().cloned()).collect();
        let places: std::collections::BTreeMap<_, _> =
            found.steps.iter().map(|step| &step.name).zip(0..).collect();
        labels.sort_by_key(|label| {
            places.get(label).or_else(|| places.get(&label.rsplit_once('/')?.0.to_owned())).copied()
        });
        labels.dedup();
        labels.retain(|label| !self.person.problems.contains_key(&Some(label.clone())));
        for (tried, label) in labels.iter().enumerate() {
            if self.work > STEPS_WORK {
                found
                    .assumptions
                    .push(format!("Faults were tried for the first {tried} of {} steps.", labels.len()));
                break;
            }
            found.failures.extend(self.fail(label));
            found.power_cuts.extend(self.cut(label));
        }
        if self.person.problems.is_empty() && found.problems.is_empty() {
            found.storms = self.storms();
        }
    }

    /// Plays until the run stops. Also gives the first question that the blow led to.
    fn strike(&mut self, label: &str, blow: Blow) -> Option<(Simulation, Option<Wait>)> {
        let mut simulation =
            self.stage.begin(self.stage.definition.clone(), self.casting, self.casting.seed)?;
        simulation.aim = Some(Aim { label: label.to_owned(), blow, victim: None });
        simulation.least_pause = UNTIMED_PAUSE;
        let mut asked = None;
        let mut answer = |wait: &Wait| {
            let (signal, is_aimed_at) = (remedy(wait)?, wait.step.as_deref() == Some(label));
            if self.person.problems.contains_key(&wait.step) && !is_approval(&signal) {
                return go_past(wait);
            }
            if is_approval(&signal) && !(is_aimed_at && blow == Blow::Failure && asked.is_none()) {
                return Some(signal);
            }
            asked.get_or_insert_with(|| wait.clone());
            let target = SignalTarget { waits: vec![wait.id.clone()], ..SignalTarget::default() };
            is_approval(&signal).then_some(Signal::Answer { verb: Verb::Reject, target })
        };
        let seen = Cell::new(0);
        let is_over = |it: &Simulation| {
            let news = &it.history(RUN)[seen.replace(it.history(RUN).len())..];
            has_stopped(it) || blow != Blow::Failure && it.aim.iter().any(|aim| is_past(aim, news))
        };
        simulation.attend(TRIAL_WORK, &mut answer, &is_over);
        self.work += simulation.work();
        Some((simulation, asked))
    }

    fn fail(&mut self, label: &str) -> Option<Aftermath> {
        let (mut simulation, asked) = self.strike(label, Blow::Failure)?;
        let member = simulation.aim.take()?.victim.or(asked.map(|wait| wait.member))?;
        let (state, now) = (simulation.status(RUN).summary.state, simulation.now());
        let Simulation { judge, world, .. } = &mut simulation;
        judge.watches.values_mut().for_each(|watch| watch.refresh(|id| world.is_back(id, now)));
        let place = |(_, step, member): &(_, String, Option<String>)| Place {
            step: step.clone(),
            member: member.clone(),
        };
        let (done, others): (Vec<_>, Vec<_>) =
            judge.changed.iter().map(place).partition(|done| done.member.is_none() || done.member == member);
        let beyond = |herd: &crate::world::Herd| herd.live.len().cast_signed() - herd.sizes.1.cast_signed();
        Some(Aftermath {
            state,
            down: judge.watches.values().flat_map(|watch| watch.down.keys().cloned()).collect(),
            holds: judge.holds.keys().map(place).collect(),
            done,
            others_changed: others.iter().map(|done| &done.member).collect::<BTreeSet<_>>().len(),
            extra_instances: world.groups.values().map(beyond).sum(),
            place: Place { step: label.to_owned(), member },
        })
    }

    /// Gives nothing for a step that changes nothing.
    fn cut(&mut self, label: &str) -> Option<Doubt> {
        let mut question = None;
        for takes_effect in [false, true] {
            let (simulation, asked) = self.strike(label, Blow::PowerCut { takes_effect })?;
            simulation.faults_seen().get(&Fault::PowerCut)?;
            question = asked.map(|wait| wait.reason);
            if question.is_some() {
                break;
            }
        }
        Some(Doubt { step: label.to_owned(), needs_person: question.is_some(), question })
    }

    fn storms(&self) -> Storms {
        let (mut storms, mut dice, mut work) = (Storms::default(), Dice::new(self.casting.seed), 0);
        while storms.runs < STORMS && work < STORMS_WORK {
            let definition = self.stage.definition.clone();
            let Some(mut simulation) = self.stage.begin(definition, self.casting, dice.below(u64::MAX))
            else {
                break;
            };
            simulation.faults = Faults {
                crash: 0.02,
                store: 0.01,
                failure: 0.05,
                loss: 0.03,
                breakage: 0.0,
                delay: 0.3,
                missing_secret: 0.0,
                clock_step: 0.0,
            };
            simulation.least_pause = UNTIMED_PAUSE;
            simulation.attend(STORMS_WORK, &mut remedy, &has_arrived);
            simulation.faults = Faults::default();
            simulation.attend(TRIAL_WORK, &mut remedy, &has_arrived);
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
