//! Rehearsing a definition: one run without faults, one of a bad release, one for the failure of each step, two for a power cut in
//! each change, and a few under random faults.

mod findings;
mod fixture;
mod ledger;
mod made_up;
mod trials;

use std::cell::{Cell, OnceCell};

use rollbook_workflows::{kinds::contract::Convergence, rollout::HEALTH_STEP, run::State};

use self::{
    fixture::{Fixture, UNCHECKED_GATE},
    trials::FaultTrials,
};
use crate::{
    checker::FleetUsage,
    kinds,
    limits::{CLEAN_WORK, SAMPLE_MEMBERS},
    parts,
    prelude::*,
    simulation::{RunNumber, Simulation, suggested_fix},
    task_info::label,
    timings::{BOOT, COMMAND, Timings},
};

pub(crate) use self::fixture::{EARLIER_HASH, Sampler, Setup};
pub use self::{
    findings::*,
    ledger::{MemberOut, StoreLimits},
};

/// The one run of each simulation.
const RUN: RunNumber = 0;

/// The inputs of a rehearsal, besides the definition.
pub struct RehearsalOptions {
    /// Decides a random order, and the random faults.
    pub seed: u64,
    /// How many members to make up for a source that only the real world could list.
    pub members: usize,
    /// How long steps took in earlier runs.
    pub timings: Timings,
    /// What else in the store limits the run.
    pub limits: StoreLimits,
    /// When the run would start.
    pub now: Time,
}

/// The simulated operator, who approves every request and skips any step that cannot work.
#[derive(Default)]
struct Operator {
    /// The questions, by step.
    approvals: BTreeMap<Option<String>, String>,
    /// The failures, by step.
    problems: BTreeMap<Option<String>, String>,
    /// True if the run could not go on until the members that others have out had come back.
    has_awaited_permits: bool,
}

impl Operator {
    fn answer(&mut self, wait: &Wait) -> Option<Signal> {
        let signal = suggested_fix(wait)?;
        if is_approval(&signal) {
            self.approvals.entry(wait.step.clone()).or_insert_with(|| wait.reason.clone());
            return Some(signal);
        }
        self.problems.entry(wait.step.clone()).or_insert_with(|| wait.reason.clone());
        skip_step(wait)
    }
}

fn is_approval(signal: &Signal) -> bool {
    matches!(signal, Signal::Answer { verb: Verb::Approve, .. })
}

fn skip_step(wait: &Wait) -> Option<Signal> {
    let target = SignalTarget { step: Some(wait.step.clone()?), all: true, ..SignalTarget::default() };
    Some(Signal::Answer { verb: Verb::Skip, target })
}

fn is_complete(simulation: &Simulation) -> bool {
    simulation.has_ended(RUN)
        || simulation.is_at_rest(RUN) && simulation.world.unsettled_nodes().next().is_none()
}

/// Whether the run has ended, or will go no further by itself.
fn has_stopped(simulation: &Simulation) -> bool {
    let core = simulation.core(RUN);
    let is_degraded =
        core.state().convergence() == Convergence::Degraded && core.activity() == Default::default();
    is_complete(simulation) || simulation.is_left_waiting(RUN) || is_degraded
}

/// Runs a definition on a simulated fleet, and says what came of it.
pub fn rehearse(definition: &Definition, options: &RehearsalOptions) -> Rehearsal {
    let (kind, name) = (definition.kind().into(), definition.name.clone());
    let mut found = Rehearsal { kind, name, seed: options.seed, ..Rehearsal::default() };
    let (budgets, out) = (options.limits.budgets_met(definition), options.limits.out_met(definition));
    let mut fixture = Fixture::new(definition.clone(), options.members, options.now).limited(&out, &budgets);
    let variant = fixture::for_clean_run(&mut fixture);
    let mut operator = Operator::default();
    let Some(clean) = play(&fixture, variant.clone(), options, &mut operator) else {
        found.problems.push("the run cannot be started".into());
        return found;
    };
    found.record_clean_run(&clean, options);
    found.bad_release = bad_release(&fixture, variant.clone(), options, &clean);
    let windowless = fixture::without_windows(variant.clone());
    if windowless != variant
        && let Some(open) = play(&fixture, windowless, options, &mut Operator::default())
    {
        let end_without_windows = options.now + duration(&open, options.now);
        found.window_wait = Period::between(end_without_windows, options.now + found.duration);
    }
    let needed = clean.tasks.iter().filter_map(|task| task.member.as_ref()).collect();
    let (sample, is_cut) = fixture::sample(definition.clone(), options.members, &needed);
    let small = Fixture::new(sample, options.members.min(SAMPLE_MEMBERS), options.now).limited(&[], &budgets);
    FaultTrials { fixture: &small, options, operator: &operator, work: 0 }.rehearse(&clean, &mut found);

    found.approvals = operator.approvals.into_values().collect();
    found.problems.extend(operator.problems.into_values());
    let mut assumptions: Vec<String> = fixture.assumptions.into_iter().collect();
    assumptions.extend(
        budgets.iter().map(|it| format!("Budget {} applies, and its `health` and `allow` pass.", it.name)),
    );
    let holders = Vec::from_iter(out.iter().map(|it| format!("{} (run {})", it.id, it.holder))).join(", ");
    if operator.has_awaited_permits {
        found.problems.push(format!(
            "it cannot finish until members that are out of service have come back: {holders}"
        ));
    } else if !out.is_empty() {
        assumptions.push(format!("These members stay out of service: {holders}."));
    }
    assumptions.extend(assumed(definition, &clean, &found));
    assumptions.extend(is_cut.then(|| format!("Faults were tried on about {SAMPLE_MEMBERS} members.")));
    found.assumptions.splice(..0, assumptions);
    found
}

fn play(
    fixture: &Fixture,
    variant: Definition,
    options: &RehearsalOptions,
    operator: &mut Operator,
) -> Option<Simulation> {
    let mut simulation = fixture.begin(variant, options, options.seed)?;
    let gate =
        simulation.timings.iter().map(|(step, time)| (step.replace(HEALTH_STEP, UNCHECKED_GATE), *time));
    simulation.timings.extend(gate.collect::<Vec<_>>());
    simulation.run_until(CLEAN_WORK, &mut |wait| operator.answer(wait), &has_stopped);
    let is_for_permit = |wait: &Wait| wait.reason.contains(&format!("run {}-", ledger::HOLDER));
    if simulation.status(RUN).waits.iter().any(is_for_permit) {
        operator.has_awaited_permits = true;
        simulation.free_permits(ledger::HOLDER);
        simulation.signal(RUN, Signal::Unpause);
        simulation.run_until(CLEAN_WORK, &mut |wait| operator.answer(wait), &has_stopped);
    }
    Some(simulation)
}

/// Plays a release that is bad on every member that has it, until a guard trips. Every question is approved.
fn bad_release(
    fixture: &Fixture,
    variant: Definition,
    options: &RehearsalOptions,
    clean: &Simulation,
) -> Option<BadRelease> {
    let facts = Vec::from_iter(parts::definitions(&variant).into_iter().map(|part| kinds::facts(&part.body)));
    let of = clean.world.monitoring.carriers();
    if of == 0 || facts.iter().all(|facts| !facts.has_waves && facts.guards.is_empty()) {
        return None;
    }
    let mut simulation = fixture.begin(variant.clone(), options, options.seed)?;
    simulation.world.monitoring.is_release_bad = true;
    // How soon a guard notices depends on its true interval.
    simulation.backs_off = false;
    let (mut operator, seen, stopped_by) = (Operator::default(), Cell::new(0), OnceCell::new());
    let is_over = |it: &Simulation| {
        let news = it.history(RUN)[seen.replace(it.history(RUN).len())..].iter();
        let mut trips = news.filter(|entry| matches!(entry.event, Event::Guard(_))).map(Line::full);
        if let Some(trip) = trips.find(|line| line.r#type == "guard_tripped") {
            stopped_by.get_or_init(|| trip.fields["guard"].as_str().unwrap_or_default().to_owned());
        }
        has_stopped(it)
    };
    let mut answer = |wait: &Wait| stopped_by.get().is_none().then(|| operator.answer(wait))?;
    let has_ended = simulation.run_until(CLEAN_WORK, &mut answer, &is_over);
    let (reached, stopped_by) = (simulation.world.monitoring.carriers(), stopped_by.into_inner());
    (has_ended || stopped_by.is_some()).then_some(BadRelease { reached, of, stopped_by })
}

/// How long the run took. If it was too large to finish, the rest is assumed to go at the same rate.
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

fn display_name(step: &str) -> String {
    step.replace(UNCHECKED_GATE, HEALTH_STEP)
}

impl Rehearsal {
    fn record_clean_run(&mut self, clean: &Simulation, options: &RehearsalOptions) {
        self.is_complete = is_complete(clean);
        self.duration = duration(clean, options.now);
        self.steps = steps(clean);
        if self.steps.iter().any(|step| step.measured.is_some()) {
            self.earlier_runs = options.timings.runs();
        }
        let fleets = || clean.checker.fleets.values();
        // Only the outermost member counts, since a withdrawal may add entries for members whose turn it is not.
        let members = clean.history(RUN).iter().filter_map(|entry| outermost_member(&entry.at));
        let mut seen = BTreeSet::new();
        let members = members.chain(fleets().flat_map(|usage| &usage.order).map(String::as_str));
        self.order = members.filter(|id| seen.insert(*id)).map(str::to_owned).collect();
        for &FleetUsage { ref fleet, ref order, most_down, most_extra, .. } in fleets() {
            self.fleets.push(FleetOutlook {
                name: fleet.clone(),
                order: order.clone(),
                most_down,
                most_extra,
            });
            self.most_down = self.most_down.max(most_down);
        }
        let status = clean.status(RUN);
        if !has_stopped(clean) {
            let (done, total) = (status.summary.progress.done, status.summary.progress.total);
            self.assumptions.push(format!(
                "It is too large to simulate in full: after {done} of {total}, the rest go at the same pace."
            ));
        } else if !self.is_complete && clean.core(RUN).standing() != Standing::Stalled {
            self.problems.extend(status.waits.into_iter().map(|wait| wait.reason));
        }
        self.problems.extend(status.cause);
        let failed = status.members.into_iter().filter(|member| member.state == State::Failed);
        self.problems.extend(failed.filter_map(|member| member.note).take(1));
    }
}

/// The steps that do something themselves. Those that only run a child are left out.
fn steps(clean: &Simulation) -> Vec<StepOutlook> {
    let (mut steps, mut places) = (Vec::<StepOutlook>::new(), BTreeMap::new());
    for entry in clean.history(RUN) {
        if !matches!(entry.event, Event::Step(_) | Event::Release(_) | Event::Entry(_) | Event::NodeGroup(_))
        {
            continue;
        }
        let step = entry.at.step().unwrap_or_default();
        let is_part = matches!(entry.at.0.last(), Some(Segment::Part(_)));
        // The changes of a withdrawal count as its `withdraw` step.
        if is_part && !step.is_empty() && places.contains_key(&step) {
            continue;
        }
        let Some(name) = label(&entry.at, Phase::of(&entry.event), &step) else { continue };
        let place = *places.entry(name.clone()).or_insert(steps.len());
        if place == steps.len() {
            let measured = clean.timings.get(&name).copied();
            steps.push(StepOutlook { name: display_name(&name), is_skipped: true, measured });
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
        labels.filter(|label| !clean.timings.contains_key(*label)).map(|it| display_name(it)).collect();
    let usual = format!("a command takes {COMMAND}, a boot {BOOT}, and a gate passes as soon as it can.");
    let times = match &untimed[..] {
        [] => None,
        _ if found.earlier_runs == 0 => Some(format!("There are no timings from earlier runs, so {usual}")),
        [step] => Some(format!("No earlier run has timed {step}, so {usual}")),
        [step, more @ ..] => {
            Some(format!("No earlier run has timed {step} and {} more, so {usual}", more.len()))
        }
    };
    let outputs =
        clean.world.outputs.keys().filter(|step| !["drain", "dead", "identity"].contains(&step.as_str()));
    let outputs: Vec<&str> = outputs.map(String::as_str).collect();
    let fields: Vec<&str> =
        clean.world.fields.keys().map(String::as_str).filter(|field| *field != "own").collect();
    let has_made_up_members =
        clean.world.inventory.first().is_some_and(|first| found.order.contains(&first.id))
            || clean.world.cluster.len() + clean.world.groups.len() > 0;
    let mut assumed = Vec::from_iter(times);
    if !outputs.is_empty() {
        assumed.push(format!("What {} print is made up: every value is 1.", outputs.join(", ")));
    }
    if has_made_up_members && !fields.is_empty() {
        assumed.push(format!("Made-up members have 1 as their {}.", fields.join(", ")));
    }
    if parts::definitions(definition).iter().any(|part| !kinds::facts(&part.body).guards.is_empty()) {
        assumed.push(
            "Guards always have data. They are good, except that a bad release turns them bad as soon as \
             one member has it."
                .into(),
        );
    }
    if !definition.secrets.is_empty() {
        assumed.push("Secrets have made-up values.".into());
    }
    assumed
}
