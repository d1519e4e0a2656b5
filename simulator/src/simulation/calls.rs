//! Changes on their way to the world, and the keeper that holds a command's result until it is committed.

use rollbook_engine::Period;
use rollbook_workflows::{
    effect::{Channel, Outcome, Output, ProviderOperation, Request, Target},
    kubernetes::KubernetesOperation,
};

use super::{Blow, Happening, RunNumber, Simulation};
use crate::{
    chance::Fault,
    scene::{Phase, Role, Scene},
    timings::{BOOT, COMMAND, READ},
    world::Luck,
};

const LONGEST_SEND: Period = Period::millis(200);
const LONGEST_RECOVERY: Period = Period::seconds(15);

/// A listing lags by less than this share of `settle`, in percent, which leaves time for it to arrive.
const LONGEST_LAG: u64 = 60;

pub struct Call {
    scene: Scene,
    request: Request,
    /// The entry that opened it.
    seq: u64,
    stage: Stage,
    /// The plan for its next move.
    pub plan: u64,
}

enum Stage {
    Sent,
    Running { is_doomed: bool },
    Ended(Outcome),
}

fn unknown(reason: &str, interrupted: bool) -> Outcome {
    Outcome::Unknown { reason: reason.into(), interrupted, output: Output::default() }
}

pub fn failure() -> Outcome {
    Outcome::Failed { error: "simulated failure".into(), code: Some(2), output: Output::default() }
}

impl Simulation {
    pub(super) fn send(&mut self, ticket: String, seq: u64, scene: Scene, request: Request) {
        let time = self.now() + self.delay(LONGEST_SEND);
        let plan = self.clock.plan(time, Happening::Call(ticket.clone()));
        self.calls.insert(ticket, Call { scene, request, seq, stage: Stage::Sent, plan });
    }

    /// Looks up a change that an earlier process may have sent from `site`.
    pub(super) fn collect(&mut self, ticket: &str, seq: u64, site: &str, scene: &Scene, channel: Channel) {
        let (fault, outcome) = match self.calls.get(ticket).map(|call| &call.stage) {
            _ if channel == Channel::Request || site != self.site() => {
                self.judge.setback(scene);
                (Fault::Unknown, Some(unknown("the power was cut", true)))
            }
            None => (Fault::NeverStarted, Some(Outcome::NotStarted)),
            Some(Stage::Ended(outcome)) => (Fault::Collected, Some(outcome.clone())),
            Some(_) => (Fault::Collected, None),
        };
        self.note(fault);
        if let Some(outcome) = outcome {
            self.reply(scene.run, seq, outcome, self.now());
        }
    }

    pub(super) fn forget(&mut self, ticket: &str) {
        if self.calls.get(ticket).is_some_and(|call| matches!(call.stage, Stage::Ended(_))) {
            self.calls.remove(ticket);
        }
    }

    pub(super) fn advance_call(&mut self, ticket: &str) {
        let Some(mut call) = self.calls.remove(ticket) else { return };
        let run = call.scene.run;
        if let Stage::Running { is_doomed } = call.stage {
            let outcome = self.conclude(&call, is_doomed);
            self.end_call(ticket, call, outcome);
            self.may_crash(run, Fault::CrashAfterEffect);
            return;
        }
        let now = self.now();
        self.judge.begin(ticket, &call.scene, &call.request, &self.world, now);
        let blow = self.blow(&call.scene);
        let is_doomed = blow == Some(Blow::Failure) || self.suffers(self.faults.failure, Fault::ChangeFailed);
        let time = now + self.duration(&call);
        (call.stage, call.plan) =
            (Stage::Running { is_doomed }, self.clock.plan(time, Happening::Call(ticket.into())));
        if let Some(Blow::PowerCut { takes_effect }) = blow {
            self.abort(ticket, &call, takes_effect);
            return self.cut_power();
        }
        self.calls.insert(ticket.to_owned(), call);
        self.may_crash(run, Fault::CrashInEffect);
    }

    fn duration(&mut self, Call { scene, request, .. }: &Call) -> Period {
        let assumed = match &request.target {
            Target::Provider(_, operation) => match &**operation {
                ProviderOperation::Create(creation) if creation.member.is_none() => BOOT,
                _ => COMMAND,
            },
            Target::Kubernetes(asked) if !matches!(asked.operation, KubernetesOperation::Drain(..)) => READ,
            _ if scene.role == Role::Reboot => BOOT,
            _ => COMMAND,
        };
        let usual =
            scene.label.as_ref().and_then(|label| self.timings.get(label)).copied().unwrap_or(assumed);
        let is_quick = self.dice.chance(self.faults.delay);
        if is_quick { self.dice.within(usual) } else { usual }.min(request.timeout)
    }

    fn conclude(&mut self, call: &Call, is_doomed: bool) -> Outcome {
        let is_remote =
            !call.request.target.is_command() || matches!(call.request.target, Target::Ssh { .. });
        let is_lost = !is_doomed && is_remote && self.suffers(self.faults.loss, Fault::ReplyLost);
        if !is_doomed && !is_lost {
            return self.take_effect(call);
        }
        // A provider may do what it says it could not.
        let may_happen = is_lost || matches!(call.request.target, Target::Provider(..)) && self.aim.is_none();
        if may_happen && self.dice.chance(0.5) {
            self.take_effect(call);
        }
        if is_lost { unknown("no answer came", false) } else { failure() }
    }

    fn take_effect(&mut self, Call { scene, request, .. }: &Call) -> Outcome {
        let (now, luck) = (self.now(), self.luck(scene, request));
        self.judge.weigh(scene, request, &self.world, now);
        let outcome = self.world.apply(scene, request, luck, now);
        if matches!(outcome, Outcome::Done(_)) {
            self.judge.made(scene, request, &self.world, now);
        }
        outcome
    }

    fn luck(&mut self, scene: &Scene, request: &Request) -> Luck {
        let health = || self.timings.get(&scene.step.replace("terminate", "health"));
        let usual = match &request.target {
            _ if scene.role == Role::Terminate => health().copied().unwrap_or(BOOT),
            Target::Kubernetes(_) => BOOT,
            _ => Period::default(),
        };
        let may_break = scene.phase != Phase::Release && scene.role == Role::Plain && scene.fleet.is_some();
        Luck {
            lag: if self.dice.chance(self.faults.delay) { self.dice.below(LONGEST_LAG) } else { 0 },
            recovery: usual.max(self.delay(LONGEST_RECOVERY)),
            breaks: may_break && self.suffers(self.faults.breakage, Fault::MemberBroken),
        }
    }

    fn end_call(&mut self, ticket: &str, mut call: Call, outcome: Outcome) {
        if matches!(call.stage, Stage::Running { .. }) {
            self.judge.end(ticket, &call.scene);
        }
        if !matches!(outcome, Outcome::Done(_) | Outcome::NotStarted | Outcome::Stopped(_)) {
            self.judge.setback(&call.scene);
        }
        if self.is_awaited(call.scene.run, call.seq) {
            self.reply(call.scene.run, call.seq, outcome.clone(), self.now());
        }
        (call.stage, call.plan) = (Stage::Ended(outcome), 0);
        self.calls.insert(ticket.to_owned(), call);
    }

    pub(super) fn stop_call(&mut self, ticket: &str) {
        let Some(call) = self.calls.remove(ticket) else { return };
        let outcome = match &call.stage {
            Stage::Sent => Outcome::NotStarted,
            Stage::Ended(outcome) => outcome.clone(),
            Stage::Running { .. } => {
                self.note(Fault::ChangeStopped);
                if self.dice.chance(0.5) {
                    self.take_effect(&call);
                }
                Outcome::Stopped(Output::default())
            }
        };
        self.end_call(ticket, call, outcome);
    }

    /// Ends a change under way without a result.
    fn abort(&mut self, ticket: &str, call: &Call, takes_effect: bool) {
        if takes_effect {
            self.take_effect(call);
        }
        self.judge.end(ticket, &call.scene);
    }

    /// Ends what needs the process of this run or, without one, what needs the host.
    pub(super) fn cut_off(&mut self, run: Option<RunNumber>) {
        for (ticket, call) in std::mem::take(&mut self.calls) {
            let lives = match (run, &call.stage) {
                (None, _) => false,
                (Some(run), _) if run != call.scene.run => true,
                (_, Stage::Sent) => false,
                _ => call.request.target.is_command(),
            };
            if lives {
                self.calls.insert(ticket, call);
            } else if let Stage::Running { is_doomed } = call.stage {
                let takes_effect = !is_doomed && self.dice.chance(0.5);
                self.abort(&ticket, &call, takes_effect);
            }
        }
    }
}
