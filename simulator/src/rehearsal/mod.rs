//! Rehearsing a definition: one run without faults, one for the failure of each step, two for a power cut in
//! each change, and a few under random faults.

mod findings;
mod made_up;
mod stage;
mod troubles;

use std::collections::{BTreeMap, BTreeSet};

use rollbook_engine::{Address, Period, Segment, Standing, Time};
use rollbook_workflows::{
    definition::Definition,
    kinds::contract::Convergence,
    rollout::HEALTH_STEP,
    run::{Event, Line, Signal, SignalTarget, State, Verb, Wait},
};

pub use self::findings::*;
use self::{
    stage::{Stage, UNSURVEYED},
    troubles::Troubles,
};
use crate::{
    limits::{CLEAN_WORK, SAMPLE_MEMBERS},
    scene::{Phase, label},
    simulation::{RunNumber, Simulation, remedy},
    timings::{BOOT, COMMAND, Timings},
};

/// The one run of each simulation.
const RUN: RunNumber = 0;

/// What a rehearsal goes by, besides the definition.
pub struct Casting {
    /// Decides a random order, and the random faults.
    pub seed: u64,
    /// How many members a source has that only the real world could list.
    pub members: usize,
    /// What earlier runs took.
    pub timings: Timings,
    /// When the run would start.
    pub now: Time,
}

/// The person in a rehearsal, who approves all that is asked and goes past a step that cannot work.
#[derive(Default)]
struct Person {
    /// The questions, by step.
    approvals: BTreeMap<Option<String>, String>,
    /// The failures, by step.
    problems: BTreeMap<Option<String>, String>,
}

impl Person {
    fn answer(&mut self, wait: &Wait) -> Option<Signal> {
        let signal = remedy(wait)?;
        if is_approval(&signal) {
            self.approvals.entry(wait.step.clone()).or_insert_with(|| wait.reason.clone());
            return Some(signal);
        }
        self.problems.entry(wait.step.clone()).or_insert_with(|| wait.reason.clone());
        go_past(wait)
    }
}

fn is_approval(signal: &Signal) -> bool {
    matches!(signal, Signal::Answer { verb: Verb::Approve, .. })
}

fn go_past(wait: &Wait) -> Option<Signal> {
    let target = SignalTarget { step: Some(wait.step.clone()?), all: true, ..SignalTarget::default() };
    Some(Signal::Answer { verb: Verb::Skip, target })
}

fn has_arrived(simulation: &Simulation) -> bool {
    simulation.has_ended(RUN)
        || simulation.is_at_rest(RUN) && simulation.world.unsettled_nodes().next().is_none()
}

/// Whether the run has ended, or will go no further by itself.
fn has_stopped(simulation: &Simulation) -> bool {
    let core = simulation.core(RUN);
    let is_degraded =
        core.state().convergence() == Convergence::Degraded && core.activity() == Default::default();
    has_arrived(simulation) || simulation.is_left_waiting(RUN) || is_degraded
}

/// Runs a definition on a simulated fleet, and says what came of it.
pub fn rehearse(definition: &Definition, casting: &Casting) -> Rehearsal {
    let (kind, name) = (definition.kind().into(), definition.name.clone());
    let mut found = Rehearsal { kind, name, seed: casting.seed, ..Rehearsal::default() };
    let mut stage = Stage::new(definition.clone(), casting.members, casting.now);
    let form = stage::for_clean_run(&mut stage);
    let mut person = Person::default();
    let Some(clean) = play(&stage, form.clone(), casting, &mut person) else {
        found.problems.push("the run cannot be started".into());
        return found;
    };
    found.take_in(&clean, casting);
    let windowless = stage::without_windows(form.clone());
    if let Some(open) =
        (windowless != form).then(|| play(&stage, windowless, casting, &mut Person::default())).flatten()
    {
        found.window_wait =
            Period::between(casting.now + duration(&open, casting.now), casting.now + found.duration);
    }
    let needed = clean.tasks.iter().filter_map(|task| task.member.as_ref()).collect();
    let (sample, is_cut) = stage::sample(definition.clone(), casting.members, &needed);
    let small = Stage::new(sample, casting.members.min(SAMPLE_MEMBERS), casting.now);
    Troubles { stage: &small, casting, person: &person, work: 0 }.rehearse(&clean, &mut found);

    found.approvals = person.approvals.into_values().collect();
    found.problems.extend(person.problems.into_values());
    let mut assumptions: Vec<String> = stage.assumptions.into_iter().collect();
    assumptions.extend(assumed(definition, &clean, &found));
    assumptions.extend(is_cut.then(|| format!("Faults were tried on about {SAMPLE_MEMBERS} members.")));
    found.assumptions.splice(..0, assumptions);
    found
}

fn play(stage: &Stage, form: Definition, casting: &Casting, person: &mut Person) -> Option<Simulation> {
    let mut simulation = stage.begin(form, casting, casting.seed)?;
    let gate = simulation.timings.iter().map(|(step, time)| (step.replace(HEALTH_STEP, UNSURVEYED), *time));
    simulation.timings.extend(gate.collect::<Vec<_>>());
    simulation.attend(CLEAN_WORK, &mut |wait| person.answer(wait), &has_stopped);
    Some(simulation)
}

/// A run that was too large to finish is taken to go on at the same pace.
fn duration(simulation: &Simulation, start: Time) -> Period {
    let core = simulation.core(RUN);
    let (spent, progress) = (Period::between(start, core.time()), core.state().progress());
    if has_stopped(simulation) || progress.done == 0 {
        return spent;
    }
    Period::millis(spent.as_millis() / progress.done as u64).times(progress.total as u64)
}

fn outermost_member(at: &Address) -> Option<&str> {
    at.0.iter().find_map(|segment| if let Segment::Member(id) = segment { Some(id.as_str()) } else { None })
}

fn shown(step: &str) -> String {
    step.replace(UNSURVEYED, HEALTH_STEP)
}

impl Rehearsal {
    fn take_in(&mut self, clean: &Simulation, casting: &Casting) {
        self.is_complete = has_arrived(clean);
        self.duration = duration(clean, casting.now);
        self.steps = steps(clean);
        self.earlier_runs =
            if self.steps.iter().any(|step| step.measured.is_some()) { casting.timings.runs() } else { 0 };
        let watches = || clean.judge.watches.values();
        // What a withdrawal does for others is no turn of theirs.
        let members = clean.history(RUN).iter().filter_map(|entry| outermost_member(&entry.at));
        let mut seen = BTreeSet::new();
        let members = members.chain(watches().flat_map(|watch| &watch.order).map(String::as_str));
        self.order = members.filter(|id| seen.insert(*id)).map(str::to_owned).collect();
        for watch in watches() {
            let (name, order) = (watch.fleet.clone(), watch.order.clone());
            self.fleets.push(FleetOutlook {
                name,
                order,
                most_down: watch.most_down,
                most_extra: watch.most_extra,
            });
            self.most_down = self.most_down.max(watch.most_down);
        }
        let status = clean.status(RUN);
        if !has_stopped(clean) {
            let (done, total) = (status.summary.progress.done, status.summary.progress.total);
            self.assumptions
                .push(format!("It is too large to play out: after {done} of {total}, the rest go as fast."));
        } else if !self.is_complete && clean.core(RUN).standing() != Standing::Stalled {
            self.problems.extend(status.waits.into_iter().map(|wait| wait.reason));
        }
        self.problems.extend(status.cause);
        self.problems.extend(
            status
                .members
                .into_iter()
                .find_map(|member| (member.state == State::Failed).then_some(member.note?)),
        );
    }
}

/// The steps that do something themselves, as against running a child.
fn steps(clean: &Simulation) -> Vec<StepOutlook> {
    let (mut steps, mut places) = (Vec::<StepOutlook>::new(), BTreeMap::new());
    for entry in clean.history(RUN) {
        if !matches!(entry.event, Event::Step(_) | Event::Release(_) | Event::Entry(_) | Event::NodeGroup(_))
        {
            continue;
        }
        let step = entry.at.step().unwrap_or_default();
        let is_withdrawal = !step.is_empty()
            && places.contains_key(&step)
            && matches!(entry.at.0.last(), Some(Segment::Part(_)));
        let Some(name) = label(&entry.at, Phase::of(&entry.event), &step).filter(|_| !is_withdrawal) else {
            continue;
        };
        let place = *places.entry(name.clone()).or_insert(steps.len());
        if place == steps.len() {
            steps.push(StepOutlook {
                measured: clean.timings.get(&name).copied(),
                name: shown(&name),
                is_skipped: true,
            });
        }
        if steps[place].is_skipped {
            steps[place].is_skipped = Line::full(entry).r#type == "step_skipped";
        }
    }
    let parents: BTreeSet<&str> = places.keys().filter_map(|name| Some(name.rsplit_once('/')?.0)).collect();
    steps.retain(|step| !parents.contains(step.name.as_str()));
    steps
}

fn assumed(definition: &Definition, clean: &Simulation, found: &Rehearsal) -> Vec<String> {
    let labels = clean.tasks.iter().filter_map(|task| task.label.as_ref());
    let untimed: Vec<String> =
        labels.filter(|label| !clean.timings.contains_key(*label)).map(|it| shown(it)).collect();
    let usual = format!("a command takes {COMMAND}, a boot {BOOT}, and a gate passes as soon as it can.");
    let times = match &untimed[..] {
        [] => None,
        _ if found.earlier_runs == 0 => Some(format!("No earlier run has times, so {usual}")),
        [step] => Some(format!("No earlier run has a time for {step}, so {usual}")),
        [step, more @ ..] => {
            Some(format!("No earlier run has times for {step} and {} more, so {usual}", more.len()))
        }
    };
    let outputs = clean.world.outputs.keys().filter(|step| !["drain", "dead"].contains(&step.as_str()));
    let outputs: Vec<&str> = outputs.map(String::as_str).collect();
    let fields: Vec<&str> =
        clean.world.fields.keys().map(String::as_str).filter(|field| *field != "own").collect();
    let has_made_up_members =
        clean.world.inventory.first().is_some_and(|first| found.order.contains(&first.id))
            || clean.world.cluster.len() + clean.world.groups.len() > 0;
    [
        times,
        (!outputs.is_empty())
            .then(|| format!("What {} print is made up: every value is 1.", outputs.join(", "))),
        (has_made_up_members && !fields.is_empty())
            .then(|| format!("Made-up members have 1 as their {}.", fields.join(", "))),
        (!definition.secrets.is_empty()).then(|| "Secrets have made-up values.".into()),
    ]
    .into_iter()
    .flatten()
    .collect()
}
