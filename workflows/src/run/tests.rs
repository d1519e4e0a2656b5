//! Runs under random outcomes, signals and restarts. Whatever happens, every event fits, deciding comes to
//! an end, a run says what it waits for, it can be cancelled, and replay and a snapshot give the same run.

use std::{
    collections::BTreeMap,
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IteratorRandom};
use rollbook_engine::{Actor, Core, Ending, Entry, Intent, Moment, Period, Shared, Standing, Time, Workflow};
use serde_json::json;

use super::{
    Context, Event, Purpose, Run, Selection, Signal, Submission, Target, Verb, provisioning::tests::surveyed,
};
use crate::{
    effect::{self, Errand, Operation, Outcome, Output, Work},
    load::{Files, load},
    member::Member,
    provisioning,
};

const SEEDS: u64 = 30;

const DEFINITIONS: [&str; 5] = [
    "
kind: workflow
steps:
  quiet: {run: x, release: x}
  a: {needs: [quiet], run: x, undo: x, retry: 2, on_unknown: {probe: x}}
  b: {needs: [quiet], approve: go?, timeout: 1m}
  c: {needs: [a], reboot: true, host: h}
  d:
    needs: [a, b]
    retry: 2
    timeout: 10m
    use: {kind: rolling-update, on_failure: fail, members: [p, q], each: [{run: x, release: x}, {run: x, undo: x}]}
  e: {needs: [c], use: {kind: workflow, on_failure: rollback, steps: [{run: x, undo: x}, {sleep: 1s}, {run: x}]}}
",
    "
kind: rolling-update
members: [{id: a, z: 1}, {id: b, z: 1}, {id: c, z: 2}, {id: d, z: 2}]
budget: {max_unavailable: 2, canary: 1, approve_after_canary: true, max_failures: 1, one_at_a_time: z}
windows: [{from: '00:00', to: '00:20'}]
around: [{run: x, release: x, undo: x}]
each:
  - {run: x, release: x}
  - {check: {run: x}}
  - use: {kind: workflow, steps: [{run: x, release: x}, {run: x, undo: x, on_unknown: repeat}]}
health: {run: x}
",
    "
kind: rolling-update
group:
  size: 3
  spec: {v: 2}
  drain: [{run: x, release: x}]
  provider: {commands: {list: x, create: x, destroy: x}, settle: 30s}
budget: {max_surge: 1, max_unavailable: 1, canary: 1, max_failures: 1}
health: {run: x}
every: 10s
",
    "
kind: enrollment-sync
members: [a, b, c]
target: {commands: {list: x, create: x, destroy: x}, settle: 30s}
",
    "
apiVersion: instancemgr.keikoproj.io/v1alpha1
kind: InstanceGroup
metadata: {name: job}
spec:
  provisioner: eks
  eks:
    minSize: 2
    maxSize: 2
    configuration: {clusterName: c, subnets: [a], securityGroups: [b], instanceType: m5.large, image: latest}
",
];

struct Only(&'static str);

impl Files for Only {
    fn read(&self, _: &Path) -> io::Result<Vec<u8>> {
        Ok(self.0.into())
    }
}

struct World {
    core: Core<Run>,
    log: Vec<Entry<Event>>,
    notes: BTreeMap<String, String>,
    instances: Vec<Member>,
    now: Time,
    random: SmallRng,
    /// The chance that anything goes wrong.
    faults: f64,
}

fn actor() -> Actor {
    Actor { who: "test".into(), reason: None, message: None }
}

impl World {
    fn new(text: &'static str, seed: u64) -> Self {
        let definition = load(Path::new("job.yaml"), &[], &[], &Only(text)).unwrap();
        let (id, uid, folder, selection) = ("job".into(), "uid".into(), ".".into(), Selection::default());
        let submission =
            Submission { id, uid, definition, folder, selection, supersede: false, purpose: Purpose::Keep };
        let old = |id: &str| json!({"id": id, "fields": {"tags": {"rollbook.group": "job", "rollbook.hash": "old"}}});
        Self {
            core: Core::create(submission.into(), actor(), Time::default()).unwrap(),
            log: Vec::new(),
            notes: BTreeMap::new(),
            instances: ["x", "y"].map(|id| serde_json::from_value(old(id)).unwrap()).into(),
            now: Time::default(),
            random: SmallRng::seed_from_u64(seed),
            faults: 0.2,
        }
    }

    fn commit(&mut self) {
        let rested = self.core.advance(Moment { now: self.now, leaving: false });
        let batch = self.core.take_batch();
        self.log.extend(batch.entries);
        assert!(rested.unwrap(), "deciding has no end");
        for change in batch.shared {
            match change {
                Shared::Note(note) if note.text.is_none() => drop(self.notes.remove(&note.key)),
                Shared::Note(note) => self.notes.extend(note.text.map(|text| (note.key, text))),
                _ => {}
            }
        }
        let status = Run::status(&self.core, None, true, self.now);
        match self.core.standing() {
            Standing::Finished => assert!(self.core.open().is_empty(), "it has ended with work open"),
            Standing::Stalled => assert!(!status.waits.is_empty(), "it waits, and does not say for what"),
            Standing::Working => assert!(!self.core.open().is_empty(), "it hangs"),
        }
    }

    fn restart(&mut self) {
        self.core = Core::restore(&self.core.snapshot().unwrap()).unwrap();
        if self.core.standing() != Standing::Finished {
            self.core.attach("site".into(), &Context::default(), self.now).unwrap();
        }
    }

    fn end_some_work(&mut self) {
        let Some((at, open)) = self.core.open().clone().into_iter().choose(&mut self.random) else { return };
        self.now = self.now + Period::seconds(self.random.random_range(0..20));
        let ending = match open.intent {
            Intent::Timer(until) if until > self.now && self.core.open().len() > 1 => return,
            Intent::Timer(until) => {
                self.now = self.now.max(until);
                Ending::Elapsed
            }
            Intent::Lock(_) if self.is_unlucky() => Ending::Busy { holder: "other".into() },
            Intent::Lock(request) => {
                Ending::Locked { memo: self.notes.get(&format!("lock/{}", request.name)).cloned() }
            }
            Intent::Effect if open.stopping => Ending::Outcome(Outcome::Stopped(Output::default())),
            Intent::Effect => {
                Ending::Outcome(self.perform(self.core.state().effect(&at, &Context::default()).unwrap()))
            }
        };
        self.core.conclude(&at, open.seq, &ending, self.now).unwrap();
    }

    fn is_unlucky(&mut self) -> bool {
        self.random.random_bool(self.faults)
    }

    fn perform(&mut self, errand: Errand) -> Outcome {
        let work = match errand {
            Errand::One(effect) => effect.work,
            Errand::Later(_, errand) => return self.perform(*errand),
            Errand::Many(errands) => {
                return Outcome::Many(errands.into_iter().map(|it| self.perform(it)).collect());
            }
            Errand::Unfinished(_) | Errand::Start { .. } => unreachable!("no definition here has a schedule"),
            Errand::Notes(prefix) => {
                let under = self
                    .notes
                    .iter()
                    .filter_map(|(key, text)| Some((key.strip_prefix(&prefix)?.into(), text.clone())));
                return Outcome::Notes(under.collect());
            }
        };
        let done = Outcome::Done(Output {
            stdout: format!("boot-{}", self.random.random_range(0..2)),
            stderr: String::new(),
        });
        match work {
            Work::Settled(outcome) => outcome,
            Work::Survey(survey) => Outcome::Surveyed(
                survey
                    .polls
                    .into_iter()
                    .filter(|_| self.is_unlucky())
                    .map(|(id, _)| (id, "down".into()))
                    .collect(),
            ),
            _ if self.is_unlucky() => Outcome::failed("bad luck"),
            Work::Read(effect::Request { target: effect::Target::Provisioning(asked), .. })
                if matches!(asked.operation, provisioning::Operation::Survey(_)) =>
            {
                surveyed(2, 2, true)
            }
            Work::List(effect::Request { target: effect::Target::Provisioning(_), .. }, _) => {
                let outdated =
                    |id| json!({"id": id, "fields": {"outdated": "true", "node": id, "own": "false"}});
                Outcome::Listed(["x", "y"].map(|id| serde_json::from_value(outdated(id)).unwrap()).into())
            }
            Work::List(..) => Outcome::Listed(self.instances.clone()),
            Work::Change(_) if self.is_unlucky() => Outcome::NotStarted,
            Work::Change(request) => {
                if let effect::Target::Provider(_, operation) = request.target {
                    self.provide(*operation);
                }
                let unknown =
                    Outcome::Unknown { reason: "lost".into(), interrupted: false, output: Output::default() };
                if self.is_unlucky() { unknown } else { done }
            }
            _ => done,
        }
    }

    fn provide(&mut self, operation: Operation) {
        match operation {
            Operation::Create(creation) => {
                let id = creation.member.map_or(creation.key, |member| member.id);
                assert!(self.instances.iter().all(|instance| instance.id != id), "{id} was created twice");
                self.instances.push(Member { id, fields: [("tags".into(), json!(creation.tags))].into() });
            }
            Operation::Destroy { member, .. } => self.instances.retain(|instance| instance.id != member.id),
            _ => {}
        }
    }

    fn signal(&mut self) {
        let status = Run::status(&self.core, None, true, self.now);
        let member = status.members.into_iter().map(|member| member.id).choose(&mut self.random);
        let step = status.waits.into_iter().filter_map(|wait| wait.step).choose(&mut self.random);
        let all = Target { all: true, ..Target::default() };
        let answer = |verb, target| Signal::Answer { verb, target };
        let signal = match self.random.random_range(0..40) {
            0 => Signal::Cancel { gently: self.random.random() },
            1 | 2 => Signal::Rollback { ignore_windows: self.random.random() },
            3 => Signal::Pause,
            4..8 => Signal::Unpause,
            8 | 9 => Signal::Release { target: all, forget: self.random.random() },
            10 => answer(Verb::Reject, all),
            11 | 12 => answer(Verb::Skip, Target { member, ..Target::default() }),
            13 | 14 => answer(Verb::Skip, Target { step, ..all }),
            15 if self.core.state().latest().definition.body.loops() => {
                let purpose =
                    [Purpose::Keep, Purpose::Once, Purpose::Destroy][self.random.random_range(0..3)];
                Signal::Redefine(Submission { purpose, ..self.core.state().latest().clone() }.into())
            }
            15..24 => answer(Verb::Approve, all),
            _ => answer(Verb::Retry, all),
        };
        self.core.signal(&signal, &actor(), self.now).unwrap();
    }

    fn play(&mut self) {
        self.log.extend(self.core.take_batch().entries);
        self.restart();
        for _ in 0..150 {
            self.commit();
            match self.random.random_range(0..20) {
                0 => self.restart(),
                1..4 => self.signal(),
                _ if self.core.open().is_empty() => self.signal(),
                _ => self.end_some_work(),
            }
        }
        self.faults = 0.0;
        self.commit();
        self.core.signal(&Signal::Cancel { gently: false }, &actor(), self.now).unwrap();
        for _ in 0..100 {
            self.commit();
            self.end_some_work();
        }
        assert_eq!(self.core.standing(), Standing::Finished, "it cannot be cancelled");

        let mut entries =
            self.log.iter().map(|entry| Entry::from_bytes(entry.seq, &entry.to_bytes().unwrap()).unwrap());
        let mut replayed = Core::<Run>::begin(&entries.next().unwrap()).unwrap();
        entries.for_each(|entry| replayed.replay(&entry).unwrap());
        let status = |core| json!(Run::status(core, None, true, self.now));
        assert_eq!(status(&replayed), status(&self.core));
    }
}

fn play(definition: usize) {
    let first = std::env::var("ROLLBOOK_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first..first + SEEDS {
        let mut world = World::new(DEFINITIONS[definition], seed);
        if catch_unwind(AssertUnwindSafe(|| world.play())).is_err() {
            let last = &world.log[world.log.len().saturating_sub(24)..];
            let lines: Vec<_> = last
                .iter()
                .map(|entry| format!("{} {:?} {}", entry.seq, entry.at.0, json!(entry.event)))
                .collect();
            panic!("with seed {seed}, after:\n{}", lines.join("\n"));
        }
    }
}

#[test]
fn a_workflow_holds_together_whatever_happens() {
    play(0);
}

#[test]
fn an_update_in_place_holds_together_whatever_happens() {
    play(1);
}

#[test]
fn a_group_holds_together_whatever_happens() {
    play(2);
}

#[test]
fn a_sync_holds_together_whatever_happens() {
    play(3);
}

#[test]
fn an_instance_group_holds_together_whatever_happens() {
    play(4);
}
