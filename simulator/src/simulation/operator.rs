//! A person who looks after the runs, and knows of them only what `status` says.

use rollbook_engine::{Standing, Workflow};
use rollbook_workflows::{
    kinds::contract::Convergence,
    run::{Signal, SignalTarget, Verb, Wait},
};

use super::{RunNumber, Simulation};
use crate::{timings::BOOT, world::Luck};

/// The signal that a wait's own advice stands for, if it is one.
pub fn remedy(wait: &Wait) -> Option<Signal> {
    let target = SignalTarget { waits: vec![wait.id.clone()], all: true, ..SignalTarget::default() };
    let of_member = SignalTarget { member: wait.member.clone(), all: true, ..SignalTarget::default() };
    Some(match wait.fix.strip_prefix("rollbook ")?.split(' ').next()? {
        "approve" => Signal::Answer { verb: Verb::Approve, target },
        "reject" => Signal::Answer { verb: Verb::Reject, target },
        "retry" => Signal::Answer { verb: Verb::Retry, target },
        "skip" => Signal::Answer { verb: Verb::Skip, target: of_member },
        "release" => Signal::Release { target: of_member, forget: false },
        _ => return None,
    })
}

impl Simulation {
    /// Goes on until `is_over`, and puts each new wait to `answer`. Returns false if that takes more than
    /// `work`, or would never come.
    pub fn attend(
        &mut self,
        work: u64,
        answer: &mut dyn FnMut(&Wait) -> Option<Signal>,
        is_over: &dyn Fn(&Self) -> bool,
    ) -> bool {
        let limit = self.work + work;
        while self.work < limit {
            self.runs().for_each(|run| self.look_after(run, answer));
            if is_over(self) {
                return true;
            }
            if !self.step() {
                return false;
            }
        }
        false
    }

    /// Whether only a person can move a run on, and none has anything more to say to it.
    pub(crate) fn is_left_waiting(&self, run: RunNumber) -> bool {
        let process = &self.processes[run];
        process.core.standing() == Standing::Stalled
            && !process.has_news
            && process.engine.as_ref().is_some_and(|engine| engine.turn.is_none())
    }

    /// Whether a run has ended, or loops and has nothing left to do.
    pub fn is_at_rest(&self, run: RunNumber) -> bool {
        let (core, is_unread) = (self.core(run), !self.store.logs[run].inbox.is_empty());
        let state = core.state();
        self.has_ended(run)
            || state.latest().definition.body.loops()
                && state.latest().purpose == Default::default()
                && state.convergence() == Convergence::Converged
                && core.activity() == Default::default()
                && !is_unread
    }

    fn look_after(&mut self, run: RunNumber, answer: &mut dyn FnMut(&Wait) -> Option<Signal>) {
        if !self.store.logs[run].inbox.is_empty() || !std::mem::take(&mut self.processes[run].has_news) {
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
            if let Some(node) =
                wait.fix.strip_prefix("kubectl annotate node ").and_then(|it| it.split(' ').next())
            {
                let (luck, now) = (Luck { recovery: BOOT, ..Luck::default() }, self.now());
                self.world.permit(node, luck, now);
                self.judge.disrupt(run, node, &self.tasks, &self.world, now);
            }
        }
        if let Some(signal) = status.waits.iter().find_map(answer) {
            self.signal(run, signal);
        }
    }

    /// Has the person look at every run again.
    pub fn look_again(&mut self) {
        self.processes.iter_mut().for_each(|process| process.has_news = true);
    }
}
