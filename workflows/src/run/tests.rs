//! A harness for tests of the form "given these events, the machine decides this", and tests of a run as a whole.

use rollbook_engine::{
    Actor, Address, Core, Ending, Intent, Moment, Period, Segment, Time, Workflow, internal::CoreExt,
};

use super::{Context, Line, Run, Signal, SignalTarget, Submission, Verb};
use crate::{
    effect::{EffectRequest, Outcome, Output, Work},
    load::tests::{MAIN, load_all},
    permits::{Answer, PermitRequest, Verdict},
};

/// A run, of which a test plays the outside world.
///
/// Every method that gives it an input returns what it records next: one line for each event, made of the member,
/// the step and the event's type. Events of the fleet lock and of permits are left out: the lock is always free, and
/// the run is alone in its store.
pub struct Given {
    core: Core<Run>,
    now: Time,
}

pub fn done() -> Outcome {
    Outcome::Done(Output::default())
}

pub fn unknown() -> Outcome {
    Outcome::Unknown {
        reason: "the connection dropped".into(),
        interrupted: false,
        output: Output::default(),
    }
}

/// The ledger's answer to a run that is alone in its store.
pub fn alone(request: &PermitRequest) -> Outcome {
    let verdict = match (request.waiter.is_rollback, request.is_final) {
        (false, _) => Verdict::Alone,
        (true, false) => Verdict::Ready,
        (true, true) => Verdict::Granted { versions: Vec::new(), inherited: Vec::new() },
    };
    let (need, waiter, (seen, taken, budgets, warnings)) =
        (request.need, request.waiter.clone(), Default::default());
    Outcome::Answered(
        Answer { need, waiter, seen, taken, budgets, budget_members: Vec::new(), warnings, verdict }.into(),
    )
}

fn operator() -> Actor {
    Actor::new("test".into(), None)
}

/// The member and the step of an address, or else the name of its last part.
fn place(at: &Address) -> String {
    let named: Vec<String> = at.member().map(str::to_owned).into_iter().chain(at.step()).collect();
    match at.0.last() {
        Some(Segment::Part(part)) if named.is_empty() => part.clone(),
        _ => named.join(" "),
    }
}

impl Given {
    pub fn submission(text: &str) -> Submission {
        let definition = load_all(&[(MAIN, text)], &[]).unwrap();
        Submission::new("run".into(), "uid".into(), definition, String::new())
    }

    /// A run that no process has taken up yet. Its clock shows noon on 1 January 2030.
    pub fn definition(text: &str) -> Self {
        let submission = Self::submission(text);
        let now = "2030-01-01T12:00:00Z".parse().unwrap();
        let mut core = Core::create(submission.into(), operator(), now).unwrap();
        core.take_batch();
        Self { core, now }
    }

    /// A process takes the run up, for the first time or after a crash.
    pub fn start(&mut self) -> Vec<String> {
        self.core.attach(String::new(), &Context::default(), self.now).unwrap();
        self.core.take_batch();
        self.decisions()
    }

    /// The effect at this place ends.
    #[track_caller]
    pub fn outcome(&mut self, at: &str, outcome: Outcome) -> Vec<String> {
        self.end(at, &Ending::Outcome(outcome));
        self.decisions()
    }

    /// The effect at this place ends, and the run decides nothing before its process dies.
    pub fn outcome_before_crash(&mut self, at: &str, outcome: Outcome) {
        self.end(at, &Ending::Outcome(outcome));
    }

    /// Time passes, and nothing else happens.
    pub fn wait(&mut self, seconds: u64) {
        self.now = self.now + Period::seconds(seconds);
    }

    /// The timer at this place runs out.
    #[track_caller]
    pub fn timer(&mut self, at: &str) -> Vec<String> {
        self.wait(60);
        self.end(at, &Ending::Elapsed);
        self.decisions()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) -> Vec<String> {
        assert_eq!(self.core.signal(&signal, &operator(), self.now), Ok(None));
        self.decisions()
    }

    #[track_caller]
    pub fn answer(&mut self, verb: Verb) -> Vec<String> {
        self.signal(Signal::Answer { verb, target: SignalTarget::default() })
    }

    /// The timer, alarm or effect that is open at this place.
    pub fn open_at(&self, at: &str) -> Option<&Intent> {
        self.core.open().iter().find(|(address, _)| place(address) == at).map(|(_, open)| &open.intent)
    }

    /// What the effect that is open at this place does.
    fn work_at(&self, wanted: &str) -> Work {
        let at = self.core.open().keys().find(|at| place(at) == wanted).unwrap();
        let Some(EffectRequest::One(effect)) = self.core.state().effect(at, &Context::default()) else {
            panic!()
        };
        effect.work
    }

    pub fn holds_lock(&self) -> bool {
        self.core.state().machine.has_lock()
    }

    #[track_caller]
    fn end(&mut self, at: &str, ending: &Ending<Outcome>) {
        let open = self.core.open().iter().find(|(address, _)| place(address) == at);
        let (address, seq) =
            open.map(|(address, open)| (address.clone(), open.seq)).expect("nothing is open there");
        self.core.conclude(&address, seq, ending, self.now).unwrap();
    }

    fn decisions(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        loop {
            self.core.advance(Moment { now: self.now, leaving: false }).unwrap();
            for line in self.core.take_batch().entries.iter().map(Line::full) {
                if !line.r#type.starts_with("fleet_") && !line.r#type.starts_with("permit_") {
                    lines.push(
                        [line.member, line.step, Some(line.r#type)]
                            .into_iter()
                            .flatten()
                            .collect::<Vec<_>>()
                            .join(" "),
                    );
                }
            }
            let effect = |at| self.core.state().effect(at, &Context::default());
            let asking = self.core.open().iter().find_map(|(at, open)| match effect(at)? {
                EffectRequest::Permits(request) => Some((at.clone(), open.seq, request)),
                _ => None,
            });
            if let Some((at, seq, request)) = asking {
                self.core.conclude(&at, seq, &Ending::Outcome(alone(&request)), self.now).unwrap();
                continue;
            }
            let lock = self.core.open().iter().find(|(_, open)| matches!(open.intent, Intent::Lock(_)));
            let Some((at, seq)) = lock.map(|(at, open)| (at.clone(), open.seq)) else { return lines };
            self.core.conclude(&at, seq, &Ending::Locked { memo: None }, self.now).unwrap();
        }
    }
}

#[test]
fn a_reboot_has_as_long_as_any_step_to_reach_its_host() {
    let mut run = Given::definition("kind: rolling-update\nmembers: [a]\neach: [{name: boot, reboot: true}]");
    run.start();
    assert!(matches!(run.work_at("a boot"), Work::Read(request) if request.timeout == Period::seconds(60)));
}

#[test]
fn a_reboot_that_a_cancel_was_too_late_to_stop_keeps_its_timeout() {
    let mut run = Given::definition(
        "kind: rolling-update\nmembers: [a]\neach: [{run: x, undo: y}, {name: boot, reboot: true, timeout: 5m}]",
    );
    run.start();
    run.outcome("a step-1", done());
    run.outcome("a boot", Outcome::Done(Output { stdout: "before".into(), ..Output::default() }));
    assert!(run.signal(Signal::Cancel { gently: false }).contains(&"a boot step_stopping".into()));
    run.signal(Signal::Rollback { ignore_windows: false, plan: None });
    assert!(run.outcome("a boot", unknown()).contains(&"a boot step_confirming".into()));
    let Work::Gate(polling) = run.work_at("a boot") else { panic!() };
    assert_eq!(polling.time_left, Period::seconds(300));
}
