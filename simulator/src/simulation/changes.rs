//! Changes on their way to the world, and the keeper that holds a command's result until it is committed.

use rollbook_workflows::effect::Channel;

use super::{InjectedFault, RunNumber, Simulation, Wakeup};
use crate::{
    prelude::*,
    timings::{BOOT, COMMAND, READ},
};

const LONGEST_SEND: Period = Period::millis(200);
const LONGEST_RECOVERY: Period = Period::seconds(15);

/// A listing lags by less than this share of `settle`, in percent, which leaves time for it to arrive.
const LONGEST_LAG: u64 = 60;

pub struct Change {
    info: TaskInfo,
    request: Request,
    /// The number of the event that started the change.
    seq: u64,
    state: ChangeState,
    /// The timer for the change's next transition.
    pub timer: u64,
}

enum ChangeState {
    Sent,
    Running { must_fail: bool },
    Ended(Outcome),
}

fn unknown(reason: &str, interrupted: bool) -> Outcome {
    Outcome::Unknown { reason: reason.into(), interrupted, output: Output::default() }
}

pub fn failure() -> Outcome {
    Outcome::Failed { error: "simulated failure".into(), code: Some(2), output: Output::default() }
}

impl Simulation {
    pub(super) fn send(&mut self, ticket: String, seq: u64, info: TaskInfo, request: Request) {
        let time = self.now() + self.delay(LONGEST_SEND);
        let timer = self.clock.set(time, Wakeup::Change(ticket.clone()));
        self.changes.insert(ticket, Change { info, request, seq, state: ChangeState::Sent, timer });
    }

    /// Looks up a change that an earlier process may have sent from `site`.
    pub(super) fn collect(&mut self, ticket: &str, seq: u64, site: &str, info: &TaskInfo, channel: Channel) {
        let (fault, outcome) = match self.changes.get(ticket).map(|change| &change.state) {
            _ if channel == Channel::Request || site != self.site() => {
                self.checker.attempt_failed(info);
                (Fault::Unknown, Some(unknown("the power was cut", true)))
            }
            None => (Fault::NeverStarted, Some(Outcome::NotStarted)),
            Some(ChangeState::Ended(outcome)) => (Fault::Collected, Some(outcome.clone())),
            Some(_) => (Fault::Collected, None),
        };
        self.count(fault);
        if let Some(outcome) = outcome {
            self.reply(info.run, seq, outcome, self.now());
        }
    }

    pub(super) fn forget(&mut self, ticket: &str) {
        if self.changes.get(ticket).is_some_and(|change| matches!(change.state, ChangeState::Ended(_))) {
            self.changes.remove(ticket);
        }
    }

    pub(super) fn advance_change(&mut self, ticket: &str) {
        let Some(mut change) = self.changes.remove(ticket) else { return };
        let run = change.info.run;
        if let ChangeState::Running { must_fail } = change.state {
            let outcome = self.finish(&change, must_fail);
            self.end_change(ticket, change, outcome);
            self.may_crash(run, Fault::CrashAfterEffect);
            return;
        }
        let now = self.now();
        self.checker.begin(ticket, &change.info, &change.request, &self.world, now);
        let injected = self.injected_fault(&change.info);
        let must_fail =
            injected == Some(InjectedFault::Failure) || self.occurs(self.faults.failure, Fault::ChangeFailed);
        let time = now + self.duration(&change);
        change.state = ChangeState::Running { must_fail };
        change.timer = self.clock.set(time, Wakeup::Change(ticket.into()));
        if let Some(InjectedFault::PowerCut { takes_effect }) = injected {
            self.abort(ticket, &change, takes_effect);
            return self.cut_power();
        }
        self.changes.insert(ticket.to_owned(), change);
        self.may_crash(run, Fault::CrashInEffect);
    }

    fn duration(&mut self, Change { info, request, .. }: &Change) -> Period {
        let assumed = match &request.target {
            Target::Provider(_, operation) => match &**operation {
                ProviderOperation::Create(creation) if creation.member.is_none() => BOOT,
                _ => COMMAND,
            },
            Target::Kubernetes(asked) if !matches!(asked.operation, KubernetesOperation::Drain(..)) => READ,
            _ if info.role == Role::Reboot => BOOT,
            _ => COMMAND,
        };
        let usual = self.measured(info).unwrap_or(assumed);
        let is_quick = self.rng.chance(self.faults.delay);
        if is_quick { self.rng.within(usual) } else { usual }.min(request.timeout)
    }

    fn finish(&mut self, change: &Change, must_fail: bool) -> Outcome {
        let is_remote =
            !change.request.target.is_command() || matches!(change.request.target, Target::Ssh { .. });
        let is_lost = !must_fail && is_remote && self.occurs(self.faults.loss, Fault::ReplyLost);
        if !must_fail && !is_lost {
            return self.take_effect(change);
        }
        // A provider may carry out a change even though it reports a failure.
        let may_happen =
            is_lost || matches!(change.request.target, Target::Provider(..)) && self.injection.is_none();
        if may_happen && self.rng.chance(0.5) {
            self.take_effect(change);
        }
        if is_lost { unknown("no answer came", false) } else { failure() }
    }

    fn take_effect(&mut self, Change { info, request, .. }: &Change) -> Outcome {
        let (now, impact) = (self.now(), self.impact(info, request));
        self.checker.check_change(info, request, &self.world, now);
        let outcome = self.world.apply(info, request, impact, now);
        if matches!(outcome, Outcome::Done(_)) {
            self.checker.applied(info, request, &self.world, now);
        }
        outcome
    }

    fn impact(&mut self, info: &TaskInfo, request: &Request) -> Impact {
        let health = || self.timings.get(&info.step.replace("terminate", "health"));
        let usual = match &request.target {
            _ if info.role == Role::Terminate => health().copied().unwrap_or(BOOT),
            Target::Kubernetes(_) => BOOT,
            _ => Period::default(),
        };
        let may_break = info.phase != Phase::Release && info.role == Role::Plain && info.fleet.is_some();
        Impact {
            lag: if self.rng.chance(self.faults.delay) { self.rng.below(LONGEST_LAG) } else { 0 },
            recovery: usual.max(self.delay(LONGEST_RECOVERY)),
            breaks: may_break && self.occurs(self.faults.breakage, Fault::MemberBroken),
        }
    }

    fn end_change(&mut self, ticket: &str, mut change: Change, outcome: Outcome) {
        if matches!(change.state, ChangeState::Running { .. }) {
            self.checker.end(ticket, &change.info);
        }
        if !matches!(outcome, Outcome::Done(_) | Outcome::NotStarted | Outcome::Stopped(_)) {
            self.checker.attempt_failed(&change.info);
        }
        if self.is_awaited(change.info.run, change.seq) {
            self.reply(change.info.run, change.seq, outcome.clone(), self.now());
        }
        change.state = ChangeState::Ended(outcome);
        change.timer = 0;
        self.changes.insert(ticket.to_owned(), change);
    }

    pub(super) fn stop_change(&mut self, ticket: &str) {
        let Some(change) = self.changes.remove(ticket) else { return };
        let outcome = match &change.state {
            ChangeState::Sent => Outcome::NotStarted,
            ChangeState::Ended(outcome) => outcome.clone(),
            ChangeState::Running { .. } => {
                self.count(Fault::ChangeStopped);
                if self.rng.chance(0.5) {
                    self.take_effect(&change);
                }
                Outcome::Stopped(Output::default())
            }
        };
        self.end_change(ticket, change, outcome);
    }

    /// Ends a change under way without a result.
    fn abort(&mut self, ticket: &str, change: &Change, takes_effect: bool) {
        if takes_effect {
            self.take_effect(change);
        }
        self.checker.end(ticket, &change.info);
    }

    /// Aborts the changes that die with this run's process or, if no run is given, with the host.
    pub(super) fn abort_changes(&mut self, run: Option<RunNumber>) {
        for (ticket, change) in std::mem::take(&mut self.changes) {
            let lives = match (run, &change.state) {
                (None, _) => false,
                (Some(run), _) if run != change.info.run => true,
                (_, ChangeState::Sent) => false,
                _ => change.request.target.is_command(),
            };
            if lives {
                self.changes.insert(ticket, change);
            } else if let ChangeState::Running { must_fail } = change.state {
                let takes_effect = !must_fail && self.rng.chance(0.5);
                self.abort(&ticket, &change, takes_effect);
            }
        }
    }
}
