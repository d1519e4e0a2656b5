//! A simulated operator, who knows only what `status` says about the runs.

use rollbook_engine::Workflow;
use rollbook_workflows::kinds::contract::Convergence;

use super::{RunNumber, Simulation, process::RunSlot};
use crate::{prelude::*, timings::BOOT};

/// The signal that the command suggested by a wait would send, if it sends one.
pub fn suggested_fix(wait: &Wait) -> Option<Signal> {
    let target = SignalTarget { waits: vec![wait.id.clone()], all: true, ..SignalTarget::default() };
    let named = wait.fix.split_once(" --member ").map(|(_, member)| member.to_owned());
    let of_member = SignalTarget {
        member: named.filter(|it| !it.contains(['\'', ' '])).or(wait.member.clone()),
        all: true,
        ..SignalTarget::default()
    };
    Some(match wait.fix.strip_prefix("rollbook ")?.split(' ').next()? {
        "approve" => Signal::Answer { verb: Verb::Approve, target },
        "reject" => Signal::Answer { verb: Verb::Reject, target },
        "retry" if wait.reason.contains("must wait") => {
            Signal::Answer { verb: Verb::Retry, target: of_member }
        }
        "retry" => Signal::Answer { verb: Verb::Retry, target },
        "skip" => Signal::Answer { verb: Verb::Skip, target: of_member },
        "release" => Signal::Release { target: of_member, forget: false },
        _ => return None,
    })
}

/// How often the operator answers one wait again while no time passes.
const MOST_REPEATS: usize = 10;

impl Simulation {
    /// Runs until `is_over` is true, and passes each new wait to `answer`. Returns false if that takes more than
    /// `work`, or if nothing more can happen.
    pub fn run_until(
        &mut self,
        work: u64,
        answer: &mut dyn FnMut(&Wait) -> Option<Signal>,
        is_over: &dyn Fn(&Self) -> bool,
    ) -> bool {
        let limit = self.work + work;
        while self.work < limit {
            self.runs().for_each(|run| self.answer_waits(run, answer));
            if is_over(self) {
                return true;
            }
            if !self.step() {
                return false;
            }
        }
        false
    }

    /// True if only a person can move a run on, and the operator has already seen all its waits.
    pub(crate) fn is_left_waiting(&self, run: RunNumber) -> bool {
        let slot = &self.slots[run];
        slot.core.standing() == Standing::Stalled
            && !slot.is_unseen
            && slot.process.as_ref().is_some_and(|process| process.turn.is_none())
    }

    /// Whether a run has ended, or loops and has nothing left to do.
    pub fn is_at_rest(&self, run: RunNumber) -> bool {
        let (core, is_unread) = (self.core(run), !self.store.logs[run].inbox.is_empty());
        let state = core.state();
        self.has_ended(run)
            || state.is_in_force() && !is_unread
            || state.latest().definition.body.loops()
                && state.latest().purpose == Default::default()
                && state.convergence() == Convergence::Converged
                && core.activity() == Default::default()
                && !is_unread
    }

    fn answer_waits(&mut self, run: RunNumber, answer: &mut dyn FnMut(&Wait) -> Option<Signal>) {
        if !self.store.logs[run].inbox.is_empty() || !std::mem::take(&mut self.slots[run].is_unseen) {
            return;
        }
        let core = self.core(run);
        if core.standing() == Standing::Finished || core.state().summary(core.activity()).waits_for.is_none()
        {
            return;
        }
        if core.state().is_paused() {
            return self.signal(run, Signal::Unpause);
        }
        let status = self.status(run);
        self.work += status.members.len() as u64;
        for wait in &status.waits {
            let annotated = wait.fix.strip_prefix("kubectl annotate node ");
            if let Some(node) = annotated.and_then(|arguments| arguments.split(' ').next()) {
                let (impact, now) = (Impact { recovery: BOOT, ..Impact::default() }, self.now());
                self.world.permit(node, impact, now);
                self.checker.disrupt(run, node, &self.tasks, &self.world, now);
            }
        }
        if let Some((wait, signal)) = status.waits.iter().find_map(|wait| Some((wait, answer(wait)?))) {
            // Advice that a run refuses may only be out of date, so the run is given time to replace it.
            let answer = (self.now(), wait.id.clone());
            let RunSlot { last_answer, repeats, .. } = &mut self.slots[run];
            *repeats = if last_answer.replace(answer.clone()) == Some(answer) { *repeats + 1 } else { 0 };
            if *repeats > MOST_REPEATS {
                return;
            }
            let is_suggested = Some(&signal) == suggested_fix(wait).as_ref();
            self.signal(self.addressee(wait).filter(|_| is_suggested).unwrap_or(run), signal);
        }
    }

    /// The run that the command suggested by a wait is for.
    pub fn addressee(&self, wait: &Wait) -> Option<RunNumber> {
        self.find(wait.fix.split(' ').nth(2)?)
    }

    /// Makes the operator check every run again.
    pub fn recheck_runs(&mut self) {
        self.slots.iter_mut().for_each(|slot| slot.is_unseen = true);
    }
}
